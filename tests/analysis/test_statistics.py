"""Seeded simulations of the statistics themselves. One large sweep is split into many independent experiments."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxinv.analysis import paper_protocol
from jaxinv.analysis.comparisons import compare_policies
from jaxinv.analysis.intervals import estimate_mean
from jaxinv.core import Policy, Problem
from tests.support import P1, POISSON, run_sweep

STOCHASTIC_POLICY = {
    "kind": "sarsa",
    "exploration": 0.5,
    "centres": {"demand": 2, "stock": 3, "pipeline": 1, "order": 2},
}
BASE_STOCK_GRID = {"kind": "base_stock", "level": range(12, 17)}


def split_into_experiments(runs, sample_size, problem_count=1):
    """Treat each `sample_size` replications as a problem, and each `problem_count` problems as an experiment."""
    runs = runs.assign(problem=runs["replication"] // sample_size, tuning=0)
    for _, rows in runs.groupby(runs["problem"] // problem_count):
        yield rows, rows[["problem", "policy"]].drop_duplicates().assign(rank=1)


def test_interval_coverage_of_exact_cost():
    demand = stats.poisson(5)
    exact = 30 * demand.expect(lambda quantity: np.maximum(8 - quantity, 9 * (quantity - 8)))
    costs = run_sweep(POISSON | {"lead_time": 0}, {"kind": "base_stock", "level": 8}, replications=200_000).runs["cost"]
    covered = [low <= exact <= high for _, low, high in map(estimate_mean, costs.to_numpy().reshape(-1, 50))]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.012)


@pytest.mark.slow
def test_familywise_error_rate_of_identical_policies():
    policies = [STOCHASTIC_POLICY | {"name": name, "stream": stream} for stream, name in enumerate("ab")]
    runs = run_sweep(POISSON, policies, replications=30_000).runs
    tables = [compare_policies(*experiment, 1) for experiment in split_into_experiments(runs, 50, problem_count=3)]
    assert np.mean([(table["verdict"] != "open").any() for table in tables]) <= 0.05 + 2 * (0.05 * 0.95 / 200) ** 0.5
    rows = pd.concat(tables)
    assert ((rows["low"] < 0) & (rows["high"] > 0)).mean() == pytest.approx(
        0.95, abs=3 * (0.05 * 0.95 / len(rows)) ** 0.5
    )


class GaussianBandit(Problem):
    """Each of 20 arms has a standard normal cost, so all have the same mean."""

    def start(self, key):
        return jnp.zeros(())

    def draw(self, key, periods):
        return jax.random.normal(key, (periods, 20))

    def step(self, state, arm, draw):
        return state, {"cost": draw[arm]}


class FixedArm(Policy):
    arm: int = 0

    def act(self, policy_state, observation, draw):
        return self.arm, policy_state


def test_confirm_stage_removes_selection_bias():
    settings = {"periods": 1, "replications": 4, "confirm_replications": 4, "tunings": 200, "paths": 0}
    results = run_sweep({"kind": GaussianBandit}, {"kind": FixedArm, "arm": range(20)}, **settings)
    minimum_costs = results.points.query("stage == 'tune'").groupby("tuning")["cost"].min()
    assert minimum_costs.mean() == pytest.approx(
        -1.867 / 4**0.5, abs=4 * minimum_costs.sem()
    )  # the expected minimum of 20 normals
    assert results.summary["low"].item() < 0 < results.summary["high"].item() < 0.2


def test_tunings_are_the_statistical_unit():
    results = run_sweep(
        POISSON,
        [BASE_STOCK_GRID, {"kind": "base_stock", "name": "fixed", "level": 14}],
        replications=1,
        confirm_replications=500,
        tunings=8,
    )
    means = (
        results.runs.query("stage == 'confirm'").groupby(["tuning", "policy"], observed=True)["cost"].mean().unstack()
    )
    assert results.runs.query("stage == 'confirm' and policy == 'fixed'")["replication"].tolist() == list(range(4000))
    expected = stats.ttest_rel(means["fixed"], means["base_stock"])
    (row,) = results.comparisons.itertuples()
    assert (row.units, row.p, row.low, row.high) == pytest.approx((8, expected.pvalue, *expected.confidence_interval()))
    assert results.summary["high"][0] == pytest.approx(
        stats.ttest_1samp(means["base_stock"], 0).confidence_interval().high
    )
    assert any("about methods" in sentence for sentence in results.verdict)


def test_holm_correction_and_sample_size():
    results = run_sweep(
        POISSON | {"holding_cost": [1, 1.5, 2]},
        [{"kind": "base_stock", "name": str(level), "level": level} for level in (13, 14)],
        replications=40,
    )
    table = results.comparisons.sort_values("p")
    np.testing.assert_allclose(table["p_holm"], np.minimum(1, np.maximum.accumulate(table["p"] * [3, 2, 1])))
    row = table.iloc[-1]
    assert row["verdict"] == "open"
    effect_size = abs(row["difference"]) / (row["high"] - row["difference"]) * stats.t.ppf(0.975, 39) / 40**0.5
    sample_size = row["units_needed"]
    critical_value = stats.t.isf(0.025 / 3, sample_size - 1)
    power = stats.nct.sf(critical_value, sample_size - 1, effect_size * sample_size**0.5)
    assert power == pytest.approx(0.8, abs=0.02)


def test_paper_protocol_uses_disjoint_replications():
    policies = [{"kind": "base_stock", "name": str(level), "level": level} for level in (200, 260)]
    results = run_sweep(P1, policies, periods=60, warmup=12, confirm_replications=120)
    cash = results.runs.query("stage == 'confirm'").set_index(["policy", "replication"])["cash_cost"]
    first = cash["200"][:50]
    second = cash["260"][50:100]
    intervals = results.paper_protocol.intervals
    (test,) = results.paper_protocol.tests.itertuples()
    assert intervals[["low", "high"]].iloc[1].tolist() == pytest.approx(
        stats.t.interval(0.9, 49, second.mean(), second.sem())
    )
    assert test.p == pytest.approx(
        (stats.ttest_ind if intervals["normal"].all() else stats.ranksums)(first, second).pvalue
    )


def test_paper_protocol_selects_test_by_normality():
    normal = stats.norm.ppf(np.linspace(0.01, 0.99, 50))
    samples = {"a": normal, "b": normal + 0.5, "skewed": np.exp(2 * normal)}
    runs = pd.DataFrame(
        [(name, index, values[index % 50]) for name, values in samples.items() for index in range(150)],
        columns=["policy", "replication", "cash_cost"],
    )
    pairs = pd.DataFrame({"problem": "P", "policy": ["b", "skewed"], "baseline": "a"})
    tests = paper_protocol.apply_protocol(runs.assign(problem="P", tuning=0, status="ok"), pairs).tests
    assert tests["test"].tolist() == ["t", "rank-sum"]


def test_cash_cost_rank_change_is_reported():
    policies = [
        {"kind": "reorder_point", "name": str(level), "reorder_point": 200, "order_up_to": level}
        for level in (290, 2300)
    ]
    results = run_sweep(P1, policies, periods=60, warmup=12, replications=512, report={"paper_protocol": True})
    assert results.rank_changes[["rank", "cash_rank"]].to_numpy().tolist() == [[1, 2], [2, 1]]
    assert any("ranks the policies differently on P1" in sentence for sentence in results.verdict)
