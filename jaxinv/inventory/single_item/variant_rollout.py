"""Rollout on `inventory` with options or periodic demand. Its sample paths are the problem's own transitions."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Problem, streams
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.conformance import sample_draws
from jaxinv.core.registry import serializable
from jaxinv.core.transition import compute_transition
from jaxinv.inventory.single_item.discounting import VariantState
from jaxinv.inventory.single_item.rollout import (
    DEFAULT_LEVEL_COUNT,
    SingleItemPlanner,
    clip_order,
    list_candidate_orders,
)
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.learning.rollout import MAX_HORIZON, Rollout, select_improving_action

_REVIEWS_PER_HORIZON = 4


@serializable("inventory.variant_planner")
class VariantPlanner(SingleItemPlanner):
    """Evaluates the candidates of `SingleItemPlanner`, with the pipeline and without importance sampling."""

    @override
    def validate(self, rollout: Rollout, problem: Problem) -> None:
        """Accept a subclass too, since the sample paths use its `step`."""

    @override
    def bind_problem(self, rollout: Rollout, problem: VariantDynamics) -> Self:  # type: ignore[override]
        """The default horizon also spans several reviews."""
        horizon = max(
            super().bind_problem(rollout, problem).default_horizon, _REVIEWS_PER_HORIZON * problem.options.review_period
        )
        return replace_unvalidated(self, default_horizon=min(horizon, problem.problem_info.periods, MAX_HORIZON))

    @override
    def select_action(self, rollout: Rollout, state: PyTree, remaining_periods: Array, key: Array) -> Array:
        problem = rollout.problem
        observation = problem.observe(state)
        orders = list_candidate_orders(rollout, rollout.prepared.select_phase(observation), observation.position)
        # With random lead times, an order may cause costs before the longest one has passed.
        lead_time_weights = (jnp.arange(problem.lead_time) <= remaining_periods) | bool(rollout.horizon)
        period_weights = jnp.append(lead_time_weights, self._compute_period_weights(rollout, remaining_periods))
        keys = streams.key_for(jax.random.key_data(key), jnp.arange(rollout.path_count), 0)
        draws = jax.vmap(lambda key: sample_draws(problem, key, len(period_weights)))(keys)
        simulate_path = partial(_simulate_path, rollout, state, period_weights)
        simulate_paths = jax.vmap(simulate_path, (None, 0), axis_size=rollout.path_count)
        costs = jax.vmap(simulate_paths, (0, None))(orders, draws)
        # All paths may miss the shortage that a smaller order risks.
        unobserved_costs = jnp.maximum(orders[0] - orders, 0).clip(max=problem.problem_info.lead_deviation)
        unobserved_costs *= problem.shortage_penalty / rollout.path_count
        if isinstance(state, VariantState):  # the paths' costs are discounted from the first scored period
            unobserved_costs *= state.discount_weight
        path_weights = jnp.full(rollout.path_count, 1 / rollout.path_count)
        best_index = select_improving_action(costs, path_weights, unobserved_costs)
        return orders[jnp.where(rollout.is_in_warmup(remaining_periods), 0, best_index)]

    @override
    def estimate_footprint(self, rollout: Rollout) -> int:
        state_size = rollout.problem.footprint()
        level_count = rollout.order_levels or DEFAULT_LEVEL_COUNT
        return 2 * rollout.path_count * state_size * (level_count + rollout.problem.lead_time + rollout.path_length)


def _simulate_path(rollout: Rollout, state: PyTree, period_weights: Array, order: Array, draws: PyTree) -> Array:
    """Return the weighted cost of placing `order`, and then following the rule."""
    problem = rollout.problem

    def simulate_period(
        carry: tuple[PyTree, Array, Array], inputs: tuple[Array, PyTree]
    ) -> tuple[tuple[PyTree, Array, Array], None]:
        state, order, total_cost = carry
        weight, draw = inputs
        result = compute_transition(problem, state, order, draw)
        next_order, _ = rollout.prepared.act(None, problem.observe(result.next_state), None)
        total_cost += weight * result.metrics["controllable_cost"]
        return (result.next_state, clip_order(rollout, next_order), total_cost), None

    (_, _, total_cost), _ = lax.scan(simulate_period, (state, order, jnp.zeros(())), (period_weights, draws))
    return total_cost
