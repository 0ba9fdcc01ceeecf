"""Classes as a user would write them."""

import jax
import jax.numpy as jnp

import jaxinv
from jaxinv.core import Box, Discrete, Policy, Problem, parameter
from jaxinv.inventory import Inventory
from jaxinv.learning import Agent


class Machine(Problem):
    """Each period costs the wear since the last repair. `hazard` and `rule` test for clashes with jaxinv's names."""

    repair_cost: float = parameter(10.0, "The cost of resetting the wear to 0.", ge=0)
    hazard: float = 1.0
    rule: str = "mine"

    def start(self, key):
        return jnp.zeros(())

    def draw(self, key, periods):
        return self.hazard * jax.random.exponential(key, (periods,), jnp.float32)

    def step(self, wear, repair, damage):
        wear = jnp.where(repair, 0, wear)
        return wear + damage, {"cost": wear + self.repair_cost * repair, "regret": repair}

    def action_space(self):
        return Discrete(2)

    def features(self, wear):
        return jnp.array([wear / 4 - 1])


class Shops(Problem):
    """Three independent newsvendors: the action and the period quantities are vectors."""

    shortage_cost: float = 4.0

    def start(self, key):
        return jnp.zeros(3)

    def draw(self, key, periods):
        return jax.random.uniform(key, (periods, 3), jnp.float32) * jnp.array([[1.0, 2, 3]])

    def step(self, previous_demand, stocked, demand):
        units = {"left": jnp.maximum(stocked - demand, 0), "short": jnp.maximum(demand - stocked, 0)}
        return demand.astype(float), {"units": units}

    def score(self, quantities):
        units = quantities["units"]
        return {"cost": (units["left"] + self.shortage_cost * units["short"]).sum(), "left": units["left"]}

    def action_space(self):
        return Box(0.0, 4.0, (3,))


class ConstantOrder(Policy):
    amount: float = 1.0

    def act(self, memory, observation, draw):
        return jnp.full(3, self.amount), memory


class Climber(Agent):
    """Hill climbing on a base-stock level. Its training state has a key and an integer, besides floats."""

    fits = Inventory

    stride: float = 2.0
    steps: int = 20

    @property
    def training_steps(self):
        return self.steps

    def act(self, memory, observation, draw):
        return self.learnt - observation.position, memory

    def start_training(self, problem, key):
        return {"level": jnp.zeros(()), "key": key, "moves": jnp.int32(0)}

    def train_step(self, training, problem, key, step):
        def simulate_cost(level):
            return jaxinv.simulate(problem, self.with_learnt(level), key).figures["cost"]

        next_key, proposal_key = jax.random.split(training["key"])
        levels = training["level"] + jnp.array([0, self.stride * (0.5 + 2 * jax.random.normal(proposal_key))])
        best_index = jax.vmap(simulate_cost)(levels).argmin()
        return {"level": levels[best_index], "key": next_key, "moves": training["moves"] + best_index.astype("int32")}

    def freeze(self, training):
        return training["level"]
