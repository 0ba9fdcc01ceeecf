"""Racing: drop a grid point once paired runs show that it is worse than the leader.

Each test is one-sided, at a level that Bonferroni's inequality divides among all points and rounds. Only the tests
that involve the true best point can lose it or understate the leader's gap, and there is one for each other point in
each round. So, with probability `CONFIDENCE_LEVEL`, the best point is never dropped and every reported gap holds.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinv.inference import CONFIDENCE_LEVEL, is_rare
from jaxinv.objective import Objective
from jaxinv.store.phases import MIN_RACING_RUNS

RunValues = Float[np.ndarray, "metric point run"]  # the objective's metrics, on common random numbers


class RaceSettings(NamedTuple):
    """What the rounds of one race have in common.

    Attributes:
        objective: What is optimised, and its constraints.
        tolerance: The relative gap at which the race ends.
        point_count: The number of points in the first round.
        round_count: The number of rounds.
        event_cost: By how much one rare event worsens the objective's metric in a run, or 0.
    """

    objective: Objective
    tolerance: float
    point_count: int
    round_count: int
    event_cost: float = 0.0

    @property
    def test_level(self) -> float:
        """The error probability of each test. A constraint is tested in both directions."""
        tests_per_point = 1 + 2 * len(self.objective.bounds)
        return (1 - CONFIDENCE_LEVEL) / (self.point_count * self.round_count * tests_per_point)


class RaceRound(NamedTuple):
    """The outcome of one round.

    Attributes:
        survivors: The indices of the points that continue, in ascending order.
        gap: The upper confidence bound on the leader's gap to the best point, relative to the leader's mean. It is NaN
            if there are too few runs, or the leader may violate a constraint.
    """

    survivors: np.ndarray
    gap: float


def run_race_round(
    values: RunValues, weights: RunValues, event_counts: np.ndarray, settings: RaceSettings
) -> RaceRound:
    """Test the remaining points on all their runs so far.

    Args:
        values: The finite metrics of each run.
        weights: Each run's weight in the mean of a ratio, and 1 for another metric.
        event_counts: For each point, the number of runs that contain the problem's rare event.
        settings: The objective and the error control.
    """
    objective = settings.objective
    level = settings.test_level
    point_count, run_count = values.shape[1:]
    if run_count < MIN_RACING_RUNS or not point_count:
        return RaceRound(np.arange(point_count), np.nan)
    means = np.average(values, 2, weights)
    # Each run's contribution to a ratio of totals (the delta method), to which tests of a mean apply.
    terms = means[..., None] + (values - means[..., None]) * weights / weights.mean(2, keepdims=True)
    # A sample misses an event that is this frequent with probability `level`, and its variance cannot show that.
    unseen_rate = -math.log(level) / run_count
    order = np.lexsort((objective.sign * means[0], objective.compute_violation(list(means))))
    leader = order[0]
    is_feasible = np.ones(point_count, bool)
    is_dropped = np.zeros(point_count, bool)
    for index, bound in enumerate(objective.bounds, 1):
        excess, margin = _estimate_means(bound.sign * (terms[index] - bound.limit), level)
        is_feasible &= excess + margin + unseen_rate * _estimate_event_sizes(bound.sign * values[index], np.inf) <= 0
        is_dropped |= excess - margin > 0

    gap = np.nan
    if is_feasible.any():  # only a point that significantly satisfies the constraints can eliminate another
        reference = order[is_feasible[order]][0]
        excess, margin = _estimate_means(objective.sign * (terms[0] - terms[0, reference]), level)
        event_cost = settings.event_cost * is_rare(event_counts[reference], run_count)
        margin += unseen_rate * max(event_cost, _estimate_event_sizes(objective.sign * values[0], 0)[reference])
        is_dropped |= excess - margin > 0
        if reference == leader:
            shortfall = np.delete(np.where(is_dropped, 0, margin - excess), leader).max(initial=0)
            gap = shortfall and shortfall / (abs(means[0, leader]) or np.nan)
    is_dropped[leader] = False
    return RaceRound(np.array([leader]) if gap <= settings.tolerance else np.flatnonzero(~is_dropped), float(gap))


def _estimate_event_sizes(losses: Float[np.ndarray, "point run"], default: float) -> np.ndarray:
    """Return by how much an unseen event could raise a run's loss, for each point that is mostly at its minimum.

    A fill rate of 1 in most runs is an example. The size is the largest increase at such points, or else at any, or
    else `default`. It is 0 for the other points, whose variance is reliable.
    """
    increases = losses - losses.min(1, keepdims=True)
    has_rare_events = is_rare(np.count_nonzero(increases, axis=1), losses.shape[1])
    return np.where(has_rare_events, increases[has_rare_events].max(initial=0) or increases.max() or default, 0)


def _estimate_means(samples: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean, and the margin of its one-sided t interval with error probability `level`."""
    from scipy.special import stdtrit  # slow to import, and most sweeps do not race

    run_count = samples.shape[1]
    return samples.mean(1), -stdtrit(run_count - 1, level) * samples.std(1, ddof=1) / run_count**0.5
