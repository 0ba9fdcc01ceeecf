"""A job's arguments, and the program that runs its tiles on either back end."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core import Policy, Problem, require, streams
from jaxinv.core.arrays import is_key
from jaxinv.core.backends import Backend
from jaxinv.core.binding import needs_building
from jaxinv.core.component import split_derived_fields
from jaxinv.core.episode import Outcome, RunSchedule
from jaxinv.core.simulation import Streams
from jaxinv.engine.batches import find_distinct_leaves, is_stackable
from jaxinv.engine.jobs import Job, has_policy_per_problem
from jaxinv.store.phases import STAGES


class JobProgram(Protocol):
    """A job that is prepared, and compiled for one device."""

    backend: Backend
    arguments: "JobArguments"
    tile_capacity: int  # the maximum number of tiles in one call; does not affect results

    def __call__(self, tiles: range, extent: tuple[int, ...]) -> Outcome:
        """Run `tiles`, and return the first `extent` of each array's axes [tile, layer, row, column]."""


class SharedJobArguments(NamedTuple):
    """The arguments that all tiles of a job share."""

    problem: Problem
    derived: dict[str, PyTree]  # the policy's derived fields
    schedule: RunSchedule


class JobArguments(NamedTuple):
    """NumPy arrays at the job's precision."""

    shared: SharedJobArguments
    parameters: Policy  # those of the job's first point, without the derived fields
    varying: dict[int, np.ndarray]  # see `ProblemBatch`
    precision: str


def cast_leaves(tree: PyTree, precision: str) -> PyTree:
    """Return NumPy arrays, with floats at `precision` and signed integers in 32 bits."""
    dtypes = {"f": np.dtype(precision), "i": np.dtype(np.int32)}

    def cast_leaf(leaf: ArrayLike) -> ArrayLike:
        if is_key(leaf):
            return leaf
        array = np.asarray(leaf)
        return array.astype(dtypes.get(array.dtype.kind, array.dtype), copy=False)

    return jax.tree.map(cast_leaf, tree)


def build_arguments(job: Job, policy: Policy, seed: int, precision: str) -> JobArguments:
    """Return the arguments that run `job` with the prepared or trained `policy`."""
    parameters, derived = split_derived_fields(policy)
    job_streams = _get_cached_streams(0, seed, job.phase.stage, job.policy_grid.stream)
    schedule = RunSchedule(
        np.int32(job.scenario.periods), np.int32(job.scenario.warmup), job_streams.problem, job_streams.policy
    )
    shared = SharedJobArguments(job.problem, derived, schedule)
    return JobArguments._make([*cast_leaves((shared, parameters, job.batch.varying), precision), precision])


def build_batch_arguments(job: Job, policies: Sequence[Policy], seed: int, precision: str) -> JobArguments:
    """Return the arguments that run `job` with a built policy for each of its problems, or one for all."""
    arguments = build_arguments(job, policies[0], seed, precision)
    if not needs_building(job.policy):
        return arguments
    # The plan has stacked the problems' leaves, which precede the policies'. Building has changed the latter.
    offset = len(jax.tree.leaves(job.problem))
    varying = {index: rows for index, rows in arguments.varying.items() if index < offset}
    # With every leaf stacked, the jobs of one shape share a compilation, whichever values their policies differ in.
    stacks_all = has_policy_per_problem(job.batch, job.policy_grid, job.policy) and is_stackable(policies[0])
    if len(policies) == 1 and not stacks_all:
        return arguments._replace(varying=varying)
    fields = cast_leaves(_get_dynamic_fields(policies[0]), precision)
    leaf_lists = [jax.tree.leaves(_get_dynamic_fields(policy)) for policy in policies]
    for index in range(len(leaf_lists[0])) if stacks_all else find_distinct_leaves(leaf_lists):
        varying[offset + index] = cast_leaves(np.array([leaves[index] for leaves in leaf_lists]), precision)
    return arguments._replace(shared=arguments.shared._replace(derived=fields), varying=varying)


def _get_dynamic_fields(policy: Policy) -> dict[str, PyTree]:
    """Return the fields of `policy` that are not static. Building may set a parameter, such as a fitted level."""
    parameters, derived = split_derived_fields(policy)
    names = {path[0].name for path, _ in jax.tree.leaves_with_path(parameters)}
    return derived | {name: getattr(policy, name) for name in names}


def create_run_streams(replication: ArrayLike, seed: int, stage: str, stream: int) -> Streams:
    """Return the random streams of one run of a sweep.

    Args:
        replication: The index of the replication.
        seed: The sweep's `seed` setting.
        stage: "tune" or "confirm".
        stream: The policy's `stream` setting.
    """
    require(stage in STAGES, "stage", f"must be one of {', '.join(STAGES)}; got {stage!r}")
    problem_stream = streams.derive_stream(seed, STAGES.index(stage), streams.PROBLEM_STREAM)
    policy_stream = streams.derive_stream(seed, STAGES.index(stage), streams.PROBLEM_STREAM + 1 + stream)
    return Streams(problem_stream, policy_stream, replication)


_get_cached_streams = lru_cache(64)(create_run_streams)  # avoids hashing the seed again for each job
