"""A problem as an environment of pure functions, without auto-reset. `jaxinv.gymnax` adapts it to gymnax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxinv.core import streams
from jaxinv.core.arrays import ceil_div, flatten_to_vector, is_traced
from jaxinv.core.component import prepared, replace_unvalidated
from jaxinv.core.conformance import sample_draws, sample_period_draw
from jaxinv.core.problem import Action, Draws, Metrics, Problem, State, configure_problem, resolve_episode
from jaxinv.core.simulation import Streams
from jaxinv.core.spaces import Box, Space
from jaxinv.core.transition import compute_transition


class EnvState(NamedTuple):
    """The state of an environment.

    Attributes:
        inner: The problem's state.
        time: The number of periods simulated so far.
    """

    inner: State
    time: Int[Array, ""]


class StepResult(NamedTuple):
    """The result of one period of an environment.

    Attributes:
        observation: The next observation, as a vector.
        state: The next state.
        reward: The negative of the period's `cost`, or NaN if the action was not allowed.
        terminated: Always false, since no problem has a terminal state.
        truncated: True from the episode's last period on.
        info: The period's metrics.
    """

    observation: Float[Array, " entry"]
    state: EnvState
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    info: Metrics


class Environment:
    """A stateless environment. Each method's last argument, `params`, is the problem; by default `default_params`.

    >>> import jaxinv
    >>> env, problem = jaxinv.make({"kind": "inventory", "lead_time": 2, "demand": "poisson"})
    >>> observation, state = env.reset(jax.random.key(0), problem)
    >>> observation, state, reward, terminated, truncated, info = env.step(jax.random.key(1), state, 7, problem)
    >>> observation[2:].tolist(), bool(reward == -9 * info["demand"])
    ([0.0, 7.0], True)
    """

    def __init__(self, problem: Problem) -> None:
        self.default_params = problem

    def reset(self, key: Array | Streams, params: Problem | None = None) -> tuple[Array, EnvState]:
        """Return the initial observation and state, which are those of `simulate` with the same `key`."""
        return _reset_environment(self._resolve_problem(params), key)

    def step(self, key: Array, state: EnvState, action: Action, params: Problem | None = None) -> StepResult:
        """Simulate one period, with random inputs drawn from `key`."""
        return _step_with_key(self._resolve_problem(params), key, state, action)

    def draws(self, key: Array | Streams, params: Problem | None = None) -> Draws:
        """Return the random inputs of `simulate` with the same `key`, with the periods along the first axis."""
        return _sample_episode_draws(self._resolve_problem(params), key)

    def advance(self, draw: Draws, state: EnvState, action: Action, params: Problem | None = None) -> StepResult:
        """Simulate one period, with one period of `draws` as its random inputs."""
        return _step_with_draw(self._resolve_problem(params), draw, state, action)

    def observe(self, state: EnvState, params: Problem | None = None) -> Array:
        """Return the observation of `state`, as a vector."""
        return flatten_to_vector(self._resolve_problem(params).observe(state.inner))

    def action_space(self, params: Problem | None = None) -> Space:
        """Return the action space. If `params` is traced, it is that of `default_params`."""
        with jax.ensure_compile_time_eval():
            return self._resolve_concrete_problem(params).action_space()

    def observation_space(self, params: Problem | None = None) -> Box:
        """Return the observation space. If `params` is traced, it is that of `default_params`."""
        with jax.ensure_compile_time_eval():
            return self._resolve_concrete_problem(params).observation_space()

    def _resolve_problem(self, params: Problem | None) -> Problem:
        default = self.default_params
        problem = default if params is None else params
        problem = prepared(replace_unvalidated(problem, episode=resolve_episode(problem)))
        return (
            problem.add_parameter_hint(prepared(default))
            if is_traced(params) and type(params) is type(default)
            else problem
        )

    def _resolve_concrete_problem(self, params: Problem | None) -> Problem:
        """The size of a space cannot be traced."""
        return configure_problem(self.default_params if params is None or is_traced(params) else params)


@jax.jit
def _reset_environment(problem: Problem, key: Array | Streams) -> tuple[Array, EnvState]:
    run_streams = Streams.from_key(key)
    state = problem.start(streams.key_for(run_streams.problem, run_streams.replication, 0))
    return flatten_to_vector(problem.observe(state)), EnvState(state, jnp.zeros((), "int32"))


@jax.jit
def _step_with_key(problem: Problem, key: Array, state: EnvState, action: Action) -> StepResult:
    return _step_with_draw(problem, sample_period_draw(problem, key), state, action)


@jax.jit
def _step_with_draw(problem: Problem, draw: Draws, state: EnvState, action: Action) -> StepResult:
    problem = problem.scored_from(resolve_episode(problem).warmup)
    result = compute_transition(problem, state.inner, action, draw)
    time = state.time + 1
    return StepResult(
        observation=flatten_to_vector(problem.observe(result.next_state)),
        state=EnvState(result.next_state, time),
        reward=jnp.where(result.is_allowed, -result.metrics["cost"], jnp.nan),
        terminated=jnp.array(False),
        truncated=time >= resolve_episode(problem).periods,
        info=result.metrics,
    )


@jax.jit
def _sample_episode_draws(problem: Problem, key: Array | Streams) -> Draws:
    run_streams = Streams.from_key(key)
    periods = resolve_episode(problem).periods
    block_indices = 1 + jnp.arange(ceil_div(periods, streams.BLOCK_PERIODS))
    keys = streams.key_for(run_streams.problem, run_streams.replication, block_indices)
    blocks = jax.vmap(lambda key: sample_draws(problem, key))(keys)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:periods], blocks)
