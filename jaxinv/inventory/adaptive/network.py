"""One small neural network for many items, which corrects the adaptive rule and is trained on windows of histories."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int
from typing_extensions import override

from jaxinv.core import Problem, derived, parameter, streams
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.adaptive.forecasting import FORECAST_EPSILON, Forecast
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.adaptive.rule import Adaptive, TargetLevels
from jaxinv.inventory.adaptive.training_dataset import TrainingDataset, simulate_history
from jaxinv.inventory.demand.context import DemandRecord
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.stocking_point import Observation
from jaxinv.learning import Agent, mlp

_PERIODS_PER_STEP = 2**12
_SAMPLING_TABLE_SIZE = 2**12
_MIN_WINDOW = 14  # periods, after the lead time
_MAX_WINDOW = 126
_SAMPLE_PATH_COUNT = 64
_SAMPLE_PERIODS = 256
_MIN_SHIFT_LIMIT = 2  # units
_WEIGHT_DECAY = 1.0
_FORECAST_FOOTPRINT = 160  # the array elements of one period's forecast and features, with their copies
_EMPTY_OBSERVATION = Observation(0.0, 0.0, ())  # type: ignore[arg-type]  # arrays would initialize JAX on import


def compute_window_length(cycle: float) -> int:
    """Return the scored periods of a training window: about two order cycles, rounded to share compilations."""
    return min(max(_MIN_WINDOW, round_up_to_power_of_two(int(2 * cycle)) - 2), _MAX_WINDOW)


class AdaptiveTrainState(NamedTuple):
    """The training state of an `AdaptiveNetwork`."""

    layers: mlp.Layers  # with a first axis of ensemble members
    optimizer_state: optax.OptState
    dataset: TrainingDataset
    cost_scales: Float[Array, " item"]
    sampling_table: Int[Array, " entry"]  # item indices, each repeated in proportion to its share of the costs


@serializable("adaptive_network")
class AdaptiveNetwork(Adaptive, Agent):
    """The adaptive rule with a correction, which networks learn from the gradient of the simulated cost.

    Their inputs are scaled by the forecast's standard deviation, so that one network serves items of any size. It is
    trained on a replay's `past` if there is one, and otherwise on sample paths of the demand.
    """

    blend: float = parameter(1.0, "The fraction of the networks' correction that is applied.", ge=0, le=1)
    members: int = parameter(3, "The number of networks, whose corrections are averaged.", static=True, ge=1, le=64)
    hidden: tuple[int, ...] = parameter((32, 32), "The width of each hidden layer.", static=True, ge=1, le=4096)
    steps: int = parameter(150, "The number of Adam steps.", static=True, ge=1, le=10**7)
    learning_rate: float = parameter(0.005, "Adam's peak learning rate, with cosine decay to 0.", gt=0, le=1)

    window: int = derived(_MIN_WINDOW, static=True, persistent=True)

    @override
    def bind_problem(self, problem: Inventory) -> Self:
        return replace_unvalidated(
            super().bind_problem(problem), window=compute_window_length(float(problem.order_cycle))
        )

    @override
    def _correct_targets(self, targets: TargetLevels, forecast: Forecast, observation: Observation) -> TargetLevels:
        scale = self._compute_scale(forecast)
        features = self._compute_features(forecast, targets, observation)
        corrections = jax.vmap(lambda layers: mlp.apply_layers(layers, features)[0])(self.learnt)
        shift = self.blend * scale * corrections.mean()
        # The networks extrapolate badly to an item unlike any that they were trained on.
        min_limit = _MIN_SHIFT_LIMIT * self.item_parameters.quantity_resolution
        max_shift = forecast.maturity * jnp.maximum(targets.high, 0) / 2 + min_limit
        shift = jnp.clip(shift, -max_shift, max_shift)
        return targets._replace(low=targets.low + shift, high=targets.high + shift, cap=targets.cap + shift)

    @property
    @override
    def training_steps(self) -> int:
        return self.steps

    @override
    def start_training(self, problem: Inventory, key: Array) -> AdaptiveTrainState:
        paths_key, layers_key = jax.random.split(key)
        records = self._build_histories(problem, paths_key)
        forecasts = jax.vmap(lambda record: self.forecaster.process_record(self.forecaster.start(), record)[1])(records)
        item_count, row_count = records.previous_demand.shape
        dataset = TrainingDataset(
            item_parameters=jax.tree.map(lambda leaf: jnp.full(item_count, leaf), self.item_parameters),
            forecasts=jax.tree.map(lambda leaf: leaf[:, :-1], forecasts),
            demand=records.previous_demand[:, 1:],
            is_uncensored=records.in_stock[:, 1:],
            start_periods=(forecasts.observation_count < 2).sum(1),
            end_periods=jnp.full(item_count, row_count - 1),
            item_weights=jnp.ones(item_count),
        )
        return self.initialize_training(dataset, layers_key)

    def initialize_training(self, dataset: TrainingDataset, key: Array) -> AdaptiveTrainState:
        """Return the initial training state for `dataset`, with weights drawn from `key`."""
        periods = jnp.arange(dataset.demand.shape[1])[None]
        is_active = (periods >= dataset.start_periods[:, None]) & (periods < dataset.end_periods[:, None])

        def compute_cost_scale(item: ItemParameters, forecasts: Forecast, is_active: Bool[Array, " period"]) -> Array:
            scales = jax.vmap(replace_unvalidated(self, item_parameters=item)._compute_scale)(forecasts)
            total_cost = item.holding_cost * jnp.where(is_active, scales, 0).sum()
            return total_cost / jnp.maximum(is_active.sum(), 1) + FORECAST_EPSILON

        cost_scales = jax.vmap(compute_cost_scale)(dataset.item_parameters, dataset.forecasts, is_active)
        cumulative_weights = jnp.cumsum(cost_scales * dataset.item_weights * is_active.sum(1))
        midpoints = cumulative_weights[-1] * (jnp.arange(_SAMPLING_TABLE_SIZE)[None] + 0.5) / _SAMPLING_TABLE_SIZE
        sampling_table = (cumulative_weights[:, None] < midpoints).sum(0)

        input_count = self._count_features(dataset)
        member_keys = jax.random.split(key, self.members)
        layers = jax.vmap(lambda key: mlp.initialize_layers(key, input_count, self.hidden, 1))(member_keys)
        optimizer_state = jax.vmap(self._build_optimizer().init)(layers)
        return AdaptiveTrainState(layers, optimizer_state, dataset, cost_scales, sampling_table)

    @override
    def train_step(self, training: AdaptiveTrainState, problem: Problem, key: Array, step: Array) -> AdaptiveTrainState:
        def update_member(member: tuple[mlp.Layers, optax.OptState, Array]) -> tuple[optax.Params, optax.OptState]:
            layers, optimizer_state, uniforms = member
            gradient = jax.grad(self._compute_loss)(layers, training, uniforms)
            updates, optimizer_state = self._build_optimizer().update(gradient, optimizer_state, layers)
            return optax.apply_updates(layers, updates), optimizer_state

        uniforms = streams.sample_uniform(key, (self.members, self._window_count, 3))
        layers, optimizer_state = jax.lax.map(update_member, (training.layers, training.optimizer_state, uniforms))
        return training._replace(layers=layers, optimizer_state=optimizer_state)

    @override
    def freeze(self, training: AdaptiveTrainState) -> mlp.Layers:
        return training.layers

    def _compute_loss(
        self, layers: mlp.Layers, training: AdaptiveTrainState, uniforms: Float[Array, "window 3"]
    ) -> Array:
        """Return one member's mean scaled cost per period, over random windows that favour recent periods."""
        dataset = training.dataset
        member = replace_unvalidated(self, learnt=jax.tree.map(lambda leaf: leaf[None], layers), blend=1.0)
        length = self._window_length

        def compute_window_cost(uniforms: Array) -> Array:
            index = training.sampling_table[(uniforms[0] * _SAMPLING_TABLE_SIZE).astype("int32")]
            item, start, stop = jax.tree.map(
                lambda leaf: leaf[index], (dataset.item_parameters, dataset.start_periods, dataset.end_periods)
            )
            start_count = jnp.maximum(stop - start - length // 2, 1)
            periods = start + (jnp.sqrt(uniforms[1]) * start_count).astype("int32") + jnp.arange(length)
            forecasts, demand, is_uncensored = jax.tree.map(
                lambda leaf: leaf[index, jnp.minimum(periods, stop - 1)],
                (dataset.forecasts, dataset.demand, dataset.is_uncensored),
            )
            first_forecast = jax.tree.map(lambda leaf: leaf[0], forecasts)
            stock = replace_unvalidated(member, item_parameters=item)._sample_initial_stock(first_forecast, uniforms[2])
            is_scored = is_uncensored & (periods < stop) & (periods >= periods[0] + item.lead_time)
            metrics = simulate_history(member, item, forecasts, demand, is_scored, periods < stop, stock, length)
            return metrics["cost"] / training.cost_scales[index]

        return jax.vmap(compute_window_cost)(uniforms).mean() / length

    def _sample_initial_stock(self, forecast: Forecast, uniform: Array) -> Array:
        """With lots, it includes the correction. Otherwise only the expensive half of the last cycle would."""
        if self.item_parameters.has_lots:
            targets = self.compute_targets(forecast, _EMPTY_OBSERVATION)
        else:
            targets = self.compute_base_targets(forecast)
        stock = targets.low - forecast.arrival_mean + uniform * (targets.high - targets.low)
        return self.item_parameters.round_to_packs(jnp.maximum(stock, 0))

    @override
    def periods_a_step(self, problem: Problem) -> int:
        return self.members * self._window_count * self._window_length

    @override
    def preparing_footprint(self, periods: int) -> int:
        history_size = _FORECAST_FOOTPRINT * _SAMPLE_PATH_COUNT * (_SAMPLE_PERIODS + self.forecaster.horizon)
        period_size = 4 * sum(self.hidden) + _FORECAST_FOOTPRINT + 2 * self.forecaster.horizon
        weight_size = self.members * mlp.estimate_training_footprint(_FORECAST_FOOTPRINT, self.hidden, 1)
        step_periods = max(_PERIODS_PER_STEP, self._window_count * self._window_length)
        return history_size + step_periods * period_size + weight_size

    @property
    def _window_length(self) -> int:
        return self.forecaster.horizon - 1 + self.window

    @property
    def _window_count(self) -> int:
        return max(16, _PERIODS_PER_STEP // round_up_to_power_of_two(self._window_length))

    def _compute_scale(self, forecast: Forecast) -> Array:
        return forecast.error_stds[1].mean() + forecast.mean / 10 + 0.3 * self.item_parameters.quantity_resolution

    def _count_features(self, dataset: TrainingDataset) -> int:
        policy = replace_unvalidated(self, item_parameters=jax.tree.map(lambda leaf: leaf[0], dataset.item_parameters))
        forecast = jax.tree.map(lambda leaf: leaf[0, 0], dataset.forecasts)
        targets = TargetLevels(*[forecast.mean] * 5)
        return len(jax.eval_shape(policy._compute_features, forecast, targets, _EMPTY_OBSERVATION))

    def _compute_features(self, forecast: Forecast, targets: TargetLevels, observation: Observation) -> Array:
        item = self.item_parameters
        scale = self._compute_scale(forecast)
        mean = forecast.mean
        interval = item.lead_time + 1
        # A set-up cost has no gradient, so with lots the stock is masked, or the network would learn to shrink them.
        has_lots = (item.setup_cost > 0) | (item.min_order > item.quantity_resolution)
        quantities = [
            forecast.drift,
            forecast.arrival_mean * interval - mean,
            (forecast.previous_demand * interval - mean) / 2,
            mean - scale,
            targets.low - mean,
            targets.high - targets.low,
            jnp.where(has_lots, 0, observation.position - targets.high),
            jnp.where(has_lots, 0, observation.stock - targets.high / interval),
        ]
        dimensionless = [
            2 * forecast.sales_frequency - 1,
            1 - forecast.in_stock_frequency,
            4 / (4 + forecast.observation_count),
            jnp.log(scale / item.quantity_resolution) / 2,
            item.safety_factor - 1,
            jnp.log(interval) - 1,
        ]
        differences = jnp.concatenate(
            [forecast.expert_means.ravel() - mean, forecast.error_stds.ravel() - scale, jnp.stack(quantities)]
        )
        features = jnp.append(differences / scale, jnp.stack(dimensionless))
        return features / jnp.sqrt(1 + abs(features) / 2)

    def _build_histories(self, problem: Inventory, key: Array) -> DemandRecord:
        if self.past_record is not None:
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], self.past_record)

        def sample_history(key: Array) -> DemandRecord:
            demand = problem.demand
            draws = demand.draw(key, _SAMPLE_PERIODS)
            quantities = demand.simulate_demands(demand.start(), demand.get_initial_demand(), draws, _SAMPLE_PERIODS)
            signals = jnp.full((1, self.forecaster.signals), jnp.nan)
            return DemandRecord(quantities, jnp.ones(_SAMPLE_PERIODS, bool), jnp.ones(1), signals, jnp.int32(0))

        return jax.vmap(sample_history)(jax.random.split(key, _SAMPLE_PATH_COUNT))

    def _build_optimizer(self) -> optax.GradientTransformation:
        schedule = optax.warmup_cosine_decay_schedule(0, 1.0, 5, 100)
        adam = optax.adamw(
            lambda step: self.learning_rate * schedule(100 * step / self.steps), weight_decay=_WEIGHT_DECAY
        )
        return optax.chain(optax.clip_by_global_norm(1.0), adam)
