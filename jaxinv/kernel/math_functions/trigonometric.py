"""The sine and the cosine, from the reduction `|x| = quadrant * pi / 2 + angle` with `|angle| <= pi / 4`."""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxinv.kernel.graph import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    GraphNode,
    apply,
    bitcast,
    build_loop,
    convert,
    create_constant,
    create_external_array,
    fma,
    load,
    select,
)
from jaxinv.kernel.math_functions import coefficients
from jaxinv.kernel.math_functions.arithmetic import (
    DoubleWord,
    add_exactly,
    create_double_word,
    evaluate_polynomial,
    multiply_double_words,
    multiply_exactly,
)
from jaxinv.kernel.math_functions.float_format import FLOAT_FORMATS, get_bits, multiply_by_sign

# Three words of pi / 2 are sufficient for arguments below 2**LARGE_EXPONENT.
LARGE_EXPONENT = {FLOAT32: 17, FLOAT64: 40}
TABLE_WORD_COUNT = 4


class _ReducedArgument(NamedTuple):
    quadrant: GraphNode  # an integer, of which only the low two bits are significant
    angle: DoubleWord


def _reduce_small_argument(magnitude: GraphNode) -> _ReducedArgument:
    """Subtract a multiple of pi / 2 word by word (Cody and Waite). An infinite `magnitude` gives NaN."""
    shift = FLOAT_FORMATS[magnitude.dtype].rounding_shift
    first_word, second_word, third_word = coefficients.HALF_PI[magnitude.dtype]
    shifted = fma(magnitude, 2 / math.pi, shift)
    multiple = shifted - shift
    second_product = multiply_exactly(multiple, -second_word)
    high, low = add_exactly(fma(multiple, -first_word, magnitude), second_product.high)
    return _ReducedArgument(get_bits(shifted), DoubleWord(high, low + fma(multiple, -third_word, second_product.low)))


@functools.cache
def _compute_reduction_table(dtype: np.dtype) -> np.ndarray:
    """Return the words of `ulp * 2 / pi` modulo 4, for each exponent from LARGE_EXPONENT to that of infinity.

    Word `i` is a multiple of `2**(2 - (i + 1) * precision)`, and at most half of the previous word's unit.
    """
    float_format = FLOAT_FORMATS[dtype]
    words = []
    for exponent in range(LARGE_EXPONENT[dtype], float_format.exponent_bias + 2):
        fraction_width = coefficients.TWO_OVER_PI_WIDTH - (exponent - float_format.fraction_width)
        remainder = coefficients.TWO_OVER_PI_BITS
        for index in range(-1, TABLE_WORD_COUNT):
            unit_exponent = 2 - (index + 1) * float_format.precision
            shift = fraction_width + unit_exponent
            digit = (remainder + (1 << (shift - 1))) >> shift
            remainder -= digit << shift
            if index >= 0:  # the first digit is the multiple of 4
                words.append(math.ldexp(digit, unit_exponent))
    return np.array(words, dtype)


def _reduce_large_argument(magnitude: GraphNode) -> _ReducedArgument:
    """Multiply the integer significand by the bits of 2 / pi that matter modulo 4 (Payne and Hanek)."""
    dtype = magnitude.dtype
    float_format = FLOAT_FORMATS[dtype]
    table = _compute_reduction_table(dtype)
    table_node = create_external_array(table, table.size, dtype)
    bits = get_bits(magnitude)
    biased_exponent = convert(bits >> float_format.fraction_width, INT32) & (2 * float_format.exponent_bias + 1)
    row = apply("max", biased_exponent - (float_format.exponent_bias + LARGE_EXPONENT[dtype]), 0)
    words = [load(table_node, row * TABLE_WORD_COUNT + index) for index in range(TABLE_WORD_COUNT)]
    integer_exponent_bits = float_format.encode_constant(2.0**float_format.fraction_width)
    significand = bitcast((bits & float_format.fraction_mask) | integer_exponent_bits, dtype)

    multiple_of_four = apply("roundeven", significand * words[0] * 0.25) * 4.0
    first_product = fma(significand, words[0], -multiple_of_four)  # exact
    second_product = multiply_exactly(significand, words[1])
    third_product = multiply_exactly(significand, words[2])
    shifted = (first_product + second_product.high) + float_format.rounding_shift
    high = first_product - (shifted - float_format.rounding_shift)  # exact
    low = fma(significand, words[3], third_product.low)
    for term in (second_product.high, second_product.low, third_product.high):
        high, rounding_error = add_exactly(high, term)
        low = low + rounding_error
    angle = multiply_double_words(DoubleWord(high, low), create_double_word(coefficients.HALF_PI, dtype))
    return _ReducedArgument(get_bits(shifted), angle)


def _reduce_argument(magnitude: GraphNode) -> _ReducedArgument:
    """Reduce any nonnegative argument. The table lookup is a loop that runs once, and only for a large argument."""

    def reduce_carried_argument(carries: list[GraphNode]) -> tuple[list[GraphNode], GraphNode]:
        quadrant, angle = _reduce_large_argument(carries[1])
        return [quadrant, *angle], create_constant(False, BOOL)

    is_large = (magnitude >= 2.0 ** LARGE_EXPONENT[magnitude.dtype]) & (magnitude < math.inf)
    quadrant, angle = _reduce_small_argument(magnitude)
    # The loop reads its argument from a carry, so that its body is not hoisted.
    initial = [quadrant, select(is_large, magnitude, angle.high), angle.low]
    quadrant, high, low = build_loop(initial, is_large, reduce_carried_argument)
    return _ReducedArgument(quadrant, DoubleWord(high, low))


def _evaluate_sine(quadrant: GraphNode, angle: DoubleWord) -> GraphNode:
    """Return `sin(quadrant * pi / 2 + angle)`."""
    high, low = angle
    rounded = high + low
    square = rounded * rounded
    sine = high + fma(square * rounded, evaluate_polynomial(coefficients.SIN, square), low)
    cosine = fma(square, evaluate_polynomial(coefficients.COS, square), 1.0)
    magnitude = select(apply("eq", quadrant & 1, 0), sine, cosine)
    sign_source = bitcast(quadrant << (8 * quadrant.dtype.itemsize - 2), high.dtype)
    return multiply_by_sign(magnitude, sign_source)


def build_sin(x: GraphNode) -> GraphNode:
    """Return `sin(x)`."""
    quadrant, angle = _reduce_argument(abs(x))
    return multiply_by_sign(_evaluate_sine(quadrant, angle), x)


def build_cos(x: GraphNode) -> GraphNode:
    """Return `cos(x) = sin(|x| + pi / 2)`."""
    quadrant, angle = _reduce_argument(abs(x))
    return _evaluate_sine(quadrant + 1, angle)
