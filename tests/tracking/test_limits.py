"""A tracker is written to while the sweep runs, and can neither stop it nor exhaust its resources."""

import threading
import time

import psutil
import pytest

import jaxinv
from jaxinv.engine import runner
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from jaxinv.tracking import buffer, loggers
from jaxinv.tracking.tensorboard_writer import TensorBoardWriter
from tests.support import assert_identical, make_spec, wait_until
from tests.tracking.helpers import read_tensorboard

VALIDATION = jaxinv.ValidationEvent("shop", "agent", "tune", 0, 0, 0, {}, 0, 0, 8.0)


@pytest.fixture
def log_to_tensorboard(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "FLUSH_SECONDS", 0.01)
    store = runner.open_store(Plan(load_spec(make_spec())), tmp_path)
    return loggers.attach_loggers(loggers.import_writers("tensorboard"), store)


def test_events_are_readable_before_sweep_ends(log_to_tensorboard, tmp_path):
    def count_logged_values():
        return sum(len(run.series.get("validation/cost", ())) for run in read_tensorboard(tmp_path).values())

    with log_to_tensorboard as callback:
        callback(VALIDATION)
        wait_until(lambda: count_logged_values() == 1, 20)
        callback(VALIDATION._replace(step=1))
        wait_until(lambda: count_logged_values() == 2, 20)


def test_thousands_of_trainings_give_limited_runs_and_no_open_files(log_to_tensorboard, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(loggers, "RUNS_PER_SECOND", 0)
    with log_to_tensorboard as callback:
        for seed in range(3000):
            callback(VALIDATION._replace(seed=seed))
        callback(VALIDATION._replace(stage="confirm"))
        wait_until(lambda: any(tmp_path.glob("tensorboard/shop/agent/point/confirm-*/*")), 20)
        assert sum("tfevents" in file.path for file in psutil.Process().open_files()) <= 1
    assert len(list(tmp_path.rglob("*tfevents*"))) == loggers.INITIAL_RUN_LIMIT + 1
    assert "of these kinds: tune training." in caplog.text


def test_run_limit_grows_with_time(log_to_tensorboard, tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "INITIAL_RUN_LIMIT", 0)
    monkeypatch.setattr(loggers, "RUNS_PER_SECOND", 100)
    with log_to_tensorboard as callback:
        time.sleep(0.02)
        callback(VALIDATION)
    assert len(read_tensorboard(tmp_path)) == 1


def test_failing_tracker_warns_once_and_keeps_results(tmp_path, caplog):
    runner.open_store(Plan(load_spec(make_spec())), tmp_path)
    (tmp_path / "tensorboard").write_text("not a directory")
    assert_identical(jaxinv.run(make_spec(), tmp_path, log="tensorboard"), jaxinv.run(make_spec()))
    assert caplog.text.count("the tensorboard log is incomplete") == 1


def test_unresponsive_tracker_times_out(tmp_path, monkeypatch, caplog):
    release = threading.Event()
    monkeypatch.setattr(buffer, "CLOSE_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(TensorBoardWriter, "write_records", lambda *_: release.wait(60))
    assert jaxinv.run(make_spec(), tmp_path, log="tensorboard").complete
    release.set()
    assert "no response in 0.05 seconds" in caplog.text
