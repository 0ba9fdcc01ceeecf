"""A correction of paired tests for costly rare events that the sample may have missed.

A t-test uses only the sample variance. A policy that saves stock at the risk of a very expensive shortage is cheaper
in every run without one, and the test then reports a significant difference. So where few runs contain the event, its
total cost is treated as a weighted sum of Poisson counts, with Fay and Feuer's (1997) gamma bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc, gammaincinv

from jaxinv.inference import CONFIDENCE_LEVEL, is_rare

_MIN_RELATIVE_EVENT_COST = 0.05  # as a fraction of `event_cost`; a smaller excess is ordinary noise


class RareEventBound(NamedTuple):
    """Lower limits on a comparison's p-value and on the margin of its interval."""

    p_value: float = 0.0  # two-sided
    margin: float = 0.0  # by how much the mean saving may be overestimated, at CONFIDENCE_LEVEL


def compute_rare_event_bound(mean_saving: float, excess_costs: np.ndarray, event_cost: float) -> RareEventBound:
    """Test whether unobserved events could offset `mean_saving`.

    Args:
        mean_saving: By how much the cheaper policy's mean cost is lower.
        excess_costs: For each run, the event's cost to the cheaper policy minus its cost to the other.
        event_cost: The approximate cost of one event.
    """
    run_count = len(excess_costs)
    observed = excess_costs[excess_costs > _MIN_RELATIVE_EVENT_COST * event_cost].astype(float)
    if not is_rare(len(observed), run_count) or not (event_cost or len(observed)):
        return RareEventBound()
    unobserved_cost = max(event_cost, observed.max(initial=0))
    mean = observed.sum() + unobserved_cost
    variance = observed @ observed + unobserved_cost**2
    shape = mean**2 / variance
    scale = variance / mean
    p_value = 2 * gammaincc(shape, (observed.sum() + mean_saving * run_count) / scale)
    margin = (scale * gammaincinv(shape, (1 + CONFIDENCE_LEVEL) / 2) - observed.sum()) / run_count
    return RareEventBound(min(1, p_value), margin)
