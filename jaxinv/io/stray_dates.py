"""Reject a date that is probably mistyped, because it would add periods of zero demand."""

import numpy as np
import pandas as pd

from jaxinv.io.messages import format_option, format_period, format_repeated_option
from jaxinv.io.table import InputTable

_MIN_DATE_COUNT = 5
_MIN_GAP_DAYS = 28
_MIN_GAP_RATIO = 6  # to the longest gap between the central dates
_MAX_LISTED_CELLS = 5
_DAYS_PER_YEAR = 365.25


def validate_dates(table: InputTable, times: pd.Series, items: pd.Series | None, date_columns: list[str]) -> None:
    """Reject a few dates that are far from all others, or a year out of sequence, unless `stray_dates` is "keep".

    Args:
        table: The table.
        times: The date or period number of each row that has a quantity, indexed by row number.
        items: The item of each of these rows, or None if a row has all items.
        date_columns: The columns that `times` was parsed from.

    Raises:
        InputError: If there is such a date.
    """
    if table.options.stray_dates == "keep":
        return
    is_dated = pd.api.types.is_datetime64_dtype(times)
    days = times.to_numpy().astype("datetime64[D]").astype(np.int64) if is_dated else times.to_numpy()
    unique_days = np.sort(pd.unique(days))
    if len(unique_days) < _MIN_DATE_COUNT:
        return
    keep_advice = f"if it is correct, add {format_option('stray_dates', 'keep')}"
    first_day, last_day = _find_main_range(unique_days)
    is_isolated = (days < first_day) | (days > last_day)
    if is_isolated.any():
        stray_times = times[is_isolated]
        span = f"{format_period(times[~is_isolated].min())} to {format_period(times[~is_isolated].max())}"
        advice = "correct it"
        cells = table.body.loc[stray_times.index, date_columns[0]].unique() if len(date_columns) == 1 else []
        if 0 < len(cells) <= _MAX_LISTED_CELLS:
            conditions = [f"{date_columns[0]}!={format_period(cell)}" for cell in cells]
            advice += f", or exclude it with {format_repeated_option('where', conditions)}"
        message = f"{format_period(stray_times.iloc[0])} is far from the other dates, {span}"
        table.raise_error(f"{message}; {advice}; {keep_advice}", stray_times.index[0])
    index = _find_mistyped_year(days, items) if is_dated else None
    if index is not None:
        message = f"{format_period(times.iloc[index])} has a different year from the rows around it"
        table.raise_error(f"{message}; correct it; {keep_advice}", times.index[index])


def _find_main_range(unique_days: np.ndarray) -> tuple[int, int]:
    """Return the first and last of the sorted days, without the few at either end that a long gap separates."""
    day_count = len(unique_days)
    tail_count = max(day_count // 10, min(2, day_count // _MIN_DATE_COUNT))
    gaps = np.diff(unique_days)
    max_gap = max(_MIN_GAP_DAYS, _MIN_GAP_RATIO * gaps[tail_count:-tail_count].max())
    long_gaps = np.flatnonzero(gaps > max_gap)
    first_index = max(long_gaps[long_gaps < tail_count] + 1, default=0)
    last_index = min(long_gaps[long_gaps >= tail_count], default=-1)
    return unique_days[first_index], unique_days[last_index]


def _find_mistyped_year(days: np.ndarray, items: pd.Series | None) -> int | None:
    """Return the index of a row that breaks its item's date order, and would not if it were moved by whole years."""
    if np.abs(np.diff(days)).max() < _DAYS_PER_YEAR / 2:
        return None
    item_indices = np.zeros(len(days), int) if items is None else pd.factorize(items)[0]
    order = np.argsort(item_indices, kind="stable")
    sorted_days = days[order]
    has_neighbors = item_indices[order][:-2] == item_indices[order][2:]
    middle = sorted_days[1:-1]
    lower = np.minimum(sorted_days[:-2], sorted_days[2:])
    upper = np.maximum(sorted_days[:-2], sorted_days[2:])
    is_unordered = has_neighbors & ((middle < lower) | (middle > upper))
    if is_unordered.sum() > max(2, len(days) / 50):  # the file is not sorted by date
        return None
    year_shifts = np.round((middle - (lower + upper) / 2) / _DAYS_PER_YEAR)
    shifted = middle - year_shifts * _DAYS_PER_YEAR
    is_between = (lower - 1 <= shifted) & (shifted <= upper + 1) & (upper - lower < _DAYS_PER_YEAR / 4)
    is_mistyped = is_unordered & (year_shifts != 0) & is_between
    # One mistyped row also puts one of its neighbors out of order.
    is_only_disorder = 0 < is_unordered.sum() <= 2 * is_mistyped.sum()
    return int(order[1:-1][is_mistyped].min()) if is_only_disorder else None
