"""Gaps across problems: the interquartile mean and the performance profile of Agarwal et al. (2021).

A score is the gap of one tuning, or of one training seed, on one problem. A policy with neither has one score per
problem, its mean gap, since trimming single runs would remove the shortages. All problems share common random numbers,
so the bootstrap resamples whole units rather than each problem separately. The set of problems is treated as fixed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from jaxinv.analysis.gaps import GapScores, average_columns_by_unit
from jaxinv.analysis.intervals import Estimate, compute_margin

MIN_RESAMPLES = 100
MAX_RESAMPLES = 1000
_MAX_BLOCK_ELEMENTS = 10**7
_BATCH_COUNT = 50  # replications are averaged into this many batches before resampling
_MAX_RANKS = 60  # of a policy's sorted scores, around which its profile is evaluated
_THRESHOLD_BUDGET = 120

Statistic = Callable[[np.ndarray], np.ndarray]  # applied to each row of a matrix of scores


def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Average along the last axis without the lowest and the highest `count // 4` scores, as rliable does.

    Examples:
        >>> float(compute_interquartile_mean(np.array([1.0, 2.0, 4.0, 100.0])))
        3.0
    """
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def bootstrap_statistic(scores: GapScores, statistic: Statistic) -> Estimate[np.ndarray]:
    """Return `statistic` of `scores` with a 95% interval, or NaN if no unit is complete.

    Percentile intervals are too narrow for five or ten units, so this is a t interval on the bootstrap standard error.
    """
    values, unit_count = _resample_statistic(scores, statistic)
    if not unit_count:
        return Estimate(*np.full(3, np.nan))
    with np.errstate(invalid="ignore"):  # infinite scores give a NaN interval
        margin = compute_margin(unit_count**2 * values[1:].var(0), unit_count)
    return Estimate(values[0], values[0] - margin, values[0] + margin)


def _resample_statistic(scores: GapScores, statistic: Statistic) -> tuple[np.ndarray, int]:
    """Return the statistic of the scores and then of each resample, along the first axis, and the number of units."""
    gaps = scores.gaps[:, ~np.isnan(scores.gaps).any(0)]
    if not gaps.size:
        return np.empty((0, 0)), 0
    is_pooled = scores.unit != "replications"
    if not is_pooled:
        gaps = average_columns_by_unit(gaps, np.arange(gaps.shape[1]) % _BATCH_COUNT)
    unit_count = gaps.shape[1]
    resample_count = int(np.clip(_MAX_BLOCK_ELEMENTS // gaps.size, MIN_RESAMPLES, MAX_RESAMPLES))
    resampled_indices = np.random.default_rng(0).integers(unit_count, size=(resample_count, unit_count))
    indices = np.vstack([np.arange(unit_count), resampled_indices])
    blocks = np.array_split(indices, min(len(indices), 1 + len(indices) * gaps.size // _MAX_BLOCK_ELEMENTS))
    samples = (gaps.T[block].reshape(len(block), -1) if is_pooled else gaps.T[block].mean(1) for block in blocks)
    return np.concatenate([statistic(sample) for sample in samples]), unit_count


def summarise_scores(scores_by_policy: dict[str, GapScores]) -> pd.DataFrame:
    """Return a row for each policy, with the interquartile mean and the mean of its gaps."""
    rows = []
    for policy, scores in scores_by_policy.items():
        interquartile_mean = bootstrap_statistic(scores, compute_interquartile_mean)
        rows.append((policy, len(scores.problems), scores.unit, *interquartile_mean, *scores.estimate_mean_gap()))
    float_columns = ["iqm", "low", "high", "mean", "mean_low", "mean_high"]
    table = pd.DataFrame(rows, columns=["policy", "problems", "unit", *float_columns])
    return table.astype(dict.fromkeys(float_columns, float)).replace([np.inf, -np.inf], np.nan)


def compute_performance_profile(scores_by_policy: dict[str, GapScores]) -> pd.DataFrame:
    """Return the fraction of each policy's scores that are at most each threshold `gap`.

    Each policy has its own thresholds, where its fraction or its interval changes. The first and the last are shared.
    """
    thresholds = {
        policy: _select_thresholds(scores) for policy, scores in scores_by_policy.items() if len(scores.problems)
    }
    all_thresholds = np.concatenate([[0], *thresholds.values()])
    columns = ["policy", "gap", "share", "low", "high"]
    frames = []
    for policy, policy_thresholds in thresholds.items():
        gaps = np.unique([0, all_thresholds.min(), all_thresholds.max(), *policy_thresholds])
        fractions = np.clip(bootstrap_statistic(scores_by_policy[policy], partial(_compute_empirical_cdf, gaps)), 0, 1)
        frames.append(pd.DataFrame(dict(zip(columns, (policy, gaps, *fractions), strict=True))))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)


def _select_thresholds(scores: GapScores) -> np.ndarray:
    """Return a policy's sorted scores, and gaps that span the values each takes in the resamples.

    The interval has width only within those spans. It is drawn in steps, so each span needs a threshold at its end.
    """
    values, unit_count = _resample_statistic(scores, _select_order_statistics)
    if not unit_count:
        return np.empty(0)
    probabilities = np.linspace(0, 1, _THRESHOLD_BUDGET // values.shape[1])
    thresholds = np.vstack([values[0], np.quantile(values, probabilities, axis=0, method="higher")])
    return thresholds[np.isfinite(thresholds)]


def _select_order_statistics(samples: np.ndarray) -> np.ndarray:
    count = samples.shape[1]
    ranks = np.linspace(0, count - 1, min(count, _MAX_RANKS)).round().astype(int)
    return np.sort(samples)[:, ranks]


def _compute_empirical_cdf(thresholds: np.ndarray, samples: np.ndarray) -> np.ndarray:
    limits = thresholds + 1e-12 * (1 + abs(thresholds))  # allows for rounding
    return np.array([row.searchsorted(limits, "right") for row in np.sort(samples)]) / samples.shape[1]
