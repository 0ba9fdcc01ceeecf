"""Float64 NumPy reference for inventory with independent demand, with a low-variance cost estimator.

The holding and shortage cost of period t + L depends only on what is known once period t's order is placed.
Its exact expectation replaces the realized cost, so rare shortages need not be sampled.
"""

import numpy as np
from scipy import stats


def make_total_demand_distribution(demand, periods):
    """Return the distribution of total Poisson or geometric demand over `periods`."""
    mean = demand["mean"]
    return stats.poisson(periods * mean) if demand["kind"] == "poisson" else stats.nbinom(periods, 1 / (1 + mean))


def compute_expected_shortage(demand, periods, stock):
    """Return E[max(D - stock, 0)] for the total demand D over `periods`, using the size-biased distribution."""
    mean = demand["mean"]
    integer_stock = np.floor(stock)
    size_biased = make_total_demand_distribution(demand, periods + (demand["kind"] == "geometric"))
    return periods * mean * size_biased.sf(integer_stock - 1) - stock * make_total_demand_distribution(
        demand, periods
    ).sf(integer_stock)


def compute_shortage_penalty(problem):
    """Return `shortage_cost`, less the `unit_cost` that a lost sale saves."""
    return problem["shortage_cost"] - problem["unit_cost"] * (problem["unmet"] == "lost")


def compute_backlog_cost(problem, periods, positions):
    """Return the expected holding and shortage cost `periods` periods after each of `positions`."""
    values, inverse_indices = np.unique(positions, return_inverse=True)
    if len(values) > 4000:  # the cost is smooth at this scale
        knots = np.quantile(values, np.linspace(0, 1, 4000))
        return np.interp(positions, knots, compute_backlog_cost(problem, periods, knots))
    shortage = compute_expected_shortage(problem["demand"], periods, values)
    on_hand = values - periods * problem["demand"]["mean"] + shortage
    costs = problem["holding_cost"] * on_hand + compute_shortage_penalty(problem) * shortage
    return costs[inverse_indices].reshape(np.shape(positions))


def compute_lost_sales_cost(problem, stock, arrivals):
    """Return the expected cost in the last period of arrivals[period, case], by propagating the stock's pmf."""
    cases, inverse_indices = np.unique(np.vstack([stock, arrivals]).astype(int), axis=1, return_inverse=True)
    units = np.arange(cases.sum(0).max() + 1)
    distribution = make_total_demand_distribution(problem["demand"], 1)
    transition_matrix = np.where(
        units == 0, distribution.sf(units[:, None] - 1), distribution.pmf(units[:, None] - units)
    )
    stock_pmf = (units == cases[0][:, None]).astype(float)
    for arrival in cases[1:]:
        available = np.take_along_axis(stock_pmf, (units - arrival[:, None]) % len(units), 1)
        stock_pmf = available @ transition_matrix
    return (available @ compute_backlog_cost(problem, 1, units))[inverse_indices.ravel()]


def compute_expected_costs(problem, stocks, orders):
    """Return each run's expected `controllable_cost`, given the observed stocks[period, run] and `orders`."""
    lead_time = problem["lead_time"]
    periods = len(orders)
    initial_stock = np.full(1, float(problem["initial_stock"]))
    arrivals = np.concatenate([np.zeros((lead_time, *orders.shape[1:])), orders])
    windows = np.stack([arrivals[age : age + periods - lead_time] for age in range(lead_time + 1)])
    observed_stocks = stocks[: periods - lead_time]
    if problem["unmet"] == "backlog":
        initial_cost = sum(compute_backlog_cost(problem, age + 1, initial_stock) for age in range(lead_time))
        remaining_cost = compute_backlog_cost(problem, lead_time + 1, observed_stocks + windows.sum(0))
    else:
        initial_cost = sum(
            compute_lost_sales_cost(problem, initial_stock, np.zeros((age + 1, 1))) for age in range(lead_time)
        )
        remaining_cost = compute_lost_sales_cost(
            problem, observed_stocks.ravel(), windows.reshape(lead_time + 1, -1)
        ).reshape(observed_stocks.shape)
    return initial_cost + remaining_cost.sum(0) + problem["setup_cost"] * (orders > 0).sum(0)


def simulate_reorder_point(problem, reorder_points, order_up_to_levels, demands):
    """Simulate (s,S) rules on demands[period, run]. Return stocks and orders [period, rule, run], and costs."""
    stock = np.full((len(reorder_points), demands.shape[1]), float(problem["initial_stock"]))
    position = stock
    stocks = []
    orders = [0 * stock] * problem["lead_time"]
    costs = 0
    for period, demand in enumerate(demands):
        stocks.append(stock)
        orders.append(
            np.where(
                position <= reorder_points[:, None], np.maximum(np.round(order_up_to_levels[:, None] - position), 0), 0
            )
        )
        net_stock = stock + orders[period] - demand
        costs += problem["setup_cost"] * (orders[-1] > 0)
        costs += np.maximum(problem["holding_cost"] * net_stock, -compute_shortage_penalty(problem) * net_stock)
        stock = np.maximum(net_stock, 0) if problem["unmet"] == "lost" else net_stock
        position = position + orders[-1] - demand + (stock - net_stock)
    return np.array(stocks), np.array(orders[problem["lead_time"] :]), costs
