"""Draw lines and confidence bands, in a style that identifies each series without colour."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import contiguous_regions
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxinv.report.canvas import COLOURS, get_colour

LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "osD^vPX*<>"  # filled, and then hollow
_MAX_FULLY_MARKED_POINTS = 12
_SPARSE_MARKER_COUNT = 4  # on a line with more points
_MAX_BAND_ALPHA = 0.16
_MAX_TOTAL_BAND_ALPHA = 0.8  # so that many overlapping bands do not hide the lines


class Series(NamedTuple):
    """The identity of a line. Its style depends only on `style_index`, so it is the same in every figure."""

    name: str
    style_index: int


def get_series(all_names: Iterable[str], name: str) -> Series:
    """Return the series of `name`. For a policy, `all_names` are all policies of the sweep, in order."""
    return Series(name, list(all_names).index(name))


def draw_line(
    panel: Axes, x: ArrayLike, y: ArrayLike, series: Series, markers: bool = True, drawstyle: str = "default"
) -> Line2D:
    """Draw a series, with its name as the line's `gid`.

    Without colour, 20 series differ in their markers, and 60 in their markers or line styles.
    """
    index = series.style_index
    (line,) = panel.plot(
        x,
        y,
        color=get_colour(index),
        linestyle=LINE_STYLES[(index + index // len(COLOURS)) % len(LINE_STYLES)],
        linewidth=1.3,
        drawstyle=drawstyle,
        gid=series.name,
    )
    if markers:
        line.set_marker(_MARKERS[index % len(_MARKERS)])
        line.set_markersize(4.5)
        if index // len(_MARKERS) % 2:
            line.set_markerfacecolor("white")
        line.set_markevery(_select_marked_points(np.asarray(y, float), index))
    return line


def _select_marked_points(y: np.ndarray, style_index: int) -> list[int]:
    """Return the indices of the points that get a marker. They are staggered, since lines often coincide."""
    indices = np.flatnonzero(np.isfinite(y))
    if len(indices) > _MAX_FULLY_MARKED_POINTS:
        offset = (0.5 + 0.618 * style_index) % 1  # multiples of the golden ratio are evenly distributed
        fractions = (np.arange(_SPARSE_MARKER_COUNT) + offset) / _SPARSE_MARKER_COUNT
        indices = indices[(fractions * len(indices)).astype(int)]
    return indices.tolist()


def draw_confidence_bands(panel: Axes, curves: Mapping[Series, np.ndarray], is_step: bool = False) -> dict[str, Line2D]:
    """Draw a line with a shaded band for each series, and return the lines by name.

    Args:
        panel: Where to draw. The bands do not affect its limits.
        curves: Each series' values, by [point, (x, mean, low, high)].
        is_step: Whether each value holds until the next x.
    """
    lines = {}
    polygons = []
    colours = []
    for series, curve in curves.items():
        line = draw_line(panel, curve[:, 0], curve[:, 1], series, drawstyle="steps-post" if is_step else "default")
        lines[series.name] = line
        for polygon in _generate_band_polygons(curve, is_step):
            polygons.append(polygon)
            colours.append(line.get_color())
    if polygons:
        alpha = min(_MAX_BAND_ALPHA, _MAX_TOTAL_BAND_ALPHA / len(curves))
        # One artist draws faster than a `fill_between` for each series.
        panel.add_collection(PolyCollection(polygons, facecolor=colours, alpha=alpha, linewidth=0), autolim=False)
    return lines


def _generate_band_polygons(curve: np.ndarray, is_step: bool) -> Iterator[np.ndarray]:
    """Yield the vertices of a polygon for each sequence of points with finite bounds."""
    for start, stop in contiguous_regions(np.isfinite(curve).all(axis=1)):
        x, _, low, high = curve[start:stop].T
        if is_step:
            x = x.repeat(2)[1:]
            low = low.repeat(2)[:-1]
            high = high.repeat(2)[:-1]
        yield np.column_stack([np.r_[x, x[::-1]], np.r_[low, high[::-1]]])


def collect_line_values(panels: Iterable[Axes]) -> tuple[np.ndarray, np.ndarray]:
    """Return the y values, by [point, 1], of the lines that `draw_line` drew in `panels`, and their series' names."""
    lines = [line for panel in panels for line in panel.lines if line.get_gid() is not None]
    values = [np.asarray(line.get_xydata())[:, 1:] for line in lines]
    names = np.array([line.get_gid() for line in lines], object)
    return np.vstack([np.empty((0, 1)), *values]), names.repeat(list(map(len, values)))
