"""Validation matches the scored run, and results report a training that did not improve on the starting policy."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core import Problem
from jaxinv.learning import Agent
from jaxinv.learning.validation import COLUMN_COUNT, Validation
from tests.reference import benchmark_instances
from tests.support import POISSON, run_sweep

SLOW_STORE = {"supplier": "depot", "shortage_cost": 30, "demand": {"kind": "poisson", "mean": 0.05}}
SLOW_NETWORK = {
    "kind": "network",
    "node": [
        {"name": "depot", "lead_time": 3, "holding_cost": 0.5},
        {"name": "east"} | SLOW_STORE,
        {"name": "west"} | SLOW_STORE,
    ],
}


class StartupProblem(Problem):
    """Each of the first 100 periods costs 1,000, and every period costs the action."""

    def start(self, key):
        return jnp.int32(0)

    def draw(self, key, periods):
        return jnp.zeros(periods)

    def step(self, period, action, draw):
        return period + 1, {"cost": 1000.0 * (period < 100) + action}


class RareFailureProblem(StartupProblem):
    def rare_event(self):
        return "cost", 1e7


class DriftingAgent(Agent):
    """Its action starts at 5, and each of two steps adds `change`."""

    change: float = -1.0
    training_steps = 2

    def act(self, policy_state, observation, draw):
        return self.learnt, policy_state

    def start_training(self, problem, key):
        return jnp.asarray(5.0)

    def train_step(self, action, problem, key, step):
        return action + self.change


def test_improvement_matches_paired_t_test():
    rng = np.random.default_rng(0)
    baseline_costs = rng.normal(10, 5, (200, COLUMN_COUNT))
    costs = baseline_costs + rng.normal(-0.4, 1, baseline_costs.shape)
    expected = stats.ttest_rel(baseline_costs, costs, axis=1).statistic > 3
    assert 50 < expected.sum() < 150
    np.testing.assert_array_equal(Validation([], 1, 0.0).is_improvement(costs, baseline_costs), expected)


@pytest.mark.parametrize(("periods", "warmup"), [(100_000, 0), (100_000, 60), (10_000, 9000)])
def test_truncated_validation_weights_startup_cost(periods, warmup):
    policy = jaxinv.train(StartupProblem(), DriftingAgent(), periods=periods, warmup=warmup)
    startup_cost = 1000 * max(100 - warmup, 0) / (periods - warmup)
    np.testing.assert_allclose(policy.learning_curve["cost"], startup_cost + np.array([5, 4, 3]), rtol=1e-5)


def test_gain_below_rare_event_cost_is_rejected():
    policies = [jaxinv.train(problem, DriftingAgent()) for problem in (StartupProblem(), RareFailureProblem())]
    assert [(policy.learnt, policy.training_improved) for policy in policies] == [(3, 1), (5, 0)]


def test_results_report_unimproved_trainings():
    policies = [
        {"name": "worse", "kind": DriftingAgent, "change": [1, 2, 3]},
        {"name": "better", "kind": DriftingAgent, "change": [-1, -2]},
    ]
    results = run_sweep(
        {"name": "plant", "kind": StartupProblem}, policies, replications=2, confirm_replications=2, seeds=1
    )
    improved = results.runs.groupby("policy", observed=True)["training_improved"].mean()
    assert improved.to_dict() == {"worse": 0, "better": 1}
    assert results.summary["best_point"].tolist() == ["the starting rule", "change=-2"]
    (sentence,) = (sentence for sentence in results.verdict if "starting rule" in sentence)
    assert sentence.startswith("Training did not improve on the starting rule of worse on plant.")
    assert not any("for worse" in sentence for sentence in results.verdict)
    assert results.policy("plant", "worse").training_improved == 0


@pytest.mark.slow
def test_unimproved_ppo_is_reported_as_starting_rule(tmp_path):
    """PPO starts from the lead-time demand plus one standard deviation: 15 + sqrt(15), which rounds to 19."""
    problem = POISSON | {"unmet": "lost", "lead_time": 2}
    agent = {"kind": "ppo", "steps": 30, "batch": 16, "minibatches": 4, "hidden": [16], "learning_rate": [1e-5, 1e-4]}
    results = run_sweep(problem, [agent, {"kind": "base_stock", "level": 19}], periods=100, warmup=20, seeds=2)
    agent_cost, rule_cost = results.summary["cost"]
    assert agent_cost == rule_cost
    assert results.summary["best_point"][0] == "the starting rule"
    assert "Training did not improve on the starting rule of ppo" in results.report(tmp_path).read_text()


@pytest.mark.slow
def test_neural_matches_fitted_rule_on_slow_movers():
    policies = [{"kind": "neural"}, {"kind": "echelon_base_stock"}]
    summary = run_sweep(SLOW_NETWORK, policies, periods=60, replications=2000, seeds=1).summary
    neural_cost, rule_cost = summary["cost_per_period"]
    assert neural_cost <= rule_cost < 2.95


@pytest.mark.slow
def test_unimproved_neural_follows_fitted_rule():
    problem = {"kind": "perishable", "demand": {"kind": "geometric", "mean": 5}, "shortage_cost": 100}
    policies = [{"kind": "neural", "hidden": [2], "steps": 1, "batch": 2}, {"kind": "waste_aware_base_stock"}]
    runs = run_sweep(problem, policies, seeds=1).runs
    costs = runs.pivot(index="replication", columns="policy", values="cost")
    np.testing.assert_array_equal(costs["neural"], costs["waste_aware_base_stock"])
    assert (runs.query("policy == 'neural'")["training_improved"] == 0).all()


@pytest.mark.slow
def test_small_gain_is_confirmed_on_more_runs():
    """The fitted rule is 0.62% above the optimum, which the regular validation runs are too few to show."""
    problem_spec = benchmark_instances.make_dual_sourcing(3, 10, 495, 5, 4)
    policies = [{"kind": "neural"}, {"kind": "optimal", "criterion": "average"}]
    summary = run_sweep(problem_spec, policies, replications=1024, seeds=1).summary
    assert summary["training_improved"][0] == 1
    assert summary["gap"][0] < 0.005
