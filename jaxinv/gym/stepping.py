"""Step a batch of episodes with one compiled call for each period, behind a NumPy interface."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from cachetools import LRUCache, cached
from jax import Array
from jax.stages import Compiled
from jaxtyping import PyTree, UInt32

from jaxinv.core import Box, Discrete, Episode, ParameterError, Problem, prepared, require, streams
from jaxinv.core.conformance import sample_draws
from jaxinv.core.environment import Environment, EnvState, StepResult
from jaxinv.core.problem import Draws, configure_problem, resolve_episode
from jaxinv.core.simulation import Streams
from jaxinv.engine import devices
from jaxinv.inventory.base import InventoryProblem
from jaxinv.library import ProblemSource, load_problem, replication

_TRAINING_STAGE = 2**31  # distinct from the stages of a sweep, so that training episodes are never scored runs
_WORD_BYTES = 4


class GymProblemInfo(NamedTuple):
    """What a Gymnasium environment needs to know of its problem.

    Attributes:
        episode: The length and the warm-up of an episode.
        is_discrete: Whether an action is one integer.
        max_order: The largest order, with the shape of an action.
        observation_low: The lower bound of each entry of an observation.
        observation_high: The upper bounds.
        observation_names: The names of those entries.
        metric_names: The names of the scalar metrics.
    """

    episode: Episode
    is_discrete: bool
    max_order: np.ndarray
    observation_low: np.ndarray
    observation_high: np.ndarray
    observation_names: list[str]
    metric_names: list[str]


class _SupportsGymSpaces(Protocol):
    """The methods of every concrete inventory problem that define an environment's spaces."""

    def action_space(self) -> Discrete | Box: ...

    def observation_space(self, max_order: float, /) -> Box: ...

    def list_observation_names(self) -> list[str]: ...


class _CompiledFunctions(NamedTuple):
    """`reset` and `step` return one packed buffer, which starts with an array of `output_shape` and `output_dtype`."""

    reset: Compiled
    draw: Compiled
    step: Compiled
    metric_names: list[str]
    output_shape: tuple[int, ...]
    output_dtype: np.dtype


class EpisodeStepper:
    """Steps episodes in lockstep. Its output has a column for each episode: the observation, and then the metrics.

    Args:
        source: As `jaxinv.make` takes it.
        problem_name: The name of one of the spec's problems; by default the first.
        max_order: The largest order; by default that of the problem's action space.
        episode_count: The number of episodes.
    """

    def __init__(
        self, source: ProblemSource, problem_name: str | None, max_order: float | None, episode_count: int
    ) -> None:
        problem, self._settings = load_problem(source, problem_name, defaults_to_first=True)
        if not isinstance(problem, InventoryProblem):
            raise ParameterError(f"problem: must be an inventory problem; got a {type(problem).__name__}")
        require(max_order is None or max_order > 0, "max_order", f"must be greater than 0; got {max_order}")
        with devices.set_precision(self._settings.precision):
            episode = resolve_episode(problem)
            configured = cast(_SupportsGymSpaces, configure_problem(problem))
            space = configured.action_space()
            default_max_order = space.n - 1 if isinstance(space, Discrete) else space.high
            max_orders = np.broadcast_to(max_order or default_max_order, space.shape)
            bounds = configured.observation_space(max_orders.max())
        self._problem = problem
        self._episode_count = episode_count
        self._action_shape = space.shape
        self._load_functions()
        self._info = GymProblemInfo(
            episode=episode,
            is_discrete=isinstance(space, Discrete),
            max_order=max_orders,
            observation_low=np.asarray(bounds.low),
            observation_high=np.asarray(bounds.high),
            observation_names=configured.list_observation_names(),
            metric_names=self._compiled.metric_names,
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_compiled", "_get_device_order")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._load_functions()

    def get_info(self) -> GymProblemInfo:
        """Return the description of the problem. It is a method because a proxy forwards only calls."""
        return self._info

    def reset(self, replications: np.ndarray, is_scored: bool) -> np.ndarray:
        """Start the runs `replications` of the confirm stage if `is_scored`, or else of the training stream."""
        seed = self._settings.seed
        stream_id = replication(0, seed).problem if is_scored else streams.derive_stream(seed, _TRAINING_STAGE, 0)
        self._run_ids = stream_id, replications.astype(np.uint32)
        self._period = 0
        self._buffer = self._compiled.reset(*self._run_ids)
        return self._read_output()

    def step(self, orders: np.ndarray | int) -> np.ndarray:
        """Simulate one period. `orders` has the episodes on its last axis, or is an int for a single episode."""
        if self._period % streams.BLOCK_PERIODS == 0:
            self._draws = self._compiled.draw(*self._run_ids, np.int32(self._period // streams.BLOCK_PERIODS))
        actions: Array | np.ndarray
        if isinstance(orders, int):
            actions = self._get_device_order(orders)
        elif self._settings.precision == "float32":
            actions = orders.astype(np.float32)
        else:
            actions = self._copy_to_device(orders)
        self._buffer = self._compiled.step(self._buffer, self._draws, actions)
        self._period += 1
        return self._read_output()

    def close(self) -> None:
        """Do nothing. Only a proxy for this object has resources to release."""

    def _load_functions(self) -> None:
        precision = self._settings.precision
        with devices.set_precision(precision):
            problem = prepared(self._problem)
            self._compiled = _compile_functions(problem, self._action_shape, self._episode_count, precision)
        # Integer orders recur, and a transfer to the device takes as long as a period.
        self._get_device_order = lru_cache(4096)(lambda order: self._copy_to_device(np.array([order])))

    def _read_output(self) -> np.ndarray:
        return np.ndarray(self._compiled.output_shape, self._compiled.output_dtype, np.asarray(self._buffer))

    def _copy_to_device(self, orders: np.ndarray) -> Array:
        with jax.enable_x64(self._settings.precision == "float64"):
            return jax.device_put(orders.astype(self._settings.precision))


def _compute_cache_key(problem: Problem, *arguments: Hashable) -> Hashable:
    leaves, structure = jax.tree.flatten(problem)
    return structure, *(np.asarray(leaf).tobytes() for leaf in leaves), *arguments


@cached(LRUCache(32), key=_compute_cache_key)
def _compile_functions(
    problem: Problem, action_shape: tuple[int, ...], episode_count: int, precision: str
) -> _CompiledFunctions:
    """Dispatch costs microseconds for each array, so the problem is a constant and the results are one buffer."""
    env = Environment(problem)

    def reset_batch(stream_id: Array, replications: Array) -> tuple[Array, EnvState]:
        return jax.vmap(lambda index: env.reset(Streams(stream_id, stream_id, index)), out_axes=-1)(replications)

    def draw_block(stream_id: Array, replications: Array, block: Array) -> Draws:
        keys = streams.key_for(stream_id, replications, block + 1)
        return jax.vmap(partial(sample_draws, problem), out_axes=-1)(keys)

    def step_batch(state: EnvState, draws: Draws, orders: Array) -> StepResult:
        draw = jax.tree.map(lambda leaf: leaf[state.time[0] % streams.BLOCK_PERIODS], draws)
        return jax.vmap(env.advance, -1, -1)(draw, state, orders)

    run_ids = np.zeros(2, np.uint32), np.zeros(episode_count, np.uint32)
    orders = np.zeros((*action_shape, episode_count), precision)
    observation_type, state_type = jax.eval_shape(reset_batch, *run_ids)
    draws_type = jax.eval_shape(draw_block, *run_ids, np.int32(0))
    metric_types = jax.eval_shape(step_batch, state_type, draws_type, orders).info
    metric_names = [name for name, metric_type in metric_types.items() if metric_type.ndim == 1]
    output_type = jax.ShapeDtypeStruct((observation_type.shape[0] + len(metric_names), episode_count), precision)

    def reset_packed(stream_id: Array, replications: Array) -> Array:
        observations, state = reset_batch(stream_id, replications)
        return _pack_arrays((jnp.vstack([observations, jnp.zeros((len(metric_names), episode_count))]), state))

    def step_packed(buffer: Array, draws: Draws, orders: Array) -> Array:
        _, state = _unpack_arrays(buffer, (output_type, state_type))
        step = step_batch(state, draws, orders)
        metrics = step.info | {"cost": -step.reward}
        return _pack_arrays((jnp.vstack([step.observation, *(metrics[name] for name in metric_names)]), step.state))

    return _CompiledFunctions(
        step=_compile_function(step_packed, jax.eval_shape(reset_packed, *run_ids), draws_type, orders),
        reset=_compile_function(reset_packed, *run_ids),
        draw=_compile_function(draw_block, *run_ids, np.int32(0)),
        metric_names=metric_names,
        output_shape=output_type.shape,
        output_dtype=output_type.dtype,
    )


def _compile_function(function: Callable[..., PyTree], *arguments: PyTree) -> Compiled:
    return jax.jit(function).lower(*arguments).compile(devices.get_compiler_options(1))


def _pack_arrays(tree: PyTree) -> UInt32[Array, " word"]:
    """Concatenate the bits of all leaves. A dtype narrower than a word is widened."""
    leaves = (leaf.astype("uint32") if leaf.dtype.itemsize < _WORD_BYTES else leaf for leaf in jax.tree.leaves(tree))
    return jnp.concatenate([leaf.ravel().view("uint32") for leaf in leaves])


def _unpack_arrays(buffer: UInt32[Array, " word"], types: PyTree) -> PyTree:
    """Invert `_pack_arrays`, given the shape and dtype of each leaf."""

    def read_leaf(leaf_type: jax.ShapeDtypeStruct) -> Array:
        nonlocal buffer
        dtype = leaf_type.dtype
        words, buffer = jnp.split(buffer, [leaf_type.size * max(1, dtype.itemsize // _WORD_BYTES)])
        leaf = words.astype(dtype) if dtype.itemsize < _WORD_BYTES else words.view(dtype)
        return leaf.reshape(leaf_type.shape)

    return jax.tree.map(read_leaf, types)
