"""Under `halving`, high-cost points stop training early and the others continue from their checkpoints."""

import pandas as pd
import pytest

import jaxinv
from jaxinv.engine import devices, manifest, runner
from jaxinv.engine.plan import Plan
from jaxinv.engine.platforms import GPU
from jaxinv.learning.trainer import Trainer
from jaxinv.spec.spec import load_spec
from tests.engine.helpers import list_verification_failures, record_writes
from tests.library.plugins import Climber
from tests.support import BASE_STOCK, POISSON, assert_identical, make_spec

STRIDES = [0.01, 0.02, 2, 0.03, 0.04, 0.05]
AGENT = {"kind": Climber, "name": "agent", "stride": STRIDES, "steps": 80}


def make_test_spec(agent=AGENT, problem=POISSON, **settings):
    return make_spec(
        problem, [agent, BASE_STOCK], **{"replications": 32, "halving": 3, "seeds": 2, "paths": 1} | settings
    )


@pytest.fixture(scope="module")
def halved():
    return jaxinv.run(make_test_spec())


def get_steps_by_point(results):
    curves = results.learning_curves.query("stage == 'tune'")
    return (curves.groupby("point")["periods"].max() // 30).tolist()


def test_selected_points_continue_without_repeating_steps(monkeypatch):
    step_counts = []
    run_trainer = Trainer.run

    def count_steps(trainer, start):
        step_counts.append(len(start.curve) * (trainer.validation_steps[trainer.last_validation] - start.step))
        return run_trainer(trainer, start)

    monkeypatch.setattr(Trainer, "run", count_steps)
    assert sorted(get_steps_by_point(jaxinv.run(make_test_spec()))) == [8, 8, 8, 8, 20, 80]
    assert sum(step_counts) == 2 * (4 * 8 + 20 + 80)
    assert manifest.count_planned_runs(load_spec(make_test_spec())) == {
        "tune": 6 * 2 + 2,
        "tune2": 2 * 8 + 6,
        "tune3": 32 + 24,
    }


def test_best_point_equals_its_uninterrupted_training(halved):
    full = jaxinv.run(make_test_spec(AGENT | {"stride": [0.01, 0.02, 2]}, halving=1))
    for table in ("runs", "paths", "learning_curves"):
        best_rows = (getattr(results, table).query("point == 2").reset_index(drop=True) for results in (halved, full))
        pd.testing.assert_frame_equal(*best_rows, check_exact=True)
    assert halved.summary["cost"].tolist() == full.summary["cost"].tolist()
    assert halved.policy("shop", "agent", seed=1).learnt == full.policy("shop", "agent", seed=1).learnt
    assert sorted(halved.points.query("policy == 'agent'")["runs"]) == [2, 2, 2, 2, 8, 32]


def test_results_do_not_depend_on_interruptions_or_shards(halved, tmp_path):
    plan = Plan(load_spec(make_test_spec()))
    for phase in ("tune", "tune2"):
        for index in (1, 0):
            runner.run_sweep(plan, runner.open_store(plan, tmp_path), shard=runner.Shard(index, 2), only_phase=phase)
    with record_writes(kill_after=1):
        jaxinv.run(make_test_spec(), tmp_path)
    assert not jaxinv.load(tmp_path).complete
    resumed = jaxinv.run(make_test_spec(), tmp_path)
    assert_identical(resumed, halved)
    pd.testing.assert_frame_equal(resumed.learning_curves, halved.learning_curves, check_exact=True)
    assert not list_verification_failures(tmp_path, allow_code=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "smaller",
    [
        make_test_spec(AGENT | {"stride": STRIDES[:2]}),
        make_test_spec(AGENT | {"stride": 2}),
        make_test_spec(replications=20),
        make_test_spec(replications=3),
    ],
)
def test_grown_sweep_equals_fresh_sweep(smaller, halved, tmp_path):
    jaxinv.run(smaller, tmp_path)
    grown = jaxinv.run(make_test_spec(), tmp_path)
    assert not grown.runs.duplicated(["policy", "point", "replication"]).any()
    pd.testing.assert_frame_equal(grown.summary, halved.summary, check_like=True)
    assert not list_verification_failures(tmp_path, allow_code=True)


@pytest.mark.slow
def test_batched_continuation_with_trained_on_and_unused_seeds(monkeypatch):
    agent = AGENT | {"trained_on": "shop (holding_cost=1)", "problems": ["shop (holding_cost=2)"]}
    sweep = make_test_spec(agent, POISSON | {"holding_cost": [1, 2]}, seeds=3, confirm_replications=6)
    expected = jaxinv.run(sweep)
    monkeypatch.setattr(devices, "get_platform", lambda: GPU)
    batched = jaxinv.run(sweep)
    assert sorted(get_steps_by_point(batched)) == [8, 8, 8, 8, 20, 80]
    pd.testing.assert_frame_equal(batched.runs, expected.runs)


@pytest.mark.slow
def test_early_rounds_rank_networks_that_validation_has_not_accepted_yet():
    problem = POISSON | {"unmet": "lost", "lead_time": 4, "shortage_cost": 4}
    agent = {"kind": "neural", "steps": 200, "batch": 32, "learning_rate": [1e-6, 1e-5, 3e-4, 1e-3]}
    results = jaxinv.run(make_spec(problem, agent, periods=100, warmup=20, seeds=1, halving=3))
    assert results.best_points["point"].tolist() == [3]
