"""The runs of a race's points, aligned by replication."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from jaxinv.store.migrations import JsonObject
from jaxinv.store.phases import Phase
from jaxinv.store.selection import read_metrics


class PairedRuns(NamedTuple):
    """The objective's metrics in each run of some points. A missing or failed run is NaN.

    Attributes:
        points: The indices of the points, in ascending order.
        terms: Each metric, and then its weight, which is 1 unless the metric is a ratio.
        event_counts: For each point, the number of runs that contain the problem's rare event.
    """

    points: np.ndarray
    terms: Float[np.ndarray, "2 metric point run"]
    event_counts: np.ndarray

    def select_points(self, points: np.ndarray) -> PairedRuns:
        """Return the runs of `points`, which must be among these."""
        rows = self.points.searchsorted(points)
        return PairedRuns(points, self.terms[:, :, rows], self.event_counts[rows])

    def select_complete_replications(self) -> np.ndarray:
        """Return `terms` without the replications that some point lacks, as in partial results."""
        return self.terms[..., np.isfinite(self.terms).all((0, 1, 2))]


def collect_paired_runs(
    points: np.ndarray,
    earlier: PairedRuns | None,
    tables: list[pa.Table],
    phase: Phase,
    metrics: list[str],
    problem: JsonObject,
) -> PairedRuns:
    """Return the runs of `points` up to the end of `phase`.

    Args:
        points: The points to keep, in ascending order. They include those of `earlier`.
        earlier: The runs of the preceding phases.
        tables: The runs of `phase`.
        phase: A phase of the tune stage.
        metrics: The objective's metrics.
        problem: The problem's entry in the manifest.
    """
    terms = np.full((2, len(metrics), len(points), phase.replications.stop), np.nan)
    event_counts = np.zeros(len(points))
    if earlier is not None:
        rows = points.searchsorted(earlier.points)
        terms[:, :, rows, : earlier.terms.shape[3]] = earlier.terms
        event_counts[rows] = earlier.event_counts
    for table in tables:
        runs = table.filter(np.isin(table["point"].to_numpy(), points))
        if not runs:
            continue
        rows = points.searchsorted(runs["point"].to_numpy())
        columns = runs["replication"].to_numpy() % phase.replications_per_tuning
        for index, (values, weights) in enumerate(read_metrics(runs, metrics, problem["ratios"])):
            terms[0, index, rows, columns] = values
            terms[1, index, rows, columns] = 1 if weights is None else weights
        if problem["hazard"][1]:
            event_counts += np.bincount(rows, runs[problem["hazard"][0]].to_numpy() > 0, len(points))
    return PairedRuns(points, terms, event_counts)
