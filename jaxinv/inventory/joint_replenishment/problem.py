"""The problem `joint_replenishment`: its dynamics, with the capabilities that the generic policies use."""

from jaxinv.core import Policy
from jaxinv.core.registry import serializable
from jaxinv.inventory.joint_replenishment.adapter import JointAdapter
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.inventory.joint_replenishment.fitter import JointLevelFitter
from jaxinv.inventory.joint_replenishment.rollout import JointPlanner
from jaxinv.inventory.joint_replenishment.rules import MAX_PHASED_LEVEL_COUNT, CostThreshold
from jaxinv.inventory.joint_replenishment.solver import JointSolver
from jaxinv.inventory.joint_replenishment.td_adapter import JointTDAdapter
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.level_fitting import LevelFitter
from jaxinv.learning.optimal import Solver
from jaxinv.learning.rollout import RolloutPlanner
from jaxinv.learning.td_learning.adapter import TDAdapter


@serializable("joint_replenishment")
class JointReplenishment(JointDynamics):
    """Items with backlog that share the set-up cost of an order. An action is each item's quantity."""

    def get_base_policy(self) -> Policy:
        """Return the rule that planners improve on."""
        phase_count = self.joint_phase_count
        return CostThreshold(by_phase=1 < phase_count <= MAX_PHASED_LEVEL_COUNT / len(self.item))

    def get_solver(self) -> type[Solver]:
        """Return the solver behind `optimal`."""
        return JointSolver

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural` and `ppo`."""
        return JointAdapter

    def get_td_adapter(self) -> TDAdapter:
        """Return the adapter of `sarsa` and `residual_gradient`."""
        return JointTDAdapter()

    def get_level_fitter(self) -> LevelFitter:
        """Return the fitter of the levels that a rule leaves out."""
        return JointLevelFitter()

    def get_rollout_planner(self) -> RolloutPlanner:
        """Return the planner behind `rollout`."""
        return JointPlanner(action_size=len(self.item))
