"""The optimal policy of `joint_replenishment`, whose table has an axis for each item."""

from functools import partial
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import require
from jaxinv.core.arrays import ceil_div
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import CyclicObservation
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.demand.periodic import MAX_PHASE_COUNT
from jaxinv.inventory.joint_replenishment.distribution import ItemDistribution
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics, JointState
from jaxinv.inventory.joint_replenishment.grid import PositionGrid, create_grid, estimate_queue_periods
from jaxinv.inventory.joint_replenishment.recursion import JointModel
from jaxinv.inventory.solvers.cycle_iteration import CycleSolution, CycleTable, Timeline, solve_model
from jaxinv.inventory.solvers.iteration import SolverConfig, SolverResult, sum_discount_weights
from jaxinv.inventory.solvers.limits import estimate_decision_bytes, validate_state_count
from jaxinv.inventory.solvers.policy import InventorySolver
from jaxinv.inventory.solvers.widening import OrderBoundSchedule, solve_with_widening

MAX_UPDATES = 2 * 10**10  # of states, over all passes of all sweeps
_CONVERGENCE_CYCLES = 16  # about how many order cycles value iteration needs
_CONVERGENCE_SEASONS = 4  # and how many repetitions of the phases
_INITIAL_HEADROOM = 100  # in percent of the estimate of `create_grid`
_MAX_HEADROOM = 10_000
_ARRAY_COPIES = 20


@serializable("joint_replenishment.solver.orders")
class JointDecisions(NamedTuple):
    """The flat index of the optimal positions after ordering, in a grid from `lowest` with the given `shape`."""

    targets: CycleTable
    lowest: np.ndarray
    shape: np.ndarray
    strides: np.ndarray

    def select_order(self, problem: JointDynamics, state: JointState, remaining_periods: Array) -> Array:
        """Return each item's order. A position off the grid is treated as the nearest one, but for its backlog."""
        offsets = state.seen.position - self.lowest
        indices = jnp.clip(offsets, 0, self.shape - 1).astype("int32")
        observation = CyclicObservation(state.seen, state.seen.compute_phase(len(self.targets.cycle_offsets)))
        state_index = (indices * self.strides).sum()
        target = self.targets.get_decision(observation, remaining_periods, state_index).astype("int32")
        order = target // self.strides % self.shape - indices
        if problem.capacity is None:
            order = jnp.where(order > 0, order + jnp.maximum(-offsets, 0), 0)
        return order.astype(float)


@serializable("joint_replenishment.solver")
class JointSolver(InventorySolver[JointDynamics]):
    """The optimal policy of `joint_replenishment`, for the few items whose states fit in a table."""

    fits = JointDynamics

    @override
    def validate_problem(self, problem: JointDynamics) -> None:
        phase_count = problem.joint_phase_count
        message = f"the optimum needs all phases to repeat within {MAX_PHASE_COUNT:,} periods; got {phase_count:,}"
        require(phase_count <= MAX_PHASE_COUNT, "kind", message)
        for item in problem.item:
            label = f"item {item.name!r}"
            for demand in item.demand.list_phases():
                is_integer = isinstance(demand, DiscreteDemand) and (
                    problem.orders == "whole" or demand.is_always_integer
                )
                message = (
                    "the optimum needs independent integer demand with a known distribution; "
                    f"got {type(demand).__name__} demand for {label}, with orders={problem.orders!r}"
                )
                require(is_integer, "kind", message)
            message = f"must be above 0, or the optimal stock is unbounded; got {item.holding_cost}"
            require(item.holding_cost > 0, f"{label}, holding_cost", message)
            interest = (1 - problem.discount) * item.unit_cost
            message = (
                f"must exceed the interest on unit_cost, or the optimum never orders it; got {item.shortage_cost}, "
                f"with unit_cost={item.unit_cost} and discount={problem.discount}"
            )
            require(
                item.shortage_cost * problem.discount**problem.lead_time > interest, f"{label}, shortage_cost", message
            )

    @override
    def estimate_peak_bytes(self, problem: JointDynamics, config: SolverConfig) -> int:
        return _create_schedule(problem, _list_distributions(problem), config).find_widest_bound()[1]

    @override
    def solve(self, problem: JointDynamics, config: SolverConfig) -> SolverResult:
        """Raise the top of the grid while an order reaches it, and raising it has lowered the cost.

        Under a capacity, a free warm-up fills any grid for a negligible gain.
        """
        distributions = _list_distributions(problem)
        schedule = _create_schedule(problem, distributions, config)
        timeline = Timeline.from_config(config, float(problem.discount), problem.joint_phase_count)
        build_grid = partial(create_grid, problem, distributions, config)
        costs = [np.inf]

        def solve_on_grid(headroom: int) -> CycleSolution:
            solution = solve_model(JointModel(problem, distributions, timeline, build_grid(headroom)), config.tolerance)
            costs.append(solution.value.exact)
            return solution

        def is_binding(solution: CycleSolution, headroom: int) -> bool:
            has_improved = costs[-2] - costs[-1] > config.tolerance * abs(costs[-1])
            return has_improved and _reaches_top(solution.rows, build_grid(headroom), problem.capacity is not None)

        solution, headroom = solve_with_widening(
            solve_on_grid, is_binding, schedule.find_next_bound, schedule.initial_bound
        )
        lowest, shape = map(np.array, build_grid(headroom))
        message = (
            f"the optimum raises a position to the top of its table, {(lowest + shape - 1).tolist()}, and a larger one "
            'exceeds its estimated memory; count demand in larger units, or use criterion = "average"'
        )
        require(not is_binding(solution, headroom), "kind", message)
        strides = shape[::-1].cumprod()[::-1] // shape
        table = solution.build_table(timeline.cycle_length)
        decisions = JointDecisions(table, *(values.astype(np.int32) for values in (lowest, shape, strides)))
        scored_cost = solution.value.exact * sum_discount_weights(config.scored_periods, timeline.discount)
        return SolverResult(solution.value, decisions, None if config.is_infinite_horizon else scored_cost)


def _list_distributions(problem: JointDynamics) -> list[ItemDistribution]:
    return [ItemDistribution.from_model(model) for model in problem.list_demand_models()]


def _create_schedule(
    problem: JointDynamics, distributions: list[ItemDistribution], config: SolverConfig
) -> OrderBoundSchedule:
    """Return the headrooms to try. Its memory estimate raises a `ParameterError` above the limits."""
    message = f"the optimum needs a run longer than lead_time; got periods={config.periods}"
    require(config.periods > problem.lead_time, "lead_time", f"{message}, lead_time={problem.lead_time}")
    phase_count = problem.joint_phase_count
    cycle_config = config._replace(periods=ceil_div(config.periods, phase_count))

    def estimate_bytes(headroom: int) -> int:
        shape = create_grid(problem, distributions, config, headroom).shape
        hint = f"; with {len(shape):,} items, use neural or a rule" * (len(shape) > 1)
        state_count = validate_state_count(prod(shape), hint=hint)
        matrix_sizes = [len(item.pmfs) * size**2 for item, size in zip(distributions, shape, strict=True)]
        validate_state_count(max(matrix_sizes), hint=hint)
        sweep_count = _CONVERGENCE_CYCLES * (problem.problem_info.item_cycles.max() + estimate_queue_periods(problem))
        sweep_count += _CONVERGENCE_SEASONS * (phase_count - 1)
        if not config.is_infinite_horizon:
            sweep_count = min(sweep_count, config.periods)
        pass_count = len(shape) + sum(shape) // 64
        if problem.capacity is not None:
            pass_count *= int(min(problem.capacity, sum(shape))) * 2 ** int(np.count_nonzero(problem.cost_rates.setup))
        update_count = int(state_count * sweep_count * pass_count)
        message = f"the optimum needs about {update_count:,} updates of {state_count:,} states, and the limit is"
        require(update_count <= MAX_UPDATES, "kind", f"{message} {MAX_UPDATES:,}{hint}")
        decision_bytes = estimate_decision_bytes(
            phase_count * state_count, state_count, np.ceil(sweep_count / phase_count), cycle_config
        )
        return 8 * (_ARRAY_COPIES * state_count + sum(matrix_sizes) + 3 * max(shape) ** 2) + decision_bytes

    return OrderBoundSchedule(_INITIAL_HEADROOM, _MAX_HEADROOM, estimate_bytes)


def _reaches_top(decisions: list[np.ndarray], grid: PositionGrid, has_capacity: bool) -> bool:
    """Return whether an order raises some item to its highest position, from a state in which none is at its own.

    Under a capacity the extrapolation is inexact, so the improbable states in the lower half of a backlog are ignored.
    """
    is_interior = np.zeros(grid.shape, bool)
    is_interior[(slice(-1),) * len(grid.shape)] = True
    is_checked = np.zeros(grid.shape, bool)
    is_checked[tuple(slice(-low // 2 if has_capacity else 0, -1) for low in grid.lowest)] = True
    distinct_rows = {id(row): row.reshape(-1, *grid.shape) for row in decisions}.values()
    return any((is_checked > is_interior.take(row)).any() for row in distinct_rows)
