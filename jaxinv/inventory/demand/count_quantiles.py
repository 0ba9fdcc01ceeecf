"""The quantile functions of the binomial, Poisson and negative binomial distributions, in bounded time.

They are one family, with P(k + 1) / P(k) = (mean + excess k) / ((1 + excess) (k + 1)). The excess is the
variance-to-mean ratio minus 1: negative for a binomial, 0 for a Poisson and positive for a negative binomial count.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxinv.inventory.demand.gamma_quantiles import compute_gamma_quantiles
from jaxinv.inventory.demand.quantiles import Probability, round_sum

_MIN_EXPANSION_VARIANCE = 25
_MAX_EXPANSION_SKEWNESS = 0.2
_MAX_SUMMED_COUNT = 300
_LAST_HEAD_COUNT = 16  # the last that is summed if the distribution extends beyond `_MAX_SUMMED_COUNT`
_MIN_LOG_MASS = -75  # of a count of 0, from which float32 can still start the recurrence
_NEGLIGIBLE_MASS = 1e-13


class _Count(NamedTuple):
    """A distribution of the family."""

    mean: Array
    excess: Array

    @property
    def variance(self) -> Array:
        return self.mean * (1 + self.excess)

    @property
    def skewness(self) -> Array:
        return (1 + 2 * self.excess) * lax.rsqrt(self.variance)

    @property
    def is_nearly_normal(self) -> Array:
        return (self.variance >= _MIN_EXPANSION_VARIANCE) & (self.skewness <= _MAX_EXPANSION_SKEWNESS)

    @property
    def log_zero_mass(self) -> Array:
        return -self.mean * jnp.where(self.excess == 0, 1, jnp.log1p(self.excess) / self.excess)

    def compute_ratio(self, count: Array) -> Array:
        """Return P(`count` + 1) / P(`count`)."""
        return (self.mean + self.excess * count) / ((1 + self.excess) * (count + 1))


class _Tails(NamedTuple):
    """The state of a search that moves inwards from both ends of the support."""

    step: Array
    lower_mass: Array
    lower_tail: Array  # P(count <= step)
    upper_mass: Array
    upper_tail: Array  # P(count > last count - step)
    distances: Array  # of each quantile from its end


@jax.jit
def compute_poisson_quantiles(mean: Array, probability: Probability) -> Array:
    """Return the smallest counts at which the CDF reaches `probability`."""
    return _compute_quantiles(_Count(mean, jnp.zeros(())), probability)


@jax.jit
def compute_binomial_quantiles(trials: Array, success_probability: Array, probability: Probability) -> Array:
    """Return the smallest counts at which the CDF reaches `probability`. It counts the rarer outcome."""
    counts_failures = success_probability > 0.5
    rare_probability = jnp.minimum(success_probability, 1 - success_probability)
    rare_counts = _compute_quantiles(
        _Count(trials * rare_probability, -rare_probability),
        probability._replace(is_upper=probability.is_upper ^ counts_failures),
    )
    return jnp.clip(jnp.where(counts_failures, trials - rare_counts, rare_counts), 0, trials)


@jax.jit
def compute_negative_binomial_quantiles(mean: Array, std: Array, probability: Probability) -> Array:
    """Return the smallest counts at which the CDF reaches `probability`."""
    distribution = _Count(mean, std**2 / mean - 1)
    upper_bound = mean + 7 * std + 24 * distribution.excess
    is_summable = (upper_bound < _MAX_SUMMED_COUNT) & (distribution.log_zero_mass > _MIN_LOG_MASS)
    has_long_tail = ~is_summable & ~distribution.is_nearly_normal
    counts = _compute_quantiles(distribution, probability, has_long_tail)

    def extend_tail() -> Array:
        tail_counts = _approximate_long_tail(distribution, probability, has_long_tail)
        return jnp.where(counts > _LAST_HEAD_COUNT, jnp.maximum(tail_counts, counts), counts)

    return lax.cond(has_long_tail, extend_tail, lambda: counts)


def _compute_quantiles(distribution: _Count, probability: Probability, has_long_tail: ArrayLike = False) -> Array:
    """If `has_long_tail`, every quantile above `_LAST_HEAD_COUNT` is returned as the next count."""
    max_count = jnp.where(has_long_tail, _LAST_HEAD_COUNT, _MAX_SUMMED_COUNT)
    return jnp.where(
        distribution.is_nearly_normal,
        _expand_quantiles(distribution, probability),
        _sum_masses(distribution, probability, jnp.where(distribution.is_nearly_normal, 0, max_count), has_long_tail),
    )


def _sum_masses(distribution: _Count, probability: Probability, max_count: Array, has_long_tail: ArrayLike) -> Array:
    """Sum each tail from its own end, so that it has a small relative error."""

    def has_next_count(state: tuple[Array, Array, Array]) -> Array:
        count, mass, _ = state
        is_significant = mass * distribution.compute_ratio(count) > _NEGLIGIBLE_MASS
        return (count < max_count) & (is_significant | (count + 1 < distribution.mean))

    def add_next_count(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, total = state
        mass *= distribution.compute_ratio(count)
        return count + 1, mass, total + mass

    zero = jnp.zeros(())
    zero_mass = jnp.exp(distribution.log_zero_mass)
    last_count, last_mass, positive_mass = lax.while_loop(has_next_count, add_next_count, (zero, zero_mass, zero))
    remainder = jnp.where(has_long_tail, -jnp.expm1(distribution.log_zero_mass) - positive_mass, 0)
    targets = probability.tail * (zero_mass + positive_mass + remainder)  # cancels the rounding error of `zero_mass`

    def move_inwards(tails: _Tails) -> _Tails:
        lower_mass = tails.lower_mass * distribution.compute_ratio(tails.step)
        return _Tails(
            step=tails.step + 1,
            lower_mass=lower_mass,
            lower_tail=tails.lower_tail + lower_mass,
            upper_mass=tails.upper_mass / distribution.compute_ratio(last_count - tails.step - 1),
            upper_tail=tails.upper_tail + tails.upper_mass,
            distances=tails.distances + (jnp.where(probability.is_upper, tails.upper_tail, tails.lower_tail) < targets),
        )

    start = _Tails(zero, zero_mass, zero_mass, last_mass, remainder, jnp.zeros_like(targets))
    distances = lax.while_loop(lambda tails: tails.step <= last_count, move_inwards, start).distances
    return jnp.where(probability.is_upper, last_count + 1 - distances, distances)


def _expand_quantiles(distribution: _Count, probability: Probability) -> Array:
    """Use the Cornish-Fisher expansion to the fifth cumulant, with Sheppard's corrections for rounding."""
    mean, excess = distribution
    variance = distribution.variance - 1 / 12
    std = jnp.sqrt(variance)
    third_cumulant = distribution.variance * (1 + 2 * excess)
    skewness = third_cumulant / variance / std
    kurtosis = (distribution.variance * (1 + 6 * excess * (1 + excess)) + 1 / 120) / variance**2
    fifth = skewness * (1 + 12 * excess * (1 + excess)) / variance
    z = probability.compute_normal_quantiles()
    scores = (
        z
        + skewness * (z**2 - 1) / 6
        + kurtosis * z * (z**2 - 3) / 24
        - skewness**2 * z * (2 * z**2 - 5) / 36
        + fifth * (z**4 - 6 * z**2 + 3) / 120
        - skewness * kurtosis * (z**4 - 5 * z**2 + 2) / 24
        + skewness**3 * (12 * z**4 - 53 * z**2 + 17) / 324
    )
    return jnp.maximum(round_sum(mean, std * scores), 0)


def _approximate_long_tail(distribution: _Count, probability: Probability, is_needed: Array) -> Array:
    """Use Wise's (1950) expansion of the incomplete beta function around a gamma distribution."""
    shape = distribution.mean / distribution.excess
    rate = jnp.log1p(1 / distribution.excess)
    gamma_quantiles = shape * compute_gamma_quantiles(shape, probability, is_needed)
    correction = (shape - 1) * rate * ((shape + 1 + gamma_quantiles) / (24 * gamma_quantiles) - rate**2 / 720)
    return jnp.ceil(gamma_quantiles / rate + correction - (shape + 1) / 2)
