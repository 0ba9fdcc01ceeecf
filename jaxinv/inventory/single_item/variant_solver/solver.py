"""The solver that selects the state space of a variant, and widens its grid while a bound is binding."""

from dataclasses import replace
from math import inf, lcm, prod

from typing_extensions import override

from jaxinv.core import require
from jaxinv.core.arrays import ceil_div
from jaxinv.core.registry import serializable
from jaxinv.errors import InputError
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.single_item.variant_solver.bounds import compute_supply_rate
from jaxinv.inventory.single_item.variant_solver.pipeline_model import PipelineModel
from jaxinv.inventory.single_item.variant_solver.position_model import PositionModel
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.solvers.cycle_iteration import CycleSolution, Timeline, solve_model
from jaxinv.inventory.solvers.iteration import SolverConfig, SolverResult, sum_discount_weights
from jaxinv.inventory.solvers.limits import SMALL_MEMORY_BYTES, estimate_decision_bytes, validate_positive_costs
from jaxinv.inventory.solvers.policy import InventorySolver
from jaxinv.inventory.solvers.widening import solve_with_widening

_WIDENING_FACTOR = 1.5
_MIN_MODEL_COUNT = 3  # further ones are tried only while their memory is small
_MAX_MODEL_COUNT = 10
_MAX_BINDING_FREQUENCY = 1e-5
_MAX_BINDING_SHARE = 1e-3  # of the frequency of shortages
_CONVERGENCE_MULTIPLE = 32  # the decisions stop changing within about this multiple of lead time + order cycle

Model = PositionModel | PipelineModel


@serializable("inventory.variant_solver")
class VariantSolver(InventorySolver[VariantDynamics]):
    """The optimal policy of `inventory` with options or periodic demand."""

    fits = VariantDynamics

    @override
    def validate_problem(self, problem: VariantDynamics) -> None:
        options = ", ".join(problem.list_active_options())
        is_independent = all(isinstance(phase, DiscreteDemand) for phase in problem.demand.list_phases())
        message = (
            f"with {options}, the optimum needs independent demand with a known distribution; "
            f"got {type(problem.demand).__name__}"
        )
        require(is_independent, "kind", message)
        message = (
            'with lost sales, a random lead time or a random yield, the optimum needs orders="whole" and an integer '
            f"initial_stock; got orders={problem.orders!r}, initial_stock={problem.initial_stock}"
        )
        is_integer = problem.orders == "whole" and problem.initial_stock % 1 == 0
        require(is_integer or not _needs_pipeline(problem), "kind", message)
        validate_positive_costs(problem.holding_cost, problem.shortage_cost)

    @override
    def estimate_peak_bytes(self, problem: VariantDynamics, config: SolverConfig) -> int:
        return max(_estimate_model_bytes(model, config) for model in _list_models(problem, config))

    @override
    def solve(self, problem: VariantDynamics, config: SolverConfig) -> SolverResult:
        max_frequency = min(_MAX_BINDING_FREQUENCY, _MAX_BINDING_SHARE * problem.holding_share)

        def is_binding(solution: CycleSolution, _: Model) -> bool:
            return solution.binding_frequency > max_frequency

        models = _list_models(problem, config)
        # Each model is dropped with its tables once the next one is taken.
        solution, model = solve_with_widening(
            lambda model: solve_model(model, config.tolerance),
            is_binding,
            lambda _: models.pop(0) if models else None,
            models.pop(0),
        )
        message = (
            f"the optimum reaches the edge of its widest grid, of shape {model.state_shape}, in a fraction "
            f"{solution.binding_frequency:.1e} of the periods, and the limit is {max_frequency:.1e}; "
            "shorten the lead time, or count demand in larger units"
        )
        require(not is_binding(solution, model), "kind", message)
        value = solution.value
        if isinstance(model, PositionModel) and not model.is_exact:
            coarse_model = replace(model, resolution=model.resolution / 2)
            value = value.add_grid_error(solve_model(coarse_model, config.tolerance).value)
        decisions = model.build_decisions(solution.build_table(problem.phase_count, problem.options.review_period))
        discount = model.timeline.discount
        if discount == 1 or config.is_infinite_horizon:
            return SolverResult(value, decisions)
        return SolverResult(value, decisions, value.exact * sum_discount_weights(config.scored_periods, discount))


def _needs_pipeline(problem: VariantDynamics) -> bool:
    """Return whether the inventory position is not a sufficient state."""
    return problem.unmet == "lost" or problem.lead_times.is_random or problem.get_option("yield_rate") < 1


def _list_models(problem: VariantDynamics, config: SolverConfig) -> list[Model]:
    """Return the grids to try, from the narrowest, or raise a `ParameterError` if that one is too large."""
    cycle_length = lcm(problem.phase_count, problem.options.review_period)
    timeline = Timeline.from_config(config, problem.get_option("discount"), cycle_length)
    supply_rate = compute_supply_rate(problem)
    demand_mean = problem.problem_info.demand_mean
    message = (
        f"supplies {supply_rate:g} usable units a period, which must exceed the mean demand of {demand_mean:g}, "
        "or the long-run average cost of backlog is infinite"
    )
    is_stable = problem.unmet == "lost" or supply_rate > demand_mean
    require(is_stable or config.criterion != "average", "capacity", message)
    first: Model = PositionModel(problem, timeline, resolution=config.resolution)
    if _needs_pipeline(problem):
        first = PipelineModel(problem, timeline)
    peak_bytes = _estimate_model_bytes(first, config)
    models = [first]
    while len(models) < (_MAX_MODEL_COUNT if peak_bytes < SMALL_MEMORY_BYTES else _MIN_MODEL_COUNT):
        wider = replace(first, scale=_WIDENING_FACTOR ** len(models))
        try:
            peak_bytes = _estimate_model_bytes(wider, config)
        except InputError:
            break
        models.append(wider)
    return models


def _estimate_model_bytes(model: Model, config: SolverConfig) -> int:
    """Return the peak memory of solving `model`, or raise a `ParameterError` if it is too large."""
    working_bytes = model.estimate_working_bytes()
    problem = model.problem
    cycle_length = model.timeline.cycle_length
    spare_rate = compute_supply_rate(problem) - problem.problem_info.demand_mean
    recovery_periods = 4 * model.state_shape[0] * getattr(model, "step", 1) / spare_rate if spare_rate > 0 else inf
    convergence_periods = _CONVERGENCE_MULTIPLE * (problem.lead_time + 1 + problem.order_cycle)
    convergence_periods += recovery_periods if problem.unmet == "backlog" else 0
    cycle_config = config._replace(periods=ceil_div(config.periods, cycle_length))
    row_size = prod(model.state_shape) * cycle_length
    row_count = convergence_periods / cycle_length + 8
    return working_bytes + estimate_decision_bytes(row_size, model.max_decision, row_count, cycle_config)
