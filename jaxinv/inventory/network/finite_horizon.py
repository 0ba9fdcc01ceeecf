"""The optimum of a serial network over a finite run (Clark and Scarf 1960). See `echelon_recursion` for the long run.

In period t a node raises its echelon position from x to y, and at most to its supplier's echelon stock A. If U is the
convex cost of y, the minimum over [x, A] is the rising part of U at x, plus its falling part at A. The first is the
node's own value V, and the second is charged to the supplier, so the nodes are solved one at a time:

    U_t(y) = E C_{t+L}(y - demand until then) + (transit cost - supplier's holding cost) y + E V_{t+1}(y - demand).

C is a store's cost of its closing stock, or a supplier's holding cost plus its customer's falling part. Only the
costs of scored periods count. Functions are stored as slopes on one grid, and their constants are summed separately.
Demand may be periodic. The long-run optimum is then the cycle of levels to which the recursion converges.
"""

from collections import deque
from math import ceil, floor
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core import interrupts, require
from jaxinv.core.arrays import ceil_div, round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import State
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.network import echelon_recursion
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.tree import EXTERNAL_SUPPLIER
from jaxinv.inventory.solvers.iteration import (
    MAX_SWEEPS,
    IterationResult,
    OptimalCost,
    SolverConfig,
    WarmupRows,
    find_row,
)
from jaxinv.inventory.solvers.limits import find_support
from jaxinv.inventory.solvers.phase_rows import PhaseRows, create_phase_rows
from jaxinv.inventory.solvers.pmf import OffsetPmf, convolve, sum_independent_variables

_NO_ORDER = -1e30  # a level that no position is below
_SLOPE_TOLERANCE = 1e-13  # of slopes, relative to the largest
_MAX_DIRECT_LENGTH = 256  # of a distribution, above which an FFT convolves faster


@serializable("network.solver.period_levels")
class PeriodLevels(NamedTuple):
    """Each node's echelon level in each period."""

    table: Array | np.ndarray  # [row, node]
    warmup_rows: WarmupRows | None
    phase_rows: PhaseRows | None = None

    def select_order(self, problem: NetworkDynamics, state: State, remaining_periods: Array) -> Array:
        """Return each node's order up to its level for this period."""
        if self.phase_rows is not None:
            phase = get_observed_phase(problem.observe(state))
            remaining_periods = self.phase_rows.find_equivalent_period(remaining_periods, phase, self.warmup_rows)
        levels = jnp.asarray(self.table)[find_row(remaining_periods, len(self.table), self.warmup_rows)]
        return jnp.maximum(levels - problem.problem_info.compute_echelon_position(state.seen), 0)


class EchelonGrid(NamedTuple):
    """Echelon quantities, in steps. Below the grid all functions are linear, and no position is above it."""

    step: float
    lowest: int
    length: int  # the number of slopes


def create_grid(problem: NetworkDynamics, config: SolverConfig, resolution: float) -> EchelonGrid:
    """Return a grid for the demand of the total lead time, and of the periods that are shipped in the warm-up."""
    tree = problem.tree
    step = echelon_recursion.choose_step(problem, resolution)
    holding_costs, _, transit_costs = problem.cost_rates
    saved_transit = transit_costs @ np.maximum(tree.lead_times, 1) * (config.warmup > 0)
    periods_ahead = min(config.scored_periods, saved_transit / holding_costs[np.array(tree.holds_stock)].min())
    periods = problem.problem_info.lead_time + 1 + ceil(periods_ahead)
    periods = periods if config.is_infinite_horizon else min(config.periods, periods)
    lowest = 0.0
    highest = tree.sum_over_subtree(np.maximum(problem.initial_stock, 0)).max()
    for models in echelon_recursion.list_store_phases(problem).values():
        mean, std = np.max([model.moments() for model in models], 0)
        lows, highs = zip(*map(find_support, models), strict=True)
        lowest = min(lowest, min(lows) * (problem.problem_info.lead_time + 1))
        highest = max(highest, (periods - 1) * mean + 8 * std * np.sqrt(periods - 1) + max(highs))
    first = floor(lowest / step) - 2
    return EchelonGrid(step, first, ceil((highest - lowest) / step) + 2 - first)


class _SerialStage:
    """One node's functions, which `step_back` moves from a period to the one before it."""

    def __init__(
        self,
        problem: NetworkDynamics,
        config: SolverConfig,
        grid: EchelonGrid,
        node: int,
        demands: list[OffsetPmf],
        initial_stock: float,
    ):
        """`demands` are those of the node's store by phase, and `initial_stock` its echelon stock, both in steps."""
        tree = problem.tree
        supplier = tree.suppliers[node]
        self.config = config
        self.grid = grid
        self.demands = demands
        self.initial_stock = initial_stock
        self.lead_time = tree.lead_times[node]
        self.is_store = bool(tree.is_store[node])
        self.is_root = supplier == EXTERNAL_SUPPLIER
        self.has_cross_dock_supplier = not self.is_root and not tree.holds_stock[supplier]
        covered_periods = self.lead_time + self.is_store
        self.lead_demands = [_sum_demands(demands, phase, covered_periods) for phase in range(len(demands))]
        self.supplier_holding = 0.0 if self.is_root else grid.step * problem.cost_rates.holding[supplier]
        self.transit_cost = grid.step * problem.cost_rates.transit[node]
        self.value_slopes = np.zeros(grid.length)
        self.closing_slopes = deque[np.ndarray](maxlen=self.lead_time + 1)  # of this period, and the L after it
        self.later_slopes = deque[tuple[np.ndarray, np.ndarray]](maxlen=len(demands))  # of C and V, for one cycle
        self.max_slope_change = np.inf  # between the last step and the same phase a cycle later

    def step_back(
        self, period: int, closing_slopes: np.ndarray, tie_tolerance: float
    ) -> tuple[float, float, np.ndarray]:
        """Solve one period, given the slopes of its C, and the tolerance below which a slope counts as 0.

        Returns:
            The echelon level in steps, the constant that the period adds to the cost, and the slopes of the
            supplier's C.
        """
        config = self.config
        phase = period % len(self.demands)
        self.closing_slopes.appendleft(closing_slopes)
        constant = 0.0
        if period < self.lead_time:
            constant += self.evaluate_initial(closing_slopes, _sum_demands(self.demands, 0, period + self.is_store))
        slopes, shift = _compute_expected_slopes(self.value_slopes, self.demands[phase])
        constant += shift
        if period + self.lead_time < config.periods:
            arrival_slopes, shift = _compute_expected_slopes(self.closing_slopes[-1], self.lead_demands[phase])
            slopes += arrival_slopes
            constant += shift
        transit_periods = min(period + max(self.lead_time, 1), config.periods) - max(period, config.warmup)
        transit = self.transit_cost * max(transit_periods, 0)
        supplier_holding = self.supplier_holding * (period >= config.warmup)
        slopes += transit - supplier_holding

        is_rising = slopes >= -tie_tolerance
        index = int(is_rising.argmax()) if is_rising.any() and not self.has_cross_dock_supplier else len(slopes)
        falling_slopes = np.where(np.arange(len(slopes)) < index, slopes, 0)
        self.value_slopes = slopes - falling_slopes - transit
        if len(self.later_slopes) == len(self.demands):
            later_closing, later_value = self.later_slopes[0]
            changes = closing_slopes - later_closing, self.value_slopes - later_value
            self.max_slope_change = max(abs(change).max() for change in changes)
        self.later_slopes.append((closing_slopes, self.value_slopes))
        if self.is_root:
            constant += falling_slopes.sum()
        return self.grid.lowest + index if index else -np.inf, constant, falling_slopes + supplier_holding

    def evaluate_initial(self, slopes: np.ndarray, demand: OffsetPmf) -> float:
        """Return E f(initial echelon stock - demand), where f is 0 at the lowest grid point."""
        points = self.initial_stock - demand.lowest - np.arange(len(demand.probabilities)) - self.grid.lowest
        values = np.interp(points, np.arange(len(slopes) + 1), np.append(0, slopes.cumsum()))
        return demand.probabilities @ (values + slopes[0] * np.minimum(points, 0))


def _sum_demands(demands: list[OffsetPmf], first_phase: int, period_count: int) -> OffsetPmf:
    """Return the distribution of the demand of `period_count` periods from `first_phase` on."""
    if len(demands) == 1 or not period_count:
        return demands[0].sum_over_periods(period_count)
    return sum_independent_variables([demands[(first_phase + delay) % len(demands)] for delay in range(period_count)])


def _compute_expected_slopes(slopes: np.ndarray, demand: OffsetPmf) -> tuple[np.ndarray, float]:
    """Return the slopes of y -> E f(y - demand), and its value at the lowest grid point, where f is 0."""
    probabilities = demand.probabilities / demand.probabilities.sum()
    outcome_count = len(probabilities)
    indices = np.arange(1 - outcome_count, len(slopes)) - demand.lowest
    shifted = slopes.take(indices, mode="clip")
    if outcome_count <= _MAX_DIRECT_LENGTH:
        expected = np.convolve(shifted, probabilities, "valid")
    else:
        expected = convolve(shifted, probabilities)[outcome_count - 1 : len(shifted)]
    return expected, -slopes[0] * (demand.lowest + probabilities @ np.arange(outcome_count))


def solve_on_grid(
    problem: NetworkDynamics, config: SolverConfig, grid: EchelonGrid
) -> tuple[OptimalCost, PeriodLevels]:
    """Return the optimal cost and levels of a run or, for an infinite horizon, those of a cycle far from its end."""
    phase_count = problem.phase_count
    if config.is_infinite_horizon:
        periods = phase_count * ceil_div(MAX_SWEEPS, phase_count)
        run, cycle_cost = _run_induction(problem, config._replace(periods=periods, criterion="finite"), grid)
        message = f'the long-run optimum did not converge in {periods:,} periods; use criterion = "finite"'
        require(len(run.decisions) < periods, "criterion", message)
        stop = len(run.decisions) // phase_count * phase_count
        cost = cycle_cost / phase_count
        result = IterationResult(OptimalCost(cost, cost, cost), run.decisions[stop - phase_count : stop], None)
    else:
        result, _ = _run_induction(problem, config, grid)
    padding = round_up_to_power_of_two(len(result.decisions)) - len(result.decisions)
    table = np.pad(np.maximum(result.decisions, _NO_ORDER), ((0, padding), (0, 0)), "edge")
    phase_rows = create_phase_rows(result, config, config.periods, phase_count)
    return result.value, PeriodLevels(table, result.warmup_rows, phase_rows)


def _run_induction(
    problem: NetworkDynamics, config: SolverConfig, grid: EchelonGrid
) -> tuple[IterationResult[np.ndarray], float]:
    """Solve the periods backwards until the slopes converge. Also return the cost of a converged scored cycle."""
    phase_count = problem.phase_count
    tree = problem.tree
    holding_costs, shortage_costs, _ = problem.cost_rates
    # With integer orders, the fraction of a node's initial stock never moves.
    fractions = problem.initial_stock % 1 * (problem.orders == "whole")
    initial_stocks = tree.sum_over_subtree(problem.initial_stock - fractions) / grid.step
    demands = echelon_recursion.compute_store_demands(problem, grid.step)
    period_cost = holding_costs @ (fractions * ~tree.is_store)  # the constants of all C in a scored period
    store_slopes = {}
    for store in demands:
        stocks = grid.step * (grid.lowest + np.arange(grid.length + 1)) + fractions[store]
        held = np.diff(np.maximum(stocks, 0))
        store_slopes[store] = holding_costs[store] * held - shortage_costs[store] * (grid.step - held)
        period_cost -= shortage_costs[store] * stocks[0]
    stages = {}
    for node in np.argsort(-tree.depths, kind="stable").tolist():
        stages[node] = _SerialStage(problem, config, grid, node, demands[node], initial_stocks[node])
        demands[tree.suppliers[node]] = demands[node]

    tie_tolerance = _SLOPE_TOLERANCE * grid.step * (shortage_costs.max() + holding_costs.max())
    tolerance = max(
        tie_tolerance, 1e-3 * config.tolerance * grid.step * holding_costs[np.array(tree.holds_stock)].min()
    )
    longest_lead_time = max(tree.lead_times)
    total = config.scored_periods * period_cost
    rows: dict[bool, list[np.ndarray]] = {}
    increases = deque[float](maxlen=phase_count)  # of the total, in the latest cycle
    cycle_cost = np.nan
    for is_scored, first, stop in (True, config.warmup, config.periods), (False, 0, config.warmup):
        rows[is_scored] = []
        unchanged_periods = 0
        has_converged = False
        period = stop - 1
        while period >= first:
            interrupts.check()
            closing_slopes = {store: is_scored * slopes for store, slopes in store_slopes.items()}
            levels = np.zeros(tree.node_count)
            increase = 0.0
            for node, stage in stages.items():
                levels[node], constant, closing_slopes[tree.suppliers[node]] = stage.step_back(
                    period, closing_slopes[node], tie_tolerance
                )
                increase += constant
            total += increase
            increases.append(increase)
            if not has_converged:
                rows[is_scored].append(levels)
            is_unchanged = max(stage.max_slope_change for stage in stages.values()) <= tolerance
            unchanged_periods = unchanged_periods + 1 if is_unchanged else 0
            # Earlier periods repeat this cycle, down to those in which the initial stock is charged.
            skipped_cycles = (period - max(first, longest_lead_time)) // phase_count
            if unchanged_periods > longest_lead_time + phase_count and skipped_cycles > 0:
                has_converged = True
                cycle_cost = sum(increases) + phase_count * period_cost if is_scored else cycle_cost
                total += skipped_cycles * sum(increases)
                period -= skipped_cycles * phase_count
            period -= 1
    no_demand = OffsetPmf(0, np.ones(1))
    total += sum(stage.evaluate_initial(stage.value_slopes, no_demand) for stage in stages.values())

    table = grid.step * np.array(rows[True] + rows[False]) + tree.sum_over_subtree(fractions)
    warmup_rows = WarmupRows(len(rows[True]), config.scored_periods, len(rows[False])) if config.warmup else None
    cost = total / config.scored_periods
    return IterationResult(OptimalCost(cost, cost, cost), list(table), warmup_rows), cycle_cost
