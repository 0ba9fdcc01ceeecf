"""Saved policies and stored trainings keep every dtype, and a damaged file is an `InputError`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.store.directory_store import DirectoryStore
from tests.library.plugins import Climber
from tests.support import POISSON, make_spec


class LowPrecisionClimber(Climber):
    def start_training(self, problem, key):
        return {"level": jnp.zeros((), jnp.bfloat16), "key": jax.random.key(3, impl="rbg")}

    def train_step(self, training, problem, key, step):
        return training | {"level": training["level"] + 3.5}

    def freeze(self, training):
        return training

    def weights(self, memory):
        return self.learnt["level"]

    def act(self, memory, observation, draw):
        return self.learnt["level"].astype(float) - observation.position, memory


def save_and_load(learnt, path):
    Climber().with_learnt(learnt).save(path)
    return jaxinv.load_policy(path).learnt


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4", "float16", "complex64", "bool"])
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
def test_saved_array_keeps_dtype_and_values(dtype, shape, tmp_path):
    expected = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    loaded = save_and_load(expected, tmp_path / "policy.npz")
    assert (loaded.dtype, loaded.shape, loaded.tolist()) == (expected.dtype, expected.shape, expected.tolist())


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_saved_key_keeps_implementation(implementation, tmp_path):
    key = jax.random.key(7, impl=implementation)
    loaded = save_and_load(key, tmp_path / "policy.npz")
    assert loaded.dtype == key.dtype
    assert loaded == key


def test_sweep_stores_bfloat16_weights_and_rbg_keys(tmp_path):
    policies = [{"kind": LowPrecisionClimber, "name": "agent", "steps": 4}, {"kind": "base_stock", "level": 14}]
    results = jaxinv.run(make_spec(POISSON, policies, seeds=1, weights=1), tmp_path)
    assert results.summary["cost"][0] == results.summary["cost"][1]
    assert results.weights["weights"][0] == 14
    learnt = results.policy("shop", "agent").learnt
    assert (learnt["level"], learnt["level"].dtype) == (14, jnp.bfloat16)
    assert learnt["key"] == jax.random.key(3, impl="rbg")


def test_damaged_policy_file_is_rejected_or_loads_unchanged(tmp_path):
    path = tmp_path / "policy.npz"
    expected = save_and_load(np.arange(3000.0) % 7, path)
    content = path.read_bytes()
    rejected_count = 0
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1 << index % 8]) + content[index + 1 :])
        try:
            np.testing.assert_array_equal(jaxinv.load_policy(path).learnt, expected)
        except jaxinv.InputError:
            rejected_count += 1
    assert rejected_count > len(content) / 2


@pytest.mark.slow
def test_damaged_training_file_raises_no_arrow_error(tmp_path):
    jaxinv.run(make_spec(policy={"kind": Climber}, seeds=1), tmp_path)
    (path,) = tmp_path.glob("trainings/*")
    content = path.read_bytes()
    store = DirectoryStore(tmp_path)
    rejected_count = 0
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1 << index % 8]) + content[index + 1 :])
        rejected_count += store.read_training(path.stem) is None
    assert rejected_count > len(content) / 2
