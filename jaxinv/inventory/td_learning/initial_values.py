"""A quadratic Q-function whose greedy policy is a textbook (s,S) rule. An online TD learner starts from it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxinv.core.arrays import EPSILON
from jaxinv.core.registry import serializable
from jaxinv.inventory.stocking_point import ProblemInfo, compute_safety_factor
from jaxinv.inventory.td_learning.q_function import INPUT_COUNT, ORDER_INDICATOR, LevelQFunction, QWeights

_VALUE_SCALE = 4  # Q sums the costs of several periods, and one period's TD error should not outweigh it


@serializable("inventory.cost_rates")
class CostRates(NamedTuple):
    """The costs that determine a textbook rule."""

    holding_share: float
    shortage_penalty: float
    setup_cost: float


def compute_textbook_weights(
    q_function: LevelQFunction, weight_shape: tuple[int, ...], problem_info: ProblemInfo, rates: CostRates
) -> QWeights:
    """Return RBF weights for Q(y) = curvature (y - S)^2, plus Q(s) - Q(S) if an order is placed.

    Here y is the inventory position after ordering, and S - s is about the economic order quantity.
    """
    levels = q_function.decisions
    normal_quantile = compute_safety_factor(rates.holding_share, problem_info.cycle)
    lead_time_demand = problem_info.protection_periods * problem_info.demand_mean
    resolution = problem_info.quantity_resolution
    reorder_point = _estimate_quantile(lead_time_demand, problem_info.lead_deviation, resolution, normal_quantile)
    level_gap = jnp.maximum(problem_info.lot - problem_info.demand_mean / 2, 0)
    order_up_to = jnp.clip(reorder_point + level_gap, levels.low, levels.high)

    total_cost_rate = rates.shortage_penalty / jnp.maximum(1 - rates.holding_share, EPSILON)
    demand_std = problem_info.lead_deviation + resolution / 4
    newsvendor_curvature = total_cost_rate * norm.pdf(normal_quantile) / (2 * demand_std)
    # Q(s) - Q(S) must be near the set-up cost, or each order would cause a large TD error.
    setup_curvature = jnp.where(level_gap > 0, rates.setup_cost / (level_gap**2 + EPSILON), jnp.inf)
    curvature = _VALUE_SCALE * jnp.minimum(newsvendor_curvature, setup_curvature)
    positions = jnp.linspace(levels.low, levels.high, weight_shape[-1])
    weights = jnp.broadcast_to(curvature * (positions - order_up_to) ** 2, weight_shape)

    # The RBF smooths the parabola and is constant below its range, so Q(s) - Q(S) is evaluated on the RBF.
    reorder_point = jnp.clip(reorder_point, levels.low + (order_up_to - levels.low) / 16, order_up_to)
    scaled_levels = levels.scale_position(jnp.stack([reorder_point, order_up_to]))
    points = jnp.concatenate([jnp.zeros((INPUT_COUNT - 1, 2)), scaled_levels[None]])
    reorder_value, target_value = q_function.approximator.values(weights, points)
    return QWeights(weights, jnp.maximum(reorder_value - target_value, 0) / ORDER_INDICATOR)


def estimate_shelf_life_demand(life: ArrayLike, problem_info: ProblemInfo, rates: CostRates) -> Array:
    """Return the critical quantile of the demand of `life` periods."""
    std = jnp.sqrt(life) * problem_info.demand_deviation
    resolution = problem_info.quantity_resolution
    normal_quantile = compute_safety_factor(rates.holding_share, 1)
    quantile = _estimate_quantile(life * problem_info.demand_mean, std, resolution, normal_quantile)
    return jnp.maximum(quantile, resolution)


def _estimate_quantile(mean: ArrayLike, std: ArrayLike, resolution: ArrayLike, normal_quantile: Array) -> Array:
    """Return the Cornish-Fisher quantile of negative binomial demand. Its skewness matters for slow movers."""
    skewness = jnp.maximum(2 * jnp.asarray(std) / (mean + EPSILON) - resolution / (std + EPSILON), 0)
    return (normal_quantile + skewness * (jnp.maximum(normal_quantile, 1) ** 2 - 1) / 6) * std + mean
