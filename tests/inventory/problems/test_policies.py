"""Rules, Rollout and the agents on perishables, dual sourcing and networks."""

import jax
import numpy as np
import pytest

import jaxinv
from tests.reference import benchmark_instances, published, supply
from tests.support import run_sweep

OPTIMAL = {"name": "best", "kind": "optimal", "criterion": "average"}
DEPOT_NETWORK = {
    "kind": "network",
    "node": [
        {"name": "depot", "lead_time": 2, "holding_cost": 0.3},
        {"name": "east", "supplier": "depot", "demand": "poisson"},
        {"name": "west", "supplier": "depot", "demand": "poisson"},
    ],
}


def compute_decision(table, policy, **state):
    problem = jaxinv.make(table)[1]
    return np.asarray(jaxinv.decide(problem, jaxinv.train(problem, policy), **state)).tolist()


def compute_gaps(table, kinds, reference=OPTIMAL, replications=512):
    policies = [reference, *({"kind": kind} for kind in kinds)]
    costs = run_sweep(table, policies, replications=replications, seeds=1).summary["cost"]
    return dict(zip(kinds, costs[1:] / costs[0] - 1, strict=True))


@pytest.mark.parametrize(("issue", "waste"), [("fifo", 2 + 0), ("lifo", 6 + 3)])
def test_waste_aware_order_matches_manual_calculation(issue, waste):
    """FIFO sells 4 of the 6 oldest, and then all 3 others. LIFO sells the two deliveries instead."""
    table = {"kind": "perishable", "lead_time": 2, "issue": issue, "demand": {"kind": "poisson", "mean": 4}}
    rule = {"kind": "waste_aware_base_stock", "level": 20}
    assert compute_decision(table, rule, by_age=(6, 3), pipeline=(4, 4)) == 20 - 17 + waste


@pytest.mark.parametrize(
    ("rule", "orders"),
    [
        ({"kind": "single_index", "expedite_level": 9, "level": 15}, [6, 2]),
        ({"kind": "dual_index", "expedite_level": 5, "level": 15}, [4, 4]),
        ({"kind": "capped_dual_index", "expedite_level": 5, "level": 15, "cap": 3}, [3, 4]),
        ({"kind": "base_surge", "expedite_level": 5, "quantity": 2}, [2, 4]),
    ],
)
def test_dual_sourcing_rules_match_manual_calculation(rule, orders):
    assert compute_decision({"kind": "dual_sourcing"}, rule, stock=-2, pipeline=(3, 6)) == orders


def test_network_rules_match_manual_calculation():
    """Local positions are 11 (depot), 15 and 3. The excess at east lowers only the depot's echelon order."""
    state = {"stock": [4, 9, -2], "pipeline": [[2, 6, 5], [5, 0, 0]]}
    echelon_rule = {"kind": "echelon_base_stock", "levels": [40, 10, 10]}
    assert compute_decision(DEPOT_NETWORK, echelon_rule, **state) == [11, 0, 7]
    assert compute_decision(DEPOT_NETWORK, {"kind": "local_base_stock", "levels": [20, 10, 10]}, **state) == [16, 0, 7]


def test_fitted_capped_dual_index_beats_published_cost():
    row = 3, 20, 85, 15, 4
    rule = jaxinv.train(jaxinv.make(benchmark_instances.make_dual_sourcing(*row))[1], {"kind": "capped_dual_index"})

    def compute_orders(stock, pipeline):
        expedited = max(float(rule.expedite_level) - stock - pipeline[0], 0)
        return np.clip(float(rule.level) - stock - sum(pipeline) - expedited, 0, float(rule.cap)), expedited

    parameters = dict(zip(("lead_time", "expedite_cost", "shortage_cost", "holding_cost"), row, strict=False))
    optimum, published_cost = published.DUAL_SOURCING[row]
    assert optimum < supply.evaluate_dual_sourcing_policy([0.2] * 5, compute_orders, **parameters) < published_cost


@pytest.mark.slow
def test_fitted_serial_levels_match_clark_scarf_cost():
    gap_by_kind = compute_gaps(
        benchmark_instances.make_shang_song(9, (0.25,) * 4),
        ["echelon_base_stock", "local_base_stock"],
        replications=128,
    )
    assert max(map(abs, gap_by_kind.values())) < 0.002


@pytest.mark.slow
def test_perishable_gaps_decrease_with_policy_information():
    row = 2, 2, "lifo", 7
    gap_by_kind = compute_gaps(
        benchmark_instances.make_de_moor(*row),
        ["random", "base_stock", "waste_aware_base_stock", "rollout", "neural"],
        replications=256,
    )
    optimum, base_stock, _ = published.DE_MOOR[row]
    assert gap_by_kind["base_stock"] == pytest.approx(base_stock / optimum - 1, abs=0.003)
    assert list(gap_by_kind.values()) == sorted(gap_by_kind.values(), reverse=True)
    assert abs(gap_by_kind["neural"]) < 0.005 < 0.5 < gap_by_kind["random"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build_instance", "rows"),
    [
        (benchmark_instances.make_dual_sourcing, published.DUAL_SOURCING),
        (benchmark_instances.make_alvo_serial, published.SERIAL),
    ],
)
def test_neural_is_near_the_optimum_on_the_first_published_row(build_instance, rows):
    assert -0.002 < compute_gaps(build_instance(*next(iter(rows))), ["neural"], replications=1024)["neural"] < 0.005


@pytest.mark.slow
def test_neural_shares_weights_across_stores_and_respects_depot_stock():
    problem = jaxinv.make(benchmark_instances.make_warehouse(5) | {"periods": 40, "warmup": 0})[1]
    policy = jaxinv.train(problem, {"kind": "neural", "steps": 30})
    path = jaxinv.simulate(problem, policy, jax.random.key(0), record=True).path
    unallocated_stock = (
        path["observation"].stock[:, 0] + path["observation"].pipeline[:, 0, 0] - path["action"][:, 1:].sum(1)
    )
    assert -1e-4 < unallocated_stock[4:].min() < 1e-4 < unallocated_stock.max()
    assert [matrix.shape for matrix, _ in policy.learnt][1:] == [(32, 32), (1, 32)]
    with pytest.raises(jaxinv.InputError, match=r"by name.*lacks \['store 3', 'store 4'\]"):
        jaxinv.simulate(jaxinv.make(benchmark_instances.make_warehouse(3))[1], policy, jax.random.key(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        benchmark_instances.make_de_moor(3, 2, "fifo", 7),
        benchmark_instances.make_dual_sourcing(4, 10, 95, 5, 8),
        benchmark_instances.make_alvo_serial(1, 19),
    ],
)
def test_ppo_and_rollout_are_near_optimal(table):
    assert max(compute_gaps(table, ["ppo", "rollout"], replications=64).values()) < 0.02
