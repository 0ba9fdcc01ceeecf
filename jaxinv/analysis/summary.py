"""Each policy's best point on each problem, with its mean and confidence interval."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from jaxinv.analysis.aggregation import POINT_COLUMNS
from jaxinv.analysis.gaps import mark_optima
from jaxinv.analysis.intervals import Estimate, estimate_group_means, mark_nonnegative, raise_lower_limit
from jaxinv.analysis.manifest_entries import PolicyMetadata, is_sum_of_charges
from jaxinv.analysis.result_index import STATUSES, ResultIndex
from jaxinv.analysis.units import assign_units_by_group
from jaxinv.errors import InputError

_PAIR_COLUMNS = ["problem", "policy"]
_INFORMATION_LEVELS = ("observations", "model", "state")  # the values of `given`, in increasing order
_MIN_BOUNDARY_FRACTION = 0.75  # of the tunings whose best point must be on a grid boundary for it to be reported
_MAX_VECTOR_ELEMENTS = 6  # shown in `best_point`

_PointRecord = Mapping[str, float | str]  # a best point's index, swept parameters and fitted parameters


def build_summary(
    result_index: ResultIndex, stage: str, point_means: pd.DataFrame, best_points: pd.DataFrame, best_runs: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each problem and policy. A policy with a failed run has a note, and no cost or rank.

    Args:
        result_index: The sweep.
        stage: The stage that is scored.
        point_means: From `compute_best_point_means`.
        best_points: The best `point` of each `problem`, `policy` and `tuning`.
        best_runs: The runs of `best_points` in `stage`.

    Raises:
        InputError: If no runs are stored.
    """
    if point_means.empty:
        raise InputError("no runs are stored yet; `jaxinv status` shows the sweep's progress")
    best_means = best_points.merge(point_means[point_means["stage"] == stage]).sort_values("tuning", kind="stable")
    tune_means = point_means[point_means["stage"] == "tune"]
    tune_counts = tune_means.groupby(_PAIR_COLUMNS, observed=True)[["runs", "failed"]].sum()
    tune_counts = tune_counts[~tune_counts.index.isin(result_index.selection_only_pairs)]
    parameters = [name for name in best_means if name.startswith(("policy.", "fitted_"))]
    records_by_pair = defaultdict[tuple[str, str], list[_PointRecord]](list)
    for record in best_means[[*_PAIR_COLUMNS, "point", *parameters]].to_dict("records"):
        records_by_pair[record["problem"], record["policy"]].append(record)
    selections = [(result_index.policies[pair[1]].metadata, records_by_pair[pair]) for pair in tune_counts.index]

    information_levels = [_get_information_level(*selection) for selection in selections]
    table = pd.DataFrame({"given": information_levels, "stage": stage}, tune_counts.index)
    table = table.join(_compute_statistics(result_index, best_runs)).fillna({"runs": 0, "failed": 0})
    table = table.astype({"runs": int, "failed": int})
    table.loc[table["runs"] == 0, "note"] = [
        f"no point finished: {failure_count:,} of {run_count:,} tune runs failed"
        for run_count, failure_count in tune_counts[table["runs"] == 0].itertuples(index=False)
    ]
    table["best_point"] = [_format_best_point(*selection) for selection in selections]
    table["edge"] = [", ".join(_find_grid_boundaries(*selection)) for selection in selections]
    table["tune_failed"] = tune_counts["failed"] / tune_counts["runs"]
    reserved_columns = {*POINT_COLUMNS, *parameters, *table}
    if result_index.optimal_policies:
        reserved_columns.add("regret")
    metrics = [name for name in point_means if name not in reserved_columns or name.startswith("fitted_")]
    table = table.join(_average_tunings(result_index, best_means)[metrics].reindex(table.index[table["cost"].notna()]))
    if "training_improved" in table:  # the hyperparameters of an unimproved training had no effect on its runs
        table.loc[table["training_improved"] == 0, ["best_point", "edge"]] = ["the starting rule", ""]
    table = table.reset_index()
    scored_periods = {
        name: entry.metadata["periods"] - entry.metadata["warmup"] for name, entry in result_index.problems.items()
    }
    undiscounted_cost = result_index.select_metric(table, "undiscounted")
    table["cost_per_period"] = undiscounted_cost / table["problem"].astype(str).map(scored_periods)
    table.insert(2, "rank", _compute_ranks(result_index, table))
    return _add_optimality_gaps(result_index, table)


def _compute_statistics(result_index: ResultIndex, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the run and failure counts, the means with their intervals, and whether the bounds are satisfied."""
    objective = result_index.objective
    tuning_count = result_index.spec["tunings"]
    runs_by_pair = runs.groupby(_PAIR_COLUMNS, observed=True)
    groups = runs_by_pair.ngroup().to_numpy()
    table = runs_by_pair.size().to_frame("runs")
    cells = groups * len(STATUSES) + runs["status"].cat.codes.to_numpy()
    status_counts: np.ndarray = np.bincount(cells, minlength=len(table) * len(STATUSES)).reshape(-1, len(STATUSES))
    table["failed"] = status_counts[:, 1:].sum(1)
    missing_tuning_counts = np.zeros(len(table), int)
    if tuning_count > 1:
        missing_tuning_counts = tuning_count - runs_by_pair["tuning"].nunique().to_numpy()
    notes = [
        _format_failure_note(counts, missing_tuning_count, tuning_count)
        for counts, missing_tuning_count in zip(status_counts.tolist(), missing_tuning_counts, strict=True)
    ]
    is_ranked = np.array([not note for note in notes], bool)
    unit_indices = assign_units_by_group(runs, groups, tuning_count)
    problem_entries = [result_index.problems[problem] for problem, _ in table.index]

    def estimate_metric(metric: str) -> Estimate[np.ndarray]:
        mean, low, high = estimate_group_means(runs[metric].to_numpy(), groups, unit_indices)
        is_charge = [is_sum_of_charges(entry.metadata, metric) for entry in problem_entries]
        is_nonnegative = mark_nonnegative(runs_by_pair[metric].min(), table["runs"], np.array(is_charge, bool))
        estimate = mean, raise_lower_limit(mean, low, is_nonnegative), high
        return Estimate(*(np.where(is_ranked, values, np.nan) for values in estimate))

    table["cost"], table["low"], table["high"] = estimate_metric("cost")
    if objective.metric != "cost":
        table["objective"], table["objective_low"], table["objective_high"] = estimate_metric(objective.metric)
    if objective.bounds:
        violations = np.array(
            [bound.compute_excess(np.array(estimate_metric(bound.metric))) for bound in objective.bounds]
        )
        is_violated = (np.fmin.reduce(violations, 1) > 0).any(0)
        is_satisfied = (np.fmax.reduce(violations, 1) <= 0).all(0)
        table["bounds"] = np.select([~is_ranked, is_violated, is_satisfied], ["", "broken", "held"], "open")
    table["note"] = pd.Series(notes, table.index, object)
    for metric in result_index.get_metric_names("gaps_on"):
        if metric != "cost" and metric in runs:
            table[metric] = estimate_metric(metric).mean
    return table


def _format_failure_note(status_counts: list[int], missing_tuning_count: int, tuning_count: int) -> str:
    """Return why a policy is unranked, or an empty string if it is ranked."""
    run_count = sum(status_counts)
    if failure_count := sum(status_counts[1:]):
        failures = zip(STATUSES[1:], status_counts[1:], strict=True)
        details = ", ".join(f"{count:,} {status}" for status, count in failures if count)
        return f"unranked: of {run_count:,} runs, {details} ({failure_count / run_count:.2%})"
    if missing_tuning_count:
        return f"unranked: no point finished in {missing_tuning_count} of {tuning_count} tunings"
    return ""


def _average_tunings(result_index: ResultIndex, best_means: pd.DataFrame) -> pd.DataFrame:
    """Average the metrics of the best points over the tunings."""
    ratio_weights = result_index.compute_ratio_weights(best_means)
    weighted = best_means.assign(**{name: best_means[name] * weights for name, weights in ratio_weights.items()})
    means = weighted.groupby(_PAIR_COLUMNS, observed=True).mean(numeric_only=True).copy()  # consolidates the columns
    mean_weights = result_index.compute_ratio_weights(means)
    return means.assign(**{name: means[name] / weights for name, weights in mean_weights.items()})


def _compute_ranks(result_index: ResultIndex, table: pd.DataFrame) -> pd.Series:
    """Rank the policies on each problem. Those that violate a bound rank after all others."""
    scores = result_index.objective.sign * table.get("objective", table["cost"])
    ranks = scores.groupby(table["problem"], observed=True).rank(method="min")
    penalised_ranks = ranks + len(result_index.policies) * (table.get("bounds") == "broken")
    return penalised_ranks.groupby(table["problem"], observed=True).rank(method="min").astype("Int64")


def _get_information_level(metadata: PolicyMetadata, records: list[_PointRecord]) -> str:
    """Return the highest `given` among a policy's best points."""
    labels = metadata["given"]
    selected_labels = [labels[int(record["point"]) * len(labels) // metadata["indices"]] for record in records]
    return max(selected_labels or labels, key=_INFORMATION_LEVELS.index)


def _format_best_point(metadata: PolicyMetadata, records: list[_PointRecord]) -> str:
    """Format the parameters of the best point. With several tunings, that is the most frequent one."""
    counts = Counter[str]()
    for record in records:
        values = {name: record[f"policy.{name}"] for name in metadata["swept"]}
        for name, value in record.items():
            if name.startswith("fitted_") and pd.notna(value):
                values[name.removeprefix("fitted_")] = value
        counts[", ".join(f"{name}={text}" for name, text in _format_parameters(values).items())] += 1
    ((text, count),) = counts.most_common(1) or [("", 0)]
    return text if count == len(records) else f"{text} ({count} of {len(records)} tunings)"


def _format_parameters(values: Mapping[str, object]) -> dict[str, str]:
    """Format each value, and collect `levels_0`, `levels_1`, ... into one truncated list `levels`."""
    elements_by_name = defaultdict[str, list[str]](list)
    for name, value in values.items():
        stem, _, suffix = name.rpartition("_")
        is_vector_element = suffix.isdigit() and f"{stem}_0" in values
        elements_by_name[stem if is_vector_element else name].append(_format_value(value))
    formatted = {}
    for name, elements in elements_by_name.items():
        if len(elements) > _MAX_VECTOR_ELEMENTS:
            elements = [*elements[:_MAX_VECTOR_ELEMENTS], "..."]
        formatted[name] = elements[0] if name in values else f"[{', '.join(elements)}]"
    return formatted


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return f"({value})" if " " in str(value) else str(value)


def _find_grid_boundaries(metadata: PolicyMetadata, records: list[_PointRecord]) -> Iterator[str]:
    """Yield the directions in which the grid should be extended, such as "higher learning_rate"."""
    if not records:
        return
    for parameter, boundaries in metadata["edges"].items():
        values = np.array([record[f"policy.{parameter}"] for record in records], float)
        for direction, sign, boundary in zip(("lower", "higher"), (-1, 1), boundaries, strict=True):
            if boundary is not None and np.mean(sign * values >= sign * boundary) >= _MIN_BOUNDARY_FRACTION:
                yield f"{direction} {parameter}"


def _add_optimality_gaps(result_index: ResultIndex, table: pd.DataFrame) -> pd.DataFrame:
    """Add each row's `regret` and relative `gap` to the optimum. They are NaN on a problem without one."""
    if table["policy"].isin(result_index.optimal_policies).any():
        values = result_index.select_gap_metric(table)
        optimal_values = values.where(mark_optima(result_index, table))
        optimum = optimal_values.groupby(table["problem"], observed=True).transform("first")
        table.insert(table.columns.get_loc("high") + 1, "regret", values - optimum)
        table.insert(table.columns.get_loc("regret") + 1, "gap", table["regret"] / optimum.abs().replace(0, np.nan))
    return table
