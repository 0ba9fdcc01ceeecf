"""Any problem as a gymnax environment, for gymnax's wrappers and the training loops that are written for them."""

import gymnax.environments.environment
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import spaces
from gymnax.wrappers import LegacyStepAPIWrapper
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv import library
from jaxinv.core import Box, Discrete, Hybrid, Metrics, MultiDiscrete, Problem
from jaxinv.core.environment import EnvState
from jaxinv.core.problem import resolve_episode
from jaxinv.core.spaces import Space

__all__ = ["ID", "EnvParams", "GymnaxEnvironment", "LegacyStepWrapper", "make"]

ID = "jaxinv/Inventory-v0"


class EnvParams(struct.PyTreeNode):
    """The problem, and the number of periods after which an episode is truncated."""

    problem: Problem
    max_steps_in_episode: int


class GymnaxEnvironment(gymnax.environments.environment.Environment):
    """Adapts `Environment` to gymnax, whose `step` starts a new episode after the last period.

    Args:
        spec: As `jaxinv.make` takes it; by default the default inventory problem.
        problem: The name of one of the spec's problems, if it has several.
        include_metrics: Whether `info` also holds the period's metrics. gymnax's Brax wrapper copies `info` into its
            state, which `lax.scan` then rejects because `reset` gave it fewer entries.
    """

    _supports_transition_gradients = True

    def __init__(
        self, spec: library.ProblemSource | None = None, problem: str | None = None, include_metrics: bool = False
    ) -> None:
        self._environment, default_problem = library.make({"kind": "inventory"} if spec is None else spec, problem)
        self._default_params = EnvParams(default_problem, resolve_episode(default_problem).periods)
        self._include_metrics = include_metrics

    @property
    @override
    def default_params(self) -> EnvParams:
        return self._default_params

    @property
    @override
    def name(self) -> str:
        return f"jaxinv/{type(self._default_params.problem).__name__}"

    @property
    def num_actions(self) -> int:
        """The size of a `Discrete` action space, or the number of entries in any other action."""
        space = self.action_space()
        if isinstance(space, spaces.Tuple):
            return sum(int(np.prod(member.shape)) for member in space.spaces)
        return space.n if isinstance(space, spaces.Discrete) else int(np.prod(space.shape))

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of an observation."""
        return self.observation_space().shape

    @override
    def reset_env(self, key: Array, params: EnvParams) -> tuple[Array, EnvState]:
        return self._environment.reset(key, params.problem)

    @override
    def step_env(
        self, key: Array, state: EnvState, action: ArrayLike, params: EnvParams
    ) -> tuple[Array, EnvState, Array, Array, Metrics]:
        if not isinstance(action, tuple) and jnp.shape(action) == (1,):
            space = self._environment.action_space(params.problem)
            assert not isinstance(space, Hybrid)
            action = jnp.reshape(action, space.shape)
        step = self._environment.step(key, state, action, params.problem)
        observation, state = self._apply_transition_gradient_policy(step.observation, step.state)
        metrics = step.info if self._include_metrics else {}
        return observation, state, step.reward, step.terminated, metrics | {"discount": self.discount(state, params)}

    @override
    def get_obs(self, state: EnvState, params: EnvParams | None = None, key: Array | None = None) -> Array:
        return self._environment.observe(state, self._get_problem(params))

    def is_terminated(self, state: EnvState, params: EnvParams) -> Array:
        """No problem has a terminal state: an episode ends by truncation."""
        return jnp.array(False)

    @override
    def action_space(self, params: EnvParams | None = None) -> spaces.Space:
        space = self._environment.action_space(self._get_problem(params))
        return _convert_space(space)

    @override
    def observation_space(self, params: EnvParams | None = None) -> spaces.Box:
        return _convert_box(self._environment.observation_space(self._get_problem(params)))

    def _get_problem(self, params: EnvParams | None) -> Problem:
        return (params or self._default_params).problem


class LegacyStepWrapper(LegacyStepAPIWrapper):
    """gymnax's wrapper for the five-value `step`, made copyable because Rejax copies its environment."""

    def __setstate__(self, state: dict[str, object]) -> None:
        """Without this, `copy` looks for the method through `__getattr__`, which recurses on an empty instance."""
        self.__dict__.update(state)


gymnax.register(ID, GymnaxEnvironment)


def make(
    spec: library.ProblemSource, problem: str | None = None, *, include_metrics: bool = False
) -> tuple[GymnaxEnvironment, EnvParams]:
    """Return a `GymnaxEnvironment` with these arguments, and its default parameters."""
    return gymnax.make(ID, spec=spec, problem=problem, include_metrics=include_metrics)


def _convert_space(space: Space) -> spaces.Space:
    """A `MultiDiscrete` becomes a `Box` of integers, since gymnax has no such space."""
    match space:
        case Discrete():
            return spaces.Discrete(space.n)
        case MultiDiscrete():
            return _IntegerBox(0, np.array(space.nvec) - 1, space.shape, jnp.int32)
        case Hybrid():
            return spaces.Tuple([_convert_space(space.choice), _convert_box(space.quantities, space.quantities.shape)])
        case Box():
            return _convert_box(space)


class _IntegerBox(spaces.Box):
    @override
    def sample(self, key: Array) -> Array:
        return jax.random.randint(key, self.shape, self.low, self.high + 1)


def _convert_box(box: Box, shape: tuple[int, ...] | None = None) -> spaces.Box:
    """By default a scalar becomes a vector, since agents read `shape[0]`. Bounds are finite, for `sample`."""
    shape = (box.shape or (1,)) if shape is None else shape
    dtype = jax.dtypes.canonicalize_dtype(float)
    limit = np.finfo(np.float32).max / 2
    low = np.broadcast_to(box.low, shape).clip(-limit, limit).astype(dtype)
    high = np.broadcast_to(box.high, shape).clip(-limit, limit).astype(dtype)
    return spaces.Box(low, high, shape, dtype)
