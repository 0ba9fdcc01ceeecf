"""A table of raw cells, with the file name and row numbers that error messages need."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

import pandas as pd

from jaxinv.errors import InputError, format_suggestions
from jaxinv.io import dates, numbers
from jaxinv.io.messages import format_names, format_option, format_repeated_option
from jaxinv.io.options import ColumnNames, ReadOptions

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series
MAX_CELLS = 5 * 10**7


@dataclass
class InputTable:
    """The data rows of an input file.

    Attributes:
        name: The name of the source in messages.
        body: Stripped text, or numbers if the format is typed. The index is the file's row numbers.
        options: The user's options.
        defaults: The `decimal`, `date_order` and `encoding` that apply only where the source is ambiguous.
        is_comma_separated: Whether the source is a text file with a comma as its delimiter.
        notes: What was skipped or assumed, for the description of the result.
        duplicate_headings: The headings that occur more than once.
        header_rows: The count of rows above the data, if the header may have several rows and was inferred.
    """

    name: str
    body: pd.DataFrame
    options: ReadOptions
    defaults: ReadOptions = field(default_factory=ReadOptions)
    is_comma_separated: bool = False
    notes: list[str] = field(default_factory=list)
    duplicate_headings: set[str] = field(default_factory=set)
    header_rows: int | None = None

    def raise_error(self, message: str, row: Hashable = None) -> NoReturn:
        """Raise an `InputError` that is prefixed with the source's name and, if given, the row."""
        location = self.name if row is None else f"{self.name}, row {row}"
        raise InputError(f"{location}: {message}")

    def reject_rows(self, is_invalid: pd.Series, message: str) -> None:
        """Raise an `InputError` for the first row at which `is_invalid` is true, if any."""
        if is_invalid.any():
            self.raise_error(message, is_invalid.idxmax())

    def resolve_columns(self, names: ColumnNames) -> list[str]:
        """Return the columns that an option names, matched case-insensitively."""
        columns_by_key = {column.casefold(): column for column in self.body}
        requested_names = [str(names)] if isinstance(names, str | int) else [str(name) for name in names or ()]
        for name in requested_names:
            if name.strip().casefold() not in columns_by_key:
                self.raise_error(f"there is no column {name!r}; {format_suggestions(name, self.body)}")
        return [name if name in self.body else columns_by_key[name.strip().casefold()] for name in requested_names]

    def validate_unique_headings(self, columns: list[str]) -> None:
        """Reject a duplicate heading among `columns`. Duplicates among unused columns are allowed."""
        for name in self.duplicate_headings.intersection(columns):
            advice = f"; if the header has several rows, add {format_option('header_rows', str(self.header_rows))}"
            self.raise_error(f"the heading {name!r} is duplicated{advice if self.header_rows else ''}")

    def validate_cell_count(self, cell_count: int) -> None:
        """Reject a `cell_count` above `MAX_CELLS`."""
        if cell_count > MAX_CELLS:
            self.raise_error(f"has {cell_count:,} cells, and the limit is {MAX_CELLS:,}")

    def record_used_columns(self, columns: list[str]) -> None:
        """Validate that `columns` have unique headings, and add a note that lists all other columns."""
        self.validate_unique_headings(columns)
        unused_columns = list(self.body.columns.difference(columns, sort=False))
        if unused_columns:
            self.notes.append(f"not used: {format_names(unused_columns)}")

    def parse_numbers(self, columns: list[str]) -> pd.DataFrame:
        """Parse `columns` as floats, with NaN for blanks."""
        self.validate_unique_headings(columns)
        try:
            return numbers.parse_numbers(
                self.body[columns], self.options.decimal, self.is_comma_separated, self.defaults.decimal
            )
        except numbers.CellError as error:
            self.raise_error(error.message, error.row)

    def parse_periods(self, cells: pd.Series, is_weekly: bool = False) -> pd.Series:
        """Parse `cells` as dates or period numbers, with this table's options."""
        is_weekly = is_weekly or self.options.period == "week"
        try:
            return dates.parse_periods(cells, self.options.date_order, is_weekly, self.defaults.date_order)
        except numbers.CellError as error:
            self.raise_error(error.message, error.row)

    def build_item_names(self, columns: list[str]) -> pd.Series:
        """Return each row's item name: its cells in `columns`, joined by " / "."""
        invalid_cells = ["", *numbers.SPREADSHEET_ERRORS]
        for row in self.body.index[self.body[columns].isin(invalid_cells).all(axis=1)]:
            if cell := self.body.loc[row, columns[0]]:
                self.raise_error(numbers.describe_spreadsheet_error(cell, columns[0]), row)
            advice = f"fill it in, or exclude such rows with {format_repeated_option('where', [f'{columns[0]}!='])}"
            self.raise_error(f"the item name in {format_names(columns)} is blank; {advice}", row)
        first_part, *other_parts = (self.body[column].astype(str) for column in columns)
        return first_part.str.cat(other_parts, sep=" / ") if other_parts else first_part
