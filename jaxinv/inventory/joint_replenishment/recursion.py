"""The Bellman operator on the items' inventory positions, which with the phase are a sufficient state under backlog.

With x the positions, y those after ordering, c the unit costs, k the items' set-up costs, and G the expected holding
and shortage cost of the period in which the order arrives,

    W(y) = c y + gamma^L G(y) + gamma E V(y - demand)
    V(x) = min(W(x), K + min over y >= x of (W(y) + sum of k_i where y_i > x_i)) - c x

Demands are independent, so the expectation is a matrix product along each axis. Without a capacity, the minimum is
also taken one axis at a time. Below the grid V is extrapolated linearly, which is exact where an order is certain.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from jaxinv.inventory.joint_replenishment.distribution import ItemDistribution
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.inventory.joint_replenishment.grid import PositionGrid
from jaxinv.inventory.solvers.cycle_iteration import BINDING_COUNT, COST, Timeline
from jaxinv.inventory.solvers.pmf import (
    compute_expected_leftover,
    compute_expected_stock_cost,
    compute_pmf_mean,
    compute_window_pmfs,
)

_TIE_TOLERANCE = 1e-12  # relative; of equally good orders, the smallest is placed


class _Choice(NamedTuple):
    """In each state, the least value so far, and the flat index of the state after the order that attains it."""

    values: np.ndarray
    targets: np.ndarray

    def improve(self, other: "_Choice", extra_cost: float = 0.0) -> "_Choice":
        values = other.values + extra_cost
        is_better = values < self.values - _TIE_TOLERANCE * abs(self.values)
        return _Choice(np.minimum(values, self.values), np.where(is_better, other.targets, self.targets))


class _ItemTables(NamedTuple):
    """One item's terms of the recursion. Costs are shaped to broadcast along its own axis."""

    purchase_costs: np.ndarray
    stock_costs: list[np.ndarray]  # G, by the phase of the order
    transitions: list[np.ndarray]  # by phase

    def compute_costs(self, period: int, order_weight: float, arrival_weight: float) -> np.ndarray:
        return order_weight * self.purchase_costs + arrival_weight * self.stock_costs[period % len(self.stock_costs)]


class JointModel:
    """A `GridModel` whose decision is the flat index of the state after the order. It counts no binding periods."""

    def __init__(
        self, problem: JointDynamics, distributions: list[ItemDistribution], timeline: Timeline, grid: PositionGrid
    ) -> None:
        self.timeline = timeline
        self.delay = problem.lead_time
        self.state_shape = grid.shape
        self.max_decision = prod(grid.shape)
        self._problem = problem
        self._distributions = distributions
        self._initial_state = tuple(-low for low in grid.lowest)
        self._states = np.arange(self.max_decision, dtype=np.min_scalar_type(self.max_decision)).reshape(grid.shape)
        self._items = [self._build_tables(index, positions) for index, positions in enumerate(grid.list_positions())]
        self._purchase_costs = reduce(np.add, (item.purchase_costs for item in self._items))

    def apply_bellman(self, values: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the decisions of `period`, given the next period's `values`."""
        problem = self._problem
        weight = self.timeline.get_weight(period)
        arrival_weight = self.timeline.get_weight(period, self.delay)
        costs = reduce(np.add, (item.compute_costs(period, weight, arrival_weight) for item in self._items))
        transitions = [item.transitions[period % len(item.transitions)] for item in self._items]
        later_costs = self.timeline.get_discount(period) * _compute_expectation(values[COST], transitions)
        waiting = _Choice(costs + later_costs, self._states)
        if problem.capacity is None:
            ordering = _minimize_without_capacity(waiting, weight * problem.cost_rates.setup)
        else:
            ordering = _minimize_within_capacity(waiting, weight * problem.cost_rates.setup, int(problem.capacity))
        best = waiting.improve(ordering, weight * problem.setup_cost)
        return np.stack([best.values - weight * self._purchase_costs, values[BINDING_COUNT]]), best.targets

    def get_initial_value(self, values: np.ndarray) -> float:
        """Return the entry of the state with no stock."""
        return values[self._initial_state]

    def compute_initial_cost(self) -> float:
        """Return the weighted cost of the backlog in the periods before the first order can arrive."""
        backlogs = np.array([np.resize(item.means, self.delay).cumsum() for item in self._distributions])
        weights = [self.timeline.get_weight(0, period) for period in range(self.delay)]
        return float(self._problem.cost_rates.shortage @ backlogs @ weights)

    def _build_tables(self, index: int, positions: np.ndarray) -> _ItemTables:
        rates = self._problem.cost_rates
        distribution = self._distributions[index]
        window_pmfs = compute_window_pmfs(distribution.pmfs, self.delay + 1)
        return _ItemTables(
            rates.unit[index] * positions,
            [
                compute_expected_stock_cost(pmf, positions, rates.holding[index], rates.shortage[index])
                for pmf in window_pmfs
            ],
            [_build_transition_matrix(pmf, positions.size) for pmf in distribution.pmfs],
        )


def _list_item_subsets(item_setup_costs: np.ndarray) -> Iterator[tuple[int, ...]]:
    """Yield the sets of items that an order may need to include. Each has all items without a set-up cost."""
    optional_items = np.flatnonzero(item_setup_costs).tolist()
    free_items = np.flatnonzero(item_setup_costs == 0).tolist()
    for size in range(len(optional_items) + 1):
        yield from ((*free_items, *subset) for subset in combinations(optional_items, size))


def _build_transition_matrix(pmf: np.ndarray, size: int) -> np.ndarray:
    """Return the weight of [position before demand, position after], including the extrapolation below the grid."""
    indices = np.arange(size)
    demands = indices[:, None] - indices
    matrix = np.where((demands >= 0) & (demands < len(pmf)), pmf.take(demands, mode="clip"), 0)
    mean_excess = compute_expected_leftover(pmf, indices) - indices + compute_pmf_mean(pmf)
    matrix[:, 0] += 1 - matrix.sum(1) + mean_excess
    matrix[:, 1] -= mean_excess
    return matrix


def _compute_expectation(values: np.ndarray, transitions: list[np.ndarray]) -> np.ndarray:
    """Each product moves the first axis to the end, so the last one restores the order of the axes."""
    expected = values
    for matrix in transitions:
        expected = expected.reshape(len(matrix), -1).T @ matrix.T
    return expected.reshape(values.shape)


def _minimize_without_capacity(choice: _Choice, item_setup_costs: np.ndarray) -> _Choice:
    """Of equal values, the first along an axis has the lowest flat index among those that attain the minimum."""
    for axis in reversed(range(len(item_setup_costs))):
        minima = _compute_suffix_minimum(choice.values, axis)
        attaining_targets = np.where(choice.values == minima, choice.targets, choice.targets.size)
        raised = _Choice(minima, _compute_suffix_minimum(attaining_targets, axis))
        choice = choice.improve(raised, item_setup_costs[axis]) if item_setup_costs[axis] else raised
    return choice


def _minimize_within_capacity(choice: _Choice, item_setup_costs: np.ndarray, capacity: int) -> _Choice:
    """For each set of items, allow one more unit at a time."""
    best = choice
    for items in _list_item_subsets(item_setup_costs):
        reachable = choice
        for _ in range(min(capacity, sum(choice.values.shape))):
            neighbours = [_Choice(*(_shift_down(array, axis) for array in reachable)) for axis in items]
            reachable = reduce(_Choice.improve, neighbours, reachable)
        best = best.improve(reachable, item_setup_costs[list(items)].sum())
    return best


def _compute_suffix_minimum(values: np.ndarray, axis: int) -> np.ndarray:
    return np.flip(np.minimum.accumulate(np.flip(values, axis), axis), axis)


def _shift_down(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the entry at the next index of `axis`. The last entry is repeated."""
    return values.take(np.arange(1, values.shape[axis] + 1), axis, mode="clip")
