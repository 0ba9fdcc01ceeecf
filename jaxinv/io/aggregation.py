"""Aggregate (item, period, quantity) records into one quantity for each item and period."""

import numpy as np
import pandas as pd

from jaxinv.io.calendar import Calendar, infer_calendar, is_shorter_unit
from jaxinv.io.messages import format_option, format_period
from jaxinv.io.table import MAX_CELLS, InputTable

_MAX_MEDIAN_GAP_DAYS = {"day": 3, "week": 7}  # by calendar unit


def aggregate_records(table: InputTable, records: pd.DataFrame) -> tuple[pd.DataFrame, Calendar]:
    """Sum the quantities of each item and period, and average any other columns.

    Returns:
        A table with the columns item, period (a period number), quantity and any others; and its calendar.

    Raises:
        InputError: If the dates do not fit the option `period`, or nearly all periods would be empty.
    """
    source_calendar, calendar = _select_calendars(table, records["period"], records["item"])
    has_order_lines = _has_order_lines(table, records, source_calendar)
    if source_calendar != calendar:
        records = _mask_partial_periods(table, records, source_calendar, calendar, has_order_lines)
    return _sum_by_period(table, records, calendar, has_order_lines), calendar


def _select_calendars(table: InputTable, times: pd.Series, items: pd.Series) -> tuple[Calendar, Calendar]:
    """Return the calendar of the file and the calendar of the result."""
    source = infer_calendar(times)
    unit = table.options.period
    if table.options.layout == "lines" or source.unit == unit == "day":
        source = Calendar(source.unit)
    if source.unit == "period":
        if unit:
            table.raise_error(f"period={unit!r} requires dates; name their column with {format_option('date')}")
        return source, source
    may_be_weekly = source.unit == "day" != unit and not table.options.layout and len(times) >= 4 * items.nunique()
    if may_be_weekly and times.dt.day_of_week.groupby(items).nunique().max() == 1:  # one weekday for each item
        source = Calendar("week")
    days = np.sort(times.unique())
    median_gap = np.median(np.diff(days) / np.timedelta64(1, "D")) if len(days) > 5 else 0
    if not unit and median_gap > source.step * _MAX_MEDIAN_GAP_DAYS.get(source.unit, np.inf):
        advice = f"set the period length with {format_option('period', 'day, week or month')}"
        table.raise_error(f"its dates are about {median_gap:g} days apart, so most {source.name}s would be 0; {advice}")
    if unit and unit != "day" and len(days) > 1 and is_shorter_unit(unit, source.unit):
        table.raise_error(f"its dates are a {source.name} apart, which is longer than period={unit!r}")
    return source, Calendar(unit) if unit else source


def _has_order_lines(table: InputTable, records: pd.DataFrame, source_calendar: Calendar) -> bool:
    """Return whether the records are order lines, which repeat or skip periods.

    In any other table, an item's first and last rows delimit its lifetime.
    """
    if table.options.layout in ("lines", "long"):
        return table.options.layout == "lines"
    item_indices, _ = pd.factorize(records["item"])
    item_periods = pd.Series(source_calendar.compute_period_numbers(records["period"])).groupby(item_indices)
    cell_count = item_periods.nunique().sum()
    return bool(cell_count < len(records) or cell_count < 0.9 * (item_periods.max() - item_periods.min() + 1).sum())


def _mask_partial_periods(
    table: InputTable, records: pd.DataFrame, source_calendar: Calendar, calendar: Calendar, has_order_lines: bool
) -> pd.DataFrame:
    """Set the quantity to NaN in each incomplete period of `calendar`.

    A period is incomplete if it has more blanks than the item's median, or if it is the first or last and misses more
    than the file's typical gap, such as a weekend.
    """
    quantities = records["quantity"]
    source_periods = pd.Series(source_calendar.compute_period_numbers(records["period"]), records.index)
    source_periods = source_periods.where(quantities.notna())
    unique_periods = np.unique(source_periods.dropna())
    typical_gap = int(np.quantile(np.diff(unique_periods), 0.95, method="higher")) if len(unique_periods) > 1 else 1
    groups = source_periods.groupby(np.zeros(len(records)) if has_order_lines else records["item"])
    periods = calendar.compute_period_numbers(records["period"])
    is_partial = np.zeros(len(records), bool)
    for reduction, offset in (("min", -typical_gap), ("max", typical_gap)):
        boundaries = groups.transform(reduction).fillna(unique_periods[0]).to_numpy(int)
        outside_times = source_calendar.compute_labels(boundaries + offset)
        is_partial |= calendar.compute_period_numbers(pd.Series(outside_times)) == periods
    if not has_order_lines:  # closed days may always be blank, so compare with the median count of blanks
        blank_counts = quantities.isna().groupby([records["item"], periods]).transform("sum")
        is_partial |= (blank_counts > blank_counts.groupby(records["item"]).transform("median")).to_numpy()
    if not is_shorter_unit(source_calendar.unit, calendar.unit) or (is_partial | source_periods.isna()).all():
        return records
    if is_partial.any():
        table.notes.append(f"a total of {quantities[is_partial].sum():,.10g} in partial {calendar.name}s excluded")
    return records.assign(quantity=quantities.mask(is_partial))


def _sum_by_period(table: InputTable, records: pd.DataFrame, calendar: Calendar, has_order_lines: bool) -> pd.DataFrame:
    """Sum each item's periods. A period with no row is 0, and a blank one is dropped unless it has context values."""
    record_periods = calendar.compute_period_numbers(records["period"])
    record_items, item_names = pd.factorize(records["item"])
    groups = records.drop(columns=["item", "period"]).groupby([record_items, record_periods])
    totals = groups.mean().assign(quantity=groups["quantity"].sum(min_count=1))
    periods_by_item = pd.Series(record_periods).groupby(record_items)
    first_periods = periods_by_item.min().to_numpy()
    last_periods = periods_by_item.max().to_numpy()
    if has_order_lines:
        first_periods = np.full_like(first_periods, first_periods.min())
        last_periods = np.full_like(last_periods, last_periods.max())
    lengths = last_periods - first_periods + 1
    if lengths.sum() > min(MAX_CELLS, 1000 * len(totals) + 10_000):
        span = f"from {format_period(records['period'].min())} to {format_period(records['period'].max())}"
        advice = f"check the dates, or add {format_option('period', 'month')}"
        table.raise_error(f"{span} there are {lengths.sum():,} item-{calendar.name}s, nearly all empty; {advice}")

    item_indices = np.repeat(np.arange(len(item_names)), lengths)
    periods = np.arange(len(item_indices)) - np.repeat(lengths.cumsum() - lengths - first_periods, lengths)
    dense_index = pd.MultiIndex.from_arrays([item_indices, periods])
    history = totals.assign(row=True).reindex(dense_index).reset_index(drop=True)
    has_row = history.pop("row").notna()
    observed_periods = record_periods[records["quantity"].notna()]
    is_zero = ~has_row & (periods >= observed_periods.min()) & (periods <= observed_periods.max())
    if not table.options.layout and len(totals) == len(records):
        is_zero &= ~_find_unobserved_periods(periods, np.unique(record_periods))
    history["quantity"] = history["quantity"].mask(is_zero, 0)
    if "in_stock" in history:
        history["in_stock"] = history["in_stock"].fillna(1) == 1
    keys = pd.DataFrame({"item": item_names.astype(str)[item_indices], "period": periods})
    history = pd.concat([keys, history], axis=1)

    has_context = history[table.resolve_columns(table.options.context)].notna().any(axis=1)
    is_kept = history["quantity"].notna() | has_context
    counts = {
        f"{calendar.name}s with no row are zeros": is_zero.sum(),
        "blank cells excluded": (~is_kept & has_row).sum(),
        f"{calendar.name}s with no row excluded": (~is_kept & ~has_row).sum(),
    }
    table.notes += [f"{count:,} {description}" for description, count in counts.items() if count]
    return history[is_kept].reset_index(drop=True)


def _find_unobserved_periods(periods: np.ndarray, present_periods: np.ndarray) -> np.ndarray:
    """Return a mask of the periods in the gaps of an extract: a table with few gaps, each longer than all its data."""
    gaps = np.diff(present_periods) - 1
    is_extract = (
        gaps.any()
        and len(present_periods) >= 3 * np.count_nonzero(gaps) + 3
        and gaps[gaps > 0].min() > len(present_periods)
    )
    return ~np.isin(periods, present_periods) & is_extract
