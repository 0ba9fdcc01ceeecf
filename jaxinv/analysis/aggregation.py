"""Aggregate stored runs, one chunk at a time, into the frames that tables and plots need."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxinv.analysis.result_index import ResultIndex
from jaxinv.store import selection
from jaxinv.store.latest_runs import read_latest_tables
from jaxinv.store.search_state import select_best_points
from jaxinv.store.store import Store

_GROUP_COLUMNS = ["problem", "policy", "stage", "tuning"]
POINT_COLUMNS = [*_GROUP_COLUMNS, "point"]
_PAIRED_COLUMNS = ["problem", "policy", "tuning", "point", "replication", "status", "cost"]
_CURVE_COLUMNS = [*POINT_COLUMNS, "seed", "periods", "cost"]
_POOLED_POINT = -1


def compute_point_means(result_index: ResultIndex) -> pd.DataFrame:
    """Return a row for each point in each stage: its swept parameters, run and failure counts, and mean metrics.

    A point with a failed run has NaN means, since the mean of its other runs would be biased.
    """
    chunk_sums = [_sum_by_point(result_index, frame) for frame in result_index.read_frames("runs")]
    return _reduce_to_means(result_index, chunk_sums)


def compute_first_round_means(result_index: ResultIndex) -> pd.DataFrame:
    """Return the point means of the first round of halving, in which all points have the same replications."""
    chunk_sums = [
        _sum_by_point(result_index, result_index.to_frame(store, table))
        for store in result_index.stores
        for table in store.read_tables("runs", store.phases[:1])
    ]
    return _reduce_to_means(result_index, chunk_sums)


def compute_best_point_means(result_index: ResultIndex, stage: str, best_points: pd.DataFrame) -> pd.DataFrame:
    """Return the means of `best_points` in `stage`. All other points are pooled as point -1, to bound memory."""
    chunk_sums = []
    for store in result_index.stores:
        for phase in store.phases:
            is_scored = phase.startswith(stage)
            for table in read_latest_tables(store, "runs", [phase], None if is_scored else [*_GROUP_COLUMNS, "status"]):
                if is_scored:
                    frame = result_index.to_frame(store, table)
                    points = frame["point"].where(frame["point"].isin(best_points["point"]), _POOLED_POINT)
                    chunk_sums.append(_sum_by_point(result_index, frame.assign(point=points)))
                else:
                    chunk_sums.append(result_index.to_frame(store, _count_runs(table)))
    return _reduce_to_means(result_index, chunk_sums)


def _count_runs(table: pa.Table) -> pa.Table:
    """Count the runs and the failures of each (problem, policy, tuning) in a chunk."""
    group_starts = selection.find_group_starts(table)
    counts = {
        "point": np.full(len(group_starts), _POOLED_POINT),
        "failed": np.add.reduceat(~selection.is_ok(table), group_starts, dtype=int),
        "runs": np.diff(group_starts, append=len(table)),
    }
    return pa.table({name: table[name].take(group_starts) for name in _GROUP_COLUMNS} | counts)


def _reduce_to_means(result_index: ResultIndex, chunk_sums: list[pd.DataFrame]) -> pd.DataFrame:
    """Combine the results of `_sum_by_point` into means. Clears `chunk_sums` to release its memory."""
    if not chunk_sums:
        return _make_empty_frame(result_index, [*POINT_COLUMNS, "runs", "failed", "cost"])
    sums = pd.concat(chunk_sums, ignore_index=True)
    chunk_sums.clear()
    parameters = [name for name in sums if name.startswith("policy.")]
    groups = sums.groupby(POINT_COLUMNS, observed=True)
    table = groups[[name for name in sums if name not in (*POINT_COLUMNS, *parameters)]].sum(min_count=1)
    means = table.drop(columns=["runs", "failed"]).div(table["runs"].where(table["failed"] == 0), axis=0)
    table = means.join(table[["runs", "failed"]])[table.columns].copy()  # consolidates up to thousands of columns
    ratio_weights = result_index.compute_ratio_weights(table)
    table = table.assign(**{name: table[name] / weights for name, weights in ratio_weights.items()})
    return table.join(groups[parameters].first()).reset_index()


def _sum_by_point(result_index: ResultIndex, frame: pd.DataFrame) -> pd.DataFrame:
    """Sum a chunk by point. `reduceat` needs no hashing, and the sort is cheap since the runs are nearly ordered."""
    order, point_starts = _sort_by_point(frame)
    labels = [*POINT_COLUMNS, *(name for name in frame if name.startswith("policy."))]
    summands = {"failed": frame["status"] != "ok"}
    summands |= {name: frame[name] for name in frame if name not in (*labels, "replication", "seed", "status")}
    summands |= {name: frame[name] * weights for name, weights in result_index.compute_ratio_weights(frame).items()}
    sums = {name: np.add.reduceat(values.to_numpy(float)[order], point_starts) for name, values in summands.items()}
    sums |= {"failed": sums["failed"].astype(int), "runs": np.diff(point_starts, append=len(frame))}
    return pd.DataFrame({name: frame[name].array[order[point_starts]] for name in labels} | sums, copy=False)


def _sort_by_point(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the permutation that sorts a chunk by point, and the offset of each point in it."""
    group_key = frame["problem"].cat.codes.to_numpy(np.int64) << 14 | frame["tuning"].to_numpy()
    sort_key = group_key << 28 | frame["point"].to_numpy() + 1
    order = np.argsort(sort_key, kind="stable")
    return order, np.flatnonzero(np.diff(sort_key[order], prepend=-1))


def read_best_runs(result_index: ResultIndex) -> tuple[str, pd.DataFrame]:
    """Return the stage that is scored, and its runs of each best point.

    That is the confirm stage if every store has finished one, and else the tune stage.
    """
    is_confirmed = all(
        "confirm" in store.phases and store.is_phase_finished("confirm") for store in result_index.stores
    )
    problems = [entry.metadata for entry in result_index.problems.values()]
    event_metrics = sorted({metadata["hazard"][0] for metadata in problems})
    metrics = [*result_index.objective.metrics, *result_index.get_metric_names("gaps_on", "cash"), *event_metrics]
    denominators = [
        denominator for metadata in problems for metric, denominator in metadata["ratios"].items() if metric in metrics
    ]
    columns = list(dict.fromkeys([*_PAIRED_COLUMNS, "seed", *metrics, *denominators]))
    read_tables = _read_best_confirm_runs if is_confirmed else _read_best_tune_runs
    frames = [
        result_index.to_frame(store, table) for store in result_index.stores for table in read_tables(store, columns)
    ]
    runs = _concatenate_frames(result_index, frames, list(dict.fromkeys([*_PAIRED_COLUMNS, *metrics])))
    if is_confirmed:
        return "confirm", _linearise_ratios(result_index, runs)
    return "tune", _linearise_ratios(result_index, _select_common_replications(runs))


def _linearise_ratios(result_index: ResultIndex, runs: pd.DataFrame) -> pd.DataFrame:
    """Replace each run's ratio by its contribution to the ratio of totals (the delta method), so that means apply."""
    for name, weights in result_index.compute_ratio_weights(runs).items():
        terms = pd.DataFrame({"weighted": runs[name] * weights, "weight": weights}, runs.index)
        means = terms.groupby([runs["problem"], runs["policy"]], observed=True).transform("mean")
        ratio = means["weighted"] / means["weight"]
        runs = runs.assign(**{name: ratio + weights * (runs[name] - ratio) / means["weight"]})
    return runs


def _select_common_replications(runs: pd.DataFrame) -> pd.DataFrame:
    """Keep the replications that all policies on a problem have. Partial results and merged stores may differ."""
    policy_counts = runs.groupby(["problem", "tuning"], observed=True)["policy"].transform("nunique")
    return runs[runs.groupby(["problem", "replication"], observed=True)["policy"].transform("size") == policy_counts]


def _read_best_confirm_runs(store: Store, columns: list[str]) -> Iterable[pa.Table]:
    tables = store.read_tables("runs", ["confirm"], columns)
    # A sweep that has grown also contains the confirm runs of points that are no longer best.
    best_points = store.read_phase_metadata("confirm").get("winners")
    if best_points is None:
        return tables
    return _filter_best_runs(tables, {tuple(row[:3]): row[3] for row in best_points})


def _read_best_tune_runs(store: Store, columns: list[str]) -> Iterable[pa.Table]:
    tune_phases = [phase for phase in store.phases if phase != "confirm"]
    return _filter_best_runs(read_latest_tables(store, "runs", tune_phases, columns), select_best_points(store))


def _filter_best_runs(
    tables: Iterable[pa.Table], best_points: Mapping[tuple[str, str, int], int]
) -> Iterator[pa.Table]:
    """Yield the rows whose point is the best of their (problem, policy, tuning)."""
    for table in tables:
        groups = list(selection.split_by_selection_key(table))
        row_best_points = np.repeat([best_points.get(key, -1) for key, _ in groups], [len(rows) for _, rows in groups])
        best_runs = table.filter(table["point"].to_numpy() == row_best_points)
        if len(best_runs):
            yield best_runs


def read_first_paths(result_index: ResultIndex, best_points: pd.DataFrame) -> pd.DataFrame:
    """Return the path of each best point's first replication."""
    frames = [frame[frame["replication"] == 0].merge(best_points) for frame in result_index.read_frames("paths")]
    return pd.concat(frames) if frames else _make_empty_frame(result_index, [*POINT_COLUMNS, "period"])


def read_learning_curves(result_index: ResultIndex) -> pd.DataFrame:
    """Return a row for each validation step of each stored training."""
    frames = [
        result_index.to_frame(store, table)
        for store in result_index.stores
        for *_, table in store.read_training_tables(_CURVE_COLUMNS)
    ]
    curves = _concatenate_frames(result_index, frames, _CURVE_COLUMNS)
    # Each round of halving stores a training again, so keep its longest curve.
    curves = curves.iloc[np.argsort([len(costs) for costs in curves["cost"]], kind="stable")]
    curves = curves.drop_duplicates([*POINT_COLUMNS, "seed"], keep="last")
    curves = curves.sort_values([*POINT_COLUMNS, "seed"], ignore_index=True).explode(["periods", "cost"])
    curves.insert(len(POINT_COLUMNS) + 1, "check", curves.groupby(level=0).cumcount())
    return curves.astype({"periods": int, "cost": float}).reset_index(drop=True)


def read_all_rows(result_index: ResultIndex, kind: str, empty_columns: list[str]) -> pd.DataFrame:
    """Return all rows of the tables of `kind`, sorted by stage, problem, policy, point and replication.

    If none is stored, the result has the identifier columns and `empty_columns`.
    """
    columns = [*POINT_COLUMNS, "replication", *empty_columns]
    frame = _concatenate_frames(result_index, list(result_index.read_frames(kind)), columns)
    frame = frame.sort_values(["stage", "problem", "policy", "point", "replication"], kind="stable", ignore_index=True)
    return frame.astype(dict.fromkeys(frame.select_dtypes("float32"), float))  # or pandas would sum in float32


def _concatenate_frames(
    result_index: ResultIndex, frames: list[pd.DataFrame], empty_columns: list[str]
) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True) if frames else _make_empty_frame(result_index, empty_columns)


def _make_empty_frame(result_index: ResultIndex, columns: list[str]) -> pd.DataFrame:
    labels = ("problem", "policy", "stage", "status")
    table = pa.table({name: pa.array([], pa.string() if name in labels else pa.float64()) for name in columns})
    return result_index.to_frame(result_index.stores[0], table)
