"""The exponential functions, the logistic function and the hyperbolic tangent."""

from typing import NamedTuple

from jaxinv.kernel.graph import GraphNode, bitcast, fma, select
from jaxinv.kernel.math_functions import coefficients
from jaxinv.kernel.math_functions.arithmetic import DoubleWord, add_ordered_exactly, evaluate_polynomial
from jaxinv.kernel.math_functions.float_format import (
    FLOAT_FORMATS,
    clamp_above,
    clamp_below,
    get_bits,
    multiply_by_sign,
)

LOG2_E = 1.4426950408889634
LN_2 = 0.6931471805599453


class RoundedExponent(NamedTuple):
    """An integer power of two's exponent."""

    value: GraphNode  # as a float
    biased_bits: GraphNode  # an integer whose low bits are `value + bias`; a left shift discards the other bits


def round_exponent(argument: GraphNode, factor: float, bias: int) -> RoundedExponent:
    """Round `argument * factor` to the nearest integer."""
    shift = FLOAT_FORMATS[argument.dtype].rounding_shift + bias
    shifted = argument + shift if factor == 1 else fma(argument, factor, shift)
    return RoundedExponent(shifted - shift, get_bits(shifted))


def create_power_of_two(biased_exponent: GraphNode, like: GraphNode) -> GraphNode:
    """Return the float of the dtype of `like` whose exponent field is the low bits of `biased_exponent`."""
    return bitcast(biased_exponent << FLOAT_FORMATS[like.dtype].fraction_width, like.dtype)


def _round_full_range_exponent(argument: GraphNode, factor: float) -> RoundedExponent:
    """Round an exponent for `_scale_by_power_of_two`, whose two factors each need a bias."""
    return round_exponent(argument, factor, 2 * FLOAT_FORMATS[argument.dtype].exponent_bias)


def _scale_by_power_of_two(value: GraphNode, exponent: RoundedExponent) -> GraphNode:
    """Return `value * 2**exponent`. Two normal factors make it overflow and underflow with one rounding."""
    first_half = exponent.biased_bits >> 1
    second_half = exponent.biased_bits - first_half
    return value * create_power_of_two(first_half, value) * create_power_of_two(second_half, value)


def _clamp_argument(argument: GraphNode, log_of_two: float) -> GraphNode:
    """Clamp an argument to just beyond the thresholds at which its exponential rounds to zero and to infinity."""
    float_format = FLOAT_FORMATS[argument.dtype]
    lower_bound = -(float_format.exponent_bias + float_format.precision + 1) * log_of_two
    upper_bound = (float_format.exponent_bias + 2) * log_of_two
    return clamp_below(clamp_above(argument, upper_bound), lower_bound)


def build_exp(x: GraphNode) -> GraphNode:
    """Return `exp(x) = 2**n * exp(r)`, where `r = x - n log(2)`."""
    ln2_high, ln2_low = coefficients.LN_2[x.dtype]
    clamped = _clamp_argument(x, LN_2)
    exponent = _round_full_range_exponent(clamped, LOG2_E)
    reduced = fma(exponent.value, -ln2_low, fma(exponent.value, -ln2_high, clamped))
    slope = fma(evaluate_polynomial(coefficients.EXP, reduced), reduced, 1.0)
    return _scale_by_power_of_two(fma(slope, reduced, 1.0), exponent)


def build_exp2(x: GraphNode) -> GraphNode:
    """Return `2**x`, which is exact if `x` is an integer."""
    clamped = _clamp_argument(x, 1.0)
    exponent = _round_full_range_exponent(clamped, 1.0)
    reduced = clamped - exponent.value
    return _scale_by_power_of_two(fma(evaluate_polynomial(coefficients.EXP2, reduced), reduced, 1.0), exponent)


def _evaluate_reduced_expm1(reduced: DoubleWord) -> DoubleWord:
    """Return `exp(reduced) - 1` as `reduced.high` and the rest, for `|reduced| <= log(2) / 2`."""
    rounded = reduced.high + reduced.low
    quadratic_factor = evaluate_polynomial(coefficients.EXPM1, rounded)
    return DoubleWord(reduced.high, fma(rounded * rounded, quadratic_factor, reduced.low))


def build_double_word_exp(x: DoubleWord) -> GraphNode:
    """Return `exp(x.high + x.low)`. If `x.high` is out of range, `x.low` is ignored and may be NaN."""
    ln2_high, ln2_low = coefficients.LN_2[x.high.dtype]
    clamped = _clamp_argument(x.high, LN_2)
    low = select(abs(x.low) < 2.0**-10, x.low, 0.0)
    exponent = _round_full_range_exponent(clamped, LOG2_E)
    reduced = DoubleWord(fma(exponent.value, -ln2_high, clamped), fma(exponent.value, -ln2_low, low))
    linear_term, higher_terms = _evaluate_reduced_expm1(reduced)
    leading_terms = add_ordered_exactly(1.0, linear_term)
    return _scale_by_power_of_two(leading_terms.high + (leading_terms.low + higher_terms), exponent)


def build_expm1(x: GraphNode) -> GraphNode:
    """Return `exp(x) - 1 = 2**n * expm1(r) + (2**n - 1)`, where `r = x - n log(2)`."""
    float_format = FLOAT_FORMATS[x.dtype]
    ln2_high, ln2_low = coefficients.LN_2[x.dtype]
    clamped = clamp_above(x, (float_format.exponent_bias + 1.25) * LN_2)
    clamped = clamp_below(clamped, -(float_format.precision + 2) * LN_2)
    # Half of the result is computed, because 2**n can overflow where the result does not.
    exponent = round_exponent(clamped, LOG2_E, float_format.exponent_bias - 1)
    half_scale = create_power_of_two(exponent.biased_bits, x)
    reduced = DoubleWord(fma(exponent.value, -ln2_high, clamped), exponent.value * -ln2_low)
    linear_term, higher_terms = _evaluate_reduced_expm1(reduced)
    constant_term = add_ordered_exactly(half_scale, -0.5)
    leading_terms = fma(half_scale, linear_term, constant_term.high)
    half_result = leading_terms + fma(half_scale, higher_terms, constant_term.low)
    return select(abs(x) < 2.0**-float_format.precision, x, half_result + half_result)


def build_logistic(x: GraphNode) -> GraphNode:
    """Return `1 / (1 + exp(-x))`, in a form that cannot overflow."""
    exponential = build_exp(-abs(x))
    numerator = select(x < 0.0, exponential, 1.0)
    reciprocal = 1.0 / (1.0 + exponential)
    quotient = numerator * reciprocal
    # One Newton step removes the rounding errors of the denominator and of its reciprocal.
    residual = fma(-quotient, exponential, numerator - quotient)
    return fma(residual, reciprocal, quotient)


def build_tanh(x: GraphNode) -> GraphNode:
    """Return `tanh(x) = h / (1 + h)`, where `h = expm1(2x) / 2 = x + x v` for `x >= 0`.

    The result is `x + x (v - h) / (1 + h)` below 1 and `1 - 1 / (1 + h)` above, so the rounding errors affect only a
    small correction. The sensitivity to `v` decays exponentially, so one polynomial needs no argument reduction.
    """
    magnitude = abs(x)
    # With expm1(x) = x + x w, h = expm1(x) + expm1(x)**2 / 2. Approximating w instead of v needs a lower degree.
    expm1_excess = magnitude * evaluate_polynomial(coefficients.TANH, magnitude)
    expm1 = fma(magnitude, expm1_excess, magnitude)
    relative_excess = fma(expm1, fma(expm1_excess, 0.5, 0.5), expm1_excess)
    half_expm1 = fma(magnitude, relative_excess, magnitude)
    # The difference is below -1 where magnitude is above 1, and NaN where the polynomial overflows.
    difference = relative_excess - half_expm1
    numerator = select(difference > -1.0, difference, -1.0)
    leading_term = multiply_by_sign(clamp_above(magnitude, 1.0), x)
    return fma(leading_term, numerator / (half_expm1 + 1.0), leading_term)
