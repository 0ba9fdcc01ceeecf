"""A base-stock policy on lost sales, against DynaPlex."""

from functools import partial

import dynaplex
from dynaplex.models.lost_sales import BaseStockPolicy

import jaxinv
from bench.harness import Row, format_at_least, format_rate, make_spec, measure_best_times
from bench.problems import make_dynaplex_lost_sales, make_lost_sales

RUN_COUNT = 65_536
WARMUP = 128
SCORED_PERIODS = 1024
INSTANCES = (1, 4), (2, 39), (4, 4), (4, 39), (6, 19), (10, 4), (10, 39), (20, 9)  # lead time, shortage cost


def generate_rows():
    """Yield two rows for each of `INSTANCES`."""
    for lead_time, shortage_cost in INSTANCES:
        yield from compare_with_dynaplex(lead_time, shortage_cost)


def compare_with_dynaplex(lead_time, shortage_cost):
    """Yield the throughput of one base-stock level and of a grid of 32 levels."""
    model = make_dynaplex_lost_sales(lead_time, shortage_cost)
    comparer = dynaplex.PolicyComparer(
        model, number_of_trajectories=RUN_COUNT, warmup_time=WARMUP, horizon=SCORED_PERIODS, workers=2
    )
    policy = BaseStockPolicy(model)
    level = policy.base_stock_level
    grids = {"One base-stock rule": ([level], 10), "32 levels": (list(range(level - 8, level + 24)), 40)}
    problem = make_lost_sales(lead_time, shortage_cost)
    sweeps = (
        make_spec(problem, {"kind": "base_stock", "level": levels}, RUN_COUNT, WARMUP + SCORED_PERIODS, warmup=WARMUP)
        for levels, _ in grids.values()
    )
    *jaxinv_times, dynaplex_seconds = measure_best_times(
        *(partial(jaxinv.run, sweep) for sweep in sweeps), lambda: comparer.assess(policy), rounds=3
    )
    periods = RUN_COUNT * (WARMUP + SCORED_PERIODS)
    for (name, (levels, target)), seconds in zip(grids.items(), jaxinv_times, strict=True):
        yield Row(
            f"{name}, lead time {lead_time}, b = {shortage_cost}",
            format_rate(len(levels) * periods / seconds, "periods"),
            f"DynaPlex {format_rate(periods / dynaplex_seconds, 'periods')}",
            format_at_least(len(levels) * dynaplex_seconds / seconds, target),
        )
