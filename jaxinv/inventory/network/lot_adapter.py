"""The policy adapter of a `network` with set-up costs, in which each node also chooses whether to order."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import derived
from jaxinv.core.arrays import EPSILON, expand_like
from jaxinv.core.binding import bind_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.network.adapter import NetworkAdapter
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.info import NetworkObservation
from jaxinv.inventory.network.reorder_point import EchelonReorderPoint

_LOGIT_SCALE = 4  # the increase in the logit of ordering, for each `reorder_point_scales` below the reorder point
_IMPOSSIBLE_LOGIT = -30.0
_MAX_MARGIN = 8
_SCALES_PER_LOT = 8
_MAX_HORIZON_CYCLE = 128.0  # in periods; it bounds the length of a training episode


@serializable("network.lot_adapter")
class NetworkLotAdapter(NetworkAdapter):
    """An echelon (s,S) rule. Each node's two outputs shift its level, and its reorder point.

    A node's choice is 0 to follow the rule's decision whether to order, and 1 to reverse it. So, as for the
    continuous outputs, zeros give the rule.
    """

    reorder_points: np.ndarray = derived()
    order_cycles: np.ndarray = derived()  # the periods that a lot lasts; 0 for a node without a set-up cost

    has_fitted_levels = True

    @classmethod
    @override
    def from_problem(cls, problem: NetworkDynamics, knows_costs: bool) -> Self:
        adapter = super().from_problem(problem, knows_costs)
        lot_sizes = problem.lot_sizes
        order_cycles = lot_sizes / (problem.problem_info.demand_mean + EPSILON)
        return replace_unvalidated(
            adapter,
            discrete_action_count=2,
            effective_horizon=adapter.effective_horizon + min(float(order_cycles.max()), _MAX_HORIZON_CYCLE),
            levels=adapter.levels + lot_sizes,
            level_scales=np.maximum(adapter.level_scales, lot_sizes / _SCALES_PER_LOT),
            reorder_points=np.asarray(adapter.levels, float),
            order_cycles=order_cycles,
        )

    @override
    def fit_levels(self, problem: NetworkDynamics, periods: int, key: Array, sees_latent_state: bool) -> Self:  # type: ignore[override]
        """Gradients do not find the lot sizes at which the nodes' cycles nest, so start from the fitted rule."""
        fitted = bind_problem(EchelonReorderPoint(), problem).prepare(periods, key)
        # Halfway to the next position, so that no position is on the boundary.
        reorder_points = fitted["reorder_points"] + self.problem_info.quantity_resolution / 2
        return replace_unvalidated(self, levels=fitted["levels"].astype(float), reorder_points=reorder_points)

    @property
    def reorder_point_scales(self) -> Array:
        """The change in each node's reorder point for an output of 1."""
        info = self.problem_info
        return jnp.maximum(info.level_scale, info.demand_mean / 2)

    @property
    @override
    def choice_shape(self) -> tuple[int, ...]:
        return (self.part_count,)

    @property
    @override
    def output_count(self) -> int:
        return 2 * self.part_count

    @override
    def compute_features(self, observation: NetworkObservation, remaining_periods: Array) -> Array:
        """The margins come first, where `compute_logits` reads them."""
        lot_features = self._compute_margins(observation), jnp.log1p(self.order_cycles) - 1
        return jnp.concatenate([*lot_features, super().compute_features(observation, remaining_periods)])

    @override
    def compute_logits(self, outputs: Array, features: Array) -> Array:
        margins = features[: self.part_count]
        order_logits = _LOGIT_SCALE * (margins + outputs)
        reverse_logits = jnp.where(margins >= 0, -order_logits, order_logits)
        has_choice = expand_like(jnp.asarray(self.order_cycles) > 0, margins[0])
        return jnp.stack([jnp.zeros_like(margins), jnp.where(has_choice, reverse_logits, _IMPOSSIBLE_LOGIT)])

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: NetworkObservation, remaining_periods: Array
    ) -> Array:
        has_choice = self.order_cycles > 0
        is_skipped = has_choice & ((self._compute_margins(observation) >= 0) == (choice == 1))
        target_orders = jnp.where(is_skipped, 0, self.compute_target_orders(outputs, observation))
        requests = self.allocate_stock(target_orders, observation)
        # A supplier may have a rounding error left in stock, which is not worth a set-up.
        return jnp.where(has_choice & (requests < self.problem_info.quantity_resolution / 2), 0, requests)

    @override
    def estimate_cost_scale(self, mean_cost: Array) -> Array:
        return super().estimate_cost_scale(mean_cost) / self.part_count

    def _compute_margins(self, observation: NetworkObservation) -> Array:
        """Return how far each echelon position is below its reorder point, in units of `reorder_point_scales`."""
        margins = self.reorder_points - self.problem_info.compute_echelon_position(observation)
        return jnp.clip(margins / self.reorder_point_scales, -_MAX_MARGIN, _MAX_MARGIN)
