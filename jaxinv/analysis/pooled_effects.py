"""One effect for each pair of policies: the mean of its relative differences over the problems.

All problems share common random numbers, so their estimates are correlated. Each statistical unit is therefore averaged
over the problems first, and the interval is a t interval over the units. The set of problems is treated as fixed.
"""

import numpy as np
import pandas as pd

from jaxinv.analysis.gaps import average_columns_by_unit, linearise_gaps
from jaxinv.analysis.intervals import MISSING_ESTIMATE, Estimate, estimate_row_means
from jaxinv.analysis.units import count_seeds, select_unit

_ESTIMATE_COLUMNS = ["relative_difference", "relative_low", "relative_high"]


def pool_effects(best_runs: pd.DataFrame, comparisons: pd.DataFrame, tuning_count: int, metric: str) -> pd.DataFrame:
    """Return a row for each pair in `comparisons`, pooled over the problems on which it has a relative difference.

    Args:
        best_runs: The runs of the best points.
        comparisons: From `compare_policies`.
        tuning_count: The spec's `tunings`; see `select_unit`.
        metric: The column of `best_runs` that `comparisons` tests.
    """
    rows = []
    for pair, tests in comparisons.groupby(["policy", "baseline"], sort=False):
        tests = tests.dropna(subset="relative_difference")
        runs = best_runs[best_runs["policy"].isin(pair) & best_runs["problem"].isin(tests["problem"])]
        unit = select_unit(tuning_count, _list_seed_counts(runs))
        if tests.empty:
            rows.append((*pair, 0, *MISSING_ESTIMATE, 0, unit.name))
            continue
        columns, replications = pd.factorize(runs["replication"].to_numpy(), sort=True)
        values = np.full((len(pair), len(tests), len(replications)), np.nan)
        problem_indices = pd.Index(tests["problem"]).get_indexer(runs["problem"])
        values[(runs["policy"] == pair[1]).to_numpy(int), problem_indices, columns] = runs[metric]
        tunings = np.zeros(len(replications), int)
        tunings[columns] = runs["tuning"]
        effects = linearise_gaps(*values)
        unit_indices = unit.assign_runs(tunings, replications)
        if unit_indices is not None:
            effects = average_columns_by_unit(effects, unit_indices)
        unit_effects = effects.mean(0)  # NaN for a unit that some problem lacks
        estimate = _estimate_effect(unit_effects, tests)
        rows.append((*pair, len(tests), *estimate, np.isfinite(unit_effects).sum(), unit.name))
    table = pd.DataFrame(rows, columns=["policy", "baseline", "problems", *_ESTIMATE_COLUMNS, "units", "unit"])
    return table.astype(dict.fromkeys(_ESTIMATE_COLUMNS, float))


def _list_seed_counts(runs: pd.DataFrame) -> list[int]:
    if "seed" not in runs:
        return []
    return [count_seeds(group) for _, group in runs.groupby(["problem", "policy"], observed=True)]


def _estimate_effect(unit_effects: np.ndarray, tests: pd.DataFrame) -> Estimate[float]:
    """Return the t interval of `unit_effects`, widened by the mean of the problems' allowances for rare events."""
    mean, low, high = map(float, estimate_row_means(unit_effects))
    allowances = tests["relative_allowance"]
    return Estimate(mean, low + allowances.clip(upper=0).mean(), high + allowances.clip(lower=0).mean())
