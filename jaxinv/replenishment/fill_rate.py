"""Measure on a history which fill rate each service factor gives, and predict fill rates from the result."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinv.core.arrays import EPSILON
from jaxinv.inventory.adaptive.forecasting import Forecast
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.adaptive.rule import TargetLevels
from jaxinv.inventory.adaptive.service_level import ErrorScale
from jaxinv.inventory.adaptive.training_dataset import TrainingDataset
from jaxinv.replenishment.batching import index_leaves

SERVICE_FACTORS = np.geomspace(0.3, 10, 16)  # beyond 10, stock would be held for one-off bulk orders
_PRIOR_SALE_COUNT = 10  # the weight of the nominal curve, which extends a short history to high fill rates
_POOLED_SALE_COUNT = 300  # the weight of all items' curve in a class's, and of a class's in an item's
_MIN_CLASS_SIZE = 10  # items; a smaller class would reflect their luck
_MAX_SHORTFALL_RATIO = 1.05  # to the lowest shortfall, where a curve flattens above its target
_QUADRATURE_NODES = (np.arange(8)[:, None] + 0.5) / 8  # midpoints, as fractions of the interval from s to S


class ShortfallCurves(NamedTuple):
    """The fraction of each item's demand that is not served from stock, at each of `SERVICE_FACTORS`."""

    log_shortfalls: Float[np.ndarray, "item factor"]

    @classmethod
    def pool_items(
        cls,
        shortfalls: Float[np.ndarray, "factor sample"],
        demand: Float[np.ndarray, "sample period"],
        sampled_indices: np.ndarray,
        demand_classes: Int[np.ndarray, " item"],
    ) -> Self:
        """Shrink the measured curves of some items towards that of their class, which all other items use.

        An item's weight is its effective number of sales, so that one bulk order does not set the stock of all.

        Args:
            shortfalls: The measured curves.
            demand: The demand that they were measured on.
            sampled_indices: The items that they belong to.
            demand_classes: The class of every item, from `classify_demand`.
        """
        sale_counts = demand.sum(1) ** 2 / ((demand**2).sum(1) + EPSILON)
        weighted = (np.nan_to_num(shortfalls) * sale_counts).T

        def shrink_curves(groups: np.ndarray, prior: np.ndarray, prior_count: float) -> np.ndarray:
            return (groups @ weighted + prior_count * prior) / (groups @ sale_counts + prior_count)[:, None]

        pooled = shrink_curves(np.ones((1, len(weighted))), np.exp(-SERVICE_FACTORS), _PRIOR_SALE_COUNT)
        is_in_class = np.arange(demand_classes.max() + 1)[:, None] == demand_classes[sampled_indices]
        is_in_class &= is_in_class.sum(1, keepdims=True) >= _MIN_CLASS_SIZE
        curves = shrink_curves(is_in_class, pooled, _POOLED_SALE_COUNT)[demand_classes]
        own_weights = (sale_counts + _POOLED_SALE_COUNT)[:, None]
        curves[sampled_indices] = (weighted + _POOLED_SALE_COUNT * curves[sampled_indices]) / own_weights
        return cls(np.minimum.accumulate(np.log(curves), 1))

    def compute_fill_rates(self, service_factors: Float[np.ndarray, "*node item"]) -> Float[np.ndarray, "*node item"]:
        """Interpolate each item's curve. At a service factor of 0 or less, no demand is served."""
        curves = np.pad(self.log_shortfalls, [(0, 0), (1, 0)])
        positions = np.interp(service_factors, [0, *SERVICE_FACTORS], np.arange(curves.shape[1]))
        indices = np.minimum(positions.astype(int), len(SERVICE_FACTORS) - 1)
        lower, upper = (curves[np.arange(len(curves)), indices + step] for step in (0, 1))
        return 0 - np.expm1(lower + (positions - indices) * (upper - lower))

    def find_service_factors(self, fill_rates: Float[np.ndarray, " item"]) -> Float[np.ndarray, " item"]:
        """Return the lowest service factors that give `fill_rates`, or else nearly the best ones. NaN gives NaN."""
        curves = np.pad(self.log_shortfalls, [(0, 0), (1, 0)])
        targets = np.maximum(np.log1p(-fill_rates), curves[:, -1] + np.log(_MAX_SHORTFALL_RATIO))
        indices = np.maximum((curves > targets[:, None]).sum(1), 1) - 1
        lower, upper = (curves[np.arange(len(curves)), indices + step] for step in (0, 1))
        positions = indices + (lower - targets) / (lower - upper + EPSILON)
        return np.interp(positions, np.arange(curves.shape[1]), [0, *SERVICE_FACTORS])


def classify_demand(demand: Float[np.ndarray, "item period"]) -> Int[np.ndarray, " item"]:
    """Return 0 for smooth, 1 for erratic, 2 for intermittent and 3 for lumpy demand (Syntetos et al. 2005)."""
    is_sale = demand > 0
    sale_counts = is_sale.sum(1)
    sales = np.where(is_sale, demand, 0)
    is_erratic = sale_counts * (sales**2).sum(1) > 1.49 * sales.sum(1) ** 2  # a squared variation of over 0.49
    observed_counts = (np.isfinite(demand) & np.logical_or.accumulate(is_sale, 1)).sum(1)
    return is_erratic + 2 * (observed_counts > 1.32 * sale_counts)


def find_foreseeable_periods(dataset: TrainingDataset) -> Bool[np.ndarray, "item period"]:
    """Return the scored periods for which an order was possible. No safety stock serves the first sales of a launch."""
    periods = np.arange(dataset.demand.shape[1])
    order_periods = periods - dataset.item_parameters.lead_time[:, None]
    is_selling = (dataset.forecasts.mean > 0) & ~dataset.forecasts.is_stopped
    was_selling = np.take_along_axis(np.asarray(is_selling), np.maximum(order_periods, 0), 1)
    is_scored = (order_periods >= dataset.start_periods[:, None]) & (periods < dataset.end_periods[:, None])
    return was_selling & is_scored & dataset.is_uncensored & (dataset.item_weights > 0)[:, None]


def measure_position_shortfalls(
    dataset: TrainingDataset, is_scored: Bool[np.ndarray, "item period"]
) -> Float[np.ndarray, "factor item"]:
    """Return each item's shortfall if its position after each order were exactly the level of each service factor.

    With position y and lead time L, the arrival period's unmet demand is (D(L+1) - y)+ - (D(L) - y)+, where D(n) is
    the recorded demand of n periods.
    """
    items, periods = np.nonzero(is_scored & (dataset.demand > 0))
    lead_times = dataset.item_parameters.lead_time[items]
    resolutions = dataset.item_parameters.quantity_resolution[items]
    forecast = index_leaves(dataset.forecasts, (items, periods - lead_times))
    cumulative_demand = np.pad(dataset.demand.cumsum(1, float), [(0, 0), (1, 0)])
    interval_demand = cumulative_demand[items, periods + 1] - cumulative_demand[items, periods - lead_times]
    demand = dataset.demand[items, periods]
    error_scale = ErrorScale.from_forecast(forecast, resolutions, forecast.arrival_mean)
    levels = np.maximum(forecast.mean + error_scale.compute_safety_stock(SERVICE_FACTORS[:, None]), 0)
    unmet = np.clip(interval_demand - resolutions * np.round(levels / resolutions), 0, demand)
    totals = np.bincount(items, demand, len(is_scored)) + EPSILON
    return np.stack([np.bincount(items, row, len(is_scored)) for row in unmet]) / totals


class FillRatePredictor(NamedTuple):
    """Predicts the fill rates of one decision for each item, from curves of `measure_position_shortfalls`."""

    curves: ShortfallCurves
    forecast: Forecast
    targets: TargetLevels
    parameters: ItemParameters

    def predict_long_run(self) -> Float[np.ndarray, " item"]:
        """Return the fill rate of the levels, with the position after an order uniform between s and S."""
        parameters = self.parameters
        resolution = parameters.quantity_resolution
        low = resolution * np.round(self.targets.low / resolution)
        high = np.maximum(
            resolution * np.round(self.targets.high / resolution), low + parameters.min_order - resolution
        )
        fill_rates = self._predict_period(low + _QUADRATURE_NODES * (high - low), parameters.lead_time).mean(0)
        return self._replace_without_demand(np.where(parameters.backlog | (low > 0), fill_rates, 0))

    def predict_interval(
        self, stock: Float[np.ndarray, " item"], arrivals: Float[np.ndarray, "item period"]
    ) -> Float[np.ndarray, " item"]:
        """Return the fill rate from the coming period through the one in which a new order arrives."""
        lead_times = self.parameters.lead_time
        supply = stock
        fill_rate_sums = np.zeros(len(stock))
        for delay in range(lead_times.max() + 1):
            supply = supply + arrivals[:, delay]
            fill_rates = self._predict_period(supply, delay)
            fill_rate_sums += fill_rates * (delay <= lead_times)
            if not self.parameters.backlog:  # lost demand does not consume later arrivals
                supply = supply + (1 - fill_rates) * self._period_mean
        return self._replace_without_demand(fill_rate_sums / (lead_times + 1))

    @property
    def _period_mean(self) -> np.ndarray:
        return self.targets.forecast / (self.parameters.lead_time + 1)

    def _predict_period(self, supply: np.ndarray, delay: np.ndarray | int) -> np.ndarray:
        """Return the fill rate of the period `delay` periods ahead, given all the `supply` through that period."""
        resolution = self.parameters.quantity_resolution
        fraction = (delay + 1) / (self.parameters.lead_time + 1)
        error_scale = ErrorScale.from_forecast(self.forecast, resolution, self._period_mean, fraction)
        service_factors = error_scale.compute_service_factor(supply - fraction * self.targets.forecast)
        return np.where(supply > resolution / 2, self.curves.compute_fill_rates(np.asarray(service_factors)), 0)

    def _replace_without_demand(self, fill_rates: np.ndarray) -> np.ndarray:
        return np.where(self.targets.forecast > 1e-6 * self.parameters.quantity_resolution, fill_rates, 1)
