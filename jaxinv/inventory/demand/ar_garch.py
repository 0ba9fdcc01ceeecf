"""Autoregressive demand with conditionally heteroscedastic shocks."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from typing_extensions import override

from jaxinv.core import parameter, require, streams
from jaxinv.core.gradients import forbid_gradient
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import Demand

_ANTITHETIC_PAIR_COUNT = 2048
_BURN_IN_PERIODS = 32
_ROUNDING_MESSAGE = 'orders = "whole" rounds demand, which has no gradient; set orders = "continuous"'


@serializable("ar_garch.state")
class Volatility(NamedTuple):
    """The latent state of AR(1)/GARCH(1,1): the last shock and its variance."""

    shock: Array
    variance: Array


@serializable("ar_garch")
class ArGarch(Demand):
    """AR(1) demand with GARCH(1,1) shocks, rounded and clipped at zero.

    variance = nu0 + nu1 shock^2 + nu2 variance
    shock = sqrt(variance) N(0, 1)
    demand = max(0, round(a0 + a1 previous + shock))
    """

    intercept: float = parameter(2.0, "a0, the constant of the AR(1) recursion.")
    correlation: float = parameter(0.8, "a1, the weight of the previous demand.", gt=-1, lt=1)
    variance_offset: float = parameter(70.0, "nu0, the constant of the variance recursion.", ge=0)
    shock_weight: float = parameter(0.1, "nu1, the weight of the last squared shock.", ge=0, lt=1)
    variance_weight: float = parameter(0.8, "nu2, the weight of the last variance.", ge=0, lt=1)
    initial_demand: float = parameter(50.0, "The demand before the first period.", ge=0)
    initial_shock: float = parameter(10.0, "The shock before the first period.")
    initial_variance: float = parameter(400.0, "The variance before the first period.", ge=0)

    @override
    def check(self) -> None:
        require(
            self.shock_weight + self.variance_weight < 1,
            "variance_weight",
            "shock_weight + variance_weight must be below 1, or the variance diverges; "
            f"got shock_weight={self.shock_weight}, variance_weight={self.variance_weight}",
        )

    @override
    def start(self) -> Volatility:
        return Volatility(jnp.asarray(self.initial_shock, float), jnp.asarray(self.initial_variance, float))

    @override
    def get_initial_demand(self) -> Array:
        return jnp.asarray(self.initial_demand, float)

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return streams.sample_normal(key, (periods,))

    @override
    def step(self, latent: Volatility, previous: Array, draw: Array) -> tuple[Volatility, Array]:
        variance = self.compute_next_variance(latent)
        shock = draw * jnp.sqrt(variance)
        demand = self.intercept + self.correlation * previous + shock
        if self.is_integer:
            demand = jnp.round(forbid_gradient(demand, _ROUNDING_MESSAGE))
        return Volatility(shock, variance), jnp.maximum(0, demand)

    @override
    def from_normals(self, normals: Array) -> Array:
        return normals

    @override
    def follow(self, latent: Volatility, previous: Array, demand: Array) -> Volatility:
        # A demand of 0 is only an upper bound on the shock, so take the feasible shock that is closest to 0.
        shock = demand - self.intercept - self.correlation * previous
        return Volatility(jnp.where(demand > 0, shock, jnp.minimum(shock, 0)), self.compute_next_variance(latent))

    @override
    def get_latent_features(self, latent: Volatility) -> list[Array]:
        return [jnp.sqrt(self.compute_next_variance(latent))]

    def compute_next_variance(self, latent: Volatility) -> Array:
        """Return the variance of the next shock."""
        return self.variance_offset + self.shock_weight * latent.shock**2 + self.variance_weight * latent.variance

    @override
    def forecast(self, previous: np.ndarray, periods: int) -> np.ndarray:
        """Average the clipped demand over sample paths whose latent volatility has its stationary distribution."""
        return np.asarray(_estimate_mean_demand(self, jnp.asarray(previous, float), periods))

    def forecast_unclipped(self, previous: np.ndarray, periods: int) -> np.ndarray:
        """Return the `forecast` of the linear AR recursion, which ignores that demand is clipped at zero."""
        mean = self.intercept / (1 - self.correlation)
        return np.maximum(0, mean + np.outer(previous - mean, self.correlation ** np.arange(1, periods + 1)))


@partial(jax.jit, static_argnames="periods")
def _estimate_mean_demand(model: ArGarch, previous: Array, periods: int) -> Array:
    key = streams.key_for(streams.MODEL_STREAM, 0, 1)
    normals = streams.sample_normal(key, (_BURN_IN_PERIODS + periods, _ANTITHETIC_PAIR_COUNT))
    draws = jnp.concatenate([normals, -normals], 1)  # antithetic, so the linear part has no sampling error
    path_count = 2 * _ANTITHETIC_PAIR_COUNT

    def simulate_period(
        carry: tuple[Volatility, Array], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Volatility, Array], Array]:
        latent, demand = carry
        period, draw = inputs
        latent, demand = model.step(latent, jnp.where(period <= _BURN_IN_PERIODS, previous[:, None], demand), draw)
        return (latent, demand), demand.mean(1)

    latent = jax.tree.map(lambda value: jnp.full(path_count, value), model.start())
    carry = latent, jnp.zeros((len(previous), path_count))
    _, means = lax.scan(simulate_period, carry, (jnp.arange(len(draws)), draws))
    return means[_BURN_IN_PERIODS:].T
