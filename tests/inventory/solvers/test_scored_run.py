"""`optimal` minimises the cost of the scored periods. Each solver is compared with an exhaustive search."""

from functools import cache
from itertools import product

import numpy as np
import pytest

import jaxinv
from tests.reference import benchmark_instances, supply
from tests.support import run_sweep

UNIFORM = {"kind": "uniform", "high": 2}
PROBABILITIES = [1 / 3] * 3
POISSON = {"kind": "poisson", "mean": 5}


def solve_optimal(table, **parameters):
    return jaxinv.train(jaxinv.make(table)[1], {"kind": "optimal"} | parameters).prepared


def search_exhaustively(initial_state, list_actions, list_outcomes, periods, warmup, discount=1.0):
    """Return the minimum expected cost per scored period. An outcome is (probability, next state, cost)."""
    list_outcomes = cache(list_outcomes)
    weights = np.append(np.zeros(warmup), discount ** np.arange(periods - warmup))

    @cache
    def compute_value(period, state):
        if period == periods:
            return 0.0
        return min(
            sum(
                probability * (weights[period] * cost + compute_value(period + 1, next_state))
                for probability, next_state, cost in list_outcomes(state, action)
            )
            for action in list_actions(state)
        )

    return compute_value(0, initial_state) / weights.sum()


def extract_costs(list_outcomes):
    return lambda *arguments: [
        (probability, state, record["cost"]) for probability, state, record in list_outcomes(*arguments)
    ]


@pytest.mark.parametrize("unmet", ["backlog", "lost"])
@pytest.mark.parametrize(
    ("lead_time", "warmup", "initial_stock", "setup_cost", "shortage_cost"),
    [(0, 2, 0, 5, 9), (1, 1, 5, 6, 9), (2, 1, 1, 3, 9), (2, 4, 0, 0, 1e7), (0, 1, 6, 7, 30), (1, 3, 9, 4, 1e7)],
)
def test_single_item_optimum_matches_search(unmet, lead_time, warmup, initial_stock, setup_cost, shortage_cost):
    def list_outcomes(state, order):
        arrival, *pipeline = (*state[1:], order)
        stocks = [state[0] + arrival - demand for demand in range(3)]
        return [
            (
                1 / 3,
                (max(stock, 0) if unmet == "lost" else stock, *pipeline),
                setup_cost * (order > 0) + max(stock, -shortage_cost * stock),
            )
            for stock in stocks
        ]

    def list_actions(state):
        return range(max(1, 12 - sum(state)))

    expected = search_exhaustively((initial_stock, *[0] * lead_time), list_actions, list_outcomes, 7, warmup)
    table = {"kind": "inventory", "unmet": unmet, "lead_time": lead_time, "initial_stock": initial_stock}
    table |= {"setup_cost": setup_cost, "shortage_cost": shortage_cost, "demand": UNIFORM}
    assert solve_optimal(table | {"periods": 7, "warmup": warmup}).value.exact == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("seed", range(12))
def test_perishable_optimum_matches_search(seed):
    rng = np.random.default_rng(seed)
    parameters = {"life": 2 + seed % 2, "lead_time": seed % 3 // (1 + seed % 2), "issue": ["fifo", "lifo"][seed // 6]}
    parameters |= {"unit_cost": rng.uniform(0, 3), "shortage_cost": rng.choice([5, 20, 1e7])}
    parameters |= {"waste_cost": rng.choice([0, 7]), "holding_cost": 1}
    discount = rng.choice([1, 0.6])
    warmup = 1 + seed % 5
    list_outcomes = extract_costs(supply.make_perishable_transition(PROBABILITIES, parameters | {"max_order": 6}))
    initial_state = supply.make_empty_perishable_state(parameters["life"], parameters["lead_time"])
    expected = search_exhaustively(initial_state, lambda _: range(7), list_outcomes, 8, warmup, discount)
    table = {"kind": "perishable", "demand": UNIFORM, "discount": discount, "periods": 8, "warmup": warmup}
    assert solve_optimal(table | parameters).value.exact == pytest.approx(expected, rel=2e-6)


def test_perishable_optimum_orders_units_that_expire_after_the_run():
    parameters = {"life": 2, "lead_time": 0, "issue": "fifo", "unit_cost": 0, "shortage_cost": 9}
    parameters |= {"waste_cost": 5, "holding_cost": 1}
    expected = supply.solve_perishable([0.8, 0, 0, 0, 0, 0.2], 3, 1.0, max_order=6, **parameters) / 3
    demand = {"kind": "discrete", "values": [0, 5], "probabilities": [0.8, 0.2]}
    table = {"kind": "perishable", "demand": demand, "periods": 3}
    assert solve_optimal(table | parameters).value.exact == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(
    ("lead_time", "expedite_cost", "initial_stock", "warmup"),
    [(1, 3, 0, 1), (2, 3, -2, 1), (2, 12, 4, 2), (2, 500, 0, 1), (1, 500, -1, 3)],
)
def test_dual_sourcing_optimum_matches_search(lead_time, expedite_cost, initial_stock, warmup):
    costs = {"expedite_cost": expedite_cost, "holding_cost": 1, "shortage_cost": 10}

    def list_actions(state):
        order_limit = int(max(1, 8 - state[0] - sum(state[1])))
        return [orders for orders in product(range(order_limit), repeat=2) if sum(orders) < order_limit]

    list_outcomes = extract_costs(supply.make_dual_sourcing_transition(PROBABILITIES, costs))
    expected = search_exhaustively((initial_stock, (0,) * lead_time), list_actions, list_outcomes, 5, warmup)
    table = {"kind": "dual_sourcing", "lead_time": lead_time, "initial_stock": initial_stock, "demand": UNIFORM}
    assert solve_optimal(table | costs | {"periods": 5, "warmup": warmup}).value.exact == pytest.approx(
        expected, rel=2e-6
    )


@pytest.mark.parametrize("seed", range(12))
def test_serial_optimum_and_lower_bound_match_search(seed):
    rng = np.random.default_rng(seed)
    depot = {"name": "depot", "lead_time": seed % 2, "holding_cost": rng.choice([0.3, 4]), "holds_stock": seed % 5 > 0}
    store = {"name": "store", "supplier": "depot", "lead_time": seed // 2 % 2, "holding_cost": 1, "demand": UNIFORM}
    depot |= {"initial_stock": rng.choice([0, 1.5, 6]), "transit_cost": rng.choice([0, 2.0])}
    store |= {"initial_stock": rng.choice([-1, 0.25, 2]), "transit_cost": rng.choice([0, 1.5])}
    store["shortage_cost"] = rng.choice([9, 1e7])
    warmup = seed % 3

    def list_actions(state):
        return product(range(int(max(1, 9 - sum(state)))), range(9))

    def list_outcomes(state, orders):
        """A state is each node's stock with this period's delivery."""
        available = state[0] + orders[0] * (depot["lead_time"] == 0)
        shipped = min(orders[1], available // 1) if depot["holds_stock"] else available // 1
        cost = depot["holding_cost"] * (available - shipped)
        cost += depot["transit_cost"] * orders[0] + store["transit_cost"] * shipped
        outcomes = []
        for demand in range(3):
            stock = state[1] + shipped * (store["lead_time"] == 0) - demand
            next_state = state[0] + orders[0] - shipped, state[1] + shipped - demand
            outcomes.append((1 / 3, next_state, cost + max(stock, -store["shortage_cost"] * stock)))
        return outcomes

    initial_state = depot["initial_stock"], store["initial_stock"]
    expected = search_exhaustively(initial_state, list_actions, list_outcomes, 5, warmup)
    table = {"kind": "network", "node": [depot, store], "periods": 5, "warmup": warmup}
    assert solve_optimal(table).value.exact == pytest.approx(expected, rel=2e-6)
    assert benchmark_instances.solve_relaxation(table).run_bound <= expected * (1 + 2e-6)


def test_serial_optimum_of_a_long_run_approaches_the_long_run_average():
    serial_system = benchmark_instances.make_shang_song(9, (0.25,) * 4) | {"periods": 10**7}
    finite = solve_optimal(serial_system, criterion="finite").value.exact
    assert finite == pytest.approx(solve_optimal(serial_system, criterion="average").value.exact, rel=1e-5)


SIMULATION_CASES = {
    "top-up": {"kind": "inventory", "setup_cost": 40, "initial_stock": 60, "demand": POISSON, "periods": 18},
    "dual sourcing": {"kind": "dual_sourcing", "expedite_cost": 50, "initial_stock": -90},
    "lost sales": {"kind": "inventory", "unmet": "lost", "setup_cost": 9, "lead_time": 2, "demand": POISSON},
    "autocorrelated": {"kind": "inventory", "setup_cost": 100, "lead_time": 0},
    "line": benchmark_instances.make_serial_system([2, 0, 1], [0.5, 2, 1], 19, "gamma", pays_in_transit=True)
    | {"orders": "continuous"},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (index > 1)) for index, name in enumerate(SIMULATION_CASES)]
)
def test_simulated_cost_matches_exact_value_after_warmup(name):
    table = SIMULATION_CASES[name] | {"periods": 18, "warmup": 6}
    runs = run_sweep(table, {"kind": "optimal"}, replications=20_000).runs
    costs = runs["cost"] / 12
    assert runs["exact_low"][0] - 4 * costs.sem() < costs.mean() < runs["exact_high"][0] + 4 * costs.sem()


def test_optimal_beats_fitted_rule_on_short_line_with_initial_stock():
    nodes = [
        {"name": "a", "lead_time": 2, "holding_cost": 5, "initial_stock": 200},
        {"name": "b", "supplier": "a", "lead_time": 2, "demand": POISSON},
    ]
    results = run_sweep({"kind": "network", "node": nodes}, {"kind": "optimal"}, periods=60, replications=2048)
    optimal = results.summary.iloc[0]
    assert optimal["cost_per_period"] < 126.4  # cost of the fitted echelon base-stock rule
    assert optimal["low"] < 60 * optimal["exact_value"] < optimal["high"]
    assert (optimal["long_run"], optimal["fits_run"]) == (0, 1)


def test_optimal_beats_fitted_rule_on_discounted_perishable_with_warmup():
    table = {"kind": "perishable", "lead_time": 2, "unit_cost": 3, "shortage_cost": 5, "waste_cost": 7, "discount": 0.8}
    optimal = run_sweep(table, {"kind": "optimal"}, periods=200, warmup=100, replications=4096).summary.iloc[0]
    assert optimal["cost"] < 18.16 / (1 - 0.8)  # the fitted capped base-stock rule costs 18.16 per period
    assert optimal["low"] < optimal["exact_value"] / (1 - 0.8) < optimal["high"]
