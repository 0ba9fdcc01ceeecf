"""Convolutions and reductions over sliding windows."""

from collections.abc import Sequence

import numpy as np

from jaxinv.kernel.errors import UnsupportedOperationError
from jaxinv.kernel.indices import Index, Shape
from jaxinv.kernel.rules.reductions import REDUCTIONS, contract, create_identity, reduce_with
from jaxinv.kernel.rules.registry import Equation, get_result_dtype, get_result_shape, register_rule
from jaxinv.kernel.rules.views import pad, reshape, transpose
from jaxinv.kernel.tensor import Access, Tensor, create_view


def _create_windows(
    operand: Tensor,
    operation: str,
    shape: Shape,
    window_shape: Shape,
    *,
    padding: Sequence[tuple[int, int]],
    strides: Sequence[int],
    operand_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Tensor:
    """Return the view of shape `(*shape, *window_shape)`. The padding is the identity of `operation`."""
    identity = Tensor((), operand.dtype, (), lambda _: create_identity(operation, operand.dtype), weight=0)
    widths = [(low, high, dilation - 1) for (low, high), dilation in zip(padding, operand_dilation, strict=True)]
    padded = pad(operand, identity, widths) if np.any(widths) else operand

    def map_index(index: Index) -> Index:
        axes = zip(index[: len(shape)], strides, index[len(shape) :], window_dilation, strict=True)
        return tuple([start * int(stride) + offset * int(step) for start, stride, offset, step in axes])

    return create_view(padded, (*shape, *window_shape), map_index, Access.REPEATED)


@register_rule("reduce_window_sum", "reduce_window_min", "reduce_window_max")
def _lower_window_reduction(equation: Equation, operand: Tensor) -> Tensor:
    operation = REDUCTIONS[equation.primitive.name.removeprefix("reduce_window_")]
    windows = _create_windows(
        operand,
        operation,
        get_result_shape(equation),
        equation.params["window_dimensions"],
        padding=equation.params["padding"],
        strides=equation.params["window_strides"],
        operand_dilation=equation.params["base_dilation"],
        window_dilation=equation.params["window_dilation"],
    )
    return reduce_with(operation, windows, range(len(operand.shape), len(windows.shape)))


@register_rule("conv_general_dilated")
def _lower_convolution(equation: Equation, operand: Tensor, weights: Tensor) -> Tensor:
    """Transpose to `[batch, feature, *spatial]` and `[output feature, feature, *spatial]`, and contract the windows."""
    if equation.params["batch_group_count"] != 1:
        raise UnsupportedOperationError("'conv_general_dilated' with batch_group_count > 1 has no kernel lowering")
    operand_axes, weight_axes, result_axes = equation.params["dimension_numbers"]
    weights = transpose(weights, weight_axes)
    batch_size, feature_count, *spatial_shape = (get_result_shape(equation)[axis] for axis in result_axes)
    group_count = equation.params["feature_group_count"]  # `vmap` over both operands makes a group of each member
    rank = len(operand.shape)
    windows = _create_windows(
        transpose(operand, operand_axes),
        "add",
        (batch_size, group_count, *spatial_shape),
        (1, *weights.shape[1:]),
        padding=((0, 0), (0, 0), *equation.params["padding"]),
        strides=(1, weights.shape[1], *equation.params["window_strides"]),
        operand_dilation=(1, 1, *equation.params["lhs_dilation"]),
        window_dilation=(1, 1, *equation.params["rhs_dilation"]),
    )
    grouped_weights = reshape(weights, (group_count, feature_count // group_count, *weights.shape[1:]))
    contracted_axes = range(rank + 1, 2 * rank), range(2, rank + 1)
    products = contract(windows, grouped_weights, contracted_axes, ([1], [0]), get_result_dtype(equation))
    # The axes of `products` are [group, batch, *spatial, 1, output feature within the group].
    ordered = transpose(products, (1, 0, rank + 1, *range(2, rank + 1)))
    return transpose(reshape(ordered, (batch_size, feature_count, *spatial_shape)), np.argsort(result_axes).tolist())
