"""Utilities for arrays and pytrees."""

from types import ModuleType
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

Integer = int | np.integer | np.ndarray | jax.Array
IntegerT = TypeVar("IntegerT", bound=Integer)

EPSILON = 1e-30  # keeps a denominator above 0
KEY_SHAPE = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))


def is_traced(*trees: PyTree) -> bool:
    """Return whether any leaf of `trees` is a tracer of `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_key(value: object) -> bool:
    """Return whether `value` is an array of random keys, or a `ShapeDtypeStruct` of one."""
    dtype = getattr(value, "dtype", None)
    return not isinstance(dtype, np.dtype | None) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def get_array_module(*trees: PyTree) -> ModuleType:
    """Return `jax.numpy` if any leaf is traced, or else NumPy, which has float64 and needs no compilation."""
    return jnp if is_traced(*trees) else np


def count_elements(tree: PyTree) -> int:
    """Count the elements in a pytree of arrays or shapes."""
    return sum(int(np.prod(getattr(leaf, "shape", ()))) for leaf in jax.tree.leaves(tree))


def flatten_to_vector(tree: PyTree) -> Float[jax.Array, " element"]:
    """Concatenate the elements of a pytree into one vector of floats."""
    return jnp.concatenate([jnp.ravel(jnp.asarray(leaf, float)) for leaf in jax.tree.leaves(tree)] or [jnp.zeros(0)])


def is_all_finite(tree: PyTree) -> Bool[jax.Array, ""]:
    """Return whether every element of a pytree is finite."""
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def expand_like(values: ArrayLike, like: ArrayLike) -> jax.Array:
    """Reshape a vector so that it broadcasts along a new first axis of `like`."""
    return jnp.reshape(values, (-1,) + (1,) * jnp.ndim(like))


def ceil_div(dividend: IntegerT, divisor: int) -> IntegerT:
    """Return `dividend / divisor`, rounded up."""
    return cast(IntegerT, -(-dividend // divisor))


def round_up_to_power_of_two(size: int) -> int:
    """Round a derived size up to a power of two, so that similar problems share a compiled program."""
    return 1 << max(0, int(size) - 1).bit_length()
