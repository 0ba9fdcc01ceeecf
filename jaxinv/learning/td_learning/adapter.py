"""How a TD learner represents a problem: its Q-function, its defaults, and the costs that it learns from."""

from typing import ClassVar, Protocol, Self, runtime_checkable

import jax
from jax import Array

from jaxinv.core import Component, Discrete, Metrics, ParameterError, Problem, derived
from jaxinv.core.arrays import KEY_SHAPE
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.core.registry import serializable
from jaxinv.learning.agent import get_exploration_space
from jaxinv.learning.approximators import MLP
from jaxinv.learning.order_parameters import reject_parameters
from jaxinv.learning.td_learning.parameters import GenericTDParameters, TDParameters, TDSettings
from jaxinv.learning.td_learning.q_function import DiscreteQFunction, QFunction, Weights


@serializable("td_adapter")
class TDAdapter(Component):
    """For any problem with `features` and a `Discrete` action space."""

    # Without a problem's structure, one run is too short to learn from, and can drift to states that it never leaves.
    default_episodes: ClassVar[int] = 1000
    supports_replacing_trace: ClassVar[bool] = False

    problem: Problem = derived()  # whose `features` the learner sees
    action_count: int = derived(0, static=True)

    def validate(self, learner: TDParameters, problem: Problem) -> None:
        """Raise a `ParameterError` if `learner` cannot run on `problem`."""
        generic_names = get_parameters(GenericTDParameters)
        order_names = [name for name in get_parameters(TDParameters) if name not in generic_names]
        reject_parameters(learner, order_names, problem)

    def bind_problem(self, problem: Problem) -> Self:
        """Return this adapter with what it needs of the prepared `problem`."""
        space = get_exploration_space(problem)
        if not isinstance(space, Discrete):
            raise ParameterError(
                f"kind: a temporal-difference learner needs a Discrete action_space, and that of "
                f'{type(problem).__name__} is a {type(space).__name__}; use kind = "neural" or "ppo"'
            )
        return replace_unvalidated(self, problem=problem, action_count=space.n)

    def get_legacy_adapter(self, problem: Problem) -> "TDAdapter":
        """Return the adapter that results of format 3 used on `problem`."""
        return self

    def build_q_function(self, learner: TDParameters) -> QFunction:
        """Return the Q-function that the learner's parameters define."""
        problem = self.problem
        features = jax.eval_shape(lambda key: problem.features(problem.observe(problem.start(key))), KEY_SHAPE)
        point_dim = len(features) + self.action_count
        return DiscreteQFunction(learner.approximator or MLP(), problem, self.action_count, point_dim)

    def initialize_online_weights(self, learner: TDParameters, key: Array) -> Weights:
        """Return the weights at the start of a run in which `learner` learns."""
        return self.build_q_function(learner).initialize_weights(key)

    def get_defaults(self, learner: TDParameters) -> TDSettings:
        """Return the settings that apply where `learner` has none."""
        return TDSettings()

    def get_feedback_names(self, learner: TDParameters) -> tuple[str, ...]:
        """Return the metrics that `split_feedback` receives."""
        accounts = self.problem.accounts
        return (accounts.gaps_on if accounts.undiscounted == "cost" else accounts.undiscounted,)

    def split_feedback(self, learner: TDParameters, feedback: Metrics) -> tuple[Array, list[Array]]:
        """Return a period's cost, and the parts of it that are charged to its own decision whatever the delay."""
        cost, *immediate_parts = (feedback[name] for name in self.get_feedback_names(learner))
        return cost, immediate_parts

    def select_stored_weights(self, learner: TDParameters, weights: Weights) -> Weights:
        """Return the part of `weights` that a sweep stores."""
        return weights

    def count_footprint(self) -> int:
        """Return how many array elements of the problem one run of the learner holds."""
        return 4 * self.problem.footprint()


@serializable("td_adapter.online")
class OnlineTDAdapter(TDAdapter):
    """For a problem that is about learning, so that by default the learner learns within the scored run."""

    default_episodes = 0


@runtime_checkable
class HasTDAdapter(Protocol):
    """A problem with its own representation for `sarsa` and `residual_gradient`."""

    def get_td_adapter(self) -> TDAdapter:
        """Return the unbound adapter."""


def get_td_adapter(problem: Problem) -> TDAdapter:
    """Return the problem's unbound adapter, or the generic one."""
    return problem.get_td_adapter() if isinstance(problem, HasTDAdapter) else TDAdapter()
