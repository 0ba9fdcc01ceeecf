"""Joint replenishment in plain Python: a simulator, and a search of every order in every state."""

from fractions import Fraction
from functools import cache
from itertools import product
from math import floor, prod


def ration_order(order, capacity, is_integer):
    """Scale `order` to `capacity`. Integer shares are the differences of rounded cumulative shares."""
    total = sum(order)
    if capacity is None or total <= capacity:
        return order
    if not is_integer:
        return [quantity * capacity / total for quantity in order]
    shares = []
    for index in range(len(order)):
        exact = Fraction(int(sum(order[: index + 1])) * capacity, int(total))
        shares.append(floor(exact + Fraction(1, 2)) - sum(shares))
    return shares


def compute_period_cost(table, order, stocks):
    """Return the cost of placing `order` and closing with the net `stocks`."""
    cost = table["setup_cost"] if any(order) else 0
    for item, quantity, stock in zip(table["item"], order, stocks, strict=True):
        cost += item["unit_cost"] * quantity + (item["setup_cost"] if quantity else 0)
        cost += item["holding_cost"] * stock if stock > 0 else -item["shortage_cost"] * stock
    return cost


def simulate(table, demands, actions):
    """Return a record of each period of the problem `table`, given each period's demands and requested quantities."""
    is_integer = table.get("orders") != "continuous"
    stocks = [0] * len(table["item"])
    deliveries = {}
    records = []
    for period, (demand, action) in enumerate(zip(demands, actions, strict=True)):
        requested = [max(round(quantity) if is_integer else quantity, 0) for quantity in action]
        order = ration_order(requested, table.get("capacity"), is_integer)
        deliveries[period + table["lead_time"]] = order
        served = 0
        for index, arrival in enumerate(deliveries.pop(period, [0] * len(stocks))):
            served += min(max(stocks[index] + arrival, 0), demand[index])
            stocks[index] += arrival - demand[index]
        cost = compute_period_cost(table, order, stocks)
        records.append({"order": order, "stock": list(stocks), "served": served, "cost": cost})
    return records


def compute_run_cost(table, pmfs, list_orders):
    """Return the least expected cost of a run, over the orders that `list_orders(period, stocks, pipeline)` allows.

    `pmfs` is indexed by item, phase and demand.
    """

    @cache
    def list_outcomes(period):
        period_pmfs = [phases[period % len(phases)] for phases in pmfs]
        return [
            (demands, prod(pmf[demand] for pmf, demand in zip(period_pmfs, demands, strict=True)))
            for demands in product(*(range(len(pmf)) for pmf in period_pmfs))
        ]

    @cache
    def evaluate_state(period, stocks, pipeline):
        if period == table["periods"]:
            return 0
        return min(evaluate_order(period, stocks, pipeline, order) for order in list_orders(period, stocks, pipeline))

    def evaluate_order(period, stocks, pipeline, order):
        arrival, *later = (*pipeline, order)
        weight = table["discount"] ** (period - table["warmup"]) if period >= table["warmup"] else 0
        total = 0
        for demands, probability in list_outcomes(period):
            closing = tuple(map(lambda stock, added, sold: stock + added - sold, stocks, arrival, demands))
            cost = weight * compute_period_cost(table, order, closing)
            total += probability * (cost + evaluate_state(period + 1, closing, tuple(later)))
        return total

    zeros = (0,) * len(pmfs)
    return evaluate_state(0, zeros, (zeros,) * table["lead_time"])
