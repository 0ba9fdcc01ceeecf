"""The distribution of problems that a generalist is trained on."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import jax
import numpy as np
from cachetools import LRUCache, cached

from jaxinv.core import Component, Episode, Policy, Problem, streams
from jaxinv.core.binding import needs_training, specialize
from jaxinv.core.parameters import encode_json_value
from jaxinv.core.problem import configure_problem, resolve_episode
from jaxinv.errors import InputError
from jaxinv.learning.family.base import ProblemDistribution, ProblemFamily
from jaxinv.learning.family.parameter_ranges import ParameterRange, compute_parameter_ranges, read_parameter_values
from jaxinv.learning.family.pooled_family import build_family
from jaxinv.spec import plugins
from jaxinv.spec.components import validate_component
from jaxinv.spec.entries import split_entry
from jaxinv.spec.grid import build_component
from jaxinv.spec.kinds import KINDS, find_class, find_kind
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.settings import MAX_INSTANCES, CommonDistributionKeys
from jaxinv.spec.table_distribution import TableDistribution
from jaxinv.spec.tables import SpecTable

_INSTANCE_STAGE = 2**31  # the stream of the instances, far from the stages and tunings of a sweep


@dataclass(frozen=True, eq=False)
class TrainingDistribution:
    """A pool of problems, which are sampled and prepared only when they are needed.

    Attributes:
        first_problem: A problem of the class of the instances.
        list_instances: Returns the unprepared instances.
        episode: The length and the warm-up of their runs.
        classes: Every class that they are built from.
        location: The prefix of error messages.
        identity: Equal for distributions with equal instances, or None if that is not known.
        limits: The ends of the ranges that they are sampled from, each as {dotted name: value}.
        resolved: The value of `trained_on` in a resolved spec.
        sources: The spec's scenarios that are its instances, if it lists names.
    """

    first_problem: Problem
    list_instances: Callable[[], list[Problem]]
    episode: Episode
    classes: set[type]
    location: str
    identity: Hashable = None
    limits: Sequence[Mapping[str, float]] = ()
    resolved: object = None
    sources: Sequence[Scenario] = ()

    @cached_property
    def instances(self) -> list[Problem]:
        """The unprepared problems."""
        return _list_instances(self)

    @cached_property
    def training_range(self) -> tuple[ParameterRange, ...]:
        """The range of each parameter."""
        return _compute_training_range(self)

    def validate_agent(self, policy: Policy, location: str) -> None:
        """Raise an `InputError`, whose message starts with `location`, unless `policy` can be a generalist."""
        name = find_kind(type(policy)) or type(policy).__name__
        if not needs_training(specialize(policy, self.first_problem)):
            raise InputError(
                f"{location}: only an agent can be trained on several problems, and {name} has no training steps; "
                "give it one problem, by its name in a spec or as jaxinv.make returns it"
            )
        if policy.fits is not Problem:
            raise InputError(
                f"{location}: an agent that is trained on several problems observes only their features, so it must "
                f"fit any Problem; got fits={policy.fits.__name__}"
            )
        if policy.given == "state":
            raise InputError(f'{location}: an agent that is trained on several problems cannot be given the "state"')

    def build_family(self, agent: Policy) -> ProblemFamily:
        """Return the prepared family on which the unbound `agent` is trained."""
        return _build_family(self, agent)


def _get_cache_key(distribution: TrainingDistribution, agent: Policy | None = None) -> tuple[object, ...]:
    return distribution.identity or distribution, type(agent), repr(agent), jax.config.jax_enable_x64


# `Results.policy` reads its spec again in each call, and would otherwise repeat all of this.
@cached(LRUCache(1), _get_cache_key)
def _list_instances(distribution: TrainingDistribution) -> list[Problem]:
    return distribution.list_instances()


@cached(LRUCache(1), _get_cache_key)
def _compute_training_range(distribution: TrainingDistribution) -> tuple[ParameterRange, ...]:
    return compute_parameter_ranges([*map(read_parameter_values, distribution.instances), *distribution.limits])


@cached(LRUCache(1), _get_cache_key)
def _build_family(distribution: TrainingDistribution, agent: Policy) -> ProblemFamily:
    episode = distribution.episode
    with plugins.add_error_context(distribution.location, distribution.classes):
        instances = [configure_problem(problem, episode) for problem in distribution.instances]
        # A replayed history is replaced by its model, since training on it would leak the evaluation data.
        models = [problem.get_planning_model() if problem.max_periods else problem for problem in instances]
        family = configure_problem(build_family(models, agent, episode), episode)
    assert isinstance(family, ProblemFamily)
    return family


def list_distribution(problems: list[Problem], episode: Episode, location: str) -> TrainingDistribution:
    """Return the uniform distribution on the unprepared `problems`."""
    if len(problems) > MAX_INSTANCES:
        raise InputError(f"{location}: has {len(problems):,} problems, and the limit is {MAX_INSTANCES:,}")
    return TrainingDistribution(problems[0], lambda: problems, episode, set(map(type, problems)), location)


def parse_distribution(
    entry: SpecTable, default_episode: Episode | None, seed: int, location: str
) -> TrainingDistribution:
    """Return the distribution that a table defines.

    Args:
        entry: A problem's table with ranges and lists, or that of a `ProblemDistribution`.
        default_episode: The run if `entry` has no `periods`; by default that of the problems' class.
        seed: The seed of the instances.
        location: The prefix of error messages.

    Raises:
        InputError: If `entry` is invalid. An invalid instance raises it when the instances are listed.
    """
    cls = _find_distribution_class(entry.get("kind"), location)
    keys, table = split_entry(CommonDistributionKeys, cls, entry, location)
    limits = []
    if issubclass(cls, ProblemDistribution):
        component = build_component(cls, table, location)
        classes: set[type] = {cls}

        def sample_problems(count: int, generator: np.random.Generator) -> list[Problem]:
            return [component.sample_problem(generator) for _ in range(count)]

    else:
        table_distribution = TableDistribution(cast(type[Problem], cls), table, location, keys.zip or ())
        classes = table_distribution.classes
        limits = [{name: limit} for name, limit in table_distribution.iterate_limits()]
        sample_problems = table_distribution.sample_components

    def list_instances(count: int = keys.instances) -> list[Problem]:
        generator = np.random.default_rng(streams.derive_stream(seed, _INSTANCE_STAGE))
        with plugins.add_error_context(location, classes):
            problems = sample_problems(count, generator)
        for problem in problems:
            if not isinstance(problem, Problem):
                raise InputError(f"{location}: sample_problem must return a Problem; got {problem!r}")
            validate_component(problem, f"{location}, a sampled instance")
        return problems

    (first_problem,) = list_instances(1)
    episode = Episode(keys.periods) if keys.periods else default_episode or resolve_episode(first_problem)
    if keys.warmup is not None:
        episode = episode._replace(warmup=keys.warmup)
    if episode.warmup >= episode.periods:
        raise InputError(
            f"{location}: warmup must be less than periods; got warmup={episode.warmup}, periods={episode.periods}"
        )
    classes = classes | {type(first_problem)}
    resolved = entry | {"instances": keys.instances} | episode._asdict()
    identity = json.dumps(resolved, default=encode_json_value), seed, frozenset(classes)
    return TrainingDistribution(first_problem, list_instances, episode, classes, location, identity, limits, resolved)


def _find_distribution_class(kind: object, location: str) -> type:
    """Return the class of a problem, or of a `ProblemDistribution`."""
    if plugins.is_plugin(kind):
        is_distribution = issubclass(plugins.load_class(str(kind), Component, location), ProblemDistribution)
    else:
        is_distribution = str(kind).lower() in KINDS[ProblemDistribution]
    return find_class(ProblemDistribution if is_distribution else Problem, kind, location)
