"""The (s,S) rule for a network with set-up costs."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import parameter, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.gradients import forbid_gradient
from jaxinv.core.registry import serializable
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.rules import EchelonBaseStock
from jaxinv.inventory.network.search_space import add_lot_sizes, build_level_space
from jaxinv.learning.level_fitting import LevelDecoder
from jaxinv.learning.level_scores import Levels
from jaxinv.learning.search_space import SearchSpace

_NO_GRADIENT_MESSAGE = "a run's cost is piecewise constant in reorder_points, so it has no gradient; omit them to fit"


@serializable("echelon_reorder_point")
class EchelonReorderPoint(EchelonBaseStock):
    """Each node whose echelon position is at or below its reorder point orders up to its level."""

    reorder_points: tuple[float, ...] | None = parameter(
        None, "A reorder point for each node, in their order; fitted together with `levels` if both are left out."
    )

    @override
    def check(self) -> None:
        message = f"give both `levels` and `reorder_points`, or neither; got no {' or '.join(self.missing_levels)}"
        require(len(self.missing_levels) != 1, "reorder_points", message)

    @override
    def suits(self, problem: NetworkDynamics) -> None:
        super().suits(problem)
        self._validate_length("reorder_points", problem)

    @override
    def replace_horizon(self, periods: ArrayLike) -> Self:
        if self.reorder_points is None:
            return self
        reorder_points = jnp.asarray(self.reorder_points, float)
        return replace_unvalidated(super().replace_horizon(periods), reorder_points=reorder_points)

    @override
    def compute_requests(self, levels: Array, position: Array) -> Array:
        reorder_points = forbid_gradient(jnp.asarray(self.reorder_points, float), _NO_GRADIENT_MESSAGE)
        echelon_position = self.tree.sum_over_subtree(position)
        return jnp.where(echelon_position <= reorder_points, jnp.maximum(levels - echelon_position, 0), 0)

    @override
    def build_shared_space(self, problem: NetworkDynamics) -> tuple[SearchSpace, LevelDecoder]:
        """A point is the local levels of a base-stock rule, and then what each node orders beyond its level."""
        level_space, unit = build_level_space(problem)
        lot_sizes = problem.lot_sizes

        def decode_levels(points: np.ndarray) -> Levels:
            local_levels, extra_quantities = np.split(unit * points, 2, 1)
            base_levels = np.array([self.convert_from_local(row) for row in local_levels])
            return {"levels": base_levels + extra_quantities, "reorder_points": base_levels - unit * (lot_sizes > 0)}

        return add_lot_sizes(level_space, self.tree, lot_sizes / unit), decode_levels


def select_base_rule(problem: NetworkDynamics) -> EchelonBaseStock:
    """Return the unfitted rule that other policies on the prepared `problem` are to improve on."""
    rule_class = EchelonReorderPoint if problem.has_setup_costs else EchelonBaseStock
    return rule_class(by_phase=problem.phase_count > 1)
