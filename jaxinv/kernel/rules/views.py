"""Operations that rearrange elements in a way that is known at compile time."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.indices import Index, clamp_coordinate, insert_axes, replace_axis, reshape_index
from jaxinv.kernel.rules.registry import Equation, get_result_dtype, get_result_shape, register_rule
from jaxinv.kernel.tensor import Access, Tensor, create_constant_tensor, create_view, write_elements


@register_rule("optimization_barrier", "stop_gradient", "copy", "device_put", "name", "random_clone")
def _lower_identity(equation: Equation, *operands: Tensor) -> Sequence[Tensor]:
    return operands


@register_rule("empty", "empty2")
def _lower_empty(equation: Equation) -> Tensor:
    """Zeros keep the result the same on every device."""
    return create_constant_tensor(np.zeros(get_result_shape(equation), get_result_dtype(equation)))


@register_rule("iota")
def _lower_iota(equation: Equation) -> Tensor:
    dtype = get_result_dtype(equation)

    def get_coordinate(index: Index) -> GraphNode:
        return graph.convert(graph.as_node(index[equation.params["dimension"]], graph.INT32), dtype)

    return Tensor(get_result_shape(equation), dtype, (), get_coordinate, weight=0)


@register_rule("broadcast_in_dim")
def _lower_broadcast(equation: Equation, operand: Tensor) -> Tensor:
    shape = get_result_shape(equation)
    axes = equation.params["broadcast_dimensions"]
    access = Access.ELEMENTWISE if math.prod(shape) == operand.size else Access.REPEATED
    return create_view(operand, shape, lambda index: tuple([index[axis] for axis in axes]), access)


@register_rule("tile")
def _lower_tile(equation: Equation, operand: Tensor) -> Tensor:
    def wrap_index(index: Index) -> Index:
        pairs = zip(index, operand.shape, strict=True)
        return tuple([each % size if isinstance(each, int) else graph.apply("rem", each, size) for each, size in pairs])

    return create_view(operand, get_result_shape(equation), wrap_index, Access.REPEATED)


def transpose(operand: Tensor, permutation: Sequence[int]) -> Tensor:
    """Return a view of `operand` with permuted axes."""
    inverse = np.argsort(permutation).tolist()
    shape = [operand.shape[axis] for axis in permutation]
    return create_view(operand, shape, lambda index: tuple([index[axis] for axis in inverse]))


def reshape(operand: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return a view of `operand` with another shape."""
    keeps_axes = [size for size in shape if size > 1] == [size for size in operand.shape if size > 1]
    access = Access.ELEMENTWISE if keeps_axes else Access.REINDEXED
    return create_view(operand, shape, lambda index: reshape_index(index, shape, operand.shape), access)


@register_rule("transpose")
def _lower_transpose(equation: Equation, operand: Tensor) -> Tensor:
    return transpose(operand, equation.params["permutation"])


@register_rule("reshape", "squeeze")
def _lower_reshape(equation: Equation, operand: Tensor) -> Tensor:
    if equation.primitive.name == "reshape" and equation.params["dimensions"] is not None:
        operand = transpose(operand, equation.params["dimensions"])
    return reshape(operand, get_result_shape(equation))


def _create_strided_view(
    operand: Tensor, shape: Sequence[int], starts: Sequence[int], strides: Sequence[int]
) -> Tensor:
    def map_index(index: Index) -> Index:
        return tuple([each * stride + start for each, stride, start in zip(index, strides, starts, strict=True)])

    return create_view(operand, shape, map_index)


@register_rule("slice")
def _lower_slice(equation: Equation, operand: Tensor) -> Tensor:
    strides = equation.params["strides"] or [1] * len(operand.shape)
    starts = equation.params["start_indices"]
    return _create_strided_view(operand, get_result_shape(equation), [*map(int, starts)], [*map(int, strides)])


@register_rule("rev")
def _lower_reverse(equation: Equation, operand: Tensor) -> Tensor:
    axes = equation.params["dimensions"]
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(operand.shape)]
    strides = [-1 if axis in axes else 1 for axis in range(len(operand.shape))]
    return _create_strided_view(operand, operand.shape, starts, strides)


@register_rule("split")
def _lower_split(equation: Equation, operand: Tensor) -> list[Tensor]:
    axis = equation.params["axis"]
    pieces = []
    starts = [0] * len(operand.shape)
    for position in range(len(equation.outvars)):
        shape = get_result_shape(equation, position)
        pieces.append(_create_strided_view(operand, shape, tuple(starts), [1] * len(shape)))
        starts[axis] += shape[axis]
    return pieces


@register_rule("unstack")
def _lower_unstack(equation: Equation, operand: Tensor) -> list[Tensor]:
    def take_slice(position: int) -> Tensor:
        coordinates = {equation.params["axis"]: position}
        return create_view(operand, get_result_shape(equation), lambda index: insert_axes(index, coordinates))

    return [take_slice(position) for position in range(len(equation.outvars))]


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    """A small result is a choice among registers. A large one is stored, so that no loop has to choose."""
    *starts, length = itertools.accumulate([piece.shape[axis] for piece in pieces], initial=0)
    shape = (*pieces[0].shape[:axis], length, *pieces[0].shape[axis + 1 :])

    def get_element(index: Index) -> GraphNode:
        piece, start = next(pair for pair in zip(pieces[::-1], starts[::-1], strict=True) if pair[1] <= index[axis])
        return piece.get_element(replace_axis(index, axis, index[axis] - start))

    def build_array() -> GraphNode:
        array = graph.allocate_array(math.prod(shape), pieces[0].dtype)
        for piece, start in zip(pieces, starts, strict=True):
            array = write_elements(array, shape, piece, replace_axis((0,) * len(shape), axis, start))
        return array

    return Tensor(shape, pieces[0].dtype, [(piece, Access.REINDEXED) for piece in pieces], get_element, build_array)


def stack(pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one shape along a new axis."""
    shape = (*pieces[0].shape[:axis], 1, *pieces[0].shape[axis:])
    return concatenate([reshape(piece, shape) for piece in pieces], axis)


@register_rule("concatenate")
def _lower_concatenate(equation: Equation, *operands: Tensor) -> Tensor:
    return concatenate(operands, equation.params["dimension"])


@register_rule("stack")
def _lower_stack(equation: Equation, *operands: Tensor) -> Tensor:
    return stack(operands, equation.params["axis"])


def pad(operand: Tensor, padding_value: Tensor, widths: Sequence[tuple[int, int, int]]) -> Tensor:
    """Each axis has a low, a high and an interior width, as in `lax.pad`."""

    def get_element(index: Index) -> GraphNode:
        is_inside = graph.create_constant(True, graph.BOOL)
        source = []
        for coordinate, size, (low, _, interior) in zip(index, operand.shape, widths, strict=True):
            shifted = coordinate - int(low)
            step = int(interior) + 1
            nearest = clamp_coordinate(shifted // step if isinstance(shifted, int) else shifted / step, size - 1)
            is_inside &= graph.apply("eq", graph.as_node(nearest * step, graph.INT32), shifted)
            source.append(nearest)
        if is_inside.is_constant and not is_inside.value:
            return padding_value.get_element()
        return graph.select(is_inside, operand.get_element(tuple(source)), padding_value.get_element())

    shape = [
        int(low + size + max(size - 1, 0) * interior + high)
        for size, (low, high, interior) in zip(operand.shape, widths, strict=True)
    ]
    if not operand.size:
        return create_view(padding_value, shape, lambda _: (), Access.REPEATED)
    return Tensor(shape, operand.dtype, [(operand, Access.REINDEXED), (padding_value, Access.REPEATED)], get_element)


@register_rule("pad")
def _lower_pad(equation: Equation, operand: Tensor, padding_value: Tensor) -> Tensor:
    return pad(operand, padding_value, equation.params["padding_config"])
