"""The optimal policy under lost sales, whose state is the entire pipeline (Zipkin).

With x the stock after this period's delivery, and q1 the next delivery,

    V(x, q1, ..., q[L-1]) = c(x) + min over a of K [a > 0] + E V((x - demand)+ + q1, q2, ..., a).

Arrays hold the state in reverse, [q[L-1], ..., q1, x], so that each order needs one matrix product.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core.registry import serializable
from jaxinv.errors import InputError
from jaxinv.inventory.base import State
from jaxinv.inventory.lot_sizing import economic_order_quantity
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.solvers.iteration import (
    IterationResult,
    SolverConfig,
    SolverResult,
    SweepResult,
    run_value_iteration,
)
from jaxinv.inventory.solvers.limits import estimate_decision_bytes, validate_state_count
from jaxinv.inventory.solvers.pmf import compute_pmf_mean, find_quantile
from jaxinv.inventory.solvers.tables import DecisionTable, create_array_interner, encode_quantities
from jaxinv.inventory.solvers.widening import solve_with_widening, widen_bound

LOT_ALLOWANCE = 1.5  # economic order quantities added to both bounds, which are proven only without a set-up cost
_CONVERGENCE_MULTIPLE = 16  # the decisions stop changing about this multiple of lead time + cycle before the end


@serializable("inventory.solver.orders", stock_count="stocks", order_count="orders", fraction_count="kinds")
class LostSalesDecisions(NamedTuple):
    """The optimal order, by the stock and the pipeline."""

    table: DecisionTable
    stock_count: int  # the number of integer parts of x
    order_count: int
    fraction_count: int  # the number of fractional parts of x: 0, and that of the initial stock if it has one

    def select_order(self, problem: SingleItemDynamics, state: State, remaining_periods: Array) -> Array:
        """Return the optimal order, or 0 above the table's highest position. Deliveries are clipped to the table."""
        _, stock, pipeline = state.seen
        pipeline_index = encode_quantities(pipeline[:0:-1], self.order_count)
        integer_stock = jnp.floor(stock) + sum(pipeline[:1])
        is_fractional = (stock % 1 > 0) & (self.fraction_count > 1)
        index = (pipeline_index * self.fraction_count + is_fractional) * self.stock_count + integer_stock.astype(
            "int32"
        )
        order = self.table.get_decision(remaining_periods, index)
        return jnp.where(state.seen.position < self.stock_count, order, 0)


class _LostSalesBounds(NamedTuple):
    """The largest position and order that the policy may use. The table has one more value of each, to test them."""

    max_position: int
    max_order: int

    @property
    def stock_count(self) -> int:
        return self.max_position + 2

    @property
    def order_count(self) -> int:
        return self.max_order + 2

    def widen(self) -> "_LostSalesBounds":
        return _LostSalesBounds(widen_bound(self.max_position), widen_bound(self.max_order))


def estimate_peak_bytes(problem: SingleItemDynamics, pmf: np.ndarray, config: SolverConfig) -> int:
    """Return the peak memory of `solve_lost_sales`, or raise a `ParameterError` if the problem is too large."""
    bounds = _compute_initial_bounds(problem, pmf, config)
    peak_bytes = _estimate_bytes_for_bounds(problem, config, bounds)
    if problem.setup_cost:  # only then may the bounds have to be widened
        with suppress(InputError):  # the solve would reject those bounds before it allocates
            peak_bytes = _estimate_bytes_for_bounds(problem, config, bounds.widen())
    return peak_bytes


def solve_lost_sales(problem: SingleItemDynamics, pmf: np.ndarray, config: SolverConfig) -> SolverResult:
    """Solve for the demand distribution `pmf` within Morton's bounds, widening them while the policy exceeds them."""

    def validate_and_solve(bounds: _LostSalesBounds) -> IterationResult[np.ndarray]:
        _estimate_bytes_for_bounds(problem, config, bounds)
        return _solve_on_grid(problem, pmf, config, bounds.stock_count, bounds.order_count)

    result, bounds = solve_with_widening(
        validate_and_solve,
        lambda result, bounds: _exceeds_bounds(problem, result.decisions, bounds),
        _LostSalesBounds.widen,
        _compute_initial_bounds(problem, pmf, config),
    )
    table = DecisionTable.from_decisions(result.decisions, result.warmup_rows)
    return SolverResult(
        result.value.add_constant(problem.unit_cost * problem.problem_info.demand_mean),
        LostSalesDecisions(table, bounds.stock_count, bounds.order_count, _count_fractions(problem)),
    )


def _compute_initial_bounds(problem: SingleItemDynamics, pmf: np.ndarray, config: SolverConfig) -> _LostSalesBounds:
    """Return Morton's bounds, or raise a `ParameterError` if their table is too large."""
    critical_ratio = 1 - problem.holding_share
    demand_mean = compute_pmf_mean(pmf)
    newsvendor_order = find_quantile(pmf, critical_ratio)
    lot_size = int(LOT_ALLOWANCE * economic_order_quantity(problem.setup_cost, problem.holding_cost, demand_mean))
    if not config.is_infinite_horizon:
        lot_size = min(lot_size, newsvendor_order + int(LOT_ALLOWANCE * config.periods * demand_mean))
    max_order = newsvendor_order + lot_size
    _count_states(problem, _LostSalesBounds(max_order, max_order))  # rejects a large table before the convolution
    max_position = find_quantile(reduce(np.convolve, [pmf] * (problem.lead_time + 1)), critical_ratio) + lot_size
    return _LostSalesBounds(max(max_position, int(np.ceil(problem.initial_stock))), max_order)


def _estimate_bytes_for_bounds(problem: SingleItemDynamics, config: SolverConfig, bounds: _LostSalesBounds) -> int:
    state_count = _count_states(problem, bounds)
    stock_count = _count_fractions(problem) * bounds.stock_count
    cycle_periods = problem.problem_info.cycle * LOT_ALLOWANCE * bool(problem.setup_cost)
    convergence_periods = _CONVERGENCE_MULTIPLE * (problem.lead_time + 1 + cycle_periods)
    decision_bytes = estimate_decision_bytes(state_count, bounds.order_count, convergence_periods, config)
    return 8 * (12 * state_count + stock_count**2 + 6 * stock_count * bounds.order_count) + decision_bytes


def _exceeds_bounds(problem: SingleItemDynamics, decisions: list[np.ndarray], bounds: _LostSalesBounds) -> bool:
    """Return whether any decision, in a state within `bounds`, exceeds the bound on the position or the order."""
    positions = np.arange(_count_fractions(problem) * bounds.stock_count) % bounds.stock_count
    for _ in range(problem.lead_time - 1):
        positions = np.add.outer(np.arange(bounds.order_count), positions).ravel()
    max_position, max_order = bounds
    order_limits = np.where(
        positions <= max_position, np.minimum(max_order, max_position - positions), bounds.order_count
    )
    distinct_rows = {id(row): row for row in decisions}
    return any((row > order_limits).any() for row in distinct_rows.values())


def _count_fractions(problem: SingleItemDynamics) -> int:
    """The fractional part of the initial stock persists until the first stock-out."""
    return 2 if problem.initial_stock % 1 else 1


def _count_states(problem: SingleItemDynamics, bounds: _LostSalesBounds) -> int:
    """Return the number of states, or raise a `ParameterError` if they or the transition matrix exceed the limit."""
    stock_count = _count_fractions(problem) * bounds.stock_count
    state_count = stock_count * bounds.order_count ** max(0, problem.lead_time - 1)
    validate_state_count(max(state_count, stock_count**2))
    return state_count


def _solve_on_grid(
    problem: SingleItemDynamics, pmf: np.ndarray, config: SolverConfig, stock_count: int, order_count: int
) -> IterationResult[np.ndarray]:
    lead_time = problem.lead_time
    indices = np.arange(_count_fractions(problem) * stock_count)
    has_fraction, integer_stocks = np.divmod(indices, stock_count)
    stocks = integer_stocks + has_fraction * (problem.initial_stock % 1)
    transitions = np.zeros((len(stocks), len(stocks)))  # [stock before demand, stock after]
    for index in indices:
        below_stock = pmf[: int(np.ceil(stocks[index]))]
        transitions[index, index - np.arange(len(below_stock))] = below_stock
        transitions[index, 0] = pmf[len(below_stock) :].sum()
    held = transitions @ stocks
    costs = problem.holding_cost * held + problem.shortage_penalty * (held - stocks + compute_pmf_mean(pmf))
    # [delivery, x]; only unreachable states are clipped
    after_delivery = has_fraction * stock_count + np.minimum(
        integer_stocks + np.arange(order_count)[:, None], stock_count - 1
    )
    shape = (order_count,) * max(0, lead_time - 1) + (len(stocks),)
    intern_array = create_array_interner()

    def compute_order_values(values: np.ndarray, is_scored: bool) -> Iterator[np.ndarray]:
        """Yield the values of all states for one order at a time, so that they stay in the CPU cache."""
        if lead_time == 0:
            totals = iter((is_scored * costs + transitions @ values)[after_delivery])
        elif lead_time == 1:  # the order is itself the next delivery
            totals = iter(values[after_delivery] @ transitions.T)
        else:
            totals = (
                (next_values.take(after_delivery, -1).reshape(-1, len(stocks)) @ transitions.T).reshape(shape)
                for next_values in values
            )
        yield next(totals)
        yield from (total + problem.setup_cost for total in totals) if problem.setup_cost and is_scored else totals

    def sweep(values: np.ndarray, is_scored: bool = True) -> SweepResult[np.ndarray]:
        minimum = reduce(lambda left, right: np.minimum(left, right, out=left), compute_order_values(values, is_scored))

        def find_decisions() -> np.ndarray:
            tie_threshold = minimum + 1e-11 * abs(minimum)
            table = np.full(shape, order_count, np.min_scalar_type(order_count))
            for order, total in enumerate(compute_order_values(values, is_scored)):
                table[(table == order_count) & (total <= tie_threshold)] = order
            return intern_array(table)

        return minimum + costs if lead_time and is_scored else minimum, find_decisions

    def sweep_warmup(values: np.ndarray, index: int) -> SweepResult[np.ndarray]:
        return sweep(values, is_scored=False)

    def get_initial_value(values: np.ndarray) -> float:
        return values.flat[abs(stocks - problem.initial_stock).argmin()]

    return run_value_iteration(sweep, shape, get_initial_value, config.periods, config, sweep_warmup)
