"""Plain float64 models of `inventory` with its options, and the published test beds that need them."""

from functools import cache
from itertools import product
from math import comb, inf, prod

import numpy as np
from scipy import stats

# Temizöz et al., arXiv 2411.00515, lost sales with a holding cost of 1: the shortage cost, each phase's mean and
# variance, the lead time's keys, the best base-stock level (computed for this project), and the authors' cost with it.
# Their rows without crossing in which a lead time of 0 is possible have another model: after a draw of 0, the older
# orders arrive a period after the newest one.
_UNIFORM_PMF = [0] + [0.1] * 10
_THREE_PHASES = (8, 8), (10, 110), (6, 18)
BASE_STOCK_COSTS = [
    (9, ((3, 3), (4, 36 / 13)), {"lead_time": 3}, 17, 5.19928),
    (39, ((3, 3), (4, 36 / 13)), {"lead_time": 6}, 31, 9.51495),
    (9, ((5, 5),), {"lead_time_pmf": _UNIFORM_PMF, "order_crossing": True}, 35, 7.80091),
    (39, _THREE_PHASES, {"lead_time_pmf": _UNIFORM_PMF, "order_crossing": True}, 74, 35.5581),
    (9, ((5, 5),), {"lead_time_pmf": _UNIFORM_PMF, "order_crossing": False}, 30, 15.3883),
    (39, _THREE_PHASES, {"lead_time_pmf": _UNIFORM_PMF, "order_crossing": False}, 72, 50.4231),
    (39, ((5, 5),), {"lead_time_pmf": [0.05, 0.05, 0.1, 0.1, 0.15, 0.25, 0.3], "order_crossing": True}, 34, 11.2507),
]
# The instances of Dehaybe, Catanzaro and Chevalier (EJOR 2024): the arguments of `make_forecast_problem`, and the
# optimal total cost, computed for this project by a separate dynamic programme on a grid of 0.25.
FORECAST_OPTIMA = [
    ((0, 25, 320, 0.2, 4), 8104.9),
    ((2, 25, 0, 0.2, 6), 871.3),
    ((2, 25, 1280, 0.2, 8), 17086.7),
    ((8, 25, 320, 0.2, 6), 9040.9),
]
ROSSI = {
    "kind": "inventory",
    "periods": 4,
    "lead_time": 0,
    "setup_cost": 100,
    "shortage_cost": 10,
    "demand": {"kind": "periodic", "phases": [{"kind": "poisson", "mean": mean} for mean in (20, 40, 60, 40)]},
}


def make_count_demand(moments):
    """Return periodic demand whose phases are binomial, Poisson or negative binomial, by their mean and variance."""

    def make_phase(mean, variance):
        if variance > mean:
            return {"kind": "negative_binomial", "mean": mean, "deviation": variance**0.5}
        if variance == mean:
            return {"kind": "poisson", "mean": mean}
        trials = round(mean**2 / (mean - variance))
        return {"kind": "binomial", "trials": trials, "probability": mean / trials}

    return {"kind": "periodic", "phases": [make_phase(*pair) for pair in moments]}


def make_forecast_problem(lead_time, shortage_cost, setup_cost, variation, forecast_id):
    times = np.arange(1, 105)
    waves = [10 + 5 * np.sin(frequency * np.pi * times / 52) for frequency in (1, 2, 4)]
    trend = 10 * (times - 1) / 135
    means = [*(np.full(104, mean) for mean in (5, 10, 15)), *waves, 5 + trend, 15 - trend][forecast_id - 1]
    phases = [{"kind": "normal", "mean": mean, "deviation": variation * mean} for mean in means.tolist()]
    return {
        "kind": "inventory",
        "periods": 104,
        "orders": "continuous",
        "lead_time": lead_time,
        "initial_stock": 10 * lead_time,
        "shortage_cost": shortage_cost,
        "setup_cost": setup_cost,
        "demand": {"kind": "periodic", "phases": phases},
    }


def get_lead_time_pmf(table):
    return np.trim_zeros(table.get("lead_time_pmf") or [0] * table["lead_time"] + [1], "b")


def apply_limits(table, period, request):
    if period % table.get("review_period", 1) or request <= 0:
        return 0
    return min(max(request, table.get("min_order", 0)), table.get("capacity", inf))


def invert_binomial(trials, probability, uniform):
    """Return the count at the quantile `uniform` of the rarer outcome."""
    count = max(0, int(stats.binom.ppf(uniform, trials, min(probability, 1 - probability))))
    return trials - count if probability > 0.5 else count


def simulate_periods(table, requests, demands, uniforms):
    """Yield each period's quantities.

    `uniforms` is [period, row]: those of a lead time of 0, of the next period's known arrivals, and of the yield.
    """
    pmf = get_lead_time_pmf(table)
    longest = len(pmf) - 1
    has_crossing = table.get("order_crossing")
    stock = table["initial_stock"]
    due = 0  # known to arrive
    open_orders = {}  # by the period in which each was placed
    for period, (request, demand, row) in enumerate(zip(requests, demands, uniforms, strict=True)):
        first_position = stock + due + sum(open_orders.values())
        order = open_orders[period] = apply_limits(table, period, request)
        variates = iter(row)
        delivery = due
        if pmf[0] and longest and has_crossing:
            open_orders[period] -= invert_binomial(order, pmf[0], next(variates))
            delivery += order - open_orders[period]
        elif pmf[0] and (not longest or next(variates) < pmf[0]):
            delivery += sum(open_orders.values())
            open_orders.clear()
        due = open_orders.pop(period + 1 - longest, 0)
        shared_variate = None if has_crossing else next(variates, 1)
        for age in range(longest - 1, 0, -1):
            quantity = open_orders.get(period + 1 - age, 0)
            if has_crossing:
                arrival = invert_binomial(quantity, pmf[age] / sum(pmf[age:]), next(variates)) if pmf[age] else 0
            else:
                arrival = quantity if shared_variate < sum(pmf[1 : age + 1]) / sum(pmf[1:]) else 0
            open_orders[period + 1 - age] = quantity - arrival
            due += arrival
        usable = invert_binomial(delivery, table["yield_rate"], row[-1]) if "yield_rate" in table else delivery
        stock += usable - demand
        short = max(-stock, 0)
        stock += short * (table["unmet"] == "lost")
        cash_cost = compute_cash_cost(table, order, max(stock, 0), short)
        discount = table.get("discount", 1)
        weight = discount ** max(0, period - table["warmup"])
        last_position = stock + due + sum(open_orders.values())
        yield {
            "stock": stock,
            "pipeline": [due, *(open_orders.get(period + 1 - age, 0) for age in range(longest - 1, 0, -1))][:longest],
            "order": order,
            "cash_cost": weight * cash_cost,
            "cost": weight * (cash_cost + table["unit_cost"] * (first_position - discount * last_position)),
        }


def compute_cash_cost(table, order, held, short):
    order_cost = table["setup_cost"] * (order > 0) + table["unit_cost"] * order
    return order_cost + table["holding_cost"] * held + table["shortage_cost"] * short


def compute_optimal_cost(table):
    """Return the least expected `cost` of a run by enumeration. It needs a capacity and `discrete` phases."""
    pmf = get_lead_time_pmf(table)
    phases = table["demand"]["phases"]

    @cache
    def list_binomial(trials, probability):
        masses = (comb(trials, k) * probability**k * (1 - probability) ** (trials - k) for k in range(trials + 1))
        return [(count, mass) for count, mass in enumerate(masses) if mass]

    def list_immediate_arrivals(by_age):
        if table.get("order_crossing"):
            return [([count] + [0] * (len(by_age) - 1), mass) for count, mass in list_binomial(by_age[0], pmf[0])]
        return [([quantity * count for quantity in by_age], mass) for count, mass in list_binomial(1, pmf[0])]

    def list_opening_arrivals(by_age):
        """`by_age` starts at an age of 1."""
        ages = list(enumerate(by_age, 1))
        if not table.get("order_crossing"):
            return [([q * (age >= k) for age, q in ages], pmf[k] / sum(pmf[1:])) for k, _ in ages if pmf[k]]
        options = [list_binomial(quantity, pmf[age] / sum(pmf[age:])) for age, quantity in ages]
        return [([count for count, _ in picks], prod(mass for _, mass in picks)) for picks in product(*options)]

    def subtract_arrivals(by_age, arrivals):
        return tuple(quantity - arrival for quantity, arrival in zip(by_age, arrivals, strict=True))

    @cache
    def compute_opening_value(period, stock, by_age):
        if len(pmf) == 1:
            return compute_value(period, stock, 0, ())
        return sum(
            mass * compute_value(period, stock, sum(arrivals), subtract_arrivals(by_age, arrivals)[:-1])
            for arrivals, mass in list_opening_arrivals(by_age)
        )

    @cache
    def compute_closing_value(period, available, by_age):
        phase = phases[period % len(phases)]
        is_scored = period >= table["warmup"]
        discount = table.get("discount", 1) if is_scored else 1
        total = 0
        for demand, mass in zip(phase["values"], phase["probabilities"], strict=True):
            held = max(available - demand, 0)
            stock = held if table["unmet"] == "lost" else available - demand
            total += mass * is_scored * compute_cash_cost(table, 0, held, max(demand - available, 0))
            total += mass * discount * compute_opening_value(period + 1, stock, by_age)
        return total

    @cache
    def compute_delivery_value(period, stock, delivery, by_age):
        outcomes = list_binomial(delivery, table.get("yield_rate", 1))
        return sum(mass * compute_closing_value(period, stock + usable, by_age) for usable, mass in outcomes)

    def compute_order_value(period, stock, due, by_age):
        total = (period >= table["warmup"]) * compute_cash_cost(table, by_age[0], 0, 0)
        for arrivals, mass in list_immediate_arrivals(by_age):
            remainders = subtract_arrivals(by_age, arrivals)
            total += mass * compute_delivery_value(period, stock, due + sum(arrivals), remainders)
        return total

    @cache
    def compute_value(period, stock, due, by_age):
        position_value = table["unit_cost"] * (stock + due + sum(by_age))
        if period == table["periods"]:
            return -position_value
        orders = {apply_limits(table, period, request) for request in range(table["capacity"] + 1)}
        best = min(compute_order_value(period, stock, due, (order, *by_age)) for order in orders)
        return best + position_value * (period == table["warmup"])

    return compute_opening_value(0, table["initial_stock"], (0,) * (len(pmf) - 1))


def draw_small_problem(seed):
    """Return a problem with a random subset of the options, small enough for `compute_optimal_cost`."""
    rng = np.random.default_rng([26, seed])
    phases = [
        {
            "kind": "discrete",
            "values": [0, 1, int(rng.integers(2, 4))],
            "probabilities": rng.dirichlet([2] * 3).tolist(),
        }
        for _ in range(rng.integers(1, 4))
    ]
    periods, warmup = [(5, 0), (7, 2), (8, 5)][rng.integers(3)]
    unmet = ["backlog", "lost"][seed % 2]
    table = {
        "kind": "inventory",
        "periods": periods,
        "warmup": warmup,
        "unmet": unmet,
        "setup_cost": int(rng.choice([0, 4])),
        "unit_cost": int(rng.choice([0, 2])),
        "holding_cost": 1,
        "shortage_cost": 7,
        "initial_stock": int(rng.integers(-2 * (unmet == "backlog"), 4)),
        "capacity": int(rng.integers(2, 5)),
        "demand": {"kind": "periodic", "phases": phases},
    }
    options = {"min_order": 2, "yield_rate": float(rng.choice([0.4, 0.8])), "review_period": 2, "discount": 0.8}
    table |= {name: value for name, value in options.items() if rng.random() < 0.45}
    if seed // 2 % 3 == 0:
        return table | {"lead_time": int(rng.integers(3))}
    pmf = [[0.3, 0.7], [0.2, 0.5, 0.3], [0, 0.6, 0.4, 0], [0.5, 0, 0.5]][rng.integers(4)]
    return table | {"lead_time_pmf": pmf, "order_crossing": seed // 2 % 3 == 1}
