"""Independent demand from a continuous distribution. If orders are integers, it is rounded and sampled as a count."""

from abc import abstractmethod
from functools import partial
from math import ceil, floor
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import derived, parameter, require, streams
from jaxinv.core.arrays import EPSILON, get_array_module, is_traced
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory import normal_loss
from jaxinv.inventory.demand.discrete import (
    MAX_MEAN,
    MAX_STD,
    DiscreteDemand,
    is_dispersion_allowed,
    validate_dispersion,
)
from jaxinv.inventory.demand.gamma_quantiles import compute_gamma_quantiles, round_gamma_quantiles
from jaxinv.inventory.demand.quantiles import Probability, round_sum
from jaxinv.inventory.interpolation import interpolate_table

_TAIL_PROBABILITY = 1e-14  # that is truncated at each end
_MAX_UNIFORM_WIDTH = 10 * MAX_STD
# The gamma quantile table covers the range of normals that 24 random bits produce.
_MAX_NORMAL = 5.5
_KNOT_COUNT = 1024
_DESCENDING_KNOTS = np.linspace(_MAX_NORMAL, -_MAX_NORMAL, _KNOT_COUNT)


class ContinuousDemand(DiscreteDemand):
    """A continuous distribution, sampled as an increasing function of a standard normal."""

    is_always_integer = False

    @abstractmethod
    def transform_normals(self, normals: Array) -> Array:
        """Return the unrounded quantiles F^-1(Phi(`normals`))."""

    @abstractmethod
    def compute_cdf(self, quantities: np.ndarray) -> np.ndarray:
        """Return P(demand <= quantity) for each of `quantities`."""

    @abstractmethod
    def get_support(self) -> tuple[float, float]:
        """Return the bounds outside which demand has negligible probability."""

    @abstractmethod
    def compute_unrounded_moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation before rounding."""

    @override
    def prepare(self) -> Self:
        return super().prepare() if self.is_integer else self

    @property
    @override
    def needs_table(self) -> bool:
        return self.is_integer and self.thresholds is None

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return (
            super().draw(key, periods)
            if self.is_integer
            else self.transform_normals(streams.sample_normal(key, (periods,)))
        )

    @override
    def from_normals(self, normals: Array) -> Array:
        return super().from_normals(normals) if self.is_integer else self.transform_normals(normals)

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        return self._compute_rounded_pmf(1.0)

    @override
    def compute_pmf_on_grid(self, step: float) -> tuple[int, np.ndarray]:
        return super().compute_pmf_on_grid(step) if self.is_integer else self._compute_rounded_pmf(step)

    @override
    def moments(self) -> tuple[float, float]:
        # The moments of a traced model only size ranges, so they ignore rounding.
        if not self.is_integer or is_traced(self):
            return self.compute_unrounded_moments()
        min_demand, pmf = self.masses()
        offsets = np.arange(len(pmf))
        mean_offset = pmf @ offsets
        return min_demand + mean_offset, np.sqrt(pmf @ (offsets - mean_offset) ** 2)

    def _compute_rounded_pmf(self, step: float) -> tuple[int, np.ndarray]:
        low, high = self.get_support()
        multiples = np.arange(floor(low / step), ceil(high / step) + 1)
        return int(multiples[0]), np.diff(self.compute_cdf((multiples[:-1] + 0.5) * step), prepend=0, append=1)


@serializable("normal")
class Normal(ContinuousDemand):
    """Independent normal demand, clipped at 0."""

    mean: float = parameter(5.0, "The mean, before clipping.", ge=0, le=MAX_MEAN)
    deviation: float = parameter(2.0, "The standard deviation, before clipping.", ge=0, le=MAX_STD)
    cut: bool = parameter(
        True, "Whether negative values are clipped to 0. If not they are returns, which need a `network` with backlog."
    )

    @property
    @override
    def has_returns(self) -> bool:
        return not self.cut

    @override
    def transform_normals(self, normals: Array) -> Array:
        demand = self.mean + self.deviation * normals
        return jnp.maximum(demand, 0) if self.cut else demand

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        demand = round_sum(self.mean, (self.deviation + EPSILON) * probability.compute_normal_quantiles())
        return jnp.maximum(demand, 0) if self.cut else demand

    @override
    def compute_cdf(self, quantities: np.ndarray) -> np.ndarray:
        return scipy.special.ndtr((quantities - self.mean) / (self.deviation + EPSILON))

    @override
    def get_support(self) -> tuple[float, float]:
        radius = -scipy.special.ndtri(_TAIL_PROBABILITY) * self.deviation
        low = max(self.mean - radius, 0) if self.cut else self.mean - radius
        return low, self.mean + radius

    @override
    def compute_unrounded_moments(self) -> tuple[float, float]:
        """With z = mean / std, clipping adds L(z) std to the mean, and scales the variance by Phi(z) - L (z + L)."""
        if not self.cut:
            return self.mean, self.deviation
        z = get_array_module(self).minimum(self.mean / (self.deviation + 1e-9), 8)
        loss = normal_loss.compute_loss(z)
        variance_ratio = normal_loss.compute_cdf(z) - loss * (z + loss)
        return self.mean + self.deviation * loss, self.deviation * variance_ratio**0.5


@serializable("gamma")
class Gamma(ContinuousDemand):
    """Independent gamma demand."""

    mean: float = parameter(4.0, "The mean demand per period, before any rounding.", gt=0, le=MAX_MEAN)
    deviation: float = parameter(2.0, "The standard deviation.", gt=0, le=MAX_STD)

    quantiles: Array | np.ndarray | None = derived()  # divided by the mean, at evenly spaced normals

    @override
    def check(self) -> None:
        validate_dispersion(self.mean, self.deviation)

    @override
    def satisfies_constraints(self) -> ArrayLike:
        return is_dispersion_allowed(self.mean, self.deviation)

    @property
    def shape(self) -> float:
        """The shape parameter, (mean / deviation)^2."""
        return (self.mean / self.deviation) ** 2

    @override
    def prepare(self) -> Self:
        if self.is_integer or is_traced(self):
            return super().prepare()
        return replace_unvalidated(self, quantiles=_build_gamma_table(self.shape))

    @override
    def add_parameter_hint(self, reference: Self) -> Self:
        if self.is_integer or self.quantiles is not None or reference.quantiles is None:
            return super().add_parameter_hint(reference)
        is_cached = replace_unvalidated(self, reference_model=reference).matches_reference
        return replace_unvalidated(self, quantiles=self._fetch_table(is_cached, reference.quantiles))

    @override
    def transform_normals(self, normals: Array) -> Array:
        # Interpolate in a table, because JAX has only a rejection sampler and no gamma quantile function.
        if self.quantiles is None:
            table = self._fetch_table(False, np.zeros(_KNOT_COUNT))
        else:
            table = jnp.asarray(self.quantiles)
        knots_per_unit = (_KNOT_COUNT - 1) / (2 * _MAX_NORMAL)
        coordinate = (jnp.clip(normals, -_MAX_NORMAL, _MAX_NORMAL) + _MAX_NORMAL) * knots_per_unit
        return self.mean * interpolate_table(table, coordinate)

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        return round_gamma_quantiles(self.mean, self.deviation, probability)

    @override
    def compute_cdf(self, quantities: np.ndarray) -> np.ndarray:
        return scipy.special.gammainc(self.shape, quantities * self.shape / self.mean)

    @override
    def get_support(self) -> tuple[float, float]:
        scale = self.mean / self.shape
        low = scale * scipy.special.gammaincinv(self.shape, _TAIL_PROBABILITY)
        high = scale * scipy.special.gammainccinv(self.shape, _TAIL_PROBABILITY)
        return low, high

    @override
    def compute_unrounded_moments(self) -> tuple[float, float]:
        return self.mean, self.deviation

    def _fetch_table(self, is_cached: ArrayLike, cached_table: ArrayLike) -> Array:
        """Invalid parameters give NaN, which fails the run."""
        shape = jnp.where(self.has_valid_parameters(), self.shape, jnp.nan)
        return _fetch_gamma_quantiles(shape, is_cached, cached_table)


def _build_gamma_table(shape: ArrayLike) -> np.ndarray:
    shapes = np.asarray(shape, float)[..., None]
    return scipy.special.gammainccinv(shapes, scipy.special.ndtr(_DESCENDING_KNOTS)) / shapes


@jax.custom_jvp
def _fetch_gamma_quantiles(shape: Array, is_cached: ArrayLike, cached_table: ArrayLike) -> Array:
    """Return the quantile table for a traced `shape`: `cached_table` if `is_cached`, or else a computed one."""
    knots = Probability(jnp.asarray(scipy.special.ndtr(-abs(_DESCENDING_KNOTS))), jnp.asarray(_DESCENDING_KNOTS < 0))
    compute_table = jnp.vectorize(partial(compute_gamma_quantiles, probability=knots), signature="()->(knot)")
    return lax.cond(is_cached, lambda _: jnp.asarray(cached_table, float), compute_table, shape)


@_fetch_gamma_quantiles.defjvp
def _differentiate_gamma_quantiles(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    table = _fetch_gamma_quantiles(*primals)
    shape = jnp.broadcast_to(jnp.expand_dims(primals[0], -1), table.shape)
    shape_tangent = jnp.broadcast_to(jnp.expand_dims(tangents[0], -1), table.shape)
    return table, shape_tangent * (lax.random_gamma_grad(shape, shape * table) - table) / shape


@serializable("uniform")
class Uniform(ContinuousDemand):
    """Independent uniform demand. If orders are integers, each integer from `low` to `high` is equally likely."""

    low: float = parameter(0.0, "The minimum demand.", ge=0, le=MAX_MEAN)
    high: float = parameter(10.0, "The maximum demand.", ge=0, le=MAX_MEAN)

    @override
    def check(self) -> None:
        actual = f"got low={self.low}, high={self.high}"
        require(self.low <= self.high, "high", f"must be at least low; {actual}")
        require(
            self.high - self.low <= _MAX_UNIFORM_WIDTH,
            "high",
            f"must be at most {_MAX_UNIFORM_WIDTH:,.0f} above low; {actual}",
        )

    @override
    def satisfies_constraints(self) -> ArrayLike:
        return (self.low <= self.high) & (self.high - self.low <= _MAX_UNIFORM_WIDTH)

    @override
    def transform_normals(self, normals: Array) -> Array:
        return self.low + (self.high - self.low) * ndtr(normals)

    @override
    def compute_cdf(self, quantities: np.ndarray) -> np.ndarray:
        return np.clip((quantities - self.low) / (self.high - self.low + EPSILON), 0, 1)

    @override
    def get_support(self) -> tuple[float, float]:
        return self.low, self.high

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        min_demand = ceil(self.low)
        value_count = floor(self.high) - min_demand + 1
        return (min_demand, np.full(value_count, 1 / value_count)) if value_count else super().masses()

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        low = jnp.ceil(self.low)
        high = jnp.floor(self.high)
        distances = jnp.floor(probability.tail * (high - low + 1))
        fractions = jnp.where(probability.is_upper, 1 - probability.tail, probability.tail)
        rounded = round_sum(self.low, (self.high - self.low) * fractions)  # for a range that contains no integer
        return jnp.where(low > high, rounded, jnp.where(probability.is_upper, high - distances, low + distances))

    @override
    def compute_unrounded_moments(self) -> tuple[float, float]:
        return (self.low + self.high) / 2, (self.high - self.low) / 12**0.5
