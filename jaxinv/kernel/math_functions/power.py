"""Powers with a floating-point exponent."""

import math

from jaxinv.kernel.graph import GraphNode, apply, fma, select
from jaxinv.kernel.math_functions.arithmetic import DoubleWord, multiply_exactly
from jaxinv.kernel.math_functions.exponential import build_double_word_exp
from jaxinv.kernel.math_functions.float_format import multiply_by_sign
from jaxinv.kernel.math_functions.logarithm import build_double_word_log


def _is_integer(value: GraphNode) -> GraphNode:
    """Return whether `value` is an integer or infinite."""
    return apply("eq", apply("floor", value), value)


def build_pow(base: GraphNode, exponent: GraphNode) -> GraphNode:
    """Return `base**exponent = exp(exponent * log|base|)`, with the special cases of C99's `pow`."""
    logarithm = build_double_word_log(abs(base))
    product = multiply_exactly(logarithm.high, exponent)
    magnitude = build_double_word_exp(DoubleWord(product.high, fma(logarithm.low, exponent, product.low)))
    # In these cases the product can be zero times infinity or NaN.
    is_unit_base = apply("eq", base, 1.0) | (apply("eq", base, -1.0) & _is_integer(exponent))
    magnitude = select(is_unit_base | apply("eq", exponent, 0.0), 1.0, magnitude)

    is_even = _is_integer(exponent * 0.5)
    integer_power = select(is_even, magnitude, multiply_by_sign(magnitude, base))
    fractional_power = select((base < 0.0) & (base > -math.inf), math.nan, magnitude)
    return select(_is_integer(exponent), integer_power, fractional_power)


def build_rsqrt(x: GraphNode) -> GraphNode:
    """Return `1 / sqrt(x)`. The two roundings add up to less than 1.5 ulp."""
    return 1.0 / apply("sqrt", x)
