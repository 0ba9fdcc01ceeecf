"""Compare the problems that a generalist is evaluated on with the range that it was trained on."""

from typing import cast

from jaxinv.core.binding import is_retargetable
from jaxinv.learning.family.parameter_ranges import (
    HasTrainingRange,
    ParameterRange,
    compute_parameter_ranges,
    find_outside_parameters,
    read_parameter_values,
)
from jaxinv.spec.family_scenario import FamilyScenario
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.saved import Saved
from jaxinv.spec.tables import SpecTable


def describe_coverage(policy_grid: PolicyGrid) -> SpecTable | None:
    """Return the manifest's `coverage` of a generalist, or None for any other policy.

    It has the training `range` of each parameter, the parameters in which each problem is `outside` that range, and
    the `values` of each parameter that varies among the `problems`.
    """
    training_range = _find_training_range(policy_grid)
    if training_range is None:
        return None
    rows = {scenario.name: read_parameter_values(scenario.problem) for scenario in policy_grid.scenarios}
    outside = {problem: find_outside_parameters(training_range, row) for problem, row in rows.items()}
    varying_names = [entry.name for entry in compute_parameter_ranges(rows.values()) if entry.is_varying]
    return {
        "range": {entry.name: {"bounds": entry.bounds, "categories": entry.categories} for entry in training_range},
        "outside": {problem: names for problem, names in outside.items() if names},
        "values": {name: [row.get(name) for row in rows.values()] for name in varying_names},
        "problems": list(rows),
    }


def _find_training_range(policy_grid: PolicyGrid) -> tuple[ParameterRange, ...] | None:
    """Return None unless the policy is a generalist. The range is empty if it is unknown, or differs among files."""
    if isinstance(policy_grid.trained_on, FamilyScenario):
        return policy_grid.trained_on.distribution.training_range
    grid = policy_grid.grid
    policies = [grid.base]
    if isinstance(grid.base, Saved):
        policies = [cast(Saved, policy).loaded for policy in grid.iterate_meshes()]
    if not any(map(is_retargetable, policies)):
        return None
    ranges = {policy.training_range if isinstance(policy, HasTrainingRange) else () for policy in policies}
    return ranges.pop() if len(ranges) == 1 else ()
