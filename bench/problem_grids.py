"""A grid over a problem's parameters, against a grid over a policy's."""

from functools import partial

import numpy as np

import jaxinv
from bench.harness import Row, format_at_most, format_duration, make_spec, measure_best_times
from bench.problems import make_lost_sales

VALUE_COUNT = 1000
BASE_STOCK_POLICY = {"kind": "base_stock", "level": 20}
BUILT_PROBLEM_COUNT = 96
BUILT_POLICIES = (
    {"kind": "sarsa", "episodes": 200},
    {"kind": "neural", "steps": 40, "hidden": [8], "batch": 8},
    {"kind": "optimal"},
)


def generate_built_rows():
    """Yield the time of a grid of problems that each have their own training or solve, against one problem alone."""
    problem = make_lost_sales(2)
    shortage_costs = np.linspace(4, 19, BUILT_PROBLEM_COUNT).tolist()
    for policy in BUILT_POLICIES:
        grid_sweep, single_sweep = (
            make_spec(problem | {"shortage_cost": cost}, policy, 64, 60) | {"seeds": 1}
            for cost in (shortage_costs, shortage_costs[0])
        )
        grid_seconds, single_seconds = measure_best_times(
            partial(jaxinv.run, grid_sweep), partial(jaxinv.run, single_sweep), rounds=2
        )
        yield Row(
            f"{policy['kind']} on each of {BUILT_PROBLEM_COUNT} shortage costs",
            format_duration(grid_seconds),
            f"one alone: {format_duration(single_seconds)}",
            format_at_most(grid_seconds / single_seconds, BUILT_PROBLEM_COUNT),
        )


def generate_rows():
    """Yield the times of grids over holding costs and demand means, and check grid points against separate runs."""
    problem = make_lost_sales(2)
    value_range = {"low": 1, "high": 9, "count": VALUE_COUNT}
    for runs, periods in ((1024, 60), (256, 1000), (50, 60)):
        sweeps = (
            make_spec(problem, BASE_STOCK_POLICY | {"level": value_range | {"high": 40}}, runs, periods),
            make_spec(problem | {"holding_cost": value_range}, BASE_STOCK_POLICY, runs, periods),
            make_spec(problem | {"demand": {"kind": "poisson", "mean": value_range}}, BASE_STOCK_POLICY, runs, periods),
        )
        level_grid_seconds, *problem_grid_seconds = measure_best_times(
            *(partial(jaxinv.run, sweep) for sweep in sweeps)
        )
        for name, seconds, target in zip(("holding costs", "demand means"), problem_grid_seconds, (2, 6), strict=True):
            label = f"1,000 {name}, {runs:,} x {periods:,}"
            yield Row(
                label,
                format_duration(seconds),
                f"1,000 levels {format_duration(level_grid_seconds)}",
                format_at_most(seconds / level_grid_seconds, target),
            )
    grid_runs = jaxinv.run(sweeps[2]).runs
    for mean, runs in list(grid_runs.groupby("mean"))[::333]:
        single_runs = jaxinv.run(
            make_spec(problem | {"demand": {"kind": "poisson", "mean": mean}}, BASE_STOCK_POLICY, 50, 60)
        ).runs
        np.testing.assert_allclose(runs["cost"], single_runs["cost"], rtol=1e-6)
    summary_sweeps = (
        make_spec(problem | {"holding_cost": value_range | {"count": count}}, BASE_STOCK_POLICY, 50, 60)
        for count in (1000, 10_000)
    )
    small_seconds, large_seconds = measure_best_times(
        *(lambda sweep=sweep: jaxinv.run(sweep).summary for sweep in summary_sweeps), rounds=2
    )
    yield Row(
        "10,000 holding costs, with the summary",
        format_duration(large_seconds),
        f"1,000: {format_duration(small_seconds)}",
        format_at_most(large_seconds / small_seconds, 11),
    )
    yield from generate_built_rows()
