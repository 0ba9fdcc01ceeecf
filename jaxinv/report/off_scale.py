"""Mark the values that lie outside a panel's limits, with an arrowhead on its edge and a label."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Transform
from matplotlib.typing import MarkerType
from numpy.typing import ArrayLike

from jaxinv.report import canvas
from jaxinv.report.axis_range import AxisRange, set_axis_range
from jaxinv.report.lines import collect_line_values

_ROW_ARROWHEADS: tuple[MarkerType, MarkerType] = (4, 5)  # matplotlib's CARETLEFT and CARETRIGHT
_LINE_ARROWHEADS: tuple[MarkerType, MarkerType] = (7, 6)  # CARETDOWN and CARETUP
_MAX_LISTED_NAMES = 2
_LABEL_HEIGHT = 0.1  # the fraction of the y axis that is added for a label, so that it hides no other line
_LABEL_INSETS = (0.07, 0.93)  # in axes coordinates, for the low and the high edge


def set_row_range(panel: Axes, axis_range: AxisRange, y_positions: np.ndarray, estimates: ArrayLike) -> None:
    """Set the x range of a panel with a row for each of `estimates`, and mark what is off scale.

    An off-scale value gets an arrowhead. If it is in column 0, the estimate itself, its row also gets a label.
    """
    set_axis_range([panel], "x", axis_range)
    values = np.asarray(estimates, float)
    transform = panel.get_yaxis_transform()
    for edge, is_off_scale in enumerate([values < axis_range.low, values > axis_range.high]):
        if len(marked_rows := y_positions[is_off_scale.any(axis=1)]):
            marker = _ROW_ARROWHEADS[edge]
            _add_arrowheads(panel, np.full(len(marked_rows), edge), marked_rows, marker, transform)
        for row in np.flatnonzero(is_off_scale[:, 0]):
            label = _add_label(panel, _LABEL_INSETS[edge], y_positions[row], _format_value(values[row, 0]), transform)
            label.set(horizontalalignment=("left", "right")[edge], verticalalignment="center")


def set_line_range(panels: Sequence[Axes], axis_range: AxisRange) -> None:
    """Share the y range among `panels`, and mark the extreme of each off-scale line from `draw_line`."""
    values, _ = collect_line_values(panels)
    is_exceeded = (values < axis_range.low).any(), (values > axis_range.high).any()
    axis_range = axis_range.extend(*(_LABEL_HEIGHT * np.array(is_exceeded)))
    set_axis_range(panels, "y", axis_range)
    for panel in panels:
        for edge, (sign, limit) in enumerate([(-1, axis_range.low), (1, axis_range.high)]):
            extremes = {}
            extreme_positions = []
            for line in panel.lines:
                x, y = np.asarray(line.get_xydata()).T
                if (name := line.get_gid()) is not None and (sign * y > sign * limit).any():
                    index = np.nanargmax(sign * y)
                    extremes[name] = y[index]
                    extreme_positions.append(x[index])
            if extremes:
                x = np.unique(extreme_positions)
                marker = _LINE_ARROWHEADS[edge]
                _add_arrowheads(panel, x, np.full(len(x), edge), marker, panel.get_xaxis_transform())
                label_off_scale_series(panel, extremes, "↓↑"[edge])


def label_off_scale_series(panel: Axes, extremes: Mapping[str, float], arrow: str) -> None:
    """Name the series in `extremes`, which are off scale in the direction of `arrow` (↑, ↓ or →), in a corner."""
    if not extremes:
        return
    if len(extremes) > _MAX_LISTED_NAMES:
        names = f"{len(extremes)} lines"
    else:
        names = ", ".join(canvas.format_label(name, 20 // len(extremes)) for name in extremes)
    extreme = min(extremes.values()) if arrow == "↓" else max(extremes.values())
    is_top = arrow == "↑"
    text = f"{arrow} {names}: to {_format_value(extreme)}"
    label = _add_label(panel, 0.99, _LABEL_INSETS[is_top], text, panel.transAxes)
    label.set(horizontalalignment="right", verticalalignment="center")


def _add_arrowheads(panel: Axes, x: ArrayLike, y: ArrayLike, marker: MarkerType, transform: Transform) -> None:
    arrowheads = Line2D(x, y, linestyle="", marker=marker, markersize=5, color="black", zorder=4)
    arrowheads.set(transform=transform, clip_on=False, in_layout=False)
    panel.add_artist(arrowheads)


def _add_label(panel: Axes, x: float, y: float, text: str, transform: Transform) -> Text:
    background = {"facecolor": "white", "linewidth": 0, "alpha": 0.85, "pad": 1}
    return panel.text(x, y, text, transform=transform, fontsize=7.5, bbox=background, zorder=5, in_layout=False)


def _format_value(value: float) -> str:
    return canvas.format_tick(float(f"{value:.3g}"))
