"""Random streams. A draw depends on seed, stage, stream, replication and period, and on nothing else."""

from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxinv.kernel.threefry import encrypt_block

BLOCK_PERIODS = 64  # the number of periods drawn at a time; changing it changes every result
PROBLEM_STREAM = 0  # policies use 1 and up


def derive_stream(seed: int, stage: int, *indices: int) -> np.ndarray:
    """Hash a seed, a stage and further indices into the identifier of a stream: two 32-bit words."""
    return np.random.SeedSequence(seed, spawn_key=(stage, *indices)).generate_state(2)


MODEL_STREAM = np.random.SeedSequence(0).generate_state(2)  # for a model's statistics, which no seed affects


def key_for(identity: ArrayLike, replication: ArrayLike, block: ArrayLike) -> Array:
    """Return the key of a replication's block of periods.

    A counter-based generator is a cipher, so any two distinct keys give independent numbers. The key is therefore
    a simple offset, which avoids the run time and the compile time of a hash.

    Args:
        identity: The identifier of the stream: two 32-bit words.
        replication: The index of the run. It broadcasts with `block`.
        block: 0 for the initial state, and from 1 on the blocks of `BLOCK_PERIODS` periods.
    """
    high, low = jnp.asarray(identity)
    words = high + jnp.uint32(replication), low + jnp.uint32(block)
    return jax.random.wrap_key_data(jnp.stack(jnp.broadcast_arrays(*words), -1), impl="threefry2x32")


def sample_bits(key: Array, shape: tuple[int, ...], substream: ArrayLike = 0) -> Array:
    """Return `jax.random.bits(key, shape)`, or for another `substream` an independent set of bits.

    On a CPU, XLA runs JAX's Threefry as a loop of many fusions. Unrolled, it is one fusion, which
    runs nearly twice as fast and compiles in a quarter of the time.
    """
    return _encrypt_counters(key, jnp.uint32(substream), tuple(shape))


@partial(jax.jit, static_argnames="shape")
def _encrypt_counters(key: Array, substream: Array, shape: tuple[int, ...]) -> Array:
    first, second = jax.random.key_data(key)
    left, right = encrypt_block((first, second), (substream, lax.iota(jnp.uint32, prod(shape)).reshape(shape)))
    return lax.optimization_barrier(left ^ right)


def sample_uniform(key: Array, shape: tuple[int, ...], substream: ArrayLike = 0) -> Array:
    """Draw from [0, 1) with the 24 bits of a float32, so that both precisions get the same numbers."""
    return (sample_bits(key, shape, substream) >> 8).astype(jnp.int32).astype(float) / 2**24


def sample_normal(key: Array, shape: tuple[int, ...], substream: ArrayLike = 0) -> Array:
    """Draw standard normals in float32, and cast them to the current precision."""
    return compute_normal_quantiles(sample_uniform(key, shape, substream))


def compute_normal_quantiles(uniforms: Array) -> Array:
    """Return the normal quantiles of numbers in [0, 1], which stay finite at both ends."""
    centred = jnp.minimum((2 * uniforms - 1).astype(jnp.float32) + 2.0**-24, 1 - 2.0**-24)
    return (2**0.5 * lax.erf_inv(centred)).astype(float)


def derive_streams_from_key(key: Array, count: int) -> Array:
    """Hash a JAX key into `count` stream identifiers. Unhashed, adjacent keys would give overlapping streams."""
    return jax.random.bits(key, (count, 2), "uint32")


def convert_uniform_to_index(uniforms: Array, count: int) -> Array:
    """Convert uniform numbers in [0, 1) to indices from 0 to `count - 1`, as floats."""
    return jnp.minimum(jnp.floor(uniforms * count), count - 1)
