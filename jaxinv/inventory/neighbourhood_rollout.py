"""Rollout on perishables, dual sourcing and networks: it evaluates the orders near those of a fitted rule."""

from itertools import product
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from typing_extensions import override

from jaxinv.core import Episode, derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import InventoryProblem
from jaxinv.learning.rollout import Rollout, RolloutPlanner

_MIN_PERIODS_AFTER_ARRIVAL = 8


@serializable("rollout.neighbourhood_planner")
class NeighbourhoodPlanner(RolloutPlanner):
    """Sizes the sample paths by the lead time, and accounts for shortages that none of them sampled."""

    action_size: int = derived(1, static=True)

    @override
    def bind_problem(self, rollout: Rollout, problem: InventoryProblem) -> Self:  # type: ignore[override]
        lead_time = problem.problem_info.lead_time
        periods_after_arrival = max(lead_time + _MIN_PERIODS_AFTER_ARRIVAL, self.count_storage_periods(problem))
        return replace_unvalidated(self, default_horizon=lead_time + periods_after_arrival)

    def count_storage_periods(self, problem: InventoryProblem) -> int:
        """Return the minimum number of periods to simulate after an order arrives."""
        return 0

    @override
    def get_episode(self, rollout: Rollout, problem: InventoryProblem) -> Episode:  # type: ignore[override]
        return Episode(problem.problem_info.periods, problem.problem_info.warmup)

    def count_units_at_risk(
        self, problem: InventoryProblem, changes: Float[Array, "action order"]
    ) -> Float[Array, "action order"]:
        """Return the shortage, in units, that each of the `changes` to the base action may cause."""
        return jnp.maximum(-changes, 0)

    @override
    def estimate_unobserved_costs(self, rollout: Rollout, actions: Array) -> Array:
        changes = (actions - actions[:1]).reshape(len(actions), -1)
        unit_counts = self.count_units_at_risk(rollout.problem, changes).sum(1)
        return unit_counts * jnp.max(rollout.problem.shortage_penalty) / rollout.path_count

    @override
    def estimate_footprint(self, rollout: Rollout) -> int:
        state_size = len(_list_offsets(self.action_size)) * 2 * rollout.problem.footprint()
        return rollout.path_count * (state_size + self.action_size * rollout.path_length)


def list_nearby_orders(problem: InventoryProblem, base_action: Array) -> Array:
    """Return `base_action` and its neighbours. A step is a third of demand's standard deviation, or at least a unit."""
    problem_info = problem.problem_info
    step = jnp.maximum(problem_info.quantity_resolution, problem_info.round_quantity(problem_info.demand_deviation / 3))
    offsets = _list_offsets(base_action.size).reshape(-1, *base_action.shape)
    return jnp.maximum(base_action[None] + (step + 0 * base_action)[None] * offsets, 0)


def _list_offsets(action_size: int) -> np.ndarray:
    """Return offsets in steps: up to 4 for one order, up to 1 in each of two orders, or else 1 in a single order."""
    if action_size > 2:
        return np.vstack([np.zeros(action_size), -np.eye(action_size), np.eye(action_size)])
    steps = [0, -1, 1, -2, 2, -3, 3, -4, 4] if action_size == 1 else [0, -1, 1]
    return np.array(list(product(steps, repeat=action_size)), float)
