"""The exact floating-point remainder."""

import math

from jaxinv.kernel.graph import GraphNode, apply, bitcast, build_loop, fma, select
from jaxinv.kernel.math_functions.float_format import FLOAT_FORMATS, get_bits, multiply_by_sign, scale_subnormal


def build_rem(dividend: GraphNode, divisor: GraphNode) -> GraphNode:
    """Return C's `fmod` by long division, with one iteration for each `precision - 2` bits of the quotient."""
    float_format = FLOAT_FORMATS[dividend.dtype]
    dividend_magnitude = abs(dividend)
    modulus = abs(divisor)
    modulus_fraction_bits = get_bits(scale_subnormal(modulus)[0]) & float_format.fraction_mask

    def subtract_multiple(carries: list[GraphNode]) -> tuple[list[GraphNode], GraphNode]:
        (remainder,) = carries
        # The modulus is multiplied by a power of two, so that the quotient's integer part is representable.
        aligned_bits = (get_bits(remainder) & ~float_format.fraction_mask) | modulus_fraction_bits
        scaled_modulus = bitcast(aligned_bits, dividend.dtype) * 2.0 ** (2 - float_format.precision)
        scaled_modulus = select(scaled_modulus > modulus, scaled_modulus, modulus)
        quotient = apply("floor", remainder / scaled_modulus)
        # The division can round up to an integer. The sign bit shows that even if the difference is flushed to zero.
        is_rounded_up = get_bits(fma(-quotient, scaled_modulus, remainder)) < 0
        quotient = select(is_rounded_up, quotient - 1.0, quotient)
        next_remainder = fma(-quotient, scaled_modulus, remainder)
        return [next_remainder], next_remainder >= modulus

    is_defined = (modulus > 0.0) & (dividend_magnitude < math.inf)
    (magnitude,) = build_loop([dividend_magnitude], is_defined & (dividend_magnitude >= modulus), subtract_multiple)
    return select(is_defined, multiply_by_sign(magnitude, dividend), math.nan)
