"""Gathers whose indices are known at compile time, and a fast cumulative sum."""

from itertools import pairwise
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

ArrayT = TypeVar("ArrayT", np.ndarray, Array)

NO_INDEX = -1  # gathers a 0
_MAX_SLICE_COUNT = 4


def invert_indices(indices: list[int], size: int) -> np.ndarray:
    """Return the index in `indices` of each integer below `size`, or NO_INDEX."""
    inverse = np.full(size + 1, NO_INDEX, np.int32)
    inverse[indices] = np.arange(len(indices))
    return inverse[:-1]


def gather_static(values: ArrayT, indices: np.ndarray) -> ArrayT:
    """Return values[indices], with 0 for NO_INDEX.

    The indices of a serial or a star network form a few slices, which XLA vectorises, unlike a gather.
    """
    if isinstance(values, np.ndarray):
        return np.where(indices == NO_INDEX, 0, values[indices])
    segments = _split_into_segments(indices.ravel().tolist())
    if len(segments) > _MAX_SLICE_COUNT:
        return jnp.where(indices == NO_INDEX, 0, values.at[indices.clip(0)].get(mode="promise_in_bounds"))
    return jnp.concatenate([_slice_segment(values, segment) for segment in segments]).reshape(indices.shape)


def compute_row_cumsum(rows: Array) -> Array:
    """Return `cumsum` along each row, by shifts that double. XLA's `cumsum` is eight times slower on a CPU."""
    for exponent in range((rows.shape[1] - 1).bit_length()):
        shift = 2**exponent
        rows = lax.optimization_barrier(rows + jnp.pad(rows[:, :-shift], ((0, 0), (shift, 0))))
    return rows


def _split_into_segments(indices: list[int]) -> list[list[int]]:
    """Split `indices` into segments with a constant stride of -1, 0 or 1."""
    segments = [indices[:1]]
    for previous, index in pairwise(indices):
        segment = segments[-1]
        stride = index - previous
        is_valid_stride = abs(stride) <= 1 and (NO_INDEX not in (previous, index) or not stride)
        if is_valid_stride and (len(segment) < 2 or stride == previous - segment[-2]):
            segment.append(index)
        else:
            segments.append([index])
    return segments


def _slice_segment(values: Array, segment: list[int]) -> Array:
    first = segment[0]
    last = segment[-1]
    if first == last:
        return jnp.full(len(segment), 0 if first == NO_INDEX else values[first], values.dtype)
    return values[first : last + 1] if first < last else values[last : first + 1][::-1]
