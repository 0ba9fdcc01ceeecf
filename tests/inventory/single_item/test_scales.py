"""Planners, fitted rules and `optimal` at extreme parameter values: long cycles, large means, rare shortages."""

import numpy as np
import pytest
from scipy import stats

from jaxinv.core import streams
from jaxinv.core.binding import bind_problem
from jaxinv.inventory import Inventory
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.single_item import importance_sampling
from jaxinv.learning.rollout import Rollout
from tests.properties.wide_ranges import draw_planning_problem, measure_planner_gaps
from tests.support import POISSON, make_constant_demand, run_sweep

PLANNERS = [{"kind": kind} for kind in ("rollout", "look_ahead", "reorder_point", "optimal")]


def compute_cost_per_period(*arguments, **settings):
    return run_sweep(*arguments, **settings).summary.set_index("policy")["cost_per_period"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [156, 3, 157, 55, 158])
def test_gaps_are_bounded_on_random_instances(seed):
    gaps = measure_planner_gaps(draw_planning_problem(seed))["value"]
    max_gaps = {"bounds": 4, "beaten": 4, "rollout": 3, "fit": 0.005, "neural": 0.03}
    assert len(gaps) and all(gap <= max_gaps[name] for name, gap in gaps.items()), gaps


@pytest.mark.slow
def test_planning_horizon_covers_order_cycle():
    costs = compute_cost_per_period(POISSON | {"setup_cost": 1000}, PLANNERS, periods=240)
    assert costs["reorder_point"] == pytest.approx(97.9, rel=0.005)
    assert max(costs["rollout"], costs["look_ahead"]) < costs["reorder_point"]


@pytest.mark.slow
def test_planners_order_under_lost_sales_with_long_cycles():
    problem = {"unmet": "lost", "setup_cost": 100, "shortage_cost": 4, "holding_cost": 0.02}
    costs = compute_cost_per_period(
        POISSON | problem | {"demand": {"kind": "poisson", "mean": 2}}, PLANNERS[:2], periods=240
    )
    assert costs.to_numpy() == pytest.approx(2.97, rel=0.04)


def test_default_horizon_is_truncated_at_last_period():
    problem = {
        "kind": "inventory",
        "lead_time": 0,
        "setup_cost": 5000,
        "shortage_cost": 1000,
        "demand": make_constant_demand(10),
    }
    path = run_sweep(problem, {"kind": "look_ahead"}, periods=20, replications=1, paths=1).paths
    assert path["order"].tolist() == [200] + [0] * 19


@pytest.mark.slow
def test_rollout_resolution_suffices_for_large_mean():
    problem = POISSON | {"lead_time": 0, "demand": {"kind": "poisson", "mean": 100_000}}
    assert compute_cost_per_period(problem, PLANNERS[0], periods=60, replications=256).item() == pytest.approx(
        555.4, rel=0.02
    )


def test_rollout_footprint_is_linear_in_lead_time():
    def compute_footprint(lead_time):
        return bind_problem(Rollout(), Inventory(lead_time=lead_time, demand=Poisson()).prepare()).footprint()

    assert compute_footprint(400) - compute_footprint(100) == 4 * (compute_footprint(100) - compute_footprint(25))
    assert compute_footprint(400) < 3 * compute_footprint(25)


def test_fit_uses_all_periods_and_excludes_warmup():
    problem = POISSON | {"initial_stock": 11_000}
    (row,) = run_sweep(problem, {"kind": "base_stock"}, periods=5000, warmup=2500).summary.itertuples()
    assert (row.fitted_level, row.cost_per_period) == (14, pytest.approx(5.87, rel=0.01))


@pytest.mark.slow
def test_fit_finds_global_minimum_over_cycle_lengths():
    """Zheng and Federgruen's hardest instances: an order every period is nearly as cheap as one in two."""
    problem = POISSON | {"lead_time": 0, "setup_cost": 64, "demand": {"kind": "poisson", "mean": [60, 65, 70]}}
    summary = run_sweep(problem, PLANNERS[2:], periods=2000).summary.query("policy == 'reorder_point'")
    assert summary["gap"].max() < 0.003


@pytest.mark.slow
def test_fit_finds_single_order_policy_on_short_run():
    """The best rule that orders twice costs 3% more."""
    problem = {"lead_time": 20, "setup_cost": 43_400, "shortage_cost": 13.8, "initial_stock": -263}
    problem = POISSON | problem | {"demand": {"kind": "poisson", "mean": 173}}
    assert run_sweep(problem, PLANNERS[2], periods=60).summary["setup"].item() / 43_400 == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("unmet", "lead_time"), [("backlog", 0), ("backlog", 9), ("lost", 0)])
def test_fit_accounts_for_rare_shortages(unmet, lead_time):
    problem = POISSON | {"unmet": unmet, "lead_time": lead_time, "shortage_cost": 1e6}
    level = run_sweep(problem, {"kind": "base_stock"}, periods=60, warmup=lead_time).summary["fitted_level"].item()
    assert level == stats.poisson.ppf(1e6 / (1e6 + 1), 5 * (lead_time + 1))


def test_importance_sampling_matches_mean_and_tail_probability():
    problem = Inventory(lead_time=2, shortage_cost=1e6, demand=Poisson()).prepare()
    key = streams.key_for(streams.MODEL_STREAM, 1, 1)
    demands, weights = map(
        np.asarray, importance_sampling.sample_weighted_paths(problem, problem.start(key), key, 20_000, 4)
    )
    assert demands @ weights == pytest.approx([5] * 4, rel=0.015)
    assert (demands[:3].sum(0) > 37) @ weights == pytest.approx(stats.poisson.sf(37, 15), rel=0.1)


@pytest.mark.slow
def test_neural_is_no_worse_than_initial_policy():
    policies = [{"kind": "neural", "learning_rate": [1e-2, 1], "steps": 100}, *PLANNERS[2:]]
    points = run_sweep(POISSON | {"setup_cost": 1000}, policies, periods=60, replications=1024, seeds=1).points
    *neural_costs, rule_cost, optimal_cost = points["cost"]
    assert optimal_cost < min(neural_costs) <= max(neural_costs) < 1.005 * rule_cost


NO_GARCH = {"kind": "ar_garch", "shock_weight": 0, "variance_weight": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ({"demand": NO_GARCH | {"variance_offset": 0}}, 42 * 9 / 60),  # only the first period's 42 units are short
        ({"demand": NO_GARCH | {"intercept": 20, "variance_offset": 1}}, 12.66),
        ({"demand": {"kind": "ar_garch", "variance_offset": 0}}, 26.6),
        ({"demand": {"kind": "poisson", "mean": 1}, "initial_stock": 2.5}, 2.952),
        ({"demand": {"kind": "poisson", "mean": 1}, "initial_stock": 6.75, "unmet": "lost"}, None),
    ],
)
def test_exact_value_matches_simulation_with_low_noise_or_fractional_stock(problem, expected):
    runs = run_sweep({"kind": "inventory"} | problem, PLANNERS[3], periods=60, replications=20_000).runs
    costs = runs["cost"] / 60
    low, value, high = runs[["exact_low", "exact_value", "exact_high"]].iloc[0]
    assert low - 4 * costs.sem() - 1e-5 <= costs.mean() <= high + 4 * costs.sem() + 1e-5
    assert high - low < 0.02 * value
    assert value == pytest.approx(expected or costs.mean(), rel=0.005)
