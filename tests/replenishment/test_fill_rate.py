"""Fill-rate targets: their calibration, and how a backtest reports them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxinv
from jaxinv.inventory.adaptive.service_level import ErrorScale
from jaxinv.replenishment.backtest_report import format_findings, format_policy_rows
from jaxinv.replenishment.fill_rate import SERVICE_FACTORS, ShortfallCurves
from tests.support import SHARED_DATA_DIRECTORY, make_history, needs_shared_data

FILES = Path(__file__).parent / "files"


def backtest_target(history, fill_rate, **options):
    return jaxinv.backtest(
        history, items=pd.DataFrame({"item": history["item"].unique(), "fill_rate": fill_rate}), **options
    )


@pytest.mark.parametrize("service_factor", [0.5, 3, 9])
def test_safety_stock_leaves_the_stated_logistic_excess(service_factor):
    error_scale = ErrorScale(np.array(4.0), np.array(50.0))
    safety_stock = error_scale.compute_safety_stock(service_factor)
    excess = stats.logistic(scale=4).expect(lambda error: error - safety_stock, lb=safety_stock)
    assert excess == pytest.approx(50 * np.exp(-service_factor), rel=1e-5)
    assert error_scale.compute_service_factor(safety_stock) == pytest.approx(service_factor)


def test_curves_invert_and_stop_where_they_flatten():
    min_log_shortfall = -SERVICE_FACTORS[13] / 2
    curves = ShortfallCurves(np.tile(np.maximum(-SERVICE_FACTORS / 2, min_log_shortfall), (4, 1)))
    factors = curves.find_service_factors(np.array([0.05, 0.9, 0.999, np.nan]))
    expected_shortfalls = np.array([0.95, 0.1, 1.05 * np.exp(min_log_shortfall), np.nan])
    np.testing.assert_allclose(factors, -2 * np.log(expected_shortfalls))
    np.testing.assert_allclose(curves.compute_fill_rates(np.nan_to_num(factors))[:3], 1 - expected_shortfalls[:3])


@pytest.fixture(scope="module")
def lumpy():
    return jaxinv.backtest(jaxinv.read_history(FILES / "lumpy.csv"), items=FILES / "lumpy-items.csv", lead_time=2)


@pytest.mark.slow
def test_lumpy_target_is_met_and_reported_at_the_given_costs(lumpy, tmp_path):
    summary = lumpy.summary.set_index("policy")
    recommended = summary.loc["recommended"]
    assert recommended["target_fill_rate"] == pytest.approx(0.95)
    assert recommended["achieved_fill_rate"] == pytest.approx(0.95, abs=0.02)
    assert recommended["stock_for_target"] < summary["stock_for_target"]["baseline"]
    stock = lumpy.paths["stock"]
    assert recommended["cost"] == pytest.approx(np.maximum(stock, -9 * stock).sum())
    for policy in ("adaptive", "baseline"):  # each policy's own run is a point of its curve
        fill_rate, mean_stock = summary.loc[policy, ["achieved_fill_rate", "mean_stock"]]
        assert lumpy.estimate_required_stock(policy, fill_rate) == pytest.approx(mean_stock)
    assert "the target is 95.0%, and the recommended policy achieves" in format_findings(lumpy)[0]
    assert {"Target", "Achieved", "Stock for target"} <= set(format_policy_rows(lumpy))
    assert "Stock against fill rate" in lumpy.report(tmp_path).read_text()


@pytest.mark.slow
def test_unlike_items_each_meet_a_common_target():
    rng = np.random.default_rng(0)
    samplers = {
        "fast": lambda: rng.poisson(500, 250),
        "slow": lambda: rng.poisson(0.5, 250),
        "erratic": lambda: rng.negative_binomial(1, 0.05, 250),
        "lumpy": lambda: (rng.random(250) < 0.2) * rng.geometric(0.05, 250),
    }
    history = make_history(**{f"{kind} {index}": sample() for kind, sample in samplers.items() for index in range(40)})
    runs = backtest_target(history, 0.95, season=1).runs.query("policy == 'recommended'")
    groups = runs.assign(served=runs["demand"] * runs["fill_rate"]).groupby(runs["item"].str.split().str[0])
    fill_rates = groups["served"].sum() / groups["demand"].sum()
    assert fill_rates.to_dict() == pytest.approx(dict.fromkeys(samplers, 0.95), abs=0.03)


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize(("name", "item"), [("carparts", None), ("online-retail", "StockCode")])
def test_real_targets_are_met_with_less_stock_than_the_baseline(name, item):
    history = jaxinv.read_history(SHARED_DATA_DIRECTORY / f"{name}.csv", item=item)
    for target in (0.9, 0.95, 0.98):
        result = backtest_target(history, target)
        fill_rate, stock = result.summary.loc[0, ["achieved_fill_rate", "mean_stock"]]
        assert fill_rate == pytest.approx(target, abs=0.02)
        assert stock < result.estimate_required_stock("baseline", fill_rate)
