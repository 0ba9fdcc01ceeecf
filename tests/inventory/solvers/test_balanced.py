"""`balanced` is no worse than the fitted rule, and its lower bound holds for the scored run."""

import pytest

from tests.support import run_sweep


def create_store(name, mean, **parameters):
    return {"name": name, "supplier": "depot", "demand": {"kind": "poisson", "mean": mean}} | parameters


HETEROGENEOUS_STORES = [
    {"name": "depot", "lead_time": 3, "holding_cost": 0.5, "holds_stock": False},
    create_store("fast", 20, holding_cost=3, shortage_cost=30),
    create_store("slow", 0.2, holding_cost=0.5),
    create_store("medium", 5),
]
OVERSTOCKED_DEPOT = [
    {"name": "depot", "lead_time": 2, "holding_cost": 4, "initial_stock": 150},
    create_store("east", 5, transit_cost=1),
    create_store("west", 1, lead_time=3, initial_stock=30),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "periods", "warmup"),
    [(HETEROGENEOUS_STORES, 1100, 100), (HETEROGENEOUS_STORES, 12, 5), (OVERSTOCKED_DEPOT, 30, 0)],
)
def test_balanced_cost_is_between_lower_bound_and_fitted_rule(nodes, periods, warmup):
    policies = [{"kind": "balanced"}, {"kind": "echelon_base_stock"}]
    summary = run_sweep(
        {"kind": "network", "node": nodes}, policies, periods=periods, warmup=warmup, replications=512
    ).summary
    balanced, rule = summary.itertuples()
    assert balanced.lower_bound < balanced.cost_per_period
    assert balanced.cost < rule.high
