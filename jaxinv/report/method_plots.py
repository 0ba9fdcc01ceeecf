"""Plots that aggregate each policy over the problems, or over its grid."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxinv.analysis.tables import Tables
from jaxinv.report import canvas, cost_plots
from jaxinv.report.axis_range import fit_percent_range, set_axis_range
from jaxinv.report.canvas import COLOURS, Figure
from jaxinv.report.lines import collect_line_values, draw_confidence_bands, draw_line, get_series
from jaxinv.report.off_scale import label_off_scale_series, set_line_range, set_row_range


def draw_aggregate_gaps(results: Tables, axis_label: str) -> Figure:
    """Draw the interquartile means beside the performance profile."""
    table = results.across_problems.sort_values("iqm")
    figure, (mean_panel, profile_panel) = canvas.create_panels(2, max(3, 0.7 + 0.2 * len(table)))
    y_positions = canvas.set_row_labels(mean_panel, list(table["policy"]))
    percentages = 100 * table[["iqm", "low", "high"]]
    cost_plots.draw_intervals(mean_panel, y_positions, percentages)
    set_row_range(mean_panel, fit_percent_range(percentages, y_positions), y_positions, percentages)
    canvas.set_title(mean_panel, "Interquartile mean")
    legend = _draw_performance_profile(profile_panel, results)
    return canvas.label_figure(figure, canvas.format_label(axis_label, 90), legend=legend)


def _draw_performance_profile(panel: Axes, results: Tables) -> dict[str, Line2D]:
    """Draw each policy's cumulative distribution of gaps, and return the legend."""
    curves = {}
    extents = {}
    for policy, rows in results.profile.groupby("policy", sort=False):
        curve = rows[["gap", "share", "low", "high"]].to_numpy(float) * [100, 1, 1, 1]
        curves[get_series(results.result_index.policies, policy)] = curve
        gaps, fractions, _, _ = curve.T
        extents[policy] = gaps[fractions.argmax()], gaps[(fractions > 0).argmax()]
    legend = draw_confidence_bands(panel, curves, is_step=True)
    axis_range = fit_percent_range(np.reshape(list(extents.values()), (-1, 2)), list(extents))
    set_axis_range([panel], "x", axis_range)
    panel.set_ylim(-0.05, 1.05)
    label_off_scale_series(panel, {name: high for name, (high, _) in extents.items() if high > axis_range.high}, "→")
    canvas.set_title(panel, "Fraction of scores within a gap", 50)
    return legend


def draw_gap_quantiles(results: Tables, problems: list[str], axis_label: str) -> Figure:
    """Draw a panel for each problem, with a box plot of the gaps of each policy's grid points."""
    table = results.spread[results.spread["problem"].isin(problems)]
    figure, panels, policies = cost_plots.create_problem_panels(table, problems)
    percentages = 100 * table[["median", "best", "worst"]]
    # One diverging grid point must not compress the boxes.
    whisker_limits = 10 * (100 * table["upper_quartile"]).clip(lower=10)
    axis_range = fit_percent_range(percentages.clip(upper=whisker_limits, axis=0), table["policy"])
    for panel, problem in zip(panels, problems, strict=True):
        rows = table[table["problem"] == problem]
        y_positions = policies.get_indexer(rows["policy"])
        best, lower_quartile, median, upper_quartile, worst = 100 * rows.loc[:, "best":"worst"].to_numpy(float).T
        cost_plots.draw_row_segments(panel, y_positions, best, worst, COLOURS[0], 1)
        cost_plots.draw_row_segments(panel, y_positions, lower_quartile, upper_quartile, COLOURS[5], 6)
        panel.plot(median, y_positions, "|", color="black", markersize=7)
        set_row_range(panel, axis_range, y_positions, np.column_stack([median, best, worst]))
        transform = panel.get_yaxis_transform()
        for y, failed, infeasible in zip(y_positions, rows["failed"], rows["out_of_bounds"], strict=True):
            fractions = {"failed": failed, "infeasible": infeasible}
            text = ", ".join(f"{max(fraction, 0.01):.0%} {cause}" for cause, fraction in fractions.items() if fraction)
            if text:
                panel.text(
                    1, y - 0.05, text, transform=transform, ha="right", va="bottom", fontsize=7, color=COLOURS[1]
                )
    canvas.hide_inner_labels(panels, "x")
    return canvas.label_figure(figure, canvas.format_label(axis_label, 90))


def draw_parameter_importance(results: Tables) -> Figure:
    """Draw the explained rank variance, with a row for each policy and a column for each parameter."""
    effects = results.key_effects
    fractions = effects.pivot(index="policy", columns="key", values="share").loc[effects["policy"].unique()]
    fractions = fractions[fractions.mean().sort_values(ascending=False).index]
    figure, (panel,) = canvas.create_panels(1, 1 + 0.28 * len(fractions))
    panel.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, column), fraction in np.ndenumerate(fractions):
        if not np.isnan(fraction):
            colour = "white" if fraction > 0.55 else "black"
            panel.text(column, row, f"{fraction:.0%}", ha="center", va="center", fontsize=8.5, color=colour)
    canvas.set_row_labels(panel, list(fractions.index))
    labels = [canvas.format_label(parameter, 30) for parameter in fractions]
    panel.set_xticks(range(len(labels)), labels, rotation=25, ha="right")
    panel.grid(False)
    return figure


def draw_tuning_budget(results: Tables, axis_label: str) -> Figure:
    """Draw each policy's expected best gap against the number of points evaluated, as a median over the problems."""
    figure, (panel,) = canvas.create_panels(1, 3.2)
    policies = list(results.result_index.policies)
    medians = 100 * results.budget.groupby(["policy", "points"], observed=True)["gap"].median()
    legend = {}
    for policy, gaps in medians.groupby("policy", observed=True):
        point_counts = gaps.index.get_level_values("points")
        legend[policy] = draw_line(panel, point_counts, gaps, get_series(policies, policy))
    canvas.format_numeric_axis(panel.xaxis, log=True)
    set_line_range([panel], fit_percent_range(*collect_line_values([panel])))
    panel.set_ylabel(canvas.format_label(axis_label, 40, 3), fontsize=9)
    return canvas.label_figure(figure, "Grid points evaluated", legend=legend)
