"""The problem that a generalist is bound to. Binding reads its parameters, so it cannot be repeated under `jit`."""

from collections.abc import Iterator
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxinv.core import Component, Problem, Status, derived, require
from jaxinv.core.binding import PolicyT, replace_horizon
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.core.problem import configure_problem, resolve_episode
from jaxinv.core.registry import serializable

_TRACED_MESSAGE = (
    "cannot be bound to a problem whose parameters are traced; close over the problem under jit or vmap, "
    "or first call policy.bind_target(problem) outside them"
)


@serializable("family.target")
class Target(Component):
    """The parameters of the problem that a generalist is bound to.

    Attributes:
        numbers: The numeric parameters.
        categories: The others.
        status: `Status.REFUSED` if the generalist runs on a traced problem with other numbers, and otherwise `OK`.
    """

    numbers: np.ndarray = derived()
    categories: tuple[str, ...] = derived((), static=True)
    status: ArrayLike | None = derived()

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Return the record of a prepared `problem` that is not traced."""
        numbers, categories = _split_parameters(problem)
        return cls(numbers=np.concatenate([np.ravel(number) for number in numbers], dtype=float), categories=categories)

    def get_status(self) -> ArrayLike:
        """Return the status of a run."""
        return Status.OK if self.status is None else self.status


def configure_for_target(policy: PolicyT, problem: Problem) -> tuple[PolicyT, Problem]:
    """Return `policy` and `problem`, both set up for the problem's run length, unless `problem` already is."""
    if problem.is_prepared and not problem.episode:
        return policy, problem
    return replace_horizon(policy, float(resolve_episode(problem).periods)), configure_problem(problem)


def compare_target(target: Target | None, problem: Problem) -> Target:
    """Return `target` for runs on the traced `problem`, which fail unless it has the same parameters.

    Raises:
        ParameterError: If there is no target, or `problem` has another structure.
    """
    numbers, categories = _split_parameters(problem)
    values = jnp.concatenate([jnp.ravel(jnp.asarray(number, float)) for number in numbers])
    has_structure = target is not None and (target.categories, target.numbers.shape) == (categories, values.shape)
    require(has_structure, "a generalist", _TRACED_MESSAGE)
    assert target is not None
    is_equal = (values == jnp.asarray(target.numbers, float)).all()
    return replace_unvalidated(target, status=jnp.where(is_equal, Status.OK, Status.REFUSED))


def _split_parameters(problem: Problem) -> tuple[list[ArrayLike], tuple[str, ...]]:
    values = list(_iterate_parameters(problem))
    numbers = [value for value in values if not isinstance(value, str)]
    return [np.zeros(0), *numbers], tuple(value for value in values if isinstance(value, str))


def _iterate_parameters(value: object) -> Iterator[ArrayLike | str]:
    if isinstance(value, Component):
        yield type(value).__name__
        value = [getattr(value, name) for name in get_parameters(type(value))]
    if isinstance(value, tuple | list):
        for entry in value:
            yield from _iterate_parameters(entry)
    else:
        yield "none" if value is None else value  # type: ignore[misc]
