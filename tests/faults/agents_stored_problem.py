"""The problem of the sweep in `stored-agents`, which records a digest of this file. Do not edit it."""

import jax
import jax.numpy as jnp

from jaxinv.core import Box, Problem


class Tank(Problem):
    def start(self, key):
        return jnp.zeros(())

    def draw(self, key, periods):
        return jax.random.uniform(key, (periods,), jnp.float32)

    def step(self, level, inflow, outflow):
        level = level + inflow - outflow
        return level, {"cost": abs(level) + (inflow > 0)}

    def action_space(self):
        return Box(0.0, 2.0)
