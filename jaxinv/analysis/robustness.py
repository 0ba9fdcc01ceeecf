"""The sensitivity of each policy to its hyperparameters, over its whole grid in the tune stage."""

from functools import cache, lru_cache

import numpy as np
import pandas as pd

from jaxinv.analysis.gaps import mark_optima
from jaxinv.analysis.result_index import ResultIndex

MAX_LEVELS = 16
_GRID_COLUMNS = ["problem", "policy", "tuning"]
_QUANTILES = {"best": 0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "worst": 1}
_BUDGET_COUNT = 12


def compute_grid_gaps(result_index: ResultIndex, point_means: pd.DataFrame) -> pd.DataFrame:
    """Return the points of the policies that have a grid, with a `gap` that is NaN after a failure or a violated bound.

    The reference is the optimum in the same tuning, or else the best point of any policy.
    """
    points = point_means[point_means["stage"] == "tune"]
    objective = result_index.objective
    is_infeasible = objective.compute_violation([points[name].to_numpy() for name in objective.metrics]) > 0
    values = result_index.select_gap_metric(points)
    is_optimum = mark_optima(result_index, points) & ~is_infeasible
    group_keys = [points["problem"], points["tuning"]]
    optimum = values.where(is_optimum).groupby(group_keys, observed=True).transform("min")
    minimum = values.mask(is_infeasible).groupby(group_keys, observed=True).transform("min")
    reference = optimum.fillna(minimum)
    gap = ((values - reference) / reference.abs().replace(0, np.nan)).mask(is_infeasible)
    parameters = [name for name in points if name.startswith("policy.")]
    table = points[[*_GRID_COLUMNS, *parameters]].assign(gap=gap, failed=points["failed"] > 0, broken=is_infeasible)
    tuned_policies = [name for name, entry in result_index.policies.items() if entry.metadata["points"] > 1]
    return table[table["policy"].isin(tuned_policies) & (reference != 0)]


def compute_gap_quantiles(grid_gaps: pd.DataFrame) -> pd.DataFrame:
    """Return, by problem and policy, the fractions of failed and infeasible points and the others' gap quantiles."""
    groups = grid_gaps.groupby(["problem", "policy"], observed=True)
    table = groups.agg(points=("gap", "size"), failed=("failed", "mean"), out_of_bounds=("broken", "mean"))
    quantiles = groups["gap"].quantile(list(_QUANTILES.values())).unstack().reindex(columns=_QUANTILES.values())
    return table.join(quantiles.set_axis(list(_QUANTILES), axis=1)).reset_index()


def compute_parameter_effects(result_index: ResultIndex, grid_gaps: pd.DataFrame) -> pd.DataFrame:
    """Return, as `share`, the adjusted R² of the points' ranks on each swept parameter alone, averaged over problems.

    Ranks are used because a few outliers would dominate the variance of the costs. Points without a gap rank last.
    """
    rows = []
    for policy, points in grid_gaps.groupby("policy", observed=True):
        problems = points["problem"]
        grids = points["gap"].fillna(np.inf).groupby([problems, points["tuning"]], observed=True)
        ranks = (grids.rank() - 0.5) / grids.transform("size") - 0.5
        total_squares = (ranks**2).groupby(problems, observed=True).sum()
        counts = ranks.groupby(problems, observed=True).size()
        for parameter in result_index.policies[policy].metadata["swept"]:
            levels = bin_values(points[f"policy.{parameter}"], int(np.clip(counts.min() ** 0.5, 2, MAX_LEVELS)))
            cells = ranks.groupby([problems, levels], observed=True).agg(["sum", "size"])
            between_squares = (cells["sum"] ** 2 / cells["size"]).groupby("problem", observed=True)
            unexplained = 1 - between_squares.sum() / total_squares.replace(0, np.nan)
            degrees_of_freedom = counts - between_squares.size()
            adjusted = 1 - unexplained * ((counts - 1) / degrees_of_freedom).where(degrees_of_freedom > 0, 1)
            rows.append((policy, parameter, max(0, adjusted.fillna(0).mean())))
    return pd.DataFrame(rows, columns=["policy", "key", "share"])


def bin_values(values: pd.Series, bin_count: int = MAX_LEVELS) -> pd.Series:
    """Replace each number by the median of its quantile bin, if over `max(bin_count, MAX_LEVELS)` are distinct."""
    if not pd.api.types.is_numeric_dtype(values) or values.nunique() <= max(bin_count, MAX_LEVELS):
        return values
    return values.groupby(pd.qcut(values, bin_count, labels=False, duplicates="drop")).transform("median")


def select_tuned_problems(result_index: ResultIndex, grid_gaps: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows on which a best point is selected: under `trained_on`, those of that problem alone."""
    for policy, entry in result_index.policies.items():
        if problem := entry.metadata["selected_on"]:
            grid_gaps = grid_gaps[(grid_gaps["policy"] != policy) | (grid_gaps["problem"] == problem)]
    return grid_gaps


def compute_expected_best_gaps(grid_gaps: pd.DataFrame) -> pd.DataFrame:
    """Return the expected minimum `gap` of a sample of `points` grid points, drawn without replacement.

    The expectation is conditional on at least one eligible point; `none` is the probability of no eligible point.
    Both are means over the tunings.
    """
    rows = []
    gaps = grid_gaps["gap"].to_numpy()
    for (problem, policy, _), indices in grid_gaps.groupby(_GRID_COLUMNS, observed=True).indices.items():
        eligible_gaps = np.sort(gaps[indices][~np.isnan(gaps[indices])])
        for budget in _select_budgets(len(indices)):
            survival = _compute_miss_probabilities(len(indices), len(eligible_gaps), budget)
            expected_gap = np.nan
            if len(eligible_gaps):
                expected_gap = (survival[:-1] - survival[1:]) @ eligible_gaps / (1 - survival[-1])
            rows.append((problem, policy, budget, expected_gap, survival[-1]))
    table = pd.DataFrame(rows, columns=["problem", "policy", "points", "gap", "none"])
    table = table.astype({name: grid_gaps[name].dtype for name in ("problem", "policy")})
    return table.groupby(["problem", "policy", "points"], observed=True).mean().reset_index()


@cache
def _select_budgets(grid_size: int) -> list[int]:
    return np.unique(np.geomspace(1, grid_size, _BUDGET_COUNT).round().astype(int)).tolist()


@lru_cache(_BUDGET_COUNT)
def _compute_miss_probabilities(grid_size: int, max_rank: int, budget: int) -> np.ndarray:
    """Return the probability that `budget` sampled points miss all of the best 0, 1, ..., `max_rank` points."""
    return np.cumprod(np.append(1, np.maximum(1 - budget / (grid_size - np.arange(max_rank)), 0)))
