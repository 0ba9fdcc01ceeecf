"""Rollout on `inventory`: it evaluates candidate orders on sample paths, in which an (s,S) rule places later orders."""

from math import ceil
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float
from typing_extensions import override

from jaxinv.core import Episode, Problem, require
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.core.subclasses import cast_to_builtin, find_dynamics_change, find_overrides
from jaxinv.inventory.base import State
from jaxinv.inventory.decisions import compute_level_range
from jaxinv.inventory.single_item import importance_sampling
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.single_item.rules import ReorderPoint
from jaxinv.inventory.stocking_point import Observation
from jaxinv.learning.rollout import MAX_HORIZON, Rollout, RolloutPlanner, select_improving_action

_MIN_DEFAULT_HORIZON = 12
_DEFAULT_HORIZON_CYCLES = 4  # the order cycles that the default horizon spans
DEFAULT_LEVEL_COUNT = 24


class _PathState(NamedTuple):
    """The simulated state, by [first order, path]. The stock is that of L periods after the position."""

    stock: Array
    position: Array
    order: Array  # placed at `position`, and so arriving at `stock`
    pending_decreases: list[Array]  # already subtracted from the stock but not from the position, the oldest first
    cost: Array


@serializable("inventory.rollout_planner")
class SingleItemPlanner(RolloutPlanner):
    """The paper's Rollout. It evaluates evenly spaced levels, and simulates them without a pipeline."""

    default_path_count = 32

    @override
    def validate(self, rollout: Rollout, problem: Problem) -> None:
        """The sample paths step the stock separately from the position, and use only the `score` of a subclass."""
        change = find_dynamics_change(problem, find_overrides(problem) - {"score"}, compares_start=False)
        message = f"Rollout simulates the built-in model, but {change}; use reorder_point or neural"
        require(change is None, "kind", message)

    @override
    def bind_problem(self, rollout: Rollout, problem: SingleItemDynamics) -> Self:  # type: ignore[override]
        """Choose the default horizon. Under lost sales, an order also affects the pipeline for several lead times."""
        pipeline_periods = min(2 * (problem.lead_time + 1), 4 * _MIN_DEFAULT_HORIZON) * (problem.unmet == "lost")
        order_cycle = float(problem.order_cycle)
        periods = problem.problem_info.periods
        if not rollout.horizon:
            message = (
                f"the order cycle is {order_cycle:,.0f} periods, and the limit is {MAX_HORIZON // 2}; use reorder_point"
            )
            require(2 * order_cycle <= MAX_HORIZON or periods <= MAX_HORIZON, "horizon", message)
        min_horizon = max(_DEFAULT_HORIZON_CYCLES * order_cycle, pipeline_periods)
        horizon = _MIN_DEFAULT_HORIZON * round_up_to_power_of_two(ceil(min_horizon / _MIN_DEFAULT_HORIZON))
        return replace_unvalidated(self, default_horizon=min(horizon, periods, MAX_HORIZON))

    @override
    def get_episode(self, rollout: Rollout, problem: SingleItemDynamics) -> Episode:  # type: ignore[override]
        """With an explicit `horizon`, it plans in the same way in every period."""
        return Episode(problem.problem_info.periods, 0 if rollout.horizon else problem.problem_info.warmup)

    @override
    def select_action(self, rollout: Rollout, observation: State, remaining_periods: Array, draw: Array) -> Array:
        """Deviate from the rule's order only for one that is significantly cheaper."""
        problem = rollout.problem
        orders = list_candidate_orders(rollout, rollout.prepared, observation.seen.position)
        period_weights = self._compute_period_weights(rollout, remaining_periods)
        path_length = problem.lead_time + len(period_weights)
        demands, path_weights = importance_sampling.sample_weighted_paths(
            problem, observation, draw, rollout.path_count, path_length
        )
        costs = self.simulate_costs(rollout, observation.seen, orders, demands, period_weights)
        # If orders differ by a few units, all paths may miss the shortage that the smaller one risks.
        unit_shortage_cost = problem.shortage_penalty * problem.problem_info.quantity_resolution
        unobserved_cost = unit_shortage_cost * path_weights[1::2].sum() / rollout.path_count
        best_index = select_improving_action(costs, path_weights, (orders < orders[0]) * unobserved_cost)
        order = orders[jnp.where(rollout.is_in_warmup(remaining_periods), 0, best_index)]
        return jnp.where(period_weights[0] > 0, order, 0)

    def simulate_costs(
        self,
        rollout: Rollout,
        observation: Observation,
        orders: Float[Array, " order"],
        demands: Float[Array, "period path"],
        period_weights: Float[Array, " horizon"],
    ) -> Float[Array, "order path"]:
        """Return the weighted cost of each first order on each demand path, from the order's arrival on.

        The stock is stepped L periods ahead of the position. So the state has no pipeline, and the time is linear in
        the lead time. `controllable_cost` credits the closing position.
        """
        # An accepted subclass that overrides `step` only adds metrics, which its `score` may need.
        problem = cast_to_builtin(rollout.problem) if "step" in find_overrides(rollout.problem) else rollout.problem
        lead_time = problem.lead_time

        def receive_delivery(stock: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            stock, quantities = problem.advance_stock(stock, *inputs)
            return stock, problem.get_position_decrease(quantities)

        def simulate_period(state: _PathState, inputs: tuple[Array, Array]) -> tuple[_PathState, None]:
            demand, weight = inputs
            stock, quantities = problem.advance_stock(state.stock, state.order, demand)
            decrease, *pending_decreases = (*state.pending_decreases, problem.get_position_decrease(quantities))
            position = state.position + state.order - decrease
            cost = state.cost + weight * problem.score(quantities)["controllable_cost"]
            order = clip_order(rollout, rollout.prepared.compute_order(position))
            return _PathState(stock, position, order, pending_decreases, cost), None

        demands = demands[:, None]  # [period, first order, path]
        path_zeros = jnp.zeros(demands.shape[1:])
        pair_zeros = jnp.zeros((len(orders), demands.shape[2]))
        lead_time_inputs = jnp.array(observation.pipeline), demands[:lead_time]
        stock, decreases = lax.scan(receive_delivery, observation.stock + path_zeros, lead_time_inputs, unroll=4)
        # Under backlog the decrease is the demand, which does not depend on the first order.
        decrease_zeros = pair_zeros if problem.unmet == "lost" else path_zeros
        initial_state = _PathState(
            stock=stock + pair_zeros,
            position=observation.position + pair_zeros,
            order=orders[:, None] + pair_zeros,
            pending_decreases=[decrease + decrease_zeros for decrease in decreases[: len(period_weights)]],
            cost=pair_zeros,
        )
        horizon_inputs = demands[lead_time:], period_weights
        return lax.scan(simulate_period, initial_state, horizon_inputs, unroll=_MIN_DEFAULT_HORIZON)[0].cost

    @override
    def estimate_footprint(self, rollout: Rollout) -> int:
        horizon = rollout.path_length
        lead_time = rollout.problem.lead_time
        level_count = rollout.order_levels or DEFAULT_LEVEL_COUNT
        return rollout.path_count * (level_count * (min(lead_time, horizon) + 4) + 2 * (lead_time + horizon))

    def _compute_period_weights(self, rollout: Rollout, remaining_periods: Array) -> Array:
        """Return the weight of each simulated period's cost.

        A hard cut-off would favour the order that moves the next set-up just beyond it. So the weights of the
        default horizon taper to 0, unless the run ends within it.
        """
        if rollout.horizon:
            return jnp.ones(rollout.horizon)
        offsets = jnp.arange(self.default_horizon)
        sale_periods = remaining_periods + 1 - rollout.problem.lead_time
        taper = jnp.clip(
            (_DEFAULT_HORIZON_CYCLES * offsets / self.default_horizon - 1) / (_DEFAULT_HORIZON_CYCLES - 1), 0, 1
        )
        return jnp.where(sale_periods > self.default_horizon, jnp.cos(jnp.pi / 2 * taper) ** 2, offsets < sale_periods)


def list_candidate_orders(rollout: Rollout, rule: ReorderPoint, position: Array) -> Array:
    """Return the rule's order, 0, and the orders up to evenly spaced levels around the rule's."""
    info = rollout.problem.get_problem_info()
    low, high = compute_level_range(info)
    high = jnp.maximum(high, jnp.asarray(rule.order_up_to) + 2 * info.lead_deviation)
    levels = jnp.linspace(low, high, rollout.order_levels or DEFAULT_LEVEL_COUNT)
    orders = jnp.concatenate([jnp.array([rule.compute_order(position), 0]), jnp.maximum(levels - position, 0)])
    return info.round_quantity(clip_order(rollout, orders))


def clip_order(rollout: Rollout, order: Array) -> Array:
    """Return `order`, limited to the `max_order` of `rollout`."""
    return order if rollout.max_order is None else jnp.minimum(order, rollout.max_order)
