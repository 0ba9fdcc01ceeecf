"""Each policy's relative gap to a reference policy on each problem, paired by replication."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxinv.analysis.intervals import MISSING_ESTIMATE, Estimate, estimate_row_means
from jaxinv.analysis.result_index import ResultIndex
from jaxinv.analysis.units import UnitName, count_seeds, select_unit


class GapScores(NamedTuple):
    """One policy's gaps, as [problem, unit]. They are inf where the policy is unranked or violates a bound."""

    problems: pd.Index
    unit: UnitName
    gaps: np.ndarray

    def select_problems(self, problems: list[str]) -> "GapScores":
        """Return the rows of `problems`, in their existing order."""
        is_selected = self.problems.isin(problems)
        return self._replace(problems=self.problems[is_selected], gaps=self.gaps[is_selected])

    def estimate_mean_gap(self) -> Estimate[float]:
        """Return the mean gap. Problems share common random numbers, so each unit is averaged over them first."""
        if not (np.isfinite(np.nansum(self.gaps)) and len(self.gaps)):
            return MISSING_ESTIMATE
        mean, low, high = estimate_row_means(self.gaps.mean(0))
        return Estimate(float(mean), float(low), float(high))


def mark_optima(result_index: ResultIndex, table: pd.DataFrame) -> pd.Series:
    """Return which rows of a summary, or of a table of points, are optimal for the metric that is scored.

    `optimal` minimises `cost`. It is not optimal under another objective, where it violates a bound, or where it was
    solved for the long run and the scored horizon is too short. A solution for the exact horizon takes precedence.
    """
    objective = result_index.objective
    problems = [
        name
        for name, entry in result_index.problems.items()
        if objective.sign > 0 and objective.metric in ("cost", entry.metadata["gaps_on"])
    ]
    is_optimum = table["policy"].isin(result_index.optimal_policies) & table["problem"].isin(problems)
    if "bounds" in table:
        is_optimum &= table["bounds"] != "broken"
    if "high" in table:  # earlier releases did not store `fits_run`, so look for a significantly cheaper policy
        is_dominated = table["high"].groupby(table["problem"], observed=True).transform("min") < table["low"]
        is_optimum &= ~(is_dominated & pd.isna(table.get("fits_run", np.nan)))
    if "fits_run" in table:
        is_optimum &= table["fits_run"] != 0
        is_exact = is_optimum & (table["long_run"] == 0)
        is_optimum &= is_exact | ~table["problem"].isin(table["problem"][is_exact])
    return is_optimum


def select_references(result_index: ResultIndex, summary: pd.DataFrame, baseline: str | None = None) -> pd.Series:
    """Return each problem's reference policy: `baseline`, or else the optimum, or else its best policy."""
    ranked = summary.dropna(subset="rank")
    if baseline:
        ranked = ranked[ranked["policy"] == baseline]
    elif "bounds" in ranked:
        ranked = ranked[ranked["bounds"] != "broken"]
    ranked = ranked.assign(is_suboptimal=~mark_optima(result_index, ranked))
    references = ranked.sort_values(["problem", "is_suboptimal", "rank"]).drop_duplicates("problem")
    return references.astype({"problem": str, "policy": str}).set_index("problem")["policy"]


def compute_gap_scores(
    result_index: ResultIndex, summary: pd.DataFrame, runs: pd.DataFrame, references: pd.Series
) -> dict[str, GapScores]:
    """Return each policy's gaps by problem and statistical unit.

    Args:
        result_index: The sweep.
        summary: Gives each policy's `rank` and `bounds`.
        runs: The runs of the best points.
        references: The reference policy of each problem, from `select_references`.
    """
    run_columns, replications = pd.factorize(runs["replication"], sort=True)
    problem_codes = runs["problem"].cat.codes.to_numpy()
    values = result_index.select_gap_metric(runs).to_numpy(float)
    run_indices_by_policy = runs.groupby("policy", observed=True).indices
    all_problems = pd.Index(list(result_index.problems))
    seeds = runs[runs.columns.intersection(["seed"])]
    seed_counts = {policy: count_seeds(seeds.iloc[indices]) for policy, indices in run_indices_by_policy.items()}
    tunings = np.zeros(len(replications), int)
    tunings[run_columns] = runs["tuning"]

    def pivot_values(policy: str, problems: pd.Index) -> np.ndarray:
        """Return the policy's values as [problem, replication], with NaN for a missing run."""
        run_indices = run_indices_by_policy.get(policy, np.zeros(0, int))
        run_rows = problems.get_indexer(all_problems)[problem_codes[run_indices]]
        selected_indices = run_indices[run_rows >= 0]
        matrix = np.full((len(problems), len(replications)), np.nan)
        matrix[run_rows[run_rows >= 0], run_columns[selected_indices]] = values[selected_indices]
        return matrix

    reference_values = np.full((len(references), len(replications)), np.nan)
    for policy in references.unique():
        reference_values[references == policy] = pivot_values(policy, references.index[references == policy])
    scores = {}
    for policy, rows in summary[summary["problem"].isin(references.index)].groupby("policy", observed=True):
        problems = pd.Index(rows["problem"].astype(str))
        gaps = linearise_gaps(pivot_values(policy, problems), reference_values[references.index.get_indexer(problems)])
        paired_seed_counts = [seed_counts.get(name, 0) for name in {policy, *references[problems]}]
        unit = select_unit(result_index.spec["tunings"], paired_seed_counts)
        unit_indices = unit.assign_runs(tunings, replications.to_numpy())
        if unit_indices is not None:
            gaps = average_columns_by_unit(gaps, unit_indices)
        gaps[(rows["rank"].isna() | (rows.get("bounds") == "broken")).to_numpy()] = np.inf
        scores[policy] = GapScores(problems, unit.name, gaps).select_problems(list(problems[~np.isnan(gaps).all(1)]))
    return scores


def group_by_seed_counts(runs: pd.DataFrame, references: pd.Series) -> list[pd.Series]:
    """Split `references` into groups of problems on which the same policies have the same number of training seeds."""
    if "seed" not in runs:
        return [references]
    last_seeds = runs.groupby(["problem", "policy"], observed=True)["seed"].max().unstack()
    last_seeds = last_seeds.rename(index=str).reindex(references.index).fillna(0)
    _, group_indices = np.unique(last_seeds.to_numpy(int), axis=0, return_inverse=True)
    return [group for _, group in references.groupby(group_indices.ravel())]


def linearise_gaps(values: np.ndarray, reference_values: np.ndarray) -> np.ndarray:
    """Return each run's contribution to its row's gap, by the delta method, so that t intervals of means apply.

    The gap is `mean(values - reference_values) / |mean(reference_values)|`, or NaN if the denominator is 0.
    """
    difference = values - reference_values
    reference_values = np.where(np.isnan(difference), np.nan, reference_values)
    reference_mean = estimate_row_means(reference_values).mean[:, None]
    reference_mean[reference_mean == 0] = np.nan
    gap = estimate_row_means(difference).mean[:, None] / abs(reference_mean)
    return difference / abs(reference_mean) - gap * (reference_values / reference_mean - 1)


def average_columns_by_unit(values: np.ndarray, unit_indices: np.ndarray) -> np.ndarray:
    """Average the columns of each unit, ignoring NaN, and shift each row so that its mean is unchanged."""
    order = np.argsort(unit_indices, kind="stable")
    unit_starts = np.flatnonzero(np.diff(unit_indices[order], prepend=-1))
    is_present = ~np.isnan(values[:, order])
    sums = np.add.reduceat(np.where(is_present, values[:, order], 0), unit_starts, 1, float)
    counts = np.add.reduceat(is_present, unit_starts, 1, float)
    with np.errstate(invalid="ignore"):
        means = sums / counts
        return means + np.nan_to_num(sums.sum(1) / counts.sum(1) - estimate_row_means(means).mean)[:, None]


def tabulate_gaps(result_index: ResultIndex, scores: dict[str, GapScores], references: pd.Series) -> pd.DataFrame:
    """Return a row for each problem and policy, with its gap and a 95% interval."""
    columns = ["problem", "policy", "reference", "gap", "low", "high", "unit"]
    frames = []
    for policy, (problems, unit, gaps) in scores.items():
        values = problems, policy, references[problems].to_numpy(), *estimate_row_means(gaps), unit
        frames.append(pd.DataFrame(dict(zip(columns, values, strict=True))))
    table = pd.concat(frames).replace(np.inf, np.nan) if frames else pd.DataFrame(columns=columns)
    categories = {"problem": list(result_index.problems), "policy": list(result_index.policies)}
    table = table.astype({column: pd.CategoricalDtype(names) for column, names in categories.items()})
    return table.sort_values(["problem", "policy"], ignore_index=True)
