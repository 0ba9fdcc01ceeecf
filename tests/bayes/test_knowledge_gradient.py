"""The knowledge gradient against a reference that solves every updated MDP."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinv.bayes import Chain, Newsvendor, decision_values, dirichlet, knowledge_gradient, observe
from jaxinv.bayes.mdp import Mdp, run_value_iteration
from tests.reference import bayes as reference
from tests.support import run_sweep

TOLERANCE = 1e-4
PRIORS = {
    "equal": lambda rng, shape: np.ones(shape) + rng.poisson(0.03, shape),
    "below one": lambda rng, shape: 0.3 * rng.gamma(0.3, size=shape) + 1e-6,
    "uneven": lambda rng, shape: rng.gamma(2, size=shape),
}


def compute_bounds(counts, costs, discount, state):
    if counts.ndim == 2:
        counts = counts[:, None]
        costs = costs[None]
    mdp = Mdp(dirichlet.compute_mean(counts), costs, discount)
    solution = run_value_iteration(mdp, jnp.zeros(len(counts)), TOLERANCE / 8)
    return solution, knowledge_gradient.compute_decision_bounds(mdp, counts[state], state, solution, TOLERANCE)


compute_bounds_jit = jax.jit(compute_bounds)


def generate_instances(shape, prior, count=8):
    rng = np.random.default_rng(0)
    for _ in range(count):
        costs = (
            rng.integers(0, 10, shape) if len(shape) == 3 else Newsvendor(biases=shape[1]).prepare().mdp_info.costs[0]
        )
        yield PRIORS[prior](rng, shape), costs.astype(float), rng.integers(shape[0])


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("discount", [0.5, 0.95, 0.99, 0.999])
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("shape", [(20, 4), (6, 3, 6)], ids=["newsvendor", "general"])
def test_decision_values_match_reference(shape, prior, discount, precision):
    for counts, costs, state in generate_instances(shape, prior):
        with jax.enable_x64(precision is np.float64):
            solution, bounds = compute_bounds_jit(counts, costs, discount, state)
        expected = reference.compute_decision_values(counts, costs, float(precision(discount)), state)
        assert bounds.converged
        actual = np.asarray(bounds.high, float) + float(solution.offset)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=max(TOLERANCE, 4 * float(solution.rounding_error)))


@pytest.mark.parametrize("knot_count", [1, 2, 3])
@pytest.mark.slow
def test_bounds_hold_for_any_knot_count(float64, monkeypatch, knot_count):
    monkeypatch.setattr(knowledge_gradient, "MAX_KNOTS", knot_count)
    compute_truncated_bounds = jax.jit(lambda *arguments: compute_bounds(*arguments))  # a new function is traced again
    loose_bound_count = 0
    for counts, costs, state in [*generate_instances((20, 4), "below one"), *generate_instances((6, 3, 6), "equal")]:
        solution, bounds = compute_truncated_bounds(counts, costs, 0.95, state)
        exact = reference.compute_decision_values(counts, costs, 0.95, state) - solution.offset
        assert (bounds.low - TOLERANCE / 2 <= exact).all()
        assert (exact <= bounds.high + TOLERANCE / 2).all()
        assert bounds.converged == ((bounds.high - bounds.low).max() <= TOLERANCE / 2)
        loose_bound_count += (bounds.high - exact).max() > 100 * TOLERANCE
    assert loose_bound_count  # so further knots do matter


def test_run_matches_reference_and_online_functions():
    game = {"biases": 3, "discount": 0.9, "prior_strength": 0.3, "estimate_noise": 0.4, "truth": "random"}
    results = run_sweep(
        {"kind": "newsvendor", **game}, {"kind": "knowledge_gradient"}, replications=8, paths=8, periods=25
    )
    problem = Newsvendor(**game)
    costs = problem.prepare().mdp_info.costs[0]
    departure_rates = []
    for _, path in results.paths.groupby("replication"):
        counts = np.full((12, 3), 0.3)
        state = 0
        departure_count = 0
        for period in path.itertuples():
            expected = reference.compute_decision_values(counts, costs, 0.9, state)
            decision = int(-period.decision)
            np.testing.assert_allclose(decision_values(problem, counts, state), expected, rtol=0, atol=TOLERANCE)
            assert (period.state, decision) == (state, expected.argmin())
            _, q_values = reference.run_policy_iteration(*reference.build_dense_mdp(counts, costs), 0.9)
            departure_count += decision != q_values[state].argmin()
            counts, state = observe(problem, counts, state, decision, period.bias)
        departure_rates.append(departure_count / 25)
    assert max(departure_rates) > 0
    np.testing.assert_allclose(results.runs["departure_rate"], departure_rates, atol=1e-6)


def test_online_functions_support_general_mdps_without_mutation():
    counts = np.ones((5, 2, 5))
    expected = reference.compute_decision_values(counts, Chain().prepare().mdp_info.costs, 0.95, 4)
    np.testing.assert_allclose(decision_values(Chain(), counts, 4), expected, rtol=0, atol=TOLERANCE)
    next_counts, state = observe(Chain(), counts, 4, 1, 0)
    assert (state, next_counts[4, 1, 0], next_counts.sum(), counts.sum()) == (0, 2, 51, 50)


@pytest.mark.parametrize(
    ("parameters", "counts", "state", "message"),
    [
        ({}, np.ones((20, 5)), 0, "must be 20 x 4, not 20 x 5"),
        ({}, np.zeros((20, 4)), 0, "counts must be positive"),
        ({}, np.ones((20, 4)), 20, "from 0 to 19"),
        ({"discount": 1}, np.ones((20, 4)), 0, "less than 1"),
        ({"bias_values": [2, 1]}, np.ones((6, 2)), 0, "ascending"),
    ],
)
def test_decision_values_rejects_invalid_arguments(parameters, counts, state, message):
    with pytest.raises(ValueError, match=message):
        decision_values(Newsvendor(**parameters), counts, state)
