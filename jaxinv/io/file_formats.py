"""Read delimited text, workbooks, Parquet and DataFrames into an `InputTable`."""

import csv
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from jaxinv.errors import InputError
from jaxinv.files import expand_path
from jaxinv.io.header_detection import extract_body
from jaxinv.io.messages import format_option
from jaxinv.io.options import ReadOptions
from jaxinv.io.row_filter import filter_rows
from jaxinv.io.table import InputTable, Source
from jaxinv.io.workbooks import read_sheet

MAX_BYTES = 2**28
_UNICODE_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")


def read_table(
    source: Source,
    options: ReadOptions,
    is_item_name: Callable[[str], bool] = lambda _: False,
    defaults: ReadOptions | None = None,
) -> InputTable:
    """Read a source's header and data rows, without titles, totals, footers and rows that `where` excludes.

    Args:
        source: A path, a DataFrame or a Series.
        options: The user's options.
        is_item_name: A sparse last row of text is skipped as a footer, unless its first cell satisfies this predicate.
        defaults: The options that apply only where the source is ambiguous.

    Raises:
        InputError: If the source is missing, too large, corrupt or empty.
    """
    table = InputTable("the DataFrame", pd.DataFrame(), options, defaults or ReadOptions())
    if isinstance(source, pd.DataFrame | pd.Series):
        table.body = _convert_to_cells(source)
    else:
        _read_file(expand_path(source), table)
    extract_body(table, is_item_name)
    filter_rows(table, options.where)
    return table


def _read_file(path: Path, table: InputTable) -> None:
    table.name = str(path)
    is_parquet = path.suffix.lower() in _PARQUET_SUFFIXES or (path.is_dir() and any(path.rglob("*.parquet")))
    if not (path.is_file() or (is_parquet and path.is_dir())):
        table.raise_error("is a directory that contains no Parquet files" if path.is_dir() else "no such file")
    byte_count = sum(file.stat().st_size for file in (path, *path.rglob("*")))
    if byte_count > MAX_BYTES:
        table.raise_error(f"has {byte_count:,} bytes, and the limit is {MAX_BYTES:,}")
    try:
        if is_parquet:
            # Arrow parses a relative path with a colon as a URI.
            table.body = _convert_to_cells(pd.read_parquet(path.absolute()))
        elif path.suffix.lower() in _WORKBOOK_SUFFIXES:
            table.body = read_sheet(path, table)
        else:
            table.body = _read_delimited_text(path, table)
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 - each reader raises its own exception types for a corrupt file
        table.raise_error(f"cannot be read: {error}")


def _read_delimited_text(path: Path, table: InputTable) -> pd.DataFrame:
    with get_handle(path, "rb", compression="infer", is_text=False) as handles:
        data = handles.handle.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        table.raise_error(f"decompresses to more than the limit of {MAX_BYTES:,} bytes")
    text = _decode_text(data, table)
    lines = [line for line in text[:200_000].splitlines() if line.strip()][:200]
    # The detection costs Python time for each cell, and a few lines of a wide table are enough.
    sample = "\n".join(lines[: max(20, 20_000 * len(lines) // (sum(map(len, lines)) + 1))])
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|")) if sample else None
    delimiter = (dialect and dialect.delimiter) or "\x1f"
    table.is_comma_separated = delimiter == ","
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quotechar=(dialect and dialect.quotechar) or '"',
        skipinitialspace=True,
    )
    rows_by_line = {reader.line_num: row for row in reader}  # noqa: B035 - line_num advances with each row
    column_count = max(map(len, rows_by_line.values()), default=0)
    table.validate_cell_count(len(rows_by_line) * column_count)
    for row in rows_by_line.values():
        row.extend([""] * (column_count - len(row)))
    return pd.DataFrame(list(rows_by_line.values()), list(rows_by_line), dtype=object)


def _decode_text(data: bytes, table: InputTable) -> str:
    candidates = [*_UNICODE_ENCODINGS, table.defaults.encoding or "cp1252"]
    detect = partial(chardet.detect, include_encodings=candidates, max_bytes=len(data) + 1)
    encoding = table.options.encoding or detect(data)["encoding"] or "utf-8"
    if not data.isascii() and not encoding.casefold().startswith("utf"):
        table.notes.append(f"encoding {encoding}")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        advice = f"name its encoding with {format_option('encoding')}, such as cp1252, cp1251 or shift_jis"
        table.raise_error(f"cannot be decoded as {encoding}; {advice}", data.count(b"\n", 0, error.start) + 1)


def _convert_to_cells(data: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Return the cells with the header in row 0. The index becomes a column unless it is unnamed and integer."""
    frame = data.to_frame(data.name or "quantity") if isinstance(data, pd.Series) else data
    frame = frame.reset_index(drop=frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index))
    return pd.DataFrame(np.vstack([np.fromiter(frame.columns, object), frame.astype(object).to_numpy()]))
