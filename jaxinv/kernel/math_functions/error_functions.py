"""The error function, its complement and its inverse."""

import math

from jaxinv.kernel.graph import GraphNode, apply, bitcast, fma, select
from jaxinv.kernel.math_functions import coefficients
from jaxinv.kernel.math_functions.arithmetic import evaluate_polynomial, multiply_exactly
from jaxinv.kernel.math_functions.exponential import LN_2, LOG2_E, create_power_of_two, round_exponent
from jaxinv.kernel.math_functions.float_format import FLOAT_FORMATS, clamp_above, multiply_by_sign
from jaxinv.kernel.math_functions.logarithm import convert_exponent, extract_exponent_bits


def _evaluate_nonnegative_erfc(magnitude: GraphNode) -> GraphNode:
    """Return `erfc(a) = exp(g - a**2) / (1 + ERFC_SLOPE * a)`, where `g` is a fitted function with `|g| < 1/8`.

    The rounding errors of the square and of the reciprocal are added to `g`, so they do not reach the result.
    """
    float_format = FLOAT_FORMATS[magnitude.dtype]
    clamped = clamp_above(magnitude, math.sqrt((float_format.exponent_bias + float_format.precision) * LN_2))
    denominator = fma(clamped, coefficients.ERFC_SLOPE, 1.0)
    denominator_error = fma(clamped, coefficients.ERFC_SLOPE, 1.0 - denominator)
    reciprocal = 1.0 / denominator
    reciprocal_error = fma(-reciprocal, denominator_error, fma(-reciprocal, denominator, 1.0))

    ratio = clamped / (clamped + coefficients.ERFC_POLE)
    polynomial = evaluate_polynomial(coefficients.ERFC, ratio - coefficients.RATIO_CENTER)
    square = multiply_exactly(clamped, clamped)
    correction = fma(ratio, polynomial, reciprocal_error - square.low)

    # The power of two has an offset that keeps it normal, so that only the last product can underflow.
    exponent_offset = 2 * float_format.precision
    exponent = round_exponent(correction - square.high, LOG2_E, float_format.exponent_bias + exponent_offset)
    ln2_high, ln2_low = coefficients.LN_2[magnitude.dtype]
    reduced = fma(exponent.value, -ln2_high, -square.high) + fma(exponent.value, -ln2_low, correction)
    reduced_expm1 = fma(reduced * reduced, evaluate_polynomial(coefficients.EXP, reduced), reduced)
    significand = fma(reciprocal, reduced_expm1, reciprocal)
    return significand * create_power_of_two(exponent.biased_bits, magnitude) * 2.0**-exponent_offset


def build_erfc(x: GraphNode) -> GraphNode:
    """Return `erfc(x)`."""
    tail = _evaluate_nonnegative_erfc(abs(x))
    return select(x < 0.0, 2.0 - tail, tail)


def build_erf(x: GraphNode) -> GraphNode:
    """Return `erf(x)`. It shares most of its nodes with `erfc(x)`, which the normal distribution function also uses."""
    magnitude = abs(x)
    near_zero = fma(x, evaluate_polynomial(coefficients.ERF, x * x), x)
    near_one = multiply_by_sign(1.0 - _evaluate_nonnegative_erfc(magnitude), x)
    return select(magnitude < coefficients.ERF_THRESHOLD, near_zero, near_one)


def build_erf_inv(x: GraphNode) -> GraphNode:
    """Return `erf_inv(x) = sqrt(w + w g)` for `x >= 0`, where `w = -log(1 - x**2)`.

    The fitted function `g` is small and is one polynomial over the whole domain. The square root halves the errors.
    """
    complement = fma(-x, x, 1.0)
    exponent_bits = extract_exponent_bits(complement)
    scale = bitcast(FLOAT_FORMATS[x.dtype].encode_constant(1.0) - exponent_bits, x.dtype)
    # The significand is recomputed from x, because complement has lost the low bits of a small x**2.
    fraction = fma(-x * scale, x, scale - 1.0)
    linear_terms = fma(convert_exponent(exponent_bits, x), LN_2, fraction)
    higher_terms = fraction * fraction * evaluate_polynomial(coefficients.LOG1P, fraction)
    logarithm = linear_terms + higher_terms
    ratio = logarithm / (logarithm - coefficients.ERF_INV_POLE)
    correction = evaluate_polynomial(coefficients.ERF_INV, ratio - coefficients.RATIO_CENTER)
    # The logarithm's terms are added separately, so that its rounding error affects only the correction.
    square = fma(-logarithm, correction, -higher_terms) - linear_terms
    # Outside the domain, the square root of the negative complement is NaN.
    square = select(complement > 0.0, square, select(complement < 0.0, complement, math.inf))
    result = multiply_by_sign(apply("sqrt", square), x)
    # The linear term is sufficient where complement rounds to 1, which includes the underflow of x**2.
    return select(complement < 1.0, result, x * (math.sqrt(math.pi) / 2))
