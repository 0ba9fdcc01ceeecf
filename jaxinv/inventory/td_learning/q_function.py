"""Q(state, decision), for order quantities and for order-up-to levels.

A point is a column of numbers in [0, 1]: the previous demand, the net stock, the pipeline's sum, and the decision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core.registry import serializable
from jaxinv.inventory.decisions import LevelDecisions, OrderDecisions
from jaxinv.inventory.stocking_point import Observation
from jaxinv.learning.approximators import Approximator
from jaxinv.learning.td_learning.q_function import QFunction

INPUT_COUNT = 4  # of the approximator
ORDER_INDICATOR = 0.5  # the feature's value if an order is placed: about the size of the largest RBF feature


@serializable("inventory.q_weights", approximator_weights="surface", order_indicator_weight="placing")
class QWeights(NamedTuple):
    """The weights of an inventory Q-function. Only a `LevelQFunction` has an `order_indicator_weight`."""

    approximator_weights: PyTree
    order_indicator_weight: Array | None = None


class InventoryStateFeatures(NamedTuple):
    """What a Q-function needs from an observation."""

    scaled_state: Array  # the first rows of a point
    position: Array


@dataclass(frozen=True)
class _InventoryQFunction(QFunction):
    approximator: Approximator
    decisions: OrderDecisions | LevelDecisions
    scale_observation: Callable[[Observation], Array]

    @property
    @override
    def choice_count(self) -> int:  # type: ignore[override]
        return self.decisions.choice_count

    @override
    def encode_state(self, observation: Observation) -> InventoryStateFeatures:
        return InventoryStateFeatures(self.scale_observation(observation), observation.position)

    @override
    def decode_action(self, features: InventoryStateFeatures, choice: Array) -> Array:
        return self.decisions.compute_order(choice, features.position)


class OrderQFunction(_InventoryQFunction):
    """Q = approximator(state, order)."""

    decisions: OrderDecisions
    point_dim = INPUT_COUNT

    @override
    def initialize_weights(self, key: Array) -> QWeights:
        return QWeights(self.approximator.start(key, INPUT_COUNT))

    @override
    def encode_point(self, features: InventoryStateFeatures, choice: Array) -> Array:
        return jnp.concatenate([features.scaled_state, choice[None] / (self.decisions.choice_count - 1)])

    @override
    def evaluate_points(self, weights: QWeights, points: Array) -> Array:
        return self.approximator.values(weights.approximator_weights, points)

    @override
    def compute_jvp(self, weights: QWeights, step: QWeights, points: Array) -> Array:
        return self.approximator.compute_jvp(weights.approximator_weights, step.approximator_weights, points)

    @override
    def compute_q_values(self, weights: QWeights, features: InventoryStateFeatures) -> Array:
        scaled_orders = np.linspace(0, 1, self.decisions.choice_count)
        return self.approximator.evaluate_decisions(weights.approximator_weights, features.scaled_state, scaled_orders)


class LevelQFunction(_InventoryQFunction):
    """Q = approximator(state, position after ordering) + a separate weight if an order is placed.

    All decisions that lead to the same position share its value. The separate weight represents the set-up cost,
    which a smooth approximator cannot.
    """

    decisions: LevelDecisions
    point_dim = INPUT_COUNT + 1

    @override
    def initialize_weights(self, key: Array) -> QWeights:
        return QWeights(self.approximator.start(key, INPUT_COUNT), jnp.zeros(()))

    @override
    def encode_point(self, features: InventoryStateFeatures, choice: Array) -> Array:
        scaled_state, position = features
        is_ordering = self.decisions.compute_order(choice, position) > 0
        next_position = jnp.where(is_ordering, self.decisions.compute_level(choice, position), position)
        scaled_position = self.decisions.scale_position(next_position)
        return jnp.concatenate([scaled_state, scaled_position[None], ORDER_INDICATOR * is_ordering[None]])

    @override
    def evaluate_points(self, weights: QWeights, points: Array) -> Array:
        smooth_part = self.approximator.values(weights.approximator_weights, points[:INPUT_COUNT])
        return smooth_part + _get_indicator_weight(weights) * points[INPUT_COUNT]

    @override
    def compute_jvp(self, weights: QWeights, step: QWeights, points: Array) -> Array:
        smooth_part = self.approximator.compute_jvp(
            weights.approximator_weights, step.approximator_weights, points[:INPUT_COUNT]
        )
        return smooth_part + _get_indicator_weight(step) * points[INPUT_COUNT]

    @override
    def compute_q_values(self, weights: QWeights, features: InventoryStateFeatures) -> Array:
        scaled_state, position = features
        levels = self.decisions

        def evaluate_position(next_position: Array) -> Array:
            point = jnp.concatenate([scaled_state, levels.scale_position(next_position)[None]])
            return self.approximator.values(weights.approximator_weights, point[:, None])

        indices = jnp.arange(levels.choice_count, dtype=float)
        scaled_levels = np.linspace(0, 1, levels.choice_count)
        level_values = self.approximator.evaluate_decisions(weights.approximator_weights, scaled_state, scaled_levels)
        if levels.max_order is not None:
            max_position = position + levels.max_order
            is_reachable = levels.compute_level(indices, position) < max_position
            level_values = jnp.where(is_reachable, level_values, evaluate_position(max_position))
        is_ordering = levels.compute_order(indices, position) > 0
        order_values = level_values + ORDER_INDICATOR * _get_indicator_weight(weights)
        return jnp.where(is_ordering, order_values, evaluate_position(position))


def _get_indicator_weight(weights: QWeights) -> Array:
    assert weights.order_indicator_weight is not None
    return weights.order_indicator_weight
