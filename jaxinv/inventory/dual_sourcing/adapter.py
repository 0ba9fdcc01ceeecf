"""The policy adapter of `dual_sourcing`, through which `neural` and `ppo` act."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import derived
from jaxinv.core.registry import serializable
from jaxinv.inventory.dual_sourcing.dynamics import DualSourcingDynamics, compute_expedited_position
from jaxinv.inventory.residual_adapter import ResidualAdapter, get_safety_factor
from jaxinv.inventory.stocking_point import Observation


@serializable("dual_sourcing.adapter")
class DualSourcingAdapter(ResidualAdapter):
    """A dual-index rule, whose regular and expedited levels the network's two outputs shift."""

    expedite_lead_time: int = derived(0, static=True)

    @classmethod
    @override
    def from_problem(cls, problem: DualSourcingDynamics, knows_costs: bool) -> Self:
        info = problem.problem_info
        safety_factor = get_safety_factor(problem, knows_costs)
        regular_level = (info.lead_time + 1) * info.demand_mean + safety_factor * info.lead_deviation
        expedited_mean, expedited_std = problem.expedited_demand_moments
        expedited_level = expedited_mean + safety_factor * expedited_std
        levels = np.maximum([regular_level, expedited_level], info.quantity_resolution / 2)
        level_scales = np.maximum([expedited_std, expedited_std], info.quantity_resolution)
        return cls(
            continuous_dim=2,
            effective_horizon=info.lead_time + 3.0,
            problem_info=info,
            levels=levels,
            level_scales=level_scales,
            expedite_lead_time=problem.expedite_lead_time,
        )

    @override
    def compute_shortfalls(self, observation: Observation) -> Array:
        expedited_position = compute_expedited_position(observation, self.expedite_lead_time)
        return self.levels - jnp.stack([observation.position, expedited_position])

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: Observation, remaining_periods: Array
    ) -> Array:
        regular, expedited = self.compute_shortfalls(observation) + self.level_scales * outputs
        expedited = jnp.maximum(expedited, 0)
        return jnp.stack([jnp.maximum(regular - expedited, 0), expedited])
