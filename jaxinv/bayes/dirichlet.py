"""The mean of a Dirichlet distribution, and samples from it."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinv.core import streams

_MAX_STREAM_PARTS = 128  # each attempt of the rejection sampler uses two


def compute_mean(counts: Array) -> Array:
    """Return the mean probabilities of the Dirichlet distribution with `counts` along the last axis."""
    return counts / counts.sum(-1, keepdims=True)


def sample_probabilities(key: Array, counts: Array) -> Array:
    """Sample probabilities along the last axis, from Marsaglia and Tsang's gamma variates.

    All entries are sampled at once, whereas `jax.random.dirichlet` loops over them on a CPU. The variate of a count
    is that of the count plus 1, times U^(1 / count). It is computed as a logarithm, which does not underflow.
    """
    flat_counts = counts.ravel()  # one long axis vectorizes
    shifted_counts = flat_counts + 2 / 3

    def resample_rejected(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        log_variates, part = carry
        normal = streams.sample_normal(key, flat_counts.shape, part)
        uniform = streams.sample_uniform(key, flat_counts.shape, part + 1)
        log_cube = 3 * jnp.log1p(normal / jnp.sqrt(9 * shifted_counts))  # NaN where the cube is negative, which rejects
        is_accepted = jnp.log(uniform) < normal**2 / 2 + shifted_counts * (log_cube - jnp.expm1(log_cube))
        return jnp.where(jnp.isnan(log_variates) & is_accepted, log_cube, log_variates), part + 2

    def should_continue(carry: tuple[Array, Array]) -> Array:
        log_variates, part = carry
        return jnp.isnan(log_variates).any() & (part < _MAX_STREAM_PARTS)

    initial_carry = jnp.full_like(flat_counts, jnp.nan), jnp.uint32(1)
    log_variates, _ = lax.while_loop(should_continue, resample_rejected, initial_carry)
    log_boost = jnp.log1p(-streams.sample_uniform(key, flat_counts.shape)) / flat_counts
    return jax.nn.softmax((jnp.log(shifted_counts) + log_variates + log_boost).reshape(counts.shape))
