"""The optimal policy under backlog: an (s,S) rule for each period and demand state (Scarf; Sethi and Cheng).

An order first affects the stock L periods later, so the position after ordering, y, is charged G(y, z): the expected
holding and shortage cost of that later period, given the demand state z. Then

    U(y, z) = G(y, z) + E V(y - demand, z'),    V(x, z) = min(U(x, z), K + min over y > x of U(y, z)).

An order in the warm-up pays no K, and is charged G only if it arrives after the warm-up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

from jaxinv.core import require
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import State
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.lot_sizing import economic_order_quantity
from jaxinv.inventory.single_item.demand_chains import DemandChain
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.solvers.iteration import (
    MAX_SWEEPS,
    OptimalCost,
    SolverConfig,
    SweepResult,
    WarmupRows,
    compute_suffix_minimum,
    find_row,
    is_in_warmup,
    run_value_iteration,
)

MAX_GRID_STATES = 2 * 10**7
_CONVERGENCE_SWEEPS = 2000  # after which the values of dependent demand have converged
_MIN_TOP_UP_COUNT = 4  # so that problems share a compilation
_MAX_LOT_MULTIPLE = 2  # no order reaches this multiple of the economic order quantity for the largest demand


@serializable("inventory.solver.levels")
class BacklogDecisions(NamedTuple):
    """The optimal levels (s, S), by period and demand state."""

    table: Array | np.ndarray  # [row, previous demand, variance, (s, S)]
    demand_knots: np.ndarray
    variance_knots: np.ndarray
    warmup_rows: WarmupRows | None = None
    top_ups: Array | np.ndarray | None = None  # [previous demand, variance, interval, (low, high)]; see `_find_top_ups`

    def select_order(self, problem: SingleItemDynamics, state: State, remaining_periods: Array) -> Array:
        """Return the optimal order. It is 0 in the last L periods, when an order can no longer arrive."""
        periods_after_arrival = remaining_periods - problem.lead_time
        position = state.seen.position
        row = find_row(periods_after_arrival, len(self.table), self.warmup_rows)
        coordinates = [jnp.zeros(()), jnp.zeros(())]
        if isinstance(problem.demand, ArGarch):
            demand_state = state.seen.previous_demand, problem.demand.compute_next_variance(state.latent)
            axes = self.demand_knots, self.variance_knots
            coordinates = [
                jnp.interp(value, knots, jnp.arange(len(knots)))
                for value, knots in zip(demand_state, axes, strict=True)
            ]
            reorder_point, order_up_to = (
                map_coordinates(self.table[..., index], [row, *coordinates], 1, "nearest") for index in (0, 1)
            )
        else:
            reorder_point, order_up_to = self.table[row, 0, 0]
        order = jnp.where(position <= reorder_point, order_up_to - position, 0)
        if self.top_ups is not None and self.warmup_rows is not None:
            low, high = self.top_ups[tuple(jnp.round(value).astype("int32") for value in coordinates)].T
            is_last_warmup = is_in_warmup(periods_after_arrival, self.warmup_rows) & (row == self.warmup_rows.first_row)
            order = jnp.maximum(order, jnp.where(is_last_warmup & (position > low), high - position, 0).max())
        return jnp.where(periods_after_arrival >= 0, order, 0)


def _covers_warmup_demand(problem: SingleItemDynamics, config: SolverConfig) -> bool:
    """Return whether the last free order must also cover a warm-up demand, which raises it above the later levels."""
    return config.warmup > 0 and problem.lead_time == 0 and problem.setup_cost > 0


def find_position_range(problem: SingleItemDynamics, max_demand: float, config: SolverConfig) -> tuple[float, float]:
    """Return the lowest and the highest position that the grid needs, if no demand exceeds `max_demand`.

    Below -K/b, one period's backlog costs more than an order. A position exceeds the largest lead-time demand by at
    most K/h (Veinott). Neither end is further out than the total demand of a run.
    """
    run_demand = np.inf if config.is_infinite_horizon else config.periods * max_demand
    lowest = max(-problem.setup_cost / problem.shortage_cost, min(problem.initial_stock, 0) - run_demand)
    lot_size = float(economic_order_quantity(problem.setup_cost, problem.holding_cost, max_demand))
    lot_bound = _MAX_LOT_MULTIPLE * (lot_size + max_demand)
    max_lot_size = min(problem.setup_cost / problem.holding_cost, lot_bound, run_demand)
    covered_periods = problem.lead_time + 1 + _covers_warmup_demand(problem, config)
    return lowest, max(covered_periods * max_demand + max_lot_size, problem.initial_stock)


def estimate_peak_bytes(
    problem: SingleItemDynamics, chain_states: int, step: int, max_demand: float, config: SolverConfig
) -> int:
    """Return the peak memory of `solve_backlog` on a chain with `chain_states` states, excluding the chain.

    Raises:
        ParameterError: If the grid exceeds `MAX_GRID_STATES`.
    """
    lowest, highest = find_position_range(problem, max_demand, config)
    grid_states = int(chain_states * (highest - lowest) / step)
    message = f"the grid has {grid_states:,} states, and the limit is {MAX_GRID_STATES:,}"
    require(grid_states <= MAX_GRID_STATES, "resolution", message)
    value_count = grid_states + 8 * chain_states
    max_sweeps = _CONVERGENCE_SWEEPS if chain_states > 1 else 2 * MAX_SWEEPS
    row_count = 1 if config.is_infinite_horizon else min(config.periods, max_sweeps)
    # Each of the table's three axes may be padded to twice its length.
    padded_size = round_up_to_power_of_two(row_count) * (4 * chain_states if chain_states > 1 else 1)
    level_bytes = row_count * (400 + 32 * chain_states) + 16 * padded_size
    return 8 * (10 * value_count + chain_states * int(max_demand / step)) + level_bytes


def solve_backlog(
    problem: SingleItemDynamics, chain: DemandChain, config: SolverConfig
) -> tuple[OptimalCost, BacklogDecisions]:
    """Return the optimal cost and levels, for demand that follows `chain`."""
    setup_cost = problem.setup_cost
    step = chain.step
    step_count = max(0, config.periods - problem.lead_time)
    lowest, highest = find_position_range(problem, step * chain.demand_steps[-1], config)
    # Orders and demands are integers, so every position has the fractional part of the initial stock.
    positions = step * np.arange(int(lowest / step) - 3, int(highest / step) + 3.0) + problem.initial_stock % 1

    def get_initial_value(values: np.ndarray, slope_below_grid: float = 0) -> float:
        distance_below_grid = max(0, positions[0] - problem.initial_stock)
        value = np.interp(problem.initial_stock, positions[: values.shape[1]], chain.initial_weights @ values)
        return value + slope_below_grid * distance_below_grid

    initial_cost = 0.0  # of the scored periods before any order can arrive
    for period, stock_costs in enumerate(_compute_stock_costs(problem, chain, positions)):
        if config.warmup <= period < min(problem.lead_time, config.periods):
            initial_cost += get_initial_value(stock_costs, problem.shortage_cost)

    # `stock_costs` is now G. Where it exceeds its minimum by K, it is better to defer part of the order (Veinott).
    last_column = np.flatnonzero((stock_costs <= stock_costs.min(1, keepdims=True) + setup_cost + 1e-9).any(0))[-1]
    last_column += chain.demand_steps[-1] * _covers_warmup_demand(problem, config)
    stock_costs = stock_costs[:, : max(last_column, np.searchsorted(positions, problem.initial_stock)) + 2]
    columns = np.arange(stock_costs.shape[1], dtype=np.int32)  # which compares faster than int64

    def sweep(values: np.ndarray) -> SweepResult[np.ndarray]:
        position_values = chain.compute_expected_values(values)
        position_values += stock_costs
        # U is K-convex (Scarf), so V is K + min U up to the reorder point, and U above it.
        best_indices = position_values.argmin(1)
        order_values = setup_cost + np.take_along_axis(position_values, best_indices[:, None], 1)
        reorder_indices = (position_values <= order_values).argmax(1) - 1
        updated = np.where(columns <= reorder_indices[:, None].astype(columns.dtype), order_values, position_values)
        return updated, lambda: _extract_levels(position_values, setup_cost, positions, best_indices, reorder_indices)

    top_ups: list[np.ndarray] = []

    def sweep_warmup(values: np.ndarray, index: int) -> SweepResult[np.ndarray]:
        position_values = chain.compute_expected_values(values)
        is_arrival_scored = min(config.warmup, step_count) - 1 - index + problem.lead_time >= config.warmup
        if is_arrival_scored:
            position_values += stock_costs
        elif index or not setup_cost:  # the next period's order is free too
            return position_values, lambda: np.full((len(position_values), 2), positions[0] - step)
        best_indices = position_values.argmin(1)
        updated = compute_suffix_minimum(position_values)
        if setup_cost and not index:
            top_ups.append(_find_top_ups(position_values, updated, positions, best_indices))
        return updated, lambda: _extract_levels(position_values, 0.0, positions, best_indices, best_indices - 1)

    value, levels, warmup_rows = run_value_iteration(
        sweep, stock_costs.shape, get_initial_value, step_count, config, sweep_warmup
    )
    if not config.is_infinite_horizon:
        value = value.add_constant(initial_cost / config.scored_periods)
    occupancy = chain.compute_occupancy(10**12 if config.is_infinite_horizon else config.periods, config.warmup)
    decisions = BacklogDecisions(
        table=_pad_table(np.array(levels or [np.zeros((len(stock_costs), 2))]), chain),
        demand_knots=_extend_knots(chain.demand_knots),
        variance_knots=_extend_knots(chain.variance_knots),
        warmup_rows=warmup_rows,
        top_ups=np.moveaxis(_pad_table(top_ups[0], chain), 0, 2) if top_ups else None,
    )
    return value.add_constant(problem.unit_cost * (occupancy @ chain.mean_demands)), decisions


def _find_top_ups(
    position_values: np.ndarray, suffix_minimum: np.ndarray, positions: np.ndarray, best_indices: np.ndarray
) -> np.ndarray:
    """Return the intervals above S in which the last free order raises the position to the interval's upper end.

    U is only K-convex, so without the set-up cost it can pay to move to a local minimum above S.

    Args:
        position_values: U, by [state, position].
        suffix_minimum: The minimum of U from each position up.
        positions: The grid.
        best_indices: The index of each state's minimum of U.

    Returns:
        An array [interval, state, (low, high)], padded with empty intervals.
    """
    is_above_best = np.arange(position_values.shape[1]) > best_indices[:, None]
    can_improve = (position_values > suffix_minimum + 1e-11 * abs(suffix_minimum)) & is_above_best
    states, edges = np.nonzero(np.diff(can_improve, axis=1))
    states = states[::2]
    ranks = np.arange(len(states)) - np.searchsorted(states, states)
    intervals = np.zeros((max(_MIN_TOP_UP_COUNT, ranks.max(initial=0) + 1), len(position_values), 2))
    intervals[ranks, states, 0] = (positions[edges[::2]] + positions[edges[::2] + 1]) / 2
    intervals[ranks, states, 1] = positions[edges[1::2] + 1]
    return intervals


def _compute_stock_costs(
    problem: SingleItemDynamics, chain: DemandChain, positions: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the expected cost of the closing stock 0, 1, ..., L periods ahead, if nothing more arrives."""
    held = np.tile(np.maximum(positions, 0), (chain.state_count, 1))
    total_demand = np.zeros(chain.state_count)
    for _ in range(problem.lead_time + 1):
        held = chain.compute_expected_values(held)
        total_demand = chain.mean_demands + chain.apply_transition(total_demand)
        yield problem.holding_cost * held + problem.shortage_cost * (held - positions + total_demand[:, None])


def _extract_levels(
    position_values: np.ndarray,
    setup_cost: float,
    positions: np.ndarray,
    best_indices: np.ndarray,
    reorder_indices: np.ndarray,
) -> np.ndarray:
    """Return (s, S) for each state. On a grid with a step above 1, they are interpolated between its points.

    Args:
        position_values: U, by [state, position].
        setup_cost: K.
        positions: The grid.
        best_indices: The index of each state's minimum of U.
        reorder_indices: The index of each state's highest position that orders, or -1 if no reachable position does.
    """
    step = positions[1] - positions[0]
    assert (best_indices < position_values.shape[1] - 1).all(), "the optimal position is at the top of the grid"
    below_grid = positions[0] - step
    if step < 1.5:  # s is raised by 0.5, so that rounding errors cannot change the comparison with it
        reorder_point = np.where(reorder_indices < 0, below_grid, positions[reorder_indices] + 0.5)
        return np.stack([reorder_point, positions[best_indices]], 1)
    indices = np.stack([best_indices - 1, best_indices, best_indices + 1, reorder_indices, reorder_indices + 1])
    left, minimum, right, at_reorder, above_reorder = position_values[np.arange(len(position_values)), indices]
    order_up_to = positions[best_indices] + step * (left - right) / (2 * (left - 2 * minimum + right))
    crossing = positions[reorder_indices] + step * (at_reorder - minimum - setup_cost) / (at_reorder - above_reorder)
    reorder_point = np.where(reorder_indices < 0, below_grid, crossing) if setup_cost else order_up_to
    return np.stack([reorder_point, order_up_to], 1)


def _pad_table(table: np.ndarray, chain: DemandChain) -> np.ndarray:
    """Reshape [row, state, 2] to [row, previous demand, variance, 2], padded so that problems share a compilation."""
    table = table.reshape(-1, len(chain.variance_knots), len(chain.demand_knots), 2).swapaxes(1, 2)
    return np.pad(table, [(0, round_up_to_power_of_two(size) - size) for size in table.shape], "edge")


def _extend_knots(knots: np.ndarray) -> np.ndarray:
    return np.append(knots, knots[-1] * (2 + np.arange(round_up_to_power_of_two(len(knots)) - len(knots))))
