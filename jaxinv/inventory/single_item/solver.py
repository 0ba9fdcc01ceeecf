"""The solver of `inventory`, which selects the backlog or the lost-sales algorithm, and the demand grid."""

from typing_extensions import override

from jaxinv.core import require
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.single_item import backlog_solver, demand_chains, lost_sales_solver
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.solvers.iteration import SolverConfig, SolverResult
from jaxinv.inventory.solvers.limits import validate_positive_costs
from jaxinv.inventory.solvers.pmf import compute_demand_pmf
from jaxinv.inventory.solvers.policy import InventorySolver

_QUADRATURE_ELEMENTS = 5000  # for each state, while the transition matrix is built


@serializable("inventory.solver")
class SingleItemSolver(InventorySolver[SingleItemDynamics]):
    """The optimal policy of `inventory`."""

    fits = SingleItemDynamics

    @override
    def validate_problem(self, problem: SingleItemDynamics) -> None:
        demand = problem.demand
        demand_name = type(demand).__name__
        message = f"the optimum needs demand with a known distribution; got {demand_name}"
        require(isinstance(demand, DiscreteDemand | ArGarch), "kind", message)
        message = f'the optimum needs independent demand when unmet="lost"; got {demand_name}'
        require(isinstance(demand, DiscreteDemand) or problem.unmet == "backlog", "kind", message)
        has_integer_demand = isinstance(demand, DiscreteDemand) and demand.is_always_integer
        message = (
            'the optimum needs integer demand and an integer initial_stock when orders="continuous"; '
            f"got {demand_name} demand, initial_stock={problem.initial_stock}"
        )
        require(problem.orders == "whole" or (has_integer_demand and problem.initial_stock % 1 == 0), "kind", message)
        validate_positive_costs(problem.holding_cost, problem.shortage_cost)

    @override
    def estimate_peak_bytes(self, problem: SingleItemDynamics, config: SolverConfig) -> int:
        demand = problem.demand
        if problem.unmet == "lost":
            return lost_sales_solver.estimate_peak_bytes(problem, compute_demand_pmf(demand), config)
        if not isinstance(demand, ArGarch):
            chain = _build_chain(problem, config, config.resolution)
            return backlog_solver.estimate_peak_bytes(
                problem, 1, chain.step, chain.step * chain.demand_steps[-1], config
            )
        shortage_probability = problem.holding_share
        grid, edge_mass = demand_chains.find_widest_grid(
            demand, config.periods, config.resolution, shortage_probability
        )
        message = (
            f"the optimum has a shortage probability of {shortage_probability:.1e}, but demand leaves its widest grid "
            f"with probability {edge_mass:.1e}; a wider grid needs more states, "
            f"and the limit is {demand_chains.MAX_CHAIN_STATES:,}"
        )
        require(edge_mass <= shortage_probability, "shortage_cost", message)
        max_demand = grid.step * grid.demand_steps[-1]
        solver_bytes = backlog_solver.estimate_peak_bytes(problem, grid.state_count, grid.step, max_demand, config)
        return solver_bytes + 8 * grid.state_count * (3 * grid.state_count + _QUADRATURE_ELEMENTS)

    @override
    def solve(self, problem: SingleItemDynamics, config: SolverConfig) -> SolverResult:
        if problem.unmet == "lost":
            return lost_sales_solver.solve_lost_sales(problem, compute_demand_pmf(problem.demand), config)
        chain = _build_chain(problem, config, config.resolution)
        value, levels = backlog_solver.solve_backlog(problem, chain, config)
        if chain.step > 1 or chain.state_count > 1:
            coarse_chain = _build_chain(problem, config, config.resolution / 2)
            value = value.add_grid_error(backlog_solver.solve_backlog(problem, coarse_chain, config)[0])
        return SolverResult(value, levels)


def _build_chain(problem: SingleItemDynamics, config: SolverConfig, resolution: float) -> demand_chains.DemandChain:
    demand = problem.demand
    if isinstance(demand, ArGarch):
        return demand_chains.build_ar_garch_chain(demand, config.periods, resolution, problem.holding_share)
    assert isinstance(demand, DiscreteDemand)
    mean, std = problem.demand_moments
    lowest, highest = backlog_solver.find_position_range(problem, mean + 8 * std, config)
    return demand_chains.build_independent_chain(demand, highest - lowest, resolution)
