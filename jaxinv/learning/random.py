"""`random`: uniformly random actions, as a baseline."""

from typing import Protocol, Self, runtime_checkable

import jax
from jax import Array
from typing_extensions import override

from jaxinv.core import Component, Problem, derived
from jaxinv.core.binding import attach_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.core.problem import Action, Draws, Observation
from jaxinv.core.registry import serializable
from jaxinv.core.spaces import Space
from jaxinv.learning.agent import get_exploration_space
from jaxinv.learning.order_parameters import OrderChoiceParameters, reject_parameters


@serializable("random.sampler")
class ActionSampler(Component):
    """Samples the problem's action space."""

    space: Space = derived()

    def validate(self, policy: "Random", problem: Problem) -> None:
        """Raise a `ParameterError` if `policy` cannot run on `problem`."""
        reject_parameters(policy, get_parameters(OrderChoiceParameters), problem)

    def bind_problem(self, problem: Problem) -> Self:
        """Return this sampler with what it needs of the prepared `problem`."""
        return replace_unvalidated(self, space=get_exploration_space(problem))

    def draw(self, key: Array, periods: int) -> Draws:
        """Return the randomness of `periods` periods."""
        return jax.vmap(self.space.sample)(jax.random.split(key, periods))

    def select_action(self, policy: "Random", observation: Observation, draw: Draws) -> Action:
        """Return the action for one period's `draw`."""
        return draw


@runtime_checkable
class HasActionSampler(Protocol):
    """A problem with its own set of actions for `random`."""

    def get_action_sampler(self) -> ActionSampler:
        """Return the unbound sampler."""


@serializable("random")
class Random(OrderChoiceParameters):
    """A uniformly random action. For one order quantity, it is one of a TD learner's choices."""

    sampler: ActionSampler = derived(persistent=True)

    @override
    def suits(self, problem: Problem) -> None:
        _get_sampler(problem).validate(self, problem)

    def bind_problem(self, problem: Problem) -> Self:
        """Return this policy with the sampler of the prepared `problem`."""
        return replace_unvalidated(attach_problem(self, problem), sampler=_get_sampler(problem).bind_problem(problem))

    @override
    def draw(self, key: Array, periods: int) -> Draws:
        return self.sampler.draw(key, periods)

    @override
    def act(self, policy_state: None, observation: Observation, draw: Draws) -> tuple[Action, None]:
        return self.sampler.select_action(self, observation, draw), policy_state


def _get_sampler(problem: Problem) -> ActionSampler:
    return problem.get_action_sampler() if isinstance(problem, HasActionSampler) else ActionSampler()
