"""The nodes of a network, and their validation."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import numpy as np

from jaxinv.core import Component, parameter, require
from jaxinv.core.arrays import get_array_module
from jaxinv.core.parameters import ParameterError
from jaxinv.core.registry import serializable
from jaxinv.errors import format_suggestions
from jaxinv.inventory.base import MAX_LEAD_TIME
from jaxinv.inventory.demand.base import Demand

MAX_NETWORK_NODES = 2000
_DEFAULT_SHORTAGE_COST = 9.0


@serializable("network.node")
class Node(Component):
    """A stocking point of a network. One that supplies no other is a store."""

    name: str = parameter("", "Required: its name in `supplier` and in the report.")
    supplier: str | None = parameter(
        None, "The node that it orders from; by default the external supplier.", static=True
    )
    lead_time: int = parameter(1, "The lead time of a shipment to it.", static=True, ge=0, le=MAX_LEAD_TIME)
    holding_cost: float = parameter(1.0, "The cost of a unit of its closing stock.", ge=0)
    transit_cost: float = parameter(
        0.0, "The cost of a unit in transit to it, for each period of the lead time, and for at least one.", ge=0
    )
    setup_cost: float | None = parameter(None, "The cost of each shipment to it, of any size; by default 0.", ge=0)
    capacity: float | None = parameter(None, "Its largest order in one period; by default no limit.", ge=0)
    initial_stock: float = parameter(0.0, "Its net stock before the first period.")
    holds_stock: bool = parameter(True, "If false, it is a cross-dock, which forwards all arrivals immediately.")
    shortage_cost: float | None = parameter(
        None, "A store's cost of a unit of closing backlog, or of a lost sale; by default 9.", ge=0
    )
    demand: Demand | None = parameter(None, "Required for a store: its demand model.")


def get_shortage_cost(node: Node) -> float:
    """Return the `shortage_cost` of `node` or its default, which is 0 for a supplier."""
    if node.shortage_cost is not None:
        return node.shortage_cost
    return _DEFAULT_SHORTAGE_COST if node.demand else 0.0


def stack_optional_values(values: list[float | None], default: float) -> np.ndarray | None:
    """Return the nodes' `values` with `default` for each None, or None if all are None, so that runs omit them."""
    if all(value is None for value in values):
        return None
    return get_array_module(values).array([default if value is None else value for value in values], float)


def validate_nodes(nodes: tuple[Node, ...], has_lost_sales: bool, correlation: float) -> None:
    """Raise a `ParameterError` unless `nodes` form a forest in which exactly the leaves have demand.

    Args:
        nodes: The network's nodes.
        has_lost_sales: Whether the network's `unmet` is "lost".
        correlation: The network's `correlation`.
    """
    _validate_links(nodes)
    supplier_names = {node.supplier for node in nodes}
    store_count = sum(node.name not in supplier_names for node in nodes)
    cross_dock_names = {node.name for node in nodes if not node.holds_stock}
    for node in nodes:
        message = (
            f"cannot apply, since its supplier {node.supplier!r} has holds_stock = false and must ship all that "
            f"arrives; got capacity={node.capacity}"
        )
        is_forwarded_to = node.supplier in cross_dock_names
        require(node.capacity is None or not is_forwarded_to, f"node {node.name!r}, capacity", message)
        if node.name in supplier_names:
            _validate_supplier(node)
        else:
            _validate_store(node, has_lost_sales, correlation, store_count)


def _validate_links(nodes: tuple[Node, ...]) -> None:
    message = f"must list 1 to {MAX_NETWORK_NODES:,} tables; got {len(nodes):,}"
    require(0 < len(nodes) <= MAX_NETWORK_NODES, "node", message)
    name_counts = Counter(node.name for node in nodes)
    for node in nodes:
        require(bool(node.name), "node", "each needs a `name`")
        message = f"names must be unique, but {name_counts[node.name]} are called {node.name!r}"
        require(name_counts[node.name] == 1, "node", message)
        if node.supplier is not None and node.supplier not in name_counts:
            hint = f"{format_suggestions(node.supplier, name_counts)} (omit it for the external supplier)"
            raise ParameterError(f"node {node.name!r}, supplier: there is no node {node.supplier!r}; {hint}")
    try:
        TopologicalSorter({node.name: [node.supplier] for node in nodes}).prepare()
    except CycleError as error:
        raise ParameterError(f"node: the suppliers form a cycle, {' -> '.join(error.args[1])}") from None


def _validate_store(node: Node, has_lost_sales: bool, correlation: float, store_count: int) -> None:
    label = f"node {node.name!r}"
    if node.demand is None:
        raise ParameterError(f"{label}: supplies no other node, so it is a store, and needs a `demand`")
    require(
        node.holds_stock, f"{label}, holds_stock", "must be true for a store, which has no node to forward stock to"
    )
    if has_lost_sales:
        message = f"must be at least 0 under lost sales; got {node.initial_stock}"
        require(node.initial_stock >= 0, f"{label}, initial_stock", message)
        require(not node.demand.has_returns, f"{label}, demand", 'may be below 0 only under backlog; got unmet="lost"')
    if store_count > 1:
        min_correlation = -1 / (store_count - 1)
        message = f"must be at least {min_correlation:.4g} among {store_count} stores; got {correlation}"
        require(correlation >= min_correlation, "correlation", message)
        message = (
            f"must be 0, since the demand of {label} is not made from normals (replayed histories keep their "
            f"observed correlation); got {correlation}"
        )
        require((correlation == 0) | node.demand.supports_normals, "correlation", message)


def _validate_supplier(node: Node) -> None:
    label = f"node {node.name!r}"
    message = "supplies other nodes, so it takes no `demand` or `shortage_cost`; add a store with lead_time = 0"
    require(node.demand is None and node.shortage_cost is None, label, message)
    message = f"must be at least 0, since only stores have backlog; got {node.initial_stock}"
    require(node.initial_stock >= 0, f"{label}, initial_stock", message)
