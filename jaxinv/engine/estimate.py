"""Estimate the resources of a sweep without running it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxinv.core import Problem
from jaxinv.core.backends import BackendChoice
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.engine import devices, manifest
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.jobs import MAX_CURVE_REPLICATIONS, Job
from jaxinv.engine.memory import PROCESS_BYTES, create_memory_error
from jaxinv.engine.plan import FOOTPRINT_COPIES, MAX_WORKERS, Plan
from jaxinv.engine.tiles import COLUMNS_PER_PATH
from jaxinv.out_of_memory import OutOfMemoryError, format_bytes
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.scenarios import Scenario
from jaxinv.store.phases import Phase
from jaxinv.store.selection import CandidateScores, ScoresByKey

# Measured on the shipped studies.
_COMPILE_BYTES = 25e6
_TRAINING_COMPILE_BYTES = 50_000_000
_LARGE_TRAINING_COMPILE_BYTES = 200_000_000
_VALUES_PER_ROW = 12
_DRAWS_PER_PERIOD = 4


class ResourceEstimate(NamedTuple):
    """The resources that a sweep needs."""

    run_counts: dict[str, int]  # by round, and of the confirm stage
    compilation_count: int  # an upper bound, since the best points are not yet known
    memory_bytes: float
    disk_bytes: float
    policies_by_backend: dict[BackendChoice, list[str]]
    worker_count: int


@runtime_checkable
class HasProgramSize(Protocol):
    """A problem whose parameters decide how much memory XLA needs to compile a training on it."""

    def has_large_training_program(self) -> bool:
        """Return whether that is as much as for a problem with many parts, such as a network."""


def _estimate_training_compile_bytes(problem: Problem) -> int:
    is_large = problem.part_names or (isinstance(problem, HasProgramSize) and problem.has_large_training_program())
    return _LARGE_TRAINING_COMPILE_BYTES if is_large else _TRAINING_COMPILE_BYTES


class _BuildTask(NamedTuple):
    """A preparation, or a batch of trainings."""

    byte_count: int
    point: GridPoint


@dataclass
class _PoolLoad:
    """The memory use of the workers on the host, or on one GPU, during one phase."""

    tile_bytes: int = 0
    tasks: dict[Hashable, _BuildTask] = field(default_factory=dict)

    @cached_property
    def task_bytes(self) -> list[int]:
        return sorted((task.byte_count for task in self.tasks.values()), reverse=True)

    def count_bytes(self, worker_count: int) -> int:
        return worker_count * self.tile_bytes + sum(self.task_bytes[:worker_count])


class _MemoryUsage:
    """The memory use of a plan's jobs, assuming that points of every variant are selected for every phase."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._item_size = np.dtype(plan.spec.settings.precision).itemsize
        self.run_counts = manifest.count_planned_runs(plan.spec)
        self.compilation_keys: set[Hashable] = set()
        self.host_loads = [_PoolLoad() for _ in plan.phases]
        self.gpu_loads = [_PoolLoad() for _ in plan.phases]
        self._prepared_bytes: dict[Hashable, int] = {}
        self._recorded_values: dict[tuple[Scenario, PolicyGrid], int] = {}
        with devices.set_precision(plan.spec.settings.precision):
            for phase, host, gpu in zip(plan.phases, self.host_loads, self.gpu_loads, strict=True):
                if phase.generation > 1:  # no larger than the second
                    continue
                candidates = None if phase is plan.phases[0] else list_worst_case_candidates(plan, phase)
                for job in plan.iterate_jobs(phase, candidates):
                    self.compilation_keys.add(job.compilation_key)
                    self._add_load(job, host, gpu)
                    self._add_recordings(job)

    def _add_load(self, job: Job, host: _PoolLoad, gpu: _PoolLoad) -> None:
        pool = gpu if job.platform.is_gpu else host
        pool.tile_bytes = max(pool.tile_bytes, estimate_tile_elements(job) * self._item_size)
        if batch := job.training_batch:
            training_bytes = batch.padded_size * self._plan.get_preparation_bytes(job.first_point)
            if batch.problem_capacity > 1:  # the trainings of all its problems fit in a tile
                training_bytes += self._plan.platform.tile_elements * self._item_size
            task = _BuildTask(training_bytes + _estimate_training_compile_bytes(job.problem), job.first_point)
            (gpu if self._plan.platform.is_gpu else host).tasks[batch] = task
            return
        for point in job.list_prepared_points():
            task = _BuildTask(self._plan.get_preparation_bytes(point), point)
            key = point.preparation_key
            host.tasks[key] = task
            self._prepared_bytes[key] = task.byte_count

    def _add_recordings(self, job: Job) -> None:
        curve_count = min(job.phase.replications_per_tuning * self._plan.spec.settings.tunings, MAX_CURVE_REPLICATIONS)
        values_per_point = (
            job.path_count * job.scenario.periods * _VALUES_PER_ROW
            + job.weight_count * job.footprint // 2
            + curve_count * job.recording.bins
        )
        point_count = 1 if job.phase.stage == "confirm" else job.policy_grid.grid.size
        if values_per_point:
            for scenario in job.batch.scenarios:
                self._recorded_values[scenario, job.policy_grid] = values_per_point * point_count

    @cached_property
    def result_bytes(self) -> int:
        return self._item_size * (sum(self.run_counts.values()) * _VALUES_PER_ROW + sum(self._recorded_values.values()))

    @cached_property
    def _sorted_prepared_bytes(self) -> list[int]:
        return sorted(self._prepared_bytes.values(), reverse=True)

    def count_host_bytes(self, worker_count: int) -> float:
        pending_runs = min(sum(self.run_counts.values()), (worker_count + 5) * self._plan.spec.settings.chunk_runs)
        # The results of finished preparations stay in two caches while the others run.
        cached_bytes = min(sum(self._sorted_prepared_bytes[worker_count:]), 2 * self._plan.cache_bytes)
        return (
            PROCESS_BYTES
            + len(self.compilation_keys) * _COMPILE_BYTES
            + pending_runs * 3 * _VALUES_PER_ROW * self._item_size
            + cached_bytes
            + max(load.count_bytes(worker_count) for load in self.host_loads)
        )

    def count_gpu_bytes(self, worker_count: int) -> float:
        return max(load.count_bytes(worker_count) for load in self.gpu_loads)


def estimate_resources(plan: Plan, max_workers: int | None) -> ResourceEstimate:
    """Return the resources of `plan` with as many workers as fit in memory, up to `max_workers`.

    Raises:
        OutOfMemoryError: If the sweep does not fit with one worker.
    """
    usage = limit_workers(plan)
    worker_devices = plan.list_worker_devices(max_workers)
    host_worker_count = len(plan.list_host_devices() if plan.platform.is_gpu else worker_devices)
    memory_bytes = usage.count_host_bytes(host_worker_count) + usage.count_gpu_bytes(len(worker_devices))
    policies_by_backend: dict[BackendChoice, list[str]] = {}
    for name, choices in plan.backend_choices.items():
        for choice in choices:
            policies_by_backend.setdefault(choice, []).append(name)
    run_counts = Counter[str]()
    for phase in plan.phases:
        run_counts[phase.round_name] += usage.run_counts[phase.name]
    return ResourceEstimate(
        run_counts,
        len(usage.compilation_keys),
        memory_bytes,
        usage.result_bytes,
        policies_by_backend,
        len(worker_devices),
    )


def limit_workers(plan: Plan, stores_in_memory: bool = False) -> _MemoryUsage:
    """Lower the plan's limits on workers to as many as fit in memory, and return the estimate.

    Raises:
        OutOfMemoryError: If the sweep does not fit with one worker.
    """
    usage = _MemoryUsage(plan)
    result_bytes = usage.result_bytes if stores_in_memory else 0
    if usage.count_host_bytes(1) <= plan.host_memory < usage.count_host_bytes(1) + result_bytes:
        raise OutOfMemoryError(
            f"the sweep's results need about {format_bytes(result_bytes)}, which does not fit in the "
            f"{format_bytes(plan.host_memory)} of memory that is available; pass `out` to store them on disk"
        )
    host_memory = plan.host_memory - result_bytes
    plan.max_host_workers = _count_fitting_workers(usage.count_host_bytes, host_memory)
    plan.max_workers_per_gpu = _count_fitting_workers(usage.count_gpu_bytes, plan.device_memory)
    if not plan.max_host_workers:
        raise create_memory_error(_describe_load(usage.host_loads), usage.count_host_bytes(1), plan.host_memory)
    if not plan.max_workers_per_gpu:
        raise create_memory_error(_describe_load(usage.gpu_loads), usage.count_gpu_bytes(1), plan.device_memory)
    return usage


def _count_fitting_workers(count_bytes: Callable[[int], float], available_bytes: float) -> int:
    return bisect_right(range(1, MAX_WORKERS + 1), available_bytes, key=count_bytes)


def _describe_load(loads: list[_PoolLoad]) -> str:
    tasks = (task for load in loads for task in load.tasks.values() if task.byte_count)
    if (largest := max(tasks, key=attrgetter("byte_count"), default=None)) is None:
        return "with one worker, the sweep"
    return (
        f"policy {largest.point.policy_grid.name!r} on problem {largest.point.training_scenario.name!r} takes "
        f"{format_bytes(largest.byte_count)} to prepare, so with one worker the sweep"
    )


def estimate_tile_elements(job: Job) -> int:
    """Estimate the array elements of one tile on its device: its runs' footprints, draws and recordings."""
    recording = job.recording
    recorded = COLUMNS_PER_PATH * recording.periods + 2 * recording.bins + job.footprint * recording.weights
    run_elements = FOOTPRINT_COPIES * (job.footprint + recorded + _VALUES_PER_ROW) + _DRAWS_PER_PERIOD * BLOCK_PERIODS
    return job.tiling.runs_per_tile * run_elements


def list_worst_case_candidates(plan: Plan, phase: Phase) -> ScoresByKey:
    """Return candidates for `phase` that include points of every variant."""
    candidates = ScoresByKey(CandidateScores)
    for policy_grid in plan.spec.policy_grids:
        grid = policy_grid.grid
        points = grid.inner_size * np.arange(grid.variant_count)[:, None] + np.arange(
            phase.count_candidates(policy_grid.search._replace(point_count=grid.inner_size))
        )
        scores = CandidateScores(points.ravel())
        for scenario in policy_grid.get_scenarios(phase.stage):
            candidates[scenario.name, policy_grid.name, 0] = scores
    return candidates
