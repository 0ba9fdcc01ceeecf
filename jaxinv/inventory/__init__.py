"""Inventory control: the problems, their demand models, and their policies."""

from jaxinv.inventory.approximators import Approximator
from jaxinv.inventory.base import State
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.context import Context
from jaxinv.inventory.dual_sourcing.problem import DualSourcing
from jaxinv.inventory.joint_replenishment.item import Item
from jaxinv.inventory.joint_replenishment.problem import JointReplenishment
from jaxinv.inventory.network.node import Node
from jaxinv.inventory.network.problem import Network
from jaxinv.inventory.perishable.problem import Perishable
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.stocking_point import Observation

__all__ = [
    "Approximator",
    "Context",
    "Demand",
    "DualSourcing",
    "Inventory",
    "Item",
    "JointReplenishment",
    "Network",
    "Node",
    "Observation",
    "Perishable",
    "State",
]
