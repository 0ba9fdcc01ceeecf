"""Identify a grid point, its preparation and its trainings."""

from collections.abc import Hashable
from typing import NamedTuple

from jaxinv.core import Policy
from jaxinv.core.binding import get_traits, replace_horizon, specialize
from jaxinv.learning import Agent
from jaxinv.learning.rule import Rule
from jaxinv.spec.grid import ParameterGrid
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.scenarios import Scenario
from jaxinv.store.phases import STAGES


class TrainingKey(NamedTuple):
    """Identifies one training in a store."""

    problem: str
    policy: str
    stage: str
    tuning: int
    point: int
    seed: int
    rounds_left: int  # the halving rounds in which it may be continued


class GridPoint(NamedTuple):
    """A grid point as sampled for one tuning, and the problem on which it is prepared or trained."""

    policy_grid: PolicyGrid
    training_scenario: Scenario
    tuning: int
    point_index: int

    @property
    def grid(self) -> ParameterGrid[Policy]:
        """The grid, with the samples of this tuning on this problem."""
        return self.policy_grid.get_grid(self.training_scenario, self.tuning)

    @property
    def policy(self) -> Policy:
        """The policy, bound to the training problem but not yet prepared or trained."""
        return self._bind_policy(self.grid.build_point(self.point_index))

    @property
    def variant_index(self) -> int:
        """The index of its combination of static parameters."""
        return self.point_index // self.policy_grid.grid.inner_size

    @property
    def preparation_tuning(self) -> int:
        """The tuning whose random key `prepare` receives. A deterministic preparation is shared by all tunings."""
        policy = self.grid.build_point(self.point_index)
        is_random = get_traits(specialize(policy, self.training_scenario.block.first_problem)).prepares_at_random
        return self.tuning if is_random else 0

    @property
    def preparation_key(self) -> Hashable:
        """Equal for grid points that share one call of `prepare`."""
        swept_values = self.grid.get_swept_values(self.point_index)
        return self.training_scenario, self.policy_grid, tuple(swept_values.items()), self.preparation_tuning

    def list_corner_policies(self) -> list[Policy]:
        """Return the policies at the extreme values of its variant's swept parameters."""
        grid = self.policy_grid.grid
        return [self._bind_policy(grid.build_point(index)) for index in grid.find_corner_points(self.variant_index)]

    def get_training_stage(self, stage: str) -> str:
        """Return the stage whose training is scored in `stage`.

        The best point of a grid is retrained for the confirm stage, which avoids selection bias.
        """
        return stage if self.policy_grid.grid.size > 1 else STAGES[0]

    def get_training_key(self, stage: str, seed: int, rounds_left: int) -> TrainingKey:
        """Return the key of the training that is scored in `stage`, with `rounds_left` halving rounds remaining."""
        return TrainingKey(
            self.training_scenario.name,
            self.policy_grid.name,
            self.get_training_stage(stage),
            self.tuning,
            self.point_index,
            seed,
            rounds_left,
        )

    def _bind_policy(self, policy: Policy) -> Policy:
        if isinstance(policy, Rule):
            policy = policy.with_objective(self.policy_grid.objective)
        return replace_horizon(self.training_scenario.bind_policy(policy), self.training_scenario.periods)


def require_agent(policy: Policy) -> Agent:
    """Narrow the type of a policy that needs training."""
    assert isinstance(policy, Agent), f"only an Agent can be trained; got {type(policy).__name__}"
    return policy
