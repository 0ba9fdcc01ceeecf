"""The problem `inventory`: its dynamics, with the capabilities that the generic policies use."""

from collections.abc import Sequence

from typing_extensions import override

from jaxinv.core import Episode, Policy, Problem
from jaxinv.core.registry import serializable
from jaxinv.inventory.decisions import OrderSampler
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.fitting.fitter import InventoryLevelFitter
from jaxinv.inventory.single_item import importance_sampling
from jaxinv.inventory.single_item.adapter import SingleItemAdapter
from jaxinv.inventory.single_item.generalist.family import build_item_family
from jaxinv.inventory.single_item.rollout import SingleItemPlanner
from jaxinv.inventory.single_item.rules import ReorderPoint
from jaxinv.inventory.single_item.solver import SingleItemSolver
from jaxinv.inventory.single_item.variant_adapter import VariantAdapter
from jaxinv.inventory.single_item.variant_rollout import VariantPlanner
from jaxinv.inventory.single_item.variant_solver.solver import VariantSolver
from jaxinv.inventory.single_item.variant_td_adapter import VariantTDAdapter
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.td_learning.adapter import OrderTDAdapter
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.family.base import ProblemFamily
from jaxinv.learning.level_fitting import LevelFitter
from jaxinv.learning.neural import Neural
from jaxinv.learning.optimal import Solver
from jaxinv.learning.random import ActionSampler
from jaxinv.learning.rollout import RolloutPlanner
from jaxinv.learning.td_learning.adapter import TDAdapter


@serializable("inventory", alternative_initial_stock="other_stock")
class Inventory(VariantDynamics):
    """A single item with a lead time, a set-up cost, and backlog or lost sales."""

    def get_base_policy(self) -> Policy:
        """Return the rule that planners improve on."""
        return ReorderPoint(by_phase=self.phase_count > 1)

    def get_solver(self) -> type[Solver]:
        """Return the solver behind `optimal`."""
        return SingleItemSolver if self.is_plain else VariantSolver

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural` and `ppo`."""
        return SingleItemAdapter if self.is_plain else VariantAdapter

    def get_level_fitter(self) -> LevelFitter:
        """Return the fitter of the levels that a rule leaves out."""
        return InventoryLevelFitter()

    def get_rollout_planner(self) -> RolloutPlanner:
        """Return the planner behind `rollout`."""
        return SingleItemPlanner() if self.is_plain else VariantPlanner()

    def get_action_sampler(self) -> ActionSampler:
        """Return the sampler behind `random`."""
        return OrderSampler()

    def get_td_adapter(self) -> TDAdapter:
        """Return the adapter of the TD learners."""
        return VariantTDAdapter() if self.has_options or self.phase_count > 1 else OrderTDAdapter()

    def build_family(self, instances: Sequence[Problem], agent: Policy) -> ProblemFamily | None:
        """Return the simulator on which `neural` becomes a generalist, unless an instance needs the generic one."""
        return build_item_family(instances) if isinstance(agent, Neural) else None

    @override
    def prefers_charging_ahead(self) -> bool:
        """That estimator is the cheapest, but it tilts only the demand of the lead time."""
        is_independent = type(self.demand).step is Demand.step
        return importance_sampling.should_charge_ahead(self) and (
            is_independent or not importance_sampling.has_rare_shortages(self)
        )

    @override
    def charge_ahead(self, episode: Episode) -> Problem:
        return importance_sampling.ChargedAheadProblem(problem=self, periods=episode.periods, warmup=episode.warmup)
