import numpy as np
import pytest

import jaxinv
from jaxinv.core import prepared
from jaxinv.inventory.demand.base import sample_demand_paths
from jaxinv.replenishment.garch import fit_gaussian_garch
from jaxinv.spec.spec import load_spec
from tests.support import make_history


def simulate_clipped_garch(correlation, offset, periods, seed):
    shock = 10
    variance = 400
    demands = [50]
    for normal in np.random.default_rng(seed).normal(size=periods):
        variance = offset + 0.1 * shock**2 + 0.8 * variance
        shock = normal * variance**0.5
        demands.append(max(0, round(2 + correlation * demands[-1] + shock)))
    return demands


@pytest.mark.slow
@pytest.mark.parametrize(
    ("correlation", "offset"),
    [(0.8, 70), (0, 70), (-0.8, 70), (0.8, 40), (0.8, 10)],
    ids=["P1", "P2", "P3", "P4", "P5"],
)
def test_fit_recovers_garch_parameters_from_clipped_demand(correlation, offset):
    demands = simulate_clipped_garch(correlation, offset, 32_000, offset)
    assert np.mean(np.equal(demands, 0)) > 0.15
    demand = jaxinv.fit(make_history(x=demands)).spec["problem"][0]["demand"]
    assert demand["kind"] == "ar_garch"
    assert demand["intercept"] == pytest.approx(2, abs=0.5)
    assert demand["correlation"] == pytest.approx(correlation, abs=0.03)
    assert (demand["shock_weight"], demand["variance_weight"]) == pytest.approx((0.1, 0.8), abs=0.03)
    assert demand["variance_offset"] == pytest.approx(offset, rel=0.2)


@pytest.mark.slow
def test_fit_selects_each_items_model_and_spec_runs():
    rng = np.random.default_rng(1)
    series = {
        "poisson": rng.poisson(4, 300),
        "negative_binomial": rng.negative_binomial(0.5, 0.1, 300),
        "ar_garch": simulate_clipped_garch(0.8, 70, 2000, 0),
        "bootstrap": np.arange(30) ** 2,
    }
    spec, items = jaxinv.fit(make_history(**series, zeros=[0] * 50, short=[1, 2]), setup_cost=5)
    assert items["model"][:4].tolist() == list(series)
    assert [note[:9] for note in items["note"][3:]] == ["no model ", "all zero", "too short"]
    assert len(load_spec(spec).policy_grids) == 5
    demand = jaxinv.run(spec | {"policy": {"kind": "base_stock", "level": 9}}).summary["demand"] / 100
    np.testing.assert_allclose(demand, items["mean"][:4], rtol=0.07)


@pytest.mark.parametrize("is_dated", [True, False])
def test_weekly_season_is_resampled_by_phase(is_dated):
    """The autocorrelations at lags 1 to 5 are too small for the Ljung-Box test to detect this season."""
    rng = np.random.default_rng(0)
    means = np.array([10, 10, 10, 10, 10, 10, 15])
    history = make_history(weekly=rng.poisson(np.tile(means, 40)), plain=rng.poisson(2, 50))
    if is_dated:
        history["period"] = np.datetime64("2024-01-01") + history["period"].to_numpy()
    spec, items = jaxinv.fit(history)
    assert (items["model"].tolist(), spec["problem"][0]["demand"]["season"]) == (["bootstrap", "poisson"], 7)
    demand = prepared(jaxinv.make(spec["problem"][0])[1]).demand
    np.testing.assert_allclose(
        np.asarray(sample_demand_paths(demand, 64, 70)).reshape(10, 7, 64).mean((0, 2)), means, rtol=0.12
    )


@pytest.mark.parametrize(
    "expected", [(0.2, 0.6, 0.06, 0.1, 0.8), (0, -0.5, 0.3, 0.3, 0.3)], ids=["persistent", "short_memory"]
)
def test_gaussian_garch_fit_recovers_true_parameters(expected):
    intercept, correlation, variance_offset, shock_weight, variance_weight = expected
    shock = 0
    variance = variance_offset / (1 - shock_weight - variance_weight)
    series = [0]
    for normal in np.random.default_rng(0).normal(size=50_000):
        variance = variance_offset + shock_weight * shock**2 + variance_weight * variance
        shock = normal * variance**0.5
        series.append(intercept + correlation * series[-1] + shock)
    np.testing.assert_allclose(fit_gaussian_garch(np.array(series)), expected, atol=0.025)


@pytest.mark.filterwarnings("error")
def test_gaussian_garch_fit_handles_zero_residuals():
    assert fit_gaussian_garch(np.tile([0.0, 2.0], 40))[:2] == pytest.approx([2, -1], abs=1e-3)
