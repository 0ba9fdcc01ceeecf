"""The dynamics, priors and parameter validation of the Bayesian problems."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.bayes import Newsvendor
from jaxinv.spec.spec import load_spec
from tests.reference import bayes as reference
from tests.reference.published import CHAIN_OPTIMUM
from tests.support import make_spec, run_sweep

GAME = {"kind": "newsvendor", "bias_values": [1, 2, 5], "discount": 0.8}
TRUTH = np.random.default_rng(0).dirichlet(np.ones(3), 12)
TWO_STATES = {"kind": "finite_mdp", "transitions": [[[0.5, 0.5]], [[0, 1]]], "costs": [[1], [0]]}


@pytest.mark.parametrize("noise", [0, 1.5])
def test_newsvendor_matches_its_mdp(noise):
    problem = GAME | {"estimate_noise": noise, "truth": TRUTH, "initial_state": 7}
    results = run_sweep(problem, {"kind": "optimal"}, replications=10_000, periods=64, paths=20, precision="float64")
    path = results.paths
    overage, underage = (np.maximum(sign * (path["allocation"] - path["demand"]), 0) for sign in (1, -1))
    weight = 0.8 ** (path["period"] - 1)
    np.testing.assert_allclose(path["cost"], weight * (overage + 3 * underage), atol=1e-9)
    np.testing.assert_allclose(path["requester_cost"], weight * (overage + 9 * underage), atol=1e-9)
    estimate = path["request"] - path["bias"] - noise * stats.norm.ppf(0.9)
    np.testing.assert_allclose(path["allocation"], estimate + path["bias"] + path["decision"])
    assert (estimate - path["demand"]).agg(["mean", "std"]).tolist() == pytest.approx(
        [0, noise], abs=0.1 * noise + 1e-9
    )

    def compute_expected_cost(surplus):
        return stats.norm(surplus, noise).expect(lambda x: max(x, -3 * x)) if noise else max(surplus, -3 * surplus)

    cost_matrix = np.array([[compute_expected_cost(bias - cut) for bias in (1, 2, 5)] for cut in (0, 1, 2, 5)])
    costs = results.runs["cost"]
    expected_values, _ = reference.run_policy_iteration(*reference.build_dense_mdp(TRUTH, cost_matrix), 0.8)
    assert costs.mean() == pytest.approx(expected_values[7], abs=4 * costs.sem())
    np.testing.assert_allclose(
        Newsvendor(bias_values=[1, 2, 5], estimate_noise=noise).prepare().mdp_info.costs[0], cost_matrix, atol=1e-6
    )


@pytest.mark.parametrize("truth", ["random", "behavioural"])
def test_accurate_prior_follows_sampled_probabilities(truth):
    game = Newsvendor(biases=6, truth=truth, prior="accurate", prior_strength=2).prepare()
    first, second = (game.start(jax.random.key(seed)) for seed in (0, 1))
    np.testing.assert_allclose(first.truth.sum(-1), 1, rtol=1e-6)
    np.testing.assert_allclose(first.belief.counts, 12 * first.truth, rtol=1e-5, atol=1e-9)
    assert not np.allclose(first.truth, second.truth)
    assert (Newsvendor(truth=truth, prior_strength=3).prepare().start(jax.random.key(0)).belief.counts == 3).all()


def test_behavioural_bias_increases_after_underfunding():
    truth = Newsvendor(biases=16).prepare().sample_true_probabilities(jax.random.key(0)).reshape(16, 17, 16)
    assert (np.diff((truth @ np.arange(16)).mean(0)[::4]) > 0).all()


@pytest.mark.slow
def test_chain_optimum_matches_published_reward():
    rewards = run_sweep({"kind": "chain"}, {"kind": "optimal"}, periods=1000, replications=10_000).runs["total_reward"]
    assert rewards.sem() < 3
    assert rewards.mean() == pytest.approx(CHAIN_OPTIMUM, abs=3 * rewards.sem())


def test_finite_mdp_matches_closed_form_value():
    costs = run_sweep(TWO_STATES | {"discount": 0.9}, {"kind": "exploit"}, replications=4000).runs["cost"]
    assert costs.mean() == pytest.approx(1 / (1 - 0.45), abs=4 * costs.sem())


def test_only_extra_list_nesting_creates_grid_axis():
    def count_scenarios(**parameters):
        return len(load_spec(make_spec({"kind": "newsvendor", **parameters}, {"kind": "exploit"})).scenarios)

    assert count_scenarios(biases=[4, 8]) == count_scenarios(bias_values=[1, 2, 5], prior=["equal", TRUTH]) == 2
    assert count_scenarios(bias_values=[1, 2, 5], truth=TRUTH) == 1


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (
            GAME | {"truth": TRUTH * np.where(np.arange(12) == 4, 0.9, 1)[:, None]},
            r"truth: each row must sum to 1.*\[4\].* 0.9",
        ),
        (GAME | {"truth": TRUTH[:5]}, "truth: must be 12 x 3, not 5 x 3"),
        (GAME | {"truth": [[1, 0, 0], [1]]}, "rows differ in length"),
        (GAME | {"prior": np.eye(12, 3)}, r"prior: counts must be positive, but entry \[0, 1\]"),
        (GAME | {"prior": "exact"}, "'equal' or 'accurate'"),
        (GAME | {"prior_strength": 0}, "prior_strength must be greater than 0"),
        (GAME | {"discount": 1}, "discount must be less than 1"),
        (GAME | {"discount": 1 - 1e-9}, "float64"),
        (GAME | {"bias_values": [1, 5, 2]}, "ascending"),
        (GAME | {"biases": 3}, "not both"),
        (GAME | {"initial_state": 12}, "below the number of states, 12"),
        ({"kind": "newsvendor", "biases": 2048}, r"one run needs about [\d.]+ GB"),
        ({"kind": "newsvendor", "biases": 10**6}, "biases must be less than or equal to 2048"),
        (TWO_STATES | {"costs": [[1, 2], [3, 4]]}, "costs: must be 2 x 1 or 2 x 1 x 2, not 2 x 2"),
        (TWO_STATES | {"transitions": [[[0.5, 0.6]], [[0, 1]]]}, "sum to 1"),
        ({"kind": "finite_mdp"}, "transitions: is required"),
        ({"kind": "inventory"}, "does not fit"),
    ],
)
def test_invalid_problems_are_rejected(problem, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.run(make_spec(problem, {"kind": "knowledge_gradient"}))
