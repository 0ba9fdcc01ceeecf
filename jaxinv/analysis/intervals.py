"""Means with Student's t confidence intervals."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from jaxinv.inference import CONFIDENCE_LEVEL

SIGNIFICANCE_LEVEL = 1 - CONFIDENCE_LEVEL
_MIN_SIGN_TEST_SIZE = 6  # the smallest sample whose signs all agree with a probability below SIGNIFICANCE_LEVEL

_Value = TypeVar("_Value", float, np.ndarray)


class Estimate(NamedTuple, Generic[_Value]):
    """A point estimate and the bounds of its confidence interval."""

    mean: _Value
    low: _Value
    high: _Value


MISSING_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def estimate_mean(sample: np.ndarray, level: float = CONFIDENCE_LEVEL) -> Estimate[float]:
    """Return the mean of independent observations, with its t interval. One observation gives NaN bounds.

    Examples:
        >>> [round(float(value), 2) for value in estimate_mean(np.array([1.0, 2.0, 3.0]))]
        [2.0, -0.48, 4.48]
    """
    if len(sample) < 2:
        return Estimate(sample[0], np.nan, np.nan) if len(sample) else MISSING_ESTIMATE
    mean = sample.mean(dtype=float)
    margin = compute_margin(len(sample) * sample.var(dtype=float), len(sample), level)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_cost(sample: np.ndarray, level: float = CONFIDENCE_LEVEL) -> Estimate[float]:
    """Return `estimate_mean`, with a lower limit that is not negative unless some observation is.

    Examples:
        >>> [round(float(value), 2) for value in estimate_cost(np.array([1.0, 2.0, 3.0]))]
        [2.0, 0.05, 4.48]
    """
    mean, low, high = estimate_mean(sample, level)
    return Estimate(mean, float(raise_lower_limit(mean, low, (sample >= 0).all(), level)), high)


def mark_nonnegative(minimum: ArrayLike, count: ArrayLike, is_sum_of_charges: ArrayLike) -> np.ndarray:
    """Return where a metric can be treated as never negative, from the `minimum` of `count` observations.

    A few observations of a signed metric may all be positive by chance. So that takes enough observations for a sign
    test, unless the metric is a cost that its problem declares as a sum of charges.
    """
    return np.greater_equal(minimum, 0) & (np.greater_equal(count, _MIN_SIGN_TEST_SIZE) | np.asarray(is_sum_of_charges))


def raise_lower_limit(
    mean: ArrayLike, low: ArrayLike, is_nonnegative: ArrayLike, level: float = CONFIDENCE_LEVEL
) -> np.ndarray:
    """Return the larger of `low` and Markov's lower confidence limit, where the metric `is_nonnegative`.

    A t interval is symmetric, so on a small or skewed sample it can reach below 0. By Markov's inequality, the sample
    mean of any nonnegative metric exceeds `expectation / tail` with a probability of at most `tail`.
    """
    tail = (1 - level) / 2
    return np.where(is_nonnegative, np.maximum(low, np.multiply(tail, mean)), low)


def estimate_group_means(
    values: np.ndarray, groups: np.ndarray, unit_indices: np.ndarray | None
) -> Estimate[np.ndarray]:
    """Return the mean of each group of runs, with its t interval.

    Args:
        values: One value for each run.
        groups: Each run's group index, consecutive from 0.
        unit_indices: Each run's statistical unit within its group, or None if each run is a unit.
    """
    counts = np.bincount(groups)
    means = np.bincount(groups, values) / counts
    residuals = values - means[groups]
    if unit_indices is not None:
        cell_indices, cell_keys = pd.factorize(groups.astype(np.int64) << 32 | unit_indices)
        residuals = np.bincount(cell_indices, residuals) / np.bincount(cell_indices)
        groups = cell_keys >> 32
        counts = np.bincount(groups)
        residuals -= (np.bincount(groups, residuals) / counts)[groups]
    margins = compute_margin(np.bincount(groups, residuals**2), counts)
    return Estimate(means, means - margins, means + margins)


def estimate_row_means(samples: np.ndarray) -> Estimate[np.ndarray]:
    """Return means and t intervals along the last axis. NaN marks a missing observation."""
    counts = (~np.isnan(samples)).sum(-1)
    with np.errstate(invalid="ignore"):
        means = np.nansum(samples, -1) / counts
        margins = compute_margin(np.nansum((samples - means[..., None]) ** 2, -1), counts)
        return Estimate(means, means - margins, means + margins)


def compute_margin(sum_of_squares: _Value, count: int | np.ndarray, level: float = CONFIDENCE_LEVEL) -> _Value:
    """Return the half-width `t * sqrt(sum_of_squares / (count - 1) / count)` of a t interval; NaN if `count < 2`."""
    degrees_of_freedom = np.where(count > 1, count - 1, np.nan)
    return stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(sum_of_squares / degrees_of_freedom / count)
