"""A problem's base policy: the one that `rollout` improves on, and that `neural` must beat."""

from typing import Protocol, runtime_checkable

import jax
from jax import Array

from jaxinv.core import Policy, Problem, require
from jaxinv.core.arrays import KEY_SHAPE
from jaxinv.core.binding import bind_problem, needs_training, prepare_policy
from jaxinv.learning.random import Random


@runtime_checkable
class HasBasePolicy(Protocol):
    """A problem with a simple, reasonable policy."""

    def get_base_policy(self) -> Policy:
        """Return a policy with no memory. It is fitted or solved, if it needs that."""


def bind_base_policy(problem: Problem) -> Policy:
    """Return the base policy of the prepared `problem`, bound to it. The default is `random`."""
    return bind_problem(problem.get_base_policy() if isinstance(problem, HasBasePolicy) else Random(), problem)


def prepare_base_policy(problem: Problem, periods: int, key: Array) -> Policy:
    """Return the base policy of `problem`, fitted for a run of `periods` periods.

    Raises:
        ParameterError: If the policy has memory, must be trained, or is given the hidden state.
    """
    policy = prepare_policy(bind_base_policy(problem), periods, key)
    location = f"{type(problem).__name__}.get_base_policy"
    name = type(policy).__name__
    require(not needs_training(policy), location, f"must return a policy that needs no training; got {name}")
    require(policy.given != "state", location, f'must return a policy that is not given the "state"; got {name}')
    has_memory = bool(jax.tree.leaves(jax.eval_shape(policy.start, KEY_SHAPE)))
    require(not has_memory, location, f"must return a policy without memory; got {name}")
    return policy
