"""Decide which of a policy's problems run in one job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from cachetools import LRUCache, cached

from jaxinv.core import Policy, Problem
from jaxinv.core.backends import choose_backend
from jaxinv.core.binding import (
    bind_problem,
    get_traits,
    is_retargetable,
    needs_building,
    needs_training,
    replace_horizon,
    retarget_policy,
)
from jaxinv.core.signature import get_signature
from jaxinv.engine.batches import ProblemBatch, batch_scenarios, is_stackable
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.jobs import add_job_error_context
from jaxinv.engine.platforms import Platform
from jaxinv.engine.training_batch import get_max_batch_size
from jaxinv.learning import Agent
from jaxinv.learning.rule import Rule
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.saved import Saved
from jaxinv.spec.scenarios import Scenario

_PREPARED_BATCH_SIZE = 16  # small, because a shard prepares every problem of a job that it has a tile of
_MAX_SOLVED_BATCH_FOOTPRINT = 2**21  # of one solve; a job holds the tables of all its problems at once
_MAX_TRAINED_PROBLEM_ELEMENTS = 2**12  # a kernel copies a stacked problem for each validation run
_MIN_FOOTPRINT = 8


class VariantBatcher:
    """Batches the problems of one variant of a policy. It is a `PolicyBinder`."""

    def __init__(self, policy_grid: PolicyGrid, variant: int) -> None:
        point_index = variant * policy_grid.grid.inner_size
        self._policy_grid = policy_grid
        self._scenarios = policy_grid.get_scenarios("tune")
        self._point_index = point_index
        self._unbound_policy = policy_grid.grid.build_point(point_index)
        with self.add_error_context(self._scenarios[0]):
            self._first_policy = self._get_point(self._scenarios[0]).policy
        self._is_built_on_each = is_built_on_each_problem(policy_grid, point_index)
        self._is_trained_on_each = self._is_built_on_each and any(
            map(needs_training, policy_grid.specialize(point_index))
        )

    def list_batches(self, platform: Platform, seed_count: int) -> list[ProblemBatch]:
        """Return the batches, given the number of seeds of a trained grid point."""
        scenarios = self._scenarios
        if self._is_trained_on_each:
            if len(scenarios) >= platform.min_xla_batch:
                return list(self._generate_trained_batches(platform, seed_count))
        elif self._is_built_on_each:
            if len(scenarios) >= _PREPARED_BATCH_SIZE and self._can_batch_prepared():
                return list(batch_scenarios(scenarios, self, _PREPARED_BATCH_SIZE, _PREPARED_BATCH_SIZE))
        elif not isinstance(self._unbound_policy, Saved) or self._policy_grid.trained_on or self._is_generalist():
            min_size = platform.min_kernel_batch if self._prefers_kernel() else platform.min_xla_batch
            return list(batch_scenarios(scenarios, self, min_size))
        return list_single_batches(scenarios)

    def bind_policy(self, problem: Problem, periods: int) -> Policy | None:
        """Return the policy on a prepared `problem`, or None if no field that is known yet depends on `problem`."""
        if self._policy_grid.trained_on:
            return retarget_policy(self._first_policy, problem) if self._is_generalist() else None
        if self._is_built_on_each and not self._is_trained_on_each:
            return None
        return retarget_policy(replace_horizon(bind_problem(self._unbound_policy, problem), periods), problem)

    def add_error_context(self, scenario: Scenario) -> AbstractContextManager[None]:
        """Return a context that names the policy and `scenario` in error messages."""
        return add_job_error_context(scenario, self._policy_grid)

    def _is_generalist(self) -> bool:
        return is_retargetable(self._first_policy)

    def _get_point(self, scenario: Scenario) -> GridPoint:
        return GridPoint(self._policy_grid, self._policy_grid.get_training_scenario(scenario), 0, self._point_index)

    def _generate_trained_batches(self, platform: Platform, seed_count: int) -> Iterator[ProblemBatch]:
        scenarios_by_sizes = defaultdict[tuple[int, int], list[Scenario]](list)
        for scenario in self._scenarios:
            with self.add_error_context(scenario):
                scenarios_by_sizes[self._choose_training_sizes(scenario, platform, seed_count)].append(scenario)
        for (problem_count, _), scenarios in scenarios_by_sizes.items():
            if problem_count > 1:
                yield from batch_scenarios(scenarios, self, platform.min_xla_batch, problem_count)
            else:
                yield from list_single_batches(scenarios)

    def _choose_training_sizes(self, scenario: Scenario, platform: Platform, seed_count: int) -> tuple[int, int]:
        """Return how many problems like `scenario` may train in one call, and the most trainings of each."""
        point = self._get_point(scenario)
        agents = [
            agent for agent in point.list_corner_policies() if isinstance(agent, Agent) and agent.needs_training()
        ]
        if not agents or not is_stackable(scenario.simulator, _MAX_TRAINED_PROBLEM_ELEMENTS):
            return 1, 0
        # Halving leaves each problem its own points, and XLA would pad the few problems that have the same ones.
        is_padded = self._policy_grid.grid.size > 1 and not (agents[0].trains_sequentially and self._prefers_kernel())
        if is_padded and not platform.is_gpu:
            return 1, 0
        member_count = min(self._policy_grid.grid.inner_size * seed_count, get_max_batch_size(point, platform))
        footprint = max(1, *(_estimate_training_footprint(agent, scenario.periods) for agent in agents))
        return min(platform.tile_elements // (footprint * member_count), platform.max_training_problems), member_count

    def _can_batch_prepared(self) -> bool:
        if not self._prefers_kernel():  # XLA would compile a program for each batch
            return False
        if all(isinstance(policy, Rule) for policy in self._policy_grid.specialize(self._point_index)):
            return True
        return all(
            self._estimate_preparation_footprint(scenario) <= _MAX_SOLVED_BATCH_FOOTPRINT
            for scenario in self._scenarios
        )

    def _estimate_preparation_footprint(self, scenario: Scenario) -> int:
        with self.add_error_context(scenario):
            corners = self._get_point(scenario).list_corner_policies()
            return max(corner.preparing_footprint(scenario.periods) for corner in corners)

    def _prefers_kernel(self) -> bool:
        with self.add_error_context(self._scenarios[0]):
            problem = self._scenarios[0].prepared
            footprint = compute_run_footprint(problem, retarget_policy(self._first_policy, problem))
        return choose_backend(footprint, get_traits(self._first_policy).iterates).backend == "kernel"


def is_built_on_each_problem(policy_grid: PolicyGrid, point_index: int) -> bool:
    """Return whether a grid point is fitted, solved or trained again for each problem."""
    return not policy_grid.trained_on and any(map(needs_building, policy_grid.specialize(point_index)))


def list_single_batches(scenarios: Iterable[Scenario]) -> list[ProblemBatch]:
    """Return a batch for each of `scenarios`."""
    return [ProblemBatch([scenario], {}) for scenario in scenarios]


@cached(LRUCache(256), key=lambda agent, periods: (get_signature(agent), periods))
def _estimate_training_footprint(agent: Agent, periods: int) -> int:
    return agent.estimate_training_footprint(periods)


@cached(LRUCache(4096), key=get_signature)
def compute_run_footprint(problem: Problem, policy: Policy) -> int:
    """Return the number of array elements that one run uses."""
    return max(_MIN_FOOTPRINT, problem.footprint() + policy.footprint())
