"""The base class of `neural` and `ppo`: a network that acts through a `PolicyAdapter`."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import FiniteHorizonPolicy, Problem, Status, derived, parameter, require
from jaxinv.core.arrays import is_all_finite
from jaxinv.core.binding import attach_problem, trace_observation, validate_layout
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import Recording, RunSchedule, simulate_batch
from jaxinv.core.problem import Action, Observation, resolve_episode
from jaxinv.core.registry import serializable
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.core.transition import PeriodRecord
from jaxinv.learning import mlp
from jaxinv.learning.adapter import MAX_EPISODE_LENGTH, HasPolicyAdapter, PolicyAdapter
from jaxinv.learning.agent import Agent
from jaxinv.learning.exploration import ExplorationPolicy, SampledDecision, select_greedy_action
from jaxinv.learning.footprint import PeriodSizes
from jaxinv.learning.generic_adapter import GenericAdapter
from jaxinv.learning.validation import COLUMN_COUNT

# The number of copies that a training holds at its peak, as measured with XLA on a CPU.
_STATE_COPIES = 8
_DRAW_COPIES = 4


@serializable("network_agent", adapter="coding")
class NetworkAgent(Agent, FiniteHorizonPolicy):
    """An agent whose `learnt` is the layers of one perceptron. It acts greedily, except in training."""

    hidden: tuple[int, ...] = parameter((32, 32), "The width of each hidden layer.", static=True, ge=1, le=4096)

    adapter: PolicyAdapter = derived(persistent=True)

    uses_gradients: ClassVar[bool]  # whether training differentiates the model

    def bind_problem(self, problem: Problem) -> Self:
        """Return this agent with the adapter of the prepared `problem`."""
        adapter = get_adapter_class(problem).build(problem, self.uses_gradients)
        return replace_unvalidated(attach_problem(self, problem), adapter=adapter)

    @override
    def build_validation_problem(self, problem: Problem) -> Problem:
        return self.adapter.build_validation_problem(problem)

    @override
    def with_legacy_layout(self, problem: Problem) -> Self:
        if isinstance(self.adapter, GenericAdapter):
            return replace_unvalidated(self, adapter=self.adapter.with_open_bounds())
        return self

    def get_episode_length(self, problem: Problem) -> int:
        """Return the periods of a training episode. The features include the periods that remain of it."""
        return self.truncate_run(resolve_episode(problem).periods)

    def truncate_run(self, periods: int) -> int:
        """Return the length of a training episode for a scored run of `periods` periods."""
        return self.adapter.episode_length or min(periods, MAX_EPISODE_LENGTH)

    @override
    def action(self, observation: Observation, remaining_periods: Array, draw: None) -> Action:
        return select_greedy_action(self.learnt, self.adapter, observation, remaining_periods)

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def status(self, policy_state: Array) -> Array:
        return jnp.where(is_all_finite(self.learnt), Status.OK, Status.DIVERGED)

    @override
    def with_learnt(self, learnt: mlp.Layers) -> Self:
        """Also drop `problem`, since the adapter holds all that the network needs of it."""
        return replace_unvalidated(self, learnt=learnt, problem=None)

    @override
    def footprint(self) -> int:
        return 4 * sum(self.hidden) * self.adapter.part_count

    def _estimate_simulation_footprint(self, sizes: PeriodSizes, run_count: int) -> int:
        """Estimate the elements that `run_count` training runs and the validation runs hold, besides their paths."""
        per_run = (
            _STATE_COPIES * (sizes.state + sizes.features)
            + _DRAW_COPIES * BLOCK_PERIODS * sizes.draws
            + self.footprint()
        )
        return (run_count + COLUMN_COUNT) * per_run

    def count_features(self, problem: Problem) -> int:
        """Return the length of the adapter's feature vector on `problem`."""
        return len(jax.eval_shape(self.adapter.compute_features, trace_observation(self, problem), 0))

    def validate_transfer(self, problem: Problem) -> None:
        """Raise a `ParameterError` unless `problem` has the training problem's layout or feature count."""
        if self.adapter.layout is not None:
            validate_layout(self, self.adapter.layout, problem)
            return
        if self.learnt is None:  # this is called again after training
            return
        expected_count = self.learnt[0][0].shape[1] * self.adapter.part_count
        actual_count = self.count_features(problem)
        message = f"was made for {expected_count} features of an observation, and this problem gives {actual_count}"
        require(actual_count == expected_count, type(self).__name__, message)

    def initialize_network(self, problem: Problem, key: Array) -> mlp.Layers:
        """Return the untrained layers of the policy network."""
        input_count = self.count_features(problem) // self.adapter.part_count
        output_count = self.adapter.output_count // self.adapter.part_count
        return mlp.initialize_layers(key, input_count, self.hidden, output_count)

    def sample_episodes(
        self,
        layers: mlp.Layers,
        noise_std: Array | None,
        problem: Problem,
        stream_ids: tuple[Array, Array],
        replications: Array,
    ) -> tuple[SampledDecision, Array]:
        """Simulate training episodes under the stochastic policy.

        Args:
            layers: The policy network.
            noise_std: The standard deviation of the normal noise in each continuous output, or None for no noise.
            problem: The argument of `train_step`.
            stream_ids: The random streams of the problem and of the policy.
            replications: The index of each episode in those streams.

        Returns:
            The decisions and the costs, with the last axes [period, run].
        """
        periods = self.get_episode_length(problem)
        policy = ExplorationPolicy(
            layers=layers,
            noise_std=noise_std,
            adapter=self.adapter,
            feature_count=self.count_features(problem),
            agent_given=self.given,
        )
        outcome = simulate_batch(
            self.adapter.build_training_problem(problem),
            policy,
            RunSchedule(periods, 0, *stream_ids),
            replications,
            Recording(periods, record_period=_record_decision_and_cost),
        )
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, (1, 0), (-2, -1)), outcome.path)


def get_adapter_class(problem: Problem) -> type[PolicyAdapter]:
    """Return the problem's policy adapter, or the generic one."""
    return problem.get_policy_adapter() if isinstance(problem, HasPolicyAdapter) else GenericAdapter


def _record_decision_and_cost(problem: Problem, period: PeriodRecord) -> tuple[SampledDecision, Array]:
    return period.policy_state[1], period.result.metrics[problem.accounts.gaps_on]
