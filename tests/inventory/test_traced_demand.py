"""Demand with traced parameters, which is sampled without a CDF table, against SciPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core.component import construct_unvalidated
from jaxinv.core.problem import Status
from jaxinv.errors import InputError
from jaxinv.inventory.counts import Binomial, Geometric, NegativeBinomial, Poisson
from jaxinv.inventory.demand.continuous import Gamma, Normal, Uniform

KEY = jax.random.key(0)
RANDOM_BITS = np.random.default_rng(0).integers(2**32, size=1000, dtype="uint32")
TAIL_BITS = np.uint32([0, *(5 ** np.arange(11))])
BITS = np.concatenate([RANDOM_BITS, TAIL_BITS, ~TAIL_BITS])
PROBABILITIES = (BITS + 0.5) / 2**32


def create_poisson(mean):
    """SciPy's far tails are wrong at a mean of 1e9. The normal limit is then exact to the spacing of float32."""
    return stats.poisson(mean) if mean < 1e9 else stats.norm(mean, mean**0.5)


def create_negative_binomial(mean, deviation):
    return stats.nbinom(mean**2 / (deviation**2 - mean), mean / deviation**2)


def create_gamma(mean, deviation):
    return stats.gamma((mean / deviation) ** 2, scale=deviation**2 / mean)


# The parameter names, the reference distribution, values on both sides of each change of method, and invalid values.
CASES = {
    Poisson: ("mean", create_poisson, [1e-3, 0.7, 5, 24.9, 25, 900, 1e6, 1e9], [0, -1, 2e9, np.nan]),
    Geometric: ("mean", lambda mean: stats.geom(1 / (1 + mean), loc=-1), [1e-3, 5, 1e5], [0, np.inf]),
    Binomial: (
        "trials probability",
        stats.binom,
        [(1, 0.5), (13, 0.3), (99, 0.5), (101, 0.5), (40, 0.99), (1e9, 1e-8), (1e9, 0.25), (7, 1)],
        [(2.5, 0.5), (-1, 0.5), (5, 1.5)],
    ),
    NegativeBinomial: (
        "mean deviation",
        create_negative_binomial,
        [
            (1e-3, 0.04),
            (1e-3, 9),
            (0.8, 2.8),
            (5, 2.24),
            (5, 10),
            (100, 14),
            (140, 18),
            (220, 27),
            (9e4, 9e4),
            (1e9, 1e5),
        ],
        [(4, 2), (1, 400), (5, -4)],
    ),
    Gamma: (
        "mean deviation",
        create_gamma,
        [(1e-3, 9), (2, 6), (4, 4), (4, 2), (49, 10), (50, 10), (9e4, 9e4), (1e6, 2e3)],
        [(-4, 2), (4, 0), (1, 400)],
    ),
    Normal: ("mean deviation", stats.norm, [(1e-3, 1), (5, 4), (3e6, 0.7), (1e9, 1e5)], [(5, -1), (-5, 1)]),
    Uniform: (
        "low high",
        lambda low, high: stats.randint(np.ceil(low), np.floor(high) + 1),
        [(2, 7), (0.5, 2.6), (0, 1e6)],
        [(7, 2), (0, 2e6)],
    ),
}


def find_quantiles(distribution):
    """Bisect on the nearer tail, for speed. A continuous distribution is rounded, and clipped at 0."""
    offset = 0 if hasattr(distribution, "pmf") else 0.5
    low = np.full(len(BITS), -1.0)
    high = low + 2**31
    while (high - low > 1).any():
        middle = (low + high) / 2
        is_reached = np.where(
            PROBABILITIES < 0.5,
            distribution.cdf(middle + offset) >= PROBABILITIES,
            distribution.sf(middle + offset) <= 1 - PROBABILITIES,
        )
        low = np.where(is_reached, low, middle)
        high = np.where(is_reached, middle, high)
    return high


@pytest.mark.parametrize("cls", CASES)
def test_draws_match_scipy_without_callback(cls):
    names, create_distribution, valid_values, invalid_values = CASES[cls]
    parameters = np.float32(valid_values + invalid_values).reshape(-1, len(names.split()))

    def invert_cdf(values):
        return cls(**dict(zip(names.split(), values, strict=True)))._invert_cdf(jnp.asarray(BITS))

    traced = jax.jit(jax.vmap(invert_cdf)).trace(parameters)
    assert "callback" not in str(traced.jaxpr)
    draws = np.asarray(traced.lower().compile({"xla_backend_optimization_level": 0})(parameters))
    assert np.isnan(draws[len(valid_values) :]).all()
    for values, actual in zip(parameters[: len(valid_values)].tolist(), draws, strict=False):
        distribution = create_distribution(*values)
        expected = np.float32(find_quantiles(distribution))
        errors = abs(actual - expected)
        std = distribution.std()
        assert (errors <= np.maximum(max(1, 1e-3 * std), np.spacing(expected))).all(), values
        assert errors[: len(RANDOM_BITS)].mean() <= 1e-3 * max(1, std / 100), values


def test_uniform_range_without_an_integer_is_rounded():
    draws = jax.jit(lambda model: model._invert_cdf(jnp.asarray(BITS)))(Uniform(low=2.2, high=2.6))
    np.testing.assert_array_equal(draws, np.where(PROBABILITIES < 0.75, 2, 3))


def test_continuous_gamma_matches_concrete_draws():
    model = construct_unvalidated(Gamma, is_integer=False)
    means = [0.2, 3.0, 9.0, 40.0]
    draws = jax.jit(jax.vmap(lambda mean: model.replace(mean=mean).draw(KEY, 64)))(jnp.array([*means, -1]))
    draw = jax.jit(lambda model: model.draw(KEY, 64))
    expected = [draw(model.replace(mean=mean).prepare()) for mean in means]
    np.testing.assert_allclose(draws[:-1], expected, rtol=2e-5, atol=1e-20)
    assert np.isnan(draws[-1]).all()


def test_invalid_traced_mean_fails_the_run():
    _, problem = jaxinv.make({"kind": "inventory", "demand": "geometric", "periods": 4})
    policy = jaxinv.train(problem, {"kind": "base_stock", "level": 9})

    def simulate_mean(mean):
        return jaxinv.simulate(problem.replace(demand=Geometric(mean=mean)), policy, KEY)

    result = jax.vmap(simulate_mean)(jnp.array([5.0, -5.0]))
    assert np.isnan(result.figures["cost"]).tolist() == [False, True]
    assert (result.status == Status.DIVERGED).tolist() == [False, True]


def test_overriding_masses_disables_inherited_quantiles():
    class ShiftedPoisson(Poisson):
        def masses(self):
            min_demand, pmf = super().masses()
            return min_demand + 1, pmf

    trace_draw = partial(jax.eval_shape, lambda model: model.draw(KEY, 4))
    assert trace_draw(ShiftedPoisson().prepare()).shape == (4,)
    with pytest.raises(InputError, match="ShiftedPoisson defines a distribution without `compute_quantiles`"):
        trace_draw(ShiftedPoisson())
