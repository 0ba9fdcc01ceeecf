"""A sweep of a million learner points, and successive halving."""

import tempfile
from functools import partial

import jaxinv
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_rate,
    make_spec,
    measure_seconds,
    run_cli,
    write_spec,
)
from bench.problems import P1

SEARCH_RANGES = {
    "learning_rate": {"low": 0.01, "high": 4, "scale": "log"},
    "exploration": {"low": 0.001, "high": 0.5, "scale": "log"},
    "max_order": {"low": 50, "high": 500, "scale": "log"},
    "trace_decay": {"low": 0, "high": 1},
}
SMALL_RBF_CENTRES = {"demand": 2, "stock": 3, "pipeline": 2, "order": 3}


def make_sweep(point_count, **settings):
    """Return a spec that samples `point_count` Sarsa configurations, with 50 replications each."""
    return make_spec(
        P1,
        {"kind": "sarsa", "decision": "order", "centres": SMALL_RBF_CENTRES, "samples": point_count} | SEARCH_RANGES,
        50,
        60,
        warmup=12,
        **settings,
    )


def measure_stored_sweep(point_count):
    """Return the `ProcessResult` of a stored sweep, and that of a second process that adds 10% more points."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = (
            "run",
            write_spec(make_sweep(point_count, confirm_replications=1000), directory),
            "--out",
            f"{directory}/out",
            "--no-report",
        )
        return run_cli(*arguments, cache_directory=directory), run_cli(
            *arguments, "--set", f"policy.samples={point_count * 11 // 10}", cache_directory=directory
        )


def generate_rows():
    """Yield the memory, throughput and extension time of a large sweep, and the cost penalty of halving."""
    (small_run, _) = measure_stored_sweep(100_000)
    (large_run, extension) = measure_stored_sweep(1_000_000)
    yield Row(
        "`jaxinv run`, 1,000,000 points x 50 x 60: peak memory",
        str(large_run),
        target_check=format_at_most(large_run.gigabytes, 2, " GB"),
    )
    yield Row(
        "The same: memory and time against a tenth of it",
        "",
        str(small_run),
        f"{format_at_most(large_run.gigabytes / small_run.gigabytes, 1.25)}; "
        f"{format_at_most(large_run.seconds / small_run.seconds, 11)}",
    )
    jaxinv.run(make_sweep(1000))
    in_memory_speed = 100_000 * 3000 / measure_seconds(partial(jaxinv.run, make_sweep(100_000)))
    speed = 1_000_000 * 3000 / large_run.seconds
    yield Row(
        "The same: speed, start-up and closing table included",
        format_rate(speed, "steps"),
        f"In memory, warm: {format_rate(in_memory_speed, 'steps')}",
        format_at_least(speed / in_memory_speed, 0.9),
    )
    yield Row(
        "The same, grown by a tenth",
        str(extension),
        target_check=format_at_most(extension.seconds / large_run.seconds, 0.2),
    )

    costs = {1: 0, 3: 0}
    run_counts = {1: 0, 3: 0}
    for halving in costs:
        policy = {"kind": "sarsa", "decision": "order", "centres": {"order": 2}, "samples": 1024} | SEARCH_RANGES
        results = jaxinv.run(
            make_spec(P1, policy, 256, 60, warmup=12, halving=halving, tunings=10, confirm_replications=4000, paths=0)
        )
        costs[halving] = results.summary["controllable_cost"].item()
        run_counts[halving] = results.points.query("stage == 'tune'")["runs"].sum()
    yield Row(
        f"Halving, 1,024 points x 256, {run_counts[3] / run_counts[1]:.0%} of the steps, mean of 10 tunings",
        f"`controllable_cost` {costs[3]:,.0f}",
        f"The full grid's best point: {costs[1]:,.0f}",
        format_at_most(100 * (costs[3] / costs[1] - 1), 2, "%"),
    )
