"""Rollout on `joint_replenishment`."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics, JointState
from jaxinv.inventory.joint_replenishment.rules import JointRule
from jaxinv.inventory.neighbourhood_rollout import NeighbourhoodPlanner
from jaxinv.learning.rollout import MAX_HORIZON, Rollout

_CYCLES_PER_PATH = 4
_LEVEL_SHIFTS = 0, -1, 1, -3, 3  # in steps
_CANDIDATE_COUNT = 2 + len(_LEVEL_SHIFTS)


@serializable("joint_replenishment.rollout_planner")
class JointPlanner(NeighbourhoodPlanner):
    """Its candidates are to wait, or to order now with all levels shifted. Their number is the same for any items."""

    @override
    def bind_problem(self, rollout: Rollout, problem: JointDynamics) -> Self:  # type: ignore[override]
        planner = super().bind_problem(rollout, problem)
        return replace_unvalidated(planner, default_horizon=min(planner.default_horizon, MAX_HORIZON))

    @override
    def count_storage_periods(self, problem: JointDynamics) -> int:  # type: ignore[override]
        return int(_CYCLES_PER_PATH * problem.problem_info.cycle)

    @override
    def list_actions(self, rollout: Rollout, state: JointState, base_action: Array) -> Array:
        info = rollout.problem.problem_info
        rule = rollout.prepared
        order = base_action
        if isinstance(rule, JointRule):
            order = rule.select_phase(state.seen).compute_order(state.seen.position)
        step = jnp.maximum(info.quantity_resolution, info.round_quantity(info.level_scale / 3))
        orders = [jnp.where(order > 0, jnp.maximum(order + shift * step, 0), 0) for shift in _LEVEL_SHIFTS]
        return jnp.stack([base_action, jnp.zeros_like(base_action), *orders])

    @override
    def estimate_unobserved_costs(self, rollout: Rollout, actions: Array) -> Array:
        """The paths may all have missed one typical shortage, however many units an action omits."""
        problem = rollout.problem
        omitted_units = jnp.clip(actions[:1] - actions, 0, problem.problem_info.level_scale[None])
        return (omitted_units * problem.shortage_penalty[None]).max(1) / rollout.path_count

    @override
    def estimate_footprint(self, rollout: Rollout) -> int:
        state_size = _CANDIDATE_COUNT * 2 * rollout.problem.footprint()
        return rollout.path_count * (state_size + self.action_size * rollout.path_length)
