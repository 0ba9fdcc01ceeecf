"""Replace the axes of a finished figure by artists that are cheaper to lay out and to draw.

Matplotlib's `Axis` builds five artists for each tick, and locates, formats and measures its ticks again several times
in each layout pass and in each saved format. That is over half of the time that a figure of many panels takes.
"""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import XAxis, YAxis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator
from matplotlib.transforms import Bbox, offset_copy

_Coordinate = TypeVar("_Coordinate", float, np.ndarray)
_POINTS_PER_INCH = 72
_LIMIT_TOLERANCE = 1e-10  # relative to the view interval; a tick on a limit is drawn despite rounding


def freeze_axes(figure: Figure) -> None:
    """Replace each supported axis by a `StaticAxis`. The figure's limits and dpi must be final."""
    for panel in figure.axes:
        for axis, spine in ((panel.xaxis, "bottom"), (panel.yaxis, "left")):
            if panel.axison and _is_supported(axis):
                panel.add_artist(StaticAxis(axis))
                axis.set_visible(False)
                panel.spines[spine].set_in_layout(False)


def _is_supported(axis: XAxis | YAxis) -> bool:
    """Return whether `axis` has major ticks only, on the bottom or left side, independent of the panel's size.

    `canvas` pairs each `FuncFormatter` with a locator that has a fixed tick count.
    """
    has_func_formatter = isinstance(axis.get_major_formatter(), FuncFormatter)
    is_fixed = has_func_formatter or isinstance(axis.get_major_locator(), FixedLocator)
    (tick,) = axis.get_major_ticks(1)
    has_opposite_ticks = tick.tick2line.get_visible() or tick.label2.get_visible()
    return is_fixed and not has_opposite_ticks and isinstance(axis.get_minor_locator(), NullLocator)


class StaticAxis(Artist):
    """Draws all ticks of an axis with the artists of its first tick, at locations that are computed once."""

    def __init__(self, axis: XAxis | YAxis) -> None:
        super().__init__()
        self.set_zorder(axis.get_zorder())
        self.set_clip_on(False)
        self._axis = axis
        self._dimension = 0 if isinstance(axis, XAxis) else 1
        (self._tick,) = axis.get_major_ticks(1)

        locations = np.asarray(axis.get_majorticklocs(), float)
        texts = np.array(axis.get_major_formatter().format_ticks(list(locations)), object)
        scale = axis.get_transform()
        low, high = np.sort(scale.transform(axis.get_view_interval()))
        scaled = scale.transform(locations)
        is_visible = abs(scaled - (low + high) / 2) <= (0.5 + _LIMIT_TOLERANCE) * (high - low)
        locations = locations[is_visible]
        self._has_ticks = len(locations) > 0
        has_labels = self._tick.label1.get_visible()
        self._labels = list(zip(locations, texts[is_visible], strict=True)) if has_labels else []

        self._tick.tick1line.set_data(*self._orient(locations, np.zeros(len(locations))))
        # NaN separates the grid lines within one path.
        self._tick.gridline.set_data(*self._orient(locations.repeat(3), np.tile([0, 1, np.nan], len(locations))))

        # A label's extent relative to its anchor does not change when the layout moves the panel.
        extents = [label.get_window_extent().get_points() for label in self._iterate_labels()]
        self._label_extents = np.reshape(extents, (-1, 2, 2)) - self._get_label_anchors()
        self._tick_length = self._tick.get_tick_padding() if self._has_ticks else 0.0  # in points
        if axis.label.get_text():
            self._position_axis_label()

    def draw(self, renderer: RendererBase) -> None:
        """Draw the grid lines, the ticks, their labels and the axis label."""
        if self._has_ticks:
            self._tick.gridline.draw(renderer)
            self._tick.tick1line.draw(renderer)
        for label in self._iterate_labels():
            label.draw(renderer)
        self._axis.label.draw(renderer)

    def get_tightbbox(self, renderer: RendererBase | None = None) -> Bbox:
        """Return the extent that the layout reserves. As in `Axis`, the length of the axis label does not count."""
        corners = np.vstack([*(self._label_extents + self._get_label_anchors()), self._get_tick_extent()])
        if self._axis.label.get_text():
            axis_label = self._axis.label.get_window_extent(renderer).get_points().copy()
            axis_label[:, self._dimension] = axis_label[:, self._dimension].mean()
            corners = np.vstack([corners, axis_label])
        return Bbox([corners.min(0), corners.max(0)])

    def _position_axis_label(self) -> None:
        """Offset the axis label from the panel by the depth of the ticks and their labels."""
        panel = self._axis.axes
        normal = 1 - self._dimension
        points_per_pixel = _POINTS_PER_INCH / panel.figure.dpi
        label_edges = (self._label_extents + self._get_label_anchors())[:, 0, normal]
        label_depths = (panel.bbox.min[normal] - label_edges) * points_per_pixel
        depth = label_depths.max(initial=self._tick_length)
        x_offset, y_offset = self._orient(0, -depth - self._axis.labelpad)
        transform = offset_copy(panel.transAxes, panel.get_figure(root=True), x_offset, y_offset, units="points")
        self._axis.set_label_coords(*self._orient(0.5, 0), transform=transform)

    def _iterate_labels(self) -> Iterator[Text]:
        """Yield the first tick's label, with the position and text of each tick in turn."""
        label = self._tick.label1
        for location, text in self._labels:
            label.set_position(self._orient(location, 0))
            label.set_text(text)
            yield label

    def _get_label_anchors(self) -> np.ndarray:
        """Return the tick labels' anchors in pixels, by [label, 1, (x, y)]."""
        if not self._labels:
            return np.empty((0, 1, 2))
        positions = [self._orient(location, 0) for location, _ in self._labels]
        return self._tick.label1.get_transform().transform(positions)[:, None]

    def _get_tick_extent(self) -> np.ndarray:
        """Return both ends, in pixels, of a tick at the panel's lower left corner."""
        panel = self._axis.axes
        length = self._tick_length * panel.figure.dpi / _POINTS_PER_INCH
        return panel.bbox.min - np.array([(0, 0), self._orient(0.0, length)])

    def _orient(self, parallel: _Coordinate, normal: _Coordinate) -> tuple[_Coordinate, _Coordinate]:
        """Return the coordinates along and across the axis as (x, y)."""
        return (normal, parallel) if self._dimension else (parallel, normal)
