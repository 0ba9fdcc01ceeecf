"""The base class of policies. Its methods are written for one run, and the engine batches them."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import TypeVar, override

from jaxinv.core.arrays import KEY_SHAPE, count_elements
from jaxinv.core.component import Component, derived, replace_unvalidated
from jaxinv.core.problem import Action, ActionT, Draws, Feedback, Metrics, Observation, Problem, State, Status
from jaxinv.core.serialization import save_component

Given = Literal["observations", "model", "state"]
PolicyState: TypeAlias = PyTree[Array]  # what a policy carries between periods; its shapes and dtypes stay fixed

PolicyStateT = TypeVar("PolicyStateT", default=PolicyState)
ProblemT = TypeVar("ProblemT", default=Any)  # by default an override of `suits` may take any class that `fits` names


class Policy(Component, ABC, Generic[PolicyStateT, ActionT, ProblemT]):
    """A decision rule. Only `act` is required.

    The optional type arguments are the policy state (`memory`), the action and the problem class.

    Attributes:
        fits: The class of the problems that it supports.
        given: The information that it receives. With "observations", `self.problem` is `problem.get_problem_info()` and
            it observes `problem.observe(state)`. With "model", `self.problem` is the planning model. With "state",
            it also observes the full state.
        problem: What it knows of the problem that it is bound to.
        prepared: The result of `prepare`.
        part_names: The `part_names` of that problem.
        is_bound: Whether `binding.bind_problem` has been applied.
    """

    fits: ClassVar[type[Problem]] = Problem  # type: ignore[type-abstract]
    given: ClassVar[Given] = "observations"

    problem: PyTree = derived(persistent=True)
    prepared: PyTree = derived()
    part_names: tuple[str, ...] = derived((), static=True, persistent=True)
    is_bound: bool = derived(False, static=True, persistent=True)

    @abstractmethod
    def act(self, memory: PolicyStateT, observation: Observation, draw: Draws) -> tuple[ActionT, PolicyStateT]:
        """Choose the action of one period.

        Args:
            memory: The policy state.
            observation: The result of `observation_of`.
            draw: One period of the result of `draw`.

        Returns:
            The action, and the next policy state.
        """

    def start(self, key: Array) -> PolicyStateT:
        """Return the initial policy state; by default None."""
        initial_state: PolicyState = None
        return initial_state

    def draw(self, key: Array, periods: int) -> Draws:
        """Return the policy's random inputs for `periods` periods, along the first axis; by default a key for each."""
        return jax.random.split(key, periods)

    def update(
        self, memory: PolicyStateT, observation: Observation, action: ActionT, feedback: Feedback
    ) -> PolicyStateT:
        """Return the policy state after `action`, taken at `observation`, has produced `feedback`."""
        return memory

    @property
    def feedback_figures(self) -> tuple[str, ...] | None:
        """The names of the period's metrics that `update` receives as a dict, instead of the problem's `feedback`."""
        return None

    # The results of a finished run.

    def status(self, memory: PolicyStateT) -> ArrayLike:
        """Return the run's `Status`, given its final policy state."""
        return Status.OK

    def figures(self, memory: PolicyStateT) -> Metrics:
        """Return the policy's metrics, which become further columns of the run's row."""
        return {}

    def weights(self, memory: PolicyStateT) -> PyTree:
        """Return the arrays to store if the spec sets `weights`."""
        return None

    # Binding and preparation.

    def suits(self, problem: ProblemT) -> None:
        """Validate, with `require`, the policy's conditions on a problem of the class `fits`."""

    def observation_of(self, problem: Problem, state: State) -> Observation:
        """Return what `act` observes of `state`."""
        return problem.get_full_state(state) if self.given == "state" else problem.observe(state)

    def prepare(self, periods: int, key: Array) -> PyTree:
        """Compute `self.prepared` for runs of `periods` periods. It is called once for each grid point, untraced."""
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `jaxinv.load_policy` reads. It contains names and arrays, and no code."""
        save_component(self, path)

    # Estimates for the engine, which affect no result.

    def footprint(self) -> int:
        """Estimate the number of array elements that one run keeps in memory, which determines the batch size."""
        if type(self).prepare is not Policy.prepare and self.prepared is None:  # `start` may need `prepared`
            return 0
        return count_elements(jax.eval_shape(self.start, KEY_SHAPE))

    def preparing_footprint(self, periods: int) -> int:
        """Estimate the peak number of array elements in `prepare` or training. It may `require` that they fit."""
        return 0


class FiniteHorizonPolicy(Policy):
    """A policy whose action depends on the remaining horizon. Its policy state is the number of later periods.

    Attributes:
        run_length: The number of periods in the run. It may be traced.
    """

    run_length: PyTree = derived(persistent=True)

    @abstractmethod
    def action(self, observation: Observation, remaining_periods: Array, draw: Draws) -> Action:
        """Return the action, when `remaining_periods` periods follow this one."""

    @override
    def act(self, remaining_periods: Array, observation: Observation, draw: Draws) -> tuple[Action, Array]:
        return self.action(observation, remaining_periods, draw), remaining_periods - 1

    @override
    def start(self, key: Array) -> Array:
        return jnp.asarray(self.run_length).astype("int32") - 1

    def replace_horizon(self, periods: ArrayLike) -> Self:
        """Return this policy for a run of `periods` periods."""
        return replace_unvalidated(self, run_length=periods)
