"""The schedule of each item's open orders, and which of them count towards a new order."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxinv.inventory.adaptive.rule import TargetLevels


class OpenOrders(NamedTuple):
    """The quantities that arrive after each delay. A new order's delay is its lead time."""

    arrivals: Float[np.ndarray, "item delay"]
    lead_times: Int[np.ndarray, " item"]

    @classmethod
    def from_item_table(cls, table: pd.DataFrame) -> Self:
        """Read the columns `lead_time`, `due_1`, `due_2` and so on."""
        lead_times = table["lead_time"].to_numpy(int)
        due = table.filter(regex=r"^due_\d+$").fillna(0)
        delays = [int(name.removeprefix("due_")) - 1 for name in due]
        arrivals = np.zeros((len(table), max([lead_times.max(), *delays]) + 1))
        arrivals[:, delays] = due.to_numpy(float)
        return cls(arrivals, lead_times)

    @property
    def timely_quantity(self) -> Float[np.ndarray, " item"]:
        """The quantity that arrives no later than a new order."""
        return self.arrivals.sum(1, where=self._extra_delays <= 0)

    @property
    def late_quantity(self) -> Float[np.ndarray, " item"]:
        """The quantity that arrives after a new order."""
        return self.arrivals.sum(1, where=self._extra_delays > 0)

    def add_order(self, order: Float[np.ndarray, " item"]) -> Float[np.ndarray, "item delay"]:
        """Return the arrivals including a new order."""
        return self.arrivals + order[:, None] * (self._extra_delays == 0)

    def compute_bridging_level(self, targets: TargetLevels) -> Float[np.ndarray, " item"]:
        """Return the order-up-to level, lowered where a late order serves a part of the lot's cycle."""
        period_mean = targets.forecast / (self.lead_times + 1)
        extra_delays = np.maximum(self._extra_delays, 0)
        required = np.minimum(targets.low[:, None] + extra_delays * period_mean[:, None], targets.high[:, None])
        supplied = (self.arrivals * (extra_delays > 0)).cumsum(1)
        return np.maximum((required - supplied).max(1), targets.high - self.late_quantity)

    def find_supply_gaps(self, stock: np.ndarray, period_mean: np.ndarray) -> Bool[np.ndarray, " item"]:
        """Return whether the forecast demand exhausts each item's stock before one of its open orders arrives."""
        delays = np.arange(self.arrivals.shape[1])
        earlier_supply = stock[:, None] + self.arrivals.cumsum(1) - self.arrivals
        return ((self.arrivals > 0) & (delays > 0) & (earlier_supply < delays * period_mean[:, None])).any(1)

    @property
    def _extra_delays(self) -> Int[np.ndarray, "item delay"]:
        return np.arange(self.arrivals.shape[1]) - self.lead_times[:, None]
