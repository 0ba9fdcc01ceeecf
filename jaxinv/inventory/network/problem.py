"""The problem `network`: its dynamics, with the capabilities that the generic policies use."""

from jax import Array

from jaxinv.core import Policy
from jaxinv.core.registry import serializable
from jaxinv.inventory.fitting.fitter import InventoryLevelFitter
from jaxinv.inventory.neighbourhood_rollout import list_nearby_orders
from jaxinv.inventory.network.adapter import NetworkAdapter
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.lot_adapter import NetworkLotAdapter
from jaxinv.inventory.network.reorder_point import select_base_rule
from jaxinv.inventory.network.rollout import NetworkPlanner
from jaxinv.inventory.network.solver import SerialSolver
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.level_fitting import LevelFitter
from jaxinv.learning.optimal import Solver
from jaxinv.learning.rollout import RolloutPlanner


@serializable("network", cost_rates="prices")
class Network(NetworkDynamics):
    """A tree of stocking points, from a serial line to a warehouse with many stores. An action is each node's order."""

    def get_base_policy(self) -> Policy:
        """Return the rule that planners improve on."""
        return select_base_rule(self)

    def get_solver(self) -> type[Solver]:
        """Return the solver behind `optimal`."""
        return SerialSolver

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural` and `ppo`."""
        return NetworkLotAdapter if self.has_setup_costs else NetworkAdapter

    def get_level_fitter(self) -> LevelFitter:
        """Return the fitter of the levels that a rule leaves out."""
        return InventoryLevelFitter()

    def get_rollout_planner(self) -> RolloutPlanner:
        """Return the planner behind `rollout`."""
        return NetworkPlanner(action_size=len(self.node))

    def list_candidate_actions(self, base_action: Array) -> Array:
        """Return the actions that `rollout` compares, with `base_action` first."""
        return list_nearby_orders(self, self.limit_orders(base_action))
