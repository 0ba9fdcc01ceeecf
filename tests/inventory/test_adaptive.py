import jax
import numpy as np
import pytest
from scipy import stats

from jaxinv.inventory import normal_loss
from jaxinv.inventory.adaptive.forecasting import Forecaster
from jaxinv.inventory.demand.context import DemandRecord
from tests.reference.forecasting import generate_forecasts
from tests.support import POISSON, run_sweep

PERIODS = 280
WEEKLY_INDEX = np.array([0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.6])


@jax.jit
def run_forecaster(forecaster, record):
    return forecaster.process_record(forecaster.start(), record)[1]


def compute_forecasts(demands, lead_time=2, in_stock=None, signal=None):
    in_stock = np.isfinite(demands) if in_stock is None else in_stock
    signals = np.zeros((1, 0)) if signal is None else signal[:, None].astype(float)
    record = DemandRecord(
        np.append(0.0, np.nan_to_num(demands[:-1])), np.append(False, in_stock[:-1]), np.ones(1), signals, 0
    )
    with jax.enable_x64():
        forecaster = Forecaster(season=7, horizon=4, signals=signals.shape[1], lead_time=lead_time)
        return jax.device_get(run_forecaster(forecaster, record))


@pytest.mark.parametrize("seed", range(8))
def test_forecasts_match_reference_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    means = 10.0 ** rng.uniform(-1, 7) * np.resize(WEEKLY_INDEX, PERIODS) * np.linspace(1, rng.uniform(0.2, 3), PERIODS)
    demands = np.where(rng.random(PERIODS) < 0.05, np.nan, rng.poisson(means * rng.gamma(4, 0.25, PERIODS)))
    lead_time = seed % 4
    actual = compute_forecasts(demands, lead_time)
    expected_mean, expected_std = np.array([*generate_forecasts(demands, 7, lead_time + 1)]).T
    np.testing.assert_allclose(actual.mean, expected_mean, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(actual.error_stds[20:, 1, 0], expected_std[20:], rtol=1e-6, atol=1e-9)


def test_float32_does_not_affect_later_float64_forecasts():
    means = []
    record = DemandRecord(np.arange(9.0), np.ones(9, bool), np.ones(1), np.zeros((1, 0)), 0)
    for is_double in (False, True):
        with jax.enable_x64(is_double):
            means.append(np.asarray(run_forecaster(Forecaster(), record).mean))
    assert (means[0].dtype, means[1].dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(*means, rtol=1e-4)


def test_censored_sales_do_not_bias_forecast():
    demands = np.random.default_rng(0).poisson(20, PERIODS).astype(float)
    sales = np.minimum(demands, 19)
    assert compute_forecasts(sales, 0, demands < 19).mean[-100:].mean() == pytest.approx(20, rel=0.05)
    assert compute_forecasts(sales, 0).mean[-100:].mean() < 18
    is_closed = np.arange(PERIODS) % 3 == 0
    assert compute_forecasts(demands * ~is_closed, 0, ~is_closed).mean[-100:].mean() == pytest.approx(20, rel=0.05)


def test_one_spike_is_outlier_and_several_are_level_shift():
    demands = np.random.default_rng(0).poisson(np.where(np.arange(PERIODS) < 200, 5, 5000)).astype(float)
    demands[100] = 5000
    means = compute_forecasts(demands, 0).mean
    assert means[101:200].max() < 8
    assert means[202:].min() > 4500
    assert compute_forecasts(demands * (np.arange(PERIODS) >= 200), 0).mean[202:].min() > 4500


def test_forecast_uses_promotion_and_planner_signals():
    rng = np.random.default_rng(0)
    promotion = rng.random(PERIODS) < 0.1
    planner_forecast = rng.uniform(10, 200, PERIODS)
    for signal, means in ((promotion, 20 + 60 * promotion), (planner_forecast, planner_forecast)):
        demands = rng.poisson(means).astype(float)
        error = (compute_forecasts(demands, 0, signal=signal).mean - means)[-100:]
        assert np.sqrt((error**2).mean()) < 0.2 * means.std()


def test_normal_loss_functions_match_scipy():
    z = np.linspace(-12, 6, 301)
    losses = [stats.norm.expect(lambda x, bound=bound: x - bound, lb=bound) for bound in z[100::40]]
    np.testing.assert_allclose(normal_loss.compute_loss(z[100::40]), losses, rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(normal_loss.invert_loss(normal_loss.compute_loss(z)), z, atol=0.003)
    np.testing.assert_allclose(
        normal_loss.compute_tail_mean(z[180:], 0, 1), stats.truncnorm.mean(z[180:], np.inf), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{"lead_time": 0, "setup_cost": 64}, {"unmet": "lost", "lead_time": 2}])
def test_adaptive_is_near_fitted_rule_on_stationary_demand(overrides):
    results = run_sweep(POISSON | overrides, [{"kind": "adaptive"}, {"kind": "reorder_point"}], periods=600, warmup=100)
    assert 1 < np.divide(*results.summary["cost"]) < 1.06
    assert results.summary["given"][0] == "observations"


@pytest.mark.slow
def test_adaptive_policies_beat_fixed_level_on_trend_and_season():
    values = np.random.default_rng(0).poisson(np.resize(WEEKLY_INDEX, 420) * np.linspace(40, 120, 420))
    problem = {"kind": "inventory", "demand": {"kind": "replay", "values": values, "past": 280, "season": 7}}
    policies = [{"kind": "adaptive"}, {"kind": "adaptive_network", "steps": 30, "members": 1}, {"kind": "base_stock"}]
    rule_cost, network_cost, fixed_cost = run_sweep(
        problem, policies, periods=140, warmup=2, replications=1, seeds=1
    ).summary["cost"]
    oracle_cost = 138 * (10 * stats.norm.pdf(1.2816)) * (2 * values[280:].mean()) ** 0.5  # if the means were known
    assert max(rule_cost, network_cost) < 1.5 * oracle_cost < fixed_cost / 3
