"""Proximal policy optimization (Schulman et al. 2017), with generalized advantage estimates (Schulman et al. 2016)."""

from functools import partial
from math import gcd
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Problem, derived, parameter, require, streams
from jaxinv.core.arrays import EPSILON, round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.learning import mlp
from jaxinv.learning.exploration import (
    SampledDecision,
    compute_noise_log_density,
    evaluate_network,
    select_log_probability,
)
from jaxinv.learning.footprint import PeriodSizes, measure_period
from jaxinv.learning.network_agent import NetworkAgent

_VALUE_LOSS_WEIGHT = 0.5
_MAX_GRADIENT_NORM = 0.5
_CHUNK_LENGTH = 256  # in periods
_PATH_COPIES = 4  # of a training step's decisions, while they are rearranged into minibatches


@serializable("ppo.networks", log_std="log_noise")
class ActorCritic(NamedTuple):
    """The parameters that PPO trains."""

    actor: mlp.Layers
    log_std: Array  # of the noise in each continuous output
    critic: mlp.Layers


@serializable("ppo.train_state", optimizer_state="optimiser")
class PPOTrainState(NamedTuple):
    """The training state of `PPO`."""

    networks: ActorCritic
    optimizer_state: optax.OptState


class PPOMinibatch(NamedTuple):
    """Sampled periods, along the last axis."""

    decisions: SampledDecision
    remaining_weight: Array  # the discount weight of the episode's remaining periods, as a share of an infinite run's
    advantage: Array  # standardized over the minibatch
    value_target: Array


def estimate_advantages(rewards: Array, values: Array, discount: float | Array, trace_decay: float) -> Array:
    """Return the generalized advantage estimates along the first axis.

    With gamma the `discount`, lambda the `trace_decay`, and V = 0 after the last period,

        A[t] = sum over k of (gamma lambda)^k (r[t+k] + gamma V[t+k+1] - V[t+k])

    >>> estimate_advantages(jnp.ones(3), jnp.zeros(3), discount=1.0, trace_decay=0.5).tolist()
    [1.75, 1.5, 1.0]
    """
    chex.assert_equal_shape([rewards, values])
    next_values = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
    td_errors = rewards + discount * next_values - values

    def add_td_error(next_advantage: Array, td_error: Array) -> tuple[Array, Array]:
        advantage = td_error + discount * trace_decay * next_advantage
        return advantage, advantage

    return lax.scan(add_td_error, jnp.zeros_like(td_errors[0]), td_errors, reverse=True)[1]


def compute_clipped_objective(ratio: Array, advantage: Array, clip: ArrayLike) -> Array:
    """Return min(r A, clip(r, 1 - epsilon, 1 + epsilon) A), for the probability `ratio` r and epsilon = `clip`."""
    chex.assert_equal_shape([ratio, advantage])
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


@serializable("ppo")
class PPO(NetworkAgent):
    """Proximal policy optimization: an actor and a critic, trained on the simulator's observations and costs.

    Each step samples `batch` complete episodes. Continuous outputs have normal noise with a learned standard
    deviation, and discrete choices are sampled from their logits. A reward is the negated cost, standardized over
    the batch.
    """

    uses_gradients = False

    steps: int = parameter(400, "The training steps, each on a new batch of episodes.", static=True, ge=1, le=10**7)
    batch: int = parameter(256, "The episodes in each batch.", static=True, ge=1, le=2**16)
    epochs: int = parameter(2, "The passes over each batch.", static=True, ge=1, le=1000)
    minibatches: int = parameter(8, "The Adam updates in each epoch, each on complete episodes.", static=True, ge=1)
    learning_rate: float = parameter(0.003, "Adam's initial learning rate, which decays linearly to 0.", gt=0, le=1)
    discount: float | None = parameter(
        None, "Gamma; by default 1 - 1 / (5 h), where an action affects about h periods.", gt=0, le=1
    )
    trace_decay: float = parameter(0.8, "Lambda, of the generalized advantage estimate.", ge=0, le=1)
    clip: float = parameter(0.2, "Epsilon, the clipping range of an action's probability ratio.", gt=0)
    entropy: float = parameter(0.0, "The weight of the entropy bonus for discrete choices.", ge=0)
    noise: float = parameter(0.5, "The initial standard deviation of each continuous network output.", gt=0)

    period_sizes: PeriodSizes = derived(static=True, persistent=True)

    @override
    def bind_problem(self, problem: Problem) -> Self:
        """Also measure `period_sizes`, because the policy does not hold the problem afterwards."""
        policy = super().bind_problem(problem)
        sizes = measure_period(problem, policy.adapter, sees_state=False, is_differentiated=False)
        return replace_unvalidated(policy, period_sizes=sizes)

    @override
    def check(self) -> None:
        message = f"must divide `batch`; got minibatches={self.minibatches}, batch={self.batch}"
        require(self.batch % self.minibatches == 0, "minibatches", message)

    @property
    @override
    def training_steps(self) -> int:
        return self.steps

    @override
    def start_training(self, problem: Problem, key: Array) -> PPOTrainState:
        actor_key, critic_key = jax.random.split(key)
        critic = mlp.initialize_layers(critic_key, self.count_features(problem) + 1, self.hidden, 1)
        log_std = jnp.full(self.adapter.continuous_dim, jnp.log(self.noise), float)
        networks = ActorCritic(self.initialize_network(problem, actor_key), log_std, critic)
        return PPOTrainState(networks, self._build_optimizer().init(networks))

    @override
    def train_step(self, training: PPOTrainState, problem: Problem, key: Array, step: Array) -> PPOTrainState:
        minibatches = self.sample_minibatches(training.networks, problem, key)

        def apply_minibatch(training: PPOTrainState, minibatch: PPOMinibatch) -> tuple[PPOTrainState, None]:
            chunk_gradients = lax.map(partial(jax.grad(self.compute_loss), training.networks), minibatch)
            gradient = jax.tree.map(lambda chunks: chunks.mean(0), chunk_gradients)
            updates, optimizer_state = self._build_optimizer().update(gradient, training.optimizer_state)
            return PPOTrainState(optax.apply_updates(training.networks, updates), optimizer_state), None

        def run_epoch(epoch: Array, training: PPOTrainState) -> PPOTrainState:
            return lax.scan(apply_minibatch, training, minibatches)[0]

        return lax.fori_loop(0, self.epochs, run_epoch, training)

    @override
    def freeze(self, training: PPOTrainState) -> mlp.Layers:
        return training.networks.actor

    def sample_minibatches(self, networks: ActorCritic, problem: Problem, key: Array) -> PPOMinibatch:
        """Return a batch with the axes [minibatch, chunk, ..., period]. Independent episodes need no shuffling."""
        problem_stream, policy_stream = streams.sample_bits(key, (2, 2))
        decisions, costs = self.sample_episodes(
            networks.actor, jnp.exp(networks.log_std), problem, (problem_stream, policy_stream), jnp.arange(self.batch)
        )
        periods = len(costs)
        rewards = (costs.mean() - costs) / (costs.std() + EPSILON)
        discount = 1 - 1 / (5 * self.adapter.effective_horizon) if self.discount is None else self.discount
        remaining_periods = jnp.arange(periods, 0, -1)[:, None] + jnp.zeros_like(costs)
        remaining_weight = jnp.where(discount < 1, 1 - discount**remaining_periods, remaining_periods / periods)

        def build_minibatch(samples: tuple[SampledDecision, Array, Array]) -> PPOMinibatch:
            decisions, remaining_weight, rewards = samples
            values = _evaluate_critic(networks, decisions.features, remaining_weight)
            advantage = estimate_advantages(
                rewards.reshape(periods, -1), values.reshape(periods, -1), discount, self.trace_decay
            ).ravel()
            standardized = (advantage - advantage.mean()) / (advantage.std() + EPSILON)
            minibatch = PPOMinibatch(decisions, remaining_weight, standardized, values + advantage)
            return jax.tree.map(_split_chunks, minibatch)

        return lax.map(build_minibatch, jax.tree.map(self._split_minibatches, (decisions, remaining_weight, rewards)))

    def compute_loss(self, networks: ActorCritic, minibatch: PPOMinibatch) -> Array:
        """Return the mean of c1 (V - V_target)^2 - L_clip - c2 H, which negates equation 9 of Schulman et al. (2017).

        L_clip is `compute_clipped_objective`, H the entropy of the discrete choices, c1 = 0.5, and c2 = `entropy`.
        """
        decisions = minibatch.decisions
        log_density, entropy = self._evaluate_decisions(networks, decisions)
        ratio = jnp.exp(log_density - decisions.log_probability)
        objective = compute_clipped_objective(ratio, minibatch.advantage, self.clip)
        values = _evaluate_critic(networks, decisions.features, minibatch.remaining_weight)
        value_error = values - minibatch.value_target
        return (_VALUE_LOSS_WEIGHT * value_error**2 - objective - self.entropy * entropy).mean()

    @override
    def periods_a_step(self, problem: Problem) -> int:
        return self.batch * self.get_episode_length(problem)

    @override
    def preparing_footprint(self, periods: int) -> int:
        """Count a batch's decisions and one minibatch's activations. The critic's input covers all parts."""
        sizes = self.period_sizes
        output_count = self.adapter.output_count
        activation_size = 6 * (sum(self.hidden) * self.adapter.part_count + output_count) // self.minibatches
        per_period = _PATH_COPIES * (sizes.features + self.adapter.continuous_dim + 8) + activation_size
        weight_size = 2 * mlp.estimate_training_footprint(sizes.features, self.hidden, output_count)
        path_size = self.batch * self.truncate_run(periods) * per_period
        return path_size + self._estimate_simulation_footprint(sizes, self.batch) + weight_size

    def _evaluate_decisions(self, networks: ActorCritic, decisions: SampledDecision) -> tuple[Array, Array]:
        """Return the log density of `decisions`, up to a constant, and the entropy of their discrete choices."""
        means, log_probabilities = evaluate_network(networks.actor, self.adapter, decisions.features)
        log_std = networks.log_std[:, None]
        noise_term = compute_noise_log_density((decisions.continuous_outputs - means) * jnp.exp(-log_std), log_std)
        choice_terms = select_log_probability(log_probabilities, decisions.choice)
        entropy = -(jnp.exp(log_probabilities) * log_probabilities).sum(0)
        choice_axes = tuple(range(len(self.adapter.choice_shape)))
        return noise_term + choice_terms.sum(choice_axes), entropy.sum(choice_axes)

    def _split_minibatches(self, values: Array) -> Array:
        """Reshape [..., period, run] to [minibatch, ..., period x run]."""
        *leading_shape, periods, _ = values.shape
        run_count = self.batch // self.minibatches
        values = jnp.moveaxis(values.reshape(*leading_shape, periods, self.minibatches, run_count), -2, 0)
        return values.reshape(self.minibatches, *leading_shape, periods * run_count)

    def _build_optimizer(self) -> optax.GradientTransformation:
        schedule = optax.linear_schedule(self.learning_rate, 0, self.steps * self.epochs * self.minibatches)
        return optax.chain(optax.clip_by_global_norm(_MAX_GRADIENT_NORM), optax.adam(schedule))


def _split_chunks(values: Array) -> Array:
    """Reshape [..., period] to [chunk, ..., period]. A CPU is faster on chunks whose activations fit in its cache."""
    *leading_shape, periods = values.shape
    is_cpu = jax.default_backend() == "cpu"
    chunk_count = gcd(periods, round_up_to_power_of_two(periods // _CHUNK_LENGTH)) if is_cpu else 1
    return jnp.moveaxis(values.reshape(*leading_shape, chunk_count, periods // chunk_count), -2, 0)


def _evaluate_critic(networks: ActorCritic, features: Array, remaining_weight: Array) -> Array:
    return mlp.apply_layers(networks.critic, jnp.concatenate([features, remaining_weight[None]]))[0]
