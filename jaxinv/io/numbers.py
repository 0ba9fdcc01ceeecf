"""Parse numbers with either decimal mark. All cells that are parsed together use the same mark."""

import re
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxinv.io.messages import format_option

Cell: TypeAlias = str | int | float

MAX_MAGNITUDE = 1e13
UNCACHED_FORMULA = "#FORMULA!"  # replaces a workbook's formula that has no stored value
BOOLEAN_TOKENS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sim"), 1.0),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "falsch", "nein", "faux", "non", "falso", "não"), 0.0),
}
SPREADSHEET_ERRORS = {UNCACHED_FORMULA, "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
_BLANK_TOKENS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_ZERO_DASHES = ("-", "\u2013", "\u2014")  # accounting notation for 0
_THOUSANDS_SEPARATORS = {".": "[, '\u2019]", ",": "[. '\u2019]"}  # by decimal mark
_NUMBER_PATTERNS = {
    mark: re.compile(rf"[+-]?(([1-9]\d?\d?({group}\d\d\d?)*{group}\d{{3}}|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?")
    for mark, group in _THOUSANDS_SEPARATORS.items()
}


class CellError(ValueError):
    """A cell is invalid or ambiguous.

    Attributes:
        message: The description of the error, without the file name.
        row: The index label of the cell's row.
    """

    def __init__(self, message: str, row: Hashable) -> None:
        super().__init__(message)
        self.message = message
        self.row = row


def is_blank(cell: Cell) -> bool:
    """Return whether a cell is empty or a missing-value token such as "NA"."""
    return isinstance(cell, str) and cell.casefold() in _BLANK_TOKENS


def is_number(cell: Cell) -> bool:
    """Return whether a cell parses as a number with either decimal mark."""
    return not (np.isnan(_parse_number(cell, ".")) and np.isnan(_parse_number(cell, ",")))


def describe_spreadsheet_error(cell: Cell, column: Hashable) -> str:
    """Return the message for a cell that is in `SPREADSHEET_ERRORS`."""
    if cell == UNCACHED_FORMULA:
        return f"the formula in column {column!r} has no stored value; open the workbook in a spreadsheet and save it"
    return f"{cell!r} in column {column!r} is a spreadsheet error; correct it, or clear it if the value is unknown"


def infer_decimal_mark(cells: pd.DataFrame) -> str | None:
    """Return the decimal mark that some of the cells require, unless others require the other mark."""
    marks = {
        mark
        for cell in pd.unique(cells.to_numpy().ravel())
        for mark, other_mark in ((".", ","), (",", "."))
        if np.isnan(_parse_number(cell, other_mark)) and not np.isnan(_parse_number(cell, mark))
    }
    return marks.pop() if len(marks) == 1 else None


def parse_numbers(
    cells: pd.DataFrame, decimal: str | None, is_comma_separated: bool, default_decimal: str | None = None
) -> pd.DataFrame:
    """Parse cells as floats, with NaN for blanks.

    Args:
        cells: The cells to parse.
        decimal: The decimal mark, or None to infer it.
        is_comma_separated: Whether the file's delimiter is a comma, in which case "1.234" is not ambiguous.
        default_decimal: The decimal mark to use if the cells are ambiguous.

    Raises:
        CellError: If a cell is neither a number nor blank, or its value depends on an unspecified decimal mark.
    """
    codes, unique_cells = pd.factorize(cells.to_numpy().ravel())
    blank_mask = np.array(list(map(is_blank, unique_cells)))
    values_by_mark = {mark: np.array([_parse_number(cell, mark) for cell in unique_cells]) for mark in decimal or ".,"}
    invalid_by_mark = {mark: ~blank_mask & ~(abs(values) <= MAX_MAGNITUDE) for mark, values in values_by_mark.items()}
    best_mark = min(invalid_by_mark, key=lambda mark: invalid_by_mark[mark].sum())

    def reject_cells(is_invalid: np.ndarray, message: str) -> None:
        if is_invalid.any():
            row, column = divmod(is_invalid[codes].argmax(), cells.shape[1])
            if cells.iat[row, column] in SPREADSHEET_ERRORS:
                description = describe_spreadsheet_error(cells.iat[row, column], cells.columns[column])
                raise CellError(description, cells.index[row])
            location = f"{cells.iat[row, column]!r} in column {cells.columns[column]!r}"
            raise CellError(f"{location} {message}", cells.index[row])

    reject_cells(
        invalid_by_mark[best_mark],
        f"is not a number (with the decimal mark {best_mark!r}, and below {MAX_MAGNITUDE:g})",
    )
    if not decimal and not invalid_by_mark["."].any() and not invalid_by_mark[","].any():
        has_decimal_point = np.array([is_comma_separated and "," not in str(cell) for cell in unique_cells])
        is_ambiguous = ~blank_mask & (values_by_mark["."] != values_by_mark[","]) & ~has_decimal_point
        if default_decimal and is_ambiguous.any():
            best_mark = default_decimal
        else:
            reject_cells(is_ambiguous, f"has an ambiguous decimal mark; add {format_option('decimal', '. or ,')}")
    return pd.DataFrame(values_by_mark[best_mark][codes].reshape(cells.shape), cells.index, cells.columns)


def _parse_number(cell: Cell, mark: str) -> float:
    """Return the cell's value with the decimal mark `mark`, or NaN if it does not parse."""
    if not isinstance(cell, str):
        return float(cell)
    if cell in _ZERO_DASHES:
        return 0.0
    # Accounting notation writes -3 as "(3)" or "3-".
    text = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", cell.replace("\u2212", "-"))
    if not _NUMBER_PATTERNS[mark].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(mark, "."))
