"""A generalist's training distribution as a scenario, on which the generalist is trained, validated and tuned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from typing_extensions import override

from jaxinv.core import Policy
from jaxinv.learning.family.base import ProblemFamily
from jaxinv.learning.family.generalist import Generalist
from jaxinv.spec.scenarios import ProblemBlock, Scenario
from jaxinv.spec.training_distribution import TrainingDistribution


@dataclass(eq=False)
class FamilyBlock(ProblemBlock):
    """The block of a `FamilyScenario`. Its `first_problem` is an instance, and `prepared` is the whole family."""

    distribution: TrainingDistribution
    agent: Policy

    @cached_property
    @override
    def prepared(self) -> ProblemFamily:
        return self.distribution.build_family(self.agent)


@dataclass(eq=False)
class FamilyScenario(Scenario):
    """Each of its runs is on a random instance of `distribution`. No policy is evaluated on it."""

    block: FamilyBlock

    @classmethod
    def from_distribution(cls, distribution: TrainingDistribution, agent: Policy, policy_name: str, index: int) -> Self:
        """Return the scenario, with the index `index`, on which the unbound `agent` is trained."""
        block = FamilyBlock(
            distribution.first_problem, {}, distribution.episode, distribution.classes, distribution, agent
        )
        name = f"the training distribution of {policy_name}"
        return cls(name, name, {}, index, block, 0)

    @property
    def distribution(self) -> TrainingDistribution:
        """Its instances."""
        return self.block.distribution

    @override
    def bind_policy(self, policy: Policy) -> Generalist:
        return Generalist.from_agent(policy, self.block.prepared, self.distribution.training_range)
