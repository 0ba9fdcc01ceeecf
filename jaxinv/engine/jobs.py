"""The units of work in a plan: jobs, slices of jobs, and chunks."""

import contextlib
import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxinv.core import Policy, Problem
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.backends import Backend
from jaxinv.core.binding import get_traits, needs_building, needs_preparation
from jaxinv.core.episode import Recording
from jaxinv.core.signature import get_signature
from jaxinv.engine.batches import ProblemBatch
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.platforms import Platform
from jaxinv.engine.tiles import Tiling
from jaxinv.engine.training_batch import TrainingBatch
from jaxinv.spec import plugins
from jaxinv.spec.axes import ValuesByPath
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.scenarios import Scenario
from jaxinv.store.phases import Phase

MAX_CURVE_REPLICATIONS = 100_000  # the confirm runs of a grid point that store their cost over time
_MIN_PADDED_PROBLEMS = 16
_ASSUMED_ITERATIONS = 64  # per period, for a policy with data-dependent loops
_XLA_ITERATION_OVERHEAD = 4096  # in array elements
PointIndices = range | np.ndarray  # a 2-D array has a row for each problem of a batch


class TileCells(NamedTuple):
    """The run in each cell of some tiles, as arrays that broadcast to [tile, layer, row, column]."""

    problem: np.ndarray  # the index in the batch
    point: np.ndarray
    replication: np.ndarray
    is_valid: np.ndarray  # False for padding


@dataclass(frozen=True, eq=False)
class Job:
    """Grid points of one policy that share a compilation, on a batch of problems, for a range of replications."""

    batch: ProblemBatch
    policy_grid: PolicyGrid
    phase: Phase
    tuning: int
    policy: Policy  # the first grid point, bound and retargeted to the first problem
    points: PointIndices
    replications: range  # for a policy that trains, those of one seed
    training_batch: TrainingBatch | None  # None if the policy needs no training, or the training is inherited
    platform: Platform
    tiling: Tiling
    backend: Backend
    group_shape: tuple[int, int]  # the layers and rows in one lane of a kernel
    footprint: int
    recording: Recording  # what the compiled program records, which may be more than is stored
    path_count: int  # replications with a lower index store their paths
    weight_count: int  # replications with a lower index store their weights

    @property
    def scenario(self) -> Scenario:
        """The first scenario of the batch. All have the same shape and horizon."""
        return self.batch.scenarios[0]

    @property
    def first_point(self) -> GridPoint:
        """The first grid point, on the first problem."""
        return self.get_point(self.scenario)

    def get_point(self, scenario: Scenario) -> GridPoint:
        """Return the first grid point, on a problem of the batch."""
        training_scenario = self.policy_grid.get_training_scenario(scenario)
        return GridPoint(self.policy_grid, training_scenario, self.tuning, get_first_index(self.points))

    def select_problems(self, indices: range) -> "Job":
        """Return the job of the problems at `indices`, whose tiles are a range of this job's. A tile has one layer."""
        points = self.points[indices.start : indices.stop] if has_points_per_problem(self.points) else self.points
        tiling = replace(self.tiling, problem_count=len(indices))
        return replace(self, batch=self.batch.select_problems(list(indices)), points=points, tiling=tiling)

    def list_prepared_points(self) -> list[GridPoint]:
        """Return a grid point for each fit or solve that the job needs."""
        if not needs_preparation(self.policy):
            return []
        return [self.first_point] if self.policy_grid.trained_on else list(map(self.get_point, self.batch.scenarios))

    @property
    def problem(self) -> Problem:
        """The first problem of the batch, prepared."""
        return self.scenario.prepared

    @property
    def seed(self) -> int:
        """The index of the training seed."""
        return self.replications.start % self.replications.step

    @property
    def tile_work(self) -> int:
        """A rough estimate of one tile's work. It sizes calls and chunks, and does not affect results."""
        period_work = self.footprint
        if get_traits(self.policy).iterates:
            overhead = _XLA_ITERATION_OVERHEAD if self.backend == "xla" else 0
            period_work = _ASSUMED_ITERATIONS * (self.footprint + overhead)
        return self.tiling.runs_per_tile * period_work * self.scenario.periods

    @property
    def padded_problem_count(self) -> int:
        """The length of a kernel's table of problems. It is padded so that batches of similar size share a kernel."""
        return max(round_up_to_power_of_two(self.tiling.problem_count), _MIN_PADDED_PROBLEMS)

    @property
    def tile_capacity(self) -> int:
        """The maximum number of tiles in one call."""
        return self.tiling.count_tiles_per_call(self.platform, self.backend)

    @property
    def stores_paths_or_weights(self) -> bool:
        """Whether any run stores its path or its weights."""
        return self.replications.start < max(self.path_count, self.weight_count)

    @property
    def stores_curves(self) -> bool:
        """Whether any run stores its cost over time."""
        is_recorded = self.phase.stage == "confirm" and self.recording.bins > 0
        return is_recorded and self.replications.start < MAX_CURVE_REPLICATIONS

    def get_cells(self, tiles: range) -> TileCells:
        """Return the run in each cell of `tiles`. Padding repeats the last problem, point or replication."""
        indices = self.tiling.get_cell_indices(tiles)
        counts = self.tiling.problem_count, self.tiling.point_count, self.tiling.replication_count
        is_valid = (indices[0] < counts[0]) & (indices[1] < counts[1]) & (indices[2] < counts[2])
        problem, point, offset = (np.minimum(index, count - 1) for index, count in zip(indices, counts, strict=True))
        if isinstance(self.points, range):
            point = self.points.start + point
        else:
            point = self.points[point] if self.points.ndim == 1 else self.points[problem, point]
        return TileCells(problem, point, self.replications.start + self.replications.step * offset, is_valid)

    def get_numeric_values(self, problems: np.ndarray, points: np.ndarray) -> ValuesByPath:
        """Return the swept non-static parameters of `points` on the batch's `problems`, which broadcast together."""
        grid = self.first_point.grid
        proposals = self.policy_grid.proposals.get(self.tuning)
        if proposals is None or not self.policy_grid.samples_each_problem or len(self.batch.scenarios) == 1:
            return grid.get_numeric_values(points)
        assert grid.sampled_axis is not None
        fractions = proposals[self._scenario_indices[problems], points % grid.inner_size]
        return grid.sampled_axis.convert_fractions(fractions)

    @cached_property
    def _scenario_indices(self) -> np.ndarray:
        return np.array([scenario.index for scenario in self.batch.scenarios])

    @cached_property
    def compilation_key(self) -> Hashable:
        """Equal for jobs that share a compilation, as far as is known before their policies are prepared."""
        tiling = self.tiling
        layer_layout = tuple(self.batch.varying), tiling.layers > 1 and has_points_per_problem(self.points)
        xla_shape = tiling.layers, tiling.rows, tiling.columns, self.platform.get_static_periods(self.scenario.periods)
        kernel_shape = self.group_shape, self.padded_problem_count
        backend_shape = kernel_shape if self.backend == "kernel" else xla_shape
        return get_signature(self.problem, self.policy), backend_shape, layer_layout, self.recording


class JobSlice(NamedTuple):
    """A range of one job's tiles."""

    job: Job
    tiles: range


class Chunk(NamedTuple):
    """The unit that is stored, resumed and assigned to a shard. Its slices share a policy and a training batch."""

    phase: Phase
    chunk_index: int
    slices: list[JobSlice]

    @property
    def training_batch(self) -> TrainingBatch | None:
        """The trainings that the chunk needs, if any."""
        return self.slices[0].job.training_batch

    def list_training_names(self) -> list[str]:
        """Return the names of the files of `training_batch`."""
        return [part.name for part in self.training_batch.split_by_problem()] if self.training_batch else []

    def compute_digest(self) -> str:
        """Return a digest that identifies the chunk's runs."""
        digest = hashlib.sha256()
        for job, tiles in self.slices:
            digest.update(repr((job.policy_grid.index, job.tuning, job.replications, tiles)).encode())
            digest.update(np.array([job.tiling.layers, job.tiling.rows, job.tiling.columns], "<i8").tobytes())
            digest.update(np.array([scenario.index for scenario in job.batch.scenarios], "<i8").tobytes())
            points = [job.points.start, job.points.stop] if isinstance(job.points, range) else job.points
            digest.update(np.asarray(points, "<i8").tobytes())
        return digest.hexdigest()[:16]


def has_points_per_problem(points: PointIndices) -> bool:
    """Return whether `points` has a separate row for each problem."""
    return isinstance(points, np.ndarray) and points.ndim > 1


def has_policy_per_problem(batch: ProblemBatch, policy_grid: PolicyGrid, policy: Policy) -> bool:
    """Return whether `policy` is fitted, solved or trained on each problem of a batch that was planned for several."""
    return batch.capacity > 1 and needs_building(policy) and not policy_grid.trained_on


def get_first_index(points: PointIndices) -> int:
    """Return the first problem's first point index."""
    return points.start if isinstance(points, range) else int(points.flat[0])


def add_job_error_context(
    scenario: Scenario, policy_grid: PolicyGrid, problem_count: int = 1
) -> contextlib.AbstractContextManager[None]:
    """Return a context that adds the policy and the problem, the first of `problem_count`, to error messages."""
    context = f"policy {policy_grid.name!r} on problem {scenario.name!r}"
    if problem_count > 1:
        context += " or another of its batch"
    return plugins.add_error_context(context, policy_grid.grid.classes | scenario.classes)
