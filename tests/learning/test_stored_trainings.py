"""Trainings and fitted levels that release 0.2.0 stored still act as they were scored."""

from pathlib import Path

import pytest

import jaxinv


@pytest.mark.parametrize(
    ("problem_name", "policy_name"),
    [
        ("tank", "box neural"),
        ("fresh", "perishable neural"),
        ("fresh", "sarsa"),
        ("fresh", "online sarsa"),
        ("shop", "inventory neural"),
        ("lots", "lot neural"),
        ("depot", "echelon"),
    ],
)
@pytest.mark.slow
def test_stored_training_reproduces_stored_cost(problem_name, policy_name):
    results = jaxinv.load(Path(__file__).parents[1] / "fixtures/stored-agents")
    policy = results.policy(problem_name, policy_name, allow_code=True)
    problem = jaxinv.make(results.spec, problem_name)[1]
    cost = jaxinv.simulate(problem, policy, jaxinv.replication(0, stage="tune")).figures["cost"]
    assert cost == pytest.approx(results.runs.query("policy == @policy_name")["cost"].item(), rel=1e-5)
