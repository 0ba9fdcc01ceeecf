"""The interfaces between a distribution of problems, the simulator of its instances, and a trained generalist."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

import numpy as np

from jaxinv.core import Component, Policy, Problem, derived
from jaxinv.core.problem import Action, Observation


class ProblemDistribution(Component, ABC):
    """A distribution of problems that independent ranges cannot express, as when parameters are correlated."""

    @abstractmethod
    def sample_problem(self, generator: np.random.Generator) -> Problem:
        """Return one unprepared instance."""


class InstanceEncoder(Component, ABC):
    """Presents one problem to an agent that was trained on a `ProblemFamily`. It is saved with the agent."""

    @abstractmethod
    def bind_instance(self, problem: Problem) -> Self:
        """Return the encoder of the prepared `problem`, or raise a `ParameterError` if it cannot be encoded."""

    @abstractmethod
    def encode_observation(self, observation: Observation) -> Observation:
        """Convert an observation of the bound problem to one of the family."""

    def decode_action(self, action: Action, observation: Observation) -> Action:
        """Convert an action of the family to one of the bound problem, at that problem's `observation`."""
        return action


class ProblemFamily(Problem):
    """A problem whose `start` draws one of several instances, and whose observation describes that instance.

    Its metric `accounts.gaps_on` is divided by the instance's scale of cost, so that all instances have equal weight.

    Attributes:
        encoder: The encoder of its observations, not yet bound to an instance.
    """

    encoder: InstanceEncoder = derived(persistent=True)

    def drop_instances(self) -> Self:
        """Return this family without its pool, for a trained agent that keeps its model for `features` alone."""
        return self


@runtime_checkable
class HasFamilyModel(Protocol):
    """A problem with its own simulator and features for a family of its instances."""

    def build_family(self, instances: Sequence[Problem], agent: Policy) -> ProblemFamily | None:
        """Return the family of the prepared `instances` for the unbound `agent`, or None to use the generic one."""
