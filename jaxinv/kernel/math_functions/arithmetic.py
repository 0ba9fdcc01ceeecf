"""Polynomial evaluation, and double-word arithmetic for intermediate results that need twice the precision."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxinv.kernel.graph import GraphNode, Operand, apply, create_constant, fma

ConstantsByDtype = Mapping[np.dtype, Sequence[float]]


def evaluate_polynomial(coefficients: ConstantsByDtype, variable: GraphNode) -> GraphNode:
    """Evaluate a polynomial by Horner's rule. The constant term is the first coefficient."""
    *lower_coefficients, leading_coefficient = coefficients[variable.dtype]
    result = create_constant(leading_coefficient, variable.dtype)
    for coefficient in reversed(lower_coefficients):
        result = fma(result, variable, coefficient)
    return result


class DoubleWord(NamedTuple):
    """The unevaluated sum `high + low`."""

    high: GraphNode
    low: GraphNode


def create_double_word(words: ConstantsByDtype, dtype: np.dtype) -> DoubleWord:
    """Return the first two words of a multi-word constant."""
    return DoubleWord(create_constant(words[dtype][0], dtype), create_constant(words[dtype][1], dtype))


def add_exactly(left: GraphNode, right: GraphNode) -> DoubleWord:
    """Return a sum and its rounding error (Knuth's TwoSum)."""
    high = left + right
    rounded_right = high - left
    rounded_left = high - rounded_right
    return DoubleWord(high, (left - rounded_left) + (right - rounded_right))


def add_ordered_exactly(larger: Operand, smaller: Operand) -> DoubleWord:
    """Return a sum and its rounding error, if `larger` is 0 or has the larger exponent (Dekker's FastTwoSum)."""
    high = apply("add", larger, smaller)
    return DoubleWord(high, smaller - (high - larger))


def multiply_exactly(left: GraphNode, right: Operand) -> DoubleWord:
    """Return a product and its rounding error."""
    high = left * right
    return DoubleWord(high, fma(left, right, -high))


def add_ordered_double_words(larger: DoubleWord, smaller: DoubleWord) -> DoubleWord:
    """Return a sum, if `larger.high` is 0 or has the larger exponent."""
    high, low = add_ordered_exactly(larger.high, smaller.high)
    return DoubleWord(high, low + (larger.low + smaller.low))


def multiply_double_words(left: DoubleWord, right: DoubleWord) -> DoubleWord:
    """Return a product, without the negligible term `left.low * right.low`."""
    high, low = multiply_exactly(left.high, right.high)
    return DoubleWord(high, fma(left.high, right.low, fma(left.low, right.high, low)))
