from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxinv
from jaxinv.core import prepared, streams
from jaxinv.core.binding import bind_problem
from jaxinv.inventory.approximators import RBF
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.td_learning.q_function import QWeights
from jaxinv.learning.approximators import MLP
from jaxinv.learning.td_learning.parameters import Centres
from jaxinv.learning.td_learning.state import TransitionWindow
from jaxinv.learning.td_learning.updates import ResidualGradient, Sarsa
from tests.reference import learners as reference
from tests.support import P1, run_sweep

SMALL_LEARNER = {
    "decision": "order",
    "initial_values": "zero",
    "centres": {"demand": 2, "stock": 4, "pipeline": 3, "order": 3},
    "demand_range": [0, 160],
    "stock_range": [-200, 400],
    "pipeline_range": [0, 200],
    "max_order": 150,
    "order_levels": 21,
    "learning_rate": 0.3,
    "discount": 0.95,
    "exploration": 0.3,
}
SARSA = SMALL_LEARNER | {"kind": "sarsa", "trace_decay": 0.7}
RESIDUAL = SMALL_LEARNER | {"kind": "residual_gradient", "credit_back": 0}
LEVELS = {"decision": "level", "level_range": [20, 320], "max_order": None, "learning_rate": 2, "cooling": 20}


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0))
def simulate_replications(problem, policy, replication):
    columns = "demand", "stock", "position", "order", "cash_cost", "memory"
    return jaxinv.simulate(problem, policy, jaxinv.replication(replication, stage="tune"), record=columns).path


def simulate_learner(problem_table, policy_table, periods, replication_count):
    """Return each replication's path, with `weights` as [period, weight] after each period's update."""
    problem = jaxinv.make(problem_table | {"periods": periods, "warmup": 0})[1]
    policy = jaxinv.train(problem, policy_table)
    columns = jax.device_get(simulate_replications(prepared(problem), policy, np.arange(replication_count)))
    leaves = jax.tree.leaves(columns.pop("memory").weights)
    weights = np.concatenate([leaf.reshape(replication_count, periods, -1) for leaf in leaves], axis=2)
    return [
        {name: values[index] for name, values in columns.items()} | {"weights": weights[index]}
        for index in range(replication_count)
    ]


def get_exploration_draws(replication, periods):
    keys = [streams.key_for(streams.derive_stream(0, 0, 1), replication, block) for block in (1, 2)]
    return np.concatenate([streams.sample_uniform(key, (streams.BLOCK_PERIODS,)) for key in keys])[:periods].astype(
        float
    )


@pytest.mark.parametrize(
    ("problem", "policy"),
    [
        ({}, SARSA | {"trace_decay": 0}),
        ({}, SARSA | {"exploration_decay": 0.97}),
        ({"lead_time": 3}, SARSA | {"trace": "clearing"}),
        ({"lead_time": 0}, SARSA | {"trace": "accumulating", "learning_rate": 0.1}),
        ({"unmet": "lost"}, SARSA | {"choice": "softmax", "temperature": 2000, "exploration_decay": 0.99}),
        ({}, RESIDUAL),
        ({"lead_time": 2}, RESIDUAL | {"credit_back": 3, "learning_rate": 0.1}),
        ({"lead_time": 2}, SARSA | {"credit": "arrival", "centring": 1, "cooling": 5}),
        ({}, SARSA | LEVELS | {"trace_decay": 0}),
        ({"lead_time": 3, "unmet": "lost"}, SARSA | LEVELS | {"trace": "clearing", "centring": 0.7, "discount": 1}),
        ({"lead_time": 0}, SARSA | LEVELS | {"max_order": 120, "choice": "softmax", "temperature": 300}),
        ({"initial_stock": 2.25}, RESIDUAL | LEVELS),
        ({"lead_time": 4}, RESIDUAL | LEVELS | {"credit_back": 3, "centring": 1}),
        ({"lead_time": 2, "unmet": "lost"}, RESIDUAL | LEVELS | {"credit_back": 1, "credit": "period"}),
    ],
)
def test_learners_match_reference_in_every_period(float64, problem, policy):
    problem = P1 | {"lead_time": 1} | problem
    policy = {key: value for key, value in policy.items() if value is not None}
    for replication, path in enumerate(simulate_learner(problem, policy, periods=80, replication_count=3)):
        draws = get_exploration_draws(replication, 80)
        orders, costs, weights = reference.simulate_learner(problem, policy, path["demand"], draws)
        assert len(set(orders)) > 5
        np.testing.assert_array_equal(path["order"], orders)
        np.testing.assert_array_equal(path["cash_cost"], costs)
        np.testing.assert_allclose(path["weights"], weights, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize("policy", [SARSA, RESIDUAL | LEVELS | {"max_order": 120}], ids=["order", "level"])
def test_sweep_stores_final_weights(policy):
    problem = P1 | {"lead_time": 1}
    results = run_sweep(problem, policy, periods=20, replications=2, paths=2, weights=2, precision="float64")
    for replication, path in results.paths.groupby("replication"):
        *_, expected = reference.simulate_learner(
            problem, policy, path["demand"], get_exploration_draws(replication, 20)
        )
        arrays = results.weights["weights"][results.weights["replication"] == replication]
        actual = np.concatenate([array.ravel() for array in arrays])
        np.testing.assert_allclose(actual, expected[-1], rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize(("credit_back", "period"), [(0, 5), (4, 9), (4, 2), (4, 0)])
def test_residual_gradient_matches_equation_5(float64, credit_back, period):
    rng = np.random.default_rng(credit_back + period)
    counts = (3, 4, 2, 3)
    policy = ResidualGradient(
        decision="order", credit_back=credit_back, discount=0.9, centres=Centres(demand=3, stock=4, pipeline=2, order=3)
    )
    policy = bind_problem(policy, Inventory().prepare())
    points = rng.random((4, credit_back + 2))
    costs = rng.random(credit_back + 1)
    weights = rng.normal(size=counts)
    gradient, *_ = policy.compute_gradient(QWeights(weights), None, TransitionWindow(points, costs, period, None))
    grid = reference.RBFGrid(counts, [(0, 1)] * 4)
    step_count = min(period, credit_back + 1)
    features = [grid.features(*point) for point in points.T[: step_count + 1][::-1]]
    expected = reference.compute_credit_back_gradient(
        weights.ravel(), features, costs[:step_count][::-1], 0.9, credit_back
    )
    np.testing.assert_allclose(gradient.approximator_weights.ravel(), expected, atol=1e-12)


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_rbf_is_normalized_and_consistent_across_orders(point):
    rbf = RBF(centres=(2, 3, 1, 4))
    orders = np.linspace(0, 1, 5)
    point = jnp.array(point)
    weights = jnp.arange(24.0).reshape(2, 3, 1, 4) ** 0.5
    assert rbf.values(jnp.ones_like(weights), point[:, None])[0] == pytest.approx(1, abs=1e-5)
    expected = rbf.values(weights, jnp.stack([point.at[3].set(order) for order in orders], 1))
    np.testing.assert_allclose(rbf.evaluate_decisions(weights, point[:3], orders), expected, rtol=1e-5)


def test_sarsa_equals_residual_gradient_at_discount_zero(float64):
    """With discount 0 no earlier period is updated, and both regress Q on the period's cost."""
    policies = [SARSA | {"discount": 0}, RESIDUAL | {"discount": 0}]
    sarsa, residual = ([path["weights"] for path in simulate_learner(P1, policy, 30, 4)] for policy in policies)
    np.testing.assert_allclose(sarsa, residual, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [{"kind": "sarsa", "trace_decay": 0.5}, {"kind": "residual_gradient", "credit_back": 1}],
    ids=["sarsa", "residual_gradient"],
)
def test_mlp_updates_match_finite_differences(float64, policy):
    """Three periods make two updates, which are computed here from the network's definition."""
    ranges = {key: SMALL_LEARNER[key] for key in ("demand_range", "stock_range", "pipeline_range", "max_order")}
    policy = policy | ranges | {"approximator": {"kind": "mlp", "hidden": [3]}, "learning_rate": 1e-5, "exploration": 1}
    policy |= {"decision": "order", "order_levels": 151}
    (path,) = simulate_learner(P1, policy, periods=3, replication_count=1)
    theta = path["weights"][0]
    inputs = np.stack(
        [[50, *path["demand"][:2]], path["stock"] + 200, path["position"] - path["stock"], path["order"]], 1
    )
    inputs = np.clip(inputs / [160, 600, 200, 150], 0, 1)
    costs = path["cash_cost"]

    def compute_q_values(theta):
        return np.tanh((2 * inputs - 1) @ theta[:12].reshape(3, 4).T + theta[12:15]) @ theta[15:18] + theta[18]

    trace = 0
    for period in (0, 1):
        gradients = np.array(
            [(compute_q_values(theta + delta) - compute_q_values(theta - delta)) / 2e-6 for delta in 1e-6 * np.eye(19)]
        ).T
        values = compute_q_values(theta)
        if policy["kind"] == "sarsa":
            trace = 0.5 * trace + gradients[period]
            theta = theta + 1e-5 * (costs[period] + values[period + 1] - values[period]) * trace
        else:
            residual_gradients = [
                (costs[i : period + 1].sum() + values[period + 1] - values[i]) * (gradients[period + 1] - gradients[i])
                for i in range(period + 1)
            ]
            theta = theta - 1e-5 * sum(residual_gradients)
    np.testing.assert_allclose(path["weights"][-1], theta, rtol=1e-6, atol=1e-9)


def test_diverged_grid_point_is_not_selected():
    results = run_sweep(P1, SARSA | {"learning_rate": [1e12, 0.3]}, confirm_replications=10)
    tuned = results.runs.query("stage == 'tune'").groupby("learning_rate")
    assert tuned["status"].agg(set).to_dict() == {0.3: {"ok"}, 1e12: {"diverged"}}
    assert tuned.get_group(1e12)["cost"].isna().all()
    assert set(results.runs.query("stage == 'confirm'")["learning_rate"]) == {0.3}


@pytest.mark.slow
def test_diverged_run_does_not_affect_batch():
    """Clipping by norm would propagate a NaN if optax received all runs at once."""
    policy = Sarsa(decision="order", clip_norm=10.0, centres=Centres(demand=2, stock=2, pipeline=2, order=2))
    policy = bind_problem(policy, Inventory().prepare()).replace(learning_rate=0.3)

    @jax.vmap
    def update_weights(cost):
        policy_state = policy.start(jax.random.key(0))._replace(period=jnp.ones(()), costs=jnp.array([cost, 0]))
        return policy.update(
            policy_state, None, None, dict.fromkeys(policy.feedback_figures, 0.0)
        ).weights.approximator_weights

    finite = update_weights(jnp.array([500, 1.0]))
    diverged = update_weights(jnp.array([500, jnp.nan]))
    assert np.isnan(diverged[1]).all()
    assert np.linalg.norm(finite[0].ravel()) == pytest.approx(0.3 * 10)
    np.testing.assert_array_equal(diverged[0], finite[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [{"decision": "order"}, {}, {"choice": "softmax"}, {"approximator": {"kind": "mlp", "hidden": [8]}}]
)
def test_defaults_scale_with_demand_and_cost(policy):
    """Ranges of the wrong scale would saturate the inputs, and the cost would not scale."""
    problems = [
        {"name": name, "kind": "inventory", "demand": {"kind": "geometric", "mean": mean}}
        | {"holding_cost": price, "shortage_cost": 9 * price, "setup_cost": 2 * mean * price}
        for name, mean, price in (("small", 50, 1), ("large", 5000, 1), ("expensive", 50, 2**20))
    ]
    costs = run_sweep(problems, {"kind": "sarsa"} | policy, periods=60, replications=512).summary["cost"]
    assert costs[1] / costs[0] == pytest.approx(100, rel=0.15)
    assert costs[2] / costs[0] == pytest.approx(2**20, rel=1e-3)


def test_mlp_subclass_evaluates_orders_with_overridden_values():
    class NegatedMLP(MLP):
        def values(self, weights, points):
            return -super().values(weights, points)

    rng = np.random.default_rng(0)
    weights = [(rng.normal(size=(3, 4)), rng.normal(size=3)), (rng.normal(size=(1, 3)), rng.normal(size=1))]
    state = rng.random(3)
    orders = np.linspace(0, 1, 5)
    expected = MLP().values(weights, np.vstack([np.tile(state[:, None], 5), orders]))
    np.testing.assert_allclose(MLP().evaluate_decisions(weights, state, orders), expected, rtol=1e-5)
    np.testing.assert_allclose(NegatedMLP().evaluate_decisions(weights, state, orders), -expected, rtol=1e-5)
