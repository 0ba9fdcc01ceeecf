"""Validate the `[report]` table of a spec, which lists planned comparisons and custom figures."""

from collections.abc import Iterable
from typing import Annotated, Literal

import pydantic

from jaxinv.core import Problem
from jaxinv.errors import InputError, format_suggestions
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.tables import SpecTable

_MAX_MARGIN_COUNT = 4


class _ClosedSchema(pydantic.BaseModel, extra="forbid"):
    pass


class _FigureSchema(_ClosedSchema):
    title: str
    caption: str = ""


class _PaperIntervalsSchema(_FigureSchema):
    kind: Literal["paper_intervals"]
    problems: list[str] | None = None
    policies: list[str] | None = None


class _OverTimeSchema(_FigureSchema):
    kind: Literal["over_time"]
    problems: list[str] | None = None
    policies: list[str] | None = None
    baseline: str | None = None


class _RowSchema(_ClosedSchema):
    key: str
    per: str | None = None
    label: str | None = None
    problems: list[str] = pydantic.Field(min_length=1)


class _ColumnSchema(_ClosedSchema):
    baseline: str
    policies: list[str] = pydantic.Field(min_length=1)


class _RelativeSchema(_FigureSchema):
    kind: Literal["relative"]
    figure: str = "cost"
    rows: list[_RowSchema] = pydantic.Field(min_length=1)
    columns: list[_ColumnSchema] = pydantic.Field(min_length=1)


class _ReportSchema(_ClosedSchema):
    title: str | None = None
    paper_protocol: bool = False
    compare: list[tuple[str, str]] = []
    equivalence_margin: float | list[float] | None = None
    full_names: dict[str, Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]] = {}
    figure: list[
        Annotated[_PaperIntervalsSchema | _OverTimeSchema | _RelativeSchema, pydantic.Field(discriminator="kind")]
    ] = []

    @pydantic.field_validator("equivalence_margin", mode="before")
    @classmethod
    def _validate_margins(cls, value: object) -> object:
        margins = value if isinstance(value, list) else [value]
        are_fractions = all(isinstance(margin, float) and 0 < margin < 1 for margin in margins)
        if value is None or (are_fractions and 0 < len(margins) == len(set(margins)) <= _MAX_MARGIN_COUNT):
            return value
        raise ValueError(
            f"must be a fraction above 0 and below 1, such as 0.05 for 5%, or a list of 1 to {_MAX_MARGIN_COUNT} "
            f"different fractions; got {value!r}"
        )


def parse_report(table: object, location: str, scenarios: list[Scenario], policy_names: list[str]) -> SpecTable:
    """Validate a `[report]` table and return it with its defaults filled in.

    Raises:
        InputError: If the table is invalid, or names a problem or policy that the spec lacks. The message starts with
            `location`.
    """
    try:
        report = _ReportSchema.model_validate(table)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, ("report", *detail["loc"])))
        cause = f"must be a table; got {detail['input']!r}" if detail["type"] == "model_type" else detail["msg"]
        raise InputError(f"{location}, {key}: {cause.removeprefix('Value error, ')}") from None

    def validate_names(names: Iterable[str | None] | None, valid_names: list[str], section: str) -> None:
        for name in set(names or ()) - {None, *valid_names}:
            suggestions = format_suggestions(name, valid_names)
            raise InputError(f"{location}, report: there is no {section} {name!r}; {suggestions}")

    families = list(dict.fromkeys(scenario.family for scenario in scenarios))
    validate_names(report.full_names, policy_names, "policy")
    for pair in report.compare:
        validate_names(pair, policy_names, "policy")
        if pair[0] == pair[1] or report.compare.count(pair) > 1:
            raise InputError(f"{location}, report.compare: {list(pair)} must be two different policies, listed once")
    for figure in report.figure:
        if isinstance(figure, _RelativeSchema):
            for column in figure.columns:
                validate_names([column.baseline, *column.policies], policy_names, "policy")
            for row in figure.rows:
                validate_names(row.problems, families, "problem")
                for scenario in scenarios:
                    if scenario.family in row.problems:
                        _validate_row_keys(scenario.problem, row, location)
        else:
            validate_names([getattr(figure, "baseline", None), *(figure.policies or ())], policy_names, "policy")
            validate_names(figure.problems, [*families, *(scenario.name for scenario in scenarios)], "problem")
    report.paper_protocol |= any(isinstance(figure, _PaperIntervalsSchema) for figure in report.figure)
    return report.model_dump(mode="json")


def _validate_row_keys(problem: Problem, row: _RowSchema, location: str) -> None:
    for key in filter(None, (row.key, row.per)):
        value: object = problem
        for name in key.split("."):
            value = getattr(value, name, None)
        if not isinstance(value, int | float) or (key == row.per and value == 0):
            raise InputError(
                f"{location}, report: {key!r} must be a number in each of {row.problems}, and nonzero if it is `per`; "
                f"got {value!r}"
            )
