"""The rows of a decision table whose decisions repeat with the phases of periodic demand."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxinv.core.registry import serializable
from jaxinv.inventory.solvers.iteration import DecisionT, IterationResult, SolverConfig, WarmupRows, is_in_warmup


@serializable("solver.phase_rows")
class PhaseRows(NamedTuple):
    """The phases of a table's rows, which run from the last period backwards."""

    phase_count: int
    last_phase: int  # that of row 0
    scored_row_count: int

    def find_equivalent_period(self, remaining_periods: Array, phase: Array | int, warmup: WarmupRows | None) -> Array:
        """Return the `remaining_periods` of the nearest period that is in `phase`, and has a row of its own.

        Examples:
            >>> rows = PhaseRows(phase_count=3, last_phase=2, scored_row_count=5)
            >>> rows.find_equivalent_period(jnp.arange(9), jnp.array([2, 1, 0] * 3), None).tolist()
            [0, 1, 2, 3, 4, 2, 3, 4, 2]
        """
        aligned = remaining_periods + (self.last_phase - phase - remaining_periods) % self.phase_count
        last_row = self.scored_row_count - 1
        repeated = last_row - (last_row - aligned) % self.phase_count
        return jnp.where(is_in_warmup(aligned, warmup), aligned, jnp.minimum(aligned, repeated))


def create_phase_rows(
    result: IterationResult[DecisionT], config: SolverConfig, step_count: int, phase_count: int
) -> PhaseRows | None:
    """Describe the rows of `result`, given the arguments of its iteration, or return None if there is one phase."""
    if phase_count == 1:
        return None
    last_period = -1 if config.is_infinite_horizon else step_count - 1
    scored_row_count = result.warmup_rows.first_row if result.warmup_rows else len(result.decisions)
    return PhaseRows(phase_count, last_period % phase_count, scored_row_count)
