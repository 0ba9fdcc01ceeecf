"""Which histories the status `new` discards."""

import numpy as np
import pandas as pd
import pytest

import jaxinv
from tests.replenishment.test_life_cycles import ITEM_COUNT, LEAD_TIME, PERIOD_COUNT
from tests.support import make_history


@pytest.mark.slow
def test_new_item_keeps_its_history_in_the_off_season():
    rng = np.random.default_rng(0)
    is_in_season = np.isin(np.arange(PERIOD_COUNT) % 12, [5, 6, 7, 8])
    seasonal_sales = rng.poisson(100 * is_in_season)
    patterns = {"seasonal": seasonal_sales, "unsold": np.zeros(PERIOD_COUNT), "baseline": seasonal_sales}
    steady = {f"item {index}": rng.poisson(30, PERIOD_COUNT) for index in range(ITEM_COUNT - len(patterns))}
    items = pd.DataFrame({"item": list(patterns), "on_hand": 0, "status": ["new", "new", "active"]})
    orders = jaxinv.orders(make_history(**patterns | steady), items, lead_time=LEAD_TIME, season=12).set_index("item")
    forecasts = orders["forecast"]
    assert forecasts["seasonal"] == forecasts["baseline"] < 1
    assert forecasts["unsold"] == pytest.approx(30 * (LEAD_TIME + 1), rel=0.2)
    assert orders["note"][list(patterns)].str.contains("median item").tolist() == [False, True, False]
