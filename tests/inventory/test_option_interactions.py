"""Options and periodic demand, where they meet subclasses, decision tables, transfers and the other problems."""

import jax
import jax.numpy as jnp
import pytest
from scipy import stats

import jaxinv
from jaxinv.core import parameter, prepared
from jaxinv.inventory import Inventory
from tests.support import POISSON, make_constant_demand, run_sweep


def make_cycle(*means):
    return {"kind": "periodic", "phases": [{"kind": "poisson", "mean": mean} for mean in means]}


class Warehouse(Inventory):
    """Its `capacity` and `yield_rate` have their own meanings."""

    capacity: float = parameter(3.0, "Storage space, which does not limit an order.")
    yield_rate: float = parameter(0.5, "The fraction of an order that is shipped.")

    def advance(self, observation, order, demand):
        return super().advance(observation, self.yield_rate * order, demand)


def test_subclass_parameter_does_not_activate_the_option_of_its_name():
    table = {"kind": Warehouse, "lead_time": 0, "demand": make_constant_demand(0), "periods": 1}
    _, problem = jaxinv.make(table)
    policy = jaxinv.train(problem, {"kind": "base_stock", "level": 100})
    assert jaxinv.simulate(problem, policy, jax.random.key(0)).figures["holding"] == 50
    assert jaxinv.make(table | {"min_order": 7})[1].list_active_options() == ["min_order"]


def test_optimum_orders_a_minimum_above_the_demand_of_the_run():
    problem = POISSON | {"demand": {"kind": "poisson", "mean": 0.2}, "unmet": "lost", "holding_cost": 0.01}
    policies = [{"kind": "optimal"}, {"kind": "reorder_point", "reorder_point": 0, "order_up_to": 24}]
    optimum, rule = run_sweep(problem | {"min_order": 24}, policies, periods=52).summary["cost"]
    assert optimum <= rule * 1.02


def test_decide_takes_the_phase_from_the_period():
    _, problem = jaxinv.make({"kind": "inventory", "lead_time": 0, "demand": make_cycle(2, 40), "periods": 4})
    policy = jaxinv.train(problem, "optimal")
    assert jaxinv.decide(problem, policy, stock=0, period=3) == stats.poisson.ppf(0.9, 40)
    assert jaxinv.decide(problem, policy, stock=0, period=3, phase=0) == stats.poisson.ppf(0.9, 2)


def test_decide_takes_a_joint_review_from_the_period():
    _, problem = jaxinv.make({"kind": "joint_replenishment", "item": [{"name": "a", "demand": "poisson"}]})
    policy = jaxinv.train(problem, {"kind": "periodic_order_up_to", "review_period": 3, "order_up_to": [9]})
    assert [jaxinv.decide(problem, policy, period=period).item() for period in range(4)] == [9, 0, 0, 9]


def test_network_charges_no_setup_for_a_rounding_error():
    item = {
        "lead_time": 1,
        "setup_cost": 10,
        "demand": {"kind": "discrete", "values": [0, 3], "probabilities": [0.5, 0.5]},
    }
    network = {"kind": "network", "orders": "continuous", "node": [{"name": "store"} | item]}
    runs = run_sweep(network, {"kind": "echelon_base_stock", "levels": [0.1]}).runs
    # An order follows each period with demand but the last, and one more reaches the level.
    assert ((runs["setup"] / 10 - runs["demand"] / 3).round().between(0, 1)).all()


def test_dual_sourcing_space_allows_two_orders_in_an_expedited_entry():
    table = {"kind": "dual_sourcing", "lead_time": 3, "expedite_lead_time": 1, "demand": make_cycle(2, 4)}
    assert prepared(jaxinv.make(table)[1]).observation_space(10).high[2:].tolist() == [20, 10, 10, 1]


@pytest.mark.parametrize("kind", ["inventory", "perishable", "dual_sourcing", "network"])
def test_layout_includes_the_number_of_phases(kind):
    def get_layout(demand):
        keys = {"node": [{"name": "store", "demand": demand}]} if kind == "network" else {"demand": demand}
        return prepared(jaxinv.make({"kind": kind} | keys)[1]).layout

    assert get_layout(make_cycle(2, 4)) != get_layout(make_cycle(2, 4, 6))


def test_network_observes_the_phase_beside_a_store_with_one_phase():
    nodes = [{"name": "flat", "demand": make_cycle(2)}, {"name": "seasonal", "demand": make_cycle(2, 4, 6)}]
    problem = prepared(jaxinv.make({"kind": "network", "node": nodes})[1])
    key = jax.random.key(0)
    draw = jax.tree.map(lambda leaf: leaf[0], problem.draw(key, 1))
    state, _ = problem.step(problem.start(key), jnp.zeros(2), draw)
    assert problem.observe(state).phase == 1
