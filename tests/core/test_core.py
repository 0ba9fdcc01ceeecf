import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxinv
from jaxinv.core import Component, Policy, Problem, parameter, streams
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.inventory import Inventory, Observation, State
from jaxinv.inventory.stocking_point import ProblemInfo
from tests.support import run_sweep


def test_numbers_are_leaves_and_strings_are_static():
    class Example(Component):
        rate: float = 0.5
        size: int = parameter(3, "", static=True)
        mode: str = "a"

    assert jax.tree.leaves(Example()) == [0.5]
    assert jax.tree.structure(Example(rate=2)) == jax.tree.structure(Example()) != jax.tree.structure(Example(mode="b"))


@given(st.integers(1, 10**9))
def test_round_up_to_power_of_two(size):
    assert round_up_to_power_of_two(size).bit_count() == 1
    assert size <= round_up_to_power_of_two(size) < 2 * size


@given(st.integers(0, 2**31 - 1))
def test_unrolled_threefry_matches_jax(seed):
    key = jax.random.fold_in(jax.random.key(1), seed)
    np.testing.assert_array_equal(streams.sample_bits(key, (3, 5)), jax.random.bits(key, (3, 5), "uint32"))
    assert (streams.sample_bits(key, (3, 5), substream=1) != streams.sample_bits(key, (3, 5))).all()


def test_normal_draws_pass_ks_test():
    assert stats.kstest(np.asarray(streams.sample_normal(jax.random.key(0), (10**6,))), "norm").pvalue > 0.001


def test_adjacent_keys_give_independent_draws():
    keys = streams.key_for(streams.derive_stream(0, 0, 0), jnp.arange(256)[:, None], jnp.arange(32))
    numbers = np.asarray(jax.vmap(jax.vmap(lambda key: streams.sample_uniform(key, (64,))))(keys))
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.001
    for axis in range(3):
        assert abs(np.corrcoef(numbers.ravel(), np.roll(numbers, 1, axis).ravel())[0, 1]) < 4 / numbers.size**0.5


def test_draws_of_a_seed_are_stable():
    """Stored results are reproducible only while these values are unchanged."""
    assert run_sweep(replications=3, periods=100, seed=7).runs["demand"].tolist() == [473, 523, 540]


RECEIVED_TYPES = {}


class Spy(Policy):
    def act(self, memory, observation, draw):
        RECEIVED_TYPES[self.given] = type(self.problem), type(observation)
        return 0.0, memory


class ModelSpy(Spy):
    given = "model"


class StateSpy(Spy):
    given = "state"


def test_given_determines_policy_inputs():
    summary = run_sweep(policy=[{"kind": cls} for cls in (Spy, ModelSpy, StateSpy)]).summary
    assert summary["given"].tolist() == ["observations", "model", "state"]
    assert {
        "observations": (ProblemInfo, Observation),
        "model": (Inventory, Observation),
        "state": (Inventory, State),
    } == RECEIVED_TYPES


class PeriodCounter(Problem):
    """Period t costs t."""

    def start(self, key):
        return jnp.ones(())

    def draw(self, key, periods):
        return None

    def step(self, state, action, draw):
        return state + 1, {"cost": state}


class ZeroActionPolicy(Policy):
    def act(self, memory, observation, draw):
        return 0, memory


@given(st.integers(1, 200), st.data())
def test_only_periods_after_warmup_are_scored(periods, data):
    warmup = data.draw(st.integers(0, periods - 1))
    costs = run_sweep(
        {"kind": PeriodCounter}, {"kind": ZeroActionPolicy}, periods=periods, warmup=warmup, replications=2
    ).runs["cost"]
    assert costs.tolist() == [sum(range(warmup + 1, periods + 1))] * 2


def test_public_functions_are_exported_and_documented():
    assert set(jaxinv.__all__) <= set(dir(jaxinv))
    for name in jaxinv.__all__:
        assert getattr(jaxinv, name).__name__ == name
        assert getattr(jaxinv, name).__doc__
    assert not hasattr(jaxinv, "undefined_function")


def test_problem_and_policy_accept_type_arguments():
    class TypedCounter(PeriodCounter, Problem[jax.Array, int]):
        pass

    class TypedPolicy(Policy[None, int]):
        def act(self, memory, observation, draw):
            return 0, memory

    assert jaxinv.simulate(TypedCounter(), TypedPolicy(), jax.random.key(0), 3).figures["cost"] == 1 + 2 + 3


@pytest.mark.slow
def test_import_is_lazy_and_has_no_side_effects():
    script = """
import sys, jaxinv, jaxinv.cli
assert not {"jax", "pandas"} & sys.modules.keys()
assert jaxinv.load and jaxinv.run
assert not {"jax", "pandas"} & sys.modules.keys()
import jax
initial_config = dict(jax.config.values)
import jaxinv.engine.runner, jaxinv.engine.compile_cache
assert all(jax.config.values[name] == value for name, value in initial_config.items())
jax.config.update("jax_num_cpu_devices", 3)  # raises once a back end has started
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
