"""How a network acts: stochastically in training, and greedily afterwards."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Policy, derived, streams
from jaxinv.core.arrays import expand_like
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.policy import Given
from jaxinv.core.problem import Action, Observation
from jaxinv.learning import mlp
from jaxinv.learning.adapter import PolicyAdapter


class SampledDecision(NamedTuple):
    """The network's input and sampled output in one period. In a batch, the arrays end in the axes [period, run]."""

    features: Array
    continuous_outputs: Array
    choice: Array
    log_probability: Array  # of the choice and, up to a constant, of any noise in the continuous outputs


ExplorationState = tuple[Array, SampledDecision]  # the remaining periods, and the last decision


def evaluate_network(layers: mlp.Layers, adapter: PolicyAdapter, features: Array) -> tuple[Array, Array]:
    """Return the continuous outputs, and the log probability of each choice. `features` may have a last batch axis."""
    if adapter.part_count == 1:
        outputs = mlp.apply_layers(layers, features)
    else:
        part_features = features.reshape(len(features) // adapter.part_count, -1)
        outputs = mlp.apply_layers(layers, part_features).reshape(-1, *features.shape[1:])
    continuous_outputs = outputs[: adapter.continuous_dim]
    if not adapter.discrete_action_count:
        return continuous_outputs, outputs[adapter.continuous_dim :]
    return continuous_outputs, jax.nn.log_softmax(adapter.compute_coupled_logits(outputs, features), 0)


def select_greedy_action(
    layers: mlp.Layers, adapter: PolicyAdapter, observation: Observation, remaining_periods: Array
) -> Action:
    """Return the action of a trained network: its most likely choice, and its continuous outputs without noise."""
    features = adapter.compute_features(observation, remaining_periods)
    continuous_outputs, log_probabilities = evaluate_network(layers, adapter, features)
    choice = log_probabilities.argmax(0) if adapter.discrete_action_count else jnp.int32(0)
    return adapter.compute_action(continuous_outputs, choice, observation, remaining_periods)


def select_log_probability(log_probabilities: Array, choice: Array) -> Array:
    """Index the first axis by `choice`. This is a masked sum, whose gradient needs no scatter."""
    is_chosen = expand_like(jnp.arange(len(log_probabilities)), choice) == choice[None]
    return jnp.where(is_chosen, log_probabilities, 0).sum(0)


def compute_noise_log_density(standard_normals: Array, log_std: Array) -> Array:
    """Return the log density, up to a constant, of independent normal noise along the first axis."""
    return -(standard_normals**2 / 2 + log_std).sum(0)


class ExplorationPolicy(Policy):
    """Samples the network's discrete choice and, unless `noise_std` is None, adds noise to its continuous outputs."""

    layers: mlp.Layers = derived()
    noise_std: Array | None = derived()
    adapter: PolicyAdapter = derived()
    run_length: int = derived()
    feature_count: int = derived(static=True)
    agent_given: Given = derived(static=True)

    @property
    @override
    def given(self) -> Given:  # type: ignore[override]
        return self.agent_given

    def replace_horizon(self, periods: ArrayLike) -> Self:
        """Return this policy for a run of `periods` periods."""
        return replace_unvalidated(self, run_length=periods)

    @override
    def start(self, key: Array) -> ExplorationState:
        choice = jnp.zeros(self.adapter.choice_shape, "int32")
        features = jnp.zeros(self.feature_count)
        decision = SampledDecision(features, jnp.zeros(self.adapter.continuous_dim), choice, jnp.zeros(()))
        return jnp.int32(self.run_length - 1), decision

    @override
    def draw(self, key: Array, periods: int) -> tuple[Array, Array]:
        uniforms = streams.sample_uniform(key, (periods, *self.adapter.choice_shape))
        return uniforms, streams.sample_normal(key, (periods, self.adapter.continuous_dim), substream=1)

    @override
    def act(
        self, policy_state: ExplorationState, observation: Observation, draw: tuple[Array, Array]
    ) -> tuple[Action, ExplorationState]:
        remaining_periods, last_decision = policy_state
        uniform, standard_normals = draw
        features = self.adapter.compute_features(observation, remaining_periods)
        # For a gradient, recomputing the activations is faster than storing those of every period.
        evaluate = jax.checkpoint(evaluate_network, prevent_cse=False)
        continuous_outputs, log_probabilities = evaluate(self.layers, self.adapter, features)
        choice = last_decision.choice
        log_probability = jnp.zeros(())
        if self.adapter.discrete_action_count:
            choice = (jnp.cumsum(jnp.exp(log_probabilities[:-1]), 0) <= uniform[None]).sum(0, dtype="int32")
            log_probability = select_log_probability(log_probabilities, choice).sum()
        if self.noise_std is not None:
            log_probability += compute_noise_log_density(standard_normals, jnp.log(self.noise_std))
            continuous_outputs += self.noise_std * standard_normals
        action = self.adapter.compute_action(continuous_outputs, choice, observation, remaining_periods)
        return action, (remaining_periods - 1, SampledDecision(features, continuous_outputs, choice, log_probability))
