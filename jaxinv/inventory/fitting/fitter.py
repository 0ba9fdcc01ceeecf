"""Fit levels on an inventory problem, with importance sampling where shortages are rare."""

import jax
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Policy
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.fitting.plan import FitPlan, depends_on_tail, plan_fit
from jaxinv.inventory.fitting.rare_shortages import BranchedProblem, BranchedRule
from jaxinv.inventory.fitting.rule import SearchedRule
from jaxinv.learning.level_fitting import FitRequest, LevelFitter, build_candidate
from jaxinv.learning.level_scores import FitSample, Levels, estimate_scores, estimate_scoring_footprint
from jaxinv.learning.pattern_search import Scores, narrow_search_space
from jaxinv.objective import Objective

_MAX_UNSHIFTED_FILL_RATE = 0.9995  # above it, a sample without importance sampling has too few shortages


class InventoryLevelFitter(LevelFitter):
    """Fits on the sample that `plan_fit` chooses."""

    @override
    def estimate_footprint(self, request: FitRequest, periods: int) -> int:
        problem = request.problem
        assert isinstance(problem, InventoryProblem)
        metric_size = np.size(problem.initial_stock) + 2 * len(request.objective.metrics) + 1
        footprints = []
        for scans_tail in {False, depends_on_tail(problem, request.objective)}:
            plan = _plan_request(request, periods, scans_tail)
            element_count = estimate_scoring_footprint(plan.run_count, plan.batch_size, plan.footprint, metric_size)
            footprints.append(element_count * (1 if plan.mean_shifts is None else 2))
        return max(footprints)

    @override
    def fit_levels(self, request: FitRequest, periods: int, key: Array) -> Levels:
        problem = request.problem
        assert isinstance(problem, InventoryProblem)
        plan = _plan_request(request, periods)
        space, decode_levels = request.build_search_space(plan.problem)
        sample = plan.build_sample(key)
        if plan.screening_run_count:
            screening_sample = sample._replace(run_count=plan.screening_run_count)
            space = narrow_search_space(
                lambda points: self.score_levels(request, screening_sample, decode_levels(points)), space
            )
        levels = self.search(request, sample, space, decode_levels)
        if not depends_on_tail(problem, request.objective):
            return levels
        (fill_rate,) = self.score_levels(request._replace(objective=Objective("fill_rate")), sample, levels).value
        if fill_rate <= _MAX_UNSHIFTED_FILL_RATE:
            return levels
        tail_plan = _plan_request(request, periods, scans_tail=True)
        return self.search(request, tail_plan.build_sample(key), space, decode_levels)

    @override
    def score_levels(self, request: FitRequest, sample: FitSample, candidates: Levels) -> Scores:
        if not isinstance(sample.problem, BranchedProblem):
            return super().score_levels(request, sample, candidates)
        # In float32, the unavoidable shortages before the first delivery would hide the rare ones.
        with jax.enable_x64(True):
            return estimate_scores(sample, request.objective, request.rule, _build_branched_candidate, candidates)


def _plan_request(request: FitRequest, periods: int, scans_tail: bool = False) -> FitPlan:
    """Return the plan of a fit, with screening if the cost is smooth in several levels."""
    problem = request.problem
    assert isinstance(problem, InventoryProblem)
    plan = plan_fit(problem, periods, request.objective, request.level_names, scans_tail)
    is_smooth = isinstance(request.rule, SearchedRule) and request.rule.is_cost_smooth(problem)
    return (
        plan.add_screening()
        if is_smooth and request.objective == Objective() and len(request.level_names) > 1
        else plan
    )


def _build_branched_candidate(rule: Policy, levels: Levels) -> Policy:
    return BranchedRule(rule=build_candidate(rule, levels))
