"""Write the HTML report and the terminal summary of a backtest."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from jaxinv.errors import InputError
from jaxinv.io.messages import pluralize_noun
from jaxinv.replenishment.backtest_tables import BacktestTables
from jaxinv.report import canvas, page
from jaxinv.report.canvas import Figure, Plot
from jaxinv.report.export import format_csv
from jaxinv.report.text import format_number, format_percent

_MARKER_FILE_NAME = ".jaxinv-backtest"
_WORST_ITEM_COUNT = 10
_PLOTTED_ITEM_COUNT = 6
_REFERENCE_LABELS = {
    "adaptive": "the adaptive rule",
    "baseline": "the textbook baseline",
    "present": "your present levels",
}
_BLEND_LABELS: dict[float, str] = {0: "the adaptive rule", 1: "the adaptive rule with a network's full correction"}
_SECTION_TITLES = {"policies": "Policies", "worst": "Worst items", "items": "All items", "settings": "Settings"}
_POLICIES_CAPTION = (
    "`adaptive` orders up to a forecast plus a safety stock. `adaptive_network` adds a network's correction to it. "
    "`baseline` is the textbook fixed rule: a normal safety stock, and the economic order quantity."
)
_LEVELS_CAPTION = (
    "For the next period: order up to S if the stock plus all outstanding orders is at or below s. The levels depend "
    "on the forecast, so recompute them each period with `jaxinv orders`. The other columns are for the test period."
)


def compute_backtest_hash(result: BacktestTables) -> str:
    """Return a short hash of a backtest's settings and results."""
    return hashlib.sha256(f"{result.settings}{result.items.to_csv()}{result.summary.to_csv()}".encode()).hexdigest()[:8]


def validate_output_directory(output_directory: Path) -> None:
    """Raise an `InputError` unless `output_directory` is new, is empty, or contains a backtest report."""
    if not output_directory.exists() or (output_directory / _MARKER_FILE_NAME).exists():
        return
    if not output_directory.is_dir() or any(output_directory.iterdir()):
        raise InputError(
            f"{output_directory}: is not a backtest report, and was not modified; choose a new or empty directory"
        )


def write_backtest_report(result: BacktestTables, output_directory: Path) -> Path:
    """Write the report and `recommendations.csv`, and return the path of the HTML file.

    Raises:
        InputError: If `output_directory` contains other files or a different backtest.
    """
    validate_output_directory(output_directory)
    marker_file = output_directory / _MARKER_FILE_NAME
    if marker_file.exists() and marker_file.read_text() != compute_backtest_hash(result):
        raise InputError(
            f"{output_directory}: contains a different backtest, and was not modified; choose another directory"
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    marker_file.write_text(compute_backtest_hash(result))
    worst_items = _select_worst_items(result)
    tables = _build_tables(result, worst_items)
    plots = _build_plots(result, list(worst_items["item"][:_PLOTTED_ITEM_COUNT]))
    notes = [*filter(None, [result.description]), *format_caveats(result)]
    content = page.Page("Backtest", format_findings(result), notes, dict(_SECTION_TITLES), plots, tables)
    return page.write_report(content, output_directory, {"recommendations.csv": format_csv(result.items)})


def format_findings(result: BacktestTables) -> list[str]:
    """Return the sentences that compare the recommended policy with the reference policies."""
    summary = result.summary.set_index("policy")
    recommended = summary.loc["recommended"]
    baseline = summary.loc["baseline"]
    item_count = len(result.costs)
    blend = result.choice["blend"]
    policy_label = _BLEND_LABELS.get(blend, "the adaptive rule with half of a network's correction")
    has_purchase_costs = (summary["cost"] != summary["controllable_cost"]).any()
    exclusion = ", excluding the purchase cost of the units sold" if has_purchase_costs else ""
    references = [name for name in _REFERENCE_LABELS if name in summary.index and (name != "adaptive" or blend)]
    return [
        *_format_target_findings(result),
        f"In the test period, the recommended policy costs {format_number(recommended['controllable_cost'])} in total"
        f"{exclusion}. It is {policy_label}.",
        *(_format_comparison(result, name) for name in references),
        f"It costs less than the baseline on {recommended['items_better']:,.0f} of {item_count:,} "
        f"{pluralize_noun('item', item_count)}, and more on {recommended['items_worse']:,.0f}.",
        f"Its fill rate is {format_percent(recommended['fill_rate'])} and its mean stock is "
        f"{format_number(recommended['mean_stock'])} units; "
        f"the baseline's are {format_percent(baseline['fill_rate'])} and "
        f"{format_number(baseline['mean_stock'])}.",
    ]


def _format_target_findings(result: BacktestTables) -> list[str]:
    if result.stock_curves.empty:
        return []
    recommended = result.summary.set_index("policy").loc["recommended"]
    item_count = result.items.dropna(subset="cost")["target_fill_rate"].count()
    baseline_stock = result.estimate_required_stock("baseline", recommended["achieved_fill_rate"])
    comparison = "No safety stock that was tried gives the baseline that fill rate."
    if np.isfinite(baseline_stock):
        comparison = f"The baseline needs {format_number(baseline_stock)} units for the same fill rate."
    return [
        f"On the {item_count:,} {pluralize_noun('item', item_count)} with a target fill rate, the target is "
        f"{format_percent(recommended['target_fill_rate'])}, and the recommended policy achieves "
        f"{format_percent(recommended['achieved_fill_rate'])} with a mean stock of "
        f"{format_number(recommended['achieved_stock'])} units. {comparison}"
    ]


def format_caveats(result: BacktestTables) -> list[str]:
    """Return the sentences that describe the training split and the untested items."""
    statuses = result.items["status"]
    target_caveat = (
        "An item with a target is stocked for its fill rate, not for cost. Its shortages are charged at its "
        f"shortage_cost, by default {result.settings.get('shortage_cost')}. The stock for target is the mean stock at "
        "which a policy would have met the target exactly, had its safety stock been set with hindsight."
    )
    return [
        *([] if result.stock_curves.empty else [target_caveat]),
        f"The policy was selected on the first {1 - float(result.settings['holdout']):.0%} of each item's periods. "
        "The levels for the next period were then refitted on all periods.",
        *(
            f"{count:,} {pluralize_noun('item', count)} not tested ({status})."
            for status, count in statuses[statuses != "ok"].value_counts().items()
        ),
    ]


def format_policy_rows(result: BacktestTables, is_detailed: bool = False) -> pd.DataFrame:
    """Format a row for each policy. `is_detailed` adds the mean stock and the item counts."""
    summary = result.summary
    columns = {"Policy": summary["policy"], "Total cost": summary["controllable_cost"].map(format_number)}
    for reference in _REFERENCE_LABELS:
        change_column = "change" if reference == "baseline" else f"change_from_{reference}"
        if change_column in summary:
            columns[f"Against {reference}"] = [format_percent(change, "+") for change in summary[change_column]]
    columns["Fill rate"] = summary["fill_rate"].map(format_percent)
    if "target_fill_rate" in summary:
        if summary["achieved_stock"].round(6).equals(summary["mean_stock"].round(6)):  # every item has a target
            del columns["Fill rate"]
        columns["Target"] = summary["target_fill_rate"].map(format_percent)
        columns["Achieved"] = summary["achieved_fill_rate"].map(format_percent)
        columns["Stock for target"] = summary["stock_for_target"].map(format_number)
    if is_detailed:
        columns["Mean stock"] = summary["mean_stock"].map(format_number)
        columns["Items below baseline"] = summary["items_better"].map("{:,}".format)
        columns["Items above"] = summary["items_worse"].map("{:,}".format)
    return pd.DataFrame(columns)


def _format_comparison(result: BacktestTables, reference: str) -> str:
    change, lower_bound, upper_bound = result.estimate_cost_change("recommended", reference)
    reference_text = f"{_REFERENCE_LABELS[reference]}, at {format_number(result.costs[reference].sum())}"
    if not change or np.isinf(change):
        return f"Its cost is {'more than' if change else 'the same as'} {reference_text}."
    interval = ""
    if upper_bound > lower_bound:
        bounds = f"{format_percent(lower_bound, '+')} to {format_percent(upper_bound, '+')}"
        interval = f" (95% confidence interval over items: {bounds})"
    return (
        f"Its cost is {format_percent(abs(change))} {'more' if change > 0 else 'less'} than {reference_text}{interval}."
    )


def _select_worst_items(result: BacktestTables) -> pd.DataFrame:
    tested = result.items.dropna(subset="cost")
    excess_costs = (tested["cost"] - tested.filter(like="_cost").min(axis=1)).clip(lower=0)
    return tested.loc[excess_costs.index[np.lexsort((-tested["cost"], -excess_costs))][:_WORST_ITEM_COUNT]]


def _format_item_rows(items: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Item": items["item"],
        "s": items["reorder_point"].map("{:,.12g}".format),
        "S": items["order_up_to"].map("{:,.12g}".format),
        "Forecast": items["forecast"].map("{:,.1f}".format),
        "Cost": items["cost"].map(format_number),
    }
    for reference in _REFERENCE_LABELS:
        if f"{reference}_cost" in items:
            columns[reference.capitalize()] = items[f"{reference}_cost"].map(format_number)
    if "target_fill_rate" in items:
        columns["Target"] = items["target_fill_rate"].map(format_percent)
    columns["Fill rate"] = items["fill_rate"].map(format_percent)
    columns["Mean stock"] = items["mean_stock"].map(format_number)
    is_untested = items["status"] != "ok"
    if is_untested.any():
        columns["Not tested"] = items["status"].where(is_untested, "")
    return pd.DataFrame(columns)


def _build_tables(result: BacktestTables, worst_items: pd.DataFrame) -> dict[str, page.ReportTable]:
    values_by_setting = result.settings | result.choice
    settings = pd.DataFrame({"Setting": list(values_by_setting), "Value": list(map(str, values_by_setting.values()))})
    return {
        "policies": page.ReportTable(
            "policies",
            "All tested items",
            _POLICIES_CAPTION,
            result.summary,
            format_policy_rows(result, is_detailed=True),
        ),
        "worst": page.ReportTable(
            "worst",
            "Items with the largest excess cost",
            "Sorted by the excess over the lowest-cost reference policy, and then by cost.",
            worst_items,
            _format_item_rows(worst_items),
        ),
        "items": page.ReportTable(
            "items", "Recommended levels", _LEVELS_CAPTION, result.items, _format_item_rows(result.items)
        ),
        "settings": page.ReportTable(
            "settings", "Costs, options and tuned parameters", "Costs are per unit and period.", settings, settings
        ),
    }


def _build_plots(result: BacktestTables, worst_item_names: list[str]) -> dict[str, Plot]:
    caption = "under the recommended policy. A gap in demand is an out-of-stock period."
    stock_plot = Plot(
        "policies",
        "Stock against fill rate",
        "The items with a target in the test period, as the safety stock varies. The vertical line is the target.",
        lambda: _plot_stock_curves(result),
    )
    return {
        **({} if result.stock_curves.empty else {"stock": stock_plot}),
        "costs": Plot(
            "policies", "Cost components", "Totals over the test period.", lambda: _plot_cost_components(result)
        ),
        "all-items": Plot(
            "policies", "All items over time", f"Total units, {caption}", lambda: _plot_trajectories(result, [])
        ),
        "worst-items": Plot(
            "worst", "Worst items over time", f"Units, {caption}", lambda: _plot_trajectories(result, worst_item_names)
        ),
    }


def _plot_stock_curves(result: BacktestTables) -> Figure:
    figure, (axes,) = canvas.create_panels(1, 2.8)
    target = 100 * result.summary["target_fill_rate"].iloc[0]
    legend = {}
    for color, marker, (policy, curve) in zip(
        canvas.COLOURS, "os^", result.stock_curves.groupby("policy"), strict=False
    ):
        legend[policy] = axes.plot(100 * curve["fill_rate"], curve["mean_stock"], marker=marker, color=color)[0]
    axes.axvline(target, color="black", linewidth=1)
    axes.set_xlim(max(0, target - 15), 100)
    canvas.format_numeric_axis(axes.yaxis)
    return canvas.label_figure(figure, "Fill rate (%)", "Mean stock", legend=legend)


def _plot_cost_components(result: BacktestTables) -> Figure:
    summary = result.summary
    figure, (axes,) = canvas.create_panels(1, 0.6 + 0.35 * len(summary))
    components = summary[["holding", "setup"]]
    components = components.assign(shortage=summary["controllable_cost"] - components.sum(axis=1))
    y_positions = canvas.set_row_labels(axes, summary["policy"].tolist(), 24)
    left_edges = 0
    legend = {}
    for color, (name, costs) in zip(canvas.COLOURS, components.items(), strict=False):
        if costs.any():
            legend[name] = axes.barh(y_positions, costs, 0.6, left_edges, color=color)
            left_edges = left_edges + costs
    canvas.format_numeric_axis(axes.xaxis)
    return canvas.label_figure(figure, "Cost", legend=legend)


def _plot_trajectories(result: BacktestTables, item_names: list[str]) -> Figure:
    """Plot the named items or, if there are none, the total in the periods in which most items were replayed."""
    paths = result.paths.set_index("period")
    trajectories = {name: paths[paths["item"] == name] for name in item_names}
    if not item_names:
        periods = paths.drop(columns="item").groupby(level=0)
        trajectories = {"": periods.sum(min_count=1)[2 * periods.size() >= periods.size().max()]}
    figure, axes_list = canvas.create_panels(len(trajectories), 2.3, 2)
    for axes, (name, trajectory) in zip(axes_list, trajectories.items(), strict=True):
        positive_orders = trajectory["order"][trajectory["order"] > 0]
        legend = {
            "Closing stock": axes.fill_between(
                trajectory.index, trajectory["stock"], step="mid", color=canvas.COLOURS[5], alpha=0.4, lw=0
            ),
            "Demand": axes.plot(trajectory["demand"], color="black", linewidth=1, marker=".", markersize=2)[0],
            "Orders": axes.plot(positive_orders, "o", color=canvas.COLOURS[1], markersize=3)[0],
        }
        canvas.set_title(axes, name, 50)
        canvas.format_numeric_axis(axes.yaxis)
        canvas.format_period_axis(axes.xaxis, isinstance(trajectory.index, pd.DatetimeIndex))
    return canvas.label_figure(figure, y="Units", legend=legend)
