"""The optimal policy with two suppliers, whose state is the entire pipeline (Whittemore and Saunders).

With z the net stock after this period's regular delivery, y that stock after expediting, and q1 the next delivery,

    V(z, q1, ..., q[L-1]) = min over y >= z of c (y - z) + G(y) + min over r of E V(y - demand + q1, q2, ..., r).

The two minima are computed in sequence, not over pairs. Arrays hold the state in reverse, with z on the last axis.

An `expedite_lead_time` Le leaves the same recursion, with L - Le in place of L. Then z includes the deliveries of the
next Le periods, and G(y) is the cost of the stock Le periods later, so a run of T periods has T - Le decisions.
With periodic demand, G and the expectation are those of the period's phase.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import require
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import State
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.dual_sourcing.dynamics import DualSourcingDynamics, compute_expedited_position
from jaxinv.inventory.solvers.iteration import (
    IterationResult,
    SolverConfig,
    SolverResult,
    SweepResult,
    compute_suffix_minimum,
    is_in_warmup,
    run_periodic_iteration,
)
from jaxinv.inventory.solvers.limits import (
    estimate_decision_bytes,
    format_phase_hint,
    validate_positive_costs,
    validate_state_count,
)
from jaxinv.inventory.solvers.phase_rows import create_phase_rows
from jaxinv.inventory.solvers.pmf import (
    compute_expected_leftover,
    compute_expected_stock_cost,
    compute_phase_pmfs,
    compute_pmf_mean,
    compute_window_pmfs,
    convolve,
    find_phase_quantiles,
    validate_integer_demand,
)
from jaxinv.inventory.solvers.policy import InventorySolver
from jaxinv.inventory.solvers.tables import DecisionTable, create_array_interner, encode_quantities
from jaxinv.inventory.solvers.widening import OrderBoundSchedule, solve_with_widening

_CONVERGENCE_LEAD_TIMES = 16  # about how many lead times before the end the decisions stop changing
_TAIL_PROBABILITY = 1e-9  # of a stock below the grid, or of a demand above the largest order
# Relative. The compared values include the expediting cost of all their stock, which may far exceed a period's cost.
_TIE_TOLERANCE = 1e-13
# The warm-up's iteration stops once the values agree within the tolerance, which must not skip a scored stock cost.
_MAX_WARMUP_TOLERANCE = 1e-6

_OrderPair = tuple[np.ndarray, np.ndarray]  # the regular and the expedited order in each state


@serializable("dual_sourcing.solver.grid", lowest_stock="lowest", stock_count="stocks", order_count="orders")
class DualSourcingGrid(NamedTuple):
    """The values of the net stock z, and of the regular order r."""

    lowest_stock: int
    stock_count: int
    order_count: int

    def extend_orders(self, extra_units: int) -> "DualSourcingGrid":
        """Return the grid for regular orders that are larger by `extra_units`."""
        return DualSourcingGrid(self.lowest_stock, self.stock_count + extra_units, self.order_count + extra_units)


@serializable("dual_sourcing.solver.orders", expedites_backlog="expedites")
class DualSourcingDecisions(NamedTuple):
    """The optimal regular and expedited orders."""

    regular: DecisionTable
    expedited: DecisionTable
    grid: DualSourcingGrid
    expedites_backlog: float  # 1 if backlog below the grid is expedited, and else 0

    def select_order(self, problem: DualSourcingDynamics, state: State, remaining_periods: Array) -> Array:
        """Return both orders. Backlog below the grid is added to the cheaper one. Above the grid, both are 0."""
        lowest_stock, stock_count, order_count = self.grid
        expedite_lead_time = problem.expedite_lead_time
        pipeline_index = encode_quantities(state.seen.pipeline[:expedite_lead_time:-1], order_count)
        stock_index = compute_expedited_position(state.seen, expedite_lead_time) - lowest_stock
        state_index = pipeline_index * stock_count + stock_index.clip(0, stock_count - 1).astype("int32")
        excess_backlog = jnp.maximum(-stock_index, 0)
        later_decisions = remaining_periods - expedite_lead_time
        is_warmup = is_in_warmup(later_decisions, self.expedited.warmup_rows)
        expedited_fraction = jnp.where(is_warmup, 1, self.expedites_backlog)
        indices = later_decisions, state_index, get_observed_phase(problem.observe(state))
        regular = self.regular.get_decision(*indices) + excess_backlog * (1 - expedited_fraction)
        expedited = self.expedited.get_decision(*indices) + excess_backlog * expedited_fraction
        return jnp.stack([regular, expedited]) * ((stock_index < stock_count) & (later_decisions >= 0))


@serializable("dual_sourcing.solver")
class DualSourcingSolver(InventorySolver[DualSourcingDynamics]):
    """The optimal policy of `dual_sourcing`."""

    fits = DualSourcingDynamics

    @override
    def validate_problem(self, problem: DualSourcingDynamics) -> None:
        validate_integer_demand(problem)
        validate_positive_costs(problem.holding_cost, problem.shortage_cost)

    @override
    def estimate_peak_bytes(self, problem: DualSourcingDynamics, config: SolverConfig) -> int:
        _validate_horizon(problem, config)
        pmfs = compute_phase_pmfs(problem.demand)
        return _create_bound_schedule(problem, pmfs, config, _create_base_grid(problem, pmfs)).find_widest_bound()[1]

    @override
    def solve(self, problem: DualSourcingDynamics, config: SolverConfig) -> SolverResult:
        """Start from a small bound on the regular order, and widen it while the policy reaches it."""
        _validate_horizon(problem, config)
        if problem.expedite_lead_time and config.warmup:
            config = config._replace(tolerance=min(config.tolerance, _MAX_WARMUP_TOLERANCE))
        pmfs = compute_phase_pmfs(problem.demand)
        base_grid = _create_base_grid(problem, pmfs)
        schedule = _create_bound_schedule(problem, pmfs, config, base_grid)
        result, max_order = solve_with_widening(
            lambda bound: _solve_on_grid(problem, pmfs, config, base_grid.extend_orders(bound)),
            lambda result, bound: _find_largest_regular_order(result) >= bound,
            schedule.find_next_bound,
            schedule.initial_bound,
        )
        schedule.validate_slack(_find_largest_regular_order(result), max_order)
        phase_rows = create_phase_rows(result, config, config.periods - problem.expedite_lead_time, len(pmfs))
        regular, expedited = (
            DecisionTable.from_decisions(rows, result.warmup_rows, phase_rows)
            for rows in zip(*result.decisions, strict=True)
        )
        grid = base_grid.extend_orders(max_order)
        value = result.value.add_constant(_compute_unavoidable_cost(problem, pmfs, config))
        return SolverResult(value, DualSourcingDecisions(regular, expedited, grid, 1.0 * problem.is_worth_expediting))


def _validate_horizon(problem: DualSourcingDynamics, config: SolverConfig) -> None:
    message = (
        "must exceed expedite_lead_time, or no order arrives and every policy that does not expedite is optimal; "
        f"got periods={config.periods}, expedite_lead_time={problem.expedite_lead_time}"
    )
    require(config.is_infinite_horizon or config.periods > problem.expedite_lead_time, "periods", message)


def _compute_stock_costs(problem: DualSourcingDynamics, pmf: np.ndarray, stocks: np.ndarray) -> np.ndarray:
    """Return the expected holding and shortage cost of each of `stocks`, after a demand with the distribution `pmf`."""
    return compute_expected_stock_cost(pmf, stocks, problem.holding_cost, problem.shortage_cost)


def _compute_unavoidable_cost(problem: DualSourcingDynamics, pmfs: np.ndarray, config: SolverConfig) -> float:
    """Return the cost of the scored periods before the first expedited order arrives, per scored period."""
    if config.is_infinite_horizon or config.warmup >= problem.expedite_lead_time:
        return 0.0
    stock = np.array(int(problem.initial_stock))
    total_pmfs = itertools.accumulate(pmfs[np.arange(problem.expedite_lead_time) % len(pmfs)], convolve)
    scored_pmfs = itertools.islice(total_pmfs, config.warmup, None)
    return sum(float(_compute_stock_costs(problem, pmf, stock)) for pmf in scored_pmfs) / config.scored_periods


def _find_largest_regular_order(result: IterationResult[_OrderPair]) -> int:
    return max(regular.max() for regular, _ in result.decisions)


def _create_bound_schedule(
    problem: DualSourcingDynamics, pmfs: np.ndarray, config: SolverConfig, base_grid: DualSourcingGrid
) -> OrderBoundSchedule:
    """Return the bounds to try on the regular order.

    In the long run no order exceeds the largest demand plus the rise in the level without expediting, and initially
    none exceeds the order without expediting. If all backlog is expedited, a unit above Morton's bound is held too
    often to save its expediting cost.
    """
    levels = _compute_regular_levels(problem, pmfs)
    level_rises = np.diff(levels, append=levels[0]).clip(0)
    ceiling = int(max(level_rises + find_phase_quantiles(pmfs, 1 - _TAIL_PROBABILITY))) + 1
    if not config.is_infinite_horizon:
        ceiling = max(ceiling, max(levels) - int(min(problem.initial_stock, 0)))
    initial_bound = ceiling
    if problem.expedite_cost < problem.shortage_cost:
        critical_ratio = problem.expedite_cost / (problem.expedite_cost + problem.holding_cost)
        initial_bound = min(max(find_phase_quantiles(pmfs, critical_ratio)) + 2, ceiling)
    return OrderBoundSchedule(
        initial_bound, ceiling, lambda bound: _estimate_grid_bytes(problem, base_grid.extend_orders(bound), config)
    )


def _compute_regular_levels(problem: DualSourcingDynamics, pmfs: np.ndarray) -> list[int]:
    """Return each phase's myopic base-stock level without expediting, which is an upper bound on the optimal one."""
    return find_phase_quantiles(compute_window_pmfs(pmfs, problem.lead_time + 1), 1 - problem.holding_share)


def _create_base_grid(problem: DualSourcingDynamics, pmfs: np.ndarray) -> DualSourcingGrid:
    """Return the grid for regular orders of 0. It starts at 0 if expediting is cheaper than one period of backlog."""
    lowest_stock = 0
    if problem.expedite_cost >= problem.shortage_cost:
        window_pmfs = compute_window_pmfs(pmfs, problem.lead_time_difference + 1)
        lowest_stock = int(min(problem.initial_stock, 0)) - max(
            find_phase_quantiles(window_pmfs, 1 - _TAIL_PROBABILITY)
        )
    one_period_levels = find_phase_quantiles(pmfs, 1 - problem.holding_share)
    highest_stock = max(*_compute_regular_levels(problem, pmfs), *one_period_levels, int(problem.initial_stock))
    return DualSourcingGrid(lowest_stock, highest_stock - lowest_stock + 1, 1)


def _estimate_grid_bytes(problem: DualSourcingDynamics, grid: DualSourcingGrid, config: SolverConfig) -> int:
    _, stock_count, order_count = grid
    phase_count = problem.phase_count
    state_count = stock_count * order_count ** (problem.lead_time_difference - 1)
    validate_state_count(phase_count * state_count, stock_count, format_phase_hint(phase_count))
    validate_state_count(phase_count * stock_count**2, hint=format_phase_hint(phase_count))
    convergence_periods = _CONVERGENCE_LEAD_TIMES * problem.lead_time
    decision_bytes = estimate_decision_bytes(state_count, stock_count, convergence_periods, config, phase_count)
    float_count = 14 * state_count + (3 + phase_count) * stock_count**2 + 4 * order_count * stock_count
    return 8 * float_count + 2 * decision_bytes


def _solve_on_grid(
    problem: DualSourcingDynamics, pmfs: np.ndarray, config: SolverConfig, grid: DualSourcingGrid
) -> IterationResult[_OrderPair]:
    lowest_stock, stock_count, order_count = grid
    indices = np.arange(stock_count)
    stocks = lowest_stock + indices
    dtype = np.min_scalar_type(stock_count)
    expedited_pmfs = compute_window_pmfs(pmfs, problem.expedite_lead_time + 1)
    stock_costs = [_compute_stock_costs(problem, pmf, stocks) for pmf in expedited_pmfs]
    step_count = config.periods - problem.expedite_lead_time
    expediting_costs = problem.expedite_cost * indices * problem.is_worth_expediting
    transitions = [_build_transitions(pmf, stock_count) for pmf in pmfs]
    backlog_below_grid = [compute_expected_leftover(pmf, indices) - indices + compute_pmf_mean(pmf) for pmf in pmfs]
    after_delivery = np.minimum(indices + np.arange(order_count)[:, None], stock_count - 1)  # [delivery, y]
    intern_array = create_array_interner()

    def sweep(values: np.ndarray, period: int) -> SweepResult[_OrderPair]:
        phase = period % len(pmfs)
        is_scored = period >= config.warmup
        is_arrival_scored = period + problem.expedite_lead_time >= config.warmup
        later_periods = problem.lead_time if config.is_infinite_horizon else step_count - 1 - period
        # Expediting is free in the warm-up, so there the values are constant below the grid.
        slope = 0.0 if period + 1 < config.warmup else _compute_backlog_slope(problem, later_periods)
        expected = values.reshape(-1, stock_count) @ transitions[phase] + slope * backlog_below_grid[phase]
        if problem.lead_time_difference == 1:  # the order is itself the next delivery
            order_values = expected[0, after_delivery]
            next_indices = indices[None]
        else:
            order_values = expected.reshape(order_count, -1, stock_count)
            next_indices = after_delivery
        min_order_values = order_values.min(0)
        period_costs = is_arrival_scored * stock_costs[phase] + is_scored * expediting_costs
        totals = min_order_values.take(next_indices, -1).reshape(values.shape) + period_costs
        min_totals = compute_suffix_minimum(totals) if problem.is_worth_expediting or not is_scored else totals

        def find_decisions() -> _OrderPair:
            is_optimal_stock = totals <= min_totals + _TIE_TOLERANCE * abs(min_totals)
            targets = compute_suffix_minimum(np.where(is_optimal_stock, indices, stock_count))
            is_optimal_order = order_values <= min_order_values + _TIE_TOLERANCE * abs(min_order_values)
            regular = is_optimal_order.argmax(0).astype(dtype).take(next_indices, -1)
            regular = np.take_along_axis(regular.reshape(values.shape), targets, -1)
            return intern_array(regular), intern_array((targets - indices).astype(dtype))

        return min_totals - is_scored * expediting_costs, find_decisions

    def get_initial_value(values: np.ndarray) -> float:
        index = int(problem.initial_stock) - lowest_stock
        slope = 0.0 if config.warmup else _compute_backlog_slope(problem, step_count)
        return values[0, max(index, 0)] + slope * max(-index, 0)

    shape = order_count ** (problem.lead_time_difference - 1), stock_count
    return run_periodic_iteration(sweep, shape, get_initial_value, step_count, config, len(pmfs))


def _build_transitions(pmf: np.ndarray, stock_count: int) -> np.ndarray:
    """Return the probabilities by [stock after demand, stock before]. The lowest stock includes those below it."""
    demands = np.arange(stock_count) - np.arange(stock_count)[:, None]
    transitions = np.where((demands >= 0) & (demands < len(pmf)), pmf.take(demands, mode="clip"), 0)
    transitions[0] += 1 - transitions.sum(0)
    return transitions


def _compute_backlog_slope(problem: DualSourcingDynamics, remaining_periods: int) -> float:
    """Return the marginal cost of a large backlog: a unit is expedited, or waits for a regular order or the end."""
    return min(problem.expedite_cost, problem.shortage_cost * min(problem.lead_time_difference, remaining_periods))
