"""Open orders count only where they arrive in time, and the expected fill rate includes the gap before them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxinv
from jaxinv.inventory.adaptive.rule import TargetLevels
from jaxinv.replenishment.open_orders import OpenOrders
from tests.support import make_history

FILES = Path(__file__).parents[1] / "io" / "files"


def make_open_orders(**columns):
    return OpenOrders.from_item_table(pd.DataFrame([columns]))


def test_order_due_with_the_new_one_is_timely():
    open_orders = make_open_orders(lead_time=2, due_1=1, due_3=10, due_4=100)
    assert (open_orders.timely_quantity.item(), open_orders.late_quantity.item()) == (11, 100)
    assert open_orders.add_order(np.array([5])).tolist() == [[1, 0, 15, 100]]


@pytest.mark.parametrize(
    ("due", "expected_level"),
    [({}, 130), ({"due_3": 500}, 30), ({"due_6": 500}, 60), ({"due_6": 20}, 110), ({"due_40": 500}, 130)],
)
def test_lot_only_bridges_the_time_to_a_late_order(due, expected_level):
    """Demand is 10 a period, the lead time is 1, and a lot raises the level from 30 to 130."""
    targets = TargetLevels(*np.array([[30.0], [130], [np.inf], [20], [4]]))
    assert make_open_orders(lead_time=1, **due).compute_bridging_level(targets).item() == expected_level


@pytest.mark.parametrize(("stock", "has_gap"), [(29, True), (30, False)])
def test_supply_gap_compares_stock_with_demand_before_the_arrival(stock, has_gap):
    open_orders = make_open_orders(lead_time=5, due_4=100)
    assert open_orders.find_supply_gaps(np.array([stock]), np.array([10])).item() == has_gap


@pytest.mark.slow
def test_order_due_in_week_twenty_is_not_stock():
    soap = jaxinv.orders(jaxinv.read_history(FILES / "steady.csv"), FILES / "late-due-items.csv").iloc[0]
    assert soap["order"] == pytest.approx(229, rel=0.05)
    assert (soap["position"], soap["late_orders"], soap["exceptions"]) == (0, 500, "late supply")
    assert soap["expected_fill_rate"] == pytest.approx(0.5, abs=0.02)  # nothing in the first of two weeks


@pytest.mark.slow
@pytest.mark.parametrize("unmet", ["backlog", "lost"])
def test_expected_fill_rate_matches_simulation(unmet):
    rng = np.random.default_rng(0)
    means = np.geomspace(1, 300, 24)
    history = make_history(**{f"item {index}": rng.poisson(mean, 120) for index, mean in enumerate(means)})
    supply = np.round(means * rng.choice([0, 0.6, 1.2, 2.5], (4, 24)))
    columns = dict(zip(["on_hand", "due_1", "due_2", "due_3"], supply, strict=True))
    items = pd.DataFrame({"item": history["item"].unique(), "fill_rate": 0.95, **columns})
    orders = jaxinv.orders(history, items, lead_time=3, unmet=unmet, season=1)

    stock = supply[0]
    served = 0
    for arrival in [*supply[1:], orders["order"].to_numpy()]:
        demand = stats.poisson.rvs(means, size=(20_000, 24), random_state=rng)
        served += np.clip(stock + arrival, 0, demand).mean(0)
        stock = np.maximum(stock + arrival - demand, -np.inf if unmet == "backlog" else 0)
    errors = abs(orders["expected_fill_rate"] - served / (4 * means))
    assert errors.mean() < 0.03
    assert errors[means > 3].max() < 0.07  # below that, the forecast's own error dominates
