"""A family of order-up-to levels for fill-rate targets, indexed by one service factor for items of any demand pattern.

A logistic error with scale s exceeds a safety stock y by s log(1 + exp(-y / s)) on average. At service factor k, that
excess is exp(-k) of the demand between two orders. The fill rate that k really gives is measured on the history.
"""

from typing import NamedTuple, Self

from jax import Array

from jaxinv.core.arrays import get_array_module
from jaxinv.inventory.adaptive.forecasting import Forecast
from jaxinv.inventory.adaptive.item import Numeric


class ErrorScale(NamedTuple):
    """The scale of a forecast's error, and the demand between two orders, which is at least that scale."""

    scale: Array
    cycle_demand: Array

    @classmethod
    def from_forecast(
        cls, forecast: Forecast, resolution: Numeric, cycle_demand: Numeric, interval_fraction: Numeric = 1.0
    ) -> Self:
        """Return the scale over `interval_fraction` of the protection interval.

        The standard deviation ignores outliers, and so most of lumpy demand, which the size of a sale describes.
        """
        xp = get_array_module(forecast)
        std = forecast.error_stds[..., 1].mean(-1) * interval_fraction**0.5
        size = forecast.excess_size * interval_fraction ** (forecast.sales_frequency / 2)  # a rare sale does not shrink
        scale = 0.4 * std + 0.3 * size + 0.1 * resolution
        return cls(scale, xp.maximum(cycle_demand, scale))

    def compute_safety_stock(self, service_factor: Numeric) -> Array:
        """Return the safety stock at `service_factor`. It is negative where a large lot alone serves the demand."""
        xp = get_array_module(self)
        excess = xp.exp(-service_factor) * self.cycle_demand / self.scale
        return -self.scale * (excess + xp.log(-xp.expm1(-excess)))

    def compute_service_factor(self, safety_stock: Numeric) -> Array:
        """Return the inverse of `compute_safety_stock`."""
        xp = get_array_module(self)
        excess = xp.logaddexp(0, xp.maximum(-safety_stock / self.scale, -80))
        return xp.log(self.cycle_demand / (self.scale * excess))
