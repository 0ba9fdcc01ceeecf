"""The rules, Rollout and the agents on joint replenishment."""

import jax
import numpy as np
import pytest
import scipy.stats

import jaxinv
from jaxinv.core import Episode
from jaxinv.core.binding import bind_problem
from jaxinv.core.part_order import PartOrder
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.joint_replenishment.expected_cost import ExpectedCost
from jaxinv.inventory.joint_replenishment.info import JointObservation
from jaxinv.inventory.joint_replenishment.rules import AggregateOrderUpTo, CanOrder
from jaxinv.learning.neural import Neural
from tests.inventory.joint_replenishment.instances import make_periodic_poisson, make_problem, make_table
from tests.reference.joint_test_bed import ROWS, list_published_rules, make_instance
from tests.support import make_constant_demand, run_sweep

LEVELS = {"order_up_to": [20, 20, 20]}
CAN_ORDER = {"kind": "can_order", "reorder_point": [3, 3, 3], "can_order_point": [9, 9, 9]} | LEVELS
AGGREGATE = {"kind": "aggregate_order_up_to", "reorder_quantity": 30} | LEVELS
PERIODIC = {"kind": "periodic_order_up_to", "review_period": 4} | LEVELS
COST_THRESHOLD = {"kind": "cost_threshold", "threshold": 4, "can_order_point": [17, 14, 9]} | LEVELS


@pytest.fixture(autouse=True)
def use_small_fit_sample(monkeypatch):
    monkeypatch.setattr("jaxinv.inventory.joint_replenishment.fitter._MAX_TOTAL_PERIODS", 2**16)


def compute_gaps(table, policies, replications=256):
    """Return the relative cost of each of `policies` above that of the first."""
    tables = [{"kind": policy} if isinstance(policy, str) else policy for policy in policies]
    costs = run_sweep(table, tables, replications=replications, seeds=1).summary["cost"].to_numpy()
    return costs[1:] / costs[0] - 1


@pytest.mark.parametrize(
    ("rule", "state", "expected"),
    [
        (CAN_ORDER, {"stock": [2, 8, 9]}, [17, 11, 0]),
        (CAN_ORDER, {"stock": [3, 8, 9]}, [0, 0, 0]),
        (AGGREGATE, {"stock": [-1, 9, 24]}, [20, 10, 0]),
        (AGGREGATE, {"stock": [0, 9, 19]}, [0, 0, 0]),
        (AGGREGATE | {"reorder_quantity": 70}, {"stock": [-1, -1, -1]}, [20, 20, 20]),
        (AGGREGATE | {"reorder_quantity": 70}, {"stock": [-1, -1, -1], "elapsed_periods": 1}, [0, 0, 0]),
        (PERIODIC, {"stock": [18, 9, 24], "elapsed_periods": 8}, [1, 10, 0]),
        (PERIODIC, {"stock": [-9, 9, 24], "elapsed_periods": 9}, [0, 0, 0]),
    ],
)
def test_rules_match_manual_calculation(rule, state, expected):
    problem = make_problem(["poisson"] * 3)
    assert jaxinv.decide(problem, jaxinv.train(problem, rule), pipeline=[[1, 1, 1]], **state).tolist() == expected


def test_rule_is_matched_to_items_by_name():
    table = make_table(["poisson"] * 3)
    rule = jaxinv.train(jaxinv.make(table)[1], PERIODIC | {"order_up_to": [10, 20, 30]})
    rotated = jaxinv.make(table | {"item": table["item"][1:] + table["item"][:1]})[1]
    assert jaxinv.decide(rotated, rule, stock=[1, 2, 3]).tolist() == [19, 28, 7]
    with pytest.raises(jaxinv.InputError, match=r"by name.*lacks \['item 2'\]"):
        jaxinv.decide(make_problem(["poisson"] * 2), rule)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (CAN_ORDER | {"reorder_point": [3, 3]}, "reorder_point: must have one value for each of 3 items; got 2"),
        (CAN_ORDER | {"reorder_point": [3, 10, 3]}, "must be at least reorder_point; got 9.0 and 10.0 at index 1"),
        ({"kind": "sarsa", "max_order": 5}, "max_order: does not apply to JointReplenishment"),
    ],
)
def test_invalid_policy_is_rejected(rule, message):
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.train(make_problem(["poisson"] * 3), rule)


def test_expected_cost_matches_poisson_loss_function():
    problem = configure_problem(make_problem([], item=[{"name": "a"}], lead_time=2))
    positions = np.arange(-5.0, 40)[:, None]
    costs = jax.vmap(ExpectedCost.from_problem(problem).evaluate, (0, None))(positions, 1.0)[:, 0] - 15
    demands = np.arange(80)
    expected = np.maximum(positions - demands, 9 * (demands - positions)) @ scipy.stats.poisson.pmf(demands, 15)
    np.testing.assert_allclose(costs, expected, rtol=0.03)


def test_expected_cost_by_phase_matches_poisson_loss_function():
    items = [{"name": "a", "demand": make_periodic_poisson([1, 4, 20])}]
    cost = ExpectedCost.from_problem(configure_problem(make_problem([], item=items, lead_time=1)), phase_count=3)
    positions = np.arange(-5.0, 45)[:, None]
    demands = np.arange(90)
    for stratum_means, window_mean in zip(cost.stratum_means, [5, 24, 21], strict=True):
        costs = cost._replace(stratum_means=stratum_means).evaluate(positions, 1.0)[:, 0] - window_mean
        probabilities = scipy.stats.poisson.pmf(demands, window_mean)
        expected = np.maximum(positions - demands, 9 * (demands - positions)) @ probabilities
        np.testing.assert_allclose(costs, expected, rtol=0.04)


def test_phased_rule_uses_observed_phase_and_matches_items_by_name():
    table = make_table([make_periodic_poisson([1, 5]), "poisson"])
    levels = {"order_up_to": np.array([[10.0, 20], [30, 40]]), "reorder_quantity": np.array([5.0, 60])}
    rule = bind_problem(AggregateOrderUpTo(by_phase=True), configure_problem(jaxinv.make(table)[1]))
    rule = rule.apply_preparation(levels)
    swapped = jaxinv.make(table | {"item": table["item"][::-1]})[1]
    assert jaxinv.decide(swapped, rule, stock=[1, 2], period=2).tolist() == [19, 8]
    assert jaxinv.decide(swapped, rule, stock=[1, 2], period=3).tolist() == [39, 28]
    assert jaxinv.decide(swapped, rule, stock=[9, 9], period=3).tolist() == [0, 0]
    metrics = PartOrder(swapped, rule).restore_metrics(rule.figures(None))
    assert metrics["fitted_order_up_to_1"].tolist() == [40, 30]
    assert metrics["fitted_reorder_quantity_1"] == 60
    with pytest.raises(jaxinv.InputError, match="was fitted for 2 phases, and this problem has 1"):
        jaxinv.decide(make_problem(["poisson"] * 2), rule)


def test_too_many_phased_levels_are_rejected():
    problem = make_problem([make_periodic_poisson([1] * count) for count in (71, 72)])
    with pytest.raises(jaxinv.InputError, match=r"by_phase: .* got 2 items, whose phases repeat after 5,112 periods"):
        jaxinv.train(problem, {"kind": "can_order", "by_phase": True})
    assert not problem.get_base_policy().by_phase
    assert bind_problem(Neural(), configure_problem(problem, Episode(400, 100))).adapter.episode_length == 128


def test_state_at_puts_each_item_in_its_own_phase():
    problem = configure_problem(make_problem([make_periodic_poisson([1] * 3), make_periodic_poisson([1] * 5)]))
    state = problem.state_at(problem.start(jax.random.key(0)), elapsed_periods=7)
    assert [latent.phase.item() for latent in state.latent] == [1, 2]


def test_td_choices_wait_or_shift_economic_order_quantity():
    """Without noise the level is a lead time's demand, plus the share b / (b + h) of the rest of a lot."""
    items = [{"name": "a", "demand": make_constant_demand(10)}]
    problem = make_problem([], item=items, setup_cost=72, orders="continuous")  # a cycle of 4 periods
    q_function = jaxinv.train(problem, {"kind": "sarsa", "episodes": 0}).q_function

    def list_orders(stock):
        observation = JointObservation(None, np.array([stock]), np.zeros((1, 1)), 0)
        return [
            q_function.decode_action(q_function.encode_state(observation), choice).item() for choice in np.arange(4)
        ]

    assert list_orders(7.0) == pytest.approx([0, 40, 37.5, 42.5])
    assert list_orders(-83.0) == pytest.approx([130, 130, 127.5, 132.5])


@pytest.mark.slow
def test_phased_rule_and_sarsa_beat_shared_levels():
    demands = [make_periodic_poisson([1, 1, 2, 4, 12, 10, 2]), make_periodic_poisson([0.5, 0.5, 1, 1, 4, 6, 3])]
    table = make_table(demands, periods=28_000, warmup=21_000, setup_cost=30)
    optimum = jaxinv.train(jaxinv.make(table)[1], {"kind": "optimal", "criterion": "average"}).prepared.value.exact
    policies = [{"kind": "cost_threshold", "by_phase": True}, {"kind": "sarsa", "episodes": 0}]
    phased_gap, sarsa_gap = run_sweep(table, policies, replications=16, seeds=1).summary["cost"] / 7000 / optimum - 1
    assert abs(phased_gap) < 0.02
    assert sarsa_gap < 0.2  # the best rule with shared levels is over 30% above the optimum


def test_distant_search_point_is_finite_in_float32():
    problem = configure_problem(make_problem(["poisson"]))
    space, decode_levels = bind_problem(CanOrder(), problem).build_search_space(problem)
    levels = decode_levels(np.full((1, len(space.floor)), 1e4))
    assert all(abs(values).max() < np.finfo(np.float32).max for values in levels.values())


def test_fit_finds_levels_of_zero_for_slow_movers():
    """Ordering each unit as it is demanded is cheaper than holding one for 20 or 50 periods."""
    problem = make_problem([{"kind": "poisson", "mean": mean} for mean in (0.05, 0.02)], periods=400, warmup=50)
    assert jaxinv.train(problem, "aggregate_order_up_to").order_up_to.tolist() == [0, 0]


@pytest.mark.slow
def test_published_rules_have_published_costs():
    rules, published_costs = zip(*list_published_rules(ROWS["12D LLL"]), strict=True)
    costs = run_sweep(make_instance(ROWS["12D LLL"]), list(rules), replications=256).summary["cost"]
    np.testing.assert_allclose(costs, published_costs, rtol=0.0015)  # 3 standard errors


@pytest.mark.slow
def test_fitted_rules_and_rollout_approach_optimum():
    table = make_table(["poisson", {"kind": "poisson", "mean": 2}], periods=600, warmup=50, has_item_setups=False)
    rollout = {"kind": "rollout", "futures": 16}
    rules = ["cost_threshold", "can_order", "aggregate_order_up_to", "periodic_order_up_to"]
    gaps = compute_gaps(table, ["optimal", rollout, *rules, "random"], replications=32)
    assert abs(gaps[:2]).max() < 0.01
    assert gaps[1:].tolist() == sorted(gaps[1:])
    assert gaps[-2] < 0.15 < 1 < gaps[-1]


@pytest.mark.slow
def test_fitted_rule_keeps_given_levels_and_fits_each_of_many_items():
    """With a review in every period and no set-up cost, each level is a quantile of two periods' demand."""
    means = np.linspace(0.5, 8, 50)
    items = [{"name": str(mean), "demand": {"kind": "poisson", "mean": mean}} for mean in means]
    problem = make_problem([], item=items, setup_cost=0, periods=1100, warmup=100)
    rule = jaxinv.train(problem, {"kind": "periodic_order_up_to", "review_period": 1})
    assert rule.fitted_keys == ("order_up_to",)
    assert (scipy.stats.poisson.cdf(rule.order_up_to, 2 * means) > 0.895).all()
    assert (scipy.stats.poisson.cdf(rule.order_up_to - 1, 2 * means) < 0.905).all()


@pytest.mark.slow
def test_untrained_network_acts_as_base_policy_and_shares_weights():
    problem = configure_problem(make_problem(["poisson"] * 3, periods=300))
    key = jax.random.key(0)
    base_policy = jaxinv.train(problem, COST_THRESHOLD)
    agent = bind_problem(Neural(), problem)
    agent = agent.apply_preparation((base_policy, agent.adapter.start_from_base_policy(base_policy)))
    layers = agent.initialize_network(problem, key)
    assert [matrix.shape for matrix, _ in layers][1:] == [(32, 32), (3, 32)]
    network, rule = (
        jaxinv.simulate(problem, policy, key, 300, record="order").path["order"]
        for policy in (agent.with_learnt(layers), agent.base_policy)
    )
    np.testing.assert_array_equal(network, rule)
    assert 0 < np.count_nonzero(rule.sum(1)) < 300


@pytest.mark.slow
def test_neural_improves_on_its_rule_in_a_short_run():
    table = make_table(["poisson", {"kind": "poisson", "mean": 2}], periods=12, setup_cost=60, has_item_setups=False)
    rule_gap, neural_gap = compute_gaps(table, ["optimal", "cost_threshold", {"kind": "neural", "steps": 200}], 2048)
    assert 0 < neural_gap < rule_gap / 2
