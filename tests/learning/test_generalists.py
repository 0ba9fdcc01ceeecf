"""Agents that are trained on a family of problems."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.core import Box, Discrete, Episode, Problem, Status, parameter
from jaxinv.core.problem import configure_problem
from jaxinv.errors import InputError
from jaxinv.learning import Agent
from jaxinv.learning.family import pool
from jaxinv.learning.family.base import ProblemFamily
from jaxinv.learning.family.generalist import Generalist
from jaxinv.learning.family.parameter_ranges import (
    compute_parameter_ranges,
    find_outside_parameters,
    read_parameter_values,
)
from jaxinv.learning.family.pooled_family import FamilyState, build_family
from jaxinv.learning.ppo import PPO
from tests.engine.helpers import list_verification_failures
from tests.support import POISSON, make_spec

EPISODE = Episode(4)


class Tracking(Problem):
    """The best action is `goal`, which no observation shows, and costs 1."""

    goal: float = 0.0
    size: int = parameter(1, "The number of entries of an action.", static=True)

    def start(self, key):
        return jnp.ones(1)

    def draw(self, key, periods):
        return jnp.zeros(periods)

    def step(self, state, action, draw):
        return state, {"cost": 1 + ((action - self.goal) ** 2).sum()}

    def action_space(self):
        return Box(-10.0, 10.0, (self.size,))

    def state_at(self, start):
        return start


class Linear(Agent):
    """Descends the gradient of the cost in the weights of its features."""

    given = "model"
    training_steps = 20

    rate: float = 1.0

    def act(self, memory, observation, draw):
        return (self.learnt @ self.problem.features(observation))[None], memory

    def start_training(self, problem, key):
        return jnp.zeros(len(problem.features(problem.observe(problem.start(key)))))

    def train_step(self, weights, problem, key, step):
        def compute_cost(weights, key):
            state = problem.start(key)
            action, _ = self.with_learnt(weights).act(None, problem.observe(state), None)
            return problem.step(state, action, key)[1]["cost"]

        gradients = jax.vmap(jax.grad(compute_cost), (None, 0))(weights, jax.random.split(key, 64))
        return weights - self.rate * gradients.mean(0)


class InventoryAgent(Linear):
    fits = jaxinv.inventory.Inventory


GOALS = {"kind": Tracking, "goal": {"low": 1, "high": 5}, "instances": 16}
TESTS = {"name": "test", "kind": Tracking, "goal": [1, 4, 6]}
POLICIES = [{"kind": Linear, "rate": [0.01, 12], "trained_on": GOALS}, {"kind": "random"}]
SETTINGS = {"periods": 4, "seeds": 1, "replications": 8, "confirm_replications": 8, "backend": "xla"}


def configure_inventory(**parameters):
    return configure_problem(jaxinv.make(POISSON | parameters)[1], EPISODE)


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generalist")
    jaxinv.run(make_spec(TESTS, POLICIES, **SETTINGS), directory)
    return directory


def test_features_are_standardized_on_scale_of_sample():
    rows = [{"a": 1.0, "b": 1.0, "c": "x"}, {"a": 10.0, "b": 50.0, "c": "y"}, {"a": 100.0, "b": 101.0, "c": "x"}]
    logarithmic, linear, categorical = compute_parameter_ranges(rows)
    assert logarithmic.compute_features(10**1.5) == pytest.approx([0.5])
    assert linear.compute_features(26) == [-0.5]
    assert [categorical.compute_features(value) for value in ("y", "z")] == [[0, 1], [0, 0]]


def test_padded_cdf_tables_give_same_demand():
    demands = [configure_inventory(demand={"kind": "poisson", "mean": mean}).demand for mean in (3, 400)]
    (group,) = pool.stack_by_structure(demands)
    assert len(demands[0].thresholds) < group.thresholds.shape[1]
    padded = jax.tree.map(lambda leaf: leaf[0], group)
    bits = np.array([0, 2**31, 2**32 - 2, 2**32 - 1], np.uint32)
    np.testing.assert_array_equal(
        np.searchsorted(padded.thresholds, bits), np.searchsorted(demands[0].thresholds, bits)
    )


def test_too_many_shapes_are_rejected():
    with pytest.raises(InputError, match="65 different shapes, and the limit is 64"):
        pool.stack_by_structure([Tracking(size=size) for size in range(pool.MAX_GROUPS + 1)])


@pytest.mark.slow
def test_family_of_lead_times_simulates_each_instance_as_itself():
    instances = [configure_inventory(unmet="lost", lead_time=lead, shortage_cost=lead * 4) for lead in (1, 3)]
    family = build_family(instances, Linear(), EPISODE)
    assert family.action_space() == Discrete(instances[1].action_space().n)
    keys = jax.random.split(jax.random.key(0), 5)

    @jax.jit
    def simulate_family(index):
        state = FamilyState(index, family.start(keys[0]).states)
        return jax.lax.scan(lambda state, key: family.step(state, 6, key), state, keys)[1]

    assert "callback" not in str(simulate_family.trace(0).jaxpr)
    for index, instance in enumerate(instances):
        flows = simulate_family(index)
        stock = 0
        expected = []
        for period, demand in enumerate(np.asarray(flows["demand"])):
            stock += 6 * (period >= instance.lead_time) - demand
            expected.append(max(stock, -instance.shortage_cost * stock))
            stock = max(stock, 0)
        np.testing.assert_allclose(flows["cost"] * family.cost_scales[index], expected, rtol=1e-6)


@pytest.mark.slow
def test_network_sees_same_features_on_family_and_on_target():
    instances = [
        configure_inventory(unmet="lost", lead_time=1),
        configure_inventory(unmet="lost", lead_time=3, setup_cost=9),
    ]
    family = build_family(instances, PPO(), EPISODE)
    generalist = Generalist.from_agent(PPO(), family, ())
    adapter = generalist.inner.adapter
    assert adapter.discrete_action_count == 2
    state = family.start(jax.random.key(0))
    for index, instance in enumerate(instances):
        observation = instance.observe(state.states[index])
        encoded = generalist.bind_target(instance).encoder.encode_observation(observation)
        features = adapter.compute_features(encoded, 2)
        np.testing.assert_allclose(
            features, adapter.compute_features(family.observe(state._replace(index=index)), 2), atol=1e-6
        )
        own_features = instance.get_policy_adapter().build(instance, False).compute_features(observation, 2)
        np.testing.assert_array_equal(features[: len(own_features)], own_features)
        np.testing.assert_array_equal(features[-2:], [2 * index - 1] * 2)


@pytest.mark.parametrize(
    ("problems", "policy", "message"),
    [
        ([Tracking(), Tracking(size=2)], Linear, r"got Box of shape \(1,\) and Box of shape \(2,\)"),
        ([Tracking(), POISSON], Linear, "must be of one kind; got Tracking and Inventory"),
        ([POISSON], InventoryAgent, "must fit any Problem; got fits=Inventory"),
        ([POISSON], "base_stock", "only an agent"),
        ([], "ppo", "must be a problem's table, or a list"),
    ],
)
def test_train_rejects_problems_that_cannot_share_policy(problems, policy, message):
    with pytest.raises(InputError, match=message):
        jaxinv.train(problems, policy)


def test_problem_may_supply_its_own_family():
    class OwnFamily(ProblemFamily, Tracking):
        pass

    class Specialized(Tracking):
        def build_family(self, instances, agent):
            return OwnFamily(goal=float(len(instances)))

    assert build_family([Specialized()] * 3, Linear(), EPISODE).goal == 3


def test_generalist_is_tuned_on_its_distribution_and_finds_each_goal(sweep_directory):
    results = jaxinv.load(sweep_directory)
    summary = results.summary.query("policy == 'Linear'")
    np.testing.assert_allclose(summary["cost_per_period"], 1, atol=0.01)
    assert set(summary["best_point"]) == {"rate=12"}
    assert (
        set(results.learning_curves["problem"])
        == set(results.budget["problem"])
        == {"the training distribution of Linear"}
    )


def test_results_name_parameters_outside_training_range(sweep_directory):
    results = jaxinv.load(sweep_directory)
    for table in (results.summary, results.gaps):
        assert table.query("outside_range != ''")[["problem", "policy", "outside_range"]].values.tolist() == [
            ["test (goal=6)", "Linear", "goal"]
        ]
    assert "Linear is outside its training range on 1 of 3 problems (test (goal=6)), in goal (1)." in results.verdict
    (panel,) = results.figures["gap-of-linear-by-parameter"].axes
    (span,) = panel.patches
    assert (span.get_x(), span.get_width()) == (1, 4)
    assert [dots.get_offsets()[:, 0].tolist() for dots in panel.collections] == [[1, 4], [6]]


def test_saved_generalist_acts_on_new_problem_without_its_pool(sweep_directory, tmp_path):
    path = tmp_path / "generalist.npz"
    jaxinv.load(sweep_directory).policy("test (goal=4)", "Linear", allow_code=True).save(path)
    policy = jaxinv.load_policy(path)
    assert policy.problem.group_sizes == (1,)
    assert jaxinv.decide(Tracking(goal=2.5), policy) == pytest.approx([2.5], abs=0.1)
    simulate = partial(jax.jit(jaxinv.simulate), policy=policy.bind_target(Tracking(goal=2.5)), key=jax.random.key(0))
    assert [simulate(Tracking(goal=goal)).status for goal in (2.5, 3.0)] == [Status.OK, Status.REFUSED]
    with pytest.raises(InputError, match="trained on problems of kind Tracking, and this is of kind inventory"):
        jaxinv.decide(jaxinv.make(POISSON)[1], policy)
    results = jaxinv.run(make_spec(TESTS, {"kind": "saved", "file": str(path)}, **SETTINGS))
    np.testing.assert_allclose(results.summary["cost_per_period"], 1, atol=0.01)
    assert results.summary["outside_range"].tolist() == ["", "", "goal"]


def test_train_takes_distribution_in_either_argument():
    policy = {"kind": Linear, "rate": 12}
    from_table = jaxinv.train(GOALS, policy, periods=4)
    targeted = jaxinv.train(Tracking(goal=2.0), policy | {"trained_on": GOALS}, periods=4)
    np.testing.assert_array_equal(from_table.inner.learnt, targeted.inner.learnt)
    assert targeted.act(None, jnp.ones(1), None)[0] == pytest.approx([2], abs=0.1)


@pytest.mark.slow
def test_growth_keeps_trainings_and_rejects_changed_distribution(tmp_path):
    policy = {"kind": Linear, "rate": 12, "trained_on": "test"}
    first = jaxinv.run(make_spec(TESTS, policy, **SETTINGS), tmp_path)
    grown = jaxinv.run(make_spec([TESTS, {"name": "new", "kind": Tracking, "goal": 2}], policy, **SETTINGS), tmp_path)
    assert grown.learning_curves["cost"].tolist() == first.learning_curves["cost"].tolist()
    assert grown.summary["cost_per_period"].tolist() == pytest.approx([1] * 4, abs=0.01)
    assert not list_verification_failures(tmp_path, allow_code=True)
    larger = [TESTS | {"goal": [1, 4, 6, 7]}, {"name": "new", "kind": Tracking, "goal": 2}]
    with pytest.raises(InputError, match="the problems of trained_on have changed"):
        jaxinv.run(make_spec(larger, policy, **SETTINGS), tmp_path)


def test_random_lead_time_is_outside_range_of_fixed_ones():
    ranges = compute_parameter_ranges([read_parameter_values(jaxinv.make(POISSON)[1])])
    problem = jaxinv.make(POISSON | {"lead_time_pmf": [0, 0.5, 0.5]})[1]
    assert find_outside_parameters(ranges, read_parameter_values(problem)) == ["lead_time_pmf"]
