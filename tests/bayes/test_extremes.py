"""Costs that are huge or infinite, and discounts near 1."""

import numpy as np
import pytest

import jaxinv
from jaxinv.bayes import FiniteMdp, decision_values, solve
from tests.support import make_spec, run_sweep

KINDS = ("optimal", "exploit", "knowledge_gradient", "local_bandit", "value_of_information", "posterior_sampling")
ONE_STATE = {"kind": "finite_mdp", "transitions": [[[1.0], [1.0], [1.0]]]}
TWO_CYCLE = np.array([[[0, 1]], [[1, 0]]], np.float32)


@pytest.mark.slow
def test_huge_cost_preserves_order_of_other_actions(tmp_path):
    problems = [ONE_STATE | {"name": str(cost), "costs": [[5, 1, cost]]} for cost in (1e9, np.inf)]
    jaxinv.run(make_spec(problems, [{"kind": kind} for kind in KINDS], periods=200, replications=2), tmp_path)
    summary = jaxinv.load(tmp_path).summary
    assert summary["cost"].tolist() == pytest.approx([20] * 12, rel=1e-3)
    assert summary["cost_per_period"].tolist() == [1] * 12  # not a discounted total over the periods


def test_huge_cost_state_does_not_stop_iteration_early():
    """Action 1 costs 1 now, and pays in state 2, two steps on. State 3 is never reached."""
    one_hot = np.eye(4)
    transitions = np.stack([one_hot[[0, 0, 2, 0]], one_hot[[1, 2, 2, 0]]], 1)
    problem = {"kind": "finite_mdp", "transitions": transitions}
    problem["costs"] = [[0, 1], [0, 1], [-0.15, -0.15], [1e9, 1e9]]
    cost = run_sweep(problem, {"kind": "optimal"}, periods=400).summary["cost"].item()
    assert cost == pytest.approx(1.95 - 3 * 0.95**2, 1e-4)


def test_infinite_cost_forbids_action():
    transitions = np.full((2, 2, 2), 0.5)
    costs = np.array([[[1, 1], [0, np.inf]], [[3, 3], [1, 1]]])
    result = solve(transitions, costs, 0.9)
    assert result.policy.tolist() == [0, 1]
    assert result.values.tolist() == pytest.approx([10, 10], abs=1e-3)
    values = decision_values(FiniteMdp(transitions=transitions, costs=costs, discount=0.9), np.ones((2, 2, 2)), 0)
    assert values.tolist() == [pytest.approx(10, abs=1e-3), np.inf]


@pytest.mark.parametrize(
    ("costs", "message"), [([[np.inf] * 3], "needs an action that is allowed"), ([[1, 2, -np.inf]], "costs must be")]
)
def test_invalid_infinite_costs_are_rejected(costs, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(ONE_STATE | {"costs": costs}, {"kind": "optimal"})


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1 - 1e-7, 1 - 1e-12])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_error_bound_holds_for_discount_near_one(discount, dtype):
    result = solve(TWO_CYCLE.astype(dtype), [[1], [4]], discount)
    expected = np.array([1 + 4 * discount, 4 + discount]) / (1 - discount) / (1 + discount)
    assert result.converged
    assert abs(result.values - expected).max() <= result.error <= 1e-4 + 1e-5 * expected.max()
