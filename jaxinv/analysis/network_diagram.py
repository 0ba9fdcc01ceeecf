"""Convert the spec table of a `network` problem into a tree of labelled nodes, which the report draws.

The manifest has no generic description of a problem's structure, so this module names the network's parameters.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypedDict

NETWORK_CAPTION = (
    "Stock flows from left to right; stores are orange. L is the lead time, h the holding cost and b the shortage "
    "cost, if set. A store also shows its demand distribution and `mean`. A dashed box is a node without stock, or a "
    "group of omitted nodes. For a swept `supplier`, the first value is drawn."
)

_SweptNumber = float | list[float] | dict[str, float] | None


class _DemandTable(TypedDict, total=False):
    kind: str
    mean: _SweptNumber


class _NodeTable(TypedDict):
    name: str
    supplier: str | list[str | None] | None
    holds_stock: bool | list[bool]
    lead_time: _SweptNumber
    holding_cost: _SweptNumber
    shortage_cost: _SweptNumber
    demand: _DemandTable | list[_DemandTable] | None


class DiagramNode(NamedTuple):
    """A box of a tree diagram, with the edge from its parent."""

    name: str
    parent: str | None = None
    details: tuple[str, ...] = ()  # the lines below the name
    edge_label: str = ""
    is_highlighted: bool = False
    is_dashed: bool = False


def has_diagram(spec_table: Mapping[str, object]) -> bool:
    """Return whether `build_diagram` supports a problem's resolved spec table."""
    return spec_table["kind"] == "network"


def build_diagram(spec_table: Mapping[str, object]) -> list[DiagramNode]:
    """Return a diagram node for each `[[problem.node]]` table."""
    node_tables = spec_table["node"]
    assert isinstance(node_tables, list)
    return [_build_node(table) for table in node_tables]


def _build_node(table: _NodeTable) -> DiagramNode:
    supplier = table["supplier"]
    holds_stock = table["holds_stock"][0] if isinstance(table["holds_stock"], list) else table["holds_stock"]
    holding_cost = _format_range(table["holding_cost"], "h = ") if holds_stock else "no stock"
    costs = ", ".join(filter(None, (holding_cost, _format_range(table["shortage_cost"], "b = "))))
    return DiagramNode(
        name=table["name"],
        parent=supplier[0] if isinstance(supplier, list) else supplier,
        details=tuple(filter(None, (costs, _format_demand(table["demand"] or {})))),
        edge_label=_format_range(table.get("lead_time"), "L = "),
        is_highlighted=bool(table["demand"]),
        is_dashed=not holds_stock,
    )


def _format_demand(demand: _DemandTable | list[_DemandTable]) -> str:
    if isinstance(demand, list):
        return f"{len(demand)} kinds of demand"
    return " ".join(filter(None, (demand.get("kind", "").rpartition(":")[2], _format_range(demand.get("mean")))))


def _format_range(value: _SweptNumber, prefix: str = "") -> str:
    """Format a number, or the minimum and maximum of a swept one."""
    if value is None:
        return ""
    if isinstance(value, dict):
        value = [value["low"], value["high"]]
    values = value if isinstance(value, list) else [value]
    return prefix + " to ".join(dict.fromkeys(f"{bound:.3g}" for bound in (min(values), max(values))))
