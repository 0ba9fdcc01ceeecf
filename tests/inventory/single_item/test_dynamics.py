import numpy as np
import pytest

from tests.reference.published import ZHENG_FEDERGRUEN, ZIPKIN
from tests.support import P1, POISSON, make_constant_demand, run_sweep

BASE_PROBLEM = {"kind": "inventory", "setup_cost": 10, "unit_cost": 2, "holding_cost": 1, "shortage_cost": 5}


def test_backlog_run_matches_manual_calculation():
    problem = BASE_PROBLEM | {"lead_time": 2, "initial_stock": -3, "demand": make_constant_demand(4)}
    policy = {"kind": "reorder_point", "reorder_point": 8, "order_up_to": 16}
    results = run_sweep(problem, policy, periods=6, warmup=1, replications=1, paths=1)
    path = results.paths
    (row,) = results.runs.itertuples()
    assert path["position"].tolist() == [-3, 12, 8, 12, 8, 12]
    assert path["order"].tolist() == [19, 0, 8, 0, 8, 0]
    assert path["stock"].tolist() == [-3, -7, -11, 4, 0, 4]
    assert path["cash_cost"].tolist() == [10 + 38 + 35, 55, 10 + 16 + 4, 0, 10 + 16 + 4, 0]
    assert (row.setup, row.purchase, row.holding, row.shortage) == (20, 32, 8, 55)
    assert (row.cash_cost, row.cost, row.controllable_cost) == (115, 115 + 2 * (12 - 8), 123 - 2 * 20)
    assert row.fill_rate == pytest.approx(16 / 20)


def test_lost_sales_run_matches_manual_calculation():
    problem = BASE_PROBLEM | {"unmet": "lost", "initial_stock": 1, "demand": make_constant_demand(4)}
    results = run_sweep(problem, {"kind": "base_stock", "level": 7}, periods=4, replications=1, paths=1)
    path = results.paths
    (row,) = results.runs.itertuples()
    assert path["order"].tolist() == [6, 1, 4, 3]
    assert path["shortage"].tolist() == [15, 0, 5, 0]
    assert (row.cash_cost, row.cost, row.controllable_cost) == (90, 90 + 2 * (1 - 3), 86 - 2 * 16)
    assert row.fill_rate == 12 / 16


@pytest.mark.parametrize("lead_time", [0, 1, 2, 5])
def test_order_arrives_after_lead_time(lead_time):
    problem = BASE_PROBLEM | {"lead_time": lead_time, "demand": make_constant_demand(0)}
    path = run_sweep(problem, {"kind": "base_stock", "level": 9}, periods=8, replications=1, paths=1).paths
    assert path["order"].tolist() == [9] + [0] * 7  # the inventory position includes the pipeline
    assert path["stock_held"].tolist() == [0] * lead_time + [9] * (8 - lead_time)


@pytest.mark.parametrize("unmet", ["backlog", "lost"])
def test_cost_equals_sum_of_components_and_of_periods(unmet):
    results = run_sweep(P1 | {"unmet": unmet}, {"kind": "sarsa", "exploration": 0.5}, periods=71, warmup=12, paths=64)
    runs = results.runs
    scored = results.paths.query("period > 12").groupby("replication")
    np.testing.assert_allclose(
        runs["cash_cost"], runs[["setup", "purchase", "holding", "shortage"]].sum(axis=1), rtol=1e-6
    )
    np.testing.assert_allclose(runs["cost"], runs["controllable_cost"] + 100 * runs["demand"], rtol=1e-6)
    np.testing.assert_allclose(runs["cost"], scored["cost"].sum(), rtol=1e-6)
    before_last = results.paths.query("12 < period < 71").groupby("replication")
    position_decrease = scored["position"].first() - scored["position"].last()
    np.testing.assert_allclose(
        before_last["cost"].sum(), before_last["cash_cost"].sum() + 100 * position_decrease, rtol=1e-6
    )


def test_warmup_purchases_lower_only_cash_cost():
    policy = {"kind": "reorder_point", "reorder_point": 200, "order_up_to": [290, 2300]}
    baseline, overstocked = run_sweep(P1, policy, periods=60, warmup=12, replications=512).points.itertuples()
    assert overstocked.cash_cost < baseline.cash_cost
    assert overstocked.cost > baseline.cost


@pytest.mark.parametrize(("mean", "published"), ZHENG_FEDERGRUEN.items())
def test_reorder_point_cost_matches_zheng_federgruen(mean, published):
    reorder_point, order_up_to, cost = published
    problem = POISSON | {"lead_time": 0, "setup_cost": 64, "demand": {"kind": "poisson", "mean": mean}}
    policy = {"kind": "reorder_point", "reorder_point": reorder_point, "order_up_to": order_up_to}
    costs = run_sweep(problem, policy, periods=21_000, warmup=1000, replications=256).runs["cost"] / 20_000
    assert costs.sem() < 0.01
    assert costs.mean() == pytest.approx(cost, abs=4 * costs.sem() + 0.0005)


@pytest.mark.slow
@pytest.mark.parametrize(("instance", "published"), ZIPKIN.items())
def test_tuned_base_stock_matches_zipkin(instance, published):
    kind, shortage_cost, lead_time = instance
    problem = POISSON | {
        "unmet": "lost",
        "lead_time": lead_time,
        "shortage_cost": shortage_cost,
        "demand": {"kind": kind},
    }
    policy = {"kind": "base_stock", "level": range(8, 56)}
    runs = run_sweep(problem, policy, periods=10_100, warmup=100, confirm_replications=512).runs
    costs = runs.query("stage == 'confirm'")["cost"] / 10_000
    assert costs.mean() == pytest.approx(published[1], abs=4 * costs.sem() + 0.005)


def test_float32_total_is_accurate_over_millions_of_periods():
    problem = {"kind": "inventory", "lead_time": 0, "demand": make_constant_demand(1)}
    (cost,) = run_sweep(problem, {"kind": "base_stock", "level": 1_000_004}, periods=10**7, replications=1).runs["cost"]
    assert cost == pytest.approx(1_000_003e7, rel=1e-6)


def test_stock_beyond_float32_integer_range_reports_overflow():
    policy = {"kind": "base_stock", "level": [1e6, 2e7]}
    assert run_sweep(POISSON, policy, replications=1).runs["status"].tolist() == ["ok", "overflow"]
    assert run_sweep(POISSON, policy, replications=1, precision="float64").runs["status"].tolist() == ["ok", "ok"]
