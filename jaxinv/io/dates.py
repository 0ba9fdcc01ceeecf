"""Parse dates. A column has one order of day, month and year, and an ambiguous order is an error."""

import datetime
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NoReturn

import numpy as np
import pandas as pd
from babel.dates import get_day_names, get_month_names

from jaxinv.io.messages import format_option
from jaxinv.io.numbers import Cell, CellError

YEAR_PATTERN = r"(19|20)\d\d"
_DATE_ORDERS = ("ymd", "dmy", "mdy")
_LOCALES = ("en", "de", "fr", "es", "pt", "it", "nl", "sv", "da")
_TIME_SUFFIX = re.compile(
    r"(,? |T)\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?(z|utc|gmt|[+-]\d\d:?\d\d)?$", re.IGNORECASE
)
_DATE_SYNTAX = re.compile(r"[^\W_]+([-/., ]+[^\W_]+){0,4}\.?")
_IGNORED_TOKENS = {"st", "nd", "rd", "th", "de", "of", "m"}
_EXCEL_SERIAL_RANGE = range(20_000, 60_000)
_EXCEL_EPOCH = datetime.date(1899, 12, 30)


def is_date(cell: Cell) -> bool:
    """Return whether a cell parses as a date in any order. A plain number is never a date here."""
    if not isinstance(cell, str) or re.fullmatch(r"\d+([.,]\d+)?", cell):
        return False
    return any(_parse_date(cell, order) for order in _DATE_ORDERS)


def parse_month_name(cell: Cell) -> int | None:
    """Return the number (1 to 12) of the month that a cell names, or None."""
    return _get_month_numbers().get(_normalize_name(str(cell)))


def is_month_name(cell: Cell) -> bool:
    """Return whether a cell is the name of a month."""
    return parse_month_name(cell) is not None


def is_calendar_name(cell: Cell) -> bool:
    """Return whether a cell is the name of a month or a weekday."""
    return is_month_name(cell) or _normalize_name(str(cell)) in _get_weekday_names()


def is_compact_date(cell: Cell) -> bool:
    """Return whether a cell has the format YYYYWW, YYYYMM or YYYYMMDD."""
    return bool(re.fullmatch(r"(19[5-9]|20[0-4])\d([0-4]\d|5[0-3]|(0[1-9]|1[0-2])[0-3]\d)", str(cell)))


def is_year_sequence(cells: pd.Series) -> bool:
    """Return whether every cell is a four-digit year."""
    return bool(cells.astype(str).str.fullmatch(YEAR_PATTERN).all())


def is_consecutive_sequence(cells: pd.Series) -> bool:
    """Return whether the cells are three or more consecutive integers, such as row or period numbers."""
    return (
        len(cells) >= 3
        and all(str(cell).isdecimal() and len(str(cell)) < 16 for cell in cells)
        and bool((np.diff(cells.astype(int)) == 1).all())
    )


def is_period_sequence(texts: list[str]) -> bool:
    """Return whether integers label periods: consecutive numbers, or sorted compact or Excel serial dates."""
    has_date_format = all(re.fullmatch(r"(19|20)\d\d[0-5]\d(\d\d)?|[2-5]\d{4}", text) for text in texts)
    is_date_sequence = len(texts) > 2 and has_date_format and sorted(set(texts)) in (texts, texts[::-1])
    has_descending_years = is_year_sequence(pd.Series(texts)) and is_consecutive_sequence(pd.Series(texts[::-1]))
    return is_consecutive_sequence(pd.Series(texts)) or is_date_sequence or has_descending_years


def parse_periods(
    cells: pd.Series, date_order: str | None, is_weekly: bool = False, default_order: str | None = None
) -> pd.Series:
    """Parse cells as dates, or as integers if they only number the periods.

    Args:
        cells: The cells to parse. The series' name appears in error messages.
        date_order: "dmy", "mdy" or "ymd"; "file" or "reverse" to number the labels by first appearance, forwards or
            backwards; or None to infer it.
        is_weekly: Whether 202403 is a week. Otherwise it is a month, unless the other cells are weeks.
        default_order: The order to use if `date_order` is None and the cells are valid in several.

    Raises:
        CellError: If a cell is not a date, has no year, or depends on an unspecified `date_order`.

    Examples:
        >>> parse_periods(pd.Series(["12.01.2024", "13.01.2024"]), None).dt.day.tolist()
        [12, 13]
    """
    codes, unique_cells = pd.factorize(cells)
    if date_order in ("file", "reverse"):
        return pd.Series(codes + 1 if date_order == "file" else len(unique_cells) - codes, cells.index)
    # The fractional part of an Excel serial date is the time of day.
    texts = [re.sub(r"^(\d{5})[.,]\d+$", r"\1", str(cell)) for cell in unique_cells]
    periods = _parse_weeks(texts, is_weekly)
    if periods is None:
        periods = _parse_period_numbers(texts)
    if periods is not None:
        return pd.Series(periods[codes], cells.index)

    def reject_cell(index: int, message: str) -> NoReturn:
        raise CellError(f"{unique_cells[index]!r} in {cells.name} {message}", cells.index[(codes == index).argmax()])

    orders = [date_order] if date_order else _DATE_ORDERS
    candidates = [[_parse_date(text, order) for text in texts] for order in orders]
    if default_order and default_order in orders and None not in candidates[orders.index(default_order)]:
        candidates = [candidates[orders.index(default_order)]]
    best_candidate = min(candidates, key=lambda candidate: candidate.count(None))
    file_order_advice = (
        f"if the periods are in chronological order, add {format_option('date_order', 'file')}; "
        f"if the newest comes first, add {format_option('date_order', 'reverse')}"
    )
    if None in best_candidate:
        detail = " in the format of the other cells" if any(best_candidate) else f"; {file_order_advice}"
        reject_cell(best_candidate.index(None), f"is not a date{detail}")
    dates = [date for date in best_candidate if date is not None]
    for candidate in candidates:
        if None not in candidate and candidate != best_candidate:
            index = next(index for index, date in enumerate(candidate) if date != dates[index])
            advice = f"add {format_option('date_order', 'dmy, mdy or ymd')}"
            reject_cell(index, f"could be {dates[index]} or {candidate[index]}; {advice}")
    # "31-Jan" may be a day without a year. Parsed as January 2031, it is far from the other dates.
    is_sparse = (max(dates) - min(dates)).days > 100 * len(dates)
    if is_sparse and all(re.fullmatch(r"\D+[0-3]?\d|[0-3]?\d\D+", text) for text in texts):
        reject_cell(0, f"has no year, or an incomplete one; {file_order_advice}")
    return pd.Series(np.array(dates, "datetime64[s]")[codes], cells.index)


def _parse_weeks(texts: list[str], is_weekly: bool) -> np.ndarray | None:
    """Return the Monday of each year-week label, or None if the texts are not weeks.

    Calendars differ on which years have a week 53, so a year has one only if it appears in `texts`.
    """
    matches = [re.fullmatch(r"((?:19|20)\d\d)([-/ ]?w?)([0-4]?\d|5[0-3])", text, re.IGNORECASE) for text in texts]
    if not all(match and len(match[0]) > 5 for match in matches):
        return None
    year_texts, separators, week_texts = np.array([match.groups() for match in matches if match]).T
    years = year_texts.astype(int)
    weeks = week_texts.astype(int)
    if not (is_weekly or "w" in separators[0].casefold() or (weeks > 12).mean() > 0.1):
        return None
    years_with_week_53 = np.unique(years[weeks == 53])
    elapsed_weeks = 52 * (years - years.min()) + np.searchsorted(years_with_week_53, years) + weeks - 1
    first_monday = np.datetime64(datetime.date.fromisocalendar(years.min(), 1, 1), "s")
    return first_monday + elapsed_weeks * np.timedelta64(7, "D")


def _parse_period_numbers(texts: list[str]) -> np.ndarray | None:
    """Parse plain period numbers, or consecutive year-month pairs such as 1-11, 1-12, 2-01. Otherwise return None."""
    if all(map(str.isdecimal, texts)):
        is_dated = all(_parse_date(text, "ymd") for text in texts) or all(map(is_compact_date, texts))
        return None if is_dated else np.array([int(text[:15]) for text in texts])
    matches = [re.fullmatch(r"(\d\d?)[-/.](0?[1-9]|1[0-2])", text) for text in texts]
    months = np.array([12 * int(match[1]) + int(match[2]) for match in matches if match])
    if len(months) != len(texts) or np.ptp(months) + 1 != len(texts):
        return None
    return months - months.min() + 1


def _parse_date(text: str, order: str) -> datetime.date | None:
    text = _TIME_SUFFIX.sub("", text).casefold()
    if not _DATE_SYNTAX.fullmatch(text):
        return None
    try:
        return _parse_fixed_format(text) or _parse_date_tokens(_tokenize_date(text), order)
    except (ValueError, OverflowError):
        return None


def _parse_fixed_format(text: str) -> datetime.date | None:
    """Parse the formats that do not depend on the date order: Excel serial dates, ISO weeks and quarters."""
    if text.isdecimal() and int(text) in _EXCEL_SERIAL_RANGE:
        return _EXCEL_EPOCH + datetime.timedelta(int(text))
    if week := re.fullmatch(r"(\d{4})[- ]?w([0-4]?\d|5[0-3])", text):
        return datetime.date.fromisocalendar(int(week[1]), 1, 1) + datetime.timedelta(weeks=int(week[2]) - 1)
    for pattern in (r"(?P<year>\d{4})[- ]?q(?P<number>[1-4])", r"q(?P<number>[1-4])[-/ ](?P<year>\d{4})"):
        if quarter := re.fullmatch(pattern, text):
            return datetime.date(int(quarter["year"]), 3 * int(quarter["number"]) - 2, 1)
    return None


def _tokenize_date(text: str) -> list[str]:
    """Split a date into numbers and words, without a leading weekday and without suffixes such as "th"."""
    compact_date = re.fullmatch(r"((?:19|20)\d\d)(\d\d)(\d\d)?", text)
    raw_tokens = compact_date.groups() if compact_date else re.findall(r"\d+|[^\W\d_]+", text)
    tokens = [token for token in raw_tokens if token and token not in _IGNORED_TOKENS]
    return tokens[1:] if len(tokens) == 4 and tokens[0] in _get_weekday_names() else tokens


def _parse_date_tokens(tokens: list[str], order: str) -> datetime.date | None:
    """Parse a year, a month and an optional day. A leading four-digit year or a month name overrides `order`."""
    numbers = [token for token in tokens if token.isdecimal()]
    words = [token for token in tokens if not token.isdecimal()]
    if len(tokens) not in (2, 3) or len(words) > 1 or (words and words[0] not in _get_month_numbers()):
        return None
    has_day = len(tokens) == 3
    if len(numbers[0]) == 4:
        order = "ymd"
    elif words or not has_day:
        order = "ymd" if order == "ymd" and has_day and int(numbers[0]) > 31 else "dmy"
    if words:
        order = order.replace("m", "")
    if not has_day:
        order = order.replace("d", "")
    fields = dict(zip(order, numbers, strict=True))
    if len(fields["y"]) not in ((2, 4) if words or has_day else (4,)):
        return None
    year = datetime.datetime.strptime(fields["y"], "%y").year if len(fields["y"]) == 2 else int(fields["y"])
    if not 1800 < year < 2200:
        return None
    month = _get_month_numbers()[words[0]] if words else int(fields["m"])
    return datetime.date(year, month, int(fields.get("d", 1)))


def _normalize_name(name: str) -> str:
    return name.casefold().rstrip(".")


def _iterate_localized_names(get_names: Callable[..., Mapping[int, str]]) -> Iterator[tuple[str, int]]:
    for locale in _LOCALES:
        for width in ("abbreviated", "wide"):
            for number, name in get_names(width, locale=locale).items():
                yield _normalize_name(name), number


@cache
def _get_month_numbers() -> dict[str, int]:
    month_numbers = dict(_iterate_localized_names(get_month_names))
    # The French prefix "jui" matches both June and July.
    prefixes = {name[:3]: number for name, number in month_numbers.items() if name[:3] != "jui"}
    return prefixes | month_numbers | {"mrz": 3}


@cache
def _get_weekday_names() -> set[str]:
    return {name for name, _ in _iterate_localized_names(get_day_names)}
