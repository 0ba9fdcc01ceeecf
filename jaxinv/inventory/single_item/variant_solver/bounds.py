"""The likely range of the optimal policy's states and orders. The solver widens a range that is binding."""

from math import inf, log
from typing import NamedTuple

import numpy as np

from jaxinv.inventory.demand.base import compute_window_sums
from jaxinv.inventory.single_item.lost_sales_solver import LOT_ALLOWANCE
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.solvers.cycle_iteration import Timeline
from jaxinv.inventory.stocking_point import compute_safety_factor

_TAIL_STDS = 5
_TAIL_LOG_PROBABILITY = 14  # minus the logarithm of the probability of a shortfall below the grid
_DISCOUNT_MULTIPLE = 16  # after this multiple of 1 / (1 - discount) periods, the weight is negligible


class GridBounds(NamedTuple):
    """The lowest net stock, the highest inventory position, and the largest order."""

    lowest: float
    highest: float
    max_order: float


def compute_supply_rate(problem: VariantDynamics) -> float:
    """Return the most usable units per period that orders can supply on average."""
    return problem.get_option("capacity") * problem.get_option("yield_rate") / problem.options.review_period


def estimate_bounds(problem: VariantDynamics, timeline: Timeline, pipeline_length: int, scale: float) -> GridBounds:
    """Return the bounds of a grid.

    Args:
        problem: A prepared problem.
        timeline: Limits the demand of the run.
        pipeline_length: The periods by which the grid's stock lags the position.
        scale: Multiplies the margins.
    """
    info = problem.problem_info
    means, stds = problem.demand.compute_phase_moments()
    periods = min(timeline.periods, _DISCOUNT_MULTIPLE / (1 - timeline.discount) if timeline.discount < 1 else inf)
    periods += timeline.warmup
    safety_factor = max(float(compute_safety_factor(problem.holding_share, 1)), 0) + 1
    lot_size = LOT_ALLOWANCE * problem.order_cycle * np.sqrt(means.mean() * means.max()) if info.lot else 0
    batch_margin = max(lot_size, problem.get_option("min_order")) + info.quantity_resolution

    def estimate_demand(window: int, std_multiple: float) -> float:
        window_stds = np.sqrt(compute_window_sums(stds**2, window))
        return (compute_window_sums(means, window) + scale * std_multiple * window_stds).max()

    extra_stock = _estimate_shortfall(problem, periods, 1 - log(problem.holding_share))
    highest = problem.compute_phase_levels(scale * safety_factor).max() + scale * (batch_margin + extra_stock)
    highest = max(highest, problem.initial_stock + info.quantity_resolution)
    yield_rate = problem.get_option("yield_rate")
    if problem.unmet == "lost":
        max_order = (estimate_demand(problem.options.review_period, safety_factor) + scale * batch_margin) / yield_rate
        return GridBounds(0, highest, max_order)
    # Below -K/b, one period's backlog costs more than an order.
    planned_backlog = min(problem.setup_cost / problem.shortage_cost, periods * (means.max() + stds.max() + 1))
    margin = planned_backlog + problem.get_option("min_order") + info.quantity_resolution
    margin += _estimate_shortfall(problem, periods, _TAIL_LOG_PROBABILITY)
    initial_backlog = max(-problem.initial_stock, 0)
    lowest = (
        -initial_backlog - scale * margin - estimate_demand(pipeline_length + problem.options.review_period, _TAIL_STDS)
    )
    max_order = max(highest + initial_backlog, estimate_demand(problem.options.review_period, _TAIL_STDS)) / yield_rate
    return GridBounds(lowest, highest, max_order)


def _estimate_shortfall(problem: VariantDynamics, periods: float, log_odds: float) -> float:
    """Return how far a capacity leaves the position below its target, except with a probability of e^-`log_odds`.

    The shortfall is a reflected random walk, whose tail is about exponential (Kingman 1962).
    """
    supply_rate = compute_supply_rate(problem)
    if supply_rate == inf:
        return 0.0
    means, stds = problem.demand.compute_phase_moments()
    variance = (stds**2).mean() + means.mean() * (1 - problem.get_option("yield_rate"))
    net_demand = np.append(0, np.tile(means - supply_rate, 2).cumsum())
    seasonal_shortfall = (net_demand - np.minimum.accumulate(net_demand)).max()
    spare_rate = supply_rate - means.mean()
    if problem.unmet == "lost":  # stock that is held for over b / h periods costs more than it saves
        periods = min(periods, 1 / problem.holding_share)
    steady_shortfall = log_odds * variance / (2 * spare_rate) if spare_rate > 0 else inf
    if periods == inf:
        return seasonal_shortfall + steady_shortfall
    deficit = periods * max(-spare_rate, 0) if problem.unmet == "backlog" else 0
    return seasonal_shortfall + min(steady_shortfall, deficit + (2 * log_odds * variance * periods) ** 0.5)
