"""The decision tables of the solvers whose state is the entire pipeline."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.solvers.iteration import WarmupRows, find_row
from jaxinv.inventory.solvers.phase_rows import PhaseRows

_MIN_ROW_INDEX_LENGTH = 512  # more than most solves need, so that they share a compilation


@serializable("solver.table", row_indices="row_of")
class DecisionTable(NamedTuple):
    """Decisions by remaining periods and state. Earlier periods than it has use its earliest scored period's."""

    rows: Array | np.ndarray  # [row, state]
    row_indices: Array | np.ndarray  # by the index that `find_row` returns
    warmup_rows: WarmupRows | None = None
    phase_rows: PhaseRows | None = None

    @classmethod
    def from_decisions(
        cls, decisions: Sequence[np.ndarray], warmup_rows: WarmupRows | None, phase_rows: PhaseRows | None = None
    ) -> "DecisionTable":
        """Store each distinct array once. Shapes are rounded up, so that problems share a compilation."""
        distinct_rows = {id(row): row.ravel() for row in decisions}
        shape = round_up_to_power_of_two(len(distinct_rows)), round_up_to_power_of_two(decisions[0].size)
        rows = np.zeros(shape, decisions[0].dtype)
        for row, values in zip(rows, distinct_rows.values(), strict=False):
            row[: len(values)] = values
        index_by_id = {row_id: index for index, row_id in enumerate(distinct_rows)}
        row_indices = np.array([index_by_id[id(row)] for row in decisions], np.int32)
        padding = round_up_to_power_of_two(max(len(row_indices), _MIN_ROW_INDEX_LENGTH)) - len(row_indices)
        return cls(rows, np.pad(row_indices, (0, padding), "edge"), warmup_rows, phase_rows)

    def get_decision(self, remaining_periods: Array, state_index: Array, phase: Array | int = 0) -> Array:
        """Return the decision in a state, as a float. Only a table with `phase_rows` uses `phase`."""
        if self.phase_rows is not None:
            remaining_periods = self.phase_rows.find_equivalent_period(remaining_periods, phase, self.warmup_rows)
        row = self.row_indices[find_row(remaining_periods, len(self.row_indices), self.warmup_rows)]
        return jnp.asarray(self.rows[row, state_index]).astype(float)


def encode_quantities(quantities: Iterable[Array], radix: int) -> Array:
    """Return the index whose digits in base `radix` are `quantities`, most significant first and clipped to fit."""
    index = jnp.int32(0)
    for quantity in quantities:
        index = index * radix + jnp.minimum(quantity, radix - 1).astype("int32")
    return index


def create_array_interner() -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that maps equal arrays to one flat array. Decision tables often repeat."""
    interned: dict[bytes, np.ndarray] = {}

    def intern_array(array: np.ndarray) -> np.ndarray:
        data = array.tobytes()
        return interned.setdefault(data, np.frombuffer(data, array.dtype))

    return intern_array
