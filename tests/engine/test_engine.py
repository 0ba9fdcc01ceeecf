"""Tiling, common random numbers, shared compilations and reproducibility of sweeps."""

import threading

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxinv
from jaxinv.core import Policy
from jaxinv.engine import estimate, memory_limits
from jaxinv.engine.plan import Plan
from jaxinv.engine.platforms import CPU, GPU
from jaxinv.engine.tiles import JobSize, choose_tiling
from jaxinv.inventory import Inventory
from jaxinv.inventory.rules import BaseStock
from jaxinv.spec.spec import load_spec
from tests.support import P1, POISSON, assert_identical, count_compilations, make_spec, run_sweep

LEARNER = {
    "kind": "sarsa",
    "learning_rate": [0.1, 0.3, 0.7],
    "centres": {"demand": 2, "stock": 3, "pipeline": 2, "order": 3},
}


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.integers(8, 10**8),
    st.sampled_from([CPU, GPU]),
    st.integers(1, 5),
)
def test_tiles_cover_each_run_once(point_count, replication_count, footprint, platform, problem_count):
    size = JobSize(problem_count, point_count, replication_count, footprint, varying_element_count=0, phase_steps=0)
    tiling = choose_tiling(size, BaseStock(), platform)
    problem, point, replication = np.broadcast_arrays(*tiling.get_cell_indices(range(tiling.tile_count)))
    is_valid = (problem < problem_count) & (point < point_count) & (replication < replication_count)
    run_indices = ((problem * point_count + point) * replication_count + replication)[is_valid]
    np.testing.assert_array_equal(np.sort(run_indices), np.arange(size.run_count))
    assert is_valid[-1].any()


@pytest.mark.slow
def test_policies_use_common_random_numbers_and_replications_differ():
    runs = run_sweep(
        P1, [LEARNER, {"kind": "base_stock", "level": [50, 90]}], periods=200, confirm_replications=64, paths=0
    ).runs
    demands = runs.groupby(["stage", "replication"], observed=True)["demand"]
    assert (demands.nunique() == 1).all()
    assert demands.first().nunique() > 120  # of 128, and a few totals coincide


@pytest.mark.slow
def test_draws_do_not_depend_on_sweep_size_or_precision():
    def simulate_demands(**settings):
        return run_sweep(P1, paths=5, **settings).paths.query("period <= 30")["demand"].to_numpy()

    np.testing.assert_array_equal(simulate_demands(replications=5), simulate_demands(replications=200, periods=90))
    np.testing.assert_array_equal(
        simulate_demands(replications=5), simulate_demands(replications=5, precision="float64")
    )
    assert (simulate_demands(replications=5) != simulate_demands(replications=5, seed=1)).mean() > 0.5
    assert not jax.config.jax_enable_x64


def test_stream_changes_exploration_but_not_demand():
    runs = run_sweep(
        P1,
        [
            LEARNER | {"name": name, "stream": stream, "exploration": 0.3}
            for name, stream in zip("abc", (0, 0, 1), strict=True)
        ],
    ).runs
    first, same_stream, other_stream = (rows.reset_index() for _, rows in runs.groupby("policy", observed=True))
    assert first["cost"].equals(same_stream["cost"])
    assert first["demand"].equals(other_stream["demand"])
    assert (first["cost"] != other_stream["cost"]).mean() > 0.9


@pytest.mark.parametrize(
    "policy", [{"kind": "reorder_point", "reorder_point": [3, 9, 12], "order_up_to": [14, 25]}, LEARNER]
)
def test_grid_rows_equal_single_point_runs(policy):
    runs = run_sweep(POISSON, policy, replications=70, precision="float64").runs
    swept = [key for key, value in policy.items() if isinstance(value, list)]
    for values, rows in runs.groupby(swept):
        expected = run_sweep(
            POISSON, policy | dict(zip(swept, values, strict=True)), replications=70, precision="float64"
        ).runs
        assert rows["replication"].tolist() == list(range(70))
        np.testing.assert_array_equal(rows["cost"], expected["cost"])


def test_points_scenarios_stages_and_horizons_share_one_compilation():
    problems = P1 | {"holding_cost": [1, 2], "demand": {"correlation": [0, 0.5]}}
    policy = LEARNER | {"order_levels": 13, "trace_decay": [0, 0.5]}
    run_sweep(problems, replications=1)  # compiles the sample that gives the demand's moments
    initial_count = count_compilations()
    run_sweep(problems, policy, confirm_replications=100, paths=0)
    other_problems = problems | {"holding_cost": [3, 4, 5]}
    run_sweep(other_problems, policy | {"learning_rate": 0.2}, periods=100, warmup=5, seed=9, replications=3)
    assert count_compilations() - initial_count == 1


@pytest.mark.parametrize("workers", [2, 4])
def test_results_do_not_depend_on_worker_count(workers):
    sweep = make_spec(P1, LEARNER, replications=300, weights=100, paths=3)
    assert_identical(jaxinv.run(sweep, workers=workers), jaxinv.run(sweep, workers=1))


def test_results_do_not_depend_on_available_memory(monkeypatch):
    sweep = make_spec(P1, LEARNER, replications=300, weights=10)
    expected = jaxinv.run(sweep)
    resources = estimate.estimate_resources(Plan(load_spec(sweep)), 1)
    monkeypatch.setattr(memory_limits, "get_host_memory", lambda: resources.memory_bytes + resources.disk_bytes)
    assert_identical(jaxinv.run(sweep), expected)


def test_best_point_is_confirmed_on_new_replications():
    results = run_sweep(
        POISSON | {"shortage_cost": [1, 99]}, {"kind": "base_stock", "level": range(5, 25)}, confirm_replications=100
    )
    tuned, confirmed = (results.runs.query("stage == @stage") for stage in ("tune", "confirm"))
    best = tuned.groupby(["shortage_cost", "level"])["cost"].mean().unstack().idxmin(axis=1)
    assert confirmed.groupby("shortage_cost")["level"].agg(list).to_dict() == {
        cost: [level] * 100 for cost, level in best.items()
    }
    assert best[1] < best[99]
    assert results.paths.groupby("problem", observed=True)["replication"].nunique().tolist() == [64, 64]


PREPARED_VALUES = []
LOCK = threading.Lock()


class PreparedBaseStock(Policy):
    fits = Inventory
    periods_of_stock: float = 1.0

    def prepare(self, periods, key):
        with LOCK:
            PREPARED_VALUES.append(self.periods_of_stock)
        return np.array([self.periods_of_stock * self.problem.demand_mean])

    def act(self, memory, observation, draw):
        return self.prepared[0] - observation.position, memory


def test_prepare_runs_once_per_point():
    runs = run_sweep(
        policy={"kind": PreparedBaseStock, "periods_of_stock": [2, 3]}, replications=200, confirm_replications=70
    ).runs
    assert sorted(PREPARED_VALUES) == [2, 3]
    expected = run_sweep(
        policy={"kind": "base_stock", "level": [10, 15]}, replications=200, confirm_replications=70
    ).runs
    np.testing.assert_array_equal(runs["cost"], expected["cost"])


def test_swept_columns_are_prefixed_only_on_collision():
    problem = POISSON | {"demand": [{"kind": "poisson", "mean": [4, 6]}, "geometric"], "holding_cost": [1, 2]}
    policies = [{"kind": "base_stock", "level": [9, 12]}, {"kind": "base_stock", "name": "fixed", "level": 5}]
    runs = run_sweep(problem, policies, replications=1).runs
    assert list(runs)[:10] == [
        "problem", "policy", "stage", "replication", "point", "problem.demand", "holding_cost", "level",
        "status", "cost",
    ]  # fmt: skip
    assert runs["problem"].nunique() == 6
    assert set(runs.query("policy == 'fixed'")["level"]) == {5}


@pytest.mark.parametrize(
    ("problem", "policy"),
    [
        (POISSON | {"lead_time": 3}, {"kind": "base_stock", "level": range(37)}),
        (P1, LEARNER),
        (POISSON | {"holding_cost": range(1, 20)}, {"kind": "base_stock", "level": [9, 12, 15]}),
        (POISSON | {"demand": {"kind": "poisson", "mean": np.linspace(3, 6, 19)}}, {"kind": "base_stock", "level": 12}),
    ],
)
def test_results_do_not_depend_on_lane_grouping(problem, policy, monkeypatch):
    sweep = make_spec(problem, policy, replications=70, confirm_replications=9, paths=0, periods=71, warmup=5)
    expected = jaxinv.run(sweep)
    compilation_count = count_compilations()
    monkeypatch.setattr("jaxinv.engine.tiles._MAX_SMALL_PHASE_STEPS", 0)
    grouped = jaxinv.run(sweep)
    assert_identical(grouped, expected)
    assert grouped.over_time.equals(expected.over_time)
    assert count_compilations() > compilation_count
