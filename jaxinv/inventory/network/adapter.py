"""The policy adapter of `network`, through which `neural` and `ppo` act."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import derived
from jaxinv.core.registry import serializable
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.info import NetworkObservation
from jaxinv.inventory.residual_adapter import DEFAULT_SAFETY_FACTOR, ResidualAdapter


@serializable("network.adapter")
class NetworkAdapter(ResidualAdapter):
    """One shared MLP shifts each node's echelon level. Its requests never exceed the supplier's stock on hand."""

    capacities: np.ndarray | None = derived()

    @classmethod
    @override
    def from_problem(cls, problem: NetworkDynamics, knows_costs: bool) -> Self:
        info = problem.problem_info
        node_count = len(problem.node)
        levels = problem.textbook_level if knows_costs else info.lead_mean + DEFAULT_SAFETY_FACTOR * info.lead_deviation
        levels = np.maximum(levels, info.quantity_resolution / 2)
        return cls(
            continuous_dim=node_count,
            part_count=node_count,
            effective_horizon=info.lead_time + 2.0,
            problem_info=info,
            levels=levels,
            level_scales=info.level_scale,
            capacities=problem.capacities,
        )

    @override
    def compute_shortfalls(self, observation: NetworkObservation) -> Array:
        return self.levels - self.problem_info.compute_echelon_position(observation)

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: NetworkObservation, remaining_periods: Array
    ) -> Array:
        return self.allocate_stock(self.compute_target_orders(outputs, observation), observation)

    def compute_target_orders(self, outputs: Array, observation: NetworkObservation) -> Array:
        """Return the order that reaches each shifted level, within the capacity. It is negative above the level."""
        target_orders = self.compute_shortfalls(observation) + self.level_scales * outputs
        return target_orders if self.capacities is None else jnp.minimum(target_orders, self.capacities)

    def allocate_stock(self, target_orders: Array, observation: NetworkObservation) -> Array:
        """Divide a supplier's deficit among its customers, in proportion to their standard deviations.

        For normal demand and equal costs, that leaves them at the same quantile, which is optimal (Eppen and Schrage
        1981). A supplier that holds no stock divides a surplus in the same way.
        """
        tree = self.problem_info.tree
        on_hand = observation.on_hand
        deficits = jnp.maximum(tree.sum_over_customers(jnp.maximum(target_orders, 0)) - on_hand, 0)
        if not all(tree.holds_stock):
            deficits = jnp.where(np.array(tree.holds_stock), deficits, tree.sum_over_customers(target_orders) - on_hand)
        deficits = jnp.where(np.equal(tree.lead_times, 0), 0, deficits)  # its stock has not arrived yet
        shares = self.level_scales / (
            tree.get_supplier_values(tree.sum_over_customers(self.level_scales)) + ~tree.has_internal_supplier
        )
        requests = jnp.maximum(target_orders - shares * tree.get_supplier_values(deficits), 0)
        return tree.compute_shipments(requests, on_hand, is_integer=False)[0]
