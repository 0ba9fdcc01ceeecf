"""The solver of `perishable`: its bounds on the order, and its memory estimate. `recursion` has the Bellman sweep."""

from typing import NamedTuple

import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import require
from jaxinv.core.arrays import EPSILON
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.perishable.dynamics import PerishableDynamics, PerishableState
from jaxinv.inventory.perishable.recursion import (
    BLOCK_ELEMENTS,
    MAX_TRANSITIONS,
    evaluate_order_table,
    get_radix,
    solve_with_max_order,
)
from jaxinv.inventory.solvers.iteration import SolverConfig, SolverResult
from jaxinv.inventory.solvers.limits import estimate_decision_bytes, format_phase_hint, validate_state_count
from jaxinv.inventory.solvers.phase_rows import create_phase_rows
from jaxinv.inventory.solvers.pmf import (
    compute_phase_pmfs,
    compute_pmf_mean,
    convolve,
    find_phase_quantiles,
    validate_integer_demand,
)
from jaxinv.inventory.solvers.policy import InventorySolver
from jaxinv.inventory.solvers.tables import DecisionTable, encode_quantities
from jaxinv.inventory.solvers.widening import OrderBoundSchedule, solve_with_widening

MAX_SWEEP_PRODUCTS = 2 * 10**11  # of states, orders and demands; a sweep then takes several seconds
_CONVERGENCE_MULTIPLE = 8  # the decisions stop changing about this multiple of life + lead time before the end


@serializable("perishable.solver.orders", radix="sizes")
class PerishableDecisions(NamedTuple):
    """The optimal order, by the stock of each age and the pipeline."""

    table: DecisionTable
    radix: int  # the number of values of each state component

    def select_order(self, problem: PerishableDynamics, state: PerishableState, remaining_periods: Array) -> Array:
        """Return the optimal order. State components are clipped to the table."""
        state_index = encode_quantities(reversed((*state.seen.by_age, *state.seen.pipeline)), self.radix)
        return self.table.get_decision(remaining_periods, state_index, get_observed_phase(problem.observe(state)))


@serializable("perishable.solver")
class PerishableSolver(InventorySolver[PerishableDynamics]):
    """The optimal policy of `perishable`."""

    fits = PerishableDynamics

    @override
    def validate_problem(self, problem: PerishableDynamics) -> None:
        validate_integer_demand(problem)

    @override
    def estimate_peak_bytes(self, problem: PerishableDynamics, config: SolverConfig) -> int:
        return _create_bound_schedule(problem, compute_phase_pmfs(problem.demand), config).find_widest_bound()[1]

    @override
    def solve(self, problem: PerishableDynamics, config: SolverConfig) -> SolverResult:
        """Start from a small bound on the order, and widen it while the policy reaches it in any state."""
        pmfs = compute_phase_pmfs(problem.demand)
        schedule = _create_bound_schedule(problem, pmfs, config)
        result, max_order = solve_with_widening(
            lambda bound: solve_with_max_order(problem, pmfs, config, bound),
            lambda result, bound: _find_largest_order(result.decisions) >= bound,
            schedule.find_next_bound,
            schedule.initial_bound,
        )
        value, decisions, warmup_rows = result
        # If waste is free, any order in the warm-up gains from one more unit, so only scored orders need slack.
        scored_decisions = decisions[: warmup_rows.first_row] if warmup_rows else decisions
        schedule.validate_slack(_find_largest_order(scored_decisions), max_order)
        radix = get_radix(problem, max_order)
        scored_cost = None
        if config.criterion == "discounted":
            scored_cost = evaluate_order_table(problem, pmfs, np.array(decisions[::-1]), radix, config)
        phase_rows = create_phase_rows(result, config, config.periods, len(pmfs))
        table = DecisionTable.from_decisions(decisions, warmup_rows, phase_rows)
        return SolverResult(value, PerishableDecisions(table, radix), scored_cost)


def _find_largest_order(decisions: list[np.ndarray]) -> int:
    distinct_rows = {id(row): row for row in decisions}
    return max(row.max() for row in distinct_rows.values())


def _create_bound_schedule(problem: PerishableDynamics, pmfs: np.ndarray, config: SolverConfig) -> OrderBoundSchedule:
    """Return the bounds to try on the order.

    The first is Morton's bound for a non-perishable item. It fails under LIFO, where each delivery is sold before
    older stock, so that infrequent orders can be optimal. It also fails at the end of a warm-up, where orders are
    not charged `unit_cost`.
    """

    def estimate_peak_bytes(max_order: int) -> int:
        return _estimate_bytes_for_bound(problem, pmfs, max_order, config)

    penalty = problem.shortage_penalty
    morton_bound = max(find_phase_quantiles(pmfs, penalty / (penalty + problem.holding_cost + EPSILON))) + 1
    estimate_peak_bytes(morton_bound)  # rejects an oversized problem before the convolutions allocate
    unit_cost = 0.0 if config.warmup else problem.unit_cost
    profitable_units = _count_profitable_units(problem, pmfs, config, unit_cost, 0)
    # A unit that arrives in the warm-up pays no holding cost there, which matters if waste is cheaper than holding.
    free_periods = config.warmup if problem.waste_cost < problem.holding_cost else 0
    ceiling = (
        _count_profitable_units(problem, pmfs, config, unit_cost, free_periods) if free_periods else profitable_units
    )
    if problem.issue == "lifo":
        return OrderBoundSchedule(profitable_units, ceiling, estimate_peak_bytes)
    periods_ahead = (problem.unit_cost - unit_cost) / (problem.holding_cost + EPSILON)
    initial_bound = morton_bound + int(min(periods_ahead, problem.life) * max(map(compute_pmf_mean, pmfs)))
    return OrderBoundSchedule(min(initial_bound, profitable_units), ceiling, estimate_peak_bytes)


def _count_profitable_units(
    problem: PerishableDynamics, pmfs: np.ndarray, config: SolverConfig, unit_cost: float, free_periods: int
) -> int:
    """Return the largest order whose last unit may save more than its purchase, holding and waste cost."""
    phase_count, demand_count = pmfs.shape
    unit_count = problem.life * demand_count
    # By [phase of arrival, q]: P(the cumulative demand is at most q).
    unsold_probabilities = np.ones((phase_count, unit_count))
    marginal_costs = np.full((phase_count, unit_count), float(unit_cost))
    profitable_count = 1
    for age in range(problem.life):
        unsold_probabilities = convolve(unsold_probabilities, np.roll(pmfs, -age, 0))[:, :unit_count].clip(0, 1)
        cost_rate = problem.holding_cost * (age >= free_periods) if age < problem.life - 1 else problem.waste_cost
        marginal_costs += cost_rate * problem.discount**age * unsold_probabilities
        # A finite run may end at any age, and then the unit pays no `waste_cost`.
        if age == problem.life - 1 or not config.is_infinite_horizon:
            savings = problem.shortage_cost * (1 - unsold_probabilities)
            is_profitable = marginal_costs + 1e-12 * problem.shortage_cost < savings
            profitable_count = max(profitable_count, int(is_profitable.sum(1).max()))
    return min(profitable_count, int(problem.max_order or unit_count))


def _estimate_bytes_for_bound(
    problem: PerishableDynamics, pmfs: np.ndarray, max_order: int, config: SolverConfig
) -> int:
    """Return the peak memory of a solve with orders up to `max_order`, or raise a `ParameterError` if too large."""
    phase_count, demand_count = pmfs.shape
    radix = get_radix(problem, max_order)
    component_count = problem.life + problem.lead_time - 1
    order_count = min(radix, max_order + 1)
    state_count = radix**component_count
    stock_count = radix**problem.life
    phase_hint = format_phase_hint(phase_count)
    hint = phase_hint + "; reduce life or lead_time" + ", or omit max_order" * bool(problem.max_order)
    validate_state_count(phase_count * state_count, order_count, hint)
    validate_state_count(phase_count * stock_count, 1, hint)
    outcome_count = min((problem.life - 1) * (radix - 1) + 1, demand_count)
    oldest_count = radix if problem.issue == "fifo" else 1
    product_count = phase_count * max(state_count * order_count, stock_count) // radix * oldest_count * outcome_count
    message = f"a sweep of the optimum needs {product_count:,} products, and the limit is {MAX_SWEEP_PRODUCTS:,}"
    require(product_count <= MAX_SWEEP_PRODUCTS, "demand", f"{message}{phase_hint}; count demand in larger units")

    younger_count = stock_count // radix  # the number of values of y
    column_count = radix ** (problem.lead_time - 1) * order_count if problem.lead_time else 1
    block_width = column_count * max(outcome_count, oldest_count)
    block_count = min(younger_count, 1 + younger_count * block_width // BLOCK_ELEMENTS)
    block_length = min(younger_count, 2 + BLOCK_ELEMENTS // (column_count * oldest_count))
    block_elements = block_length * (3 * block_width + 4 * problem.life * outcome_count)
    probability_count = phase_count * (min(block_count, outcome_count) + 3) * outcome_count * oldest_count
    float_count = (
        9 * max(state_count, stock_count) + 2 * problem.life * younger_count + block_elements + probability_count
    )
    float_count += (phase_count - 1) * (2 * stock_count + 8 * problem.life * demand_count)
    successor_bytes = 4 * younger_count * outcome_count + 512 * block_count
    transition_count = (
        min(phase_count * state_count * demand_count, MAX_TRANSITIONS) if config.criterion == "discounted" else 0
    )
    transition_bytes = 32 if phase_count == 1 else 40
    chain_bytes = transition_bytes * transition_count + 48 * (component_count + 1) * min(
        transition_count, BLOCK_ELEMENTS + demand_count
    )
    decision_bytes = estimate_decision_bytes(
        state_count, order_count, _CONVERGENCE_MULTIPLE * component_count, config, phase_count
    )
    return max(8 * float_count + successor_bytes, chain_bytes) + decision_bytes
