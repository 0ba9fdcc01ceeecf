"""The (s,S) rule."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import parameter
from jaxinv.core.gradients import forbid_gradient
from jaxinv.core.registry import serializable
from jaxinv.inventory.rules import PositionRule
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.single_item.variant_solver.phase_levels import estimate_phase_levels
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.learning.search_space import SearchBounds

_SHORT_RUN_CYCLES = 4
_NO_GRADIENT_MESSAGE = "a run's cost is piecewise constant in reorder_point, so it has no gradient; omit it to fit it"


@serializable("reorder_point")
class ReorderPoint(PositionRule):
    """The (s,S) rule: at or below s, order up to S. With S at or below s it is a base-stock rule."""

    fits = SingleItemDynamics

    reorder_point: float | None = parameter(None, "s, the position at or below which to order; fitted if left out.")
    order_up_to: float | None = parameter(None, "S, the position to order up to; fitted if left out.")

    @override
    def compute_order(self, position: Array) -> Array:
        reorder_point = forbid_gradient(jnp.asarray(self.reorder_point, float), _NO_GRADIENT_MESSAGE)
        return jnp.where(position <= reorder_point, jnp.maximum(jnp.asarray(self.order_up_to) - position, 0), 0)

    @override
    def guess(self, level: str, problem: SingleItemDynamics) -> SearchBounds:
        info = problem.problem_info
        resolution = info.quantity_resolution
        default, low, high, floor, _ = super().guess(level, problem)
        lot_size = problem.order_cycle * info.demand_mean * (info.lot > 0)
        planned_backlog = lot_size * problem.holding_share * info.backlog
        if level == "reorder_point":
            lowest = -2 * (high + lot_size) if info.backlog else floor - resolution
            # In a run of few cycles it can be optimal to order in the first period only.
            is_short_run = info.periods < _SHORT_RUN_CYCLES * problem.order_cycle + problem.lead_time
            extra_candidate = jnp.where(
                is_short_run, resolution * jnp.ceil(problem.initial_stock / resolution), jnp.nan
            )
            return SearchBounds(
                default - planned_backlog - resolution,
                low - planned_backlog - lot_size / 2,
                high - info.lot,
                lowest,
                extra_candidate,
            )
        floor = floor if self.reorder_point is None else floor + self.reorder_point + resolution
        return SearchBounds(
            default - planned_backlog + lot_size, low - planned_backlog, high + 1.5 * lot_size - planned_backlog, floor
        )

    @override
    def guess_by_phase(self, problem: VariantDynamics) -> dict[str, np.ndarray]:  # type: ignore[override]
        return dict(zip(("reorder_point", "order_up_to"), estimate_phase_levels(problem), strict=True))
