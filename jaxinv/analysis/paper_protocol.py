"""The protocol of Katanyukul, Chong and Duff: `cash_cost` of 50 runs, 90% intervals, and unpaired tests."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.diagnostic import lilliefors

from jaxinv.analysis.intervals import estimate_cost

MIN_SAMPLE_SIZE = 5
MAX_SAMPLE_SIZE = 50
INTERVAL_LEVEL = 0.90
NORMALITY_SIGNIFICANCE_LEVEL = 0.05


class PaperProtocolTables(NamedTuple):
    """A row for each problem and policy in `intervals`, and for each problem and pair in `tests`."""

    intervals: pd.DataFrame
    tests: pd.DataFrame


def apply_protocol(best_runs: pd.DataFrame, pairs: pd.DataFrame) -> PaperProtocolTables:
    """Compute the intervals and tests on disjoint replications, since the tests assume independent samples.

    Args:
        best_runs: The runs of the best points. With fewer than 50 replications per policy, they are divided equally.
        pairs: The `problem`, `policy` and `baseline` of each test.
    """
    samples = {}
    for problem, runs in best_runs.groupby("problem", observed=True):
        runs_by_policy = runs.groupby("policy", observed=True)
        sample_size = min(MAX_SAMPLE_SIZE, runs_by_policy.size().min() // len(runs_by_policy))
        if sample_size >= MIN_SAMPLE_SIZE and runs["cash_cost"].notna().any():
            for index, (policy, rows) in enumerate(runs_by_policy):
                sample = rows[rows["replication"].between(index * sample_size, (index + 1) * sample_size - 1)]
                samples[problem, policy] = sample["cash_cost"].where(sample["status"] == "ok").to_numpy(float)
    is_normal = {key: _is_normal(sample) for key, sample in samples.items()}
    intervals = [
        (*key, len(sample), *estimate_cost(sample, INTERVAL_LEVEL), is_normal[key]) for key, sample in samples.items()
    ]
    tests = []
    for problem, policy, baseline in pairs[["problem", "policy", "baseline"]].itertuples(index=False):
        if (problem, policy) in samples and (problem, baseline) in samples:
            assume_normal = is_normal[problem, policy] and is_normal[problem, baseline]
            test = _run_unpaired_test(samples[problem, policy], samples[problem, baseline], assume_normal)
            tests.append((problem, policy, baseline, *test))
    return PaperProtocolTables(
        pd.DataFrame(intervals, columns=["problem", "policy", "runs", "cash_cost", "low", "high", "normal"]),
        pd.DataFrame(tests, columns=["problem", "policy", "baseline", "test", "p"]),
    )


def _is_normal(sample: np.ndarray) -> bool:
    """Return whether the Lilliefors test applies and does not reject normality."""
    is_testable = len(sample) >= MIN_SAMPLE_SIZE and sample.std() > 0
    return bool(is_testable and lilliefors(sample)[1] >= NORMALITY_SIGNIFICANCE_LEVEL)


def _run_unpaired_test(first: np.ndarray, second: np.ndarray, assume_normal: bool) -> tuple[str, float]:
    """Return the test's name and its p-value."""
    with warnings.catch_warnings(action="ignore"):  # failed runs give a NaN p-value
        if assume_normal:
            return "t", stats.ttest_ind(first, second).pvalue
        return "rank-sum", stats.ranksums(first, second).pvalue


def find_rank_changes(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the rows whose rank on `cash_cost` differs from their rank on `cost`."""
    table = summary.reindex(columns=["problem", "policy", "cost", "rank", "cash_cost"]).dropna()
    table["rank"] = table.groupby("problem", observed=True)["cost"].rank(method="min").astype(int)
    table["cash_rank"] = table.groupby("problem", observed=True)["cash_cost"].rank(method="min").astype(int)
    return table[table["cash_rank"] != table["rank"]].reset_index(drop=True)
