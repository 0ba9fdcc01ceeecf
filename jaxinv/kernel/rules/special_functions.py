"""Functions that are composed from the elementary ones. They are about as accurate as XLA's, not within 2 ulp."""

import math
from collections.abc import Callable

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode, apply, select
from jaxinv.kernel.math_functions import MATH_FUNCTIONS

_log = MATH_FUNCTIONS["log"]
_LANCZOS_SHIFT = 7.5
_LANCZOS_COEFFICIENTS = (
    0.99999999999980993,
    676.5203681218851,
    -1259.1392167224028,
    771.32342877765313,
    -176.61502916214059,
    12.507343278686905,
    -0.13857109526572012,
    9.9843695780195716e-6,
    1.5056327351493116e-7,
)


def _compute_log2(node: GraphNode) -> GraphNode:
    """A power of 2 gives its exponent exactly, on which `floor(log2(x))` relies."""
    logarithm = _log(node) * math.log2(math.e)
    nearest = apply("roundeven", logarithm)
    return select(apply("eq", MATH_FUNCTIONS["exp2"](nearest), node), nearest + 0.0, logarithm)


def _compute_sinpi(node: GraphNode) -> GraphNode:
    nearest = apply("roundeven", node)
    sine = MATH_FUNCTIONS["sin"](math.pi * (node - nearest))
    is_even = apply("eq", apply("floor", nearest * 0.5), nearest * 0.5)
    return select(apply("eq", node, nearest), node * 0.0, select(is_even, sine, -sine))


def _compute_lgamma(node: GraphNode) -> GraphNode:
    """Use the Lanczos approximation with g = 7, and Euler's reflection formula below 1/2."""
    is_reflected = node < 0.5
    argument = select(is_reflected, -node, node - 1)
    series = graph.create_constant(_LANCZOS_COEFFICIENTS[0], node.dtype)
    for offset, coefficient in enumerate(_LANCZOS_COEFFICIENTS[1:], 1):
        series = series + coefficient / (argument + offset)
    shifted = argument + _LANCZOS_SHIFT
    log_shifted = math.log(_LANCZOS_SHIFT) + MATH_FUNCTIONS["log1p"](argument / _LANCZOS_SHIFT)
    direct = math.log(2 * math.pi) / 2 + (argument + 0.5 - shifted / log_shifted) * log_shifted + _log(series)
    sine = abs(_compute_sinpi(node))
    result = select(is_reflected, math.log(math.pi) - _log(sine) - direct, direct)
    is_pole = is_reflected & apply("eq", sine, 0)
    return select(is_pole | apply("eq", abs(node), math.inf), math.inf, result)


SPECIAL_FUNCTIONS: dict[str, Callable[..., GraphNode]] = {
    "lgamma": _compute_lgamma,
    "log2": _compute_log2,
    "sinpi": _compute_sinpi,
    "tan": lambda node: MATH_FUNCTIONS["sin"](node) / MATH_FUNCTIONS["cos"](node),
}
