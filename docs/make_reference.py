"""Write docs/reference.md from the parameters' declarations."""

import inspect
import json
import typing
from math import inf
from pathlib import Path

from jaxinv.core.parameters import get_parameters
from jaxinv.inventory import Item, Node
from jaxinv.learning.td_learning.parameters import Centres
from jaxinv.spec.axes import ValueRange
from jaxinv.spec.kinds import KINDS
from jaxinv.spec.settings import CommonDistributionKeys, CommonPolicyKeys, CommonProblemKeys, SweepSettings
from jaxinv.spec.tables import to_table

REFERENCE_PATH = Path(__file__).with_name("reference.md")
COMPARISON_SYMBOLS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
HEADER = """# Reference

Every key of a spec, generated from its declaration by `docs/make_reference.py`. A key marked * fixes a
shape, so each of its values needs a compile.
"""


def format_row(parameter, mark_static):
    """Return the table row of `parameter`, with an asterisk if it is static and `mark_static` is set."""
    default = to_table(parameter.default)
    default = default.get("kind") if isinstance(default, dict) else default
    choices = [
        choice
        for option in parameter.value_types
        if typing.get_origin(option) is typing.Literal
        for choice in typing.get_args(option)
    ]
    allowed = ", ".join(
        [
            *(f"`{choice}`" for choice in choices),
            *(f"{COMPARISON_SYMBOLS[kind]} {bound:,.12g}" for kind, bound in parameter.bounds.items() if bound < inf),
        ]
    )
    default_text = "" if default in (None, []) else f"`{json.dumps(default)}`"
    static_marker = "*" * (parameter.static and mark_static)
    description = parameter.description.replace("|", r"\|").replace("][", r"]\[")
    return f"| `{parameter.name}`{static_marker} | {default_text} | {allowed} | {description} |"


def format_section(heading, cls, rows_by_heading, mark_static=True):
    """Return the section for the parameters of `cls`, and record its rows in `rows_by_heading`.

    If more than four rows equal those of one earlier section, a reference to that section replaces them.
    """
    rows = [format_row(parameter, mark_static) for parameter in get_parameters(cls).values()]
    closest_heading = max(rows_by_heading, key=lambda name: len(set(rows_by_heading[name]) & set(rows)), default=None)
    shared_rows = [line for line in rows if closest_heading and line in rows_by_heading[closest_heading]]
    shared_rows = shared_rows if len(shared_rows) > 4 else []
    rows_by_heading[heading] = rows
    introduction = f"\n{heading}\n\n{inspect.getdoc(cls).splitlines()[0]}\n"
    unique_rows = [line for line in rows if line not in shared_rows]
    if shared_rows:
        ending = ", and:" if unique_rows else "."
        introduction += f"\nIt takes the first {len(shared_rows)} keys of {closest_heading.lstrip('# ')}{ending}\n"
    return introduction + (
        "\n| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n" + "\n".join(unique_rows) + "\n"
        if unique_rows
        else ""
    )


def generate_reference():
    """Return the contents of reference.md."""
    common = {
        "Settings": SweepSettings,
        "Every problem": CommonProblemKeys,
        "Every policy": CommonPolicyKeys,
        "Every table of `trained_on`": CommonDistributionKeys,
        "A range": ValueRange,
    }
    parts = [HEADER, *(format_section(f"## {heading}", cls, {}, mark_static=False) for heading, cls in common.items())]
    for base, kinds in KINDS.items():
        rows_by_heading = {}
        parts += [
            f"\n## {base.__name__} kinds\n",
            *(format_section(f"### `{name}`", cls, rows_by_heading) for name, cls in kinds.items()),
        ]
    tables = {"A network's `node`": Node, "A joint replenishment `item`": Item, "The learners' `centres`": Centres}
    return "".join([*parts, *(format_section(f"## {heading}", cls, {}) for heading, cls in tables.items())])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference())
