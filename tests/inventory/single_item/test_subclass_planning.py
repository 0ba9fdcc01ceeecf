"""Fitting and Rollout on subclasses of `Inventory`. Their fast paths assume the built-in `step`."""

import jax.numpy as jnp
import pytest

import jaxinv
from jaxinv.inventory import Inventory
from tests.support import run_sweep

DEMAND = {"kind": "poisson", "mean": 20}


class Spoiling(Inventory):
    def step(self, state, action, draw):
        state, quantities = super().step(state, action, draw)
        stock = state.seen.stock - jnp.round(0.1 * jnp.maximum(state.seen.stock, 0))
        return state._replace(seen=state.seen._replace(stock=stock)), quantities


class CountingStockouts(Inventory):
    def step(self, state, action, draw):
        state, quantities = super().step(state, action, draw)
        return state, quantities | {"stockouts": 1.0 * (quantities["short"] > 0)}

    def score(self, period_quantities):
        return super().score(period_quantities) | {"stockouts": period_quantities["stockouts"]}


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [{"lead_time": 7}, {"lead_time": 3, "shortage_cost": 300}])
def test_fit_simulates_the_subclass(parameters):
    policies = [{"name": "fitted", "kind": "base_stock"}, {"kind": "base_stock", "level": [*range(90, 200)]}]
    table = {"kind": Spoiling, "demand": DEMAND} | parameters
    results = run_sweep(table, policies, periods=300, warmup=100, replications=512, confirm_replications=2048)
    fitted_cost, grid_cost = results.summary["cost"]
    assert fitted_cost < 1.01 * grid_cost


def test_rollout_rejects_subclass_that_changes_transitions():
    with pytest.raises(jaxinv.InputError, match="Rollout simulates the built-in model, but Spoiling overrides `step`"):
        run_sweep({"kind": Spoiling, "demand": DEMAND}, {"kind": "rollout"})


@pytest.mark.slow
def test_rollout_is_unchanged_by_subclass_that_adds_a_metric():
    costs = [
        run_sweep({"kind": kind, "demand": DEMAND}, {"kind": "rollout"}, replications=8).runs["cost"].tolist()
        for kind in (CountingStockouts, "inventory")
    ]
    assert costs[0] == costs[1]
