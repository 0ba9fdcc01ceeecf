"""The base class of problems: discrete-time stochastic systems, written for one run."""

import enum
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, Self, TypeAlias

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree
from typing_extensions import TypeVar

from jaxinv.core.arrays import KEY_SHAPE, count_elements, flatten_to_vector
from jaxinv.core.component import Model, derived, prepared, replace_unvalidated
from jaxinv.core.parameters import ParameterError
from jaxinv.core.registry import serializable
from jaxinv.core.spaces import Box, Space

# Each problem chooses the structure of these pytrees, which then stays fixed.
State: TypeAlias = PyTree[Array]  # all that the next period depends on, besides the action and the draw
Observation: TypeAlias = PyTree[Array]  # the part of a state that a policy receives
Action: TypeAlias = PyTree[ArrayLike]  # one period's decision
Draws: TypeAlias = PyTree[Array]  # random inputs that depend on no state or action: of one period, or of a block
PeriodQuantities: TypeAlias = PyTree[Array]  # what a period adds to the run's totals; `flows` in the user docs
Feedback: TypeAlias = PyTree[Array]  # what a policy receives after a period
Metrics = dict[str, Array]  # reported values by name; `figures` in the user docs

StateT = TypeVar("StateT", default=State)
ActionT = TypeVar("ActionT", default=Action)


class Status(enum.IntEnum):
    """How a run ended. A grid point can be the best only if all its runs are OK."""

    OK = 0
    UNCONVERGED = 1  # a solver did not reach its tolerance
    OVERFLOW = 2  # a quantity exceeded the integers that the precision represents exactly
    DIVERGED = 3  # a value became infinite or NaN
    REFUSED = 4  # `Problem.allows` was false; a sweep then raises an error, so this is never stored


@serializable("episode")
class Episode(NamedTuple):
    """The number of periods in a run, and the number of initial periods that are not scored."""

    periods: int
    warmup: int = 0


class Accounts(NamedTuple):
    """The roles of a problem's metrics in tables and reports.

    Attributes:
        parts: The metrics that sum to a cost, and are plotted stacked.
        traced: The metrics that are plotted along a sample path.
        ratios: The name of each ratio, with that of its denominator.
        gaps_on: The metric for gaps and training: `cost` minus any term that no policy can change.
        undiscounted: The cost without discounting.
        cash: An alternative cost, whose ranks are reported beside those of `cost`.
        action: The entry of `describe` that is the applied action, if there is one.
    """

    parts: tuple[str, ...] = ()
    traced: tuple[str, ...] = ("cost",)
    ratios: tuple[tuple[str, str], ...] = ()
    gaps_on: str = "cost"
    undiscounted: str = "cost"
    cash: str | None = None
    action: str = "action"


class Problem(Model, ABC, Generic[StateT, ActionT]):
    """A system that a policy controls. Only `start`, `draw` and `step` are required.

    The optional type arguments are the state and the action.

    Attributes:
        default_periods: The length of a run if the spec sets none.
        accounts: The roles of its metrics.
        broadcast_parameters: The parameters that may be arrays in a built-in class's `check` and `footprint`.
        refusal: The error message for a period that `allows` rejects.
        episode: The default run, from the spec.
        scored_episode: The run that policies are built for. Its values may be traced.
    """

    default_periods: ClassVar[int] = 60
    accounts: ClassVar[Accounts] = Accounts()
    broadcast_parameters: ClassVar[tuple[str, ...]] = ()
    refusal: ClassVar[str] = ""

    episode: Episode | None = derived(static=True, persistent=True)
    scored_episode: Episode | None = derived()

    @abstractmethod
    def start(self, key: Array) -> StateT:
        """Return the initial state."""

    @abstractmethod
    def draw(self, key: Array, periods: int) -> Draws:
        """Return the random inputs of `periods` periods, along the first axis.

        They depend on no state and no action, so all policies are evaluated with common random numbers.
        """

    @abstractmethod
    def step(self, state: StateT, action: ActionT, draw: Draws) -> tuple[StateT, PeriodQuantities]:
        """Simulate one period.

        Args:
            state: The state at the start of the period.
            action: The policy's action.
            draw: One period of the result of `draw`.

        Returns:
            The next state, and the period's quantities, which are summed over the scored periods.
        """

    def score(self, flows: PeriodQuantities) -> Metrics:
        """Convert the quantities of one period, or their totals, to metrics, which must include `cost`."""
        return flows

    # The information that policies receive.

    def observe(self, state: StateT) -> Observation:
        """Return the part of `state` that every policy may observe."""
        return state

    def feedback(self, flows: PeriodQuantities) -> Feedback:
        """Return what `Policy.update` receives, given the period's quantities; by default the cost."""
        return self.score(flows)["cost"]

    def get_problem_info(self) -> PyTree:
        """Return what a policy with `given = "observations"` may know of the problem."""
        return None

    def get_planning_model(self) -> "Problem":
        """Return the model that other policies receive: this problem, unless it would leak future draws."""
        return self

    def get_full_state(self, state: StateT) -> State:
        """Return the full state, as a state of the planning model."""
        return state

    # The interface for generic learners and environments.

    def action_space(self) -> Space:
        """Return the set of actions."""
        raise ParameterError(f"{type(self).__name__}: must define action_space(), which returns a space such as a Box")

    @property
    def allows_every_action(self) -> bool:
        """Whether each action of the space is allowed in each state, as an exploring agent requires."""
        return True

    def observation_space(self) -> Box:
        """Return the bounds of the flattened observation."""
        shapes = jax.eval_shape(lambda key: self.observe(self.start(key)), KEY_SHAPE)
        return Box(-np.inf, np.inf, (count_elements(shapes),))

    def features(self, observation: Observation) -> Float[Array, " feature"]:
        """Return the feature vector of `observation`, with entries from about -1 to 1."""
        return flatten_to_vector(observation)

    # The interface for reports.

    def describe(self, state: StateT, action: ActionT) -> Metrics:
        """Return the columns of a recorded path, besides the period's metrics."""
        return {}

    def state_at(self, start: StateT, **values: PyTree) -> StateT:
        """Return the initial state `start` with the fields in `values` replaced, for `jaxinv.decide`."""
        raise ParameterError(f"{type(self).__name__}: must define state_at() to support jaxinv.decide")

    def get_period_fields(self, period: int) -> dict[str, int]:
        """Return the arguments of `state_at` that the index of the period determines, such as a season's phase."""
        return {}

    def get_default_states(self) -> dict[str, np.ndarray]:
        """Return the default grid of `jaxinv.decisions`. Plots show the first field on the x axis, others as lines."""
        return {}

    def rare_event(self) -> tuple[str, float]:
        """Return the metric that a rare, expensive event affects, and the approximate cost of one event.

        A difference is not significant if a few such events, which the sample may have missed, would reverse it.
        """
        return "cost", 0.0

    # Horizon, layout and validity.

    @property
    def max_periods(self) -> int | None:
        """The maximum, and default, length of a run if the problem replays a finite history."""
        return None

    def configure_episode(self, periods: int, warmup: int) -> Self:
        """Return this prepared problem with the run length that policies are built for. `step` must not use it."""
        return replace_unvalidated(self, scored_episode=Episode(periods, warmup))

    def scored_from(self, warmup: ArrayLike) -> Self:
        """Return this problem with any discounting starting after `warmup` periods. `warmup` may be traced."""
        return self

    @property
    def layout(self) -> str:
        """A description of the meaning of an observation's entries. A policy's model must have the same."""
        return "a problem of another kind"

    @property
    def part_names(self) -> tuple[str, ...]:
        """The name of each entry of an action, if policies are to be matched to them by name."""
        return ()

    def reorder_parts(self, indices: np.ndarray) -> Self:
        """Return the prepared problem whose part k is part `indices[k]` of this one."""
        raise NotImplementedError

    def reorder_observation(self, observation: Observation, indices: np.ndarray) -> Observation:
        """Convert an observation or a full state to one of `reorder_parts(indices)`."""
        raise NotImplementedError

    def status(self, state: StateT) -> ArrayLike:
        """Return a `Status`. It is evaluated after each block of periods, and the run keeps the worst."""
        return Status.OK

    def allows(self, state: StateT, action: ActionT, next_state: StateT) -> ArrayLike:
        """Return whether a transition is valid. A simulation checks it only if a user's class is involved."""
        return True

    def footprint(self) -> int:
        """Estimate the number of array elements that one run keeps in memory, which determines the batch size."""
        return count_elements(jax.eval_shape(self.start, KEY_SHAPE))


def resolve_episode(problem: Problem, periods: int | None = None, warmup: int | None = None) -> Episode:
    """Return the length and the warm-up of a run.

    Args:
        problem: The problem that supplies the defaults.
        periods: The length; by default the problem's.
        warmup: The warm-up; by default the problem's, or 0 if `periods` is given.

    Raises:
        ParameterError: Unless both are concrete integers with `0 <= warmup < periods <= problem.max_periods`.
    """
    episode = problem.episode or Episode(problem.max_periods or problem.default_periods)
    if periods is not None:
        episode = Episode(periods)
    periods = episode.periods
    warmup = episode.warmup if warmup is None else warmup
    if not (isinstance(periods, int | np.integer) and isinstance(warmup, int | np.integer) and 0 <= warmup < periods):
        raise ParameterError(
            "periods and warmup must be integers that are not traced, with 0 <= warmup < periods; "
            f"got periods={periods}, warmup={warmup}"
        )
    if periods > (problem.max_periods or periods):
        raise ParameterError(f"periods is {periods}, and the history has only {problem.max_periods} to replay")
    return Episode(int(periods), int(warmup))


def configure_problem(problem: Problem, episode: Episode | None = None) -> Problem:
    """Return the prepared problem that policies are bound to, for `episode` or else its default run.

    Its static `episode` field is cleared, so that runs of any length share a compiled program.
    """
    return replace_unvalidated(prepared(problem), episode=None).configure_episode(*episode or resolve_episode(problem))


def build_training_simulator(problem: Problem, episode: Episode) -> Problem:
    """Return the problem that agents train on: for a replay its planning model, since the replay would leak."""
    model = problem if problem.max_periods is None else problem.get_planning_model()
    return replace_unvalidated(model, episode=episode)
