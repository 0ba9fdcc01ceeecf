"""The cost of the best points over time, from the curves of their confirm runs, or else from their paths."""

from collections.abc import Iterator
from math import ceil, gcd
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxinv.analysis.aggregation import POINT_COLUMNS
from jaxinv.analysis.intervals import estimate_row_means, mark_nonnegative, raise_lower_limit
from jaxinv.analysis.manifest_entries import is_sum_of_charges
from jaxinv.analysis.result_index import ResultIndex
from jaxinv.analysis.units import select_unit
from jaxinv.store import selection
from jaxinv.store.latest_runs import read_latest_tables
from jaxinv.store.store import Store

MIN_BATCH_COUNT = 32  # replications are summed into batches, so that memory does not grow with the run count


class CostCurveSums(NamedTuple):
    """A best point's cost in each bin of periods, summed over batches of its runs."""

    bin_ends: np.ndarray  # the last period of each bin
    totals: np.ndarray  # [(discounted, undiscounted), bin, batch]
    run_counts: np.ndarray  # [batch]
    seed_count: int  # batches cycle through the training seeds; 0 if each batch is a statistical unit

    def compute_unit_means(self, seed_count: int) -> np.ndarray:
        """Return the mean of each seed, or of each batch if `seed_count=0`, shifted to keep the mean of all runs."""
        shape = -1, seed_count or len(self.run_counts)
        totals = self.totals.reshape(2, len(self.bin_ends), *shape).sum(2)
        run_counts = self.run_counts.reshape(shape).sum(0)
        means = totals[..., run_counts > 0] / run_counts[run_counts > 0]
        return means + (totals.sum(-1) / run_counts.sum() - means.mean(-1))[..., None]


CostCurves = dict[tuple[str, str], CostCurveSums]  # by (problem, policy)


def sum_cost_curves(result_index: ResultIndex, stage: str, best_points: pd.DataFrame) -> CostCurves:
    """Sum the cost curves of `best_points` in `stage`. Failed runs are excluded."""
    tuning_count = result_index.spec["tunings"]
    seed_count = gcd(*(store.manifest["seeds"] for store in result_index.stores))
    is_batched_by_tuning = select_unit(tuning_count).name == "tunings"
    batch_count = tuning_count if is_batched_by_tuning else seed_count * ceil(MIN_BATCH_COUNT / seed_count)
    best_point_indices = {tuple(row[:3]): row[3] for row in best_points.itertuples(index=False)}
    curves = CostCurves()
    for store in result_index.stores:
        policy_names = result_index.get_policy_names(store)
        for (problem, stored_name, tuning), points, replications, costs in _read_costs(result_index, store, stage):
            policy = policy_names[stored_name]
            is_best = points == best_point_indices.get((problem, policy, tuning), -1)
            is_selected = is_best & np.isfinite(costs).all((0, 2))
            if not is_selected.any():
                continue
            if (problem, policy) not in curves:
                period_count = result_index.problems[problem].metadata["periods"]
                bin_count = costs.shape[2]
                is_trained = result_index.policies[policy].metadata.get("trains", False)
                curves[problem, policy] = CostCurveSums(
                    bin_ends=np.minimum(np.arange(1, bin_count + 1) * ceil(period_count / bin_count), period_count),
                    totals=np.zeros((2, bin_count, batch_count)),
                    run_counts=np.zeros(batch_count),
                    seed_count=select_unit(tuning_count, [seed_count if is_trained else 0]).seed_count,
                )
            if is_batched_by_tuning:
                batch_indices = np.full(is_selected.sum(), tuning)
            else:
                batch_indices = replications[is_selected] % batch_count
            is_in_batch = batch_indices[:, None] == np.arange(batch_count)
            sums = curves[problem, policy]
            sums.totals[:] += costs[:, is_selected].swapaxes(1, 2) @ is_in_batch.astype(float)
            sums.run_counts[:] += is_in_batch.sum(0)
    return curves


def _read_costs(
    result_index: ResultIndex, store: Store, stage: str
) -> Iterator[tuple[tuple[str, str, int], np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (problem, policy, tuning), points, replications, and costs as [(discounted, undiscounted), run, bin]."""
    cost_columns = ["cost", *result_index.get_metric_names("undiscounted")]
    columns = list(dict.fromkeys([*POINT_COLUMNS, "replication", *cost_columns]))
    kind = "curves" if stage == "confirm" and store.manifest["jaxinv_format"] >= 3 else "paths"
    phases = [phase for phase in store.phases if phase.startswith(stage)]
    for table in read_latest_tables(store, kind, phases, columns):
        for group_key, rows in selection.split_by_selection_key(table):
            metadata = result_index.problems[group_key[0]].metadata
            rows_per_run = 1 if kind == "curves" else metadata["periods"]
            points = rows["point"].to_numpy()[::rows_per_run]
            replications = rows["replication"].to_numpy()[::rows_per_run]
            costs = [
                _flatten_column(rows[name]).reshape(len(points), -1) for name in ("cost", metadata["undiscounted"])
            ]
            yield group_key, points, replications, np.array(costs)


def _flatten_column(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    return (array.flatten() if pa.types.is_nested(array.type) else array).to_numpy(zero_copy_only=False)


def compute_period_costs(result_index: ResultIndex, curves: CostCurves) -> pd.DataFrame:
    """Return the mean cost per period in each bin, with an interval for the undiscounted cost."""
    arrays_by_pair = {}
    for pair, sums in curves.items():
        bin_lengths = np.diff(sums.bin_ends, prepend=0)
        mean, low, high = estimate_row_means(sums.compute_unit_means(sums.seed_count) / bin_lengths[:, None])
        is_charge = is_sum_of_charges(result_index.problems[pair[0]].metadata, "cost")
        is_nonnegative = mark_nonnegative(sums.totals.min(-1), np.count_nonzero(sums.run_counts), is_charge)
        low = raise_lower_limit(mean, low, is_nonnegative)
        run_counts = np.full(len(bin_lengths), sums.run_counts.sum())
        arrays_by_pair[pair] = sums.bin_ends, *mean, low[1], high[1], run_counts
    table = _build_table(result_index, arrays_by_pair, ["cost", "undiscounted_cost", "low", "high", "runs"])
    return table.astype({"runs": int})


def compute_regret(result_index: ResultIndex, curves: CostCurves, baseline: str) -> pd.DataFrame:
    """Return the cumulative cost minus that of `baseline` on the same runs, discounted and not, with intervals."""
    arrays_by_pair = {}
    for (problem, policy), sums in curves.items():
        baseline_sums = curves.get((problem, baseline))
        if baseline_sums is None or policy == baseline:
            continue
        if not np.array_equal(sums.run_counts > 0, baseline_sums.run_counts > 0):
            continue
        bin_ends, bins, baseline_bins = np.intersect1d(sums.bin_ends, baseline_sums.bin_ends, return_indices=True)
        seed_count = max(sums.seed_count, baseline_sums.seed_count)
        totals = sums.compute_unit_means(seed_count).cumsum(1)[:, bins]
        baseline_totals = baseline_sums.compute_unit_means(seed_count).cumsum(1)[:, baseline_bins]
        regret = estimate_row_means(totals - baseline_totals)
        arrays_by_pair[problem, policy] = bin_ends, *np.concatenate(np.swapaxes(regret, 0, 1))
    columns = ["regret", "low", "high"]
    return _build_table(result_index, arrays_by_pair, [*columns, *(f"undiscounted_{name}" for name in columns)])


def _build_table(
    result_index: ResultIndex, arrays_by_pair: dict[tuple[str, str], tuple[np.ndarray, ...]], columns: list[str]
) -> pd.DataFrame:
    """Concatenate the arrays of each (problem, policy), which are `period` and then `columns`."""
    values = np.hstack([np.zeros((1 + len(columns), 0)), *map(np.array, arrays_by_pair.values())])
    table = pd.DataFrame(values.T, columns=["period", *columns]).astype({"period": int})
    row_counts = [len(arrays[0]) for arrays in arrays_by_pair.values()]
    categories = {"problem": list(result_index.problems), "policy": list(result_index.policies)}
    for index, (column, names) in enumerate(categories.items()):
        table.insert(index, column, pd.Categorical([pair[index] for pair in arrays_by_pair], names).repeat(row_counts))
    return table.sort_values(["problem", "policy", "period"], ignore_index=True)
