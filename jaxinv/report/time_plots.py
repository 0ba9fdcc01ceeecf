"""Plots of the best points over time."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxinv.analysis.tables import Tables
from jaxinv.report import canvas
from jaxinv.report.axis_range import fit_axis_range
from jaxinv.report.canvas import Figure
from jaxinv.report.lines import LINE_STYLES, Series, draw_confidence_bands, draw_line, get_series
from jaxinv.report.off_scale import set_line_range

MAX_PATH_PERIODS = 200


def draw_period_costs(results: Tables, problems: list[str], policies: list[str] | None = None) -> Figure:
    """Draw a panel for each problem, with the mean undiscounted cost per period of `policies` (by default all)."""
    height = 2.3 if len(problems) > 2 else 3.2
    figure, panels = canvas.create_panels(len(problems), height, 2 if len(problems) == 4 else 4)
    table = _select_rows(results.over_time, problems, policies)
    columns = ["undiscounted_cost", "low", "high"]
    legend = _draw_bands(results, panels, problems, table, columns)
    for panel, problem in zip(panels, problems, strict=True):
        warmup = results.result_index.problems[problem].metadata["warmup"]
        scored = table[(table["problem"] == problem) & (table["period"] > warmup)]
        set_line_range([panel], fit_axis_range(scored[columns], scored["policy"], anchor=scored[columns[0]].min()))
    return canvas.label_figure(figure, "Period", "Mean cost per period", legend)


def draw_regret(results: Tables, problems: list[str], baseline: str, policies: list[str] | None = None) -> Figure:
    """Draw the cumulative cost minus that of `baseline`. With discounting, a second row shows it undiscounted."""
    table = _select_rows(results.regret(baseline), problems, policies)
    is_discounted = not table["regret"].equals(table["undiscounted_regret"])
    prefixes = ["", "undiscounted_"] if is_discounted else [""]
    column_count = len(problems) if is_discounted else 2 if len(problems) == 4 else 4
    height = 2.3 if len(problems) > 2 else 2.9
    figure, all_panels = canvas.create_panels(len(prefixes) * len(problems), height, column_count)
    legend: dict[str, Line2D] = {}
    for index, prefix in enumerate(prefixes):
        panels = all_panels[index * len(problems) : (index + 1) * len(problems)]
        columns = [prefix + name for name in ("regret", "low", "high")]
        legend |= _draw_bands(results, panels, problems, table, columns)
        set_line_range(panels, fit_axis_range(table[columns], table["policy"], anchor=0, wide_scale="linear"))
        if is_discounted:
            panels[0].set_ylabel("Undiscounted" if prefix else "Discounted", fontsize=9)
    return canvas.label_figure(figure, "Period", f"Cumulative cost above {canvas.format_label(baseline)}", legend)


def _select_rows(table: pd.DataFrame, problems: list[str], policies: list[str] | None) -> pd.DataFrame:
    return table[table["problem"].isin(problems) & table["policy"].isin(policies or table["policy"].unique())]


def _draw_bands(
    results: Tables, panels: list[Axes], problems: list[str], table: pd.DataFrame, columns: list[str]
) -> dict[str, Line2D]:
    """Draw the `columns` (mean, low, high) against `period` for each problem and policy, and return the legend."""
    all_policies = list(results.result_index.policies)
    values = table[["period", *columns]].to_numpy(float)
    curves_by_problem = defaultdict[str, dict[Series, np.ndarray]](dict)
    for (problem, policy), row_indices in table.groupby(["problem", "policy"], observed=True).indices.items():
        curves_by_problem[problem][get_series(all_policies, policy)] = values[row_indices]
    lines: dict[str, Line2D] = {}
    for problem, panel in zip(problems, panels, strict=True):
        lines |= draw_confidence_bands(panel, curves_by_problem[problem])
        if warmup := results.result_index.problems[problem].metadata["warmup"]:
            panel.axvspan(0.5, warmup + 0.5, color="0.93", zorder=0)
        canvas.set_title(panel, problem, 28 if len(problems) > 4 else 50)
    canvas.share_axis(panels, "x")
    return {policy: lines[policy] for policy in all_policies if policy in lines}


def draw_sample_path(results: Tables, problem: str) -> Figure:
    """Draw the first replication of `problem`, with a panel for each policy."""
    rows = results.first_paths
    rows = rows[(rows["problem"] == problem) & (rows["period"] <= MAX_PATH_PERIODS)]
    paths = rows.groupby("policy", observed=True)
    figure, panels = canvas.create_panels(len(paths), 2.0, 3 if len(paths) < 10 else 4)
    columns = results.result_index.problems[problem].metadata["traced"]
    needs_markers = len(columns) > len(LINE_STYLES)
    legend = {}
    for panel, (policy, path) in zip(panels, paths, strict=True):
        for column in columns:
            series = get_series(columns, column)
            legend[column] = draw_line(panel, path["period"], path[column], series, needs_markers, "steps-mid")
        canvas.set_title(panel, policy)
    canvas.share_axis(panels, "x")
    set_line_range(panels, fit_axis_range(rows[list(columns)], rows["policy"], anchor=0, wide_scale="linear"))
    return canvas.label_figure(figure, "Period", "Value", legend)
