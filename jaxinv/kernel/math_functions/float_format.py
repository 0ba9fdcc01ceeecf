"""The bit layout of float32 and float64, and the operations that depend on it."""

from typing import NamedTuple

import numpy as np

from jaxinv.kernel.graph import FLOAT32, FLOAT64, INT32, INT64, GraphNode, bitcast, select


class FloatFormat(NamedTuple):
    """An IEEE 754 binary format."""

    dtype: np.dtype
    integer_dtype: np.dtype  # signed, and of the same width
    fraction_width: int  # the number of significand bits that are stored
    exponent_bias: int

    @property
    def precision(self) -> int:
        """The number of significand bits, including the implicit one."""
        return self.fraction_width + 1

    @property
    def sign_mask(self) -> int:
        """The bit mask of the sign."""
        return 1 << (8 * self.dtype.itemsize - 1)

    @property
    def fraction_mask(self) -> int:
        """The bit mask of the fraction."""
        return (1 << self.fraction_width) - 1

    @property
    def smallest_normal(self) -> float:
        """The smallest positive normal number."""
        return 2.0 ** (1 - self.exponent_bias)

    @property
    def rounding_shift(self) -> float:
        """The addend that rounds a small value to an integer, and leaves that integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_width

    def encode_constant(self, value: float) -> int:
        """Return the bits of `value`, rounded to this format."""
        return int(np.array(value, self.dtype).view(self.integer_dtype))


FLOAT_FORMATS = {FLOAT32: FloatFormat(FLOAT32, INT32, 23, 127), FLOAT64: FloatFormat(FLOAT64, INT64, 52, 1023)}


def get_bits(value: GraphNode) -> GraphNode:
    """Return the bits of a float as a signed integer."""
    return bitcast(value, FLOAT_FORMATS[value.dtype].integer_dtype)


def multiply_by_sign(value: GraphNode, sign_source: GraphNode) -> GraphNode:
    """Return `value`, negated if the sign bit of `sign_source` is set."""
    sign_bit = get_bits(sign_source) & FLOAT_FORMATS[value.dtype].sign_mask
    return bitcast(get_bits(value) ^ sign_bit, value.dtype)


def clamp_above(value: GraphNode, upper_bound: float) -> GraphNode:
    """Return `min(value, upper_bound)`, or NaN if `value` is NaN, in a form that is one x86 instruction."""
    return select(value > upper_bound, upper_bound, value)


def clamp_below(value: GraphNode, lower_bound: float) -> GraphNode:
    """Return `max(value, lower_bound)`, or NaN if `value` is NaN, in a form that is one x86 instruction."""
    return select(value < lower_bound, lower_bound, value)


def scale_subnormal(value: GraphNode) -> tuple[GraphNode, GraphNode]:
    """Return a nonnegative `value`, multiplied by `2**precision` if it is subnormal, and whether it is."""
    float_format = FLOAT_FORMATS[value.dtype]
    is_subnormal = value < float_format.smallest_normal
    return select(is_subnormal, value * 2.0**float_format.precision, value), is_subnormal
