"""Perishable and dual-sourcing optima, against mdpax and idinn. Each baseline is checked against jaxinv."""

import logging
import tempfile
from functools import partial

import numpy as np
from idinn.demand import UniformDemand
from idinn.dual_controller import DynamicProgrammingController
from idinn.sourcing_model import DualSourcingModel
from mdpax.problems.perishable_inventory.de_moor_single_product import DeMoorSingleProductPerishable
from mdpax.solvers.value_iteration import ValueIteration

import jaxinv
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_duration,
    make_spec,
    measure_best_times,
    measure_seconds,
    run_cli,
    run_python,
    time_call,
    write_spec,
)
from tests.reference import benchmark_instances

DISCOUNTED_OPTIMAL = {"kind": "optimal", "criterion": "discounted"}
MAX_DEMAND = 40  # above jaxinv's maximum; mdpax's default of 100 would only slow it
TOLERANCE = 0.001
INITIAL_SWEEPS = 100  # idinn first tests for convergence after this many sweeps


def solve_optimum(problem_table, policy):
    """Return the solution that the `optimal` policy table `policy` computes."""
    return jaxinv.train(jaxinv.make(problem_table)[1], policy).prepared


def solve_with_mdpax(life, lead_time, issue, waste_cost):
    """Return mdpax's optimal order for each state of a perishable instance."""
    parameters = {"max_useful_life": life, "lead_time": lead_time, "issue_policy": issue, "wastage_cost": waste_cost}
    solver = ValueIteration(DeMoorSingleProductPerishable(max_demand=MAX_DEMAND, **parameters), verbose=0)
    return np.asarray(solver.solve().policy).ravel()


def solve_with_idinn(lead_time, expedite_cost, shortage_cost, holding_cost, max_demand, sweep_count):
    """Return idinn's estimate of the average cost: a mean over sweeps, with error proportional to 1 / `sweep_count`."""
    demand = UniformDemand(low=0, high=max_demand)
    model = DualSourcingModel(lead_time, 0, 0, expedite_cost, holding_cost, shortage_cost, 0, demand)
    controller = DynamicProgrammingController()
    controller.fit(
        model, max_iterations=sweep_count + 1, tolerance=np.inf, validation_freq=sweep_count, log_freq=sweep_count
    )
    return controller.vf


def measure_perishables():
    """Yield solve times at 14,641 states against mdpax, and at 1,771,561 states."""
    for instance in (3, 2, "fifo", 7), (4, 1, "fifo", 7), (4, 1, "lifo", 10):
        solve = partial(solve_optimum, benchmark_instances.make_de_moor(*instance), DISCOUNTED_OPTIMAL)
        mdpax_job = partial(solve_with_mdpax, *instance)
        assert (solve().decisions.table.rows[0, : 11**4] == mdpax_job()).mean() > 0.999
        jaxinv_seconds, mdpax_seconds = measure_best_times(solve, mdpax_job, rounds=3)
        label = "Perishable optimum, 14,641 states (life {}, lead time {}, {})".format(*instance)
        yield Row(
            label,
            format_duration(jaxinv_seconds),
            f"mdpax {format_duration(mdpax_seconds)}",
            format_at_least(mdpax_seconds / jaxinv_seconds, 50),
        )
    for instance in (5, 2, "fifo", 7), (5, 2, "lifo", 10):
        problem_table = benchmark_instances.make_de_moor(*instance)
        warm_seconds = measure_seconds(partial(solve_optimum, problem_table, DISCOUNTED_OPTIMAL))
        cold = run_python("-c", f"import jaxinv; jaxinv.train(jaxinv.make({problem_table})[1], {DISCOUNTED_OPTIMAL})")
        with tempfile.TemporaryDirectory() as directory:
            cli_run = run_cli(
                "run",
                write_spec(make_spec(problem_table, DISCOUNTED_OPTIMAL, 1000, 465), directory),
                "--out",
                f"{directory}/out",
                "--no-report",
            )
        result_text = f"{format_duration(warm_seconds)}; cold {cold}; the command, with 1,000 runs, {cli_run}"
        yield Row(
            f"The same, 1,771,561 states, {instance[2]}",
            result_text,
            target_check=format_at_most(cold.seconds, 4, " s"),
        )


def measure_dual_sourcing():
    """Yield the solve time against idinn, run both to `TOLERANCE` and for `INITIAL_SWEEPS` sweeps."""
    logging.disable(logging.INFO)
    instance = 2, 20, 95, 5, 4
    solve = partial(
        solve_optimum, benchmark_instances.make_dual_sourcing(*instance), {"kind": "optimal", "criterion": "average"}
    )
    exact_value = solve().value.exact
    jaxinv_seconds, initial_seconds = measure_best_times(solve, partial(solve_with_idinn, *instance, INITIAL_SWEEPS))
    error = abs(solve_with_idinn(*instance, INITIAL_SWEEPS) - exact_value)
    sweep_count = int(1.02 * INITIAL_SWEEPS * error / TOLERANCE)
    idinn_value, idinn_seconds = time_call(partial(solve_with_idinn, *instance, sweep_count))
    assert abs(idinn_value - exact_value) < TOLERANCE
    baseline_text = f"idinn {format_duration(idinn_seconds)}, for {sweep_count:,} sweeps"
    yield Row(
        f"Dual-sourcing optimum to {TOLERANCE}, lead time 2",
        format_duration(jaxinv_seconds),
        baseline_text,
        format_at_least(idinn_seconds / jaxinv_seconds, 50),
    )
    baseline_text = f"idinn {format_duration(initial_seconds)}, with an absolute error of {error:.2f}"
    yield Row(
        f"The same, against its first {INITIAL_SWEEPS} sweeps",
        format_duration(jaxinv_seconds),
        baseline_text,
        format_at_least(initial_seconds / jaxinv_seconds, 50),
    )


def generate_rows():
    """Yield all rows of this group."""
    yield from measure_perishables()
    yield from measure_dual_sourcing()
