"""Value iteration against QuantEcon, and the Dirichlet sampler against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from quantecon.markov import DiscreteDP
from scipy import stats

from jaxinv.bayes import Newsvendor, dirichlet, mdp, solve
from jaxinv.bayes.mdp import Mdp, run_value_iteration
from tests.reference import bayes as reference
from tests.support import run_sweep

run_value_iteration_jit = jax.jit(run_value_iteration)


def solve_with_quantecon(transitions, costs, discount):
    solution = DiscreteDP(-costs, transitions, discount).solve("policy_iteration")
    return -solution.v, solution.sigma


@pytest.mark.parametrize("discount", [0, 0.5, 0.95, 0.999])
@pytest.mark.parametrize(("states", "concentration"), [(1, 1), (6, 0.05), (30, 1)])
def test_general_mdps_match_quantecon(discount, states, concentration):
    rng = np.random.default_rng(states)
    transitions = rng.dirichlet(np.full(states, concentration), (2, 10, states, 3))
    costs = rng.normal(size=(2, 10, states, 3))
    actual = solve(transitions, costs, discount, tolerance=1e-7)
    assert actual.converged.all()
    for index in np.ndindex(2, 10):
        values, policy = solve_with_quantecon(transitions[index], costs[index], discount)
        np.testing.assert_allclose(actual.values[index], values, rtol=0, atol=actual.error[index] + 1e-8)
        np.testing.assert_array_equal(actual.policy[index], policy)


@pytest.mark.parametrize("biases", [3, 12])
@pytest.mark.parametrize("tolerance", [1e-4, 0.5])
def test_newsvendor_mdp_matches_quantecon(biases, tolerance):
    costs = Newsvendor(biases=biases, estimate_noise=0.7).prepare().mdp_info.costs
    probabilities = np.random.default_rng(0).dirichlet(np.full(biases, 0.5), biases * (biases + 1))
    actual = run_value_iteration_jit(Mdp(probabilities[:, None], costs, 0.9), jnp.zeros(len(probabilities)), tolerance)
    values, policy = solve_with_quantecon(*reference.build_dense_mdp(probabilities, costs[0]), 0.9)
    assert actual.error_bound <= tolerance
    assert abs(actual.relative_values + actual.offset - values).max() <= actual.error_bound + actual.rounding_error
    assert tolerance > 0.1 or (actual.policy == policy).all()


def test_float32_converges_on_periodic_chain():
    cycle = np.roll(np.eye(2, dtype=np.float32), 1, 1)[:, None]
    discount = 0.999
    actual = solve(cycle, np.array([[0.0], [1000.0]]), discount)
    assert actual.converged
    np.testing.assert_allclose(actual.values, np.array([discount, 1]) * 1000 / (1 - discount**2), rtol=1e-6)


def test_only_warm_start_converges_in_one_iteration(monkeypatch):
    rng = np.random.default_rng(0)
    problem = Mdp(rng.dirichlet(np.full(9, 0.1), (9, 2)), rng.random((9, 2, 9)), 0.9)
    solution = run_value_iteration_jit(problem, jnp.zeros(9), 1e-4)
    monkeypatch.setattr(mdp, "MAX_ITERATIONS", 1)
    assert run_value_iteration(problem, solution.relative_values, 1e-4).converged
    assert not run_value_iteration(problem, jnp.zeros(9), 1e-4).converged


def test_unconverged_solver_sets_run_status():
    disconnected_mdp = {
        "kind": "finite_mdp",
        "transitions": [[[1, 0]], [[0, 1]]],
        "costs": [[0], [1]],
        "discount": 1 - 1e-9,
    }
    results = run_sweep(disconnected_mdp, {"kind": "optimal"}, replications=1, periods=2, precision="float64")
    assert results.runs["status"].item() == "unconverged"
    assert results.summary["rank"].isna().all()


@pytest.mark.parametrize(
    ("transitions", "costs", "discount", "message"),
    [
        ([[[0.5, 0.4]], [[0, 1]]], [[0], [1]], 0.9, r"row \[0, 0\] .* is 0.9"),
        ([[[1.5, -0.5]], [[0, 1]]], [[0], [1]], 0.9, "negative"),
        ([[[1, 0]], [[0, 1]]], [[0], [np.nan]], 0.9, "costs: must be finite"),
        ([[[1, 0]], [[0, 1]]], [0, 1], 0.9, "costs: must have the shape"),
        ([[[1, 0]], [[0, 1]]], [[0], [1]], 1, "discount"),
    ],
)
def test_solve_rejects_invalid_arguments(transitions, costs, discount, message):
    with pytest.raises(ValueError, match=message):
        solve(transitions, costs, discount)


@pytest.mark.parametrize("counts", [(1, 1, 1), (0.05, 0.3, 2), (500, 20, 3)])
def test_dirichlet_samples_have_beta_marginals(counts):
    samples = np.asarray(
        dirichlet.sample_probabilities(jax.random.key(0), jnp.tile(jnp.array(counts, float), (20_000, 1))), float
    )
    np.testing.assert_allclose(samples.sum(1), 1, rtol=1e-6)
    for count, marginal in zip(counts, samples.T, strict=True):
        distribution = stats.beta(count, sum(counts) - count)
        quantiles = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
        np.testing.assert_allclose((marginal[:, None] <= distribution.ppf(quantiles)).mean(0), quantiles, atol=0.012)
