"""Read a sweep's tables without the runs that a later round of halving repeated after more training."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from jaxinv.store.manifest_queries import find_halved_trainings
from jaxinv.store.phases import build_phases
from jaxinv.store.selection import SelectionKey, split_by_selection_key
from jaxinv.store.store import Store

_POINT_COLUMNS = ["problem", "policy", "tuning", "point"]


def read_latest_tables(
    store: Store, kind: str, phases: Iterable[str] | None = None, columns: list[str] | None = None
) -> Iterator[pa.Table]:
    """Yield the tables of `Store.read_tables`, keeping only the last round's rows of each trained point.

    The tables may also have the columns that identify a point, even if `columns` omits them.
    """
    for phase in store.phases if phases is None else phases:
        continued_points = _find_continued_points(store, phase)
        if not continued_points:
            yield from store.read_tables(kind, [phase], columns)
            continue
        for table in store.read_tables(kind, [phase], columns and list(dict.fromkeys([*columns, *_POINT_COLUMNS]))):
            is_latest = [
                np.isin(rows["point"].to_numpy(), list(continued_points[key]), invert=True)
                for key, rows in split_by_selection_key(table)
            ]
            if latest_rows := table.filter(np.concatenate(is_latest)):
                yield latest_rows


def _find_continued_points(store: Store, phase: str) -> defaultdict[SelectionKey, set[int]]:
    """Return the points that were trained further and rerun in a round after `phase`."""
    continued_points = defaultdict[SelectionKey, set[int]](set)
    halved_policies = find_halved_trainings(store.manifest)
    if not halved_policies:
        return continued_points
    rounds_left = {other.name: other.rounds_left for other in build_phases(store.manifest["spec"])}
    later_rounds = [name for name in rounds_left if name != "confirm" and rounds_left[name] < rounds_left[phase]]
    for table in store.read_tables("runs", later_rounds, _POINT_COLUMNS):
        if table["policy"][0].as_py() in halved_policies:
            for key, rows in split_by_selection_key(table):
                continued_points[key].update(rows["point"].unique().to_pylist())
    return continued_points
