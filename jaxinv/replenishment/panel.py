"""A demand history as dense arrays of items by periods, on a common calendar."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxinv.errors import InputError, format_suggestions
from jaxinv.inventory.demand.context import DemandRecord
from jaxinv.inventory.demand.empirical import MAX_SIGNAL_COUNT
from jaxinv.io import calendar
from jaxinv.io.numbers import MAX_MAGNITUDE
from jaxinv.io.stock_flags import parse_stock_flags
from jaxinv.io.table import MAX_CELLS
from jaxinv.replenishment import seasons

ContextColumns: TypeAlias = str | Iterable[str] | None
_REQUIRED_COLUMNS = ("item", "period", "quantity")
_MAX_SEASON_LENGTH = 1000


@dataclass(frozen=True)
class DemandPanel:
    """The history of several items.

    Attributes:
        items: The item names.
        period_labels: The label of each period, extended `horizon` periods past the last quantity.
        quantity: The recorded sales, with NaN where an item has no row.
        in_stock: Whether the quantity is an uncensored observation of demand.
        signals: The context columns, extended like `period_labels`.
        season: The season length, or 0 if the dates do not imply one and it has not been detected yet.
        horizon: The number of periods that a decision looks ahead.
    """

    items: pd.Index
    period_labels: pd.Index
    quantity: Float[np.ndarray, "item period"]
    in_stock: Bool[np.ndarray, "item period"]
    signals: Float[np.ndarray, "item extended_period signal"]
    season: int
    horizon: int

    @classmethod
    def from_history(cls, history: pd.DataFrame, context: ContextColumns, season: int | None, horizon: int) -> Self:
        """Build a panel from a table as `read_history` returns it.

        Args:
            history: The table.
            context: The columns to use as signals.
            season: The season length, or None for that of the calendar.
            horizon: The number of periods that a decision looks ahead.

        Raises:
            InputError: If `history`, `context` or `season` is invalid, or the panel would be too large.
        """
        signal_columns = [context] if isinstance(context, str) else list(context or ())
        history = validate_history(history, signal_columns)
        if season is not None and season not in range(1, _MAX_SEASON_LENGTH + 1):
            raise InputError(f"season must be an integer from 1 to {_MAX_SEASON_LENGTH:,}; got season={season!r}")
        item_indices, items = pd.factorize(history["item"])
        periods, history_calendar = calendar.assign_period_numbers(history["period"])
        observed_periods = periods[history["quantity"].notna().to_numpy()]
        first_period = observed_periods.min()
        period_count = np.ptp(observed_periods) + 1
        cell_count = len(items) * period_count
        if cell_count > MAX_CELLS:
            raise InputError(f"the history spans {cell_count:,} item-periods, and the limit is {MAX_CELLS:,}")
        is_in_range = (periods >= first_period) & (periods < first_period + period_count + horizon)

        def scatter_rows(values: pd.Series | pd.DataFrame, fill_value: float) -> np.ndarray:
            array = np.full((len(items), period_count + horizon, *np.shape(values)[1:]), fill_value)
            array[item_indices[is_in_range], periods[is_in_range] - first_period] = np.asarray(values)[is_in_range]
            return array

        quantity = scatter_rows(history["quantity"].clip(lower=0), np.nan)[:, :period_count]
        return cls(
            items=items,
            period_labels=history_calendar.compute_labels(first_period + np.arange(period_count + horizon)),
            quantity=quantity,
            in_stock=scatter_rows(history["in_stock"], False)[:, :period_count] & np.isfinite(quantity),
            signals=scatter_rows(history[signal_columns], np.nan),
            season=int(season or history_calendar.season),
            horizon=horizon,
        )

    @property
    def period_count(self) -> int:
        """The number of periods from the first quantity to the last."""
        return self.quantity.shape[1]

    @cached_property
    def demand(self) -> Float[np.ndarray, "item period"]:
        """The quantity where it is uncensored, and NaN elsewhere."""
        return np.where(self.in_stock, self.quantity, np.nan)

    @cached_property
    def end_periods(self) -> np.ndarray:
        """The index of the period after each item's last row."""
        has_row = np.isfinite(self.quantity)
        return (self.period_count - has_row[:, ::-1].argmax(1)) * has_row.any(1)

    @cached_property
    def demand_mean(self) -> np.ndarray:
        """Each item's mean demand, or 0 if it has no observation."""
        return np.ma.masked_invalid(self.demand).mean(1).filled(0)

    @cached_property
    def demand_std(self) -> np.ndarray:
        """Each item's standard deviation of demand, or 0 if it has no observation."""
        return np.ma.masked_invalid(self.demand).std(1).filled(0)

    @cached_property
    def quantity_resolutions(self) -> np.ndarray:
        """Each item's order resolution: 1, or a negative power of 10 if its demand is small and fractional."""
        fractional_resolutions = 10.0 ** np.minimum(0, np.floor(np.log10(np.maximum(self.demand_mean, 1e-9) / 20)))
        return np.where((np.nan_to_num(self.demand) % 1).any(1), fractional_resolutions, 1.0)

    @cached_property
    def pooled_seasonal_index(self) -> np.ndarray:
        """The seasonal index of all items together, for each period of `period_labels`."""
        return seasons.compute_pooled_index(self.demand, self.season, self.horizon)

    @cached_property
    def median_recent_mean(self) -> float:
        """The median of the items' positive mean demands over the last quarter of their observations."""
        remaining_counts = self.in_stock[:, ::-1].cumsum(1)[:, ::-1]
        is_recent = self.in_stock & (4 * remaining_counts <= self.in_stock.sum(1)[:, None] + 3)
        means = np.where(is_recent, self.quantity, 0).sum(1) / np.maximum(is_recent.sum(1), 1)
        return float(np.median(means[means > 0])) if means.any() else 0.0

    def resolve_season(self) -> Self:
        """Return the panel with `season` detected from the demand, unless it is already set."""
        return self if self.season else replace(self, season=seasons.detect_season_length(self.demand))

    def truncate_demand(self, end_periods: np.ndarray) -> Self:
        """Return a copy without each item's quantities from its period in `end_periods` onward."""
        is_kept = np.arange(self.period_count) < end_periods[:, None]
        return replace(self, quantity=np.where(is_kept, self.quantity, np.nan), in_stock=self.in_stock & is_kept)

    def select_items(self, item_indices: np.ndarray, item_names: pd.Index | None = None) -> Self:
        """Return a subset of the items that keeps the pooled seasonal index of all of them.

        Args:
            item_indices: The items to select. An index of -1 adds an item with no history.
            item_names: The names of the selected items; by default their current names.
        """

        def select_rows(array: np.ndarray, fill_value: float) -> np.ndarray:
            selected = array[item_indices]
            selected[item_indices < 0] = fill_value
            return selected

        subset = replace(
            self,
            items=self.items[item_indices] if item_names is None else item_names,
            quantity=select_rows(self.quantity, np.nan),
            in_stock=select_rows(self.in_stock, False),
            signals=select_rows(self.signals, np.nan),
        )
        return subset.replace_seasonal_index(self.pooled_seasonal_index)

    def replace_seasonal_index(self, seasonal_index: np.ndarray) -> Self:
        """Return a copy whose `pooled_seasonal_index` is `seasonal_index`."""
        copy = replace(self)
        vars(copy)["pooled_seasonal_index"] = seasonal_index
        return copy

    def build_record(self, item_indices: np.ndarray, first_periods: np.ndarray, length: int) -> DemandRecord:
        """Return the forecaster's inputs for `length` decisions of each item. A first period may be negative."""
        periods = first_periods[:, None] + np.arange(-1, length + self.horizon - 1)
        previous_periods = periods[:, :length]
        upcoming_periods = periods[:, 1:]
        rows = item_indices[:, None]
        return DemandRecord(
            np.nan_to_num(_gather_periods(self.quantity, rows, previous_periods, 0)),
            _gather_periods(self.in_stock, rows, previous_periods, False),
            _gather_periods(self.pooled_seasonal_index[None], 0, upcoming_periods, 1),
            _gather_periods(self.signals, rows, upcoming_periods, np.nan),
            first_periods % self.season,
        )


def _gather_periods(array: np.ndarray, rows: np.ndarray | int, periods: np.ndarray, fill_value: float) -> np.ndarray:
    """Return `array[rows, periods]`, with `fill_value` where a period is out of range."""
    values = array[rows, np.clip(periods, 0, array.shape[1] - 1)]
    values[(periods < 0) | (periods >= array.shape[1])] = fill_value
    return values


def validate_history(history: pd.DataFrame, signal_columns: list[str]) -> pd.DataFrame:
    """Return `history` with float quantities and signals, and a boolean `in_stock` column.

    Raises:
        InputError: If a column is missing, a value is invalid, or an item has two rows for one period.
    """
    if not isinstance(history, pd.DataFrame) or not set(_REQUIRED_COLUMNS) <= set(history) or history.empty:
        raise InputError(
            "history must be a non-empty DataFrame with the columns item, period and quantity, as read_history returns"
        )
    extra_columns = [column for column in history if column not in _REQUIRED_COLUMNS]
    for name in signal_columns:
        if name not in extra_columns:
            raise InputError(f"context: the history has no column {name!r}; {format_suggestions(name, extra_columns)}")
    if len(signal_columns) > MAX_SIGNAL_COUNT:
        raise InputError(f"context must name at most {MAX_SIGNAL_COUNT} columns; got {len(signal_columns)}")

    def reject_rows(is_invalid: pd.Series, message: str) -> None:
        if is_invalid.any():
            item, period = history.iloc[is_invalid.to_numpy().argmax()][["item", "period"]]
            raise InputError(f"the history, item {item!r} in period {period}: {message}")

    numbers = history[["quantity", *signal_columns]].apply(pd.to_numeric, errors="coerce").astype(float)
    for name in numbers:
        is_valid = numbers[name].abs() <= MAX_MAGNITUDE
        reject_rows(history[name].notna() & ~is_valid, f"{name} is not a number below {MAX_MAGNITUDE:g}")
    in_stock = parse_stock_flags(history.get("in_stock", pd.Series(True, history.index)))
    reject_rows(in_stock.isna(), "in_stock must be true or false")
    reject_rows(history["item"].isna() | history["period"].isna(), "the item or the period is blank")
    reject_rows(history.duplicated(["item", "period"]), "has a duplicate row; read_history sums such rows")
    if numbers["quantity"].isna().all():
        raise InputError("the history has no quantities")
    return history.assign(**numbers, in_stock=in_stock.astype(bool))
