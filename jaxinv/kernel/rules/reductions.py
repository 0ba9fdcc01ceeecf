"""Reductions, contractions and cumulative operations.

Terms are always combined one at a time in row-major order, which fixes the rounding on every device.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.indices import (
    Coordinate,
    Index,
    Shape,
    insert_axes,
    list_indices,
    ravel_index,
    remove_axes,
    replace_axis,
)
from jaxinv.kernel.rules.elementwise import FUNCTIONS, convert_saturating
from jaxinv.kernel.rules.registry import (
    Equation,
    evaluate_scalar_jaxpr,
    get_result_dtype,
    register_rule,
)
from jaxinv.kernel.tensor import Access, Tensor, fold_indices, is_unrolled, map_elements

Accumulate = Callable[[Index, Index, list[GraphNode]], Sequence[GraphNode]]  # (result index, term index, accumulators)
AxisPairs = tuple[Sequence[int], Sequence[int]]  # those of the left operand, and those of the right one
_MIN_BLOCKED_TERMS = 12
_MAX_BLOCK_SIZE = 8  # of the accumulators that stay in registers
REDUCTIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max", "and": "and", "or": "or", "xor": "xor"}


def create_identity(operation: str, dtype: np.dtype) -> GraphNode:
    """Return the identity element of a reduction."""
    if operation not in ("min", "max"):
        return graph.create_constant({"mul": 1, "and": -1}.get(operation, 0), dtype)
    if dtype.kind in "iu":
        return graph.create_constant(np.iinfo(dtype).max if operation == "min" else np.iinfo(dtype).min, dtype)
    lowest = -np.inf if dtype.kind == "f" else False
    return graph.create_constant(np.inf if operation == "min" else lowest, dtype)


def _find_innermost_axis(index: Index, shape: Shape) -> int:
    """Return the axis along which a reader's loop nest moves fastest: an unrolled one, or that of its inner loop."""

    def get_depth(axis: int) -> float:
        coordinate = index[axis]
        return coordinate.loop_mask if isinstance(coordinate, GraphNode) else math.inf

    return max((axis for axis in reversed(range(len(shape))) if shape[axis] > 1), key=get_depth)


def _create_reduction(
    shape: Shape,
    dtypes: Sequence[np.dtype],
    inputs: Sequence[tuple[Tensor, Access]],
    term_shape: Shape,
    get_initial: Callable[[], list[GraphNode]],
    accumulate: Accumulate,
) -> list[Tensor]:
    """Return a tensor for each accumulator."""
    accumulators: dict[Index, list[GraphNode]] = {}

    lines: dict[tuple[int, Index], list[GraphNode]] = {}

    def get_term_cost() -> int:
        return 1 + max(source.read_cost for source, _ in inputs)

    def reduce_together(indices: list[Index]) -> list[list[GraphNode]]:
        """Return the reductions at `indices`, from one loop, which shares their operands and hides their latency."""

        def split_carries(carries: list[GraphNode]) -> list[list[GraphNode]]:
            return [carries[start : start + len(dtypes)] for start in range(0, len(carries), len(dtypes))]

        def accumulate_all(term: Index, carries: list[GraphNode]) -> list[GraphNode]:
            pairs = zip(indices, split_carries(carries), strict=True)
            return [node for index, own in pairs for node in accumulate(index, term, own)]

        cost = get_term_cost() * len(indices)
        return split_carries(fold_indices(term_shape, get_initial() * len(indices), accumulate_all, cost))

    def reduce_line(axis: int, index: Index) -> list[GraphNode]:
        """Return, as arrays, the elements that differ from `index` along one axis. They are reduced in blocks."""
        block_size = math.ceil(shape[axis] / math.ceil(shape[axis] / _MAX_BLOCK_SIZE))
        block_count, remainder = divmod(shape[axis], block_size)

        def store_block(start: Coordinate, size: int, arrays: list[GraphNode]) -> list[GraphNode]:
            for offset, totals in enumerate(
                reduce_together([replace_axis(index, axis, start + k) for k in range(size)])
            ):
                arrays = [
                    graph.store(array, start + offset, total) for array, total in zip(arrays, totals, strict=True)
                ]
            return arrays

        arrays = [graph.allocate_array(shape[axis], dtype) for dtype in dtypes]
        arrays = fold_indices(
            (block_count,),
            arrays,
            lambda block, arrays: store_block(block[0] * block_size, block_size, arrays),
            block_size * math.prod(term_shape),
        )
        return store_block(shape[axis] - remainder, remainder, arrays) if remainder else arrays

    def get_element(position: int, index: Index) -> GraphNode:
        term_count = math.prod(term_shape)
        is_long = term_count >= _MIN_BLOCKED_TERMS or not is_unrolled(term_count, get_term_cost())
        if is_long and not results[0].is_small:
            axis = _find_innermost_axis(index, shape)
            key = axis, replace_axis(index, axis, 0)
            if key not in lines:
                lines[key] = reduce_line(*key)
            return graph.load(lines[key][position], index[axis])
        if index not in accumulators:
            indices = list_indices(shape) if is_long else [index]
            accumulators.update(zip(indices, reduce_together(indices), strict=True))
        return accumulators[index][position]

    results = [
        Tensor(shape, dtype, inputs, partial(get_element, position), term_count=max(1, math.prod(term_shape)))
        for position, dtype in enumerate(dtypes)
    ]
    return results


def _reduce_axes(
    operands: Sequence[Tensor],
    axes: Sequence[int],
    dtypes: Sequence[np.dtype],
    get_initial: Callable[[], list[GraphNode]],
    combine: Callable[[list[GraphNode], list[GraphNode], Index], Sequence[GraphNode]],
) -> list[Tensor]:
    axes = sorted(axes)
    full_shape = operands[0].shape

    def accumulate(index: Index, term: Index, accumulators: list[GraphNode]) -> Sequence[GraphNode]:
        source = insert_axes(index, dict(zip(axes, term, strict=True)))
        return combine(accumulators, [operand.get_element(source) for operand in operands], term)

    shape = remove_axes(full_shape, axes)
    inputs = [(operand, Access.REINDEXED) for operand in operands]
    return _create_reduction(shape, dtypes, inputs, tuple(full_shape[axis] for axis in axes), get_initial, accumulate)


def reduce_with(operation: str, operand: Tensor, axes: Sequence[int]) -> Tensor:
    """Reduce `operand` along `axes`, in index order."""

    def combine(totals: list[GraphNode], terms: list[GraphNode], _: Index) -> list[GraphNode]:
        return [FUNCTIONS[operation](totals[0], terms[0])]

    return _reduce_axes([operand], axes, [operand.dtype], lambda: [create_identity(operation, operand.dtype)], combine)[
        0
    ]


@register_rule(*(f"reduce_{name}" for name in REDUCTIONS))
def _lower_reduction(equation: Equation, operand: Tensor) -> Tensor:
    return reduce_with(REDUCTIONS[equation.primitive.name.removeprefix("reduce_")], operand, equation.params["axes"])


@register_rule("reduce")
def _lower_general_reduction(equation: Equation, *operands_and_initial: Tensor) -> list[Tensor]:
    count = len(equation.outvars)
    operands = operands_and_initial[:count]
    initial = operands_and_initial[count:]
    results = _reduce_axes(
        operands,
        equation.params["dimensions"],
        [operand.dtype for operand in operands],
        lambda: [tensor.get_element() for tensor in initial],
        lambda totals, terms, _: evaluate_scalar_jaxpr(equation.params["jaxpr"], [*totals, *terms]),
    )
    for result in results:
        result.inputs = [*result.inputs, *((tensor, Access.REPEATED) for tensor in initial)]
    return results


@register_rule("argmin", "argmax")
def _lower_arg_extremum(equation: Equation, operand: Tensor) -> Tensor:
    """The first of equal elements wins, and the first NaN wins over every number."""
    is_argmin = equation.primitive.name == "argmin"
    dtype = get_result_dtype(equation)

    def keep_best(best: list[GraphNode], terms: list[GraphNode], term: Index) -> list[GraphNode]:
        is_no_better = terms[0] >= best[0] if is_argmin else terms[0] <= best[0]
        keeps = is_no_better | graph.apply("ne", best[0], best[0])
        position = graph.convert(graph.as_node(term[0], graph.INT32), dtype)
        return [graph.select(keeps, best[0], terms[0]), graph.select(keeps, best[1], position)]

    def get_initial() -> list[GraphNode]:
        return [create_identity("min" if is_argmin else "max", operand.dtype), graph.create_constant(0, dtype)]

    return _reduce_axes([operand], equation.params["axes"], [operand.dtype, dtype], get_initial, keep_best)[1]


@register_rule("dot_general")
def _lower_dot(equation: Equation, left: Tensor, right: Tensor) -> Tensor:
    contracted_axes, batch_axes = equation.params["dimension_numbers"]
    dtype = get_result_dtype(equation)
    if dtype.kind == "f" or left.dtype.kind != "f":
        return contract(left, right, contracted_axes, batch_axes, dtype)
    totals = contract(left, right, contracted_axes, batch_axes, left.dtype)  # only the sum is rounded to an integer
    return map_elements(partial(convert_saturating, dtype=dtype), dtype, [totals])


def contract(left: Tensor, right: Tensor, contracted_axes: AxisPairs, batch_axes: AxisPairs, dtype: np.dtype) -> Tensor:
    """Floats are accumulated with fused multiply-adds, at full precision whatever `precision` asks for."""
    left_axes, right_axes = contracted_axes
    left_batch, right_batch = batch_axes
    batch_rank = len(left_batch)
    left_rank = len(left.shape) - len(left_axes)

    def accumulate(index: Index, term: Index, totals: list[GraphNode]) -> list[GraphNode]:
        shared = (*term, *index[:batch_rank])
        left_index = insert_axes(index[batch_rank:left_rank], dict(zip((*left_axes, *left_batch), shared, strict=True)))
        right_index = insert_axes(index[left_rank:], dict(zip((*right_axes, *right_batch), shared, strict=True)))
        first = convert_saturating(left.get_element(left_index), dtype)
        second = convert_saturating(right.get_element(right_index), dtype)
        if dtype.kind == "f":
            return [graph.fma(first, second, totals[0])]
        return [totals[0] | first & second if dtype.kind == "b" else totals[0] + first * second]

    shape = (
        *(left.shape[axis] for axis in left_batch),
        *remove_axes(left.shape, [*left_axes, *left_batch]),
        *remove_axes(right.shape, [*right_axes, *right_batch]),
    )
    term_shape = tuple(left.shape[axis] for axis in left_axes)
    product_count = math.prod(shape) * math.prod(term_shape)
    inputs = [(side, Access.REPEATED if product_count > side.size else Access.REINDEXED) for side in (left, right)]
    return _create_reduction(shape, [dtype], inputs, term_shape, lambda: [create_identity("add", dtype)], accumulate)[0]


@register_rule("cumsum", "cumprod", "cummin", "cummax")
def _lower_cumulative(equation: Equation, operand: Tensor) -> Tensor:
    operation = REDUCTIONS[equation.primitive.name.removeprefix("cum")]
    axis = equation.params["axis"]
    length = operand.shape[axis]
    step_cost = 0 if operand.is_small else operand.read_cost + 2

    def accumulate_line(line: Index, arrays: list[GraphNode]) -> list[GraphNode]:
        def accumulate(step: Index, carries: list[GraphNode]) -> list[GraphNode]:
            index = insert_axes(line, {axis: length - 1 - step[0] if equation.params["reverse"] else step[0]})
            total = FUNCTIONS[operation](carries[1], operand.get_element(index))
            return [graph.store(carries[0], ravel_index(index, operand.shape), total), total]

        initial = [arrays[0], create_identity(operation, operand.dtype)]
        return fold_indices((length,), initial, accumulate, step_cost)[:1]

    def build_array() -> GraphNode:
        line_shape = remove_axes(operand.shape, [axis])
        array = graph.allocate_array(operand.size, operand.dtype)
        return fold_indices(line_shape, [array], accumulate_line, length * step_cost)[0]

    return Tensor(operand.shape, operand.dtype, [(operand, Access.REINDEXED)], build_array=build_array)


def reduce_any(operand: Tensor) -> Tensor:
    """Return whether any element of `operand` is true."""
    return reduce_with("or", operand, range(len(operand.shape)))
