"""Partition problems, grid points and replications into the rectangular blocks that jobs run."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from jaxinv.core.binding import needs_building
from jaxinv.engine.batches import ProblemBatch
from jaxinv.engine.completed_runs import CompletedRuns
from jaxinv.engine.jobs import PointIndices, get_first_index, has_points_per_problem
from jaxinv.spec.policy_grid import PolicyGrid

TagT = TypeVar("TagT", bound=Hashable)


def count_points(points: PointIndices) -> int:
    """Return the number of grid points for each problem."""
    return len(points) if isinstance(points, range) else points.shape[-1]


def split_points(policy_grid: PolicyGrid, points: PointIndices) -> Iterator[PointIndices]:
    """Split a variant's `points` into groups that can share a tile."""
    if count_points(points) > 1 and _needs_separate_job(policy_grid, get_first_index(points)):
        return (points[index : index + 1] for index in range(len(points)))
    return iter([points])


def split_range(replications: range, boundaries: Iterable[int]) -> list[range]:
    """Split `replications` at each of `boundaries` that it contains.

    Example:
        >>> split_range(range(10), [4, 20])
        [range(0, 4), range(4, 10)]
    """
    edges = {replications.start, replications.stop, *(edge for edge in boundaries if edge in replications)}
    return [range(start, stop) for start, stop in pairwise(sorted(edges))]


def find_missing_blocks(
    completed: CompletedRuns, batch: ProblemBatch, policy_grid: PolicyGrid, points: PointIndices, replications: range
) -> Iterator[tuple[ProblemBatch, PointIndices, range]]:
    """Partition the runs of `batch` x `points` x `replications` that are not `completed`."""
    if policy_grid.name not in completed.policy_names:
        return iter([(batch, points, replications)])
    rows = np.asarray(points) if has_points_per_problem(points) else [points] * len(batch.scenarios)
    entries = (
        (index, *block)
        for index, (scenario, row) in enumerate(zip(batch.scenarios, rows, strict=True))
        for block in completed.find_missing_runs(scenario.name, policy_grid.name, row, replications)
    )
    return regroup_problems(batch, policy_grid, entries)


def split_blocks_by_problem(
    blocks: Iterable[tuple[ProblemBatch, PointIndices, range]],
) -> Iterator[tuple[ProblemBatch, PointIndices, range]]:
    """Yield a block for each problem of `blocks`, whose problems share their points."""
    for batch, points, replications in blocks:
        yield from ((ProblemBatch([scenario], {}), points, replications) for scenario in batch.scenarios)


def regroup_problems(
    batch: ProblemBatch, policy_grid: PolicyGrid, entries: Iterable[tuple[int, PointIndices, TagT]]
) -> Iterator[tuple[ProblemBatch, PointIndices, TagT]]:
    """Group the problems that have the same tag and the same number of points.

    Args:
        batch: The problems.
        policy_grid: The policy. If its points need separate jobs, a group's problems must have identical points.
        entries: The index of a problem in `batch`, its points, and a tag.
    """
    groups = defaultdict(list)
    needs_equal_points = None
    for index, points, tag in entries:
        if needs_equal_points is None:
            needs_equal_points = len(batch.scenarios) > 1 and _needs_separate_job(policy_grid, points[0])
        groups[tuple(points) if needs_equal_points else len(points), tag].append((index, points))
    for (_, tag), members in groups.items():
        indices, rows = zip(*members, strict=True)
        is_shared = all(row is rows[0] or np.array_equal(row, rows[0]) for row in rows)
        yield batch.select_problems(list(indices)), rows[0] if is_shared else np.array(rows), tag


def _needs_separate_job(policy_grid: PolicyGrid, point_index: int) -> bool:
    return any(map(needs_building, policy_grid.specialize(point_index)))
