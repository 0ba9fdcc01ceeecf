"""Plots of trained agents: learning curves, decisions, and the state of an environment."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D

from jaxinv.analysis.intervals import estimate_cost
from jaxinv.analysis.tables import Tables
from jaxinv.report import canvas
from jaxinv.report.axis_range import AxisRange, fit_axis_range
from jaxinv.report.canvas import Figure
from jaxinv.report.lines import LINE_STYLES, Series, draw_confidence_bands, draw_line, get_series
from jaxinv.report.off_scale import set_line_range


def draw_learning_curves(results: Tables, problems: list[str]) -> Figure:
    """Draw a panel for each training problem, with each best point's mean over its seeds and a confidence band."""
    height = 2.3 if len(problems) > 2 else 3.4
    figure, panels = canvas.create_panels(len(problems), height, 2 if len(problems) == 4 else 4)
    policies = list(results.result_index.policies)
    legend: dict[str, Line2D] = {}
    for panel, problem in zip(panels, problems, strict=True):
        rows_by_policy = results.best_curves.query("problem == @problem").groupby("policy", observed=True)
        curves = {get_series(policies, policy): _estimate_learning_curve(rows) for policy, rows in rows_by_policy}
        max_periods = max(curve[-1, 0] for curve in curves.values())
        for policy, cost in _get_optimal_period_costs(results, problem).items():
            curves[get_series(policies, policy)] = np.array([[0, cost, cost, cost], [max_periods, cost, cost, cost]])
        legend |= draw_confidence_bands(panel, curves)
        set_line_range([panel], _fit_cost_range(list(curves.values())))
        canvas.set_title(panel, problem, 28 if len(problems) > 4 else 50)
    canvas.share_axis(panels, "x")
    return canvas.label_figure(figure, "Periods simulated in training", "Mean cost per period", legend)


def _estimate_learning_curve(rows: pd.DataFrame) -> np.ndarray:
    """Return (periods, mean, low, high) for each validation step. If no cost is negative, neither is `low`."""
    validation_steps = rows.groupby("check")
    samples = (np.where(np.isfinite(costs), costs, np.nan) for _, costs in validation_steps["cost"])
    mean, low, high = np.array([estimate_cost(sample) for sample in samples]).T
    return np.column_stack([validation_steps["periods"].mean(), mean, low, high])


def _get_optimal_period_costs(results: Tables, problem: str) -> dict[str, float]:
    metadata = results.result_index.problems[problem].metadata
    rows = results.optima[results.optima["problem"] == problem]
    costs = rows[metadata["gaps_on"]] / (metadata["periods"] - metadata["warmup"])
    return dict(zip(rows["policy"], costs, strict=True))


def _fit_cost_range(curves: list[np.ndarray]) -> AxisRange:
    """Fit the axis to the last 80% of each curve, with headroom, since an untrained agent may cost many times more."""
    means = [curve[:, 1] for curve in curves]
    min_cost = np.fmin.reduce(np.concatenate(means))
    clipped_means = []
    for mean in means:
        late_range = np.fmax.reduce(mean[len(mean) // 5 :]) - min_cost
        clipped_means.append(np.minimum(mean, min_cost + 3 * late_range) if late_range > 0 else mean)
    curve_indices = np.arange(len(means)).repeat(list(map(len, means)))
    return fit_axis_range(np.concatenate(clipped_means)[:, None], curve_indices, anchor=min_cost)


def draw_decisions(tables: dict[str, pd.DataFrame], state_columns: list[str], action_column: str) -> Figure:
    """Draw a panel for each policy and each element of its action.

    Args:
        tables: Each policy's states and actions.
        state_columns: The first is the x axis; of a vector, its first element that varies. Each combination of the
            others gets a line.
        action_column: The y axis.
    """
    x_column, *line_columns = state_columns
    first_table = next(iter(tables.values()))
    x_values = _to_matrix(first_table[x_column])
    x_element = int(np.ptp(x_values, axis=0).astype(bool).argmax())
    action_size = _to_matrix(first_table[action_column]).shape[1]
    figure, panels = canvas.create_panels(len(tables) * action_size, 3.0, 2 if action_size == 2 else 3)
    legend = {}
    for panel, (policy, y_element) in zip(panels, product(tables, range(action_size)), strict=True):
        groups = tables[policy].groupby(line_columns) if line_columns else [((), tables[policy])]
        for index, (values, rows) in enumerate(groups):
            x = _to_matrix(rows[x_column])[:, x_element]
            y = _to_matrix(rows[action_column])[:, y_element]
            assignments = zip(line_columns, values, strict=True)
            label = ", ".join(f"{name}={_format_value(value)}" for name, value in assignments)
            needs_markers = len(groups) > len(LINE_STYLES)
            line = draw_line(panel, x, y, Series(label, index), needs_markers, "steps-mid")
            if line_columns:
                legend[label] = line
        if panel is not panels[0]:
            panel.sharey(panels[0])
        canvas.set_title(panel, f"{policy}: {action_column}_{y_element}" if action_size > 1 else policy)
        canvas.format_numeric_axis(panel.xaxis)
        canvas.format_numeric_axis(panel.yaxis)
    panels[0].autoscale()
    x_label = f"{x_column}_{x_element}" if x_values.shape[1] > 1 else x_column
    return canvas.label_figure(figure, canvas.format_label(x_label), canvas.format_label(action_column), legend)


def _to_matrix(column: pd.Series) -> np.ndarray:
    return np.array(column.tolist()).reshape(len(column), -1)


def _format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def render_state_image(title: str, state: dict[str, float]) -> np.ndarray:
    """Return a bar chart of the components of `state`, as an RGB array of shape [height, width, 3]."""
    figure, (panel,) = canvas.create_panels(1, 0.8 + 0.25 * len(state))
    panel.barh(canvas.set_row_labels(panel, list(state)), list(state.values()), color=canvas.COLOURS[0])
    canvas.set_title(panel, title)
    raster = FigureCanvasAgg(figure)
    raster.draw()
    return np.array(raster.buffer_rgba())[..., :3]
