"""The standard normal loss function, L(z) = E max(Z - z, 0), in forms that are cheap to run and to compile.

The generic functions use NumPy and SciPy unless their argument is traced.
"""

from typing import TypeVar

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax
from jax.scipy import special

from jaxinv.core.arrays import get_array_module, is_traced
from jaxinv.inventory.interpolation import interpolate_table

ArrayT = TypeVar("ArrayT", Array, np.ndarray)

# The range and size of the table of log L. Above the range, L(z) is -z.
_MIN_LOG_LOSS = -24.0
_MAX_LOG_LOSS = 2.0
_KNOT_COUNT = 512


def compute_quantile(probability: ArrayT) -> ArrayT:
    """Return the standard normal quantile at `probability`."""
    return (special if is_traced(probability) else scipy.special).ndtri(probability)


def compute_density(z: ArrayT) -> ArrayT:
    """Return the standard normal density, phi(z)."""
    return get_array_module(z).exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def compute_cdf(z: ArrayT) -> ArrayT:
    """Return the standard normal distribution function, Phi(z)."""
    return (special if is_traced(z) else scipy.special).ndtr(z)


def compute_loss(z: ArrayT) -> ArrayT:
    """Return L(z) = phi(z) - z Phi(-z).

    >>> compute_loss(np.array([0.0, 1.0])).round(4).tolist()
    [0.3989, 0.0833]
    """
    return compute_density(z) - z * compute_cdf(-z)


_DESCENDING_Z = np.linspace(7, -8, 2**13)
_INVERSE_TABLE = np.interp(
    np.linspace(_MIN_LOG_LOSS, _MAX_LOG_LOSS, _KNOT_COUNT), np.log(compute_loss(_DESCENDING_Z)), _DESCENDING_Z
)


def invert_loss(loss: Array) -> Array:
    """Return the z with L(z) = `loss`, to within 0.003."""
    knots_per_unit = (_KNOT_COUNT - 1) / (_MAX_LOG_LOSS - _MIN_LOG_LOSS)
    coordinate = (jnp.clip(jnp.log(loss), _MIN_LOG_LOSS, _MAX_LOG_LOSS) - _MIN_LOG_LOSS) * knots_per_unit
    table = jnp.array(_INVERSE_TABLE.copy())  # JAX caches a NumPy constant in the precision of its first use
    return jnp.where(loss > np.exp(_MAX_LOG_LOSS), -loss, interpolate_table(table, coordinate))


def compute_tail_mean(bound: Array, mean: Array, std: Array) -> Array:
    """Return E[X | X >= `bound`] for a normal X. Far in the upper tail it returns `bound`."""
    z = jnp.minimum((bound - mean) / (std + 1e-20), 8)
    return jnp.maximum(bound, mean + std * compute_density(z) / (lax.erfc(z / 2**0.5) / 2))
