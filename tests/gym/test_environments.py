import copy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from jaxinv.gym import ID, InventoryEnv
from tests.support import P1, POISSON, make_spec, run_sweep

CONTINUOUS = POISSON | {"orders": "continuous", "unmet": "lost", "lead_time": 0}
SETTINGS = {"periods": 70, "warmup": 12, "confirm_replications": 3, "seed": 4}
LEAD_TIME_SPEC = make_spec(P1 | {"lead_time": 2}, **SETTINGS)


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("options", [{"spec": "bootstrapping", "problem": "P3"}, {"spec": CONTINUOUS}])
def test_environment_passes_gymnasium_checker(options):
    check_env(gymnasium.make(ID, **options).unwrapped)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_replication_option_reproduces_confirm_stage(precision):
    def compute_episode_costs(env, replication):
        observation, _ = env.reset(options={"replication": replication})
        done = False
        total = 0
        while not np.all(done):
            observation, reward, _, done, info = env.step(np.maximum(0, 200 - observation[..., 1:].sum(-1)))
            total -= reward * info["scored"]
        return total

    sweep = LEAD_TIME_SPEC | {"precision": precision}
    runs = run_sweep(P1 | {"lead_time": 2}, {"kind": "base_stock", "level": 200}, precision=precision, **SETTINGS).runs
    expected = runs.query("stage == 'confirm'")["cost"]
    np.testing.assert_array_equal([compute_episode_costs(InventoryEnv(sweep), index) for index in range(3)], expected)
    np.testing.assert_array_equal(compute_episode_costs(gymnasium.make_vec(ID, 3, spec=sweep), 0), expected)


def test_vector_autoreset_works_with_episode_statistics():
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec(ID, 3, spec=LEAD_TIME_SPEC))
    env.reset(seed=0)
    steps = [env.step(np.full(3, 30)) for _ in range(2 * 70 + 1)]
    first, second = (info["episode"] for *_, info in steps if "episode" in info)
    assert first["l"].tolist() == second["l"].tolist() == [70] * 3
    assert len({*first["r"], *second["r"]}) == 6
    np.testing.assert_allclose(first["r"], sum(step[1] for step in steps[:70]))


def test_observation_bounds_are_tight():
    zero_demand = {"kind": "replay", "values": [0] * 6}
    env = InventoryEnv({"kind": "inventory", "unmet": "lost", "initial_stock": 3, "demand": zero_demand}, max_order=7)
    observations = np.array([env.reset()[0], *(env.step(7)[0] for _ in range(6))])
    assert observations.max(0)[1:].tolist() == env.observation_space.high[1:].tolist() == [3 + 5 * 7, 7]
    assert env.observation_space.low.tolist() == [0, 0, 0]
    env.reset()
    assert copy.deepcopy(env).step(-5)[0].tolist() == env.step(0)[0].tolist()
    for action in (np.nan, [1, 2]):
        with pytest.raises(ValueError, match="one finite number"):
            env.step(action)


@pytest.mark.slow
def test_forked_workers_do_not_deadlock():
    script = """
import gymnasium, numpy as np
from jaxinv.gym import ID
steps = []
for mode in ("sync", "async"):
    env = gymnasium.make_vec(ID, 2, mode, {"context": "fork"} if mode == "async" else {})
    env.reset(seed=1)
    steps.append([env.step(np.array([20, 30]))[1] for _ in range(70)])
    env.close()
assert np.array_equal(*steps) and np.any(steps)
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=200)
