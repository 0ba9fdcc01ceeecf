"""Compute each item's order for the next period."""

from collections.abc import Mapping

import pandas as pd

from jaxinv.engine import devices
from jaxinv.engine.workers import WorkerPool
from jaxinv.errors import InputError
from jaxinv.io.items import read_items
from jaxinv.io.table import Source
from jaxinv.replenishment import inputs
from jaxinv.replenishment.exceptions import compute_recent_sales, count_recent_periods, find_exceptions
from jaxinv.replenishment.inputs import ItemSettings
from jaxinv.replenishment.open_orders import OpenOrders
from jaxinv.replenishment.panel import ContextColumns, DemandPanel
from jaxinv.replenishment.planning import ReplenishmentPlan


def compute_orders(
    history: pd.DataFrame,
    items: Source,
    context: ContextColumns,
    season: int | None,
    seed: int,
    problem_parameters: Mapping[str, object],
) -> pd.DataFrame:
    """Compute the orders for the period after the history's last. This implements `jaxinv.orders`.

    Args:
        history: A table from `read_history`.
        items: The item table, with each item's stock.
        context: The history's columns that are known in advance.
        season: The season length, or None to infer it.
        seed: The seed of the tuning and the training.
        problem_parameters: The problem's parameters, which are the defaults for the item table, and reading options.

    Returns:
        A row for each item of `items`, with the columns that docs/own-data.md lists.

    Raises:
        InputError: If an argument is invalid, or no period of the history is in stock.
    """
    history_items = inputs.get_item_names(history)
    problem, read_options = inputs.parse_options(problem_parameters, history)
    inputs.validate_seed(seed)
    item_table, description = read_items(items, history, needs_stock=True, options=read_options)
    # Items that are only in the history are appended, because they still inform the policy selection.
    item_names = item_table.index.append(history_items.difference(item_table.index, sort=False))
    settings = ItemSettings.from_item_table(problem, item_table.reindex(item_names))
    panel = DemandPanel.from_history(history, context, season, settings.horizon).resolve_season()
    if not panel.in_stock.any():
        raise InputError("the history has no period in stock, so it contains no observation of demand")
    panel = panel.select_items(panel.items.get_indexer(item_names), item_names)

    open_orders = OpenOrders.from_item_table(settings.table)
    with WorkerPool(devices.list_worker_devices(platform=devices.CPU)) as workers:
        plan = ReplenishmentPlan(workers, panel, settings, seed)
        table = plan.compute_orders(settings.table["on_hand"].fillna(0).to_numpy(float), open_orders)
    table.insert(0, "item", item_names)
    table.insert(2, "recent_sales", compute_recent_sales(panel))
    table = table.join(find_exceptions(table, panel, plan, open_orders))
    table = table[: len(item_table)]
    table.attrs = {
        "period": panel.period_labels[panel.period_count],
        "recent_periods": count_recent_periods(panel),
        "policy": plan.policy.name,
        "keys": plan.policy.rule_parameters,
        "description": description,
    }
    return table
