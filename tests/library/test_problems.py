"""Problems as objects: validation, recomputation of derived fields, and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.bayes import Chain, FiniteMdp
from jaxinv.core import Status, prepared
from jaxinv.inventory import Inventory
from jaxinv.inventory.approximators import RBF
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.demand.empirical import Replay
from jaxinv.inventory.rules import BaseStock
from tests.library.plugins import ConstantOrder, Shops
from tests.support import POISSON

KEY = jax.random.key(0)
BASE_STOCK_POLICY = {"kind": "base_stock", "level": 14}
CONTINUOUS = {"kind": "inventory", "orders": "continuous", "unit_cost": 1, "setup_cost": 3, "lead_time": 2}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Inventory(unmet="Lost"), "unmet must be 'backlog' or 'lost', not \"Lost\""),
        (lambda: Inventory(lead_time=1.5), "lead_time must be an integer"),
        (lambda: Inventory(demand="poisson"), "demand must be a Demand"),
        (lambda: Inventory(unmet="lost").replace(initial_stock=-1), "which has no backlog"),
        (lambda: Inventory().replace(holding_cost=np.array([1, -1])), "holding_cost must be greater than or equal"),
        (lambda: Inventory().replace(holdingcost=1), "did you mean 'holding_cost'"),
        (lambda: Poisson(mean=np.nan), "mean must be"),
        (lambda: jaxinv.make("lost-sales"), "has 32 problems; select one"),
        (lambda: jaxinv.make("bootstrapping", "p13"), "did you mean 'P13'"),
        (lambda: jaxinv.simulate(Inventory(), BaseStock(), KEY), "use jaxinv.train"),
        (lambda: jaxinv.simulate(Inventory(), BASE_STOCK_POLICY, KEY), "must be a Policy"),
        (
            lambda: jaxinv.simulate(Shops(), BaseStock(level=1), KEY),
            "is for (Inventory|Perishable) or (Inventory|Perishable), not Shops",
        ),
        (lambda: jaxinv.simulate(Shops(), ConstantOrder(), KEY, 5, warmup=5), "0 <= warmup < periods"),
        (lambda: jaxinv.simulate(Shops(), ConstantOrder(), KEY, record="lef"), "did you mean 'left'"),
        (lambda: jaxinv.train(Shops(), "sarsa"), "needs a Discrete action_space"),
        (lambda: jaxinv.train(FiniteMdp(transitions=[[[1], [1]]], costs=[[1, np.inf]]), "ppo"), "forbids some actions"),
        (lambda: prepared(Chain()).replace(slip=0.1), "cannot replace slip once it is prepared"),
    ],
)
def test_invalid_input_is_rejected(build, message):
    with pytest.raises(jaxinv.InputError, match=message):
        build()


def test_replaced_mean_changes_demand_draws():
    _, problem = jaxinv.make(POISSON)
    policy = jaxinv.train(problem, BASE_STOCK_POLICY)
    means = [5.0, 50.0, 1e5]

    def simulate_demand(problem):
        return jaxinv.simulate(problem, policy, KEY).figures["demand"]

    def replace_mean(mean, problem=problem):
        return problem.replace(demand=problem.demand.replace(mean=mean))

    constructed = [jaxinv.make(POISSON | {"demand": {"kind": "poisson", "mean": mean}})[1] for mean in means]
    expected = [float(simulate_demand(variant)) for variant in constructed]
    assert expected == pytest.approx([60 * mean for mean in means], rel=0.15)
    assert (
        simulate_demand(replace_mean(50, prepared(problem)))
        == simulate_demand(jax.tree.map(lambda leaf: 10 * leaf, problem))
        == expected[1]
    )
    assert jax.vmap(lambda mean: simulate_demand(replace_mean(mean)))(jnp.array(means)).tolist() == expected
    assert jax.vmap(simulate_demand)(jax.tree.map(lambda *leaves: jnp.array(leaves), *constructed)).tolist() == expected
    assert Poisson().prepare().replace(mean=50).draw(KEY, 1000).mean() == pytest.approx(50, abs=1)
    assert prepared(problem).configure_episode(60, 0).replace(setup_cost=10).get_problem_info().lot == 10


def test_nested_vmap_over_means_and_keys():
    def draw_demands(mean, key):
        return Poisson().replace(mean=mean).draw(key, 4)

    means = jnp.array([2.0, 900])
    keys = jax.random.split(KEY, 3)
    expected = np.array([[draw_demands(float(mean), key) for key in keys] for mean in means])
    np.testing.assert_array_equal(jax.vmap(jax.vmap(draw_demands, (None, 0)), (0, None))(means, keys), expected)
    np.testing.assert_array_equal(jax.vmap(jax.vmap(draw_demands, (0, None)), (None, 0), 1)(means, keys), expected)


def test_environment_draws_from_keys_and_flags_invalid_actions():
    env, problem = jaxinv.make("lost-sales", "Poisson (lead_time=2, shortage_cost=4)")
    observation, state = env.reset(KEY, problem)
    steps = jax.vmap(lambda key: env.step(key, state, 3, problem))(jax.random.split(KEY, 20_000))
    counts = np.bincount(np.minimum(steps.info["demand"], 11).astype(int))
    assert stats.chisquare(counts, 20_000 * np.diff([0, *stats.poisson.cdf(range(11), 5), 1])).pvalue > 0.001
    assert observation.shape == env.observation_space(problem).shape == (4,)
    assert jax.vmap(env.observation_space().contains)(steps.observation).all()
    assert env.action_space().contains(env.action_space().sample(KEY))
    env, chain = jaxinv.make({"kind": "chain"})
    assert np.isnan(env.step(KEY, env.reset(KEY)[1], env.action_space(chain).n).reward)


def test_simulate_records_requested_columns():
    result = jaxinv.simulate(Shops(), ConstantOrder(), KEY, 70, record=("action", "left"))
    assert jax.tree.map(jnp.shape, result.path) == {"action": (70, 3), "left": (70, 3)}
    np.testing.assert_allclose(result.path["left"].sum(0), result.figures["left"], rtol=1e-5)
    assert result.status == Status.OK


@pytest.mark.slow
@pytest.mark.parametrize("unmet", ["backlog", "lost"])
def test_gradients_match_finite_differences(unmet, float64):
    _, problem = jaxinv.make(CONTINUOUS | {"unmet": unmet, "initial_stock": 7.3, "demand": {"intercept": 40}})
    policy = jaxinv.train(problem, {"kind": "capped_base_stock", "level": 600.5, "cap": 210})
    leaves, structure = jax.tree.flatten((problem, policy))

    def simulate_cost(leaves):
        return jaxinv.simulate(*jax.tree.unflatten(structure, list(leaves)), KEY, 70).figures["cost"]

    leaves = np.array(leaves)
    perturbations = 1e-7 * np.eye(len(leaves))
    above, below = np.split(
        jax.jit(jax.vmap(simulate_cost))(np.vstack([leaves + perturbations, leaves - perturbations])), 2
    )
    gradient = jax.grad(simulate_cost)(leaves)
    assert len(gradient) == np.count_nonzero(gradient) == 15
    np.testing.assert_allclose(gradient, (above - below) / 2e-7, rtol=1e-4, atol=1e-3)


def test_step_gradient_matches_closed_form():
    env, problem = jaxinv.make(CONTINUOUS | {"lead_time": 0, "demand": "poisson"})
    reward_gradient = jax.grad(lambda order: env.step(KEY, env.reset(KEY)[1], order, problem).reward)
    assert (reward_gradient(0.5), reward_gradient(40.0)) == (9, -1)


@pytest.mark.parametrize(
    ("make_tables", "message"),
    [
        (lambda x: (POISSON, BASE_STOCK_POLICY | {"level": x}), 'orders = "continuous"'),
        (lambda x: ({"kind": "inventory", "demand": {"intercept": x}}, BASE_STOCK_POLICY), 'orders = "continuous"'),
        (
            lambda x: (CONTINUOUS | {"demand": {"kind": "poisson", "mean": x}}, BASE_STOCK_POLICY),
            "a count has no gradient",
        ),
        (
            lambda x: (CONTINUOUS, {"kind": "reorder_point", "reorder_point": x, "order_up_to": 99}),
            "piecewise constant",
        ),
        (lambda x: ({"kind": "chain", "slip": x / 25}, "exploit"), "no gradient in them"),
    ],
)
def test_misleading_zero_gradient_is_rejected(make_tables, message):
    def simulate_cost(x):
        _, problem = jaxinv.make(make_tables(x)[0])
        return jaxinv.simulate(problem, jaxinv.train(problem, make_tables(x)[1]), KEY).figures["cost"]

    with pytest.raises(jaxinv.InputError, match=message):
        jax.grad(simulate_cost)(5.0)


def test_rbf_input_gradient_matches_finite_differences(float64):
    rbf = RBF(centres=(2, 3, 2, 3))
    rng = np.random.default_rng(0)
    weights = rng.normal(size=rbf.centres)
    point = rng.random(4)
    evaluate = jax.jit(lambda point: rbf.values(weights, point[:, None])[0])
    expected = [
        (evaluate(point + perturbation) - evaluate(point - perturbation)) / 2e-6 for perturbation in 1e-6 * np.eye(4)
    ]
    np.testing.assert_allclose(jax.jit(jax.grad(evaluate))(point), expected, rtol=1e-6)


def test_rounding_error_order_incurs_no_setup_cost():
    demand = {"kind": "replay", "values": [0.7, 0.1] + [0] * 20}
    _, problem = jaxinv.make(CONTINUOUS | {"demand": demand})
    levels = jnp.linspace(3, 900, 101)
    costs = jax.vmap(lambda level: jaxinv.simulate(problem, BaseStock(level=level), KEY).figures["setup"])(levels)
    assert set(costs.tolist()) == {3 * 3}


def test_continuous_level_is_fitted_at_small_scale():
    """The best level is the 90% quantile of normal demand, of mean 0.1 and standard deviation 0.02."""
    noise = {"variance_offset": 4e-4, "shock_weight": 0, "variance_weight": 0, "correlation": 0, "intercept": 0.1}
    _, problem = jaxinv.make({"kind": "inventory", "orders": "continuous", "lead_time": 0, "demand": noise})
    assert jaxinv.train(problem, "base_stock").level == pytest.approx(stats.norm.ppf(0.9, 0.1, 0.02), abs=0.001)


def test_environment_accepts_traced_problem():
    env, problem = jaxinv.make(POISSON)

    def sample_demands(problem):
        keys = jax.random.split(KEY, env.action_space(problem).n)[:8]
        return jax.vmap(lambda key: env.step(key, env.reset(key, problem)[1], 0, problem).info["demand"])(keys)

    for variant in (problem, problem.replace(demand=Poisson(mean=50))):
        np.testing.assert_array_equal(jax.jit(sample_demands)(variant), sample_demands(variant))


def test_replay_is_truncated_at_end_of_history():
    env, problem = jaxinv.make(Inventory(demand=Replay(values=[1, 2, 3])))
    _, state = env.reset(KEY)
    flags = []
    for _ in range(4):
        _, state, reward, _, truncated, _ = env.step(KEY, state, 0, problem)
        flags.append((bool(truncated), bool(np.isnan(reward))))
    assert flags == [(False, False), (False, False), (True, False), (True, True)]
