"""A tree of stocking points, each with one supplier. Stores, which supply no other node, serve demand.

In each period, shipments arrive; every node requests a quantity from its supplier, which ships it up to its stock on
hand; stores serve demand; and every node is charged for its closing stock, for the stock in transit to it, and for a
shipment that was sent to it.
"""

import operator
from functools import reduce
from math import inf
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Box, Metrics, require
from jaxinv.core.component import prepared, replace_unvalidated
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.inventory.base import (
    State,
    compute_ratio,
    estimate_rounding_error,
    get_overflow_status,
)
from jaxinv.inventory.cycles import CyclicObservation
from jaxinv.inventory.network.costs import NetworkAccounts
from jaxinv.inventory.network.info import NetworkObservation
from jaxinv.inventory.network.parameters import NetworkParameters
from jaxinv.learning.level_scores import PARTIAL_COSTS


class NetworkDynamics(NetworkParameters):
    """The transitions of `Network`, and the layout of its observations and actions."""

    accounts = NetworkAccounts()
    order_quantity_names = ("in_transit", "shipments")

    @override
    def start(self, key: Array) -> State:
        pipeline = jnp.zeros((self._pipeline_length, len(self.node)))
        observation = NetworkObservation(
            self.demand.get_initial_demand(), jnp.asarray(self.initial_stock, float), pipeline
        )
        return State(observation, self.demand.start())

    @override
    def advance(
        self, observation: NetworkObservation, order: Array, demand: Array
    ) -> tuple[NetworkObservation, Metrics]:
        tree = self.tree
        lead_times = np.array(tree.lead_times)
        inbound, outbound = tree.compute_shipments(order, observation.on_hand, self.orders == "whole")
        immediate_arrivals = jnp.where(lead_times == 0, inbound, 0)
        closing_stock = observation.on_hand + immediate_arrivals - outbound - demand
        short = jnp.where(tree.is_store, jnp.maximum(-closing_stock, 0), 0)
        shifted_pipeline = jnp.vstack([observation.pipeline[1:], jnp.zeros_like(inbound)])
        is_entry_slot = np.arange(1, len(shifted_pipeline) + 1)[:, None] == lead_times
        pipeline = jnp.where(is_entry_slot, inbound[None], shifted_pipeline)
        quantities = {
            "held": closing_stock + short,
            "short": short,
            "unserved": jnp.clip(demand, 0, short),
            "demand": demand,
            "in_transit": pipeline.sum(0) + immediate_arrivals,
        }
        if self.setup_costs is not None:
            magnitudes = tree.sum_over_subtree(abs(observation.stock) + observation.pipeline.sum(0))
            rounding_errors = 0 if self.orders == "whole" else estimate_rounding_error(magnitudes)
            quantities["shipments"] = (inbound > rounding_errors).astype(float)
        stock = quantities["held"] if self.unmet == "lost" else closing_stock
        return NetworkObservation(demand, stock, pipeline), quantities

    @override
    def score(self, quantities: Metrics) -> Metrics:
        node_costs = {
            "holding": self.cost_rates.holding * quantities["held"],
            "shortage": self.cost_rates.shortage * quantities["short"],
            "transit": self.cost_rates.transit * quantities["in_transit"],
        }
        if self.setup_costs is not None:
            node_costs["setup"] = self.setup_costs * quantities["shipments"]
        total_costs = {name: costs.sum() for name, costs in node_costs.items()}
        metrics = {
            "cost": reduce(operator.add, total_costs.values()),
            **total_costs,
            "demand": quantities["demand"].sum(),
            "fill_rate": 1 - compute_ratio(quantities["unserved"].sum(), quantities["demand"].sum()),
            "stock_held": quantities["held"].sum(),
            "held": quantities["held"],
            "unserved": quantities["unserved"],
        }
        if self.reports_subtree_costs:
            metrics[PARTIAL_COSTS] = self.tree.sum_over_subtree(jnp.asarray(sum(node_costs.values())))
        return metrics

    @override
    def describe(self, state: State, action: Array) -> Metrics:
        is_store = self.tree.is_store
        return {
            "store_stock": state.seen.stock.sum(where=is_store),
            "upstream_stock": state.seen.stock.sum(where=~is_store),
            "order": self._normalize_order(action),
        }

    @override
    def status(self, state: State) -> Array:
        previous_demand, stock, pipeline = state.seen
        return get_overflow_status(abs(stock).sum() + pipeline.sum() + previous_demand.sum())

    @override
    def footprint(self) -> int:
        """A block of the stores' demands is larger than the state."""
        return len(self.node) * (max(self.tree.lead_times) + 16) + BLOCK_PERIODS * int(self.tree.is_store.sum())

    @override
    def action_space(self) -> Box:
        """Orders up to twice an upper bound on the lead-time demand, or two lots. `step` accepts any order."""
        info = self.problem_info
        periods = self.tree.covered_periods + ~self.tree.is_store
        demand_bound = periods * info.demand_mean + 6 * np.sqrt(periods) * info.demand_deviation
        max_orders = 2 * np.ceil(np.maximum(demand_bound + info.quantity_resolution, self.lot_sizes))
        max_orders = np.minimum(max_orders, self._max_orders)
        return Box(0.0, max_orders, max_orders.shape)

    @override
    def observation_space(self, largest_order: ArrayLike = inf) -> Box:
        """Each node's previous demand, then its net stock, and then its deliveries from the next one on."""
        is_store = self.tree.is_store
        pipeline_rows = [0 * is_store] * self._pipeline_length
        can_be_negative = [is_store & self.demand.has_returns, is_store & (self.unmet == "backlog"), *pipeline_rows]
        low = np.where(np.ravel(can_be_negative), -inf, 0)
        return self.append_cycle_bounds(Box(low, np.full(low.shape, inf), low.shape))

    @property
    @override
    def layout(self) -> str:
        tree = self.tree
        return (
            f"a network with the suppliers {tree.suppliers} and the lead times {tree.lead_times}{self.format_cycles()}"
        )

    @property
    @override
    def part_names(self) -> tuple[str, ...]:
        """The node names, by which a transferred policy is matched to them. In a serial network, their depths."""
        tree = self.tree
        if tree.is_store.sum() == 1:
            return tuple(f"stage {depth}" for depth in tree.depths)
        return tuple(node.name for node in self.node)

    @override
    def reorder_parts(self, indices: np.ndarray) -> Self:
        nodes = tuple(self.node[index] for index in indices)
        return prepared(replace_unvalidated(self, node=nodes, episode_info=None, is_prepared=False))

    @override
    def reorder_observation(
        self, observation: NetworkObservation | State, indices: np.ndarray
    ) -> NetworkObservation | State:
        if isinstance(observation, State):
            latent = self.demand.reorder_latent(observation.latent, indices)
            return State(self.reorder_observation(observation.seen, indices), latent)
        if isinstance(observation, CyclicObservation):
            return observation._replace(base=self.reorder_observation(observation.base, indices))
        return NetworkObservation(*(values[..., indices] for values in observation))

    @override
    def list_observation_names(self) -> list[str]:
        row_names = ["previous demand", "stock", *(f"due in {periods}" for periods in range(self._pipeline_length))]
        return [f"{node.name} {row_name}" for row_name in row_names for node in self.node] + self.list_cycle_names()

    @property
    def _pipeline_length(self) -> int:
        return max(1, *self.tree.lead_times)

    @override
    def _normalize_order(self, action: Array) -> Array:
        return self.limit_orders(super()._normalize_order(action))

    def _convert_demand(self, demand: Array) -> Array:
        return demand

    def _convert_action(self, action: ArrayLike) -> Array:
        order = jnp.asarray(action, float)
        node_count = len(self.node)
        message = f"must have a quantity for each of the {node_count} nodes; got shape {order.shape}"
        require(order.shape == (node_count,) or order.size == node_count == 1, "the order", message)
        return order.reshape(node_count)
