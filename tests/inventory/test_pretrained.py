"""The policy `pretrained`: its cost, its range, and its use as any other policy."""

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.core import Status, prepared
from jaxinv.errors import InputError
from jaxinv.inventory.pretrained.distribution import PretrainingDistribution
from jaxinv.inventory.pretrained.policy import WEIGHTS_FILE, load_networks
from jaxinv.inventory.single_item.generalist.item import SingleItem
from jaxinv.inventory.single_item.generalist.profile import build_profile
from jaxinv.spec.spec import load_spec
from tests.reference.published import ZIPKIN
from tests.support import run_sweep

LOST_SALES = {"kind": "inventory", "unmet": "lost", "lead_time": 4, "demand": "poisson"}
PRETRAINED = {"kind": "pretrained"}
PEAK = {"kind": "periodic", "phases": [{"kind": "poisson", "mean": mean} for mean in (50, 1, 1, 1, 1, 1, 1)]}


def make_problem(**changes):
    return jaxinv.make(LOST_SALES | changes)[1]


def test_cost_is_close_to_zipkin_optimum():
    problems = LOST_SALES | {"shortage_cost": [4, 19]}
    summary = run_sweep(problems, PRETRAINED, replications=128, periods=2100, warmup=100).summary
    optima = [ZIPKIN["poisson", shortage_cost, 4][0] for shortage_cost in (4, 19)]
    np.testing.assert_allclose(summary["cost_per_period"], optima, rtol=0.012)  # base stock is 10% and 4% above


@pytest.mark.parametrize(
    "changes",
    [
        {"lead_time": 2, "setup_cost": 5, "unit_cost": 3, "shortage_cost": 15},
        {"unmet": "backlog", "setup_cost": 64, "initial_stock": 30},
        pytest.param(
            {"lead_time": 2, "lead_time_pmf": [0.2, 0.3, 0.5], "order_crossing": True}, marks=pytest.mark.slow
        ),
    ],
    ids=str,
)
def test_short_run_is_close_to_finite_horizon_optimum(changes):
    summary = run_sweep(LOST_SALES | changes, [PRETRAINED, {"kind": "optimal"}], replications=2048).summary
    assert -0.003 < summary["gap"].iloc[0] < 0.015


@pytest.mark.parametrize("setup_cost", [0, 20])
def test_orders_follow_scales_of_demand_and_cost(setup_cost):
    def decide_order(unit, price):
        demand = {"kind": "gamma", "mean": 5 * unit, "deviation": 3 * unit}
        costs = {"holding_cost": price, "shortage_cost": 19 * price, "setup_cost": setup_cost * price * unit}
        problem = make_problem(demand=demand, orders="continuous", **costs)
        pipeline = np.array([3, 6, 0, 4]) * unit
        return jaxinv.decide(problem, jaxinv.train(problem, PRETRAINED), stock=2 * unit, pipeline=pipeline) / unit

    order = decide_order(1, 1)
    assert order > 5
    np.testing.assert_allclose([decide_order(1e-3, 1e4), decide_order(1e4, 1e-3)], order, rtol=5e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lead_time": 11}, "lead_time: .* up to 10; got 11"),
        ({"lead_time": 12, "lead_time_pmf": [0.5] + [0] * 11 + [0.5]}, "lead_time_pmf: .* up to 10; got 12"),
        ({"shortage_cost": 1000}, "shortage_cost: .* from 1 to 200; got 1000"),
        ({"shortage_cost": 9, "unit_cost": 8.5}, "shortage_cost: .* got 0.5"),
        ({"setup_cost": 1e4}, "setup_cost: .* got 2000"),
        ({"holding_cost": 0}, "holding_cost: must be above 0"),
        ({"capacity": 9}, "capacity: is not supported"),
        ({"review_period": 2}, "review_period: is not supported"),
        ({"demand": "ar_garch"}, "demand: .* independent demand"),
        ({"demand": {"kind": "poisson", "mean": 0.01}}, "demand: .* at least 0.1; got 0.01"),
        ({"demand": {"kind": "negative_binomial", "mean": 2, "deviation": 20}}, "demand: .* deviation / mean"),
        ({"demand": PEAK}, "demand.phases: .* got 6.25"),
    ],
)
def test_problem_outside_range_is_refused_by_parameter(changes, message):
    with pytest.raises(InputError, match=message):
        load_spec({"problem": LOST_SALES | changes, "policy": PRETRAINED})
    with pytest.raises(InputError, match=message):
        jaxinv.decide(make_problem(**changes), jaxinv.train(make_problem(), PRETRAINED))


def test_saved_policy_acts_on_another_problem(tmp_path):
    jaxinv.train(make_problem(), PRETRAINED).save(tmp_path / "policy.npz")
    problem = make_problem(lead_time=1, setup_cost=30, demand={"kind": "poisson", "mean": 40})
    order = jaxinv.decide(problem, jaxinv.load_policy(tmp_path / "policy.npz"))
    assert order == jaxinv.decide(problem, jaxinv.train(problem, PRETRAINED)) > 40


def test_bind_target_takes_horizon_of_target():
    policy = jaxinv.train(make_problem(), PRETRAINED).bind_target(make_problem(periods=1000))
    assert policy.start(jax.random.key(0)) == 999


def test_continuous_orders_of_integer_demand_have_integer_level():
    problem = make_problem(unmet="backlog", lead_time=0, orders="continuous")
    assert jaxinv.decide(problem, jaxinv.train(problem, PRETRAINED)) == 8  # the 90% quantile of Poisson(5)


def test_traced_problem_must_be_the_target():
    problem = make_problem(unmet="backlog")
    policy = jaxinv.train(problem, PRETRAINED)
    simulate = jax.jit(lambda cost: jaxinv.simulate(problem.replace(shortage_cost=cost), policy, jax.random.key(0)))
    assert [simulate(cost).status for cost in (9.0, 19.0)] == [Status.OK, Status.REFUSED]
    with pytest.raises(InputError, match="parameters are traced"):
        jax.jit(jaxinv.simulate)(make_problem(unmet="backlog", demand="geometric"), policy, jax.random.key(0))
    with pytest.raises(InputError, match="parameters are traced"):
        jax.jit(lambda problem: jaxinv.train(problem, PRETRAINED))(problem)


@pytest.mark.parametrize("has_setup_costs", [False, True])
def test_training_instances_have_finite_profiles_and_need_network(has_setup_costs):
    generator = np.random.default_rng(1)
    distribution = PretrainingDistribution(has_setup_costs=has_setup_costs)
    for _ in range(60):
        profile = build_profile(SingleItem.from_problem(prepared(distribution.sample_problem(generator))))
        assert all(np.isfinite(values).all() for values in profile)
        assert abs(profile.parameters).max() < 12
        assert (profile.correction_weight > 0).all()
        assert (profile.has_setup_cost == has_setup_costs).all()


def test_weights_are_small_and_have_widths_of_their_study():
    assert len(WEIGHTS_FILE.read_bytes()) < 2e6
    expected_widths = [table["hidden"] for table in load_spec("pretraining").resolved["policy"][:2]]
    assert [[len(bias) for _, bias in layers[:-1]] for layers in load_networks()] == expected_widths
