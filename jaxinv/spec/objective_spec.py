"""Validate the `objective` table of a spec."""

import pydantic

from jaxinv.errors import InputError
from jaxinv.spec.tables import SpecTable

_EXAMPLE = '{ minimise = "cost", at_least = { fill_rate = 0.95 } }'


class _ObjectiveSchema(pydantic.BaseModel, extra="forbid", strict=True, allow_inf_nan=False):
    minimise: str | None = pydantic.Field(None, validation_alias=pydantic.AliasChoices("minimise", "minimize"))
    maximise: str | None = pydantic.Field(None, validation_alias=pydantic.AliasChoices("maximise", "maximize"))
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}


def parse_objective(table: object, location: str) -> SpecTable:
    """Validate an `objective` table and return its resolved form.

    Metric names are not validated here. They are checked against the first runs, before any run is stored.

    >>> parse_objective({"at_least": {"fill_rate": 0.95}}, "example")
    {'minimise': 'cost', 'at_least': {'fill_rate': 0.95}}

    Raises:
        InputError: If the table is invalid. The message starts with `location`.
    """
    try:
        objective = _ObjectiveSchema.model_validate(table)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, ("objective", *detail["loc"])))
        cause = detail["msg"] if detail["loc"] else "must be a table"
        raise InputError(f"{location}, {key}: {cause}; got {detail['input']!r}. Example: {_EXAMPLE}") from None
    if objective.minimise and objective.maximise:
        raise InputError(
            f"{location}, objective: only one metric can be optimised; got minimise={objective.minimise!r} and "
            f"maximise={objective.maximise!r}. Constrain the other with at_least or at_most"
        )
    target = {"maximise": objective.maximise} if objective.maximise else {"minimise": objective.minimise or "cost"}
    return target | objective.model_dump(include={"at_least", "at_most"}, exclude_defaults=True)
