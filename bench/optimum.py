"""The exact solvers, against DynaPlex, mdpax and stockpyl. Each baseline's value is checked against jaxinv's."""

from functools import partial

import dynaplex
import numpy as np
from scipy import stats
from stockpyl.ss import s_s_discrete_exact

import jaxinv
from bench.baselines import lost_sales_mdpax
from bench.harness import (
    Row,
    format_at_least,
    format_duration,
    make_spec,
    measure_best_times,
    measure_seconds,
    time_call,
)
from bench.problems import P1, make_dynaplex_lost_sales, make_lost_sales
from jaxinv.core.binding import bind_problem
from jaxinv.learning.optimal import Optimal
from jaxinv.spec.spec import load_spec

AVERAGE_COST_OPTIMAL = {"kind": "optimal", "criterion": "average"}
DEMAND_MEANS = [10, 20, 22, 24, 30, 40, 50, 52, 59, 61, 64, 70]
DEMAND_DISTRIBUTIONS = {"poisson": stats.poisson(5), "geometric": stats.geom(1 / 6, loc=-1)}


def solve_optimum(problem, periods=1, criterion="average"):
    """Return the optimal value, by all the work that `optimal` does before its first period. Nothing is compiled."""
    (scenario,) = load_spec({"problem": problem}, problems_only=True).scenarios
    return bind_problem(Optimal(criterion=criterion), scenario.prepared).prepare(periods, None).value.exact


def generate_rows():
    """Yield the solve times for lost sales, (s,S) instances and problem P1."""
    for demand, shortage_cost in (("poisson", 4), ("poisson", 19), ("geometric", 4)):
        problem = make_lost_sales(4, shortage_cost, demand)
        model = make_dynaplex_lost_sales(4, shortage_cost, demand)
        optimal_value, solve_seconds = time_call(partial(solve_optimum, problem))
        run_seconds = measure_seconds(partial(jaxinv.run, make_spec(problem, AVERAGE_COST_OPTIMAL, 1, 1)))
        baselines = {
            "DynaPlex": (20, lambda model=model: dynaplex.ExactSolver(model).solve().cost),
            "mdpax": (
                2,
                partial(
                    lost_sales_mdpax.solve_average_cost,
                    DEMAND_DISTRIBUTIONS[demand],
                    shortage_cost,
                    4,
                    model.max_order_size,
                    model.max_system_inv,
                ),
            ),
        }
        for name, (target, baseline_job) in baselines.items():
            baseline_value, baseline_seconds = time_call(baseline_job)
            np.testing.assert_allclose(baseline_value, optimal_value, rtol=1e-4, err_msg=name)
            yield Row(
                f"Lost-sales optimum, lead time 4, {demand}, b = {shortage_cost}, first call",
                f"{format_duration(solve_seconds)}; `jaxinv.run` {format_duration(run_seconds)}",
                f"{name} {format_duration(baseline_seconds)}",
                format_at_least(baseline_seconds / solve_seconds, target),
            )
    yield Row(
        "The same, geometric, b = 39",
        format_duration(measure_seconds(partial(solve_optimum, make_lost_sales(4, 39, "geometric")))),
    )

    problem = {
        "kind": "inventory",
        "lead_time": 0,
        "setup_cost": 64,
        "demand": {"kind": "poisson", "mean": DEMAND_MEANS},
    }
    reorder_point_job = partial(jaxinv.run, make_spec(problem, AVERAGE_COST_OPTIMAL, 1, 1))
    baseline_value, baseline_seconds = time_call(
        lambda: [s_s_discrete_exact(1, 9, 64, True, mean)[2] for mean in DEMAND_MEANS]
    )
    np.testing.assert_allclose(reorder_point_job().runs["exact_value"], baseline_value, rtol=1e-5)
    (warm_seconds,) = measure_best_times(reorder_point_job)
    yield Row(
        "12 (s,S) instances, warm, through `jaxinv.run`",
        format_duration(warm_seconds),
        f"stockpyl {format_duration(baseline_seconds)}",
        format_at_least(baseline_seconds / warm_seconds, 50),
    )
    yield Row(
        "The optimum of P1, 60 periods",
        format_duration(*measure_best_times(partial(solve_optimum, P1, 60, "finite"), rounds=2)),
    )
