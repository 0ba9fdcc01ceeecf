"""Matplotlib helpers that all plots share: panel grids, axes, line styles and escaped labels."""

import io
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil
from typing import Literal, NamedTuple, cast

import matplotlib.figure
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.collections import LineCollection
from matplotlib.container import Container
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FixedFormatter, FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

# Okabe and Ito's palette, which is distinguishable under the common forms of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
FIGURE_WIDTH_INCHES = 11.0
_MAX_NAME_LENGTH = 40  # in a legend or a row label
_MIN_INCHES_FOR_FOUR_INTERVALS = 3  # of a panel with its labels

AxisName = Literal["x", "y"]


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook can display without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


class Plot(NamedTuple):
    """A lazily drawn figure, with its text on the page."""

    section: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    name: str = ""  # the source of its file name and of its key in `results.figures`, if that is not `title`


def create_panels(count: int, height: float, columns: int = 4) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels of `height` inches, in balanced rows of at most `columns`."""
    row_count = ceil(count / columns)
    column_count = ceil(count / row_count)
    width = FIGURE_WIDTH_INCHES if column_count > 1 else 0.65 * FIGURE_WIDTH_INCHES
    figure = Figure(figsize=(width, row_count * height + 0.7), layout=ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.07))
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8.5, which="both")
        panel.grid(color="0.92", linewidth=0.6)
        panel.set_axisbelow(True)
    return figure, panels


def get_grid_position(panel: Axes) -> tuple[int, int]:
    """Return the row and column of a panel from `create_panels`."""
    subplot = panel.get_subplotspec()
    assert subplot is not None
    return subplot.rowspan.start, subplot.colspan.start


def estimate_panel_width(panel: Axes) -> float:
    """Return the width in inches of a panel from `create_panels`, including its labels."""
    grid = panel.get_gridspec()
    assert grid is not None
    return panel.figure.bbox.width / panel.figure.dpi / grid.ncols


def format_label(name: object, width: int = 22, max_lines: int = 1) -> str:
    """Truncate and wrap `name` to `max_lines` of `width` characters, and escape `$`, which would start mathtext."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > width * max_lines:
        text = text[: width * max_lines // 2 - 1] + "…" + text[1 - width * max_lines // 2 :]
    return "\n".join(textwrap.wrap(text, width) if max_lines > 1 else [text]).replace("$", r"\$")


def format_tick(value: float) -> str:
    """Format a number with an SI suffix.

    Examples:
        >>> format_tick(250_000)
        '250k'
    """
    if abs(value) >= 1e12:
        return f"{value:.3g}"
    scales = (1e9, "G"), (1e6, "M"), (1e3, "k")
    scale, suffix = next(((scale, suffix) for scale, suffix in scales if abs(value) >= scale), (1, ""))
    return f"{round(value / scale, 12):.6g}{suffix}"


def set_title(panel: Axes, name: object, width: int = 28) -> None:
    """Set the title of `panel`, wrapped at `width` characters."""
    # Without `y`, each draw measures the y axis to keep the title clear of ticks above the panel, which has none.
    panel.set_title(format_label(name, width, 3), fontsize=9.5, y=1)


def set_row_labels(
    panel: Axes, names: Sequence[object], width: int = _MAX_NAME_LENGTH, show_labels: bool = True
) -> np.ndarray:
    """Give `panel` one row for each name, from the top, and return the rows' y coordinates."""
    y_positions = np.arange(len(names))
    if show_labels:
        set_tick_labels(panel.yaxis, y_positions, [format_label(name, width) for name in names])
    else:  # ticks are slow to draw
        panel.set_yticks([])
    # One path, in which NaN separates the rows, draws faster than a path for each row.
    vertices = np.column_stack([np.tile([0, 1, np.nan], len(y_positions)), y_positions.repeat(3)])
    grid_lines = LineCollection([vertices], color="0.94", linewidth=0.6, zorder=-1)
    panel.add_collection(grid_lines, autolim=False).set_transform(panel.get_yaxis_transform())
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.grid(False, axis="y")
    return y_positions


def set_tick_labels(axis: Axis, locations: np.ndarray, labels: list[str]) -> None:
    """Label fixed `locations`. Unlike `Axis.set_ticks`, this builds no tick artists and leaves the limits unchanged."""
    axis.set_major_locator(FixedLocator(locations.tolist()))
    axis.set_major_formatter(FixedFormatter(labels))


def format_numeric_axis(axis: Axis, log: bool = False) -> None:
    """Use short tick labels, such as 250k, and few enough ticks that they do not overlap."""
    if log:
        set_scale = axis.axes.set_xscale if isinstance(axis, XAxis) else axis.axes.set_yscale
        set_scale("log")
        low, high = axis.get_data_interval()
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6))
        axis.set_minor_locator(NullLocator())
    else:
        is_narrow = isinstance(axis, XAxis) and estimate_panel_width(axis.axes) < _MIN_INCHES_FOR_FOUR_INTERVALS
        interval_count = 3 if is_narrow else 4
        axis.set_major_locator(MaxNLocator(interval_count, steps=[1, 2, 2.5, 5, 10], min_n_ticks=interval_count - 1))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))


def format_period_axis(axis: Axis, are_dates: bool) -> None:
    """Put ticks on dates, or else on integer periods."""
    if are_dates:
        locator = AutoDateLocator(minticks=2, maxticks=6)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axis.set_major_locator(MaxNLocator(5, integer=True))


def share_axis(
    panels: Sequence[Axes], axis_name: AxisName, log: bool = False, limits: tuple[float, float] | None = None
) -> None:
    """Give `panels` the same numeric axis, with tick labels on the outer panels only.

    Matplotlib's `sharex` and `sharey` are slower: they rescale every panel whenever one changes.
    """
    axes = [getattr(panel, f"{axis_name}axis") for panel in panels]
    data_limits = np.array([axis.get_data_interval() for axis in axes])
    low = np.min(data_limits, initial=np.inf, where=np.isfinite(data_limits))
    high = np.max(data_limits, initial=-np.inf, where=np.isfinite(data_limits))
    if log and low <= 0:
        low = min(axis.get_minpos() for axis in axes)
    if limits is None and low < high:
        margin = (high / low) ** 0.06 if log else (high - low) * 0.06
        limits = (low / margin, high * margin) if log else (low - margin, high + margin)
    for panel, axis in zip(panels, axes, strict=True):
        if limits:
            axis.set_data_interval(*limits, ignore=True)
        format_numeric_axis(axis, log and limits is not None)
        getattr(panel, f"set_{axis_name}lim")(limits)
    hide_inner_labels(panels, axis_name)


def hide_inner_labels(panels: Sequence[Axes], axis_name: AxisName) -> None:
    """Hide the x tick labels of each panel that is above another, or the y tick labels of each right of another."""
    positions = [get_grid_position(panel) for panel in panels]
    for panel, (row, column) in zip(panels, positions, strict=True):
        if axis_name == "x" and (row + 1, column) in positions:
            panel.tick_params("x", labelbottom=False)
        if axis_name == "y" and (row, column - 1) in positions:
            panel.tick_params("y", labelleft=False)


def needs_log_scale(values: Iterable[float]) -> bool:
    """Return whether the finite `values` are positive and span more than a factor of 30."""
    array = np.array(list(values), float)
    array = array[np.isfinite(array)]
    return bool(len(array) and array.min() > 0 and array.max() > 30 * array.min())


def get_colour(series_index: int) -> str:
    """Return the colour of a series. The palette repeats."""
    return COLOURS[series_index % len(COLOURS)]


def label_figure(
    figure: Figure, x: str = "", y: str = "", legend: Mapping[str, Artist | Container] | None = None
) -> Figure:
    """Add the axis labels `x` and `y` and the legend that all panels share, and return `figure`."""
    if x:
        figure.supxlabel(x, fontsize=10)
    if y:
        figure.supylabel(y, fontsize=10)
    if legend:
        _add_legend(figure, legend)
    return figure


def _add_legend(figure: Figure, legend: Mapping[str, Artist | Container]) -> None:
    """Add a legend above the panels, in balanced rows that read from left to right."""
    labels = [format_label(name, _MAX_NAME_LENGTH) for name in legend]
    entry_widths = [0.7 + 0.075 * len(label) for label in labels]
    for row_count in range(1, len(labels) + 1):
        column_count = ceil(len(labels) / row_count)
        if sum(max(entry_widths[column::column_count]) for column in range(column_count)) <= figure.get_figwidth():
            break
    order = sorted(range(len(labels)), key=lambda index: index % column_count)  # matplotlib fills column by column
    handles = cast("list[Artist]", list(legend.values()))  # matplotlib's annotations omit containers
    figure.legend(
        [handles[index] for index in order],
        [labels[index] for index in order],
        loc="outside upper center",
        ncols=column_count,
        frameon=False,
        fontsize=9,
        handlelength=3,
        columnspacing=1.5,
    )
    figure.set_figheight(figure.get_figheight() + 0.25 * row_count)
