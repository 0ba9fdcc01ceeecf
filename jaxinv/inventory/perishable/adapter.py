"""The policy adapter of `perishable`, through which `neural` and `ppo` act."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import derived
from jaxinv.core.registry import serializable
from jaxinv.inventory.perishable.dynamics import IssuingPolicy, PerishableDynamics, PerishableObservation
from jaxinv.inventory.perishable.rules import estimate_waste
from jaxinv.inventory.residual_adapter import ResidualAdapter, get_safety_factor


@serializable("perishable.adapter")
class PerishableAdapter(ResidualAdapter):
    """Orders up to a level plus the expected waste, unless the order would arrive after the run."""

    issue: IssuingPolicy = derived(static=True)

    @classmethod
    @override
    def from_problem(cls, problem: PerishableDynamics, knows_costs: bool) -> Self:
        info = problem.problem_info
        safety_factor = get_safety_factor(problem, knows_costs)
        level = (info.lead_time + 1) * info.demand_mean + safety_factor * info.lead_deviation
        return cls(
            continuous_dim=1,
            issue=problem.issue,
            effective_horizon=info.lead_time + 1.0 + min(problem.life, 4),
            problem_info=info,
            levels=max(level, info.quantity_resolution / 2),
            level_scales=max(info.quantity_resolution, info.lead_deviation),
        )

    @override
    def compute_shortfalls(self, observation: PerishableObservation) -> Array:
        waste = estimate_waste(observation, self.problem_info.demand_mean, self.issue)
        return (self.levels - observation.position + waste)[None]

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: PerishableObservation, remaining_periods: Array
    ) -> Array:
        (order,) = jnp.maximum(self.compute_shortfalls(observation) + self.level_scales * outputs, 0)
        return jnp.where(remaining_periods >= self.problem_info.lead_time, order, 0)
