"""Plot a generalist's gap against the parameters of the problems that it is evaluated on."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxinv.analysis.manifest_entries import RangeEntry
from jaxinv.analysis.robustness import bin_values
from jaxinv.analysis.tables import Tables
from jaxinv.report import canvas
from jaxinv.report.axis_range import fit_percent_range
from jaxinv.report.canvas import Figure
from jaxinv.report.effect_plots import configure_x_axis
from jaxinv.report.lines import collect_line_values, draw_line, get_series
from jaxinv.report.off_scale import set_line_range

CAPTION = (
    "A dot is one problem, and a line is a policy's mean over the problems at each value. Parameters with many values "
    "are binned. The training range is shaded, and a cross is a problem that is outside it in any parameter."
)
_MAX_PANELS = 12
_MAX_LINES = 6
_CATEGORY_HALF_WIDTH = 0.35
_RANGE_COLOUR = "#E3F0DF"


def tabulate_gap_percentages(results: Tables, generalist: str) -> pd.DataFrame:
    """Return the gaps by problem of `generalist`, and then of other policies that are not the reference everywhere."""
    gaps = results.gaps.astype({"problem": str, "policy": str}).pivot(index="problem", columns="policy", values="gap")
    gaps = 100 * gaps.reindex(index=results.result_index.coverages[generalist]["problems"])
    others = [name for name in results.result_index.policies if name != generalist and name in gaps]
    return gaps.reindex(columns=[generalist, *(name for name in others if gaps[name].any())]).iloc[:, :_MAX_LINES]


def draw_gaps_by_parameter(results: Tables, generalist: str) -> Figure:
    """Draw a panel for each varying parameter. If there are many, those that the most problems have are drawn."""
    coverage = results.result_index.coverages[generalist]
    gaps = tabulate_gap_percentages(results, generalist)
    parameters = pd.DataFrame(coverage["values"], gaps.index)
    names = parameters.count().nlargest(_MAX_PANELS).index
    figure, panels = canvas.create_panels(len(names), 2.6 if len(names) > 1 else 3.4, 3)
    legend: dict[str, Artist] = {}
    for panel, name in zip(panels, parameters.columns.intersection(names, sort=False), strict=True):
        values = parameters[name].dropna()
        if values.dtype.kind != "f":
            values = values.map(lambda value: value if isinstance(value, str) else f"{value:g}")
        to_coordinates = configure_x_axis(panel, pd.Index(np.unique(values)), name)
        x = to_coordinates(pd.Index(values))
        means = gaps.groupby(bin_values(values)).mean()
        for policy in means:
            series = get_series(results.result_index.policies, policy)
            legend[policy] = draw_line(panel, to_coordinates(means.index), means[policy], series)
            if values.dtype.kind != "f":
                legend[policy].set(linestyle="none", markevery=None)
        colour = canvas.get_colour(get_series(results.result_index.policies, generalist).style_index)
        is_outside = values.index.isin(coverage["outside"])
        y = gaps.loc[values.index, generalist]
        panel.scatter(x[~is_outside], y[~is_outside], 9, colour, alpha=0.35, linewidths=0)
        if is_outside.any():
            legend["outside the range"] = panel.scatter(
                x[is_outside], y[is_outside], 16, colour, marker="x", linewidths=0.8
            )
        if name in coverage["range"]:
            legend |= _shade_range(panel, coverage["range"][name], values)
    means, policies = collect_line_values(panels)
    percentages = np.append(means, gaps[generalist])[:, None]
    set_line_range(panels, fit_percent_range(percentages, np.append(policies, [generalist] * len(gaps))))
    return canvas.label_figure(figure, y="Gap (%)", legend=legend)


def _shade_range(panel: Axes, entry: RangeEntry, values: pd.Series) -> dict[str, Artist]:
    """Shade the part of the x axis that is in the training range, and return its legend entry if there is one."""
    low, high = entry["bounds"] or (np.inf, -np.inf)
    if values.dtype.kind == "f":
        intervals = [(low, high)] if entry["bounds"] else []
        limits = panel.get_xlim()
    else:
        labels = np.unique(values)
        numbers = pd.to_numeric(labels, errors="coerce")
        positions = np.flatnonzero(np.isin(labels, entry["categories"]) | ((low <= numbers) & (numbers <= high)))
        intervals = [(position - _CATEGORY_HALF_WIDTH, position + _CATEGORY_HALF_WIDTH) for position in positions]
        limits = -0.5, len(labels) - 0.5
    # The edge keeps a range of one value visible.
    spans = [panel.axvspan(*interval, color=_RANGE_COLOUR, linewidth=3, zorder=0) for interval in intervals]
    panel.set_xlim(limits)
    return {"training range": spans[0]} if spans else {}
