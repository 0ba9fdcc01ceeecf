import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxinv.inventory.single_item.look_ahead import solve_lot_sizing
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.single_item.rules import ReorderPoint
from jaxinv.inventory.stocking_point import Observation
from jaxinv.learning.rollout import Rollout
from tests.reference.published import WAGNER_WHITIN, ZHENG_FEDERGRUEN
from tests.support import P1, POISSON, make_constant_demand, run_sweep

solve_lot_sizing = jax.jit(solve_lot_sizing)


def solve_by_enumeration(demands, setup_cost, holding_cost, shortage_cost, is_lost_sales):
    """Enumerate all integer order sequences. Return the minimum cost for each first order."""
    orders = np.array(list(itertools.product(range(sum(demands) + 1), repeat=len(demands))))
    stock = np.zeros(len(orders))
    cost = setup_cost * (orders > 0).sum(1).astype(float)
    for order, demand in zip(orders.T, demands, strict=True):
        stock = stock + order - demand
        cost += holding_cost * np.maximum(stock, 0) + shortage_cost * np.maximum(-stock, 0)
        stock = np.maximum(stock, 0) if is_lost_sales else stock
    return cost.reshape(sum(demands) + 1, -1).min(1)


@given(
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.integers(0, 12),
    st.integers(0, 4),
    st.integers(0, 6),
    st.booleans(),
)
def test_lot_sizing_matches_enumeration(demands, setup_cost, holding_cost, shortage_cost, is_lost_sales):
    actual = solve_lot_sizing(
        jnp.array(demands, float),
        setup_cost,
        holding_cost,
        0 if is_lost_sales else shortage_cost,
        shortage_cost if is_lost_sales else 0,
    )
    cost_by_first_order = solve_by_enumeration(demands, setup_cost, holding_cost, shortage_cost, is_lost_sales)
    assert actual.cost == cost_by_first_order.min() == cost_by_first_order[int(actual.first_order)]


def test_lot_sizing_matches_wagner_whitin():
    demands, setup_costs, optimum = WAGNER_WHITIN
    assert tuple(solve_lot_sizing(jnp.array(demands, float), jnp.array(setup_costs, float), 1, 1e6, 0)) == (
        optimum,
        69 + 29,
    )


@pytest.mark.slow
@pytest.mark.parametrize("unmet", ["backlog", "lost"])
@pytest.mark.parametrize("lead_time", [0, 3])
def test_look_ahead_orders_economic_order_quantity(unmet, lead_time):
    problem = {"kind": "inventory", "unmet": unmet, "lead_time": lead_time, "setup_cost": 45, "shortage_cost": 50}
    problem |= {"initial_stock": 10 * lead_time, "demand": make_constant_demand(10)}
    path = run_sweep(problem, {"kind": "look_ahead", "horizon": 12}, periods=9, replications=1, paths=1).paths
    assert path["order"].tolist() == [30, 0, 0] * 3
    assert path["shortage"].sum() == 0


def test_look_ahead_orders_when_shortage_cost_is_below_unit_cost():
    problem = {
        "kind": "inventory",
        "lead_time": 0,
        "unit_cost": 100,
        "shortage_cost": 2,
        "demand": make_constant_demand(10),
    }
    assert run_sweep(problem, {"kind": "look_ahead"}, replications=1).runs["fill_rate"].item() == 1


def test_unclipped_forecast_lowers_fill_rate():
    points = run_sweep(P1, {"kind": "look_ahead", "forecast": ["mean", "unclipped"]}, periods=60).points
    assert points["fill_rate"][0] > points["fill_rate"][1]


@pytest.mark.parametrize(
    ("unmet", "pipeline"), [("backlog", [4, 6]), ("lost", [4, 6]), ("lost", [3] * 7), ("lost", [])]
)
def test_rollout_costs_match_reference_loop(float64, unmet, pipeline):
    lead_time = len(pipeline)
    horizon = 6
    is_lost_sales = unmet == "lost"
    problem = Inventory(lead_time=lead_time, unmet=unmet, setup_cost=7, unit_cost=3, holding_cost=1, shortage_cost=9)
    policy = Rollout(problem=problem, prepared=ReorderPoint(reorder_point=10 + 3 * lead_time, order_up_to=45))
    demands = np.random.default_rng(0).poisson(5, (lead_time + horizon, 6)).astype(float)
    orders = np.arange(0.0, 30, 3)

    def simulate_cost(order, sample_path):
        stock = 2
        outstanding_orders = list(pipeline)
        total = 0
        for period, demand in enumerate(sample_path):
            outstanding_orders.append(order)
            stock += outstanding_orders.pop(0) - demand
            total += 7 * (order > 0) * (period < horizon) + 3 * order + max(stock, 0) + 9 * max(-stock, 0)
            stock = max(stock, 0) if is_lost_sales else stock
            position = stock + sum(outstanding_orders)
            order = 45 - position if position <= 10 + 3 * lead_time else 0
        return total - 3 * position

    expected = np.array([[simulate_cost(order, sample_path) for sample_path in demands.T] for order in orders])
    observation = Observation(*jnp.array([0.0, 2]), tuple(jnp.array(pipeline, float)))
    actual = problem.get_rollout_planner().simulate_costs(policy, observation, orders, demands, jnp.ones(horizon))
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=1e-9)


def test_rollout_is_independent_of_realized_demand():
    """If its single sample path were the realized one, it would order exactly the next demand."""
    path = run_sweep(POISSON | {"lead_time": 0}, {"kind": "rollout", "futures": 1, "horizon": 1}, paths=64).paths
    assert abs(np.corrcoef(path["position"] + path["order"], path["demand"])[0, 1]) < 0.1


@pytest.mark.slow
def test_rollout_improves_base_policy_under_autocorrelation():
    problem = P1 | {"setup_cost": 0, "shortage_cost": 50, "holding_cost": 25}
    costs = run_sweep(problem, [{"kind": "rollout"}, {"kind": "reorder_point"}], periods=60, replications=128).summary[
        "cost"
    ]
    assert costs[0] < 0.99 * costs[1]


@pytest.mark.slow
@pytest.mark.parametrize("mean", [10, 40])
def test_reorder_point_fits_missing_levels(mean):
    problem = POISSON | {"lead_time": 0, "setup_cost": 64, "demand": {"kind": "poisson", "mean": mean}}
    (row,) = run_sweep(problem, {"kind": "reorder_point"}, periods=10_000).summary.itertuples()
    assert row.given == "model"
    assert row.cost / 10_000 == pytest.approx(ZHENG_FEDERGRUEN[mean][2], rel=0.002)


def test_capped_base_stock_limits_each_order():
    path = run_sweep(POISSON, {"kind": "capped_base_stock", "level": 30, "cap": 6}, paths=8).paths
    assert (path["order"] == np.clip(30 - path["position"], 0, 6)).all()


def test_fitted_level_can_exceed_initial_search_bounds():
    intermittent_demand = {"kind": "bootstrap", "values": [0] * 99 + [100]}
    problem = POISSON | {"lead_time": 0, "shortage_cost": 500, "demand": intermittent_demand}
    assert run_sweep(problem, {"kind": "base_stock"}).summary["fitted_level"].item() == 100
    assert run_sweep(policy={"kind": "reorder_point", "reorder_point": 60}).summary["fitted_order_up_to"].item() == 61


def test_rollout_clears_large_backlog_in_one_order():
    assert run_sweep(POISSON | {"initial_stock": -200}, {"kind": "rollout"}, paths=1).paths["order"][0] > 205
