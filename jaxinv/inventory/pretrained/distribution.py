"""The distribution of single-item problems that `pretrained` is trained on."""

from math import ceil, exp, log
from typing import TypeVar

import numpy as np
from typing_extensions import override

from jaxinv.core import parameter
from jaxinv.inventory.counts import Binomial, NegativeBinomial, Poisson
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.continuous import Gamma, Normal, Uniform
from jaxinv.inventory.demand.periodic import Periodic
from jaxinv.inventory.single_item.generalist.item import MAX_LEAD_TIME, MAX_PHASE_COUNT
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.learning.family.base import ProblemDistribution

ValueT = TypeVar("ValueT")
Mixture = dict[tuple[float, float], float]  # the probability of each log-uniform range

# The range of the instances. Costs are in units of the holding cost.
MIN_MEAN = 0.1
MAX_VARIATION = 3.2  # the standard deviation over the mean
MAX_PEAK_RATIO = 5  # the highest mean of a cycle over its overall mean
SHORTAGE_COST_RANGE = 1, 200
SETUP_COST_RANGE = 0, 500  # divided by the mean demand

_MAX_STD = 300  # which keeps the CDF tables small; the features no longer depend on the scale there
_MEANS: Mixture = {(MIN_MEAN, 2): 0.15, (2, 15): 0.6, (15, 200): 0.18, (200, 5000): 0.07}
_SHORTAGE_COSTS: Mixture = {(SHORTAGE_COST_RANGE[0], 3): 0.1, (3, 100): 0.8, (100, SHORTAGE_COST_RANGE[1]): 0.1}
_SETUP_COSTS: Mixture = {(0.02, 0.5): 0.12, (0.5, 50): 0.73, (50, SETUP_COST_RANGE[1]): 0.15}
_VARIATIONS: Mixture = {(0.01, 0.15): 0.12, (0.15, 1.1): 0.78, (1.1, 3): 0.1}
_PHASE_COUNTS: Mixture = {(1.5, 7.5): 0.88, (7.5, 14): 0.1, (14, MAX_PHASE_COUNT): 0.02}
_DISTRIBUTIONS = {
    "poisson": 0.25,
    "binomial": 0.17,
    "negative_binomial": 0.42,
    "normal": 0.07,
    "gamma": 0.06,
    "uniform": 0.03,
}


class PretrainingDistribution(ProblemDistribution):
    """Single items whose optimal orders depend on more than the position: lost sales, or orders that cross."""

    has_setup_costs: bool = parameter(False, "Whether the items have set-up costs.")

    @override
    def sample_problem(self, generator: np.random.Generator) -> Inventory:
        mean = _sample_mixture(generator, _MEANS)
        variant_share = 0.3 if self.has_setup_costs else 0.5
        demand = (
            _sample_cycle(generator, mean) if generator.random() < variant_share else _sample_demand(generator, mean)
        )
        supply: dict[str, object] = {"unmet": "lost", "lead_time": int(generator.integers(1, MAX_LEAD_TIME + 1))}
        if generator.random() < variant_share:
            has_crossing = generator.random() < 0.5
            unmet = "backlog" if has_crossing and generator.random() < 0.25 else "lost"
            supply = {"unmet": unmet, "lead_time_pmf": _sample_lead_time_pmf(generator), "order_crossing": has_crossing}
        elif generator.random() < 0.25:
            supply["lead_time"] = int(generator.integers(1, 4))
        shortage_cost = _sample_mixture(generator, _SHORTAGE_COSTS)
        setup_cost = self.has_setup_costs * _sample_mixture(generator, _SETUP_COSTS)
        # With a higher set-up cost it is best never to order under lost sales, which needs few examples.
        while 2 * setup_cost > shortage_cost**2 and generator.random() < 0.8:
            setup_cost = _sample_mixture(generator, _SETUP_COSTS)
        return Inventory(
            demand=demand,
            shortage_cost=shortage_cost,
            setup_cost=mean * setup_cost,
            orders="continuous" if generator.random() < 0.05 else "whole",
            **supply,  # type: ignore[arg-type]
        )


def _sample_key(generator: np.random.Generator, probabilities: dict[ValueT, float]) -> ValueT:
    return list(probabilities)[generator.choice(len(probabilities), p=list(probabilities.values()))]


def _sample_log_uniform(generator: np.random.Generator, low: float, high: float) -> float:
    return exp(generator.uniform(log(low), log(high)))


def _sample_mixture(generator: np.random.Generator, mixture: Mixture) -> float:
    return _sample_log_uniform(generator, *_sample_key(generator, mixture))


def _sample_demand(generator: np.random.Generator, mean: float) -> Demand:
    """Return independent demand with about this `mean`."""
    variation = min(_sample_mixture(generator, _VARIATIONS), _MAX_STD / mean)
    kind = _sample_key(generator, _DISTRIBUTIONS)
    if kind == "poisson":
        return Poisson(mean=mean)
    if kind == "binomial":
        trials = ceil(mean / generator.uniform(0.05, 0.8))
        return Binomial(trials=trials, probability=mean / trials)
    if kind == "negative_binomial" or mean < 1:
        return NegativeBinomial(mean=mean, deviation=(mean + (variation * mean) ** 2) ** 0.5)
    if kind == "uniform":
        radius = mean * min(1, variation * 3**0.5)
        return Uniform(low=mean - radius, high=mean + radius)
    return (Normal if kind == "normal" else Gamma)(mean=mean, deviation=variation * mean)


def _sample_cycle(generator: np.random.Generator, mean: float) -> Periodic:
    """Return a cycle of independent, rising or sinusoidal means, whose phases may differ in kind or be closed."""
    phase_count = round(_sample_mixture(generator, _PHASE_COUNTS))
    if generator.random() < 0.3:
        phase_count = int(generator.integers(4, 8))
    noise = generator.uniform(-1, 1, phase_count)
    wave = np.sin(2 * np.pi * np.arange(phase_count) / phase_count + noise[0])
    weights = np.exp(generator.exponential(0.45) % 2 * [noise, noise, np.sort(noise), wave][generator.integers(4)])
    means = mean * weights / weights.mean()
    seeds = generator.integers(2**32, size=phase_count if generator.random() < 0.6 else 1)
    pairs = zip(np.resize(seeds, phase_count), means.tolist(), strict=True)
    phases = [_sample_demand(np.random.default_rng(seed), phase_mean) for seed, phase_mean in pairs]
    if generator.random() < 0.05:
        phases[weights.argmin()] = Binomial(trials=0)
    return Periodic(phases=tuple(phases))


def _sample_lead_time_pmf(generator: np.random.Generator) -> tuple[float, ...]:
    """Return a PMF on a random interval: flat, peaked or only at its two ends, and with more or less noise."""
    shortest, longest = np.sort(generator.choice(MAX_LEAD_TIME + 1, 2, replace=False))
    longest = MAX_LEAD_TIME if generator.random() < 0.25 else longest
    shares = np.linspace(0, 1, longest - shortest + 1)
    peaked = np.exp(-abs(shares - generator.random()) * generator.uniform(1, 6))
    weights = [np.ones_like(shares), peaked, shares % 1 == 0][generator.choice(3, p=[0.35, 0.5, 0.15])]
    weights = weights * generator.gamma(_sample_log_uniform(generator, 1, 100), size=len(shares))
    return (0.0,) * shortest + tuple((weights / weights.sum()).tolist())
