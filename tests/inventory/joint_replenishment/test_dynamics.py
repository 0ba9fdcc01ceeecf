"""Joint replenishment against a plain simulator, the single-item problem and its own limits."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import jaxinv
import jaxinv.gymnax
from jaxinv.core.episode import RunSchedule, simulate_batch
from jaxinv.core.streams import MODEL_STREAM
from jaxinv.gym import ID
from jaxinv.inventory.joint_replenishment.item import MAX_ITEM_COUNT
from jaxinv.inventory.joint_replenishment.rules import AggregateOrderUpTo
from jaxinv.kernel.cpu import CpuExecutable, CpuTarget
from jaxinv.kernel.frontend import trace_program
from tests.inventory.joint_replenishment.instances import make_problem, make_table
from tests.inventory.problems.test_dynamics import DEMANDS, PERIODS, WARMUP, extract_column, simulate_actions
from tests.reference import joint_replenishment as reference


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("demand_indices", "keys"),
    [
        ([0], {"lead_time": 0}),
        ([0, 3, 7, 0], {"lead_time": 3, "capacity": 11}),
        ([1, 2, 5], {"lead_time": 1, "capacity": 7.5, "orders": "continuous"}),
    ],
)
def test_simulator_matches_reference_and_conserves_units(demand_indices, keys):
    rng = np.random.default_rng(len(demand_indices))
    table = make_table([DEMANDS[index] for index in demand_indices], discount=0.9, **keys)
    actions = rng.uniform(-4, 14, (PERIODS, len(demand_indices))) * (rng.random((PERIODS, 1)) < 0.7)
    metrics, path = simulate_actions(table, actions)
    previous_demand, stock, pipeline, _ = path["observation"]
    demands = previous_demand[1:]
    records = reference.simulate(table, demands, actions[:-1].tolist())
    np.testing.assert_allclose(path["order"][:-1], extract_column(records, "order"), atol=1e-9)
    np.testing.assert_allclose(stock[1:], extract_column(records, "stock"), atol=1e-9)
    np.testing.assert_allclose(path["undiscounted_cost"][:-1], extract_column(records, "cost"), atol=1e-9)
    np.testing.assert_allclose((path["fill_rate"] * path["demand"])[:-1], extract_column(records, "served"), atol=1e-9)
    assert metrics["cost"] == pytest.approx(path["undiscounted_cost"][WARMUP:] @ 0.9 ** np.arange(PERIODS - WARMUP))
    np.testing.assert_allclose(np.diff(stock + pipeline.sum(1), axis=0), path["order"][:-1] - demands, atol=1e-9)
    assert path["order"].sum(1).max() == pytest.approx(keys.get("capacity", np.round(actions.max())))


def test_items_have_independent_demands_with_their_own_means():
    problem = make_problem([{"kind": "poisson", "mean": mean} for mean in (0.8, 0.8, 9)]).prepare()
    (demands,) = jax.jit(problem.draw, static_argnums=1)(jax.random.key(0), 2**14)
    np.testing.assert_allclose(demands.mean(0), [0.8, 0.8, 9], rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(demands.T), np.eye(3), atol=0.03)


def test_traced_period_does_not_grow_with_item_count():
    def count_equations(item_count):
        env, _ = jaxinv.make(make_table(["poisson"] * item_count, capacity=50))
        key = jax.random.key(0)
        state = jax.eval_shape(env.reset, key)[1]
        return str(jax.make_jaxpr(env.step)(key, state, np.ones(item_count))).count(" = ")

    assert count_equations(200) == count_equations(5)


def test_kernel_keeps_its_lane_count_with_hundreds_of_items():
    """With one vector for each value, an item's period takes half as long again."""

    def simulate_run(shared, replication):
        return simulate_batch(*shared, RunSchedule(np.int32(64), 0, MODEL_STREAM, MODEL_STREAM), replication).metrics

    def count_lanes(item_count):
        problem = make_problem(["poisson"] * item_count).prepare()
        rule = AggregateOrderUpTo(order_up_to=np.ones(item_count), reorder_quantity=1.0)
        program = trace_program(simulate_run, (problem, rule), np.zeros(1, np.uint32))
        return CpuExecutable(program, CpuTarget.detect_host()).lane_count

    assert count_lanes(500) == count_lanes(20)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_table([]), "item: must list 1 to 1,000 tables; got 0"),
        (make_table(["poisson"] * (MAX_ITEM_COUNT + 1)), "must list 1 to 1,000 tables; got 1,001"),
        (make_table([], item=[{"name": "a"}] * 2), "names must be unique, but 2 are called 'a'"),
        (make_table([{"kind": "normal", "cut": False}]), "item 'item 0', demand: can be negative"),
        (make_table(["poisson"], capacity=2.5), 'capacity: must be an integer when orders="whole"; got 2.5'),
    ],
)
def test_invalid_problem_is_rejected(table, message):
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.make(table)


def test_both_environments_apply_an_order():
    table = make_table(["poisson"] * 2, lead_time=2, capacity=10)
    env = gymnasium.make(ID, spec=table).unwrapped
    check_env(env)
    env.reset(seed=0)
    gymnax_env, params = jaxinv.gymnax.make(table)
    key = jax.random.key(0)
    order = np.array([12.0, 8.0], np.float32)
    for observation in env.step(order / 2)[0], gymnax_env.step(key, gymnax_env.reset(key, params)[1], order, params)[0]:
        assert observation[4:].tolist() == [0, 0, 6, 4, 1]
        assert observation[2:4].tolist() == (-observation[:2]).tolist()
