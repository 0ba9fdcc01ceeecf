"""A user's problem gets the generic policies through its capabilities, and one policy table spans any problems."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.bayes import Chain
from jaxinv.bayes import solver as bayes_solver
from jaxinv.core import Box, Discrete, Hybrid, MultiDiscrete, Policy, Problem, parameter
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.continuous import Normal
from jaxinv.inventory.solvers import applicability
from jaxinv.learning import Rule, Solver
from tests.support import run_sweep


class Target(Problem):
    """The cost is the squared distance from the action to a fixed target, so the optimal cost is 0."""

    def start(self, key):
        return jnp.zeros(())

    def draw(self, key, periods):
        return None

    def step(self, state, action, draw):
        distances = jax.tree.map(lambda value, target: ((value - target) ** 2).sum(), action, self.get_target())
        return state, {"cost": jnp.asarray(sum(jax.tree.leaves(distances)), float)}


class MultiDiscreteTarget(Target):
    def action_space(self):
        return MultiDiscrete((2, 5, 3))

    def get_target(self):
        return np.array([1, 4, 1])


class HybridTarget(Target):
    def action_space(self):
        return Hybrid(Discrete(3), Box(0.0, 4.0, (2,)))

    def get_target(self):
        return 2, np.array([1.0, 3.0])


class LargeDiscreteTarget(Target):
    def action_space(self):
        return Discrete(100)

    def get_target(self):
        return 70


class SmallTarget(LargeDiscreteTarget):
    def action_space(self):
        return Discrete(3)


class FixedPoint(Rule):
    first: float | None = parameter(None, "", ge=-2, le=2)
    second: int | None = parameter(None, "", ge=0, le=9)
    third: float | None = parameter(None, "", ge=0, le=1)
    fourth: float | None = parameter(None, "", ge=0, le=100)

    def act(self, memory, observation, draw):
        return jnp.array([self.first, self.second, self.third, self.fourth]), memory


class Exact(Solver):
    def act(self, memory, state, draw):
        return jnp.asarray(self.problem.get_target()), memory


class BoxTarget(Target):
    def action_space(self):
        return Box(-100.0, 100.0, (4,))

    def get_target(self):
        return np.array([-0.5, 6.2, 3.0, 41.0])

    def get_solver(self):
        return Exact


SPACES = [Discrete(5), Discrete(100), MultiDiscrete((2, 70)), Box(-1.0, np.array([1.0, np.inf]), (2,))]


@pytest.mark.parametrize("space", [*SPACES, Hybrid(MultiDiscrete((2, 3)), Box(0.0, 1.0))], ids=repr)
def test_samples_and_neighbours_are_in_the_space(space):
    action = space.sample(jax.random.key(0))
    neighbours = space.list_neighbours(action)
    assert space.contains(action)
    assert jax.vmap(space.contains)(neighbours).all()
    jax.tree.map(lambda actual, expected: np.testing.assert_array_equal(actual[0], expected), neighbours, action)


@pytest.mark.parametrize(
    ("problem_class", "expected_cost"), [(MultiDiscreteTarget, 0.5 + 6 + 2 / 3), (HybridTarget, 5 / 3 + 2 * 7 / 3)]
)
def test_random_has_the_mean_cost_of_uniform_actions(problem_class, expected_cost):
    summary = run_sweep({"kind": problem_class}, {"kind": "random"}, replications=1024).summary
    assert summary["cost_per_period"].item() == pytest.approx(expected_cost, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("problem_class", [MultiDiscreteTarget, HybridTarget])
@pytest.mark.parametrize("policy", [{"kind": "neural", "steps": 200}, {"kind": "ppo", "steps": 60}], ids=str)
def test_agents_learn_composite_actions(problem_class, policy, tmp_path):
    problem = jaxinv.make({"kind": problem_class, "periods": 8})[1]
    jaxinv.train(problem, policy).save(tmp_path / "policy.npz")
    result = jaxinv.simulate(problem, jaxinv.load_policy(tmp_path / "policy.npz"), jax.random.key(0), record="action")
    assert jax.vmap(problem.action_space().contains)(result.path["action"]).all()
    assert result.figures["cost"] / 8 < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("problem_class", [MultiDiscreteTarget, HybridTarget, LargeDiscreteTarget])
def test_rollout_improves_on_random_without_a_base_policy(problem_class):
    policies = [{"kind": "random"}, {"kind": "rollout", "horizon": 2, "futures": 4}]
    random_cost, rollout_cost = run_sweep({"kind": problem_class}, policies).summary["cost"]
    assert rollout_cost < 0.4 * random_cost


def test_rule_levels_are_fitted_within_their_bounds():
    rule = jaxinv.train(jaxinv.make({"kind": BoxTarget, "periods": 4096})[1], {"kind": FixedPoint})
    assert [rule.first, rule.second, rule.third, rule.fourth] == pytest.approx([-0.5, 6, 1, 41], abs=1e-3)


def test_rule_without_bounds_is_rejected():
    class Unbounded(FixedPoint):
        third: float | None = parameter(None, "", ge=0)

    with pytest.raises(jaxinv.InputError, match="third: needs a value or, to be fitted, finite bounds"):
        jaxinv.train(BoxTarget(), {"kind": Unbounded})


def test_solver_is_inherited_only_with_the_same_dynamics():
    class WithMetric(BoxTarget):
        def step(self, state, action, draw):
            next_state, metrics = super().step(state, action, draw)
            return next_state, metrics | {"total": action.sum()}

    class WithOtherCost(BoxTarget):
        def step(self, state, action, draw):
            return state, {"cost": action.sum()}

    assert isinstance(jaxinv.train(WithMetric(), "optimal"), Exact)
    with pytest.raises(jaxinv.InputError, match="WithOtherCost overrides `step`"):
        jaxinv.train(WithOtherCost(), "optimal")
    with pytest.raises(jaxinv.InputError, match=r"HybridTarget has no optimal policy; define .* get_solver"):
        jaxinv.train(HybridTarget(), "optimal")


def test_base_policy_with_memory_is_rejected():
    class Counter(Policy):
        def start(self, key):
            return jnp.int32(0)

        def act(self, count, observation, draw):
            return count, count + 1

    class WithBasePolicy(LargeDiscreteTarget):
        def get_base_policy(self):
            return Counter()

    with pytest.raises(jaxinv.InputError, match="must return a policy without memory; got Counter"):
        jaxinv.train(WithBasePolicy(), "rollout")


@pytest.mark.parametrize(
    "policy",
    [{"kind": "random", "max_order": 3}, {"kind": "rollout", "order_levels": 4}, {"kind": "sarsa", "credit": "period"}],
)
def test_parameter_that_a_problem_would_ignore_is_rejected(policy):
    with pytest.raises(jaxinv.InputError, match="does not apply to Chain"):
        jaxinv.train(jaxinv.make({"kind": "chain"})[1], policy)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        {"kind": "random"},
        {"kind": "optimal"},
        {"kind": "rollout", "futures": 4, "horizon": 3},
        {"kind": "sarsa", "learning_rate": [0.1, 0.3]},
        {"kind": "neural", "steps": 2, "batch": 8},
    ],
    ids=lambda policy: policy["kind"],
)
def test_one_policy_table_gives_the_same_runs_as_one_for_each_problem(policy):
    problems = [{"kind": "inventory", "demand": "poisson"}, {"kind": "perishable"}, {"kind": "chain"}]
    settings = {"periods": 8, "replications": 8, "seeds": 1}
    expected = [run_sweep(problem, policy, **settings).runs["cost"] for problem in problems]
    np.testing.assert_array_equal(run_sweep(problems, policy, **settings).runs["cost"], np.concatenate(expected))


class DescribedHybridTarget(HybridTarget):
    def action_space(self):
        return Hybrid(Discrete(3), Box(0.0, np.inf, (2,)))

    def describe(self, state, action):
        return {"action": action}

    def state_at(self, start, value):
        return jnp.asarray(value, float)


class HybridEcho(Policy):
    def act(self, memory, state, draw):
        return (jnp.int32(2), state + jnp.array([0.0, 10.0])), memory


def test_composite_action_has_a_column_for_each_array():
    table = jaxinv.decisions(DescribedHybridTarget(), HybridEcho(), value=[1, 3])
    assert table["action.0"].tolist() == [2, 2]
    assert np.stack(table["action.1"]).tolist() == [[1, 11], [3, 13]]
    paths = run_sweep({"kind": DescribedHybridTarget}, {"kind": HybridEcho}, paths=1).paths
    assert paths[["action.0", "action.1_0", "action.1_1"]].iloc[0].tolist() == [2, 0, 10]


def test_gymnax_adapter_samples_finite_hybrid_actions():
    environment, _ = importlib.import_module("jaxinv.gymnax").make(DescribedHybridTarget())
    _, quantities = environment.action_space().sample(jax.random.key(0))
    assert np.isfinite(quantities).all()
    assert environment.num_actions == 3


@pytest.mark.slow
def test_gap_unit_is_seeds_only_on_problems_where_a_policy_trains():
    problems = [{"name": "trained", "kind": SmallTarget}, {"name": "online", "kind": "inventory", "demand": "poisson"}]
    gaps = run_sweep(problems, [{"kind": "sarsa"}, {"kind": "random"}], periods=8, seeds=2).gaps
    units = gaps.query("policy == 'sarsa'").set_index("problem")["unit"]
    assert units.to_dict() == {"trained": "seeds", "online": "replications"}


def test_guarded_method_names_exist():
    """A solver recognises a changed model by these names, so a rename must not leave one behind."""
    guarded_demand_methods = applicability._SAMPLING_METHODS | applicability._CONTINUOUS_METHODS
    assert guarded_demand_methods <= {*dir(Normal), *dir(ArGarch)}
    assert set(dir(Chain)) >= bayes_solver._DYNAMICS_METHODS
