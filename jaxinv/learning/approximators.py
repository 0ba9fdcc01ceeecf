"""Function approximators for the cost-to-go Q(state, decision)."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree
from typing_extensions import override

from jaxinv.core import Component, parameter
from jaxinv.core.registry import serializable
from jaxinv.learning import mlp


class Approximator(Component, ABC):
    """A differentiable Q-function. Its inputs are the state variables and then the decision, scaled to [0, 1]."""

    @abstractmethod
    def start(self, key: Array, input_count: int) -> PyTree:
        """Return the initial weights, a pytree of arrays."""

    @abstractmethod
    def values(self, weights: PyTree, points: Float[Array, "input point"]) -> Float[Array, " point"]:
        """Return Q for each column of `points`."""

    def count_activations(self, input_count: int) -> int:
        """Estimate the array elements that `evaluate_decisions` holds for each decision."""
        return input_count

    def compute_jvp(self, weights: PyTree, step: PyTree, points: Float[Array, "input point"]) -> Array:
        """Return the first-order change of Q at each point if `step` is added to `weights`."""
        return jax.jvp(lambda weights: self.values(weights, points), (weights,), (step,))[1]

    def evaluate_decisions(self, weights: PyTree, state: Array, decisions: np.ndarray) -> Array:
        """Return Q in one `state`, for each decision along the last axis of `decisions`."""
        return self.values(weights, jnp.vstack([jnp.tile(state[:, None], decisions.shape[-1]), decisions]))


@serializable("mlp")
class MLP(Approximator):
    """A multilayer perceptron with tanh hidden layers, whose initial output is zero."""

    hidden: tuple[int, ...] = parameter((32,), "The width of each hidden layer.", static=True, ge=1, le=4096)
    output_scale: float = parameter(1.0, "The multiplier of the output; for orders, about a period's cost.", gt=0)

    @override
    def start(self, key: Array, input_count: int) -> mlp.Layers:
        return mlp.initialize_layers(key, input_count, self.hidden, 1)

    @override
    def count_activations(self, input_count: int) -> int:
        return input_count + 2 * sum(self.hidden)

    @override
    def values(self, weights: mlp.Layers, points: Array) -> Array:
        return self.output_scale * mlp.apply_layers(weights, 2 * points - 1, jnp.tanh)[0]

    @override
    def evaluate_decisions(self, weights: mlp.Layers, state: Array, decisions: np.ndarray) -> Array:
        """Compute the state's term of the first layer once for all decisions."""
        if type(self).values is not MLP.values:  # a subclass's function need not have that form
            return super().evaluate_decisions(weights, state, decisions)
        (matrix, bias), *later_layers = weights
        state_term = matrix[:, : len(state)] @ (2 * state - 1) + bias
        outputs = state_term[:, None] + matrix[:, len(state) :] @ (2 * np.atleast_2d(decisions) - 1)
        if later_layers:
            outputs = mlp.apply_layers(later_layers, jnp.tanh(outputs), jnp.tanh)
        return self.output_scale * outputs[0]
