"""Look-Ahead and Rollout on P1, with their preparation."""

from functools import partial

import jaxinv
from bench.harness import Row, format_duration, format_rate, make_spec, measure_best_times, measure_seconds
from bench.problems import P1


def generate_rows():
    """Yield the planners' times by batch size, and Rollout's by lead time."""
    jaxinv.run(make_spec(P1, {"kind": "base_stock", "level": 1}, 1, 1))  # imports are not compile time
    for name, kind, run_count in (("Look-Ahead", "look_ahead", 50_000), ("Rollout", "rollout", 2000)):
        small_job, large_job = (
            partial(jaxinv.run, make_spec(P1, {"kind": kind}, runs, 60)) for runs in (50, run_count)
        )
        first_seconds = measure_seconds(small_job)
        (small_seconds, large_seconds) = measure_best_times(small_job, large_job, rounds=2)
        yield Row(
            f"{name}, 50 x 60", f"{format_duration(small_seconds)}; with its compile {format_duration(first_seconds)}"
        )
        yield Row(f"{name}, {run_count:,} x 60", format_rate(run_count * 60 / large_seconds, "decisions"))
    for lead_time in (25, 100, 400):
        problem = {"kind": "inventory", "lead_time": lead_time, "demand": "poisson"}
        seconds = measure_seconds(partial(jaxinv.run, make_spec(problem, {"kind": "rollout"}, 2, 500)))
        yield Row(f"Rollout, 2 x 500, lead time {lead_time}, with its fit and compiles", format_duration(seconds))
