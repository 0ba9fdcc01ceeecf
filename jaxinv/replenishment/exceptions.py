"""Find the items whose orders a planner should review."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxinv.replenishment.open_orders import OpenOrders
from jaxinv.replenishment.panel import DemandPanel
from jaxinv.replenishment.planning import ReplenishmentPlan

EXCEPTION_NAMES = ("new", "stopped", "spike", "late supply", "target out of reach", "large order")
_RECENT_PERIODS = 6
_LARGE_ORDER_RATIO = 5  # to the recent sales of the lead time plus one period
_SPIKE_RATIO = 3  # to the 90th percentile of the earlier sales
_SPIKE_MARGIN = 3  # units
_MIN_EARLIER_SALE_COUNT = 3
_FILL_RATE_TOLERANCE = 0.005


class _Rule(NamedTuple):
    name: str
    applies: Bool[np.ndarray, " item"]
    message: str  # a template of the item's values


def count_recent_periods(panel: DemandPanel) -> int:
    """Return the number of periods that count as recent: a whole week of daily data, or else 6."""
    return 7 if panel.season == 7 else _RECENT_PERIODS


def compute_recent_sales(panel: DemandPanel) -> Float[np.ndarray, " item"]:
    """Return each item's mean sales per period in the history's last periods, or 0 if it has no row in them."""
    return np.ma.masked_invalid(panel.quantity[:, -count_recent_periods(panel) :]).mean(1).filled(0)


def find_exceptions(
    orders: pd.DataFrame, panel: DemandPanel, plan: ReplenishmentPlan, open_orders: OpenOrders
) -> pd.DataFrame:
    """Return each item's `exceptions`, as names from `EXCEPTION_NAMES`, and a `note` that explains them.

    Args:
        orders: The table of `plan.compute_orders`, with `recent_sales`.
        panel: The history of the same items.
        plan: The plan that was fitted on it.
        open_orders: The items' open orders.
    """
    items = plan.item_settings.table
    values = orders.assign(
        target=items["fill_rate"].to_numpy(),
        overdue=items.reindex(columns=["overdue"])["overdue"].to_numpy(float),
        unsold_periods=(panel.quantity[:, ::-1] > 0).argmax(1),
        unrecorded_periods=panel.period_count - panel.end_periods,
        spike=_find_spikes(panel),
    )
    names: list[list[str]] = [[] for _ in range(len(orders))]
    notes: list[list[str]] = [[] for _ in range(len(orders))]
    for rule in _list_rules(values, panel, plan, open_orders):
        indices = np.flatnonzero(rule.applies)
        for index, row in zip(indices, values.iloc[indices].to_dict("records"), strict=True):
            if rule.name not in names[index]:
                names[index].append(rule.name)
                notes[index].append(f"{rule.name}: {rule.message.format_map(row)}")
    return pd.DataFrame({"exceptions": ["; ".join(row) for row in names], "note": ["; ".join(row) for row in notes]})


def _list_rules(
    values: pd.DataFrame, panel: DemandPanel, plan: ReplenishmentPlan, open_orders: OpenOrders
) -> list[_Rule]:
    """Return the rules in the order of `EXCEPTION_NAMES`. Of those with one name, the first that applies is used."""
    items = plan.item_settings.table
    status = items["status"].to_numpy()
    is_stopped = np.asarray(plan.forecast.is_stopped)
    has_sold = (panel.quantity > 0).any(1)
    is_restarted = has_sold & (plan.forecast.observation_count < count_recent_periods(panel) - 1)
    is_launched = has_sold & ~(panel.quantity[:, : -count_recent_periods(panel)] > 0).any(1)
    interval = open_orders.lead_times + 1
    has_gap = open_orders.find_supply_gaps(items["on_hand"].to_numpy(float), values["forecast"].to_numpy() / interval)
    column = {name: values[name].to_numpy() for name in values}
    return [
        _Rule("new", plan.uses_median_item & ~is_stopped, "forecast from the median item"),
        _Rule("new", (is_launched | (status == "new")) & ~is_stopped, "forecast from its first sales"),
        _Rule("new", is_restarted & ~is_stopped, "its sales resumed or jumped, and earlier ones are not used"),
        _Rule("stopped", status == "discontinued", "its status is discontinued"),
        _Rule("stopped", ~has_sold & ~plan.uses_median_item, "it has never sold; give it the status new to stock it"),
        _Rule("stopped", is_stopped, "no recorded sale in the last {unsold_periods:,} periods"),
        _Rule(
            "stopped",
            has_sold & (column["unrecorded_periods"] > interval),
            "its history ends {unrecorded_periods:,} periods early; it is assumed to sell as before",
        ),
        _Rule("spike", (column["spike"] > 0) & ~is_restarted, "it recently sold {spike:,.10g} in one period"),
        _Rule("late supply", column["overdue"] > 0, "{overdue:,.10g} overdue, and counted as arriving now"),
        _Rule("late supply", column["late_orders"] > 0, "{late_orders:,.10g} due after a new order would arrive"),
        _Rule("late supply", has_gap & ~is_stopped, "the stock runs out before an open order arrives"),
        _Rule(
            "target out of reach",
            column["long_run_fill_rate"] < column["target"] - _FILL_RATE_TOLERANCE,
            "the history supports {long_run_fill_rate:.1%}, and the target is {target:.1%}",
        ),
        _Rule(
            "large order",
            column["order"] > _LARGE_ORDER_RATIO * interval * column["recent_sales"],
            "{order:,.10g}, against recent sales of {recent_sales:,.1f} per period",
        ),
    ]


def _find_spikes(panel: DemandPanel) -> Float[np.ndarray, " item"]:
    """Return each item's largest recent sale if it is far above its earlier sales, or else 0."""
    recent_count = count_recent_periods(panel)
    quantity = np.nan_to_num(panel.quantity)
    largest = quantity[:, -recent_count:].max(1)
    earlier = np.sort(np.pad(quantity[:, :-recent_count], [(0, 0), (1, 0)]), 1)
    sale_counts = (earlier > 0).sum(1)
    percentile = earlier[np.arange(len(earlier)), -1 - sale_counts // 10]
    is_spike = largest > _SPIKE_RATIO * percentile + _SPIKE_MARGIN * panel.quantity_resolutions
    return np.where(is_spike & (sale_counts >= _MIN_EARLIER_SALE_COUNT), largest, 0)
