"""Score and rank the points of a grid from their stored runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxinv.errors import InputError
from jaxinv.objective import MIN_RUN_WEIGHT, Objective

SelectionKey = tuple[str, str, int]  # problem, policy and tuning; one best point is selected for each
KEY_COLUMNS = ("problem", "policy", "tuning")


class CandidateScores(NamedTuple):
    """The accumulated metrics of the candidate points of one selection key.

    Attributes:
        points: The indices of the points, in ascending order.
        sums: Shaped (point, 2, metric): the weighted sum of each of the objective's metrics, and the sum of its
            weights. A point's sums are not finite if the status of any of its runs is not "ok".
        run_counts: The number of runs of each point.
    """

    points: np.ndarray = np.zeros(0, int)
    sums: np.ndarray = np.zeros((0, 2, 1))
    run_counts: np.ndarray = np.zeros(0)

    def rank_points(self, objective: Objective) -> np.ndarray:
        """Return the positions of the points that have finite sums and the maximum number of runs, best first.

        Points are ordered by constraint violation, then by the objective's metric, then by index.
        """
        has_all_runs = self.run_counts == self.run_counts.max(initial=0)
        eligible = np.flatnonzero(np.isfinite(self.sums).all((1, 2)) & has_all_runs)
        if len(eligible) < 2:
            return eligible
        means = list((self.sums[eligible, 0] / self.sums[eligible, 1]).T)
        return eligible[np.lexsort((objective.sign * means[0], objective.compute_violation(means)))]

    def select_best(self, count: int, objective: Objective) -> CandidateScores:
        """Keep the first `count` points of `rank_points`."""
        return self.take(np.sort(self.rank_points(objective)[:count]))

    def take(self, positions: np.ndarray) -> CandidateScores:
        """Return the scores at `positions`, which may be a mask."""
        return CandidateScores(*(values[positions] for values in self))


ScoresByKey = defaultdict[SelectionKey, CandidateScores]


def split_by_selection_key(table: pa.Table) -> Iterator[tuple[SelectionKey, pa.Table]]:
    """Split a chunk's table, which has one policy, into contiguous groups of rows with the same selection key."""
    first_rows = find_group_starts(table)
    keys = zip(*(table[name].take(first_rows).to_pylist() for name in KEY_COLUMNS), strict=True)
    row_ranges = pairwise([*first_rows, len(table)])
    return ((key, table[start:stop]) for key, (start, stop) in zip(keys, row_ranges, strict=True))


def find_group_starts(table: pa.Table) -> np.ndarray:
    """Return the index of the first row of each group of `split_by_selection_key`."""
    problems = _combine_dictionary_chunks(table["problem"]).indices.to_numpy()
    tunings = table["tuning"].to_numpy()
    return np.append(0, np.flatnonzero((problems[1:] != problems[:-1]) | (tunings[1:] != tunings[:-1])) + 1)


def is_ok(runs: pa.Table) -> np.ndarray:
    """Return whether each run's status is "ok"."""
    status = _combine_dictionary_chunks(runs["status"])
    return status.indices.to_numpy() == status.dictionary.index("ok").as_py()


def _combine_dictionary_chunks(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.unify_dictionaries().combine_chunks()


def read_metrics(
    runs: pa.Table, metrics: list[str], ratios: dict[str, str]
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each metric, which is NaN for a failed run, and its weights unless they are 1.

    A metric in `ratios` is weighted by the denominator that it maps to.

    Raises:
        InputError: If `runs` lack one of `metrics`.
    """
    for metric in set(metrics) - set(runs.column_names):
        policy = runs["policy"][0].as_py()
        raise InputError(f"objective: the stored runs of policy {policy!r} have no metric {metric!r}")
    ok_mask = is_ok(runs)
    for metric in metrics:
        values = runs[metric].to_numpy() if ok_mask.all() else np.where(ok_mask, runs[metric].to_numpy(), np.nan)
        if metric in ratios:
            weights = np.maximum(runs[ratios[metric]].to_numpy().astype(float), MIN_RUN_WEIGHT)
            yield values, weights
        else:
            yield values, None


def compute_scores(runs: pa.Table, metrics: list[str], ratios: dict[str, str]) -> CandidateScores:
    """Sum the weighted values and the weights of `read_metrics` by point."""
    points = runs["point"].to_numpy()
    offsets = (points - points.min()).astype(np.intp)
    run_counts = np.bincount(offsets)
    sums = [
        (np.bincount(offsets, values), run_counts)
        if weights is None
        else (np.bincount(offsets, values * weights), np.bincount(offsets, weights))
        for values, weights in read_metrics(runs, metrics, ratios)
    ]
    present = np.flatnonzero(run_counts)
    return CandidateScores(present + points.min(), np.array(sums).T[present], run_counts[present])


def merge_scores(partial_scores: list[CandidateScores]) -> CandidateScores:
    """Add the scores of each point."""
    if len(partial_scores) == 1:
        return partial_scores[0]
    points, sums, run_counts = map(np.concatenate, zip(*partial_scores, strict=True))
    order = np.argsort(points, kind="stable")
    offsets = np.flatnonzero(np.diff(points[order], prepend=-1))
    return CandidateScores(
        points[order][offsets], np.add.reduceat(sums[order], offsets), np.add.reduceat(run_counts[order], offsets)
    )
