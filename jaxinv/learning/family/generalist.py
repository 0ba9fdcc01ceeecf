"""`Generalist`: an agent that is trained on a family of problems, and then acts on any one problem."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Metrics, Policy, Problem, derived, require
from jaxinv.core.arrays import is_traced
from jaxinv.core.binding import (
    PolicyTraits,
    apply_preparation,
    bind_problem,
    get_traits,
    needs_preparation,
    replace_horizon,
)
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.part_order import PartOrder
from jaxinv.core.policy import Given, PolicyState
from jaxinv.core.problem import Action, Draws, Feedback, Observation
from jaxinv.core.registry import serializable
from jaxinv.learning.agent import Agent, TrainState
from jaxinv.learning.family.base import InstanceEncoder, ProblemFamily
from jaxinv.learning.family.parameter_ranges import ParameterRange
from jaxinv.learning.family.target import Target, compare_target, configure_for_target


@serializable("generalist")
class Generalist(Agent):
    """Trains `agent` on a `ProblemFamily`. After `bind_target` it acts on that one problem, through `encoder`.

    Attributes:
        agent: The bound agent, without the fields `problem` and `learnt`. This policy holds those, so that a batch of
            trainings shares one family.
        encoder: The family's encoder, which is bound to the target if there is one.
        target: The one problem that it acts on, or None if it acts on the family.
        training_range: The range of each parameter in the training distribution.
    """

    agent: Agent = derived(persistent=True)
    encoder: InstanceEncoder = derived(persistent=True)
    target: Target | None = derived(persistent=True)
    training_range: tuple[ParameterRange, ...] = derived((), static=True, persistent=True)

    @classmethod
    def from_agent(cls, agent: Policy, family: ProblemFamily, training_range: tuple[ParameterRange, ...]) -> Self:
        """Return the untrained generalist of an unbound `agent`, bound to the prepared `family`."""
        agent.suits(family)
        generalist = cls(
            encoder=family.encoder, training_range=training_range, part_names=family.part_names, is_bound=True
        )
        return generalist._replace_inner(bind_problem(agent, family))

    @property
    def inner(self) -> Agent:
        """The complete agent, which acts on the family."""
        agent = replace_unvalidated(self.agent, problem=self.problem, training_improved=self.training_improved)
        return agent if self.learnt is None else agent.with_learnt(self.learnt)

    def bind_target(self, problem: Problem) -> Self:
        """Return this policy for `problem`, without training it again.

        Raises:
            ParameterError: If the observations or actions of `problem` cannot be converted to those of the family.
        """
        if isinstance(problem, ProblemFamily):
            return replace_unvalidated(self, target=None)
        if is_traced(problem):
            return replace_unvalidated(self, target=compare_target(self.target, problem))
        policy, problem = configure_for_target(self, problem)
        encoder = self.encoder.bind_instance(PartOrder(problem, self).reorder_problem())
        return replace_unvalidated(policy, encoder=encoder, target=Target.from_problem(problem))

    def validate_transfer(self, problem: Problem) -> None:
        """Raise a `ParameterError` unless `problem` can be the target."""
        self.bind_target(problem)

    def _replace_inner(self, agent: Policy) -> Self:
        stripped = _drop_instances(replace_unvalidated(agent, problem=None))
        return replace_unvalidated(self, agent=stripped, problem=agent.problem)

    # Acting.

    @override
    def act(self, memory: PolicyState, observation: Observation, draw: Draws) -> tuple[Action, PolicyState]:
        action, memory = self.inner.act(memory, self._encode_observation(observation), draw)
        return self.encoder.decode_action(action, observation) if self.target else action, memory

    @override
    def update(self, memory: PolicyState, observation: Observation, action: Action, feedback: Feedback) -> PolicyState:
        inner = self.inner
        if inner.feedback_figures is None:
            feedback = feedback["cost"]
        return inner.update(memory, self._encode_observation(observation), action, feedback)

    @property
    @override
    def feedback_figures(self) -> tuple[str, ...]:
        """A family's `feedback` is its cost, whatever that of the target is."""
        return ("cost",) if self.agent.feedback_figures is None else self.agent.feedback_figures

    @override
    def observation_of(self, problem: Problem, state: PyTree) -> Observation:
        message = f"has no target; call bind_target(problem) before it acts on a {type(problem).__name__}"
        require(self.target is not None or isinstance(problem, ProblemFamily), "Generalist", message)
        return problem.observe(state)

    def _encode_observation(self, observation: Observation) -> Observation:
        return self.encoder.encode_observation(observation) if self.target else observation

    @override
    def start(self, key: Array) -> PolicyState:
        return self.inner.start(key)

    @override
    def draw(self, key: Array, periods: int) -> Draws:
        return self.inner.draw(key, periods)

    @override
    def status(self, memory: PolicyState) -> ArrayLike:
        status = self.inner.status(memory)
        return jnp.maximum(status, self.target.get_status()) if self.target else status

    @override
    def figures(self, memory: PolicyState) -> Metrics:
        return self.inner.figures(memory)

    @override
    def weights(self, memory: PolicyState) -> PyTree:
        return self.inner.weights(memory)

    def replace_horizon(self, periods: ArrayLike) -> Self:
        """Return this policy for a run of `periods` periods."""
        return replace_unvalidated(self, agent=replace_horizon(self.agent, periods))

    # Preparation and training.

    def needs_preparation(self) -> bool:
        """Return whether the agent must still be prepared."""
        return self.learnt is None and needs_preparation(self.inner)

    @override
    def prepare(self, periods: int, key: Array) -> PyTree:
        return self.inner.prepare(periods, key)

    def apply_preparation(self, prepared: PyTree) -> Self:
        """Return this policy with the result of `prepare`."""
        return self._replace_inner(apply_preparation(self.inner, prepared))

    @property
    @override
    def training_steps(self) -> int:
        return self.agent.training_steps

    @override
    def start_training(self, problem: Problem, key: Array) -> TrainState:
        return self.inner.start_training(problem, key)

    @override
    def train_step(self, training: TrainState, problem: Problem, key: Array, step: Array) -> TrainState:
        return self.inner.train_step(training, problem, key, step)

    @override
    def freeze(self, training: TrainState) -> PyTree:
        return self.inner.freeze(training)

    @override
    def periods_a_step(self, problem: Problem) -> int:
        return self.inner.periods_a_step(problem)

    @override
    def build_validation_problem(self, problem: Problem) -> Problem:
        return self.inner.build_validation_problem(problem)

    @override
    def as_baseline(self) -> Self | None:
        baseline = self.inner.as_baseline()
        return None if baseline is None else self._replace_inner(baseline)

    @override
    def with_learnt(self, learnt: PyTree) -> Self:
        """Also drop the family's pool of instances."""
        return replace_unvalidated(self, learnt=learnt, problem=_drop_instances(self.inner.with_learnt(learnt).problem))

    # What the engine reads.

    @property
    @override
    def given(self) -> Given:  # type: ignore[override]
        return self.agent.given

    @property
    @override
    def trains_sequentially(self) -> bool:  # type: ignore[override]
        return self.agent.trains_sequentially

    @property
    def traits(self) -> PolicyTraits:
        """Those of the agent."""
        return get_traits(self.agent)

    @override
    def footprint(self) -> int:
        return self.inner.footprint()

    @override
    def preparing_footprint(self, periods: int) -> int:
        return self.inner.preparing_footprint(periods)


def _drop_instances(tree: PyTree) -> PyTree:
    """Return `tree` without the pool of any family that is nested in it."""

    def is_family(node: object) -> bool:
        return isinstance(node, ProblemFamily)

    return jax.tree.map(lambda node: node.drop_instances() if is_family(node) else node, tree, is_leaf=is_family)
