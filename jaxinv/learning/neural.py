"""`neural`: a network that is trained by differentiating through the problem's own dynamics."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Policy, Problem, derived, parameter, streams
from jaxinv.core.arrays import EPSILON, round_up_to_power_of_two
from jaxinv.core.binding import PolicyTraits
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.policy import Given
from jaxinv.core.problem import Action, Draws, Observation
from jaxinv.core.registry import get_stored_name, serializable
from jaxinv.core.serialization import map_stored_field_names
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.base_policy import HasBasePolicy, bind_base_policy, prepare_base_policy
from jaxinv.learning.footprint import measure_period
from jaxinv.learning.mlp import Layers, estimate_training_footprint
from jaxinv.learning.network_agent import NetworkAgent, get_adapter_class
from jaxinv.learning.order_parameters import reject_parameters

_PERIODS_PER_STEP = 2**14  # over all the paths of a default batch
_INITIAL_ENTROPY_WEIGHT = 0.2  # in units of the adapter's cost scale
_RESIDUAL_MARGIN = 1.1  # over the traced count


@serializable("neural.train_state", optimizer_state="optimiser")
class NeuralTrainState(NamedTuple):
    """The training state of `Neural`."""

    layers: Layers
    optimizer_state: optax.OptState


@serializable("neural", base_policy="rule", follows_base_policy="follows_rule")
class Neural(NetworkAgent):
    """A network that is trained by the pathwise gradient of the cost, through the simulator.

    A discrete choice, such as whether to order, has no pathwise gradient, so its logits are trained by the likelihood
    ratio. Each path is simulated twice on common random numbers, and each sample is the other's baseline. With c the
    costs, c' those of the other sample, pi the probability of the sampled choice and d = 1 - 1 / (3 x the adapter's
    effective horizon), a step descends the mean of

        c[t] + log pi[t] x sum over u >= t of d^(u - t) (c[u] - c'[u])

    If the problem has a base policy, that policy acts unless validation shows that the network is better.
    """

    uses_gradients = True
    traits = PolicyTraits(prepares_at_random=False)

    steps: int | None = parameter(
        None, "The Adam updates; by default 600, or 1,000 with discrete choices.", ge=1, le=10**7
    )
    batch: int | None = parameter(
        None,
        "The paths in each step; by default 256, or fewer if they are long, simulated twice, or of many nodes.",
        static=True,
        ge=2,
        le=2**16,
    )
    learning_rate: float = parameter(0.01, "Adam's peak learning rate, followed by a cosine decay to 0.", gt=0, le=1)
    latent: bool = parameter(False, "On `inventory`, whether it observes the demand model's latent state.")

    has_base_policy: bool = derived(False, static=True, persistent=True)
    base_policy: Policy | None = derived()
    follows_base_policy: float | None = derived()  # 0 or 1; a float, so that `grad` accepts the whole policy

    @property
    @override
    def given(self) -> Given:  # type: ignore[override]
        return "state" if self.latent else "model"

    @override
    def suits(self, problem: Problem) -> None:
        if not get_adapter_class(problem).supports_latent_state:
            reject_parameters(self, ["latent"], problem)

    @override
    def bind_problem(self, problem: Problem) -> Self:
        return replace_unvalidated(super().bind_problem(problem), has_base_policy=isinstance(problem, HasBasePolicy))

    def needs_preparation(self) -> bool:
        """Return whether the base policy is still to be fitted."""
        return self.has_base_policy and self.base_policy is None and self.learnt is None

    @override
    def prepare(self, periods: int, key: Array) -> tuple[Policy, PolicyAdapter]:
        base_policy = prepare_base_policy(self.problem, periods, key)
        adapter = self.adapter.start_from_base_policy(base_policy)
        return base_policy, adapter.fit_levels(self.problem, periods, key, self.latent)

    def apply_preparation(self, prepared: tuple[Policy, PolicyAdapter]) -> Self:
        """Return this agent with the result of `prepare`."""
        base_policy, adapter = prepared
        return replace_unvalidated(self, base_policy=base_policy, follows_base_policy=0.0, adapter=adapter)

    @override
    def as_baseline(self) -> Self | None:
        return None if self.base_policy is None else replace_unvalidated(self, follows_base_policy=1.0)

    @override
    def with_legacy_layout(self, problem: Problem) -> Self:
        policy = super().with_legacy_layout(problem)
        return replace_unvalidated(policy, has_base_policy=False, base_policy=None, follows_base_policy=None)

    @override
    def draw(self, key: Array, periods: int) -> Draws:
        return None if self.base_policy is None else self.base_policy.draw(key, periods)

    @override
    def action(self, observation: Observation, remaining_periods: Array, draw: Draws) -> Action:
        network_action = super().action(observation, remaining_periods, None)
        if self.base_policy is None or self.follows_base_policy is None:
            return network_action
        visible_observation = self.adapter.get_visible_observation(observation)
        base_action, _ = lax.stop_gradient(self.base_policy).act(None, visible_observation, draw)
        return jax.tree.map(partial(jnp.where, self.follows_base_policy > 0), base_action, network_action)

    @property
    @override
    def training_steps(self) -> int:
        default_steps = 1000 if self.adapter and self.adapter.discrete_action_count else 600
        return default_steps if self.steps is None else self.steps

    @override
    def start_training(self, problem: Problem, key: Array) -> NeuralTrainState:
        layers = self.initialize_network(problem, key)
        return NeuralTrainState(layers, self._build_optimizer().init(layers))

    @override
    def train_step(self, training: NeuralTrainState, problem: Problem, key: Array, step: Array) -> NeuralTrainState:
        gradient = jax.grad(self.compute_loss)(training.layers, problem, key, step)
        updates, optimizer_state = self._build_optimizer().update(gradient, training.optimizer_state, training.layers)
        return NeuralTrainState(optax.apply_updates(training.layers, updates), optimizer_state)

    @override
    def freeze(self, training: NeuralTrainState) -> PyTree:
        """Return the layers, in a dict with the fields that `prepare` has fitted if there are any."""
        names = ["base_policy", "follows_base_policy"] if self.base_policy is not None else []
        if self.adapter.has_fitted_levels:
            names.append("adapter")
        fields = {get_stored_name(Neural, name): getattr(self, name) for name in names}
        return {"layers": training.layers} | fields if fields else training.layers

    @override
    def with_learnt(self, learnt: PyTree) -> Self:
        if not isinstance(learnt, dict):
            return super().with_learnt(learnt)
        names = map_stored_field_names(Neural)
        fields = {names[stored_name]: value for stored_name, value in learnt.items() if stored_name != "layers"}
        return replace_unvalidated(super().with_learnt(learnt["layers"]), **fields)

    def compute_loss(self, layers: Layers, problem: Problem, key: Array, step: Array) -> Array:
        """Return the loss of the class docstring, divided by the mean cost so that Adam's epsilon suits any scale."""
        path_count = self._count_paths(self.get_episode_length(problem))
        problem_stream, *sample_streams = streams.sample_bits(key, (3, 2))
        replications = jnp.tile(jnp.arange(path_count), self._samples_per_path)
        policy_streams = jnp.repeat(jnp.stack(sample_streams[: self._samples_per_path], 1), path_count, 1)
        decisions, costs = self.sample_episodes(layers, None, problem, (problem_stream, policy_streams), replications)
        mean_cost = lax.stop_gradient(abs(costs).mean()) + EPSILON
        if not self.adapter.discrete_action_count:
            return costs.mean() / mean_cost
        excess_costs = lax.stop_gradient(costs - jnp.roll(costs, path_count, 1))
        excess_to_go = _sum_discounted_suffixes(excess_costs, 1 - 1 / (3 * self.adapter.effective_horizon))
        # A decaying entropy bonus keeps the choices from becoming deterministic before they have been explored.
        entropy_weight = optax.linear_schedule(_INITIAL_ENTROPY_WEIGHT, 0, 50)(self._compute_percent_done(step))
        entropy_weight *= self.adapter.estimate_cost_scale(mean_cost)
        excess_to_go += entropy_weight * (1 + lax.stop_gradient(decisions.log_probability))
        return (costs + decisions.log_probability * excess_to_go).mean() / mean_cost

    @override
    def periods_a_step(self, problem: Problem) -> int:
        periods = self.get_episode_length(problem)
        return periods * self._count_paths(periods) * self._samples_per_path

    @override
    def preparing_footprint(self, periods: int) -> int:
        fit_footprint = bind_base_policy(self.problem).preparing_footprint(periods) if self.has_base_policy else 0
        return max(self.estimate_training_footprint(periods), fit_footprint)

    @override
    def estimate_training_footprint(self, periods: int) -> int:
        """Count the residuals that the gradient stores for each period, and one period's activations."""
        problem = self.adapter.build_measured_problem(self.problem)
        sizes = measure_period(problem, self.adapter, self.latent, is_differentiated=True)
        periods = self.truncate_run(periods)
        run_count = self._samples_per_path * self._count_paths(periods)
        stored_periods = (
            periods + BLOCK_PERIODS if periods > BLOCK_PERIODS else periods
        )  # a block is copied out of the whole episode
        output_count = self.adapter.output_count
        per_period = _RESIDUAL_MARGIN * (sizes.residuals + sizes.features + output_count)
        part_count = self.adapter.part_count
        weight_size = estimate_training_footprint(sizes.features // part_count, self.hidden, output_count // part_count)
        path_size = int(run_count * stored_periods * per_period)
        return path_size + self._estimate_simulation_footprint(sizes, run_count) + weight_size

    @property
    def _samples_per_path(self) -> int:
        return 2 if self.adapter.discrete_action_count else 1

    def _count_paths(self, periods: int) -> int:
        run_count = min(256, max(32, _PERIODS_PER_STEP // round_up_to_power_of_two(periods)))
        return self.batch or max(8, run_count // self._samples_per_path // self.adapter.part_count)

    def _build_optimizer(self) -> optax.GradientTransformation:
        schedule = optax.warmup_cosine_decay_schedule(0.01, 1.0, 5, 100)

        def compute_learning_rate(step: ArrayLike) -> ArrayLike:
            return self.learning_rate * schedule(self._compute_percent_done(step))

        if not self.adapter.orthogonalizes_updates:
            return optax.adam(compute_learning_rate, b2=0.99, eps=1e-12)
        # Without clipping, one rare large gradient would set the direction of many updates.
        muon = optax.contrib.muon(compute_learning_rate, beta=0.9, adam_b2=0.99, consistent_rms=0.2)
        return optax.chain(optax.clip_by_global_norm(1.0), muon)

    def _compute_percent_done(self, step: ArrayLike) -> ArrayLike:
        """Return the argument of the schedules, whose length must be static although `steps` may be traced."""
        return 100 * (step / self.training_steps)


def _sum_discounted_suffixes(values: Array, discount: float | Array) -> Array:
    """Return, for each t along the first axis, the sum over u >= t of discount^(u - t) values[u]."""

    def add_value(later_sum: Array, value: Array) -> tuple[Array, Array]:
        total = value + discount * later_sum
        return total, total

    return lax.scan(add_value, 0 * values[0], values, reverse=True)[1]
