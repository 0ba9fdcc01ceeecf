"""The axes of a parameter grid. Each computes its values at given indices without enumerating all of them."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from typing_extensions import override

from jaxinv.core import Component, parameter, require

KeyPath = tuple[str, ...]
ValuesByPath = dict[KeyPath, np.ndarray]

MAX_POINTS = 10**8


class Axis(Protocol):
    """One dimension of a grid. It sets one parameter, or several that vary together."""

    @property
    def size(self) -> int:
        """The number of values."""

    def take(self, indices: np.ndarray) -> ValuesByPath:
        """Return each parameter's values at `indices`."""


@dataclass(frozen=True)
class ListAxis:
    """An axis whose values the spec lists explicitly."""

    path: KeyPath
    values: np.ndarray

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.values)

    def take(self, indices: np.ndarray) -> ValuesByPath:
        """Return the parameter's values at `indices`."""
        return {self.path: self.values[indices]}


class ValueRange(Component):
    """A range of numbers, given as a table instead of a number."""

    low: float = parameter(0.0, "The first value.")
    high: float = parameter(1.0, "The last value.")
    count: int | None = parameter(None, "The number of evenly spaced values. If omitted, the range is sampled.", ge=2)
    scale: Literal["linear", "log"] = parameter("linear", "Whether the values or their logarithms are evenly spaced.")

    @override
    def check(self) -> None:
        require(self.low < self.high, "high", f"must be greater than low; got low={self.low}, high={self.high}")
        require(self.scale == "linear" or self.low > 0, "low", f"must be positive on a log scale; got low={self.low}")

    def interpolate(self, fractions: np.ndarray, is_integer: bool) -> np.ndarray:
        """Return the values at `fractions` of the distance from `low` to `high`, rounded if `is_integer`.

        >>> ValueRange(low=0.1, high=10, scale="log").interpolate(np.array([0, 0.5, 1]), False).tolist()
        [0.1, 1.0, 10.0]
        """
        if self.scale == "log":
            values = self.low * (self.high / self.low) ** fractions
        else:
            values = self.low + (self.high - self.low) * fractions
        # Rounding to 12 significant digits turns 0.30000000000000004 into 0.3, and hides platform differences in pow.
        multiplier = 10.0 ** (11 - np.floor(np.log10(np.maximum(abs(values), 1e-200))))
        values = np.clip(np.round(values * multiplier) / multiplier, self.low, self.high)
        return np.round(values).astype(int) if is_integer else values


@dataclass(frozen=True)
class RangeAxis:
    """An axis of evenly spaced values in a range."""

    path: KeyPath
    value_range: ValueRange
    is_integer: bool
    size: int

    def take(self, indices: np.ndarray) -> ValuesByPath:
        """Return the parameter's values at `indices`."""
        return {self.path: self.value_range.interpolate(indices / (self.size - 1), self.is_integer)}


@dataclass(frozen=True)
class ZippedAxis:
    """Axes of equal size whose values vary together."""

    axes: list[Axis]

    @property
    def size(self) -> int:
        """The number of values."""
        return self.axes[0].size

    def take(self, indices: np.ndarray) -> ValuesByPath:
        """Return each parameter's values at `indices`."""
        return {path: values for axis in self.axes for path, values in axis.take(indices).items()}
