"""Training within a sweep, with a user-defined agent."""

import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxinv
from jaxinv.engine import devices, policy_building, runner, verify
from jaxinv.engine.plan import Plan
from jaxinv.events import ProgressEvent
from jaxinv.learning.trainer import Trainer
from jaxinv.spec.spec import load_spec
from jaxinv.store.directory_store import DirectoryStore
from tests.library.plugins import Climber
from tests.support import BASE_STOCK, POISSON, assert_identical, make_spec, run_sweep, wait_until

CLIMBER = {"kind": Climber, "name": "climber"}
SWEEP = make_spec(
    POISSON, [CLIMBER | {"stride": [0.1, 2]}, BASE_STOCK], replications=20, confirm_replications=50, weights=5
)


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("trained")


@pytest.fixture(scope="module")
def results(sweep_directory):
    return jaxinv.run(SWEEP, sweep_directory)


def test_seeds_cycle_and_are_sampling_units(results):
    runs = results.runs.query("stage == 'confirm'")
    assert runs.query("policy == 'climber'")["seed"].tolist() == [0, 1, 2, 3, 4] * 10
    means = runs.groupby([runs["replication"] % 5, "policy"], observed=True)["cost"].mean().unstack()
    expected = stats.ttest_rel(means["base_stock"], means["climber"])
    (row,) = results.comparisons.itertuples()
    assert (row.unit, row.units, row.p) == ("seeds", 5, pytest.approx(expected.pvalue))
    assert results.summary["high"][0] == pytest.approx(
        stats.ttest_1samp(means["climber"], 0).confidence_interval().high
    )
    assert results.summary["given"].tolist() == ["observations"] * 2


def test_best_point_is_retrained_and_curves_are_plotted(results, tmp_path):
    curves = results.learning_curves
    assert curves.groupby(["stage", "point"], observed=True)["seed"].nunique().to_dict() == {
        ("tune", 0): 5,
        ("tune", 1): 5,
        ("confirm", 1): 5,
    }
    assert curves["periods"].unique().tolist() == list(range(0, 21 * 30, 30))
    final_costs = curves.query("point == 1 and check == 20")["cost"]
    assert final_costs.nunique() == 10
    assert final_costs.max() < curves.query("check == 0")["cost"].min() / 3
    (axes,) = results.figures["learning-curves"].axes
    confirmed = curves.query("stage == 'confirm'").groupby("check")["cost"].mean()
    np.testing.assert_allclose(axes.lines[0].get_ydata(), confirmed)
    assert len(axes.collections) == 1
    assert "trained on the simulator" in results.report(tmp_path).read_text()


def test_false_positive_rate_of_independent_trainings():
    """If replications were the sampling units, nearly every pair would differ significantly."""
    identical_agents = [CLIMBER | {"name": str(stream), "stream": stream, "steps": 6} for stream in range(24)]
    pairs = [(str(first), str(first + 1)) for first in range(0, 24, 2)]
    table = run_sweep(POISSON, identical_agents, replications=500).compare(*pairs)
    assert (table["p"] < 0.05).sum() <= stats.binom.ppf(0.99, 12, 0.05)


def test_train_matches_first_training_of_sweep(results):
    policy = jaxinv.train(jaxinv.make(POISSON)[1], Climber(), periods=30)
    curve = results.learning_curves.query("stage == 'tune' and point == 1 and seed == 0")
    np.testing.assert_allclose(policy.learning_curve["cost"], curve["cost"])


@pytest.mark.slow
def test_batched_trainings_match_unbatched(results, monkeypatch):
    monkeypatch.setattr(devices, "get_platform", lambda: devices.GPU)
    batched = jaxinv.run(SWEEP)
    assert (
        len(batched.result_index.stores[0].list_trainings()) == 2 < len(results.result_index.stores[0].list_trainings())
    )
    pd.testing.assert_frame_equal(batched.runs, results.runs)
    pd.testing.assert_frame_equal(batched.learning_curves, results.learning_curves, rtol=1e-5)


def test_interrupted_training_resumes_from_checkpoint(results, tmp_path, monkeypatch):
    monkeypatch.setattr(policy_building, "CHECKPOINT_SECONDS", 0)
    plan = Plan(load_spec(SWEEP))
    progress_reports = []
    start_steps = []
    run_trainer = Trainer.run

    def record_start_step(trainer, state):
        start_steps.append(int(state.step))
        return run_trainer(trainer, state)

    def interrupt_training(event):
        if isinstance(event, ProgressEvent) and event.task == "training" and event.completed > 3 * 20 + 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner.run_sweep(plan, runner.open_store(plan, tmp_path), 1, interrupt_training)
    wait_until(lambda: not any(thread.name.startswith("jaxinv") for thread in threading.enumerate()))
    monkeypatch.setattr(Trainer, "run", record_start_step)
    runner.run_sweep(plan, runner.open_store(plan, tmp_path), 1, progress_reports.append)
    assert start_steps[0] == 10
    assert not any(start_steps[1:])
    *_, (_, unit, done, total) = (report for report in progress_reports if report[0] == "training")
    assert (unit, done) == ("steps", total)
    assert_identical(jaxinv.load(tmp_path), results)
    assert not list(tmp_path.glob("trainings/*.checkpoint"))


def test_trainings_are_sharded_and_missing_ones_recomputed(results, tmp_path):
    plan = Plan(load_spec(SWEEP))
    runner.run_sweep(plan, runner.open_store(plan, tmp_path), shard=runner.Shard(1, 2))
    assert len(list(tmp_path.glob("trainings/*"))) == 5
    jaxinv.run(SWEEP, tmp_path)
    next(tmp_path.glob("trainings/confirm-*")).unlink()
    assert not jaxinv.load(tmp_path).complete
    assert_identical(jaxinv.run(SWEEP, tmp_path), results)


def test_verify_retrains(results, sweep_directory, tmp_path):
    shutil.copytree(sweep_directory, tmp_path, dirs_exist_ok=True)
    assert all(finding.passed for finding in verify.verify_store(DirectoryStore(tmp_path), None, True))
    shutil.copy(tmp_path / "trainings/tune-0-0-0-1.parquet", tmp_path / "trainings/tune-0-0-0-0.parquet")
    (message,) = (
        finding.message for finding in verify.verify_store(DirectoryStore(tmp_path), None, True) if not finding.passed
    )
    assert "retraining gives different values" in message


def test_grid_points_keep_their_step_counts(monkeypatch):
    monkeypatch.setattr(devices, "get_platform", lambda: devices.GPU)
    curves = run_sweep(POISSON, CLIMBER | {"steps": [2, 5]}, seeds=1).learning_curves
    assert curves.groupby("point")["periods"].max().tolist() == [60, 150]


def test_training_excludes_scored_replay_demand():
    def train_level(future, past=8):
        demand = {"kind": "replay", "values": [4, 6] * 4 + [future] * 10, "past": past}
        return jaxinv.train(jaxinv.make({"kind": "inventory", "demand": demand})[1], Climber()).learnt

    assert train_level(5) == train_level(50) > 5
    with pytest.raises(ValueError, match="give it `past` or `model`"):
        train_level(5, past=0)


def test_trained_on_policy_is_trained_by_one_shard(tmp_path):
    plan = Plan(
        load_spec(make_spec(POISSON | {"holding_cost": [1, 2]}, CLIMBER | {"trained_on": "shop (holding_cost=1)"}))
    )
    runner.run_sweep(plan, runner.open_store(plan, tmp_path), shard=runner.Shard(1, 2))
    assert (len(list(tmp_path.glob("trainings/*"))), len(list(tmp_path.glob("runs/*")))) == (2, 2)
    runs = jaxinv.load(tmp_path).runs
    assert runs.groupby("seed")["problem"].nunique().tolist() == [2, 2]
