"""The commands that run, verify and report on sweeps."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jaxinv import api
from jaxinv.cli import console, resource_output, terminal
from jaxinv.errors import InputError, format_suggestions
from jaxinv.files import expand_path

app = typer.Typer()
SpecArgument = Annotated[
    str, typer.Argument(metavar="SPEC", help="A TOML file, the name of a bundled study, or a results directory.")
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="The number of simulation threads; by default one per core, or two per GPU.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key, such as seed=1 or policy.NAME.level=[9,12]. Repeatable."
    ),
]
ProblemOption = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this problem. Repeatable.")]
PolicyOption = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this policy. Repeatable.")]
DetailsOption = Annotated[
    bool, typer.Option("--details", help="Print every best point, with its cost and confidence interval.")
]
LogOption = Annotated[
    list[str] | None, typer.Option(metavar="TRACKER", help="Log to tensorboard or to mlflow. Repeatable.")
]
DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A results directory.")]


def _parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise InputError(f"--shard must be I/N with I from 0 to N - 1, such as 0/4; got {text!r}")
    return int(index), int(count)


@app.command("run")
def execute_sweep(
    spec: SpecArgument,
    out: Annotated[Path | None, typer.Option(help="The output directory; by default one in results/.")] = None,
    assignments: SetOption = None,
    problem: ProblemOption = None,
    policy: PolicyOption = None,
    details: DetailsOption = False,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run shard I of N, indexed from 0.")] = "0/1",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the resources and the time only.")] = False,
    report: Annotated[bool, typer.Option(help="Write report.html when the sweep is finished.")] = True,
    workers: WorkersOption = None,
    log: LogOption = None,
    phase: Annotated[str | None, typer.Option(hidden=True, help="Shard this phase, and stop after it.")] = None,
    platform: Annotated[str | None, typer.Option(hidden=True, help="Fail unless JAX finds this platform.")] = None,
) -> None:
    """Run a sweep, resume an interrupted one, or grow a stored one."""
    shard_index, shard_count = _parse_shard(shard)  # before the slow imports
    from jaxinv.engine import compile_cache, estimate, manifest, runner, slurm, time_estimate
    from jaxinv.engine.plan import Plan
    from jaxinv.spec import overrides, spec_file
    from jaxinv.tracking import loggers

    writers = loggers.import_writers(log or ())
    if platform:
        slurm.require_platform(platform)
    compile_cache.enable_cache()
    loaded_spec = overrides.load_spec_with_overrides(spec, assignments or (), problem or (), policy or ())
    plan = Plan(loaded_spec)
    if dry_run:
        resource_output.print_point_counts(loaded_spec)
        resource_output.print_estimate(estimate.estimate_resources(plan, workers))
        duration = time_estimate.estimate_time(plan, workers)
        resource_output.print_time_estimate(duration)
        if duration.has_running_sample:  # it cannot be cancelled, and Python would wait for its thread
            os._exit(0)
        return
    out = out or (Path(spec) if spec_file.is_results_directory(spec) else manifest.get_default_directory(loaded_spec))
    store = runner.open_store(plan, out)
    with console.show_progress() as progress, loggers.attach_loggers(writers, store) as callback:
        runner.run_sweep(plan, store, workers, callback, runner.Shard(shard_index, shard_count), phase, progress)
    if phase or not store.is_complete:
        console.print_text(f"Wrote shard {shard} to {out}. The last shard to finish runs the remaining phases.")
        return
    results = api.load(out)
    terminal.print_results(results, details)
    console.print_text(f"Report: {results.report(out)}" if report else f"Results: {out}")


@app.command("report")
def write_report(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results directories.")],
    details: DetailsOption = False,
) -> None:
    """Write report.html, with its figures and tables, into the first directory."""
    results = api.load(*directories)
    report_path = results.report(directories[0])
    terminal.print_results(results, details)
    console.print_text(f"Report: {report_path}")


@app.command("status")
def show_status(directory: DirectoryArgument) -> None:
    """Show the progress of a sweep."""
    from jaxinv.store.directory_store import DirectoryStore

    resource_output.print_status(DirectoryStore(directory))


@app.command("verify")
def verify_results(
    directory: DirectoryArgument,
    sample: Annotated[int, typer.Option(min=0, help="The number of stored chunks to recompute.")] = 8,
    check_all: Annotated[bool, typer.Option("--all", help="Recompute every chunk.")] = False,
    allow_code: Annotated[bool, typer.Option("--allow-code", help="Import the classes that the spec names.")] = False,
    workers: WorkersOption = None,
) -> None:
    """Check the stored files and recompute some chunks. Exit with status 1 if anything differs."""
    from jaxinv.engine.verify import verify_store
    from jaxinv.store.directory_store import DirectoryStore

    is_verified = True
    for finding in verify_store(DirectoryStore(directory), None if check_all else sample, allow_code, workers):
        console.print_text(finding.message)
        is_verified &= finding.passed
    console.print_text("Verified." if is_verified else "NOT verified.")
    raise typer.Exit(0 if is_verified else 1)


@app.command("submit")
def submit_sweep(
    spec: SpecArgument,
    out: Annotated[Path, typer.Option(help="The output directory, which all nodes must be able to access.")],
    assignments: SetOption = None,
    problem: ProblemOption = None,
    policy: PolicyOption = None,
    tasks: Annotated[int, typer.Option(min=1, max=10_000, help="The number of tasks in the job array.")] = 4,
    gpu: Annotated[bool, typer.Option(help="Request one GPU per task.")] = True,
    cpus: Annotated[int, typer.Option(min=1, help="The number of cores per task.")] = 4,
    mem: Annotated[str | None, typer.Option(help="Memory per task, such as 16G.")] = None,
    time: Annotated[int, typer.Option(min=3, help="The minutes after which a task is requeued.")] = 120,
    partition: str | None = None,
    account: str | None = None,
    qos: str | None = None,
    constraint: str | None = None,
    parallel: Annotated[int, typer.Option(min=1, help="The maximum number of concurrent tasks.")] = 256,
    setup: Annotated[
        list[str] | None, typer.Option(help="A shell command to run first, such as 'source env.sh'.")
    ] = None,
    sbatch: Annotated[list[str] | None, typer.Option(metavar="KEY[=VALUE]", help="Any other option of sbatch.")] = None,
    log: LogOption = None,
) -> None:
    """Run a sweep on Slurm. Submitting again runs only the missing chunks."""
    from jaxinv.engine import slurm
    from jaxinv.spec import overrides
    from jaxinv.tracking import loggers

    run_options = [f"--log={name}" for name in loggers.import_writers(log or ())]
    load_spec = partial(overrides.load_spec_with_overrides, spec, assignments or (), problem or (), policy or ())
    resources = {"cpus_per_task": cpus, "mem": mem, "time": time, "array_parallelism": parallel, "setup": setup}
    resources |= {"partition": partition, "account": account, "qos": qos, "constraint": constraint}
    split_options = (option.partition("=") for option in sbatch or ())
    sbatch_options = {key.lstrip("-"): value or True for key, _, value in split_options}
    messages = slurm.submit_sweep(load_spec, expand_path(out), tasks, gpu, resources, sbatch_options, run_options)
    console.print_text("\n".join(messages))


@app.command("bench")
def run_benchmarks(
    policy: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Benchmark only this kind. Repeatable.")
    ] = None,
) -> None:
    """Print each policy kind's speed, and compare its costs on GPU and CPU. Exit with status 1 if any differ."""
    from jaxinv.engine import device_benchmark, devices, manifest

    for kind in set(policy or ()) - device_benchmark.BENCHMARK_CASES.keys():
        raise InputError(
            f"--policy: unknown kind {kind!r}; {format_suggestions(kind, device_benchmark.BENCHMARK_CASES)}"
        )
    gpu = devices.get_platform() if devices.get_platform().is_gpu else None
    if gpu and not devices.get_cpu_device():
        raise InputError("JAX_PLATFORMS must include cpu, as in cuda,cpu, because the GPU is compared with the CPU")
    console.print_text(
        "JAX {jax} on {device}".format(**manifest.get_environment()) + ("" if gpu else ". No GPU found.")
    )
    benchmarks = device_benchmark.run_benchmarks(policy or list(device_benchmark.BENCHMARK_CASES), 1, gpu)
    if not resource_output.print_benchmarks(benchmarks, bool(gpu)):
        raise typer.Exit(1)


@app.command("studies")
def show_studies() -> None:
    """List the bundled studies and their files."""
    from jaxinv.spec import spec_file

    for name, path in spec_file.list_studies().items():
        console.print_text(f"{name:24}{path}")
