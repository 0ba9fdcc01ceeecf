"""Fixed ordering rules on the inventory position. An omitted level is fitted to the model."""

from abc import abstractmethod

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import parameter
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.fitting.phased_rule import PhasedRule
from jaxinv.inventory.stocking_point import Observation, SingleSourced, StockingPoint
from jaxinv.learning.search_space import SearchBounds


class PositionRule(PhasedRule):
    """A function from the inventory position to an order."""

    fits = SingleSourced

    @abstractmethod
    def compute_order(self, position: Array) -> Array:
        """Return the order at the inventory `position`."""

    @override
    def act(self, policy_state: None, observation: Observation, draw: None) -> tuple[Array, None]:
        return self.select_phase(observation).compute_order(observation.position), policy_state


@serializable("base_stock")
class BaseStock(PositionRule):
    """Order up to a level in every period."""

    level: float | None = parameter(None, "S, the inventory position to order up to; fitted if omitted.")

    @override
    def compute_order(self, position: Array) -> Array:
        return jnp.maximum(jnp.asarray(self.level) - position, 0)


@serializable("capped_base_stock")
class CappedBaseStock(BaseStock):
    """Order up to a level, but at most `cap` units in one period."""

    cap: float | None = parameter(None, "The maximum order; fitted if omitted.", ge=0)

    @override
    def compute_order(self, position: Array) -> Array:
        return jnp.clip(super().compute_order(position), max=self.cap)

    @override
    def guess(self, level: str, problem: StockingPoint) -> SearchBounds:
        if level != "cap":
            return super().guess(level, problem)
        info = problem.problem_info
        mean = info.demand_mean
        std = info.demand_deviation
        return SearchBounds(mean + std, mean - std, mean + 6 * std + 2 * info.quantity_resolution, jnp.zeros(()))

    @override
    def is_cost_smooth(self, problem: InventoryProblem) -> bool:
        """A set-up cost makes it a sawtooth."""
        return not (self.by_phase or problem.problem_info.lot)

    @override
    def guess_by_phase(self, problem: StockingPoint) -> dict[str, np.ndarray]:
        """The cap follows the demand of the period in which the order arrives."""
        means, stds = problem.demand.compute_phase_moments()
        return {"cap": np.roll(means + stds, 1 - round(float(problem.problem_info.protection_periods)))}
