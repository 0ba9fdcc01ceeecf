"""Find sequences of headings that label periods, such as Jan-24, Feb-24 or W1, W2."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jaxinv.io import dates, roles

PERIODS_PER_YEAR = (12, 52, 53)  # the month and week numbers after which a count may wrap to 1
_PLURAL_ENDING = re.compile(r"(?<=\w{3})(e?[sn]|e)\b")  # "1 week ago" and "2 weeks ago" are one sequence
_WORDS_BY_PREFIX = {"w": roles.WEEK_WORDS | {"w"}, "q": roles.QUARTER_WORDS | {"q"}, "": roles.MONTH_WORDS | {"m"}}


class PeriodHeadings(NamedTuple):
    """A sequence of columns whose headings may label periods.

    Attributes:
        columns: The headings.
        is_dated: Whether the headings parse as periods on their own.
        is_unambiguous: Whether the headings cannot be anything but periods.
        year_suffixes: What each heading appends to a year to form a date, if it is a month, week or quarter.
        period_numbers: The period number of each heading, if the headings are numbered.
    """

    columns: list[str]
    is_dated: bool = False
    is_unambiguous: bool = False
    year_suffixes: list[str] | None = None
    period_numbers: list[int] | None = None

    @property
    def has_period_labels(self) -> bool:
        """Whether the headings denote periods even in a table with no column of item names."""
        return bool(
            self.is_unambiguous
            or self.is_dated
            or self.year_suffixes
            or roles.has_keyword(self.columns[0], roles.PERIOD_WORDS | {"d"})
        )


class _NumberedHeading(NamedTuple):
    heading: str
    number: int  # as written in the heading
    period: int  # counted from 1, without wrapping at the end of a year


def find_period_headings(columns: list[str]) -> list[PeriodHeadings]:
    """Return the candidate sequences in `columns`. A column that interrupts one, such as a total, is excluded."""
    date_headings = [column for column in columns if dates.is_date(column)]
    if len(date_headings) >= 2:
        non_quarters = [column for column in date_headings if not re.search(r"q[1-4]", column, re.IGNORECASE)]
        selected = non_quarters if len(non_quarters) >= 2 else date_headings
        return [PeriodHeadings(selected, is_dated=True, is_unambiguous=True)]
    months = [column for column in columns if dates.is_month_name(column)]
    sequences = [PeriodHeadings(months, is_unambiguous=True, year_suffixes=months)] if len(months) > 2 else []
    groups_by_affixes = defaultdict(list)
    for column in columns:
        if match := re.fullmatch(r"(\D*)(\d{1,8})(\D*)", column):
            affixes = tuple(_PLURAL_ENDING.sub("", match[index]) for index in (1, 3))
            groups_by_affixes[affixes].append((column, int(match[2])))
    for affixes, group in groups_by_affixes.items():
        names = [name for name, _ in group]
        if not any(affixes) and dates.is_period_sequence(names):
            has_month_numbers = names == [*map(str, range(1, 13))]
            sequences.append(PeriodHeadings(names, is_dated=True, year_suffixes=names if has_month_numbers else None))
            continue
        longest = _find_longest_sequence(group)
        if len(longest) > 2:
            stem = longest[0].heading
            prefix = next((key for key, words in _WORDS_BY_PREFIX.items() if roles.has_keyword(stem, words)), None)
            sequences.append(
                PeriodHeadings(
                    [entry.heading for entry in longest],
                    year_suffixes=None if prefix is None else [f"{prefix}{entry.number}" for entry in longest],
                    period_numbers=[entry.period for entry in longest],
                )
            )
    return sequences


def compute_year_offsets(year_suffixes: list[str]) -> np.ndarray:
    """Return the count of year boundaries before each month or week, as in a fiscal year that starts in April."""
    numbers = [dates.parse_month_name(suffix) or int(re.sub(r"\D", "", suffix)) for suffix in year_suffixes]
    if np.median(np.diff(numbers)) > 0:
        return np.cumsum(np.diff(numbers, prepend=0) < 0)
    return np.zeros(len(numbers), int)


def _find_longest_sequence(group: list[tuple[str, int]]) -> list[_NumberedHeading]:
    """Return the longest sequence among (heading, number) pairs. It may descend, skip a few numbers, or wrap to 1."""
    if 2 * (np.diff([number for _, number in group]) == -1).sum() > len(group):
        group = group[::-1]
    max_step = max(1, len(group) // 3)
    sequences: list[list[_NumberedHeading]] = []
    for heading, number in group:
        for sequence in sequences[-2:]:
            previous = sequence[-1]
            step = 1 if number == 1 and previous.number in PERIODS_PER_YEAR else number - previous.number
            if 0 < step <= max_step:
                sequence.append(_NumberedHeading(heading, number, previous.period + step))
                break
        else:
            sequences.append([_NumberedHeading(heading, number, 1)])
    longest = max(sequences, key=len)
    return longest if len(longest) >= 2 / 3 * max(len(group), longest[-1].period) else []
