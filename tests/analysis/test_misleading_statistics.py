"""Cases in which an unweighted mean or an uncorrected t-test would give a wrong metric or verdict."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxinv.analysis.comparisons import compare_policies
from jaxinv.analysis.rare_events import compute_rare_event_bound
from tests.support import BASE_STOCK, POISSON, run_sweep


def test_unobserved_shortages_prevent_significance():
    problem = POISSON | {"lead_time": 0, "shortage_cost": 1e6}
    policies = [BASE_STOCK | {"level": 18}, {"kind": "optimal"}, BASE_STOCK | {"name": "often short", "level": 9}]
    results = run_sweep(problem, policies, periods=60, replications=1000)
    rare, frequent = results.compare(("base_stock", "optimal"), ("often short", "optimal")).itertuples()
    assert (rare.difference, rare.verdict, rare.note) == (-60, "open", "too few runs met the costly event")
    assert rare.high > 0
    assert frequent.verdict == "dearer"
    assert any("too few runs contain the costly rare event" in sentence for sentence in results.verdict)


@pytest.mark.parametrize("event_cost", [10, 1e2, 1e3, 1e4, 2e4, 5e4, 1e5, 1e6])
@pytest.mark.parametrize("run_count", [50, 1000])
@pytest.mark.slow
def test_false_positive_rate_with_rare_events(event_cost, run_count):
    """One more unit costs 1 in each of 60 periods, and saves `event_cost` with probability `1 / event_cost`."""
    rng = np.random.default_rng([run_count, int(event_cost)])
    trial_count = 400
    shortage = event_cost * rng.binomial(60, 1 / event_cost, trial_count * run_count)
    identifiers = {
        "problem": np.arange(trial_count).repeat(run_count),
        "replication": np.tile(np.arange(run_count), trial_count),
        "tuning": 0,
    }
    metrics_by_policy = {"low": {"cost": shortage, "shortage": shortage}, "high": {"cost": 60.0, "shortage": 0.0}}
    runs = pd.concat(
        pd.DataFrame(identifiers | metrics | {"policy": policy}) for policy, metrics in metrics_by_policy.items()
    )
    summary = runs[["problem", "policy"]].drop_duplicates().assign(rank=1)
    rare_event_costs = dict.fromkeys(range(trial_count), ("shortage", event_cost))
    p_values = compare_policies(runs, summary, 1, rare_event_costs=rare_event_costs)["p"]
    assert (p_values < 0.05).sum() <= stats.binom.ppf(1 - 0.05 / 16, trial_count, 0.05)  # Bonferroni over 16 cases


def test_event_cost_scales_with_lumpy_demand():
    """The exact costs of the two levels are 8,630.2 and 8,630.0 per period."""
    demand = {"kind": "negative_binomial", "mean": 1, "deviation": 30}
    policies = [BASE_STOCK | {"name": str(level), "level": level} for level in (3200, 8625)]
    problem = POISSON | {"lead_time": 0, "shortage_cost": 1e6, "demand": demand}
    assert run_sweep(problem, policies, periods=60, replications=1000).comparisons["verdict"].item() == "open"


def test_noise_does_not_count_as_rare_event():
    noise = np.random.default_rng(0).normal(-2, 10, 1000)
    assert compute_rare_event_bound(2, noise, event_cost=1e6).p_value > 0.5
    assert compute_rare_event_bound(2, noise, event_cost=10).p_value < 1e-6


@pytest.mark.parametrize("tunings", [1, 3])
def test_fill_rate_is_weighted_by_demand(tunings):
    problem = POISSON | {"lead_time": 0, "demand": {"kind": "negative_binomial", "mean": 2, "deviation": 10}}
    results = run_sweep(problem, BASE_STOCK, replications=500, tunings=tunings)
    runs = results.runs
    expected = (runs["fill_rate"] * runs["demand"]).sum() / runs["demand"].sum()
    assert runs["fill_rate"].mean() > expected + 0.05
    assert results.summary["fill_rate"].item() == pytest.approx(expected)
    assert np.average(results.points["fill_rate"], weights=results.points["demand"]) == pytest.approx(expected)


def test_given_describes_best_point(tmp_path):
    (tmp_path / "oracle.py").write_text(
        "from jaxinv.core import Policy\nclass Oracle(Policy):\n    latent: bool = False\n"
        "    given = property(lambda self: 'state' if self.latent else 'observations')\n"
        "    def act(self, policy_state, observation, key):\n        return 5 * self.latent, policy_state\n"
    )
    problem = POISSON | {"shortage_cost": [0, 100]}
    results = run_sweep(problem, {"kind": f"{tmp_path}/oracle.py:Oracle", "latent": [False, True]})
    assert results.summary["given"].tolist() == ["observations", "state"]


def test_verdict_counts_only_evaluated_problems():
    problems = [POISSON | {"name": name} for name in "abcdefg"]
    assert (
        run_sweep(problems, BASE_STOCK | {"problems": ["a"]}).verdict[0].startswith("On a, base_stock has a mean cost")
    )
    assert "on all 5 problems" in run_sweep(problems, BASE_STOCK | {"problems": list("abcde")}).verdict[0]
