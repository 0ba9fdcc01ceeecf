"""Rollout is no worse than its base policy."""

import pytest

from tests.support import POISSON, run_sweep

SLOW_DEMAND = {"kind": "poisson", "mean": 0.05}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "rule"),
    [
        (POISSON | {"setup_cost": 1000, "periods": 30, "warmup": 20}, "reorder_point"),
        (
            {"kind": "perishable", "unit_cost": 50, "shortage_cost": 51, "waste_cost": 0, "holding_cost": 0.1}
            | {"periods": 3, "warmup": 1},
            "waste_aware_base_stock",
        ),
        (
            {"kind": "perishable", "life": 16, "demand": SLOW_DEMAND, "holding_cost": 0, "shortage_cost": 10}
            | {"waste_cost": 60, "periods": 60},
            "waste_aware_base_stock",
        ),
    ],
    ids=["set-up in the warm-up", "purchases in the warm-up", "late waste"],
)
def test_rollout_is_no_worse_than_base_policy(problem, rule):
    runs = run_sweep(problem, [{"kind": "rollout"}, {"kind": rule}], replications=256).runs
    costs = runs.pivot(index="replication", columns="policy", values="cost")
    excess_costs = costs["rollout"] - costs[rule]
    assert excess_costs.mean() <= 2 * excess_costs.sem()
