"""Calls, loops and conditionals."""

import math
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
from jax.extend import core

from jaxinv.kernel import graph
from jaxinv.kernel.graph import BOOL, INT32
from jaxinv.kernel.indices import Shape
from jaxinv.kernel.loops import TensorLoop, get_loop_mask
from jaxinv.kernel.rules.elementwise import FUNCTIONS
from jaxinv.kernel.rules.indexing import slice_dynamically, update_slice
from jaxinv.kernel.rules.reductions import reduce_any
from jaxinv.kernel.rules.registry import (
    Equation,
    get_result_dtype,
    get_result_shape,
    lower_expansion,
    lower_jaxpr,
    register_rule,
)
from jaxinv.kernel.rules.views import reshape
from jaxinv.kernel.tensor import Access, Tensor, create_constant_tensor, create_view, get_context, map_elements


@register_rule("jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "remat2")
def _lower_call(equation: Equation, *operands: Tensor) -> list[Tensor]:
    return lower_jaxpr(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)


@register_rule("call_hi_primitive")
def _lower_high_level_primitive(equation: Equation, *operands: Tensor) -> list[Tensor]:
    """JAX defines `searchsorted` and others by an expansion into ordinary primitives."""
    return lower_expansion(partial(equation.primitive.to_lojax, **equation.params), equation, operands)


def _create_scalar(value: int | bool) -> Tensor:
    return create_constant_tensor(np.asarray(value, BOOL if isinstance(value, bool) else INT32))


def _create_uninitialized(shape: Shape, dtype: np.dtype) -> Tensor:
    if math.prod(shape) <= get_context().options.max_register_elements:
        return create_constant_tensor(np.zeros(shape, dtype))
    return Tensor(shape, dtype, build_array=lambda: graph.allocate_array(math.prod(shape), dtype))


@register_rule("while")
def _lower_while(equation: Equation, *operands: Tensor) -> list[Tensor]:
    body_start = equation.params["cond_nconsts"]
    carry_start = body_start + equation.params["body_nconsts"]

    def evaluate_condition(carries: Sequence[Tensor]) -> Tensor:
        return lower_jaxpr(equation.params["cond_jaxpr"], [*operands[:body_start], *carries])[0]

    def keep_if_finished(is_active: Tensor, update: Tensor, carry: Tensor) -> Tensor:
        mask = create_view(is_active, carry.shape, lambda index: index[: len(is_active.shape)], Access.REPEATED)
        return map_elements(graph.select, carry.dtype, [mask, update, carry])

    def iterate(carries: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        _, is_active, *values = carries
        updates = lower_jaxpr(equation.params["body_jaxpr"], [*operands[body_start:carry_start], *values])
        if is_active.shape:  # under `vmap`, each member of the batch has its own condition
            updates = [keep_if_finished(is_active, *pair) for pair in zip(updates, values, strict=True)]
        continues = evaluate_condition(updates)
        return [carries[0], continues, *updates], reduce_any(continues)

    starts = evaluate_condition(operands[carry_start:])
    return TensorLoop([_create_scalar(0), starts, *operands[carry_start:]], reduce_any(starts), iterate).results[2:]


def _count_scan_operands(equation: Equation) -> tuple[int, int]:
    """Return the numbers of constants and of carries, which JAX 0.12 keeps in a tree."""
    if "num_consts" in equation.params:
        return equation.params["num_consts"], equation.params["num_carry"]
    constants, carries, _ = equation.params["ft_in"].unpack()
    return len(constants), len(carries)


@register_rule("scan")
def _lower_scan(equation: Equation, *operands: Tensor) -> list[Tensor]:
    constant_count, carry_count = _count_scan_operands(equation)
    length = equation.params["length"]
    constants = operands[:constant_count]
    sequences = operands[constant_count + carry_count :]

    def run_step(step: Tensor, values: list[Tensor]) -> list[Tensor]:
        """`values` are the carries, and then the stacked outputs."""
        if equation.params["reverse"]:
            step = map_elements(lambda node: length - 1 - node, INT32, [step])

        def list_starts(stacked: Tensor) -> list[Tensor]:
            return [step, *[_create_scalar(0)] * (len(stacked.shape) - 1)]

        slices = [reshape(slice_dynamically(t, list_starts(t), (1, *t.shape[1:])), t.shape[1:]) for t in sequences]
        outputs = lower_jaxpr(equation.params["jaxpr"], [*constants, *values[:carry_count], *slices])
        return outputs[:carry_count] + [
            update_slice(stacked, reshape(output, (1, *output.shape)), list_starts(stacked))
            for stacked, output in zip(values[carry_count:], outputs[carry_count:], strict=True)
        ]

    values = list(operands[constant_count : constant_count + carry_count])
    # Unrolling fuses the steps of large carries into one pass over memory. It gains nothing among registers.
    unroll = 1 if all(carry.is_small for carry in values) else int(equation.params["unroll"]) or max(length, 1)
    looped_length = length // unroll * unroll if length > unroll else 0
    for position in range(carry_count, len(equation.outvars)):
        values.append(_create_uninitialized(get_result_shape(equation, position), get_result_dtype(equation, position)))

    def iterate(carries: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        counter, *inner_values = carries
        for offset in range(unroll):
            inner_values = run_step(map_elements(operator.add, INT32, [counter, _create_scalar(offset)]), inner_values)
        next_counter = map_elements(operator.add, INT32, [counter, _create_scalar(unroll)])
        return [next_counter, *inner_values], map_elements(lambda node: node < looped_length, BOOL, [next_counter])

    if looped_length:
        values = TensorLoop([_create_scalar(0), *values], _create_scalar(True), iterate).results[1:]
    for step in range(looped_length, length):
        values = run_step(_create_scalar(step), values)
    return values


@register_rule("platform_index")
def _lower_platform_index(equation: Equation) -> Tensor:
    return _create_scalar(_find_platform_branch(equation.params["platforms"]))


def _find_platform_branch(platforms: Sequence[Sequence[str] | None]) -> int:
    platform = get_context().options.platform
    return next((branch for branch, names in enumerate(platforms) if names is None or platform in names), 0)


@register_rule("cond")
def _lower_cond(equation: Equation, which: Tensor, *operands: Tensor) -> list[Tensor]:
    branches = equation.params["branches"]
    if platforms := equation.params.get("branches_platforms"):
        return lower_jaxpr(branches[_find_platform_branch(platforms)], operands)
    results = [
        _create_uninitialized(get_result_shape(equation, position), get_result_dtype(equation, position))
        for position in range(len(equation.outvars))
    ]
    for position, branch in enumerate(branches):
        is_taken = map_elements(FUNCTIONS["eq"], BOOL, [which, _create_scalar(position)])
        results = _run_if(is_taken, branch, operands, results)
    return results


def _run_if(
    is_taken: Tensor, branch: core.ClosedJaxpr, operands: Sequence[Tensor], otherwise: list[Tensor]
) -> list[Tensor]:
    """A branch is a loop of at most one iteration, so that it is skipped when no run takes it."""

    def iterate(carries: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        def pin_operand(operand: Tensor) -> Tensor:
            return Tensor(
                operand.shape,
                operand.dtype,
                [(operand, Access.ELEMENTWISE)],
                lambda index: graph.pin_to_loops(operand.get_element(index), get_loop_mask(carries[0])),
                weight=0,
            )

        return [carries[0], *lower_jaxpr(branch, [pin_operand(operand) for operand in operands])], _create_scalar(False)

    return TensorLoop([_create_scalar(0), *otherwise], is_taken, iterate).results[1:]
