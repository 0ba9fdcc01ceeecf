"""`neural` on every row of the published tables. `make reproduce` runs these, and CI does not."""

import pytest

from tests.inventory.problems.test_policies import compute_gaps
from tests.reference import benchmark_instances, published
from tests.support import run_sweep

ROWS = [
    *((benchmark_instances.make_dual_sourcing, row) for row in published.DUAL_SOURCING),
    *((benchmark_instances.make_alvo_serial, row) for row in published.SERIAL),
    *((benchmark_instances.make_shang_song, row) for row in published.SHANG_SONG),
    *((benchmark_instances.make_de_moor, row) for row in published.DE_MOOR),
]


@pytest.mark.parametrize(
    ("build_instance", "row"), ROWS, ids=[f"{build_instance.__name__}{row}" for build_instance, row in ROWS]
)
def test_neural_is_within_half_percent_of_optimum(build_instance, row, record_property):
    gap = compute_gaps(build_instance(*row), ["neural"], replications=1024)["neural"]
    record_property("gap", gap)
    assert -0.002 < gap < 0.005


@pytest.mark.parametrize("row", published.TRANSSHIPMENT)
def test_neural_is_within_half_percent_of_lower_bound(row, record_property):
    (cost,) = run_sweep(
        benchmark_instances.make_transshipment(*row), {"kind": "neural"}, replications=8192, seeds=1
    ).summary["cost_per_period"]
    gap = cost / row[0] / published.TRANSSHIPMENT[row] - 1
    record_property("gap", gap)
    assert -0.003 < gap < 0.005


@pytest.mark.parametrize("store_count", published.WAREHOUSE)
def test_neural_beats_published_warehouse_cost(store_count, record_property):
    (cost,) = run_sweep(
        benchmark_instances.make_warehouse(store_count), {"kind": "neural"}, replications=1024, seeds=1
    ).summary["cost_per_period"]
    gap = cost / store_count / published.WAREHOUSE[store_count] - 1
    record_property("gap", gap)
    assert -0.06 < gap < 0
