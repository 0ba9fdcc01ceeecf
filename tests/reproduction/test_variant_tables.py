"""Random lead times, cycles and forecasts, against their published costs. `make reproduce` runs these."""

import pytest

from tests.inventory.single_item.test_variant_dynamics import assert_base_stock_cost_matches
from tests.reference import variants as reference
from tests.support import run_sweep


@pytest.mark.parametrize("row", reference.BASE_STOCK_COSTS)
def test_base_stock_cost_matches_published(row):
    assert_base_stock_cost_matches(*row)


@pytest.mark.parametrize("arguments", [arguments for arguments, _ in reference.FORECAST_OPTIMA], ids=str)
def test_neural_is_within_half_percent_of_forecast_optimum(arguments, record_property):
    policies = [{"kind": "optimal"}, {"kind": "neural"}]
    results = run_sweep(reference.make_forecast_problem(*arguments), policies, replications=4096, seeds=1)
    costs = results.summary.set_index("policy")["cost"]
    gap = costs["neural"] / costs["optimal"] - 1
    record_property("gap", gap)
    assert -0.002 < gap < 0.005
