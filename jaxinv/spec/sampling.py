"""Joint samples of several parameters. A sample is a point of the unit cube, with a fraction for each dimension."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from jaxinv.spec.axes import Axis, KeyPath, RangeAxis, ValueRange, ValuesByPath

SamplingMethod = Literal["sobol", "random", "cma_es"]

_MAX_CACHED_SAMPLES = 4096  # smaller samples are drawn once and cached, since every job requests them
_RANDOM_BLOCK_SIZE = 4096  # samples drawn from one generator seed
_SOBOL_BITS = 30


class Lattice(NamedTuple):
    """The fractions `first`, `first + step`, ..., `1 - first`, one for each value of a discrete dimension."""

    first: float
    step: float


class SampledRange(NamedTuple):
    """A dimension that samples one non-static number from a range."""

    path: KeyPath
    value_range: ValueRange
    is_integer: bool

    @property
    def lattice(self) -> Lattice | None:
        """The fractions of its values, if they are discrete and evenly spaced."""
        if not self.is_integer or self.value_range.scale == "log":
            return None
        return Lattice(0, 1 / (self.value_range.high - self.value_range.low))

    def convert_fractions(self, fractions: np.ndarray) -> ValuesByPath:
        """Return the parameter's values at `fractions`."""
        return {self.path: self.value_range.interpolate(fractions, self.is_integer)}


class SampledChoice(NamedTuple):
    """A dimension that samples one of the values of an axis.

    Attributes:
        axis: The values.
        log_start: The first of consecutive integers that are sampled on a log scale. If None, it is uniform.
    """

    axis: Axis
    log_start: int | None = None

    @property
    def is_categorical(self) -> bool:
        """Whether the spec lists its values, and does not give a range."""
        return not isinstance(self.axis, RangeAxis)

    @property
    def lattice(self) -> Lattice | None:
        """The fractions of its values, if they are evenly spaced."""
        size = self.axis.size
        return Lattice(0.5 / size, 1 / size) if size > 1 and not self.log_start else None

    def get_indices(self, fractions: np.ndarray) -> np.ndarray:
        """Return the index into `axis` of each of `fractions`."""
        size = self.axis.size
        offsets = size * fractions
        if self.log_start:
            offsets = self.log_start * ((1 + size / self.log_start) ** fractions - 1)
        return np.minimum(offsets.astype(int), size - 1)

    def convert_fractions(self, fractions: np.ndarray) -> ValuesByPath:
        """Return the values of the axis at `fractions`."""
        return self.axis.take(self.get_indices(fractions))


Dimension = SampledRange | SampledChoice


@dataclass(frozen=True, eq=False)
class SampledAxis:
    """An axis of joint samples: scrambled Sobol points, independent uniform ones, or those that a search proposes.

    Attributes:
        size: The number of samples.
        method: With "cma_es", the samples are Sobol points until the search sets `proposals`.
        seed: The seed of the sample.
        dimensions: Those of non-static numbers, whose values `take` returns.
        static_dimensions: Those that select a variant. They follow `dimensions` in a sample.
        proposals: Replaces the samples; shaped (sample, dimension).
    """

    size: int
    method: SamplingMethod
    seed: int
    dimensions: list[Dimension] = field(default_factory=list)
    static_dimensions: list[SampledChoice] = field(default_factory=list)
    proposals: np.ndarray | None = None

    @property
    def lattices(self) -> list[Lattice | None]:
        """The lattice of each dimension of a sample, or None for a continuous one."""
        return [dimension.lattice for dimension in (*self.dimensions, *self.static_dimensions)]

    def take(self, indices: np.ndarray) -> ValuesByPath:
        """Return each non-static parameter's values at `indices`."""
        if self.size > _MAX_CACHED_SAMPLES or self.proposals is not None:
            return self.convert_fractions(self.get_fractions(indices))
        return {path: values[indices] for path, values in self._all_samples.items()}

    def get_fractions(self, indices: np.ndarray) -> np.ndarray:
        """Return the samples at `indices`, with a last axis of dimensions."""
        if self.proposals is not None:
            return self.proposals[indices]
        return self._draw_uniform(indices) if self.method == "random" else self._draw_sobol(indices)

    def convert_fractions(self, fractions: np.ndarray) -> ValuesByPath:
        """Return each non-static parameter's values in the samples `fractions`."""
        values: ValuesByPath = {}
        for column, dimension in enumerate(self.dimensions):
            values |= dimension.convert_fractions(fractions[..., column])
        return values

    @cached_property
    def _all_samples(self) -> ValuesByPath:
        return self.convert_fractions(self.get_fractions(np.arange(self.size)))

    def _draw_uniform(self, indices: np.ndarray) -> np.ndarray:
        blocks, block_indices = np.unique(indices // _RANDOM_BLOCK_SIZE, return_inverse=True)
        block_shape = (_RANDOM_BLOCK_SIZE, len(self.lattices))
        samples = np.stack([np.random.default_rng([self.seed, block]).random(block_shape) for block in blocks])
        return samples[block_indices.reshape(indices.shape), indices % _RANDOM_BLOCK_SIZE]

    def _draw_sobol(self, indices: np.ndarray) -> np.ndarray:
        """Point i is the first point, XORed with one direction number for each set bit of i's Gray code."""
        points, directions = self._sobol_basis
        gray_codes = indices ^ (indices >> 1)
        for bit, direction in enumerate(directions):
            points = points ^ (gray_codes[..., None] >> bit & 1) * direction
        return points / 2**_SOBOL_BITS

    @cached_property
    def _sobol_basis(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The first point and the direction numbers, as integers."""
        from scipy.stats import qmc

        engine = qmc.Sobol(len(self.lattices), bits=_SOBOL_BITS, rng=self.seed)
        points = []
        for bit in range(self.size.bit_length() + 1):
            index = 2**bit - 1
            if index > engine.num_generated:
                engine.fast_forward(index - engine.num_generated)
            points.append((engine.random(1)[0] * 2**_SOBOL_BITS).astype(np.int64))
        return points[0], [point ^ points[0] for point in points[1:]]
