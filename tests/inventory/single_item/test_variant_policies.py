"""The generic policies on a problem with every option and periodic demand."""

import pytest

import jaxinv
from tests.reference import variants as reference
from tests.support import POISSON, run_sweep

EVERY_OPTION = POISSON | {
    "unmet": "lost",
    "setup_cost": 5,
    "unit_cost": 1,
    "demand": reference.make_count_demand([(2, 2), (7, 3.5), (4, 6)]),
    "capacity": 16,
    "min_order": 4,
    "yield_rate": 0.85,
    "review_period": 2,
    "discount": 0.98,
    "lead_time_pmf": [0.3, 0.7],
}


@pytest.mark.slow
def test_policies_lie_between_optimum_and_random(monkeypatch):
    monkeypatch.setattr("jaxinv.inventory.fitting.plan._SCORED_PERIODS", 2**13)
    policies = [
        *({"kind": kind} for kind in ("optimal", "random", "sarsa")),
        {"kind": "rollout", "order_levels": 4, "futures": 8},
        {"kind": "neural", "steps": 20, "hidden": [4]},
    ]
    costs = run_sweep(EVERY_OPTION, policies, periods=40, warmup=4, seeds=1).summary.set_index("policy")["cost"]
    assert costs["optimal"] < costs["sarsa"] < costs["random"]
    assert costs["rollout"] == pytest.approx(costs["optimal"], rel=0.03)
    assert costs["neural"] == pytest.approx(costs["optimal"], rel=0.03)


def test_neural_rejects_latent_state_with_options():
    with pytest.raises(jaxinv.InputError, match="latent"):
        run_sweep(EVERY_OPTION, {"kind": "neural", "latent": True})
