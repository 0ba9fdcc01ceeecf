"""PPO's formulas against reference values, and what the generic agents learn on user-defined problems."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxinv
from jaxinv.inventory import Inventory
from jaxinv.inventory.counts import Poisson
from jaxinv.learning import ppo
from tests.library.plugins import Machine, Shops
from tests.support import P1, POISSON, run_sweep

KEYS = jax.random.split(jax.random.key(0), 512)


def estimate_mean_cost(problem, policy):
    return float(jax.vmap(lambda key: jaxinv.simulate(problem, policy, key).figures["cost"])(KEYS).mean())


@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_advantages_are_weighted_td_error_sums(discount, trace_decay, seed):
    rewards, values = np.random.default_rng(seed).normal(size=(2, 6))
    td_errors = rewards + discount * np.append(values[1:], 0) - values
    expected = [sum((discount * trace_decay) ** k * error for k, error in enumerate(td_errors[t:])) for t in range(6)]
    np.testing.assert_allclose(
        jax.jit(ppo.estimate_advantages)(rewards, values, discount, trace_decay), expected, atol=1e-5
    )


def test_clipped_objective_values():
    ratios = np.array([1.5, 1.5, 0.5, 0.5, 1.1])
    advantages = np.array([2.0, -2, 2, -2, 2])
    np.testing.assert_allclose(ppo.compute_clipped_objective(ratios, advantages, 0.2), [2.4, -3, 1, -1.6, 2.2])


@pytest.mark.slow
@pytest.mark.parametrize("policy_spec", [{"kind": "neural", "steps": 200}, {"kind": "ppo"}])
def test_networks_learn_newsvendor_quantiles(policy_spec):
    """Demand is uniform up to 1, 2 and 3, and the critical ratio 0.8."""
    policy = jaxinv.train(Shops(), policy_spec | {"hidden": [8], "batch": 64}, periods=16)
    actions = jaxinv.simulate(Shops(), policy, KEYS[0], record="action").path["action"]
    np.testing.assert_allclose(actions.mean(0), [0.8, 1.6, 2.4], rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy_spec",
    [
        {"kind": "ppo", "steps": 100, "batch": 32},
        {"kind": "neural", "steps": 200, "batch": 32},
        {"kind": "sarsa", "episodes": 300},
        {"kind": "residual_gradient", "episodes": 300},
    ],
    ids=lambda policy_spec: policy_spec["kind"],
)
def test_agents_learn_repair_threshold(policy_spec):
    """Repairing at a wear of w costs (10 + w^2 / 2) / (w + 1) a period, which is least, 3.58, at w = 3.58."""
    assert estimate_mean_cost(Machine(), jaxinv.train(Machine(), policy_spec)) / 60 < 1.05 * 3.58


@pytest.mark.slow
def test_ppo_approaches_lost_sales_optimum():
    problem = POISSON | {"unmet": "lost", "lead_time": 4, "shortage_cost": 4}
    policies = [{"kind": "ppo"}, {"kind": "optimal", "criterion": "average"}]
    (row, _) = run_sweep(problem, policies, periods=1100, warmup=100, replications=256, seeds=1).summary.itertuples()
    assert row.given == "observations"
    assert 0 < row.gap < 0.01


@pytest.mark.slow
def test_trained_sarsa_beats_fitted_rule_and_is_frozen():
    policies = [{"kind": "sarsa", "episodes": 500}, {"kind": "reorder_point"}]
    results = run_sweep(P1, policies, periods=60, warmup=12, replications=512, seeds=2, weights=4)
    trained_cost, rule_cost = results.summary["controllable_cost"]
    assert trained_cost < 0.95 * rule_cost
    weights = results.weights.query("name == 'surface'")["weights"].tolist()
    assert (weights[0] == weights[2]).all()
    assert (weights[0] != weights[1]).all()


class HoldingSurcharge(Inventory):
    def score(self, quantities):
        metrics = super().score(quantities)
        return metrics | {name: metrics[name] + 100 * quantities["held"] for name in ("cost", "controllable_cost")}


@pytest.mark.slow
def test_training_episodes_use_subclass_score():
    problem = HoldingSurcharge(lead_time=0, demand=Poisson())
    policy = jaxinv.train(problem, {"kind": "neural", "hidden": [8], "batch": 32}, periods=100)
    assert jaxinv.decide(problem, policy, stock=-3, previous_demand=5) - 3 == stats.poisson.ppf(9 / 110, 5)
