import numpy as np
import pandas as pd
import pytest

import jaxinv
from bench import contest
from jaxinv.replenishment.policy_selection import sample_items
from jaxinv.replenishment.seasons import compute_pooled_index, detect_season_length
from tests.support import REPOSITORY_ROOT, SHARED_DATA_DIRECTORY, make_history, needs_shared_data

RNG = np.random.default_rng(0)
STATIONARY_ITEMS = [f"stationary {n}" for n in range(6)]
SERIES = {name: RNG.poisson(50, 90) for name in STATIONARY_ITEMS} | {
    "growing": RNG.poisson(np.linspace(1000, 10_000, 90)),
    "frequent stockouts": RNG.poisson(50, 90) * (np.arange(90) % 3 > 0),
    "promoted": RNG.poisson(50 + 150 * (np.arange(90) % 11 == 3)),
    "with a bulk order": RNG.poisson(50, 90) + 9000 * (np.arange(90) == 70),
    "launched": [0] * 88 + [1000] * 2,
    "jumped": [*RNG.poisson(20, 88), 1000, 1000],
    "discontinued": [*RNG.poisson(50, 50), *[0] * 40],
    "stopped": RNG.poisson(50, 20),
}
ITEMS = pd.DataFrame(
    [
        {"item": "stationary 0"},
        {"item": "stationary 1", "on_hand": 30, "due_1": 40},
        {"item": "stationary 2", "on_hand": 900},
        {"item": "stationary 3", "pack_size": 12, "min_order": 200},
        {"item": "stationary 4", "lead_time": 3},
        {"item": "with a bulk order", "fill_rate": 0.9999},
        {"item": "stationary 5", "fill_rate": 0.99},
        *(
            {"item": name}
            for name in (
                "growing",
                "frequent stockouts",
                "promoted",
                "new",
                "launched",
                "jumped",
                "discontinued",
                "stopped",
            )
        ),
    ]
).fillna({"on_hand": 0})


@pytest.fixture(scope="module")
def orders():
    history = make_history(**SERIES | {"promoted": [*SERIES["promoted"], None, None]})
    history["in_stock"] = (history["item"] != "frequent stockouts") | (history["period"] % 3 > 0)
    history["promotion"] = (history["item"] == "promoted") & (history["period"] % 11 == 3)
    return jaxinv.orders(history, ITEMS, context="promotion", season=1).set_index("item")


def test_orders_raise_position_to_newsvendor_level(orders):
    """With a mean demand of 50 and a critical ratio of 0.9, the level is 113 for two periods and 218 for four."""
    assert (list(orders.index), orders.attrs["period"]) == (list(ITEMS["item"]), 90)
    unconstrained = orders.drop("stationary 3")
    assert (
        unconstrained["order"].tolist() == (unconstrained["level"] - unconstrained["position"]).clip(lower=0).tolist()
    )
    assert orders["position"][:3].tolist() == [0, 70, 900]
    assert orders["level"][[*STATIONARY_ITEMS[:3], "stationary 4", "frequent stockouts"]].tolist() == pytest.approx(
        [113] * 3 + [218, 113], rel=0.08
    )
    assert orders["long_run_fill_rate"][STATIONARY_ITEMS[:3]].between(0.96, 0.999).all()
    assert orders["order"]["stationary 3"] == 204


def test_forecast_includes_trend_and_promotion(orders):
    assert orders["forecast"][["growing", "promoted"]].tolist() == pytest.approx([20_300, 250], rel=0.08)
    assert orders["level"]["growing"] > 20_000


def test_fill_rate_target_and_new_item_prior(orders):
    """A level of 113 leaves 1% of a Poisson demand unmet."""
    assert orders["long_run_fill_rate"]["stationary 5"] == pytest.approx(0.99)
    assert orders["level"]["stationary 5"] == pytest.approx(113, rel=0.08)
    assert orders["level"]["with a bulk order"] < 300
    assert (orders["note"]["new"][:4], orders["forecast"]["new"]) == ("new:", pytest.approx(100, rel=0.1))


def test_launched_discontinued_and_truncated_items(orders):
    assert orders["level"][["launched", "jumped"]].between(2000, 4000).all()
    assert orders["order"][["discontinued", "stopped"]].tolist() == [0, 0]
    assert orders["exceptions"][orders["exceptions"] != ""].to_dict() == {
        "new": "new; large order",
        **dict.fromkeys(["launched", "jumped"], "new"),
        "with a bulk order": "target out of reach",
        **dict.fromkeys(["discontinued", "stopped"], "stopped"),
    }


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda items: items.drop(columns="on_hand"), "no column 'on_hand'"),
        (lambda items: items.assign(on_hand=None), "row 1: 'on_hand' is blank"),
        (lambda items: items.assign(on_hand=-1), "on_hand is negative"),
        (lambda items: items.assign(due_1=-3), "-3 in column 'due_1' must be at least 0"),
        (lambda items: items.assign(lead_time=1.5), "must be a non-negative integer"),
        (lambda items: items.assign(lead_time=9999), "above the limit of 400"),
        (lambda items: items.assign(fill_rate=95), "below 1, or below 100%"),
        (lambda items: items.assign(pack_sise=3), "'pack_sise' is unknown; call it 'pack_size'"),
        (lambda items: items.assign(on_order=3), "has no arrival period"),
        (lambda items: items.assign(**{"Qty on order": 3}), "has no arrival period"),
        (lambda items: items.assign(backorders=3), "'backorders' is unknown"),
        (lambda items: items[["item", "on_hand"]].assign(on_hand=[1] * 14 + [None]), "row 15: 'on_hand' is blank"),
        (lambda items: items.assign(unit_cost=20), "must exceed unit_cost"),
        (lambda items: items.assign(item="stationary 0"), "row 2: the item has a duplicate row"),
        (lambda items: items.assign(item=range(15)), "none of its items"),
    ],
)
def test_invalid_item_table_is_rejected(transform, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.orders(make_history(**SERIES), transform(ITEMS), unmet="lost")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda history: pd.concat([history, history[:1]]), "has a duplicate row"),
        (lambda history: history.assign(quantity="many"), "quantity is not a number"),
        (lambda history: history.assign(in_stock="perhaps"), "must be true or false"),
        (lambda history: history.assign(in_stock=False), "no period in stock"),
    ],
)
def test_invalid_history_is_rejected(transform, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.orders(transform(make_history(**SERIES)), ITEMS)


@pytest.mark.parametrize("season", [1, 4, 7, 12, 52])
def test_season_length_is_detected_without_dates(season):
    rng = np.random.default_rng(season)
    means = 40 * np.resize(rng.uniform(0.5, 1.5, season), 210) * np.linspace(1, 3, 210)
    assert detect_season_length(rng.poisson(means, (3, 210)).astype(float)) == season


def test_pooled_index_estimates_season_without_lookahead():
    seasonal_factors = np.array([0.5, 1, 1.5])
    demand = np.random.default_rng(0).poisson(100 * np.resize(seasonal_factors, 60), (20, 60)).astype(float)
    index = compute_pooled_index(demand, 3, 5)
    np.testing.assert_allclose(index[60:63], seasonal_factors, rtol=0.1)
    demand[:, 40:] *= 9
    assert compute_pooled_index(demand, 3, 5)[:45].tolist() == index[:45].tolist()


def test_item_sample_weights_preserve_total_size():
    sizes = np.random.default_rng(0).lognormal(0, 3, 5000)
    indices, weights = sample_items(sizes, 200)
    assert (len(set(indices)), weights[indices == sizes.argmax()].item()) == (200, 1)
    assert weights @ sizes[indices] == pytest.approx(sizes.sum())


@pytest.mark.slow
@needs_shared_data
def test_contest_files_yield_orders_for_every_item():
    history = jaxinv.read_history(
        SHARED_DATA_DIRECTORY / "vn2-sales.csv", in_stock=SHARED_DATA_DIRECTORY / "vn2-in-stock.csv"
    )
    assert (history["quantity"].sum(), (~history["in_stock"]).sum()) == (276_648, 10_517)
    orders = jaxinv.orders(history, SHARED_DATA_DIRECTORY / "vn2-stock.csv", **contest.PROBLEM_PARAMETERS)
    assert (len(orders), orders["position"][0]) == (599, 6)
    assert 0 < (orders["exceptions"] != "").mean() < 0.15
    assert orders["forecast"].sum() == pytest.approx(3 * history["quantity"].sum() / 157, rel=0.3)


@pytest.mark.slow
def test_corrected_stray_year_gives_the_expected_orders(tmp_path):
    text = (REPOSITORY_ROOT / "tests/io/files/stray-year.csv").read_text()
    (tmp_path / "sales.csv").write_text(text.replace("2025", "2024"))
    history = jaxinv.read_history(tmp_path / "sales.csv")
    items = pd.DataFrame({"item": history["item"].unique(), "on_hand": 0})
    assert jaxinv.orders(history, items, lead_time=7)["order"].tolist() == pytest.approx([40, 26], rel=0.1)
