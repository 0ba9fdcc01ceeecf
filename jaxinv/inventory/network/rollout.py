"""Rollout on `network`."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Problem, require
from jaxinv.core.arrays import EPSILON
from jaxinv.core.registry import serializable
from jaxinv.inventory.neighbourhood_rollout import NeighbourhoodPlanner
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.learning.rollout import MAX_HORIZON, Rollout

MAX_NODE_COUNT = 16
_SIMULATED_CYCLES = 4


@serializable("network.rollout_planner")
class NetworkPlanner(NeighbourhoodPlanner):
    """Its candidate actions change one node's order at a time."""

    @override
    def validate(self, rollout: Rollout, problem: Problem) -> None:
        super().validate(rollout, problem)
        message = (
            f"the actions of {self.action_size} nodes are too many to list (at most {MAX_NODE_COUNT} nodes); use neural"
        )
        require(self.action_size <= MAX_NODE_COUNT, "kind", message)

    @override
    def count_storage_periods(self, problem: NetworkDynamics) -> int:  # type: ignore[override]
        """An order's size moves the later set-ups, so a sample path spans several order cycles."""
        order_cycle = np.max(problem.lot_sizes / (problem.problem_info.demand_mean + EPSILON))
        return int(min(_SIMULATED_CYCLES * order_cycle, problem.problem_info.periods, MAX_HORIZON))

    @override
    def count_units_at_risk(self, problem: NetworkDynamics, changes: Array) -> Array:  # type: ignore[override]
        """Ordering more takes stock from any other node with the same supplier."""
        shares_supplier = problem.tree.get_supplier_values(problem.tree.customer_counts) > 1
        return jnp.where(shares_supplier[None], abs(changes), super().count_units_at_risk(problem, changes))
