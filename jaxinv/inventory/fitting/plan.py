"""Choose the runs that a rule's levels are fitted on: their length, their number, and their estimator of shortages."""

import threading
from typing import NamedTuple

import jax
import numpy as np
from cachetools import LRUCache, cached
from jax import Array

from jaxinv.core import Episode, Problem, require
from jaxinv.core.backends import choose_backend
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import RunSchedule
from jaxinv.core.signature import get_signature
from jaxinv.inventory.base import LONG_LEAD_TIME, InventoryProblem
from jaxinv.inventory.fitting import rare_shortages
from jaxinv.learning.level_scores import FitSample
from jaxinv.objective import Objective

# Each is for one stocking point. A network divides it among its nodes, down to the minimum.
_MAX_RUN_PERIODS = 2**17
_SCORED_PERIODS = 2**18
_MAX_TOTAL_PERIODS = 2**21
_MIN_RUN_PERIODS = 2**10
_MIN_SCORED_PERIODS = 2**13

MAX_RUN_WORK = 2**28  # a run's periods, times the elements of its state
_CYCLES_PER_COMPONENT = 2048
_TAIL_PROBABILITIES = 1e-4, 3e-7, 1e-9
_COST_METRICS = {"cost", "controllable_cost", "cash_cost", "undiscounted_cost"}
_BATCH_SIZE = 32
_CHARGED_AHEAD_BATCH_SIZE = 128  # since each period draws a whole lead time
_SCREENED_BATCH_SIZE = 192  # a round of the search in one call, which skips its padding
_MAX_BATCH_FOOTPRINT = 2**14
_SCREENING_RATIO = 20  # of all runs to those that screen the candidates
_MIN_SCREENING_RUNS = 16


class FitPlan(NamedTuple):
    """The sizes of a fit.

    Attributes:
        problem: The problem, whose initial stock is scaled with a shortened run.
        episode: The length and the warm-up of a run.
        run_count: The number of runs.
        is_charged_ahead: Whether it simulates `problem.charge_ahead`.
        mean_shifts: Those of a `BranchedProblem`, if it uses one.
        screening_run_count: The runs that locate the best levels before all runs refine them, or 0 for no screening.
    """

    problem: InventoryProblem
    episode: Episode
    run_count: int
    is_charged_ahead: bool
    mean_shifts: np.ndarray | None
    screening_run_count: int = 0

    @property
    def footprint(self) -> int:
        """The approximate number of array elements that one run of one candidate keeps in memory."""
        return _compute_footprint(self.problem) * (1 if self.mean_shifts is None else 2)

    @property
    def batch_size(self) -> int:
        """The number of candidates that are scored together."""
        if self.is_charged_ahead:
            return _CHARGED_AHEAD_BATCH_SIZE
        max_size = _SCREENED_BATCH_SIZE if self.screening_run_count else _BATCH_SIZE
        return int(np.clip(_MAX_BATCH_FOOTPRINT // self.footprint, 1, max_size))

    def add_screening(self) -> "FitPlan":
        """Return a plan that screens the candidates, unless its runs are too few or use importance sampling."""
        if self.is_charged_ahead or self.mean_shifts is not None or self.run_count <= _MIN_SCREENING_RUNS:
            return self
        return self._replace(screening_run_count=max(_MIN_SCREENING_RUNS, self.run_count // _SCREENING_RATIO))

    def build_sample(self, key: Array) -> FitSample:
        """Return the planned runs, with their random stream derived from `key`."""
        periods, warmup = self.episode
        simulated: Problem = self.problem
        if self.is_charged_ahead:
            simulated = self.problem.charge_ahead(self.episode)
            warmup = 0
        elif self.mean_shifts is not None:
            simulated = rare_shortages.BranchedProblem(problem=self.problem, mean_shifts=self.mean_shifts)
        stream = np.asarray(jax.random.key_data(key))
        schedule = RunSchedule(np.int32(periods), np.int32(warmup), stream, stream)
        is_sequential = self.screening_run_count > 0 and choose_backend().backend == "kernel"
        return FitSample(simulated, schedule, self.run_count, self.batch_size, self.footprint, is_sequential)


def plan_fit(
    problem: InventoryProblem,
    periods: int,
    objective: Objective,
    level_names: tuple[str, ...],
    scans_tail: bool = False,
) -> FitPlan:
    """Plan a fit on the run as it will be scored: from its initial stock, to its end, and without its warm-up.

    With `scans_tail`, it moves demand to each of `_TAIL_PROBABILITIES`, and not to the quantile that the costs imply.

    Raises:
        ParameterError: If one run exceeds `MAX_RUN_WORK`. The message names `level_names`.
    """
    node_count = np.size(problem.initial_stock)
    problem, episode = _shorten_run(problem, periods, objective, node_count)
    footprint = _compute_footprint(problem)
    require(
        episode.periods * footprint <= MAX_RUN_WORK,
        " and ".join(level_names),
        f"must be given: a fit would simulate {episode.periods:,} periods of {node_count:,} nodes, each period with "
        f"{footprint:,} elements of state, and the limit is {MAX_RUN_WORK:,} elements in total",
    )
    risks = problem.list_risks()
    total_demand = max(sum(float(risk.demand_mean) for risk in risks), 1e-9)
    sales_frequency = min(1, 4 * total_demand / len(risks))  # slow movers need more periods for as many sales
    scored_periods = max(_SCORED_PERIODS / node_count, _MIN_SCORED_PERIODS) / sales_frequency
    scored_periods *= 4 if objective.bounds else 1
    is_charged_ahead = objective == Objective() and problem.prefers_charging_ahead()  # it estimates only the cost
    mean_shifts = None
    if scans_tail:
        variants = ([risk._replace(probability=probability) for risk in risks] for probability in _TAIL_PROBABILITIES)
        mean_shifts = np.concatenate([rare_shortages.build_shifts(variant, episode.periods) for variant in variants])
    elif not is_charged_ahead and _COST_METRICS & set(objective.metrics) and any(map(rare_shortages.is_rare, risks)):
        mean_shifts = rare_shortages.build_shifts(risks, episode.periods)
    if mean_shifts is not None:
        scored_periods = max(scored_periods / 4, _CYCLES_PER_COMPONENT * mean_shifts.size)
    idle_periods = min(np.sum(problem.initial_stock) / total_demand, episode.periods - 1)
    max_total_periods = max(_MAX_TOTAL_PERIODS / node_count, 2 * _MIN_SCORED_PERIODS)
    run_count = scored_periods / (episode.periods - max(episode.warmup, idle_periods))
    run_count = min(run_count, max_total_periods / episode.periods)
    if is_charged_ahead:  # then no two periods share a demand, and fewer of them suffice
        run_count /= max(1, problem.problem_info.lead_time / LONG_LEAD_TIME)
    run_multiple = 64 if run_count >= 32 else 16
    return FitPlan(
        problem, episode, run_multiple * max(1, round(run_count / run_multiple)), is_charged_ahead, mean_shifts
    )


@cached(LRUCache(1024), key=get_signature, lock=threading.Lock())
def _compute_footprint(problem: InventoryProblem) -> int:
    """Cached because it traces the problem, which takes longer than a round of the search."""
    return problem.footprint()


def _shorten_run(
    problem: InventoryProblem, periods: int, objective: Objective, node_count: int
) -> tuple[InventoryProblem, Episode]:
    """Drop the periods of negligible discounted weight, and scale a very long run down with its initial stock."""
    warmup = problem.problem_info.warmup
    if objective == Objective():
        periods = int(min(periods, warmup + problem.horizon))
    transient_periods = 4 * (problem.problem_info.lead_time + 2)
    max_periods = max(_MAX_RUN_PERIODS // node_count, _MIN_RUN_PERIODS, 2 * transient_periods)
    if periods <= max_periods:
        return problem, Episode(int(periods), int(warmup))
    scale = max_periods / periods
    warmup = max(int(warmup * scale), min(warmup, transient_periods))
    scaled_problem = replace_unvalidated(problem, initial_stock=np.round(problem.initial_stock * scale))
    return scaled_problem, Episode(max_periods, int(warmup))


def depends_on_tail(problem: InventoryProblem, objective: Objective) -> bool:
    """Whether `objective` has a shortage metric, and the demand of `problem` supports importance sampling."""
    has_shortage_metric = any(name.startswith(("shortage", "fill_rate", "unserved")) for name in objective.metrics)
    return has_shortage_metric and any(risk.demand.supports_normals for risk in problem.list_risks())
