"""The count distributions: Poisson, geometric, negative binomial, binomial and tabulated demand."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import parameter, require
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand import count_quantiles
from jaxinv.inventory.demand.discrete import (
    MAX_MEAN,
    MAX_STD,
    DiscreteDemand,
    is_dispersion_allowed,
    validate_dispersion,
)
from jaxinv.inventory.demand.quantiles import Probability

_MAX_VALUE_RANGE = 10**6  # which limits the size of the CDF table
_PROBABILITY_TOLERANCE = 1e-6


def validate_probabilities(probabilities: tuple[float, ...], name: str) -> None:
    """Raise a `ParameterError` that names the parameter `name` unless `probabilities` sum to 1."""
    total = sum(probabilities)
    require(abs(total - 1) <= _PROBABILITY_TOLERANCE, name, f"must sum to 1; got a sum of {total:.9g}")


def compute_pmf_from_ratios(ratios: np.ndarray) -> np.ndarray:
    """Return the probabilities P with P(k + 1) / P(k) = `ratios[k]`."""
    log_weights = np.concatenate([[0], np.cumsum(np.log(ratios))])
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


@serializable("poisson")
class Poisson(DiscreteDemand):
    """Independent Poisson demand."""

    mean: float = parameter(5.0, "The mean demand per period.", gt=0, le=MAX_MEAN)

    @override
    def moments(self) -> tuple[float, float]:
        return self.mean, self.mean**0.5

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        radius = 8 * np.sqrt(self.mean) + 16
        min_demand = int(max(0, self.mean - radius))
        return min_demand, compute_pmf_from_ratios(self.mean / np.arange(min_demand + 1, self.mean + radius))

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        return count_quantiles.compute_poisson_quantiles(self.mean, probability)


@serializable("geometric")
class Geometric(DiscreteDemand):
    """Independent geometric demand on 0, 1, 2, ..."""

    mean: float = parameter(5.0, "The mean demand per period.", gt=0, le=1e5)

    @override
    def moments(self) -> tuple[float, float]:
        return self.mean, (self.mean * (self.mean + 1)) ** 0.5

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        return 0, compute_pmf_from_ratios(np.full(int(32 * (self.mean + 1)), self.mean / (1 + self.mean)))

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        return jnp.floor(-probability.compute_log_survival() / jnp.log1p(1 / self.mean))


@serializable("negative_binomial")
class NegativeBinomial(DiscreteDemand):
    """Independent negative binomial demand, which has a higher variance than Poisson demand."""

    mean: float = parameter(5.0, "The mean demand per period.", gt=0, le=MAX_MEAN)
    deviation: float = parameter(4.0, "The standard deviation, above the square root of the mean.", gt=0, le=MAX_STD)

    @override
    def check(self) -> None:
        require(
            self.deviation**2 > self.mean,
            "deviation",
            'must exceed the square root of mean (use kind="poisson" if they are equal); '
            f"got deviation={self.deviation}, mean={self.mean}",
        )
        validate_dispersion(self.mean, self.deviation)

    @override
    def satisfies_constraints(self) -> ArrayLike:
        return (self.deviation**2 > self.mean) & is_dispersion_allowed(self.mean, self.deviation)

    @override
    def moments(self) -> tuple[float, float]:
        return self.mean, self.deviation

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        dispersion = self.deviation**2 / self.mean
        min_demand = int(max(0, self.mean - 8 * self.deviation))
        counts = np.arange(min_demand, self.mean + 8 * self.deviation + 32 * dispersion)
        ratios = (counts + self.mean / (dispersion - 1)) / (counts + 1) * (1 - 1 / dispersion)
        return min_demand, compute_pmf_from_ratios(ratios)

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        return count_quantiles.compute_negative_binomial_quantiles(self.mean, self.deviation, probability)


@serializable("binomial")
class Binomial(DiscreteDemand):
    """Independent binomial demand, which has a lower variance than Poisson demand."""

    trials: int = parameter(10, "The largest possible demand.", ge=0, le=MAX_MEAN)
    probability: float = parameter(0.5, "The probability that a trial adds one unit of demand.", ge=0, le=1)

    @override
    def satisfies_constraints(self) -> ArrayLike:
        return self.trials == jnp.floor(self.trials)

    @override
    def moments(self) -> tuple[float, float]:
        mean = self.trials * self.probability
        return mean, (mean * (1 - self.probability)) ** 0.5

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        mean, std = self.moments()
        if not std:
            return round(mean), np.ones(1)
        radius = 8 * std + 16
        min_demand = int(max(0, mean - radius))
        counts = np.arange(min_demand, min(self.trials, mean + radius))
        odds = self.probability / (1 - self.probability)
        return min_demand, compute_pmf_from_ratios(odds * (self.trials - counts) / (counts + 1))

    @override
    def compute_quantiles(self, probability: Probability) -> Array:
        return count_quantiles.compute_binomial_quantiles(self.trials, self.probability, probability)


@serializable("discrete")
class Tabulated(DiscreteDemand):
    """Independent demand that takes each of `values` with its probability."""

    values: tuple[int, ...] = parameter((), "Required: the possible demands.", static=True, ge=0, le=MAX_MEAN)
    probabilities: tuple[float, ...] = parameter((), "Required: the probability of each value.", static=True, ge=0)

    @override
    def check(self) -> None:
        require(len(self.values) > 0, "values", "is empty; list the possible demands")
        message = f"must have {len(self.values)} entries, like values; got {len(self.probabilities)}"
        require(len(self.probabilities) == len(self.values), "probabilities", message)
        validate_probabilities(self.probabilities, "probabilities")
        message = f"must span at most {_MAX_VALUE_RANGE:,}; got {min(self.values):,} to {max(self.values):,}"
        require(max(self.values) - min(self.values) <= _MAX_VALUE_RANGE, "values", message)

    @override
    def moments(self) -> tuple[float, float]:
        mean = np.average(self.values, weights=self.probabilities)
        return mean, np.average((np.array(self.values) - mean) ** 2, weights=self.probabilities) ** 0.5

    @override
    def masses(self) -> tuple[int, np.ndarray]:
        min_demand = min(self.values)
        pmf = np.bincount(np.subtract(self.values, min_demand), self.probabilities)
        return min_demand, pmf / pmf.sum()
