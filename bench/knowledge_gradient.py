"""The knowledge gradient at the slides' sizes, against NumPy on BLAS."""

from functools import partial

import numpy as np

import jaxinv
from bench.baselines import kg_numpy
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_bandwidth_limit,
    format_duration,
    make_spec,
    measure_best_times,
    measure_seconds,
)

PERIODS_BY_BIASES = {4: 200, 8: 200, 12: 100, 16: 100, 17: 100, 24: 22, 32: 40, 48: 12, 64: 12, 128: 16, 256: 7, 512: 3}
PRIOR_STRENGTHS = {"accurate": 10, "equal": 1}  # the baseline uses the accurate prior, with strength 10


def make_newsvendor(biases, prior="accurate"):
    """Return the problem table of a newsvendor with `biases` bias levels."""
    return {"kind": "newsvendor", "biases": biases, "prior": prior, "prior_strength": PRIOR_STRENGTHS[prior]}


def measure_horizons(kind, problem, replications, horizons, rounds, **options):
    """Return the best seconds per replication for each of `horizons`. An untimed run compiles and checks the status."""
    jobs = [
        partial(jaxinv.run, make_spec(problem, {"kind": kind}, replications, periods), **options)
        for periods in horizons
    ]
    assert set(jobs[0]().runs["status"]) == {"ok"}
    return np.min([[measure_seconds(job) for job in jobs] for _ in range(rounds)], 0) / replications


def measure_warm_decision(kind, biases, prior="accurate", periods=None):
    """Return the mean seconds per decision, excluding the first decision."""
    periods = periods or PERIODS_BY_BIASES[biases]
    is_small = biases <= 64
    first_seconds, total_seconds = measure_horizons(
        kind, make_newsvendor(biases, prior), 50 if is_small else 1, (1, periods), 3 if biases <= 128 else 1
    )
    return (total_seconds - first_seconds) / (periods - 1)


def measure_numpy_sweep(biases):
    """Return the seconds of one Bellman sweep in float32 NumPy, which is twice as fast as the float64 baseline's."""
    probabilities = np.ones((biases * (biases + 1), biases), np.float32)
    values = np.ones((biases, biases + 1), np.float32)
    return measure_best_times(lambda: (probabilities @ values).min(1), rounds=3)[0]


def generate_rows():
    """Yield the warm decision time at each size, and the largest as a multiple of one Bellman sweep."""
    for biases in PERIODS_BY_BIASES:
        state_count = biases * (biases + 1)
        accurate_seconds, equal_seconds = (
            measure_warm_decision("knowledge_gradient", biases, prior) for prior in PRIOR_STRENGTHS
        )
        # The baseline times a subset of the outcomes and extrapolates.
        outcome_count = 16 if biases <= 128 else 2 if biases == 256 else 1
        numpy_seconds = min(
            kg_numpy.measure_decision_seconds(biases, outcome_count) for _ in range(5 if biases <= 64 else 1)
        )
        yield Row(
            f"KG, warm decision, K = {biases}, {state_count:,} states: accurate / equal prior",
            f"{format_duration(accurate_seconds)} / {format_duration(equal_seconds)}",
            f"NumPy {format_duration(numpy_seconds)}",
            format_at_least(numpy_seconds / max(accurate_seconds, equal_seconds), 30),
            format_bandwidth_limit(4 * state_count * biases, "sweeps"),
        )
    sweep_seconds = measure_numpy_sweep(512)
    yield Row(
        "The same at 262,656 states, in plain sweeps",
        "",
        f"One sweep {format_duration(sweep_seconds)}",
        format_at_most(max(accurate_seconds, equal_seconds) / sweep_seconds, 30),
    )
