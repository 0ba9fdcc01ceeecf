"""Validate what a user's class returns. The checks read only shapes, at trace time, and so cost no run time."""

from collections.abc import Iterable
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from jaxinv.core.component import Component, is_builtin_class
from jaxinv.core.parameters import require
from jaxinv.core.problem import Draws, Metrics
from jaxinv.core.serialization import list_named_leaves
from jaxinv.core.streams import BLOCK_PERIODS

# The columns that result tables have besides the metrics.
RESERVED_COLUMNS = (
    *("problem", "policy", "stage", "tuning", "replication", "point", "period", "seed", "status", "runs", "failed"),
    *("rank", "given", "low", "high", "gap", "note", "best_point", "tune_failed", "cost_per_period"),
    *("objective", "objective_low", "objective_high", "bounds", "edge", "outside_range"),
)


class DrawSource(Protocol):
    """A problem, a policy or a demand model."""

    def draw(self, key: Array, periods: int, /) -> Draws:
        """Return the random inputs of `periods` periods, along the first axis."""


def validate_scalar(value: ArrayLike, name: str) -> Float[Array, ""]:
    """Return `value` as a float, or raise a `ParameterError` that names `name` if it is not a scalar."""
    number = jnp.asarray(value, float)
    require(number.shape == (), name, f"must be one number a period, not an array of shape {number.shape}")
    return number


def sample_draws(source: DrawSource, key: Array, periods: int = BLOCK_PERIODS) -> Draws:
    """Return `source.draw(key, periods)`, and validate its length: JAX silently clamps an out-of-bounds index."""
    draws = source.draw(key, periods)
    for shape in map(jnp.shape, jax.tree.leaves(draws)):
        message = f"must return arrays with {periods} periods along the first axis; got shape {shape}"
        require(shape[:1] == (periods,), f"{type(source).__name__}.draw", message)
    return draws


def sample_period_draw(source: DrawSource, key: Array) -> Draws:
    """Return the random inputs of one period, without a period axis."""
    return jax.tree.map(lambda leaf: leaf[0], sample_draws(source, key, 1))


def validate_metrics(source: Component, metrics: Metrics, existing_names: Iterable[str] = ()) -> Metrics:
    """Return the `metrics` of `source`.

    Raises:
        ParameterError: If they are not a dict, or a name is in `RESERVED_COLUMNS` or `existing_names`.
    """
    class_name = type(source).__name__
    message = f"its metrics must be a dict of arrays; got {type(metrics).__name__}"
    require(isinstance(metrics, dict), class_name, message)
    for name in metrics:
        message = f"the metric {name!r} would replace the column of that name; rename it"
        require(name not in (*RESERVED_COLUMNS, *existing_names), class_name, message)
    return metrics


def has_user_class(*values: object) -> bool:
    """Return whether any of `values`, or any component nested in them, is a component of a user's class."""
    members = (member for value in values for member in (value if isinstance(value, tuple) else [value]))
    return any(
        not is_builtin_class(type(member)) or has_user_class(*vars(member).values())
        for member in members
        if isinstance(member, Component)
    )


def flatten_columns(values: dict[str, PyTree]) -> dict[str, Array]:
    """Give each array of a composite value, such as a `Hybrid` action, its own name: `action.0`, `action.1`."""
    return {name: leaf for prefix, value in values.items() for name, leaf in list_named_leaves(value, prefix)}
