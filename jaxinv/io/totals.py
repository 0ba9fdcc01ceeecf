"""Detect and drop subtotal rows, and items that are sums of other items."""

import re

import numpy as np
import pandas as pd

from jaxinv.io import numbers, roles
from jaxinv.io.messages import format_names, format_option, format_repeated_option, pluralize_noun
from jaxinv.io.table import MAX_CELLS, InputTable

TOTAL_LABEL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|soma)( general| geral| général)?:?", re.IGNORECASE
)
_TOTAL_WORD = re.compile(rf"\b({TOTAL_LABEL.pattern})\b", re.IGNORECASE)


def drop_subtotal_rows(table: InputTable, date_column: str) -> None:
    """Remove the rows of `table.body` that have no date, and either a word for "total" or the sums of other rows.

    Raises:
        InputError: If any other row has no date, or no row remains.
    """
    cells = table.body[date_column]
    has_dates = roles.is_date_column(table, date_column)
    has_digits = roles.is_majority_match(table, date_column, lambda cell: re.search(r"\d", str(cell)))
    non_dates = [
        cell
        for cell in cells.unique()
        if cell == "" or _TOTAL_WORD.search(str(cell)) or (has_digits and not re.search(r"\d", str(cell)))
    ]
    if not non_dates:
        return
    is_undated = cells.isin(non_dates)
    is_total = table.body[is_undated].apply(lambda row: bool(_TOTAL_WORD.search(" ".join(map(str, row)))), axis=1)
    if not is_total.all() and (is_total | _match_sums(table, is_undated, date_column)).all():
        is_total[:] = True
    for row in is_total.index[~is_total]:
        if cells[row] in numbers.SPREADSHEET_ERRORS:
            table.raise_error(numbers.describe_spreadsheet_error(cells[row], date_column), row)
        if has_dates or (cells[row] == "" and not table.options.has_positional_periods):
            option = format_repeated_option("where", [f"{date_column}!={cells[row]}"])
            advice = f"correct it, or exclude such rows with {option}"
            table.raise_error(f"{cells[row]!r} in column {date_column!r} is not a date; {advice}", row)
    if total_count := int(is_total.sum()):
        table.body = table.body.drop(is_total.index[is_total])
        table.notes.append(f"{total_count:,} subtotal {pluralize_noun('row', total_count)} skipped")
    if table.body.empty:
        table.raise_error("contains no rows of data")


def _match_sums(table: InputTable, is_undated: pd.Series, date_column: str) -> pd.Series:
    """Return whether each undated row sums, in some column, the dated rows just above, all, or those with its label."""
    body = table.body.drop(columns=date_column)
    groupings = [is_undated[::-1].cumsum()[::-1], pd.Series(0, body.index), *(body[name] for name in body)]
    is_sum = pd.Series(False, body.index)
    for column in [name for name in body if roles.is_numeric_column(table, name)]:
        try:
            values = numbers.parse_numbers(body[[column]], table.options.decimal, table.is_comma_separated, ".")[column]
        except numbers.CellError:
            continue
        for keys in groupings:
            if keys.name != column:
                sums = values.mask(is_undated).groupby(keys).transform("sum")
                is_sum |= np.isclose(values, sums, rtol=1e-9) & (values != 0)
    return is_sum[is_undated]


def drop_total_items(table: InputTable, records: pd.DataFrame) -> pd.DataFrame:
    """Return `records` without the items that are sums of adjacent items, unless the option `totals` is "keep"."""
    item_indices, item_names = pd.factorize(records["item"])
    time_indices, times = pd.factorize(records["period"])
    cell_count = len(item_names) * len(times)
    if table.options.totals == "keep" or not len(item_names) < cell_count <= MAX_CELLS:
        return records
    values = np.bincount(item_indices * len(times) + time_indices, records["quantity"].fillna(0), cell_count)
    has_total_label = np.array([bool(_TOTAL_WORD.search(str(name))) for name in item_names])
    values = values.reshape(len(item_names), -1)
    is_total = _find_sum_rows(values, has_total_label)
    is_total[~is_total] = _find_grand_total(table, values[~is_total], item_names[~is_total])
    if is_total.any():
        advice = f"if they are items, add {format_option('totals', 'keep')}"
        table.notes.append(f"excluded as sums of other items: {format_names(list(item_names[is_total]))}; {advice}")
    return records[~is_total[item_indices]]


def _find_grand_total(table: InputTable, values: np.ndarray, item_names: pd.Index) -> np.ndarray:
    """Return a mask of the last or first row, if it sums all others in too few digits to rule out coincidence.

    Raises:
        InputError: If there is such a row, and the option `totals` is not given.
    """
    for row in (len(values) - 1, 0):
        if values.any(1).sum() < 3 or not np.allclose(2 * values[row], values.sum(0), rtol=1e-9):
            continue
        if table.options.totals == "skip":
            return np.arange(len(values)) == row
        if np.ptp(values[row]):
            advice = f"add {format_option('totals', 'skip')} if it is their total, or {format_option('totals', 'keep')}"
            table.raise_error(f"{item_names[row]!r} equals the sum of the other items; {advice} if it is an item")
    return np.zeros(len(values), bool)


def _find_sum_rows(values: np.ndarray, has_total_label: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that equal the sum of the rows directly above or directly below.

    A row with a total label may be rounded, and may sum a single row. Any other row must have enough significant
    digits that a match by chance is improbable.
    """
    row_count, column_count = values.shape
    has_enough_digits = (np.log2(1 + abs(values)).sum(1) >= 8 + 2 * np.log2(row_count)) & ((values != 0).sum(1) >= 3)
    # A random projection reduces each row to a scalar, so a binary search of prefix sums finds the candidate range.
    projections = values @ np.random.default_rng(0).uniform(1, 2, column_count)
    is_sum = np.zeros(row_count, bool)
    for scan_order in (np.arange(row_count), np.arange(row_count)[::-1]):
        kept_rows: list[int] = []
        prefix_sums = np.zeros(row_count + 1)  # of the projections of kept_rows
        for row in scan_order[~is_sum[scan_order]]:
            end = len(kept_rows)
            tolerance = 1e-3 if has_total_label[row] else 1e-7
            if end and projections[row] > 0 and (has_total_label[row] or has_enough_digits[row]):
                target = prefix_sums[end] - (1 - tolerance) * projections[row]
                start = max(0, int(prefix_sums[:end].searchsorted(target)) - 1)
                if abs(prefix_sums[end] - prefix_sums[start] - projections[row]) <= tolerance * projections[row]:
                    summands = values[kept_rows[start:]]
                    is_match = np.allclose(summands.sum(0), values[row], 10 * tolerance)
                    is_sum[row] = is_match and (has_total_label[row] or np.linalg.matrix_rank(summands) > 1)
            if not is_sum[row]:
                prefix_sums[end + 1] = prefix_sums[end] + projections[row]
                kept_rows.append(row)
    return is_sum
