"""Match a policy to the named parts of a problem, such as a network's nodes, in whatever order they are listed."""

import jax.numpy as jnp
import numpy as np

from jaxinv.core.binding import validate_transfer
from jaxinv.core.parameters import require
from jaxinv.core.policy import Policy
from jaxinv.core.problem import Action, Metrics, Observation, Problem

_MAX_LISTED_NAMES = 5


class PartOrder:
    """Converts between a problem's order of its parts and that of the problem which a policy was made for."""

    def __init__(self, problem: Problem, policy: Policy) -> None:
        self._problem = problem
        self._indices = _find_part_indices(problem, policy)

    def reorder_problem(self) -> Problem:
        """Return the problem with its parts in the policy's order."""
        return self._problem if self._indices is None else self._problem.reorder_parts(self._indices)

    def reorder_observation(self, observation: Observation) -> Observation:
        """Return an observation of the problem in the policy's order."""
        return observation if self._indices is None else self._problem.reorder_observation(observation, self._indices)

    def restore_action(self, action: Action) -> Action:
        """Return an action of the policy in the problem's order."""
        return action if self._indices is None else jnp.asarray(action)[np.argsort(self._indices)]

    def restore_metrics(self, metrics: Metrics) -> Metrics:
        """Return the policy's metrics, with those that have an entry for each part in the problem's order."""
        if self._indices is None:
            return metrics
        shape = self._indices.shape
        return {name: self.restore_action(row) if jnp.shape(row) == shape else row for name, row in metrics.items()}


def validate_reordered_transfer(policy: Policy, problem: Problem) -> None:
    """Raise a `ParameterError` unless `policy` can run on `problem`, which it was not made for."""
    validate_transfer(policy, PartOrder(problem, policy).reorder_problem())


def _find_part_indices(problem: Problem, policy: Policy) -> np.ndarray | None:
    """Return the index in the problem of each of the policy's parts, or None if no reordering is needed."""
    expected = policy.part_names
    actual = problem.part_names
    if not expected or not actual or expected == actual:
        return None
    differences = {
        "lacks": sorted(set(expected) - set(actual)),
        "adds": sorted(set(actual) - set(expected)),
    }
    listed = [f"{verb} {names[:_MAX_LISTED_NAMES]}" for verb, names in differences.items() if names]
    require(
        not listed,
        type(policy).__name__,
        "is matched to a problem's nodes or items by name; "
        f"compared with the one it was made for, this {' and '.join(listed)}",
    )
    indices = {name: index for index, name in enumerate(actual)}
    return np.array([indices[name] for name in expected])
