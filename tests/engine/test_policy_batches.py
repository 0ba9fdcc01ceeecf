"""Generalists and fitted rules are scored in batches of problems, each with its own fields."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import jaxinv
from jaxinv.core import Policy, derived, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.engine import batches, executor, plan, policy_building, runner
from jaxinv.errors import InputError
from jaxinv.learning import Agent
from jaxinv.spec.spec import load_spec
from tests.engine.helpers import record_writes
from tests.support import POISSON, make_spec

MEANS = [3, 4, 5]
SHOPS = POISSON | {"lead_time": 0, "shortage_cost": [4, 9], "demand": {"kind": "poisson", "mean": MEANS}}
TRAINING_PROBLEM = "shop (shortage_cost=4, mean=3)"
WEIGHTS = np.full(batches.MAX_PROBLEM_ELEMENTS + 1, 2.0)


class Generalist(Agent):
    """Learns a safety stock of 2, and adds it to the mean demand of whichever problem it runs on."""

    training_steps = 1
    mean: np.ndarray = derived(0.0)

    def start_training(self, problem, key):
        return jnp.full(WEIGHTS.shape, 2.0)

    def train_step(self, training, problem, key, step):
        return training

    def bind_target(self, problem):
        require(problem.demand.mean < 6, "mean", "is out of range")
        return replace_unvalidated(self, mean=np.array(problem.demand.mean, float))

    def act(self, memory, observation, draw):
        return jnp.maximum(self.mean + self.learnt[0] - observation.position, 0), memory


class Pretrained(Policy):
    """The same policy, with weights that need no training."""

    table: np.ndarray = derived()
    mean: np.ndarray = derived()
    has_high_cost: bool = derived(False, static=True)

    def bind_problem(self, problem):
        mean = np.array(problem.demand.mean, float)
        has_high_cost = bool(problem.shortage_cost > 5)
        return replace_unvalidated(self, table=WEIGHTS, mean=mean, has_high_cost=has_high_cost, is_bound=True)

    def act(self, memory, observation, draw):
        return jnp.maximum(self.mean + self.table[0] - observation.position, 0), memory


def list_batch_sizes(sweep):
    sweep_plan = plan.Plan(load_spec(sweep))
    return [len(job.batch.scenarios) for job in sweep_plan.iterate_jobs(sweep_plan.phases[0], None)]


def assert_orders_up_to_mean_plus_two(runs):
    expected = jaxinv.run(make_spec(SHOPS, {"kind": "base_stock", "level": [mean + 2 for mean in MEANS]})).runs
    expected = expected[expected["level"] == expected["mean"] + 2]
    np.testing.assert_array_equal(runs["cost"], expected["cost"])


def test_generalist_is_retargeted_to_each_problem_of_one_batch(monkeypatch):
    stacked_sizes = []
    build_batch_arguments = executor.build_batch_arguments

    def build_and_record(*arguments):
        job_arguments = build_batch_arguments(*arguments)
        stacked_sizes.extend(rows[0].size for rows in job_arguments.varying.values())
        return job_arguments

    monkeypatch.setattr(executor, "build_batch_arguments", build_and_record)
    sweep = make_spec(SHOPS, {"kind": Generalist, "trained_on": TRAINING_PROBLEM}, seeds=1)
    assert list_batch_sizes(sweep) == [6]
    assert_orders_up_to_mean_plus_two(jaxinv.run(sweep).runs)
    assert 0 < max(stacked_sizes) < WEIGHTS.size


def test_growth_retargets_generalist_to_one_new_problem(tmp_path):
    names = [scenario.name for scenario in load_spec(make_spec(SHOPS)).scenarios]
    policy = {"kind": Generalist, "trained_on": TRAINING_PROBLEM}
    jaxinv.run(make_spec(SHOPS, policy | {"problems": names[:-1]}, seeds=1), tmp_path)
    assert_orders_up_to_mean_plus_two(jaxinv.run(make_spec(SHOPS, policy, seeds=1), tmp_path).runs)


def test_saved_generalist_is_retargeted_in_one_batch(tmp_path, monkeypatch):
    policy = replace_unvalidated(Generalist(), learnt=WEIGHTS, is_bound=True)
    (tmp_path / "policy").touch()
    monkeypatch.setattr("jaxinv.spec.saved._load_policy_cached", lambda *_: policy)
    sweep = make_spec(SHOPS, {"kind": "saved", "file": str(tmp_path / "policy")})
    assert list_batch_sizes(sweep) == [6]
    assert_orders_up_to_mean_plus_two(jaxinv.run(sweep).runs)


def test_shared_weights_are_batched_and_static_fields_are_not():
    assert list_batch_sizes(make_spec(SHOPS, {"kind": Pretrained})) == [3, 3]


def test_retargeting_error_names_its_problem():
    problems = SHOPS | {"demand": {"kind": "poisson", "mean": [3, 6]}}
    with pytest.raises(InputError, match=r"mean=6\)': mean: is out of range"):
        jaxinv.run(make_spec(problems, {"kind": Generalist, "trained_on": TRAINING_PROBLEM}))


FITTED_SHOPS = SHOPS | {"shortage_cost": [1, 2, 4, 9, 19, 39]}
FITTED_SWEEP = make_spec(FITTED_SHOPS, {"kind": "base_stock"})


def test_batched_fits_equal_separate_fits():
    assert list_batch_sizes(FITTED_SWEEP) == [9, 9]
    runs = jaxinv.run(FITTED_SWEEP).runs
    for (shortage_cost, mean), problem_runs in runs.groupby(["shortage_cost", "mean"]):
        assert set(problem_runs["fitted_level"]) == {poisson.ppf(shortage_cost / (shortage_cost + 1), mean)}
    separate_sweep = make_spec(FITTED_SHOPS | {"shortage_cost": [39]}, {"kind": "base_stock"})
    assert list_batch_sizes(separate_sweep) == [1, 1, 1]
    np.testing.assert_array_equal(runs.query("shortage_cost == 39")["cost"], jaxinv.run(separate_sweep).runs["cost"])


def test_growth_in_shards_fits_each_new_problem_once(tmp_path, monkeypatch):
    expected = jaxinv.run(FITTED_SWEEP).runs
    monkeypatch.setattr(plan, "_MAX_CHUNK_PREPARATIONS", 9)
    jaxinv.run(make_spec(FITTED_SHOPS | {"shortage_cost": [1, 9]}, {"kind": "base_stock"}), tmp_path)
    fitted_policies = []
    prepare_with_seed = policy_building.prepare_with_seed

    def prepare_and_record(*arguments):
        fitted_policies.append(prepare_with_seed(*arguments))
        return fitted_policies[-1]

    monkeypatch.setattr(policy_building, "prepare_with_seed", prepare_and_record)
    sweep_plan = plan.Plan(load_spec(FITTED_SWEEP))
    with record_writes() as run_counts:
        for index in (1, 0):
            runner.run_sweep(sweep_plan, runner.open_store(sweep_plan, tmp_path), shard=runner.Shard(index, 2))
    assert (len(fitted_policies), len(run_counts)) == (12, 2)
    pd.testing.assert_frame_equal(jaxinv.load(tmp_path).runs, expected, check_dtype=False)


def test_fit_error_names_its_problem(monkeypatch):
    prepare_with_seed = policy_building.prepare_with_seed

    def prepare_or_fail(policy, *arguments):
        require(policy.problem.shortage_cost != 2, "level", "cannot be fitted")
        return prepare_with_seed(policy, *arguments)

    monkeypatch.setattr(policy_building, "prepare_with_seed", prepare_or_fail)
    with pytest.raises(InputError, match=r"\(shortage_cost=2, mean=3\)': level: cannot be fitted"):
        jaxinv.run(FITTED_SWEEP)
