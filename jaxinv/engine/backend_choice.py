"""Choose the back end of a policy on a problem by tracing, before anything runs."""

from collections.abc import Hashable

import jax
import numpy as np
from cachetools import LRUCache, cached
from jax import Array

from jaxinv.core import Policy, Problem
from jaxinv.core.backends import BackendChoice, choose_backend, fall_back_to_xla, get_backend_setting
from jaxinv.core.binding import get_traits, needs_preparation, needs_training, retarget_policy
from jaxinv.core.conformance import has_user_class
from jaxinv.core.episode import Outcome, Recording, RunSchedule, simulate_batch
from jaxinv.engine.batches import get_signature
from jaxinv.engine.grid_point import require_agent
from jaxinv.engine.stored_trainings import get_learnt_shapes
from jaxinv.kernel import UnsupportedOperationError
from jaxinv.kernel.runtime import check_support
from jaxinv.learning import Agent
from jaxinv.spec.scenarios import Scenario

_FALLBACK_NOTE = "; falls back to XLA if the prepared policy uses an operation that kernels do not support"


def choose_job_backend(problem: Problem, policy: Policy, training_scenario: Scenario, footprint: int) -> BackendChoice:
    """Return the back end that scores `policy`, which is bound to `training_scenario`, on a prepared problem.

    The conformance tests lower every built-in class, so only a program with a plug-in is traced here.
    """
    choice = choose_backend(footprint, get_traits(policy).iterates)
    if choice.backend == "xla" or not has_user_class(problem, policy):
        return choice
    if needs_preparation(policy):  # the shapes of what `prepare` returns are not known before it runs
        return choice._replace(reason=choice.reason + _FALLBACK_NOTE) if get_backend_setting() == "auto" else choice
    training_problem = training_scenario.simulator if needs_training(policy) else None
    error = _find_unsupported_operation(problem, policy, training_problem)
    return choice if error is None else fall_back_to_xla(error)


def _get_cache_key(*components: Problem | Policy | None) -> Hashable:
    return get_signature(*components), jax.config.jax_enable_x64


@cached(LRUCache(1024), key=_get_cache_key)
def _find_unsupported_operation(
    problem: Problem, policy: Policy, training_problem: Problem | None
) -> UnsupportedOperationError | None:
    scored_policy = retarget_policy(policy, problem)
    if isinstance(policy, Agent) and training_problem is not None:
        scored_policy = require_agent(scored_policy).with_learnt(get_learnt_shapes(policy, training_problem))
    stream = np.zeros(2, np.uint32)
    schedule = RunSchedule(np.int32(1), np.int32(0), stream, stream)
    try:
        check_support(_simulate_run, (problem, scored_policy, schedule), np.zeros(1, np.uint32))
    except UnsupportedOperationError as error:
        return error
    return None


def _simulate_run(shared: tuple[Problem, Policy, RunSchedule], replication: Array) -> Outcome:
    """Simulate with every recording enabled, so that all stages of a sweep choose the same back end."""
    return simulate_batch(*shared, replication, Recording(periods=1, weights=True, bins=1))
