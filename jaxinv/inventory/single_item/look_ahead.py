"""Look-Ahead: in each period, plan optimally for the forecast as if it were certain, and place the first order."""

from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import FiniteHorizonPolicy, derived, parameter, require
from jaxinv.core.binding import PolicyTraits, attach_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.stocking_point import Observation

_KNOT_COUNT = 64
_MIN_DEFAULT_HORIZON = 12
_DEFAULT_HORIZON_CYCLES = 3  # the order cycles that the default horizon spans
_LONG_PLAN_STEP_COUNT = 32  # of a default horizon above the minimum
_MAX_FORECAST_PERIODS = 1024  # later periods repeat the last forecast


class LotSizingPlan(NamedTuple):
    """The cost and the first period's order of an optimal plan."""

    cost: Array
    first_order: Array


def solve_lot_sizing(
    net_demands: Array,
    setup_cost: ArrayLike,
    holding_cost: ArrayLike,
    backlog_cost: ArrayLike,
    lost_sale_cost: ArrayLike,
    step_starts: Array | np.ndarray | None = None,
) -> LotSizingPlan:
    """Solve Wagner and Whitin's lot-sizing problem with shortages exactly.

    Between orders in periods i and j, the demand of period k is either held from i or short until j, whichever is
    cheaper. So a plan is a shortest path through the ordering periods.

    Args:
        net_demands: Each period's demand, net of the initial stock.
        setup_cost: The cost of an order, for all periods or for each.
        holding_cost: The cost of holding a unit for a period.
        backlog_cost: The cost of a unit short, for each period until the next order or the plan's end.
        lost_sale_cost: The one-time cost of a unit short.
        step_starts: If each demand is that of several periods, the first period of each, and then the plan's end.

    Examples:
        >>> plan = solve_lot_sizing(jnp.array([10.0, 10.0, 10.0]), 45, 1, 50, 0)
        >>> float(plan.cost), float(plan.first_order)
        (75.0, 30.0)
    """
    step_count = len(net_demands)
    next_order_steps = np.arange(step_count + 1)[:, None]  # j
    demand_steps = np.arange(step_count)[None]  # k
    is_before_next_order = demand_steps < next_order_steps
    starts = jnp.arange(step_count + 1) if step_starts is None else step_starts
    demand_times = (starts[None, :-1] + starts[None, 1:] - 1) / 2
    shortage_costs = jnp.where(
        is_before_next_order, backlog_cost * (starts[:, None] - demand_times) + lost_sale_cost, 0
    )

    def solve_order_step(costs_to_go: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        step, step_setup_cost = inputs
        holding_costs = holding_cost * (demand_times - starts[step])
        unit_costs = jnp.where(demand_steps >= step, jnp.minimum(holding_costs, shortage_costs), 0)
        total_costs = step_setup_cost + _multiply_precisely(unit_costs, net_demands) + costs_to_go
        cost_by_next_order = jnp.where(next_order_steps[:, 0] > step, total_costs, jnp.inf)
        return costs_to_go.at[step].set(cost_by_next_order.min()), cost_by_next_order

    inputs = jnp.arange(step_count), jnp.broadcast_to(setup_cost, step_count)
    costs_to_go, cost_by_next_order = lax.scan(solve_order_step, jnp.zeros(step_count + 1), inputs, reverse=True)
    cost_if_waiting = (_multiply_precisely(shortage_costs, net_demands) + costs_to_go)[1:].min()
    first_orders = _multiply_precisely(
        is_before_next_order & (holding_cost * demand_times <= shortage_costs), net_demands
    )
    first_order = jnp.where(costs_to_go[0] <= cost_if_waiting, first_orders[cost_by_next_order[0].argmin()], 0)
    return LotSizingPlan(jnp.minimum(costs_to_go[0], cost_if_waiting), first_order)


def _multiply_precisely(matrix: ArrayLike, vector: Array) -> Array:
    return jnp.dot(matrix, vector, precision="highest")


@serializable("look_ahead.forecasts", step_starts="starts")
class ForecastTable(NamedTuple):
    """Expected demands, for evenly spaced previous demands from 0, or for each phase of periodic demand."""

    spacing: ArrayLike
    table: ArrayLike  # [knot, each period of the lead time and then each step of the plan]
    step_starts: Array | np.ndarray  # the first period of each step, and then the plan's end

    def interpolate_forecast(self, previous_demand: Array) -> Array:
        """Return the row for `previous_demand`. Above the last knot, it is extrapolated linearly."""
        table = jnp.asarray(self.table)
        coordinate = previous_demand / self.spacing
        knot = jnp.minimum(coordinate.astype(int), len(table) - 2)
        return table[knot] + (coordinate - knot) * (table[knot + 1] - table[knot])


@serializable("look_ahead", step_count="steps")
class LookAhead(FiniteHorizonPolicy):
    """The paper's Look-Ahead. It knows the model, but not the latent state."""

    fits = VariantDynamics
    given = "model"
    traits = PolicyTraits(prepares_at_random=False)

    horizon: int | None = parameter(
        None,
        "The periods planned, from this order's arrival. By default 3 order cycles and at least 12, "
        "up to the end of the run.",
        static=True,
        ge=1,
        le=128,
    )
    forecast: Literal["mean", "unclipped"] = parameter(
        "mean", "The conditional mean of demand, or the plain AR recursion, which ignores the clipping at zero."
    )

    step_count: int = derived(_MIN_DEFAULT_HORIZON, static=True, persistent=True)

    def bind_problem(self, problem: SingleItemDynamics) -> Self:
        """Return the policy for `problem`, with its number of planning steps."""
        step_count = self.horizon
        if not step_count:
            is_short = _DEFAULT_HORIZON_CYCLES * problem.order_cycle <= _MIN_DEFAULT_HORIZON
            step_count = _MIN_DEFAULT_HORIZON if is_short else _LONG_PLAN_STEP_COUNT
        return replace_unvalidated(attach_problem(self, problem), step_count=step_count)

    @override
    def suits(self, problem: VariantDynamics) -> None:
        problem.reject_options("look_ahead")
        message = f'"unclipped" needs ar_garch demand; got {type(problem.demand).__name__}'
        require(self.forecast == "mean" or isinstance(problem.demand, ArGarch), "forecast", message)

    @override
    def prepare(self, periods: int, key: Array) -> ForecastTable:
        demand = self.problem.demand
        lead_time = self.problem.lead_time
        mean, std = self.problem.demand_moments
        spacing = np.ceil(max(1, mean + 8 * std) / (_KNOT_COUNT - 1))
        starts = self._compute_step_starts()
        compute_forecast = demand.forecast if self.forecast == "mean" else demand.forecast_unclipped
        forecast_periods = lead_time + min(starts[-1], _MAX_FORECAST_PERIODS)
        if demand.phase_count == 1:
            table = compute_forecast(spacing * np.arange(_KNOT_COUNT), forecast_periods)
        else:
            phases = np.add.outer(np.arange(demand.phase_count), np.arange(forecast_periods)) % demand.phase_count
            table = demand.compute_phase_moments()[0][phases]
        lead_time_demands, plan_demands = np.split(np.asarray(table, float), [lead_time], 1)
        clipped_starts = np.minimum(starts, plan_demands.shape[1])
        cumulative_demands = np.pad(plan_demands.cumsum(1), [(0, 0), (1, 0)])[:, clipped_starts]
        cumulative_demands += (starts - clipped_starts) * plan_demands[:, -1:]
        return ForecastTable(spacing, np.hstack([lead_time_demands, np.diff(cumulative_demands)]), starts)

    @override
    def action(self, observation: Observation, remaining_periods: Array, draw: Array) -> Array:
        problem = self.problem
        lead_time = problem.lead_time
        starts = self.prepared.step_starts
        if problem.phase_count == 1:
            forecast = self.prepared.interpolate_forecast(observation.previous_demand)
        else:
            forecast = jnp.asarray(self.prepared.table)[get_observed_phase(observation)]
        for demand in forecast[:lead_time]:
            observation, _ = problem.advance(observation, jnp.zeros(()), demand)
        demands = forecast[lead_time:]
        setup_cost = problem.setup_cost
        if self.horizon is None:  # after the run there is no demand, and a free order clears any backlog
            sale_periods = remaining_periods + 1 - lead_time
            demands *= jnp.clip((sale_periods - starts[:-1]) / jnp.diff(starts), 0, 1)
            setup_cost *= starts[:-1] < sale_periods
        net_demands = jnp.diff(jnp.maximum(jnp.cumsum(demands) - observation.stock, 0), prepend=0)
        # Backlog at the plan's end is purchased then, so purchases cost the same in every plan.
        backlog_cost = 0 if problem.unmet == "lost" else problem.shortage_penalty
        lost_sale_cost = problem.shortage_penalty if problem.unmet == "lost" else 0
        plan = solve_lot_sizing(net_demands, setup_cost, problem.holding_cost, backlog_cost, lost_sale_cost, starts)
        return plan.first_order if self.horizon else plan.first_order * (sale_periods > 0)

    @override
    def footprint(self) -> int:
        return 2 * self.step_count**2

    def _compute_step_starts(self) -> np.ndarray:
        """A long plan has one step for this period and longer steps for the rest, which bounds its running time."""
        horizon = self.horizon or max(self.step_count, _DEFAULT_HORIZON_CYCLES * float(self.problem.order_cycle))
        return np.append(0, np.linspace(1, horizon, self.horizon or self.step_count).round().astype(int))
