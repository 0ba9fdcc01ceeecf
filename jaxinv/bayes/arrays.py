"""Validation of the arrays that define an MDP and its Dirichlet counts."""

import numpy as np
from numpy.typing import ArrayLike

from jaxinv.core import require

ROW_SUM_TOLERANCE = 1e-5
_MIN_COUNT = 1e-30

Matrix = list[list[float]]
Tensor3D = list[Matrix]


def parse_array(values: ArrayLike, shapes: list[tuple[int, ...]], name: str, allows_inf: bool = False) -> np.ndarray:
    """Return `values` as a float array.

    Args:
        values: The value of the parameter.
        shapes: The valid shapes.
        name: The name of the parameter, for error messages.
        allows_inf: Whether an entry may be +inf, which forbids an action.

    Raises:
        ParameterError: If the shape is invalid, or an entry is not finite.
    """
    expected = " or ".join(map(_format_shape, shapes))
    try:
        array = np.asarray(values, float)
    except ValueError:
        require(False, name, f"must be {expected}, but its rows differ in length or are not numbers")
    require(array.shape in shapes, name, f"must be {expected}, not {_format_shape(array.shape)}")
    is_invalid = ~np.isfinite(array) & ~(allows_inf & np.isposinf(array))
    _reject_first_invalid(is_invalid, array, name, "must be finite" + ", or inf to forbid an action" * allows_inf)
    return array


def parse_costs(values: ArrayLike, transition_shape: tuple[int, ...]) -> np.ndarray:
    """Return costs[..., state, action, next state or 1]. Raise a `ParameterError` if a state has no allowed action."""
    costs = parse_array(values, [transition_shape[:-1], transition_shape], "costs", allows_inf=True)
    costs = costs.reshape(*transition_shape[:-1], -1)
    min_costs = costs.max(-1).min(-1)
    requirement = "each state needs an action that is allowed"
    _reject_first_invalid(np.isinf(min_costs), min_costs, "costs", requirement, "the minimum cost in state")
    return costs


def parse_counts(values: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return Dirichlet counts. Raise a `ParameterError` for the parameter `name` unless they are positive."""
    counts = parse_array(values, [shape], name)
    _reject_first_invalid(counts < _MIN_COUNT, counts, name, "counts must be positive")
    return counts


def parse_probabilities(values: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return normalized probabilities. Raise a `ParameterError` for `name` unless each row is a distribution."""
    probabilities = parse_array(values, [shape], name)
    _reject_first_invalid(probabilities < 0, probabilities, name, "probabilities cannot be negative")
    sums = probabilities.sum(-1)
    _reject_first_invalid(abs(sums - 1) > ROW_SUM_TOLERANCE, sums, name, "each row must sum to 1", "the sum of row")
    return probabilities / sums[..., None]


def _format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "one number"


def _reject_first_invalid(
    is_invalid: np.ndarray, values: np.ndarray, name: str, requirement: str, label: str = "entry"
) -> None:
    if is_invalid.any():
        index = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        require(False, name, f"{requirement}, but {label} {list(map(int, index))} (from 0) is {values[index]:.8g}")
