"""`jaxinv bench`: run each kind of policy on the GPU and on the CPU, and compare their costs and their speeds."""

import dataclasses
import time
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from jaxinv.core.arrays import ceil_div
from jaxinv.core.backends import Backend
from jaxinv.core.binding import needs_training
from jaxinv.engine import devices, runner
from jaxinv.engine.executor import Executor
from jaxinv.engine.jobs import Chunk, Job, JobSlice
from jaxinv.engine.manifest import JsonObject
from jaxinv.engine.plan import Plan
from jaxinv.engine.platforms import CPU, Platform
from jaxinv.engine.policy_building import PolicyBuilder
from jaxinv.engine.run_comparison import VerificationResult, compare_runs_bitwise, compare_runs_in_distribution
from jaxinv.spec.spec import load_spec

PERIODS = 64
COMPARED_RUNS = 512
MAX_RUNS = 2**22
_MAX_NEWSVENDOR_RUNS = 2**14
_SINGLE_ITEM = {"kind": "inventory", "setup_cost": 20, "lead_time": 2, "demand": "poisson"}
_NEWSVENDOR = {"kind": "newsvendor", "biases": 8}
_DUAL_SOURCING = {"kind": "dual_sourcing"}
_STORES = [{"name": name, "supplier": "depot", "demand": "poisson"} for name in ("east", "west")]
_NETWORK = {"kind": "network", "node": [{"name": "depot"}, *_STORES]}
_JOINT = {"kind": "joint_replenishment", "setup_cost": 20, "item": [{"name": "bolt"}, {"name": "nut"}]}
_JOINT_KINDS = ("can_order", "periodic_order_up_to", "aggregate_order_up_to", "cost_threshold")
_BAYESIAN_KINDS = ("exploit", "knowledge_gradient", "local_bandit", "value_of_information", "posterior_sampling")
# The problem and the policy parameters for each policy kind.
BENCHMARK_CASES: dict[str, tuple[JsonObject, JsonObject]] = {
    "base_stock": (_SINGLE_ITEM, {"level": 20}),
    "capped_base_stock": (_SINGLE_ITEM, {"level": 20, "cap": 8}),
    **{
        kind: (_SINGLE_ITEM, {})
        for kind in ("reorder_point", "random", "sarsa", "residual_gradient", "look_ahead", "rollout")
    },
    **{kind: (_SINGLE_ITEM, {}) for kind in ("adaptive", "optimal")},
    "pretrained": (_SINGLE_ITEM | {"unmet": "lost"}, {}),
    **{kind: (_SINGLE_ITEM, {"steps": 20}) for kind in ("neural", "ppo", "adaptive_network")},
    "waste_aware_base_stock": ({"kind": "perishable"}, {"level": 14}),
    **{kind: (_DUAL_SOURCING, {"expedite_level": 7, "level": 19}) for kind in ("single_index", "dual_index")},
    "capped_dual_index": (_DUAL_SOURCING, {"expedite_level": 7, "level": 19, "cap": 6}),
    "base_surge": (_DUAL_SOURCING, {"expedite_level": 7, "quantity": 4}),
    "echelon_base_stock": (_NETWORK, {"levels": [40, 14, 14]}),
    "local_base_stock": (_NETWORK, {"levels": [12, 14, 14]}),
    "echelon_reorder_point": (_NETWORK, {"levels": [60, 20, 20], "reorder_points": [36, 11, 11]}),
    "balanced": (_NETWORK, {}),
    **{kind: (_JOINT, {}) for kind in _JOINT_KINDS},
    **{kind: (_NEWSVENDOR, {}) for kind in _BAYESIAN_KINDS},
}


class DeviceBenchmarkResult(NamedTuple):
    """The benchmark of one policy kind. Speeds are in steps per second, where a step is one period of one run."""

    kind: str
    cpu_speed: float
    gpu_speed: float | None = None
    backend: Backend | None = None
    agreement: VerificationResult | None = None


def run_benchmarks(kinds: list[str], seconds: float, gpu: Platform | None) -> Iterator[DeviceBenchmarkResult]:
    """Time each of `kinds` for about `seconds` on the CPU and on `gpu`, excluding fits and compilation."""
    for kind in kinds:
        with devices.use_platform(CPU):
            cpu_runs, cpu_speed, job = _run_benchmark(kind, seconds, CPU)
        if gpu is None:
            yield DeviceBenchmarkResult(kind, cpu_speed, backend=job.backend)
            continue
        gpu_runs, gpu_speed, _ = _run_benchmark(kind, seconds, dataclasses.replace(gpu, min_parallel_elements=0))
        if job.backend == "kernel" and not needs_training(job.policy):  # fits and solvers run on the CPU both times
            agreement = compare_runs_bitwise(cpu_runs, gpu_runs)
        else:
            agreement = compare_runs_in_distribution(cpu_runs, gpu_runs, len(kinds))
        yield DeviceBenchmarkResult(kind, cpu_speed, gpu_speed, job.backend, agreement)


def _run_benchmark(kind: str, seconds: float, platform: Platform) -> tuple[pd.DataFrame, float, Job]:
    """Return the first `COMPARED_RUNS` runs, the speed, and the job."""
    problem, parameters = BENCHMARK_CASES[kind]
    table = {
        "problem": problem,
        "policy": {"kind": kind} | parameters,
        "periods": PERIODS,
        "seeds": 1,
        "replications": _MAX_NEWSVENDOR_RUNS if problem is _NEWSVENDOR else MAX_RUNS,
        "confirm_replications": 0,
    }
    plan = Plan(load_spec(table), platform)
    builder = PolicyBuilder(plan.spec, platform, runner.open_store(plan, None))
    with devices.set_precision("float32"), Executor(plan, builder) as executor:
        job = next(plan.iterate_jobs(plan.phases[0], None))

        def time_tiles(tile_count: int) -> tuple[pa.Table, float]:
            start_time = time.perf_counter()
            ((_, tables),) = executor.run_chunks([Chunk(job.phase, 0, [JobSlice(job, range(tile_count))])])
            return tables["runs"], time.perf_counter() - start_time

        tile_count = ceil_div(COMPARED_RUNS, job.tiling.runs_per_tile)
        warmup_runs, _ = time_tiles(tile_count)
        timed_runs, elapsed_seconds = time_tiles(tile_count)
        while elapsed_seconds < seconds / 4 and tile_count < job.tiling.tile_count:
            tile_count = min(4 * tile_count, job.tiling.tile_count)
            timed_runs, elapsed_seconds = time_tiles(tile_count)
    return warmup_runs[:COMPARED_RUNS].to_pandas(), len(timed_runs) * PERIODS / elapsed_seconds, job
