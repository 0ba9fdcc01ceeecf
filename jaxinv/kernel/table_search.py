"""Search a sorted table of uint32. It is a primitive, so that a kernel can branch for each element, as JAX cannot."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxinv.kernel import graph
from jaxinv.kernel.graph import BOOL, INT32, GraphNode
from jaxinv.kernel.indices import Index
from jaxinv.kernel.rules.registry import Equation, get_result_shape, lower_expansion, register_rule
from jaxinv.kernel.tensor import Access, Tensor, get_context

_MAX_LINEAR_SEARCH_SIZE = 64  # on a CPU, comparisons vectorize and a table lookup does not
_BRANCH_POSITIONS = 16, 40  # in the table, where a kernel tests whether any lane needs more entries
_PIVOT_COUNT = 16  # evenly spaced entries, whose comparisons replace the first gathers of a bisection
_SIGN_BIT = np.uint32(2**31)  # before AVX-512, x86 compares only signed integers in one instruction

# The table has the axes of the values, each of which it may broadcast, and then that of its entries.
_search_table = Primitive("search_table")


def search_table(table: Array, values: Array) -> Array:
    """Return the number of entries of `table` that are below each of `values`.

    >>> search_table(np.uint32([1, 4, 4, 9]), np.uint32([0, 4, 5])).tolist()
    [0, 1, 3]

    Args:
        table: A sorted vector. Its length must be a power of two, and its last entry an upper bound of `values`.
        values: An array of any shape.
    """
    return _search_table.bind(lax.broadcast_to_rank(table, jnp.ndim(values) + 1), jnp.asarray(values))


def search_by_bisection(table: Array, values: Array, start: Array, length: int) -> Array:
    """Return `start` plus `search_table(table[start : start + length], values)`."""
    counts = start
    stride = length // 2
    while stride:
        pivot = table.at[counts + (stride - 1)].get(mode="promise_in_bounds", wrap_negative_indices=False)
        counts = lax.optimization_barrier(jnp.where(values > pivot, counts + stride, counts))
        stride //= 2
    return counts


@_search_table.def_impl
@jax.jit
def _search_without_branches(tables: Array, values: Array) -> Array:
    if tables.shape[-1] > _MAX_LINEAR_SEARCH_SIZE:
        return _bisect_tables(tables, values)
    return lax.platform_dependent(tables, values, cpu=_search_linearly, default=_bisect_tables)


def _search_linearly(tables: Array, values: Array) -> Array:
    counts = jnp.zeros(np.broadcast_shapes(tables.shape[:-1], values.shape), "int32")
    signed_values = (values ^ _SIGN_BIT).astype("int32")
    for entries in jnp.unstack((tables[..., :-1] ^ _SIGN_BIT).astype("int32"), axis=-1):
        counts += (signed_values > entries).astype("int32")
    return counts


def _bisect_tables(tables: Array, values: Array) -> Array:
    length = tables.shape[-1]
    starts = jnp.arange(0, tables.size, length, dtype="int32").reshape(tables.shape[:-1])
    return search_by_bisection(tables.ravel(), values, starts, length) - starts


@_search_table.def_abstract_eval
def _infer_type(tables: jax.core.ShapedArray, values: jax.core.ShapedArray) -> jax.core.ShapedArray:
    return jax.core.ShapedArray(np.broadcast_shapes(tables.shape[:-1], values.shape), INT32)


def _batch(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
    result_axis = axes[1] or 0
    batched = [
        jnp.expand_dims(operand, result_axis) if axis is None else jnp.moveaxis(operand, axis, result_axis)
        for operand, axis in zip(operands, axes, strict=True)
    ]
    return _search_table.bind(*batched), result_axis


batching.primitive_batchers[_search_table] = _batch
mlir.register_lowering(_search_table, mlir.lower_fun(_search_without_branches, multiple_results=False))


@register_rule(_search_table.name)
def _lower_search(equation: Equation, tables: Tensor, values: Tensor) -> Tensor | list[Tensor]:
    """Scan the first entries by segment, until no lane's value is beyond them. Bisect for the lanes that remain."""
    length = tables.shape[-1]
    if get_context().options.platform != "cpu" or length <= _BRANCH_POSITIONS[0]:
        return lower_expansion(_search_without_branches, equation, [tables, values])
    scanned_count = length - 1 if length <= _MAX_LINEAR_SEARCH_SIZE else _BRANCH_POSITIONS[-1]
    head = _slice_signed_entries(tables, range(scanned_count))
    stride = length // _PIVOT_COUNT
    pivots = _slice_signed_entries(tables, range(stride - 1, length - 1, stride))

    def search_from(start: int, row: Index, value: GraphNode) -> GraphNode:
        if start == scanned_count:
            count = stride * _count_entries_below(pivots, row, range(_PIVOT_COUNT - 1), value)
            for step in (stride >> shift for shift in range(1, stride.bit_length())):
                count = graph.select(value > tables.get_element((*row, count + (step - 1))), count + step, count)
            return count
        stop = min([scanned_count, *(position for position in _BRANCH_POSITIONS if position > start)])
        count = start + _count_entries_below(head, row, range(start, stop), value)
        if stop == length - 1:
            return count

        def continue_search(carries: list[GraphNode]) -> tuple[list[GraphNode], GraphNode]:
            """A branch is a loop of at most one iteration, out of which nothing may be hoisted."""
            pin = partial(graph.pin_to_loops, loop_mask=carries[0].loop_mask)
            pinned_row = tuple([pin(each) if isinstance(each, GraphNode) else each for each in row])
            return [search_from(stop, pinned_row, pin(value))], graph.create_constant(False, BOOL)

        # The branch does not wait for `count`, so a misprediction is detected early.
        is_beyond = _convert_to_signed(value) > head.get_element((*row, stop - 1))
        return graph.build_loop([count], is_beyond, continue_search)[0]

    def search_element(index: Index) -> GraphNode:
        return search_from(0, index, values.get_element(index))

    shape = get_result_shape(equation)
    inputs = [(tensor, Access.REPEATED) for tensor in (tables, head, pivots)]
    inputs.append((values, Access.ELEMENTWISE if values.shape == shape else Access.REPEATED))
    return Tensor(shape, INT32, inputs, search_element, weight=2 * scanned_count)


def _slice_signed_entries(tables: Tensor, positions: range) -> Tensor:
    """Return the entries at `positions`, stored, so that each comparison broadcasts one directly from memory."""

    def compute_element(index: Index) -> GraphNode:
        return _convert_to_signed(tables.get_element((*index[:-1], positions.start + positions.step * index[-1])))

    return Tensor((*tables.shape[:-1], len(positions)), INT32, [(tables, Access.REINDEXED)], compute_element, weight=2)


def _count_entries_below(entries: Tensor, row: Index, positions: range, value: GraphNode) -> GraphNode:
    signed_value = _convert_to_signed(value)
    count = graph.create_constant(0, INT32)
    for position in positions:
        count += graph.convert(signed_value > entries.get_element((*row, position)), INT32)
    return count


def _convert_to_signed(node: GraphNode) -> GraphNode:
    return graph.convert(node ^ int(_SIGN_BIT), INT32)
