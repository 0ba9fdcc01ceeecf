"""Set-up costs and capacities at a network's nodes."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.gym import InventoryEnv
from jaxinv.inventory import Network
from jaxinv.inventory.network.info import NetworkObservation
from jaxinv.inventory.network.reorder_point import EchelonReorderPoint
from tests.inventory.problems.test_dynamics import PERIODS, extract_column, simulate_actions
from tests.reference import supply
from tests.support import forbid_rank_promotion, make_spec, run_sweep

DEMAND = {"kind": "poisson", "mean": 3}
DEPOT = {"name": "depot", "lead_time": 1, "holding_cost": 0.4}
STORE = {"name": "store", "supplier": "depot", "lead_time": 1, "holding_cost": 1, "shortage_cost": 9, "demand": DEMAND}


def make_line(depot=(), store=()):
    return {"kind": "network", "node": [DEPOT | dict(depot), STORE | dict(store)]}


def build_problem(table):
    return configure_problem(jaxinv.make(table)[1])


@pytest.mark.parametrize(("orders", "unmet"), [("whole", "backlog"), ("continuous", "lost")])
def test_periods_match_reference_and_conserve_units(float64, orders, unmet):
    nodes = [
        DEPOT | {"setup_cost": 20, "capacity": 9.5},
        DEPOT | {"name": "dock", "supplier": "depot", "lead_time": 0, "holds_stock": False, "capacity": 5},
        STORE | {"name": "east", "setup_cost": 3, "capacity": 4.7},
        STORE | {"name": "west", "supplier": "dock", "lead_time": 2, "setup_cost": 7},
    ]
    actions = np.random.default_rng(0).uniform(-6, 12, (PERIODS, 4))
    _, path = simulate_actions({"kind": "network", "node": nodes, "orders": orders, "unmet": unmet}, actions)
    demand, stock, pipeline = path["observation"]
    records = supply.simulate_network(
        demand[1:, 2:], lambda period, *_: actions[period], nodes, unmet, orders == "whole"
    )
    np.testing.assert_allclose(stock[1:], extract_column(records, "stock"), atol=1e-9)
    for name in ("cost", "setup", "holding", "shortage"):
        np.testing.assert_allclose(path[name][:-1], extract_column(records, name), atol=1e-9)
    assert ((extract_column(records, "shipped") == 0) & (path["order"][:-1] > 0)).any()  # a request that costs nothing
    consumed = path["demand"] - (unmet == "lost") * path["unserved"].sum(1)
    total_stock = stock.sum(1) + pipeline.sum((1, 2))
    np.testing.assert_allclose(np.diff(total_stock), (path["order"][:, 0] - consumed)[:-1], atol=1e-9)


def test_neutral_values_change_no_cost_and_no_policy():
    actions = np.random.default_rng(0).uniform(-2, 9, (PERIODS, 2))
    neutral_table = make_line({"setup_cost": 0}, {"capacity": 1e6})
    (_, expected), (_, actual) = (simulate_actions(table, actions) for table in (make_line(), neutral_table))
    np.testing.assert_array_equal(actual["cost"], expected["cost"])
    assert actual.keys() - expected.keys() == {"setup"}
    plain, neutral = map(build_problem, (make_line(), neutral_table))
    assert (neutral.get_base_policy(), neutral.get_policy_adapter()) == (
        plain.get_base_policy(),
        plain.get_policy_adapter(),
    )
    assert plain.accounts == Network.accounts
    assert neutral.accounts.parts == (*Network.accounts.parts, "setup")


@pytest.mark.parametrize(("stock", "expected"), [([5, 3], [22, 9]), ([4, 4], [22, 0]), ([6, 3], [0, 9])])
def test_rule_and_untrained_adapter_order_at_or_below_reorder_points(stock, expected):
    problem = build_problem(make_line({"setup_cost": 30}, {"setup_cost": 8}))
    observation = NetworkObservation(jnp.zeros(2), jnp.array(stock, float), jnp.zeros((1, 2)))
    rule = bind_problem(EchelonReorderPoint(reorder_points=(8, 3), levels=(30, 12)), problem)
    assert rule.act(None, observation, None)[0].tolist() == expected
    adapter = problem.get_policy_adapter().build(problem, uses_gradients=True)
    adapter = adapter.replace(reorder_points=np.array([8.5, 3.5]), levels=np.array([30.0, 12.0]))
    followed, reversed_ = (
        adapter.compute_action(jnp.zeros(2), jnp.full(2, choice), observation, 0) for choice in (0, 1)
    )
    assert followed.tolist() == [expected[0], min(expected[1], stock[0])]
    assert (reversed_ > 0).tolist() == (followed == 0).tolist()


def test_adapter_output_shifts_reorder_point_only_with_setup_cost():
    problem = build_problem(make_line({"setup_cost": 30}, {"capacity": 4}))
    adapter = problem.get_policy_adapter().build(problem, uses_gradients=True)
    assert problem.action_space().high.tolist() == [44, 4]  # two lots of 21.2, and the capacity
    for depot_stock, output in ((5, -9.0), (20, 9.0)):
        observation = NetworkObservation(jnp.zeros(2), jnp.array([depot_stock, 0.0]), jnp.zeros((1, 2)))
        features = adapter.compute_features(observation, jnp.int32(9))
        with forbid_rank_promotion():
            choices = [adapter.compute_logits(jnp.full(2, value), features).argmax(0) for value in (0.0, output)]
        assert np.array(choices).tolist() == [[0, 0], [1, 0]]
        assert adapter.compute_action(jnp.zeros(2), choices[1], observation, 9)[1] == 4


@pytest.mark.slow
def test_fitted_rule_is_near_optimum_and_bound_is_below_it():
    table = make_line({"setup_cost": 30}, {"setup_cost": 8, "capacity": 9})
    optimum = supply.solve_two_stage_line(stats.poisson.pmf(np.arange(20), 3), *table["node"])
    policies = [{"kind": "echelon_reorder_point"}, {"kind": "balanced"}]
    runs = run_sweep(table, policies, periods=1100, warmup=100).runs.set_index("policy")
    for name in ("echelon_reorder_point", "balanced"):
        assert 0.995 < runs.loc[name, "cost"].mean() / 1000 / optimum < 1.03
    assert runs["long_run_lower_bound"].max() < optimum


@pytest.mark.parametrize(
    ("table", "policy", "message"),
    [
        (make_line({"setup_cost": 5}), {"kind": "optimal"}, "node 'depot', setup_cost: .* without set-up costs; got 5"),
        (make_line(store={"capacity": 5}), {"kind": "optimal"}, "node 'store', capacity: .* without capacities; got 5"),
        (make_line({"holds_stock": False}, {"capacity": 5}), {"kind": "random"}, "capacity: cannot apply"),
        (make_line({"setup_cost": -1}), {"kind": "random"}, "setup_cost must be greater than or equal to 0"),
        (make_line(), {"kind": "echelon_reorder_point", "levels": [9, 4]}, "got no reorder_points"),
        (
            make_line(),
            {"kind": "echelon_reorder_point", "levels": [9, 4], "reorder_points": [1]},
            "reorder_points: must have one for each of 2 nodes; got 1",
        ),
    ],
)
def test_invalid_combinations_are_rejected(table, policy, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.run(make_spec(table, policy))


@pytest.mark.slow
def test_environment_charges_setups_and_limits_orders():
    environment = InventoryEnv(make_line({"setup_cost": 30, "capacity": 6}, {"setup_cost": 8}))
    environment.reset(seed=0)
    observation, _, _, _, info = environment.step(np.array([9, 5], np.float32))
    assert (observation[-2:].tolist(), info["setup"]) == ([6, 0], 30)  # the depot had nothing to ship
