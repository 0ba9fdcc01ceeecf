"""Work that cannot fit in memory gets fewer workers, or is rejected before anything runs."""

import re
import subprocess
import sys
import threading

import jax.numpy as jnp
import numpy as np
import pytest
import tomli_w

import jaxinv
from jaxinv.core import Policy
from jaxinv.engine import estimate, memory, memory_limits
from jaxinv.engine.plan import Plan
from jaxinv.engine.platforms import GPU
from jaxinv.spec.spec import load_spec
from tests.library.plugins import Climber
from tests.support import POISSON, REPOSITORY_ROOT, make_spec

PREPARING_THREADS = set()


class LargeSolver(Policy):
    gigabytes: float = 2.0

    def preparing_footprint(self, periods):
        return int(self.gigabytes * 1e9 / 4)

    def prepare(self, periods, key):
        PREPARING_THREADS.add(threading.current_thread().name)
        return np.zeros(())

    def act(self, memory, observation, draw):
        return 5.0, memory


class NumpyOverallocator(LargeSolver):
    def prepare(self, periods, key):
        return np.ones(2**58, np.uint8)


class XlaOverallocator(LargeSolver):
    def prepare(self, periods, key):
        return jnp.ones((2**24, 2**24), np.uint8).block_until_ready()


def make_test_spec(gigabytes):
    return make_spec(policy={"kind": LargeSolver, "name": "solver", "gigabytes": gigabytes})


def estimate_memory(sweep, workers, platform=None):
    return estimate.estimate_resources(Plan(load_spec(sweep), platform), workers).memory_bytes


@pytest.fixture
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(memory_limits, "get_host_memory", lambda: 4 * 10**9)
    PREPARING_THREADS.clear()


def test_estimate_adds_up_concurrent_preparations():
    baseline = estimate_memory(make_test_spec([0.0, 1e-9]), 2)
    assert estimate_memory(make_test_spec([0.9, 1.0]), 2) - baseline == pytest.approx(2e9, rel=0.01)
    assert estimate_memory(make_test_spec(1.0), 2) - baseline == pytest.approx(1e9, rel=0.01)


def test_estimate_counts_every_training_of_a_batch():
    single_bytes, batch_bytes = (
        estimate_memory(make_spec(policy={"kind": Climber}, seeds=seeds, replications=seeds), 1, GPU)
        for seeds in (1, 200)
    )
    assert batch_bytes - single_bytes == pytest.approx(199 * 4 * Climber().preparing_footprint(30), rel=0.02)


def test_estimate_allows_for_compiling_a_training_with_random_supply():
    fixed_bytes, random_bytes = (
        estimate_memory(make_spec(POISSON | options, {"kind": "neural"}), 1)
        for options in ({"capacity": 9}, {"capacity": 9, "yield_rate": 0.7})
    )
    assert random_bytes - fixed_bytes > 130e6  # the measured difference


def test_sweep_uses_as_many_workers_as_fit(four_gigabytes):
    sweep = make_test_spec([1.8, 1.9, 2.0])
    assert estimate.estimate_resources(Plan(load_spec(sweep)), 3).worker_count == 1
    assert jaxinv.run(sweep, workers=3).complete
    assert len(PREPARING_THREADS) == 1


def test_sweep_and_train_are_rejected_before_anything_runs(four_gigabytes, tmp_path):
    with pytest.raises(jaxinv.InputError, match=r"'solver' on problem 'shop' takes 3.70 GB .* 4.00 GB is available"):
        jaxinv.run(make_test_spec(3.7), tmp_path / "out")
    with pytest.raises(jaxinv.InputError, match=r"needs about 4.30 GB of memory, and 4.00 GB is available"):
        jaxinv.train(jaxinv.make(POISSON)[1], LargeSolver(gigabytes=3.7))
    with pytest.raises(jaxinv.InputError, match="pass `out`"):
        jaxinv.run(make_spec(replications=10**8))
    assert not PREPARING_THREADS
    assert not (tmp_path / "out").exists()


def test_cache_of_prepared_policies_is_bounded_in_bytes():
    cache = memory.create_cache(2**20, memory.count_bytes)
    for key in range(5):
        cache[key] = np.zeros(2**19, np.uint8)
    assert sorted(cache) == [3, 4]
    cache["large"] = np.zeros(2**21, np.uint8)
    assert list(cache) == ["large"]


@pytest.mark.parametrize("kind", [NumpyOverallocator, XlaOverallocator])
def test_failed_allocation_is_an_input_error(kind):
    with pytest.raises(jaxinv.InputError, match="policy 'solver' on problem 'shop' ran out of memory"):
        jaxinv.run(make_spec(policy={"kind": kind, "name": "solver", "gigabytes": 0}))
    with pytest.raises(jaxinv.InputError, match="train ran out of memory"):
        jaxinv.train(jaxinv.make(POISSON)[1], kind(gigabytes=0))


@pytest.mark.slow
def test_command_prints_no_traceback_for_a_failed_allocation():
    script = "from jaxinv import cli; cli.app = lambda **_: bytearray(2**58); cli.main()"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert process.stderr.startswith("jaxinv: the command ran out of memory")


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["RLIMIT_DATA", "RLIMIT_AS"])
def test_command_respects_resource_limit(limit, tmp_path):
    policy = {"kind": "neural", "batch": 65536, "hidden": [1024] * 4, "steps": 1}
    (tmp_path / "large.toml").write_text(tomli_w.dumps(make_spec(policy=policy)))
    script = f"import resource; resource.setrlimit(resource.{limit}, (4 * 10**9,) * 2); import jaxinv.__main__"
    command = [sys.executable, "-c", script, "run", tmp_path / "large.toml", "--out", tmp_path / "out"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert float(re.search(r"and ([\d.]+) GB is available", process.stderr)[1]) <= 4
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_estimate_covers_compiling_a_network_training():
    stores = [{"name": f"store{index}", "supplier": "depot", "demand": "poisson"} for index in range(100)]
    problem = {"kind": "network", "node": [{"name": "depot", "lead_time": 20, "holding_cost": 0.5}, *stores]}
    sweep = make_spec(problem, {"kind": "neural", "steps": 2}, replications=1, seeds=1, periods=100)
    script = f"import jaxinv, tests.support; jaxinv.run({sweep}); print(tests.support.read_peak_memory())"
    peak_bytes = int(subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT))
    assert peak_bytes < estimate.estimate_resources(Plan(load_spec(sweep)), None).memory_bytes
