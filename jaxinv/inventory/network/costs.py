"""The cost rates of a network's nodes, the lot sizes that they imply, and the roles of its metrics."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxinv.core import Accounts
from jaxinv.core.arrays import EPSILON
from jaxinv.core.registry import serializable
from jaxinv.inventory.lot_sizing import economic_order_quantity
from jaxinv.inventory.network.info import NetworkInfo
from jaxinv.inventory.network.node import Node

_ACCOUNTS = Accounts(
    parts=("holding", "shortage", "transit"),
    traced=("store_stock", "upstream_stock", "demand"),
    ratios=(("fill_rate", "demand"),),
    action="order",
)


@serializable("network.costs")
class NodeCostRates(NamedTuple):
    """Each node's cost of a unit held, of a unit short, and of a unit in transit."""

    holding: np.ndarray
    shortage: np.ndarray
    transit: np.ndarray


def compute_lot_sizes(info: NetworkInfo, setup_costs: np.ndarray, cost_rates: NodeCostRates) -> np.ndarray:
    """Return each node's economic order quantity, at most its demand in a run. A cross-dock's lot is held at stores."""
    tree = info.tree
    store_costs = tree.sum_over_subtree(np.where(tree.is_store, info.demand_mean * cost_rates.holding, 0))
    holding_costs = np.where(tree.holds_stock, cost_rates.holding, store_costs / (info.demand_mean + EPSILON))
    lot_sizes = economic_order_quantity(setup_costs, np.maximum(holding_costs, EPSILON), info.demand_mean)
    return np.minimum(lot_sizes, info.periods * info.demand_mean)


class _HasNodes(Protocol):
    @property
    def node(self) -> tuple[Node, ...]: ...


class NetworkAccounts:
    """The descriptor of `accounts`, which has the part `setup` only if a node gives a `setup_cost`.

    Unlike a property, it can also be read on the class, from which a subclass derives its own accounts.
    """

    def __get__(self, network: _HasNodes | None, owner: type) -> Accounts:
        if network is None or all(node.setup_cost is None for node in network.node):
            return _ACCOUNTS
        return _ACCOUNTS._replace(parts=(*_ACCOUNTS.parts, "setup"))
