"""The sample on which the levels of a rule for several items are fitted."""

import jax
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Episode, require
from jaxinv.core.episode import RunSchedule
from jaxinv.inventory.fitting.plan import MAX_RUN_WORK
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.learning.level_fitting import FitRequest, LevelFitter
from jaxinv.learning.level_scores import FitSample, Levels, estimate_scoring_footprint
from jaxinv.objective import Objective

_ITEM_PERIODS = 2**21  # over the runs of one candidate, within the two limits on their periods
_MIN_TOTAL_PERIODS = 2**17
_MAX_TOTAL_PERIODS = 2**19
_MIN_RUN_PERIODS = 2**10
_CYCLES_PER_RUN = 128  # so that the number of orders before the end of a run hardly affects its cost
_WARMUP_CYCLES = 8
_RUN_MULTIPLE = 16
_BATCH_SIZE = 8


class JointLevelFitter(LevelFitter):
    """Fits on the run as it will be scored or, if that has many order cycles, on more runs of fewer cycles."""

    @override
    def estimate_footprint(self, request: FitRequest, periods: int) -> int:
        problem = request.problem
        assert isinstance(problem, JointDynamics)
        _, run_count = _plan_runs(problem, request, periods)
        metric_size = len(problem.item) + 2 * len(request.objective.metrics) + 1
        return estimate_scoring_footprint(run_count, _BATCH_SIZE, problem.footprint(), metric_size)

    @override
    def fit_levels(self, request: FitRequest, periods: int, key: Array) -> Levels:
        problem = request.problem
        assert isinstance(problem, JointDynamics)
        episode, run_count = _plan_runs(problem, request, periods)
        stream = np.asarray(jax.random.key_data(key))
        schedule = RunSchedule(np.int32(episode.periods), np.int32(episode.warmup), stream, stream)
        sample = FitSample(problem, schedule, run_count, _BATCH_SIZE, problem.footprint())
        return self.search(request, sample, *request.build_search_space(problem))


def _plan_runs(problem: JointDynamics, request: FitRequest, periods: int) -> tuple[Episode, int]:
    """Return the episode and the number of runs, or raise a `ParameterError` if a run exceeds `MAX_RUN_WORK`."""
    info = problem.problem_info
    cycle = max(info.cycle, *info.season_lengths)
    warmup = int(min(info.warmup, _WARMUP_CYCLES * (cycle + info.lead_time)))
    scored_periods = min(periods - info.warmup, max(_MIN_RUN_PERIODS, _CYCLES_PER_RUN * cycle + 8 * info.lead_time))
    if request.objective == Objective():
        scored_periods = min(scored_periods, problem.horizon + info.lead_time)
    episode = Episode(warmup + max(1, int(scored_periods)), warmup)
    message = (
        f"must be given: a fit would simulate {episode.periods:,} periods of {len(problem.item):,} items, each period "
        f"with {problem.footprint():,} elements of state, and the limit is {MAX_RUN_WORK:,} elements in total"
    )
    require(episode.periods * problem.footprint() <= MAX_RUN_WORK, " and ".join(request.level_names), message)
    total_periods = np.clip(_ITEM_PERIODS / len(problem.item), _MIN_TOTAL_PERIODS, _MAX_TOTAL_PERIODS)
    return episode, _RUN_MULTIPLE * int(np.ceil(total_periods / episode.periods / _RUN_MULTIPLE))
