"""Plots of the best points: their means, differences and cost components."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxinv.analysis.manifest_entries import RelativeCostColumn, RelativeCostRow
from jaxinv.analysis.tables import Tables
from jaxinv.report import canvas
from jaxinv.report.axis_range import fit_axis_range, fit_percent_range
from jaxinv.report.canvas import COLOURS, Figure
from jaxinv.report.lines import collect_line_values, draw_line, get_series
from jaxinv.report.off_scale import set_line_range, set_row_range


def draw_means(
    table: pd.DataFrame, problems: list[str], columns: tuple[str, str, str], axis_label: str, sign: int = 1
) -> Figure:
    """Draw a panel for each problem, with each policy's mean and interval from the `columns` (mean, low, high).

    Each panel has its own axis, which includes the lowest mean, or the highest if `sign` is -1.
    """
    table = table[table["problem"].isin(problems)]
    figure, panels, policies = create_problem_panels(table, problems)
    for panel, problem in zip(panels, problems, strict=True):
        rows = table[table["problem"] == problem]
        y_positions = policies.get_indexer(rows["policy"])
        estimates = rows[list(columns)]
        draw_intervals(panel, y_positions, estimates)
        best_mean = sign * (sign * rows[columns[0]]).min()
        set_row_range(panel, fit_axis_range(estimates, y_positions, best_mean), y_positions, estimates)
    return canvas.label_figure(figure, axis_label)


def draw_gaps(results: Tables, problems: list[str], axis_label: str) -> Figure:
    """Draw a panel for each problem, with each policy's gap and its paired interval."""
    table = results.gaps[results.gaps["problem"].isin(problems)]
    figure, panels, policies = create_problem_panels(table, problems)
    columns = ["gap", "low", "high"]
    axis_range = fit_percent_range(100 * table[columns], table["policy"])
    for panel, problem in zip(panels, problems, strict=True):
        rows = table[table["problem"] == problem]
        y_positions = policies.get_indexer(rows["policy"])
        percentages = 100 * rows[columns]
        panel.axvline(0, color="0.4", linewidth=0.8)
        draw_intervals(panel, y_positions, percentages)
        set_row_range(panel, axis_range, y_positions, percentages)
    canvas.hide_inner_labels(panels, "x")
    return canvas.label_figure(figure, canvas.format_label(axis_label, 90))


def draw_requested_comparisons(results: Tables, problems: list[str]) -> Figure:
    """Draw a panel for each pair in the spec's `report.compare`, with a row for each problem."""
    table = results.questions
    objective = results.result_index.objective
    pairs = table[table["problem"].isin(problems)].groupby(["policy", "baseline"], sort=False)
    has_long_names = max(map(len, problems)) > 18
    figure, panels = canvas.create_panels(len(pairs), 0.8 + 0.22 * len(problems), 3 if has_long_names else 4)
    for panel, ((policy, baseline), rows) in zip(panels, pairs, strict=True):
        canvas.set_row_labels(panel, problems, 48 if has_long_names else 18)
        panel.axvline(0, color="0.4", linewidth=0.8)
        percentages = 100 * rows[["relative_difference", "relative_low", "relative_high"]]
        is_significant = rows["verdict"].isin(objective.verdict_labels)
        y_positions = pd.Index(problems).get_indexer(rows["problem"])
        draw_intervals(panel, y_positions, percentages, is_significant)
        set_row_range(panel, fit_percent_range(percentages, y_positions), y_positions, percentages)
        canvas.set_title(panel, f"{policy} vs {baseline}")
    canvas.hide_inner_labels(panels, "y")
    direction = f"{'below' if objective.sign > 0 else 'above'} 0 is {objective.verdict_labels[0]}"
    metric = canvas.format_label(objective.metric)
    return canvas.label_figure(figure, f"Difference in mean {metric} (% of the baseline's; {direction})")


def draw_cost_components(results: Tables, problems: list[str]) -> Figure:
    """Draw a panel for each problem, with a stacked bar of cost components for each policy."""
    summary = results.summary[results.summary["problem"].isin(problems)]
    figure, panels, policies = create_problem_panels(summary, problems)
    entries = results.result_index.problems
    all_components = list(dict.fromkeys(name for entry in entries.values() for name in entry.metadata["parts"]))
    cumulative_costs = summary[[name for name in all_components if name in summary]].fillna(0).cumsum(axis=1)
    axis_range = fit_axis_range(cumulative_costs, summary["policy"], anchor=0, wide_scale="linear")
    legend = {}
    for panel, problem in zip(panels, problems, strict=True):
        rows = summary[summary["problem"] == problem]
        y_positions = policies.get_indexer(rows["policy"])
        left = np.zeros(len(rows))
        for component in entries[problem].metadata["parts"]:
            right = left + rows[component].fillna(0).to_numpy()
            colour = canvas.get_colour(all_components.index(component))
            legend[component] = _draw_bars(panel, y_positions, left, right, colour)
            left = right
        _mark_missing_values(panel, y_positions, rows["cost"])
        set_row_range(panel, axis_range, y_positions, left[:, None])
    canvas.hide_inner_labels(panels, "x")
    return canvas.label_figure(figure, "Mean cost over the scored periods", legend=legend)


def _draw_bars(panel: Axes, y_positions: np.ndarray, left: np.ndarray, right: np.ndarray, colour: str) -> Artist:
    """Draw all bars as one artist; `barh` would create one for each."""
    corners = np.array([[left, left, right, right], y_positions + 0.4 * np.array([[-1], [1], [1], [-1]])]).T
    bars = PolyCollection(list(corners), facecolor=colour, edgecolor="white", linewidth=0.5)
    return panel.add_collection(bars, autolim=False)


def draw_relative_costs(
    results: Tables, rows: list[RelativeCostRow], columns: list[RelativeCostColumn], metric: str
) -> Figure:
    """Draw `100 * (mean / baseline_mean - 1)`, with a row per problem parameter and a column per baseline."""
    figure, panels = canvas.create_panels(len(rows) * len(columns), 2.5, len(columns))
    all_means = results.summary.pivot(index="problem", columns="policy", values=metric)
    policies = list(results.result_index.policies)
    legend = {}
    for panel, (row, column) in zip(panels, product(rows, columns), strict=True):
        x = _get_parameter_values(results, row["problems"], row["key"])
        if row["per"]:
            x = x / _get_parameter_values(results, row["problems"], row["per"])
        x = x.sort_values()
        means = all_means.reindex(index=x.index, columns=policies)
        for policy in column["policies"]:
            percentages = 100 * (means[policy] / means[column["baseline"]] - 1)
            legend[policy] = draw_line(panel, x, percentages, get_series(policies, policy))
        panel.axhline(0, color="0.4", linewidth=0.8)
        canvas.format_numeric_axis(panel.xaxis)
        panel.set_xlabel(canvas.format_label(row["label"] or row["key"], 45), fontsize=9)
        canvas.set_title(panel, f"vs {column['baseline']}")
    for column_index in range(len(columns)):
        column_panels = panels[column_index :: len(columns)]
        set_line_range(column_panels, fit_percent_range(*collect_line_values(column_panels)))
    return canvas.label_figure(figure, y=f"Relative difference in {canvas.format_label(metric)} (%)", legend=legend)


def _get_parameter_values(results: Tables, families: list[str], parameter: str) -> pd.Series:
    """Return the value of `parameter` in each problem of `families`."""
    entries = results.result_index.problems
    names = [name for name, entry in entries.items() if entry.metadata["family"] in families]
    return pd.Series({name: entries[name].get_parameter(parameter) for name in names}, dtype=float)


def create_problem_panels(table: pd.DataFrame, problems: list[str]) -> tuple[Figure, list[Axes], pd.Index]:
    """Return a figure, a panel for each problem, and the policies of `table`, which are the rows of each panel."""
    policies = pd.Index([str(name) for name in table["policy"].drop_duplicates().sort_values()])
    max_name_length = max(map(len, problems))
    has_long_names = max_name_length > 12 or max(map(len, policies)) > 18
    column_count = 2 if len(problems) == 4 else 4 if has_long_names else 5
    height = 0.7 + 0.17 * len(policies) + 0.15 * (max_name_length // 24)
    figure, panels = canvas.create_panels(len(problems), height, column_count)
    for panel, problem in zip(panels, problems, strict=True):
        canvas.set_title(panel, problem, 26 if len(panels) > 2 and column_count > 2 else 50)
        canvas.set_row_labels(panel, list(policies), show_labels=canvas.get_grid_position(panel)[1] == 0)
    return figure, panels, policies


def draw_intervals(panel: Axes, y_positions: np.ndarray, estimates: pd.DataFrame, is_filled: ArrayLike = True) -> None:
    """Draw a forest plot. The columns of `estimates` are (mean, low, high); `is_filled` selects solid markers."""
    mean, low, high = estimates.to_numpy(float).T
    draw_row_segments(panel, y_positions, low, high, COLOURS[0], 1.6)
    filled_mask = np.broadcast_to(is_filled, len(mean))
    for mask, face_colour in ((filled_mask, COLOURS[0]), (~filled_mask, "white")):
        if mask.any():
            markers = Line2D(mean[mask], y_positions[mask], linestyle="", marker="o", markersize=4.5, color=COLOURS[0])
            panel.add_artist(markers).set(markerfacecolor=face_colour)
    _mark_missing_values(panel, y_positions, mean)


def draw_row_segments(
    panel: Axes, y_positions: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, width: float
) -> None:
    """Draw a horizontal segment in each row. One line, in which NaN separates the rows, draws faster than `hlines`."""
    x = np.column_stack([low, high, np.full(len(low), np.nan)]).ravel()
    panel.add_artist(Line2D(x, y_positions.repeat(3), color=colour, linewidth=width, solid_capstyle="butt"))


def _mark_missing_values(panel: Axes, y_positions: np.ndarray, values: ArrayLike) -> None:
    transform = panel.get_yaxis_transform()
    for y in y_positions[np.isnan(values)].tolist():
        panel.text(0.5, y, "not scored", transform=transform, ha="center", va="center", fontsize=8, color=COLOURS[1])
