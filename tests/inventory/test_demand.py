import jax
import numpy as np
import pytest
from scipy import stats

from jaxinv.inventory.counts import Geometric, NegativeBinomial, Poisson
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.base import sample_demand_paths
from tests.support import P1, run_sweep


def simulate_ar_garch(normals, previous=50.0, shock=10.0, variance=400.0):
    demands = []
    for normal in normals:
        variance = 70 + 0.1 * shock**2 + 0.8 * variance
        shock = normal * np.sqrt(variance)
        previous = np.maximum(0, np.round(2 + 0.8 * previous + shock))
        demands.append(previous)
    return np.array(demands), shock, variance


def test_ar_garch_matches_reference_recursion(float64):
    model = ArGarch()
    key = jax.random.key(3)
    demands = model.simulate_demands(model.start(), model.get_initial_demand(), model.draw(key, 200), 200)
    latent = model.start()
    previous = model.get_initial_demand()
    for draw in model.draw(key, 200):
        latent, previous = model.step(latent, previous, draw)
    expected, *volatility = simulate_ar_garch(np.asarray(model.draw(key, 200)))
    assert (expected == 0).sum() > 10
    np.testing.assert_array_equal(demands, expected)
    np.testing.assert_allclose(latent, volatility)


def test_clipping_triples_mean_demand_of_p1():
    demands = run_sweep(P1, periods=60, warmup=12, replications=20_000).runs["demand"] / 48
    reference_mean = simulate_ar_garch(np.random.default_rng(0).normal(size=(60, 100_000)))[0][12:].mean()
    assert demands.mean() == pytest.approx(reference_mean, abs=4 * demands.sem())
    assert reference_mean == pytest.approx(30.3, abs=0.2)


@pytest.mark.parametrize(
    ("model", "distribution"),
    [(Poisson(mean=mean), stats.poisson(mean)) for mean in (0.01, 5, 70, 1e4, 1e7)]
    + [
        (NegativeBinomial(mean=mean, deviation=(mean / p) ** 0.5), stats.nbinom(mean * p / (1 - p), p))
        for mean, p in ((0.4, 0.1), (900, 0.5))
    ]
    + [(Geometric(mean=mean), stats.geom(1 / (1 + mean), loc=-1)) for mean in (0.3, 5, 1e4)],
)
def test_count_samples_match_scipy_distribution(model, distribution):
    draws = np.asarray(sample_demand_paths(model.prepare(), 2048, 128)).ravel()
    edges = np.unique(distribution.ppf(np.linspace(0.001, 0.999, 40)))
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(draws)
    assert stats.chisquare(observed, expected).pvalue > 0.001
    assert model.moments() == pytest.approx((distribution.mean(), distribution.std()), rel=1e-6)


def test_forecast_is_mean_of_clipped_demand():
    rng = np.random.default_rng(1)
    _, shock, variance = simulate_ar_garch(rng.normal(size=(100, 200_000)))
    expected = [
        simulate_ar_garch(rng.normal(size=(12, 200_000)), previous, shock, variance)[0].mean(1)
        for previous in (0.0, 120.0)
    ]
    np.testing.assert_allclose(ArGarch().forecast(np.array([0.0, 120.0]), 12), expected, rtol=0.03)
    np.testing.assert_allclose(ArGarch().forecast_unclipped(np.array([60.0]), 2), [[50, 42]])


def test_overriding_draw_disables_inherited_from_normals():
    class ScaledArGarch(ArGarch):
        def draw(self, key, periods):
            return 10 * super().draw(key, periods)

    assert (ArGarch().supports_normals, Poisson().supports_normals, ScaledArGarch().supports_normals) == (
        True,
        True,
        False,
    )
