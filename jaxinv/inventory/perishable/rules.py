"""A base-stock rule that compensates for expected waste."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from typing_extensions import override

from jaxinv.core import derived, parameter
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.fitting.phased_rule import PhasedRule
from jaxinv.inventory.perishable.dynamics import IssuingPolicy, PerishableDynamics, PerishableObservation, advance_stock


@serializable("waste_aware_base_stock")
class WasteAwareBaseStock(PhasedRule):
    """Order up to a level, plus what would expire before the order arrives if demand equalled its mean.

    It is the rule of Broekmeulen and van Donselaar (2009): order = max(0, S - position + expected waste).
    """

    fits = PerishableDynamics

    level: float | None = parameter(None, "S, the position to order up to, net of that waste; fitted if left out.")

    issue: IssuingPolicy = derived(static=True, persistent=True)
    demand_mean: float = derived(persistent=True)

    @override
    def bind_problem(self, problem: PerishableDynamics) -> Self:  # type: ignore[override]
        return replace_unvalidated(
            super().bind_problem(problem), issue=problem.issue, demand_mean=problem.problem_info.demand_mean
        )

    @override
    def act(self, policy_state: None, observation: PerishableObservation, draw: None) -> tuple[Array, None]:
        waste = estimate_waste(observation, self.demand_mean, self.issue)
        return jnp.maximum(
            jnp.asarray(self.select_phase(observation).level) - observation.position + waste, 0
        ), policy_state


def estimate_waste(observation: PerishableObservation, demand_mean: float, issue: IssuingPolicy) -> Array:
    """Return the quantity that expires before an order arrives, if each period's demand is `demand_mean`."""
    demand = jnp.asarray(demand_mean, float)

    def simulate_period(expiring: Array, arrival: Array) -> tuple[Array, Array]:
        next_observation, quantities = advance_stock(
            PerishableObservation(demand, expiring, ()), arrival, demand, issue
        )
        return next_observation.expiring, quantities["wasted"]

    return lax.scan(simulate_period, observation.expiring, jnp.array(observation.pipeline, float), unroll=4)[1].sum()
