"""The natural logarithm: `log(2**n * m) = n log(2) + log(m)`, with the significand `m` near 1."""

import math

from jaxinv.kernel.graph import INT32, GraphNode, apply, bitcast, convert, create_constant, fma, select
from jaxinv.kernel.math_functions import coefficients
from jaxinv.kernel.math_functions.arithmetic import (
    DoubleWord,
    add_ordered_double_words,
    add_ordered_exactly,
    create_double_word,
    evaluate_polynomial,
    multiply_double_words,
    multiply_exactly,
)
from jaxinv.kernel.math_functions.float_format import FLOAT_FORMATS, get_bits, scale_subnormal

# With significands in [0.75, 1.5), the argument reduction of log1p is exact.
LOWEST_SIGNIFICAND = 0.75


def extract_exponent_bits(value: GraphNode, lowest_significand: float = LOWEST_SIGNIFICAND) -> GraphNode:
    """Return `n << fraction_width`, such that `value / 2**n` is in `[lowest_significand, 2 * lowest_significand)`."""
    float_format = FLOAT_FORMATS[value.dtype]
    return (get_bits(value) - float_format.encode_constant(lowest_significand)) & ~float_format.fraction_mask


def _remove_exponent(value: GraphNode, exponent_bits: GraphNode) -> GraphNode:
    """Return `value / 2**n`, which must be normal unless `n` is 0."""
    return bitcast(get_bits(value) - exponent_bits, value.dtype)


def convert_exponent(exponent_bits: GraphNode, like: GraphNode) -> GraphNode:
    """Return `n` as a float of the dtype of `like`."""
    # AVX2 has no conversion from int64.
    return convert(convert(exponent_bits >> FLOAT_FORMATS[like.dtype].fraction_width, INT32), like.dtype)


def _decompose_float(value: GraphNode, lowest_significand: float) -> tuple[GraphNode, GraphNode]:
    """Return the exponent and the significand of a positive finite `value`, as floats."""
    normal, is_subnormal = scale_subnormal(value)
    exponent_bits = extract_exponent_bits(normal, lowest_significand)
    exponent = convert_exponent(exponent_bits, value)
    exponent = select(is_subnormal, exponent - FLOAT_FORMATS[value.dtype].precision, exponent)
    return exponent, _remove_exponent(normal, exponent_bits)


def _evaluate_reduced_log(exponent: GraphNode, fraction: GraphNode) -> GraphNode:
    """Return `log(2**exponent * (1 + fraction))`, for `fraction` in [-0.25, 0.5]."""
    significand_log = fma(fraction * fraction, evaluate_polynomial(coefficients.LOG1P, fraction), fraction)
    return fma(exponent, coefficients.LN_2[fraction.dtype][0], significand_log)


def _select_nonpositive_case(argument: GraphNode, result: GraphNode) -> GraphNode:
    """Return `result` if `argument` is positive, -inf if it is zero, and NaN otherwise."""
    special_value = select(apply("eq", argument, 0.0), -math.inf, create_constant(math.nan, argument.dtype))
    return select(argument > 0.0, result, special_value)


def build_log(x: GraphNode) -> GraphNode:
    """Return `log(x)`."""
    exponent, significand = _decompose_float(x, LOWEST_SIGNIFICAND)
    result = _evaluate_reduced_log(exponent, significand - 1.0)
    return _select_nonpositive_case(x, select(x < math.inf, result, x))


def build_log1p(x: GraphNode) -> GraphNode:
    """Return `log(1 + x)`. The rounded sum determines only the exponent."""
    rounded_sum = x + 1.0
    exponent_bits = extract_exponent_bits(rounded_sum)
    # The factor 4 keeps the scale normal for the largest exponents.
    quadruple_scale = bitcast(FLOAT_FORMATS[x.dtype].encode_constant(4.0) - exponent_bits, x.dtype)
    fraction = _remove_exponent(x, exponent_bits) + fma(quadruple_scale, 0.25, -1.0)
    result = _evaluate_reduced_log(convert_exponent(exponent_bits, x), fraction)
    is_fixed_point = apply("eq", x, 0.0) | apply("eq", x, math.inf)
    return _select_nonpositive_case(rounded_sum, select(is_fixed_point, x, result))


def build_double_word_log(x: GraphNode) -> DoubleWord:
    """Return `log(x)` with at least as many extra bits as the exponent field has, for `x >= 0` or NaN.

    It uses `log(m) = 2 atanh(s) = 2s + s**3 (2/3 + s**2 P(s**2))`, where `s = (m - 1) / (m + 1)`.
    """
    exponent, significand = _decompose_float(x, math.sqrt(0.5))
    numerator = significand - 1.0
    reciprocal = 1.0 / (significand + 1.0)
    ratio = numerator * reciprocal
    # The denominator is numerator + 2, and the inner fma is exact.
    ratio_low = fma(-ratio, numerator, fma(ratio, -2.0, numerator)) * reciprocal
    doubled_ratio = DoubleWord(ratio + ratio, ratio_low + ratio_low)

    square = multiply_exactly(ratio, ratio)
    square = DoubleWord(square.high, fma(doubled_ratio.high, ratio_low, square.low))
    cube = multiply_double_words(square, DoubleWord(ratio, ratio_low))
    two_thirds = create_double_word(coefficients.TWO_THIRDS, x.dtype)
    series_tail = fma(square.high, evaluate_polynomial(coefficients.ATANH, square.high), two_thirds.low)
    cubic_term = multiply_double_words(cube, add_ordered_exactly(two_thirds.high, series_tail))
    significand_log = add_ordered_double_words(doubled_ratio, cubic_term)

    ln2_high, ln2_low = coefficients.LN_2[x.dtype]
    exponent_log = multiply_exactly(exponent, ln2_high)
    exponent_log = DoubleWord(exponent_log.high, fma(exponent, ln2_low, exponent_log.low))
    high, low = add_ordered_double_words(exponent_log, significand_log)
    return DoubleWord(select(apply("eq", x, 0.0), -math.inf, select(x < math.inf, high, x)), low)
