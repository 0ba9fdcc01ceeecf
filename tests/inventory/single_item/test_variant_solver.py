"""`optimal` with options or periodic demand, against enumeration, the plain solvers and published optima."""

import numpy as np
import pytest

import jaxinv
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.single_item.variant_solver import solver
from jaxinv.inventory.solvers.iteration import SolverConfig
from tests.reference import variants as reference
from tests.support import POISSON, run_sweep


def solve_table(table, criterion="finite", solver_class=solver.VariantSolver):
    problem = jaxinv.make(table)[1]
    periods, warmup = problem.episode
    config = SolverConfig(periods, criterion, 1e-7, 1.0, warmup * (criterion == "finite"))
    return solver_class().solve(configure_problem(problem), config)


@pytest.mark.parametrize(("options", "expected"), [({}, 332.1767), ({"capacity": 65}, 395.3724)])
def test_rossi_example_matches_to_printed_digit(options, expected):
    assert round(4 * solve_table(reference.ROSSI | options).value.exact, 4) == expected


@pytest.mark.parametrize(("arguments", "expected"), reference.FORECAST_OPTIMA)
def test_forecast_optimum_matches_reference(arguments, expected):
    value = solve_table(reference.make_forecast_problem(*arguments)).value
    assert 104 * value.exact == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("seed", range(24))
def test_optimum_matches_enumeration(seed):
    table = reference.draw_small_problem(seed)
    value, _, discounted_cost = solve_table(table)
    cost = discounted_cost or value.exact * (table["periods"] - table["warmup"])
    assert cost == pytest.approx(reference.compute_optimal_cost(table), rel=1e-5)


@pytest.mark.parametrize("criterion", ["finite", "average"])
@pytest.mark.parametrize(
    "options",
    [
        {"lead_time": 2, "setup_cost": 20, "unit_cost": 2, "periods": 3001, "warmup": 500},
        {"lead_time": 3, "periods": 10, "warmup": 8, "initial_stock": 2.5},
        {"lead_time": 2, "unmet": "lost", "unit_cost": 3, "periods": 200, "warmup": 20},
    ],
)
def test_equal_phases_match_plain_solver(options, criterion):
    table = POISSON | options
    expected = solve_table(table, criterion, jaxinv.make(table)[1].get_solver()).value.exact
    phases = {"kind": "periodic", "phases": [POISSON["demand"]] * 3}
    assert solve_table(table | {"demand": phases}, criterion).value.exact == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("unmet", ["backlog", "lost"])
def test_discounted_criterion_matches_long_finite_run(unmet):
    options = {"unmet": unmet, "discount": 0.9, "unit_cost": 2, "review_period": 2, "capacity": 14, "periods": 400}
    finite, infinite = (solve_table(POISSON | options, name).value.exact for name in ("finite", "discounted"))
    assert infinite == pytest.approx(finite, rel=1e-5)


def test_binding_bounds_are_widened(monkeypatch):
    table = POISSON | {"unmet": "lost", "yield_rate": 0.8, "setup_cost": 30}
    expected = solve_table(table).value.exact
    monkeypatch.setattr("jaxinv.inventory.single_item.variant_solver.bounds.LOT_ALLOWANCE", 0.1)
    assert solve_table(table).value.exact == pytest.approx(expected, rel=1e-6)
    monkeypatch.setattr(solver, "_MAX_MODEL_COUNT", 1)
    with pytest.raises(jaxinv.InputError, match="reaches the edge of its widest grid"):
        solve_table(table)


@pytest.mark.parametrize(
    "options",
    [
        {"lead_time": 2, "capacity": 13, "review_period": 2, "min_order": 6, "periods": 400, "warmup": 151},
        {"unmet": "lost", "lead_time_pmf": [0.2, 0.5, 0.3], "order_crossing": True, "discount": 0.9, "warmup": 3},
        {"lead_time_pmf": [0.4, 0.6], "yield_rate": 0.8, "setup_cost": 15, "periods": 100},
    ],
)
def test_simulated_cost_matches_solved_value(options):
    demand = reference.make_count_demand([(2, 2), (7, 3.5), (4, 6)])
    table = POISSON | {"demand": demand, "unit_cost": 2, "periods": 40, "warmup": 0} | options
    runs = run_sweep(table, {"kind": "optimal"}, replications=4096).runs
    expected = runs.get("exact_cost", runs["exact_value"] * (table["periods"] - table["warmup"]))
    assert abs(runs["cost"].mean() - np.mean(expected)) < 4 * runs["cost"].sem()


@pytest.mark.parametrize(
    ("options", "policy", "message"),
    [
        ({"lead_time_pmf": [0] + [0.1] * 10}, {}, r"a table of about 10\^\d+ states, and the limit is"),
        ({"yield_rate": 0.9, "lead_time": 3}, {}, r"[\d,]+ states with \d+ actions each, and the limit is"),
        ({"capacity": 5}, {"criterion": "average"}, "capacity: supplies 5 usable units a period"),
        ({"capacity": 50, "demand": "ar_garch"}, {}, "with capacity, the optimum needs independent demand"),
        ({"yield_rate": 0.9, "orders": "continuous"}, {}, 'the optimum needs orders="whole"'),
    ],
)
def test_unsolvable_variant_is_rejected(options, policy, message):
    with pytest.raises(jaxinv.InputError, match=message):
        run_sweep(POISSON | options, {"kind": "optimal"} | policy)
