"""Simulate policies on each item's test period, in batches of items."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv import library
from jaxinv.core import Metrics, Policy, Problem, Status, streams
from jaxinv.core.component import construct_unvalidated, replace_unvalidated
from jaxinv.core.episode import Recording, RunSchedule, simulate_batch
from jaxinv.core.signature import get_signature
from jaxinv.core.transition import PeriodRecord
from jaxinv.engine.workers import WorkerPool
from jaxinv.errors import InputError
from jaxinv.inventory import Inventory, normal_loss
from jaxinv.inventory.adaptive.forecasting import Forecaster, ForecasterState
from jaxinv.inventory.adaptive.item import Item
from jaxinv.inventory.adaptive.rule import Adaptive
from jaxinv.inventory.demand.empirical import Autoregression, Replay
from jaxinv.inventory.single_item.rules import ReorderPoint
from jaxinv.replenishment import batching
from jaxinv.replenishment.batching import index_leaves
from jaxinv.replenishment.inputs import COST_PARAMETERS
from jaxinv.replenishment.panel import DemandPanel
from jaxinv.replenishment.planning import PolicyOverrides, ReplenishmentPlan
from jaxinv.spec import plugins

PolicyInputs = TypeVar("PolicyInputs")
PolicyArgument: TypeAlias = Policy | Mapping[str, object]

_METRIC_NAMES = ("cost", "controllable_cost", "holding", "shortage", "setup", "demand", "fill_rate", "stock_held")


class ReplayResult(NamedTuple):
    """Arrays whose first axis is the item, and whose second is the policy variant if there are several.

    Attributes:
        metrics: The metrics of the test period.
        status: The `Status` of each run.
        trajectory: The order and the closing stock of each period, if they were recorded.
    """

    metrics: Metrics
    status: Array
    trajectory: Array


class FixedLevels(NamedTuple):
    """The levels of (s, S) rules, with a first axis of items."""

    reorder_point: np.ndarray
    order_up_to: np.ndarray


class _ItemRun(NamedTuple):
    problem: Item
    warmup_periods: Array | np.ndarray
    item_index: Array | np.ndarray


class ReplaySimulator:
    """Replays the recorded demand of each item's test period.

    Every policy starts with no stock and has a warm-up, so it enters the test period in a state of its own making.
    The replays are aligned at their ends and have equal lengths.

    Args:
        workers: The thread pool.
        panel: The full history.
        training_panel: The history without the test periods.
        plan: The plan that was fitted on `training_panel`.
        censors_demand: Whether policies observe only their sales in the test period.
        seed: The seed of the policies' random numbers and training.

    Attributes:
        period_count: The length of each replay.
        first_periods: The panel period at which each item's replay starts; it may be negative.
        warmup_periods: The number of unscored periods of each item.
        scored_counts: The number of scored periods of each item, and at least 1.
        interval_stds: Each item's standard deviation of demand over the lead time plus one period, before the test.
    """

    def __init__(
        self,
        workers: WorkerPool,
        panel: DemandPanel,
        training_panel: DemandPanel,
        plan: ReplenishmentPlan,
        censors_demand: bool,
        seed: int,
    ) -> None:
        self._workers = workers
        self._panel = panel
        self._training_panel = training_panel
        self._plan = plan
        self._censors_demand = censors_demand
        self._seed = seed
        self._parameters = plan.item_parameters
        self._batched_problem = plan.item_settings.build_batched_problem()
        self._item_indices = np.arange(len(panel.items))
        test_lengths = panel.end_periods - training_panel.end_periods
        self.period_count = int(test_lengths.max()) + 2 * (panel.horizon - 1) + 8
        self.first_periods = panel.end_periods - self.period_count
        self.warmup_periods = self.period_count - test_lengths
        self.scored_counts = np.maximum(1, panel.in_stock.sum(1) - training_panel.in_stock.sum(1))
        self.interval_stds = training_panel.demand_std * (self._parameters.lead_time + 1) ** 0.5
        self._batch_size = batching.choose_batch_size(len(panel.items), 4 * self.period_count)

    def compute_baseline_levels(self) -> FixedLevels:
        """Return the textbook (s, S): a normal safety stock for the critical ratio or the fill rate, and the EOQ."""
        resolution = self._parameters.quantity_resolution
        mean = self._training_panel.demand_mean
        lot_size = self._parameters.compute_economic_lot(mean)
        target_fill_rates = self._plan.item_settings.table["fill_rate"].to_numpy(float)
        allowed_shortfall = (1 - target_fill_rates) * np.maximum(mean, lot_size)
        safety_factor = np.where(
            self._plan.item_settings.has_fill_rate_target,
            normal_loss.invert_loss(allowed_shortfall / (self.interval_stds + 1e-6 * resolution)),
            normal_loss.compute_quantile(np.minimum(1 - self._batched_problem.holding_share, 1 - 1e-12)),
        )
        level = (self._parameters.lead_time + 1) * mean + safety_factor * self.interval_stds
        level_units = np.maximum(0, np.round(level / resolution))
        lot_units = np.round(lot_size / resolution)
        return FixedLevels(resolution * (level_units - 1), resolution * (level_units + np.maximum(0, lot_units - 1)))

    def shift_levels(self, levels: FixedLevels, shifts: np.ndarray) -> FixedLevels:
        """Return a variant of `levels` for each column of `shifts`, which are rounded to each item's resolution."""
        resolution = self._parameters.quantity_resolution[:, None]
        return FixedLevels(*(level[:, None] + resolution * np.round(shifts / resolution) for level in levels))

    def submit_fixed_rules(self, levels: FixedLevels) -> Callable[[], ReplayResult]:
        """Start (s, S) rules with levels of shape [item, variant], and return a function that waits for the result."""
        tolerance = 1e-6 * self._parameters.quantity_resolution[:, None]  # sums of fractional quantities are inexact
        rules = construct_unvalidated(
            ReorderPoint, reorder_point=levels.reorder_point + tolerance, order_up_to=levels.order_up_to
        )
        return self._submit_runs(_simulate_fixed_rules, self._item_indices, partial(index_leaves, rules))

    def submit_adaptive_rules(self, overrides: PolicyOverrides) -> Callable[[], ReplayResult]:
        """Start the plan's policy with overrides of shape [item, variant], and return a function that waits for it."""
        policy_inputs = batching.build_forecasters(self._panel, self._parameters), self._forecaster_states, overrides
        rule = self._plan.policy.build_rule()
        return self._submit_runs(_simulate_variants, self._item_indices, partial(index_leaves, policy_inputs), rule)

    @cached_property
    def _forecaster_states(self) -> ForecasterState:
        last_periods = self.first_periods - 1
        batch_size = self._plan.batch_size
        return batching.run_forecasters(self._workers, self._panel, self._parameters, last_periods, batch_size)[0]

    @cached_property
    def _planning_problem(self) -> Inventory:
        return self._plan.item_settings.imply_shortage_costs().build_batched_problem()

    def simulate_user_policy(self, policy: PolicyArgument, name: str) -> ReplayResult:
        """Bind or train a policy for each item, as a sweep would, and simulate those with equal shapes together.

        Raises:
            InputError: If the policy cannot run on an item, or places a non-finite order.
        """
        futures = [
            self._workers.submit("float64", self._train_policy, policy, index, f"policy {name!r}, on item {item!r}")
            for index, item in enumerate(self._panel.items)
        ]
        policies = [future.result() for future in futures]
        groups = defaultdict(list)
        for index, item_policy in enumerate(policies):
            groups[get_signature(item_policy), self._parameters.lead_time[index]].append(index)

        def stack_policies(item_indices: np.ndarray) -> Policy:
            return jax.tree.map(lambda *leaves: np.stack(leaves), *(policies[index] for index in item_indices))

        with plugins.add_error_context(f"policy {name!r}", [type(policies[0])]):
            group_results = [
                self._submit_runs(
                    _simulate_policy,
                    np.array(indices),
                    stack_policies,
                    pipeline_length=lead_time,
                    footprint=policies[indices[0]].footprint(),
                )()
                for (_, lead_time), indices in groups.items()
            ]
        result = jax.tree.map(lambda *leaves: np.concatenate(leaves), *group_results)
        result = index_leaves(result, np.argsort(np.concatenate(list(groups.values()))))
        has_failed = result.status >= Status.DIVERGED
        if has_failed.any():
            item = self._panel.items[has_failed.argmax()]
            raise InputError(f"policy {name!r}, on item {item!r}: an order is not finite")
        return result

    def _train_policy(self, policy: PolicyArgument, item_index: int, error_context: str) -> Policy:
        """Bind or train `policy` on a problem that contains no demand from the test period."""
        indices = np.array([item_index])
        observed_demand = self._training_panel.demand[item_index][self._training_panel.in_stock[item_index]]
        past_length = batching.compute_record_length(self._panel)
        record = self._panel.build_record(indices, self.first_periods[indices] - past_length, past_length)
        demand = replace_unvalidated(
            index_leaves(self._build_demand(indices, self._training_panel), 0),
            length=self.period_count,
            model=Autoregression.fit_history(observed_demand),
            past_record=index_leaves(record, 0),
        )
        problem = replace_unvalidated(
            self._batched_problem,
            **{name: float(getattr(self._planning_problem, name)[item_index]) for name in COST_PARAMETERS},
            lead_time=int(self._parameters.lead_time[item_index]),
            orders="whole" if self._parameters.quantity_resolution[item_index] == 1 else "continuous",
            demand=demand,
            is_prepared=True,
        )
        item_policy = library.parse_policy(policy)
        warmup_periods = int(self.warmup_periods[item_index])
        with plugins.add_error_context(error_context, [type(item_policy)]):
            return library.train(problem, item_policy, self._seed, periods=self.period_count, warmup=warmup_periods)

    def _build_demand(self, item_indices: np.ndarray, panel: DemandPanel) -> Replay:
        record = panel.build_record(item_indices, self.first_periods[item_indices], self.period_count + 1)
        return construct_unvalidated(
            Replay,
            season=panel.season,
            table=record.previous_demand[:, 1:],
            length=np.full(len(item_indices), self.period_count),
            initial_demand=record.previous_demand[:, 0],
            record=record,
        )

    def _submit_runs(
        self,
        simulate_item: Callable[..., ReplayResult],
        item_indices: np.ndarray,
        get_policy_inputs: Callable[[np.ndarray], PolicyInputs],
        *shared_inputs: Policy,
        pipeline_length: int | None = None,
        footprint: int = 0,
    ) -> Callable[[], ReplayResult]:
        """Start `simulate_item((run, policy_inputs), stream_id, *shared_inputs)` for each of `item_indices`."""

        def build_batch(offsets: np.ndarray) -> tuple[_ItemRun, PolicyInputs]:
            indices = item_indices[offsets]
            problem = construct_unvalidated(
                Item,
                **{name: getattr(self._batched_problem, name)[indices] for name in COST_PARAMETERS},
                lead_time=self._panel.horizon - 1 if pipeline_length is None else int(pipeline_length),
                unmet=self._batched_problem.unmet,
                initial_stock=np.zeros(len(indices)),
                demand=replace_unvalidated(self._build_demand(indices, self._panel), past=0),
                item_parameters=index_leaves(self._parameters, indices),
                censoring_start=self.warmup_periods[indices] if self._censors_demand else None,
            )
            return _ItemRun(problem, self.warmup_periods[indices], indices), get_policy_inputs(indices)

        stream_id = streams.derive_stream(self._seed, 1, 0)
        return self._workers.map(
            simulate_item,
            build_batch,
            len(item_indices),
            self._batch_size,
            stream_id,
            *shared_inputs,
            footprint=footprint,
        )


def _simulate_policy(
    inputs: tuple[_ItemRun, Policy],
    stream_id: Array,
    policy_state: ForecasterState | None = None,
    records_trajectory: bool = False,
) -> ReplayResult:
    run, policy = inputs
    period_count = len(run.problem.demand.table)  # type: ignore[attr-defined]
    recording = Recording(period_count if records_trajectory else 0, record_period=_get_order_and_stock)
    schedule = RunSchedule(period_count, run.warmup_periods, stream_id, stream_id)
    outcome = simulate_batch(run.problem, policy, schedule, run.item_index, recording, policy_state)
    return ReplayResult({name: outcome.metrics[name] for name in _METRIC_NAMES}, outcome.status, outcome.path)


def _simulate_fixed_rules(inputs: tuple[_ItemRun, ReorderPoint], stream_id: Array) -> ReplayResult:
    run, rules = inputs
    return jax.vmap(lambda rule: _simulate_policy((run, rule), stream_id))(rules)


def _simulate_variants(
    inputs: tuple[_ItemRun, tuple[Forecaster, ForecasterState, PolicyOverrides]], stream_id: Array, rule: Adaptive
) -> ReplayResult:
    run, (forecaster, forecaster_state, variants) = inputs
    rule = replace_unvalidated(rule, item_parameters=run.problem.item_parameters, forecaster=forecaster)

    def simulate_variant(overrides: PolicyOverrides) -> ReplayResult:
        policy = overrides.apply_to_rule(rule)
        return _simulate_policy((run, policy), stream_id, forecaster_state, records_trajectory=True)

    return jax.vmap(simulate_variant)(variants)


def _get_order_and_stock(problem: Problem, period: PeriodRecord) -> Array:
    return jnp.stack([period.result.period_quantities["ordered"], period.result.next_state.seen.stock])
