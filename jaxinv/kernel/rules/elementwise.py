"""Elementwise operations. Where LLVM leaves a case undefined, these rules give XLA's result."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from jax import lax

from jaxinv.kernel import graph
from jaxinv.kernel.errors import UnsupportedOperationError
from jaxinv.kernel.graph import GraphNode, apply, bitcast, convert, select
from jaxinv.kernel.math_functions import MATH_FUNCTIONS
from jaxinv.kernel.rules.registry import Equation, get_result_dtype, get_result_shape, register_rule
from jaxinv.kernel.rules.special_functions import SPECIAL_FUNCTIONS
from jaxinv.kernel.tensor import Tensor, map_elements

_MATH_WEIGHT = 16
_DIVISION_WEIGHT = 4


def get_integer_dtype(dtype: np.dtype, kind: str) -> np.dtype:
    """Return the signed ("i") or unsigned ("u") dtype of the same width."""
    return np.dtype(f"{kind}{dtype.itemsize}")


def copy_sign(magnitude: GraphNode, sign: GraphNode) -> GraphNode:
    """Return a non-negative float with the sign of another."""
    dtype = get_integer_dtype(sign.dtype, "i")
    return bitcast(bitcast(magnitude, dtype) | bitcast(sign, dtype) & int(np.iinfo(dtype).min), sign.dtype)


def normalize_float(node: GraphNode) -> GraphNode:
    """Return the one representation of a float that all devices share, before its bits become visible.

    Devices differ in a NaN's sign and payload, and in whether an operand that counts as zero is rewritten as zero.
    """
    if node.dtype.kind != "f":
        return node
    zero = copy_sign(graph.create_constant(0, node.dtype), node)
    return select(apply("ne", node, node), np.nan, select(apply("eq", node, 0), zero, node))


def convert_saturating(node: GraphNode, dtype: np.dtype) -> GraphNode:
    """Convert as XLA does: a float saturates at an integer dtype's limits, and NaN becomes 0."""
    if node.dtype.kind != "f" or dtype.kind not in "iu":
        return convert(node, dtype)
    limits = np.iinfo(dtype)
    converted = select(node > float(limits.min), convert(node, dtype), int(limits.min))
    converted = select(node >= float(limits.max + 1), int(limits.max), converted)
    return select(apply("ne", node, node), 0, converted) if limits.min else converted


def _divide_integers(operation: str, dividend: GraphNode, divisor: GraphNode) -> GraphNode:
    is_zero = apply("eq", divisor, 0)
    is_minus_one = apply("eq", divisor, -1) & (dividend.dtype.kind == "i")  # the lowest integer would overflow
    result = apply(operation, dividend, select(is_zero | is_minus_one, 1, divisor))
    if operation == "rem":
        return select(is_zero, dividend, result)
    return select(is_zero, -1, select(is_minus_one, -dividend, result))


def _divide(dividend: GraphNode, divisor: GraphNode) -> GraphNode:
    return dividend / divisor if dividend.dtype.kind == "f" else _divide_integers("div", dividend, divisor)


def _compute_remainder(dividend: GraphNode, divisor: GraphNode) -> GraphNode:
    if dividend.dtype.kind == "f":
        return MATH_FUNCTIONS["rem"](dividend, divisor)
    return _divide_integers("rem", dividend, divisor)


def _shift(operation: str, kind: str, value: GraphNode, count: GraphNode) -> GraphNode:
    """A count outside the width shifts all bits out."""
    last_bit = 8 * value.dtype.itemsize - 1
    dtype = get_integer_dtype(value.dtype, kind)
    count = convert(count, get_integer_dtype(value.dtype, "u"))
    shifted = apply(operation, convert(value, dtype), convert(apply("min", count, last_bit), dtype))
    return convert(shifted if kind == "i" else select(count > last_bit, 0, shifted), value.dtype)


def _compute_sign(node: GraphNode) -> GraphNode:
    signed = select(node < 0, -1, node) if node.dtype.kind != "u" else node
    return select(node > 0, 1, signed)


def _compute_power(base: GraphNode, exponent: GraphNode) -> GraphNode:
    """Whether `exponent` is a constant depends on the target's unrolling, so a square has the same bits either way."""
    if exponent.is_constant and exponent.value == 2:
        return base * base
    power = MATH_FUNCTIONS["pow"](base, convert(exponent, base.dtype))
    return power if exponent.is_constant else select(apply("eq", exponent, 2), base * base, power)


def _evaluate_polynomial(variable: GraphNode, *coefficients: GraphNode) -> GraphNode:
    """The constant term is the first coefficient."""
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        is_float = variable.dtype.kind == "f"
        result = graph.fma(result, variable, coefficient) if is_float else result * variable + coefficient
    return result


def _step_towards(start: GraphNode, target: GraphNode) -> GraphNode:
    """Return the float that follows `start` in the direction of `target`."""
    bits = bitcast(normalize_float(start), get_integer_dtype(start.dtype, "i"))
    neighbour = bitcast(select((start < target) ^ (start < 0), bits + 1, bits - 1), start.dtype)
    smallest = bitcast(graph.create_constant(1, bits.dtype), start.dtype)
    result = select(apply("eq", start, 0), copy_sign(smallest, target), neighbour)
    return select((start < target) | (start > target), result, select(apply("ne", start, start), start, target))


def _compare_totally(comparison: str, left: GraphNode, right: GraphNode) -> GraphNode:
    """Compare in the order of `sort`, in which -0 precedes +0 and NaN is last."""

    def get_rank(node: GraphNode) -> GraphNode:
        if node.dtype.kind != "f":
            return node
        bits = bitcast(normalize_float(node), get_integer_dtype(node.dtype, "i"))
        return select(bits < 0, bits ^ int(np.iinfo(bits.dtype).max), bits)

    return apply(comparison, get_rank(left), get_rank(right))


def _select_case(which: GraphNode, *cases: GraphNode) -> GraphNode:
    if which.dtype == graph.BOOL:
        return select(which, cases[-1], cases[0])
    result = cases[0]
    for position, case in enumerate(cases[1:], 1):
        result = select(which >= position, case, result)
    return result


def _find_extremum(operation: str, left: GraphNode, right: GraphNode) -> GraphNode:
    return apply({"min": "and", "max": "or"}[operation] if left.dtype == graph.BOOL else operation, left, right)


_NATIVE = (*graph.COMPARISONS, "add", "sub", "mul", "and", "or", "xor", "floor", "ceil")
FUNCTIONS: dict[str, Callable[..., GraphNode]] = {
    **{name: partial(apply, name) for name in _NATIVE},
    "add_any": operator.add,
    "neg": operator.neg,
    "abs": abs,
    "not": operator.invert,
    "square": lambda node: node * node,
    "sign": _compute_sign,
    "is_finite": lambda node: abs(node) < np.inf,
    "min": partial(_find_extremum, "min"),
    "max": partial(_find_extremum, "max"),
    "clamp": lambda low, node, high: _find_extremum("min", _find_extremum("max", low, node), high),
    "select_n": _select_case,
    "nextafter": _step_towards,
    "one_minus_square": lambda node: (1 + node) * (1 - node),
    "polynomial": _evaluate_polynomial,
    **dict.fromkeys(("fma", "fmuladd"), graph.fma),
    **{f"{name}_to": partial(_compare_totally, name) for name in ("lt", "le")},
    "shift_left": partial(_shift, "shift_left", "u"),
    "shift_right_logical": partial(_shift, "shift_right", "u"),
    "shift_right_arithmetic": partial(_shift, "shift_right", "i"),
}
_WEIGHTS = dict.fromkeys(("div", "sqrt"), _DIVISION_WEIGHT)
_WEIGHTS |= dict.fromkeys((*MATH_FUNCTIONS, *SPECIAL_FUNCTIONS, "polynomial"), _MATH_WEIGHT)
FUNCTIONS |= MATH_FUNCTIONS | SPECIAL_FUNCTIONS | {"div": _divide, "sqrt": partial(apply, "sqrt")}
FUNCTIONS |= {"rem": _compute_remainder, "pow": _compute_power}


@register_rule(*FUNCTIONS)
def _lower_elementwise(equation: Equation, *operands: Tensor) -> Tensor:
    name = equation.primitive.name
    dtype = get_result_dtype(equation)
    if name == "mul" and dtype != operands[0].dtype:
        raise UnsupportedOperationError("the operation 'mul' with an out_dtype has no kernel lowering")
    return map_elements(FUNCTIONS[name], dtype, operands, _WEIGHTS.get(name, 1))


@register_rule("convert_element_type")
def _lower_conversion(equation: Equation, operand: Tensor) -> Tensor:
    dtype = get_result_dtype(equation)
    if dtype == operand.dtype:
        return operand
    return map_elements(partial(convert_saturating, dtype=dtype), dtype, [operand])


@register_rule("bitcast_convert_type")
def _lower_bitcast(equation: Equation, operand: Tensor) -> Tensor:
    dtype = get_result_dtype(equation)
    if get_result_shape(equation) != operand.shape:
        raise UnsupportedOperationError(f"a bitcast from {operand.dtype} to {dtype} has no kernel lowering")
    return map_elements(lambda node: bitcast(normalize_float(node), dtype), dtype, [operand])


@register_rule("round")
def _lower_round(equation: Equation, operand: Tensor) -> Tensor:
    def round_away_from_zero(node: GraphNode) -> GraphNode:
        below = apply("floor", abs(node))
        return copy_sign(select(abs(node) - below >= 0.5, below + 1, below), node)

    to_even = equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    return map_elements(partial(apply, "roundeven") if to_even else round_away_from_zero, operand.dtype, [operand])


@register_rule("integer_pow")
def _lower_integer_power(equation: Equation, operand: Tensor) -> Tensor:
    exponent = equation.params["y"]

    def raise_by_squaring(base: GraphNode) -> GraphNode:
        result = graph.create_constant(1, base.dtype)
        for bit in range(abs(exponent).bit_length()):
            if abs(exponent) >> bit & 1:
                result = result * base
            base = base * base
        return 1 / result if exponent < 0 else result

    return map_elements(raise_by_squaring, operand.dtype, [operand])
