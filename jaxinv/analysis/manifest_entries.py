"""The types of the manifest's entries, as far as tables and reports read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, Literal, NotRequired, TypedDict, TypeVar

ParameterValue = bool | int | float | str | None
MetricRole = Literal["gaps_on", "undiscounted", "cash"]


class ProblemMetadata(TypedDict):
    """An element of the manifest's `problems`. See `jaxinv.core.Accounts` for the metric names."""

    name: str
    family: str  # the name of the spec table whose grid contains this problem
    swept: dict[str, ParameterValue]
    code: object  # identifies the source text of a plug-in
    periods: int
    warmup: int
    gaps_on: str
    undiscounted: str
    cash: str | None
    parts: list[str]
    traced: list[str]
    ratios: dict[str, str]  # the denominator of each ratio metric
    hazard: tuple[str, float]  # the metric that a rare event is charged to, and the cost of one event
    replays: bool
    is_distribution: NotRequired[bool]  # whether it is a generalist's training distribution


def is_sum_of_charges(problem: ProblemMetadata, metric: str) -> bool:
    """Return whether `metric` is a cost of a problem that declares its cost's components, or one of those."""
    costs = "cost", problem["gaps_on"], problem["undiscounted"], problem["cash"], *problem["parts"]
    return bool(problem["parts"]) and metric in costs


class RangeEntry(TypedDict):
    """The values of one parameter in a generalist's training distribution."""

    bounds: tuple[float, float] | None
    categories: list[str]


class Coverage(TypedDict):
    """How a generalist's training range covers the problems that it is evaluated on."""

    problems: list[str]
    range: dict[str, RangeEntry]  # by dotted name; empty if it is unknown
    outside: dict[str, list[str]]  # by problem, the parameters that are outside their range
    values: dict[str, list[float | str | None]]  # of each parameter that varies among `problems`, in their order


class PolicyMetadata(TypedDict):
    """An element of the manifest's `policies`."""

    name: str
    swept: list[str]
    points: int
    races: bool
    indices: int  # more than `points` if a static parameter is sampled
    given: list[str]  # the information level of each of some equally long ranges of grid points
    edges: dict[str, tuple[float | None, float | None]]  # the grid boundaries that can be extended
    trained_on: str | None  # the name of a problem, or of a training distribution
    coverage: Coverage | None  # None unless it is a generalist
    selected_on: str | None
    trains: bool


class RelativeCostRow(TypedDict):
    """A row of panels in a `relative` figure."""

    key: str
    per: str | None
    label: str | None
    problems: list[str]


class RelativeCostColumn(TypedDict):
    """A column of panels in a `relative` figure."""

    baseline: str
    policies: list[str]


class FigureRequest(TypedDict):
    """A `[[report.figure]]` table of the spec. Which of the keys after `caption` are present depends on `kind`."""

    kind: str
    title: str
    caption: str
    problems: list[str] | None
    policies: list[str] | None
    baseline: str | None
    figure: str  # a metric name
    rows: list[RelativeCostRow]
    columns: list[RelativeCostColumn]


class ReportOptions(TypedDict):
    """The `[report]` table of the spec."""

    title: str | None
    paper_protocol: bool
    compare: list[tuple[str, str]]
    full_names: dict[str, str]
    figure: list[FigureRequest]


_Metadata = TypeVar("_Metadata", ProblemMetadata, PolicyMetadata)


@dataclass(frozen=True)
class ManifestEntry(Generic[_Metadata]):
    """A problem or a policy: its metadata in the manifest, and its table in the resolved spec."""

    metadata: _Metadata
    spec_table: Mapping[str, object]

    def get_parameter(self, dotted_name: str) -> object:
        """Return a parameter's scalar value, or None if it is absent or varies within this entry."""
        swept = self.metadata["swept"]
        if isinstance(swept, dict) and dotted_name in swept:
            return swept[dotted_name]
        value: object = self.spec_table
        for name in dotted_name.split("."):
            if isinstance(value, list) and name.isdecimal():  # an entry of a vector, unless the list is an axis
                value = {str(index): item for index, item in enumerate(value) if not isinstance(item, list)}
            value = value.get(name) if isinstance(value, dict) else None
        return None if isinstance(value, dict | list) else value


ProblemEntry = ManifestEntry[ProblemMetadata]
PolicyEntry = ManifestEntry[PolicyMetadata]
