"""A newsvendor whose requester reacts to several past rounds, against dense MDPs over tuples of rounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.bayes import Newsvendor, decision_values, observe
from jaxinv.bayes.mdp import Mdp, compute_discounted_visits, run_value_iteration
from jaxinv.bayes.policies import LocalBandit
from jaxinv.core import prepared
from tests.bayes.test_policies import compute_action_values
from tests.reference import bayes as reference
from tests.support import forbid_rank_promotion, make_spec, run_sweep

GAME = {"biases": 2, "history_length": 3, "decisions": [0, -1], "discount": 0.9}
COSTS = np.array([[1.0, 2], [0, 1]])


def test_trajectory_matches_reference(float64):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(2), 64)
    game = prepared(Newsvendor(**GAME, truth=truth, initial_state=37))
    next_states = reference.tabulate_next_states(64, 2, 2)
    step = jax.jit(Newsvendor.step)
    state = game.start(jax.random.key(0))
    expected_state = 37
    expected_counts = np.ones((64, 2))
    for period in range(200):
        decision = rng.integers(2)
        uniform = rng.random()
        state, metrics = step(game, state, decision, (uniform, np.zeros(2)))
        bias = int(uniform >= truth[expected_state, 0])
        assert observe(game, expected_counts, expected_state, decision, bias + 1)[1] == state.belief.state
        expected_counts[expected_state, bias] += 1
        expected_state = next_states[expected_state, decision, bias]
        assert state.belief.state == expected_state
        assert metrics["cost"] == pytest.approx(0.9**period * COSTS[decision, bias])
    np.testing.assert_array_equal(state.belief.counts[:, 0], expected_counts)


@pytest.mark.parametrize(("bias_count", "decision_count", "history_length"), [(3, 4, 2), (2, 3, 3), (17, 2, 2)])
def test_values_and_visits_match_dense_mdp(float64, bias_count, decision_count, history_length):
    rng = np.random.default_rng(0)
    state_count = (bias_count * decision_count) ** history_length
    probabilities = rng.dirichlet(np.ones(bias_count), state_count)
    costs = rng.random((decision_count, bias_count))

    @jax.jit
    def solve_mdp(mdp):
        solution = run_value_iteration(mdp, jnp.zeros(state_count), 1e-9)
        return solution, compute_discounted_visits(mdp, solution.policy, 7, jnp.zeros(state_count), 1e-9)

    with forbid_rank_promotion():
        solution, visits = solve_mdp(Mdp(probabilities[:, None], costs[None], 0.9))
    transitions, mean_costs = reference.build_dense_mdp(probabilities, costs)
    expected_values, q_values = reference.run_policy_iteration(transitions, mean_costs, 0.9)
    np.testing.assert_allclose(solution.relative_values + solution.offset, expected_values, atol=1e-8)
    identity = np.eye(state_count)
    chain = transitions[np.arange(state_count), q_values.argmin(1)]
    expected_visits = np.linalg.solve(identity - 0.9 * chain, identity[7])
    np.testing.assert_allclose(visits.relative_values + visits.offset, expected_visits, atol=1e-8)


def test_knowledge_gradient_matches_reference():
    rng = np.random.default_rng(0)
    game = Newsvendor(biases=2, history_length=2, discount=0.9)
    costs = game.prepare().mdp_info.costs[0]
    for state in range(0, 36, 5):
        counts = 0.3 * rng.gamma(1, size=(36, 2)) + 1e-3
        expected = reference.compute_decision_values(counts, costs, 0.9, state)
        np.testing.assert_allclose(decision_values(game, counts, state), expected, rtol=0, atol=1e-4)


def test_local_bandit_matches_equivalent_general_mdp():
    """At depth 0 no count is updated, so it is irrelevant that the actions of the general MDP do not share theirs."""
    counts = np.random.default_rng(0).gamma(1, size=(16, 2))
    transitions, mean_costs = reference.build_dense_mdp(counts, COSTS)
    general = jaxinv.bayes.FiniteMdp(transitions=transitions, costs=mean_costs, discount=0.9)
    expected = compute_action_values(LocalBandit(depth=0), general, transitions + 1e-12, 9)
    actual = compute_action_values(LocalBandit(depth=0), Newsvendor(**GAME | {"history_length": 2}), counts[:, None], 9)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_behavioural_bias_increases_with_underfunding_in_either_round():
    game = Newsvendor(biases=6, history_length=2).prepare()
    mean_biases = np.reshape(game.sample_true_probabilities(jax.random.key(0)) @ np.arange(6), (6, 7, 6, 7))
    newest_effect = mean_biases.mean((0, 2, 3))
    assert (np.diff(newest_effect) > 0.1).all()
    np.testing.assert_allclose(mean_biases.mean((0, 1, 2)), newest_effect, atol=0.1)


def test_history_that_the_requester_ignores_changes_no_optimal_cost():
    truth = np.random.default_rng(0).dirichlet(np.ones(2), 6)
    game = {"kind": "newsvendor", "biases": 2}
    games = [
        game | {"name": "short", "truth": truth},
        game | {"name": "long", "truth": np.repeat(truth, 6, 0), "history_length": 2},
    ]
    costs = run_sweep(games, {"kind": "optimal"}).runs.set_index("problem")["cost"]
    np.testing.assert_allclose(costs["long"], costs["short"], rtol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"history_length": 5}, r"history_length: 4 biases and 5 decisions give 20\^5 states, and the limit is 1,000,"),
        ({"history_length": 0}, "history_length must be greater than or equal to 1"),
        (GAME | {"prior": np.ones((4, 2))}, "prior: must be 64 x 2, not 4 x 2"),
    ],
)
def test_invalid_histories_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.run(make_spec({"kind": "newsvendor"} | parameters, {"kind": "exploit"}))
