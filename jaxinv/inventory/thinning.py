"""Binomial thinning: each unit of a quantity that depends on the actions survives with some probability.

The random input is a uniform variate, which depends on no action, so policies keep common random numbers.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxinv.core import streams
from jaxinv.core.gradients import forbid_gradient

_MAX_EXACT_VARIANCE = 16  # above it, the CDF of `_approximate_quantile` is within 2e-5 of the binomial one
_TAIL_STDS = 6
_SKEW_ALLOWANCE = 10  # counts, added to the upper tail
_GRADIENT_MESSAGE = "a binomial count has no gradient in yield_rate; differentiate only with respect to others"

_SearchState = tuple[Array, Array, Array]  # a count, its weight, and the total weight up to it


def thin_quantity(quantity: Array, probability: ArrayLike, uniforms: Float[Array, " variate"]) -> Array:
    """Return the surviving part of `quantity`.

    Args:
        quantity: An integer, unless there is a second variate.
        probability: The probability that a unit survives.
        uniforms: A variate for the integer part, and optionally one for the fractional part. That part survives as
            one more unit, so the distribution is continuous in `quantity`, and its pathwise gradient is unbiased.
    """
    survival_probability = forbid_gradient(jnp.asarray(probability, float), _GRADIENT_MESSAGE)
    unit_count = jnp.floor(lax.stop_gradient(quantity))
    survivors = sample_binomial(unit_count, survival_probability, uniforms[0])
    if len(uniforms) == 1:
        return survivors
    return survivors + jnp.where(uniforms[1] < survival_probability, quantity - unit_count, 0)


def sample_binomial(trials: Array, probability: Array, uniform: Array) -> Array:
    """Return a binomial count, by inverting the CDF of the rarer outcome at `uniform`.

    >>> [int(sample_binomial(jnp.array(2.0), jnp.array(0.5), jnp.array(u))) for u in (0.2, 0.3, 0.8)]
    [0, 1, 2]
    """
    rare_probability = jnp.minimum(probability, 1 - probability)
    is_exact = trials * rare_probability * (1 - rare_probability) <= _MAX_EXACT_VARIANCE
    exact_count = _invert_cdf(jnp.where(is_exact, trials, 0), rare_probability, uniform)
    # Under vmap a `cond` evaluates both branches, whereas this loop is skipped if every count of the batch is exact.
    _, count = lax.while_loop(
        lambda state: state[0],
        lambda _: (jnp.zeros((), bool), _approximate_quantile(trials, rare_probability, uniform)),
        (~is_exact, exact_count),
    )
    return jnp.where(probability > 0.5, trials - count, count)


def _approximate_quantile(trials: Array, probability: Array, uniform: Array) -> Array:
    """Return the Cornish-Fisher quantile with three terms and a continuity correction."""
    unit_variance = probability * (1 - probability)
    asymmetry = 1 - 2 * probability
    std = jnp.sqrt(jnp.maximum(trials * unit_variance, _MAX_EXACT_VARIANCE))  # positive where the result is unused
    normal = streams.compute_normal_quantiles(uniform)
    square = normal**2
    first_term = asymmetry * (square - 1) / 6
    second_term = normal * (14 * unit_variance - 2 - (1 + 2 * unit_variance) * square) / 72
    third_term = asymmetry * (2 + unit_variance) * (3 * square**2 + 7 * square - 16) / 1620
    correction = first_term + (second_term + third_term / std) / std
    return jnp.maximum(jnp.round(trials * probability + std * normal + correction), 0)


def _invert_cdf(trials: Array, probability: Array, uniform: Array) -> Array:
    """Sum the weights P(k) / P(0) from k = 0, in time linear in the mean. `probability` is at most 0.5."""
    mean = trials * probability
    radius = _TAIL_STDS * jnp.sqrt(mean * (1 - probability))
    max_count = jnp.minimum(jnp.ceil(mean + radius + _SKEW_ALLOWANCE), trials)
    odds = probability / (1 - probability)
    target_total = uniform * jnp.exp(-trials * jnp.log1p(-probability))

    def is_below_quantile(state: _SearchState) -> Array:
        count, _, total = state
        return (count < max_count) & (total <= target_total)

    def add_count(state: _SearchState) -> _SearchState:
        count, weight, total = state
        weight *= odds * (trials - count) / (count + 1)
        return count + 1, weight, total + weight

    start = jnp.zeros_like(mean), jnp.ones_like(mean), jnp.ones_like(mean)
    return lax.while_loop(is_below_quantile, add_count, start)[0]
