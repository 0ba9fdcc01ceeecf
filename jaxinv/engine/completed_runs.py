"""Track the runs that a grown sweep inherits, so that only the others are planned."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from jaxinv.engine.jobs import PointIndices
from jaxinv.store import selection
from jaxinv.store.phases import Phase
from jaxinv.store.store import Store

# The rows are the point index, the seed, and the start and stop of `replication // seed_count`.
_Intervals = Int[np.ndarray, "4 interval"]
_RUN_COLUMNS = ["problem", "policy", "tuning", "point", "replication", "seed"]


class CompletedRuns:
    """The inherited runs of a phase, as intervals of replications. It is empty without a `store`.

    A trained policy's replication uses the seed `replication % seed_count`, so each seed has its own intervals.

    Attributes:
        policy_names: The policies that have any inherited run.
        trainings: The location of each inherited training.
    """

    def __init__(self, store: Store | None = None, phase: Phase | None = None, seed_count: int = 1) -> None:
        parts = defaultdict(list)
        for table in store.read_inherited_tables("runs", phase, _RUN_COLUMNS) if store and phase else ():
            for (problem, policy, _), runs in selection.split_by_selection_key(table):
                parts[problem, policy].append(_find_intervals(runs, seed_count if "seed" in runs.column_names else 1))
        self._intervals = {key: _merge_intervals(np.hstack(intervals)) for key, intervals in parts.items()}
        self.policy_names = {policy for _, policy in parts}
        self.trainings = store.inherited_trainings if store else {}

    def find_missing_runs(
        self, problem: str, policy: str, points: PointIndices, replications: range
    ) -> Iterator[tuple[PointIndices, range]]:
        """Partition the runs of `points` x `replications` that are not completed into rectangular blocks."""
        intervals = self._intervals.get((problem, policy), np.zeros((4, 0), int))
        intervals = intervals[:, slice(*intervals[0].searchsorted([points[0], points[-1] + 1]))]
        offset, seed = divmod(replications.start, replications.step)
        bounds = np.clip(intervals[2:] - offset, 0, len(replications))
        overlaps = (intervals[1] == seed) & (bounds[0] < bounds[1])
        interval_points = intervals[0, overlaps]
        bounds = bounds[:, overlaps]
        for start, stop in pairwise(np.union1d(bounds, [0, len(replications)]).tolist()):
            completed = interval_points[(bounds[0] <= start) & (bounds[1] >= stop)]
            missing = np.setdiff1d(points, completed, assume_unique=True) if len(completed) else points
            if len(missing):
                yield missing, replications[start:stop]


def _find_intervals(runs: pa.Table, seed_count: int) -> _Intervals:
    point = runs["point"].to_numpy()
    replication = runs["replication"].to_numpy()
    first_rows = np.append(0, np.flatnonzero((point[1:] != point[:-1]) | (np.diff(replication) != seed_count)) + 1)
    start, seed = np.divmod(replication[first_rows], seed_count)
    return _merge_intervals(np.stack([point[first_rows], seed, start, start + np.diff(first_rows, append=len(point))]))


def _merge_intervals(intervals: _Intervals) -> _Intervals:
    """Sort `intervals`, and merge adjacent ones."""
    point, seed, start, stop = intervals[:, np.lexsort(intervals[2::-1])]
    is_adjacent = (point[1:] == point[:-1]) & (seed[1:] == seed[:-1]) & (start[1:] == stop[:-1])
    is_first = np.append(True, ~is_adjacent)
    is_last = np.append(~is_adjacent, True)
    return np.stack([point[is_first], seed[is_first], start[is_first], stop[is_last]])
