"""Submit a sweep to Slurm: a job array for each round of tuning, then one for the confirm stage and the report."""

import getpass
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from jaxinv.engine import growth, manifest
from jaxinv.engine.jax_backend import start_backend
from jaxinv.engine.plan import Plan
from jaxinv.engine.slurm_environment import GPU_OPTIONS, get_squeue_environment, isolate_sbatch
from jaxinv.errors import InputError
from jaxinv.spec.spec import Spec

if TYPE_CHECKING:
    from submitit.helpers import DelayedSubmission

MAX_TIMEOUTS = 100
_SIGNAL_VARIABLE = "SUBMITIT_PREEMPT_SIGNAL"
_SIGNAL_LEAD_SECONDS = 90
_FORBIDDEN_OPTIONS = {"array": "use --tasks", "job_name": "it identifies the jobs of an output directory"}
_FINAL_STEP = "the confirm stage and the report"


class SlurmTask:
    """One `jaxinv run`. It resumes from the stored chunks, so a requeued task simply restarts."""

    def __call__(self, arguments: list[str]) -> None:
        """Run the command, and requeue the task if it is preempted."""
        import submitit

        process = subprocess.run([sys.executable, "-m", "jaxinv", "run", *arguments], check=False)
        # Most sites signal a preemption only by SIGTERM, which submitit ignores. A cancelled job is not running.
        if process.returncode == -signal.SIGTERM and _is_running():
            signal.raise_signal(signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"])  # submitit then requeues
        process.check_returncode()

    def checkpoint(self, arguments: list[str]) -> "DelayedSubmission":
        """Return the task to requeue. submitit calls this on preemption, and shortly before the time limit."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, arguments)


def submit_sweep(
    load_spec: Callable[[], Spec],
    output_directory: Path,
    task_count: int,
    use_gpus: bool,
    resources: Mapping[str, object],
    sbatch_options: Mapping[str, object],
    run_options: Sequence[str] = (),
) -> list[str]:
    """Submit the unfinished phases of a sweep, and return a message for each job.

    Args:
        load_spec: Returns the spec. It is called after JAX is restricted to the login node's CPU.
        output_directory: The results directory, on a file system that the nodes share.
        task_count: The size of each job array.
        use_gpus: Whether each task gets a GPU.
        resources: Parameters of submitit's `SlurmExecutor`.
        sbatch_options: Further options of `sbatch`.
        run_options: Further options of each task's `jaxinv run`.

    Raises:
        InputError: If submitit or sbatch is missing, an option is invalid, or Slurm rejects a job.
    """
    jax.config.update("jax_platforms", "cpu")  # unlike the environment variable, the tasks do not inherit this
    spec = load_spec()
    try:
        import submitit
    except ImportError:
        raise InputError("submitting needs submitit; install jaxinv with the extra [slurm]") from None
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on the PATH; submit from a Slurm login node, or use `jaxinv run --shard I/N`")

    user_options = _normalize_options(sbatch_options, use_gpus)
    directory = str(output_directory.resolve())
    job_name = "jaxinv-" + manifest.compute_digest(os.fsencode(directory))[:8]
    parameters, options = _build_job_options(resources, user_options, job_name, use_gpus)
    if queued := sorted(set(_run_squeue("--user", getpass.getuser(), "--name", job_name, "--format", "%F"))):
        return [f"Nothing was submitted: jobs {', '.join(queued)} are still queued or running for this directory."]
    platform = "gpu" if use_gpus else "cpu"
    sweep_manifest = manifest.build_manifest(spec, Plan(spec, memory_limit=sys.maxsize).backend_choices)
    sweep_manifest["identity"]["platform"] = platform
    store = growth.open_directory(directory, sweep_manifest, {})
    if store.is_complete and (store.directory / "report.html").exists():
        return ["Nothing to submit: the sweep is finished."]

    arguments_by_step = {
        phase: [["--shard", f"{index}/{task_count}", "--phase", phase] for index in range(task_count)]
        for phase in store.phases
        if phase != "confirm" and not store.is_phase_finished(phase)
    }
    arguments_by_step[_FINAL_STEP] = [[]]
    common_arguments = [directory, "--out", directory, "--platform", platform, *run_options]
    messages = []
    for step, task_arguments in arguments_by_step.items():
        executor = submitit.SlurmExecutor(store.directory / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(additional_parameters=options, **parameters)
        try:
            with isolate_sbatch(key for key, value in (parameters | options).items() if value is not None):
                jobs = executor.map_array(SlurmTask(), [common_arguments + arguments for arguments in task_arguments])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm rejected the job for {step}: {str(error).strip()}") from None
        job_id = jobs[0].job_id.partition("_")[0]
        messages.append(f"Job {job_id}: {step}, in {len(jobs)} task{'s' * (len(jobs) > 1)}.")
        options = options | {"dependency": f"afterok:{job_id}"}  # the user's dependency delays the first job, so all
    return [*messages, f"Logs are in {output_directory / 'slurm'}. `jaxinv status {output_directory}` shows progress."]


def _build_job_options(
    resources: Mapping[str, object], user_options: dict[str, object], job_name: str, use_gpus: bool
) -> tuple[dict[str, object], dict[str, object]]:
    """Return the parameters of `SlurmExecutor`, and the additional options of `sbatch`."""
    signal_option, signal_name = _select_requeue_signal(user_options)
    cpu_count = user_options.get("cpus_per_task", resources["cpus_per_task"])
    if "cpus_per_gpu" in user_options:  # the two options are mutually exclusive
        cpu_count = None
    setup_lines = resources["setup"] or ()
    assert isinstance(setup_lines, Sequence)
    parameters = {
        **resources,
        "job_name": job_name,
        "wckey": None,
        "cpus_per_task": cpu_count,
        # Some versions of srun do not inherit the CPU count. Under `--sbatch export=NONE` it drops `setup`'s exports.
        "srun_args": [f"--cpus-per-task={cpu_count}", "--export=ALL"] if cpu_count else ["--export=ALL"],
        "setup": [*setup_lines, f"export {_SIGNAL_VARIABLE}={signal_name}"],
    }
    if use_gpus and not _has_gpu_request(user_options):
        parameters["gpus_per_node"] = 1
    defaults: dict[str, object] = {"kill_on_invalid_dep": "yes", "signal": signal_option}
    if "no_requeue" not in user_options:
        defaults["requeue"] = True
    if not any(key.startswith("ntasks") for key in user_options):
        defaults["ntasks"] = 1  # --gpus-per-task needs a task count
    return parameters, defaults | user_options


def require_platform(platform: str) -> None:
    """Start JAX on the `platform` that this task was submitted for, or raise an `InputError`."""
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif start_backend() != platform:
        restriction = f" under JAX_PLATFORMS={jax.config.jax_platforms}" if jax.config.jax_platforms else ""
        raise InputError(
            f"this task on {socket.gethostname()} finds no GPU{restriction}. Check that the job was given one, and "
            "that jaxinv is installed with the extra [cuda] or [cuda12]; or submit again with --no-gpu"
        )


def _select_requeue_signal(options: dict[str, object]) -> tuple[str, str]:
    """Return sbatch's `--signal`, and the name of that signal, on which each task must requeue itself."""
    source = "--sbatch signal" if "signal" in options else _SIGNAL_VARIABLE
    value = str(options.get("signal") or os.environ.get(_SIGNAL_VARIABLE) or "USR2")
    catchable = set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}
    names = {
        alias: member.name[3:] for member in catchable for alias in (member.name, member.name[3:], str(member.value))
    }
    match = re.fullmatch(r"(?:R:)?(\w+)(?:@\d+)?", value.upper())
    if not match or match[1] not in names:
        raise InputError(
            f"{source} must name a signal that the task can catch, such as USR1, without the prefix B:; got {value!r}"
        )
    return f"{names[match[1]]}@{_SIGNAL_LEAD_SECONDS}", names[match[1]]


def _normalize_options(options: Mapping[str, object], use_gpus: bool) -> dict[str, object]:
    """Validate `options`, and spell them as submitit does, so that each replaces the default of the same name."""
    normalized = {key.replace("-", "_"): value for key, value in options.items()}
    for key in normalized.keys() & _FORBIDDEN_OPTIONS.keys():
        raise InputError(f"--sbatch {key.replace('_', '-')} cannot be set; {_FORBIDDEN_OPTIONS[key]}")
    if _has_gpu_request(normalized) and not use_gpus:
        raise InputError("--sbatch requests GPUs, which conflicts with --no-gpu")
    return normalized


def _has_gpu_request(options: dict[str, object]) -> bool:
    has_gpu_resource = any("gpu" in str(options.get(key, "")) for key in ("gres", "tres_per_task"))
    return bool(options.keys() & GPU_OPTIONS) or has_gpu_resource


def _is_running() -> bool:
    """Return whether this task is running. An array's last task has the array's job ID, so query by task index."""
    array_id = os.environ.get("SLURM_ARRAY_JOB_ID")
    job_id = f"{array_id}_{os.environ.get('SLURM_ARRAY_TASK_ID')}" if array_id else os.environ["SLURM_JOB_ID"]
    return _run_squeue("--jobs", job_id, "--format", "%T") == ["RUNNING"]


def _run_squeue(*options: str) -> list[str]:
    command = ["squeue", "--noheader", *options]
    process = subprocess.run(command, capture_output=True, text=True, check=False, env=get_squeue_environment())
    if process.returncode:
        raise InputError(f"squeue failed with exit code {process.returncode}: {process.stderr.strip()}")
    return process.stdout.split()
