"""Group trainings into batches that run in one compiled program."""

import zlib
from bisect import bisect_left
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from jaxinv.core.arrays import ceil_div
from jaxinv.engine.batches import ProblemBatch
from jaxinv.engine.grid_point import GridPoint, TrainingKey, require_agent
from jaxinv.engine.platforms import Platform
from jaxinv.learning.trainer import find_last_validation, list_validation_steps
from jaxinv.spec.scenarios import Scenario
from jaxinv.store.phases import HALVING_RATE, STAGES, Phase


@dataclass(frozen=True)
class TrainingBatch:
    """Trainings of one variant that run in parallel. Each problem has the same members, and its own file.

    Attributes:
        first_point: The grid point of the first member, on the first problem.
        stage: The stage whose random streams the trainings use.
        members: `point_index * seed_count + seed` for each training.
        padded_size: The number of members of one problem, including padding.
        seed_count: The number of seeds of each grid point.
        rounds_left: The remaining halving rounds, in which the selected members are trained further.
        is_continuation: Whether the members were trained in an earlier round.
        other_scenarios: The problems after the first.
        problem_capacity: The number of problems that XLA pads it to; 1 if its problem is always trained alone.
    """

    first_point: GridPoint
    stage: str
    members: Sequence[int]
    padded_size: int
    seed_count: int
    rounds_left: int
    is_continuation: bool
    other_scenarios: tuple[Scenario, ...] = ()
    problem_capacity: int = 1

    @property
    def name(self) -> str:
        """The name of its first problem's file in a store."""
        policy_grid, scenario, tuning, _ = self.first_point
        name = f"{self.stage}-{policy_grid.index}-{scenario.index}-{tuning}-{self.members[0]}"
        if isinstance(self.members, range):
            return name
        return f"{name}-{self.rounds_left}-{zlib.crc32(repr(self.members).encode()):08x}"

    @property
    def training_count(self) -> int:
        """The number of trainings on all problems, without padding."""
        return len(self.members) * (1 + len(self.other_scenarios))

    @property
    def capacity(self) -> int:
        """The maximum number of trainings in its call, including padding."""
        return self.padded_size * self.problem_capacity

    @property
    def first_step(self) -> int:
        """The training step at which this round starts."""
        return self._get_last_step(self.rounds_left + 1) if self.is_continuation else 0

    @property
    def total_steps(self) -> int:
        """The number of steps in this round, summed over the trainings."""
        return self.training_count * (self._get_last_step(self.rounds_left) - self.first_step)

    def split_by_problem(self) -> list["TrainingBatch"]:
        """Return the part of each problem."""
        return [self._select_scenarios([scenario]) for scenario in self._scenarios]

    def get_point(self, member: int) -> GridPoint:
        """Return the grid point of `member` on the first problem."""
        return self.first_point._replace(point_index=member // self.seed_count)

    def get_training_key(self, member: int, rounds_left: int) -> TrainingKey:
        """Return the key of the training of `member` in the round that has `rounds_left` rounds after it."""
        return self.get_point(member).get_training_key(self.stage, member % self.seed_count, rounds_left)

    def list_untrained_members(self, inherited: Container[Hashable]) -> list[int]:
        """Return the first problem's members whose trainings are not `inherited`."""
        return [member for member in self.members if self.get_training_key(member, self.rounds_left) not in inherited]

    def extend_to_problems(self, problems: ProblemBatch, inherited: Container[Hashable]) -> "TrainingBatch":
        """Return the same members on each of `problems` that does not inherit all of their trainings."""
        scenarios = [
            scenario
            for scenario in problems.scenarios
            if not inherited or self._select_scenarios([scenario]).list_untrained_members(inherited)
        ]
        return replace(self._select_scenarios(scenarios), problem_capacity=problems.capacity)

    @property
    def _scenarios(self) -> list[Scenario]:
        return [self.first_point.training_scenario, *self.other_scenarios]

    def _select_scenarios(self, scenarios: Sequence[Scenario]) -> "TrainingBatch":
        first_point = self.first_point._replace(training_scenario=scenarios[0])
        return replace(self, first_point=first_point, other_scenarios=tuple(scenarios[1:]))

    @cached_property
    def _training_steps(self) -> int:
        return require_agent(self.first_point.policy).training_steps

    def _get_last_step(self, rounds_left: int) -> int:
        steps = self._training_steps
        return int(list_validation_steps(steps)[find_last_validation(steps, HALVING_RATE**-rounds_left)])


class Training(NamedTuple):
    """One member of one problem's part of a batch."""

    batch: TrainingBatch
    member: int


def find_training_batch(
    point: GridPoint, seed: int, seed_count: int, phase: Phase, candidates: range | np.ndarray, platform: Platform
) -> TrainingBatch:
    """Return the batch that trains `point` with `seed`. `candidates` are its variant's points in `phase`, sorted."""
    variant_size = point.policy_grid.grid.inner_size
    variant_start = point.variant_index * variant_size
    stage = point.get_training_stage(phase.stage)
    is_continuation = point.policy_grid.search.halves_training and phase.stage == STAGES[0] and not phase.is_first_round
    if is_continuation or (stage == STAGES[0] and point.policy_grid.is_sparse):
        points = candidates
    elif stage == STAGES[0]:
        points = range(variant_start, variant_start + variant_size)
    else:
        points = range(point.point_index, point.point_index + 1)
    training_count = len(points) * seed_count
    max_size = get_max_batch_size(point._replace(point_index=variant_start, tuning=0), platform)
    padded_size = ceil_div(training_count, ceil_div(training_count, max_size))
    start = (bisect_left(points, point.point_index) * seed_count + seed) // padded_size * padded_size
    indices = range(start, min(start + padded_size, training_count))
    members: Sequence[int]
    if isinstance(points, range):
        members = range(points.start * seed_count + indices.start, points.start * seed_count + indices.stop)
    else:
        members = tuple(int(points[index // seed_count]) * seed_count + index % seed_count for index in indices)
    first_point = point._replace(point_index=members[0] // seed_count)
    return TrainingBatch(first_point, stage, members, padded_size, seed_count, phase.rounds_left, is_continuation)


@lru_cache(256)
def get_max_batch_size(first_point: GridPoint, platform: Platform) -> int:
    """Return how many trainings of a variant on one problem may share a call. They must have equal steps."""
    agents = [require_agent(policy) for policy in first_point.list_corner_policies()]
    footprint = max(1, *(agent.preparing_footprint(first_point.training_scenario.periods) for agent in agents))
    has_equal_steps = len({agent.training_steps for agent in agents}) == 1
    return max(1, platform.tile_elements // footprint) if has_equal_steps else 1
