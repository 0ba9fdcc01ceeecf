"""Rules for two suppliers. Each first expedites, and then computes the regular order from the new position."""

from abc import abstractmethod
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import derived, parameter, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import compute_window_sums
from jaxinv.inventory.dual_sourcing.dynamics import DualSourcingDynamics, compute_expedited_position
from jaxinv.inventory.fitting.phased_rule import PhasedRule
from jaxinv.inventory.stocking_point import Observation
from jaxinv.learning.search_space import SearchBounds


class ExpeditingRule(PhasedRule):
    """A rule that expedites until an inventory index reaches `expedite_level`."""

    fits = DualSourcingDynamics

    expedite_level: float | None = parameter(None, "Se, the level to expedite up to; fitted if left out.")

    expedite_lead_time: int = derived(0, static=True, persistent=True)

    def compute_index(self, observation: Observation) -> Array:
        """Return the quantity that is compared with `expedite_level`."""
        return compute_expedited_position(observation, self.expedite_lead_time)

    @override
    def bind_problem(self, problem: DualSourcingDynamics) -> Self:  # type: ignore[override]
        return replace_unvalidated(super().bind_problem(problem), expedite_lead_time=problem.expedite_lead_time)

    def validate_transfer(self, problem: DualSourcingDynamics) -> None:
        """Raise a `ParameterError` unless `problem` has the `expedite_lead_time` of the training problem."""
        message = f"was made for expedite_lead_time={self.expedite_lead_time}; got {problem.expedite_lead_time}"
        require(self.expedite_lead_time == problem.expedite_lead_time, type(self).__name__, message)

    @abstractmethod
    def compute_regular_order(self, position: Array) -> Array:
        """Return the regular order, given the inventory position after expediting."""

    @override
    def act(self, policy_state: None, observation: Observation, draw: None) -> tuple[Array, None]:
        rule = self.select_phase(observation)
        expedited = jnp.maximum(jnp.asarray(rule.expedite_level) - rule.compute_index(observation), 0)
        return jnp.stack([rule.compute_regular_order(observation.position + expedited), expedited]), policy_state

    @override
    def guess(self, level: str, problem: DualSourcingDynamics) -> SearchBounds:
        """Cheap expediting lowers `level` towards `expedite_level`, and expensive expediting lowers the latter."""
        info = problem.problem_info
        _, _, highest, floor, _ = super().guess(level, problem)
        is_level = level in ("level", "expedite_level")  # the others are the size of one period's order
        mean, std = map(jnp.asarray, problem.expedited_demand_moments if is_level else problem.demand_moments)
        spread = 3 * std + 2 * info.quantity_resolution
        if level == "level":
            return SearchBounds(problem.textbook_level, floor + mean - spread, highest, floor)
        if level == "expedite_level":
            lowest = -(problem.lead_time_difference + 1) * (mean + spread) + jnp.minimum(problem.initial_stock, 0)
            return SearchBounds(mean + std, mean - spread, mean + spread, lowest)
        return SearchBounds(mean, floor, mean + spread, floor)

    @override
    def guess_by_phase(self, problem: DualSourcingDynamics) -> dict[str, np.ndarray]:  # type: ignore[override]
        """The size of a regular order follows the demand of the period in which it arrives."""
        means, stds = problem.demand.compute_phase_moments()
        window = problem.expedite_lead_time + 1
        return {
            "expedite_level": compute_window_sums(means, window) + np.sqrt(compute_window_sums(stds**2, window)),
            "cap": np.roll(means + stds, -problem.lead_time),
            "quantity": np.roll(np.maximum(means - stds / 2, 0), -problem.lead_time),
        }


@serializable("dual_index")
class DualIndex(ExpeditingRule):
    """Expedite up to a level of the expedited position, and order up to one of the inventory position."""

    level: float | None = parameter(None, "Sr, the position to order up to; fitted if left out.")

    @override
    def compute_regular_order(self, position: Array) -> Array:
        return jnp.maximum(jnp.asarray(self.level) - position, 0)


@serializable("single_index")
class SingleIndex(DualIndex):
    """Expedite up to one level of the inventory position, and order up to another."""

    @override
    def compute_index(self, observation: Observation) -> Array:
        return observation.position

    @override
    def guess(self, level: str, problem: DualSourcingDynamics) -> SearchBounds:
        bounds = super().guess(level, problem)
        if level != "expedite_level":
            return bounds
        regular_bounds = super().guess("level", problem)
        mean, std = problem.demand_moments
        return bounds._replace(estimate=regular_bounds.estimate - (mean + std), high=regular_bounds.high)

    @override
    def guess_by_phase(self, problem: DualSourcingDynamics) -> dict[str, np.ndarray]:  # type: ignore[override]
        """Before the regular order, the position covers the demand until that order arrives."""
        means, _ = problem.demand.compute_phase_moments()
        return {"expedite_level": compute_window_sums(means, problem.lead_time)}


@serializable("capped_dual_index")
class CappedDualIndex(DualIndex):
    """The dual-index rule, with a cap on the regular order."""

    cap: float | None = parameter(None, "The largest regular order; fitted if left out.", ge=0)

    @override
    def compute_regular_order(self, position: Array) -> Array:
        return jnp.clip(super().compute_regular_order(position), max=self.cap)


@serializable("base_surge")
class BaseSurge(ExpeditingRule):
    """Order a constant quantity, and expedite up to a level of the expedited position."""

    quantity: float | None = parameter(None, "The constant regular order; fitted if left out.", ge=0)

    @override
    def compute_regular_order(self, position: Array) -> Array:
        return jnp.asarray(self.quantity, float)
