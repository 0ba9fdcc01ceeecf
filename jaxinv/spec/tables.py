"""Convert components and parameter values to a spec's tables and to labels."""

import json
from typing import Any, overload

from jaxinv.core import Component
from jaxinv.core.parameters import get_parameters
from jaxinv.spec.kinds import find_kind

SpecTable = dict[str, Any]  # a TOML table, whose schema depends on the class that its `kind` names
Label = int | float | str


@overload
def to_table(value: Component) -> SpecTable: ...


@overload
def to_table(value: object) -> object: ...


def to_table(value: object) -> object:
    """Return `value` in a spec's notation: components become tables, and tuples become lists."""
    if isinstance(value, Component):
        kind = find_kind(type(value))
        table = {name: to_table(getattr(value, name)) for name in get_parameters(type(value))}
        return {"kind": kind} | table if kind else table
    return [to_table(item) for item in value] if isinstance(value, tuple | list) else value


def format_label(value: object) -> Label:
    """Return a spec's value as a cell of a result table. Numbers are unchanged, and other values become text.

    >>> format_label({"kind": "mlp", "hidden": [4, 4]})
    'kind=mlp hidden=[4, 4]'
    """
    return value if isinstance(value, int | float) else _format_text(value)


def _format_text(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_format_text(item)}" for name, item in value.items())
    return value if isinstance(value, str) else json.dumps(value)
