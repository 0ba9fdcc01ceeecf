"""`preparing_footprint` covers the memory that XLA allocates for a step of training."""

import jax
import jax.numpy as jnp
import pytest

import jaxinv
from jaxinv.core import Box, Problem
from jaxinv.core.arrays import KEY_SHAPE
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import build_training_simulator, configure_problem
from jaxinv.library import parse_policy

STORES = [{"name": f"store{index}", "supplier": "depot", "lead_time": 3, "demand": "gamma"} for index in range(100)]
LARGE_NETWORK = {"kind": "network", "node": [{"name": "depot", "lead_time": 20}, *STORES], "periods": 2000}


class HeatedRod(Problem):
    """Its state is far larger than its features."""

    def start(self, key):
        return jnp.zeros(2000)

    def draw(self, key, periods):
        return jax.random.normal(key, (periods,), jnp.float32)

    def step(self, temperatures, heat, noise):
        temperatures = jnp.tanh(jnp.roll(temperatures, 1) + heat + noise)
        return temperatures, {"cost": (temperatures**2).sum()}

    def action_space(self):
        return Box(-1.0, 1.0)

    def features(self, temperatures):
        return temperatures[:4]


def measure_training_step(problem_spec, policy_spec):
    """Return the bytes that `preparing_footprint` estimates, and those of XLA's buffers for one step."""
    problem = jaxinv.make(problem_spec)[1]
    agent = bind_problem(parse_policy(policy_spec), configure_problem(problem))
    simulated = build_training_simulator(configure_problem(problem), problem.episode)
    train_state = jax.eval_shape(lambda key: agent.start_training(simulated, key), KEY_SHAPE)
    step = jax.jit(lambda train_state, key: agent.train_step(train_state, simulated, key, jnp.int32(0)))
    memory = step.lower(train_state, KEY_SHAPE).compile().memory_analysis()
    allocated = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return 4 * agent.preparing_footprint(problem.episode.periods), allocated


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem_spec", "policy_spec"),
    [
        (LARGE_NETWORK, {"kind": "neural"}),
        ({"kind": "perishable", "life": 500, "periods": 256}, {"kind": "neural"}),
        ({"kind": HeatedRod, "periods": 256}, {"kind": "neural"}),
        ({"kind": HeatedRod}, {"kind": "ppo", "hidden": [2048, 2048], "batch": 8}),
    ],
    ids=["many nodes", "long life", "large state", "many weights"],
)
def test_footprint_covers_training_step(problem_spec, policy_spec):
    estimated, allocated = measure_training_step(problem_spec, policy_spec)
    assert allocated < estimated < 5 * allocated
