"""The options of `inventory`, against a plain simulator and published costs."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core import parameter, prepared
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.adaptive.rule import Adaptive
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.thinning import sample_binomial, thin_quantity
from tests.reference import variants as reference
from tests.support import POISSON, run_sweep

PLAIN = POISSON | {"lead_time": 2, "setup_cost": 7, "unit_cost": 3}
NEUTRAL = {"capacity": 10**6, "min_order": 0, "yield_rate": 1, "discount": 1, "lead_time_pmf": [0, 0, 1, 0]}
BINOMIALS = [(0, 0.3), (7, 1), (9, 0.25), (40, 0.9), (70, 0.5), (1500, 0.5), (10**5, 0.005)]
BINOMIALS_NEAR_EXACT_LIMIT = [(64, 0.5), (65, 0.5), (90, 0.77), (91, 0.77), (16_000, 0.001), (16_100, 0.001)]


def simulate_requests(table, requests):
    """Return the draws of one run, and its results by period."""
    environment, problem = jaxinv.make(table)

    def simulate_period(state, inputs):
        result = environment.advance(inputs[0], state, inputs[1])
        return result.state, (result.state.inner.seen, result.info, problem.describe(state.inner, inputs[1])["order"])

    @jax.jit
    def simulate_run(key):
        draws = environment.draws(key)
        return draws, jax.lax.scan(simulate_period, environment.reset(key)[1], (draws, requests))[1]

    return jax.tree.map(np.asarray, simulate_run(jax.random.key(0)))


@pytest.mark.parametrize("seed", range(6))
def test_periods_match_plain_simulator_and_conserve_units(seed):
    table = reference.draw_small_problem(seed) | {"periods": 48, "capacity": 6}
    table |= {"min_order": 2, "yield_rate": 0.7, "review_period": 2, "discount": 0.9} if seed in (1, 2, 4) else {}
    requests = np.random.default_rng(seed).integers(-1, 9, 48)
    draws, (observations, metrics, orders) = simulate_requests(table, requests)
    uniforms = draws.supply[..., 0] if hasattr(draws, "supply") else np.zeros((48, 0))
    expected = list(reference.simulate_periods(table, requests, metrics["demand"].astype(int), uniforms))
    pipelines = np.reshape(observations.pipeline, (-1, 48)).T
    actual = metrics | {"stock": observations.stock, "pipeline": pipelines, "order": orders}
    for name in expected[0]:
        np.testing.assert_allclose(actual[name], [row[name] for row in expected], rtol=1e-5, atol=1e-4, err_msg=name)

    sales = metrics["demand"] * (metrics["fill_rate"] if table["unmet"] == "lost" else 1)
    net_inflows = orders - metrics.get("rejected", 0) - sales
    positions = observations.stock + pipelines.sum(1)
    np.testing.assert_allclose(positions, table["initial_stock"] + net_inflows.cumsum(), atol=1e-4)


def test_observation_has_known_delivery_and_open_orders_by_age():
    problem = configure_problem(jaxinv.make(POISSON | {"lead_time_pmf": [0.2, 0, 0.3, 0.5]})[1])
    assert problem.list_observation_names()[2:] == ["due in 0", "open at age 2", "open at age 1"]
    assert problem.observation_space(10).high[2:].tolist() == [20, 10, 10]


@pytest.mark.parametrize(("unmet", "order_crossing"), [("backlog", True), ("lost", False)])
def test_neutral_options_give_identical_costs(unmet, order_crossing):
    plain = PLAIN | {"unmet": unmet}
    phases = {"kind": "periodic", "phases": [plain["demand"]] * 3}
    neutral = plain | NEUTRAL | {"name": "neutral", "order_crossing": order_crossing, "demand": phases}
    policy = {"kind": "reorder_point", "reorder_point": 15, "order_up_to": 24}
    runs = run_sweep([plain, neutral], policy, periods=80, warmup=9).runs.set_index("problem")
    columns = ["cost", "cash_cost", "controllable_cost", "setup", "purchase", "holding", "shortage", "fill_rate"]
    np.testing.assert_array_equal(runs.loc["neutral", columns], runs.loc["shop", columns])


def test_neutral_options_keep_specialized_algorithms():
    _, problem = jaxinv.make(PLAIN | NEUTRAL | {"capacity": float("inf")})
    _, plain_problem = jaxinv.make(PLAIN)
    assert jaxinv.train(problem, "optimal").prepared.value == jaxinv.train(plain_problem, "optimal").prepared.value


def assert_base_stock_cost_matches(shortage_cost, moments, lead_time, level, published_cost):
    demand = reference.make_count_demand(moments)
    problem = {"kind": "inventory", "unmet": "lost", "shortage_cost": shortage_cost, "demand": demand} | lead_time
    policy = {"kind": "base_stock", "level": level}
    costs = run_sweep(problem, policy, periods=5100, warmup=100, replications=256).runs["cost"] / 5000
    standard_error = costs.std() * (1 / 256 + 1 / 1000) ** 0.5  # the authors simulated 1,000 such runs
    assert abs(costs.mean() - published_cost) < 4 * standard_error


@pytest.mark.parametrize("row", [0, 3, 5])
def test_base_stock_cost_matches_published(row):
    assert_base_stock_cost_matches(*reference.BASE_STOCK_COSTS[row])


@pytest.mark.parametrize(("trials", "probability"), [*BINOMIALS, *BINOMIALS_NEAR_EXACT_LIMIT])
def test_binomial_sampler_inverts_cdf(trials, probability):
    uniforms = (np.arange(2**16) + 0.5) / 2**16
    samples = jax.jit(jax.vmap(sample_binomial, (None, None, 0)))(float(trials), float(probability), uniforms)
    counts = np.arange(trials + 1)
    empirical_cdf = np.searchsorted(np.sort(samples), counts, "right") / len(uniforms)
    assert abs(empirical_cdf - stats.binom.cdf(counts, trials, probability)).max() < 2e-5 + 2**-17


def test_thinning_gradient_is_unbiased_for_fractional_quantity():
    uniforms = np.random.default_rng(0).random((2**16, 2))

    def estimate_second_moment(quantity):
        return (jax.vmap(thin_quantity, (None, None, 0))(quantity, 0.6, uniforms) ** 2).mean()

    # With n = 3 and f = 0.5, E (B + f I)^2 has the derivative 2 n p^2 + 2 f p.
    assert jax.jit(jax.grad(estimate_second_moment))(jnp.array(3.5)) == pytest.approx(2 * 3 * 0.36 + 0.6, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 0}, "capacity must be greater than 0"),
        ({"capacity": 2.5}, 'capacity: must be an integer when orders="whole"; got 2.5'),
        ({"capacity": 3, "min_order": 4}, "min_order: must be at most capacity; got min_order=4.0, capacity=3.0"),
        ({"yield_rate": 1.2}, "yield_rate must be less than or equal to 1"),
        ({"lead_time_pmf": [0.5, 0.4]}, "lead_time_pmf: must sum to 1; got a sum of 0.9"),
        ({"lead_time_pmf": []}, "lead_time_pmf: must sum to 1"),
        ({"lead_time_pmf": [0.5, 0.5], "lead_time": 4}, "lead_time: must be omitted"),
        ({"lead_time_pmf": [0] * 401 + [1]}, "lead_time_pmf: must end by 400 periods; got 401"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(jaxinv.InputError, match=re.escape(message)):
        jaxinv.make(POISSON | options)


def test_replacing_lead_time_pmf_updates_prepared_lead_time():
    problem = prepared(Inventory(lead_time_pmf=(0.5, 0.3, 0.2)))
    assert problem.replace(capacity=5).lead_time == 2
    assert problem.replace(lead_time_pmf=(0.5, 0, 0, 0.5)).lead_time == 3
    with pytest.raises(jaxinv.InputError, match="lead_time: must be omitted"):
        problem.replace(lead_time_pmf=(0.5, 0, 0, 0.5), lead_time=2)


def test_lead_time_pmf_overrides_default_lead_time_of_subclass():
    class Imported(Inventory):
        lead_time: int = parameter(6, "The lead time.", static=True)

    assert prepared(Imported(lead_time_pmf=(0.5, 0.3, 0.2))).lead_time == 2


@pytest.mark.parametrize("is_bound", [False, True])
def test_simulate_rejects_adaptive_with_options(is_bound):
    _, problem = jaxinv.make(POISSON)
    policy = jaxinv.train(problem, "adaptive") if is_bound else Adaptive()
    with pytest.raises(jaxinv.InputError, match=r"adaptive does not support yield_rate=0\.6"):
        jaxinv.simulate(problem.replace(yield_rate=0.6), policy, jax.random.key(0))


@pytest.mark.parametrize("kind", ["look_ahead", "adaptive", "adaptive_network"])
def test_policy_for_plain_dynamics_rejects_options(kind):
    with pytest.raises(jaxinv.InputError, match=r"does not support capacity=6\.0, review_period=2"):
        run_sweep(POISSON | {"capacity": 6, "review_period": 2}, {"kind": kind})
