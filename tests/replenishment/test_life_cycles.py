"""Launches, phase-outs, spikes and slow movers: what is ordered, and what is flagged."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxinv
from jaxinv.inventory.adaptive.life_cycle import LifeCycle
from jaxinv.replenishment.order_sheet import format_exceptions
from jaxinv.replenishment.seasons import compute_pooled_index
from tests.support import make_history

FILES = Path(__file__).parent / "files"
# The size of lifecycle.csv, so that all the tests share their compilations.
PERIOD_COUNT = 120
ITEM_COUNT = 61
LEAD_TIME = 3
KINDS = ("dead", "launch", "spike", "intermittent", "steady", "ended")


def draw_item(rng, kind):
    """Return an item's sales, and its true mean demand per period now."""
    mean = np.exp(rng.uniform(np.log(3), np.log(3000)))
    sales = rng.poisson(mean * rng.gamma(8, 1 / 8, PERIOD_COUNT)).astype(float)
    if kind in ("dead", "ended"):
        end = PERIOD_COUNT - rng.integers(24, 90)
        fade = np.clip((end - np.arange(PERIOD_COUNT)) / rng.integers(1, 12), 0, 1)
        sales = rng.binomial(sales.astype(int), fade) * (np.arange(PERIOD_COUNT) >= rng.integers(0, end - 14))
        return (sales if kind == "dead" else sales[:end]), 0
    if kind == "launch":
        age = rng.integers(1, 10)
        sales[:-age] = 0
        sales[-age] = max(sales[-age], 2)
        return sales, sales[-age:].mean()
    if kind == "spike":  # either just now, or one season before the periods that the order covers
        sales[rng.choice([-1, -2, -10, -11, -12])] += mean * rng.uniform(20, 200)
    if kind == "intermittent":
        probability = rng.uniform(0.08, 0.5)
        return np.ceil(sales / 3) * (rng.random(PERIOD_COUNT) < probability), probability * mean / 3
    return sales, mean


def order_catalogue(seed, **columns):
    rng = np.random.default_rng([24, seed])
    kinds = np.resize(KINDS, ITEM_COUNT)
    sales, means = zip(*(draw_item(rng, kind) for kind in kinds), strict=True)
    history = make_history(**{f"item {index}": series for index, series in enumerate(sales)})
    items = pd.DataFrame({"item": history["item"].unique(), "on_hand": 0, **columns})
    orders = jaxinv.orders(history, items, lead_time=LEAD_TIME, season=12, shortage_cost=rng.choice([4, 9, 99]))
    recent_demand = [np.pad(series, (0, PERIOD_COUNT - len(series)))[-12:].mean() for series in sales]
    interval = LEAD_TIME + 1
    return orders.assign(kind=kinds, mean=interval * np.array(means), recent=interval * np.array(recent_demand))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_catalogue_has_no_absurd_order(seed):
    orders = order_catalogue(seed)
    by_kind = dict(list(orders.groupby("kind")))
    dead = pd.concat([by_kind["dead"], by_kind["ended"]])
    assert (dead["order"] == 0).all()
    assert dead["exceptions"].eq("stopped").all()
    assert (by_kind["launch"]["order"] > 0.5 * by_kind["launch"]["mean"]).all()
    assert (by_kind["spike"]["forecast"] < 2 * by_kind["spike"]["mean"]).all()
    assert by_kind["intermittent"]["exceptions"].str.contains("stopped").sum() <= 1
    assert (by_kind["steady"]["forecast"] / by_kind["steady"]["mean"]).between(0.5, 1.6).all()
    assert orders["exceptions"][orders["order"] > 10 * orders["recent"]].str.contains("large order").all()


@pytest.mark.slow
def test_patterns_that_resemble_launches_and_stops():
    rng = np.random.default_rng(0)
    periods = np.arange(PERIOD_COUNT)
    patterns = {
        "season starts": rng.poisson(100 * (periods % 12 < 4)),
        "season is over": rng.poisson(100 * np.isin(periods % 12, [5, 6, 7, 8])),
        "sample, then launch": 1 * (periods == 110) + 200 * (periods == 119),
        "one-off": 500 * (periods == 112),
        "pipeline fill": 980 * (periods == 112) + 20 * (periods >= 112),
        "dead after an outage": rng.poisson(50 * np.isin(periods, [72, 73, 74, 93, 94, 95])),
        "blank at the end": rng.poisson(100, PERIOD_COUNT - 4),
    }
    steady = {f"item {index}": rng.poisson(30, PERIOD_COUNT) for index in range(ITEM_COUNT - len(patterns))}
    items = pd.DataFrame({"item": list(patterns), "on_hand": 0})
    orders = jaxinv.orders(make_history(**patterns | steady), items, lead_time=LEAD_TIME, season=12).set_index("item")
    forecasts = orders["forecast"][["season starts", "sample, then launch", "blank at the end"]]
    assert forecasts.tolist() == pytest.approx([400, 800, 400], rel=0.2)
    assert (orders["order"][forecasts.index] > 0.7 * forecasts).all()
    assert 80 <= orders["order"]["pipeline fill"] < 160
    assert orders["order"]["season is over"] < 40
    assert orders["order"][["one-off", "dead after an outage"]].tolist() == [0, 0]


@pytest.mark.slow
def test_status_overrides_the_history():
    statuses = pd.Series({0: "new", 4: "discontinued", 6: "active", 10: "new"}).reindex(range(ITEM_COUNT))
    orders = order_catalogue(0, status=statuses).loc[[0, 4, 6, 10]]
    assert orders["kind"].tolist() == ["dead", "steady", "dead", "steady"]
    assert (orders["order"] > 0).tolist() == [True, False, False, True]
    assert orders["note"].str.extract("(median item|discontinued|no recorded sale|first sales)")[0].tolist() == [
        "median item",
        "discontinued",
        "no recorded sale",
        "first sales",
    ]


@pytest.mark.slow
def test_phase_outs_get_no_order_and_a_launch_does():
    history = jaxinv.read_history(FILES / "lifecycle.csv")
    orders = jaxinv.orders(history, FILES / "lifecycle-items.csv", lead_time=3)
    by_item = orders.set_index("item")
    is_unsold = history.groupby("item")["quantity"].apply(lambda sales: not sales[-24:].any())
    assert (is_unsold.sum(), by_item["order"][is_unsold].max(), by_item["forecast"][is_unsold].max()) == (53, 0, 0)
    assert by_item["forecast"]["LAUNCH"] == pytest.approx(800, rel=0.2)
    assert by_item["recent_sales"]["LAUNCH"] == pytest.approx(200 / 6)
    heading, first, *_, last = format_exceptions(orders, 5)
    assert heading == "Exceptions on 59 of the 61 items (new: 1, stopped: 58, large order: 1):"
    assert first.startswith("- LAUNCH, order")
    assert "New: forecast from its first sales" in first
    assert last.startswith("- The other 54")


@jax.jit
def count_periods(sales):
    """Return the life cycles after `sales`, which has the axes [period, item]."""
    empty = jax.tree.map(lambda leaf: leaf + 0 * sales[0], LifeCycle.create_empty())
    return jax.lax.scan(lambda counts, units: (counts.add_period(units, True), None), empty, sales)[0]


def test_stop_matches_beta_binomial_probability():
    rng = np.random.default_rng(0)
    sales = 1.0 * (rng.random((100, 5000)) < rng.random(5000)) * (np.arange(100)[:, None] < rng.integers(1, 100, 5000))
    sales[0] = 1
    gaps = sales[::-1].argmax(0)
    probabilities = stats.betabinom.pmf(0, gaps, sales.sum(0) + 1, 100 - gaps - sales.sum(0) + 1)
    longest_gaps = np.array([np.diff(np.flatnonzero(column)).max(initial=1) - 1 for column in sales.T])
    life_cycles = count_periods(sales)
    np.testing.assert_allclose(life_cycles.gap_probability, probabilities, rtol=1e-4, atol=1e-12)
    expected = (probabilities < 0.002) & (gaps >= np.maximum(4, 1.5 * longest_gaps))
    np.testing.assert_array_equal(life_cycles.is_stopped(1), expected)


@pytest.mark.parametrize(("probability", "max_rate"), [(0.03, 0.02), (0.1, 0.005), (0.3, 0.005), (0.7, 0.005)])
def test_slow_mover_is_rarely_stopped(probability, max_rate):
    sales = 1.0 * (np.random.default_rng(0).random((100, 5000)) < probability)
    assert count_periods(sales).is_stopped(12).mean() < max_rate


@pytest.mark.parametrize("item_count", [1, 8])
def test_peak_is_seasonal_only_if_it_recurs_or_is_shared(item_count):
    def estimate_peak_index(items, periods):
        demand = np.random.default_rng(0).poisson(50, (item_count, 40)).astype(float)
        demand[np.ix_(items, periods)] *= 30
        return compute_pooled_index(demand, 12, 2)[41]

    assert estimate_peak_index([0], [29]) == pytest.approx(1, abs=0.25)
    assert estimate_peak_index([0], [17, 29]) > 1.5
    assert (estimate_peak_index(range(item_count), [29]) > 3) == (item_count > 1)
