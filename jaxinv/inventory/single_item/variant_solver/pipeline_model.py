"""Lost sales, random lead times or a random yield, where the state is the net stock and every open order.

The axes of a value array are its two rows, the stock, and the entries of the pipeline. The first entry is known to
arrive in this period, so without a random yield it is added to the stock. A period is reversed step by step: the
arrivals before the next observation, the demand, this period's arrivals, and then the order, which is the last axis.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import ceil, floor, prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxinv.core import require
from jaxinv.core.registry import serializable
from jaxinv.inventory.single_item.lead_times import LeadTimes
from jaxinv.inventory.single_item.variant_solver.bounds import GridBounds, estimate_bounds
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.solvers.cycle_iteration import BINDING_COUNT, COST, CycleTable, Timeline
from jaxinv.inventory.solvers.limits import validate_state_count
from jaxinv.inventory.solvers.pmf import compute_demand_pmf, compute_expected_stock_cost
from jaxinv.inventory.solvers.tables import encode_quantities

MAX_PAIRS = 10**7  # of a state and an order, which are all in memory at once
_ARRAY_COPIES = 8
_TIE_BREAK_WEIGHT = 1e-11  # of a unit's costs; it favours the smallest of equally good orders
_STOCK_AXIS = 1
_FIRST_ORDER_AXIS = 2


@serializable("inventory.solver.pipeline_orders")
class PipelineDecisions(NamedTuple):
    """The optimal order, by the stock and the pipeline."""

    table: CycleTable
    lowest: int
    highest: int
    order_count: int

    def select_order(self, problem: VariantDynamics, state: PyTree, remaining_periods: Array) -> Array:
        """Return the optimal order, or 0 above the table's highest position. Other states are clipped to the table."""
        _, stock, pipeline = state.seen
        merged_stock = stock + sum(pipeline[: _count_merged_orders(problem)])
        stock_index = jnp.clip(merged_stock, self.lowest, self.highest) - self.lowest
        open_state_count = self.order_count ** len(pipeline[1:])
        # The known delivery has the remaining axis of the table, or a count of 1 if it is merged into the stock.
        delivery_count = self.table.state_count // ((self.highest - self.lowest + 1) * open_state_count)
        delivery_index = jnp.clip(sum(pipeline[:1]), 0, delivery_count - 1)
        index = (stock_index.astype("int32") * delivery_count + delivery_index.astype("int32")) * open_state_count
        index += encode_quantities(pipeline[1:], self.order_count)
        order = self.table.get_decision(problem.observe(state), remaining_periods, index)
        return jnp.where(state.seen.position < self.highest, order, 0)


@dataclass(frozen=True)
class PipelineModel:
    """A `GridModel` on integers. `scale` widens its bounds."""

    problem: VariantDynamics
    timeline: Timeline
    scale: float = 1.0

    delay = 0
    is_exact = True

    @cached_property
    def state_shape(self) -> tuple[int, ...]:
        """The number of stocks, and that of quantities for each entry of the pipeline that is not merged."""
        pipeline_shape = (self._max_delivery + 1, *(self.max_decision + 1,) * (self.problem.lead_time - 1))
        first_index = _count_merged_orders(self.problem)
        return self._highest - self._lowest + 1, *pipeline_shape[first_index : self.problem.lead_time]

    @property
    def max_decision(self) -> int:
        """The largest order."""
        return int(min(ceil(self._bounds.max_order), self.problem.get_option("capacity")))

    def estimate_working_bytes(self) -> int:
        """Return the memory of a solve besides its decisions, or raise a `ParameterError` if it is too large."""
        hint = "; shorten the lead time, or count demand in larger units"
        state_count = prod(self.state_shape)
        order_count = self.max_decision + 1
        matrix_size = self.problem.phase_count * self.state_shape[0] ** 2
        validate_state_count(max(state_count * self.timeline.cycle_length, matrix_size), hint=hint)
        message = (
            f"the optimum needs {state_count:,} states with {order_count:,} actions each, "
            f"and the limit is {MAX_PAIRS:,} pairs"
        )
        require(state_count * order_count <= MAX_PAIRS, "kind", message + hint)
        return 8 * (2 * _ARRAY_COPIES * state_count * order_count + 3 * matrix_size)

    def apply_bellman(self, values: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the orders. A period's `cost` is its cash cost plus g (position - gamma x next one)."""
        problem = self.problem
        weight = self.timeline.get_weight(period)
        position_values = weight * problem.unit_cost * self._positions
        next_values = values.copy()
        next_values[COST] -= position_values
        next_values *= self.timeline.get_discount(period)
        totals = self._reverse_demand(self._reverse_opening_arrivals(next_values), period)
        totals = self._reverse_immediate_arrivals(totals)
        if not _count_merged_orders(problem):
            totals = _add_delivery_axis(totals, self._max_delivery, problem.get_option("yield_rate"))
        updated, orders = self._minimize_over_orders(totals, weight, period % problem.options.review_period == 0)
        updated[COST] += position_values
        return updated, orders

    def get_initial_value(self, values: np.ndarray) -> float:
        """Return the entry of the initial stock with an empty pipeline."""
        return values[int(self.problem.initial_stock) - self._lowest].flat[0]

    def compute_initial_cost(self) -> float:
        """Return 0, since each period charges its own costs."""
        return 0.0

    def build_decisions(self, table: CycleTable) -> PipelineDecisions:
        """Return the policy whose orders are in `table`."""
        return PipelineDecisions(table, self._lowest, self._highest, self.max_decision + 1)

    @cached_property
    def _bounds(self) -> GridBounds:
        return estimate_bounds(self.problem, self.timeline, self.problem.lead_time, self.scale)

    @property
    def _lowest(self) -> int:
        return floor(self._bounds.lowest)

    @property
    def _highest(self) -> int:
        return ceil(self._bounds.highest)

    @property
    def _max_delivery(self) -> int:
        """The largest known delivery. It may combine several orders, but the position is at most `_highest`."""
        combined_orders = self.problem.lead_times.max_delivery_count * self.max_decision
        return max(self.max_decision, min(combined_orders, self._highest - self._lowest))

    @cached_property
    def _positions(self) -> np.ndarray:
        return reduce(np.add, np.indices(self.state_shape, sparse=True)) + self._lowest

    @cached_property
    def _demand_tables(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """By phase: the transition matrix of the stock, its expected cost, and the probability of leaving the grid."""
        problem = self.problem
        stocks = np.arange(self._lowest, self._highest + 1)
        decreases = np.subtract.outer(stocks, stocks)
        tables = []
        for pmf in map(compute_demand_pmf, problem.demand.list_phases()):
            pmf = pmf / pmf.sum()
            transitions = np.where((decreases >= 0) & (decreases < len(pmf)), pmf.take(decreases, mode="clip"), 0)
            below_grid = np.maximum(1 - transitions.sum(1), 0)
            transitions[:, 0] += below_grid
            costs = compute_expected_stock_cost(pmf, stocks, problem.holding_cost, problem.shortage_cost)
            tables.append((transitions, costs, below_grid * (problem.unmet == "backlog")))
        return tables

    def _reverse_demand(self, values: np.ndarray, period: int) -> np.ndarray:
        """Return the values by the stock before the demand of `period`, including its holding and shortage costs."""
        transitions, costs, exit_probabilities = self._demand_tables[period % self.problem.phase_count]
        expected = transitions @ values.reshape(2, len(costs), -1)
        expected[COST] += self.timeline.get_weight(period) * costs[:, None]
        expected[BINDING_COUNT] += exit_probabilities[:, None]
        return expected.reshape(values.shape)

    def _reverse_opening_arrivals(self, values: np.ndarray) -> np.ndarray:
        """Return the values by the closing stock and the open orders, given those by the next observation."""
        lead_times = self.problem.lead_times
        if _count_merged_orders(self.problem):
            return _add_delivery_axis(_reverse_random_arrivals(values, lead_times), self.max_decision, 1.0)
        if not lead_times.is_random:
            return values
        # The arrivals increase the known delivery instead of the stock. Before them, it is the oldest order.
        by_delivery = _reverse_random_arrivals(values.swapaxes(_STOCK_AXIS, _FIRST_ORDER_AXIS), lead_times)
        return by_delivery[:, : self.max_decision + 1].swapaxes(_STOCK_AXIS, _FIRST_ORDER_AXIS)

    def _reverse_immediate_arrivals(self, values: np.ndarray) -> np.ndarray:
        """Return the values by the stock and the open orders, before a lead time of 0 may deliver any of them."""
        lead_times = self.problem.lead_times
        probability = lead_times.pmf[0]
        yield_rate = self.problem.get_option("yield_rate")
        if not (lead_times.is_random and probability):
            return values
        if lead_times.has_crossing:
            return _thin_open_order(values, values.ndim - 1, probability, yield_rate)
        delivered = values.reshape(*values.shape[:_FIRST_ORDER_AXIS], -1)[..., 0]  # no order stays open
        for _ in range(lead_times.longest):
            delivered = _add_delivery_axis(delivered, self.max_decision, yield_rate)
        return (1 - probability) * values + probability * delivered

    def _minimize_over_orders(
        self, totals: np.ndarray, weight: float, is_review: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best entry along the last axis of `totals`, with the cost of its order, and that order."""
        problem = self.problem
        quantities = np.arange(self.max_decision + 1)
        order_costs = weight * (problem.setup_cost * (quantities > 0) + problem.unit_cost * quantities)
        tie_breaks = _TIE_BREAK_WEIGHT * (problem.holding_cost + problem.unit_cost) * quantities
        max_orders = (self._highest - self._positions) * is_review
        is_allowed = (quantities >= problem.get_option("min_order")) & (quantities <= max_orders[..., None])
        orders = np.where(is_allowed | (quantities == 0), totals[COST] + (order_costs + tie_breaks), np.inf).argmin(-1)
        updated = np.take_along_axis(totals, orders[None, ..., None], -1)[..., 0]
        updated[COST] += order_costs[orders]
        is_at_bound = orders == np.minimum(max_orders, self.max_decision)
        updated[BINDING_COUNT] += is_at_bound & (orders > 0) & (orders < problem.get_option("capacity"))
        return updated, orders


def _count_merged_orders(problem: VariantDynamics) -> int:
    """Return 1 if the known delivery is counted as stock, and otherwise 0."""
    return int(problem.lead_time > 0 and problem.options.yield_rate is None)


def _add_delivery_axis(values: np.ndarray, max_quantity: int, yield_rate: float) -> np.ndarray:
    """Return the values by the stock before a delivery. Its quantity is a new first order axis."""
    by_quantity = [values]
    for _ in range(max_quantity):
        by_quantity.append(_reverse_unit_arrival(by_quantity[-1], yield_rate))
    return np.stack(by_quantity, _FIRST_ORDER_AXIS)


def _reverse_random_arrivals(values: np.ndarray, lead_times: LeadTimes) -> np.ndarray:
    """Return the values before `opening_hazards` move units from the last L - 1 axes to `_STOCK_AXIS`."""
    hazards = np.trim_zeros(lead_times.opening_hazards[-2::-1], "b")  # of the ages from L - 1 down
    first_axis = values.ndim - lead_times.longest + 1
    if lead_times.has_crossing or not len(hazards):
        for axis, hazard in enumerate(hazards, first_axis):
            values = _thin_open_order(values, axis, hazard, 1.0) if hazard else values
        return values
    delivered = values
    values = (1 - hazards[0]) * values
    for axis, probability in enumerate(-np.diff(hazards, append=0), first_axis):
        delivered = _add_delivery_axis(delivered.take(0, axis), values.shape[axis] - 1, 1.0)
        delivered = np.moveaxis(delivered, _FIRST_ORDER_AXIS, axis)
        values += probability * delivered
    return values


def _reverse_unit_arrival(values: np.ndarray, yield_rate: float) -> np.ndarray:
    """Return the values by the stock before one unit arrives. Only an unreachable stock is clipped."""
    raised = np.concatenate([values[:, 1:], values[:, -1:]], _STOCK_AXIS)
    return raised if yield_rate == 1 else yield_rate * raised + (1 - yield_rate) * values


def _thin_open_order(values: np.ndarray, axis: int, hazard: float, yield_rate: float) -> np.ndarray:
    """Return the values before each unit of the order on `axis` arrives with the probability `hazard`.

    After k iterations, `pending` is indexed by the units that stay open besides k whose arrival is not drawn yet.
    """
    pending = np.moveaxis(values, axis, _FIRST_ORDER_AXIS)
    result = np.empty(pending.shape)
    for quantity in range(values.shape[axis]):
        result[:, :, quantity] = pending[:, :, 0]
        pending = (1 - hazard) * pending[:, :, 1:] + hazard * _reverse_unit_arrival(pending[:, :, :-1], yield_rate)
    return np.moveaxis(result, _FIRST_ORDER_AXIS, axis)
