"""The agent interface: a policy that is trained on episodes of a problem, frozen, and then scored."""

from abc import abstractmethod
from typing import ClassVar, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Metrics, Policy, Problem, derived, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import resolve_episode
from jaxinv.core.spaces import Space

TrainState: TypeAlias = PyTree  # such as weights, an optimizer's state and a replay buffer
TrainingInput: TypeAlias = PyTree  # a `Problem` in a sweep; other callers may pass a dataset or None
_DEFAULT_TRAINING_FOOTPRINT = 2**17


class Agent(Policy):
    """A policy that acts on `self.learnt`. Its training is a pure function, so it can be batched, stored and resumed.

    The `problem` argument of the training methods is for simulation only, and does not change `given`.

    Attributes:
        learnt: The trained parameters, as `freeze` returns them; None before training.
        training_improved: 1 if `learnt` is significantly better than the starting policy, and otherwise 0.
        learning_curve: Set by `jaxinv.train`: the cumulative `periods` and the `cost` at each validation step.
    """

    trains_sequentially: ClassVar[bool] = False  # whether `train_step` simulates one run, which suits a kernel

    learnt: PyTree = derived()
    training_improved: float | None = derived()
    learning_curve: dict[str, np.ndarray] | None = derived()

    @property
    @abstractmethod
    def training_steps(self) -> int:
        """The number of calls of `train_step`."""

    @abstractmethod
    def start_training(self, problem: TrainingInput, key: Array) -> TrainState:
        """Return the training state before the first step."""

    @abstractmethod
    def train_step(self, training: TrainState, problem: TrainingInput, key: Array, step: Array) -> TrainState:
        """Return the training state after the step with index `step`. Each step has an independent `key`."""

    def freeze(self, training: TrainState) -> PyTree:
        """Return the value of `learnt`: the part of the training state that `act` needs."""
        return training

    def periods_a_step(self, problem: TrainingInput) -> int:
        """Return the number of periods that a training step simulates, for the x-axis of learning curves."""
        return resolve_episode(problem).periods

    def build_validation_problem(self, problem: Problem) -> Problem:
        """Return the problem that validation simulates in place of `problem`. Both have their `episode`."""
        return problem

    def as_baseline(self) -> Self | None:
        """Return a copy that freezes to a baseline which this agent must beat, or None if it has no baseline."""
        return None

    def with_legacy_layout(self, problem: Problem) -> "Agent":
        """Return the agent that reads, and acts on, a stored training that has no `improved` column."""
        return self

    @override
    def figures(self, policy_state: PyTree) -> Metrics:
        return {} if self.training_improved is None else {"training_improved": jnp.asarray(self.training_improved)}

    def with_learnt(self, learnt: PyTree) -> Self:
        """Return a copy that acts with the trained parameters `learnt`."""
        return replace_unvalidated(self, learnt=learnt)

    def needs_training(self) -> bool:
        """Return whether this agent must be trained before it can act."""
        return self.learnt is None and self.training_steps > 0

    @override
    def weights(self, policy_state: PyTree) -> PyTree:
        return self.learnt

    @override
    def footprint(self) -> int:
        return 0 if self.needs_training() else super().footprint()  # `start` may need `learnt`

    @override
    def preparing_footprint(self, periods: int) -> int:
        return _DEFAULT_TRAINING_FOOTPRINT

    def estimate_training_footprint(self, periods: int) -> int:
        """Return the array elements that one training holds, without those of a `prepare` that precedes it."""
        return self.preparing_footprint(periods)


def get_exploration_space(problem: Problem) -> Space:
    """Return the action space of `problem`, for a policy that may take any action in it.

    Raises:
        ParameterError: If `problem` forbids some of those actions.
    """
    message = "forbids some actions, and a general agent would try them; give them a high cost instead"
    require(problem.allows_every_action, type(problem).__name__, message)
    return problem.action_space()
