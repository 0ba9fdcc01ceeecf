"""Limits checked before a sweep runs, dry-run estimates, cancellation and installation."""

import signal
import subprocess
import threading
import time
from concurrent.futures import CancelledError
from contextvars import copy_context

import pytest
import tomli_w

import jaxinv
from jaxinv.core import interrupts
from jaxinv.engine import devices, estimate
from jaxinv.engine.plan import Plan
from jaxinv.inventory import Inventory
from jaxinv.inventory.counts import Poisson
from jaxinv.learning.neural import Neural
from jaxinv.learning.optimal import Optimal
from jaxinv.spec import spec_file
from jaxinv.spec.spec import load_spec
from tests.support import (
    BASE_STOCK,
    CLI_COMMAND,
    P1,
    POISSON,
    REPOSITORY_ROOT,
    count_chunk_files,
    make_spec,
    run_sweep,
    wait_until,
)


@pytest.mark.parametrize(
    ("problem", "policy", "message"),
    [
        (POISSON | {"unmet": "lost", "lead_time": [1, 10]}, {"kind": "optimal"}, "lead_time=10.*needs a table"),
        (P1, {"kind": "optimal", "resolution": [1, 16, 2]}, "demand needs [0-9,]+ states"),
        (POISSON, {"kind": "neural", "batch": 65536, "hidden": [4096] * 8}, "preparing it needs about"),
        (POISSON | {"setup_cost": 1e7, "periods": 10**5}, {"kind": "rollout"}, "the order cycle is 2,108 periods"),
    ],
)
def test_plan_rejects_oversized_work(problem, policy, message):
    with pytest.raises(ValueError, match=message):
        Plan(load_spec(make_spec(problem, [BASE_STOCK, policy])))


def test_shape_limit_is_checked_incrementally():
    policy = {"kind": "sarsa", "order_levels": range(2, 1002), "centres": {"stock": range(1, 100)}}
    with pytest.raises(ValueError, match="more than 500 shapes"):
        load_spec(make_spec(policy=policy))
    load_spec(make_spec(policy={"kind": "sarsa", "stock_range": [[0, high] for high in range(1, 600)]}))  # one shape


def test_dry_run_includes_training_memory():
    policy = {"kind": "neural", "batch": 65536, "hidden": [128, 128], "steps": 1}
    estimated = estimate.estimate_resources(Plan(load_spec(make_spec(policy=policy, periods=60))), 2)
    assert estimated.memory_bytes == pytest.approx(1.76e9, rel=0.2)  # as measured


@pytest.mark.parametrize("policy", [Neural(steps=10**7, hidden=(2,), batch=2), Optimal()])
def test_preparation_can_be_cancelled(policy):
    def train_after_stop():
        stop = threading.Event()
        interrupts.STOP_EVENT.set(stop)
        stop.set()
        jaxinv.train(Inventory(demand=Poisson()), policy, periods=9)

    with pytest.raises(CancelledError):
        copy_context().run(train_after_stop)


@pytest.mark.slow
def test_sigint_stops_long_training(tmp_path):
    rules = [BASE_STOCK | {"name": str(index)} for index in range(2)]
    (tmp_path / "long.toml").write_text(tomli_w.dumps(make_spec(policy=[*rules, {"kind": "neural", "steps": 10**7}])))
    process = subprocess.Popen([*CLI_COMMAND, "run", "long.toml", "--out", "out"], cwd=tmp_path, stderr=subprocess.PIPE)
    wait_until(lambda: count_chunk_files(tmp_path / "out") == 2)
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_unknown_xla_option_is_omitted(monkeypatch):
    assert devices._is_option_supported("xla_cpu_prefer_vector_width", 512)
    assert not devices._is_option_supported("xla_cpu_renamed_since", "x")
    monkeypatch.setattr(devices, "_is_option_supported", lambda name, value: "experimental" not in name)
    assert not any("experimental" in name for name in devices.get_compiler_options(1))
    assert set(run_sweep(replications=2).runs["status"]) == {"ok"}


def test_bundled_studies_match_sweeps_directory():
    assert list(spec_file.list_studies().values()) == sorted((REPOSITORY_ROOT / "sweeps").resolve().glob("*.toml"))
