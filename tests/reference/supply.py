"""Float64 Python reference simulators and brute-force solvers for perishables, dual sourcing and networks.

A pipeline lists outstanding orders, earliest arrival first. pmf[d] is the probability that demand equals d.
"""

import math
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
from scipy import sparse


def step_perishable(
    state, order, demand, life, lead_time, issue, max_order, unit_cost, shortage_cost, waste_cost, holding_cost
):
    """Return the next (stock, pipeline), and the period's record. Stock is listed by remaining life, oldest first."""
    stock, pipeline = state
    assert (len(stock), len(pipeline)) == (life - 1, lead_time)
    ordered = min(max(float(order), 0.0), max_order)
    queue = [*pipeline, ordered]
    lots = [*stock, queue.pop(0)]
    short = float(demand)
    for lot in {"fifo": range(life), "lifo": reversed(range(life))}[issue]:
        issued = min(lots[lot], short)
        lots[lot] -= issued
        short -= issued
    wasted = lots.pop(0)
    held = sum(lots)
    cost = unit_cost * ordered + shortage_cost * short + waste_cost * wasted + holding_cost * held
    record = {"ordered": ordered, "demand": float(demand), "sold": float(demand) - short, "short": short}
    return (tuple(lots), tuple(queue)), record | {"wasted": wasted, "held": held, "cost": cost}


def simulate_perishable(
    demands, policy, life, lead_time, issue, max_order, unit_cost, shortage_cost, waste_cost, holding_cost
):
    """Simulate policy(period, stock, pipeline) from the empty state. Return a record of each period."""
    parameters = life, lead_time, issue, max_order, unit_cost, shortage_cost, waste_cost, holding_cost
    state = make_empty_perishable_state(life, lead_time)
    records = []
    for period, demand in enumerate(demands):
        state, record = step_perishable(state, policy(period, list(state[0]), list(state[1])), demand, *parameters)
        records.append(record)
    return records


def make_empty_perishable_state(life, lead_time):
    return (0.0,) * (life - 1), (0.0,) * lead_time


def step_dual_sourcing(state, orders, demand, expedite_cost, holding_cost, shortage_cost):
    """Return the next (net stock, pipeline), and the period's record."""
    net_stock, pipeline = state
    regular, expedited = (max(float(order), 0.0) for order in orders)
    queue = [*pipeline, regular]
    net_stock = net_stock + queue.pop(0) + expedited - float(demand)
    held = max(0.0, net_stock)
    short = max(0.0, -net_stock)
    cost = expedite_cost * expedited + holding_cost * held + shortage_cost * short
    record = {"regular": regular, "expedited": expedited, "demand": float(demand)}
    return (net_stock, tuple(queue)), record | {"held": held, "short": short, "cost": cost}


def simulate_dual_sourcing(demands, policy, lead_time, expedite_cost, holding_cost, shortage_cost, initial_stock=0):
    """Simulate policy(period, net_stock, pipeline) -> (regular, expedited). Return each period's record."""
    state = (float(initial_stock), (0.0,) * lead_time)
    records = []
    for period, demand in enumerate(demands):
        orders = policy(period, state[0], list(state[1]))
        state, record = step_dual_sourcing(state, orders, demand, expedite_cost, holding_cost, shortage_cost)
        records.append(record)
    return records


def step_two_pipelines(state, orders, demand, expedite_cost, holding_cost, shortage_cost):
    """Like `step_dual_sourcing`, for the state (net stock, regular pipeline, expedited pipeline)."""
    net_stock, *pipelines = state
    regular_queue, expedited_queue = ([*pipeline, order] for pipeline, order in zip(pipelines, orders, strict=True))
    net_stock += regular_queue.pop(0) + expedited_queue.pop(0) - demand
    cost = expedite_cost * orders[1] + holding_cost * max(0, net_stock) + shortage_cost * max(0, -net_stock)
    return (net_stock, tuple(regular_queue), tuple(expedited_queue)), cost


def solve_two_pipelines(pmf, periods, warmup, max_orders, *, lead_time, expedite_lead_time, initial_stock, **costs):
    """Return the minimum expected cost of the periods after `warmup`, with orders up to the pair `max_orders`."""
    demands = aggregate_tail(pmf)

    @cache
    def compute_value(period, state):
        if period == periods:
            return 0.0
        order_ranges = [
            range(max_order + 1) if period + delay < periods else [0]
            for max_order, delay in zip(max_orders, (lead_time, expedite_lead_time), strict=True)
        ]
        return min(
            sum(
                probability * (cost * (period >= warmup) + compute_value(period + 1, next_state))
                for demand, probability in demands
                for next_state, cost in [step_two_pipelines(state, orders, demand, **costs)]
            )
            for orders in product(*order_ranges)
        )

    return compute_value(0, (initial_stock, (0,) * lead_time, (0,) * expedite_lead_time))


def allocate_stock(on_hand, requests, holds_stock, integer_orders):
    """Return a supplier's shipment to each customer, in proportion to `requests`, and its remaining stock."""
    if holds_stock and sum(requests) <= on_hand:
        return requests, on_hand - sum(requests)
    weights = [Fraction(request) for request in requests] if any(requests) else [Fraction(1)] * len(requests)
    cumulative_shares = [Fraction(on_hand) * sum(weights[:count]) / sum(weights) for count in range(len(weights) + 1)]
    if integer_orders:
        cumulative_shares = [math.floor(share + Fraction(1, 2)) for share in cumulative_shares]
    shipments = [float(cumulative_shares[index + 1] - cumulative_shares[index]) for index in range(len(weights))]
    return shipments, on_hand - float(cumulative_shares[-1])


def simulate_network(demands, policy, nodes, unmet, integer_orders):
    """Simulate policy(period, stock, pipelines) over demands[period][store]. Return a record of each period.

    Lists follow the order of the nodes, and shipped[node] is what was sent to that node.
    """
    node_indices = range(len(nodes))
    customers = [[index for index in node_indices if nodes[index].get("supplier") == node["name"]] for node in nodes]
    stores = [index for index in node_indices if not customers[index]]
    roots = [index for index in node_indices if nodes[index].get("supplier") is None]
    stock = [float(node.get("initial_stock", 0)) for node in nodes]
    pipelines = [[0.0] * node["lead_time"] for node in nodes]
    records = []
    for period, demand in enumerate(demands):
        requests = policy(period, list(stock), [list(pipeline) for pipeline in pipelines])
        requests = [max(0.0, float(request)) for request in requests]
        if integer_orders:
            requests = [float(round(request)) for request in requests]
        for index, node in enumerate(nodes):
            if "capacity" in node:
                requests[index] = min(requests[index], int(node["capacity"]) if integer_orders else node["capacity"])

        shipped = [0.0] * len(nodes)
        pending_shipments = [(index, requests[index]) for index in roots]
        while pending_shipments:  # upstream first: a node receives before it ships
            index, shipment = pending_shipments.pop(0)
            shipped[index] = shipment
            pipelines[index].append(shipment)
            stock[index] += pipelines[index].pop(0)
            if customers[index]:
                customer_requests = [requests[customer] for customer in customers[index]]
                shipments, stock[index] = allocate_stock(
                    stock[index], customer_requests, nodes[index].get("holds_stock", True), integer_orders
                )
                pending_shipments += zip(customers[index], shipments, strict=True)

        short = {}
        for index, units in zip(stores, demand, strict=True):
            stock[index] -= float(units)
            short[index] = max(0.0, -stock[index])
            stock[index] = {"backlog": stock[index], "lost": max(0.0, stock[index])}[unmet]

        held = [max(0.0, units) for units in stock]
        in_transit = [sum(pipelines[index]) if nodes[index]["lead_time"] else shipped[index] for index in node_indices]
        costs = {
            "holding": sum(nodes[index]["holding_cost"] * held[index] for index in node_indices),
            "shortage": sum(nodes[index]["shortage_cost"] * short[index] for index in stores),
            "transit": sum(nodes[index].get("transit_cost", 0) * in_transit[index] for index in node_indices),
            "setup": sum(nodes[index].get("setup_cost", 0) for index in node_indices if shipped[index] > 0),
        }
        record = {"shipped": shipped, "stock": list(stock), "held": held}
        record |= {"demand": sum(map(float, demand)), "short": sum(short.values())}
        records.append(record | costs | {"cost": sum(costs.values())})
    return records


def solve_two_stage_line(pmf, depot, store):
    """Return the optimal long-run cost of a depot and a store with lead times of 1, backlog and set-up costs.

    The state is the depot's stock and the store's position. The store may have a capacity.
    """
    positions = np.arange(-25, 45)
    depot_stocks = np.arange(70)
    closing_stocks = positions[:, None] - np.arange(2 * len(pmf) - 1)
    closing_costs = np.maximum(store["holding_cost"] * closing_stocks, -store["shortage_cost"] * closing_stocks)
    store_costs = closing_costs @ np.convolve(pmf, pmf)
    next_indices = np.maximum(np.arange(len(positions))[:, None] - np.arange(len(pmf)), 0)
    values = np.zeros((len(depot_stocks), len(positions)))
    while True:
        expected = values[:, next_indices] @ pmf
        after_order = np.minimum(expected, depot["setup_cost"] + np.minimum.accumulate(expected[::-1])[::-1])
        after_shipment = after_order + depot["holding_cost"] * depot_stocks[:, None] + store_costs
        updated = after_shipment.copy()
        for units in range(1, store.get("capacity", len(positions) - 1) + 1):
            shipped = store["setup_cost"] + after_shipment[:-units, units:]
            updated[units:, :-units] = np.minimum(updated[units:, :-units], shipped)
        change = updated - values
        if np.ptp(change) < 1e-4:
            return change.mean()
        values += 0.7 * change


def aggregate_tail(pmf, threshold=math.inf):
    """Return the (demand, probability) pairs, with all demands >= `threshold` replaced by their conditional mean."""
    pairs = [(demand, float(probability)) for demand, probability in enumerate(pmf) if probability > 0]
    tail = [(demand, probability) for demand, probability in pairs if demand >= threshold]
    if not tail:
        return pairs
    tail_probability = sum(probability for _, probability in tail)
    mean_excess = sum((demand - threshold) * probability for demand, probability in tail) / tail_probability
    return [*pairs[: -len(tail)], (threshold + mean_excess, tail_probability)]


def make_perishable_transition(pmf, parameters):
    """Return a function from a state and an order to each (probability, next state, record)."""
    list_demands = cache(lambda threshold: aggregate_tail(pmf, threshold))

    def list_outcomes(state, order):
        stock, pipeline = state
        # The cost is linear in demand above `threshold`.
        threshold = math.ceil(sum(stock) + (pipeline[0] if pipeline else parameters["max_order"]))
        return [
            (probability, *step_perishable(state, order, demand, **parameters))
            for demand, probability in list_demands(threshold)
        ]

    return list_outcomes


def make_dual_sourcing_transition(pmf, parameters):
    """Return a function from a state and two orders to each (probability, next state, record)."""
    pairs = aggregate_tail(pmf)
    return lambda state, orders: [
        (probability, *step_dual_sourcing(state, orders, demand, **parameters)) for demand, probability in pairs
    ]


def enumerate_reachable_states(initial_state, list_actions, list_outcomes):
    """Return expected costs[state-action] and transitions[state-action, next state] over the reachable states.

    `initial_state` has index 0.
    """
    states = [initial_state]
    state_indices = {initial_state: 0}
    costs = []
    entries = []
    for state in states:  # the list grows as states are found
        assert len(states) < 200_000, "the reachable state count must be below 200,000"
        for action in list_actions(state):
            outcomes = list_outcomes(state, action)
            for probability, next_state, _ in outcomes:
                if next_state not in state_indices:
                    state_indices[next_state] = len(states)
                    states.append(next_state)
                entries.append((probability, len(costs), state_indices[next_state]))
            costs.append(sum(probability * record["cost"] for probability, _, record in outcomes))
    probabilities, rows, columns = zip(*entries, strict=True)
    return np.array(costs), sparse.csr_array((probabilities, (rows, columns)), shape=(len(costs), len(states)))


def compute_long_run_average(costs, transitions):
    """Return a Markov chain's average cost from state 0. The lazy chain has the same average and is aperiodic."""
    distribution = np.zeros(len(costs))
    transposed = transitions.T.tocsr()
    distribution[0] = 1
    for _ in range(200_000):
        previous = distribution
        distribution = distribution + transposed @ distribution
        distribution /= distribution.sum()
        if np.abs(distribution - previous).sum() < 1e-14:
            return float(distribution @ costs)
    raise AssertionError("the state distribution did not converge in 200,000 iterations")


def solve_perishable(pmf, periods, discount, **parameters):
    """Return the minimum expected discounted cost over `periods` from the empty state, with integer orders."""
    initial_state = make_empty_perishable_state(parameters["life"], parameters["lead_time"])
    orders = range(int(parameters["max_order"]) + 1)
    costs, transitions = enumerate_reachable_states(
        initial_state, lambda _: orders, make_perishable_transition(pmf, parameters)
    )
    values = np.zeros(transitions.shape[1])
    for _ in range(periods):
        values = (costs + discount * (transitions @ values)).reshape(-1, len(orders)).min(1)
    return float(values[0])


def solve_dual_sourcing(pmf, periods, max_order, *, lead_time, initial_stock=0, **parameters):
    """Return the minimum expected cost over `periods` from an empty pipeline, with both orders in 0..max_order."""
    list_outcomes = make_dual_sourcing_transition(pmf, parameters)

    @cache
    def compute_value(remaining_periods, state):
        if remaining_periods == 0:
            return 0.0
        # Regular orders in the last `lead_time` periods are free and never arrive.
        regular_orders = range(max_order + 1) if remaining_periods > lead_time else [0]
        return min(
            sum(
                probability * (record["cost"] + compute_value(remaining_periods - 1, next_state))
                for probability, next_state, record in list_outcomes(state, pair)
            )
            for pair in product(regular_orders, range(max_order + 1))
        )

    return compute_value(periods, (float(initial_stock), (0.0,) * lead_time))


def evaluate_dual_sourcing_policy(pmf, policy, *, lead_time, initial_stock=0, **parameters):
    """Return the long-run average cost of policy(net_stock, pipeline), from an empty pipeline."""
    initial_state = (float(initial_stock), (0.0,) * lead_time)
    list_outcomes = make_dual_sourcing_transition(pmf, parameters)
    return compute_long_run_average(
        *enumerate_reachable_states(initial_state, lambda state: [policy(state[0], list(state[1]))], list_outcomes)
    )
