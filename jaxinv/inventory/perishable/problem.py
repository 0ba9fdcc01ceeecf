"""The problem `perishable`: its dynamics, with the capabilities that the generic policies use."""

from jax import Array

from jaxinv.core import Policy
from jaxinv.core.registry import serializable
from jaxinv.inventory.decisions import OrderSampler
from jaxinv.inventory.fitting.fitter import InventoryLevelFitter
from jaxinv.inventory.neighbourhood_rollout import list_nearby_orders
from jaxinv.inventory.perishable.adapter import PerishableAdapter
from jaxinv.inventory.perishable.dynamics import PerishableDynamics
from jaxinv.inventory.perishable.rollout import PerishablePlanner
from jaxinv.inventory.perishable.rules import WasteAwareBaseStock
from jaxinv.inventory.perishable.solver import PerishableSolver
from jaxinv.inventory.perishable.td_adapter import PerishableTDAdapter
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.level_fitting import LevelFitter
from jaxinv.learning.optimal import Solver
from jaxinv.learning.random import ActionSampler
from jaxinv.learning.rollout import RolloutPlanner
from jaxinv.learning.td_learning.adapter import TDAdapter


@serializable("perishable")
class Perishable(PerishableDynamics):
    """An item with a fixed shelf life, a lead time and lost sales."""

    def get_base_policy(self) -> Policy:
        """Return the rule that planners improve on."""
        return WasteAwareBaseStock(by_phase=self.phase_count > 1)

    def get_solver(self) -> type[Solver]:
        """Return the solver behind `optimal`."""
        return PerishableSolver

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural` and `ppo`."""
        return PerishableAdapter

    def get_level_fitter(self) -> LevelFitter:
        """Return the fitter of the levels that a rule leaves out."""
        return InventoryLevelFitter()

    def get_rollout_planner(self) -> RolloutPlanner:
        """Return the planner behind `rollout`."""
        return PerishablePlanner()

    def list_candidate_actions(self, base_action: Array) -> Array:
        """Return the actions that `rollout` compares, with `base_action` first."""
        return list_nearby_orders(self, base_action)

    def get_action_sampler(self) -> ActionSampler:
        """Return the sampler behind `random`."""
        return OrderSampler()

    def get_td_adapter(self) -> TDAdapter:
        """Return the adapter of the TD learners."""
        return PerishableTDAdapter()
