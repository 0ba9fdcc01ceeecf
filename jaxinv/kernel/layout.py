"""How a kernel's arguments and outputs lie in its three flat buffers."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxinv.kernel.rules.registry import as_storage_array, get_storage_dtype

_ALIGNMENT = 64


class Field(NamedTuple):
    """One array in a buffer."""

    shape: tuple[int, ...]  # for one run
    dtype: np.dtype  # JAX's, which may be that of a PRNG key
    byte_offset: int

    @property
    def byte_count(self) -> int:
        """Its size in bytes."""
        return math.prod(self.shape) * get_storage_dtype(self.dtype).itemsize

    @property
    def end(self) -> int:
        """The byte offset that follows it."""
        return self.byte_offset + self.byte_count


def round_up(value: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `value`."""
    return value + -value % multiple


def create_fields(abstract_values: Iterable[jax.core.ShapedArray], byte_offset: int = 0) -> list[Field]:
    """Return consecutive fields for some arrays, starting at `byte_offset`."""
    fields = []
    for abstract in abstract_values:
        item_size = get_storage_dtype(abstract.dtype).itemsize
        fields.append(Field(abstract.shape, abstract.dtype, round_up(byte_offset, item_size)))
        byte_offset = fields[-1].end
    return fields


def count_bytes(fields: Sequence[Field]) -> int:
    """Return the size of a buffer that holds `fields`."""
    return fields[-1].end if fields else 0


def allocate_bytes(byte_count: int) -> np.ndarray:
    """Return uninitialized memory in which no vector straddles two cache lines."""
    memory = np.empty(byte_count + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + byte_count]


def _view_field(buffer: np.ndarray, field: Field, column_count: int) -> np.ndarray:
    """Return a field as `[run, ...]`. In memory the runs are the last axis, so that neighbours form a vector."""
    dtype = get_storage_dtype(field.dtype)
    array = np.ndarray((*field.shape, column_count), dtype, buffer, field.byte_offset * column_count)
    return array.transpose(-1, *range(len(field.shape)))


def pack_shared(fields: Sequence[Field], leaves: Sequence[object]) -> np.ndarray:
    """Return a buffer with the arguments that all runs share."""
    buffer = allocate_bytes(count_bytes(fields))
    for field, leaf in zip(fields, leaves, strict=True):
        _view_field(buffer, field, 1)[0] = as_storage_array(leaf, field.dtype)
    return buffer


def pack_per_run(fields: Sequence[Field], leaves: Sequence[object], column_count: int) -> np.ndarray:
    """Columns past the last run repeat it, so that their loops end when its do."""
    buffer = allocate_bytes(count_bytes(fields) * column_count)
    for field, leaf in zip(fields, leaves, strict=True):
        values = as_storage_array(leaf, field.dtype)
        view = _view_field(buffer, field, column_count)
        view[: len(values)] = values
        view[len(values) :] = values[-1]
    return buffer


def unpack_outputs(
    fields: Sequence[Field], buffer: np.ndarray, column_count: int, run_count: int
) -> list[np.ndarray | jax.Array]:
    """Return the arrays in an output buffer, without the padding runs."""
    outputs: list[np.ndarray | jax.Array] = []
    for field in fields:
        values = _view_field(buffer, field, column_count)[:run_count]
        if isinstance(field.dtype, np.dtype):
            outputs.append(values)
        else:
            words = np.stack([values >> np.uint64(32), values], -1).astype(np.uint32)
            outputs.append(jax.random.wrap_key_data(words, impl="threefry2x32"))
    return outputs
