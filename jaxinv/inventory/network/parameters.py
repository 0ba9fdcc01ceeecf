"""The parameters of a network, and the quantities that are derived from them."""

from math import inf
from typing import Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import derived, parameter, require
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.base import (
    InventoryProblem,
    ShortageRisk,
    declare_orders_parameter,
)
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.network.costs import NodeCostRates, compute_lot_sizes
from jaxinv.inventory.network.demand_moments import compute_lead_time_stds, pool_demand_moments
from jaxinv.inventory.network.info import NetworkInfo
from jaxinv.inventory.network.multi_store_demand import MultiStoreDemand
from jaxinv.inventory.network.node import Node, get_shortage_cost, stack_optional_values, validate_nodes
from jaxinv.inventory.network.tree import EXTERNAL_SUPPLIER, SupplierTree
from jaxinv.inventory.stocking_point import compute_safety_factor


class NetworkParameters(InventoryProblem):
    """The parameters of `Network`, with the scales and risks that policies derive their defaults from."""

    node: tuple[Node, ...] = parameter((), "Required: a table for each stocking point.")
    unmet: Literal["backlog", "lost"] = parameter("backlog", "Whether a store's unmet demand is backlogged or lost.")
    correlation: float = parameter(
        0.0, "The correlation between the normal variates of any two stores' demands in a period.", ge=-1, le=1
    )
    orders: Literal["whole", "continuous"] = declare_orders_parameter()

    demand: MultiStoreDemand = derived()
    cost_rates: NodeCostRates = derived()
    setup_costs: np.ndarray | None = derived()  # unless no node gives one
    capacities: np.ndarray | None = derived()  # likewise
    initial_stock: np.ndarray = derived()
    reports_subtree_costs: bool = derived(False, static=True)  # to the level search

    @override
    def check(self) -> None:
        validate_nodes(self.node, self.unmet == "lost", self.correlation)

    @override
    def list_demand_models(self) -> list[Demand]:
        return [node.demand for node in self.node if node.demand is not None]

    @override
    def count_transient_periods(self) -> float:
        """Echelon levels are optimal only in the states that they lead to, so the initial stock must be used up."""
        info = self.problem_info
        demand_mean = np.maximum(info.demand_mean, EPSILON)
        mean_periods = info.tree.sum_over_subtree(np.maximum(self.initial_stock, 0)) / demand_mean
        return info.lead_time + np.max(mean_periods + 4 * info.demand_deviation / demand_mean * np.sqrt(mean_periods))

    @property
    def tree(self) -> SupplierTree:
        """The supplier links, with nodes as indices."""
        indices = {node.name: index for index, node in enumerate(self.node)} | {None: EXTERNAL_SUPPLIER}
        links = ((indices[node.supplier], node.lead_time, node.holds_stock) for node in self.node)
        return SupplierTree(*zip(*links, strict=True))

    @override
    def prepare(self) -> Self:
        nodes = tuple(
            replace_unvalidated(node, demand=node.demand and self._prepare_demand(node.demand)) for node in self.node
        )
        cost_rows = [(node.holding_cost, get_shortage_cost(node), node.transit_cost) for node in nodes]
        # A separate array, so that tracing a cost for its gradient does not trace the stocks.
        stocks = [node.initial_stock for node in nodes]
        return replace_unvalidated(
            self,
            node=nodes,
            demand=MultiStoreDemand.from_models([node.demand for node in nodes], self.correlation),
            cost_rates=NodeCostRates(*get_array_module(cost_rows).array(cost_rows, float).T),
            setup_costs=stack_optional_values([node.setup_cost for node in nodes], 0.0),
            capacities=stack_optional_values([node.capacity for node in nodes], inf),
            initial_stock=get_array_module(stocks).array(stocks, float),
        )

    @override
    def build_problem_info(self, periods: int, warmup: int) -> NetworkInfo:
        tree = self.tree
        xp = get_array_module(self)
        moments = [
            (node.demand.moments()[0], node.demand.compute_total_std(window) / window**0.5) if node.demand else (0, 0)
            for node, window in zip(self.node, tree.sum_from_root(tree.covered_periods).tolist(), strict=True)
        ]
        store_means, store_stds = xp.array(moments, float).T
        require((store_means >= 0) & (store_means < inf), "demand", "each store's mean must be finite and at least 0")
        mean, variance = pool_demand_moments(tree, self.correlation, store_means, store_stds)
        return NetworkInfo(
            tree=tree,
            is_integer=self.orders == "whole",
            demand_mean=mean,
            demand_deviation=variance**0.5,
            lead_mean=tree.sum_over_subtree(tree.covered_periods * mean),
            lead_deviation=compute_lead_time_stds(tree, variance),
            periods=periods,
            warmup=warmup,
        )

    @property
    @override
    def shortage_penalty(self) -> np.ndarray:
        return self.cost_rates.shortage

    @property
    def textbook_level(self) -> Array:
        """Echelon levels: the mean demand until an order can reach the stores, plus their newsvendor safety stock."""
        info = self.problem_info
        store_factors = compute_safety_factor(self._shortage_probabilities, 1)
        weights = jnp.where(info.tree.is_store, info.level_scale, 0)
        factors = info.tree.sum_over_subtree(weights * store_factors) / info.tree.sum_over_subtree(weights)
        return info.lead_mean + factors * info.lead_deviation

    @property
    def has_setup_costs(self) -> bool:
        """Whether any node's `setup_cost` is above 0. The costs must not be traced."""
        return any(node.setup_cost for node in self.node)

    @property
    def lot_sizes(self) -> np.ndarray:
        """Each node's economic order quantity, at most its `capacity` and its total demand in a run."""
        if self.setup_costs is None:
            return np.zeros(len(self.node))
        return np.minimum(compute_lot_sizes(self.problem_info, self.setup_costs, self.cost_rates), self._max_orders)

    def limit_orders(self, order: Array) -> Array:
        """Return `order` with each node's quantity limited to the largest order within its `capacity`."""
        if self.capacities is None:
            return order
        return jnp.minimum(order, jnp.floor(self.capacities) if self.orders == "whole" else self.capacities)

    @property
    @override
    def max_periods(self) -> int | None:
        return min(filter(None, (node.demand.max_periods for node in self.node if node.demand)), default=None)

    @override
    def get_planning_model(self) -> Self:
        nodes = tuple(
            replace_unvalidated(node, demand=node.demand and node.demand.get_surrogate_model()) for node in self.node
        )
        return replace_unvalidated(self, node=nodes, demand=self.demand.replace_models([node.demand for node in nodes]))

    @override
    def list_risks(self) -> list[ShortageRisk]:
        """A store's shortage is caused by the demand of its own lead time, or also of its ancestors' lead times."""
        tree = self.tree
        windows = tree.covered_periods, tree.sum_from_root(tree.covered_periods)
        columns = self.problem_info.demand_mean, self._shortage_probabilities, *windows
        rows = zip(self.node, *(column.tolist() for column in columns), strict=True)
        return [ShortageRisk(node.demand, *values) for node, *values in rows if node.demand]

    @override
    def rare_event(self) -> tuple[str, float]:
        """A shortage at a store is about one standard deviation of its lead-time demand."""
        costs = self.cost_rates.shortage * self.problem_info.level_scale * (self.problem_info.demand_deviation > 0)
        return "shortage", 0.0 if self.max_periods else costs.max()

    @property
    def _max_orders(self) -> np.ndarray | float:
        return inf if self.capacities is None else self.capacities

    @property
    def _shortage_probabilities(self) -> np.ndarray:
        """Each node's h / (h + b), which is a store's shortage probability at its newsvendor level."""
        holding_costs, shortage_costs, _ = self.cost_rates
        return (holding_costs + EPSILON) / (holding_costs + shortage_costs + 2 * EPSILON)
