"""The accuracy and the special cases of the compiled elementary functions."""

import math
from collections.abc import Callable

import jax
import mpmath
import numpy as np
import pytest
from scipy import special

from jaxinv.kernel import compile_kernel
from jaxinv.kernel.math_functions import MATH_FUNCTIONS

MAXIMUM_ULP_ERROR = 2.0
# The number of arguments from each distribution. The float64 reference is mpmath, which is slow.
SAMPLE_COUNTS = {"float32": 50_000, "float64": 600}
BINARY_FUNCTIONS = ("pow", "rem")
# The finite float64 closest to a multiple of pi / 2, and the same for float32.
HARDEST_REDUCTIONS = (math.ldexp(6381956970095103, 797), math.ldexp(16367173, 72))

NUMPY_REFERENCES: dict[str, Callable[..., np.ndarray]] = {
    "cos": np.cos,
    "erf": special.erf,
    "erf_inv": lambda x: np.copysign(special.erfinv(x), x),
    "erfc": special.erfc,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": special.expit,
    "pow": np.power,
    "rem": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "tanh": np.tanh,
}
MPMATH_REFERENCES: dict[str, Callable[..., mpmath.mpf]] = {
    "cos": mpmath.cos,
    "erf": mpmath.erf,
    "erf_inv": mpmath.erfinv,
    "erfc": mpmath.erfc,
    "exp": mpmath.exp,
    "exp2": lambda x: mpmath.power(2, x),
    "expm1": mpmath.expm1,
    "log": mpmath.log,
    "log1p": mpmath.log1p,
    "logistic": mpmath.sigmoid,
    "pow": mpmath.power,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "sin": mpmath.sin,
    "tanh": mpmath.tanh,
}
# SciPy returns zero for these functions on an interval where the exact float64 result is subnormal.
SUBNORMAL_INTERVALS = {"erfc": (26.0, 28.0), "logistic": (-746.0, -709.0)}

parametrize_modes = pytest.mark.parametrize(
    ("dtype", "flushes_subnormals"),
    [("float32", True), ("float32", False), ("float64", False)],
    ids=["float32-flush", "float32-gradual", "float64"],
)


def evaluate_compiled(name: str, arguments: list[np.ndarray], flushes_subnormals: bool) -> np.ndarray:
    """Apply a primitive in a kernel. A float64 operation in the program selects gradual underflow."""
    primitive = getattr(jax.lax, name)
    if flushes_subnormals:
        return compile_kernel(lambda _, values: primitive(*values), None, arguments)(None, arguments)
    inputs = (arguments, np.ones(len(arguments[0])))
    with jax.enable_x64(True):
        kernel = compile_kernel(lambda _, values: (primitive(*values[0]), values[1] + 1), None, inputs)
        return kernel(None, inputs)[0]


def create_edge_values(dtype: str) -> np.ndarray:
    limits = np.finfo(dtype)
    thresholds = [limits.max, limits.smallest_normal, limits.smallest_subnormal]
    centers = [0, 0.5, 0.75, 1, 2, 3, 2**17, 2**40, 2**limits.nmant, 2 ** (limits.nmant + 1), *HARDEST_REDUCTIONS]
    centers += [*thresholds, *np.log(thresholds), *np.log2(thresholds)]
    with np.errstate(over="ignore"):
        values = np.array(centers, dtype)
        values = np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])
    return np.unique(np.concatenate([values, -values, np.array([np.nan], dtype)]).view(f"u{values.itemsize}")).view(
        dtype
    )


def sample_arguments(name: str, dtype: str) -> list[np.ndarray]:
    """Return random arguments that cover all exponents and the regions that are difficult, and the edge values."""
    generator = np.random.default_rng(0)
    count = SAMPLE_COUNTS[dtype]
    limits = np.finfo(dtype)
    largest_log = math.log(limits.max)
    signs = generator.choice([-1, 1], count)
    samples = [
        np.frombuffer(generator.bytes(count * limits.bits // 8), dtype),
        generator.uniform(-1, 1, count),
        generator.uniform(-3, 3, count),
        generator.uniform(-30, 30, count),
        generator.uniform(-1.5 * largest_log, 1.5 * largest_log, count),
        signs * 2 ** generator.uniform(-limits.nmant, 0, count),
        signs * (1 - 2 ** generator.uniform(-limits.nmant - 1, 0, count)),
        np.round(2 ** generator.uniform(0, limits.nmant, count)) * np.pi / 2,
    ]
    first = np.concatenate([sample.astype(dtype) for sample in samples])
    edge_values = create_edge_values(dtype)
    if name not in BINARY_FUNCTIONS:
        return [np.concatenate([first, edge_values])]
    second = generator.permutation(first)
    if name == "pow":
        # Half of the results are spread over the whole range, where the error of the logarithm is amplified most.
        first[::2] = np.abs(first[::2])
        second[::2] = generator.uniform(-1.2 * largest_log, largest_log, 4 * count) / np.log(first[::2])
    else:
        # Operands near the underflow threshold have subnormal remainders and intermediate results.
        first[:count] = limits.smallest_normal * 2 ** generator.uniform(-limits.nmant, 2 * limits.nmant, count)
        second[:count] = limits.smallest_normal * 2 ** generator.uniform(-limits.nmant, limits.nmant, count)
    first_edges, second_edges = np.meshgrid(edge_values, edge_values)
    return [np.concatenate([first, first_edges.ravel()]), np.concatenate([second, second_edges.ravel()])]


def flush_subnormals(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < np.finfo(values.dtype).smallest_normal, np.copysign(0, values), values)


def compute_reference(name: str, arguments: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the exact results rounded to float64, and the rounding errors in ulp of the arguments' dtype."""
    expected = NUMPY_REFERENCES[name](*[argument.astype(np.float64) for argument in arguments])
    residuals = np.zeros_like(expected)
    if arguments[0].dtype == np.float32 or name == "rem":
        return expected, residuals
    lower, upper = SUBNORMAL_INTERVALS.get(name, (0.0, 0.0))
    is_regular = np.isfinite(expected) & (expected != 0) & np.isfinite(arguments).all(axis=0)
    if name == "erfc":
        is_regular &= arguments[0] > -upper  # mpmath overflows for large negative arguments
    with mpmath.workprec(160):  # mpmath.power loses up to 53 bits for half-integer exponents
        for index in np.flatnonzero(is_regular | ((arguments[0] > lower) & (arguments[0] < upper))):
            exact = MPMATH_REFERENCES[name](*[mpmath.mpf(float(argument[index])) for argument in arguments])
            expected[index] = float(exact)
            residuals[index] = (exact - float(exact)) / math.ulp(expected[index])
    return expected, residuals


@parametrize_modes
@pytest.mark.parametrize("name", sorted(MATH_FUNCTIONS))
@np.errstate(all="ignore")
def test_error_is_within_bound(name: str, dtype: str, flushes_subnormals: bool) -> None:
    limits = np.finfo(dtype)
    arguments = sample_arguments(name, dtype)
    actual = evaluate_compiled(name, arguments, flushes_subnormals)
    assert actual.dtype == dtype
    if flushes_subnormals:
        arguments = [flush_subnormals(argument) for argument in arguments]
        actual = flush_subnormals(actual)
    expected, residuals = compute_reference(name, arguments)

    exponents = np.frexp(np.maximum(np.abs(expected), limits.smallest_normal))[1] - 1
    errors = np.abs((actual - expected) / np.ldexp(1.0, exponents - limits.nmant) - residuals)
    is_correct = errors <= (0 if name == "rem" else MAXIMUM_ULP_ERROR)
    is_correct |= actual == expected.astype(dtype)  # includes overflow
    if flushes_subnormals:
        is_correct |= (actual == 0) & (np.abs(expected) < limits.smallest_normal * (1 + MAXIMUM_ULP_ERROR * limits.eps))
    is_correct &= np.signbit(actual) == np.signbit(expected)
    is_correct |= np.isnan(actual) & np.isnan(expected)

    failures = [
        f"{name}{tuple(float(argument[index]) for argument in arguments)} = {actual[index]}, expected {expected[index]}"
        for index in np.flatnonzero(~is_correct)[:5]
    ]
    assert not failures


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exp2_of_integer_is_exact(dtype: str) -> None:
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    actual = evaluate_compiled("exp2", [exponents.astype(dtype)], flushes_subnormals=False)
    np.testing.assert_array_equal(actual, np.ldexp(1.0, exponents))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pow_is_exact_for_representable_integer_powers(dtype: str) -> None:
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [
        (base, power, base**power) for base in range(-300, 300) for power in range(54) if abs(base**power) <= limit
    ]
    bases, powers, expected = np.array(cases, dtype).T.copy()
    np.testing.assert_array_equal(evaluate_compiled("pow", [bases, powers], flushes_subnormals=False), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "lower", "upper"), [("tanh", -1, 1), ("logistic", 0, 1), ("erf", -1, 1), ("erfc", 0, 2)]
)
def test_sigmoid_saturates_at_its_limits(name: str, lower: float, upper: float, dtype: str) -> None:
    magnitudes = np.concatenate([np.linspace(0, 50, 100_000), np.geomspace(50, np.finfo(dtype).max / 2, 10_000)])
    arguments = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    actual = evaluate_compiled(name, [arguments], flushes_subnormals=False)
    assert actual.min() == lower
    assert actual.max() == upper
    assert np.isin(actual[np.abs(arguments) > 1000], [lower, upper]).all()
