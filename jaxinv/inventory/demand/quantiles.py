"""What the quantile functions for traced parameters share. They are accurate in both tails, in float32."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike


class Probability(NamedTuple):
    """A value of a CDF, held as its distance from 0 or from 1, since floats are sparse near 1."""

    tail: Array  # in (0, 0.5]
    is_upper: Array  # whether the value is 1 - `tail`

    @classmethod
    def from_bits(cls, bits: Array) -> Self:
        """Return (`bits` + 0.5) / 2^32, at which a quantile equals the draw from a CDF table."""
        is_upper = bits >= np.uint32(2**31)
        distance = jnp.where(is_upper, ~bits, bits).astype("int32").astype(float)
        return cls((distance + 0.5) / 2.0**32, is_upper)

    def compute_log_cdf(self) -> Array:
        """Return the logarithm of the value."""
        return jnp.where(self.is_upper, jnp.log1p(-self.tail), jnp.log(self.tail))

    def compute_log_survival(self) -> Array:
        """Return the logarithm of 1 minus the value."""
        return self._replace(is_upper=~self.is_upper).compute_log_cdf()

    def compute_normal_quantiles(self) -> Array:
        """Return the standard normal quantiles."""
        return jnp.where(self.is_upper, -1, 1) * ndtri(self.tail)


def round_sum(centre: ArrayLike, offset: Array) -> Array:
    """Return the integer nearest to `centre + offset`. A large `centre` does not absorb the low bits of `offset`."""
    integer_part = jnp.floor(centre)
    return integer_part + jnp.ceil(centre - integer_part - 0.5 + offset)
