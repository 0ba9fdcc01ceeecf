"""The problem `dual_sourcing`: its dynamics, with the capabilities that the generic policies use."""

from jax import Array

from jaxinv.core import Policy
from jaxinv.core.registry import serializable
from jaxinv.inventory.dual_sourcing.adapter import DualSourcingAdapter
from jaxinv.inventory.dual_sourcing.dynamics import DualSourcingDynamics
from jaxinv.inventory.dual_sourcing.rules import CappedDualIndex
from jaxinv.inventory.dual_sourcing.solver import DualSourcingSolver
from jaxinv.inventory.fitting.fitter import InventoryLevelFitter
from jaxinv.inventory.neighbourhood_rollout import NeighbourhoodPlanner, list_nearby_orders
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.level_fitting import LevelFitter
from jaxinv.learning.optimal import Solver
from jaxinv.learning.rollout import RolloutPlanner


@serializable("dual_sourcing")
class DualSourcing(DualSourcingDynamics):
    """An item with a regular and an expedited supplier, and backlog. An action is (regular, expedited)."""

    def get_base_policy(self) -> Policy:
        """Return the rule that planners improve on."""
        return CappedDualIndex(by_phase=self.phase_count > 1)

    def get_solver(self) -> type[Solver]:
        """Return the solver behind `optimal`."""
        return DualSourcingSolver

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural` and `ppo`."""
        return DualSourcingAdapter

    def get_level_fitter(self) -> LevelFitter:
        """Return the fitter of the levels that a rule leaves out."""
        return InventoryLevelFitter()

    def get_rollout_planner(self) -> RolloutPlanner:
        """Return the planner behind `rollout`."""
        return NeighbourhoodPlanner(action_size=2)

    def list_candidate_actions(self, base_action: Array) -> Array:
        """Return the actions that `rollout` compares, with `base_action` first."""
        return list_nearby_orders(self, base_action)
