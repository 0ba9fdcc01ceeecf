"""Draw a problem's structure as a tree diagram, with the roots on the left."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.collections import LineCollection

from jaxinv.analysis.network_diagram import DiagramNode, build_diagram
from jaxinv.report import canvas
from jaxinv.report.canvas import Figure

_MAX_CHILDREN = 6
_MAX_ROWS = 24  # beyond it, a node's children are drawn as one box
_MAX_LABELLED_DEPTH = 6  # a deeper tree is drawn with markers instead of labelled boxes


class _Placeholder(DiagramNode):
    """A box that represents omitted siblings."""


class _PositionedNode(NamedTuple):
    node: DiagramNode
    depth: int
    y: float


class _DiagramEdge(NamedTuple):
    child: DiagramNode
    vertices: list[tuple[float, float]]


def draw_network(spec_table: Mapping[str, object]) -> Figure:
    """Draw the diagram of a problem's resolved spec table. A long list of children is truncated."""
    boxes, edges = _compute_layout(build_diagram(spec_table))
    column_count = 1 + max(box.depth for box in boxes)
    row_count = 1 + max(box.y for box in boxes)
    is_labelled = column_count <= _MAX_LABELLED_DEPTH
    figure, (panel,) = canvas.create_panels(1, 0.62 * row_count + 0.3)
    figure.set_figwidth(min(canvas.FIGURE_WIDTH_INCHES, 2.6 * column_count + 1.4))
    panel.add_collection(LineCollection([edge.vertices for edge in edges], color="0.45", linewidth=1.1))
    for child, vertices in edges:
        if is_labelled and child.edge_label:
            x, y = vertices[-2]
            panel.text(x + 0.02, y - 0.03, child.edge_label, fontsize=8, color="0.25", va="bottom")
    for node, depth, y in boxes:
        colour = "0.6" if isinstance(node, _Placeholder) else canvas.COLOURS[node.is_highlighted]
        if is_labelled:
            box_style = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": colour, "linewidth": 1.4}
            box_style["linestyle"] = "--" if node.is_dashed else "-"
            text = "\n".join(canvas.format_label(line, 24) for line in (node.name, *node.details))
            panel.text(depth, y, text, ha="center", va="center", fontsize=8, bbox=box_style)
        else:
            panel.plot(depth, y, "s", color=colour, markersize=min(9, 300 / column_count))
    panel.set(xlim=(-0.7, column_count - 0.55), ylim=(row_count - 0.4, -0.6))
    panel.set_axis_off()
    return figure


def _compute_layout(nodes: list[DiagramNode]) -> tuple[list[_PositionedNode], list[_DiagramEdge]]:
    """Give each leaf a row, and centre each other node vertically on its children."""
    children_by_parent = defaultdict[str | None, list[DiagramNode]](list)
    for node in nodes:
        children_by_parent[node.parent].append(node)
    preorder = []
    stack = [(0, root) for root in reversed(_truncate_siblings(children_by_parent[None], _MAX_CHILDREN))]
    leaf_count = 0
    while stack:  # iterative, since the depth may exceed Python's recursion limit
        depth, node = stack.pop()
        children = [] if isinstance(node, _Placeholder) else children_by_parent[node.name]
        children = _truncate_siblings(children, _MAX_CHILDREN if leaf_count + len(stack) < _MAX_ROWS else 1)
        preorder.append((depth, node, children, leaf_count))
        leaf_count += not children
        stack += [(depth + 1, child) for child in reversed(children)]

    y_by_id: dict[int, float] = {}
    boxes = []
    edges = []
    for depth, node, children, row in reversed(preorder):
        y = (y_by_id[id(children[0])] + y_by_id[id(children[-1])]) / 2 if children else row
        y_by_id[id(node)] = y
        boxes.append(_PositionedNode(node, depth, y))
        if depth == 0:
            edges.append(_DiagramEdge(node, [(-0.62, y), (0, y)]))
        branch_x = depth + 0.38
        for child in children:
            child_y = y_by_id[id(child)]
            edges.append(_DiagramEdge(child, [(depth, y), (branch_x, y), (branch_x, child_y), (depth + 1, child_y)]))
    return boxes, edges


def _truncate_siblings(nodes: list[DiagramNode], max_count: int) -> list[DiagramNode]:
    if len(nodes) <= max_count:
        return nodes
    return [*nodes[: max_count - 1], _Placeholder(f"{len(nodes) - max_count + 1:,} more", is_dashed=True)]
