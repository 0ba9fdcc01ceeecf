"""Every path that a user gives may start with `~` or contain a colon."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomli_w
from typer.testing import CliRunner

import jaxinv
from jaxinv.cli import app
from jaxinv.store.file_lock import hold_file_lock
from tests.support import BASE_STOCK, POISSON, make_history, make_spec


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    """A temporary home directory, with an empty working directory next to it."""
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home"


@pytest.mark.parametrize("output_directory", ["~/sweep", "run-06:15", "s3:bucket", "~no-such-user", "a%20b#c?d"])
def test_sweep_is_stored_loaded_and_grown_at_path(output_directory, home_directory):
    assert len(jaxinv.run(make_spec(), output_directory).runs) == 64
    assert len(jaxinv.run(make_spec(replications=70), output_directory).runs) == 70
    assert len(jaxinv.run(output_directory).runs) == 70
    loaded = jaxinv.load(output_directory)
    expected = home_directory / "sweep" if output_directory == "~/sweep" else Path.cwd() / output_directory
    assert [*home_directory.iterdir(), *Path.cwd().iterdir()] == [expected]
    os.chdir(home_directory)
    assert loaded.complete
    assert len(loaded.runs) == 70


def test_paths_in_specs_and_saved_policies_expand_home(home_directory):
    jaxinv.train(jaxinv.make(POISSON)[1], BASE_STOCK).save("~/policies/v1/rule.npz")
    assert jaxinv.load_policy("~/policies/v1/rule.npz").level == 14
    (home_directory / "sales.csv").write_text("sales\n5\n5\n5\n")
    (home_directory / "mine.py").write_text(
        "from jaxinv.inventory.rules import BaseStock\nclass Mine(BaseStock):\n    pass\n"
    )
    problem = POISSON | {"demand": {"kind": "bootstrap", "file": "~/sales.csv"}}
    policies = [{"kind": "~/mine.py:Mine", "level": 14}, {"kind": "saved", "file": "~/policies/v1/rule.npz"}]
    (home_directory / "base.toml").write_text(tomli_w.dumps(make_spec(problem, policies)))
    costs = jaxinv.run({"extends": "~/base.toml", "policy": policies}).summary["cost"]
    assert costs[0] == costs[1] > 0
    assert not list(Path.cwd().iterdir())


@pytest.mark.slow
def test_reports_and_exports_expand_home(home_directory):
    history = make_history(a=[4, 6, 5, 7] * 10)
    history.to_csv(home_directory / "sales.csv", index=False)
    assert jaxinv.run(make_spec()).report("~/report") == home_directory / "report/report.html"
    assert (
        jaxinv.backtest(jaxinv.read_history("~/sales.csv")).report("~/backtest")
        == home_directory / "backtest/report.html"
    )
    assert CliRunner().invoke(app, ["fit", "~/sales.csv", "--out=~/fitted.toml"]).exit_code == 0
    assert (home_directory / "fitted.toml").is_file()
    assert not list(Path.cwd().iterdir())


def test_parquet_directory_with_colon_is_read(home_directory):
    Path("sales-06:15").mkdir()
    make_history(a=[4, 6, 5, 7]).to_parquet(Path("sales-06:15/part.parquet").absolute())
    assert jaxinv.read_history("sales-06:15")["quantity"].tolist() == [4, 6, 5, 7]


def test_temporary_lock_files_do_not_block_writing(tmp_path):
    (tmp_path / ".claiming.break.123.0f").touch()
    assert jaxinv.run(make_spec(), tmp_path).complete


def test_waiter_does_not_break_a_reacquired_lock(tmp_path):
    lock_path = tmp_path / ".claiming"
    lock_path.write_text("1\nanother-node\n")
    critical_section = threading.Lock()

    def acquire_after(delay):
        time.sleep(delay)
        with hold_file_lock(lock_path, timeout=0.4):
            is_exclusive = not critical_section.locked()
            with critical_section:
                time.sleep(0.3)
        return is_exclusive

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(acquire_after, [0, 0.15])) == [True, True]
