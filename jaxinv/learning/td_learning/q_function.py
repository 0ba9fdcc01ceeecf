"""The Q-function of a TD learner, over a finite list of decisions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree
from typing_extensions import override

from jaxinv.core import Problem
from jaxinv.core.problem import Action, Observation
from jaxinv.learning.approximators import Approximator

Weights: TypeAlias = PyTree
EncodedState: TypeAlias = PyTree  # the part of an observation that a Q-function uses


class QFunction(ABC):
    """Q(state, decision), as a function of its weights.

    A *choice* is the index of a decision, as a float. A *point* is a vector that encodes a state and a decision.

    Attributes:
        approximator: The function approximator.
        choice_count: The number of decisions.
        point_dim: The length of a point.
    """

    approximator: Approximator
    choice_count: int
    point_dim: int

    def estimate_evaluation_footprint(self) -> int:
        """Estimate the array elements that `compute_q_values` holds."""
        return self.choice_count * self.approximator.count_activations(self.point_dim)

    @abstractmethod
    def initialize_weights(self, key: Array) -> Weights:
        """Return the initial weights."""

    @abstractmethod
    def encode_state(self, observation: Observation) -> EncodedState:
        """Return the argument `state` of the other methods."""

    @abstractmethod
    def compute_q_values(self, weights: Weights, state: EncodedState) -> Float[Array, " choice"]:
        """Return Q for each choice in `state`."""

    @abstractmethod
    def encode_point(self, state: EncodedState, choice: Array) -> Float[Array, " input"]:
        """Return the point of `choice` in `state`."""

    @abstractmethod
    def decode_action(self, state: EncodedState, choice: Array) -> Action:
        """Return the problem's action for `choice` in `state`."""

    @abstractmethod
    def evaluate_points(self, weights: Weights, points: Float[Array, "input point"]) -> Float[Array, " point"]:
        """Return Q for each column of `points`."""

    @abstractmethod
    def compute_jvp(self, weights: Weights, step: Weights, points: Float[Array, "input point"]) -> Array:
        """Return the first-order change of Q at each point if `step` is added to `weights`."""


@dataclass(frozen=True)
class DiscreteQFunction(QFunction):
    """Q = approximator(the problem's features, the one-hot action)."""

    approximator: Approximator
    problem: Problem
    choice_count: int
    point_dim: int

    @override
    def initialize_weights(self, key: Array) -> Weights:
        return self.approximator.start(key, self.point_dim)

    @override
    def encode_state(self, observation: Observation) -> Array:
        return (self.problem.features(observation) + 1) / 2

    @override
    def compute_q_values(self, weights: Weights, state: Array) -> Array:
        return self.approximator.evaluate_decisions(weights, state, np.eye(self.choice_count))

    @override
    def encode_point(self, state: Array, choice: Array) -> Array:
        return jnp.concatenate([state, jnp.arange(self.choice_count) == choice])

    @override
    def decode_action(self, state: Array, choice: Array) -> Array:
        return choice.astype("int32")

    @override
    def evaluate_points(self, weights: Weights, points: Array) -> Array:
        return self.approximator.values(weights, points)

    @override
    def compute_jvp(self, weights: Weights, step: Weights, points: Array) -> Array:
        return self.approximator.compute_jvp(weights, step, points)
