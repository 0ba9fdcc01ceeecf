"""Detect a history's season length, and estimate a seasonal index that is pooled over its items."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxinv.core.arrays import ceil_div
from jaxinv.inventory.adaptive.forecasting import OUTLIER_STDS, PEAK_RECURRENCE_RATIO, SEASONAL_RATE

_CANDIDATE_SEASON_LENGTHS = (4, 5, 6, 7, 12, 13, 24, 52)
_MAX_SAMPLED_ITEMS = 512
_MIN_WINDOW_PERIODS = 10
_MIN_OUTLIER_PERIODS = 3
_SHARED_PEAK_FRACTION = 0.2
_NEGLIGIBLE_INDEX_CHANGE = 0.02  # among many items, most peaks cannot distort the index, and are not clipped


def detect_season_length(demand: Float[np.ndarray, "item period"]) -> int:
    """Return the season length of undated demand, or 1 if it has none.

    Each item's deviations from a moving average are regressed on the phase, and the length with the lowest BIC is
    selected. NaN marks an unobserved demand.

    Examples:
        >>> detect_season_length(np.tile([1.0, 1.0, 1.0, 1.0, 9.0], (1, 20)))
        5
    """
    series = pd.DataFrame(np.sqrt(demand[:: ceil_div(len(demand), _MAX_SAMPLED_ITEMS)]).T)
    series = series - series.rolling(53, min_periods=1, center=True).mean()
    series = series.loc[:, series.std() > 1e-9]

    def compute_bic_reduction(season: int) -> float:
        items = series.loc[:, series.count() >= 3 * season]
        residuals = items - items.groupby(items.index % season).transform("mean")
        deviance_reduction = items.count() * np.log(items.var() / (residuals.var() + 1e-9 * items.var()))
        return float((deviance_reduction - (season - 1) * np.log(items.count())).sum())

    reductions = {1: 0.0} | {season: compute_bic_reduction(season) for season in _CANDIDATE_SEASON_LENGTHS}
    return max(reductions, key=reductions.__getitem__)


def compute_pooled_index(demand: Float[np.ndarray, "item period"], season: int, horizon: int) -> np.ndarray:
    """Return a seasonal index for each period of `demand` and for `horizon` further periods.

    A period's index uses only demand that is at least `horizon` periods older. Items are weighted by the square root
    of their level, a compromise between equal weights and weights that the largest items dominate.
    """
    period_count = demand.shape[1]
    if season == 1:
        return np.ones(period_count + horizon)
    window = season * ceil_div(_MIN_WINDOW_PERIODS, season)  # a multiple of the season, so the level is not seasonal
    has_sold = np.logical_or.accumulate(demand > 0, 1)
    demand = _clip_isolated_spikes(np.where(has_sold, demand, np.nan), season, window)
    levels = pd.DataFrame(demand.T).rolling(window, min_periods=1).mean().to_numpy().T
    weights = np.where(np.isfinite(demand) & (levels > 1e-9), 1 / np.sqrt(np.fmax(levels, 1e-300)), 0)
    sums = np.stack([np.nansum(weights * values, 0) for values in (demand, levels)], 1)
    for start in range(season, period_count, season):
        sums[start : start + season] += (1 - SEASONAL_RATE) * sums[start - season : min(start, period_count - season)]
    seasonal_index = np.clip((sums[:, 0] + 1e-9) / (sums[:, 1] + 1e-9), 0.05, 20)
    lag = ceil_div(horizon, season) * season
    return np.append(np.ones(lag), seasonal_index)[: period_count + horizon]


def _clip_isolated_spikes(demand: Float[np.ndarray, "item period"], season: int, window: int) -> np.ndarray:
    """Clip each outlier, unless a fifth of the items have one in that period, or the item had one a season earlier."""
    earlier = pd.DataFrame(demand.T).shift().rolling(window, min_periods=_MIN_OUTLIER_PERIODS)
    means = earlier.mean().to_numpy().T
    peaks = np.fmax(demand - means - OUTLIER_STDS * earlier.std().to_numpy().T, 0)
    scales = np.sqrt(np.fmax(means, 0)) + 1e-9
    # Spikes of a few items coincide by chance, so the rank grows with the number of items that sell.
    ranks = np.maximum(2, np.ceil(_SHARED_PEAK_FRACTION * (means > 0).sum(0))).astype(int)
    sorted_peaks = np.sort(np.pad(peaks / scales, [(1, 0), (0, 0)]), 0)
    shared_peaks = sorted_peaks[-ranks, np.arange(len(ranks))]
    last_peaks = np.pad(peaks, [(0, 0), (season, 0)])[:, : demand.shape[1]]
    confirmed_peaks = PEAK_RECURRENCE_RATIO * np.maximum(last_peaks, shared_peaks * scales)
    negligible_peaks = _NEGLIGIBLE_INDEX_CHANGE * scales.sum(0) * scales
    return demand - np.maximum(peaks - np.maximum(confirmed_peaks, negligible_peaks), 0)
