"""Backlog with a fixed lead time and a perfect yield, where the state is the inventory position x.

With G(y) the expected holding and shortage cost L periods after the position is raised to y, and D the demand,

    U(y) = gamma^L G(y) + g E (y - gamma (y - D)) + gamma E V'(y - D),    V(x) = min(U(x), K + min U(y)),

where y - x ranges from `min_order` to `capacity`, in review periods.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, log2
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.single_item.variant_solver.bounds import GridBounds, estimate_bounds
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.solvers.cycle_iteration import BINDING_COUNT, COST, CycleTable, Timeline
from jaxinv.inventory.solvers.limits import find_support, validate_state_count
from jaxinv.inventory.solvers.pmf import OffsetPmf, sum_independent_variables

_INITIAL_SCALE = 2  # of the margins, which cost little in one dimension
_MAX_DEFAULT_POSITIONS = 2**14
_STEPS_PER_STD = 8
_STEPS_PER_MEAN = 256
_MIN_STEPS_PER_CAPACITY = 64


@serializable("inventory.solver.position_orders")
class PositionDecisions(NamedTuple):
    """The optimal order in grid steps, by the inventory position."""

    table: CycleTable
    lowest: float
    step: float

    def select_order(self, problem: VariantDynamics, state: PyTree, remaining_periods: Array) -> Array:
        """Return the order that reaches the target of the nearest grid point."""
        position = state.seen.position
        index = jnp.clip(jnp.round((position - self.lowest) / self.step), 0, self.table.state_count - 1)
        steps = self.table.get_decision(problem.observe(state), remaining_periods, index.astype("int32"))
        return jnp.where(steps > 0, self.lowest + self.step * (index + steps) - position, 0)


@dataclass(frozen=True)
class PositionModel:
    """A `GridModel`. `scale` widens the grid, and `resolution` refines it."""

    problem: VariantDynamics
    timeline: Timeline
    scale: float = 1.0
    resolution: float = 1.0

    @property
    def delay(self) -> int:
        """The lead time."""
        return self.problem.lead_time

    @cached_property
    def step(self) -> float:
        """The spacing of the grid: a power of two, and for whole orders 1 unless the range is too wide."""
        problem = self.problem
        means, stds = problem.demand.compute_phase_moments()
        step = (self._bounds.highest - self._bounds.lowest) / _MAX_DEFAULT_POSITIONS
        if problem.orders == "continuous":
            step = max(step, stds.mean() / _STEPS_PER_STD, means.mean() / _STEPS_PER_MEAN)
        step = min(step, problem.get_option("capacity") / _MIN_STEPS_PER_CAPACITY)
        step = 2.0 ** floor(log2(step / self.resolution))
        return max(step, 1.0) if problem.orders == "whole" else step

    @property
    def is_exact(self) -> bool:
        """Whether the grid contains every position within its bounds."""
        return self.problem.orders == "whole" and self.step == 1

    @property
    def state_shape(self) -> tuple[int]:
        """The number of positions."""
        return (ceil((self._bounds.highest - self._lowest) / self.step) + 2,)

    @property
    def max_decision(self) -> int:
        """The largest order, in grid steps."""
        return int(min(self.state_shape[0] - 1, self.problem.get_option("capacity") / self.step))

    @cached_property
    def positions(self) -> np.ndarray:
        """The grid."""
        return self._lowest + self.step * np.arange(self.state_shape[0])

    def estimate_working_bytes(self) -> int:
        """Return the memory of a solve besides its decisions, or raise a `ParameterError` if it is too large."""
        (position_count,) = self.state_shape
        phases = self.problem.demand.list_phases()
        supports = [find_support(phase) for phase in phases if isinstance(phase, DiscreteDemand)]
        demand_count = int(max(high - low for low, high in supports) / self.step) + 2
        validate_state_count(position_count * self.timeline.cycle_length, hint="; count demand in larger units")
        validate_state_count(position_count, demand_count, "; count demand in larger units")
        return 8 * (len(phases) + 32) * (position_count + demand_count) + 8 * 8 * (self.delay + 1) * demand_count

    def apply_bellman(self, values: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the orders in grid steps, as in the module's docstring."""
        problem = self.problem
        timeline = self.timeline
        phase = period % problem.phase_count
        weight = timeline.get_weight(period)
        discount = timeline.get_discount(period)
        expected = discount * self._compute_expected_values(
            values, phase, timeline.get_weight(period + 1, self.delay) > 0
        )
        mean_decrease = (1 - discount) * self.positions + discount * self._demand_means[phase]
        expected[COST] += timeline.get_weight(period, self.delay) * self._arrival_costs[phase]
        expected[COST] += weight * problem.unit_cost * mean_decrease
        indices = np.arange(len(self.positions))
        if period % problem.options.review_period:
            return expected, np.zeros_like(indices)
        min_steps = min(max(1, ceil(problem.get_option("min_order") / self.step)), self.max_decision)
        targets = _find_window_argmin(expected[COST], min_steps, self.max_decision)
        order_costs = expected[COST, targets] + weight * problem.setup_cost
        is_ordering = (order_costs < expected[COST] - 1e-13 * abs(expected[COST])) & (targets >= indices + min_steps)
        updated = expected[:, np.where(is_ordering, targets, indices)]
        updated[COST] += is_ordering * weight * problem.setup_cost
        updated[BINDING_COUNT] += is_ordering & (targets == indices[-1])
        return updated, is_ordering * (targets - indices)

    def get_initial_value(self, values: np.ndarray) -> float:
        """Interpolate `values` at the initial stock."""
        return float(np.interp(self.problem.initial_stock, self.positions, values))

    def compute_initial_cost(self) -> float:
        """Return the weighted costs of the periods before any order can arrive."""
        return self._initial_cost

    def build_decisions(self, table: CycleTable) -> PositionDecisions:
        """Return the policy whose orders are in `table`."""
        return PositionDecisions(table, self._lowest, self.step)

    @cached_property
    def _bounds(self) -> GridBounds:
        return estimate_bounds(self.problem, self.timeline, 0, _INITIAL_SCALE * self.scale)

    @property
    def _lowest(self) -> float:
        """With whole orders, every position has the fractional part of the initial stock."""
        origin = self.problem.initial_stock if self.problem.orders == "whole" else 0
        return origin + self.step * floor((self._bounds.lowest - origin) / self.step)

    @cached_property
    def _pmfs(self) -> list[OffsetPmf]:
        return [_discretize_demand(phase, self.step) for phase in self.problem.demand.list_phases()]

    @cached_property
    def _demand_means(self) -> np.ndarray:
        return self.problem.demand.compute_phase_moments()[0]

    @cached_property
    def _arrival_costs(self) -> list[np.ndarray]:
        """G, by phase."""
        return [self._compute_stock_costs(self.positions, phase, self.delay + 1) for phase in range(len(self._pmfs))]

    @cached_property
    def _initial_cost(self) -> float:
        stock = np.array(self.problem.initial_stock)
        weights = (self.timeline.get_weight(0, delay) for delay in range(self.delay))
        return sum(
            weight * float(self._compute_stock_costs(stock, 0, count)) for count, weight in enumerate(weights, 1)
        )

    def _compute_stock_costs(self, stocks: np.ndarray, first_phase: int, periods: int) -> np.ndarray:
        """Return the expected cost of what is left of `stocks` after the demand of `periods` periods."""
        terms = [self._pmfs[(first_phase + offset) % len(self._pmfs)] for offset in range(periods)]
        lowest, pmf = sum_independent_variables(terms)
        pmf = pmf / pmf.sum()
        surplus = stocks / self.step - lowest
        knots = np.arange(len(pmf) + 1)
        held = np.interp(surplus, knots, np.append(0, pmf.cumsum().cumsum())) + np.maximum(surplus - len(pmf), 0)
        short = np.maximum(held - surplus + pmf @ knots[:-1], 0)
        return self.step * (self.problem.holding_cost * held + self.problem.shortage_cost * short)

    def _compute_expected_values(self, values: np.ndarray, phase: int, is_edge_binding: bool) -> np.ndarray:
        """Return E `values`[y - demand] by y. A position below the grid is moved to its edge."""
        lowest, pmf = self._pmfs[phase]
        below_grid = values[:, :1].repeat(lowest + len(pmf) - 1, 1)
        below_grid[BINDING_COUNT] += is_edge_binding
        padded = np.hstack([below_grid, values])[:, : values.shape[1] + len(pmf) - 1]
        return np.array([np.convolve(row, pmf, "valid") for row in padded])


def _discretize_demand(demand: Demand, step: float) -> OffsetPmf:
    """Return the distribution of `demand` in multiples of `step`. A count is split between its two neighbours."""
    assert isinstance(demand, DiscreteDemand)
    if step <= 1 or not (demand.is_integer or demand.is_always_integer):
        lowest, pmf = OffsetPmf(*demand.compute_pmf_on_grid(step)).trim_tails()
        return OffsetPmf(lowest, pmf / pmf.sum())
    lowest, pmf = OffsetPmf(*demand.masses()).trim_tails()
    multiples, remainders = np.divmod(lowest + np.arange(len(pmf)), int(step))
    indices = multiples - multiples[0]
    upper_masses = pmf * remainders / step
    binned = np.bincount(np.append(indices, indices + 1), np.append(pmf - upper_masses, upper_masses))
    return OffsetPmf(int(multiples[0]), binned / binned.sum())


def _find_window_argmin(values: np.ndarray, first_offset: int, last_offset: int) -> np.ndarray:
    """Return, for each i, the lowest index of the minimum from i + `first_offset` to i + `last_offset`.

    Indices are clipped to the array. Windows are merged by doubling, in O(n log n).

    >>> _find_window_argmin(np.array([0, 3, 1, 2, 1]), 1, 2).tolist()
    [2, 2, 4, 4, 4]
    """
    indices = np.arange(len(values))
    best = np.minimum(indices + first_offset, indices[-1])
    covered = 1
    while shift := min(covered, last_offset - first_offset + 1 - covered):
        later = best[np.minimum(indices + shift, indices[-1])]
        best = np.where(values[later] < values[best], later, best)
        covered += shift
    return best
