"""The discrete decisions of a policy: order quantities, or inventory positions to order up to."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import Problem, streams
from jaxinv.core.registry import serializable
from jaxinv.core.streams import convert_uniform_to_index
from jaxinv.inventory.stocking_point import Observation, ProblemInfo
from jaxinv.learning.order_parameters import OrderChoiceParameters
from jaxinv.learning.random import ActionSampler, Random


class OrderDecisions(NamedTuple):
    """Evenly spaced order quantities from 0 to `max_order`. A choice is the index of one."""

    choice_count: int
    max_order: Array | float
    round_order: Callable[[Array], Array] = jnp.round

    def compute_order(self, choice: Array, position: Array) -> Array:
        """Return the order quantity with index `choice`, which does not depend on `position`."""
        return self.round_order(choice * self.max_order / (self.choice_count - 1))


class LevelDecisions(NamedTuple):
    """Evenly spaced order-up-to levels from `low` to `high`. A level at or below the position orders nothing."""

    choice_count: int
    low: Array | float
    high: Array | float
    max_order: Array | float | None  # the limit on an order
    round_order: Callable[[Array], Array] = jnp.round

    def compute_level(self, choice: Array, position: Array) -> Array:
        """Return the target position of `choice`, before the order is rounded."""
        level = self.low + choice * ((self.high - self.low) / (self.choice_count - 1))
        return level if self.max_order is None else jnp.minimum(level, position + self.max_order)

    def compute_order(self, choice: Array, position: Array) -> Array:
        """Return the order that raises `position` to the level with index `choice`."""
        return jnp.maximum(self.round_order(self.compute_level(choice, position) - position), 0)

    def scale_position(self, position: Array) -> Array:
        """Map `position` from [`low`, `high`] to [0, 1], and clip it."""
        return jnp.clip((position - self.low) / (self.high - self.low), 0, 1)


def compute_level_range(problem_info: ProblemInfo) -> tuple[Array, Array]:
    """Return a range that contains the levels of a good rule, for any ratio of shortage to holding cost.

    It is the mean lead-time demand, with margins for safety stock and the economic order quantity. Under lost sales,
    a set-up cost can make a stockout optimal, so the lot size also lowers the lower bound.
    """
    mean = problem_info.protection_periods * problem_info.demand_mean
    std = problem_info.lead_deviation
    resolution = problem_info.quantity_resolution
    lower_margin = jnp.hypot(2 * std, 0 if problem_info.backlog else 2 * problem_info.lot)
    upper_margin = jnp.hypot(4 * std, 1.5 * problem_info.lot)
    low = jnp.maximum(0, jnp.floor((mean - lower_margin) / resolution))
    high = jnp.maximum(low + 1, jnp.ceil((mean + upper_margin) / resolution))
    return resolution * low, resolution * high


def estimate_max_order(problem_info: ProblemInfo) -> Array:
    """Return an upper bound on one period's demand, and so on the order that replaces it."""
    return problem_info.estimate_demand_bound(1, 4)


def build_order_choices(policy: OrderChoiceParameters) -> OrderDecisions | LevelDecisions:
    """Return the decisions that the parameters of a bound `policy` define."""
    if policy.decision == "order":
        max_order = estimate_max_order(policy.problem) if policy.max_order is None else policy.max_order
        return OrderDecisions(policy.order_levels or 101, max_order, policy.problem.round_quantity)
    low, high = policy.level_range or compute_level_range(policy.problem)
    return LevelDecisions(policy.order_levels or 33, low, high, policy.max_order, policy.problem.round_quantity)


@serializable("inventory.sampler")
class OrderSampler(ActionSampler):
    """Samples uniformly from the decisions of a TD learner."""

    @override
    def validate(self, policy: Random, problem: Problem) -> None:
        """Accept every parameter."""

    @override
    def bind_problem(self, problem: Problem) -> Self:
        return self

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return streams.sample_uniform(key, (periods,))

    @override
    def select_action(self, policy: Random, observation: Observation, draw: Array) -> Array:
        decisions = build_order_choices(policy)
        return decisions.compute_order(convert_uniform_to_index(draw, decisions.choice_count), observation.position)
