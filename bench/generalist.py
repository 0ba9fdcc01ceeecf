"""Generalists: the time until `pretrained` can act, its throughput, and training one for stationary lost sales."""

import tempfile
from functools import partial

import jaxinv
from bench.harness import (
    Row,
    format_at_most,
    format_duration,
    format_rate,
    make_spec,
    measure_best_times,
    run_cli,
    run_python,
    write_spec,
)
from bench.problems import make_lost_sales

PRETRAINED = {"kind": "pretrained"}
_TIME_FIRST_CALL = f"""
import time, jaxinv
problem = jaxinv.make({make_lost_sales(10) | {"setup_cost": 64}})[1]
start = time.perf_counter()
jaxinv.train(problem, {PRETRAINED})
print(time.perf_counter() - start)
"""
_MEANS = {"mean": {"low": 2, "high": 12}}
STATIONARY_DISTRIBUTION = make_lost_sales(
    {"low": 1, "high": 10},
    {"low": 2, "high": 100, "scale": "log"},
    [
        {"kind": "poisson"} | _MEANS,
        {"kind": "geometric"} | _MEANS,
        {"kind": "negative_binomial", "deviation": {"low": 3.5, "high": 11}} | _MEANS,
    ],
)


def measure_pretrained():
    """Yield the time of the first `train` in a process, and the throughput with and without the network."""
    seconds = float(run_python("-c", _TIME_FIRST_CALL).output)
    yield Row(
        "`train(problem, 'pretrained')`, first call", format_duration(seconds), "", format_at_most(seconds, 1, " s")
    )
    for unmet, run_count in ("lost", 512), ("backlog", 8192):
        spec_table = make_spec(make_lost_sales(6) | {"unmet": unmet}, PRETRAINED, run_count, 2048)
        (seconds,) = measure_best_times(partial(jaxinv.run, spec_table), rounds=2)
        yield Row(f"`pretrained`, lead time 6, {unmet}", format_rate(run_count * 2048 / seconds, "periods"))


def measure_stationary_training():
    """Yield the cold time to train `neural` with its defaults on a range, and to score it on Zipkin's instances."""
    problems = make_lost_sales([1, 2, 3, 4], [4, 19], ["poisson", "geometric"])
    policies = [{"kind": "neural", "trained_on": STATIONARY_DISTRIBUTION}, {"kind": "optimal"}]
    with tempfile.TemporaryDirectory() as directory:
        spec_path = write_spec(make_spec(problems, policies, 512, 2100, warmup=100, seeds=1), directory)
        cold = run_cli("run", spec_path, "--out", f"{directory}/out", "--no-report")
        gaps = jaxinv.load(f"{directory}/out").summary.query("policy == 'neural'")["gap"]
    assert gaps.mean() < 0.003
    yield Row(
        "A stationary lost-sales generalist, and its 16 tests: cold command",
        f"{cold}; mean gap {gaps.mean():.2%}, worst {gaps.max():.2%}",
        "",
        format_at_most(cold.seconds, 180, " s"),
    )


def generate_rows():
    """Yield all rows of this group."""
    yield from measure_pretrained()
    yield from measure_stationary_training()
