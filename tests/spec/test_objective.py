"""Tuning, ranking and significance tests follow the spec's objective."""

import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.spec.overrides import load_spec_with_overrides
from tests.support import BASE_STOCK, POISSON, make_spec, run_sweep

ZERO_LEAD_TIME = POISSON | {"lead_time": 0, "shortage_cost": 1}
LEVEL_GRID = BASE_STOCK | {"level": range(3, 14)}


def compute_fill_rate(level):
    return 1 - stats.poisson(5).expect(lambda demand: np.maximum(demand - level, 0)) / 5


@pytest.mark.parametrize("halving", [1, 2])
def test_fill_rate_constraint_selects_lowest_feasible_level(halving):
    objective = {"minimise": "cost", "at_least": {"fill_rate": 0.96}}
    results = run_sweep(
        ZERO_LEAD_TIME, LEVEL_GRID, objective=objective, replications=400, confirm_replications=500, halving=halving
    )
    assert compute_fill_rate(7) < 0.96 < compute_fill_rate(8)
    assert results.summary[["best_point", "bounds"]].to_numpy().tolist() == [["level=8", "held"]]
    assert run_sweep(ZERO_LEAD_TIME, LEVEL_GRID, replications=400).summary["best_point"].item() == "level=5"


def test_infeasible_policy_ranks_last():
    policies = [BASE_STOCK | {"name": str(level), "level": level} for level in (5, 7, 9)]
    results = run_sweep(
        ZERO_LEAD_TIME,
        policies,
        objective={"at_least": {"fill_rate": float(compute_fill_rate(7))}},
        confirm_replications=500,
    )
    assert results.summary["bounds"].tolist() == ["broken", "open", "held"]
    assert results.summary["rank"].tolist() == [3, 1, 2]
    assert results.comparisons["verdict"].tolist() == ["out of bounds", "out of bounds", "dearer"]
    assert results.gaps["gap"].isna().tolist() == [True, False, False]
    assert any(sentence.startswith("5 violates fill_rate at least") for sentence in results.verdict)


def test_maximised_ratio_is_tested_as_ratio_of_totals():
    policies = [LEVEL_GRID, BASE_STOCK | {"name": "low", "level": 4}]
    objective = {"maximise": "fill_rate", "at_most": {"stock_held": 80}}
    results = run_sweep(ZERO_LEAD_TIME, policies, objective=objective, confirm_replications=2000)
    assert results.summary["best_point"][0] == "level=7"  # mean stock per period is 2.26, and 3.12 at level 8
    assert results.summary["objective"].tolist() == pytest.approx(results.summary["fill_rate"].tolist())
    (row,) = results.comparisons.itertuples()
    assert (row.verdict, row.low < compute_fill_rate(4) - compute_fill_rate(7) < row.high) == ("worse", True)
    assert results.gaps["gap"][1] == pytest.approx(1 - compute_fill_rate(4) / compute_fill_rate(7), abs=0.005)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({"minimise": "fillrate"}, "did you mean 'fill_rate'"),
        ({"minimise": "cost", "maximise": "fill_rate"}, "only one metric"),
        ({"at_least": {"fill_rate": "high"}}, "objective.at_least.fill_rate"),
        ("cost", "must be a table"),
    ],
)
def test_invalid_objective_is_rejected(objective, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(objective=objective)


def test_directory_is_reusable_after_unknown_metric(tmp_path):
    with pytest.raises(ValueError, match=r"no (figure|metric)"):
        jaxinv.run(make_spec(objective={"maximise": "fillrate"}), tmp_path)
    assert jaxinv.run(make_spec(objective={"maximise": "fill_rate"}), tmp_path).complete


def test_policy_prior_is_tuned_and_counts_are_stored_as_weights():
    chain = {"kind": "chain", "prior_strength": 7}
    settings = {"replications": 4, "periods": 40, "weights": 1}
    with_policy_prior = run_sweep(chain, {"kind": "exploit", "prior_strength": [0.25, 2]}, **settings)
    with_problem_prior = run_sweep(chain | {"prior_strength": [0.25, 2]}, {"kind": "exploit"}, **settings)
    assert with_policy_prior.runs["cost"].tolist() == with_problem_prior.runs["cost"].tolist()
    assert [counts.sum() for counts in with_policy_prior.weights["weights"]] == [0.25 * 50 + 39, 2 * 50 + 39]
    prior = (np.arange(50.0) + 1).reshape(5, 2, 5).tolist()
    with_policy_prior = run_sweep(chain, {"kind": "exploit", "prior": prior}, **settings)
    with_problem_prior = run_sweep({"kind": "chain", "prior": prior}, {"kind": "exploit"}, **settings)
    np.testing.assert_array_equal(with_policy_prior.weights["weights"][0], with_problem_prior.weights["weights"][0])


def test_overrides_set_keys_and_filter_problems_and_policies():
    settings = ["tunings=2", "policy.S.centres.order=[3,5]", "problem.P2.demand.correlation=0.1", "precision=float64"]
    filtered = load_spec_with_overrides("bootstrapping", settings, ["P2"], ["S", "Optimal"])
    assert (filtered.settings.tunings, filtered.settings.precision) == (2, "float64")
    assert [scenario.problem.demand.correlation for scenario in filtered.scenarios] == [0.1]
    assert [(entry.name, entry.grid.size) for entry in filtered.policy_grids] == [("S", 64), ("Optimal", 1)]
    resolved = load_spec_with_overrides("chain", ["objective.minimise=cost"], [], []).resolved
    assert resolved["objective"] == {"minimise": "cost"}
    name = "Poisson (lead_time=2, shortage_cost=9)"
    (policy_grid,) = load_spec_with_overrides("lost-sales", [], [name], ["Neural"]).policy_grids
    assert [scenario.name for scenario in policy_grid.scenarios] == [name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((["seed"], [], []), "KEY=VALUE"),
        ((["sead=1"], [], []), "did you mean 'seed'"),
        ((["policy.KG.tolerance=[1,"], [], []), "not a TOML value"),
        ((["policy.Kg.tolerance=1"], [], []), "Kg"),
        (([], ["chian"], []), "did you mean 'chain'"),
        (([], [], ["kg"]), "did you mean 'KG'"),
    ],
)
def test_invalid_override_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        load_spec_with_overrides("chain", *options)
