"""The statistics across problems, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxinv.analysis.across_problems import compute_interquartile_mean, compute_performance_profile
from jaxinv.analysis.gaps import GapScores


@pytest.mark.parametrize("count", range(1, 15))
def test_interquartile_mean_equals_trim_mean(count):
    scores = np.random.default_rng(count).lognormal(size=(3, count))
    assert compute_interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25, axis=1))


def make_scores(means, margin):
    """Return 50 replications for each problem, with the given means and half-width of their 95% intervals."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=(len(means), 50)), axis=1, ddof=1)
    standard_deviation = margin / stats.t.ppf(0.975, 49) * 50**0.5
    return GapScores(pd.RangeIndex(len(means)), "replications", np.array(means)[:, None] + standard_deviation * noise)


def get_drawn_row(profile, policy, gap):
    """The profile is drawn in steps, so a row holds until the next one."""
    return profile[(profile["policy"] == policy) & (profile["gap"] <= gap)].iloc[-1]


@pytest.mark.parametrize(("means", "share"), [([0.0093], 1), ([0.0093, 40], 0.5)])
def test_profile_band_closes_beyond_the_sampling_error(means, share):
    profile = compute_performance_profile({"good": make_scores(means, 0.0041), "poor": make_scores([60], 1)})
    at_mean = get_drawn_row(profile, "good", 0.0093)
    assert at_mean["high"] - at_mean["low"] >= share
    for gap, expected in [(0, 0), (0.02, share), (1, share)]:
        assert get_drawn_row(profile, "good", gap)[["share", "low", "high"]].tolist() == [expected] * 3
    assert profile.groupby("policy")["gap"].max().nunique() == 1


def test_profile_steps_at_every_score_of_each_policy():
    gaps = np.random.default_rng(0).lognormal(size=(8, 4, 10))
    profile = compute_performance_profile(
        {str(index): GapScores(pd.RangeIndex(4), "seeds", matrix) for index, matrix in enumerate(gaps)}
    )
    shares = [get_drawn_row(profile, "0", gap)["share"] for gap in np.sort(gaps[0], axis=None)]
    assert shares == pytest.approx(np.arange(1, 41) / 40)
