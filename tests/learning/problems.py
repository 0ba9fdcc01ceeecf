"""Problems as a user would write them, for the tests of the built-in agents."""

import jax
import jax.numpy as jnp

from jaxinv.core import Box, Discrete, Policy, Problem


class TwoItems(Problem):
    """Two items with backlog, a joint set-up cost, and a set-up cost for each."""

    joint_setup_cost: float = 75.0
    item_setup_cost: float = 0.0

    def start(self, key):
        return jnp.zeros(2)

    def draw(self, key, periods):
        return jax.random.poisson(key, 2.0, (periods, 2)).astype(jnp.float32)

    def step(self, stock, order, demand):
        stock = stock + order - demand
        setup = self.joint_setup_cost * (order.sum() > 0) + self.item_setup_cost * (order > 0).sum()
        return stock, {"cost": setup + jnp.maximum(stock, -9 * stock).sum()}

    def action_space(self):
        return Box(0.0, 20.0, (2,))

    def features(self, stock):
        return stock / 10


class OrderTogether(Policy):
    """Raises both items to 11 when one is short."""

    def act(self, policy_state, stock, key):
        return jnp.where(stock.min() < 0, jnp.maximum(11 - stock, 0), 0), policy_state


class OneItem(Problem):
    """An item with backlog, whose stock drifts without bound under most policies. Its features are not scaled."""

    def start(self, key):
        return jnp.zeros(())

    def draw(self, key, periods):
        return jnp.floor(jax.random.uniform(key, (periods,), jnp.float32, 0, 11))

    def step(self, stock, order, demand):
        stock = stock + order - demand
        return stock, {"cost": jnp.maximum(stock, -9 * stock)}

    def action_space(self):
        return Discrete(13)


class UniformAction(Policy):
    """Takes each action of a `Discrete` space with equal probability."""

    given = "model"

    def act(self, policy_state, observation, key):
        return self.problem.action_space().sample(key), policy_state
