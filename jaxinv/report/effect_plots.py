"""Plots of the effect of each swept parameter on the objective."""

from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from math import ceil

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.ticker import NullFormatter

from jaxinv.analysis.robustness import MAX_LEVELS, bin_values
from jaxinv.analysis.tables import Tables
from jaxinv.report import canvas
from jaxinv.report.axis_range import AxisRange, fit_axis_range, fit_percent_range
from jaxinv.report.canvas import Figure
from jaxinv.report.lines import collect_line_values, draw_line, get_series
from jaxinv.report.off_scale import set_line_range
from jaxinv.report.text import get_objective_columns

_MAX_PROBLEM_LINES = 30
_MAX_HEAT_MAPS = 12
_MAX_CURVE_POINTS = 100
_POINTS_PER_CELL = 8  # of a binned heat map, for each problem; with fewer, a cell's minimum is mostly noise
_EXCESS_GAP_LABEL = "Gap minus the best point's gap (%)"


def _compute_excess_gaps(results: Tables, policy: str) -> pd.DataFrame:
    """Return the policy's tune points, with the columns `problem` and `excess`, the gap above the best in percent.

    The swept parameters follow in decreasing order of effect, binned if they have many values.
    """
    effects = results.key_effects[results.key_effects["policy"] == policy]
    parameters = effects.sort_values("share", ascending=False, kind="stable")["key"]
    points = results.grid_gaps[results.grid_gaps["policy"] == policy]
    best_gaps = points.groupby(["problem", "tuning"], observed=True)["gap"].transform("min")
    bin_count = int(np.clip(np.sqrt(len(points) / points["problem"].nunique() / _POINTS_PER_CELL), 4, MAX_LEVELS))
    binned = {name: bin_values(points[f"policy.{name}"], bin_count) for name in parameters}
    return pd.DataFrame({"problem": points["problem"], "excess": 100 * (points["gap"] - best_gaps)} | binned)


def draw_policy_parameter_curves(results: Tables, policies: list[str]) -> Figure:
    """Draw a panel for each parameter and a line for each policy: its excess gap, minimised over other parameters."""
    profiles_by_parameter = defaultdict[str, dict[str, pd.DataFrame]](dict)
    for policy in policies:
        table = _compute_excess_gaps(results, policy)
        for parameter in table.columns[2:]:
            minima = table.groupby([parameter, "problem"], observed=True)["excess"].min()
            profiles_by_parameter[parameter][policy] = minima.unstack()
    figure, panels = canvas.create_panels(len(profiles_by_parameter), 2.4, 3)
    all_policies = list(results.result_index.policies)
    legend = {}
    for panel, (parameter, profiles) in zip(panels, profiles_by_parameter.items(), strict=True):
        values = pd.Index([value for profile in profiles.values() for value in profile.index]).unique()
        to_coordinates = configure_x_axis(panel, values, parameter)
        for policy, profile in profiles.items():
            x = to_coordinates(profile.index)
            if len(policies) == 1 and profile.shape[1] > 1:
                lines = panel.plot(x, profile.iloc[:, :_MAX_PROBLEM_LINES], color="0.75", linewidth=0.7)
                legend["each problem"] = lines[0]
            medians = profile.median(axis=1)
            legend[policy] = draw_line(panel, x, medians, get_series(all_policies, policy))
    percentages, names = collect_line_values(panels)
    if len(policies) == 1:  # the lines of single problems are not series
        percentages = np.vstack([np.asarray(line.get_xydata())[:, 1:] for panel in panels for line in panel.lines])
        names = np.zeros(len(percentages))
    set_line_range(panels, fit_percent_range(percentages, names))
    return canvas.label_figure(figure, y=_EXCESS_GAP_LABEL, legend=legend)


def draw_policy_parameter_heat_maps(results: Tables, policies: list[str]) -> Figure:
    """Draw the minimum excess gap over pairs of parameters, starting with those that have the largest effects."""
    tables = {policy: _compute_excess_gaps(results, policy) for policy in policies}
    maps_per_policy = max(1, _MAX_HEAT_MAPS // len(policies))
    heat_maps = [
        (policy, x_parameter, y_parameter)
        for policy, table in tables.items()
        for x_parameter, y_parameter in list(combinations(table.columns[2:], 2))[:maps_per_policy]
    ]
    figure, panels = canvas.create_panels(len(heat_maps), 2.5 if len(heat_maps) > 1 else 4, 4)
    max_excesses = np.array([table["excess"].max() for table in tables.values()])
    inlier_limit = fit_percent_range(max_excesses[:, None], policies).high
    max_excess = max_excesses[max_excesses <= inlier_limit].max(initial=0)
    upper_limit = 10 ** np.clip(np.ceil(np.log10(max_excess + 1e-9)), -1, 3)
    ticks = upper_limit / np.array([1000, 100, 10, 1])
    for panel, (policy, x_parameter, y_parameter) in zip(panels, heat_maps, strict=True):
        minima = tables[policy].groupby([y_parameter, x_parameter, "problem"], observed=True)["excess"].min()
        cells = minima.groupby([y_parameter, x_parameter], observed=True).median().unstack()
        image = _draw_heat_map(panel, cells.clip(lower=ticks[0]), LogNorm(ticks[0], upper_limit, clip=True), policy)
    colour_bar = figure.colorbar(image, ax=panels, label=_EXCESS_GAP_LABEL, aspect=30)
    suffixes = " or less", "", "", "+"
    colour_bar.set_ticks(ticks, labels=[f"{tick:g}{suffix}" for tick, suffix in zip(ticks, suffixes, strict=True)])
    colour_bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return figure


def _tabulate_family(results: Tables, family: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the swept parameters of the problems in `family`, and each policy's mean objective on them."""
    entries = results.result_index.problems
    swept = {name: entry.metadata["swept"] for name, entry in entries.items() if entry.metadata["family"] == family}
    parameters = pd.DataFrame.from_dict(swept, "index")
    means = results.summary.pivot(index="problem", columns="policy", values=get_objective_columns(results)[0])
    return parameters, means.reindex(parameters.index).dropna(axis=1, how="all")


def draw_problem_parameter_heat_maps(results: Tables, family: str) -> Figure:
    """Draw a panel for each policy: its mean objective over the two problem parameters that have the most values."""
    parameters, means = _tabulate_family(results, family)
    x_parameter, y_parameter = parameters.nunique().nlargest(2).index
    policy_count = means.shape[1]
    figure, panels = canvas.create_panels(min(policy_count, _MAX_HEAT_MAPS), 2.7 if policy_count > 1 else 4, 4)
    cells = means.groupby([bin_values(parameters[name], 2 * MAX_LEVELS) for name in (y_parameter, x_parameter)]).mean()
    low, high, scale = _fit_objective_range(
        results, cells.to_numpy().reshape(-1, 1), np.tile(cells.columns, len(cells))
    )
    norm = (LogNorm if scale == "log" else Normalize)(max(low, cells.min(axis=None)), min(high, cells.max(axis=None)))
    for panel, policy in zip(panels, cells, strict=False):
        image = _draw_heat_map(panel, cells[policy].unstack(), norm, policy)
    extend = "max" if cells.max(axis=None) > high else "min" if cells.min(axis=None) < low else "neither"
    figure.colorbar(image, ax=panels, label=_format_objective_label(results), aspect=30, extend=extend)
    return figure


def draw_problem_parameter_curves(results: Tables, family: str) -> Figure:
    """Draw a panel for each swept problem parameter: each policy's mean objective, averaged over the others."""
    parameters, means = _tabulate_family(results, family)
    all_policies = list(results.result_index.policies)
    figure, panels = canvas.create_panels(parameters.shape[1], 2.8, 3)
    legend = {}
    for panel, parameter in zip(panels, parameters, strict=True):
        levels = bin_values(parameters[parameter], _MAX_CURVE_POINTS)
        curves = means.groupby(levels).agg(lambda column: column.mean(skipna=False))
        x = configure_x_axis(panel, curves.index, parameter)(curves.index)
        for policy in curves:
            legend[policy] = draw_line(panel, x, curves[policy], get_series(all_policies, policy))
    set_line_range(panels, _fit_objective_range(results, *collect_line_values(panels)))
    return canvas.label_figure(figure, y=_format_objective_label(results), legend=legend)


def _fit_objective_range(results: Tables, means: np.ndarray, policies: np.ndarray) -> AxisRange:
    """Return a range for the objective's `means`, by [point, 1], that includes the best one."""
    sign = results.result_index.objective.sign
    return fit_axis_range(means, policies, anchor=sign * np.fmin.reduce(sign * means, axis=None, initial=np.nan))


def _format_objective_label(results: Tables) -> str:
    return f"Mean {canvas.format_label(results.result_index.objective.metric)}"


def _draw_heat_map(panel: Axes, cells: pd.DataFrame, norm: Normalize, title: str) -> AxesImage:
    colour_map = colormaps["viridis"].with_extremes(bad="0.85")
    _configure_categorical_axis(panel.xaxis, cells.columns, cells.columns.name)
    _configure_categorical_axis(panel.yaxis, cells.index, cells.index.name)
    canvas.set_title(panel, title)
    panel.grid(False)
    return panel.imshow(cells, norm=norm, cmap=colour_map, origin="lower", aspect="auto", interpolation="none")


def configure_x_axis(panel: Axes, values: pd.Index, parameter: str) -> Callable[[pd.Index], np.ndarray]:
    """Set up the x axis for a parameter's `values`, and return the function that maps values to coordinates."""
    if values.dtype.kind not in "if":
        _configure_categorical_axis(panel.xaxis, values, parameter)
        return values.get_indexer
    panel.xaxis.set_data_interval(values.min(), values.max(), ignore=True)
    canvas.format_numeric_axis(panel.xaxis, canvas.needs_log_scale(values))
    panel.set_xlabel(canvas.format_label(parameter, 30), fontsize=9)
    return np.asarray


def _configure_categorical_axis(axis: Axis, values: pd.Index, parameter: str) -> None:
    stride = ceil(len(values) / MAX_LEVELS)
    labels = [_format_level(value) for value in values[::stride]]
    label_inches = 0.075 * len(labels) * (1 + max(map(len, labels)))
    would_overlap = isinstance(axis, XAxis) and label_inches > 0.55 * canvas.estimate_panel_width(axis.axes)
    axis.set_tick_params(labelrotation=90 if would_overlap else 0)
    canvas.set_tick_labels(axis, np.arange(len(values))[::stride], labels)
    axis.set_label_text(canvas.format_label(parameter, 30), fontsize=9)


def _format_level(value: object) -> str:
    if isinstance(value, int | float):
        return canvas.format_tick(float(f"{value:.3g}"))
    return canvas.format_label(value, 20, 3)
