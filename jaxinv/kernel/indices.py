"""Arithmetic on multi-dimensional indices, whose entries are Python ints or int32 nodes."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

import numpy as np

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode

Coordinate = int | GraphNode
Index = tuple[Coordinate, ...]
Shape = tuple[int, ...]
Entry = TypeVar("Entry", bound=Coordinate)  # of an index or of a shape


def list_indices(shape: Shape) -> list[Index]:
    """Return every index of `shape`, in row-major order."""
    return list(np.ndindex(shape))


def ravel_index(index: Index, shape: Shape) -> Coordinate:
    """Return the row-major offset. Static coordinates are added last, so that neighbours share a base address."""
    static_offset = 0
    symbolic_offset: Coordinate = 0
    stride = math.prod(shape)
    for coordinate, size in zip(index, shape, strict=True):
        stride //= size
        if isinstance(coordinate, int):
            static_offset += coordinate * stride
        else:
            symbolic_offset = symbolic_offset + coordinate * stride
    return symbolic_offset + static_offset


def unravel_index(offset: Coordinate, shape: Shape) -> Index:
    """Return the index of `shape` at a row-major `offset`."""
    if isinstance(offset, int):
        return tuple(map(int, np.unravel_index(offset, shape)))
    index: list[Coordinate] = []
    unsigned = graph.convert(offset, graph.UINT32)
    for axis, size in enumerate(shape):
        if size == math.prod(shape):
            index.append(offset)
        else:
            quotient = unsigned / math.prod(shape[axis + 1 :])
            index.append(graph.convert(graph.apply("rem", quotient, size), graph.INT32) if size > 1 else 0)
    return tuple(index)


def reshape_index(index: Index, shape: Shape, new_shape: Shape) -> Index:
    """Return the index of the same element in another shape. Axes that the two shapes share need no arithmetic."""
    result: list[Coordinate] = []
    start = 0
    while len(result) < len(new_shape):
        stop = start
        new_stop = len(result) + 1
        while (size := math.prod(shape[start:stop])) != (new_size := math.prod(new_shape[len(result) : new_stop])):
            stop += size < new_size
            new_stop += new_size < size
        result += unravel_index(ravel_index(index[start:stop], shape[start:stop]), new_shape[len(result) : new_stop])
        start = stop
    return tuple(result)


def clamp_coordinate(coordinate: Coordinate, highest: int) -> Coordinate:
    """Clamp an integer of any dtype to the range from 0 to `highest`."""
    if isinstance(coordinate, int) or coordinate.is_constant or highest == 0:
        value = coordinate if isinstance(coordinate, int) else int(coordinate.value)
        return min(max(value, 0), highest)
    limit = min(highest, int(np.iinfo(coordinate.dtype).max))
    return graph.convert(graph.apply("min", graph.apply("max", coordinate, 0), limit), graph.INT32)


def insert_axes(index: Iterable[Entry], coordinates: Mapping[int, Entry]) -> tuple[Entry, ...]:
    """Return the index that has `coordinates[axis]` at those axes, and the entries of `index` at the others."""
    result = list(index)
    for axis in sorted(coordinates):
        result.insert(axis, coordinates[axis])
    return tuple(result)


def remove_axes(index: Iterable[Entry], axes: Collection[int]) -> tuple[Entry, ...]:
    """Return `index` without its entries at `axes`."""
    return tuple([coordinate for axis, coordinate in enumerate(index) if axis not in axes])


def replace_axis(index: Index, axis: int, coordinate: Coordinate) -> Index:
    """Return `index` with `coordinate` at `axis`."""
    return (*index[:axis], coordinate, *index[axis + 1 :])
