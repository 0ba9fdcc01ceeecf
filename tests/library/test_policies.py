"""Policies as objects: decision tables, saving, loading, and evaluation on other problems."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.learning.td_learning.updates import Sarsa
from tests.library.plugins import Climber
from tests.reference.published import ZHENG_FEDERGRUEN
from tests.support import BASE_STOCK, P1, POISSON, make_spec, run_sweep

KEY = jax.random.key(0)
SETUP_COST_PROBLEM = POISSON | {"lead_time": 0, "setup_cost": 64, "demand": {"kind": "poisson", "mean": 10}}
LOST_SALES = POISSON | {"unmet": "lost", "lead_time": 2}


def test_optimal_decisions_match_zheng_federgruen_and_plot():
    _, problem = jaxinv.make(SETUP_COST_PROBLEM)
    reorder_point, order_up_to, _ = ZHENG_FEDERGRUEN[10]
    policy = jaxinv.train(problem, {"kind": "optimal", "criterion": "average"})
    table = jaxinv.decisions(problem, policy, stock=range(-5, 50))
    expected = [order_up_to - stock if stock <= reorder_point else 0 for stock in range(-5, 50)]
    assert table["order"].tolist() == expected
    assert jaxinv.decide(problem, policy, stock=reorder_point) == order_up_to - reorder_point
    lines = jaxinv.plot_decisions(problem, {"best": policy}).axes[0].lines
    assert {line.get_ydata()[list(line.get_xdata()).index(0)] for line in lines} == {order_up_to}


def test_decisions_accept_pipeline_period_and_out_of_range_stock():
    _, problem = jaxinv.make(LOST_SALES)
    policy = jaxinv.train(problem, "optimal")
    orders = jaxinv.decisions(problem, policy, stock=[0, 500], pipeline=[(0, 0), (9, 9)])["order"].tolist()
    assert orders[0] > orders[1] > orders[2] == orders[3] == 0
    assert jaxinv.decide(problem, policy, period=57) > jaxinv.decide(problem, policy, period=58) == 0
    with pytest.raises(ValueError, match="must list 2 orders"):
        jaxinv.decide(problem, policy, pipeline=(1,))


def test_policy_uses_horizon_of_simulated_run():
    _, problem = jaxinv.make(LOST_SALES)
    orders = jaxinv.simulate(problem, jaxinv.train(problem, "optimal"), KEY, 128, record="order").path["order"]
    assert orders[60:120].mean() > 4
    assert orders[-2:].tolist() == [0, 0]


def test_replace_resets_prepared_policy():
    _, problem = jaxinv.make(POISSON)
    assert jaxinv.decide(problem, jaxinv.train(problem, "base_stock").replace(level=30)) == 30
    with pytest.raises(ValueError, match="also after a parameter is replaced"):
        jaxinv.decide(problem, jaxinv.train(problem, "optimal").replace(criterion="average"))


def test_learner_subclass_receives_unbatched_inputs():
    assert run_sweep(P1, {"kind": CappedSarsa}, replications=3, paths=3).paths["order"].max() == 7


class CappedSarsa(Sarsa):
    def act(self, memory, observation, draw):
        order, memory = super().act(memory, observation, draw)
        assert order.shape == ()
        return jax.lax.cond(order > 7, lambda: 7.0, lambda: order), memory


def test_sweep_evaluates_policy_from_another_problem(tmp_path):
    problems = [
        LOST_SALES | {"name": "cheap", "shortage_cost": 2},
        LOST_SALES | {"name": "expensive", "shortage_cost": 50},
    ]
    jaxinv.train(jaxinv.make(problems[0])[1], "optimal", periods=30).save(tmp_path / "cheap.npz")
    saved = {"kind": "saved", "file": tmp_path / "cheap.npz"}
    sweep = make_spec(
        problems, [{"kind": "optimal", "name": "transferred", "trained_on": "cheap"}, saved, {"kind": "optimal"}]
    )
    summary = jaxinv.run(sweep, tmp_path / "out").summary
    gaps = summary.pivot(index="problem", columns="policy", values="gap")
    assert gaps["transferred"]["cheap"] == 0 < 0.3 < gaps["transferred"]["expensive"] == gaps["saved"]["expensive"]
    assert set(summary["given"]) == {"state"}

    jaxinv.train(jaxinv.make(problems[1])[1], "optimal").save(tmp_path / "cheap.npz")
    with pytest.raises(ValueError, match="different saved policy"):
        jaxinv.run(sweep, tmp_path / "out")
    with pytest.raises(ValueError, match="was made for observations shaped like"):
        run_sweep(LOST_SALES | {"lead_time": 3}, saved)
    with pytest.raises(ValueError, match="did you mean 'cheap'"):
        run_sweep(problems, BASE_STOCK | {"trained_on": "cheep"})


@pytest.mark.slow
def test_results_policy_requires_allow_code_and_matches_scored_run(tmp_path):
    policies = [{"kind": Climber, "name": "agent", "stride": [0.01, 2]}, {"kind": "base_stock"}]
    jaxinv.run(make_spec(POISSON, policies, confirm_replications=10), tmp_path)
    results = jaxinv.load(tmp_path)
    _, problem = jaxinv.make(POISSON | {"periods": 30})
    with pytest.raises(ValueError, match="allow_code=True"):
        results.policy("shop", "agent")
    best_policy = results.policy("shop", "agent", seed=3, allow_code=True)
    scored = results.runs.query("stage == 'confirm' and policy == 'agent' and seed == 3")
    assert (best_policy.stride, scored["replication"].tolist()) == (2, [3, 8])
    assert jaxinv.simulate(problem, best_policy, jaxinv.replication(8)).figures["cost"] == scored["cost"].iloc[1]
    assert results.policy("shop", "base_stock", allow_code=True).level == results.summary["fitted_level"][1]
    with pytest.raises(ValueError, match="no training with the seed 5"):
        results.policy("shop", "agent", seed=5, allow_code=True)


def test_load_policy_executes_no_code(tmp_path):
    def write_policy_file(structure, **arrays):
        index = json.dumps({"format": 1, "structure": structure})
        np.savez(tmp_path / "policy.npz", jaxinv_policy=np.array(index), **arrays)
        return tmp_path / "policy.npz"

    for module, name in (("this", "Policy"), ("subprocess", "Popen"), ("builtins", "print")):
        with pytest.raises(ValueError, match=f"needs the class {name}"):
            jaxinv.load_policy(write_policy_file({"class": [module, name], "fields": {}}))
    assert "this" not in sys.modules
    (tmp_path / "text").write_text("no policy")
    for path in (write_policy_file({"array": "a"}, a=np.array([{}])), tmp_path / "text", tmp_path / "absent"):
        with pytest.raises(ValueError, match="is not a complete policy file"):
            jaxinv.load_policy(path)


def test_load_policy_in_new_process(tmp_path):
    jaxinv.train(jaxinv.make(POISSON)[1], BASE_STOCK).save(tmp_path / "rule")
    script = f"import jaxinv; assert jaxinv.load_policy({str(tmp_path / 'rule')!r}).level == 14"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_train_rebuilds_bound_policy_for_new_problem():
    small, large = (jaxinv.make(POISSON | {"demand": {"kind": "poisson", "mean": mean}})[1] for mean in (5, 50))
    rebuilt = jaxinv.train(large, jaxinv.train(small, "optimal"))
    assert jaxinv.decide(large, rebuilt) == jaxinv.decide(large, jaxinv.train(large, "optimal")) > 100


def test_decisions_of_bayesian_policy_cover_all_states():
    _, problem = jaxinv.make({"kind": "newsvendor", "biases": 2, "truth": [[1, 0]] * 3 + [[0, 1]] * 3})
    assert jaxinv.decisions(problem, jaxinv.train(problem, "optimal"))["decision"].tolist() == [-1] * 3 + [-2] * 3
