"""Binomial, tabulated and periodic demand, and the phase that policies observe."""

import re

import jax
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core import prepared, streams
from jaxinv.core.problem import configure_problem
from jaxinv.gym.environments import InventoryEnv
from tests.support import POISSON, run_sweep

BINOMIAL = {"kind": "binomial", "trials": 13, "probability": 0.3}
DISCRETE = {"kind": "discrete", "values": [9, 2, 4], "probabilities": [0.25, 0.5, 0.25]}
NORMAL = {"kind": "normal", "mean": 20, "deviation": 2}
PERIODIC = {"kind": "periodic", "phases": [BINOMIAL, NORMAL, DISCRETE, NORMAL | {"mean": 12}]}
TABULATED = stats.rv_discrete(values=(DISCRETE["values"], DISCRETE["probabilities"]))
WAREHOUSE = [{"name": "warehouse"}, *({"name": name, "supplier": "warehouse", "demand": PERIODIC} for name in "ab")]


def sample_demands(model, periods):
    """Return the demands of one path, and its random bits."""
    key = jax.random.key(0)
    demands = model.simulate_demands(model.start(), model.get_initial_demand(), model.draw(key, periods), periods)
    return demands, streams.sample_bits(key, (periods,))


def convert_to_quantiles(bits):
    return (np.asarray(bits, float) + 0.5) / 2**32


def make_demand(table, orders="whole"):
    return prepared(jaxinv.make({"kind": "inventory", "demand": table, "orders": orders})[1]).demand


@pytest.mark.parametrize(
    ("table", "distribution"),
    [
        (BINOMIAL, stats.binom(13, 0.3)),
        (BINOMIAL | {"trials": 10**6, "probability": 0.99}, stats.binom(10**6, 0.99)),
        (BINOMIAL | {"probability": 1}, stats.binom(13, 1)),
        (DISCRETE, TABULATED),
    ],
)
def test_count_distribution_matches_scipy(table, distribution):
    model = make_demand(table)
    lowest, pmf = model.masses()
    np.testing.assert_allclose(pmf, distribution.pmf(lowest + np.arange(len(pmf))), atol=1e-10)
    np.testing.assert_allclose(model.moments(), (distribution.mean(), distribution.std()))
    demands, bits = sample_demands(model, 256)
    np.testing.assert_array_equal(demands, distribution.ppf(convert_to_quantiles(bits)))


@pytest.mark.parametrize(("orders", "is_traced"), [("whole", False), ("continuous", False), ("continuous", True)])
def test_each_period_samples_its_phase(orders, is_traced):
    _, problem = jaxinv.make({"kind": "inventory", "demand": PERIODIC, "orders": orders})
    sample = jax.jit(lambda problem: sample_demands(prepared(problem).demand, 64))
    demands, bits = sample(problem if is_traced else prepared(problem))
    distributions = [stats.binom(13, 0.3), stats.norm(20, 2), TABULATED, stats.norm(12, 2)]
    expected = np.array(
        [distributions[period % 4].ppf(quantile) for period, quantile in enumerate(convert_to_quantiles(bits))]
    )
    np.testing.assert_allclose(demands, expected.round() if orders == "whole" else expected, rtol=1e-4)


def test_moments_include_variation_between_phases():
    model = make_demand({"kind": "periodic", "phases": [{"kind": "poisson", "mean": mean} for mean in (1, 5, 9)]})
    assert model.moments() == pytest.approx((5, (5 + np.var([1, 5, 9])) ** 0.5))
    assert model.compute_total_std(2) == pytest.approx((10 + np.var([6, 14, 10])) ** 0.5)


@pytest.mark.parametrize(
    "table",
    [
        {"kind": "inventory", "demand": PERIODIC},
        {"kind": "perishable", "demand": PERIODIC},
        {"kind": "dual_sourcing", "demand": PERIODIC},
        {"kind": "network", "node": WAREHOUSE},
    ],
    ids=lambda table: table["kind"],
)
def test_phase_is_last_element_of_observation(table):
    environment, problem = jaxinv.make(table)
    observation, state = environment.reset(jax.random.key(0))
    action = np.zeros(environment.action_space().shape)
    phases = []
    for period in range(6):
        phases.append(observation[-1])
        assert environment.observation_space().contains(observation)
        observation, state, *_ = environment.step(jax.random.key(period), state, action)
    assert phases == [0, 1, 2, 3, 0, 1]
    names = configure_problem(problem).list_observation_names()
    assert (len(names), names[-1]) == (len(observation), "phase")


def test_gymnasium_observes_both_cycles_and_respects_capacity():
    options = {"demand": PERIODIC, "review_period": 3, "capacity": 40, "yield_rate": 0.9, "lead_time_pmf": [0.5, 0.5]}
    environment = InventoryEnv(POISSON | options)
    observations = [environment.reset(seed=0)[0], *(environment.step(40)[0] for _ in range(4))]
    assert environment.action_space.n == 41
    assert all(map(environment.observation_space.contains, observations))
    assert np.array(observations)[:, -2:].tolist() == [[0, 0], [1, 1], [2, 2], [3, 0], [0, 1]]


@pytest.mark.slow
def test_levels_fitted_by_phase_reach_optimum():
    table = POISSON | {"lead_time": 0, "demand": PERIODIC}
    policies = [{"kind": "optimal"}, {"kind": "base_stock", "by_phase": True}, {"kind": "base_stock", "name": "single"}]
    results = run_sweep(table, policies, periods=200, replications=256)
    costs = results.summary.set_index("policy")["cost"]
    assert costs["base_stock"] == pytest.approx(costs["optimal"], rel=0.005)
    assert costs["single"] > 1.5 * costs["optimal"]

    rule = results.policy("shop", "base_stock")
    assert jaxinv.decide(jaxinv.make(table)[1], rule, stock=1, phase=2) == rule.level[2] - 1
    with pytest.raises(jaxinv.InputError, match="was fitted for 4 phases, and this problem has 1"):
        jaxinv.decide(jaxinv.make(POISSON)[1], rule)


def test_look_ahead_plans_for_each_phase():
    phases = [{"kind": "discrete", "values": [value], "probabilities": [1]} for value in (3, 9, 1)]
    table = POISSON | {"initial_stock": 3, "demand": {"kind": "periodic", "phases": phases}}
    paths = run_sweep(table, {"kind": "look_ahead"}, periods=6, replications=1, paths=1).paths
    assert paths["order"].tolist() == [9, 1, 3, 9, 1, 0]


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        ({"kind": "periodic"}, "phases: must list from 1 to 1,000 demand tables; got 0"),
        ({"kind": "periodic", "phases": 3}, "demand.phases: must be a list of tables; got 3"),
        ({"kind": "periodic", "phases": [{"mean": 3}]}, "demand.phases.0: `kind` is missing"),
        ({"kind": "periodic", "phases": ["poisson", "ar_garch"]}, "phases.1: must be independent demand"),
        ({"kind": "periodic", "phases": [NORMAL | {"mean": [1, 2]}]}, "demand.phases.0: mean takes one value"),
        (DISCRETE | {"values": [1, 2]}, "probabilities: must have 2 entries, like values; got 3"),
        (DISCRETE | {"probabilities": [0.5] * 3}, "probabilities: must sum to 1; got a sum of 1.5"),
        (DISCRETE | {"values": [0, 1, 10**7]}, "values: must span at most 1,000,000"),
    ],
)
def test_invalid_demand_is_rejected(demand, message):
    with pytest.raises(jaxinv.InputError, match=re.escape(message)):
        jaxinv.make({"kind": "inventory", "demand": demand})
