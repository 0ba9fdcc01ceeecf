"""The optimum of joint replenishment against published values and an exhaustive search."""

from itertools import product

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.inventory.joint_replenishment import solver
from jaxinv.inventory.joint_replenishment.dynamics import JointState
from jaxinv.inventory.joint_replenishment.info import JointObservation
from tests.inventory.joint_replenishment.instances import make_periodic, make_periodic_poisson, make_problem, make_table
from tests.reference import joint_replenishment as reference
from tests.reference import published
from tests.reference.joint_test_bed import ROWS, make_instance

STATIONARY_DEMANDS = [{"kind": "geometric", "mean": 1}, {"kind": "poisson", "mean": 2}]
PERIODIC_DEMANDS = [make_periodic_poisson([0.1, 0.1, 0.2, 4]), make_periodic_poisson([0.5, 3])]


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.optimum])
def test_two_item_optimum_matches_test_bed(name):
    solution = jaxinv.train(jaxinv.make(make_instance(ROWS[name]))[1], "optimal").prepared
    assert solution.scored_cost == pytest.approx(ROWS[name].optimum, rel=2e-4)


@pytest.mark.parametrize("means", [[10], [10, 20]])
def test_items_without_shared_cost_match_zheng_federgruen(means):
    items = [{"name": str(mean), "setup_cost": 64, "demand": {"kind": "poisson", "mean": mean}} for mean in means]
    problem = make_problem([], item=items, setup_cost=0, lead_time=0)
    value = jaxinv.train(problem, {"kind": "optimal", "criterion": "average"}).prepared.value
    assert value.exact == pytest.approx(sum(published.ZHENG_FEDERGRUEN[mean][2] for mean in means), abs=2e-3)


@pytest.mark.parametrize(
    ("probabilities", "keys"),
    [
        ([[0.5]] * 2, {"lead_time": 0, "periods": 7, "warmup": 0, "discount": 0.9}),
        ([[0.5]] * 2, {"lead_time": 0, "periods": 8, "warmup": 0, "discount": 1, "capacity": 3}),
        ([[0.5]] * 2, {"lead_time": 1, "periods": 5, "warmup": 2, "discount": 0.8}),
        ([[0.5]], {"lead_time": 2, "periods": 8, "warmup": 1, "discount": 0.95}),
        ([[0.5]] * 3, {"lead_time": 0, "periods": 3, "warmup": 0, "discount": 1}),
        ([[0.1, 0.9], [0.8, 0.2, 0.05]], {"lead_time": 0, "periods": 8, "warmup": 0, "discount": 0.9, "capacity": 3}),
        ([[0.9, 0.05, 0.4]], {"lead_time": 2, "periods": 11, "warmup": 1, "discount": 1}),
        ([[0.02, 0.1, 0.9]], {"lead_time": 1, "periods": 26, "warmup": 7, "discount": 0.9}),
    ],
)
def test_optimum_and_its_orders_match_exhaustive_search(probabilities, keys):
    """Each item's demand is 0 or 1, with a probability for each phase."""
    item_count = len(probabilities)
    demands = [
        make_periodic({"kind": "binomial", "trials": 1, "probability": probability} for probability in phases)
        for phases in probabilities
    ]
    table = make_table(demands, seed=keys["periods"], setup_cost=5, **keys)
    problem = jaxinv.make(table)[1]
    solution = jaxinv.train(problem, "optimal").prepared
    pmfs = [[[1 - probability, probability] for probability in phases] for phases in probabilities]
    orders = product(range(6 - item_count + (item_count == 1)), repeat=item_count)
    orders = [order for order in orders if sum(order) <= keys.get("capacity", np.inf)]
    assert solution.scored_cost == pytest.approx(reference.compute_run_cost(table, pmfs, lambda *_: orders), rel=1e-5)

    @jax.jit
    def select_order(decisions, position, period):
        state = JointState(JointObservation(None, position, np.zeros((0, item_count)), period), None, None)
        return decisions.select_order(problem, state, keys["periods"] - 1 - period)

    def list_optimal_order(period, stocks, pipeline):
        position = np.sum([stocks, *pipeline], 0, float)
        return [tuple(select_order(solution.decisions, position, period).tolist())]

    assert solution.scored_cost == pytest.approx(reference.compute_run_cost(table, pmfs, list_optimal_order), rel=1e-5)


@pytest.mark.parametrize(
    ("demands", "keys"),
    [
        (STATIONARY_DEMANDS, {"periods": 30}),
        (STATIONARY_DEMANDS, {"periods": 400, "warmup": 100, "has_item_setups": False, "setup_cost": 60}),
        (STATIONARY_DEMANDS, {"periods": 40, "capacity": 8, "discount": 0.95, "has_item_setups": False}),
        (STATIONARY_DEMANDS, {"periods": 70, "warmup": 50, "capacity": 6, "has_item_setups": False}),
        (PERIODIC_DEMANDS, {"periods": 203, "warmup": 50, "setup_cost": 60}),
        (PERIODIC_DEMANDS, {"periods": 30, "capacity": 5, "has_item_setups": False}),
    ],
)
def test_larger_grid_does_not_change_optimum(demands, keys, monkeypatch):
    problem = make_problem(demands, **keys)
    expected = jaxinv.train(problem, "optimal").prepared.scored_cost
    create_grid = solver.create_grid

    def create_larger_grid(*arguments):
        lowest, shape = create_grid(*arguments)
        return solver.PositionGrid(tuple(low - 25 for low in lowest), tuple(size + 40 for size in shape))

    monkeypatch.setattr(solver, "create_grid", create_larger_grid)
    assert jaxinv.train(problem, "optimal").prepared.scored_cost == pytest.approx(expected, rel=1e-5)


def test_grid_is_raised_until_no_order_reaches_its_top(monkeypatch):
    problem = make_problem(["poisson"] * 2)
    expected = jaxinv.train(problem, "optimal").prepared.scored_cost
    monkeypatch.setattr(solver, "_INITIAL_HEADROOM", 10)
    assert jaxinv.train(problem, "optimal").prepared.scored_cost == pytest.approx(expected, rel=1e-5)


def test_grid_is_not_raised_further_once_cost_stops_falling(monkeypatch):
    problem = make_problem(["poisson"] * 2)
    expected = jaxinv.train(problem, "optimal").prepared
    monkeypatch.setattr(solver, "_reaches_top", lambda *_: True)
    solution = jaxinv.train(problem, "optimal").prepared
    assert solution.scored_cost == pytest.approx(expected.scored_cost)
    assert (solution.decisions.shape < 1.3 * expected.decisions.shape).all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_instance(ROWS["12D LLL"]), r"a table of about 10\^\d+ states.*with 12 items"),
        (make_table(["poisson"] * 300), r"a table of about 10\^\d{3} states"),
        (make_table(["poisson", "ar_garch"]), "got ArGarch demand for item 'item 1'"),
        (make_table([make_periodic(["poisson", "gamma"])], orders="continuous"), "got Gamma demand for item 'item 0'"),
        (make_table([make_periodic_poisson([1] * count) for count in (32, 33)]), "within 1,000 periods; got 1,056"),
        (make_table(["poisson"], capacity=5), "capacity: must exceed the total mean demand"),
        (make_table(["poisson"], lead_time=60), "periods=60, lead_time=60"),
        (make_table([], item=[{"name": "a", "holding_cost": 0}]), "item 'a', holding_cost: must be above 0"),
        (make_table([], item=[{"name": "a", "shortage_cost": 0}]), "item 'a', shortage_cost: must exceed"),
    ],
)
def test_unsolvable_problem_is_rejected(table, message):
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.train(jaxinv.make(table)[1], "optimal")
