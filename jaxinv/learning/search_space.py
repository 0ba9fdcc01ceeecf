"""The initial candidates and the moves of a level search."""

from itertools import product
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

TOTAL = -1  # the owner that selects the objective, in place of a partial cost
_START_COUNT = 8
# Their multiples fill a lattice evenly.
_IRRATIONALS = (5**0.5 - 1) / 2, 2**0.5 - 1, *(prime**0.5 % 1 for prime in (3, 7, 11, 13, 19))
MAX_LEVEL_COUNT = len(_IRRATIONALS) + 1


class SearchSpace(NamedTuple):
    """The domain of `search_levels`. Levels are integers, along the last axis of each array.

    Attributes:
        initial_candidates: They are all evaluated first.
        floor: The lowest value of each level.
        directions: A move is a direction, times a length, times the step size.
        lengths: In ascending order.
        start_count: How many candidates descend in parallel.
        initial_step_size: The step size of the first round.
        resolution: The smallest step size.
        direction_groups: The group of each direction, if moves are to be combined.
        partial_cost_indices: For each group and level, the partial cost (or `TOTAL`)
            by which the level picks among its moves.
    """

    initial_candidates: np.ndarray
    floor: np.ndarray
    directions: np.ndarray
    lengths: tuple[int, ...]
    start_count: int
    initial_step_size: float
    resolution: float
    direction_groups: np.ndarray = np.zeros(0, int)
    partial_cost_indices: np.ndarray = np.zeros((0, 0), int)


class SearchBounds(NamedTuple):
    """The likely range of each level. Only `floor` is a constraint."""

    estimate: Array | np.ndarray
    low: Array | np.ndarray
    high: Array | np.ndarray
    floor: Array | np.ndarray
    discontinuity: ArrayLike = np.nan  # for the first of two levels: a value at which the cost is discontinuous


def build_box_space(bounds: SearchBounds, resolution: float) -> SearchSpace:
    """Return a space that scans a box of up to `MAX_LEVEL_COUNT` levels, and moves up to three at once."""
    bounds = jax.tree.map(lambda values: np.asarray(values, float), bounds)
    level_count = len(bounds.estimate)
    moved_count = 3 if level_count <= 3 else 2
    directions = np.array(
        [step for step in product((-1, 0, 1), repeat=level_count) if 0 < np.count_nonzero(step) <= moved_count], float
    )
    lengths = {1: tuple(range(1, 9)), 2: (1, 3)}.get(level_count, (1,))
    start_count = _START_COUNT if level_count > 1 else _START_COUNT // 4
    scan_size = start_count * len(directions) * len(lengths)
    return SearchSpace(
        initial_candidates=_list_initial_candidates(bounds, scan_size),
        floor=np.round(np.asarray(bounds.floor)),
        directions=directions,
        lengths=lengths,
        start_count=start_count,
        initial_step_size=max(resolution, float((bounds.high - bounds.low).max()) / scan_size / 2),
        resolution=resolution,
    )


def build_lattice(point_count: int) -> np.ndarray:
    """Return [point, axis]: points that fill the unit cube of `MAX_LEVEL_COUNT` dimensions evenly."""
    steps = np.arange(point_count)
    return np.stack([steps / (point_count - 1), *(steps * irrational % 1 for irrational in _IRRATIONALS)], 1)


def _list_initial_candidates(bounds: SearchBounds, scan_size: int) -> np.ndarray:
    """Return a lattice over the likely box and, more sparsely, down to the floor.

    Of two levels, the second is also scanned alone: with the first at its discontinuity, if any, and at its estimate.
    """
    estimate, low, high, floor, discontinuity = map(np.asarray, bounds)
    spans = [(low, scan_size * 3 // 4), (floor, scan_size // 4)]
    boxes = [lowest + (high - lowest) * build_lattice(count)[:, : len(estimate)] for lowest, count in spans]
    if len(estimate) != 2:
        return np.concatenate(boxes)
    second_levels = np.linspace(low[1], high[1], scan_size)
    first_levels = [first for first in (discontinuity[0], estimate[0]) if not np.isnan(first)]
    lines = [np.stack([np.full(scan_size, first), second_levels], 1) for first in first_levels]
    return np.concatenate([*lines, *boxes])
