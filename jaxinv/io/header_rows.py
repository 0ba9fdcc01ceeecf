"""Combine a header of several rows into one heading for each column."""

import re

import pandas as pd

from jaxinv.io import dates, numbers, roles
from jaxinv.io.messages import format_option
from jaxinv.io.numbers import Cell
from jaxinv.io.table import InputTable

_SAMPLE_ROWS = 60
_SAMPLE_COLUMNS = 12


def split_header_rows(table: InputTable, cells: pd.DataFrame, last_row: int) -> tuple[pd.Series, pd.DataFrame]:
    """Return the headings that the rows of `cells` up to the row number `last_row` define, and the rows below.

    The headings are years above months; or else the one row that best distinguishes the columns; or else, if that row
    has duplicates, the rows that distinguish them jointly, joined by " / ".

    Raises:
        InputError: If the option `header_rows` is positive and those rows are empty.
    """
    block = cells[cells.index <= last_row].astype(str)
    body = cells[cells.index > last_row]
    if block.empty:
        if table.options.header_rows:
            table.raise_error(f"header_rows={last_row} counts empty rows too, and the first text is below them")
        return pd.Series("", cells.columns), body
    rows = [row for _, row in block.iterrows() if (row.iloc[1:] != "").any()] or [block.iloc[-1]]
    dated_rows = [join_years(years, labels) for index, years in enumerate(rows) for labels in rows[index + 1 :]]
    header = max([*(row for row in dated_rows if row is not None), *rows], key=_score_heading_row)
    has_data = (body.iloc[:_SAMPLE_ROWS] != "").any()
    is_named = has_data & (header != "")
    if header[is_named].duplicated().any():
        header = _join_rows(rows, is_named)
    lowest_labels = block.mask(block == "").ffill().iloc[-1].fillna("")
    return header.mask((header == "") & has_data, lowest_labels), body


def join_years(years: pd.Series, labels: pd.Series) -> pd.Series | None:
    """Return headings such as "2024-Jan" if years, possibly in merged cells, are above months, weeks or quarters."""
    years = years.astype(str)
    labels = labels.astype(str)
    is_year = years.str.fullmatch(dates.YEAR_PATTERN)
    if not is_year.any():
        return None
    period_labels = labels.iloc[is_year.argmax() :]
    if (period_labels.map(dates.is_month_name) | period_labels.str.fullmatch(r"[WwQq]\d\d?")).mean() <= 0.7:
        return None
    return (years.where(is_year).ffill() + "-" + labels).fillna(labels)


def validate_single_row_header(
    table: InputTable, cells: pd.DataFrame, header: pd.Series, body: pd.DataFrame, row_offset: int
) -> None:
    """Reject an inferred header if more rows of headings follow it, and set `table.header_rows`.

    Args:
        table: The table.
        cells: All non-empty rows.
        header: The inferred headings.
        body: The rows of `cells` that were inferred to be data.
        row_offset: What to add to a row's index label to count the rows up to and including it.

    Raises:
        InputError: With the value of the option `header_rows` that includes those rows.
    """
    block_size = len(cells) - len(body)
    text_row_count = _count_text_rows(body.iloc[:_SAMPLE_ROWS, :_SAMPLE_COLUMNS])
    if body.empty or block_size + text_row_count < 2:
        return
    last_row = cells.index[block_size + text_row_count - 1]
    table.header_rows = int(last_row) + row_offset
    has_lower_headings = ((header == "") & (cells.iloc[block_size - 1] != "") & (body.iloc[0] != "")).iloc[1:].any()
    if text_row_count or (has_lower_headings and last_row > (header.name or last_row)):
        advice = f"if the header ends here, add {format_option('header_rows', str(table.header_rows))}"
        table.raise_error(f"is not like the data rows below it; {advice}; otherwise correct the row", last_row)


def _count_text_rows(sample: pd.DataFrame) -> int:
    """Count the leading rows that lack a first cell, or have text or nothing where the last rows have values."""

    def is_value(cell: Cell) -> bool:
        return numbers.is_number(cell) or dates.is_date(cell) or cell in numbers.SPREADSHEET_ERRORS

    if sample.empty:
        return 0
    lacks_label = (sample.iloc[:, 0] == "") & ((sample.iloc[len(sample) // 2 :, 0] != "").mean() > 0.5)
    if not lacks_label.iloc[0] and (sample.iloc[0].map(is_value) | sample.iloc[0].map(numbers.is_blank)).all():
        return 0
    has_value = sample.map(is_value).astype(bool)
    has_text = ~has_value & ~sample.map(numbers.is_blank).astype(bool)
    value_rows = has_value[has_value.any(axis=1)]
    is_value_column = value_rows.iloc[len(value_rows) // 2 :].mean() > 0.5
    has_text = has_text.loc[:, is_value_column].any(axis=1)
    lacks_values = ~has_value.loc[:, is_value_column].any(axis=1)
    is_leading = (has_text | lacks_values | lacks_label).cummin()
    lacks_digits = ~sample[is_leading].map(lambda cell: bool(re.search(r"\d", str(cell)))).any(axis=1)
    is_heading_row = (has_text & lacks_values)[is_leading] | (lacks_label[is_leading] & lacks_digits)
    return int(is_leading.sum()) if is_heading_row.any() else 0


def _score_heading_row(row: pd.Series) -> tuple[int, int, int]:
    """Rank a row by its distinct headings, then by those that name a date or an item, then by the non-numeric ones."""
    headings = set(row.iloc[1:]) - {""}
    role_words = roles.PERIOD_WORDS | roles.ITEM_WORDS
    has_corner = row.iloc[0] == "" or roles.has_keyword(row.iloc[0], role_words)
    role_count = sum(dates.is_date(heading) or roles.has_keyword(heading, role_words) for heading in headings)
    return len(headings), role_count + has_corner, sum(not numbers.is_number(heading) for heading in headings)


def _join_rows(rows: list[pd.Series], is_named: pd.Series) -> pd.Series:
    """Join the rows, from the top, that distinguish more of the columns. A blank continues a merged cell."""
    header = pd.Series("", is_named.index)
    for row in rows:
        joined = (header + " / " + row.mask(row == "").ffill().fillna("")).str.strip(" /")
        if joined[is_named].iloc[1:].nunique() > header[is_named].iloc[1:].nunique():
            header = joined
    return header.where(is_named, "")
