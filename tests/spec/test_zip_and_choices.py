"""Keys that vary together, and sampled integers and categories."""

import numpy as np
import pytest

import jaxinv
from jaxinv.spec.spec import load_spec
from tests.engine.helpers import assert_equals_fresh_sweep, record_writes
from tests.support import BASE_STOCK, POISSON, make_spec, run_sweep

RULE = {"kind": "reorder_point", "reorder_point": [4, 6, 8], "order_up_to": [12, 15, 20]}
ZIPPED_RULE = RULE | {"zip": [["reorder_point", "order_up_to"]]}
LEARNER = {
    "kind": "residual_gradient",
    "learning_rate": {"low": 0.1, "high": 1},
    "centring": {"choices": [0, 0.5, 1]},
    "credit_back": {"low": 1, "high": 4},
    "credit": {"choices": ["Period", "arrival"]},
    "samples": 64,
}
LEVEL_RANGE = {"kind": "base_stock", "level": {"low": 5, "high": 20}}


def list_point_values(policy, tuning=0):
    grid = load_spec(make_spec(policy=policy)).policy_grids[0].grid.resample_for_tuning(tuning)
    points = grid.list_points(range(policy["samples"]))
    assert len(points) == grid.size
    return [grid.get_swept_values(point) for point in points.tolist()]


def test_zipped_points_equal_the_diagonal_of_the_full_grid():
    keys = ["reorder_point", "order_up_to"]
    zipped = run_sweep(policy=ZIPPED_RULE).points.set_index(keys)["cost"]
    assert zipped.index.tolist() == [(4, 12), (6, 15), (8, 20)]
    assert zipped.tolist() == run_sweep(policy=RULE).points.set_index(keys)["cost"][zipped.index].tolist()


def test_zip_joins_static_nested_and_spaced_keys_of_a_problem():
    demand = {"kind": "poisson", "mean": {"low": 2, "high": 6, "count": 3}}
    problem = POISSON | {"lead_time": [0, 1, 2], "demand": demand, "holding_cost": [1, 2]}
    spec = load_spec(make_spec(problem | {"zip": [["demand.mean", "lead_time"]]}))
    problems = [scenario.problem for scenario in spec.scenarios]
    assert sorted((problem.lead_time, problem.demand.mean, problem.holding_cost) for problem in problems) == [
        (lead_time, 2 + 2 * lead_time, cost) for lead_time in range(3) for cost in (1, 2)
    ]
    assert load_spec(spec.resolved).resolved == spec.resolved


def test_zipped_lists_can_grow(tmp_path):
    problem = POISSON | {"holding_cost": [1, 2], "shortage_cost": [9, 19], "zip": [["holding_cost", "shortage_cost"]]}
    jaxinv.run(make_spec(problem, ZIPPED_RULE), tmp_path)
    larger_problem = problem | {"holding_cost": [1, 1, 2], "shortage_cost": [4, 9, 19]}
    larger = make_spec(larger_problem, ZIPPED_RULE | {"reorder_point": [4, 4, 6, 8], "order_up_to": [9, 12, 15, 20]})
    with record_writes() as run_counts:
        grown = jaxinv.run(larger, tmp_path)
    assert sum(run_counts) == 64 * (3 * 4 - 2 * 3)
    assert_equals_fresh_sweep(grown, larger)
    with pytest.raises(ValueError, match=r"reorder_point, order_up_to no longer includes 4\.0, 9\.0"):
        jaxinv.run(make_spec(larger_problem, ZIPPED_RULE), tmp_path)


def test_swept_entries_can_grow(tmp_path):
    def make_sweep(count):
        values = [1, 2, {"low": 3, "high": 7, "count": count}]
        return make_spec(POISSON | {"demand": {"kind": "bootstrap", "values": values}})

    jaxinv.run(make_sweep(2), tmp_path)
    with record_writes() as run_counts:
        grown = jaxinv.run(make_sweep(3), tmp_path)
    assert sum(run_counts) == 64
    assert grown.summary["problem"].tolist() == [f"shop (values.2={value})" for value in (3, 5, 7)]
    assert_equals_fresh_sweep(grown, make_sweep(3))


@pytest.mark.parametrize("tuning", [0, 1])
def test_samples_is_the_whole_budget_and_covers_each_value_evenly(tuning):
    points = list_point_values(LEARNER, tuning)
    assert len(points) == 64
    for key, values in {"credit_back": [1, 2, 3, 4], "credit": ["arrival", "period"], "centring": [0, 0.5, 1]}.items():
        found, counts = np.unique([point[key] for point in points], return_counts=True)
        assert found.tolist() == values
        assert np.ptp(counts) <= 2


def test_lists_multiply_the_samples():
    points = list_point_values(LEARNER | {"credit": ["period", "arrival"], "discount": [0.5, 0.6, 0.7]})
    assert len({tuple(point.values()) for point in points}) == 64 * 6


def test_static_integers_follow_a_log_scale():
    points = list_point_values(LEARNER | {"credit_back": {"low": 1, "high": 3, "scale": "log"}})
    counts = np.bincount([point["credit_back"] for point in points])[1:]
    assert counts == pytest.approx(64 * np.diff(np.log([1, 2, 3, 4])) / np.log(4), abs=1.5)


def test_zipped_choices_are_sampled_together():
    points = list_point_values(LEARNER | {"centring": {"choices": [0, 1]}, "zip": [["credit", "centring"]]})
    assert {(point["credit"], point["centring"]) for point in points} == {("period", 0), ("arrival", 1)}


@pytest.mark.parametrize("backend", ["kernel", pytest.param("xla", marks=pytest.mark.slow)])
def test_swept_entries_of_a_vector_equal_listed_vectors(backend):
    nodes = [{"name": "depot"}, {"name": "store", "supplier": "depot", "demand": {"kind": "poisson", "mean": 5}}]
    problem = {"kind": "network", "node": nodes}
    swept = {"kind": "echelon_base_stock", "levels": [30, {"low": 10, "high": 20, "count": 3}]}
    listed = swept | {"levels": [[30, 10], [30, 15], [30, 20]]}
    results = run_sweep(problem, swept, backend=backend)
    assert results.points["levels.1"].tolist() == [10, 15, 20]
    assert results.points["cost"].tolist() == run_sweep(problem, listed, backend=backend).points["cost"].tolist()
    best_level = results.points["levels.1"][results.points["cost"].idxmin()]
    assert list(results.policy("network", "echelon_base_stock").levels) == [30, best_level]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (RULE | {"zip": [["reorder_point", "order_upto"]]}, "'order_upto' is not a swept key.*order_up_to"),
        (BASE_STOCK | {"zip": [["level", "other"]]}, "no key of this table has a list"),
        (ZIPPED_RULE | {"order_up_to": [12, 15]}, "reorder_point has 3, order_up_to has 2"),
        (RULE | {"zip": [["reorder_point"]]}, "at least two keys"),
        (RULE | {"zip": [["reorder_point", "order_up_to"]] * 2}, "listed more than once"),
        (RULE | {"zip": ["reorder_point", "order_up_to"]}, "zip must be a list"),
        (LEARNER | {"zip": [["learning_rate", "centring"]]}, "range of learning_rate is sampled"),
        (LEARNER | {"discount": [0.1, 0.2, 0.3], "zip": [["discount", "centring"]]}, "all or none"),
        (BASE_STOCK | {"level": {"choices": [1, 2]}}, "choices of level are sampled, which needs a policy's `samples`"),
        (BASE_STOCK | {"level": {"choices": 3}, "samples": 2}, "choices must be a list of values; got 3"),
        (BASE_STOCK | {"level": {"choices": []}, "samples": 2}, "empty list"),
        (LEARNER | {"credit": {"choices": ["period", "never"]}}, 'not "never"'),
        (LEVEL_RANGE | {"sampling": "cma_es"}, "requires `samples`"),
        (LEVEL_RANGE | {"sampling": "cma_es", "samples": 8}, "got samples=8, cma_population=8"),
        (LEVEL_RANGE | {"sampling": "cma_es", "samples": 10**7}, "at most 1,000,000"),
        (LEVEL_RANGE | {"sampling": "cma_es", "samples": 10**5, "cma_population": 4}, "at most 1,000 generations"),
        (LEVEL_RANGE | {"samples": 20, "cma_population": 4}, 'requires sampling="cma_es"'),
    ],
)
def test_invalid_grid_is_rejected(policy, message):
    with pytest.raises(ValueError, match=message):
        load_spec(make_spec(policy=policy))
