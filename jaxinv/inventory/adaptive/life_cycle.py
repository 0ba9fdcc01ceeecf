"""Recognise from an item's pattern of sales a launch, a stop, and an off-season."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

_SIGNIFICANCE_LEVEL = 0.002
_MAX_OBSOLETE_ZERO_RATIO = 4  # two years without a sale stop an item that had at most this many zeros a sale
_MIN_OBSOLETE_SALE_COUNT = 5
_MIN_YEAR_PERIODS = 12  # a shorter season is not a year
_MIN_RECURRING_FRACTION = 0.75  # of the phases with a sale in either season
_GAP_MARGIN = 1.5  # sales cluster, so a stop must also exceed the item's longest gap by this factor
_LEADING_GAP_RATIO = 5
_MIN_STOP_PERIODS = 4
_MIN_STOP_DAYS = 14  # longer than a holiday closure
_MAX_SAMPLE_COUNT = 2  # sales before a launch, which is `_LAUNCH_RATIO` times as large as their total
_LAUNCH_RATIO = 10
_LARGE_SALE_UNITS = 10
_LAUNCH_ZERO_COUNT = 8  # the zeros that are kept before a first sale of one unit


class LifeCycle(NamedTuple):
    """Counts of an item's observed periods. A gap is a run of periods without a sale."""

    sale_count: Array  # the periods with a sale
    zero_count: Array  # the periods without one, before the last sale
    leading_gap: Array  # before the first sale
    longest_gap: Array  # between two sales
    current_gap: Array
    unit_total: Array
    gap_probability: Array  # of a gap as long as the current one, given the earlier periods

    @classmethod
    def create_empty(cls) -> Self:
        """Return the counts before any observation."""
        return cls(*[jnp.zeros(())] * len(cls._fields))._replace(gap_probability=jnp.ones(()))

    def has_ended(self, season: int, unrecorded_periods: np.ndarray) -> np.ndarray:
        """Return whether an item that still sold would have had a row in the last `unrecorded_periods`."""
        min_periods = np.maximum(_GAP_MARGIN * self.longest_gap, 2 * _get_min_stop_periods(season))
        return np.asarray((self.sale_count > 0) & (unrecorded_periods >= min_periods))

    def is_stopped(self, season: int) -> Array:
        """Return whether the current gap is too long for the item's pattern of sales."""
        gap = self.current_gap
        min_periods = _get_min_stop_periods(season)
        # One large sale after a long gap is a launch only if another follows soon.
        is_single_large_sale = (self.sale_count == 1) & (self.unit_total >= _LARGE_SALE_UNITS)
        is_one_off = is_single_large_sale & (self.leading_gap >= 3 * min_periods)
        is_improbable = is_one_off | (self.gap_probability < _SIGNIFICANCE_LEVEL)
        is_stopped = is_improbable & (gap >= jnp.maximum(_GAP_MARGIN * self.longest_gap, min_periods))
        if season >= _MIN_YEAR_PERIODS:
            was_frequent = _MAX_OBSOLETE_ZERO_RATIO * self.sale_count >= self.zero_count
            is_stopped |= (
                was_frequent
                & (self.sale_count >= _MIN_OBSOLETE_SALE_COUNT)
                & (gap >= 2 * season)
                & (gap > self.longest_gap)
            )
        return (self.sale_count > 0) & is_stopped

    def is_launch(self, unit_count: Array, season: int) -> Array:
        """Return whether a sale of `unit_count` units follows only zeros and samples, or ends a stop.

        A slow mover that resumes at its usual size is not launched again, since its history still describes it.
        """
        is_first = (self.sale_count <= _MAX_SAMPLE_COUNT) & (unit_count > _LAUNCH_RATIO * self.unit_total)
        is_large = (unit_count >= _LARGE_SALE_UNITS) | (self.unit_total >= _LARGE_SALE_UNITS * self.sale_count)
        return (is_first & (self.current_gap > 0)) | (is_large & self.is_stopped(season))

    def count_launch_zeros(self, unit_count: Array) -> Array:
        """Return how many periods of the current gap count as demand before a launch that sells `unit_count` units.

        A sale of a few units may be a slow mover's, and a large one cannot.
        """
        return jnp.minimum(self.current_gap, _LAUNCH_ZERO_COUNT / jnp.maximum(unit_count, 1) ** 2)

    def add_period(self, unit_count: Array, is_observed: Array) -> "LifeCycle":
        """Return the counts after a period that sold `unit_count` units.

        After a sales and b zeros, another zero has the probability (b + 1) / (a + b + 2), by Laplace's rule.
        """
        # The leading gap counts as far as it resembles the later ones. Beyond that the item was not yet launched.
        leading_zeros = jnp.minimum(self.leading_gap, _LEADING_GAP_RATIO * self.longest_gap)
        zeros = leading_zeros + self.zero_count + self.current_gap
        zero_probability = jnp.where(is_observed, (zeros + 1) / (self.sale_count + zeros + 2), 1)
        is_sale = is_observed & (unit_count > 0)
        has_sold = self.sale_count > 0
        return LifeCycle(
            self.sale_count + is_sale,
            self.zero_count + is_sale * jnp.where(has_sold, self.current_gap, self.count_launch_zeros(unit_count)),
            jnp.where(has_sold, self.leading_gap, self.current_gap),
            jnp.maximum(self.longest_gap, is_sale * has_sold * self.current_gap),
            jnp.where(is_sale, 0, self.current_gap + is_observed),
            self.unit_total + is_sale * unit_count,
            jnp.where(is_sale, 1, self.gap_probability * zero_probability),
        )


class SeasonPattern(NamedTuple):
    """An item's demand in each phase of the last two seasons. A restart does not erase it."""

    demand: Float[Array, "2 phase"]

    def compute_bounds(self, life_cycle: LifeCycle, phases: Array) -> tuple[Array, Array]:
        """Return bounds on the forecasts of `phases`, for an item that sells in the same part of each year.

        Smoothing forgets a season during a long off-season. So until the next sale, the lower of the two seasons'
        demands is a lower bound. Where both are 0, so is the upper bound.
        """
        season = self.demand.shape[1]
        lower = self.demand.min(0)
        is_in_season = self.demand.max(0) > 0
        recurring_count = (lower > 0).sum()
        is_seasonal = (
            (season >= _MIN_YEAR_PERIODS)
            & (recurring_count >= jnp.maximum(2, _MIN_RECURRING_FRACTION * is_in_season.sum()))
            & (jnp.minimum((~is_in_season).sum(), life_cycle.longest_gap) >= season / 4)
        )
        is_off_season = is_seasonal & (life_cycle.current_gap >= season / 6)
        return is_off_season * lower[phases], jnp.where(is_seasonal & ~is_in_season[phases], 0, jnp.inf)

    def add_period(self, demand: Array, phase: Array, is_observed: Array) -> "SeasonPattern":
        """Return the pattern after a period in `phase`."""
        season = self.demand.shape[1]
        is_updated = is_observed & (jnp.arange(season) == phase)
        return SeasonPattern(
            jnp.where(is_updated[None], jnp.stack([jnp.full(season, demand), self.demand[0]]), self.demand)
        )


def _get_min_stop_periods(season: int) -> int:
    return _MIN_STOP_DAYS if season == 7 else _MIN_STOP_PERIODS
