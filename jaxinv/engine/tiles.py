"""Partition problems x grid points x replications into padded tiles of one fixed shape."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxinv.core import Policy
from jaxinv.core.arrays import ceil_div, round_up_to_power_of_two
from jaxinv.core.backends import Backend
from jaxinv.core.binding import get_traits
from jaxinv.core.episode import Recording
from jaxinv.engine.platforms import Platform

COLUMNS_PER_PATH = 14  # approximately
_MAX_SMALL_PHASE_STEPS = 2**24  # up to which a specialized kernel saves less time than its compilation takes
_MAX_RULE_FOOTPRINT = 4
_MAX_GROUP_FOOTPRINT = 2**12


@dataclass(frozen=True)
class Tiling:
    """The partition of a job into tiles of `layers` problems by `rows` grid points by `columns` replications.

    The rows of a tile share their random draws.

    Example:
        >>> tiling = Tiling(problem_count=1, point_count=5, replication_count=100, layers=1, rows=4, columns=64)
        >>> tiling.tile_count, tiling.runs_per_tile
        (4, 256)
    """

    problem_count: int
    point_count: int
    replication_count: int
    layers: int
    rows: int
    columns: int

    @property
    def runs_per_tile(self) -> int:
        """The number of runs in a tile, including padding."""
        return self.layers * self.rows * self.columns

    @property
    def tile_count(self) -> int:
        """The number of tiles."""
        return ceil_div(self.problem_count, self.layers) * self._tiles_per_problem

    @property
    def _tiles_per_problem(self) -> int:
        return ceil_div(self.point_count, self.rows) * ceil_div(self.replication_count, self.columns)

    def count_tiles_per_call(self, platform: Platform, backend: Backend) -> int:
        """Return the maximum number of tiles in one call. An XLA program is compiled for exactly that many."""
        limit = platform.max_call_runs if backend == "kernel" else platform.max_xla_tiles_per_call
        return int(np.clip(platform.max_call_runs // self.runs_per_tile, 1, limit))

    def limit_layers(self, max_runs: int) -> "Tiling":
        """Return a tiling with few enough layers, but at least one, that a tile has at most `max_runs` runs."""
        max_layers = _round_down_to_power_of_two(max_runs // (self.rows * self.columns))
        return dataclasses.replace(self, layers=min(self.layers, max_layers))

    def get_cell_indices(self, tiles: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the problem, point and replication index of each cell, which broadcast to [tile, layer, row, column].

        The indices are relative to the job. Those of padding cells are out of range.
        """
        tile_indices = np.arange(tiles.start, tiles.stop).reshape(-1, 1, 1, 1)
        layer_block, tile_in_block = np.divmod(tile_indices, self._tiles_per_problem)
        row_block, column_block = np.divmod(tile_in_block, ceil_div(self.replication_count, self.columns))
        return (
            layer_block * self.layers + np.arange(self.layers).reshape(-1, 1, 1),
            row_block * self.rows + np.arange(self.rows)[:, None],
            column_block * self.columns + np.arange(self.columns),
        )


class JobSize(NamedTuple):
    """The dimensions of a job."""

    problem_count: int
    point_count: int
    replication_count: int
    footprint: int  # the array elements of one run
    varying_element_count: int  # per problem; see `ProblemBatch`
    phase_steps: int  # runs times periods of all the policy's jobs in this phase, which share a kernel

    @property
    def is_small_phase(self) -> bool:
        """Whether the phase is too short to justify compiling a specialized kernel."""
        return self.phase_steps <= _MAX_SMALL_PHASE_STEPS

    @property
    def run_count(self) -> int:
        """The number of runs, excluding padding."""
        return self.problem_count * self.point_count * self.replication_count


def choose_tiling(
    size: JobSize, policy: Policy, platform: Platform, path_periods: int = 0, padded_replication_count: int = 0
) -> Tiling:
    """Return a job's tiling. It does not depend on the back end, the number of workers or the free memory.

    Args:
        size: The dimensions of the job.
        policy: Any of the job's grid points.
        platform: The platform that runs the job.
        path_periods: The length of each stored path, or 0 if none is stored.
        padded_replication_count: Choose the columns as for at least this many replications.
    """
    footprint = size.footprint
    if path_periods > platform.short_path_periods:
        footprint += COLUMNS_PER_PATH * path_periods
    max_runs = min(_round_down_to_power_of_two(platform.tile_elements // footprint), platform.max_tile_runs)
    if get_traits(policy).iterates and not platform.batches_iterative_policies:
        max_runs = 1
    replication_count = max(size.replication_count, padded_replication_count)
    columns = min(round_up_to_power_of_two(replication_count), platform.max_tile_columns, max_runs)
    rows = min(round_up_to_power_of_two(size.point_count), max_runs // columns)
    layers = min(round_up_to_power_of_two(size.problem_count), max(1, max_runs // (rows * columns)))
    tiling = Tiling(size.problem_count, size.point_count, size.replication_count, layers, rows, columns)
    elements_per_run = size.varying_element_count / (rows * columns) + path_periods
    return tiling.limit_layers(int(platform.tile_elements / max(elements_per_run, 1)))


def choose_group_shape(
    size: JobSize, tiling: Tiling, policy: Policy, platform: Platform, recording: Recording
) -> tuple[int, int]:
    """Return how many of a tile's layers and rows share a lane of a kernel. It does not affect results."""
    if size.is_small_phase or get_traits(policy).iterates or recording.periods:
        return 1, 1
    is_rule = policy.footprint() <= _MAX_RULE_FOOTPRINT
    if not (is_rule or platform.groups_learners):
        return 1, 1
    group_size = min(platform.max_group_size, _round_down_to_power_of_two(_MAX_GROUP_FOOTPRINT // size.footprint))
    rows = min(tiling.rows, group_size)
    # Layers are unrolled. That only benefits rules, where problems that differ only in costs share one simulation.
    layers = min(tiling.layers, group_size // rows) if is_rule else 1
    return layers, rows


def _round_down_to_power_of_two(size: int) -> int:
    return 1 << max(size, 1).bit_length() - 1
