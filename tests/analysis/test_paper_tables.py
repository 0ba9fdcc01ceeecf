"""The tables for a paper: gaps, their summaries across problems, robustness, and curves."""

import itertools
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxinv.analysis.across_problems import bootstrap_statistic, compute_interquartile_mean
from jaxinv.analysis.gaps import GapScores, linearise_gaps
from jaxinv.analysis.intervals import estimate_row_means
from jaxinv.analysis.robustness import compute_expected_best_gaps
from jaxinv.report.contents import build_tables
from tests.support import BASE_STOCK, POISSON, run_sweep

POLICIES = [
    BASE_STOCK | {"name": name, "level": level} for name, level in (("low_1", 11), ("a|b *&*", 14), ("high", 19))
]


@pytest.fixture(scope="module")
def results():
    return run_sweep(POISSON | {"holding_cost": [1, 2, 8]}, POLICIES, confirm_replications=300, periods=250)


def get_confirm_costs(results, policy):
    runs = results.runs.query("stage == 'confirm' and policy == @policy")
    return runs["cost"].to_numpy().reshape(3, -1)


def test_gap_table_matches_runs(results):
    costs = get_confirm_costs(results, "high")
    baseline_costs = get_confirm_costs(results, "low_1")
    table = results.table(baseline="low_1")
    expected = costs.mean(1) / baseline_costs.mean(1) - 1
    assert table.frame["high", "gap"].tolist() == pytest.approx([*expected, expected.mean()])
    indices = np.random.default_rng(0).integers(300, size=(4000, 300))
    resampled = costs[:, indices].mean(-1) / baseline_costs[:, indices].mean(-1) - 1
    margins = 1.96 * np.append(resampled.std(1), resampled.mean(0).std())
    assert (table.frame["high", "high"] - table.frame["high", "gap"]).tolist() == pytest.approx(margins, rel=0.05)
    assert results.gaps.groupby("problem")["reference"].first().tolist() == ["a|b *&*", "a|b *&*", "low_1"]


def test_gap_table_marks_best_and_escapes_names(results):
    table = results.table()
    rows = table.markdown.splitlines()[2:]
    assert rows[0] == r"| Problem | low_1 | a\|b \*\&\* | high |"
    assert [row.split(" | ").index("**0**") for row in rows[2:5]] == [2, 2, 1]
    assert rows[5].startswith("| Mean |")
    assert table.latex.count(r"\textbf") == 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_latex_tables_compile(results, tmp_path):
    results.report(tmp_path)
    latex = "".join(path.read_text() for path in (tmp_path / "tables").glob("*.tex"))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}" + latex + r"\end{document}"
    )
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def test_interquartile_mean_trims_outliers():
    scores = np.random.default_rng(0).lognormal(size=(3, 40))
    assert compute_interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25, axis=1))
    assert compute_interquartile_mean(np.array([1, 2, 4, 9, np.inf])) == (2 + 4 + 9) / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "count", "problem_count"), [("tunings", 10, 4), ("seeds", 5, 13), ("replications", 200, 13)]
)
def test_interval_coverage_across_problems(unit, count, problem_count):
    """Costs are skewed, and the noise is correlated across problems, as with common random numbers."""
    rng = np.random.default_rng(count)
    trial_count = 600
    true_gaps = np.geomspace(0.1, 1, problem_count)[:, None]

    def sample_gaps(count):
        noise = 0.6 * rng.normal(size=count) + 0.8 * rng.normal(size=(problem_count, count))
        baseline_costs = 1 + 0.1 * rng.normal(size=count) + np.zeros_like(true_gaps)
        return linearise_gaps(baseline_costs + true_gaps * np.exp(0.4 * noise - 0.08), baseline_costs)

    population = true_gaps.ravel() if unit == "replications" else sample_gaps(200_000).ravel()
    covered = []
    for _ in range(trial_count):
        scores = GapScores(pd.RangeIndex(problem_count), unit, sample_gaps(count))
        estimates = (
            bootstrap_statistic(scores, compute_interquartile_mean),
            scores.estimate_mean_gap(),
            estimate_row_means(scores.gaps[0]),
        )
        targets = compute_interquartile_mean(population), true_gaps.mean(), true_gaps[0, 0]
        covered.append([low <= target <= high for (_, low, high), target in zip(estimates, targets, strict=True)])
    assert np.mean(covered, 0) == pytest.approx(0.95, abs=3 * (0.05 * 0.95 / trial_count) ** 0.5)


def test_profile_counts_problems_within_each_gap(results):
    for _, rows in results.profile.groupby("policy"):
        gaps = results.gaps["gap"][results.gaps["policy"] == rows["policy"].iloc[0]].to_numpy()
        assert rows["share"].tolist() == pytest.approx([(gaps <= gap + 1e-9).mean() for gap in rows["gap"]])


def test_expected_best_gap_matches_enumeration():
    gaps = [0.5, 0.1, np.nan, 0.3, np.nan, 0.9]
    table = compute_expected_best_gaps(pd.DataFrame({"problem": "P", "policy": "A", "tuning": 0, "gap": gaps}))
    assert table["points"].tolist() == [1, 2, 3, 4, 5, 6]
    for row in table.itertuples():
        best = pd.DataFrame(itertools.combinations(gaps, row.points)).min(axis=1)
        assert (row.gap, row.none) == pytest.approx((best.mean(), best.isna().mean()))


def test_robustness_reports_failures_boundaries_and_effects():
    policy = {"kind": "reorder_point", "reorder_point": [-9, -5, 0, 5], "order_up_to": [14, 15, 1e9]}
    results = run_sweep(POISSON, policy)
    costs = results.points["cost"]
    (spread,) = results.spread.itertuples()
    assert (spread.points, spread.failed) == (12, pytest.approx(1 / 3))
    assert (spread.best, spread.median) == pytest.approx((0, costs.median() / costs.min() - 1))
    assert "higher reorder_point" in results.summary["edge"].item()
    assert any("Try a higher reorder_point for reorder_point" in sentence for sentence in results.verdict)
    effects = run_sweep(POISSON, policy | {"order_up_to": [14, 14.1]}).key_effects.set_index("key")["share"]
    assert (effects["reorder_point"] > 0.9, effects["order_up_to"]) == (True, 0)


def test_cost_curves_sum_to_confirm_costs(results):
    curves = results.over_time.query("policy == 'high' and problem == 'shop (holding_cost=1)'")
    assert (curves["period"].tolist(), set(curves["runs"])) == ([*range(3, 250, 3), 250], {300})
    assert curves["cost"] @ np.diff(curves["period"], prepend=0) == pytest.approx(
        get_confirm_costs(results, "high")[0].mean()
    )
    final_regret = results.regret("low_1").query("period == 250 and policy == 'high'")
    comparisons = results.compare(("high", "low_1"))
    assert final_regret["regret"].tolist() == pytest.approx(comparisons["difference"].tolist())
    assert (final_regret["high"] - final_regret["low"]).tolist() == pytest.approx(
        (comparisons["high"] - comparisons["low"]).tolist(), rel=0.4
    )


def test_regret_has_undiscounted_variant():
    results = run_sweep(
        {"kind": "chain"}, [{"kind": "exploit"}, {"kind": "optimal"}], replications=1, confirm_replications=40
    )
    final_regret = results.regret("optimal").iloc[-1]
    totals = results.summary[["cost", "undiscounted_cost"]]
    assert final_regret[["regret", "undiscounted_regret"]].tolist() == pytest.approx(
        (-totals.diff().iloc[1]).tolist(), rel=1e-4
    )
    assert [panel.get_ylabel() for panel in results.figures["regret"].axes] == ["Discounted", "Undiscounted"]


def test_paper_protocol_is_opt_in(results):
    with_protocol = run_sweep(POISSON, POLICIES, confirm_replications=30, report={"paper_protocol": True})
    assert ("paper-tests" in build_tables(results), "paper-tests" in build_tables(with_protocol)) == (False, True)


def test_spread_uses_first_halving_round():
    policies = [BASE_STOCK | {"level": range(8, 24)}]
    halved = run_sweep(POISSON, policies, replications=32, halving=3)
    first_round = run_sweep(POISSON, policies, replications=2)
    pd.testing.assert_frame_equal(halved.spread, first_round.spread)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", [60, 1e30])
def test_problem_without_reference_keeps_its_row(level):
    """At level=60 the best policy has no shortage, and at level=1e30 every run overflows."""
    policies = [BASE_STOCK | {"name": name, "level": level + index} for index, name in enumerate("ab")]
    results = run_sweep(POISSON | {"lead_time": 0, "setup_cost": [0, 1]}, policies, objective={"minimise": "shortage"})
    assert results.table(problems=["shop"]).latex.count("& - & -") == 3
