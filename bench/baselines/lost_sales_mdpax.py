"""Lost sales for mdpax's relative value iteration, restricted to the states within Morton's bounds."""

import jax.numpy as jnp
import numpy as np
from mdpax.core.problem import Problem
from mdpax.solvers.relative_value_iteration import RelativeValueIteration


class LostSales(Problem):
    """A lost-sales problem whose state is the stock on hand followed by the outstanding orders."""

    name = "lost_sales"

    def __init__(self, distribution, shortage_cost, lead_time, max_order, max_position):
        self.max_order = max_order
        self.max_position = max_position
        shape = (max_position + 1,) + (max_order + 1,) * (lead_time - 1)
        is_feasible = sum(np.indices(shape, sparse=True)) <= max_position
        self.states = np.argwhere(is_feasible)
        self.state_indices = jnp.asarray(is_feasible.cumsum().reshape(shape) - 1)
        stock = np.arange(max_position + 1)  # any larger demand empties the stock, so it is one event
        self.demand_pmf = jnp.asarray(np.append(distribution.pmf(stock[:-1]), distribution.sf(max_position - 1)))
        expected_stock = np.maximum(stock[:, None] - stock, 0) @ distribution.pmf(stock)
        self.costs = jnp.asarray(expected_stock + shortage_cost * (expected_stock - stock + distribution.mean()))
        super().__init__()

    def _construct_state_space(self):
        return jnp.asarray(self.states, "int32")

    def _construct_action_space(self):
        return jnp.arange(self.max_order + 1, dtype="int32")[:, None]

    def _construct_random_event_space(self):
        return jnp.arange(self.max_position + 1, dtype="int32")[:, None]

    def state_to_index(self, state):
        """Return the index of `state` in the state space."""
        return self.state_indices[tuple(state)]

    def random_event_probability(self, state, action, random_event):
        """Return the probability of the demand `random_event`."""
        return self.demand_pmf[random_event[0]]

    def transition(self, state, action, random_event):
        """Return the next state and the expected reward."""
        next_state = jnp.append(state[1:], jnp.minimum(action[0], self.max_position - state.sum()))
        return next_state.at[0].add(jnp.maximum(state[0] - random_event[0], 0)).astype("int32"), -self.costs[state[0]]


def solve_average_cost(*arguments):
    """Return the optimal average cost of `LostSales(*arguments)`."""
    solver = RelativeValueIteration(LostSales(*arguments), epsilon=1e-5, verbose=0)
    return -float(solver.solve().info.gain)
