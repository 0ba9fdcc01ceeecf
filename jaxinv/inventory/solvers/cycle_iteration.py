"""Value iteration whose sweep is one cycle of periods, after which both demand and reviews repeat.

A value array has two rows: the cost, and under the same decisions the expected number of periods in which a bound of
the grid is binding.
"""

from collections.abc import Callable
from math import inf, lcm
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxinv.core import interrupts
from jaxinv.core.arrays import ceil_div
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.solvers.iteration import DAMPING, MAX_SWEEPS, OptimalCost, SolverConfig, sum_discount_weights
from jaxinv.inventory.solvers.tables import DecisionTable, create_array_interner

COST, BINDING_COUNT = range(2)  # the rows of a value array
_WARMUP_WEIGHT = 1e-8  # breaks ties, so that a free warm-up does not drift to the edge of the grid


class Timeline(NamedTuple):
    """The weight of each period's cost, and the cycles of a run."""

    periods: float  # may be infinite
    warmup: int
    discount: float
    cycle_length: int

    @classmethod
    def from_config(cls, config: SolverConfig, discount: float, cycle_length: int) -> Self:
        """Return the timeline of `config`. The criterion "average" ignores `discount`."""
        periods = inf if config.is_infinite_horizon else config.periods
        return cls(periods, config.warmup, 1.0 if config.criterion == "average" else discount, cycle_length)

    def get_weight(self, period: int, delay: int = 0) -> float:
        """Return the weight of the cost `delay` periods after `period`, in the values of `period`."""
        charged_period = period + delay
        if charged_period >= self.periods:
            return 0.0
        if charged_period < self.warmup:
            return _WARMUP_WEIGHT
        return self.discount ** (charged_period - max(period, self.warmup))

    def get_discount(self, period: int) -> float:
        """Return the factor of the next period's values, in those of `period`."""
        return self.discount if period >= self.warmup else 1.0

    def count_repeats(self, cycle: int, delay: int) -> int:
        """Return how many cycles just before `cycle` have its weights, if a period charges up to `delay` ahead."""
        start = cycle * self.cycle_length
        stop = start + self.cycle_length + delay
        if stop <= self.warmup:
            return cycle
        if start >= self.warmup and stop <= self.periods:
            return (start - self.warmup) // self.cycle_length
        return 0


class GridModel(Protocol):
    """A problem on a finite grid of states."""

    @property
    def timeline(self) -> Timeline:
        """The weights of its periods."""

    @property
    def delay(self) -> int:
        """How many periods ahead a period charges costs."""

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The shape of the grid."""

    @property
    def max_decision(self) -> int:
        """An upper bound on the decisions of `apply_bellman`."""

    def apply_bellman(self, values: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the decisions of `period`, given the next period's `values`."""

    def get_initial_value(self, values: np.ndarray) -> float:
        """Return the initial state's entry in one row of a value array."""

    def compute_initial_cost(self) -> float:
        """Return the weighted costs of the first `delay` periods, which no period charges."""


@serializable("inventory.solver.cycle_table")
class CycleTable(NamedTuple):
    """Decisions by the number of later cycles, the period of the cycle, and the state."""

    table: DecisionTable
    state_count: int
    cycle_length: int
    cycle_offsets: np.ndarray  # the period of the cycle, by [phase, review phase]
    repeats: np.ndarray  # [2, (later cycles, count)]: the decisions that `count` earlier cycles share
    cycle_count: int
    steady_row: int  # of the earliest scored cycle; it applies to cycles before the solved run

    def get_decision(self, observation: PyTree, remaining_periods: Array, state_index: Array) -> Array:
        """Return the decision in the state `state_index`, at the phases of `observation`."""
        phases = get_observed_phase(observation), get_observed_phase(observation, "review_phase")
        offset = jnp.asarray(self.cycle_offsets)[phases]
        later_cycles = (remaining_periods + offset) // self.cycle_length
        skipped_cycles = jnp.clip(later_cycles - self.repeats[:, 0], 0, self.repeats[:, 1]).sum()
        row = jnp.where(later_cycles < self.cycle_count, later_cycles - skipped_cycles, self.steady_row)
        return self.table.get_decision(row, offset * self.state_count + state_index)


class CycleSolution(NamedTuple):
    """The result of `solve_model`."""

    value: OptimalCost  # the weighted mean cost of a scored period
    binding_frequency: float  # the weighted number of periods in which a bound is binding, per scored period
    rows: list[np.ndarray]  # each cycle's decisions, from the last cycle backwards
    repeats: list[tuple[int, int]]  # see `CycleTable`
    steady_row: int

    def build_table(self, phase_count: int, review_period: int = 1) -> CycleTable:
        """Return the decisions in the form that a policy reads."""
        cycle_length = lcm(phase_count, review_period)
        offsets = np.arange(cycle_length)
        cycle_offsets = np.zeros((phase_count, review_period), np.int32)
        cycle_offsets[offsets % phase_count, offsets % review_period] = offsets
        return CycleTable(
            table=DecisionTable.from_decisions(self.rows, None),
            state_count=self.rows[0].size // cycle_length,
            cycle_length=cycle_length,
            cycle_offsets=cycle_offsets,
            repeats=np.array([*self.repeats, (0, 0), (0, 0)][:2], np.int32),
            cycle_count=len(self.rows) + sum(count for _, count in self.repeats),
            steady_row=self.steady_row,
        )


def solve_model(model: GridModel, tolerance: float) -> CycleSolution:
    """Minimize the weighted cost of `model`, to within the relative `tolerance`."""
    solve = _solve_infinite_horizon if model.timeline.periods == inf else _solve_finite_horizon
    return solve(model, tolerance)


def _sweep_cycle(model: GridModel, values: np.ndarray, cycle: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values at the start of `cycle`, and its decisions by [period, state]."""
    cycle_length = model.timeline.cycle_length
    start = cycle * cycle_length
    decisions = np.zeros((cycle_length, *model.state_shape), np.min_scalar_type(model.max_decision))
    for period in reversed(range(start, int(min(start + cycle_length, model.timeline.periods)))):
        interrupts.check()
        values, decisions[period - start] = model.apply_bellman(values, period)
    return values, decisions


def _summarize_change(change: np.ndarray, get_initial_value: Callable[[np.ndarray], float]) -> np.ndarray:
    """Return the midpoint, minimum and maximum of a change in cost, and the change in the initial binding count."""
    low = change[COST].min()
    high = change[COST].max()
    return np.array([(low + high) / 2, low, high, get_initial_value(change[BINDING_COUNT])])


def _read_initial_values(model: GridModel, values: np.ndarray) -> np.ndarray:
    """Return the initial state's values, in the layout of `_summarize_change`."""
    cost = model.get_initial_value(values[COST]) + model.compute_initial_cost()
    return np.array([cost, cost, cost, model.get_initial_value(values[BINDING_COUNT])])


def _solve_infinite_horizon(model: GridModel, tolerance: float) -> CycleSolution:
    """The bounds are Odoni's, or with a discount MacQueen's."""
    timeline = model.timeline
    cycle_discount = timeline.discount**timeline.cycle_length
    values = np.zeros((2, *model.state_shape))
    for _ in range(ceil_div(MAX_SWEEPS, timeline.cycle_length)):
        updated, decisions = _sweep_cycle(model, values, 0)
        per_cycle = _summarize_change(updated - values, model.get_initial_value)
        if cycle_discount < 1:
            per_cycle += (1 - cycle_discount) * _read_initial_values(model, values)
        _, low, high, _ = per_cycle
        if high - low <= tolerance * abs(high) + 1e-13 * abs(updated[COST]).max():
            break
        values += DAMPING * (updated - values)
    *bounds, frequency = per_cycle / sum_discount_weights(timeline.cycle_length, timeline.discount)
    return CycleSolution(OptimalCost(*bounds), frequency, [decisions], [], 0)


def _solve_finite_horizon(model: GridModel, tolerance: float) -> CycleSolution:
    """Once a sweep changes all costs equally, the earlier cycles with the same weights repeat its decisions."""
    timeline = model.timeline
    cycle_length = timeline.cycle_length
    periods = int(timeline.periods)
    cycle_count = ceil_div(periods, cycle_length)
    intern_array = create_array_interner()
    values = np.zeros((2, *model.state_shape))
    skipped = np.zeros(4)  # what the repeated cycles add to `values`, in the layout of `_summarize_change`
    rows: list[np.ndarray] = []
    repeats = []
    steady_row = 0
    cycle = cycle_count - 1
    while cycle >= 0:
        start = cycle * cycle_length
        updated, decisions = _sweep_cycle(model, values, cycle)
        steady_row = len(rows) if start >= timeline.warmup else steady_row
        rows.append(intern_array(decisions))
        cycle_discount = timeline.discount ** np.clip(start + cycle_length - timeline.warmup, 0, cycle_length)
        skipped *= cycle_discount
        if repeat_count := timeline.count_repeats(cycle, model.delay):
            repeat_weight = cycle_discount * sum_discount_weights(repeat_count, cycle_discount)
            increase = repeat_weight * _summarize_change(updated - values, model.get_initial_value)
            _, low, high, _ = increase
            scale = abs(updated[COST].min() + skipped[0] + high)
            # At MAX_SWEEPS the bounds are still valid, only wider than the tolerance.
            if high - low <= tolerance / 2 * scale or len(rows) * cycle_length >= MAX_SWEEPS:
                skipped += increase
                repeats.append((cycle_count - 1 - cycle, repeat_count))
                cycle -= repeat_count
        values = updated
        cycle -= 1
    total_weight = sum_discount_weights(periods - timeline.warmup, timeline.discount)
    *bounds, frequency = (_read_initial_values(model, values) + skipped) / total_weight
    return CycleSolution(OptimalCost(*bounds), frequency, rows, repeats, steady_row)
