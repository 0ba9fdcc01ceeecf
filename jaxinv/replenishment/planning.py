"""Apply the selected policy to each item: its parameters, its levels for the next period, and its order."""

from functools import cached_property, partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxinv.core.component import replace_unvalidated
from jaxinv.engine.workers import WorkerPool
from jaxinv.inventory.adaptive.forecasting import Forecast
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.adaptive.network import AdaptiveNetwork
from jaxinv.inventory.adaptive.rule import Adaptive, TargetLevels
from jaxinv.inventory.stocking_point import Observation
from jaxinv.replenishment import fill_rate
from jaxinv.replenishment.batching import index_leaves, run_forecasters
from jaxinv.replenishment.fill_rate import SERVICE_FACTORS, FillRatePredictor, ShortfallCurves
from jaxinv.replenishment.inputs import ItemSettings
from jaxinv.replenishment.open_orders import OpenOrders
from jaxinv.replenishment.panel import DemandPanel
from jaxinv.replenishment.policy_selection import PolicySelector

_DECISION_BATCH_SIZE = 4096


class PolicyOverrides(NamedTuple):
    """The parts of the selected policy that differ between items. `service_factor` is None if no item has a target."""

    blend: Array | np.ndarray
    service_factor: Array | np.ndarray | None

    def apply_to_rule(self, rule: Adaptive) -> Adaptive:
        """Return `rule` with one item's overrides."""
        blend = {"blend": self.blend} if isinstance(rule, AdaptiveNetwork) else {}
        return replace_unvalidated(rule, service_factor=self.service_factor, **blend)


class _ItemForecasts(NamedTuple):
    forecast: Forecast
    uses_median_item: np.ndarray


class ReplenishmentPlan:
    """Everything that is fitted on a panel.

    An item with a target fill rate gets the lowest service factor that meets it when the history is simulated.

    Args:
        workers: The thread pool.
        panel: The history.
        item_settings: The items' costs and constraints.
        seed: The seed of the tuning and the training.
        decision_periods: Each item's period to order in; by default the one after the panel's last.
        item_capacity: See `PolicySelector`; by default the panel's item count.
        blend: See `PolicySelector.select_policy`.
        needs_network: See `PolicySelector.select_policy`.

    Attributes:
        policy: The selected policy.
        item_settings: The argument.
        item_parameters: The same settings, in the form that policies take.
        overrides: Each item's blend and service factor.
        batch_size: The batch size of the forecasts. Reusing it avoids a recompilation.
    """

    def __init__(
        self,
        workers: WorkerPool,
        panel: DemandPanel,
        item_settings: ItemSettings,
        seed: int,
        *,
        decision_periods: np.ndarray | None = None,
        item_capacity: int | None = None,
        blend: float | None = None,
        needs_network: bool = False,
    ) -> None:
        self._workers = workers
        self._panel = panel
        self._item_count = len(panel.items)
        self._decision_periods = (
            np.full(self._item_count, panel.period_count) if decision_periods is None else decision_periods
        )
        self.item_settings = item_settings
        self.item_parameters = item_settings.build_item_parameters(panel.quantity_resolutions)
        self._selector = PolicySelector(workers, panel, self.item_parameters, seed, item_capacity or self._item_count)
        has_target = item_settings.has_fill_rate_target
        self.policy = self._selector.select_policy(*((0.0, False) if has_target.all() else (blend, needs_network)))
        self.batch_size = self._selector.batch_size
        target_fill_rates = item_settings.table["fill_rate"].to_numpy(float)
        self.overrides = PolicyOverrides(
            item_settings.broadcast_blend(self.policy.blend),
            self._simulated_curves.find_service_factors(target_fill_rates) if has_target.any() else None,
        )

    @property
    def forecast(self) -> Forecast:
        """Each item's forecast for its decision period, given its `status`."""
        return self._item_forecasts.forecast

    @property
    def uses_median_item(self) -> np.ndarray:
        """Whether each item is forecast from the median item, because it has no usable history."""
        return self._item_forecasts.uses_median_item

    def compute_levels(self) -> pd.DataFrame:
        """Return each item's `forecast`, `reorder_point` and `level`, at its typical stock under the rule."""
        unknown = np.full(self._item_count, np.nan)
        targets, _ = self._compute_decisions(unknown, unknown, unknown)
        return self._tabulate_levels(targets, targets.high)

    def compute_orders(self, stock: np.ndarray, open_orders: OpenOrders) -> pd.DataFrame:
        """Return each item's order, position, levels and fill rates. An order cap appears as a lower level."""
        on_order = open_orders.timely_quantity
        position = stock + on_order
        targets, _ = self._compute_decisions(stock, on_order, np.full(self._item_count, np.nan))
        level = np.minimum(open_orders.compute_bridging_level(targets), position + np.maximum(targets.cap, 0))
        _, order = self._compute_decisions(stock, on_order, level)
        order = _round_quantity(np.where(self.item_settings.table["status"] == "discontinued", 0, order))

        shortfalls = fill_rate.measure_position_shortfalls(self._selector.dataset, self._is_foreseeable)
        predictor = FillRatePredictor(self._pool_curves(shortfalls), self.forecast, targets, self.item_parameters)
        long_run_fill_rates = predictor.predict_long_run()
        if self.overrides.service_factor is not None:
            is_targeted = self.item_settings.has_fill_rate_target & (targets.forecast > 0)
            calibrated = self._simulated_curves.compute_fill_rates(np.nan_to_num(self.overrides.service_factor))
            long_run_fill_rates = np.where(is_targeted, calibrated.round(12), long_run_fill_rates)
        return pd.DataFrame(
            {
                "order": order,
                "position": position,
                "late_orders": open_orders.late_quantity,
                **self._tabulate_levels(targets, level),
                "expected_fill_rate": predictor.predict_interval(stock, open_orders.add_order(order)),
                "long_run_fill_rate": long_run_fill_rates,
            }
        )

    def _tabulate_levels(self, targets: TargetLevels, order_up_to: np.ndarray | Array) -> pd.DataFrame:
        resolution = self.item_parameters.quantity_resolution
        level_units = np.maximum(np.round(order_up_to / resolution), 0)
        reorder_units = np.minimum(np.round(targets.low / resolution), level_units) - 1
        return pd.DataFrame(
            {
                "forecast": targets.forecast,
                "reorder_point": _round_quantity(reorder_units * resolution),
                "level": _round_quantity(level_units * resolution),
            }
        )

    @cached_property
    def _item_forecasts(self) -> _ItemForecasts:
        """Each item's forecast. A `new` item that has no sales, or has stopped, is forecast as the median item."""
        status = self.item_settings.table["status"].to_numpy()
        panel = self._panel
        forecast = self._run_forecasters(panel)
        has_sold = (panel.quantity > 0).any(1)  # a forecast of 0 may be that of an off-season
        is_relaunched = (status == "new") & (forecast.is_stopped | ~has_sold)
        if is_relaunched.any():
            panel = panel.select_items(np.where(is_relaunched, -1, np.arange(self._item_count)))
            forecast = self._run_forecasters(panel)
        is_stopped = forecast.is_stopped | (status == "discontinued")
        return _ItemForecasts(forecast._replace(is_stopped=is_stopped), ~panel.in_stock.any(1))

    def _run_forecasters(self, panel: DemandPanel) -> Forecast:
        """Return the forecasts. An item that still sold would still have rows, so their end is a stop too."""
        periods = self._decision_periods
        states, forecast = run_forecasters(self._workers, panel, self.item_parameters, periods, self.batch_size)
        has_ended = states.life_cycle.has_ended(panel.season, periods - panel.end_periods)
        return forecast._replace(is_stopped=forecast.is_stopped | has_ended)

    @cached_property
    def _is_foreseeable(self) -> np.ndarray:
        return fill_rate.find_foreseeable_periods(self._selector.dataset)

    @cached_property
    def _simulated_curves(self) -> ShortfallCurves:
        """Unlike the curves of a given position, these include lots, lost sales and stock above a falling level."""
        rule_parameters = self.policy.rule_parameters
        fill_rates = self._selector.simulate_fill_rates(rule_parameters, SERVICE_FACTORS, self._is_foreseeable)
        return self._pool_curves(np.maximum(1 - fill_rates, 0))

    def _pool_curves(self, shortfalls: np.ndarray) -> ShortfallCurves:
        indices = self._selector.sampled_indices
        demand = (self._selector.dataset.demand * self._is_foreseeable).astype(float)
        sample = slice(len(indices))
        demand_classes = fill_rate.classify_demand(self._panel.demand)
        return ShortfallCurves.pool_items(shortfalls[:, sample], demand[sample], indices, demand_classes)

    def _compute_decisions(
        self, stock: np.ndarray, on_order: np.ndarray, level: np.ndarray
    ) -> tuple[TargetLevels, np.ndarray]:
        inputs = self.item_parameters, self.forecast, self.overrides, stock, on_order, level
        rule = self.policy.build_rule()
        build_batch = partial(index_leaves, inputs)
        return self._workers.map(_compute_decision, build_batch, len(stock), _DECISION_BATCH_SIZE, rule)()


def _compute_decision(
    inputs: tuple[ItemParameters, Forecast, PolicyOverrides, Array, Array, Array], rule: Adaptive
) -> tuple[TargetLevels, Array]:
    """Return one item's target levels, and its order up to `level`. A stock of NaN selects the typical state."""
    parameters, forecast, overrides, stock, on_order, level = inputs
    rule = overrides.apply_to_rule(replace_unvalidated(rule, item_parameters=parameters))
    base_targets = rule.compute_base_targets(forecast)
    has_stock = ~jnp.isnan(stock)
    stock = jnp.where(has_stock, stock, base_targets.high - base_targets.forecast)
    on_order = jnp.where(has_stock, on_order, base_targets.forecast - forecast.arrival_mean)
    observation = Observation(forecast.previous_demand, stock, (on_order,))
    targets = rule.compute_targets(forecast, observation)
    return targets, rule.compute_order(targets._replace(high=level), observation)


def _round_quantity(quantity: np.ndarray) -> np.ndarray:
    """Remove floating-point noise, as in 3 * 0.1, and convert -0.0 to 0.0."""
    return quantity.round(12) + 0
