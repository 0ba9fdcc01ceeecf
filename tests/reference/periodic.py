"""Plain float64 value iteration over every reachable pair of a phase and a state."""

from itertools import product

import numpy as np
from scipy import sparse

from tests.reference import supply


class PeriodicMdp:
    """`step(state, action, demand)` returns the next state and the cost. pmfs[phase][d] is P(demand = d)."""

    def __init__(self, pmfs, initial_state, list_actions, step):
        self.phase_count = len(pmfs)
        states = [(0, initial_state)]
        state_indices = {states[0]: 0}
        self.first_actions = []
        costs = []
        entries = []
        for phase, state in states:  # the list grows as states are found
            self.first_actions.append(len(costs))
            for action in list_actions(state):
                costs.append(0.0)
                for demand, probability in enumerate(pmfs[phase]):
                    if probability:
                        next_state, cost = step(state, action, demand)
                        successor = (phase + 1) % len(pmfs), next_state
                        if state_indices.setdefault(successor, len(states)) == len(states):
                            states.append(successor)
                        costs[-1] += probability * cost
                        entries.append((probability, len(costs) - 1, state_indices[successor]))
        probabilities, *indices = zip(*entries, strict=True)
        self.costs = np.array(costs)
        self.transitions = sparse.csr_array((probabilities, tuple(indices)), shape=(len(costs), len(states)))

    def solve_run(self, periods, warmup=0, discount=1.0):
        """Return the minimum weighted mean cost of the periods after `warmup`."""
        weights = np.append(np.zeros(warmup), discount ** np.arange(periods - warmup))
        values = np.zeros(self.transitions.shape[1])
        for weight in weights[::-1]:
            values = np.minimum.reduceat(weight * self.costs + self.transitions @ values, self.first_actions)
        return values[0] / weights.sum()

    def solve_average(self):
        """Return the mean cost of the periods by which two long runs differ."""
        periods = 60 * self.phase_count
        return 2 * self.solve_run(2 * periods) - self.solve_run(periods)


def build_perishable_mdp(pmfs, max_order, **parameters):
    def step(state, order, demand):
        next_state, record = supply.step_perishable(state, order, demand, max_order=max_order, **parameters)
        return next_state, record["cost"]

    initial_state = supply.make_empty_perishable_state(parameters["life"], parameters["lead_time"])
    return PeriodicMdp(pmfs, initial_state, lambda _: range(max_order + 1), step)


def build_dual_sourcing_mdp(pmfs, max_order, *, lead_time, expedite_lead_time, initial_stock, **costs):
    """A state is the net stock and the total deliveries by period. Orders keep the position in a wide range."""
    max_position = max(initial_stock, (lead_time + 2) * (max(map(len, pmfs)) - 1))

    def list_actions(state):
        orders = product(range(max_order + 1), range(max_position + 1))
        return [pair for pair in orders if 0 <= sum(state) + sum(pair) <= max_position]

    def step(state, orders, demand):
        stock, *deliveries = *state, orders[0]
        deliveries[expedite_lead_time] += orders[1]
        stock += deliveries[0] - demand
        stock_cost = max(costs["holding_cost"] * stock, -costs["shortage_cost"] * stock)
        return (stock, *deliveries[1:]), costs["expedite_cost"] * orders[1] + stock_cost

    return PeriodicMdp(pmfs, (initial_stock, *[0] * lead_time), list_actions, step)


def build_serial_mdp(pmfs, depot, store):
    """Lead times are 0 or 1, and a state is each node's stock with this period's delivery."""
    max_position = 4 * (max(map(len, pmfs)) - 1)

    def list_actions(state):
        orders = range(max(0, -sum(state)), max_position - sum(state) + 1)
        return [
            (order, shipped)
            for order in orders
            for shipped in range(state[0] + order * (depot["lead_time"] == 0) + 1)
            if state[1] + shipped >= -max_position
        ]

    def step(state, action, demand):
        order, shipped = action
        depot_stock = state[0] + order * (depot["lead_time"] == 0) - shipped
        stock = state[1] + shipped * (store["lead_time"] == 0) - demand
        cost = depot["holding_cost"] * depot_stock + depot["transit_cost"] * order
        cost += max(store["holding_cost"] * stock, -store["shortage_cost"] * stock)
        return (state[0] + order - shipped, state[1] + shipped - demand), cost

    return PeriodicMdp(pmfs, (0, 0), list_actions, step)


def make_periodic_poisson(means):
    """Return the table of periodic demand with a Poisson phase for each of `means`."""
    return {"kind": "periodic", "phases": [{"kind": "poisson", "mean": mean} for mean in means]}
