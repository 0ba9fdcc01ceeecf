from functools import cache

import numpy as np
import pytest
from scipy import stats

from jaxinv.core.binding import bind_problem
from jaxinv.inventory.counts import Geometric, Poisson
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.single_item import demand_chains, lost_sales_solver
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.learning.optimal import Optimal
from jaxinv.spec.spec import load_spec
from tests.reference.published import ZHENG_FEDERGRUEN, ZIPKIN
from tests.support import P1, POISSON, run_sweep

OPTIMAL = {"kind": "optimal"}


def solve_optimal(problem, periods=60, **parameters):
    return bind_problem(Optimal(**parameters), problem.prepare().configure_episode(periods, 0)).prepare(periods, None)


@pytest.mark.parametrize(("mean", "published"), ZHENG_FEDERGRUEN.items())
def test_optimum_matches_zheng_federgruen(mean, published):
    value, levels, _ = solve_optimal(
        Inventory(lead_time=0, setup_cost=64, demand=Poisson(mean=mean)), criterion="average"
    )
    assert (*np.floor(levels.table.ravel()), value.exact) == pytest.approx(published, abs=0.001)
    assert 0 <= value.high - value.low < 1e-4


@pytest.mark.parametrize(("instance", "published"), ZIPKIN.items())
def test_optimum_matches_zipkin(instance, published):
    kind, shortage_cost, lead_time = instance
    problem = Inventory(
        unmet="lost",
        lead_time=lead_time,
        shortage_cost=shortage_cost,
        demand=Poisson() if kind == "poisson" else Geometric(),
    )
    assert solve_optimal(problem, criterion="average").value.exact == pytest.approx(published[0], abs=0.005)


def compute_expectimax_cost(parameters, periods):
    """Return the minimum expected cash cost by exhaustive search, crediting the final inventory position."""
    pmf = stats.poisson.pmf(np.arange(12), 0.8)

    @cache
    def compute_value(remaining_periods, stock, pipeline):
        if not remaining_periods:
            return -parameters["unit_cost"] * (stock + sum(pipeline))
        totals = []
        for order in range(13):
            arrival, *next_pipeline = (*pipeline, order)
            total = parameters["setup_cost"] * (order > 0) + parameters["unit_cost"] * order
            for demand, probability in enumerate(pmf):
                net_stock = stock + arrival - demand
                future_cost = compute_value(
                    remaining_periods - 1,
                    max(net_stock, 0) if parameters["unmet"] == "lost" else net_stock,
                    tuple(next_pipeline),
                )
                total += probability * (max(net_stock, -parameters["shortage_cost"] * net_stock) + future_cost)
            totals.append(total)
        return min(totals)

    return (
        compute_value(periods, parameters["initial_stock"], (0,) * parameters["lead_time"])
        + parameters["unit_cost"] * parameters["initial_stock"]
    )


@pytest.mark.parametrize(
    ("unmet", "initial_stock"), [("backlog", -4), ("backlog", 9), ("backlog", 2.5), ("lost", 1), ("lost", 1.25)]
)
@pytest.mark.parametrize("lead_time", [0, 1, 2])
def test_short_horizon_optimum_matches_expectimax(unmet, initial_stock, lead_time):
    parameters = {
        "unmet": unmet,
        "initial_stock": initial_stock,
        "lead_time": lead_time,
        "setup_cost": 3,
        "unit_cost": 2,
        "shortage_cost": 9,
    }
    assert 4 * solve_optimal(Inventory(**parameters, demand=Poisson(mean=0.8)), 4).value.exact == pytest.approx(
        compute_expectimax_cost(parameters, 4), rel=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "periods"),
    [
        (POISSON | {"setup_cost": 30, "unit_cost": 2, "lead_time": 2, "initial_stock": -40}, 25),
        (POISSON | {"setup_cost": 20, "unit_cost": 2, "lead_time": 3, "unmet": "lost"}, 300),
        (POISSON | {"lead_time": 0, "unmet": "lost"}, 10),
        (POISSON | {"lead_time": 5}, 3),
        ({"kind": "inventory", "setup_cost": 5000, "demand": {"kind": "geometric", "mean": 900}}, 40),
        (P1 | {"lead_time": 2}, 60),
    ],
)
def test_simulated_cost_matches_exact_value(problem, periods):
    runs = run_sweep(problem, OPTIMAL, periods=periods, replications=40_000).runs
    costs = runs["cost"] / periods
    low, high = runs[["exact_low", "exact_high"]].iloc[0]
    assert low - 4 * costs.sem() <= costs.mean() <= high + 4 * costs.sem()
    assert high - low < 0.03 * high


@pytest.mark.slow
@pytest.mark.parametrize("name", ["P1", "P3", "P13"])
def test_controllable_cost_is_stable_under_grid_refinement(name):
    (scenario,) = (scenario for scenario in load_spec("bootstrapping").scenarios if scenario.name == name)
    default_cost, refined_cost = (
        solve_optimal(scenario.problem.replace(unit_cost=0), resolution=resolution).value.exact for resolution in (1, 2)
    )
    assert refined_cost == pytest.approx(default_cost, rel=0.005)


def test_solver_expands_binding_bounds(monkeypatch):
    problem = Inventory(unmet="lost", lead_time=2, setup_cost=2, holding_cost=0.05, demand=Poisson(mean=2))
    recorded_bounds = []
    expected = solve_optimal(problem, criterion="average").value.exact
    original_solve = lost_sales_solver._solve_on_grid

    def record_and_solve(*arguments):
        recorded_bounds.append(arguments[-2:])
        return original_solve(*arguments)

    monkeypatch.setattr(lost_sales_solver, "LOT_ALLOWANCE", 0)
    monkeypatch.setattr(lost_sales_solver, "_solve_on_grid", record_and_solve)
    assert solve_optimal(problem, criterion="average").value.exact == pytest.approx(expected, rel=1e-5)
    assert len(recorded_bounds) > 1


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (POISSON | {"unmet": "lost", "lead_time": 12}, r"needs a table of [\d,]+ states, and the limit is 50,000,000"),
        (POISSON | {"unmet": "lost", "lead_time": 400}, r"about 10\^\d+ states"),
        (P1 | {"initial_stock": 1e7}, r"the grid has [\d,]+ states"),
        (P1 | {"unmet": "lost"}, "needs independent demand"),
        (POISSON | {"holding_cost": 0}, "holding_cost: must be above 0"),
    ],
)
def test_optimal_rejects_unsolvable_problem(problem, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(problem, OPTIMAL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "other_kinds"),
    [
        ("bootstrapping", ["reorder_point", "look_ahead"]),
        ("zheng-federgruen", ["reorder_point"]),
        ("lost-sales", ["capped_base_stock"]),
    ],
)
def test_no_policy_beats_optimal_on_builtin_studies_without_warmup(study, other_kinds):
    problems = [
        problem | {"periods": 12 if study == "lost-sales" else 60, "warmup": 0}
        for problem in load_spec(study).resolved["problem"]
    ]
    results = run_sweep(problems, [OPTIMAL, *({"kind": kind} for kind in other_kinds)], replications=1024)
    assert "cheaper" not in set(results.compare(*((kind, "optimal") for kind in other_kinds))["verdict"])
    costs = results.summary.pivot(index="problem", columns="policy", values="controllable_cost")
    gaps = results.summary.pivot(index="problem", columns="policy", values="gap")
    np.testing.assert_allclose(gaps[other_kinds[0]], costs[other_kinds[0]] / costs["optimal"] - 1, atol=1e-9)


@pytest.mark.parametrize("constant_columns", [0, 25, 60])
def test_chain_expectation_matches_dense_product(constant_columns):
    chain = demand_chains.build_ar_garch_chain(ArGarch(), periods=20, resolution=0.5)
    values = np.random.default_rng(0).normal(size=(len(chain.initial_weights), 60))
    values[:, :constant_columns] = values[:, :1]
    columns = np.maximum(np.arange(60) - chain.demand_steps[:, None], 0)
    expected = chain.probabilities @ np.take_along_axis(values, columns, axis=1)
    np.testing.assert_allclose(chain.compute_expected_values(values), expected, rtol=0, atol=1e-14)
