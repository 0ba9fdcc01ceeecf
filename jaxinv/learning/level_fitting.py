"""Fit the levels of a rule, by a pattern search over simulated runs."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jax import Array

from jaxinv.core import Policy, Problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import RunSchedule
from jaxinv.learning.level_scores import FitSample, Levels, estimate_scores, estimate_scoring_footprint
from jaxinv.learning.pattern_search import Scores, search_levels
from jaxinv.learning.search_space import SearchSpace
from jaxinv.objective import Objective

LevelDecoder = Callable[[np.ndarray], Levels]  # from rows of search points to the values of the levels

_TOTAL_PERIODS = 2**18  # over all runs of one candidate
_MIN_RUN_COUNT = 16
_BATCH_SIZE = 32
_METRIC_SIZE = 8


class FitRequest(NamedTuple):
    """What is to be fitted.

    Attributes:
        rule: The policy that lacks its levels. It holds no problem.
        problem: The problem to simulate.
        objective: What the levels optimise.
        level_names: The parameters to fit.
        build_search_space: Returns the search space for a problem, and the decoder of its points.
    """

    rule: Policy
    problem: Problem
    objective: Objective
    level_names: tuple[str, ...]
    build_search_space: Callable[..., tuple[SearchSpace, LevelDecoder]]


class LevelFitter:
    """Fits on plain simulations of the run as it will be scored."""

    def estimate_footprint(self, request: FitRequest, periods: int) -> int:
        """Return an upper bound on the numbers that `fit_levels` holds at once."""
        return estimate_scoring_footprint(_count_runs(periods), _BATCH_SIZE, request.problem.footprint(), _METRIC_SIZE)

    def fit_levels(self, request: FitRequest, periods: int, key: Array) -> Levels:
        """Return the best levels for a run of `periods` periods, each with a first axis of length 1."""
        problem = request.problem
        stream = np.asarray(jax.random.key_data(key))
        warmup = problem.scored_episode.warmup if problem.scored_episode else 0
        schedule = RunSchedule(np.int32(periods), np.int32(warmup), stream, stream)
        sample = FitSample(problem, schedule, _count_runs(periods), _BATCH_SIZE, problem.footprint())
        return self.search(request, sample, *request.build_search_space(problem))

    def search(self, request: FitRequest, sample: FitSample, space: SearchSpace, decode_levels: LevelDecoder) -> Levels:
        """Return the levels in `space` that score best on `sample`."""
        best_point = search_levels(lambda points: self.score_levels(request, sample, decode_levels(points)), space)
        return decode_levels(best_point[None])

    def score_levels(self, request: FitRequest, sample: FitSample, candidates: Levels) -> Scores:
        """Return the scores of `candidates` on `sample`."""
        return estimate_scores(sample, request.objective, request.rule, build_candidate, candidates)


@runtime_checkable
class HasLevelFitter(Protocol):
    """A problem with its own way to sample the runs of a fit."""

    def get_level_fitter(self) -> LevelFitter:
        """Return the fitter."""


def get_level_fitter(problem: Problem) -> LevelFitter:
    """Return the problem's fitter, or the default."""
    return problem.get_level_fitter() if isinstance(problem, HasLevelFitter) else LevelFitter()


def build_candidate(rule: Policy, levels: Levels) -> Policy:
    """Return `rule` with one candidate's `levels`."""
    return replace_unvalidated(rule, **levels)


def _count_runs(periods: int) -> int:
    return _MIN_RUN_COUNT * max(1, _TOTAL_PERIODS // (periods * _MIN_RUN_COUNT))
