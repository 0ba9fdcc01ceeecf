"""At their defaults, the temporal-difference learners beat a random policy wherever they are accepted."""

import pytest

import jaxinv
from tests.learning.problems import OneItem, UniformAction
from tests.properties.instances import draw_instance
from tests.support import POISSON, run_sweep

LEARNERS = [{"kind": "sarsa"}, {"kind": "residual_gradient"}]


def test_learners_beat_random_on_perishables():
    problems = [
        {"name": "default", "kind": "perishable"},
        {"name": "purchases", "kind": "perishable", "unit_cost": 30, "shortage_cost": 50, "discount": 0.9},
    ]
    summary = run_sweep(problems, [*LEARNERS, {"kind": "random"}], periods=60, replications=256).summary
    costs = summary.pivot(index="problem", columns="policy", values="cost_per_period")
    assert costs["random"]["default"] == pytest.approx(13.9, rel=0.03)
    assert (costs[["sarsa", "residual_gradient"]].max(axis=1) < costs["random"]).all()


# Slow movers, set-up costs, extreme cost ratios and a shelf life of one period.
@pytest.mark.parametrize("seed", [0, 48, 100, 148, 184, 145, 217])
def test_learners_beat_random_in_short_runs(seed):
    summary = run_sweep(draw_instance(seed)[0], [*LEARNERS, {"kind": "random"}], replications=2048).summary
    *learner_costs, random_cost = summary["cost"]
    assert max(learner_costs) < random_cost


@pytest.mark.parametrize("setup_cost", [0, 120])
def test_initial_q_values_approximate_fitted_rule(setup_cost):
    problem = POISSON | {"setup_cost": setup_cost}
    frozen_learner = {"kind": "sarsa", "learning_rate": 1e-9, "exploration": 0}
    learner_cost, rule_cost = run_sweep(problem, [frozen_learner, {"kind": "reorder_point"}], periods=200).summary[
        "cost"
    ]
    assert learner_cost < 1.15 * rule_cost


@pytest.mark.slow
def test_learners_beat_random_on_drifting_problem():
    policies = [*LEARNERS, {"kind": UniformAction}]
    *learner_costs, random_cost = run_sweep({"kind": OneItem}, policies, periods=60, seeds=1).summary["cost"]
    assert max(learner_costs) < random_cost / 2


@pytest.mark.parametrize(
    "problem_spec", [{"kind": "dual_sourcing"}, {"kind": "network", "node": [{"name": "store", "demand": "poisson"}]}]
)
def test_learners_reject_vector_actions(problem_spec):
    with pytest.raises(jaxinv.InputError, match=r'needs a Discrete action_space, .* is a Box; use kind = "neural"'):
        jaxinv.train(jaxinv.make(problem_spec)[1], "sarsa")
