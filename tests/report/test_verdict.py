"""The verdict's sentences, and the keys of `[report]` that they depend on."""

import pandas as pd
import pytest

import jaxinv
from jaxinv.cli import terminal
from jaxinv.report.contents import build_tables
from jaxinv.spec.overrides import load_spec_with_overrides
from jaxinv.spec.spec import load_spec
from tests.support import BASE_STOCK, POISSON, make_constant_demand, make_spec, run_sweep

# With a constant demand of 5 and no lead time, each period costs `holding_cost * (level - 5)`.
CONSTANT = POISSON | {"demand": make_constant_demand(5), "lead_time": 0, "shortage_cost": 0.01}
POLICIES = [BASE_STOCK | {"name": name, "level": level} for name, level in {"A": 105, "B": 108, "C": 155}.items()]


@pytest.fixture(scope="module")
def results():
    report = {
        "compare": [["B", "A"], ["A", "C"]],
        "equivalence_margin": [0.05, 0.01],
        "full_names": {"A": "Lean stock"},
    }
    return run_sweep(CONSTANT | {"holding_cost": [1, 2]}, POLICIES, report=report)


def test_verdict_opens_with_answer(results):
    assert results.verdict[:3] == [
        "In mean cost, base stock (B) is more expensive than Lean stock on both problems, by less than 5%; "
        "Lean stock is cheaper than base stock (C) on both problems.",
        "base stock (B) vs Lean stock (A): +3.00% pooled (95% interval +3.00% to +3.00%); "
        "more expensive on both problems, by 3.00%; equivalent within 5% on both.",
        "Lean stock (A) vs base stock (C): -33.3% pooled (95% interval -33.3% to -33.3%); "
        "cheaper on both problems, by 33.3%.",
    ]


def test_report_exports_pooled_effects_and_equivalence(results):
    tables = build_tables(results)
    pd.testing.assert_frame_equal(tables["pooled"].data, results.pooled)
    assert tables["pooled"].text["Relative"].tolist() == ["+3.00%", "-33.3%"]
    assert tables["questions"].text["Equivalent within"].tolist() == ["5%", "-"] * 2


def test_verdict_without_pairs_opens_with_best_policy():
    results = run_sweep(CONSTANT | {"holding_cost": [1, 2]}, POLICIES)
    assert results.verdict[0].startswith("base stock (A) has the lowest mean cost on both problems")
    assert results.pooled.empty
    assert not results.comparisons["equivalent"].any()  # the default margin is 1%


def test_study_output_for_one_problem_fits_60_lines(capsys, monkeypatch):
    study = load_spec_with_overrides("bootstrapping", [], ["P1"], []).resolved
    policies = [
        BASE_STOCK | {"name": policy["name"], "level": [index + 5, index + 6]}
        for index, policy in enumerate(study["policy"][:-1])
    ]
    policies.append({"name": "Optimal", "kind": "optimal"})
    results = jaxinv.run(make_spec(policy=policies, tunings=2, confirm_replications=4, report=study["report"]))
    monkeypatch.setenv("COLUMNS", "80")
    for details in (False, True):
        terminal.print_results(results, details)
        output = capsys.readouterr().out
        assert ("DCB-1: level=" in output) == details
        assert details or len(output.splitlines()) <= 60


@pytest.mark.parametrize("margin", [0, 5, 5.0, -0.1, True, "5%", float("nan"), [], [0.05, 0.05], [0.05, 1.0]])
def test_load_spec_rejects_invalid_equivalence_margin(margin):
    with pytest.raises(ValueError, match=r"report\.equivalence_margin: must be a fraction above 0 and below 1"):
        load_spec(make_spec(report={"equivalence_margin": margin}))


def test_load_spec_rejects_full_name_of_unknown_policy():
    with pytest.raises(ValueError, match="there is no policy 'D'"):
        load_spec(make_spec(policy=POLICIES, report={"full_names": {"D": "Deep stock"}}))
