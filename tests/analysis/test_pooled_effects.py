"""The effect of a pair of policies, pooled over problems."""

import numpy as np
import pytest
from scipy import stats

from jaxinv.analysis.pooled_effects import pool_effects
from tests.analysis.synthetic_runs import compare_runs, make_runs


def pool_runs(runs, **options):
    (row,) = pool_effects(runs, compare_runs(runs, **options), runs["tuning"].nunique(), "cost").itertuples()
    return row


def test_interval_matches_jackknife_over_tunings():
    rng = np.random.default_rng(0)
    baseline = np.array([[1], [100], [1e4]]) * rng.normal(10, 2, 120)
    costs = baseline * (rng.normal(1.1, 0.1, 120) + rng.normal(0, 0.02, (3, 120)))
    row = pool_runs(make_runs(costs, baseline, tuning_count=40))

    def compute_effect(is_selected):
        return np.mean(costs[:, is_selected].mean(1) / baseline[:, is_selected].mean(1) - 1)

    effects = [compute_effect(np.arange(120) // 3 != tuning) for tuning in range(40)]
    margin = stats.t.ppf(0.975, 39) * np.sqrt(39 * np.var(effects))
    assert (row.problems, row.units, row.unit) == (3, 40, "tunings")
    assert row.relative_difference == pytest.approx(compute_effect(slice(None)))
    assert (row.relative_high - row.relative_low) / 2 == pytest.approx(margin, rel=0.01)


def test_duplicate_problems_do_not_narrow_interval():
    costs = np.random.default_rng(1).normal(110, 10, 20)
    row = pool_runs(make_runs([costs] * 5, 100))
    expected = stats.ttest_1samp(costs / 100 - 1, 0).confidence_interval()
    assert (row.relative_low, row.relative_high) == pytest.approx(expected)


def test_interval_includes_rare_event_allowance():
    runs = make_runs([[99] * 50] * 2, 100).assign(shortage=0)
    row = pool_runs(runs, rare_event_costs={0: ("shortage", 1000)})
    unobserved_cost = 1000 * -np.log(0.025) / 50  # the Poisson upper limit for 0 events, on one of the two problems
    assert (row.relative_low, row.relative_high) == pytest.approx((-0.01, -0.01 + unobserved_cost / 100 / 2))


def test_problems_without_relative_difference_are_excluded():
    row = pool_runs(make_runs([[110, 110], [5, 6]], [[100, 100], [0, 0]]))
    assert (row.problems, row.relative_difference) == pytest.approx((1, 0.1))
    assert pool_runs(make_runs([5, 6], 0)).problems == 0
