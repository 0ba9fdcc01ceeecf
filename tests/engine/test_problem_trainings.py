"""Agents that train on several problems in one call have the results of their separate trainings."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import jaxinv
from jaxinv.core import require, streams
from jaxinv.engine import job_planner, policy_batches, policy_building, runner
from jaxinv.engine.plan import Plan
from jaxinv.engine.platforms import GPU
from jaxinv.errors import InputError
from jaxinv.events import ProgressEvent, ValidationEvent
from jaxinv.learning import Agent
from jaxinv.learning.trainer import Trainer
from jaxinv.spec.spec import load_spec
from tests.engine.helpers import list_verification_failures
from tests.support import POISSON, make_spec

SHORTAGE_COSTS = [2, 4, 9, 19]
SHOPS = POISSON | {
    "lead_time": 0,
    "shortage_cost": SHORTAGE_COSTS,
    "demand": {"kind": "poisson", "mean": [3, 3.5, 4, 4.5]},
}


class LevelAgent(Agent):
    """Moves its level towards a noisy target that depends on the demand and the costs of its problem."""

    given = "model"
    training_steps = 9
    rate: float = 0.5

    def preparing_footprint(self, periods):
        return 2**11

    def start_training(self, problem, key):
        return jnp.zeros(())

    def train_step(self, level, problem, key, step):
        target = problem.demand.mean + self.problem.shortage_cost / 4 + streams.sample_uniform(key, (1,))[0]
        return level + self.rate * (target - level)

    def act(self, memory, observation, draw):
        return jnp.maximum(jnp.round(jnp.sum(self.learnt)) - observation.position, 0), memory


class KernelAgent(LevelAgent):
    trains_sequentially = True


class ResizingAgent(LevelAgent):
    """Its preparation decides the shape of its training state."""

    def prepare(self, periods, key):
        require(self.problem.shortage_cost != 5, "rate", "cannot be prepared")
        return np.zeros(2 if self.problem.shortage_cost == 4 else 1)

    def start_training(self, problem, key):
        return jnp.asarray(self.prepared)


SWEEP = make_spec(SHOPS, {"kind": LevelAgent}, seeds=1, replications=16)


@pytest.fixture(scope="module")
def batched():
    return jaxinv.run(SWEEP)


@pytest.fixture
def start_states(monkeypatch):
    """The state from which each trainer has run."""
    states = []
    run_trainer = Trainer.run

    def record_state(trainer, state):
        states.append(state)
        return run_trainer(trainer, state)

    monkeypatch.setattr(Trainer, "run", record_state)
    return states


def assert_equal_tables(actual, expected):
    for table in ("runs", "learning_curves"):
        pd.testing.assert_frame_equal(
            getattr(actual, table), getattr(expected, table), check_exact=True, check_dtype=False
        )


def run_separately(sweep):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(policy_batches, "_MAX_TRAINED_PROBLEM_ELEMENTS", 0)
        return jaxinv.run(sweep)


def list_jobs(sweep, platform=None):
    plan = Plan(load_spec(sweep), platform)
    return list(plan.iterate_jobs(plan.phases[0], None))


@pytest.mark.slow
def test_halved_kernel_trainings_equal_separate_trainings(start_states):
    sweep = make_spec(SHOPS, {"kind": KernelAgent, "rate": [0.3, 0.5, 0.9]}, seeds=1, replications=9, halving=2)
    results = jaxinv.run(sweep)
    assert len(start_states[0].curve) == 16 * 3
    assert all(state.step > 0 for state in start_states[1:])
    assert len(start_states) > 2  # the second round has a call for each point that a problem has selected
    assert_equal_tables(results, run_separately(sweep))


def test_xla_trainings_equal_separate_trainings(batched):
    separate = run_separately(SWEEP)
    pd.testing.assert_frame_equal(batched.runs, separate.runs)
    pd.testing.assert_frame_equal(batched.learning_curves, separate.learning_curves, rtol=1e-6)
    for scenario in load_spec(SWEEP).scenarios[::5]:
        actual, expected = (results.policy(scenario.name, "LevelAgent").learnt for results in (batched, separate))
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_interrupted_batch_resumes_from_checkpoint(batched, start_states, tmp_path, monkeypatch):
    def interrupt_training(event):
        if isinstance(event, ValidationEvent) and event.step == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(policy_building, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        jaxinv.run(SWEEP, tmp_path, callbacks=[interrupt_training])
    events = []
    assert_equal_tables(jaxinv.run(SWEEP, tmp_path, callbacks=[events.append]), batched)
    assert [(len(state.curve), state.step) for state in start_states] == [(16, 0), (16, 4)]
    assert len({event.problem for event in events if isinstance(event, ValidationEvent)}) == 16
    assert [event for event in events if isinstance(event, ProgressEvent) and event.task == "training"][-1][2:] == (
        144,
        144,
    )
    assert not list(tmp_path.glob("trainings/*.checkpoint"))


def test_deleted_training_of_any_problem_is_restored(batched, tmp_path):
    jaxinv.run(SWEEP, tmp_path)
    path = tmp_path / "trainings" / "tune-0-7-0-0.parquet"
    path.unlink()
    assert_equal_tables(jaxinv.run(SWEEP, tmp_path), batched)
    assert path.exists()


def test_growth_in_shards_trains_only_new_problems(batched, start_states, tmp_path):
    names = [scenario.name for scenario in load_spec(SWEEP).scenarios]
    jaxinv.run(SWEEP | {"policy": {"kind": LevelAgent, "problems": names[3:5]}, "replications": 8}, tmp_path)
    events = []
    plan = Plan(load_spec(SWEEP))
    for index in (1, 0):
        runner.run_sweep(plan, runner.open_store(plan, tmp_path), callback=events.append, shard=runner.Shard(index, 2))
    assert [len(state.curve) for state in start_states] == [1, 1, 16]
    assert {event.problem for event in events if isinstance(event, ValidationEvent)} == set(names) - set(names[3:5])
    pd.testing.assert_frame_equal(jaxinv.load(tmp_path).runs, batched.runs, check_dtype=False)
    assert not list_verification_failures(tmp_path, allow_code=True)


@pytest.mark.slow
def test_prepared_agents_of_different_shapes_train_and_run_separately(batched, start_states):
    runs = jaxinv.run(SWEEP | {"policy": {"kind": ResizingAgent}}).runs
    assert [state.train_state.shape for state in start_states] == [(16, 1), (16, 2)]
    is_resized = runs["shortage_cost"] == 4
    np.testing.assert_array_equal(runs["cost"][~is_resized], batched.runs["cost"][~is_resized])
    assert runs["cost"][is_resized].mean() != batched.runs["cost"][is_resized].mean()


def test_preparation_error_names_its_problem():
    problems = SHOPS | {"shortage_cost": [1, 2, 3, 5]}
    with pytest.raises(InputError, match=r"\(shortage_cost=5, mean=3\)': rate: cannot be prepared"):
        jaxinv.run(make_spec(problems, {"kind": ResizingAgent}))


@pytest.mark.parametrize(
    ("policy", "seed_count", "platform", "expected_counts"),
    [
        ({"kind": KernelAgent}, 12, None, {8 * 12}),
        ({"kind": KernelAgent}, 60, None, {60}),
        ({"kind": LevelAgent, "rate": [0.3, 0.9]}, 1, None, {2}),
        ({"kind": LevelAgent, "rate": [0.3, 0.9]}, 1, GPU, {16 * 2}),
    ],
)
def test_problems_fill_the_rest_of_a_call(policy, seed_count, platform, expected_counts):
    jobs = list_jobs(make_spec(SHOPS, policy, seeds=seed_count), platform)
    assert {job.training_batch.training_count for job in jobs} == expected_counts


def test_long_runs_share_a_training_but_no_job(batched, monkeypatch):
    monkeypatch.setattr(job_planner, "_MAX_BUILT_BATCH_WORK", 0)
    jobs = list_jobs(SWEEP)
    assert (len(jobs), len({job.training_batch for job in jobs})) == (16, 1)
    assert_equal_tables(jaxinv.run(SWEEP), batched)


def test_solved_policies_share_a_job():
    sweep = make_spec(SHOPS, {"kind": "optimal"}, paths=1)
    assert {len(job.batch.scenarios) for job in list_jobs(sweep)} == {16}
    paths = jaxinv.run(sweep).paths.query("period == 1")
    for scenario, order in zip(load_spec(sweep).scenarios, paths["order"], strict=True):
        problem = scenario.problem
        assert order == poisson.ppf(problem.shortage_cost / (problem.shortage_cost + 1), problem.demand.mean)
