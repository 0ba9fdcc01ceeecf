"""Convert lead times with a unit, such as "14 days", to the periods of a history."""

import re
from numbers import Real

import numpy as np
import pandas as pd

from jaxinv.errors import InputError
from jaxinv.io.calendar import Calendar, assign_period_numbers
from jaxinv.io.roles import normalize_heading
from jaxinv.io.table import InputTable

_DAYS_PER_UNIT = {
    "day": 1,
    "working day": 7 / 5,
    "week": 7,
    "month": 365.25 / 12,
    "quarter": 365.25 / 4,
    "year": 365.25,
}
_UNIT_PATTERNS = {
    "period": "periods?",
    "day": "d|(calendar)?days?|(kalender)?tag(en?)?|jours?|d[ií]as?|giorni|dagen",
    "working day": "wd|(work|working|business)days?|(arbeits|werk)tag(en?)?",
    "week": "w|wks?|weeks?|wochen?|semaines?|semanas?|settimane|weken",
    "month": "m|mos?|mths?|months?|monat(en?)?|mois|mes(es)?|mesi|maanden",
    "quarter": "quarters?",
    "year": "y|yrs?|years?",
}
_UNIT_PATTERN = "|".join(_UNIT_PATTERNS.values())
_HEADING_STEM = "(?:supplier|vendor|purchase|replenishment)?(?:leadtime|lead|lt)|lieferzeit"
LEAD_TIME_HEADING = f"leadtime|(?:{_HEADING_STEM})(?:in)?(?P<unit>{_UNIT_PATTERN})"
_DURATION = re.compile(r"(?P<number>.*\d) ?(?P<unit>[^\W\d][^\d]*)")
_MAX_PLAUSIBLE_DAYS = 183


def parse_lead_time(value: object, history: pd.DataFrame) -> int:
    """Return the option `lead_time` in the periods of `history`, rounded up.

    Args:
        value: A count of periods, or a text such as "2", "14 days" or "2w".
        history: A validated history.

    Raises:
        InputError: If `value` is invalid, or has a unit although the history has no dates.

    Examples:
        >>> history = pd.DataFrame({"period": pd.date_range("2024-01-01", periods=4, freq="7D")})
        >>> parse_lead_time("10 days", history)
        2
    """
    is_scalar = isinstance(value, str | Real) and not isinstance(value, bool)
    number, unit = _split_unit(str(value).strip())
    if not (is_scalar and re.fullmatch(r"\d{1,9}(\.0+)?" if unit in (None, "period") else r"\d{1,9}(\.\d+)?", number)):
        raise InputError(
            "lead_time must be a non-negative integer count of periods, or a duration such as '14 days' or '2 weeks'; "
            f"got lead_time={value!r}"
        )
    if unit is None or unit == "period":
        return int(float(number))
    calendar = assign_period_numbers(history["period"].drop_duplicates())[1]
    if calendar.unit == "period":
        raise InputError(
            f"the history has no dates, so lead_time must be a count of its periods; got lead_time={value!r}"
        )
    return int(_convert_to_periods(pd.Series([float(number) * _DAYS_PER_UNIT[unit]]), calendar)[0])


def parse_lead_time_column(table: InputTable, column: str, calendar: Calendar) -> pd.Series:
    """Return a column's lead times in the periods of `calendar`, and add a note that gives their unit.

    Args:
        table: The item table.
        column: The column. The unit in a cell takes precedence over that in the heading.
        calendar: The history's calendar.

    Raises:
        InputError: If a cell is not a duration, or has a unit although the history has no dates.
    """
    cells = table.body[column]
    heading_match = re.fullmatch(LEAD_TIME_HEADING, normalize_heading(column))
    heading_unit = _match_unit(heading_match["unit"] or "") if heading_match else None
    parts = [_split_unit(cell) if isinstance(cell, str) else (cell, None) for cell in cells]
    units = pd.Series([unit or heading_unit for _, unit in parts], cells.index, dtype=object)
    table.body[column] = pd.Series([number for number, _ in parts], cells.index, dtype=object)
    values = table.parse_numbers([column])[column]
    days = values * units.map(_DAYS_PER_UNIT).astype(float)
    is_bare = values.notna() & units.isna()
    if calendar.unit == "period":
        message = f"{column!r} has a unit, but the history has no dates; give the lead time as a count of its periods"
        table.reject_rows(days.notna(), message)
        return values
    if days.notna().any():
        table.notes.append(f"lead times rounded up to {calendar.name}s")
    if is_bare.any():
        note = f"lead times without a unit are in {calendar.name}s"
        longest = values[is_bare].max()
        has_whole_weeks = longest > 0 and (values[is_bare] % 7 == 0).all()
        if calendar.unit != "day" and (has_whole_weeks or longest * _get_period_days(calendar) > _MAX_PLAUSIBLE_DAYS):
            note += f", up to {longest:g}; if they are days, call the column 'lead_time_days'"
        table.notes.append(note)
    return values.mask(days >= 0, _convert_to_periods(days, calendar))


def _match_unit(text: str) -> str | None:
    letters = normalize_heading(text)
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, letters)), None)


def _split_unit(text: str) -> tuple[str, str | None]:
    """Split a text into its number and its unit. Without a known unit, the number is the whole text."""
    match = _DURATION.fullmatch(text)
    unit = _match_unit(match["unit"]) if match else None
    return (match["number"], unit) if match and unit else (text, None)


def _get_period_days(calendar: Calendar) -> float:
    return _DAYS_PER_UNIT[calendar.unit] * calendar.step


def _convert_to_periods(days: pd.Series, calendar: Calendar) -> pd.Series:
    return np.ceil((days / _get_period_days(calendar)).round(9))
