"""Locate the header and the data rows in a grid of cells, and drop titles, totals, footers and empty rows."""

import decimal
import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxinv.io import dates, header_rows, numbers
from jaxinv.io.messages import pluralize_noun
from jaxinv.io.numbers import Cell
from jaxinv.io.table import InputTable
from jaxinv.io.totals import TOTAL_LABEL

_HEADER_SEARCH_ROWS = 1000


def extract_body(table: InputTable, is_item_name: Callable[[str], bool]) -> None:
    """Replace `table.body`, a grid of raw cells, by its data rows with the headings as column names.

    Args:
        table: The table to modify. A typed source has its column names in row 0; a file's rows start at 1.
        is_item_name: A trailing row whose first cell satisfies this predicate is data, and not a footer.
    """
    table.validate_cell_count(table.body.size)
    is_header_first = 0 in table.body.index[:1]
    cells = _normalize_cells(table.body)
    if len(cells) < 2:
        table.raise_error("contains no rows of data")

    if table.options.header_rows is None:
        header, body = _split_header(cells, is_header_first)
        body = body.iloc[_count_metadata_rows(body) :]
        header_rows.validate_single_row_header(table, cells, header, body, int(is_header_first))
    else:
        header, body = header_rows.split_header_rows(table, cells, table.options.header_rows - is_header_first)
    body = body[(body != header).any(axis=1)]  # paginated exports repeat the header
    body = _drop_footer_rows(_drop_total_rows(body), is_item_name)
    has_heading = header != ""
    skipped_count = len(cells) - len(body) - int(has_heading.any())
    if skipped_count:
        table.notes.append(f"{skipped_count:,} title, total or footer {pluralize_noun('row', skipped_count)} skipped")
    if not len(body):
        table.raise_error("contains no rows of data")

    is_filled = body != ""
    is_overflow_column = ~has_heading & is_filled.any() & (is_filled.mean() < 0.5)
    if has_heading.any() and is_overflow_column.iloc[1:].any():
        table.reject_rows(
            is_filled.loc[:, is_overflow_column].any(axis=1),
            "has more cells than the header; check for an unquoted delimiter inside a value",
        )
    is_used = is_filled.any().to_numpy() | has_heading.to_numpy()
    headings = pd.Series([str(heading) or f"column {number}" for number, heading in enumerate(header[is_used], 1)])
    table.duplicate_headings = set(headings[headings.duplicated()])
    occurrence = headings.groupby(headings).cumcount() + 1
    unique_headings = headings.mask(occurrence > 1, headings + " (" + occurrence.astype(str) + ", again)")
    table.body = body.loc[:, is_used].set_axis(list(unique_headings), axis=1)


def _normalize_cell(cell: object) -> Cell:
    cell = cell.start_time if isinstance(cell, pd.Period) else cell
    if isinstance(cell, int | float | np.number | decimal.Decimal):
        return int(cell) if float(cell).is_integer() else float(cell)
    text = unicodedata.normalize("NFC", str(cell)).replace("\ufeff", "").replace("\u200b", "").replace("\x1a", "")
    return " ".join(text.split())


def _normalize_cells(raw_cells: pd.DataFrame) -> pd.DataFrame:
    """Normalize each cell, replace missing values by "", and drop empty rows and columns."""
    codes, unique_cells = pd.factorize(raw_cells.to_numpy(object).ravel())
    values = np.array([*map(_normalize_cell, unique_cells), ""], object)[codes].reshape(raw_cells.shape)
    is_filled = values != ""
    return pd.DataFrame(values, raw_cells.index, dtype=object).loc[is_filled.any(1), is_filled.any(0)]


def _split_header(cells: pd.DataFrame, is_header_first: bool) -> tuple[pd.Series, pd.DataFrame]:
    """Return the header, which is blank if the file has none, and the rows below it."""
    header_index = 0 if is_header_first else _find_header_index(cells)
    for year_index in (header_index - 1, header_index):
        if 0 <= year_index < len(cells) - 1:
            header = header_rows.join_years(cells.iloc[year_index], cells.iloc[year_index + 1])
            if header is not None:
                return header, cells.iloc[year_index + 2 :]
    header = cells.iloc[header_index]
    body = cells.iloc[header_index + 1 :]
    if not is_header_first and _is_data_row(header, body):
        return pd.Series("", header.index), cells.iloc[header_index:]
    return header, body


def _find_header_index(cells: pd.DataFrame) -> int:
    """Return the index of the first row of typical width; its first cell may be blank. Title rows are narrower."""
    is_filled = (cells.iloc[:_HEADER_SEARCH_ROWS] != "").to_numpy()
    widths = is_filled.sum(1)
    typical_width = np.quantile(widths, 0.75, method="lower")
    if typical_width == 1:
        first_column = cells.iloc[:_HEADER_SEARCH_ROWS, 0]
        first_number_index = next((index for index, cell in enumerate(first_column) if numbers.is_number(cell)), 1)
        return max(0, first_number_index - 1)
    return int(((widths + ~is_filled[:, 0] >= typical_width) | (widths > max(2, typical_width / 2))).argmax())


def _is_data_row(row: pd.Series, following_rows: pd.DataFrame) -> bool:
    """Return whether `row` is data and not a header: each of its cells has the type of the cell below."""

    def classify_cells(cells: pd.Series) -> list[tuple[bool, bool]]:
        return [(numbers.is_number(cell), dates.is_date(cell)) for cell in cells]

    return (
        len(following_rows) > 0
        and any(map(numbers.is_number, row))
        and classify_cells(row) == classify_cells(following_rows.iloc[0])
        and not dates.is_period_sequence(row.iloc[1:].astype(str).tolist())
        and not {"-1", "-2", "-3"} <= set(row.astype(str))  # periods that count backwards
    )


def _count_metadata_rows(body: pd.DataFrame) -> int:
    """Count the leading rows, such as units or series codes, that have text in a first column of dates."""
    first_cells = body.iloc[:20, 0].tolist()
    row_count = next((index for index, cell in enumerate(first_cells) if re.search(r"\d", str(cell))), 0)
    has_data = any(label == "" and any(map(numbers.is_number, row)) for label, *row in body.iloc[:row_count].to_numpy())
    return row_count if row_count and not has_data and all(map(dates.is_date, first_cells[row_count:][:2])) else 0


def _drop_total_rows(body: pd.DataFrame) -> pd.DataFrame:
    label_cells = body.iloc[:, :3]
    total_labels = [cell for cell in pd.unique(label_cells.to_numpy().ravel()) if TOTAL_LABEL.fullmatch(str(cell))]
    return body[~label_cells.isin(total_labels).any(axis=1)]


def _drop_footer_rows(body: pd.DataFrame, is_item_name: Callable[[str], bool]) -> pd.DataFrame:
    row_count = len(body)
    while row_count and _is_footer_row(body.iloc[row_count - 1], is_item_name):
        row_count -= 1
    return body.iloc[:row_count]


def _is_footer_row(row: pd.Series, is_item_name: Callable[[str], bool]) -> bool:
    cells = [cell for cell in row if cell != ""]
    return (
        (len(cells) == 1 or 2 * len(cells) < len(row))
        and not any(numbers.is_number(cell) or numbers.is_blank(cell) for cell in cells)
        and not dates.is_date(cells[0])
        and not is_item_name(str(cells[0]))
    )
