"""`neural` and `ppo` act exactly at the bounds of a `Box`."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxinv.core import Box, Problem
from jaxinv.learning.generic_adapter import Gate, GenericAdapter
from tests.learning.problems import OrderTogether, TwoItems
from tests.support import forbid_rank_promotion, run_sweep


class Valve(Problem):
    """A flow from 0.1 to 0.7. The cost of an action is charged one period later."""

    shape: str = "linear"

    def start(self, key):
        return jnp.zeros(())

    def draw(self, key, periods):
        return jnp.zeros(periods)

    def step(self, last_cost, flow, draw):
        costs = {
            "linear": flow,
            "quadratic": (flow - 0.1) ** 2,
            "logarithmic": -jnp.log(flow - 0.1),
            "discount_at_capacity": flow * jnp.where(flow >= 0.7, 0.5, 1),
            "threshold_near_low": flow + 5 * (flow > 0.101),
        }
        return costs[self.shape], {"cost": last_cost}

    def action_space(self):
        return Box(0.1, 0.7)


@pytest.mark.parametrize(
    ("problem", "expected_gates"),
    [
        (TwoItems(), [Gate(0, (0, 1))]),
        (TwoItems(item_setup_cost=10.0), [Gate(0, (0,)), Gate(0, (1,)), Gate(0, (0, 1))]),
        (TwoItems(joint_setup_cost=0.0), []),
        (Valve(shape="quadratic"), []),
        (Valve(shape="discount_at_capacity"), [Gate(1, (0,))]),
        (Valve(shape="threshold_near_low"), [Gate(0, (0,))]),
    ],
)
def test_gates_match_cost_discontinuities(problem, expected_gates):
    assert list(GenericAdapter.build(problem, uses_gradients=True).gates) == expected_gates


def compute_extreme_actions(problem):
    adapter = GenericAdapter.build(problem, uses_gradients=True)
    return [adapter.compute_action(jnp.array([output]), jnp.int32(0), None, None) for output in (-5.0, 5.0)]


def test_finite_outputs_reach_both_bounds():
    np.testing.assert_array_equal(compute_extreme_actions(Valve()), np.float32([0.1, 0.7]))


def test_bound_with_infinite_cost_is_not_reached():
    lowest, highest = compute_extreme_actions(Valve(shape="logarithmic"))
    assert np.float32(0.1) < lowest < highest == np.float32(0.7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", [{"kind": "neural", "steps": 300, "batch": 32}, {"kind": "ppo", "steps": 150, "batch": 64}], ids=str
)
def test_agents_learn_to_skip_joint_setup(agent):
    """An agent that orders in every period pays 7,500 for set-ups alone."""
    policies = [agent, {"kind": OrderTogether}]
    with forbid_rank_promotion():
        results = run_sweep({"kind": TwoItems}, policies, periods=120, warmup=20, replications=300, seeds=1)
    agent_cost, rule_cost = results.summary["cost"]
    assert rule_cost == pytest.approx(2688, rel=0.01)
    assert agent_cost < 1.05 * rule_cost
