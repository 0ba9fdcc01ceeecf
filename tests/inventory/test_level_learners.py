"""TD learners that choose order-up-to levels, compared with the random policy and a fitted rule."""

import numpy as np
import pytest

from jaxinv.inventory import Inventory
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.decisions import compute_level_range
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.empirical import Autoregression
from tests.properties.wide_ranges import LEARNERS, draw_learning_problem, measure_learner_ratios
from tests.support import P1, POISSON, run_sweep

SETUP_COST_PROBLEM = POISSON | {"setup_cost": 64, "demand": {"kind": "poisson", "mean": 10}}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_default_learners_cost_under_twice_fitted_rule(seed):
    ratios = measure_learner_ratios(draw_learning_problem(seed))
    assert ratios["cost"].max() < 2
    assert ratios["stock"].max() < 3


@pytest.mark.slow
def test_learners_beat_random_in_sixty_periods():
    policies = [*LEARNERS, {"kind": "random"}]
    results = run_sweep(
        [P1, P1 | {"name": "P13", "holding_cost": 25}], policies, periods=60, warmup=12, replications=512
    )
    verdicts = results.compare(*((policy["name"], "random") for policy in LEARNERS))["verdict"]
    assert list(verdicts) == ["cheaper"] * 8


def test_sarsa_beats_random_on_slow_mover():
    """The best level is 2. A gamma distribution's quantile, which ignores that demand is discrete, gives 3."""
    demand = {"kind": "poisson", "mean": 0.0835}
    problem = {"kind": "inventory", "demand": demand, "lead_time": 2, "shortage_cost": 96.5}
    results = run_sweep(problem, [{"kind": "sarsa"}, {"kind": "random"}], periods=20, warmup=5, replications=2048)
    assert list(results.compare(("sarsa", "random"))["verdict"]) == ["cheaper"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sarsa", "residual_gradient"])
def test_mlp_learns_levels_with_defaults(kind):
    policies = [{"kind": kind, "approximator": "mlp"}, {"kind": "reorder_point"}, {"kind": "random"}]
    learner_cost, rule_cost, random_cost = run_sweep(
        SETUP_COST_PROBLEM, policies, periods=3000, warmup=1500, replications=16
    ).summary["cost"]
    assert learner_cost < 1.25 * rule_cost < 0.8 * random_cost


@pytest.mark.slow
def test_large_learning_rates_do_not_diverge():
    policies = [policy | {"learning_rate": [10, 1e4]} for policy in LEARNERS]
    assert set(run_sweep(P1, policies, periods=1000).runs["status"]) == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize("decision", ["level", "order"])
def test_random_equals_learner_that_always_explores(decision):
    shared = {"decision": decision, "max_order": 40}
    policies = [{"kind": "sarsa", "exploration": 1, "cooling": 1e30} | shared, {"kind": "random"} | shared]
    paths = run_sweep(SETUP_COST_PROBLEM, policies, paths=64).paths
    learner_orders, random_orders = (rows["order"].to_numpy() for _, rows in paths.groupby("policy", observed=True))
    np.testing.assert_array_equal(learner_orders, random_orders)
    assert (random_orders.min(), random_orders.max()) == (0, 40)


def test_random_selects_levels_uniformly():
    policy = {"kind": "random", "level_range": [100, 103], "order_levels": 4}
    paths = run_sweep(POISSON | {"demand": {"kind": "poisson", "mean": 50}}, policy, paths=64).paths
    frequencies = (paths["position"] + paths["order"]).value_counts(normalize=True).to_dict()
    assert frequencies == pytest.approx(dict.fromkeys(range(100, 104), 0.25), abs=0.03)


def test_default_level_range():
    """Lead-time demand has mean 400 and standard deviation 20, and the economic order quantity is 40."""
    problem = Inventory(lead_time=3, setup_cost=8, demand=Poisson(mean=100))
    assert compute_level_range(problem.prepare().get_problem_info()) == pytest.approx((360, 500), abs=1)
    assert compute_level_range(problem.replace(unmet="lost").prepare().get_problem_info()) == pytest.approx(
        (310, 500), abs=1
    )
    assert problem.replace(holding_cost=0).prepare().configure_episode(30, 0).get_problem_info().lot == pytest.approx(
        3000
    )


def test_total_demand_std_includes_autocorrelation():
    """The total of two AR(1) periods has 2 (1 + a) / (1 - a^2) times the variance of a shock."""
    shocks = {"variance_offset": 100, "shock_weight": 0, "variance_weight": 0}
    demand = ArGarch(intercept=200, correlation=0.6, initial_demand=500, **shocks)
    assert demand.compute_total_std(2) == pytest.approx(500**0.5, rel=0.02)
    assert Autoregression(deviation=12.5, correlation=0.6).compute_total_std(2) == pytest.approx(500**0.5)
