"""A plug-in problem with its own rule and solver. docs/new-problem.md explains it."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxinv.core import Discrete, Problem, parameter
from jaxinv.learning import Rule, Solver

MAX_WEAR = 9


class Machine(Problem):
    """The state is the wear and the period."""

    repair_cost: float = parameter(40.0, "K, the cost of a repair.", ge=0)
    wear_probability: float = parameter(0.5, "p, the probability that the wear rises.", ge=0, le=1)

    def start(self, key):
        return jnp.int32(0), jnp.int32(0)

    def draw(self, key, periods):
        return jax.random.uniform(key, (periods,), jnp.float32)

    def step(self, state, repair, uniform):
        wear, period = state
        wear = jnp.where(repair, 0, wear)
        next_wear = jnp.minimum(wear + (uniform < self.wear_probability), MAX_WEAR)
        return (next_wear, period + 1), {"cost": wear**2 + self.repair_cost * repair}

    def action_space(self):
        return Discrete(2)

    def features(self, state):
        return jnp.array([state[0] / 3 - 1])

    def get_base_policy(self):
        return Threshold()

    def get_solver(self):
        return BackwardInduction


class Threshold(Rule):
    """Repair once the wear reaches a limit."""

    fits = Machine

    limit: int | None = parameter(None, "The wear at which to repair; fitted if omitted.", ge=0, le=MAX_WEAR)

    def act(self, memory, state, draw):
        return jnp.int32(state[0] >= self.limit), memory


class BackwardInduction(Solver):
    """Dynamic programming over the periods of the run."""

    def prepare(self, periods, key):
        problem = self.problem
        wear = np.arange(MAX_WEAR + 1)
        values = np.zeros(MAX_WEAR + 1)
        repairs = np.zeros((periods, MAX_WEAR + 1), np.int32)
        for period in reversed(range(periods)):
            weight = period >= problem.scored_episode.warmup
            increase = values[np.minimum(wear + 1, MAX_WEAR)] - values
            keep_costs = weight * wear**2 + values + problem.wear_probability * increase
            repair_cost = weight * problem.repair_cost + keep_costs[0]
            repairs[period] = repair_cost < keep_costs
            values = np.minimum(repair_cost, keep_costs)
        return repairs

    def act(self, memory, state, draw):
        wear, period = state
        return self.prepared[period, wear], memory
