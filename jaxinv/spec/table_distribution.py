"""The distribution of components that a table with ranges and lists defines."""

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np
from typing_extensions import override

from jaxinv.core import Component
from jaxinv.spec.axes import ListAxis, RangeAxis
from jaxinv.spec.components import replace_paths
from jaxinv.spec.grid import build_component
from jaxinv.spec.layout import merge_zipped
from jaxinv.spec.sampling import Dimension, SampledChoice, SampledRange
from jaxinv.spec.table_parser import TableParser
from jaxinv.spec.tables import SpecTable

ComponentT = TypeVar("ComponentT", bound=Component)


class TableDistribution(Generic[ComponentT]):
    """Each swept key is independent, and uniform on its list or range. A table in a list may have ranges itself.

    Args:
        cls: The class of the components.
        table: Their parameters.
        location: The prefix of error messages.
        zip_groups: The dotted names of each group of listed parameters that vary together.

    Attributes:
        classes: Every class that a sample is built from.
    """

    def __init__(
        self, cls: type[ComponentT], table: SpecTable, location: str, zip_groups: Sequence[Sequence[str]] = ()
    ) -> None:
        parser = _DistributionParser(location)
        self._base, _ = parser.parse_table(cls, table, ())
        self._sources = [parameter.source for parameter in parser.swept]
        self._dimensions = [
            _make_uniform(source) if isinstance(source, Dimension) else SampledChoice(source)
            for _, source, _ in merge_zipped(parser.swept, zip_groups, location)
        ]
        self.classes = parser.classes

    def sample_components(self, count: int, generator: np.random.Generator) -> list[ComponentT]:
        """Return a Latin hypercube sample, which covers each key's values evenly. It is not validated."""
        columns = {}
        for dimension in self._dimensions:
            fractions = (generator.permutation(count) + generator.random(count)) / count
            for path, values in dimension.convert_fractions(fractions).items():
                columns[path] = _sample_nested(values.tolist(), generator)
        rows = ({path: column[row] for path, column in columns.items()} for row in range(count))
        return [replace_paths(self._base, row) for row in rows]

    def iterate_limits(self) -> Iterator[tuple[str, float]]:
        """Yield the dotted name of each range with its `low`, and with its `high`, which no sample need equal."""
        for source in self._sources:
            axis = source.axis if isinstance(source, SampledChoice) else source
            if isinstance(axis, SampledRange | RangeAxis):
                yield ".".join(axis.path), float(axis.value_range.low)
                yield ".".join(axis.path), float(axis.value_range.high)
            elif isinstance(axis, ListAxis):
                for value in axis.values:
                    if isinstance(value, TableDistribution):
                        yield from ((".".join((*axis.path, name)), limit) for name, limit in value.iterate_limits())


class _DistributionParser(TableParser):
    @override
    def list_alternatives(self, cls: type[Component], table: SpecTable, location: str) -> list[object]:
        distribution = TableDistribution(cls, table, location)
        self.classes |= distribution.classes
        return [distribution]

    @override
    def build_fixed_component(self, cls: type[ComponentT], table: SpecTable, location: str) -> ComponentT:
        return build_component(cls, table, location)


def _make_uniform(dimension: Dimension) -> Dimension:
    """Rounding a sample of a range of integers would give its two ends half the probability of the others."""
    if not (isinstance(dimension, SampledRange) and dimension.is_integer):
        return dimension
    path, value_range, _ = dimension
    low = int(value_range.low)
    integers = RangeAxis(path, value_range.replace(scale="linear"), True, int(value_range.high) - low + 1)
    return SampledChoice(integers, low if value_range.scale == "log" else None)


def _sample_nested(values: list[object], generator: np.random.Generator) -> list[object]:
    """Replace each distribution among `values` by a sample of it."""
    distributions = dict.fromkeys(value for value in values if isinstance(value, TableDistribution))
    samples = {entry: iter(entry.sample_components(values.count(entry), generator)) for entry in distributions}
    return [next(samples[value]) if isinstance(value, TableDistribution) else value for value in values]
