"""Joint replenishment: the two-item optimum, the training of `neural` on 50 items, and scaling with the item count."""

import tempfile
from functools import partial

import numpy as np

import jaxinv
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_duration,
    format_rate,
    make_spec,
    measure_best_times,
    measure_seconds,
    run_cli,
    write_spec,
)
from tests.reference.joint_test_bed import PERIODS, ROWS, list_published_rules, make_instance

# From the logs of Ata, van Eekelen and Zhong (arXiv 2511.11830).
AUTHORS_SOLVE_SECONDS = 1200  # exceeded on every row
AUTHORS_PERIODS_PER_SECOND = 1.2e6  # of 12 items, on one thread
SCALING_PERIODS = 2048


def measure_optima():
    """Yield the time of the slowest two-item optimum."""

    def solve_row(row):
        solution = jaxinv.train(jaxinv.make(make_instance(row))[1], "optimal").prepared
        np.testing.assert_allclose(solution.scored_cost, row.optimum, rtol=2e-4)

    seconds = max(measure_best_times(*(partial(solve_row, row) for row in ROWS.values() if row.optimum), rounds=3))
    yield Row(
        "The slowest of four two-item optima",
        format_duration(seconds),
        f"Ata et al. over {format_duration(AUTHORS_SOLVE_SECONDS)}",
        format_at_most(seconds, 1, " s"),
    )


def measure_simulator():
    """Yield the throughput of one thread on 12 items. Negative binomial demand has longer tables to search."""
    run_count = 2048
    for name, label in ("12D LLL", "Poisson"), ("12D MLM", "negative binomial"):
        rule, _ = list_published_rules(ROWS[name])[0]
        spec_table = make_spec(make_instance(ROWS[name]), rule, run_count, PERIODS)
        (seconds,) = measure_best_times(partial(jaxinv.run, spec_table, workers=1), rounds=2)
        speed = run_count * PERIODS / seconds
        yield Row(
            f"`can_order`, 12 items, {label}, one thread",
            format_rate(speed, "periods"),
            f"Ata et al. {format_rate(AUTHORS_PERIODS_PER_SECOND, 'periods')}",
            format_at_least(speed / AUTHORS_PERIODS_PER_SECOND, 20),
        )


def measure_item_scaling():
    """Yield the throughput and the compile time by item count."""
    for item_count in 5, 50, 500:
        items = [
            {"name": str(index), "demand": {"kind": "poisson", "mean": 1 + index % 5}} for index in range(item_count)
        ]
        problem_table = {"kind": "joint_replenishment", "setup_cost": 10 * item_count, "item": items}
        policy = {"kind": "aggregate_order_up_to", "order_up_to": [15] * item_count, "reorder_quantity": 8 * item_count}
        run_count = 2**17 // item_count
        job = partial(jaxinv.run, make_spec(problem_table, policy, run_count, SCALING_PERIODS))
        first_seconds = measure_seconds(job)
        (warm_seconds,) = measure_best_times(job, rounds=2)
        throughput = format_rate(run_count * SCALING_PERIODS * item_count / warm_seconds, "item-periods")
        yield Row(f"{item_count} items", f"{throughput}; compile {format_duration(first_seconds - warm_seconds)}")


def measure_training():
    """Yield the cold time to train `neural` on 50 items, and to score it."""
    row = ROWS["50D MM"]
    with tempfile.TemporaryDirectory() as directory:
        spec_table = make_spec(make_instance(row), {"kind": "neural"}, 256, PERIODS, seeds=1)
        cold = run_cli("run", write_spec(spec_table, directory), "--out", f"{directory}/out", "--no-report")
        gap = jaxinv.load(f"{directory}/out").summary["cost"][0] / row.network_cost - 1
    assert gap < 0.01
    yield Row(
        "`neural`, 50 items: cold command",
        f"{cold}; {gap:+.2%} against the authors' network",
        "Ata et al. 3.8 H100 hours",
        format_at_most(cold.seconds, 600, " s"),
    )


def generate_rows():
    """Yield all rows of this group."""
    for measure in measure_optima, measure_simulator, measure_item_scaling, measure_training:
        yield from measure()
