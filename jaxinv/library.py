"""Build problems and policies as objects, outside any sweep."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core import Component, Episode, Policy, Problem, require
from jaxinv.core.arrays import is_traced
from jaxinv.core.binding import (
    bind_problem,
    needs_building,
    needs_training,
    replace_horizon,
    reset_derived_fields,
    specialize,
)
from jaxinv.core.component import is_builtin_class, replace_unvalidated
from jaxinv.core.environment import Environment
from jaxinv.core.parameters import get_parameters
from jaxinv.core.problem import build_training_simulator, configure_problem, resolve_episode
from jaxinv.core.simulation import Streams, resolve_policy, validate_is_problem, validate_problem_class
from jaxinv.engine import memory, policy_building, program
from jaxinv.errors import InputError
from jaxinv.learning import Agent
from jaxinv.learning.family.base import ProblemDistribution
from jaxinv.learning.family.generalist import Generalist
from jaxinv.out_of_memory import report_out_of_memory
from jaxinv.spec import kinds, saved, spec_file  # noqa: F401 - `kinds` registers the classes that `load_policy` needs
from jaxinv.spec.grid import build_component
from jaxinv.spec.kinds import find_class
from jaxinv.spec.settings import SweepSettings
from jaxinv.spec.spec import load_spec
from jaxinv.spec.tables import to_table
from jaxinv.spec.training_distribution import TrainingDistribution, list_distribution, parse_distribution

ProblemSource = spec_file.SpecSource | Problem
PolicySource = Mapping[str, object] | str | type[Policy] | Policy
DistributionSource = Mapping[str, object] | Sequence[Problem | Mapping[str, object]] | ProblemDistribution
ComponentT = TypeVar("ComponentT", bound=Component)


def make(source: ProblemSource, problem: str | None = None) -> tuple[Environment, Problem]:
    """Build a problem, and an environment of pure functions for it. `jaxinv.gymnax.make` builds one for gymnax.

    >>> environment, problem = make({"kind": "inventory", "lead_time": 2})
    >>> problem.lead_time, environment.observation_space().shape
    (2, (4,))

    Args:
        source: One problem's table, such as `{"kind": "inventory"}`, a `Problem`, or a spec as `run` takes it.
        problem: The name of one of the spec's problems, if it has several.

    Returns:
        The environment and the problem, which keeps the `periods` and `warmup` of its spec.

    Raises:
        InputError: If `source` is invalid, or `problem` does not identify one of its problems.
    """
    selected, _ = load_problem(source, problem)
    return Environment(selected), selected


def train(
    problem: Problem | DistributionSource,
    policy: PolicySource,
    seed: int = 0,
    *,
    periods: int | None = None,
    warmup: int | None = None,
) -> Policy:
    """Bind a policy to a problem, and fit, solve or train it if it needs that.

    >>> _, problem = make({"kind": "inventory", "demand": "poisson"})
    >>> train(problem, {"kind": "base_stock", "level": 14}).level
    14.0

    Args:
        problem: As `make` returns it. To train a generalist, a list of problems or of their tables, a table with
            ranges and lists, or a `ProblemDistribution`.
        policy: One policy's table, such as `{"kind": "neural"}`, a kind alone, or a `Policy`. The table's `trained_on`
            may give a generalist's training distribution, in which case the result is for `problem`.
        seed: The seed of the fit or the training. The result is the first policy of a sweep with this `seed`.
        periods: The length of the runs that the policy is for; by default the problem's.
        warmup: The number of initial periods that are not scored; by default the problem's, or 0 if `periods` is given.

    Returns:
        A policy that is ready to act.

    Raises:
        InputError: If the policy is invalid, does not support the problem, or must be built from traced values.
    """
    is_valid_seed = isinstance(seed, int | np.integer) and 0 <= seed < 2**32
    require(is_valid_seed, "seed", f"must be an integer from 0 to 2^32 - 1; got {seed!r}")
    with report_out_of_memory("jaxinv.train"):
        trained_on = None
        if isinstance(policy, dict):
            policy = dict(policy)
            trained_on = policy.pop("trained_on", None)
        if trained_on is None and isinstance(problem, list | tuple | dict | ProblemDistribution):
            return _train_generalist(_load_distribution(problem, seed, periods, warmup), parse_policy(policy), seed)
        validate_is_problem(problem)
        assert isinstance(problem, Problem)
        episode = resolve_episode(problem, periods, warmup)
        if trained_on is None:
            return _build_policy(problem, parse_policy(policy), episode, seed)
        distribution = _load_distribution(trained_on, seed, default_episode=episode)
        generalist = _train_generalist(distribution, parse_policy(policy), seed)
        return replace_horizon(resolve_policy(problem, generalist, episode), float(episode.periods))


def replication(number: ArrayLike, seed: int = 0, stage: str = "confirm", stream: int = 0) -> Streams:
    """Return the random streams of one run of a sweep, which `simulate` and the environments take in place of a key.

    Args:
        number: The index of the replication. It may be traced.
        seed: The sweep's `seed`.
        stage: The sweep's stage, such as "tune" or "confirm".
        stream: The index of the policy's random stream.
    """
    return program.create_run_streams(number, seed, stage, stream)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a file that `policy.save` wrote. This executes no code from it, so a user's class must already be defined.

    Raises:
        InputError: If the file is damaged, is of a later format, or needs a class that is not defined.
    """
    return saved.load_policy(path)


def load_problem(
    source: ProblemSource, name: str | None, defaults_to_first: bool = False
) -> tuple[Problem, SweepSettings]:
    """Return an unprepared problem, and the settings of its spec.

    Args:
        source: As `make` takes it.
        name: The name of one of the spec's problems.
        defaults_to_first: Whether `name` may be None for a spec of several problems.
    """
    if isinstance(source, Problem):
        return replace_unvalidated(source, episode=resolve_episode(source)), SweepSettings()
    traced: dict[str, PyTree] = {}
    if isinstance(source, dict) and "kind" in source:
        concrete, traced = _split_traced_values(source)
        source = {"problem": concrete}
    spec = load_spec(source, problems_only=True)
    if name is None and len(spec.scenarios) > 1 and not defaults_to_first:
        raise InputError(
            f"{spec.name}: has {len(spec.scenarios):,} problems; select one, as in problem={spec.scenarios[0].name!r}"
        )
    scenario = spec.scenarios[0] if name is None else spec.get_scenario(name)
    episode = Episode(scenario.periods, scenario.warmup)
    problem = replace_unvalidated(_convert_lists_to_arrays(scenario.problem), episode=episode)
    return _replace_nested(problem, traced), spec.settings


def parse_policy(policy: PolicySource) -> Policy:
    """Return the unbound policy that a table, a kind or a `Policy` describes."""
    if isinstance(policy, Policy):
        return reset_derived_fields(policy.agent if isinstance(policy, Generalist) else policy)
    table, traced = _split_traced_values(policy if isinstance(policy, dict) else {"kind": policy})
    kind = table.pop("kind", None)
    is_class = isinstance(kind, type) and issubclass(kind, Policy)
    cls = kind if is_class else find_class(Policy, kind, "the policy")
    return _replace_nested(build_component(cls, spec_file.normalize_table(table), "the policy"), traced)


def _build_policy(problem: Problem, policy: Policy, episode: Episode, seed: int) -> Policy:
    validate_problem_class(problem, policy)
    must_build = needs_building(specialize(policy, problem))
    message = "cannot be fitted, solved or trained under jit, vmap or grad; call jaxinv.train outside them"
    require(not (must_build and is_traced(problem, policy)), type(policy).__name__, message)
    with jax.default_matmul_precision("highest"):
        policy.suits(problem)
        problem = configure_problem(problem, episode)
        policy = replace_horizon(bind_problem(policy, problem), float(episode.periods))
        return _prepare_and_train(policy, problem, episode, seed) if must_build else policy


def _load_distribution(
    source: object,
    seed: int,
    periods: int | None = None,
    warmup: int | None = None,
    default_episode: Episode | None = None,
) -> TrainingDistribution:
    """Return the distribution of a table or a list. `periods` and `warmup` override its own."""
    location = "the training distribution"
    if isinstance(source, ProblemDistribution):
        source = {"kind": type(source)} | to_table(source)
    if isinstance(source, dict):
        overrides = {name: value for name, value in (("periods", periods), ("warmup", warmup)) if value is not None}
        return parse_distribution(spec_file.normalize_table(source | overrides), default_episode, seed, location)
    if not (isinstance(source, list | tuple) and source and all(isinstance(item, Problem | dict) for item in source)):
        raise InputError(f"{location}: must be a problem's table, or a list of problems or tables; got {source!r}")
    problems = [load_problem(item, None)[0] for item in source]
    require(not is_traced(problems), location, "must not be traced; call jaxinv.train outside jit, vmap and grad")
    episode = resolve_episode(max(problems, key=resolve_episode), periods, warmup)
    return list_distribution(problems, episode, location)


def _train_generalist(distribution: TrainingDistribution, agent: Policy, seed: int) -> Policy:
    distribution.validate_agent(agent, "the policy")
    with jax.default_matmul_precision("highest"):
        family = distribution.build_family(agent)
        generalist = Generalist.from_agent(agent, family, distribution.training_range)
        episode = distribution.episode
        return _prepare_and_train(replace_horizon(generalist, float(episode.periods)), family, episode, seed)


def _prepare_and_train(policy: Policy, problem: Problem, episode: Episode, seed: int) -> Policy:
    memory.validate_preparation_memory(policy, episode.periods)
    policy = policy_building.prepare_with_seed(policy, episode.periods, seed)
    if not needs_training(policy):
        return policy
    return _train_agent(cast(Agent, policy), build_training_simulator(problem, episode), seed)


def _train_agent(agent: Agent, problem: Problem, seed: int) -> Policy:
    trainer = policy_building.create_trainer([agent], problem, [policy_building.create_training_stream(seed)])
    (final,) = deque(trainer.run(trainer.start()), maxlen=1)
    curve = {"periods": trainer.periods_trained.astype(float), "cost": final.curve[0]}
    trained = agent.with_learnt(jax.tree.map(lambda leaf: leaf[0], final.best_learnt))
    return replace_unvalidated(trained, learning_curve=curve, training_improved=float(final.improved[0]))


def _split_traced_values(table: dict[str, PyTree]) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
    """Split a nested table into its concrete values and its traced values, which a spec cannot hold."""
    concrete: dict[str, PyTree] = {}
    traced: dict[str, PyTree] = {}
    for name, value in table.items():
        members = spec_file.convert_named_list(value) if isinstance(value, list) else None
        if isinstance(value, dict):
            concrete[name], nested_traced = _split_traced_values(value)
            if nested_traced:
                traced[name] = nested_traced
        elif isinstance(members, dict) and is_traced(value):
            concrete_members, traced[name] = _split_traced_values(members)
            concrete[name] = list(concrete_members.values())
        elif is_traced(value):
            traced[name] = value
        else:
            concrete[name] = value
    return concrete, traced


def _replace_nested(component: ComponentT, changes: dict[str, PyTree]) -> ComponentT:
    """Apply `changes`, in which a dict holds the changes to a nested component, or to named members by name."""
    changes = dict(changes)
    for name, nested_changes in changes.items():
        if not isinstance(nested_changes, dict):
            continue
        child = getattr(component, name)
        if isinstance(child, tuple):
            changes[name] = tuple(_replace_nested(member, nested_changes.get(member.name, {})) for member in child)
        else:
            changes[name] = _replace_nested(child, nested_changes)
    return component.replace(**changes)


def _convert_lists_to_arrays(component: ComponentT) -> ComponentT:
    """A list would be one pytree leaf for each of its numbers."""
    changes: dict[str, object] = {}
    for name, parameter in get_parameters(type(component)).items():
        value = getattr(component, name)
        can_be_leaf = not parameter.static or isinstance(parameter.default, str)
        if isinstance(value, Component):
            changes[name] = _convert_lists_to_arrays(value)
        elif parameter.member_class:
            changes[name] = tuple(map(_convert_lists_to_arrays, value))
        elif isinstance(value, list) and can_be_leaf and is_builtin_class(type(component)):
            changes[name] = np.array(value, float)
    return replace_unvalidated(component, **changes)
