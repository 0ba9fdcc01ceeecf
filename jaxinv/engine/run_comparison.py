"""Compare stored runs with recomputed ones, bit for bit or in distribution."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import stats

FALSE_POSITIVE_RATE = 0.001  # family-wise
ROUNDING_TOLERANCE = 1e-4  # relative
_TESTS_PER_COMPARISON = 3
_RUN_KEY = ["problem", "tuning", "point", "replication"]
_SUFFIXES = "", "_recomputed"


class VerificationResult(NamedTuple):
    """The result of one check."""

    passed: bool
    message: str


def compare_runs_bitwise(stored: pd.DataFrame, recomputed: pd.DataFrame) -> VerificationResult:
    """Compare the status and the metrics of runs that are matched by their keys."""
    runs = stored.merge(recomputed, "left", on=_RUN_KEY, suffixes=_SUFFIXES)
    for column in stored.columns[stored.columns.get_loc("status") :]:
        old, new = (view_as_bits(pa.chunked_array([runs[column + suffix].to_numpy()])) for suffix in _SUFFIXES)
        differing = np.flatnonzero(old != new)
        if len(differing):
            row = runs.iloc[differing[0]]
            location = ", ".join(f"{key} {row[key]}" for key in _RUN_KEY)
            return VerificationResult(
                False,
                f"{column} differs in {len(differing):,} of {len(runs):,} runs. "
                f"At {location}: stored {row[column]}, recomputed {row[f'{column}_recomputed']}.",
            )
    return VerificationResult(True, f"{len(runs):,} runs agree bit for bit.")


def find_table_difference(kind: str, stored: pa.Table | None, recomputed: pa.Table) -> str | None:
    """Describe the first difference between two tables of one `kind`, or return None if they are identical."""
    if stored is None or stored.shape != recomputed.shape or stored.column_names != recomputed.column_names:
        return f"the rows or columns of the {kind} table differ from the plan."
    for column in recomputed.column_names:
        old = view_as_bits(stored[column])
        new = view_as_bits(recomputed[column])
        if np.array_equal(old, new):
            continue
        if kind in ("weights", "curves") or old.shape != new.shape:
            return f"the {kind} differ."
        differing = np.flatnonzero(old != new)
        row = stored.slice(differing[0], 1).to_pylist()[0]
        location = ", ".join(f"{key} {row[key]}" for key in ("problem", "policy", "point", "replication"))
        return (
            f"{column} differs in {len(differing):,} of {len(recomputed):,} {kind} rows. "
            f"At {location}: stored {row[column]}, recomputed {recomputed[column][differing[0]]}."
        )
    return None


def view_as_bits(column: pa.ChunkedArray) -> np.ndarray:
    """Return the flattened values of `column`, with floats viewed as integers so that a NaN equals itself."""
    array = column.combine_chunks()
    array = array.flatten() if pa.types.is_nested(array.type) else array
    values = array.to_numpy(zero_copy_only=False)
    return values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values


def compare_runs_in_distribution(
    stored: pd.DataFrame, recomputed: pd.DataFrame, comparison_count: int
) -> VerificationResult:
    """Apply paired t-tests to the cost and the failure rate, and a Kolmogorov-Smirnov test to the cost.

    The sampling unit is the replication, since grid points use common random numbers. Differences within
    `ROUNDING_TOLERANCE` count as zero. The threshold is Bonferroni-corrected for `comparison_count` calls.
    """
    runs = stored.merge(recomputed, on=_RUN_KEY, suffixes=_SUFFIXES)
    old = runs["cost"].astype(float)
    new = runs["cost_recomputed"].astype(float)
    new = new.mask((new - old).abs() <= ROUNDING_TOLERANCE * old.abs(), old)
    failure_difference = (runs["status_recomputed"] != "ok").astype(float) - (runs["status"] != "ok")
    pairs = pd.DataFrame({"old": old, "new": new}).where(old.notna() == new.notna())
    means = pairs.assign(failure_difference=failure_difference).groupby(runs["replication"]).mean()
    costs = means.dropna()
    p_value = min(_test_zero_mean(costs["new"] - costs["old"]), _test_zero_mean(means["failure_difference"]))
    if len(costs) > 1:
        p_value = min(p_value, stats.ks_2samp(costs["old"], costs["new"], method="asymp").pvalue)
    matching_fraction = ((old == new) | (old.isna() & new.isna())).mean()
    matches = f"{matching_fraction:.1%} of {len(stored):,} runs match within rounding"
    if len(runs) == len(stored) and p_value >= FALSE_POSITIVE_RATE / _TESTS_PER_COMPARISON / comparison_count:
        return VerificationResult(True, f"agrees in distribution (minimum p = {p_value:.2g}); {matches}.")
    return VerificationResult(
        False,
        f"differs in distribution (p = {p_value:.2g}): stored mean cost {old.mean():.6g}, "
        f"recomputed {new.mean():.6g}; {matches}.",
    )


def _test_zero_mean(differences: pd.Series) -> float:
    """Return the p-value of a t-test of zero mean."""
    if len(differences) < 2 or not differences.any():
        return 1.0
    return 0.0 if differences.nunique() == 1 else float(stats.ttest_1samp(differences, 0).pvalue)
