import numpy as np
import pytest

import jaxinv
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.empirical import Autoregression
from tests.support import BASE_STOCK, POISSON, run_sweep

HISTORY = np.random.default_rng(0).poisson(9, 40)


def run_replay(values, policy=BASE_STOCK, **keys):
    problem = {"kind": "inventory", "setup_cost": 9, "demand": {"kind": "replay", "values": values, **keys}}
    return jaxinv.run({"problem": problem, "policy": policy, "replications": 1, "confirm_replications": 0, "paths": 1})


def test_replay_uses_exactly_values_after_past():
    assert run_replay(HISTORY, past=15).paths["demand"].tolist() == HISTORY[15:].tolist()
    with pytest.raises(ValueError, match="periods is 30, and its history has only 3"):
        run_sweep(POISSON | {"demand": {"kind": "replay", "values": [1, 2, 3]}})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["look_ahead", "rollout", "reorder_point", "sarsa"])
def test_orders_do_not_depend_on_future_replayed_demand(kind):
    original_orders, altered_orders = (
        run_replay([*HISTORY[:30], *future], {"kind": kind}, past=20).paths["order"]
        for future in (HISTORY[30:], [900] * 10)
    )
    assert original_orders[:11].tolist() == altered_orders[:11].tolist()
    assert original_orders[:11].any()


def test_planner_on_replay_requires_model():
    with pytest.raises(ValueError, match="give it `past` or `model`"):
        run_replay(HISTORY, {"kind": "look_ahead"})
    assert (
        run_replay(HISTORY, {"kind": "look_ahead"}, model={"kind": "poisson", "mean": 9}).runs["status"].item() == "ok"
    )


def test_bootstrap_concatenates_blocks_reproducibly():
    def sample_blocks(seed):
        problem = POISSON | {"demand": {"kind": "bootstrap", "values": range(10), "block": 3}}
        return run_sweep(problem, replications=500, paths=500, seed=seed).paths["demand"].to_numpy().reshape(-1, 3)

    blocks = sample_blocks(0)
    assert (np.diff(blocks) % 10 == 1).all()
    assert np.bincount(blocks[:, 0].astype(int)) == pytest.approx([500] * 10, rel=0.15)
    assert (blocks == sample_blocks(0)).all()
    assert (blocks != sample_blocks(1)).mean() > 0.8


def test_replay_reads_item_from_file(tmp_path):
    (tmp_path / "sales.csv").write_text("a;b\n1;2,5\n7;4\n")
    (tmp_path / "spec.toml").write_text(
        '[[problem]]\nkind = "inventory"\ndemand = { kind = "replay", file = "sales.csv", item = "b" }\n'
        '[[policy]]\nkind = "base_stock"\nlevel = 5'
    )
    assert set(jaxinv.run(tmp_path / "spec.toml").runs["demand"]) == {6.5}


def test_autoregression_keeps_only_significant_correlation():
    noise = np.random.default_rng(0).normal(0, 5, 3000)
    series = [100.0]
    for shock in noise:
        series.append(100 + 0.7 * (series[-1] - 100) + shock)
    model = Autoregression.fit_history(np.array(series))
    assert (model.correlation, model.residuals.std()) == pytest.approx((0.7, 5), rel=0.05)
    assert Autoregression.fit_history(100 + noise).correlation == 0


def test_follow_recovers_latent_variance():
    model = ArGarch(intercept=100, initial_demand=500)
    draws = np.random.default_rng(0).normal(size=30)
    latent = filtered = model.start()
    previous = model.get_initial_demand()
    for draw in draws:
        latent, demand = model.step(latent, previous, draw)
        filtered = model.follow(filtered, previous, demand)
        previous = demand
    assert float(filtered.variance) == pytest.approx(float(latent.variance), rel=0.02)
