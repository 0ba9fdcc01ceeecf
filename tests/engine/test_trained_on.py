"""With `trained_on`, only the training problem's runs select the best point."""

import pandas as pd
import pytest

import jaxinv
from jaxinv.engine import manifest, runner
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from tests.engine.helpers import list_verification_failures
from tests.library.plugins import Climber
from tests.support import POISSON

TRAINING_PROBLEM = "shop (mean=5)"
TEST_PROBLEM = "shop (mean=10)"
PROBLEMS = POISSON | {"unmet": "lost", "lead_time": 2, "demand": {"kind": "poisson", "mean": [5, 10]}}
RULE = {"kind": "base_stock", "level": [15, 19, 23, 30, 36, 42], "trained_on": TRAINING_PROBLEM}


def make_spec(policy=RULE, **settings):
    defaults = {"periods": 100, "warmup": 20, "replications": 10, "confirm_replications": 200}
    return defaults | {"problem": PROBLEMS, "policy": policy} | settings


def get_best_points(results):
    return results.best_points.groupby("problem", observed=True)["point"].agg(list).to_dict()


def test_best_point_of_training_problem_is_scored_on_test_problem():
    results = jaxinv.run(make_spec())
    assert results.summary["best_point"].tolist() == ["level=19", "level=19"]
    assert results.summary["cost"][1] == pytest.approx(2748, rel=0.001)
    assert results.policy(TEST_PROBLEM, "base_stock").level == 19
    assert set(results.budget["problem"]) == {TRAINING_PROBLEM}


@pytest.mark.parametrize("problems", [[TRAINING_PROBLEM, TEST_PROBLEM], [TEST_PROBLEM]])
@pytest.mark.parametrize(
    "settings",
    [
        {"halving": 3, "replications": 32},
        {"halving": 2, "confirm_replications": 0},
        {"tunings": 3, "replications": 1},
        {"objective": {"at_least": {"fill_rate": 0.99}}},
    ],
)
def test_selection_uses_only_training_problem(problems, settings):
    expected = jaxinv.run(make_spec(RULE | {"problems": [TRAINING_PROBLEM], "trained_on": None}, **settings))
    sweep = make_spec(RULE | {"problems": problems}, **settings)
    results = jaxinv.run(sweep)
    assert get_best_points(results) == dict.fromkeys(problems, get_best_points(expected)[TRAINING_PROBLEM])
    assert results.summary["problem"].tolist() == problems
    assert len(results.runs) == sum(manifest.count_planned_runs(load_spec(sweep)).values())


def test_growth_in_shards_selects_on_unevaluated_training_problem(tmp_path):
    policy = RULE | {"problems": [TEST_PROBLEM]}
    for levels in (36, [30, 36]):
        jaxinv.run(make_spec(policy | {"level": levels}, halving=2), tmp_path)
    sweep = make_spec(policy, halving=2, chunk_runs=4)
    plan = Plan(load_spec(sweep))
    for index in (1, 0):
        runner.run_sweep(plan, runner.open_store(plan, tmp_path), shard=runner.Shard(index, 2))
    grown = jaxinv.load(tmp_path)
    assert grown.policy(TEST_PROBLEM, "base_stock").level == 19
    pd.testing.assert_frame_equal(grown.summary, jaxinv.run(sweep).summary, check_like=True)
    assert not list_verification_failures(tmp_path)


@pytest.mark.slow
def test_report_counts_total_trainings(tmp_path):
    agent = {"kind": Climber, "name": "agent", "stride": [0.1, 2], "trained_on": TRAINING_PROBLEM}
    results = jaxinv.run(make_spec([agent, RULE | {"problems": [TEST_PROBLEM]}], seeds=2))
    assert len(results.learning_curves.query("stage == 'confirm' and check == 0")) == 2
    page = results.report(tmp_path).read_text()
    assert f"2 times in all, on {TRAINING_PROBLEM}" in page
    assert "times on each problem" not in page
