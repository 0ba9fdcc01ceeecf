"""Validate a spec against the available memory, and pack its jobs into chunks lazily."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import jax
import numpy as np

from jaxinv.core.backends import BackendChoice
from jaxinv.core.binding import needs_building, needs_training, retarget_policy
from jaxinv.core.part_order import validate_reordered_transfer
from jaxinv.engine import devices, memory_limits
from jaxinv.engine.completed_runs import CompletedRuns
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.job_planner import JobPlanner
from jaxinv.engine.jobs import Chunk, Job, JobSlice, add_job_error_context
from jaxinv.engine.memory import MIN_CACHE_BYTES, create_memory_error
from jaxinv.engine.platforms import CPU, Platform
from jaxinv.engine.policy_batches import compute_run_footprint, is_built_on_each_problem
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.spec import Spec
from jaxinv.store.phases import Phase, build_phases
from jaxinv.store.selection import ScoresByKey

MAX_WORKERS = 2**12
FOOTPRINT_COPIES = 2  # an upper bound on the copies of its footprint that a run holds at once
_MAX_CACHED_JOBS = 1024
_MAX_CHUNK_RECORDED_VALUES = 2**21  # periods of paths, and weights
_MAX_CHUNK_CURVE_BINS = 2**22
_MAX_CHUNK_PREPARATIONS = 128  # so that resuming and sharding also divide the fits of a large grid
_NO_COMPLETED_RUNS = CompletedRuns()


class Plan:
    """The work of a spec on one platform.

    Args:
        spec: The sweep.
        platform: Defaults to this thread's.
        memory_limit: Bytes that replace this machine's limits, for a sweep that runs on another.

    Raises:
        InputError: If one run or preparation does not fit in memory, or the recordings exceed their size limit.

    Example:
        >>> from jaxinv.spec.spec import load_spec
        >>> policy = {"kind": "base_stock", "level": [10, 20]}
        >>> plan = Plan(load_spec({"problem": {"kind": "inventory", "demand": "poisson"}, "policy": policy}))
        >>> [job.points for job in plan.iterate_jobs(plan.phases[0], None)]
        [range(0, 2)]
    """

    def __init__(self, spec: Spec, platform: Platform | None = None, memory_limit: int | None = None) -> None:
        self.spec = spec
        self.platform = platform or devices.get_platform()
        self.phases = build_phases(spec.resolved)
        self.device_memory = memory_limit or memory_limits.get_device_memory()
        self.host_memory = memory_limit or memory_limits.get_host_memory()
        self.max_host_workers = self.max_workers_per_gpu = MAX_WORKERS  # until `estimate.limit_workers` lowers them
        self.max_preparation_bytes = 0
        self.has_trainings = False
        self.backend_choices = defaultdict[str, dict[BackendChoice, None]](dict)  # an ordered set for each policy
        self._preparation_bytes: dict[tuple[PolicyGrid, Scenario, int], int] = {}
        self._planner = JobPlanner(spec, self.platform, self.phases)
        with devices.set_precision(spec.settings.precision):
            for policy_grid in spec.policy_grids:
                for variant in range(policy_grid.grid.variant_count):
                    for scenario in self._list_registered_scenarios(policy_grid, variant):
                        with add_job_error_context(scenario, policy_grid):
                            self._register_variant(scenario, policy_grid, variant)

    @property
    def cache_bytes(self) -> int:
        """The capacity of the cache of prepared policies, and of the cache of programs that hold their tables."""
        return max(MIN_CACHE_BYTES, self.max_preparation_bytes // 4)

    def list_worker_devices(self, worker_count: int | None) -> list[jax.Device]:
        """Return a device for each worker. There are fewer than `worker_count` if they would not fit in memory."""
        worker_devices = devices.list_worker_devices(worker_count, self.platform)
        if self.platform.is_gpu:
            return worker_devices[: self.max_workers_per_gpu * len(set(worker_devices))]
        return worker_devices[: self.max_host_workers]

    def list_host_devices(self) -> list[jax.Device]:
        """Return a device for each CPU worker of a GPU plan."""
        return devices.list_worker_devices(platform=CPU)[: self.max_host_workers]

    def get_preparation_bytes(self, point: GridPoint) -> int:
        """Return the peak memory of preparing or training any one point of the variant of `point`."""
        return self._preparation_bytes[point.policy_grid, point.training_scenario, point.variant_index]

    def iterate_jobs(
        self, phase: Phase, candidates: ScoresByKey | None, completed: CompletedRuns = _NO_COMPLETED_RUNS
    ) -> Iterator[Job]:
        """Return the jobs of `phase` for `candidates` (None for all grid points), omitting the `completed` runs."""
        has_inherited_work = completed.policy_names or completed.trainings
        is_full_first_phase = phase is self.phases[0] and candidates is None and not has_inherited_work
        if is_full_first_phase and len(self._first_jobs) < _MAX_CACHED_JOBS:
            return iter(self._first_jobs)
        return self._planner.generate_jobs(phase, candidates, completed)

    def iterate_chunks(
        self, phase: Phase, candidates: ScoresByKey | None, completed: CompletedRuns = _NO_COMPLETED_RUNS
    ) -> Iterator[Chunk]:
        """Pack the tiles of `iterate_jobs` into chunks of about one second's work."""
        chunk_index = 0
        slices: list[JobSlice] = []
        used_fraction = 0.0
        for job in self.iterate_jobs(phase, candidates, completed):
            tile_fraction = self._compute_tile_fraction(job)
            # Each shard that has a tile of a job prepares all of its problems, so such a job is kept in one chunk.
            is_kept_whole = len(job.list_prepared_points()) > 1
            needed_fraction = tile_fraction * (job.tiling.tile_count if is_kept_whole else 1)
            start = 0
            while start < job.tiling.tile_count:
                if slices and (used_fraction + needed_fraction > 1 or not _can_share_chunk(slices[0].job, job)):
                    yield Chunk(phase, chunk_index, slices)
                    chunk_index += 1
                    slices = []
                    used_fraction = 0.0
                stop = min(job.tiling.tile_count, start + max(1, int((1 - used_fraction) / tile_fraction)))
                slices.append(JobSlice(job, range(start, stop)))
                used_fraction += (stop - start) * tile_fraction
                start = stop
        if slices:
            yield Chunk(phase, chunk_index, slices)

    @cached_property
    def _first_jobs(self) -> list[Job]:
        """Cached because both the memory estimate and the run need them, and planning dominates a small sweep."""
        return list(islice(self._planner.generate_jobs(self.phases[0], None, _NO_COMPLETED_RUNS), _MAX_CACHED_JOBS))

    def _compute_tile_fraction(self, job: Job) -> float:
        """Return the fraction of a chunk that one tile fills, under the tightest limit."""
        run_count = job.tiling.runs_per_tile
        fractions = [job.tile_work / job.platform.max_chunk_work, run_count / self.spec.settings.chunk_runs]
        if job.stores_paths_or_weights:
            values_per_run = job.recording.periods + job.footprint * job.recording.weights
            fractions.append(run_count * values_per_run / _MAX_CHUNK_RECORDED_VALUES)
        if job.stores_curves:
            fractions.append(run_count * job.recording.bins / _MAX_CHUNK_CURVE_BINS)
        if preparation_count := len(job.list_prepared_points()):
            fractions.append(preparation_count / job.tiling.tile_count / _MAX_CHUNK_PREPARATIONS)
        return max(fractions)

    def _list_registered_scenarios(self, policy_grid: PolicyGrid, variant: int) -> list[Scenario]:
        """Return the first scenario of each batch, and any other that the variant is built on."""
        batches = self._planner.get_batches(policy_grid, variant)
        is_built_on_each = is_built_on_each_problem(policy_grid, variant * policy_grid.grid.inner_size)
        return [scenario for batch in batches for scenario in batch.scenarios[: None if is_built_on_each else 1]]

    def _register_variant(self, scenario: Scenario, policy_grid: PolicyGrid, variant: int) -> None:
        """Validate one variant of a policy on `scenario`, and record its memory use and its back end."""
        training_scenario = policy_grid.get_training_scenario(scenario)
        first_point = GridPoint(policy_grid, training_scenario, 0, variant * policy_grid.grid.inner_size)
        policy = first_point.policy
        scored_policy = retarget_policy(policy, scenario.prepared)
        footprint = compute_run_footprint(scenario.prepared, scored_policy)
        if needs_training(policy):
            self.has_trainings = True
            _ = training_scenario.simulator  # raises for replayed demand that has no model
        preparation_footprint = 0
        if needs_building(policy):  # a swept parameter may determine the size, which peaks at a corner
            corners = first_point.list_corner_policies()
            preparation_footprint = max(corner.preparing_footprint(training_scenario.periods) for corner in corners)
        if training_scenario is not scenario:
            validate_reordered_transfer(scored_policy, scenario.prepared)
        item_size = np.dtype(self.spec.settings.precision).itemsize
        preparation_bytes = preparation_footprint * item_size
        self._preparation_bytes[policy_grid, training_scenario, variant] = preparation_bytes
        self.max_preparation_bytes = max(self.max_preparation_bytes, preparation_bytes)
        for task, needed_bytes, available_bytes in (
            ("preparing it", preparation_bytes, self.device_memory if needs_training(policy) else self.host_memory),
            ("one run", footprint * FOOTPRINT_COPIES * item_size, self.device_memory),
        ):
            if needed_bytes > available_bytes:
                subject = f"policy {policy_grid.name!r} on problem {scenario.name!r}: {task}"
                raise create_memory_error(subject, needed_bytes, available_bytes)
        self._planner.count_recordings(scenario, policy_grid, footprint)  # raises if they exceed their limit
        backend_choice = self._planner.choose_backend(scenario, policy_grid, policy, footprint)
        self.backend_choices[policy_grid.name][backend_choice] = None


def _can_share_chunk(first: Job, second: Job) -> bool:
    return (
        first.policy_grid is second.policy_grid
        and first.training_batch == second.training_batch
        and first.platform is second.platform
    )
