"""Gymnasium environments, which evaluate external agents on inventory problems with common random numbers."""

import gymnasium

from jaxinv.gym.environments import InventoryEnv, InventoryVectorEnv

ID = "jaxinv/Inventory-v0"
gymnasium.register(ID, entry_point="jaxinv.gym:InventoryEnv", vector_entry_point="jaxinv.gym:InventoryVectorEnv")

__all__ = ["ID", "InventoryEnv", "InventoryVectorEnv"]
