"""Generate the jobs of a phase lazily."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np
from cachetools import LRUCache, cached

from jaxinv.core import Policy
from jaxinv.core.arrays import ceil_div
from jaxinv.core.backends import BackendChoice, use_backend
from jaxinv.core.binding import needs_training, retarget_policy
from jaxinv.core.episode import Recording
from jaxinv.engine import devices
from jaxinv.engine.backend_choice import choose_job_backend
from jaxinv.engine.batches import ProblemBatch
from jaxinv.engine.completed_runs import CompletedRuns
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.jobs import Job, PointIndices, add_job_error_context, get_first_index, has_policy_per_problem
from jaxinv.engine.platforms import Platform
from jaxinv.engine.point_groups import (
    count_points,
    find_missing_blocks,
    regroup_problems,
    split_blocks_by_problem,
    split_points,
    split_range,
)
from jaxinv.engine.policy_batches import (
    VariantBatcher,
    compute_run_footprint,
    list_single_batches,
)
from jaxinv.engine.tiles import JobSize, choose_group_shape, choose_tiling
from jaxinv.engine.training_batch import find_training_batch
from jaxinv.errors import InputError
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.spec import Spec
from jaxinv.store.phases import Phase
from jaxinv.store.selection import ScoresByKey

MAX_PATH_PERIODS = 2 * 10**7  # for one policy on one problem
MAX_STORED_WEIGHTS = 10**9
MAX_CURVE_BINS = 100  # of a run's cost over time
_MAX_DEFAULT_PATHS = 64
_MAX_DEFAULT_PATH_PERIODS = 100_000
_MAX_SMALL_JOB_STEPS = 2**20  # which a CPU pads and records faster than it compiles another program
# Runs x periods x footprint of one problem in one phase. Above it, a batch's lookups of each lane's policy cost more
# than its fewer jobs save.
_MAX_BUILT_BATCH_WORK = 2**23


class JobPlanner:
    """Partitions the runs of `spec` into jobs for `platform`."""

    def __init__(self, spec: Spec, platform: Platform, phases: list[Phase]) -> None:
        self._policy_grids = spec.policy_grids
        self._settings = spec.settings
        self._platform = platform
        self._phases = phases
        self.get_batches = cached(LRUCache(1024))(self._build_batches)

    def generate_jobs(self, phase: Phase, candidates: ScoresByKey | None, completed: CompletedRuns) -> Iterator[Job]:
        """Yield the jobs of `phase` for `candidates` (None in the first round), omitting the `completed` runs."""
        for policy_grid in self._policy_grids:
            policy_phase = phase.adapt_to_policy(policy_grid.search)
            for batch, tuning, points in self._iterate_candidates(policy_grid, phase, candidates):
                with add_job_error_context(batch.scenarios[0], policy_grid):
                    for group in split_points(policy_grid, points):
                        yield from self._build_jobs(batch, policy_grid, policy_phase, tuning, points, group, completed)

    def choose_backend(
        self, scenario: Scenario, policy_grid: PolicyGrid, policy: Policy, footprint: int
    ) -> BackendChoice:
        """Return the back end that scores a bound `policy` of the grid on `scenario`, under the spec's setting."""
        with use_backend(self._settings.backend):
            return choose_job_backend(scenario.prepared, policy, policy_grid.get_training_scenario(scenario), footprint)

    def count_recordings(self, scenario: Scenario, policy_grid: PolicyGrid, footprint: int) -> tuple[int, int]:
        """Return how many replications of the last stage store their paths, and how many their weights.

        Raises:
            InputError: If either would exceed its size limit.
        """
        settings = self._settings
        last_phase = self._phases[-1]
        replication_count = last_phase.replications_per_tuning * settings.tunings
        point_count = 1 if last_phase.stage == "confirm" else policy_grid.grid.size
        path_count = settings.paths
        if path_count is None:
            max_paths = min(_MAX_DEFAULT_PATHS, _MAX_DEFAULT_PATH_PERIODS // scenario.periods)
            path_count = min(max_paths, settings.confirm_replications)
        path_count = min(path_count, replication_count)
        weight_count = min(settings.weights, replication_count)
        for setting, size, unit, limit in (
            ("paths", path_count * point_count * scenario.periods, "periods", MAX_PATH_PERIODS),
            ("weights", weight_count * point_count * footprint, "values", MAX_STORED_WEIGHTS),
        ):
            if size > limit:
                raise InputError(
                    f"{setting}: policy {policy_grid.name!r} on problem {scenario.name!r} would store {size:,} {unit}, "
                    f"and the limit is {limit:,}; reduce `{setting}`"
                )
        return path_count, weight_count

    def _build_batches(self, policy_grid: PolicyGrid, variant: int) -> list[ProblemBatch]:
        scenarios = policy_grid.get_scenarios("tune")
        if len(scenarios) == 1:
            return list_single_batches(scenarios)
        with use_backend(self._settings.backend):
            return VariantBatcher(policy_grid, variant).list_batches(self._platform, self._settings.seed_count)

    def _iterate_candidates(
        self, policy_grid: PolicyGrid, phase: Phase, candidates: ScoresByKey | None
    ) -> Iterator[tuple[ProblemBatch, int, PointIndices]]:
        """Yield the problems, the tuning and the candidate points, one variant at a time."""
        variant_size = policy_grid.grid.inner_size
        tunings = range(self._settings.tunings)
        if not phase.count_candidates(policy_grid.search):
            return
        if candidates is None and not policy_grid.is_sparse:
            for variant in range(policy_grid.grid.variant_count):
                for batch, tuning in product(self.get_batches(policy_grid, variant), tunings):
                    yield batch, tuning, range(variant * variant_size, (variant + 1) * variant_size)
            return
        points_by_variant = defaultdict[int, dict[tuple[Scenario, int], np.ndarray]](dict)
        for scenario, tuning in product(policy_grid.get_scenarios(phase.stage), tunings):
            if candidates is None:
                points = policy_grid.list_new_points(scenario, tuning, phase)
            else:
                points = candidates[scenario.name, policy_grid.name, tuning].points
            for variant in set((points // variant_size).tolist()):
                points_by_variant[variant][scenario, tuning] = points[points // variant_size == variant]
        for variant, variant_points in sorted(points_by_variant.items()):
            for batch, tuning in product(self.get_batches(policy_grid, variant), tunings):
                rows = (variant_points.get((scenario, tuning)) for scenario in batch.scenarios)
                entries = ((index, row, tuning) for index, row in enumerate(rows) if row is not None)
                for sub_batch, group, _ in regroup_problems(batch, policy_grid, entries):
                    yield sub_batch, tuning, group

    def _build_jobs(
        self,
        batch: ProblemBatch,
        policy_grid: PolicyGrid,
        phase: Phase,
        tuning: int,
        variant_points: PointIndices,
        group: PointIndices,
        completed: CompletedRuns,
    ) -> Iterator[Job]:
        """Yield the jobs of `group`, a subset of `variant_points` that can share a tile."""
        settings = self._settings
        scenario = batch.scenarios[0]
        periods = scenario.periods
        first_point = GridPoint(
            policy_grid, policy_grid.get_training_scenario(scenario), tuning, get_first_index(group)
        )
        bound_policy = first_point.policy
        policy = retarget_policy(bound_policy, scenario.prepared)
        is_trained = needs_training(policy)
        seed_count = settings.seed_count if is_trained else 1
        footprint = compute_run_footprint(scenario.prepared, policy)
        backend = self.choose_backend(scenario, policy_grid, bound_policy, footprint).backend
        replications = phase.get_tuning_replications(tuning)

        path_count, weight_count = self.count_recordings(scenario, policy_grid, footprint)
        bin_count = min(periods, MAX_CURVE_BINS) if settings.confirm_replications and settings.paths != 0 else 0
        full_recording = Recording(periods if path_count else 0, bool(weight_count), bin_count)
        if phase.stage != self._phases[-1].stage:
            path_count = weight_count = 0
        stored_bin_count = bin_count if phase.stage == "confirm" else 0

        max_replications = ceil_div(max(len(other.replications) for other in self._phases), seed_count)
        has_own_policies = has_policy_per_problem(batch, policy_grid, policy)
        is_single_point = (len(batch.scenarios) == 1 or has_own_policies) and (
            policy_grid.grid.inner_size == 1 or is_trained
        )
        is_small_job = is_single_point and max_replications * settings.tunings * periods <= _MAX_SMALL_JOB_STEPS
        # The generations of the first round share their kernels.
        round_points = policy_grid.grid.size if phase.is_first_round else phase.count_candidates(policy_grid.search)
        phase_points = len(policy_grid.get_scenarios(phase.stage)) * round_points
        phase_steps = phase_points * settings.tunings * len(replications) * periods

        intervals = split_range(replications, self._platform.list_job_boundaries(path_count, weight_count))
        for seed, interval in product(range(seed_count), intervals):
            seed_replications = interval[(seed - interval.start) % seed_count :: seed_count]
            if not seed_replications:
                continue
            untrained = set()
            training_batch = None
            if is_trained:
                untrained = _find_untrained_scenarios(batch, first_point, phase, seed, completed)
            if untrained:
                training_batch = find_training_batch(
                    first_point, seed, seed_count, phase, variant_points, self._platform
                )
                if has_own_policies:
                    training_batch = training_batch.extend_to_problems(batch, completed.trainings)
            start = seed_replications.start
            stored = Recording(periods if start < path_count else 0, start < weight_count, stored_bin_count)
            blocks = find_missing_blocks(completed, batch, policy_grid, group, seed_replications)
            if has_own_policies and max_replications * periods * footprint > _MAX_BUILT_BATCH_WORK:
                blocks = split_blocks_by_problem(blocks)
            for sub_batch, points, missing_replications in blocks:
                if policy_grid.samples_each_problem and len(sub_batch.scenarios) > 1:
                    points = np.broadcast_to(points, (len(sub_batch.scenarios), count_points(points)))
                size = JobSize(
                    problem_count=len(sub_batch.scenarios),
                    point_count=count_points(points),
                    replication_count=len(missing_replications),
                    footprint=footprint,
                    varying_element_count=sub_batch.varying_element_count,
                    phase_steps=phase_steps,
                )
                parallel_elements = devices.count_parallel_elements(size.run_count, footprint, backend)
                platform = devices.select_platform(parallel_elements, self._platform)
                padded_count = max_replications if is_small_job and platform.shares_compilations else 0
                tiling = choose_tiling(size, policy, platform, stored.periods, padded_count)
                if has_own_policies:  # they cannot share a simulation, and may turn out to differ in shape
                    tiling = tiling.limit_layers(1)
                # For a short job, recording what any phase stores is cheaper than a second compilation.
                is_short = size.is_small_phase if backend == "kernel" else is_small_job or tiling.runs_per_tile == 1
                records_all = platform.shares_compilations and (is_short or stored.periods or stored.weights)
                group_shape = choose_group_shape(size, tiling, policy, platform, stored)
                yield Job(
                    batch=sub_batch,
                    policy_grid=policy_grid,
                    phase=phase,
                    tuning=tuning,
                    policy=policy,
                    points=points,
                    replications=missing_replications,
                    training_batch=None if untrained.isdisjoint(sub_batch.scenarios) else training_batch,
                    platform=platform,
                    tiling=tiling,
                    backend=backend,
                    group_shape=group_shape,
                    footprint=footprint,
                    recording=full_recording if records_all else stored,
                    path_count=path_count,
                    weight_count=weight_count,
                )


def _find_untrained_scenarios(
    batch: ProblemBatch, point: GridPoint, phase: Phase, seed: int, completed: CompletedRuns
) -> set[Scenario]:
    """Return the problems of `batch` on which `point` with `seed` needs a training that is not inherited."""
    key = point.get_training_key(phase.stage, seed, phase.rounds_left)
    return {
        scenario
        for scenario in batch.scenarios
        if key._replace(problem=point.policy_grid.get_training_scenario(scenario).name) not in completed.trainings
    }
