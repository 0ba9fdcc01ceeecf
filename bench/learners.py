"""The TD learners, against a hand-optimised Sarsa(lambda) in Numba."""

from functools import partial

import jaxinv
from bench.baselines import sarsa_numba
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_bandwidth_limit,
    format_duration,
    format_rate,
    make_spec,
    measure_best_times,
    measure_seconds,
)
from bench.problems import P1

RUN_COUNT = 16_384
PERIODS = 60
WEIGHT_COUNT = 1575
COMMON_PARAMETERS = {
    "decision": "order",
    "max_order": 200,
    "demand_range": [0, 160],
    "stock_range": [-200, 400],
    "learning_rate": 0.5,
}
SARSA = COMMON_PARAMETERS | {"kind": "sarsa", "trace_decay": 0.5}
RESIDUAL_GRADIENT = COMMON_PARAMETERS | {"kind": "residual_gradient"}
SARSA_OVER_LEVELS = {"kind": "sarsa", "trace_decay": 0.5, "centres": {"demand": 1, "order": 5}}  # the study's size


def make_job(policy, runs=RUN_COUNT, periods=PERIODS):
    """Return a job that runs `policy` on problem P1."""
    return partial(jaxinv.run, make_spec(P1, policy, runs, periods, warmup=12))


def generate_rows():
    """Yield the learners' throughput by algorithm, batch shape and approximator size."""
    jaxinv.run(make_spec(P1, {"kind": "base_stock", "level": 1}, 1, 1))  # imports are not compile time
    yield Row("Sarsa(λ): compile, and one run", format_duration(measure_seconds(make_job(SARSA, 1))))
    sarsa_seconds, residual_seconds, numba_seconds = measure_best_times(
        make_job(SARSA), make_job(RESIDUAL_GRADIENT), sarsa_numba.make_job(RUN_COUNT), rounds=7
    )
    step_count = RUN_COUNT * PERIODS
    costs = make_job(SARSA)().runs["cash_cost"].mean(), sarsa_numba.make_job(RUN_COUNT)().mean()
    assert abs(costs[0] / costs[1] - 1) < 0.05, f"the mean costs of jaxinv and Numba differ by 5% or more; got {costs}"
    for name, seconds, memory_passes in (("Sarsa(λ)", sarsa_seconds, 4), ("RG", residual_seconds, 2)):
        baseline_text = f"Numba {format_rate(step_count / numba_seconds, 'steps')}"
        yield Row(
            f"{name}, 1,575 weights, 16,384 x 60",
            format_rate(step_count / seconds, "steps"),
            baseline_text,
            format_at_least(numba_seconds / seconds, 3),
            format_bandwidth_limit(4 * WEIGHT_COUNT * memory_passes, "steps"),
        )
    for name, policy, order_policy in (
        ("Sarsa(λ) over levels, 6 weights", SARSA_OVER_LEVELS, SARSA),
        (
            "RG over levels, 6 weights",
            {"kind": "residual_gradient", "centres": SARSA_OVER_LEVELS["centres"]},
            RESIDUAL_GRADIENT,
        ),
        ("Sarsa(λ) over levels, the default 13 weights", {"kind": "sarsa", "trace_decay": 0.5}, SARSA),
    ):
        level_seconds, order_seconds = measure_best_times(make_job(policy), make_job(order_policy))
        baseline_text = f"Over orders {format_rate(step_count / order_seconds, 'steps')}"
        yield Row(
            name,
            format_rate(step_count / level_seconds, "steps"),
            baseline_text,
            format_at_least(order_seconds / level_seconds, 4),
        )
    for credit_back in (1, 2, 4, 8):
        credit_seconds, baseline_seconds = measure_best_times(
            make_job(RESIDUAL_GRADIENT | {"credit_back": credit_back, "learning_rate": 0.05}),
            make_job(RESIDUAL_GRADIENT),
        )
        yield Row(
            f"DCB, N = {credit_back}",
            format_rate(step_count / credit_seconds, "steps"),
            "RG's time",
            format_at_most(credit_seconds / baseline_seconds, 1 + credit_back / 2),
            format_bandwidth_limit(8 * WEIGHT_COUNT, "steps"),
        )
    for runs, periods in ((50, 60), (50_000, 60), (50, 6000), (1000, 6000)):
        (seconds,) = measure_best_times(make_job(SARSA, runs, periods), rounds=3)
        yield Row(
            f"Sarsa(λ), {runs:,} x {periods:,}",
            f"{format_duration(seconds)}, {format_rate(runs * periods / seconds, 'steps')}",
        )
    for centre_counts, runs in (((2, 3, 2, 3), 65_536), ((4, 6, 4, 5), 16_384), ((9, 15, 7, 11), 2048)):
        centres = dict(zip(("demand", "stock", "pipeline", "order"), centre_counts, strict=True))
        weight_count = centre_counts[0] * centre_counts[1] * centre_counts[2] * centre_counts[3]
        (seconds,) = measure_best_times(make_job(SARSA | {"centres": centres}, runs), rounds=3)
        yield Row(
            f"Sarsa(λ), {weight_count:,} weights",
            format_rate(runs * PERIODS / seconds, "steps"),
            bandwidth_limit=format_bandwidth_limit(16 * weight_count, "steps"),
        )
    (seconds,) = measure_best_times(
        make_job(SARSA | {"approximator": "mlp", "optimiser": "adam", "learning_rate": 0.01}, 2048), rounds=3
    )
    yield Row("Sarsa(λ), MLP of 32 units, Adam", format_rate(2048 * PERIODS / seconds, "steps"))
