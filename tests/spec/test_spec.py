import numpy as np
import pytest

import jaxinv
from jaxinv.spec import spec_file
from jaxinv.spec.spec import load_spec
from tests.support import BASE_STOCK, P1, POISSON, count_compilations, make_spec

SPEC_TEXT = """
seed = 3
periods = 20

[[problem]]
name = "café"
kind = "inventory"
holding_cost = 2
demand = { kind = "poisson", mean = 4 }

[[policy]]
kind = "base_stock"
level = [8, 9]
"""


@pytest.mark.parametrize(
    ("table", "fragments"),
    [
        (make_spec(replicatons=5), ["'replicatons'", "did you mean 'replications'"]),
        (make_spec(POISSON | {"holding_cots": 1}), ["problem 'shop'", "did you mean 'holding_cost'"]),
        (make_spec(POISSON | {"demand": {"kind": "poisson", "man": 1}}), ["demand", "did you mean 'mean'"]),
        (make_spec(POISSON | {"demand": {"kind": "poison"}}), ["did you mean 'poisson'"]),
        (make_spec(POISSON | {"demand": 5}), ["demand", "must be a table"]),
        (make_spec(policy=BASE_STOCK | {"seed": 1}), ["'seed'", "above the first"]),
        (make_spec(policy={"level": 3}), ["policy 1", "`kind` is missing", "sarsa"]),
        (make_spec(POISSON | {"lead_time": 1.5}), ["lead_time must be an integer", "1.5"]),
        (make_spec(POISSON | {"lead_time": True}), ["lead_time", "true"]),
        (make_spec(POISSON | {"holding_cost": "1,5"}), ["holding_cost must be a number", '"1,5"']),
        (make_spec(POISSON | {"holding_cost": float("nan")}), ["holding_cost must be a finite number"]),
        (make_spec(POISSON | {"setup_cost": [1, -2]}), ["setup_cost must be greater than or equal to 0, not -2"]),
        (make_spec(POISSON | {"setup_cost": []}), ["setup_cost is an empty list"]),
        (make_spec(POISSON | {"setup_cost": [1, 1]}), ["2 problems are named"]),
        (make_spec(POISSON | {"unmet": "gone"}), ["'backlog' or 'lost'"]),
        (make_spec(P1 | {"demand": {"shock_weight": [0.1, 0.3]}}), ["shock_weight=0.3", "must be below 1"]),
        (make_spec(P1 | {"demand": {"correlation": 1}}), ["correlation must be less than 1"]),
        (make_spec(P1 | {"unmet": "lost", "shortage_cost": 100}), ["shortage_cost", "must exceed unit_cost"]),
        (make_spec(P1 | {"unmet": "lost", "initial_stock": -1}), ["initial_stock", "at least 0"]),
        (make_spec(warmup=30), ["warmup=30, periods=30"]),
        (make_spec(POISSON | {"periods": 5}, warmup=12), ["warmup=12, periods=5"]),
        (make_spec(seed=2**32), ["seed must be less than or equal to 4294967295"]),
        (make_spec(seed=[1, 2]), ["seed takes one value"]),
        (make_spec(policy=[]), ["no [[policy]]"]),
        (make_spec(policy=[BASE_STOCK, BASE_STOCK]), ["2 policies are named 'base_stock'"]),
        (make_spec(policy=BASE_STOCK | {"problems": ["shp"]}), ["did you mean 'shop'"]),
        (
            make_spec({"kind": "tests.core.test_core:PeriodCounter"}),
            ["base_stock does not fit problem 'PeriodCounter'"],
        ),
        (make_spec(policy={"kind": "look_ahead", "forecast": "unclipped"}), ["forecast", "needs ar_garch"]),
        (
            make_spec(policy={"kind": "sarsa", "approximator": "mlp", "trace": "replacing"}),
            ["trace", 'use "accumulating"'],
        ),
        (make_spec(policy={"kind": "sarsa", "stock_range": [5, -5]}), ["stock_range", "low below high"]),
        (
            make_spec(
                policy={
                    "kind": "sarsa",
                    "decision": "order",
                    "centres": dict.fromkeys(("demand", "stock", "order"), 128),
                }
            ),
            ["10,485,760 weights"],
        ),
        (
            make_spec(
                policy={"kind": "rollout", "futures": 10**5, "order_levels": 10**4},
                precision="float64",
                problem=POISSON | {"lead_time": 400},
            ),
            ["GB"],
        ),
        (make_spec(paths=10**6, replications=10**6), ["paths", "the limit is 20,000,000"]),
        (make_spec(extends="bootstraping"), ["did you mean 'bootstrapping'"]),
    ],
)
def test_invalid_spec_is_rejected_before_compilation(table, fragments, tmp_path):
    initial_count = count_compilations()
    with pytest.raises(ValueError) as error:
        jaxinv.run(table, tmp_path / "out")
    assert all(fragment in str(error.value) for fragment in fragments), error.value
    assert count_compilations() == initial_count
    assert not (tmp_path / "out").exists()


def test_list_deeper_than_parameter_type_is_an_axis():
    def count_points(**keys):
        return load_spec(make_spec(policy={"kind": "sarsa", **keys})).policy_grids[0].grid.size

    assert count_points(stock_range=[0, 9]) == count_points(approximator={"kind": "mlp", "hidden": [4, 4]}) == 1
    assert (
        count_points(stock_range=[[0, 9], [0, 20]])
        == count_points(approximator={"kind": "mlp", "hidden": [[4], [4, 4]]})
        == 2
    )
    assert count_points(centres={"order": [3, 5]}, learning_rate=np.array([0.1, 0.2, 0.3])) == 6


def test_extends_inherits_settings_and_problems_only(tmp_path):
    (tmp_path / "base.toml").write_text(SPEC_TEXT, encoding="utf-8")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/child.toml").write_text(
        'extends = "../base.toml"\nperiods = 40\n[[problem]]\nname = "café"\ndemand.mean = 7\n'
        '[[problem]]\nkind = "inventory"\n[[policy]]\nkind = "rollout"',
        encoding="utf-8",
    )
    child = load_spec(tmp_path / "more/child.toml")
    first = child.scenarios[0]
    assert (child.settings.seed, first.periods, first.problem.holding_cost, first.problem.demand.mean) == (3, 40, 2, 7)
    assert [entry.name for entry in child.scenarios + child.policy_grids] == ["café", "inventory", "rollout"]


def test_names_that_resemble_plugins_are_not_resolved_as_paths():
    nodes = [{"name": "a.py:A"}, {"name": "store", "supplier": "a.py:A", "demand": "poisson"}]
    problem = {"name": "b.py:B", "kind": "network", "node": nodes}
    resolved = load_spec(make_spec(problem, {"kind": "local_base_stock", "problems": ["b.py:B"]})).resolved
    assert resolved["problem"][0]["node"][1]["supplier"] == "a.py:A"
    assert resolved["policy"][0]["problems"] == ["b.py:B"]


def test_extends_cycle_is_rejected(tmp_path):
    (tmp_path / "loop.toml").write_text('extends = "loop.toml"')
    with pytest.raises(ValueError, match="extends itself"):
        load_spec(tmp_path / "loop.toml")


@pytest.mark.parametrize(
    "content",
    [
        SPEC_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        SPEC_TEXT.replace('"inventory"', '"Inventory"').replace("poisson", "Poisson").encode(),
        SPEC_TEXT.replace("[[policy]]", "[policy]").encode(),
    ],
)
def test_equivalent_spec_files_resolve_equally(content, tmp_path):
    (tmp_path / "clean.toml").write_bytes(SPEC_TEXT.encode())
    (tmp_path / "variant.toml").write_bytes(content)
    assert load_spec(tmp_path / "variant.toml").resolved == load_spec(tmp_path / "clean.toml").resolved


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SPEC_TEXT.encode("utf-16"), "not UTF-8"),
        (SPEC_TEXT.encode("cp1252"), "not UTF-8"),
        (SPEC_TEXT.replace("= 2\n", "= 2,5\n").encode(), "line 8"),
    ],
)
def test_unreadable_spec_error_names_the_cause(content, message, tmp_path):
    (tmp_path / "variant.toml").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_spec(tmp_path / "variant.toml")


@pytest.mark.parametrize("name", spec_file.list_studies())
def test_resolution_is_idempotent(name):
    resolved = load_spec(name).resolved
    assert load_spec(resolved).resolved == resolved


def test_bootstrapping_study_matches_paper():
    study = load_spec("bootstrapping")
    assert [(scenario.periods, scenario.warmup) for scenario in study.scenarios] == [(60, 12)] * 13
    last = study.scenarios[-1].problem
    assert (last.setup_cost, last.shortage_cost, last.holding_cost, last.demand.correlation) == (0, 50, 25, 0.8)
    sizes = {policy_grid.name: policy_grid.grid.size for policy_grid in study.policy_grids}
    assert {"H12", "S", "SL", "RG", "DCB", "Rollout", "(s,S)"} <= sizes.keys()
    assert {sizes[name + suffix] for name in ("S", "SL", "RG", "DCB") for suffix in ("", "-1")} == {32}  # equal budgets
    assert (study.settings.tunings, study.resolved["report"]["equivalence_margin"]) == (20, [0.05, 0.01])
    assert [table["horizon"] for table in study.resolved["policy"] if "horizon" in table] == [12, 12]
