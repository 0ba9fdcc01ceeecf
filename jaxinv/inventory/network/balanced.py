"""The policy of the relaxation in `echelon_recursion`, which also reports the relaxation's lower bound."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Metrics, Policy, parameter, require
from jaxinv.core.backends import map_runs
from jaxinv.core.binding import PolicyTraits, bind_problem, prepare_policy
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import RunSchedule, simulate_batch
from jaxinv.core.registry import serializable
from jaxinv.core.subclasses import cast_to_builtin
from jaxinv.inventory.network import echelon_recursion
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.info import NetworkObservation
from jaxinv.inventory.network.reorder_point import EchelonReorderPoint, select_base_rule
from jaxinv.inventory.network.solver import SerialSolver
from jaxinv.inventory.network.tree import SupplierTree
from jaxinv.inventory.solvers.applicability import find_model_change
from jaxinv.inventory.solvers.iteration import SolverConfig
from jaxinv.inventory.solvers.limits import convert_to_footprint

_KNOT_COUNT = 256
_VALIDATION_PERIODS = 2**23  # of all runs and nodes
_MIN_VALIDATION_RUNS = 16
_MAX_VALIDATION_RUNS = 4096
_STANDARD_ERROR_MARGIN = 2.0
_RUN_BUFFERS = 8  # copies of a run's footprint while it is simulated


@serializable("balanced.shares", first_knots="first")
class AllocationTable(NamedTuple):
    """Each node's share of its supplier's echelon stock, at evenly spaced knots. It is extrapolated linearly."""

    first_knots: np.ndarray
    spacing: np.ndarray
    table: np.ndarray  # [node, knot]

    @classmethod
    def from_solution(
        cls, solution: echelon_recursion.EchelonSolution, tree: SupplierTree, levels: np.ndarray
    ) -> "AllocationTable":
        """Tabulate the allocations of `solution`. The share of a root is its entry of `levels`."""
        first_knots = np.zeros(tree.node_count)
        spacing = np.ones(tree.node_count)
        table = np.repeat(levels[:, None], _KNOT_COUNT, 1)
        for supplier, allocation in solution.allocations.items():
            is_customer = np.equal(tree.suppliers, supplier)
            steps_per_knot = 1 + len(allocation.recipients) // (_KNOT_COUNT - 3)
            # This total must be a knot, since the shares change slope there.
            sufficient_stock = allocation.cost.first_point + len(allocation.recipients) - 1
            totals = sufficient_stock + steps_per_knot * np.arange(2 - _KNOT_COUNT, 2)
            first_knots[is_customer] = solution.step * totals[0]
            spacing[is_customer] = solution.step * steps_per_knot
            table[is_customer] = solution.step * allocation.allocate_totals(totals)
        return cls(first_knots, spacing, table)

    def interpolate_shares(self, supplier_stock: Array) -> Array:
        """Return each node's share, given the echelon stock of its supplier."""
        coordinates = (supplier_stock - self.first_knots) / self.spacing
        knots = jnp.clip(coordinates, 0, _KNOT_COUNT - 2).astype("int32")
        nodes = np.arange(len(self.table))
        lower, upper = (jnp.asarray(self.table)[nodes, knots + offset] for offset in (0, 1))
        return lower + (coordinates - knots) * (upper - lower)


@serializable("balanced.relaxation", long_run_bound="bound")
class Relaxation(NamedTuple):
    """The lower bounds and the policy of the relaxation."""

    long_run_bound: float  # on the long-run average cost
    levels: np.ndarray
    shares: AllocationTable
    run_bound: ArrayLike | None = None  # on the mean cost of a scored period
    fitted_levels: ArrayLike | None = None  # of the echelon base-stock rule
    uses_fitted_rule: ArrayLike = 0.0
    fitted_reorder_points: ArrayLike | None = None  # if there are set-up costs


@serializable("balanced")
class Balanced(Policy):
    """Each node orders up to its share of its supplier's echelon stock, in the relaxation that gives `lower_bound`.

    The relaxation assumes that a supplier can take stock back, and it has no set-up costs or capacities. Unless its
    policy is significantly cheaper on validation runs than the fitted `echelon_base_stock` or, with set-up costs,
    `echelon_reorder_point`, that rule is used instead.
    """

    fits = NetworkDynamics
    given = "model"
    traits = PolicyTraits(prepares_at_random=False, training_problem_metrics=("lower_bound", "long_run_lower_bound"))

    resolution: float = parameter(1.0, "Scales the number of grid points, where demand needs a grid.", ge=0.25, le=16)

    @override
    def suits(self, problem: NetworkDynamics) -> None:
        echelon_recursion.validate_assumptions(problem, "the bound")
        message = (
            f"the bound needs the same demand in every period; got periodic demand with {problem.phase_count} phases; "
            "use echelon_base_stock with by_phase = true"
        )
        require(problem.phase_count == 1, "kind", message)
        message = f"must be at least 0 for the bound; got {problem.correlation}"
        require(problem.tree.is_serial or problem.correlation >= 0, "correlation", message)

    @override
    def preparing_footprint(self, periods: int) -> int:
        problem = self.problem
        config = self._create_config(periods)
        solver_bytes = (
            echelon_recursion.estimate_peak_bytes(problem, config) + 64 * _KNOT_COUNT * problem.tree.node_count
        )
        if self._needs_serial_bound():
            solver_bytes += SerialSolver().estimate_peak_bytes(problem, config)
        fitting_footprint = bind_problem(select_base_rule(problem), problem).preparing_footprint(periods)
        validation_footprint = _count_validation_runs(problem, periods) * problem.footprint() * _RUN_BUFFERS
        return convert_to_footprint(problem, solver_bytes) + max(fitting_footprint, validation_footprint)

    @override
    def prepare(self, periods: int, key: Array) -> Relaxation:
        rule = prepare_policy(bind_problem(select_base_rule(self.problem), self.problem), periods, key)
        fitted_levels = np.asarray(rule.levels, float)
        relaxation = self.solve_relaxation(periods)._replace(fitted_levels=fitted_levels)
        if isinstance(rule, EchelonReorderPoint):
            relaxation = relaxation._replace(fitted_reorder_points=np.asarray(rule.reorder_points, float))
        is_cheaper = self._is_relaxation_cheaper(relaxation, self._create_config(periods), jax.random.fold_in(key, 1))
        return relaxation._replace(uses_fitted_rule=float(not is_cheaper))

    def solve_relaxation(self, periods: int) -> Relaxation:
        """Return the bounds and the relaxation's policy. The bounds are NaN if a subclass changes the model."""
        problem = cast_to_builtin(self.problem)
        config = self._create_config(periods)
        solution = echelon_recursion.run_recursion(problem, self.resolution)
        levels = solution.compute_levels(problem.tree)
        relaxation = Relaxation(np.nan, levels, AllocationTable.from_solution(solution, problem.tree, levels), np.nan)
        if find_model_change(self.problem):
            return relaxation
        run_bound = echelon_recursion.compute_run_bound(problem, solution, config)
        if self._needs_serial_bound():
            run_bound = SerialSolver().solve(problem, config).value.low
        return relaxation._replace(long_run_bound=solution.value.exact, run_bound=run_bound)

    def _create_config(self, periods: int) -> SolverConfig:
        warmup = min(self.problem.problem_info.warmup, periods - 1)
        return SolverConfig(periods, "finite", 1e-6, self.resolution, warmup)

    def _needs_serial_bound(self) -> bool:
        """Return whether the network is serial with transit costs, which only its finite-horizon optimum includes."""
        return self.problem.tree.is_serial and bool(self.problem.cost_rates.transit.any())

    def _is_relaxation_cheaper(self, relaxation: Relaxation, config: SolverConfig, key: Array) -> bool:
        """Compare it with the fitted rule on common random numbers, allowing for a shortage that no run has sampled."""
        stream = np.asarray(jax.random.key_data(key))
        schedule = RunSchedule(config.periods, config.warmup, stream, stream)
        replications = np.arange(_count_validation_runs(self.problem, config.periods), dtype=np.uint32)

        def simulate_costs(uses_fitted_rule: float) -> np.ndarray:
            policy = replace_unvalidated(self, prepared=relaxation._replace(uses_fitted_rule=uses_fitted_rule))
            shared = jax.tree.map(jnp.asarray, (policy, schedule))
            return map_runs(_simulate_cost, shared, replications, self.problem.footprint()).astype(float)

        savings = simulate_costs(1.0) - simulate_costs(0.0)
        standard_error = savings.std() / np.sqrt(len(savings)) + self.problem.rare_event()[1] / len(savings)
        return bool(savings.mean() > _STANDARD_ERROR_MARGIN * standard_error)

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def act(self, policy_state: None, observation: NetworkObservation, draw: None) -> tuple[Array, None]:
        """A supplier with a lead time of 0 also allocates what it orders in this period."""
        tree = self.problem.tree
        relaxation = self.prepared
        position = tree.sum_over_subtree(observation.position)
        stock = observation.on_hand + tree.sum_over_customers(position)
        stock = jnp.where(np.equal(tree.lead_times, 0), jnp.maximum(stock, relaxation.levels), stock)
        targets = relaxation.shares.interpolate_shares(tree.get_supplier_values(stock))
        if relaxation.fitted_levels is not None:
            targets = jnp.where(relaxation.uses_fitted_rule > 0, relaxation.fitted_levels, targets)
        if relaxation.fitted_reorder_points is not None:
            is_skipped = (relaxation.uses_fitted_rule > 0) & (position > relaxation.fitted_reorder_points)
            targets = jnp.where(is_skipped, position, targets)
        return jnp.maximum(targets - position, 0), policy_state

    @override
    def figures(self, policy_state: None) -> Metrics:
        metrics = {
            "lower_bound": self.prepared.run_bound,
            "long_run_lower_bound": self.prepared.long_run_bound,
            "uses_fitted_rule": self.prepared.uses_fitted_rule,
        }
        return {name: metric for name, metric in metrics.items() if metric is not None}


def _count_validation_runs(problem: NetworkDynamics, periods: int) -> int:
    runs = _VALIDATION_PERIODS // (periods * problem.tree.node_count)
    return min(max(runs, _MIN_VALIDATION_RUNS), _MAX_VALIDATION_RUNS)


def _simulate_cost(shared: tuple[Balanced, RunSchedule], replication: Array) -> Array:
    policy, schedule = shared
    return simulate_batch(policy.problem, policy, schedule, replication).metrics["cost"]
