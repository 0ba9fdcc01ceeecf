"""Fit the range and scale of an axis to several series, excluding outliers that would compress the others."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.scale import LogTransform, SymmetricalLogTransform
from matplotlib.ticker import NullLocator
from numpy.typing import ArrayLike

from jaxinv.report import canvas
from jaxinv.report.canvas import AxisName

Scale = Literal["linear", "log", "symlog"]

_MIN_INLIER_AXIS_FRACTION = 1 / 3
_MAX_OUTLIER_DECADES = 3  # that may be added to a logarithmic axis
_MAX_OUTLIER_FRACTION = 0.25  # of the series; one outlier is always allowed
_SINGLE_INLIER_RESOLUTION_FACTOR = 1000  # a single inlier has no neighbour to be distinguished from
_RELATIVE_RESOLUTION = 0.01
_MARGIN_FRACTION = 0.06
_SYMLOG_THRESHOLD = 10
_SYMLOG_LINEAR_DECADES = 0.6
_DECADE_LENGTHS = {"linear": np.inf, "log": 1, "symlog": _SYMLOG_THRESHOLD}  # in transformed coordinates
_TRANSFORMS = {
    "log": LogTransform(10, "mask"),
    "symlog": SymmetricalLogTransform(10, _SYMLOG_THRESHOLD, _SYMLOG_LINEAR_DECADES),
}


class AxisRange(NamedTuple):
    """The limits of an axis, including its margins, and its scale."""

    low: float
    high: float
    scale: Scale

    def extend(self, low_fraction: float, high_fraction: float) -> "AxisRange":
        """Return a range whose ends are moved outwards by these fractions of the axis."""
        limits = _apply_scale(np.array([self.low, self.high], float), self.scale)
        limits += np.ptp(limits) * np.array([-low_fraction, high_fraction])
        return _create_range(limits, self.scale)


def fit_axis_range(values: ArrayLike, series_labels: ArrayLike, anchor: float, wide_scale: Scale = "log") -> AxisRange:
    """Return a range that contains `anchor` and all series except outliers.

    The series furthest from `anchor` are outliers if they would leave the others less than a third of the axis, or
    add over three decades to a logarithmic one. At most a quarter of the series, or else one, are outliers.

    Args:
        values: By [row, column]. Column 0 is the estimate, and the others are interval bounds. Values that are not
            finite are ignored.
        series_labels: The series of each row.
        anchor: A value that is never off scale, such as 0 or the best mean.
        wide_scale: The scale for values that span orders of magnitude. "symlog" is for percentages.

    Examples:
        >>> fit_axis_range([[100], [150], [200], [1e6]], ["a", "b", "c", "d"], anchor=100)
        AxisRange(low=94.0, high=206.0, scale='linear')
    """
    matrix = np.asarray(values, float)
    matrix = np.where(np.isfinite(matrix), matrix, np.nan)
    series_indices, _ = pd.factorize(np.asarray(series_labels))
    is_percent = wide_scale == "symlog"
    is_inlier = _find_inliers(matrix, series_indices, anchor, _select_scale(matrix, wide_scale), is_percent)
    scale = _select_scale(matrix[is_inlier], wide_scale)
    scaled = _apply_scale(np.append(matrix[is_inlier], anchor), scale)
    if np.isnan(scaled).all():
        return AxisRange(0, 1, "linear")
    low = float(np.nanmin(scaled))
    high = float(np.nanmax(scaled))
    # A minimum span, so that a negligible difference does not fill the axis.
    margin = max(_MARGIN_FRACTION * (high - low), (_RELATIVE_RESOLUTION * abs(high) - (high - low)) / 2) or 1
    return _create_range(np.array([low - margin, high + margin]), scale)


def fit_percent_range(percentages: ArrayLike, series_labels: ArrayLike) -> AxisRange:
    """Return `fit_axis_range` with 0 as the anchor. The scale is symmetric logarithmic if an inlier reaches 100%."""
    return fit_axis_range(percentages, series_labels, 0, "symlog")


def set_axis_range(panels: Sequence[Axes], axis_name: AxisName, axis_range: AxisRange) -> None:
    """Give `panels` the same range and scale, with tick labels on the outer panels only."""
    low, high, scale = axis_range
    canvas.share_axis(panels, axis_name, scale == "log", (low, high))
    if scale != "symlog":
        return
    for panel in panels:
        axis = getattr(panel, f"{axis_name}axis")
        formatter = axis.get_major_formatter()
        getattr(panel, f"set_{axis_name}scale")("symlog", linthresh=_SYMLOG_THRESHOLD, linscale=_SYMLOG_LINEAR_DECADES)
        axis.set_major_formatter(formatter)
        axis.get_major_locator().set_params(numticks=6)
        axis.set_minor_locator(NullLocator())


def _select_scale(values: np.ndarray, wide_scale: Scale) -> Scale:
    if wide_scale == "symlog":
        return wide_scale if (abs(values) >= 100).any() else "linear"
    estimates = values[:, 0]
    return wide_scale if canvas.needs_log_scale(estimates[estimates != 0]) else "linear"


def _apply_scale(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Return the coordinates of `values` along an axis, or NaN where `scale` is undefined."""
    if scale == "linear":
        return values
    scaled = np.reshape(_TRANSFORMS[scale].transform_non_affine(values.ravel()), values.shape)
    return np.where(np.isfinite(scaled), scaled, np.nan)


def _create_range(coordinates: np.ndarray, scale: Scale) -> AxisRange:
    """Return the range between two `coordinates` from `_apply_scale`."""
    low, high = (coordinates if scale == "linear" else _TRANSFORMS[scale].inverted().transform(coordinates)).tolist()
    return AxisRange(low, high, scale)


def _find_inliers(
    values: np.ndarray, series_indices: np.ndarray, anchor: float, scale: Scale, is_percent: bool
) -> np.ndarray:
    """Return a mask of the rows whose series is not an outlier."""
    scaled = _apply_scale(values, scale)
    origin = _apply_scale(np.array([anchor], float), scale)[0]
    if np.isnan(origin):
        origin = np.fmin.reduce(scaled, axis=None, initial=np.nan)
    distances = np.full(series_indices.max(initial=-1) + 1, np.nan)
    np.fmax.at(distances, series_indices, np.fmax.reduce(abs(scaled - origin), axis=1))
    series_count = int(np.isfinite(distances).sum())
    furthest_first = np.argsort(-distances)  # NaN sorts last
    is_inlier = np.ones(len(values), bool)
    if series_count < 2:
        return is_inlier

    span = np.nanmax(np.append(scaled, origin)) - np.nanmin(np.append(scaled, origin))
    for outlier_count in range(1, max(1, int(_MAX_OUTLIER_FRACTION * series_count)) + 1):
        is_candidate = ~np.isin(series_indices, furthest_first[:outlier_count])
        candidates = np.append(values[is_candidate], anchor)
        candidates = candidates[~np.isnan(_apply_scale(candidates, scale))]
        # Differences below the resolution do not justify excluding a series.
        resolution = _RELATIVE_RESOLUTION * (100 if is_percent else abs(candidates).max())
        if series_count - outlier_count == 1:
            resolution *= _SINGLE_INLIER_RESOLUTION_FACTOR
        limits = np.array([candidates.min(), max(candidates.max(), candidates.min() + resolution)])
        candidate_span = np.ptp(_apply_scale(limits, scale))
        adds_decades = span - candidate_span > _MAX_OUTLIER_DECADES * _DECADE_LENGTHS[scale]
        if 0 < candidate_span < _MIN_INLIER_AXIS_FRACTION * span or adds_decades:
            span = candidate_span
            is_inlier = is_candidate
    return is_inlier
