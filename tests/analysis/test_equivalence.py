"""The equivalence tests, against statsmodels and by simulation."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import ttost_paired

from jaxinv.analysis.equivalence import run_one_sided_tests
from jaxinv.objective import Objective
from tests.analysis.synthetic_runs import compare_runs, make_runs


def test_constant_baseline_matches_statsmodels_tost_and_holm():
    costs = np.random.default_rng(0).normal(np.linspace(93, 107, 15)[:, None], 1, (15, 12))
    baseline = np.full(12, 100.0)
    table = compare_runs(make_runs(costs, baseline), margins=[0.05, 0.02])
    p_values = {limit: [ttost_paired(row, baseline, -limit, limit)[0] for row in costs] for limit in (5, 2)}
    is_equivalent, adjusted, *_ = multipletests(p_values[5], method="holm")
    np.testing.assert_allclose(table["p_equivalence"], p_values[5])
    np.testing.assert_allclose(table["p_equivalence_holm"], adjusted)
    np.testing.assert_array_equal(table["equivalent"], is_equivalent, strict=True)
    expected = np.select([multipletests(p_values[2], method="holm")[0], is_equivalent], [0.02, 0.05], 0)
    assert set(expected) == {0, 0.02, 0.05}
    np.testing.assert_array_equal(table["equivalent_within"].fillna(0), expected)


@pytest.mark.parametrize("objective", [Objective(), Objective(sign=-1)])
@pytest.mark.parametrize("baseline_mean", [100, -100])
def test_margin_scales_each_tuning_of_baseline(baseline_mean, objective):
    rng = np.random.default_rng(1)
    baseline = rng.normal(baseline_mean, 30, 40)
    costs = baseline + rng.normal(3, 4, 40)
    table = compare_runs(make_runs(costs, baseline, tuning_count=8), margins=[0.05], objective=objective)
    policy_means, baseline_means = np.sign(baseline_mean) * np.reshape([costs, baseline], (2, 8, 5)).mean(2)
    upper = stats.ttest_rel(policy_means, 1.05 * baseline_means, alternative="less")
    lower = stats.ttest_rel(policy_means, 0.95 * baseline_means, alternative="greater")
    assert table["p_equivalence"].item() == pytest.approx(max(upper.pvalue, lower.pvalue))


@pytest.mark.parametrize("ratio", [0.95, 1.05])
def test_error_rate_at_margin(ratio):
    """The baseline is noisier than the difference, so a test that treats its mean as exact errs far more often."""
    rng = np.random.default_rng(2)
    trial_count = 2000
    baselines = rng.normal(100, 30, (trial_count, 10))
    differences = rng.normal(100 * (ratio - 1), 1, baselines.shape)
    p_values = [
        run_one_sided_tests(difference[None], baseline, np.array([0.05]))[1].max()
        for difference, baseline in zip(differences, baselines, strict=True)
    ]
    assert np.mean(np.less(p_values, 0.05)) == pytest.approx(0.05, abs=3 * (0.05 * 0.95 / trial_count) ** 0.5)
    naive_statistics = (0.05 * baselines.mean(1) - abs(differences.mean(1))) / stats.sem(differences, axis=1)
    assert np.mean(naive_statistics > stats.t.ppf(0.95, 9)) > 0.1


@pytest.mark.parametrize("risky_policy", ["policy", "baseline"])
def test_error_rate_at_margin_with_rare_events(risky_policy):
    """The mean costs are 105 and 100, or 100 and 95, and 37% of the samples miss the event that separates them."""
    trial_count = 150
    shortage = 250.0 * (np.random.default_rng(3).random((trial_count, 50)) < 0.02)
    runs = make_runs(100 + shortage, 100) if risky_policy == "policy" else make_runs(95, 95 + shortage)
    runs["shortage"] = runs["cost"] - runs["cost"].min()
    rare_event_costs = dict.fromkeys(range(trial_count), ("shortage", 250))
    corrected = compare_runs(runs, margins=[0.05], rare_event_costs=rare_event_costs)
    assert (corrected["p_equivalence"] < 0.05).mean() <= 0.05
    assert (compare_runs(runs, margins=[0.05])["p_equivalence"] < 0.05).mean() > 0.25


@pytest.mark.parametrize(
    ("costs", "baseline", "verdict", "is_equivalent"),
    [
        ([101, 101], [100, 100], "dearer", True),
        ([125, 125], [100, 100], "dearer", False),
        ([50, 50], [100, 100], "cheaper", False),
        ([1, 900], [1, 900], "identical", True),
        ([0, 0], [0, 0], "identical", True),
        ([1, 1], [0, 0], "dearer", False),
        ([100], [100], "open", False),
    ],
)
def test_degenerate_samples(costs, baseline, verdict, is_equivalent):
    (row,) = compare_runs(make_runs(costs, baseline), margins=[0.25]).itertuples()
    assert (row.verdict, row.equivalent) == (verdict, is_equivalent)
