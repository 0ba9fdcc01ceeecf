"""The solver of a serial `network`, which selects the long-run or the finite-horizon recursion."""

from typing_extensions import override

from jaxinv.core import require
from jaxinv.core.arrays import EPSILON, round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.network import echelon_recursion
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.finite_horizon import create_grid, solve_on_grid
from jaxinv.inventory.solvers.applicability import is_long_run
from jaxinv.inventory.solvers.iteration import MAX_SWEEPS, SolverConfig, SolverResult
from jaxinv.inventory.solvers.limits import format_phase_hint, validate_state_count
from jaxinv.inventory.solvers.policy import Criterion, InventorySolver

MAX_UPDATES = 2 * 10**9  # of grid points, over all nodes and periods


@serializable("network.solver")
class SerialSolver(InventorySolver[NetworkDynamics]):
    """The optimal policy of a serial `network`."""

    fits = NetworkDynamics

    @override
    def choose_criterion(self) -> Criterion:
        if self.criterion is None and is_long_run(self.problem, "average"):
            return "average"
        return super().choose_criterion()

    @override
    def validate_problem(self, problem: NetworkDynamics) -> None:
        message = "the optimum is known only where each node supplies at most one other; `balanced` gives a lower bound"
        require(problem.tree.is_serial, "kind", message)
        hint = "; `balanced` gives a lower bound"
        for node in problem.node:
            label = f"node {node.name!r}"
            message = f"the optimum of a network is known only without set-up costs; got {node.setup_cost}"
            require(not node.setup_cost, f"{label}, setup_cost", message + hint)
            message = f"the optimum of a network is known only without capacities; got {node.capacity}"
            require(node.capacity is None, f"{label}, capacity", message + hint)
        echelon_recursion.validate_assumptions(problem, "the optimum")

    @override
    def estimate_peak_bytes(self, problem: NetworkDynamics, config: SolverConfig) -> int:
        if _is_stationary(problem, config):
            return echelon_recursion.estimate_peak_bytes(problem, config)
        tree = problem.tree
        grid = create_grid(problem, config, config.resolution)
        phase_count = problem.phase_count
        hint = format_phase_hint(phase_count) or '; use criterion = "average"'
        function_count = sum(tree.lead_times) + 4 * tree.node_count * phase_count
        slope_count = validate_state_count(grid.length * function_count, hint=hint)
        # The values converge once demand can have crossed the grid a few times.
        crossing_periods = grid.length * grid.step / max(problem.problem_info.demand_mean.min(), EPSILON)
        convergence_periods = 16 * (crossing_periods + problem.problem_info.lead_time + 15 + phase_count)
        row_count = int(min(MAX_SWEEPS if config.is_infinite_horizon else config.periods, convergence_periods))
        update_count = row_count * tree.node_count * grid.length
        message = (
            f"the optimum of this run needs {update_count:,} updates of grid points, and the limit is {MAX_UPDATES:,}"
        )
        require(update_count <= MAX_UPDATES, "criterion", message + hint)
        level_bytes = row_count * 200 + 32 * round_up_to_power_of_two(row_count) * tree.node_count
        return (
            echelon_recursion.estimate_peak_bytes(problem, config) + 8 * (slope_count + 16 * grid.length) + level_bytes
        )

    @override
    def solve(self, problem: NetworkDynamics, config: SolverConfig) -> SolverResult:
        if _is_stationary(problem, config):
            return echelon_recursion.solve_long_run(problem, config)
        value, levels = solve_on_grid(problem, config, create_grid(problem, config, config.resolution))
        if not echelon_recursion.has_integer_demand(problem):
            coarse_value, _ = solve_on_grid(problem, config, create_grid(problem, config, config.resolution / 2))
            value = value.add_grid_error(coarse_value)
        return SolverResult(value, levels)


def _is_stationary(problem: NetworkDynamics, config: SolverConfig) -> bool:
    """Return whether the optimal levels are the same in every period."""
    return config.is_infinite_horizon and problem.phase_count == 1
