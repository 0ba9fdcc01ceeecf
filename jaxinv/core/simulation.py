"""Simulate one run of a policy on a problem, as a function that supports `jit`, `vmap` and `grad`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, PyTree

from jaxinv.core import streams
from jaxinv.core.binding import bind_problem, is_retargetable, needs_building, retarget_policy, specialize
from jaxinv.core.component import is_builtin_class, prepared, replace_unvalidated
from jaxinv.core.episode import Recording, RunSchedule, compute_path_columns, simulate_batch
from jaxinv.core.parameters import ParameterError, require
from jaxinv.core.part_order import validate_reordered_transfer
from jaxinv.core.policy import Policy
from jaxinv.core.problem import Episode, Metrics, Problem, configure_problem, resolve_episode
from jaxinv.core.registry import find_identifier
from jaxinv.core.transition import PeriodRecord
from jaxinv.errors import InputError, format_suggestions


class RunResult(NamedTuple):
    """The result of `simulate`.

    Attributes:
        figures: The metrics over the scored periods; NaN if the run diverged or took an action that is not allowed.
        status: A `Status`.
        path: The recorded values, with the periods along the first axis.
    """

    figures: Metrics
    status: Int[Array, ""]
    path: dict[str, PyTree]


class Streams(NamedTuple):
    """The random streams of one run, which can be used in place of a key.

    Attributes:
        problem: The identifier of the problem's stream: two 32-bit words.
        policy: That of the policy's stream.
        replication: The index of the run in both streams.
    """

    problem: ArrayLike
    policy: ArrayLike
    replication: ArrayLike = 0

    @classmethod
    def from_key(cls, key: "Array | Streams") -> "Streams":
        """Derive the streams from a JAX key, unless `key` already is a `Streams`."""
        return key if isinstance(key, Streams) else cls(*streams.derive_streams_from_key(key, 2))


def simulate(
    problem: Problem,
    policy: Policy,
    key: Array | Streams,
    periods: int | None = None,
    *,
    warmup: int | None = None,
    record: bool | str | Iterable[str] = (),
) -> RunResult:
    """Simulate one run. It supports `jit`, `vmap` and `grad`.

    Examples:
        >>> import jaxinv
        >>> _, problem = jaxinv.make({"kind": "inventory", "demand": "poisson"})
        >>> policy = jaxinv.train(problem, {"kind": "base_stock", "level": 14})
        >>> simulate(problem, policy, jax.random.key(0), periods=3, record="order").path["order"][0].item()
        14.0

    Args:
        problem: As `make` returns it.
        policy: As `train` or `load_policy` returns it.
        key: A JAX key, or a `replication` of a sweep.
        periods: The length of the run; by default the problem's.
        warmup: The number of initial periods that are not scored; by default the problem's, or 0 if `periods` is given.
        record: The entries of `path`: `True` for all, or any of "observation", "action", "memory", and the columns
            of a sweep's paths.

    Returns:
        The run's `figures`, `status` and `path`.

    Raises:
        InputError: If an argument is invalid, or the policy cannot act on the problem.
    """
    validate_is_problem(problem)
    if not isinstance(policy, Policy):
        raise ParameterError(f"policy: must be a Policy, as jaxinv.train returns; got {policy!r}")
    episode = resolve_episode(problem, periods, warmup)
    problem = prepared(problem)
    if isinstance(record, str):
        record = [record]
    recorded_names = record if isinstance(record, bool) else tuple(record)
    policy = resolve_policy(problem, policy, episode)
    return _simulate_run(replace_unvalidated(problem, episode=None), policy, key, episode, recorded_names)


def validate_is_problem(problem: object) -> None:
    """Raise a `ParameterError` unless `problem` is a `Problem`."""
    if not isinstance(problem, Problem):
        raise ParameterError(f"problem: must be a Problem, as jaxinv.make returns; got {problem!r}")


def validate_problem_class(problem: Problem, policy: Policy) -> None:
    """Raise a `ParameterError` unless `problem` is an instance of `policy.fits`."""
    message = f"is for {' or '.join(_list_public_class_names(policy.fits))}, not {type(problem).__name__}"
    require(isinstance(problem, policy.fits), type(policy).__name__, message)


def resolve_policy(problem: Problem, policy: Policy, episode: Episode) -> Policy:
    """Return `policy` ready to act on the prepared `problem`, bound for `episode` if it is unbound or a generalist.

    Raises:
        InputError: If the policy does not support the problem, or must still be fitted, solved or trained.
    """
    validate_problem_class(problem, policy)
    if needs_building(specialize(policy, problem)):
        raise InputError(
            f"{type(policy).__name__}: must be fitted, solved or trained, also after a parameter is replaced; "
            "use jaxinv.train"
        )
    if not policy.is_bound:
        return bind_problem(policy, configure_problem(problem, episode))
    if is_retargetable(policy):
        with jax.ensure_compile_time_eval():  # so that a concrete problem stays concrete under `jit`
            return retarget_policy(policy, configure_problem(problem, episode))
    validate_reordered_transfer(policy, problem)
    return policy


def _list_public_class_names(cls: type) -> list[str]:
    """Return the name of `cls` or, for a built-in base class, those of its registered subclasses."""
    if find_identifier(cls) or not is_builtin_class(cls):
        return [cls.__name__]
    subclasses: Iterable[type] = filter(is_builtin_class, cls.__subclasses__())
    return [name for subclass in subclasses for name in _list_public_class_names(subclass)]


@partial(jax.jit, static_argnames=("episode", "recorded_names"))
def _simulate_run(
    problem: Problem, policy: Policy, key: Array | Streams, episode: Episode, recorded_names: bool | tuple[str, ...]
) -> RunResult:
    run_streams = Streams.from_key(key)
    recording = Recording(episode.periods if recorded_names else 0, record_period=_PathSelector(recorded_names))
    with jax.default_matmul_precision("highest"):
        schedule = RunSchedule(*episode, run_streams.problem, run_streams.policy)
        outcome = simulate_batch(problem, policy, schedule, jnp.asarray(run_streams.replication, "uint32"), recording)
    return RunResult(outcome.metrics, outcome.status, outcome.path or {})


@dataclass(frozen=True)
class _PathSelector:
    """Selects the entries of a period that `simulate` records."""

    names: bool | tuple[str, ...]

    def __call__(self, problem: Problem, period: PeriodRecord) -> dict[str, PyTree]:
        available = compute_path_columns(problem, period)
        available |= {"observation": period.observation, "action": period.action, "memory": period.policy_state}
        if isinstance(self.names, bool):
            return available
        for name in set(self.names) - available.keys():
            raise InputError(f"record: unknown name {name!r}; {format_suggestions(name, available)}")
        return {name: available[name] for name in self.names}
