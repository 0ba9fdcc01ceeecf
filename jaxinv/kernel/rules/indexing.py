"""Reads and writes at indices that are known only at run time. Every address is clamped into its array."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.indices import Coordinate, Index, Shape, clamp_coordinate, insert_axes, ravel_index, remove_axes
from jaxinv.kernel.rules.registry import (
    Equation,
    evaluate_scalar_jaxpr,
    get_abstract_value,
    get_result_shape,
    register_rule,
)
from jaxinv.kernel.tensor import Access, Tensor, fold_indices, write_elements

_GATHER_WEIGHT = 4
_MAX_COPIED_ELEMENTS = 4096  # a larger slice stays a view of its operand


def _clamp_starts(starts: Sequence[Tensor], shape: Shape, window: Shape) -> Index:
    return tuple([
        clamp_coordinate(start.get_element(), size - extent)
        for start, size, extent in zip(starts, shape, window, strict=True)
    ])  # fmt: skip


def _add_indices(left: Index, right: Index) -> Index:
    return tuple([first + second for first, second in zip(left, right, strict=True)])


def _create_slice(
    operand: Tensor, offsets: Sequence[Tensor], shape: Shape, get_element: Callable[[Index], GraphNode]
) -> Tensor:
    size = math.prod(shape)
    inputs = [(operand, Access.SLICED if size <= operand.size else Access.REPEATED)]
    inputs += [(tensor, Access.ELEMENTWISE if tensor.size == size else Access.REPEATED) for tensor in offsets]
    return Tensor(shape, operand.dtype, inputs, get_element, weight=_GATHER_WEIGHT * (size <= _MAX_COPIED_ELEMENTS))


def slice_dynamically(operand: Tensor, starts: Sequence[Tensor], shape: Shape) -> Tensor:
    """Return the slice of `shape` at `starts`, which are clamped as in XLA."""

    def get_element(index: Index) -> GraphNode:
        source = _add_indices(_clamp_starts(starts, operand.shape, shape), index)
        is_irregular = any(start.depends_on_data for start in starts)
        return operand.select_element(source) if is_irregular else operand.get_element(source)

    return _create_slice(operand, starts, shape, get_element)


def update_slice(operand: Tensor, update: Tensor, starts: Sequence[Tensor]) -> Tensor:
    """Return `operand` with `update` written at `starts`, which are clamped as in XLA."""

    def build_array() -> GraphNode:
        start = _clamp_starts(starts, operand.shape, update.shape)
        return write_elements(operand.get_writable_array(), operand.shape, update, start)

    inputs = [(tensor, Access.REINDEXED) for tensor in (operand, update, *starts)]
    return Tensor(operand.shape, operand.dtype, inputs, build_array=build_array)


@register_rule("dynamic_slice")
def _lower_dynamic_slice(equation: Equation, operand: Tensor, *starts: Tensor) -> Tensor:
    return slice_dynamically(operand, starts, get_result_shape(equation))


@register_rule("dynamic_update_slice")
def _lower_dynamic_update_slice(equation: Equation, operand: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    return update_slice(operand, update, starts)


class _Windows:
    """The windows of an operand that a gather reads or a scatter writes, in the terms of XLA's dimension numbers."""

    def __init__(
        self,
        operand_shape: Shape,
        indices: Tensor,
        result_shape: Shape,
        window_axes: Sequence[int],
        collapsed_axes: Sequence[int],
        indexed_axes: Sequence[int],
        operand_batch_axes: Sequence[int],
        index_batch_axes: Sequence[int],
    ) -> None:
        self._indices = indices
        self._window_axes = window_axes
        self._collapsed = dict.fromkeys(collapsed_axes, 0)
        self._indexed_axes = indexed_axes
        self._batch_axes = dict(zip(operand_batch_axes, index_batch_axes, strict=True))
        extents = insert_axes(
            [result_shape[axis] for axis in window_axes], dict.fromkeys((*collapsed_axes, *operand_batch_axes), 1)
        )
        self._highest_starts = [size - extent for size, extent in zip(operand_shape, extents, strict=True)]

    def locate_element(self, index: Index) -> tuple[Index, GraphNode]:
        """Return the operand's index for one of the result's, and whether its window was in bounds before clamping."""
        batch = remove_axes(index, self._window_axes)
        dropped: dict[int, Coordinate] = self._collapsed | {axis: batch[k] for axis, k in self._batch_axes.items()}
        location = list(insert_axes([index[axis] for axis in self._window_axes], dropped))
        is_in_bounds = graph.create_constant(True, graph.BOOL)
        for component, axis in enumerate(self._indexed_axes):
            start = self._indices.get_element((*batch, component))
            highest = self._highest_starts[axis]
            is_in_bounds &= (start >= 0) & (start <= min(highest, int(np.iinfo(start.dtype).max)))
            location[axis] = location[axis] + clamp_coordinate(start, highest)
        return tuple(location), is_in_bounds


@register_rule("gather")
def _lower_gather(equation: Equation, operand: Tensor, indices: Tensor) -> Tensor:
    shape = get_result_shape(equation)
    windows = _Windows(operand.shape, indices, shape, *equation.params["dimension_numbers"])

    def get_element(index: Index) -> GraphNode:
        source, is_in_bounds = windows.locate_element(index)
        element = operand.select_element(source) if indices.depends_on_data else operand.get_element(source)
        if equation.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return element
        fill_value = equation.params["fill_value"]
        if not isinstance(get_abstract_value(equation.outvars[0]).dtype, np.dtype):
            fill_value = int(fill_value) << 32 | int(fill_value)  # it fills both words of a key
        return graph.select(is_in_bounds, element, fill_value)

    return _create_slice(operand, [indices], shape, get_element)


@register_rule("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _lower_scatter(equation: Equation, operand: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Updates are applied in row-major order, so duplicate indices give the same result on every device."""
    windows = _Windows(operand.shape, indices, updates.shape, *equation.params["dimension_numbers"])
    combiner = equation.params["update_jaxpr"]

    def apply_update(index: Index, arrays: list[GraphNode]) -> list[GraphNode]:
        target, is_in_bounds = windows.locate_element(index)
        offset = ravel_index(target, operand.shape)
        old = graph.load(arrays[0], offset)
        new = updates.get_element(index)
        if combiner is not None:
            (new,) = evaluate_scalar_jaxpr(combiner, [old, new])
        if equation.params["mode"] != lax.GatherScatterMode.CLIP:
            new = graph.select(is_in_bounds, new, old)
        return [graph.store(arrays[0], offset, new)]

    def build_array() -> GraphNode:
        cost = updates.read_cost + _GATHER_WEIGHT
        return fold_indices(updates.shape, [operand.get_writable_array()], apply_update, cost)[0]

    inputs = [(operand, Access.REINDEXED), (indices, Access.REPEATED), (updates, Access.REINDEXED)]
    return Tensor(operand.shape, operand.dtype, inputs, build_array=build_array) if operand.size else operand
