"""Whether a user's subclass of a built-in problem still has the built-in model, which the exact solvers assume."""

import dataclasses
import inspect
from collections.abc import Collection
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxinv.core.arrays import KEY_SHAPE
from jaxinv.core.component import Component, construct_unvalidated, is_builtin_class, prepared
from jaxinv.core.problem import Problem

ComponentT = TypeVar("ComponentT", bound=Component)


def find_builtin_class(component: Component) -> type:
    """Return the nearest class in jaxinv that `component` is an instance of."""
    return next(cls for cls in type(component).__mro__ if is_builtin_class(cls) and issubclass(cls, Component))


def find_overrides(component: Component, base_class: type | None = None) -> set[str]:
    """Return the members, other than fields, that subclasses of `base_class` (by default built-in) redefine."""
    if is_builtin_class(type(component)):
        return set()
    builtin = base_class or find_builtin_class(component)
    defined = {name for cls in type(component).__mro__ if cls not in builtin.__mro__ for name in vars(cls)}
    members = {name for name in dir(builtin) if not name.startswith(("__", "_abc"))}
    return defined & members - {field.name for field in dataclasses.fields(builtin)}


def cast_to_builtin(component: ComponentT, base_class: type | None = None) -> ComponentT:
    """Return an instance of `base_class`, by default the built-in one, with the field values of `component`."""
    builtin = base_class or find_builtin_class(component)
    if builtin is type(component):
        return component
    return construct_unvalidated(
        builtin, **{field.name: getattr(component, field.name) for field in dataclasses.fields(builtin)}
    )


def find_dynamics_change(
    problem: Problem,
    relevant_members: Collection[str] | None = None,
    compares_start: bool = True,
    base_class: type | None = None,
) -> str | None:
    """Describe how a subclass changes the transitions or the cost of its built-in class, or return None.

    An override changes nothing if a period still lowers to the same program, as when it only adds a metric.

    Args:
        problem: A problem with concrete parameters.
        relevant_members: The members whose overrides can matter; by default all.
        compares_start: Whether a different initial state is a change.
        base_class: The class to compare with; by default the nearest built-in one.
    """
    overrides = {
        name for name in find_overrides(problem, base_class) if relevant_members is None or name in relevant_members
    }
    if not overrides:
        return None
    builtin = base_class or find_builtin_class(problem)
    if not inspect.isabstract(builtin):
        problem = prepared(problem)
        parent = cast_to_builtin(problem, builtin)
        programs = {
            _lower_period(problem, problem, parent),
            _lower_period(parent, parent if compares_start else problem, parent),
        }
        if len(programs) == 1 and None not in programs:
            return None
    names = ", ".join(f"`{name}`" for name in sorted(overrides))
    return f"{type(problem).__name__} overrides {names}, and so changes the dynamics or the cost of {builtin.__name__}"


def _lower_period(problem: Problem, initial_state_source: Problem, parent: Problem) -> str | None:
    """Return the program of one period without its unused results, or None if it needs other inputs than `parent`."""

    def simulate_period(key: Array, state: object, action: Array, warmup: Array) -> list[Array]:
        simulated = jax.tree.map(jnp.asarray, problem).scored_from(warmup)
        draw = jax.tree.map(lambda leaf: leaf[0], simulated.draw(key, 1))
        next_state, quantities = simulated.step(state, action, draw)
        metrics = simulated.score(quantities)
        costs = metrics["cost"], metrics[problem.accounts.gaps_on]
        is_allowed = simulated.allows(state, action, next_state)
        return jax.tree.leaves(
            (initial_state_source.start(key), simulated.get_full_state(next_state), costs, is_allowed)
        )

    try:
        state = jax.eval_shape(initial_state_source.start, KEY_SHAPE)
        action = jax.eval_shape(parent.action_space().sample, KEY_SHAPE)
        arguments = KEY_SHAPE, state, action, jnp.int32(0)
        traced = jax.make_jaxpr(simulate_period)(*arguments)
    except (AttributeError, TypeError, ValueError, KeyError):  # the parent cannot step the subclass's state
        return None
    pruned, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    evaluate = jax.jit(lambda *leaves: jax.core.eval_jaxpr(pruned, traced.consts, *leaves), keep_unused=True)
    return evaluate.lower(*jax.tree.leaves(arguments)).as_text()
