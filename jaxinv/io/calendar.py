"""Map dates to consecutive period numbers, with the period length inferred from the dates' spacing."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxinv.io import dates
from jaxinv.io.numbers import CellError

_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}  # in ascending length
_UNITS_PER_SEASON = {"day": 7, "week": 52, "month": 12, "quarter": 4, "year": 1}


class Calendar(NamedTuple):
    """A partition of time into periods.

    Attributes:
        unit: "day", "week", "month", "quarter" or "year"; or "period" if the periods are numbered and not dated.
        step: The number of units in a period.
        offset: The ordinal of a period's first unit, modulo `step`.
    """

    unit: str
    step: int = 1
    offset: int = 0

    @property
    def name(self) -> str:
        """The noun for one period in messages, such as "week" or "2-week period"."""
        return self.unit if self.step == 1 or self.unit == "period" else f"{self.step}-{self.unit} period"

    @property
    def season(self) -> int:
        """The season length in periods: a week of days or a year of longer units, or 0 without dates."""
        unit_count = _UNITS_PER_SEASON.get(self.unit, 0)
        return unit_count // self.step if unit_count % self.step == 0 else 1

    def compute_period_numbers(self, times: pd.Series) -> np.ndarray:
        """Return the number of the period that contains each date or ordinal."""
        ordinals = times if self.unit == "period" else times.dt.to_period(_FREQUENCIES[self.unit]).astype("int64")
        return (ordinals.to_numpy(np.int64) - self.offset) // self.step

    def compute_labels(self, period_numbers: np.ndarray) -> pd.Index:
        """Return the first day of each period, or its first ordinal if there are no dates."""
        ordinals = period_numbers * self.step + self.offset
        if self.unit == "period":
            return pd.Index(ordinals)
        return pd.PeriodIndex.from_ordinals(ordinals, freq=_FREQUENCIES[self.unit]).start_time


def is_shorter_unit(unit: str, other_unit: str) -> bool:
    """Return whether the calendar unit `unit` is shorter than `other_unit`."""
    units = list(_FREQUENCIES)
    return units.index(unit) < units.index(other_unit)


def infer_calendar(times: pd.Series) -> Calendar:
    """Return the calendar with the longest period that is consistent with all dates or period numbers."""
    unique_times = pd.Series(times.unique())
    unit = _infer_date_unit(pd.DatetimeIndex(unique_times)) if pd.api.types.is_datetime64_dtype(times) else "period"
    ordinals = np.unique(Calendar(unit).compute_period_numbers(unique_times))
    step = int(np.gcd.reduce(np.diff(ordinals))) if len(ordinals) > 2 else 1
    return Calendar(unit, step, int(ordinals[0] % step))


def assign_period_numbers(periods: pd.Series) -> tuple[np.ndarray, Calendar]:
    """Return the period numbers and the calendar of a history's `period` column.

    Labels that do not follow a calendar are numbered by rank.
    """
    times = periods.dt.start_time if isinstance(periods.dtype, pd.PeriodDtype) else periods
    ranks, unique_times = pd.factorize(times, sort=True)
    ranked_result = ranks + 1, Calendar("period")
    if pd.api.types.is_datetime64_any_dtype(times):
        times = times.dt.tz_localize(None)
    else:
        try:
            times = dates.parse_periods(times, None)
        except CellError:
            return ranked_result
    calendar = infer_calendar(times)
    period_numbers = calendar.compute_period_numbers(times)
    is_regular = len(np.unique(period_numbers)) == len(unique_times) > np.ptp(period_numbers) / 2
    return (period_numbers, calendar) if is_regular else ranked_result


def _infer_date_unit(days: pd.DatetimeIndex) -> str:
    months = 12 * days.year + days.month
    if len(days) > 1 and months.is_unique and (days.day.nunique() == 1 or days.is_month_end.all()):
        month_step = np.gcd.reduce(months - months.min())
        if month_step % 12 == 0:
            return "year"
        return "quarter" if month_step % 3 == 0 else "month"
    return "week" if days.day_of_week.nunique() == 1 else "day"
