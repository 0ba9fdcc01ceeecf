"""Map the grid of one resolved spec table into the larger grid of another."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from math import prod
from typing import TypedDict

import numpy as np

from jaxinv.engine.manifest import JsonObject, JsonValue
from jaxinv.spec.axes import RangeAxis, ValueRange
from jaxinv.spec.grid import build_component
from jaxinv.spec.spec_file import convert_named_list
from jaxinv.spec.tables import format_label

_MAX_VALUE_LENGTH = 40  # in messages

GridAxes = list[tuple[list[str], int]]  # as `ParameterGrid.describe_axes` returns them


class AxisMapping(TypedDict):
    """The location of an old axis in the new grid, as stored in the manifest."""

    size: int
    stride: int
    places: list[int] | None  # the new index of each old value, or None if the indices are unchanged


class GridMapping:
    """The location of each point of `old_table` in the grid of `new_table`.

    Args:
        context: The prefix of each message in `conflicts`.
        old_table: The stored table of a problem or a policy.
        old_axes: The axes of its grid.
        new_table: The requested table.
        new_axes: The axes of its grid.

    Attributes:
        conflicts: A message for each difference that prevents a mapping.
        fixed_values: The old value of each parameter that only `new_table` sweeps.
        offset: The contribution of `fixed_values` to each new point index.
        axes: The mapping of each old axis.
    """

    def __init__(
        self, context: str, old_table: JsonObject, old_axes: GridAxes, new_table: JsonObject, new_axes: GridAxes
    ) -> None:
        self._context = context
        self._old_swept = {path for paths, _ in old_axes for path in paths}
        self._new_swept = {path for paths, _ in new_axes for path in paths}
        self._values: dict[str, tuple[list[JsonValue], list[JsonValue]]] = {}  # the old and new ones of a listed key
        self.conflicts: list[str] = []
        self.fixed_values: dict[str, object] = {}
        self.offset = 0
        self.axes: list[AxisMapping] = []
        ignored = {"problems": None, "samples": None}
        self._compare_values(old_table | ignored, new_table | ignored, "")
        old_samples = old_table.get("samples") or 0
        new_samples = new_table.get("samples") or 0
        if bool(old_samples) != bool(new_samples) or old_samples > new_samples:
            self._add_conflict("samples", old_table["samples"], new_table["samples"])
        if self.conflicts:
            return
        locations: dict[str, tuple[int, list[int] | None]] = {}
        for position, (paths, _) in enumerate(new_axes):
            stride = prod(size for _, size in new_axes[position + 1 :])
            indices = self._map_axis(paths) if self._values.keys() >= set(paths) else None
            locations[paths[0]] = stride, indices
            if indices and paths[0] not in self._old_swept:
                self.offset += stride * indices[0]
                self.fixed_values |= {path: format_label(self._values[path][1][indices[0]]) for path in paths}
        for paths, size in old_axes:
            stride, indices = locations[paths[0]]
            self.axes.append({"size": size, "stride": stride, "places": indices})

    def list_new_indices(self) -> list[int]:
        """Return the new index of each old point. The grid must have no sampled axis."""
        indices = np.array([self.offset])
        for axis in self.axes:
            indices = np.add.outer(indices, axis["stride"] * np.array(axis["places"])).ravel()
        return indices.tolist()

    def _compare_values(self, old: JsonValue, new: JsonValue, path: str) -> None:
        old_members = convert_named_list(old) if isinstance(old, list) else None
        if isinstance(old_members, dict) and list(old_members) == list(convert_named_list(new) or ()):
            old = old_members
            new = convert_named_list(new)
        elif self._has_swept_entries(old, new, path):
            old = {str(index): entry for index, entry in enumerate(old)}
            new = {str(index): entry for index, entry in enumerate(new)}
        if path in self._new_swept and (new_values := _list_axis_values(new)) is not None:
            old_values = _list_axis_values(old) if path in self._old_swept else [old]
            if old_values is None or any(other.startswith(f"{path}.") for other in self._old_swept):
                self._add_conflict(path, old, new)
            else:
                self._values[path] = old_values, new_values
        elif (
            isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys() and path not in self._old_swept
        ):
            for name in old:
                self._compare_values(old[name], new[name], f"{path}.{name}".lstrip("."))
        elif old != new and path:
            self._add_conflict(path, old, new)
        elif old != new:
            self._add_conflict("kind", old["kind"], new["kind"])

    def _has_swept_entries(self, old: JsonValue, new: JsonValue, path: str) -> bool:
        are_vectors = isinstance(old, list) and isinstance(new, list)
        return are_vectors and any(f"{path}.{index}" in self._new_swept for index in range(len(new)))

    def _map_axis(self, paths: list[str]) -> list[int] | None:
        """Return the new index of each old value of the axis that sweeps `paths`, or None if one is missing."""
        old_columns, new_columns = zip(*(self._values[path] for path in paths), strict=True)
        new_indices = {key: index for index, key in enumerate(_enumerate_occurrences(new_columns))}
        old_keys = list(_enumerate_occurrences(old_columns))
        for text, occurrence in old_keys:
            if (text, occurrence) not in new_indices:
                value = f"{'a duplicate of ' if occurrence else ''}{text[:_MAX_VALUE_LENGTH]}"
                self.conflicts.append(f"{self._context}: {', '.join(paths)} no longer includes {value}")
                return None
        return [new_indices[key] for key in old_keys]

    def _add_conflict(self, path: str, old: JsonValue, new: JsonValue) -> None:
        self.conflicts.append(f"{self._context}: {describe_change(path, old, new)}")


def describe_change(name: str, old: JsonValue, new: JsonValue) -> str:
    """Return a message that shows both values of the parameter `name`.

    Example:
        >>> describe_change("seed", 0, 1)
        'seed changed from 0 to 1'
    """
    old_text = _format_value(old)
    new_text = _format_value(new)
    return f"{name} changed from {old_text} to {new_text}" if old_text != new_text else f"{name} differs"


def _format_value(value: JsonValue) -> str:
    text = json.dumps(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def _list_axis_values(axis: JsonValue) -> list[JsonValue] | None:
    """Return the values of a swept parameter, or None if it is sampled."""
    if isinstance(axis, list):
        return axis
    if not (isinstance(axis, dict) and axis.get("count")):
        return None
    spaced = RangeAxis((), build_component(ValueRange, axis, ""), isinstance(axis["low"], int), axis["count"])
    return spaced.take(np.arange(spaced.size))[()].tolist()


def _enumerate_occurrences(columns: Iterable[list[JsonValue]]) -> Iterator[tuple[str, int]]:
    """Yield each row as JSON, with its number of earlier occurrences. A range of integers may have duplicates."""
    counts = Counter[str]()
    for row in zip(*columns, strict=True):
        text = ", ".join(json.dumps(float(value) if type(value) is int else value, sort_keys=True) for value in row)
        yield text, counts[text]
        counts[text] += 1
