"""Group problems of equal shape into batches."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core import Policy, Problem
from jaxinv.core.arrays import ceil_div, count_elements, is_key
from jaxinv.core.component import split_derived_fields
from jaxinv.spec.scenarios import ProblemBlock, Scenario

MAX_BATCH_PROBLEMS = 2**14
MAX_PROBLEM_ELEMENTS = 2**16  # not counting the arrays that all problems share; a larger problem is not batched
TreeT = TypeVar("TreeT")


class ProblemBatch(NamedTuple):
    """Problems that run in one compiled program.

    Attributes:
        scenarios: The problems.
        varying: The leaves of (problem, the policy's derived fields) that differ, by leaf index, as [problem, ...].
        capacity: The number of problems in the largest batch of its shape. `select_problems` keeps it.
    """

    scenarios: Sequence[Scenario]
    varying: dict[int, np.ndarray]
    capacity: int = 1

    def select_problems(self, indices: list[int]) -> "ProblemBatch":
        """Return the batch of the problems at `indices`."""
        varying = {leaf_index: rows[indices] for leaf_index, rows in self.varying.items()}
        return ProblemBatch([self.scenarios[index] for index in indices], varying, self.capacity)

    @property
    def varying_element_count(self) -> int:
        """The number of array elements of each problem in `varying`."""
        return sum(rows[0].size for rows in self.varying.values())


class PolicyBinder(Protocol):
    """Provides the policy that runs on each of the problems to be batched."""

    def bind_policy(self, problem: Problem, periods: int) -> Policy | None:
        """Return the policy on a prepared `problem`, or None if no field that is known yet depends on `problem`."""

    def add_error_context(self, scenario: Scenario) -> AbstractContextManager[None]:
        """Return a context that names `scenario` in error messages."""


class _ScenarioGroup(NamedTuple):
    scenarios: list[Scenario]
    first_leaves: list[ArrayLike]  # of the first scenario's run inputs
    block_leaves: list[ArrayLike] | None  # of the whole block's, if they were built in one call


def replace_leaves(tree: TreeT, replacements: Mapping[int, ArrayLike]) -> TreeT:
    """Return `tree` with the leaf at each index in `replacements` replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [replacements.get(index, leaf) for index, leaf in enumerate(leaves)])


def batch_scenarios(
    scenarios: Sequence[Scenario], binder: PolicyBinder, min_size: int, max_size: int = MAX_BATCH_PROBLEMS
) -> Iterator[ProblemBatch]:
    """Group `scenarios` by their shapes and those of their policies.

    Args:
        scenarios: The problems to group.
        binder: Provides the policy of each problem.
        min_size: A smaller group is split into batches of one problem.
        max_size: A larger group is split evenly.
    """
    for groups in _group_by_shape(scenarios, binder):
        members = [scenario for group in groups for scenario in group.scenarios]
        leaf_lists = [leaves for group in groups for leaves in (group.first_leaves, group.block_leaves) if leaves]
        leaves = {index: leaf_lists[0][index] for index in find_distinct_leaves(leaf_lists)}
        is_too_large = sum(map(np.size, leaves.values())) > MAX_PROBLEM_ELEMENTS
        if len(members) < min_size or is_too_large or any(map(is_key, leaves.values())):
            yield from (ProblemBatch([scenario], {}) for scenario in members)
            continue
        stacked = {index: _stack_leaf(groups, index) for index in leaves}
        varying = {index: rows for index, rows in stacked.items() if (rows != rows[:1]).any()}
        batch_count = ceil_div(len(members), max_size)
        batch = ProblemBatch(members, varying, ceil_div(len(members), batch_count))
        for indices in np.array_split(np.argsort([scenario.index for scenario in members]), batch_count):
            yield batch.select_problems(indices.tolist())


def is_stackable(tree: PyTree, max_elements: int = MAX_PROBLEM_ELEMENTS) -> bool:
    """Return whether a batch may hold a copy of all of `tree` for each problem."""
    return count_elements(tree) <= max_elements and not any(map(is_key, jax.tree.leaves(tree)))


def find_distinct_leaves(leaf_lists: Sequence[Sequence[ArrayLike]]) -> list[int]:
    """Return the indices at which `leaf_lists` do not all hold the same object, as they do a generalist's weights."""
    columns = zip(*leaf_lists, strict=True)
    return [index for index, column in enumerate(columns) if any(leaf is not column[0] for leaf in column)]


def _group_by_shape(scenarios: Sequence[Scenario], binder: PolicyBinder) -> list[list[_ScenarioGroup]]:
    scenarios_by_block = defaultdict[ProblemBlock, list[Scenario]](list)
    for scenario in scenarios:
        scenarios_by_block[scenario.block].append(scenario)
    groups_by_shape = defaultdict[Hashable, list[_ScenarioGroup]](list)
    for block, members in scenarios_by_block.items():
        for scenario in members:
            block_leaves = None
            with binder.add_error_context(scenario):
                parameters, derived = _split_policy(binder, scenario.prepared, scenario.periods)
                if scenario is members[0] and block.broadcast_values and not _has_derived_arrays(derived):
                    _, block_derived = _split_policy(binder, block.prepared, scenario.periods)
                    block_leaves = jax.tree.leaves((block.prepared, block_derived))
            leaves, structure = jax.tree.flatten((scenario.prepared, derived))
            leaf_shapes = (getattr(leaf, "shape", ()) for leaf in leaves)
            shape = structure, jax.tree.structure(parameters), block.episode, *leaf_shapes
            groups_by_shape[shape].append(_ScenarioGroup(members if block_leaves else [scenario], leaves, block_leaves))
            if block_leaves:
                break
    return list(groups_by_shape.values())


def _split_policy(binder: PolicyBinder, problem: Problem, periods: int) -> tuple[Policy | None, dict[str, PyTree]]:
    """Return the parameters of the policy on `problem`, with its static fields, and its other derived fields."""
    policy = binder.bind_policy(problem, periods)
    return (None, {}) if policy is None else split_derived_fields(policy)


def _has_derived_arrays(derived: dict[str, PyTree]) -> bool:
    """Return whether a policy derives arrays besides its problem. Their shapes may depend on parameter values."""
    return any(jax.tree.leaves(value) for name, value in derived.items() if name not in ("problem", "run_length"))


def _stack_leaf(groups: list[_ScenarioGroup], leaf_index: int) -> np.ndarray:
    """Return one leaf as [problem, ...]. A block's leaf has that axis only if it depends on a swept parameter."""
    if all(group.block_leaves is None for group in groups):
        return np.array([group.first_leaves[leaf_index] for group in groups])
    parts = []
    for scenarios, first_leaves, block_leaves in groups:
        leaf = np.asarray((block_leaves or first_leaves)[leaf_index])
        indices = [scenario.index_in_block for scenario in scenarios]
        has_problem_axis = leaf.ndim > np.ndim(first_leaves[leaf_index])
        parts.append(leaf[indices] if has_problem_axis else np.repeat(leaf[None], len(indices), 0))
    return np.concatenate(parts)
