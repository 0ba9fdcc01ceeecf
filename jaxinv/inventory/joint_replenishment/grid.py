"""The range of inventory positions on which the optimum of `joint_replenishment` is solved."""

from math import ceil, log
from typing import NamedTuple

import numpy as np

from jaxinv.core import require
from jaxinv.inventory.joint_replenishment.distribution import ItemDistribution
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.inventory.solvers.iteration import SolverConfig, sum_discount_weights


class PositionGrid(NamedTuple):
    """Each item's lowest position, and its number of positions."""

    lowest: tuple[int, ...]
    shape: tuple[int, ...]

    def list_positions(self) -> tuple[np.ndarray, ...]:
        """Return each item's positions, shaped to broadcast along its own axis."""
        return np.ix_(*(low + np.arange(size) for low, size in zip(self.lowest, self.shape, strict=True)))


def estimate_queue_periods(problem: JointDynamics) -> float:
    """Return the relaxation time of the backlog that the capacity causes, at most the run's length."""
    if problem.capacity is None:
        return 0.0
    info = problem.problem_info
    slack = problem.capacity - info.demand_mean.sum()
    message = (
        f"must exceed the total mean demand for the optimum; got {problem.capacity} and {info.demand_mean.sum():g}"
    )
    require(slack > 0, "capacity", message)
    variance = sum((model.compute_phase_moments()[1] ** 2).mean() for model in problem.list_demand_models())
    return variance / slack**2


def create_grid(
    problem: JointDynamics, distributions: list[ItemDistribution], config: SolverConfig, headroom: int
) -> PositionGrid:
    """Return a grid from where any item triggers an order, to `headroom` percent of a lot above its base stock."""
    info = problem.problem_info
    rates = problem.cost_rates
    holding, shortage = problem.marginal_costs
    setup_costs = problem.setup_cost + rates.setup
    peak_means = np.array([distribution.means.max() for distribution in distributions])
    lots = np.sqrt(2 * setup_costs * peak_means / problem.lot_holding_costs)
    # An item triggers an order once its shortage cost exceeds the average cost of a period, over all items.
    average_cost = problem.lot_holding_costs @ (lots / len(distributions) ** 0.5 + 3 * info.level_scale)
    depths = np.minimum(average_cost, setup_costs) / shortage
    heights = lots * problem.critical_ratios + np.sqrt(lots / np.maximum(peak_means, 1e-9)) * info.demand_deviation
    if config.warmup:  # its orders are free, so the optimum buys for as long as holding is cheaper
        unit_costs = rates.unit + setup_costs / (problem.capacity or np.inf)
        heights += np.minimum(unit_costs / holding, config.scored_periods) * (info.demand_mean + info.demand_deviation)
    end_weight = 0.0
    if not config.is_infinite_horizon:
        total_weight = sum_discount_weights(config.scored_periods, problem.discount)
        end_weight = problem.discount**config.scored_periods / total_weight
    tail_probability = config.tolerance / max(end_weight, 2 * config.tolerance)
    peak_excess = _compute_peak_excess(problem, distributions)
    lowest = []
    shape = []
    for index, (distribution, critical_ratio) in enumerate(zip(distributions, problem.critical_ratios, strict=True)):
        base_stock = distribution.find_peak_quantile(problem.lead_time + 1, critical_ratio)
        depth = depths[index]
        height = heights[index]
        if tail_probability < 0.5:  # near the end, an order needs more backlog to pay for itself
            idle_periods = min(config.periods, ceil(3 * info.item_cycles[index] + rates.unit[index] / shortage[index]))
            depth += distribution.find_peak_quantile(idle_periods, 1 - tail_probability)
        if problem.capacity is not None:
            queue_length = _estimate_queue_length(problem, distribution, config.tolerance)
            depth += queue_length + peak_excess + lots[index]
            height += queue_length / 2 + peak_excess
        low = min(distribution.find_trough_quantile(problem.lead_time + 1, critical_ratio / 2) - ceil(depth), 0) - 2
        lowest.append(low)
        shape.append(base_stock + ceil(headroom / 100 * (height + 2)) - low + 1)
    return PositionGrid(tuple(lowest), tuple(shape))


def _compute_peak_excess(problem: JointDynamics, distributions: list[ItemDistribution]) -> float:
    """Return the mean demand above the capacity, summed over the phases. It is bought earlier, or backlogged."""
    if problem.capacity is None:
        return 0.0
    total_means = sum(np.resize(distribution.means, problem.joint_phase_count) for distribution in distributions)
    return np.maximum(total_means - problem.capacity, 0).sum()


def _estimate_queue_length(problem: JointDynamics, distribution: ItemDistribution, probability: float) -> float:
    """Return about the backlog that the capacity causes with `probability`, by Kingman's exponential tail."""
    assert problem.capacity is not None
    slack = problem.capacity - problem.problem_info.demand_mean.sum()
    burst = distribution.find_peak_quantile(1, 1 - probability) - distribution.means.max()
    return max(burst, -log(probability) * estimate_queue_periods(problem) * slack / 2)
