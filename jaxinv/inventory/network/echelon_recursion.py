"""The long-run optimum of a serial network (Clark and Scarf 1960), and a lower bound on that of any other tree.

G(y) is the cost of a node and its descendants, if its echelon position is y after ordering. With D the demand of its
stores over its lead time, and for a store over one period more,

    store:     G(y) = E h (y - D)+ + b (D - y)+
    supplier:  G(y) = E min over y_i that sum to at most y - D, of h (y - D - sum of y_i) + sum of G_i(y_i).

A customer's y_i may be below its current position, as if stock could be returned. With one customer that is never
optimal, and the recursion is exact. With several it is the relaxation of Federgruen and Zipkin (1984).
"""

from math import ceil, inf
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr, ndtri

from jaxinv.core import interrupts, require
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import State
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.tree import EXTERNAL_SUPPLIER, SupplierTree
from jaxinv.inventory.solvers.convex import ConvexFunction, MarginalAllocation, find_optimal_allocation
from jaxinv.inventory.solvers.iteration import OptimalCost, SolverConfig, SolverResult
from jaxinv.inventory.solvers.limits import find_support, validate_state_count
from jaxinv.inventory.solvers.pmf import OffsetPmf, sum_independent_variables

_STEPS_PER_STD = 64
_NODE_OVERHEAD_BYTES = 16_000
# The quadrature grid of the common factor, which is the standard normal that all stores share.
_COMMON_FACTOR_RADIUS = 7.0
_MIN_COMMON_FACTOR_SPACING = 0.01


@serializable("network.solver.levels", levels="echelon")
class StationaryEchelonLevels(NamedTuple):
    """Each node's echelon level, for all periods."""

    levels: Array | np.ndarray

    def select_order(self, problem: NetworkDynamics, state: State, remaining_periods: Array) -> Array:
        """Return each node's order up to its level."""
        return jnp.maximum(self.levels - problem.problem_info.compute_echelon_position(state.seen), 0)


class EchelonSolution(NamedTuple):
    """The result of the recursion. Quantities are in multiples of `step`."""

    step: float
    value: OptimalCost
    costs: dict[int, ConvexFunction]  # G, by node
    allocations: dict[int, MarginalAllocation]  # by supplier, among its customers in index order

    def compute_levels(self, tree: SupplierTree) -> np.ndarray:
        """Return each node's echelon level in units, which it reaches while its supplier has enough stock."""
        levels = np.zeros(tree.node_count, int)
        for node in np.argsort(tree.depths).tolist():
            if tree.suppliers[node] == EXTERNAL_SUPPLIER:
                levels[node] = self.costs[node].find_argmin()
            if node in self.allocations:
                allocation = self.allocations[node]
                sufficient_stock = max(levels[node], allocation.cost.first_point + len(allocation.recipients))
                levels[np.equal(tree.suppliers, node)] = allocation.allocate_totals(np.array([sufficient_stock]))[:, 0]
        return self.step * levels


def validate_assumptions(problem: NetworkDynamics, subject: str) -> None:
    """Raise a `ParameterError` unless the recursion applies. `subject` names its result in the message."""
    require(problem.unmet == "backlog", "kind", f'{subject} of a network needs backlog; got unmet="{problem.unmet}"')
    for node in problem.node:
        label = f"node {node.name!r}"
        message = f"must be above 0, or the optimal stock is unbounded; got {node.holding_cost}"
        require(node.holding_cost > 0 or not node.holds_stock, f"{label}, holding_cost", message)
        if node.demand is not None:
            message = f"{subject} needs independent demand with a known distribution; got {type(node.demand).__name__}"
            require(all(isinstance(phase, DiscreteDemand) for phase in node.demand.list_phases()), label, message)
            message = f"must be above 0, or the optimum never orders; got {node.shortage_cost}"
            require(node.shortage_cost != 0, f"{label}, shortage_cost", message)


def estimate_peak_bytes(problem: NetworkDynamics, config: SolverConfig) -> int:
    """Return the peak memory of `run_recursion`, or raise a `ParameterError` if the problem is too large."""
    tree = problem.tree
    step = choose_step(problem, config.resolution)
    store_widths = np.zeros(tree.node_count)
    for store, models in list_store_phases(problem).items():
        store_widths[store] = max(high - low for low, high in map(find_support, models)) / step + 3
    widths = tree.sum_over_subtree(store_widths)
    factor_count = 1 if tree.is_serial else len(_list_common_factors(problem.correlation, tree.is_store.sum()))
    array_sizes = np.maximum(factor_count * (tree.customer_counts > 1), tree.covered_periods) * widths
    max_array_size = validate_state_count(int(array_sizes.max()) + 1)
    # A cost function is trimmed to its nonlinear part, which spans a few standard deviations of lead-time demand.
    lengths = np.minimum(
        tree.sum_over_subtree(tree.covered_periods * widths),
        2 * widths + 20 * problem.problem_info.lead_deviation / step,
    )
    float_count = 8 * max_array_size + 4 * (lengths + widths).sum() + 8 * lengths.max()
    return int(8 * float_count + _NODE_OVERHEAD_BYTES * tree.node_count)


def solve_long_run(problem: NetworkDynamics, config: SolverConfig) -> SolverResult:
    """Return the optimal long-run average cost and levels of a serial network."""
    solution = run_recursion(problem, config.resolution)
    value = solution.value
    if not has_integer_demand(problem):
        value = value.add_grid_error(run_recursion(problem, config.resolution / 2).value)
    return SolverResult(value, StationaryEchelonLevels(solution.compute_levels(problem.tree)))


def compute_run_bound(problem: NetworkDynamics, solution: EchelonSolution, config: SolverConfig) -> float:
    """Return a lower bound on the mean cost of a scored period, from any initial stock. It omits transit costs.

    The recursion bounds the costs that follow from one order of a root: those of each node in the period in which
    that order can first arrive there. It applies where all of those periods are scored. In its other periods a store
    costs at least its own minimum, once an order can have arrived.
    """
    tree = problem.tree
    delays = tree.sum_from_root(np.array(tree.lead_times))[np.array(tree.holds_stock)]
    order_count = max(0, config.periods - delays.max() - max(0, config.warmup - delays.min()))
    roots = np.flatnonzero(~tree.has_internal_supplier).tolist()
    total = order_count * sum(solution.costs[root].compute_minimum() for root in roots)
    for store in np.flatnonzero(tree.is_store).tolist():
        period_count = max(0, config.periods - max(config.warmup, tree.lead_times[store]))
        total += (period_count - order_count) * solution.costs[store].compute_minimum()
    return total / config.scored_periods


def has_integer_demand(problem: NetworkDynamics) -> bool:
    """Return whether all demands are integers, so that a grid with a step of 1 is exact."""
    return problem.orders == "whole" or all(model.is_always_integer for model in _list_all_phases(problem))


def list_store_phases(problem: NetworkDynamics) -> dict[int, list[DiscreteDemand]]:
    """Return each store's demand model in each of its phases, for a problem that passes `validate_assumptions`."""
    return {
        index: [phase for phase in node.demand.list_phases() if isinstance(phase, DiscreteDemand)]
        for index, node in enumerate(problem.node)
        if node.demand
    }


def _list_all_phases(problem: NetworkDynamics) -> list[DiscreteDemand]:
    return [model for models in list_store_phases(problem).values() for model in models]


def choose_step(problem: NetworkDynamics, resolution: float) -> float:
    """Return the grid's step. It divides 1 if any store's demand is an integer."""
    if has_integer_demand(problem):
        return 1.0
    models = _list_all_phases(problem)
    mean, std = np.mean([model.moments() for model in models], 0)
    step = (max(std, mean / 1e4) or 1) / (_STEPS_PER_STD * resolution)
    return 1 / ceil(1 / step) if any(model.is_always_integer for model in models) else step


def compute_store_demands(problem: NetworkDynamics, step: float) -> dict[int, list[OffsetPmf]]:
    """Return the distribution of each store's demand in each of its phases, in multiples of `step`."""
    return {
        store: [OffsetPmf(*model.compute_pmf_on_grid(step)).trim_tails() for model in models]
        for store, models in list_store_phases(problem).items()
    }


def run_recursion(problem: NetworkDynamics, resolution: float) -> EchelonSolution:
    """Compute G from the stores up, for stationary demand. The long-run transit cost is the same for every policy."""
    tree = problem.tree
    step = choose_step(problem, resolution)
    holding_costs, shortage_costs, transit_costs = problem.cost_rates
    step_holding_costs = np.where(tree.holds_stock, step * holding_costs, inf)
    covered_periods = tree.covered_periods.tolist()
    store_demands = {store: demand for store, (demand,) in compute_store_demands(problem, step).items()}
    customers: dict[int, list[int]] = {node: [] for node in range(EXTERNAL_SUPPLIER, tree.node_count)}
    subtree_stores: dict[int, list[int]] = {}
    demands: dict[int, OffsetPmf] = {}
    costs: dict[int, ConvexFunction] = {}
    allocations: dict[int, MarginalAllocation] = {}
    for node in np.argsort(-tree.depths, kind="stable").tolist():
        interrupts.check()
        if node in store_demands:
            subtree_stores[node] = [node]
            demands[node] = store_demands[node]
            slopes = step * np.array([-shortage_costs[node], holding_costs[node]])
            closing_cost = ConvexFunction(-1, step * shortage_costs[node], slopes)
        else:
            subtree_stores[node] = [store for customer in customers[node] for store in subtree_stores[customer]]
            if len(customers[node]) == 1:
                demands[node] = demands[customers[node][0]]
            else:
                demands[node] = _pool_demands(
                    [store_demands[store] for store in subtree_stores[node]], problem.correlation
                )
            customer_costs = [costs[customer] for customer in customers[node]]
            allocations[node] = find_optimal_allocation(customer_costs, step_holding_costs[node])
            closing_cost = allocations[node].cost
        costs[node] = closing_cost.compute_expectation(demands[node].sum_over_periods(covered_periods[node]))
        customers[tree.suppliers[node]].append(node)

    transit_cost = transit_costs @ (np.maximum(tree.lead_times, 1) * problem.problem_info.demand_mean)
    total = sum(costs[root].compute_minimum() for root in customers[EXTERNAL_SUPPLIER]) + transit_cost
    return EchelonSolution(step, OptimalCost(total, total, total), costs, allocations)


def _pool_demands(demands: list[OffsetPmf], correlation: float) -> OffsetPmf:
    """Return the distribution of the sum of stores' `demands`, which are independent given the common factor."""
    factors = _list_common_factors(correlation, len(demands))

    def condition_on_factors(demand: OffsetPmf) -> OffsetPmf:
        thresholds = ndtri(demand.probabilities.cumsum()[:-1].clip(0, 1))
        cdf = ndtr((thresholds - correlation**0.5 * factors[:, None]) / max(1 - correlation, 1e-12) ** 0.5)
        return OffsetPmf(demand.lowest, np.diff(cdf, axis=1, prepend=0, append=1))

    lowest, probabilities = sum_independent_variables(list(map(condition_on_factors, demands)))
    weights = np.exp(-(factors**2) / 2)
    return OffsetPmf(lowest, weights @ probabilities / weights.sum()).trim_tails()


def _list_common_factors(correlation: float, store_count: int) -> np.ndarray:
    """Return quadrature points so close that the total's conditional distributions at adjacent points overlap."""
    if not correlation:
        return np.zeros(1)
    spacing = min(0.5, ((1 - correlation) / (correlation * store_count)) ** 0.5)
    point_count = int(2 * _COMMON_FACTOR_RADIUS / max(spacing, _MIN_COMMON_FACTOR_SPACING)) + 1
    return np.linspace(-_COMMON_FACTOR_RADIUS, _COMMON_FACTOR_RADIUS, point_count)
