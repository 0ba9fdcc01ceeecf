"""Value iteration for a finite or an infinite horizon. Each problem's solver provides its Bellman operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core import interrupts
from jaxinv.core.arrays import ceil_div
from jaxinv.core.registry import serializable

MAX_SWEEPS = 100_000
DAMPING = 0.7

DecisionT = TypeVar("DecisionT")
ProblemT_contra = TypeVar("ProblemT_contra", contravariant=True)
StateT_contra = TypeVar("StateT_contra", contravariant=True)
SweepResult = tuple[np.ndarray, Callable[[], DecisionT]]  # the updated values, and a function that finds the decisions
PeriodSweep = Callable[[np.ndarray, int], SweepResult[DecisionT]]  # takes the next period's values, and the period


class SolverConfig(NamedTuple):
    """The objective and the accuracy of a solve."""

    periods: int
    criterion: Literal["finite", "average", "discounted"]
    tolerance: float  # relative, on the cost of a period
    resolution: float = 1.0  # scales the number of grid points
    warmup: int = 0  # the number of initial periods whose costs are not scored; 0 for an infinite horizon

    @property
    def scored_periods(self) -> int:
        """The number of periods after the warm-up."""
        return self.periods - self.warmup

    @property
    def is_infinite_horizon(self) -> bool:
        """Whether the criterion is "average" or "discounted"."""
        return self.criterion != "finite"


@serializable("solver.value")
class OptimalCost(NamedTuple):
    """The optimal expected cost per scored period, with a lower and an upper bound."""

    exact: float
    low: float
    high: float

    def add_constant(self, cost: float) -> "OptimalCost":
        """Return the estimate and the bounds, each increased by `cost`."""
        return OptimalCost(*(value + cost for value in self))

    def add_grid_error(self, coarse_cost: "OptimalCost") -> "OptimalCost":
        """Widen the bounds by the discretization error, estimated from `coarse_cost` at half the resolution."""
        error = abs(coarse_cost.exact - self.exact)
        return OptimalCost(self.exact, self.low - error, self.high + error)


class OptimalDecisions(Protocol[ProblemT_contra, StateT_contra]):
    """A solved policy."""

    def select_order(self, problem: ProblemT_contra, state: StateT_contra, remaining_periods: Array) -> Array:
        """Return the optimal order in `state`, when `remaining_periods` periods follow this one."""


@serializable("solver.result")
class SolverResult(NamedTuple):
    """What an inventory solver returns."""

    value: OptimalCost
    decisions: OptimalDecisions
    scored_cost: float | None = None  # the expected `cost` of a run, if the solver computes it


@serializable("solver.warmup_rows")
class WarmupRows(NamedTuple):
    """The rows of a decision table for the last periods of the warm-up. They follow those of the scored periods."""

    first_row: int
    scored_steps: int  # the `remaining_periods` of the last warm-up period
    row_count: int


def is_in_warmup(remaining_periods: Array, warmup: WarmupRows | None) -> Array:
    """Return whether the period with `remaining_periods` later periods has a warm-up row."""
    if warmup is None:
        return jnp.array(False)
    index = remaining_periods - warmup.scored_steps
    return (index >= 0) & (index < warmup.row_count)


def find_row(remaining_periods: Array, table_length: int, warmup: WarmupRows | None) -> Array:
    """Return the row of a decision table for a period. Periods without a row of their own use the last scored row."""
    if warmup is None:
        return jnp.clip(remaining_periods, 0, table_length - 1)
    scored_row = jnp.maximum(jnp.minimum(remaining_periods, warmup.first_row - 1), 0)
    return jnp.where(
        is_in_warmup(remaining_periods, warmup), remaining_periods - warmup.scored_steps + warmup.first_row, scored_row
    )


class IterationResult(NamedTuple, Generic[DecisionT]):
    """The result of value iteration."""

    value: OptimalCost
    decisions: list[DecisionT]  # from the last period backwards, as `find_row` indexes them
    warmup_rows: WarmupRows | None


def run_value_iteration(
    sweep: Callable[[np.ndarray], SweepResult[DecisionT]],
    shape: tuple[int, ...],
    get_initial_value: Callable[[np.ndarray], float],
    step_count: int,
    config: SolverConfig,
    warmup_sweep: Callable[[np.ndarray, int], SweepResult[DecisionT]],
    discount: float = 1.0,
) -> IterationResult[DecisionT]:
    """Call `run_periodic_iteration` for stationary demand.

    `sweep` is the Bellman operator of a scored period. `warmup_sweep` is that of an unscored one, and also receives
    the number of warm-up sweeps done so far.
    """
    warmup_steps = min(config.warmup, step_count)

    def sweep_period(values: np.ndarray, period: int) -> SweepResult[DecisionT]:
        return sweep(values) if period >= warmup_steps else warmup_sweep(values, warmup_steps - 1 - period)

    return run_periodic_iteration(sweep_period, shape, get_initial_value, step_count, config, 1, discount)


def run_periodic_iteration(
    sweep: PeriodSweep[DecisionT],
    shape: tuple[int, ...],
    get_initial_value: Callable[[np.ndarray], float],
    step_count: int,
    config: SolverConfig,
    phase_count: int,
    discount: float = 1.0,
) -> IterationResult[DecisionT]:
    """Minimise the cost of the scored periods, and then use the warm-up to reach their best first state.

    If a cycle of sweeps increases every value by between low and high, so does every later cycle (Odoni). When the two
    meet, they equal a cycle's long-run cost, which also gives the rest of a finite horizon. With a discount, each later
    increase is smaller by that of a cycle (MacQueen), and the result is the discount-weighted mean cost.

    Args:
        sweep: The Bellman operator. It does not discount in the warm-up. An infinite horizon repeats the first cycle.
        shape: The shape of the value array.
        get_initial_value: Reads the value of the initial state from a value array.
        step_count: The number of sweeps in the horizon, including the warm-up.
        config: The objective and the tolerance.
        phase_count: The number of periods in a cycle, after which the operator repeats.
        discount: The discount factor that `sweep` applies.
    """
    iteration = _ValueIteration(sweep, shape, get_initial_value, config, phase_count, discount)
    return iteration.solve_infinite_horizon() if config.is_infinite_horizon else iteration.solve_run(step_count)


@dataclass(frozen=True)
class _ValueIteration(Generic[DecisionT]):
    """The arguments of `run_periodic_iteration`. At `MAX_SWEEPS` its bounds are valid, but wider than the tolerance."""

    sweep: PeriodSweep[DecisionT]
    shape: tuple[int, ...]
    get_initial_value: Callable[[np.ndarray], float]
    config: SolverConfig
    phase_count: int
    discount: float

    def solve_infinite_horizon(self) -> IterationResult[DecisionT]:
        cycle_discount = self.discount**self.phase_count
        values = np.zeros(self.shape)
        for cycles_left in reversed(range(ceil_div(MAX_SWEEPS, self.phase_count))):
            interrupts.check()
            updated, find_first_decisions = self.sweep(self._sweep_later_phases(values), 0)
            change = updated - values
            increase = _bound_change(change)
            cycle_cost = increase.add_constant((1 - cycle_discount) * self.get_initial_value(values))
            if self._is_converged(increase.high - increase.low, cycle_cost.high, updated) or not cycles_left:
                break
            values = values + DAMPING * change  # undamped, a periodic policy oscillates
        _, later_decisions = self._sweep_periods(values, range(1, self.phase_count))
        value = OptimalCost(*np.divide(cycle_cost, sum_discount_weights(self.phase_count, self.discount)))
        return IterationResult(value, [*later_decisions, find_first_decisions()], None)

    def solve_run(self, step_count: int) -> IterationResult[DecisionT]:
        warmup_steps = min(self.config.warmup, step_count)
        total_weight = sum_discount_weights(self.config.scored_periods, self.discount)
        cycle_discount = self.discount**self.phase_count
        values = np.zeros(self.shape)
        decisions: list[DecisionT] = []
        remainder = np.zeros(3)  # the cost of the cycles that convergence skips: an estimate, and its two bounds
        for start in reversed(range(warmup_steps, step_count, self.phase_count)):
            previous_values = values
            periods = range(start, min(start + self.phase_count, step_count))
            values, cycle_decisions = self._sweep_periods(values, periods)
            decisions += cycle_decisions
            if len(periods) < self.phase_count:
                continue
            increase = _bound_change(values - previous_values)
            remaining_weight = sum_discount_weights((start - warmup_steps) // self.phase_count, cycle_discount)
            remainder = cycle_discount * remaining_weight * np.array(increase)
            error = increase.high - increase.low
            scale = increase.high
            if self.discount < 1:
                # After a warm-up the first scored state is a good one, and may cost far less than the initial state.
                first_value = values.min() if warmup_steps else self.get_initial_value(values)
                error *= remaining_weight / total_weight
                scale = (first_value + remainder[2]) / total_weight
            if self._is_converged(error, scale, values) or len(decisions) >= MAX_SWEEPS:
                break
        totals, warmup_decisions = self._iterate_warmup(values, warmup_steps)
        warmup_rows = WarmupRows(len(decisions), step_count - warmup_steps, len(warmup_decisions))
        value = OptimalCost(*(totals + remainder) / total_weight)
        return IterationResult(value, decisions + warmup_decisions, warmup_rows if warmup_steps else None)

    def _iterate_warmup(self, values: np.ndarray, step_count: int) -> tuple[np.ndarray, list[DecisionT]]:
        """Return the initial state's value with its two bounds, and the decisions from the last warm-up period back.

        Once all states have the same value, no earlier decision affects the score.
        """
        decisions = []
        for period in reversed(range(step_count)[-MAX_SWEEPS:]):
            interrupts.check()
            values, find_decisions = self.sweep(values, period)
            decisions.append(find_decisions())
            if np.ptp(values) <= self.config.tolerance * abs(values.min()):
                break
        if len(decisions) == step_count:
            return np.full(3, self.get_initial_value(values)), decisions
        return np.array([self.get_initial_value(values), values.min(), values.max()]), decisions

    def _sweep_later_phases(self, values: np.ndarray) -> np.ndarray:
        """Return the values after the first period of a cycle, given those after its last."""
        for phase in reversed(range(1, self.phase_count)):
            interrupts.check()
            values, _ = self.sweep(values, phase)
        return values

    def _sweep_periods(self, values: np.ndarray, periods: range) -> tuple[np.ndarray, list[DecisionT]]:
        """Return the values before `periods`, given those after them, and the decisions from the last period back."""
        decisions = []
        for period in reversed(periods):
            interrupts.check()
            values, find_decisions = self.sweep(values, period)
            decisions.append(find_decisions())
        return values, decisions

    def _is_converged(self, error: float, scale: float, values: np.ndarray) -> bool:
        return error <= self.config.tolerance * abs(scale) + 1e-13 * abs(values.flat[0])


def _bound_change(change: np.ndarray) -> OptimalCost:
    low = change.min()
    high = change.max()
    return OptimalCost((low + high) / 2, low, high)


def compute_suffix_minimum(values: np.ndarray) -> np.ndarray:
    """Return the minimum of each entry of a matrix and all later entries in its row."""
    return np.minimum.accumulate(values[:, ::-1], 1)[:, ::-1]


def sum_discount_weights(periods: int, discount: float) -> float:
    """Return the sum of `discount`^t for t from 0 to `periods` - 1."""
    return periods if discount == 1 else np.expm1(periods * np.log(discount)) / (discount - 1)
