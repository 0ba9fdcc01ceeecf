"""The gamma quantile function, which JAX lacks. Its own incomplete gamma function is inaccurate for small shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax
from jax.typing import ArrayLike

from jaxinv.inventory.demand.quantiles import Probability, round_sum

_MIN_EXPANSION_SHAPE = 25
_HALLEY_STEP_COUNT = 2
_TERM_COUNT = 32  # of the series and of the continued fraction, which suffices below `_MIN_EXPANSION_SHAPE`
# The Cornish-Fisher expansion (Goldstein 1973, Algorithm 451): a polynomial in the normal quantile, with the highest
# power first, for each power of 1 / sqrt(shape).
_EXPANSION_POLYNOMIALS = (
    np.array([1.0, 0]),
    np.array([1, 0, -1]) / 3,
    np.array([1, 0, -7, 0]) / 36,
    np.array([-3, 0, -7, 0, 16]) / 810,
    np.array([9, 0, 256, 0, -433, 0]) / 38880,
    np.array([12, 0, -243, 0, -923, 0, 1472]) / 204120,
)
_MAX_TAYLOR_SHAPE = 0.25
_TAYLOR_POWERS = np.arange(12, 1, -1)
_LOG_FACTORIAL_POLYNOMIAL = np.append(scipy.special.zeta(_TAYLOR_POWERS) / _TAYLOR_POWERS, [np.euler_gamma, 0])


@jax.jit
def compute_gamma_quantiles(shape: Array, probability: Probability, is_needed: ArrayLike = True) -> Array:
    """Return the quantiles of the gamma distribution with mean 1.

    Args:
        shape: A positive scalar.
        probability: The values of the CDF.
        is_needed: If false, the result is arbitrary. Unlike `lax.cond`, it also saves the work under `vmap`.
    """
    is_large = shape >= _MIN_EXPANSION_SHAPE
    step_count = jnp.where(is_needed & ~is_large, _HALLEY_STEP_COUNT, 0)
    return jnp.where(
        is_large,
        1 + _expand_standard_scores(shape, probability) * lax.rsqrt(shape),
        jnp.exp(_solve_log_quantiles(shape, probability, step_count)) / shape,
    )


@jax.jit
def round_gamma_quantiles(mean: Array, std: Array, probability: Probability) -> Array:
    """Return the integers nearest to the quantiles of the gamma distribution with this `mean` and `std`."""
    shape = (mean / std) ** 2
    return jnp.where(
        shape >= _MIN_EXPANSION_SHAPE,
        round_sum(mean, std * _expand_standard_scores(shape, probability)),
        jnp.round(mean * compute_gamma_quantiles(shape, probability)),
    )


def _expand_standard_scores(shape: Array, probability: Probability) -> Array:
    """Return (quantile - mean) / std, for a large `shape`."""
    normals = probability.compute_normal_quantiles()
    scores = jnp.zeros_like(normals)
    for polynomial in reversed(_EXPANSION_POLYNOMIALS):
        scores = scores * lax.rsqrt(shape) + _evaluate_polynomial(polynomial, normals)
    return scores


def _solve_log_quantiles(shape: Array, probability: Probability, step_count: Array) -> Array:
    """Use Halley's method on the logarithm of the tail, for scale 1."""

    def take_step(_: Array, log_quantiles: Array) -> Array:
        log_tails, slopes = _compute_log_tails(shape, log_quantiles, probability.is_upper)
        newton_steps = (log_tails - jnp.log(probability.tail)) / slopes
        curvatures = shape - jnp.exp(log_quantiles) - slopes  # the second derivative over the first
        return log_quantiles - newton_steps / (1 - newton_steps * curvatures / 2)

    return lax.fori_loop(0, step_count, take_step, _estimate_log_quantiles(shape, probability))


def _estimate_log_quantiles(shape: Array, probability: Probability) -> Array:
    """Return the larger of the limit near 0, and Wilson and Hilferty's estimate or the limit in the upper tail."""
    log_factorial = _compute_log_factorial(shape)
    lower_bound = (probability.compute_log_cdf() + log_factorial) / shape
    cube_root = 1 - 1 / (9 * shape) + probability.compute_normal_quantiles() * lax.rsqrt(9 * shape)
    exponent = jnp.maximum(jnp.log(shape) - log_factorial - probability.compute_log_survival(), 0)
    estimate = jnp.where(shape < 1, exponent + (shape - 1) * jnp.log1p(exponent), shape * cube_root**3)
    return jnp.maximum(lower_bound, jnp.log(jnp.maximum(estimate, 0)))


def _compute_log_tails(shape: Array, log_values: Array, is_upper: Array) -> tuple[Array, Array]:
    """Return the logarithm of the upper or lower tail at each value, and its derivative in `log_values`."""
    values = jnp.exp(log_values)
    uses_series = values < shape + 1
    is_small = shape < 1  # the CDF is then near 1, and only the alternating series keeps its complement accurate

    def add_term(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        series, fraction = sums
        term = (_TERM_COUNT - index).astype(float)
        ratio = jnp.where(is_small, -(shape + (term - 1)) / term, 1) / (shape + term)
        return ratio * values * (1 + series), values + (2 * term - 1 - shape) + term * (shape - term) / fraction

    start = jnp.zeros_like(values), values + 2 * _TERM_COUNT
    series, fraction = lax.fori_loop(0, _TERM_COUNT, add_term, start, unroll=4)
    log_power = shape * log_values - _compute_log_factorial(shape)
    log_density = log_power + jnp.log(shape) - values
    log_cdf = log_power + jnp.log1p(series) - jnp.where(is_small, 0, values)
    log_direct = jnp.where(uses_series, log_cdf, log_density - jnp.log(fraction))
    log_tails = jnp.where(uses_series == is_upper, jnp.log(-jnp.expm1(log_direct)), log_direct)
    return log_tails, jnp.where(is_upper, -1, 1) * jnp.exp(log_density - log_tails)


def _compute_log_factorial(shape: Array) -> Array:
    """Return log Gamma(1 + `shape`), with a small relative error near 0."""
    return jnp.where(
        shape < _MAX_TAYLOR_SHAPE, _evaluate_polynomial(_LOG_FACTORIAL_POLYNOMIAL, -shape), lax.lgamma(1 + shape)
    )


def _evaluate_polynomial(coefficients: np.ndarray, values: Array) -> Array:
    """`jnp.polyval` would trace a loop."""
    total = jnp.zeros_like(values)
    for coefficient in coefficients.tolist():
        total = total * values + coefficient
    return total
