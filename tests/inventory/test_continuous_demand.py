"""Normal, gamma and uniform demand, against SciPy."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core import prepared
from tests.support import run_sweep

DISTRIBUTIONS = [
    ({"kind": "normal", "mean": 5, "deviation": 4}, stats.norm(5, 4)),
    ({"kind": "normal", "mean": 3e5, "deviation": 900}, stats.norm(3e5, 900)),
    ({"kind": "gamma", "mean": 4, "deviation": 2}, stats.gamma(4)),
    ({"kind": "gamma", "mean": 2, "deviation": 6}, stats.gamma(1 / 9, scale=18)),
    ({"kind": "uniform", "low": 2, "high": 7}, stats.uniform(2, 5)),
]


def make_demand_model(demand, orders):
    return prepared(jaxinv.make({"kind": "inventory", "demand": demand, "orders": orders})[1]).demand


@pytest.mark.parametrize("orders", ["whole", "continuous"])
@pytest.mark.parametrize(("demand", "distribution"), DISTRIBUTIONS)
def test_draws_and_moments_match_scipy(demand, distribution, orders):
    probabilities = (np.arange(2**17) + 0.5) / 2**17
    model = make_demand_model(demand, orders)
    expected = np.maximum(distribution.ppf(probabilities), 0)
    if orders == "whole":
        expected = stats.randint(2, 8).ppf(probabilities) if demand["kind"] == "uniform" else np.round(expected)
    quantiles = np.asarray(jax.jit(model.from_normals)(stats.norm.ppf(probabilities)), float)
    assert abs(quantiles - expected).mean() < 1e-4 * distribution.std()
    np.testing.assert_allclose(model.moments(), [expected.mean(), expected.std()], rtol=2e-3)
    samples = np.asarray(jax.jit(model.draw, static_argnums=1)(jax.random.key(0), 2**14))
    assert stats.ks_2samp(samples, quantiles).pvalue > 0.001


def test_zero_variance_gives_constant_demand():
    constant_demands = [{"kind": "normal", "mean": 3, "deviation": 0}, {"kind": "uniform", "low": 3, "high": 3}]
    runs = run_sweep(
        {"kind": "inventory", "demand": constant_demands}, {"kind": "optimal", "criterion": "average"}, warmup=2
    ).runs
    assert (set(runs["demand"]), set(runs["cost"])) == ({3 * 28}, {0})


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("kind", ["inventory", "network"])
def test_gamma_gradient_matches_finite_difference(kind):
    def make_problem_table(deviation):
        demand_keys = {"demand": {"kind": "gamma", "deviation": deviation}}
        nodes = {"node": [{"name": "a"} | demand_keys, {"name": "b", "demand": "gamma"}]}
        return {"kind": kind, "orders": "continuous"} | (nodes if kind == "network" else demand_keys)

    @jax.jit
    def sum_squared_draws(deviation):
        return sum(
            (leaf**2).sum()
            for leaf in jax.tree.leaves(env.draws(jax.random.key(0), jaxinv.make(make_problem_table(deviation))[1]))
        )

    env = jaxinv.make(make_problem_table(2.0))[0]
    for deviation in (2.0, 3.0):  # the environment's value, and one whose table is computed on the device
        expected = float(sum_squared_draws(deviation + 1e-2) - sum_squared_draws(deviation - 1e-2)) / 2e-2
        assert float(jax.grad(sum_squared_draws)(deviation)) == pytest.approx(expected, rel=1e-3)


def test_integer_uniform_demand_respects_fractional_bounds():
    min_demand, pmf = make_demand_model({"kind": "uniform", "low": 0.5, "high": 2.6}, "whole").masses()
    assert (min_demand, pmf.tolist()) == (1, [0.5, 0.5])
