"""Count the array elements that one period of one training episode holds, by tracing it."""

from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from jaxinv.core import Problem
from jaxinv.core.arrays import KEY_SHAPE, count_elements
from jaxinv.core.conformance import sample_draws
from jaxinv.core.registry import serializable
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.core.transition import compute_transition
from jaxinv.learning.adapter import PolicyAdapter

_TRACED_RUN_COUNT = 2**20  # so many that arrays which all runs share add nothing to the count for one run


@serializable("period_sizes")
class PeriodSizes(NamedTuple):
    """Counts of array elements, for one run."""

    state: int
    draws: int
    features: int
    residuals: int = 0  # that reverse-mode differentiation stores


def measure_period(problem: Problem, adapter: PolicyAdapter, sees_state: bool, is_differentiated: bool) -> PeriodSizes:
    """Return the sizes of a period of `problem`. Problems of one shape share a trace."""
    leaves, structure = jax.tree.flatten((problem, adapter))
    return _measure_abstract_period(structure, tuple(map(jax.typeof, leaves)), sees_state, is_differentiated)


@lru_cache(256)
def _measure_abstract_period(
    structure: PyTreeDef, leaf_types: tuple[ShapedArray, ...], sees_state: bool, is_differentiated: bool
) -> PeriodSizes:
    leaves = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=leaf.weak_type) for leaf in leaf_types]
    trace = partial(_trace_period, sees_state=sees_state, is_differentiated=is_differentiated)
    shapes = jax.eval_shape(trace, *jax.tree.unflatten(structure, leaves), KEY_SHAPE)
    return PeriodSizes(*(count_elements(part) // _TRACED_RUN_COUNT for part in shapes))


def _trace_period(
    problem: Problem, adapter: PolicyAdapter, key: Array, sees_state: bool, is_differentiated: bool
) -> tuple[PyTree, PyTree, Array, PyTree]:
    def sample_run(key: Array) -> tuple[PyTree, PyTree]:
        return problem.start(key), jax.tree.map(lambda leaf: leaf[0], sample_draws(problem, key, BLOCK_PERIODS))

    def step(
        state: PyTree, continuous_outputs: Array, choice: Array, draw: PyTree
    ) -> tuple[PyTree, tuple[Array, Array]]:
        observation = problem.get_full_state(state) if sees_state else problem.observe(state)
        remaining_periods = jnp.int32(1)
        action = adapter.compute_action(continuous_outputs, choice, observation, remaining_periods)
        result = compute_transition(problem, state, action, draw)
        return result.next_state, (adapter.compute_features(observation, remaining_periods), result.metrics["cost"])

    def simulate_period(continuous_outputs: Array) -> tuple[Array, Array]:
        """As in training, `scan` differentiates just the parts of the state that an action can ever affect."""
        inputs = jax.tree.map(lambda leaf: leaf[None], (continuous_outputs, choices, draws))
        return lax.scan(lambda states, inputs: jax.vmap(step)(states, *inputs), states, inputs)[1]

    states, draws = jax.vmap(sample_run)(jnp.broadcast_to(key, (_TRACED_RUN_COUNT,)))
    continuous_outputs = jnp.zeros((_TRACED_RUN_COUNT, adapter.continuous_dim))
    choices = jnp.zeros((_TRACED_RUN_COUNT, *adapter.choice_shape), "int32")
    (features, _), pullback = (
        jax.vjp(simulate_period, continuous_outputs) if is_differentiated else (simulate_period(continuous_outputs), ())
    )
    return states, draws, features, jax.tree.leaves(pullback)
