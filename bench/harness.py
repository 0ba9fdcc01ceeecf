"""Timing, subprocess and formatting helpers shared by the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tomli_w


class Row(NamedTuple):
    """One row of the results table, as formatted cells."""

    job: str
    jaxinv_result: str
    baseline_result: str = ""
    target_check: str = ""
    bandwidth_limit: str = ""


def time_call(function):
    """Return the result of `function()` and its wall time in seconds."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure_seconds(function):
    """Return the wall time of `function()` in seconds."""
    return time_call(function)[1]


def measure_best_times(*jobs, rounds=5):
    """Return each job's minimum time in seconds over `rounds` calls, after one warm-up call.

    The calls are interleaved, so that machine noise affects all jobs equally.
    """
    for job in jobs:
        job()
    return [min(times) for times in zip(*([measure_seconds(job) for job in jobs] for _ in range(rounds)), strict=True)]


def format_at_least(ratio, target):
    """Format `ratio` with its lower bound `target`, marked MISSED if it is below it."""
    return f"{ratio:,.{1 if ratio >= 2 else 2}f}x (target {target:g}x or more{'' if ratio >= target else ': MISSED'})"


def format_at_most(value, target, unit="x"):
    """Format `value` with its upper bound `target`, marked MISSED if it is above it."""
    return f"{value:,.2f}{unit} (target {target:g}{unit} or less{'' if value <= target else ': MISSED'})"


def format_duration(seconds):
    """Format `seconds` in s, ms or µs."""
    scale, unit = next(((scale, unit) for scale, unit in ((1, "s"), (1e-3, "ms")) if seconds >= scale), (1e-6, "µs"))
    return f"{seconds / scale:.3g} {unit}" if seconds < 1000 else f"{seconds:,.0f} s"


def format_rate(per_second, unit):
    """Format a throughput in millions of `unit` per second."""
    return f"{per_second / 1e6:,.{2 if per_second < 1e8 else 0}f} M {unit}/s"


class ProcessResult(NamedTuple):
    """The wall time, peak memory and standard output of a subprocess."""

    seconds: float
    gigabytes: float
    output: str

    def __str__(self):
        return f"{format_duration(self.seconds)}, {self.gigabytes:.2f} GB"


# A child inherits its parent's peak memory, so it is started from a small intermediate process.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


def run_python(*arguments, cache_directory=None, directory=None):
    """Run Python with `arguments` in a new process, and return its `ProcessResult`.

    The compilation cache is empty unless `cache_directory` is given. `directory` is the working directory.
    """
    with tempfile.TemporaryDirectory() as empty_cache:
        command_line = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
        completed = subprocess.run(
            command_line,
            cwd=directory,
            env=os.environ | {"XDG_CACHE_HOME": str(cache_directory or empty_cache)},
            capture_output=True,
            text=True,
        )
    if completed.returncode:
        raise RuntimeError(completed.stderr)
    *output, measurements = completed.stdout.splitlines()
    return ProcessResult(*map(float, measurements.split()), "\n".join(output))


def run_cli(*arguments, **options):
    """Run the `jaxinv` command with `arguments`. `options` are those of `run_python`."""
    return run_python("-m", "jaxinv", *arguments, **options)


def make_spec(problem, policy, replications, periods, **settings):
    """Return a spec that has no confirmation stage unless `settings` add one."""
    return {
        "replications": replications,
        "confirm_replications": 0,
        "periods": periods,
        "problem": problem,
        "policy": policy,
    } | settings


def write_spec(spec, directory):
    """Write `spec` to spec.toml in `directory`, and return the path."""
    path = Path(directory, "spec.toml")
    path.write_text(tomli_w.dumps(spec))
    return path


@cache
def measure_bandwidth():
    """Return the GPU's memory bandwidth in bytes per second, or None on a CPU, where runs fit in the cache."""
    import jax

    if jax.default_backend() == "cpu":
        return None
    array = jax.numpy.ones(2**26)
    double = jax.jit(lambda array: 2 * array)
    return 2 * array.nbytes / measure_best_times(lambda: double(array).block_until_ready())[0]


def format_bandwidth_limit(bytes_per_unit, unit):
    """Format the throughput that GPU memory bandwidth allows at `bytes_per_unit`. It is empty on a CPU."""
    return f"{measure_bandwidth() / bytes_per_unit:,.0f} {unit}/s" if measure_bandwidth() else ""


def find_data_file(name):
    """Return the path of the file `name` in the directory JAXINV_BENCH_DATA, or None if it does not exist."""
    path = Path(os.environ.get("JAXINV_BENCH_DATA", ""), name)
    return path if path.is_file() else None
