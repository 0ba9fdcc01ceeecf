"""Compile the shipped studies' programs for an H100, and compare them with baseline.json.

A kernel fails if it does not assemble, or spills more registers than the baseline. An XLA program fails if it waits for
the host, needs more memory than a dry run estimates, or has more fusions or memory traffic than the baseline.
"""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from bench.gpu.assembly import assemble_kernel
from bench.gpu.xla_facts import analyze_program, get_h100_sharding
from jaxinv.core.binding import needs_training
from jaxinv.core.parameters import get_parameters
from jaxinv.engine import devices, estimate, policy_building
from jaxinv.engine.kernel_program import KernelLanes
from jaxinv.engine.plan import Plan
from jaxinv.engine.program import build_arguments
from jaxinv.engine.xla_program import XlaProgram
from jaxinv.learning.trainer import Trainer, create_training_function
from jaxinv.spec import spec_file
from jaxinv.spec.kinds import find_kind
from jaxinv.spec.spec import load_spec

BASELINE_PATH = Path(__file__).with_name("baseline.json")
BOUNDED_MEASUREMENTS = "spill_bytes", "fusions_per_period", "bytes_per_step"
FULL_SIZE = {"replications": 5 * 2**20, "confirm_replications": 0, "tunings": 1, "paths": 0, "report": {}}
_RECORDED = {"replications": 2**12, "paths": 2**12, "weights": 2**12, "confirm_replications": 0}
_SARSA = {"problem": {"kind": "inventory"}, "policy": {"kind": "sarsa"}}
EXTRA_SPECS = {
    "recording": _RECORDED | _SARSA,
    "float64": FULL_SIZE | _SARSA | {"precision": "float64"},
    "xla": FULL_SIZE | _SARSA | {"backend": "xla"},
}
TRAINED_POLICIES = {"kind": "neural"}, {"kind": "ppo"}, {"kind": "sarsa", "episodes": 500}
_LOOP_OVER_STEPS = "jit(call_batch)/vmap()/while"  # may synchronise with the host, once per batch of episodes
_SIZE_PARAMETERS = {"centres", "order_levels", "horizon"}  # which change a program's sizes, and not its form


def build_full_size_table(study):
    """Return a study's table with many runs. A generalist's pool, which is not in its scoring program, is small."""
    table = load_spec(study).resolved | FULL_SIZE
    for policy in table["policy"]:
        if isinstance(policy.get("trained_on"), dict):
            policy["trained_on"]["instances"] = 8
    return table


@cache
def list_programs(study, every_shape):
    """Return the precision and a job for each program, by name. Sizes count only for `every_shape`."""
    plan = Plan(load_spec(EXTRA_SPECS.get(study) or build_full_size_table(study)), devices.GPU)
    precision = plan.spec.settings.precision
    jobs = {}
    with devices.set_precision(precision):
        for job in plan.iterate_jobs(plan.phases[0], None):
            jobs.setdefault(job.compilation_key if every_shape else describe_job(job, precision), job)
    return {
        f"{study}, {index}: {describe_job(job, precision)}" if every_shape else key: (precision, job)
        for index, (key, job) in enumerate(jobs.items())
    }


def describe_job(job, precision):
    """Return the name of a job's program, which is its key in baseline.json."""
    policy = job.policy
    parameters = (
        parameter
        for parameter in get_parameters(type(policy)).values()
        if parameter.static and parameter.name not in _SIZE_PARAMETERS
    )
    changed = [
        f"{parameter.name}={getattr(policy, parameter.name)}"
        for parameter in parameters
        if getattr(policy, parameter.name) != parameter.default
    ]
    details = {
        "lost sales": getattr(job.problem, "unmet", "") == "lost",
        "with options": not getattr(job.problem, "is_plain", True),
        "with history": getattr(job.problem, "history_length", 1) > 1,
        "recording": job.recording.periods,
        "grouped": job.backend == "kernel" and job.group_shape != (1, 1),
        "float64": precision == "float64",
    }
    kind = find_kind(type(job.policy_grid.grid.base))
    name = f"{job.backend}: {' '.join([kind, *changed])} on {find_kind(type(job.problem))}"
    return ", ".join([name, *(detail for detail, applies in details.items() if applies)])


def build_job_arguments(job, precision):
    """Return the arguments of a job's program. A policy that needs training gets its initial weights."""
    policy = policy_building.prepare_with_seed(job.first_point.policy, job.scenario.periods, 0)
    if needs_training(policy):
        initialize = jax.jit(lambda agent, problem: agent.freeze(agent.start_training(problem, jax.random.key(0))))
        policy = policy.with_learnt(initialize(policy, job.scenario.simulator))
    return build_arguments(job, policy, 0, precision)


def inspect_xla_program(program, static):
    """Return the `ProgramAnalysis` of `program`, compiled with the static configuration `static`."""
    return analyze_program(
        lambda shapes, options: static._replace(options=static.options + options).compile_tiles(shapes),
        program.build_call_arguments(range(0)),
    )


def measure_program(study, name, every_shape):
    """Return `{name: (measurements, errors)}` for one program of `study`."""
    precision, job = list_programs(study, every_shape)[name]
    with devices.set_precision(precision):
        arguments = build_job_arguments(job, precision)
        if job.backend == "kernel":
            lanes = KernelLanes(job, arguments)
            return {name: assemble_kernel(lanes.function, lanes.shared, lanes.build_example())}
        program = XlaProgram(job, arguments, None)
        analysis = inspect_xla_program(program, program.compile_settings)
    errors = [f"{loop} synchronises with the host" for loop in analysis.host_syncs]
    estimated = 4 * estimate.estimate_tile_elements(job)
    if analysis.memory_bytes > estimated:
        errors.append(f"it needs {analysis.memory_bytes:,} bytes, and the estimate is {estimated:,}")
    if not analysis.kernel_count:
        errors.append("its loop over the periods was not found")
    return {
        name: (
            {
                "fusions_per_period": analysis.kernel_count,
                "bytes_per_step": round(analysis.traffic_bytes / job.tiling.runs_per_tile),
            },
            errors,
        )
    }


class InspectedTrainer(Trainer):
    """A trainer that compiles each function for the GPU instead of calling it, and returns zeros."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.results = {}

    def _call_kernel(self, function, per_run, shared):
        self.results[f"kernel: {function.__name__}"] = assemble_kernel(
            create_training_function(function), (self._agent_problem, shared), per_run
        )
        return self._create_zeros(function, per_run, shared)

    def _call_xla(self, function, per_run, shared):
        options = tuple(devices.get_compiler_options(1, devices.GPU).items())
        on_gpu = jax.jit(self._compile(function), out_shardings=get_h100_sharding())
        arguments = (self._agent_problem, shared), per_run
        analysis = analyze_program(
            lambda shapes, extra_options: on_gpu.lower(*shapes).compile(dict(options + extra_options)), arguments
        )
        errors = [
            f"{loop} synchronises with the host" for loop in analysis.host_syncs if not loop.endswith(_LOOP_OVER_STEPS)
        ]
        self.results[f"xla: {function.__name__}"] = {}, errors
        return self._create_zeros(function, per_run, shared)

    def _create_zeros(self, function, per_run, shared):
        shapes = jax.eval_shape(self._compile(function), (self._agent_problem, shared), per_run)
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def measure_training(policy):
    """Compile the initialisation, one step and one validation of a batch of 16 training runs."""
    problem = {"kind": "inventory", "unmet": "lost", "demand": "poisson"}
    plan = Plan(load_spec({"problem": problem, "policy": policy}), devices.GPU)
    point = next(plan.iterate_jobs(plan.phases[0], None)).first_point
    agents = [policy_building.prepare_with_seed(point.policy, point.training_scenario.periods, 0)] * 16
    trainer = InspectedTrainer(
        agents, point.training_scenario.simulator, list(map(policy_building.create_training_stream, range(16))), {}
    )
    next(trainer.run(trainer.start()))
    return {f"{name} in training {policy['kind']}": result for name, result in trainer.results.items()}


def check_detectors():
    """Return an error if a loop with an unknown trip count, or a kernel that spills, is not detected."""
    ((precision, job),) = list_programs("xla", False).values()
    program = XlaProgram(job, build_job_arguments(job, precision), None)
    errors = []
    if not inspect_xla_program(program, program.compile_settings._replace(periods=None)).host_syncs:
        errors.append("a loop with an unknown trip count was not detected")

    def mix_many_scalars(_, values):
        def mix(_, scalars):
            return [left * right + 1 for left, right in zip(scalars, scalars[1:] + scalars[:1], strict=True)]

        return jax.lax.fori_loop(0, 100, mix, list(values))

    if not assemble_kernel(mix_many_scalars, None, np.zeros((1, 300), np.float32))[0]["spill_bytes"]:
        errors.append("no spill was detected in a kernel with 300 live values")
    return {"the detectors": ({}, errors)}


def compare_with_baseline(measurements, baseline):
    """Return an error message for each of `BOUNDED_MEASUREMENTS` that exceeds its `baseline` value."""
    if measurements and baseline is None:
        return [f"it is not in {BASELINE_PATH.name}"]
    return [
        f"its {name} rose from {baseline[name]:,} to {measurements[name]:,}"
        for name in BOUNDED_MEASUREMENTS
        if name in measurements and measurements[name] > baseline[name]
    ]


def main():
    """Check every program, and exit with status 1 if any fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite the baseline")
    parser.add_argument("--every-shape", action="store_true", help="every lead time and size too, without the baseline")
    options = parser.parse_args()
    studies = {}
    for study in [*sorted(spec_file.list_studies()), *EXTRA_SPECS]:
        studies = dict.fromkeys(list_programs(study, options.every_shape), study) | studies
    baseline = json.loads(BASELINE_PATH.read_text())
    measured = {}
    has_failed = False
    with ProcessPoolExecutor(len(devices.list_worker_devices()), multiprocessing.get_context("spawn")) as pool:
        tasks = [pool.submit(check_detectors), *(pool.submit(measure_training, policy) for policy in TRAINED_POLICIES)]
        tasks += [pool.submit(measure_program, studies[name], name, options.every_shape) for name in sorted(studies)]
        for name, (measurements, errors) in (item for task in tasks for item in task.result().items()):
            if not (options.write or options.every_shape):
                errors += compare_with_baseline(measurements, baseline.get(name))
            if measurements:
                measured[name] = measurements
            print(name, measurements or "", *(f"\n  FAILED: {error}" for error in errors), flush=True)
            has_failed |= bool(errors)
    stale = sorted(baseline.keys() - measured.keys())
    if stale and not (options.write or options.every_shape):
        print(f"FAILED: {BASELINE_PATH.name} lists programs that no longer exist: {stale}")
        has_failed = True
    if options.write:
        lines = (f" {json.dumps(name)}: {json.dumps(measured[name])}" for name in sorted(measured))
        BASELINE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    sys.exit(has_failed)


if __name__ == "__main__":
    from bench.gpu.__main__ import main  # workers cannot import from `__main__`

    main()
