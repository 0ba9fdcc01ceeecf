"""The base class of the TD learners: exploration, cost assignment, gradient steps and training episodes."""

from abc import abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Metrics, Problem, Status, derived, streams
from jaxinv.core.arrays import EPSILON, KEY_SHAPE, count_elements, is_all_finite
from jaxinv.core.binding import attach_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import Recording, RunSchedule, simulate_batch
from jaxinv.core.problem import Action, Observation, resolve_episode
from jaxinv.core.streams import convert_uniform_to_index
from jaxinv.learning.adapter import MAX_EPISODE_LENGTH
from jaxinv.learning.td_learning.adapter import TDAdapter, get_td_adapter
from jaxinv.learning.td_learning.parameters import TDParameters, TDSettings
from jaxinv.learning.td_learning.q_function import QFunction, Weights
from jaxinv.learning.td_learning.state import LearnerState, TDTrainState, TransitionWindow
from jaxinv.learning.validation import COLUMN_COUNT

_NEGLIGIBLE_FOOTPRINT = 2**18
_VALIDATION_COPIES = 5  # of a run's footprint, in a kernel's arguments and scratch memory, as measured
_AVERAGED_SHARE = 0.1  # the approximate share of the episodes so far over which the frozen weights are averaged


class TDLearner(TDParameters):
    """A policy that takes the decision of least Q, explores, and learns Q from its cost feedback.

    After training, its policy state is just the weights, and it neither explores nor learns.
    """

    trains_sequentially = True

    adapter: TDAdapter = derived(TDAdapter(), persistent=True)

    @override
    def suits(self, problem: Problem) -> None:
        get_td_adapter(problem).validate(self, problem)

    def specialize(self, problem: Problem) -> Self:
        """Return this learner with the unbound adapter of `problem`."""
        return replace_unvalidated(self, adapter=get_td_adapter(problem))

    def bind_problem(self, problem: Problem) -> Self:
        """Return this learner with its adapter bound to the prepared `problem`."""
        return replace_unvalidated(attach_problem(self, problem), adapter=self.adapter.bind_problem(problem))

    @override
    def with_legacy_layout(self, problem: Problem) -> Self:
        return replace_unvalidated(self, adapter=self.adapter.get_legacy_adapter(problem))

    @property
    def q_function(self) -> QFunction:
        """The Q-function that the parameters define."""
        return self.adapter.build_q_function(self)

    @property
    @override
    def feedback_figures(self) -> tuple[str, ...]:
        return self.adapter.get_feedback_names(self)

    @property
    def settings(self) -> TDSettings:
        """The parameters that are set, with the problem's defaults for the others."""
        values = {name: getattr(self, name, None) for name in TDSettings._fields}
        overrides = {name: value for name, value in values.items() if value is not None}
        return self.adapter.get_defaults(self)._replace(**overrides)

    @property
    @abstractmethod
    def window_length(self) -> int:
        """The number of periods whose costs an update uses."""

    @abstractmethod
    def compute_gradient(
        self, weights: Weights, trace: Weights | None, window: TransitionWindow
    ) -> tuple[Weights, Weights | None, Array]:
        """Return the gradient to descend, the new eligibility trace, and the TD errors."""

    def mask_target_gradient(self, q_changes: Array) -> Array:
        """Return the changes of Q at a window's points, with 0 where the update treats Q as a fixed target."""
        return q_changes

    def compute_td_errors(self, q_values: Array, window: TransitionWindow) -> Array:
        """Return the TD errors of `window`, given Q at its points. They are 0 before the first period.

        Equations 1 and 4 of Katanyukul, Chong and Duff, unrolled, are

            psi(s[t-i] | c[t]) = c[t-i] + alpha c[t-i+1] + ... + alpha^i c[t] + alpha^(i+1) Q(s[t+1]) - Q(s[t-i])
        """
        target, *earlier_values = q_values
        td_errors = []
        for age, (cost, value) in enumerate(zip(window.costs, earlier_values, strict=True)):
            target = cost + self.settings.discount * target
            td_errors.append(jnp.where(age < window.length, target - value, 0))
        return jnp.stack(td_errors)

    @override
    def start(self, key: Array) -> LearnerState | Weights:
        if self.learnt is not None:
            return self.learnt
        return self.initialize_learner_state(self.adapter.initialize_online_weights(self, key))

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return streams.sample_uniform(key, (periods,))

    def initialize_learner_state(self, weights: Weights) -> LearnerState:
        """Return the policy state before the first decision."""
        zero = jnp.zeros(())
        history_length = self._update_lag + self.window_length
        return LearnerState(
            weights=weights,
            optimizer_state=self._build_optimizer(1.0).init(weights),
            trace=None,
            points=jnp.zeros((self.q_function.point_dim, history_length)),
            costs=jnp.zeros(history_length),
            newest_value=zero,
            mean_cost=zero,
            period=zero,
            earlier_periods=zero,
            has_finite_td_errors=jnp.array(True),
        )

    @override
    def act(
        self, state: LearnerState | Weights, observation: Observation, draw: Array
    ) -> tuple[Action, LearnerState | Weights]:
        q_function = self.q_function
        encoded_state = q_function.encode_state(observation)
        if self.learnt is not None:
            choice = q_function.compute_q_values(state, encoded_state).argmin().astype(float)
            return q_function.decode_action(encoded_state, choice), state
        q_values = q_function.compute_q_values(state.weights, encoded_state)
        choice = self._sample_choice(q_values, draw, state)
        delay = self.settings.delay
        if delay > 1:  # until the first costs are complete, the initial Q would repeat one choice
            awaits_costs = (state.period > 1) & (state.period <= delay) & (state.earlier_periods == 0)
            choice = jnp.where(awaits_costs, convert_uniform_to_index(draw, len(q_values)), choice)
        points = jnp.concatenate([q_function.encode_point(encoded_state, choice)[:, None], state.points[:, :-1]], 1)
        lag = self._update_lag
        if lag == 1:
            value = q_values.at[choice.astype("int32")].get(mode="clip", wrap_negative_indices=False)
        else:
            value = q_function.evaluate_points(state.weights, points[:, lag - 1 : lag])[0]
        return q_function.decode_action(encoded_state, choice), state._replace(points=points, newest_value=value)

    @override
    def update(self, state: LearnerState, observation: Observation, action: Action, feedback: Metrics) -> LearnerState:
        """Learn from the newest decision whose costs are complete, and whose successor is known."""
        if self.learnt is not None:
            return state
        state = self._assign_costs(state, feedback)
        window = self._build_window(state)
        gradient, trace, td_errors = self.compute_gradient(state.weights, state.trace, window)
        optimizer = self._build_optimizer(self.settings.learning_rate * self._compute_decay_factor(state))
        step, optimizer_state = optimizer.update(gradient, state.optimizer_state)
        if self.settings.limits_steps:
            q_changes = self.mask_target_gradient(self.q_function.compute_jvp(state.weights, step, window.points))
            error_changes = self.compute_td_errors(q_changes, window._replace(costs=jnp.zeros_like(window.costs)))
            step = optax.tree.scale(_compute_step_fraction(td_errors, error_changes), step)
        return state._replace(
            weights=optax.apply_updates(state.weights, step),
            optimizer_state=optimizer_state,
            trace=trace,
            period=state.period + 1,
            has_finite_td_errors=state.has_finite_td_errors & jnp.isfinite(td_errors[0]),
        )

    @override
    def status(self, state: LearnerState | Weights) -> Array:
        is_frozen = self.learnt is not None
        is_finite = is_all_finite(state) if is_frozen else state.has_finite_td_errors & is_all_finite(state.weights)
        return jnp.where(is_finite, Status.OK, Status.DIVERGED)

    @override
    def weights(self, state: LearnerState | Weights) -> Weights:
        return self.adapter.select_stored_weights(self, state.weights if self.learnt is None else state)

    @override
    def footprint(self) -> int:
        q_function = self.q_function
        state = jax.eval_shape(lambda key: self.initialize_learner_state(q_function.initialize_weights(key)), KEY_SHAPE)
        state_size = 2 * count_elements(state.weights) + count_elements((state.optimizer_state, state.points))
        return state_size + q_function.choice_count

    @property
    @override
    def training_steps(self) -> int:
        return self.adapter.default_episodes if self.episodes is None else self.episodes

    @override
    def periods_a_step(self, problem: Problem) -> int:
        periods = resolve_episode(problem).periods
        return min(periods, MAX_EPISODE_LENGTH) if self.episodes is None else periods

    @override
    def start_training(self, problem: Problem, key: Array) -> TDTrainState:
        weights = self.q_function.initialize_weights(key)
        return TDTrainState(self.initialize_learner_state(weights), weights)

    @override
    def train_step(self, training: TDTrainState, problem: Problem, key: Array, step: Array) -> TDTrainState:
        """Simulate one episode. The weights and the optimizer's state persist; the decisions and the trace do not."""
        last_state = training.learner_state
        schedule = RunSchedule(self.periods_a_step(problem), 0, *streams.sample_bits(key, (2, 2)))
        state = self.initialize_learner_state(last_state.weights)._replace(
            optimizer_state=last_state.optimizer_state,
            mean_cost=last_state.mean_cost,
            earlier_periods=last_state.earlier_periods + last_state.period,
        )
        state = simulate_batch(problem, self, schedule, 0, Recording(policy_state=True), state).policy_state
        averaging_rate = 1 / (1 + _AVERAGED_SHARE * step)
        return TDTrainState(state, optax.incremental_update(state.weights, training.averaged_weights, averaging_rate))

    @override
    def freeze(self, training: TDTrainState) -> Weights:
        """Return the moving average of the weights, which has less variance than their last value."""
        return training.averaged_weights

    @override
    def preparing_footprint(self, periods: int) -> int:
        """Count, for each of a row of validation runs, a copy of the training state and Q for every choice."""
        problem_footprint = self.adapter.count_footprint()
        footprint = self.footprint()
        per_run = _VALIDATION_COPIES * footprint + self.q_function.estimate_evaluation_footprint() + problem_footprint
        # This also sizes batches of trainings, which a transient megabyte should not make smaller.
        return max(COLUMN_COUNT * footprint, COLUMN_COUNT * per_run - _NEGLIGIBLE_FOOTPRINT)

    @property
    def _update_lag(self) -> int:
        """The age, in periods, of the newest decision that an update learns from."""
        return max(self.settings.delay, 1)

    def _assign_costs(self, state: LearnerState, feedback: Metrics) -> LearnerState:
        """Assign the period's cost to the decisions that caused it, and update the running mean."""
        cost, immediate_parts = self.adapter.split_feedback(self, feedback)
        costs = [cost, *state.costs[:-1]]
        if delay := self.settings.delay:
            costs[0] = sum(immediate_parts)
            costs[delay] += cost - sum(immediate_parts)
        complete_count = state.period - self._update_lag + 1
        mean_change = (costs[self._update_lag] - state.mean_cost) / (state.earlier_periods + complete_count)
        mean_cost = state.mean_cost + jnp.where(complete_count > 0, mean_change, 0)
        return state._replace(costs=jnp.stack(costs), mean_cost=mean_cost)

    def _build_window(self, state: LearnerState) -> TransitionWindow:
        lag = self._update_lag
        costs = state.costs[lag:] - self.settings.centring * state.mean_cost
        costs /= self._compute_cost_scale(state)
        return TransitionWindow(state.points[:, lag - 1 :], costs, state.period - lag + 1, state.newest_value)

    def _compute_cost_scale(self, state: LearnerState) -> Array | int:
        return jnp.where(state.mean_cost == 0, 1, abs(state.mean_cost)) if self.settings.rescales_costs else 1

    def _compute_decay_factor(self, state: LearnerState) -> Array | int:
        """Return 1 / sqrt(1 + t / cooling), which multiplies the learning rate and the exploration."""
        cooling = self.settings.cooling
        return 1 if cooling is None else jax.lax.rsqrt(1 + (state.earlier_periods + state.period) / cooling)

    def _sample_choice(self, q_values: Array, uniform: Array, state: LearnerState) -> Array:
        # Unlike a power, this takes the logarithm once for the whole run.
        decay = jnp.exp(jnp.log(self.exploration_decay) * (state.earlier_periods + state.period))
        decay *= self._compute_decay_factor(state)
        if self.choice == "softmax":
            temperature = self.settings.temperature
            cost_temperature = abs(state.mean_cost) / 10 if temperature is None else temperature
            scaled_temperature = cost_temperature / self._compute_cost_scale(state)
            logits = (q_values.min() - q_values) / jnp.maximum(scaled_temperature * decay, EPSILON)
            cumulative = jnp.cumsum(jnp.exp(logits), 0)
            return jnp.minimum((cumulative <= uniform * cumulative[-1]).sum(), len(q_values) - 1).astype(float)
        epsilon = self.settings.exploration * decay
        random_choice = convert_uniform_to_index(
            uniform / epsilon, len(q_values)
        )  # given uniform < epsilon, the ratio is uniform
        return jnp.where(uniform < epsilon, random_choice, q_values.argmin().astype(float))

    def _build_optimizer(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        optimizer = getattr(optax, self.optimiser)(learning_rate)
        if self.clip_norm is None:
            return optimizer
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), optimizer)


def _compute_step_fraction(td_errors: Array, error_changes: Array) -> Array:
    """Return the fraction of a step, in [0, 1], that minimizes the sum of the squared linearized TD errors.

    With this limit, one learning rate works for any features, trace and window, and the weights do not diverge.
    """
    descent_rate = -td_errors @ error_changes
    curvature = error_changes @ error_changes
    return jnp.where(curvature > 0, jnp.clip(descent_rate / curvature, 0, 1), 1)
