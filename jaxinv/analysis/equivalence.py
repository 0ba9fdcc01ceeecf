"""Equivalence tests on paired units: Schuirmann's two one-sided tests, with a margin relative to the baseline's mean.

The baseline's mean is itself an estimate, so the tests are on `policy - (1 ± margin) * baseline` in each unit.
"""

import numpy as np
from scipy.special import stdtr

from jaxinv.analysis.intervals import SIGNIFICANCE_LEVEL
from jaxinv.analysis.rare_events import compute_rare_event_bound

DEFAULT_MARGIN = 0.01
_DIRECTIONS = np.array([1, -1])  # the tests of the upper and of the lower limit


def run_one_sided_tests(
    differences: np.ndarray, baseline_means: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Test whether each mean difference is below the upper limit, and above the lower limit, of each margin.

    Args:
        differences: Policy minus baseline, as [policy, unit].
        baseline_means: The baseline's mean in each unit.
        margins: Fractions of the absolute value of the baseline's mean.

    Returns:
        The slack (how far the mean difference is inside the limit) and the one-sided p-value, both as
        [policy, (upper, lower), margin]. With one unit the p-value is NaN.
    """
    unit_count = len(baseline_means)
    magnitudes = np.sign(baseline_means.mean()) * baseline_means
    slacks = np.empty((len(differences), len(_DIRECTIONS), len(margins)))
    sums_of_squares = np.empty_like(slacks)
    for side, index in np.ndindex(slacks.shape[1:]):
        unit_slacks = margins[index] * magnitudes - _DIRECTIONS[side] * differences
        slacks[:, side, index] = unit_slacks.mean(1)
        sums_of_squares[:, side, index] = unit_count * unit_slacks.var(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = slacks / np.sqrt(sums_of_squares / (unit_count - 1) / unit_count)
    statistics[(slacks == 0) & (sums_of_squares == 0)] = -np.inf  # a constant difference that equals the limit
    statistics[~differences.any(1)] = np.inf  # identical policies are equivalent even if the baseline's mean is 0
    return slacks, stdtr(unit_count - 1, -statistics)


def combine_one_sided_tests(
    slacks: np.ndarray, p_values: np.ndarray, excess_costs: np.ndarray, event_cost: float
) -> np.ndarray:
    """Return one pair's p-value for each margin: the larger one-sided p-value, corrected for rare events.

    Unobserved events of the policy could exceed the upper limit, and those of the baseline the lower one.

    Args:
        slacks: From `run_one_sided_tests`, as [(upper, lower), margin].
        p_values: Likewise.
        excess_costs: For each run, the event's cost to the policy minus its cost to the baseline.
        event_cost: The approximate cost of one event.
    """
    combined = p_values.max(0)
    for index in np.flatnonzero(combined < SIGNIFICANCE_LEVEL):  # the correction cannot make the others significant
        for direction, slack in zip(_DIRECTIONS, slacks[:, index], strict=True):
            bound = compute_rare_event_bound(slack, direction * excess_costs, event_cost)
            combined[index] = max(combined[index], bound.p_value / 2)
    return combined
