"""A policy's parameter grid, together with the scenarios that it runs on."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxinv.core import Policy, Problem
from jaxinv.core.binding import needs_training, specialize
from jaxinv.objective import Objective
from jaxinv.spec.grid import ParameterGrid
from jaxinv.spec.saved import Saved
from jaxinv.spec.scenarios import Scenario
from jaxinv.store.phases import Phase, SearchMethod


@dataclass(frozen=True, eq=False)
class PolicyGrid:
    """One `[[policy]]` table of a validated spec.

    Attributes:
        name: The policy's name in result tables.
        grid: Its parameter grid.
        stream: The index of its random stream for exploration.
        scenarios: The scenarios that it is evaluated on.
        trained_on: The scenario that it is prepared on, or None if it is prepared on each of `scenarios`.
        index: The index among the spec's policies.
        objective: The spec's objective.
        population: The number of points in a generation, or None if the sampling is not adaptive.
        racing: The spec's `racing`.
        proposals: By tuning, the samples of an adaptive search, shaped (scenario index, sample, dimension). They are
            set as the search proceeds, through `set_proposals`.
    """

    name: str
    grid: ParameterGrid[Policy]
    stream: int
    scenarios: list[Scenario]
    trained_on: Scenario | None
    index: int
    objective: Objective
    population: int | None
    racing: bool
    proposals: dict[int, np.ndarray] = field(default_factory=dict)

    def get_grid(self, scenario: Scenario, tuning: int) -> ParameterGrid[Policy]:
        """Return the grid with the samples that `scenario` evaluates in `tuning`."""
        grid = self.grid.resample_for_tuning(tuning)
        if tuning not in self.proposals:
            return grid
        assert grid.sampled_axis is not None
        proposals = self.proposals[tuning][self.get_training_scenario(scenario).index]
        return grid.with_sampled_axis(replace(grid.sampled_axis, proposals=proposals))

    def list_new_points(self, scenario: Scenario, tuning: int, phase: Phase) -> np.ndarray:
        """Return the points of a sampled grid that a phase of the first round runs."""
        grid = self.get_grid(scenario, tuning)
        assert grid.sampled_axis is not None
        return grid.list_points(phase.get_generation(self.search) if self.population else range(grid.sampled_axis.size))

    def set_proposals(self, scenario: Scenario, tuning: int, samples: range, fractions: np.ndarray) -> None:
        """Replace `samples` of the search on `scenario` in `tuning` by `fractions`."""
        if tuning not in self.proposals:
            axis = self.grid.resample_for_tuning(tuning).sampled_axis
            assert axis is not None
            scenario_count = self.searched_scenarios[-1].index + 1
            self.proposals[tuning] = np.tile(axis.get_fractions(np.arange(axis.size)), (scenario_count, 1, 1))
        self.proposals[tuning][scenario.index, samples.start : samples.stop] = fractions

    @property
    def samples_each_problem(self) -> bool:
        """Whether one point index has other parameters on each problem."""
        return self.population is not None and self.trained_on is None

    @property
    def searched_scenarios(self) -> list[Scenario]:
        """The scenarios whose runs rank the points."""
        return [self.selected_on] if self.selected_on else self.scenarios

    def get_training_scenario(self, scenario: Scenario) -> Scenario:
        """Return the scenario that the policy is prepared on for its evaluation on `scenario`."""
        return self.trained_on or scenario

    def is_prepared_on(self, scenario: Scenario) -> bool:
        """Return whether the policy evaluated on `scenario` is also prepared on it, and not transferred or loaded."""
        return self.get_training_scenario(scenario) is scenario and not isinstance(self.grid.base, Saved)

    @property
    def selected_on(self) -> Scenario | None:
        """The scenario whose runs select the best point for all scenarios, or None if each selects its own."""
        return self.trained_on if self.grid.size > 1 else None

    @cached_property
    def is_trainable(self) -> bool:
        """Whether the policy is trained on any of its scenarios."""
        return any(map(needs_training, self.specialize_corners()))

    @cached_property
    def search(self) -> SearchMethod:
        """How the phases of the tune stage treat the grid."""
        has_several_points = self.grid.size > 1
        halves_training = has_several_points and self.is_trainable
        races = has_several_points and self.racing and not self.is_trainable
        return SearchMethod(self.grid.size, self.population, halves_training, races)

    @property
    def is_sparse(self) -> bool:
        """Whether a phase of the first round runs only some of the grid's indices."""
        return self.population is not None or self.grid.size < self.grid.index_count

    def specialize(self, point: int) -> list[Policy]:
        """Return a grid point, specialized for each class of problem that it is prepared on."""
        policy = self.grid.build_point(point)
        return [specialize(policy, problem) for problem in self._problem_of_each_class]

    def specialize_corners(self) -> list[Policy]:
        """Return the specializations of each point at which a swept number is at its minimum or maximum."""
        return [
            policy
            for variant in range(self.grid.variant_count)
            for point in self.grid.find_corner_points(variant)
            for policy in self.specialize(point)
        ]

    def get_scenarios(self, stage: str) -> list[Scenario]:
        """Return the scenarios that the policy runs on in `stage`. The tune stage includes `selected_on`."""
        return self._tuning_scenarios if stage == "tune" else self.scenarios

    @cached_property
    def _problem_of_each_class(self) -> list[Problem]:
        problems = (self.get_training_scenario(scenario).block.first_problem for scenario in self.scenarios)
        return list({type(problem): problem for problem in problems}.values())

    @cached_property
    def _tuning_scenarios(self) -> list[Scenario]:
        if self.selected_on is None or self.selected_on in self.scenarios:
            return self.scenarios
        return sorted([*self.scenarios, self.selected_on], key=lambda scenario: scenario.index)
