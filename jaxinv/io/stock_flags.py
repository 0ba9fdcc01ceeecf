"""Read the `in_stock` flags of a history, from a column or from a second file."""

import dataclasses
import re

import numpy as np
import pandas as pd

from jaxinv.io.calendar import Calendar
from jaxinv.io.file_formats import read_table
from jaxinv.io.layout import extract_records
from jaxinv.io.messages import format_period
from jaxinv.io.numbers import BOOLEAN_TOKENS
from jaxinv.io.options import Sign
from jaxinv.io.row_filter import filter_rows
from jaxinv.io.table import InputTable, Source

_IN_STOCK_HEADING = re.compile(r"(is|was)?[\W_]*in[\W_]*stock\??", re.IGNORECASE)


def parse_stock_flags(cells: pd.Series) -> pd.Series:
    """Return 1 for a true or blank cell, 0 for a false one, and NaN for any other."""
    codes, unique_cells = pd.factorize(cells)
    flags = [BOOLEAN_TOKENS.get(str(cell).casefold() or "1", np.nan) for cell in unique_cells]
    return pd.Series(np.array([*flags, 1.0])[codes], cells.index)


def find_flag_columns(table: InputTable, in_stock: Source | None) -> list[str]:
    """Return the column that `in_stock` names or, if it is None, the one with such a heading. The list may be empty."""
    if isinstance(in_stock, str) and in_stock.strip().casefold() in map(str.casefold, table.body):
        return table.resolve_columns(in_stock)
    columns = _match_flag_heading(table) if in_stock is None else []
    is_stock_count = bool(columns) and parse_stock_flags(table.body[columns[0]]).isna().mean() > 0.1
    return [] if is_stock_count else columns


def read_flag_file(source: Source, sales_table: InputTable, history: pd.DataFrame, calendar: Calendar) -> np.ndarray:
    """Read the flags from a second file with the same layout as the sales.

    Args:
        source: The file of flags.
        sales_table: The table of sales, whose options apply to `source` too.
        history: The aggregated sales, with period numbers in the column `period`.
        calendar: The calendar of those period numbers.

    Returns:
        1 or 0 for each row of `history`, or NaN if the file has no value for it.
    """
    options = dataclasses.replace(sales_table.options, context=None, where=(), sign=Sign(1), stray_dates="keep")
    table = read_table(source, options)
    headings = {heading.casefold() for heading in table.body}
    filter_rows(table, [entry for entry in sales_table.options.where if entry.column.casefold() in headings])
    table.options = dataclasses.replace(table.options, quantity=_match_flag_heading(table) or None)
    _convert_boolean_columns(table)
    records, _ = extract_records(table, [])
    is_invalid = ~records["quantity"].isin([0, 1, np.nan])
    if is_invalid.any():
        item, time, value = records[is_invalid].iloc[0]
        table.raise_error(f"{value:g}, for {item!r} in {format_period(time)}, is neither true (1) nor false (0)")
    if (calendar.unit == "period") == pd.api.types.is_datetime64_dtype(records["period"]):
        table.raise_error(f"must label its periods in the same way as {sales_table.name}")
    if records["item"].nunique() == history["item"].nunique() == 1:
        records["item"] = history["item"].iloc[0]
    group_keys = [records["item"].astype(str), calendar.compute_period_numbers(records["period"])]
    period_flags = records["quantity"].groupby(group_keys).min()
    flags = period_flags.reindex(pd.MultiIndex.from_frame(history[["item", "period"]])).to_numpy()
    if np.isnan(flags).all():
        first_item = records["item"].iloc[0]
        table.raise_error(f"has none of the items and periods of {sales_table.name}; its first item is {first_item!r}")
    return flags


def _match_flag_heading(table: InputTable) -> list[str]:
    return list(filter(_IN_STOCK_HEADING.fullmatch, table.body))[:1]


def _convert_boolean_columns(table: InputTable) -> None:
    """Convert the columns that contain only boolean tokens and blanks to 1, 0 and blanks."""
    body = table.body
    flag_by_cell = {
        cell: int(BOOLEAN_TOKENS[str(cell).casefold()])
        for cell in pd.unique(body.to_numpy().ravel())
        if str(cell).casefold() in BOOLEAN_TOKENS
    }
    columns = body.columns[body.isin([*flag_by_cell, ""]).all()]
    codes, unique_cells = pd.factorize(body[columns].to_numpy(object).ravel())
    flags = np.array([flag_by_cell.get(cell, cell) for cell in unique_cells], object)[codes]
    cells = body.to_numpy(object, copy=True)
    cells[:, body.columns.get_indexer(columns)] = flags.reshape(len(body), len(columns))
    table.body = pd.DataFrame(cells, body.index, body.columns, dtype=object)
