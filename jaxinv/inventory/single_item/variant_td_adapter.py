"""The TD learners on `inventory` with options or periodic demand."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.stocking_point import Observation
from jaxinv.inventory.td_learning.adapter import OrderTDAdapter
from jaxinv.inventory.td_learning.q_function import InventoryStateFeatures, LevelQFunction, OrderQFunction, QWeights
from jaxinv.learning.td_learning.parameters import TDParameters


class _LimitedFeatures(NamedTuple):
    features: InventoryStateFeatures
    max_order: Array  # in this period


@dataclass(frozen=True)
class _LimitedQFunction(LevelQFunction):
    """Q takes the position that an order can reach: it is limited by `capacity`, and is 0 between reviews."""

    capacity: Array | float

    @override
    def encode_state(self, observation: Observation) -> _LimitedFeatures:  # type: ignore[override]
        is_review = get_observed_phase(observation, "review_phase") == 0
        max_order = jnp.clip(jnp.where(is_review, self.capacity, 0), max=self.decisions.max_order)
        return _LimitedFeatures(super().encode_state(observation), max_order)

    @override
    def decode_action(self, features: _LimitedFeatures, choice: Array) -> Array:  # type: ignore[override]
        return self._limit_orders(features).decode_action(features.features, choice)

    @override
    def encode_point(self, features: _LimitedFeatures, choice: Array) -> Array:  # type: ignore[override]
        return self._limit_orders(features).encode_point(features.features, choice)

    @override
    def compute_q_values(self, weights: QWeights, features: _LimitedFeatures) -> Array:  # type: ignore[override]
        return self._limit_orders(features).compute_q_values(weights, features.features)

    def _limit_orders(self, features: _LimitedFeatures) -> LevelQFunction:
        decisions = self.decisions._replace(max_order=features.max_order)
        return LevelQFunction(self.approximator, decisions, self.scale_observation)


@serializable("inventory.variant_td_adapter")
class VariantTDAdapter(OrderTDAdapter):
    """Observes undiscounted costs. With periodic demand, the phase replaces the previous demand as an input of Q."""

    capacity: float = derived()
    is_discounted: bool = derived(False, static=True)
    phase_count: int = derived(1, static=True)

    @override
    def bind_problem(self, problem: VariantDynamics) -> Self:  # type: ignore[override]
        return replace_unvalidated(
            super().bind_problem(problem),
            capacity=problem.get_option("capacity"),
            is_discounted=problem.options.discount is not None,
            phase_count=problem.phase_count,
        )

    @override
    def build_q_function(self, learner: TDParameters) -> OrderQFunction | LevelQFunction:
        plain = super().build_q_function(learner)
        if not isinstance(plain, LevelQFunction):
            return plain
        return _LimitedQFunction(plain.approximator, plain.decisions, plain.scale_observation, self.capacity)

    @override
    def get_feedback_names(self, learner: TDParameters) -> tuple[str, ...]:
        prefix = "undiscounted_" * self.is_discounted
        return tuple(prefix + name for name in super().get_feedback_names(learner))

    @override
    def _scale_observation(self, learner: TDParameters, observation: Observation) -> Array:
        inputs = super()._scale_observation(learner, observation)
        if self.phase_count == 1:
            return inputs
        return inputs.at[0].set(get_observed_phase(observation) / (self.phase_count - 1))
