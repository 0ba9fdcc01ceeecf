"""Infer a table's layout, and convert the table to (item, period, quantity) records."""

import numpy as np
import pandas as pd

from jaxinv.io import dates, roles, row_types, signs
from jaxinv.io.column_selection import select_item_and_quantity_columns
from jaxinv.io.messages import format_names
from jaxinv.io.period_order import order_row_periods
from jaxinv.io.row_layout import build_records, read_item_rows, select_period_headings
from jaxinv.io.stray_dates import validate_dates
from jaxinv.io.table import InputTable
from jaxinv.io.totals import drop_subtotal_rows

_UNIT_COLUMN = "1"  # added by the option quantity=1, which counts each row as one unit


def extract_records(table: InputTable, extra_columns: list[str]) -> tuple[pd.DataFrame, str]:
    """Convert a table of any supported layout to records.

    Args:
        table: The table.
        extra_columns: Columns that the caller joins to the records by row number, and that take no other role.

    Returns:
        The records and a description of the layout. The records have the columns item, period and quantity, with NaN
        for a blank quantity. If `extra_columns` is not empty, their index is the file's row numbers.

    Raises:
        InputError: If the layout is ambiguous, or a cell is invalid.
    """
    options = table.options
    if options.quantity in (1, "1", ["1"], ("1",)) and _UNIT_COLUMN not in table.body:
        table.body = table.body.assign(**{_UNIT_COLUMN: 1})
        table.notes.append("each row is one unit")
    item_columns = table.resolve_columns(options.item)
    date_columns = table.resolve_columns(options.date)
    quantity_columns = table.resolve_columns(options.quantity)
    type_columns = row_types.find_type_columns(table)
    assigned_columns = {*item_columns, *date_columns, *extra_columns, *type_columns}
    candidates = [column for column in table.body if column not in assigned_columns]
    if options.layout in (None, "rows"):
        periods = select_period_headings(table, candidates, item_columns, date_columns, quantity_columns)
        if periods is not None:
            period_columns = set(periods.columns)
            other_columns = [column for column in [*date_columns, *candidates] if column not in period_columns]
            result = read_item_rows(table, item_columns, periods, other_columns)
            if extra_columns:
                table.raise_error(f"has a row for each item, so {extra_columns[0]!r} has no value for each period")
            return result

    candidates = [column for column in candidates if column not in quantity_columns]
    date_columns = date_columns or roles.find_date_columns(table, candidates)
    times = None
    if date_columns:
        drop_subtotal_rows(table, date_columns[0])
        times = roles.parse_date_columns(table, date_columns)
    candidates = [column for column in candidates if column not in date_columns]
    item_columns, quantity_columns = select_item_and_quantity_columns(
        table, times, candidates, item_columns, quantity_columns
    )
    table.record_used_columns([*item_columns, *date_columns, *quantity_columns, *extra_columns])

    records = _read_period_rows(table, times, item_columns, date_columns, quantity_columns, extra_columns)
    date_source = f"dates from {format_names(date_columns)}" if date_columns else "no dates"
    if not item_columns:
        return records, f"a column for each item, {date_source}"
    item_source = f"items from {format_names(item_columns)}"
    return records, f"{item_source}, {date_source}, quantities from {format_names(quantity_columns)}"


def _read_period_rows(
    table: InputTable,
    times: pd.Series | None,
    item_columns: list[str],
    date_columns: list[str],
    quantity_columns: list[str],
    extra_columns: list[str],
) -> pd.DataFrame:
    """Return the records of a table with one period in each row, after validating the rows' types and dates."""
    quantities = signs.parse_signed_quantities(table, quantity_columns)
    item_names = (
        table.build_item_names(item_columns) if item_columns else pd.Series(quantity_columns[0], quantities.index)
    )
    label_columns = list(table.body.columns.difference([*item_columns, *quantity_columns, *extra_columns], sort=False))
    type_candidates = [name for name in [*label_columns, *item_columns] if name not in date_columns]
    row_types.validate_row_types(table, type_candidates, item_columns, quantities)
    if times is None and not item_columns:
        quantities = _drop_last_row_if_total(table, quantities, label_columns)
        item_names = item_names[quantities.index]
    times = order_row_periods(table, times, item_names, label_columns)
    if date_columns:
        has_quantity = quantities.notna().any(axis=1)
        validate_dates(table, times[has_quantity], item_names[has_quantity], date_columns)

    if len(quantity_columns) == 1:
        return pd.DataFrame({"item": item_names, "period": times, "quantity": quantities[quantity_columns[0]]})
    records = build_records(quantities.to_numpy().T, quantity_columns, times)
    return records.set_axis(np.tile(quantities.index, len(quantity_columns)))


def _drop_last_row_if_total(table: InputTable, quantities: pd.DataFrame, label_columns: list[str]) -> pd.DataFrame:
    """Drop an undated table's last row if it sums the others and follows month or weekday names."""
    last_row = quantities.iloc[-1]
    if len(quantities) < 3 or not (last_row.any() and np.allclose(last_row, quantities.iloc[:-1].sum(), rtol=1e-9)):
        return quantities
    labels = table.body[label_columns].iloc[-2:].map(dates.is_calendar_name).astype(bool)
    if (labels.iloc[0] & ~labels.iloc[1]).any():
        table.notes.append("1 total row skipped")
        return quantities.iloc[:-1]
    if len(quantities) > 3 and quantities.shape[1] > 1:
        table.raise_error("is the sum of the rows above; delete it, or label it Total", quantities.index[-1])
    return quantities
