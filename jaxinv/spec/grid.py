"""The parameter grid that one table of a spec defines."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from math import prod
from typing import Generic, Self, TypeVar

import numpy as np
from typing_extensions import override

from jaxinv.core import Component
from jaxinv.errors import InputError
from jaxinv.spec.axes import (
    MAX_POINTS,
    Axis,
    KeyPath,
    ListAxis,
    RangeAxis,
    ValuesByPath,
)
from jaxinv.spec.components import get_declaration, replace_paths, validate_component
from jaxinv.spec.layout import arrange_axes
from jaxinv.spec.sampling import SampledAxis, SampledChoice
from jaxinv.spec.table_parser import TableParser
from jaxinv.spec.tables import Label, SpecTable, format_label, to_table

ComponentT = TypeVar("ComponentT", bound=Component)

MAX_VARIANTS = 100_000
_MAX_INSPECTED_VALUES = 1024  # for each axis, in validation and in the search for extreme values
_SAMPLED_EDGE_FRACTIONS = (0.05, 0.95)


class ParameterGrid(Generic[ComponentT]):
    """The Cartesian product of a component's swept parameters. A point is an index, and is built on demand.

    If a static parameter is sampled, each sample selects one of its values, and the other indices are not points.

    >>> from jaxinv.spec.axes import ValueRange
    >>> grid = ParameterGrid(ValueRange, {"high": [2, 3], "scale": ["linear", "log"]}, "example")
    >>> grid.size, grid.get_swept_values(1)
    (4, {'scale': 'linear', 'high': 3.0})

    Args:
        cls: The class of the component.
        table: Its parameters. A list or a range instead of a single value defines an axis.
        location: The prefix of error messages.
        sampling: The size, method and seed of the sample from the `choices` and the ranges that have no `count`.
        zip_groups: The dotted names of each group of swept parameters that vary together.

    Attributes:
        base: The component with each swept parameter at its first value.
        outer_axes: The axes whose values cannot share a tile. Each combination of their values is a variant.
        inner_axes: The axes of non-static numbers. They vary fastest.
        sampled_axis: The last inner axis, if the grid is sampled.
        inner_size: The number of indices in each variant.
        index_count: The number of indices.
        size: The number of points.
        resolved: The table with every default filled in.
        classes: Every class that a point is built from.
    """

    def __init__(
        self,
        cls: type[ComponentT],
        table: SpecTable,
        location: str,
        sampling: SampledAxis | None = None,
        zip_groups: Sequence[Sequence[str]] = (),
    ) -> None:
        parser = _GridParser(location)
        self.base, self.resolved = parser.parse_table(cls, table, ())
        self.location = location
        self.classes = parser.classes
        self.outer_axes, self.inner_axes, self.sampled_axis = arrange_axes(parser.swept, zip_groups, sampling, location)
        self._static_dimensions = self.sampled_axis.static_dimensions if self.sampled_axis else []
        self._resampled_grids: dict[int, Self] = {}
        self.variant_count = prod(axis.size for axis in self.outer_axes)
        self.inner_size = prod(axis.size for axis in self.inner_axes)
        self.index_count = self.variant_count * self.inner_size
        self.size = self.index_count // prod(dimension.axis.size for dimension in self._static_dimensions)
        if self.index_count > MAX_POINTS:
            counted = "points" if self.size == self.index_count else "combinations of a sample and a variant"
            raise InputError(
                f"{location}: the grid has {self.index_count:,} {counted}, and the limit is {MAX_POINTS:,}"
            )
        if self.variant_count > MAX_VARIANTS:
            raise InputError(
                f"{location}: the grid has {self.variant_count:,} variants, and the limit is {MAX_VARIANTS:,}"
            )

    def resample_for_tuning(self, tuning: int) -> Self:
        """Return the grid of one tuning. Each draws new samples, so the variance across tunings includes sampling."""
        if not (tuning and self.sampled_axis):
            return self
        if tuning in self._resampled_grids:
            return self._resampled_grids[tuning]
        axis = dataclasses.replace(self.sampled_axis, seed=self.sampled_axis.seed + (tuning << 32))
        return self._resampled_grids.setdefault(tuning, self.with_sampled_axis(axis))

    def with_sampled_axis(self, axis: SampledAxis) -> Self:
        """Return a copy of a sampled grid with other samples of the same dimensions."""
        grid = copy.copy(self)
        grid.sampled_axis = axis
        grid.inner_axes = [*self.inner_axes[:-1], axis]
        return grid

    def list_points(self, samples: range) -> np.ndarray:
        """Return the points of a sampled grid that belong to `samples`, in ascending order."""
        assert self.sampled_axis is not None
        sample_indices = np.arange(samples.start, samples.stop)
        fractions = self.sampled_axis.get_fractions(sample_indices)
        selected_indices = {
            id(dimension.axis): dimension.get_indices(fractions[:, column])
            for column, dimension in enumerate(self._static_dimensions, len(self.sampled_axis.dimensions))
        }
        points = np.zeros((1, len(samples)), int)  # [combination of the enumerated axes, sample]
        for axis in (*self.outer_axes, *self.inner_axes[:-1]):
            indices = selected_indices.get(id(axis), np.arange(axis.size)[:, None])
            points = (points[:, None] * axis.size + indices).reshape(-1, len(samples))
        return np.sort((points * self.sampled_axis.size + sample_indices).ravel())

    def describe_axes(self) -> list[tuple[list[str], int]]:
        """Return the dotted names and the size of each axis. The names of the sampled axis start with "samples"."""
        return [
            (
                ["samples"] * (axis is self.sampled_axis) + [".".join(path) for path in axis.take(np.arange(1))],
                axis.size,
            )
            for axis in (*self.outer_axes, *self.inner_axes)
        ]

    def get_values(self, points: np.ndarray) -> ValuesByPath:
        """Return the values of every swept parameter at `points`."""
        return _take_from_axes(self.outer_axes, points // self.inner_size) | self.get_numeric_values(points)

    def get_numeric_values(self, points: np.ndarray) -> ValuesByPath:
        """Return the values of the inner axes at `points`."""
        indices = points % self.inner_size
        if indices.size < 2 or 2 * np.ptp(indices) > indices.size:
            return _take_from_axes(self.inner_axes, indices)
        min_index = indices.min()  # each point is repeated for many runs, so compute it only once
        unique_values = _take_from_axes(self.inner_axes, np.arange(min_index, indices.max() + 1))
        return {path: values[indices - min_index] for path, values in unique_values.items()}

    def get_labels(self, point: int) -> dict[KeyPath, Label]:
        """Return the values of the outer axes at `point`, formatted for a result table."""
        values = _take_from_axes(self.outer_axes, np.array([point // self.inner_size]))
        return {path: format_label(to_table(value.item())) for path, value in values.items()}

    def get_swept_values(self, point: int) -> dict[str, Label]:
        """Return the value of every swept parameter at `point`, by dotted name."""
        numeric_values = {path: value.item() for path, value in self.get_numeric_values(np.array([point])).items()}
        return {".".join(path): value for path, value in (self.get_labels(point) | numeric_values).items()}

    def build_point(self, point: int) -> ComponentT:
        """Return the component at `point`, without validation."""
        values = self.get_values(np.array([point]))
        return replace_paths(self.base, {path: value.item() for path, value in values.items()})

    def find_corner_points(self, variant: int) -> set[int]:
        """Return the points of `variant` at which, on each inner axis, a parameter is at its minimum or maximum."""
        points = {0}
        for axis in self.inner_axes:
            indices = _subsample_indices(axis)
            extreme_indices = {
                indices[find_extreme(values)]
                for values in axis.take(indices).values()
                for find_extreme in (np.argmin, np.argmax)
            }
            points = {point * axis.size + int(index) for point in points for index in extreme_indices or {0}}
        return {variant * self.inner_size + point for point in points}

    def find_edge_thresholds(self) -> dict[str, list[float | None]]:
        """Return, for each swept number, the low and high thresholds from which a point is on the grid's edge.

        The edges of a sampled range are its outer 5% on each side. A threshold is None where the range ends at the
        parameter's own bound, so that it cannot be extended.
        """
        edges: dict[str, list[float | None]] = {}
        for axis in (*self.outer_axes, *self.inner_axes):
            for path, thresholds, extremes in _find_axis_edges(axis):
                bounds = get_declaration(self.base, path).bounds
                edges[".".join(path)] = [
                    None if extreme == bounds.get(bound_name) else float(threshold)
                    for threshold, extreme, bound_name in zip(thresholds, extremes, ("ge", "le"), strict=True)
                ]
        return edges

    def reindex_point(self, point: int, swept_names: list[str]) -> int | None:
        """Convert an index for axes in the order `swept_names` to this grid's order. Return None if the axes differ."""
        if swept_names == list(self.get_swept_values(0)):
            return point
        axes = [*self.outer_axes, *self.inner_axes]
        sizes = {".".join(axis.path): axis.size for axis in axes if isinstance(axis, ListAxis | RangeAxis)}
        if sizes.keys() != set(swept_names):
            return None
        indices = dict(zip(swept_names, np.unravel_index(point, [sizes[name] for name in swept_names]), strict=True))
        return int(np.ravel_multi_index([indices[name] for name in sizes], list(sizes.values())))

    def iterate_meshes(self) -> Iterator[ComponentT]:
        """Yield each variant with its swept numbers as arrays that broadcast to its points, long axes subsampled."""
        mesh: ValuesByPath = {}
        for dimension, axis in enumerate(self.inner_axes):
            mesh |= axis.take(_subsample_indices(axis).reshape(-1, *(1,) * dimension))
        for variant in range(self.variant_count):
            yield replace_paths(self.build_point(variant * self.inner_size), mesh)


def build_component(cls: type[ComponentT], table: SpecTable, location: str) -> ComponentT:
    """Build and validate one component from `table`.

    Raises:
        InputError: If a parameter is invalid or swept. The message starts with `location`.
    """
    grid = ParameterGrid(cls, table, location)
    for path in grid.get_values(np.array([0])):
        raise InputError(f"{location}: {'.'.join(path)} takes one value, and cannot be swept")
    validate_component(grid.base, location)
    return grid.base


class _GridParser(TableParser):
    """Expands each table in a list of components to the points of its own grid."""

    @override
    def list_alternatives(self, cls: type[Component], table: SpecTable, location: str) -> list[object]:
        grid = ParameterGrid(cls, table, location)
        self.classes |= grid.classes
        return [grid.build_point(point) for point in range(grid.size)]

    @override
    def build_fixed_component(self, cls: type[ComponentT], table: SpecTable, location: str) -> ComponentT:
        return build_component(cls, table, location)


def _subsample_indices(axis: Axis) -> np.ndarray:
    """Return all indices of a short axis, or evenly spaced ones of a long axis, including the first and last."""
    return np.linspace(0, axis.size - 1, min(axis.size, _MAX_INSPECTED_VALUES)).astype(int)


def _find_axis_edges(axis: Axis) -> Iterator[tuple[KeyPath, list[float], list[float]]]:
    """Yield the path, the two edge thresholds and the two extreme values of each number that `axis` sweeps."""
    if isinstance(axis, SampledAxis):
        for dimension in axis.dimensions:
            if isinstance(dimension, SampledChoice):
                yield from _find_axis_edges(dimension.axis)
                continue
            path, value_range, is_integer = dimension
            thresholds = value_range.interpolate(np.array(_SAMPLED_EDGE_FRACTIONS), is_integer)
            yield path, thresholds.tolist(), [value_range.low, value_range.high]
        return
    indices = _subsample_indices(axis) if isinstance(axis, RangeAxis) else np.arange(axis.size)
    for path, values in axis.take(indices).items():
        if axis.size > 1 and type(values.tolist()[0]) in (int, float):
            extremes = [values.min(), values.max()]
            yield path, extremes, extremes


def _take_from_axes(axes: list[Axis], indices: np.ndarray) -> ValuesByPath:
    """Return the values at flat `indices` into the product of `axes`. The last axis varies fastest."""
    values: ValuesByPath = {}
    stride = prod(axis.size for axis in axes)
    for axis in axes:
        stride //= axis.size
        values |= axis.take(indices // stride % axis.size)
    return values
