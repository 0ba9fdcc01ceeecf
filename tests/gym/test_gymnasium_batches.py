"""The native batch against Gymnasium's own vector environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import jaxinv
from jaxinv.gym import ID, InventoryEnv
from tests.support import POISSON

PROBLEM = POISSON | {"periods": 8}
ORDERS = np.array([4, 4, 4])


def make_batch(mode=None, **options):
    return gymnasium.make_vec(ID, 3, mode, spec=PROBLEM, **options)


def collect_demands(env, **reset_options):
    env.reset(**reset_options)
    return np.array([env.step(ORDERS)[-1]["demand"] for _ in range(8)]).T.tolist()


@pytest.mark.parametrize("mode", ["sync", pytest.param("async", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_replication_option_numbers_the_sub_environments(mode):
    expected = collect_demands(make_batch(), options={"replication": 2})
    assert len(set(map(tuple, expected))) == 3
    env = make_batch(mode)
    for _ in range(2):
        assert collect_demands(env, options={"replication": 2}) == expected
    env.close()


def test_replication_chosen_by_a_wrapper_is_not_offset():
    class FixedReplication(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"replication": 2})

    expected = collect_demands(make_batch(), options={"replication": 2})[0]
    assert collect_demands(make_batch("sync", wrappers=[FixedReplication])) == [expected] * 3


def test_single_environments_with_shared_options_get_the_same_replication():
    options = {"replication": 2}
    expected = collect_demands(make_batch(), options=options)[0]
    for env in (InventoryEnv(PROBLEM), InventoryEnv(PROBLEM)):
        env.reset(options=options)
        assert [env.step(4)[-1]["demand"] for _ in range(8)] == expected


def assert_same_values(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_same_values(actual[name], expected[name])
    else:
        np.testing.assert_array_equal(actual.tolist(), expected.tolist())


@pytest.mark.parametrize(("max_episode_steps", "length"), [(None, 8), (5, 5), (100, 8)])
@pytest.mark.parametrize("autoreset_mode", AutoresetMode)
def test_native_batch_matches_sync_batch(autoreset_mode, max_episode_steps, length):
    native = make_batch(autoreset_mode=autoreset_mode, max_episode_steps=max_episode_steps)
    sync = make_batch("sync", vector_kwargs={"autoreset_mode": autoreset_mode}, max_episode_steps=max_episode_steps)
    assert native.metadata["autoreset_mode"] is autoreset_mode
    assert_same_values(native.reset(seed=[7, 1, 7])[0], sync.reset(seed=[7, 1, 7])[0])
    truncations = []
    for _ in range(20):
        step = native.step(ORDERS)
        for actual, expected in zip(step, sync.step(ORDERS), strict=True):
            assert_same_values(actual, expected)
        truncations.append(step[3].all())
        if truncations[-1] and autoreset_mode is AutoresetMode.DISABLED:
            with pytest.raises(gymnasium.error.ResetNeeded):
                native.step(ORDERS)
            native.reset(seed=[None, 3, None], options={"reset_mask": step[3]})
            sync.reset(seed=[None, 3, None], options={"reset_mask": step[3]})
    assert truncations.index(True) == length - 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_batch(autoreset_mode="same_step"), "did you mean 'SameStep'"),
        (lambda: make_batch(max_episode_steps=0), "max_episode_steps must be a positive integer"),
        (lambda: make_batch().reset(seed=[1, 2]), "a list of num_envs=3"),
        (lambda: make_batch().reset(seed=[1, 2, -3]), "a list of num_envs=3"),
    ],
)
def test_invalid_batch_option_is_rejected(call, message):
    with pytest.raises(jaxinv.InputError, match=message):
        call()
