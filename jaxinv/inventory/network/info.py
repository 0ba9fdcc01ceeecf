"""The observation of a network, and the statistics that policies derive their defaults from."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core import Component, derived
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.registry import serializable
from jaxinv.inventory.network.tree import SupplierTree

_FEATURE_DELIVERY_COUNT = 8  # the number of pipeline slots, from the next arrival, that the features include


@serializable("network.observation")
class NetworkObservation(NamedTuple):
    """What a policy observes when it orders. The last axis is the nodes, in the spec's order."""

    previous_demand: Array
    stock: Array  # net of a store's backlog
    pipeline: Array  # [periods until it arrives, node]

    @property
    def position(self) -> Array:
        """Each node's own inventory position: its net stock, plus the stock in transit to it."""
        return self.stock + self.pipeline.sum(0)

    @property
    def on_hand(self) -> Array:
        """The net stock after this period's deliveries."""
        return self.stock + self.pipeline[0]


@serializable("network.info", is_integer="whole")
class NetworkInfo(Component):
    """What a policy may know of a network without being given its model. A node's demand is that of its stores."""

    tree: SupplierTree = derived(static=True)
    is_integer: bool = derived(static=True)
    demand_mean: np.ndarray = derived()
    demand_deviation: np.ndarray = derived()  # that of the lead time's demand, divided by the root of its periods
    lead_mean: np.ndarray = derived()  # of the demand until a node's order can reach the stores
    lead_deviation: np.ndarray = derived()
    periods: int = derived()
    warmup: int = derived()

    @property
    def lead_time(self) -> int:
        """The longest total lead time from the external supplier to a store."""
        return int(self.tree.sum_from_root(np.array(self.tree.lead_times)).max())

    @property
    def quantity_resolution(self) -> np.ndarray:
        """The smallest quantity that is relevant to each node."""
        return (
            1 + 0 * self.demand_mean if self.is_integer else (self.demand_mean + self.demand_deviation) / 100 + EPSILON
        )

    @property
    def level_scale(self) -> np.ndarray:
        """The typical size of a change in each node's level."""
        return get_array_module(self).maximum(self.lead_deviation, self.quantity_resolution)

    def round_quantity(self, quantity: Array) -> Array:
        """Return `quantity`, rounded if orders are integers."""
        return jnp.round(quantity) if self.is_integer else quantity

    def compute_echelon_position(self, observation: NetworkObservation) -> Array:
        """Return the position of each node plus those of its descendants."""
        return self.tree.sum_over_subtree(observation.position)

    def features(self, observation: NetworkObservation) -> Array:
        """Return [feature, node] as one vector. Each node's features are standardised, so nodes can share weights."""
        tree = self.tree
        demand_scale = self.demand_deviation + self.quantity_resolution
        position_excess = (
            self.compute_echelon_position(observation) - self.lead_mean + self.demand_mean
        ) / self.level_scale
        deliveries = observation.pipeline[1:_FEATURE_DELIVERY_COUNT]
        is_within_lead_time = np.arange(1, len(deliveries) + 1)[:, None] < np.array(tree.lead_times)
        stock_excess = jnp.where(tree.is_store, 0, (observation.on_hand - self.demand_mean) / demand_scale)
        state_features = [
            position_excess,
            tree.get_supplier_values(position_excess),
            stock_excess,
            tree.get_supplier_values(stock_excess),
            (tree.sum_over_subtree(observation.previous_demand) - self.demand_mean) / demand_scale,
            jnp.where(is_within_lead_time, (deliveries - self.demand_mean[None]) / demand_scale[None], 0),
        ]
        static_features = [
            2.0 * tree.is_store - 1,
            2.0 * tree.has_internal_supplier - 1,
            2 * tree.depths / max(tree.depths.max(), 1) - 1,
            np.log1p(tree.lead_times) - 1,
            jnp.minimum(demand_scale / (self.demand_mean + self.quantity_resolution), 2),
        ]
        return jnp.vstack([jnp.clip(jnp.vstack(state_features), -8, 8), *static_features]).ravel()
