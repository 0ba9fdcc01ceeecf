"""Scenarios: the points of a problem's parameter grid."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from jaxinv.core import Episode, Policy, Problem
from jaxinv.core.binding import bind_problem
from jaxinv.core.component import is_builtin_class, replace_unvalidated
from jaxinv.core.problem import build_training_simulator, configure_problem
from jaxinv.errors import InputError, format_suggestions
from jaxinv.spec.components import replace_paths, validate_component
from jaxinv.spec.grid import ParameterGrid
from jaxinv.spec.tables import Label


@dataclass(eq=False)
class ProblemBlock:
    """Problems that differ only in their `broadcast_parameters`, and so are validated and configured in one call.

    Attributes:
        first_problem: The problem of the block's first scenario.
        broadcast_values: The values of each swept broadcast key. It is empty if the block has one problem.
        episode: The number of periods and the warm-up.
        classes: Every class that the problems are built from.
    """

    first_problem: Problem
    broadcast_values: dict[str, np.ndarray]
    episode: Episode
    classes: set[type]

    @property
    def problem(self) -> Problem:
        """One problem whose broadcast keys are arrays."""
        if not self.broadcast_values:
            return self.first_problem
        return replace_unvalidated(self.first_problem, **self.broadcast_values)

    @cached_property
    def prepared(self) -> Problem:
        """`problem`, configured for the episode."""
        return configure_problem(self.problem, self.episode)


@dataclass(eq=False)
class Scenario:
    """One point of a problem's grid.

    Attributes:
        name: `family`, followed by the swept values.
        family: The name of its `[[problem]]` table.
        columns: The swept values, by dotted name.
        index: The index among all scenarios of the spec.
        block: The block that contains it.
        index_in_block: The index into the block's `broadcast_values`.
    """

    name: str
    family: str
    columns: dict[str, Label]
    index: int
    block: ProblemBlock
    index_in_block: int

    @cached_property
    def problem(self) -> Problem:
        """The problem at this point."""
        values = {key: array[self.index_in_block].item() for key, array in self.block.broadcast_values.items()}
        return replace_unvalidated(self.block.first_problem, **values)

    @cached_property
    def prepared(self) -> Problem:
        """`problem`, configured for the episode."""
        if not self.block.broadcast_values:
            return self.block.prepared
        return configure_problem(self.problem, self.block.episode)

    @property
    def simulator(self) -> Problem:
        """The form of the problem that runs are simulated with."""
        return build_training_simulator(self.prepared, self.block.episode)

    @property
    def periods(self) -> int:
        """The number of periods in a run."""
        return self.block.episode.periods

    @property
    def warmup(self) -> int:
        """The number of initial periods that are excluded from the metrics."""
        return self.block.episode.warmup

    @property
    def classes(self) -> set[type]:
        """Every class that the problem is built from."""
        return self.block.classes

    def bind_policy(self, policy: Policy) -> Policy:
        """Return `policy` bound to this scenario, but not yet fitted, solved or trained."""
        return bind_problem(policy, self.prepared)

    def has_name_in(self, names: Container[str]) -> bool:
        """Return whether `names` contains this scenario's name or its family's."""
        return self.name in names or self.family in names


def find_scenario(scenarios: list[Scenario], name: str, location: str) -> Scenario:
    """Return the scenario called `name`, or raise an `InputError` whose message starts with `location`."""
    scenarios_by_name = {scenario.name: scenario for scenario in scenarios}
    if name not in scenarios_by_name:
        raise InputError(f"{location}: there is no problem {name!r}; {format_suggestions(name, scenarios_by_name)}")
    return scenarios_by_name[name]


def select_scenarios(scenarios: list[Scenario], names: Iterable[str], location: str) -> list[Scenario]:
    """Return the scenarios that `names` lists, alone or by their grid, or raise an `InputError` for an unknown name."""
    selected_names = set(names)
    valid_names = dict.fromkeys(name for scenario in scenarios for name in (scenario.family, scenario.name))
    for name in selected_names - valid_names.keys():
        raise InputError(f"{location}: there is no problem {name!r}; {format_suggestions(name, valid_names)}")
    return [scenario for scenario in scenarios if scenario.has_name_in(selected_names)]


def build_scenarios(grid: ParameterGrid[Problem], family: str, episode: Episode, first_index: int) -> list[Scenario]:
    """Return a validated scenario for each point of `grid`, in order.

    Args:
        grid: The grid of one `[[problem]]` table.
        family: The name of that table.
        episode: The number of periods and the warm-up.
        first_index: The number of scenarios that earlier tables define.
    """
    numeric_values = grid.get_numeric_values(np.arange(grid.inner_size))
    names = [".".join(path) for path in numeric_values]
    value_lists = [values.tolist() for values in numeric_values.values()]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*value_lists, strict=True)] or [{}]
    is_builtin = is_builtin_class(type(grid.base))
    broadcast_keys = [key for key in grid.base.broadcast_parameters if (key,) in numeric_values and is_builtin]
    point_groups = _group_points(rows, broadcast_keys)
    scenarios = []
    for variant_start in range(0, grid.size, grid.inner_size):
        variant = grid.build_point(variant_start)
        outer_columns = {".".join(path): label for path, label in grid.get_labels(variant_start).items()}
        for points in point_groups:
            problem = replace_paths(variant, dict(zip(numeric_values, rows[points[0]].values(), strict=True)))
            block_values = {key: numeric_values[key,][points] for key in broadcast_keys if len(points) > 1}
            block = ProblemBlock(problem, block_values, episode, grid.classes)
            block_scenarios = []
            for offset, point in enumerate(points):
                columns = outer_columns | rows[point]
                index = first_index + variant_start + point
                name = family + _format_suffix(columns)
                block_scenarios.append(Scenario(name, family, columns, index, block, offset))
            _validate_block(block, block_scenarios, grid.location)
            scenarios += block_scenarios
    return sorted(scenarios, key=lambda scenario: scenario.index)


def _group_points(rows: list[dict[str, Label]], broadcast_keys: list[str]) -> list[list[int]]:
    """Group the indices of the rows that differ only in `broadcast_parameters`."""
    if not broadcast_keys:
        return [[point] for point in range(len(rows))]
    groups = defaultdict(list)
    for point, row in enumerate(rows):
        groups[tuple(value for key, value in row.items() if key not in broadcast_keys)].append(point)
    return list(groups.values())


def _validate_block(block: ProblemBlock, scenarios: list[Scenario], location: str) -> None:
    try:
        validate_component(block.problem, location)
    except InputError:
        for scenario in scenarios:  # so that the error names the first invalid scenario
            validate_component(scenario.problem, location + _format_suffix(scenario.columns))
        raise
    periods = block.episode.periods
    max_periods = block.first_problem.max_periods
    if max_periods and periods > max_periods:
        raise InputError(f"{location}: periods is {periods}, and its history has only {max_periods} to replay")


def _format_suffix(columns: dict[str, Label]) -> str:
    assignments = [
        f"{name}={value:.12g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in zip(_shorten_keys(tuple(columns)), columns.values(), strict=True)
    ]
    return f" ({', '.join(assignments)})" if assignments else ""


@lru_cache(64)
def _shorten_keys(keys: tuple[str, ...]) -> list[str]:
    """Return the last element of each dotted key. A member's key keeps the member's name if it would be ambiguous."""
    names = [re.sub(r".*\.(?=\D)", "", key) for key in keys]  # a vector's entry keeps its name: `biases.0`
    return [
        key.partition(".")[2] if names.count(name) > 1 and key.count(".") > 1 else name
        for key, name in zip(keys, names, strict=True)
    ]
