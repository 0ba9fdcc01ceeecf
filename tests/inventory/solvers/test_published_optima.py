"""The solvers of perishables, dual sourcing and networks, against published tables and brute force."""

import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core.binding import apply_preparation, bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.network.balanced import Balanced
from tests.reference import benchmark_instances, published, supply
from tests.support import run_sweep


def solve_optimal(table, **parameters):
    return jaxinv.train(jaxinv.make(table)[1], {"kind": "optimal"} | parameters).prepared


@pytest.mark.parametrize("row", published.DE_MOOR)
def test_perishable_optimum_matches_de_moor(row):
    published_cost, _, exact = published.DE_MOOR[row]
    cost = solve_optimal(benchmark_instances.make_de_moor(*row), criterion="discounted").scored_cost
    assert cost == pytest.approx(published_cost, abs=1)
    assert cost == pytest.approx(exact, abs=0.006)


@pytest.mark.parametrize("row", published.DUAL_SOURCING)
def test_dual_sourcing_optimum_matches_table(row):
    exact, low, high = solve_optimal(benchmark_instances.make_dual_sourcing(*row), criterion="average").value
    assert exact == pytest.approx(published.DUAL_SOURCING[row][0], abs=2e-4)
    assert 0 <= high - low <= 1e-6 * high


@pytest.mark.parametrize("row", published.SHANG_SONG)
def test_serial_optimum_matches_shang_song(row):
    value, (levels,), _ = solve_optimal(benchmark_instances.make_shang_song(*row))
    assert (tuple(levels[::-1]), round(value.exact, 3)) == published.SHANG_SONG[row]


@pytest.mark.parametrize("row", published.SERIAL)
def test_serial_optimum_matches_alvo(row):
    assert solve_optimal(benchmark_instances.make_alvo_serial(*row)).value.exact == pytest.approx(
        published.SERIAL[row], rel=2e-4
    )


@pytest.mark.parametrize("row", published.TRANSSHIPMENT)
def test_transshipment_bound_matches_table(row):
    relaxation = benchmark_instances.solve_relaxation(benchmark_instances.make_transshipment(*row), resolution=4)
    bound = relaxation.long_run_bound
    assert relaxation.run_bound == pytest.approx(bound)  # after a warm-up, since the depot holds no stock
    assert bound / row[0] == pytest.approx(published.TRANSSHIPMENT[row], rel=2e-6)


@pytest.mark.parametrize("seed", range(24))
def test_perishable_optimum_matches_brute_force(seed):
    """With max_order=None the solver derives a bound, so brute force searches a larger order range."""
    rng = np.random.default_rng(seed)
    max_demand = 1 + seed % 3
    parameters = {
        "life": 1 + seed % 4,
        "lead_time": seed // 4 % (3 if seed % 4 < 2 else 2),
        "issue": ["fifo", "lifo"][seed % 5 > 1],
    }
    parameters |= {
        "unit_cost": rng.uniform(0, 3),
        "shortage_cost": rng.uniform(4, 30),
        "waste_cost": rng.uniform(0, 20),
    }
    parameters |= {"holding_cost": rng.choice([0, 0.2, 2]), "max_order": 2 if seed % 7 < 2 else None}
    discount = rng.choice([1, 0.8])
    periods = 7
    table = {"kind": "perishable", "demand": {"kind": "uniform", "high": max_demand}, "discount": discount} | parameters
    parameters["max_order"] = parameters["max_order"] or 2 * max_demand + 1
    expected_total = supply.solve_perishable([1 / (max_demand + 1)] * (max_demand + 1), periods, discount, **parameters)
    cost_per_period = solve_optimal(table | {"periods": periods}).value.exact
    assert cost_per_period * (discount ** np.arange(periods)).sum() == pytest.approx(expected_total)


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.slow
def test_dual_sourcing_optimum_matches_brute_force(seed):
    parameters = {
        "lead_time": 1 + seed % 3,
        "expedite_cost": [0, 0.4, 3, 12, 19, 500][seed // 3],
        "initial_stock": seed % 5 - 2,
    }
    parameters |= {"holding_cost": 1 + seed % 2, "shortage_cost": 10}
    expected_total = supply.solve_dual_sourcing([1 / 3] * 3, 5, 8, **parameters)
    table = {"kind": "dual_sourcing", "demand": {"kind": "uniform", "high": 2}, "periods": 5} | parameters
    assert 5 * solve_optimal(table).value.exact == pytest.approx(expected_total)


@pytest.mark.parametrize("criterion", ["finite", "average"])
def test_special_cases_match_single_item_optimum(criterion):
    parameters = {"lead_time": 2, "shortage_cost": 6, "demand": {"kind": "poisson", "mean": 1.5}, "periods": 5}
    lost, backlog = (
        solve_optimal({"kind": "inventory", "unmet": unmet} | parameters, criterion=criterion)
        for unmet in ("lost", "backlog")
    )
    no_expediting = solve_optimal({"kind": "dual_sourcing", "expedite_cost": 1e12} | parameters, criterion=criterion)
    assert no_expediting.value.exact == pytest.approx(backlog.value.exact, rel=1e-5)
    if criterion == "finite":
        assert solve_optimal({"kind": "perishable", "life": 6} | parameters).value.exact == pytest.approx(
            lost.value.exact
        )
    else:
        node = {"name": "shop"} | {key: parameters[key] for key in parameters if key != "periods"}
        assert solve_optimal({"kind": "network", "node": [node]}, criterion="average").value.exact == pytest.approx(
            backlog.value.exact, rel=1e-5
        )


def test_single_store_with_continuous_demand_matches_newsvendor():
    distribution = stats.gamma(3 * 4, scale=2)
    store = {"name": "shop", "lead_time": 2, "demand": {"kind": "gamma", "mean": 8, "deviation": 4}}
    value, (levels,), _ = solve_optimal(
        {"kind": "network", "orders": "continuous", "node": [store]}, criterion="average"
    )
    level = distribution.ppf(0.9)
    assert levels[0] == pytest.approx(level, abs=0.04)
    assert value.low <= distribution.expect(lambda demand: max(level - demand, 9 * (demand - level))) <= value.high


IRREGULAR_SERIAL_SYSTEM = benchmark_instances.make_serial_system(
    [0, 2, 0, 1], [0.3, 0.9, 0.6, 2], 15, {"kind": "geometric", "mean": 2}, pays_in_transit=True
)
SIMULATION_CASES = [
    ({"kind": "perishable", "life": 3, "lead_time": 0, "issue": "lifo", "unit_cost": 2, "periods": 40}, {}),
    (benchmark_instances.make_de_moor(2, 1, "lifo", 10), {"criterion": "discounted"}),
    ({"kind": "dual_sourcing", "expedite_cost": 12, "initial_stock": -9, "periods": 40}, {}),
    (IRREGULAR_SERIAL_SYSTEM, {}),
]


@pytest.mark.parametrize(
    ("table", "parameters"), SIMULATION_CASES, ids=["perishable", "discounted", "dual_sourcing", "network"]
)
def test_simulated_cost_matches_solver_value(table, parameters):
    runs = run_sweep(table, {"kind": "optimal"} | parameters, replications=4096).runs
    scored_periods = table["periods"] - table.get("warmup", 0)
    expected = runs["exact_cost"][0] if parameters else runs["exact_value"][0] * scored_periods
    assert abs(runs["cost"].mean() - expected) < 3.5 * runs["cost"].sem() < 0.01 * expected


def test_balanced_allocates_to_highest_shortage_cost():
    stores = [
        {"name": f"b={cost}", "supplier": "depot", "shortage_cost": cost, "demand": "poisson"} for cost in (1, 99)
    ]
    problem = jaxinv.make({"kind": "network", "node": [{"name": "depot", "holding_cost": 0.2}, *stores]})[1]
    policy = apply_preparation(
        bind_problem(Balanced(), configure_problem(problem)), benchmark_instances.solve_relaxation(problem)
    )
    low_stock_orders, high_stock_orders = (
        jaxinv.decide(problem, policy, stock=[units, 0, 0])[1:].tolist() for units in (15, 90)
    )
    assert low_stock_orders[0] == 0 < 15 <= low_stock_orders[1]
    # Newsvendor levels, with each store's holding cost net of the depot's.
    assert high_stock_orders == stats.poisson(10).ppf([1.2 / 2, 99.2 / 100]).tolist()


@pytest.mark.slow
def test_balanced_lower_bound_is_tight_on_three_echelons():
    store = {"supplier": "region", "demand": {"kind": "poisson", "mean": 9}}
    nodes = [
        {"name": "plant", "lead_time": 2, "holding_cost": 0.2},
        {"name": "region", "supplier": "plant", "holding_cost": 0.5},
        {
            "name": "outlet",
            "supplier": "plant",
            "shortage_cost": 4,
            "demand": {"kind": "gamma", "mean": 12, "deviation": 4},
        },
        store | {"name": "north", "lead_time": 2},
        store | {"name": "south", "shortage_cost": 19},
    ]
    table = {"kind": "network", "node": nodes, "correlation": 0.4, "periods": 550, "warmup": 50}
    (row,) = run_sweep(table, {"kind": "balanced"}, replications=1024).summary.itertuples()
    assert 0.998 < row.cost_per_period / row.long_run_lower_bound < 1.015
    assert 0.99 * row.long_run_lower_bound < row.lower_bound < row.long_run_lower_bound


@pytest.mark.parametrize(
    ("table", "parameters", "message"),
    [
        (benchmark_instances.make_de_moor(8, 3, "fifo", 7), {}, "25,937,424,601 states, and the limit is 50,000,000"),
        ({"kind": "perishable", "life": 9000}, {}, r"about 10\^\d+ states"),
        ({"kind": "perishable", "demand": {"kind": "poisson", "mean": 1e9}}, {}, "states, and the limit"),
        ({"kind": "dual_sourcing", "lead_time": 30}, {}, r"about 10\^\d+ states"),
        ({"kind": "dual_sourcing", "demand": "ar_garch"}, {}, "needs independent demand"),
        ({"kind": "perishable", "demand": "gamma", "orders": "continuous"}, {}, "needs integer demand"),
        ({"kind": "inventory", "demand": "normal", "orders": "continuous"}, {}, "needs integer demand"),
        ({"kind": "perishable"}, {"criterion": "discounted"}, "no `discount` below 1"),
        (benchmark_instances.make_alvo_serial(1, 4) | {"unmet": "lost"}, {}, "needs backlog"),
        (benchmark_instances.make_transshipment(3, 2, 4), {}, "`balanced` gives a lower bound"),
    ],
)
def test_unsolvable_problem_is_rejected_before_preparation(table, parameters, message, monkeypatch):
    monkeypatch.delattr("jaxinv.engine.policy_building.prepare_with_seed")
    with pytest.raises(jaxinv.InputError, match=message):
        run_sweep(table, {"kind": "optimal"} | parameters, periods=465)
