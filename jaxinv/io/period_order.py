"""Determine whether periods without dates are listed oldest or newest first."""

import re
from itertools import takewhile
from typing import NoReturn

import numpy as np
import pandas as pd

from jaxinv.io import dates, roles
from jaxinv.io.headings import PERIODS_PER_YEAR, PeriodHeadings
from jaxinv.io.messages import format_names, format_option
from jaxinv.io.table import InputTable

# "Last year P1, Last year P2" counts forwards within that year.
_RELATIVE_HEADING = re.compile(
    r"(?<![^\W\d_])(ago|lag|back|minus|latest|newest|this|last|current|prior|prev(ious)?|vor\w*|aktuell\w*|hace|cours)"
    r"(?![^\W\d_]|[\W_]*(year|yr|fy))",
    re.IGNORECASE,
)
_SUBTRACTION = re.compile(r"[-\u2013\u2212] ?[1-9]")


def is_relative_heading(heading: str, headings: list[str]) -> bool:
    """Return whether a heading names a period relative to the present, as "Last month" does, or "t" beside "t-1"."""
    return bool(_RELATIVE_HEADING.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))) or f"{heading}-1" in headings


def order_period_headings(table: InputTable, periods: PeriodHeadings, other_columns: list[str]) -> PeriodHeadings:
    """Return `periods` oldest first.

    Args:
        table: The table. Its option `date_order` overrides the headings if it is "file" or "reverse".
        periods: The period columns, in ascending order of their numbers.
        other_columns: The columns without a role. One next to "last -1", such as "latest", is a period too.

    Raises:
        InputError: If headings such as "M-1" or "2 weeks ago" may count backwards, and `date_order` is not given.
    """
    columns = periods.columns
    is_numbered = periods.period_numbers is not None
    is_relative = is_relative_heading(columns[0], []) and (is_numbered or not table.options.quantity)
    may_count_backwards = is_relative or (is_numbered and bool(_SUBTRACTION.search(columns[1])))
    if may_count_backwards and is_numbered:
        columns = [*_find_adjacent_columns(table, columns, other_columns), *columns]
    file_order = sorted(columns, key=table.body.columns.get_loc)
    if table.options.has_positional_periods:
        return PeriodHeadings(file_order[:: -1 if table.options.date_order == "reverse" else 1])
    if may_count_backwards:
        _raise_ambiguous_order(table, f"the periods {format_names(file_order)} may count backwards in time")
    is_reversed = not (is_numbered or periods.is_dated) and has_descending_months(pd.Series(columns))
    return periods._replace(columns=columns[::-1], year_suffixes=columns[::-1]) if is_reversed else periods


def order_row_periods(table: InputTable, times: pd.Series | None, items: pd.Series, labels: list[str]) -> pd.Series:
    """Return each row's date or period number, so that time runs forwards.

    Args:
        table: The table.
        times: The parsed date columns, or None if there are none.
        items: Each row's item.
        labels: The columns other than the items and the quantities.

    Raises:
        InputError: If a column such as "Weeks ago" counts backwards, and `date_order` does not give the direction.
    """
    if times is not None and not pd.api.types.is_integer_dtype(times):
        return times
    is_reversed = table.options.date_order == "reverse"
    if not table.options.has_positional_periods:
        for column in labels:
            texts = [column, str(table.body[column].iloc[len(table.body) // 2])]
            if any(roles.has_keyword(text, {"ago", "lag"}) or re.search(r"[^\W\d] -\d+$", text) for text in texts):
                _raise_ambiguous_order(table, f"the column {column!r} counts backwards in time")
        is_reversed = times is None and any(has_descending_months(table.body[name][:12]) for name in labels)
    if times is None:
        return items.groupby(items).cumcount(ascending=not is_reversed) + 1
    for step in (1, -1):
        if (unwrapped := _unwrap_periods(times.iloc[::step], items.iloc[::step])) is not None:
            return unwrapped.iloc[::step]
    return times


def has_descending_months(cells: pd.Series) -> bool:
    """Return whether the cells are month names, each of which is the month before the previous one."""
    months = [dates.parse_month_name(cell) or 0 for cell in cells.unique()]
    return len(months) > 2 and all(months) and bool((np.diff(months) % 12 == 11).all())


def _raise_ambiguous_order(table: InputTable, cause: str) -> NoReturn:
    advice = (
        f"if the newest period comes first, add {format_option('date_order', 'reverse')}; "
        f"if the oldest does, add {format_option('date_order', 'file')}"
    )
    table.raise_error(f"{cause}; {advice}")


def _find_adjacent_columns(table: InputTable, columns: list[str], other_columns: list[str]) -> list[str]:
    """Return the columns of demand that are where the headings with the omitted numbers 0 and 1 would be, in order."""
    first_number = int(re.sub(r"\D", "", columns[0]))
    if first_number > 2:
        return []
    headings = list(table.body)
    if headings.index(columns[1]) < headings.index(columns[0]):
        headings.reverse()
    other_words = roles.ITEM_WORDS | (roles.NON_DEMAND_WORDS - roles.PERIOD_WORDS - {"n"})

    def is_demand(name: str) -> bool:
        is_free = name in other_columns and name != table.body.columns[0]
        return is_free and roles.is_numeric_column(table, name) and not roles.has_keyword(name, other_words)

    preceding_headings = headings[: headings.index(columns[0])][::-1]
    return list(takewhile(is_demand, preceding_headings[:first_number]))[::-1]


def _unwrap_periods(times: pd.Series, items: pd.Series) -> pd.Series | None:
    """Make ascending week or month numbers continue past the year's end. Return None if they do not ascend."""
    previous_times = times.groupby(items).shift()
    is_wrap = (times == 1) & previous_times.isin(PERIODS_PER_YEAR)
    is_ordered = (is_wrap | previous_times.isna() | (times - previous_times).isin([0, 1])).all()
    return times + previous_times.where(is_wrap, 0).groupby(items).cumsum().astype(int) if is_ordered else None
