"""The single-item generalist: its starting rule, its training simulator, and its training."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.core import prepared
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory import Observation
from jaxinv.inventory.single_item.generalist.adapter import ItemAdapter
from jaxinv.inventory.single_item.generalist.encoder import ItemEncoder
from jaxinv.inventory.single_item.generalist.family import ItemFamily, build_item_family
from jaxinv.inventory.single_item.generalist.item import SingleItem
from jaxinv.inventory.single_item.generalist.relaxation import solve_relaxation
from tests.reference.published import ZHENG_FEDERGRUEN
from tests.reference.variants import BASE_STOCK_COSTS, make_count_demand
from tests.support import run_sweep

LOST_SALES = {"kind": "inventory", "unmet": "lost", "demand": "poisson"}


def make_problem(**table):
    return prepared(jaxinv.make({"kind": "inventory"} | table)[1])


def simulate_base_stock(family, levels, run_count, periods, warmup):
    """Return the mean cost of each item of `family` under its base-stock level."""

    def simulate_run(row, level, key):
        def simulate_period(state, draw):
            order = jnp.maximum(level - state.stock - state.pipeline.sum(), 0)
            next_state, quantities = family.step(state, order, draw)
            return next_state, quantities["cost"]

        start = jax.tree.map(jnp.zeros_like, family.start(key))._replace(row=row)
        costs = jax.lax.scan(simulate_period, start, family.draw(key, periods))[1]
        return costs[warmup:].mean() * family.profiles.cost_scale[row]

    keys = jax.random.split(jax.random.key(0), run_count)
    simulate_item = jax.vmap(simulate_run, (None, None, 0))
    return jax.jit(jax.vmap(simulate_item, (0, 0, None)))(family.first_rows[:-1], levels, keys)


@pytest.mark.parametrize("mean", ZHENG_FEDERGRUEN)
def test_relaxation_finds_zheng_and_federgruen_levels(mean):
    problem = make_problem(lead_time=0, setup_cost=64, demand={"kind": "poisson", "mean": mean})
    relaxation = solve_relaxation(SingleItem.from_problem(problem))
    reorder_point, order_up_to = relaxation.levels[0, -1]
    expected_reorder_point, expected_order_up_to, _ = ZHENG_FEDERGRUEN[mean]
    assert round(order_up_to) == expected_order_up_to
    # At a large mean the position is almost never near s, so several values are optimal.
    assert int(reorder_point) == expected_reorder_point or mean >= 50


@pytest.mark.parametrize("seed", range(12))
def test_relaxation_has_optimal_levels_where_position_is_sufficient(seed):
    generator = np.random.default_rng(seed)
    phases = [{"kind": "poisson", "mean": mean} for mean in generator.uniform(0.3, 6, 1 + seed % 3).tolist()]
    supplies = {"lead_time": seed % 7}, {"lead_time": 0, "unmet": "lost"}, {"lead_time_pmf": [0.2, 0.3, 0.5]}
    problem = make_problem(
        demand={"kind": "periodic", "phases": phases},
        holding_cost=2,
        shortage_cost=generator.uniform(10, 100),
        setup_cost=seed % 2 * generator.uniform(5, 30),
        **supplies[seed // 4],
    )
    item = SingleItem.from_problem(problem)
    optimal = jaxinv.train(problem, {"kind": "optimal", "criterion": "average"})
    assert item.is_position_sufficient
    for phase, (reorder_point, order_up_to) in enumerate(solve_relaxation(item).levels[:, -1]):
        highest_stock = int(np.floor(reorder_point)) if item.setup_cost else round(order_up_to) - 1
        stocks = np.maximum([highest_stock, highest_stock + 1], 0 if item.has_lost_sales else -np.inf)
        orders = [jaxinv.decide(problem, optimal, period=phase, stock=stock) for stock in stocks]
        assert orders == np.where(stocks <= highest_stock, round(order_up_to) - stocks, 0).tolist()


def test_family_has_published_base_stock_costs_in_one_batch():
    instances = [
        make_problem(unmet="lost", shortage_cost=shortage_cost, demand=make_count_demand(moments), **supply)
        for shortage_cost, moments, supply, _, _ in BASE_STOCK_COSTS
    ]
    *_, levels, expected_costs = zip(*BASE_STOCK_COSTS, strict=True)
    costs = simulate_base_stock(build_item_family(instances), jnp.array(levels, float), 64, 1100, 100)
    standard_errors = costs.std(1) / 8
    assert (standard_errors < 0.015 * costs.mean(1)).all()
    np.testing.assert_array_less(abs(costs.mean(1) - np.array(expected_costs)), 3.5 * standard_errors)


def test_family_matches_inventory_with_backlog_setups_and_immediate_delivery():
    table = {"lead_time_pmf": [0.3, 0.2, 0.1, 0.4], "setup_cost": 3, "holding_cost": 2, "demand": "poisson"}
    expected_costs = run_sweep({"kind": "inventory"} | table, {"kind": "base_stock", "level": 13}, periods=2000).runs
    costs = simulate_base_stock(build_item_family([make_problem(**table)]), jnp.array([13.0]), 64, 2000, 0)
    assert 2 * costs.mean() == pytest.approx(expected_costs["cost"].mean() / 2000, rel=0.015)


def test_training_gradient_is_slope_between_neighbouring_levels():
    family = replace_unvalidated(build_item_family([make_problem(**LOST_SALES, lead_time=2)]), is_training=True)

    def compute_cost(level):
        return simulate_base_stock(family, level[None], 256, 200, 20).mean()

    difference = float(compute_cost(jnp.array(15.0)) - compute_cost(jnp.array(14.0)))
    assert difference < -0.5
    assert jax.grad(compute_cost)(jnp.array(14.5)) == pytest.approx(difference, abs=0.05)


@pytest.mark.parametrize("change", [{"capacity": 9}, {"lead_time": 11}, {"demand": "ar_garch"}], ids=str)
def test_other_items_use_generic_family(change):
    plain = make_problem(**LOST_SALES)
    assert isinstance(build_item_family([plain]), ItemFamily)
    assert build_item_family([plain, make_problem(**LOST_SALES | change)]) is None


def test_network_without_choices_follows_reorder_point_of_rule():
    problem = make_problem(lead_time=0, setup_cost=64, demand={"kind": "poisson", "mean": 10})
    encoder = ItemEncoder().bind_instance(problem)
    observations = (encoder.encode_observation(Observation(0.0, stock, ())) for stock in (6.0, 7.0))
    adapter = ItemAdapter.create(has_setup_costs=False)
    assert [adapter.compute_action(jnp.zeros(1), 0, observation, 100) for observation in observations] == [34, 0]


@pytest.mark.slow
def test_neural_generalist_approaches_optimum_on_unseen_instances(tmp_path):
    ranges = {"lead_time": {"low": 1, "high": 3}, "shortage_cost": {"low": 3, "high": 20}, "instances": 64}
    generalist = jaxinv.train(LOST_SALES | ranges, {"kind": "neural", "steps": 150, "batch": 64})
    assert generalist.training_improved
    generalist.save(tmp_path / "generalist.npz")
    policies = [{"kind": "saved", "file": str(tmp_path / "generalist.npz")}, {"kind": "optimal"}]
    problems = LOST_SALES | {"lead_time": [1, 3], "shortage_cost": 4}
    summary = run_sweep(problems, policies, periods=1100, warmup=100, replications=128).summary
    assert summary["gap"].max() < 0.01  # the best base-stock rule's gaps are 3% and 8%
