import pytest

from tests.support import P1, POISSON, run_sweep


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "periods", "latent", "max_gap"),
    [
        (POISSON | {"unmet": "lost", "shortage_cost": 4}, 5100, False, 0.002),  # some inputs have near-zero gradient
        (POISSON | {"unmet": "lost", "lead_time": 3, "shortage_cost": 4, "initial_stock": 600}, 2100, False, 0.002),
        (P1, 60, True, 0.03),
        (POISSON | {"lead_time": 0, "setup_cost": 64, "demand": {"kind": "poisson", "mean": 10}}, 2100, False, 0.01),
    ],
)
def test_neural_is_near_optimal_with_integer_orders(problem, periods, latent, max_gap):
    policies = [{"kind": "neural", "latent": latent}, {"kind": "optimal"}]
    results = run_sweep(
        problem, policies, periods=periods, warmup=12, replications=500_000 // periods, paths=1, seeds=1
    )
    assert -0.005 < results.summary["gap"][0] < max_gap
    assert results.summary["given"][0] == ("state" if latent else "model")
    assert (results.paths["order"] % 1 == 0).all()


@pytest.mark.slow
def test_each_tuning_trains_separate_network():
    policy = {"kind": "neural", "hidden": [2], "steps": 3, "batch": 2}
    weights = run_sweep(POISSON, policy, replications=1, tunings=2, weights=2).weights.query("name == '0.0'")["weights"]
    assert (weights.iloc[0] != weights.iloc[1]).all()


@pytest.mark.slow
def test_neural_beats_reorder_point_on_slow_moving_item():
    problem = {"unmet": "lost", "lead_time": 2, "setup_cost": 432, "shortage_cost": 70}
    problem = POISSON | problem | {"demand": {"kind": "poisson", "mean": 0.21}}
    policies = [{"kind": kind} for kind in ("neural", "reorder_point", "optimal")]
    neural_gap, rule_gap, _ = run_sweep(problem, policies, periods=240, replications=4096, seeds=1).summary["gap"]
    assert neural_gap < 0.01 < 0.03 < rule_gap
