"""Select one policy for all items of a history: tune the adaptive rule, train the network, and blend the two."""

from concurrent.futures import Future
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.stages import Compiled

from jaxinv.analysis.intervals import estimate_mean
from jaxinv.core import Metrics, streams
from jaxinv.core.arrays import EPSILON
from jaxinv.core.backends import map_runs
from jaxinv.core.component import construct_unvalidated, replace_unvalidated
from jaxinv.engine.workers import WorkerPool
from jaxinv.inventory.adaptive.forecasting import Forecast, Forecaster
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.adaptive.network import AdaptiveNetwork, compute_window_length
from jaxinv.inventory.adaptive.rule import Adaptive
from jaxinv.inventory.adaptive.training_dataset import TrainingDataset
from jaxinv.learning.mlp import Layers
from jaxinv.learning.trainer import run_training_steps
from jaxinv.replenishment import batching
from jaxinv.replenishment.batching import index_leaves
from jaxinv.replenishment.panel import DemandPanel

_CANDIDATE_BLENDS = np.array([0, 0.5, 1])
# The (step size, lower bound, upper bound) of each tuned parameter.
_SEARCH_SPACE = {
    "safety": (0.5, -np.inf, np.inf),
    "cushion": (0.3, -np.inf, np.inf),
    "lot": (0.15, 0.6, 1.6),
    "cap": (0.5, -0.5, np.inf),
    "haste": (0.25, -1, 1),
    "seasonality": (0.3, -0.5, 1),
    "pooling": (0.3, -0.5, 1),
    "trend": (0.3, 0, 1.5),
    "recency": (0.25, 0, 1),
    "tails": (0.25, 0, 1),
}
_ITERATION_COUNT = 6
_POPULATION_SIZE = 32
_ELITE_COUNT = 8
_CANDIDATES_PER_CALL = 16
_L2_PENALTY = 0.004  # relative cost per squared step; keeps the parameters of a short history near the defaults
_MAX_DATASET_CELLS = 2**17
_VALIDATION_FRACTION = 0.25
_CONFIDENCE_LEVEL = 0.8  # two-sided
# Half a correction has a quarter of the risk. With few items, one erratic item can dominate what is learnt.
_LARGE_SAMPLE_CONFIDENCE_LEVEL = 0.5
_LARGE_SAMPLE_SIZE = 20


class SelectedPolicy(NamedTuple):
    """A policy for all items, not yet bound to any item's parameters.

    Attributes:
        rule_parameters: The tuned parameters of the adaptive rule.
        blend: The weight of the network's correction.
        network_layers: The network's weights, or None if no network was trained.
    """

    rule_parameters: dict[str, float]
    blend: float
    network_layers: Layers | None

    @property
    def name(self) -> str:
        """The policy's name in results."""
        if self.blend == 0:
            return "adaptive"
        return "adaptive_network" if self.blend == 1 else "blend"

    def build_rule(self) -> Adaptive:
        """Return the policy object."""
        if self.network_layers is None:
            return construct_unvalidated(Adaptive, **self.rule_parameters)
        return construct_unvalidated(
            AdaptiveNetwork, **self.rule_parameters, blend=self.blend, learnt=self.network_layers
        )


class PolicySelector:
    """Tunes and trains on a panel, or on a weighted sample of its items if it is large.

    Args:
        workers: The thread pool.
        panel: The history.
        parameters: The items' parameters.
        seed: The seed of the tuning and the training.
        item_capacity: The item count to pad to. Selectors with the same capacity share their compilations.

    Attributes:
        batch_size: The batch size of the forecasts.
        sampled_indices: The index of each sampled item in the panel.
    """

    def __init__(
        self, workers: WorkerPool, panel: DemandPanel, parameters: ItemParameters, seed: int, item_capacity: int
    ) -> None:
        self._workers = workers
        self._seed = seed
        self._forecaster = Forecaster(horizon=panel.horizon)
        length = batching.compute_record_length(panel)
        self.batch_size = batching.choose_batch_size(item_capacity, length)

        cost_scales = parameters.holding_cost * (panel.demand_std + panel.demand_mean / 10) * panel.in_stock.sum(1)
        sample_size = min(item_capacity, max(8, _MAX_DATASET_CELLS // length))
        item_indices, item_weights = sample_items(cost_scales + cost_scales.max() * 1e-9 + 1e-300, sample_size)
        self.sampled_indices = item_indices
        padding = (0, sample_size - len(item_indices))
        item_indices = np.pad(item_indices, padding)
        self._item_weights = np.pad(item_weights, padding)
        self._panel = panel.select_items(item_indices)
        self._parameters = parameters = index_leaves(parameters, item_indices)

        means = np.maximum(self._panel.demand_mean, 1e-300)
        lot_sizes = np.maximum(
            parameters.compute_economic_lot(means), parameters.min_order - parameters.quantity_resolution
        )
        self._median_cycle_length = float(np.median(np.minimum(lot_sizes / means, length)[self._item_weights > 0]))

    @cached_property
    def dataset(self) -> TrainingDataset:
        """The sampled items with their precomputed forecasts, in 32 bits, followed by padding."""
        panel = self._panel
        _, forecasts = batching.run_forecasters(
            self._workers, panel, self._parameters, panel.end_periods, self.batch_size, return_all_periods=True
        )
        return _build_dataset(panel, self._parameters, forecasts, self._item_weights)

    def select_policy(self, blend: float | None = None, needs_network: bool = False) -> SelectedPolicy:
        """Tune the rule, and train the network if it may be used.

        Args:
            blend: The weight of the network's correction. If None, it is selected on the last periods, with a network
                that was trained without them.
            needs_network: Whether to train a network even if `blend` is 0.
        """
        can_validate = blend is None and self._can_validate()
        if not (can_validate or needs_network or blend):
            return SelectedPolicy(self._tune_rule(), 0.0, None)
        compilation = self._compile_training()  # the slowest step, so it overlaps the forecasts and the tuning
        rule_parameters = self._tune_rule()
        submit_training = partial(self._submit_training, compilation.result(), rule_parameters)
        end_periods = self.dataset.end_periods
        validation_lengths = (_VALIDATION_FRACTION * (end_periods - self.dataset.start_periods)).astype("int32")
        validation_starts = end_periods - validation_lengths
        validation_training = submit_training(validation_starts) if can_validate else None
        final_training = submit_training(end_periods)
        if validation_training is not None:
            validation_policy = SelectedPolicy(rule_parameters, 0.0, validation_training.result())
            blend = self._select_blend(validation_policy, validation_starts)
        return SelectedPolicy(rule_parameters, blend or 0.0, final_training.result())

    def simulate_fill_rates(
        self, rule_parameters: dict[str, float], service_factors: np.ndarray, is_scored: np.ndarray
    ) -> np.ndarray:
        """Return the rule's fill rate in the periods `is_scored` of `dataset`, with the axes [factor, item]."""
        rule = construct_unvalidated(Adaptive, **rule_parameters)
        dataset = self.dataset._replace(is_uncensored=is_scored)
        return np.asarray(self._evaluate_candidates(dataset, rule, {"service_factor": service_factors})["fill_rate"])

    def _can_validate(self) -> bool:
        """Return whether there are two items, and the typical one has two order cycles to validate on."""
        observation_counts = self._panel.in_stock.sum(1)[self._item_weights > 0]
        lengths = _VALIDATION_FRACTION * (
            observation_counts - _count_warmup_periods(observation_counts, self._panel.season)
        )
        return len(lengths) > 1 and bool(np.median(lengths) >= max(2, 2 * self._median_cycle_length))

    def _tune_rule(self) -> dict[str, float]:
        """Minimize the penalized log cost by the cross-entropy method, starting from the defaults."""
        rule = Adaptive()
        rng = np.random.default_rng([self._seed, 0])
        defaults = np.array([getattr(rule, name) for name in _SEARCH_SPACE])
        step_sizes, lower_bounds, upper_bounds = np.array([*_SEARCH_SPACE.values()]).T
        mean = defaults
        std = 1.2 * step_sizes
        for _ in range(_ITERATION_COUNT):
            noise = rng.normal(size=(_POPULATION_SIZE // 2, len(defaults)))
            candidates = np.clip(mean + std * np.vstack([noise, -noise]), lower_bounds, upper_bounds)
            values_by_name = dict(zip(_SEARCH_SPACE, candidates.T, strict=True))
            metrics = self._evaluate_candidates(self.dataset, rule, values_by_name)
            costs = metrics["cost"] @ self.dataset.item_weights
            penalties = _L2_PENALTY * (((candidates - defaults) / step_sizes) ** 2).sum(1)
            scores = np.log(np.maximum(costs, EPSILON)) + penalties
            elites = candidates[scores.argsort()[:_ELITE_COUNT]]
            mean = elites.mean(0)
            std = (std + elites.std(0)) / 2
        return dict(zip(_SEARCH_SPACE, mean.round(3).tolist(), strict=True))

    def _select_blend(self, policy: SelectedPolicy, validation_starts: np.ndarray) -> float:
        """Increase the weight of the network's correction while each step significantly reduces the items' cost."""
        first_periods = validation_starts - self._forecaster.horizon + 1
        candidates = {"blend": _CANDIDATE_BLENDS}
        costs = self._evaluate_candidates(self.dataset, policy.build_rule(), candidates, first_periods)["cost"]
        item_weights = self.dataset.item_weights
        cost_differences = (np.diff(costs, axis=0) * item_weights)[:, item_weights > 0]
        is_large_sample = len(self.sampled_indices) >= _LARGE_SAMPLE_SIZE
        levels = _LARGE_SAMPLE_CONFIDENCE_LEVEL if is_large_sample else _CONFIDENCE_LEVEL, _CONFIDENCE_LEVEL
        is_improvement = [
            estimate_mean(differences, level).high < 0
            for differences, level in zip(cost_differences, levels, strict=True)
        ]
        return float(_CANDIDATE_BLENDS[np.cumprod(is_improvement).sum()])

    def _evaluate_candidates(
        self,
        dataset: TrainingDataset,
        rule: Adaptive,
        candidates: dict[str, np.ndarray],
        first_periods: np.ndarray | int = 0,
    ) -> Metrics:
        """Return metrics of shape [candidate, item]."""
        rule = replace_unvalidated(rule, forecaster=self._forecaster)
        item_inputs = dataset, np.broadcast_to(first_periods, dataset.start_periods.shape)
        period_count = dataset.end_periods[0]  # the same for all items
        candidate_count = len(next(iter(candidates.values())))
        futures = []
        for start in range(0, candidate_count, _CANDIDATES_PER_CALL):
            shared_inputs = rule, index_leaves(candidates, slice(start, start + _CANDIDATES_PER_CALL)), period_count
            futures.append(self._workers.submit("float32", map_runs, _evaluate_item, shared_inputs, item_inputs))
        results = [future.result() for future in futures]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, 1).T.copy(), *results)

    def _compile_training(self) -> Future[Compiled]:
        forecasts = Forecast.create_zeros((len(self._item_weights), batching.compute_record_length(self._panel)))
        dataset = _build_dataset(self._panel, self._parameters, forecasts, self._item_weights)
        arguments = self._build_training_arguments(dict.fromkeys(_SEARCH_SPACE, 1.0), dataset)
        return self._workers.compile("float32", _train_network, *arguments)

    def _submit_training(
        self, train: Compiled, rule_parameters: dict[str, float], end_periods: np.ndarray
    ) -> Future[Layers]:
        arguments = self._build_training_arguments(rule_parameters, self.dataset._replace(end_periods=end_periods))
        return self._workers.submit("float32", lambda: jax.device_get(train(*arguments)))

    def _build_training_arguments(
        self, rule_parameters: dict[str, float], dataset: TrainingDataset
    ) -> tuple[AdaptiveNetwork, TrainingDataset, np.ndarray]:
        window_length = compute_window_length(self._median_cycle_length)
        agent = construct_unvalidated(
            AdaptiveNetwork, **rule_parameters, forecaster=self._forecaster, window=window_length
        )
        return agent, dataset, streams.derive_stream(self._seed, 0, 0)


def sample_items(sizes: np.ndarray, sample_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw a systematic sample with probability proportional to `sizes`.

    Returns:
        The sampled indices, and their weights: the inverses of their inclusion probabilities.

    Examples:
        >>> sample_items(np.array([1.0, 1.0, 1.0, 9.0]), 2)
        (array([3, 1]), array([1., 3.]))
    """
    if len(sizes) <= sample_size:
        return np.arange(len(sizes)), np.ones(len(sizes))
    descending = np.argsort(-sizes, kind="stable")
    tail_sums = sizes[descending][::-1].cumsum()[::-1]
    remaining_draws = sample_size - np.arange(sample_size)
    certain_count = int((sizes[descending][:sample_size] * remaining_draws < tail_sums[:sample_size]).argmax())
    draw_count = sample_size - certain_count
    interval = tail_sums[certain_count] / draw_count
    tail = descending[certain_count:]
    drawn = tail[np.searchsorted(sizes[tail].cumsum(), interval * (np.arange(draw_count) + 0.5))]
    return np.append(descending[:certain_count], drawn), np.append(np.ones(certain_count), interval / sizes[drawn])


def _build_dataset(
    panel: DemandPanel, parameters: ItemParameters, forecasts: Forecast, item_weights: np.ndarray
) -> TrainingDataset:
    """Combine forecasts and demands, without the leading periods in which all forecasters are still warming up."""
    length = batching.compute_record_length(panel)
    item_count = len(item_weights)
    record = panel.build_record(np.arange(item_count), panel.end_periods + 1 - length, length)
    warmup_counts = _count_warmup_periods(forecasts.observation_count[:, -1:], panel.season)
    start_periods = np.minimum((forecasts.observation_count < warmup_counts).sum(1), length - 1)
    offset = start_periods.min()
    periods = np.minimum(offset + np.arange(length - 1), length - 2)
    forecasts, demand, is_observed = index_leaves(
        (forecasts, record.previous_demand[:, 1:], record.in_stock[:, 1:]), np.s_[:, periods]
    )
    end_periods = np.full(item_count, length - 1 - offset)
    dataset = TrainingDataset(
        parameters, forecasts, demand, is_observed, start_periods - offset, end_periods, item_weights
    )
    return batching.cast_leaves(dataset, 32)


def _count_warmup_periods(observation_counts: np.ndarray | Array, season: int) -> np.ndarray:
    """Return a quarter of the observations, and at least one season if there are two."""
    return np.maximum(np.maximum(2, observation_counts // 4), season * (observation_counts >= 2 * season))


def _evaluate_item(
    shared_inputs: tuple[Adaptive, dict[str, Array], Array], item_inputs: tuple[TrainingDataset, Array]
) -> Metrics:
    """Return one item's metrics under each candidate's parameters."""
    rule, candidates, period_count = shared_inputs
    dataset, first_period = item_inputs

    def evaluate_candidate(candidate: dict[str, Array]) -> Metrics:
        return dataset.simulate_item(replace_unvalidated(rule, **candidate), first_period, period_count)

    return jax.lax.map(evaluate_candidate, candidates)


def _train_network(agent: AdaptiveNetwork, dataset: TrainingDataset, stream_id: Array) -> Layers:
    train_state = agent.initialize_training(dataset, streams.key_for(stream_id, 0, 0))
    return agent.freeze(run_training_steps(agent, stream_id, train_state, None, 0, agent.steps))
