"""The Q-function approximators of the inventory learners. The default is `RBF`."""

from math import log

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from typing_extensions import override

from jaxinv.core import parameter
from jaxinv.core.registry import serializable
from jaxinv.learning.approximators import MLP, Approximator

__all__ = ["MLP", "RBF", "Approximator"]

_EXPONENT_SCALE = 4 * log(2)  # gives each Gaussian half its height at half the grid spacing


@serializable("rbf")
class RBF(Approximator):
    """Normalized Gaussians on a regular grid. With `sharpness` 1 they are at half height midway between centres.

    The features are an outer product of one small factor for each input, so Q is the weight tensor
    contracted with those factors, and all orders share the contraction of the state.
    """

    centres: tuple[int, ...] = parameter((), "The number of centres along each input.", static=True)
    sharpness: float = parameter(1.0, "The multiplier of the Gaussians' exponent.", static=True)

    @override
    def start(self, key: Array, inputs: int) -> Array:
        return jnp.zeros(self.centres)

    @override
    def values(self, weights: Array, points: Array) -> Array:
        order_factor = self._compute_factor(points[-1], self.centres[-1])
        return jnp.einsum("np,np->p", order_factor, self._contract_state(weights, points[:-1]))

    @override
    def compute_jvp(self, weights: Array, step: Array, points: Array) -> Array:
        return self.values(step, points)

    @override
    def evaluate_decisions(self, weights: Array, state: Array, orders: np.ndarray) -> Array:
        centre_weights = self._contract_state(weights, state[:, None])[:, 0]
        return centre_weights @ self._compute_factor(orders, self.centres[-1])

    def _contract_state(self, weights: Array, states: Array) -> Array:
        """Return the weight of each centre of the decision, for each column of `states`: [centre, point]."""
        demand, stock, pipeline = map(self._compute_factor, states, self.centres)
        features = (demand[:, None] * stock[None])[:, :, None] * pipeline[None, None]
        return jnp.tensordot(weights, features, ((0, 1, 2), (0, 1, 2)))

    def _compute_factor(self, values: Array | np.ndarray, centre_count: int) -> Array | np.ndarray:
        """Return the normalized Gaussians along one input: [centre, point]. Constant inputs give a constant table."""
        if centre_count == 1:
            return np.ones((1, len(values)))
        distances = values[None] * (centre_count - 1) - np.arange(centre_count, dtype=float)[:, None]
        exponents = -_EXPONENT_SCALE * self.sharpness * distances**2
        # NumPy's `exp` differs between CPUs in the last bit, and SciPy's `exp2` does not.
        gaussians = scipy.special.exp2(exponents / log(2)) if isinstance(values, np.ndarray) else jnp.exp(exponents)
        return gaussians * (1 / gaussians.sum(0, keepdims=True))
