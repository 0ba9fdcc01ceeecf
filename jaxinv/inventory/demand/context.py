"""Information about demand besides its quantity: the season, stockouts, and signals that are known in advance."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxinv.core.registry import serializable


@serializable("demand.context")
class Context(NamedTuple):
    """The side information for one decision. The arrays start at the current period.

    Attributes:
        phase: The current period's index in the season.
        in_stock: Whether `previous_demand` is uncensored: all of that period's demand, and not only its sales.
        pooled: The seasonal index, pooled over all the items of a history.
        signals: Series such as a promotion or a planner's forecast. NaN marks an unknown value.
    """

    phase: Int[Array, ""]
    in_stock: Bool[Array, ""]
    pooled: Float[Array, " period"]
    signals: Float[Array, "period signal"]

    @classmethod
    def create_default(cls, periods: int, signal_count: int = 0, phase: ArrayLike = 0) -> "Context":
        """Return a context with uncensored demand, no seasonality and unknown signals."""
        return cls(jnp.int32(phase), jnp.array(True), jnp.ones(periods), jnp.full((periods, signal_count), jnp.nan))


@serializable("demand.record", previous_demand="previous")
class DemandRecord(NamedTuple):
    """A history with one row for each decision. `pooled` and `signals` extend as far as they are known."""

    previous_demand: Array | np.ndarray  # the quantity of the previous period
    in_stock: Array | np.ndarray  # whether that quantity is uncensored
    pooled: Array | np.ndarray
    signals: Array | np.ndarray
    phase: Array | np.ndarray | int  # of the first row

    def get_context(self, row: Array, periods: int, season_length: int) -> Context:
        """Return the context of the decision in `row`, for `periods` periods."""
        rows = row + jnp.arange(periods)
        return Context(
            jnp.int32((self.phase + row) % season_length),
            jnp.asarray(self.in_stock)[row],
            jnp.take(jnp.asarray(self.pooled), rows, mode="fill", fill_value=1),
            jnp.take(jnp.asarray(self.signals), rows, 0, mode="fill", fill_value=jnp.nan),
        )
