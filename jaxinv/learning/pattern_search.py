"""A pattern search for the integer levels that best meet an objective, on a cost function with many local minima.

A run has an integer number of orders, so the cost of an (s,S) rule is a sawtooth. The initial candidates scan it, and
the best few descend in parallel. Bounds enter as a quadratic penalty whose weight rises until they hold, so that the
search can follow a boundary that none of its moves is parallel to.
"""

from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

import numpy as np

from jaxinv.learning.search_space import TOTAL, SearchSpace

MAX_ROUNDS = 40  # for each penalty weight
_PENALTY_WEIGHTS = (1e1, 3e2, 1e4, 3e5, 1e7, 1e9, 1e30)
_TIE_BREAK_WEIGHT = 1e-12
_FINALIST_COUNT = 16


class Scores(NamedTuple):
    """Estimates for some candidates, which are the leading axes of each array."""

    value: np.ndarray  # to minimize
    violation: np.ndarray  # of the bounds; 0 where they hold
    cost: np.ndarray  # breaks ties
    partial_costs: np.ndarray  # [..., part]; see `SearchSpace.owners`


ScoreFunction = Callable[[np.ndarray], Scores]
_MeritFunction = Callable[[Scores], np.ndarray]


class _ScoreCache:
    """Rounds candidates to integers above their floor, and simulates each distinct one only once."""

    def __init__(self, estimate_scores: ScoreFunction, floor: np.ndarray) -> None:
        self._estimate_scores = estimate_scores
        self._floor = floor
        self._row_indices: dict[bytes, int] = {}  # by the bytes of a candidate's levels
        self._rows = np.zeros(0)

    def list_levels(self) -> np.ndarray:
        """Return the candidates so far, in the order of their first evaluation."""
        return self._decode_levels(self._row_indices)

    def evaluate(self, candidates: np.ndarray) -> tuple[np.ndarray, Scores]:
        """Return the rounded candidates, [..., level], and their scores."""
        levels = np.maximum(np.round(candidates), self._floor) + 0.0  # -0.0 has other bytes than 0.0
        keys = np.ascontiguousarray(levels).view(f"V{levels.itemsize * len(self._floor)}").ravel().tolist()
        if missing := [key for key in dict.fromkeys(keys) if key not in self._row_indices]:
            new_rows = np.column_stack(self._estimate_scores(self._decode_levels(missing)))
            self._row_indices.update(zip(missing, count(len(self._rows))))
            self._rows = np.concatenate([self._rows.reshape(-1, new_rows.shape[1]), new_rows])
        rows = self._rows[[self._row_indices[key] for key in keys]].reshape(*levels.shape[:-1], -1)
        return levels, Scores(rows[..., 0], rows[..., 1], rows[..., 2], rows[..., 3:])

    def _decode_levels(self, keys: Iterable[bytes]) -> np.ndarray:
        return np.frombuffer(b"".join(keys)).reshape(-1, len(self._floor))


def search_levels(estimate_scores: ScoreFunction, space: SearchSpace) -> np.ndarray:
    """Return the levels of least value among those that satisfy the bounds or, if none does, of least violation.

    Args:
        estimate_scores: Returns the scores of each row of levels. NaN marks a failed simulation.
        space: Where to start, and how to move.
    """
    cache = _ScoreCache(estimate_scores, space.floor)
    _, initial_scores = cache.evaluate(space.initial_candidates)
    step_size = space.initial_step_size
    for penalty_weight in _PENALTY_WEIGHTS:
        compute_merit = _create_merit_function(initial_scores, penalty_weight)
        best_levels = _descend(cache, space, compute_merit, step_size)
        if cache.evaluate(best_levels)[1].violation == 0:
            break
        step_size = max(space.resolution, space.initial_step_size / 3)
    return best_levels


def narrow_search_space(estimate_scores: ScoreFunction, space: SearchSpace) -> SearchSpace:
    """Search `space` on the cheap `estimate_scores`, without bounds, and return a space that refines the result.

    Its one descent starts from the best of the finalists and of the winner's neighbours.
    """
    cache = _ScoreCache(estimate_scores, space.floor)
    compute_merit = _create_merit_function(cache.evaluate(space.initial_candidates)[1], penalty_weight=0)
    winner = _descend(cache, space, compute_merit, space.initial_step_size)
    levels, scores = cache.evaluate(cache.list_levels())
    _, ranking = np.unique(compute_merit(scores), return_index=True)  # levels that act alike count once
    candidates = np.vstack([winner, winner + space.resolution * _list_moves(space), levels[ranking[:_FINALIST_COUNT]]])
    return space._replace(initial_candidates=candidates, start_count=1, initial_step_size=space.resolution)


def _list_moves(space: SearchSpace) -> np.ndarray:
    return np.concatenate([length * space.directions for length in space.lengths])


def _create_merit_function(reference: Scores, penalty_weight: float) -> _MeritFunction:
    """Combine the scores into one number to minimize. The `reference` scores set the scale of each term."""
    value_scale = _compute_scale(reference.value)
    cost_weight = _TIE_BREAK_WEIGHT * value_scale / _compute_scale(reference.cost)

    def compute_merit(scores: Scores) -> np.ndarray:
        merit = scores.value + cost_weight * scores.cost + penalty_weight * value_scale * scores.violation**2
        return np.where(np.isfinite(merit), merit, np.inf)

    return compute_merit


def _compute_scale(values: np.ndarray) -> float:
    magnitudes = abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(magnitudes)) if len(magnitudes) else 1.0


def _descend(cache: _ScoreCache, space: SearchSpace, compute_merit: _MeritFunction, step_size: float) -> np.ndarray:
    """Descend from the best candidates so far, and return the best end point."""
    levels, scores = cache.evaluate(cache.list_levels())
    levels = levels[np.argsort(compute_merit(scores), kind="stable")[: space.start_count]]
    merits = compute_merit(cache.evaluate(levels)[1])
    step_sizes = np.full(len(levels), step_size)
    moves = _list_moves(space)
    for _ in range(MAX_ROUNDS):
        is_near_best = merits <= merits.min() + abs(merits.min()) * 0.01 * step_sizes / space.resolution
        if not (is_near_best & (step_sizes > 0)).any():
            break
        neighbours, scores = cache.evaluate(levels[:, None] + step_sizes[:, None, None] * moves)
        neighbour_merits = compute_merit(scores)
        is_longest_best = neighbour_merits.argmin(1) >= len(moves) - len(space.directions)
        step_grows = is_longest_best & (neighbour_merits.min(1) < merits)
        if len(space.partial_cost_indices):
            combined, scores = cache.evaluate(_combine_moves(cache, space, compute_merit, levels, neighbours))
            neighbours = np.concatenate([neighbours, combined], 1)
            neighbour_merits = np.concatenate([neighbour_merits, compute_merit(scores)], 1)
        chosen = np.arange(len(levels)), neighbour_merits.argmin(1)
        improves = neighbour_merits[chosen] < merits
        # A step size of 0 ends that descent.
        reduced_step_sizes = np.where(step_sizes > space.resolution, np.maximum(step_sizes / 6, space.resolution), 0)
        step_sizes = np.where(improves, step_sizes * np.where(step_grows, 3, 1), reduced_step_sizes)
        levels = np.where(improves[:, None], neighbours[chosen], levels)
        merits = np.minimum(merits, neighbour_merits[chosen])
    return levels[merits.argmin()]


def _combine_moves(
    cache: _ScoreCache, space: SearchSpace, compute_merit: _MeritFunction, levels: np.ndarray, neighbours: np.ndarray
) -> np.ndarray:
    """Return [start, candidate, level]: each group's best move for each owner, and sums of those over the groups.

    Many levels then improve in one round, from a number of simulations that does not grow with theirs.
    """
    options, scores = cache.evaluate(np.concatenate([levels[:, None], neighbours], 1))
    costs = np.concatenate([scores.partial_costs, compute_merit(scores)[..., None]], -1)
    costs = np.where(np.isnan(costs), np.inf, costs)
    move_groups = np.tile(space.direction_groups, len(space.lengths))
    group_moves = []
    for group, partial_cost_indices in enumerate(space.partial_cost_indices):
        option_indices = np.append(0, 1 + np.flatnonzero(move_groups == group))
        choices = option_indices[costs[:, option_indices].argmin(1)][:, partial_cost_indices]
        group_moves.append(np.take_along_axis(options, choices[:, None], 1)[:, 0] - levels)
    moves = np.stack(group_moves, 1)
    uses_total = (space.partial_cost_indices == TOTAL).all(1)
    sums = np.stack([moves[:, uses_total].sum(1), moves[:, ~uses_total].sum(1)], 1)
    return levels[:, None] + np.concatenate([moves, sums, sums / 2], 1)
