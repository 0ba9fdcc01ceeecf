"""The Bayesian policies against published and Monte Carlo values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinv.bayes import Chain, FiniteMdp, gittins
from jaxinv.bayes.policies import (
    Exploit,
    LocalBandit,
    PosteriorSampling,
    ValueOfInformation,
    estimate_information_gains,
)
from jaxinv.bayes.problem import Belief
from jaxinv.core.binding import bind_problem
from tests.reference import bayes as reference
from tests.reference.published import GITTINS
from tests.support import run_sweep


def compute_action_values(policy, problem, counts, state=0):
    policy = bind_problem(policy, problem.prepare())
    belief = Belief(jnp.int32(state), jnp.array(counts, float))
    policy_state = policy.start(None)

    @jax.jit
    def evaluate_actions():
        model = policy.solve_posterior_mean(belief, policy_state.relative_values)
        return policy.evaluate_actions(model, policy_state, jax.random.key(0)).values

    return evaluate_actions()


def test_gittins_index_matches_published_values(float64):
    counts = jnp.array(list(GITTINS), float).T
    index = jax.jit(gittins.compute_index, static_argnums=3)(
        counts, jnp.array([[-1.0], [0]]), jnp.full((2, 1), 0.9), 50
    )
    np.testing.assert_allclose(-index * (1 - 0.9), list(GITTINS.values()), atol=1e-4)


# From state 0 each action pays 1 if it leads to state 1, and nothing if to state 2. Both return to 0.
BANDIT = FiniteMdp(transitions=[[[1, 0, 0]] * 2] * 3, costs=[[[0, -1, 0]] * 2] * 3, discount=0.9**0.5)
KNOWN_AND_UNKNOWN = [[[1e-9, 6000, 4000], [1e-9, 1, 1]], *[[[1e9, 1e-9, 1e-9]] * 2] * 2]


def test_local_bandit_explores_uncertain_arm():
    assert compute_action_values(Exploit(), BANDIT, KNOWN_AND_UNKNOWN).argmin() == 0
    index = compute_action_values(LocalBandit(depth=16), BANDIT, KNOWN_AND_UNKNOWN)
    assert index.argmin() == 1
    assert (index[0] - index[1]) * (1 - 0.9) == pytest.approx(GITTINS[1, 1] - 0.6, abs=0.002)


def test_local_bandit_exploits_at_depth_zero():
    policy = {"kind": "local_bandit", "depth": [0, 2]}
    rates = run_sweep({"kind": "newsvendor", "prior_strength": 0.3}, policy, periods=100).points["departure_rate"]
    assert rates[0] == 0 < rates[1]


def test_information_gain_values():
    q_values = jnp.array([[1.0, 6, 9], [5, 2, 9], [0, 1, 0]])  # means 2, 3 and 6
    np.testing.assert_allclose(estimate_information_gains(q_values), [(5 - 3) / 3, (2 - 1) / 3, (2 - 0) / 3])


def sample_q_values(counts, state, model_count):
    rng = np.random.default_rng(0)
    costs = Chain(states=3).prepare().mdp_info.costs
    mdps = (reference.build_dense_mdp(rng.gamma(counts), costs) for _ in range(model_count))
    return np.array([reference.run_policy_iteration(*mdp, 0.5)[1][state] for mdp in mdps])


def test_value_of_information_matches_monte_carlo():
    counts = np.random.default_rng(1).gamma(1, size=(3, 2, 3)) + 0.2
    q_values = sample_q_values(counts, 2, 8000)
    best, other = np.argsort(q_values.mean(0))
    expected = q_values.mean(0)
    best_gain = np.maximum(q_values[:, best] - expected[other], 0).mean()
    other_gain = np.maximum(expected[best] - q_values[:, other], 0).mean()
    expected[[best, other]] -= best_gain, other_gain
    actual = compute_action_values(ValueOfInformation(models=8000), Chain(states=3, discount=0.5), counts, 2)
    assert actual[1] - actual[0] == pytest.approx(expected[1] - expected[0], abs=0.15)


def test_posterior_sampling_matches_probability_of_optimality():
    counts = np.random.default_rng(1).gamma(1, size=(3, 2, 3)) + 0.2
    problem = {"kind": "chain", "states": 3, "discount": 0.5, "prior": counts, "initial_state": 2}
    actions = run_sweep(problem, {"kind": "posterior_sampling"}, periods=1, replications=1000, paths=1000).paths[
        "action"
    ]
    assert 0.1 < actions.mean() < 0.9
    assert actions.mean() == pytest.approx(sample_q_values(counts, 2, 4000).argmin(1).mean(), abs=4 * actions.sem())


def test_posterior_sampling_resample_interval():
    policy = bind_problem(PosteriorSampling(resample_every=3), Chain(states=9).prepare())
    act = jax.jit(PosteriorSampling.act)
    policy_state = policy.start(None)
    samples = []
    for key in jax.random.split(jax.random.key(0), 6):
        _, policy_state = act(policy, policy_state, Belief(jnp.int32(0), jnp.ones((9, 2, 9))), key)
        samples.append(policy_state.sampled_policy.tolist())
    assert samples[0] == samples[1] == samples[2] != samples[3] == samples[4] == samples[5]


def test_ties_are_broken_consistently():
    """Under equal counts, cutting by 1 or by 2 costs the same, and float32 must not decide between them."""
    game = {"kind": "newsvendor", "biases": 4, "prior_strength": [0.1, 0.7, 1, 3, 1e4], "discount": [0.9, 0.999]}
    assert set(run_sweep(game, {"kind": "exploit"}, periods=1, replications=1, paths=1).paths["decision"]) == {-1}


@pytest.mark.slow
def test_policies_are_optimal_with_strong_accurate_prior():
    kinds = ["optimal", "exploit", "knowledge_gradient", "local_bandit", "value_of_information", "posterior_sampling"]
    game = {"kind": "newsvendor", "truth": "random", "prior": "accurate", "prior_strength": 1e9}
    summary = run_sweep(game, [{"kind": kind} for kind in kinds], replications=20, backend="xla").summary
    assert (summary["cost"] - summary["cost"][0]).tolist() == [0] * 6
    assert summary["given"].tolist() == ["state"] + ["observations"] * 5
