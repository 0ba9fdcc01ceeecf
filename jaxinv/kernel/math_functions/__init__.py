"""The elementary functions for float32 and float64, as builders of IEEE 754 operations in the scalar graph.

Each result is within 2 ulp of the exact one, with gradual underflow and with subnormal numbers flushed to zero.
"""

from collections.abc import Callable

from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.math_functions.error_functions import build_erf, build_erf_inv, build_erfc
from jaxinv.kernel.math_functions.exponential import build_exp, build_exp2, build_expm1, build_logistic, build_tanh
from jaxinv.kernel.math_functions.logarithm import build_log, build_log1p
from jaxinv.kernel.math_functions.power import build_pow, build_rsqrt
from jaxinv.kernel.math_functions.remainder import build_rem
from jaxinv.kernel.math_functions.trigonometric import build_cos, build_sin

# The keys are the names of JAX primitives.
MATH_FUNCTIONS: dict[str, Callable[..., GraphNode]] = {
    "cos": build_cos,
    "erf": build_erf,
    "erf_inv": build_erf_inv,
    "erfc": build_erfc,
    "exp": build_exp,
    "exp2": build_exp2,
    "expm1": build_expm1,
    "log": build_log,
    "log1p": build_log1p,
    "logistic": build_logistic,
    "pow": build_pow,
    "rem": build_rem,
    "rsqrt": build_rsqrt,
    "sin": build_sin,
    "tanh": build_tanh,
}
