"""The VN2 inventory planning contest (Vandeput 2025), replayed on its sales history with `jaxinv.orders`."""

import numpy as np
import pandas as pd

import jaxinv

PROBLEM_PARAMETERS = {"lead_time": 2, "unmet": "lost", "holding_cost": 0.2, "shortage_cost": 1}
ORDER_COUNT = 6
SCORED_WEEKS = range(2, 8)
WARMUP_WEEKS = 12


def compute_benchmark_levels(demand):
    """Return the order-up-to levels of the contest's benchmark policy: a four-week demand forecast.

    The forecast is the mean of the last 13 deseasonalised weeks times the seasonal factors, which are
    per ISO week and pooled over all items.
    """
    weeks = demand.index.isocalendar().week
    seasonal_factors = demand.mean(axis=1).groupby(weeks).mean()
    level = demand.div(seasonal_factors[weeks].to_numpy(), axis=0).tail(13).mean().fillna(0)
    forecast_weeks = pd.date_range(demand.index[-1], periods=5, freq="7D")[1:].isocalendar().week
    return level.to_numpy() * seasonal_factors.reindex(forecast_weeks).fillna(seasonal_factors.mean()).sum()


def compute_cost(history, start, order_function=None):
    """Return the cost of weeks 3 to 8, where week 1 has index `start`. The benchmark policy runs the warm-up.

    `order_function(past_history, items)` returns each of the six orders. The default is the benchmark policy.
    """
    sales, in_stock = (history.pivot(index="period", columns="item", values=name) for name in ("quantity", "in_stock"))
    demand = sales.where(in_stock)
    stock = np.ceil(compute_benchmark_levels(demand[: start - WARMUP_WEEKS]) / 2)
    pipeline = [0 * stock, 0 * stock]
    total_cost = 0
    for week in range(start - WARMUP_WEEKS, start + SCORED_WEEKS.stop):
        if order_function and week - start in range(ORDER_COUNT):
            items = pd.DataFrame({"item": sales.columns, "on_hand": stock, "due_1": pipeline[0], "due_2": pipeline[1]})
            order_quantities = order_function(history[history["period"] < sales.index[week]], items)
        else:
            order_quantities = np.maximum(compute_benchmark_levels(demand[:week]) - stock - sum(pipeline), 0).round()
        net_stock = stock + pipeline[0] - sales.iloc[week].to_numpy()
        pipeline = [pipeline[1], order_quantities]
        stock = np.maximum(net_stock, 0)
        if week - start in SCORED_WEEKS:
            total_cost += (
                PROBLEM_PARAMETERS["holding_cost"] * stock.sum()
                + PROBLEM_PARAMETERS["shortage_cost"] * (stock - net_stock).sum()
            )
    return total_cost


def compute_jaxinv_orders(history, items):
    """Return the order quantities that `jaxinv.orders` recommends."""
    return jaxinv.orders(history, items, **PROBLEM_PARAMETERS)["order"].to_numpy()
