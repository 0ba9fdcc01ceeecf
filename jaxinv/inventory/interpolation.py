"""Linear interpolation in a table with evenly spaced knots."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def interpolate_table(table: Float[Array, " knot"], coordinate: Array) -> Array:
    """Return `table` at the fractional index `coordinate`, which must be in [0, len(table) - 1]."""
    index = jnp.minimum(coordinate.astype("int32"), len(table) - 2)
    return table[index] + (coordinate - index) * (table[index + 1] - table[index])
