"""The progress of adaptive searches against their budgets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxinv.objective import Objective
from jaxinv.report import canvas
from jaxinv.report.axis_range import AxisRange, fit_axis_range, fit_percent_range, set_axis_range
from jaxinv.report.canvas import Figure
from jaxinv.report.lines import draw_confidence_bands, get_series
from jaxinv.report.off_scale import set_line_range

CAPTION = (
    "A search is one tuning of one policy on one problem. Lines are medians over the searches that have completed a "
    "phase, and bands are their interquartile ranges. A search that has stopped keeps its last values. The best mean "
    "comes from the tune stage, so it can get worse when further runs remove selection bias."
)
_MAX_GRID_POINTS = 100
_MAX_PERCENTAGE = 1000  # on a y axis; an early phase may have only diverging points


def draw_search_progress(search: pd.DataFrame, all_policies: Sequence[str], objective: Objective) -> Figure:
    """Draw a line for each policy against the fraction of the budget that its searches have used.

    Args:
        search: Rows of `results.search`, with each search's phases in order.
        all_policies: The sweep's policies, whose order selects the line styles.
        objective: What the searches optimise.
    """
    metric = canvas.format_label(objective.metric)
    titles = {
        "excess": f"Best mean {metric} so far (% worse than the search's final best)",
        "candidates": "Points evaluated in the latest phase",
        "running": "Searches that continue (%)",
    }
    if search["tolerance"].notna().any():
        titles["tolerance"] = "Tolerance of the race (%)"
    curves = {
        str(policy): _aggregate_searches(rows, objective.sign)
        for policy, rows in search.groupby("policy", observed=True, sort=False)
    }
    all_curves = pd.concat(curves)
    one_series = np.zeros(len(all_curves))  # no policy is an outlier, since search methods differ in scale
    figure, panels = canvas.create_panels(len(titles), 2.7, 2 if len(titles) == 4 else 3)
    for panel, (quantity, title) in zip(panels, titles.items(), strict=True):
        bands = {get_series(all_policies, policy): curve[quantity].reset_index() for policy, curve in curves.items()}
        legend = draw_confidence_bands(panel, {series: band.to_numpy() for series, band in bands.items()}, is_step=True)
        panel.axvline(100, color="0.4", linewidth=0.8)
        canvas.set_title(panel, title, 42)
        if quantity == "running":
            axis_range = AxisRange(-5, 105, "linear")
        elif quantity == "candidates":
            axis_range = fit_axis_range(all_curves[quantity], one_series, anchor=0)
        else:
            axis_range = fit_percent_range(all_curves[quantity].clip(upper=_MAX_PERCENTAGE), one_series)
        set_line_range([panel], axis_range)
    min_budget_percentage = all_curves.index.get_level_values(1).min()
    set_axis_range(panels, "x", fit_axis_range([[min_budget_percentage], [100]], [0, 0], anchor=0))
    return canvas.label_figure(figure, "Runs, in % of the search's budget", legend=legend)


def _aggregate_searches(rows: pd.DataFrame, sign: int) -> pd.DataFrame:
    """Return the columns (quantity, "median" or "low" or "high") of one policy, by the percentage of budget used."""
    searches = rows.groupby([name for name in ("problem", "tuning") if name in rows], observed=True, sort=False)
    budget_percentages = (100 * rows["runs"] / rows["budget"]).to_numpy(float)
    grid = np.unique(budget_percentages)
    if len(grid) > _MAX_GRID_POINTS:
        grid = np.unique(np.quantile(grid, np.linspace(0, 1, _MAX_GRID_POINTS), method="higher"))

    # By [grid point, search]: the row of the last phase that has ended there, or -1.
    row_indices = np.full((len(grid), searches.ngroups), -1)
    cells = np.searchsorted(grid, budget_percentages), searches.ngroup().to_numpy()
    np.maximum.at(row_indices, cells, np.arange(len(rows)))
    row_indices = np.maximum.accumulate(row_indices)

    best = rows["best"].to_numpy(float)
    final_best = best[row_indices[-1]][cells[1]]
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.where(best == final_best, 0, 100 * sign * (best - final_best) / abs(final_best))
    quantities = {
        "excess": excess,
        "candidates": rows["candidates"].to_numpy(float),
        "tolerance": 100 * rows["tolerance"].to_numpy(float),
    }
    curves = {}
    for quantity, values in quantities.items():
        padded_values = np.append(np.where(np.isfinite(values), values, np.nan), np.nan)  # index -1 selects NaN
        quartiles = pd.DataFrame(padded_values[row_indices].T).quantile([0.5, 0.25, 0.75])
        curves[quantity] = quartiles.to_numpy().T
    running_percentages = 100 * (row_indices != row_indices[-1]).mean(axis=1)
    curves["running"] = np.repeat(running_percentages[:, None], 3, axis=1)
    columns = pd.MultiIndex.from_product([list(curves), ["median", "low", "high"]])
    return pd.DataFrame(np.hstack(list(curves.values())), grid, columns)
