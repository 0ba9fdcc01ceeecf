"""Perishable, dual-sourcing and network dynamics against reference simulators and the single-item problem."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.core import Policy, derived
from jaxinv.inventory.network.tree import SupplierTree
from tests.reference import supply
from tests.support import forbid_rank_promotion, run_sweep

PERIODS = 80
WARMUP = 7
HISTORY = np.random.default_rng(0).poisson(6, 100).tolist()
DEMANDS = [
    {"kind": "poisson", "mean": 3},
    {"kind": "gamma", "mean": 4, "deviation": 3},
    {"kind": "bootstrap", "values": HISTORY},
    {"kind": "ar_garch", "variance_offset": 1, "initial_demand": 5, "initial_variance": 4},
    {"kind": "uniform", "low": 1, "high": 6},
    {"kind": "replay", "values": HISTORY, "past": 10},
    {"kind": "normal", "mean": 40, "deviation": 25},
    {"kind": "geometric", "mean": 0.4},
]
pytestmark = pytest.mark.usefixtures("float64")


class ScriptedPolicy(Policy):
    actions: np.ndarray = derived()

    def start(self, key):
        return 0

    def act(self, period, observation, draw):
        return jnp.asarray(self.actions)[period], period + 1


def simulate_actions(table, actions):
    """Simulate the fixed sequence `actions`, and return the metrics and the recorded trajectory."""
    with forbid_rank_promotion():
        problem = jaxinv.make(table)[1]
        result = jaxinv.simulate(
            problem, ScriptedPolicy(actions=actions), jax.random.key(1), PERIODS, warmup=WARMUP, record=True
        )
    return jax.device_get((result.figures, result.path))


def extract_column(records, name):
    return np.array([record[name] for record in records])


def round_orders(actions, orders):
    return np.round(actions) if orders == "whole" else actions


@pytest.mark.parametrize("seed", range(12))
def test_perishable_matches_reference_and_conserves_units(seed):
    rng = np.random.default_rng(seed)
    orders = ["whole", "continuous"][seed % 3 == 1]
    parameters = {"life": [1, 2, 5, 3, 9, 4][seed // 2], "lead_time": seed % 5, "issue": ["lifo", "fifo"][seed % 4 < 2]}
    parameters |= {
        "max_order": 9,
        "unit_cost": 2,
        "shortage_cost": 7,
        "waste_cost": rng.uniform(0, 9),
        "holding_cost": 0.5,
    }
    actions = rng.uniform(-1, 16, PERIODS)
    table = {"kind": "perishable", "orders": orders, "discount": 0.9} | parameters
    metrics, path = simulate_actions(table | {"demand": DEMANDS[seed % 6]}, actions)
    records = supply.simulate_perishable(
        path["demand"], lambda period, *_: round_orders(actions, orders)[period], **parameters
    )
    for path_key, record_key in {
        "undiscounted_cost": "cost",
        "wasted": "wasted",
        "stock_held": "held",
        "order": "ordered",
    }.items():
        np.testing.assert_allclose(path[path_key], extract_column(records, record_key), atol=1e-9)
    assert metrics["cost"] == pytest.approx(
        extract_column(records, "cost")[WARMUP:] @ 0.9 ** np.arange(PERIODS - WARMUP)
    )
    sold = path["demand"] * path["fill_rate"]
    np.testing.assert_allclose(np.diff(path["position"]), (path["order"] - sold - path["wasted"])[:-1], atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_dual_sourcing_matches_reference_and_conserves_units(seed):
    rng = np.random.default_rng(seed)
    orders = ["whole", "continuous"][seed % 3 == 1]
    parameters = {
        "lead_time": 1 + seed % 5,
        "expedite_cost": 3,
        "holding_cost": 0.7,
        "shortage_cost": 11,
        "initial_stock": 4 - seed,
    }
    actions = rng.uniform(-2, 5, (PERIODS, 2))
    metrics, path = simulate_actions(
        {"kind": "dual_sourcing", "orders": orders, "demand": DEMANDS[seed]} | parameters, actions
    )
    records = supply.simulate_dual_sourcing(
        path["demand"], lambda period, *_: round_orders(actions, orders)[period], **parameters
    )
    np.testing.assert_allclose(path["cost"], extract_column(records, "cost"), atol=1e-9)
    assert metrics["expedited_share"] == pytest.approx(path["order"][WARMUP:, 1].sum() / path["order"][WARMUP:].sum())
    np.testing.assert_allclose(np.diff(path["position"]), (path["order"].sum(1) - path["demand"])[:-1], atol=1e-9)


def sample_suppliers(rng, node_count):
    """Return each node's supplier index (-1 for a root) in a random forest with shuffled nodes."""
    parents = [int(rng.integers(-(index < 3), index)) if index else -1 for index in range(node_count)]
    permutation = rng.permutation(node_count)
    return [-1 if parents[node] < 0 else int(np.argsort(permutation)[parents[node]]) for node in permutation]


@pytest.mark.parametrize("seed", range(16))
def test_network_matches_reference_and_conserves_units(seed):
    rng = np.random.default_rng(seed)
    orders = ["whole", "continuous"][seed % 4 > 1]
    unmet = ["lost", "backlog"][seed % 3 > 0]
    suppliers = {4: [-1, 0, 1, 2], 6: [1, 2, -1], 8: [-1, *[0] * 6]}.get(seed) or sample_suppliers(rng, 3 + seed)
    nodes = []
    for index, supplier_index in enumerate(suppliers):
        node = {"name": f"n{index}", "lead_time": int(rng.integers(4)), "initial_stock": int(rng.integers(9))}
        node |= {
            "holding_cost": rng.random(),
            "transit_cost": rng.random(),
            "supplier": f"n{supplier_index}" if supplier_index >= 0 else None,
        }
        store = {"shortage_cost": rng.uniform(1, 9), "demand": DEMANDS[(seed + index % 2) % len(DEMANDS)]}
        nodes.append(node | ({"holds_stock": bool(rng.random() < 0.7)} if index in suppliers else store))
    actions = rng.uniform(-4, 11, (PERIODS, len(nodes)))
    _, path = simulate_actions({"kind": "network", "node": nodes, "orders": orders, "unmet": unmet}, actions)
    observations = path["observation"]
    is_store = ["demand" in node for node in nodes]
    records = supply.simulate_network(
        observations.previous_demand[1:, is_store], lambda period, *_: actions[period], nodes, unmet, orders == "whole"
    )
    np.testing.assert_allclose(observations.stock[1:], extract_column(records, "stock"), atol=1e-9)
    for name in ("cost", "holding", "shortage", "transit", "held", "demand"):
        np.testing.assert_allclose(path[name][:-1], extract_column(records, name), atol=1e-9)
    purchased = path["order"][:, np.less(suppliers, 0)].sum(1)
    consumed = path["demand"] - (unmet == "lost") * path["unserved"].sum(1)
    np.testing.assert_allclose(
        np.diff(observations.stock.sum(1) + observations.pipeline.sum((1, 2))), (purchased - consumed)[:-1], atol=1e-9
    )
    assert observations.stock[:, ~np.array(is_store)].min() >= 0


@pytest.mark.parametrize("seed", range(6))
def test_echelon_sum_covers_node_and_descendants(seed):
    rng = np.random.default_rng(seed)
    suppliers = list(range(-1, 39)) if seed == 0 else sample_suppliers(rng, 40)
    values = rng.random(40)
    expected = np.zeros(40)
    for node, value in enumerate(values):
        while node >= 0:
            expected[node] += value
            node = suppliers[node]
    tree = SupplierTree(tuple(suppliers), (1,) * 40, (True,) * 40)
    np.testing.assert_allclose([tree.sum_over_subtree(values), jax.jit(tree.sum_over_subtree)(values)], [expected] * 2)


@pytest.mark.parametrize("demand", DEMANDS, ids=[demand["kind"] for demand in DEMANDS])
def test_special_cases_match_single_item_problem(demand):
    parameters = {"lead_time": 2, "holding_cost": 0.5, "shortage_cost": 6, "demand": demand}
    problems = [
        *({"name": unmet, "kind": "inventory", "unmet": unmet} | parameters for unmet in ("backlog", "lost")),
        *(
            {"name": f"node, {unmet}", "kind": "network", "unmet": unmet, "node": [parameters | {"name": "shop"}]}
            for unmet in ("backlog", "lost")
        ),
        {"name": "long life", "kind": "perishable", "life": 31} | parameters,
        {"name": "no expediting", "kind": "dual_sourcing", "expedite_cost": 1e9} | parameters,
    ]
    policies = [
        {"kind": "base_stock", "level": 14, "problems": ["backlog", "lost", "long life"]},
        {"kind": "echelon_base_stock", "levels": [14], "problems": ["node, backlog", "node, lost"]},
        {"kind": "dual_index", "level": 14, "expedite_level": -1e6, "problems": ["no expediting"]},
    ]
    runs = run_sweep(problems, policies, warmup=4).runs.set_index("problem")[["cost", "fill_rate", "stock_held"]]
    for special_case, baseline in {
        "node, backlog": "backlog",
        "node, lost": "lost",
        "long life": "lost",
        "no expediting": "backlog",
    }.items():
        np.testing.assert_allclose(runs.loc[special_case], runs.loc[baseline], rtol=1e-6)


def test_store_demands_match_correlation_and_marginals():
    distributions = [{"kind": "normal", "mean": 5, "deviation": 2, "cut": False}] * 2 + [
        {"kind": "poisson", "mean": 50},
        "gamma",
    ]
    nodes = [{"name": str(index), "demand": distribution} for index, distribution in enumerate(distributions)]
    env, problem = jaxinv.make({"kind": "network", "node": nodes, "orders": "continuous", "periods": 2**15})

    def sample_demands(correlation):
        draws = env.draws(jax.random.key(0), problem.replace(correlation=correlation))
        return np.hstack(draws)

    for correlation in (0.6, 0, -0.3):
        sample = sample_demands(correlation)
        np.testing.assert_allclose(np.corrcoef(sample.T)[np.triu_indices(4, 1)], correlation, atol=0.03)
        np.testing.assert_allclose([sample.mean(0), sample.std(0)], [[5, 5, 50, 4], [2, 2, 50**0.5, 2]], rtol=0.02)
    assert sample.min() < 0


def test_replay_excludes_only_out_of_stock_store():
    censored_demand = {"kind": "replay", "values": [1, 2, 4], "in_stock": [1, 0, 1]}
    nodes = [
        {"name": "censored", "demand": censored_demand},
        {"name": "uncensored", "demand": {"kind": "replay", "values": [8, 16, 32, 64]}},
    ]
    problem = {"kind": "network", "node": nodes, "unmet": "lost", "periods": 3}
    assert set(run_sweep(problem, {"kind": "local_base_stock", "levels": [0, 0]}).runs["demand"]) == {
        1 + 4 + 8 + 16 + 32
    }
