"""The values of problems' parameters, and the range that each parameter has over a set of problems."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxinv.core import Component, Problem
from jaxinv.core.parameters import get_parameters
from jaxinv.core.registry import find_identifier, serializable

ParameterValue = float | str  # a number or a category
ParameterValues = dict[str, ParameterValue]  # by dotted name

_MAX_VECTOR_LENGTH = 32  # a longer array, such as a history, is data, and has no range
_MAX_STANDARDIZED_VALUE = 3  # the range itself maps to [-1, 1]


@serializable("family.parameter_range")
class ParameterRange(NamedTuple):
    """The values of one parameter in a distribution of problems.

    Attributes:
        name: The dotted name, such as `demand.mean`.
        bounds: The minimum and the maximum of its numbers, or None if it is never a number.
        is_log_scaled: Whether the logarithms of those numbers are spread more evenly than the numbers.
        categories: Its other values, such as the kinds of demand, or "none".
    """

    name: str
    bounds: tuple[float, float] | None = None
    is_log_scaled: bool = False
    categories: tuple[str, ...] = ()

    @property
    def is_varying(self) -> bool:
        """Whether the parameter has several values."""
        return len(self.categories) + len(set(self.bounds or ())) > 1

    def contains(self, value: ParameterValue) -> bool:
        """Return whether `value` is within the bounds, or is one of the categories."""
        if isinstance(value, str):
            return value in self.categories
        return self.bounds is not None and self.bounds[0] <= value <= self.bounds[1]

    def compute_features(self, value: ParameterValue | None) -> list[float]:
        """Return the one-hot category and the standardized number, each if it varies. An absent `value` gives zeros.

        >>> ParameterRange("capacity", (1, 100), True, ("none",)).compute_features(10)
        [0.0, 0.0]
        """
        has_several_types = len(self.categories) + (self.bounds is not None) > 1
        features = [float(value == category) for category in self.categories if has_several_types]
        if self.bounds is None or self.bounds[0] == self.bounds[1]:
            return features
        if value is None or isinstance(value, str):
            return [*features, 0.0]
        numbers = np.array([*self.bounds, value])
        low, high, number = np.log(np.maximum(numbers, np.finfo(float).tiny)) if self.is_log_scaled else numbers
        standardized = 2 * (number - low) / (high - low) - 1
        return [*features, float(np.clip(standardized, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE))]


@runtime_checkable
class HasTrainingRange(Protocol):
    """A generalist that knows the range of the problems that it was trained on."""

    @property
    def training_range(self) -> tuple[ParameterRange, ...]:
        """The range of each parameter. One that is not listed may have any value."""


def read_parameter_values(problem: Problem) -> ParameterValues:
    """Return the numbers and categories that define `problem`. A component's `kind` and a list's length count."""
    return dict(_iterate_values(problem, ""))


def compute_parameter_ranges(rows: Iterable[Mapping[str, ParameterValue]]) -> tuple[ParameterRange, ...]:
    """Return the range of each parameter that has a value in any of `rows`."""
    columns = defaultdict[str, list[ParameterValue]](list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return tuple(_compute_range(name, values) for name, values in columns.items())


def find_outside_parameters(ranges: Iterable[ParameterRange], values: ParameterValues) -> list[str]:
    """Return the names of the `values` that are outside their range."""
    return [entry.name for entry in ranges if entry.name in values and not entry.contains(values[entry.name])]


def _compute_range(name: str, values: Sequence[ParameterValue]) -> ParameterRange:
    categories = tuple(sorted({value for value in values if isinstance(value, str)}))
    numbers = np.array([value for value in values if not isinstance(value, str)])
    if not len(numbers):
        return ParameterRange(name, categories=categories)
    low = float(numbers.min())
    high = float(numbers.max())
    median = np.median(numbers)
    is_log_scaled = low > 0 and abs(median - (low * high) ** 0.5) < abs(median - (low + high) / 2)
    return ParameterRange(name, (low, high), bool(is_log_scaled), categories)


def _iterate_values(value: object, name: str) -> Iterator[tuple[str, ParameterValue]]:
    prefix = f"{name}." if name else ""
    if isinstance(value, Component):
        yield f"{prefix}kind", (find_identifier(type(value)) or type(value).__name__).rpartition(".")[2]
        for parameter_name in get_parameters(type(value)):
            yield from _iterate_values(getattr(value, parameter_name), prefix + parameter_name)
    elif value is None or isinstance(value, bool):
        yield name, str(value).lower()
    elif isinstance(value, str):
        yield name, value
    elif isinstance(value, int | float):
        yield name, float(value) if np.isfinite(value) else str(value)
    elif isinstance(value, tuple | list):
        if value and (isinstance(value[0], Component) or len(value) <= _MAX_VECTOR_LENGTH):
            yield name, float(len(value))
            for index, entry in enumerate(value):
                yield from _iterate_values(entry, f"{prefix}{getattr(entry, 'name', index)}")
    elif hasattr(value, "tolist"):
        yield from _iterate_values(value.tolist(), name)
