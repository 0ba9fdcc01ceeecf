"""The forms of `trained_on` that define a distribution of problems."""

from collections import Counter

import numpy as np
import pytest

from jaxinv.core import parameter
from jaxinv.errors import InputError
from jaxinv.inventory import Inventory
from jaxinv.learning.family.base import ProblemDistribution
from jaxinv.learning.family.parameter_ranges import find_outside_parameters, read_parameter_values
from jaxinv.spec.overrides import load_spec_with_overrides
from jaxinv.spec.spec import load_spec
from tests.support import POISSON, make_spec

SHOPS = POISSON | {"lead_time": [0, 2]}
TABLE = {
    "kind": "inventory",
    "lead_time": {"low": 1, "high": 4},
    "shortage_cost": {"low": 1, "high": 100, "scale": "log"},
    "demand": [
        {"kind": "poisson", "mean": {"low": 2, "high": 4}},
        {"kind": "binomial", "trials": {"low": 1, "high": 3}},
    ],
    "instances": 120,
}


class EqualCosts(ProblemDistribution):
    high: float = parameter(5.0, "The highest cost.", gt=1)

    def sample_problem(self, generator):
        cost = generator.uniform(1, self.high)
        return Inventory(holding_cost=cost, shortage_cost=cost)


def load_distribution(trained_on, problem=SHOPS, **settings):
    spec = load_spec(make_spec(problem, {"kind": "ppo", "trained_on": trained_on}, **settings))
    return spec.policy_grids[0].trained_on.distribution


def test_table_is_sampled_evenly_with_ends_of_integer_ranges():
    instances = load_distribution(TABLE).instances
    assert Counter(problem.lead_time for problem in instances) == dict.fromkeys((1, 2, 3, 4), 30)
    assert sum(problem.shortage_cost < 10 for problem in instances) == 60
    assert Counter(getattr(problem.demand, "trials", None) for problem in instances) == {None: 60, 1: 20, 2: 20, 3: 20}


def test_instances_depend_on_seed_alone():
    first, other, repeated = (load_distribution(TABLE, seed=seed).instances for seed in (1, 2, 1))
    assert first == repeated != other


def test_zipped_keys_are_sampled_together():
    table = {"kind": "inventory", "lead_time": [1, 2], "setup_cost": [10, 20], "zip": [["lead_time", "setup_cost"]]}
    instances = load_distribution(table | {"instances": 8}).instances
    assert {(problem.lead_time, problem.setup_cost) for problem in instances} == {(1, 10), (2, 20)}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"shortage_cost": 100.0, "demand.mean": 2.0, "lead_time": 4.0}, []),
        ({"shortage_cost": 100.1, "demand.mean": 1.9}, ["shortage_cost", "demand.mean"]),
        ({"unmet": "lost", "demand.kind": "geometric", "capacity": 3.0}, ["unmet", "demand.kind", "capacity"]),
    ],
)
def test_training_range_includes_declared_ends(changes, expected):
    distribution = load_distribution(TABLE)
    values = read_parameter_values(distribution.instances[0]) | changes
    assert set(find_outside_parameters(distribution.training_range, values)) == set(expected)


@pytest.mark.parametrize(
    ("trained_on", "lead_times"),
    [("shop", [0, 2]), (["shop (lead_time=2)"], [2]), (["other", "shop"], [0, 2, 5])],
)
def test_names_select_problems_and_grids(trained_on, lead_times):
    distribution = load_distribution(trained_on, [SHOPS, POISSON | {"name": "other", "lead_time": 5}])
    assert [problem.lead_time for problem in distribution.instances] == lead_times


def test_episode_defaults_to_that_of_first_problem():
    problem = SHOPS | {"periods": 500, "warmup": 50}
    assert load_distribution(TABLE, problem).episode == (500, 50)
    assert load_distribution(TABLE | {"periods": 40}, problem).episode == (40, 0)


def test_plugin_distribution_is_sampled_and_identifies_sweep():
    spec = load_spec(make_spec(SHOPS, {"kind": "ppo", "trained_on": {"kind": EqualCosts, "high": 2, "instances": 9}}))
    instances = spec.policy_grids[0].trained_on.distribution.instances
    holding_costs, shortage_costs = np.array([(entry.holding_cost, entry.shortage_cost) for entry in instances]).T
    np.testing.assert_array_equal(holding_costs, shortage_costs)
    assert len(set(holding_costs)) == 9
    assert holding_costs.max() < 2
    assert EqualCosts in spec.classes
    assert load_spec(spec.resolved).resolved == spec.resolved


def test_overrides_keep_training_problems(tmp_path):
    path = tmp_path / "spec.toml"
    path.write_text(
        'problem = [{name = "a", kind = "inventory"}, {name = "b", kind = "inventory"}]\n'
        'policy = [{kind = "ppo", trained_on = ["a"]}, {kind = "neural", trained_on = {kind = "inventory"}}]'
    )
    spec = load_spec_with_overrides(str(path), ["policy.neural.trained_on.lead_time=[3]"], ["b"], [])
    named, sampled = (scenario.distribution for scenario in spec.family_scenarios)
    assert [source.name for source in named.sources] == ["a"]
    assert sampled.first_problem.lead_time == 3


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"kind": "base_stock", "trained_on": "shop"}, "only an agent .* base_stock has no training steps"),
        ({"kind": "optimal", "trained_on": TABLE}, "only an agent"),
        ({"kind": "neural", "latent": [False, True], "trained_on": TABLE}, 'cannot be given the "state"'),
        ({"trained_on": []}, "must be a problem's name, a list of such names, or a problem's table; got \\[\\]"),
        ({"trained_on": ["shop", "shops"]}, "there is no problem 'shops'"),
        ({"trained_on": TABLE | {"instances": 65_537}}, "instances must be less than or equal to 65536"),
        ({"trained_on": TABLE | {"lead": 1}}, "trained_on: unknown key 'lead'"),
        ({"trained_on": {"lead_time": [1, 2]}}, "`kind` is missing"),
        ({"trained_on": TABLE | {"warmup": 30}}, "got warmup=30, periods=30"),
        ({"trained_on": TABLE | {"unmet": "lost", "unit_cost": 200}}, "a sampled instance: shortage_cost: must exceed"),
    ],
)
def test_invalid_distribution_is_rejected(policy, message):
    with pytest.raises(InputError, match=message):
        load_spec(make_spec(SHOPS, {"kind": "ppo"} | policy))
