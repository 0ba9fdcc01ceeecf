"""Shared test helpers."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import jax
import pandas as pd
import pytest

import jaxinv
from jaxinv.engine import xla_program
from jaxinv.kernel import runtime

REPOSITORY_ROOT = Path(__file__).parents[1]
CLI_COMMAND = [sys.executable, "-m", "jaxinv"]

P1 = {
    "name": "P1",
    "kind": "inventory",
    "setup_cost": 100,
    "unit_cost": 100,
    "holding_cost": 1,
    "shortage_cost": 200,
    "initial_stock": 10,
}
POISSON = {"name": "shop", "kind": "inventory", "demand": {"kind": "poisson", "mean": 5}}
BASE_STOCK = {"kind": "base_stock", "level": 14}


def make_spec(problem=POISSON, policy=BASE_STOCK, **settings):
    """Return a small spec with no confirm stage. `problem` and `policy` are tables, or lists of them."""
    return {
        "replications": 64,
        "confirm_replications": 0,
        "periods": 30,
        "problem": problem,
        "policy": policy,
    } | settings


def run_sweep(*arguments, **settings):
    """Run `make_spec(*arguments, **settings)` in memory."""
    return jaxinv.run(make_spec(*arguments, **settings))


def make_constant_demand(quantity):
    """Return a demand table whose demand is `quantity` in every period."""
    zeros = dict.fromkeys(("correlation", "variance_offset", "initial_shock", "initial_variance"), 0)
    return {"kind": "ar_garch", "intercept": quantity, "initial_demand": quantity, **zeros}


def run_cli(*arguments, **options):
    """Run the command in a subprocess and capture its output. `options` go to `subprocess.run`."""
    return subprocess.run([*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def assert_identical(first, second):
    """Assert that two results are bitwise equal, including learned weights."""
    pd.testing.assert_frame_equal(first.runs, second.runs, check_exact=True)
    pd.testing.assert_frame_equal(first.paths, second.paths, check_exact=True)
    first_weights = [array.tobytes() for array in first.weights["weights"]]
    second_weights = [array.tobytes() for array in second.weights["weights"]]
    assert first_weights == second_weights


@contextlib.contextmanager
def forbid_rank_promotion():
    """Make rank promotion an error, also on the engine's threads."""
    jax.config.update("jax_numpy_rank_promotion", "raise")
    try:
        yield
    finally:
        jax.config.update("jax_numpy_rank_promotion", "allow")


def count_compilations():
    """Return how many kernels and XLA programs of sweeps this process has compiled."""
    return runtime.count_compilations() + xla_program.count_compilations()


def read_peak_memory():
    """Return this process's peak resident bytes. Unlike `ru_maxrss`, that does not include its parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def count_chunk_files(directory):
    return len(list(directory.glob("runs/*.parquet")))


def wait_until(condition, seconds=120):
    """Poll `condition` until it returns true, and fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {seconds} s"
        time.sleep(0.002)


SHARED_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared/data"
# Third-party files outside the repository: the item columns, the item count, the period count, one item (or None for
# all), and its total quantity.
SHARED_FILES = {
    "yaz_target": (None, 7, 765, "calamari", 3232),
    "carparts": (None, 2674, 51, None, 66_194),
    "aus_vehicle_sales": (None, 3, 288, "Other", 4_363_559),
    "online-retail": ("StockCode", 10, 374, "85123A", 38_830),
    "vendas-combustivel": (["UNIDADE DA FEDERAÇÃO", "PRODUTO", "SEGMENTO"], 27, 158, None, 97_071_115.60),
}
needs_shared_data = pytest.mark.skipif(not SHARED_DATA_DIRECTORY.is_dir(), reason="the real sales files are absent")


def read_shared_history(name, **options):
    return jaxinv.read_history(SHARED_DATA_DIRECTORY / f"{name}.csv", **{"item": SHARED_FILES[name][0]} | options)


def make_history(**series):
    """Return a long-format history with one item for each keyword."""
    return pd.DataFrame(
        [(item, *row) for item, values in series.items() for row in enumerate(values)],
        columns=["item", "period", "quantity"],
    )
