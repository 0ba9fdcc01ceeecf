"""What is logged can be read back by the real TensorBoard and MLflow."""

import math
import shutil

import pytest
import tomli_w

import jaxinv
from jaxinv import ProgressEvent, SearchEvent, ValidationEvent
from jaxinv.cli import sweeps
from jaxinv.engine import compile_cache, runner
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from jaxinv.tracking import loggers
from tests.engine.helpers import list_verification_failures
from tests.engine.test_halving import AGENT
from tests.support import BASE_STOCK, POISSON, make_spec
from tests.tracking.helpers import open_mlflow, read_mlflow, read_tensorboard

READERS = {"tensorboard": read_tensorboard, "mlflow": read_mlflow}
VALIDATION = ValidationEvent("shop", "agent", "tune", 0, 3, 1, {"stride": 0.5}, 0, 0, 8.0)
SEARCH = SearchEvent("shop", "agent", 0, "tune", 12, 3, {"stride": 0.5, "mode": "<b>"}, "cost", 7.0)

pytestmark = pytest.mark.slow  # importing MLflow and creating its database take seconds


def log_events(directory, events, names=tuple(READERS)):
    store = runner.open_store(Plan(load_spec(make_spec())), directory)
    with loggers.attach_loggers(loggers.import_writers(names), store) as callback:
        for event in events:
            callback(event)


def test_trackers_hold_trainings_searches_and_summary_across_processes(tmp_path, monkeypatch):
    directory = tmp_path / "100% of a?b#c"
    odd_names = ["../../a", "../../b", "/", "x" * 300, "倉庫 (lead_time=2)", "a\nb"]
    log_events(directory, [VALIDATION, SEARCH, ProgressEvent("training", "steps", 5, 20)])
    later_events = [
        VALIDATION._replace(step=5, periods=150, cost=6.5),
        VALIDATION._replace(seed=0, cost=math.inf),
        SEARCH._replace(runs=40, parameters={"stride": 2, "mode": "<i>"}, value=6.0),
        *(SEARCH._replace(problem=name, policy=name, metric=name, parameters={name: 1}) for name in odd_names),
    ]
    log_events(directory, later_events)
    for name, read_runs in READERS.items():
        runs = read_runs(directory)
        training = runs.pop("shop/agent/stride=0.5/tune-0-seed-1")
        assert training.series == {"validation/cost": [(0, 8), (5, 6.5)], "validation/periods": [(0, 0), (5, 150)]}
        assert training.parameters.items() >= {"policy.stride": "0.5", "seed": "1", "problem": "shop"}.items()
        assert math.isnan(runs.pop("shop/agent/stride=0.5/tune-0-seed-0").series["validation/cost"][0][1])
        search = runs.pop("shop/agent/search-0")
        assert search.series == {"search/cost": [(12, 7), (40, 6)], "best/stride": [(12, 0.5), (40, 2)]}
        assert search.texts["best/mode"] == {"tensorboard": "<pre>&lt;i&gt;</pre>", "mlflow": "<i>"}[name]
        assert runs.pop("sweep").series == {"progress/training": [(5, 0.25)]}
        assert sorted(run.parameters["problem"] for run in runs.values()) == sorted(odd_names)
        assert all(sorted(run.series.values()) == [[(12, 1)], [(12, 7)]] for run in runs.values())
    assert list(tmp_path.iterdir()) == [directory]
    assert {run.info.status for run in open_mlflow(directory)[1]} == {"RUNNING"}

    # The user's database replaces the default one. Copying it avoids creating the tables again.
    shared_directory = tmp_path / "shared"
    shutil.copytree(directory / "mlflow", shared_directory / "mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shared_directory}/mlflow/mlflow.db")
    log_events(tmp_path / "other", [SEARCH._replace(policy="other")], "mlflow")
    assert "shop/other/search-0" in read_mlflow(shared_directory)
    assert not list((tmp_path / "other").rglob("*.db"))


def test_logged_sweep_shards_grows_and_verifies(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(compile_cache, "enable_cache", lambda: None)
    spec = make_spec(POISSON, [AGENT | {"kind": "tests.library.plugins:Climber"}, BASE_STOCK], confirm_replications=32)
    spec |= {"replications": 32, "halving": 3, "seeds": 2, "paths": 1}
    (tmp_path / "shop.toml").write_text(tomli_w.dumps(spec))
    directory = tmp_path / "out"
    for shard in ("1/2", "0/2"):
        sweeps.execute_sweep(str(tmp_path / "shop.toml"), directory, shard=shard, report=False, log=list(READERS))
    results = jaxinv.load(directory)
    grown = jaxinv.run(spec | {"confirm_replications": 48}, directory, log=list(READERS))
    for read_runs in READERS.values():
        runs = read_runs(directory)
        for suffix, summary in (("", results.summary), ("-grown-1", grown.summary)):
            for row in summary.itertuples():
                logged = runs[f"shop/{row.policy}/summary{suffix}"]
                assert logged.parameters["stage"] == "confirm"
                for column in ("cost", "low", "high", "runs"):
                    assert logged.series[f"summary/{column}"] == [(0, pytest.approx(getattr(row, column)))]
                assert runs[f"sweep{suffix}"].series[f"summary/shop/{row.policy}"] == logged.series["summary/cost"]
        assert runs["sweep"].series["progress/confirm"][-1] == (64, 1)
        curves = results.learning_curves.query("stage == 'confirm' and seed == 1")
        stride = runs["shop/agent/search-0"].series["best/stride"][-1][1]
        assert f"stride={stride:g}" == runs["shop/agent/summary"].parameters["best_point"] == "stride=2"
        steps, costs = zip(*runs["shop/agent/stride=2.0/confirm-0-seed-1"].series["validation/cost"], strict=True)
        assert steps == tuple(range(0, 81, 4))
        assert costs == pytest.approx(curves["cost"].tolist())
        assert sum("/tune-0-" in name for name in runs) == 2 * len(AGENT["stride"])
    assert {run.info.status for run in open_mlflow(directory)[1]} == {"FINISHED"}
    assert not list_verification_failures(directory, 2, allow_code=True)
    assert "incomplete" not in caplog.text
