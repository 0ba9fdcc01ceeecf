"""Score candidate levels by an objective, from simulated runs with common random numbers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core import Metrics, Policy, Problem, require
from jaxinv.core.backends import map_runs
from jaxinv.core.component import Component, construct_unvalidated, derived
from jaxinv.core.episode import RunSchedule, simulate_batch, simulate_points
from jaxinv.errors import format_suggestions
from jaxinv.learning.pattern_search import Scores
from jaxinv.objective import MIN_RUN_WEIGHT, Objective

PARTIAL_COSTS = "partial_costs"  # the optional metric that becomes `Scores.partial_costs`
BOUND_MARGIN = 2  # standard errors, so that a bound also holds on the scored runs
_MAX_CALL_FOOTPRINT = 2**23  # numbers, over the runs and candidates of one call
_MIN_RUNS_PER_CALL = 16
_STATE_COPIES = 4

Levels = dict[str, np.ndarray]


class FitSample(NamedTuple):
    """The runs that score every candidate.

    Attributes:
        problem: The problem that is simulated.
        schedule: The length of the runs, and their random streams.
        run_count: The number of runs.
        batch_size: How many candidates one call simulates on shared draws.
        footprint: About how many numbers one run of one candidate keeps in memory.
        is_sequential: Whether a call loops over its candidates, and skips its padding, instead of vectorizing them.
    """

    problem: Problem
    schedule: RunSchedule
    run_count: int
    batch_size: int
    footprint: int
    is_sequential: bool = False


class _ScoringRequest(Component):
    build_policy: Callable[[Policy, Levels], Policy] = derived(static=True)
    metric_names: tuple[str, ...] = derived(static=True)
    rule: Policy = derived()
    problem: Problem = derived()
    schedule: RunSchedule = derived()
    is_sequential: bool = derived(static=True)


def count_runs_per_call(run_count: int, batch_size: int, footprint: int) -> int:
    """Return how many of `run_count` runs one call simulates, for `batch_size` candidates of `footprint` elements."""
    return min(run_count, max(_MIN_RUNS_PER_CALL, _MAX_CALL_FOOTPRINT // (batch_size * footprint)))


def estimate_scoring_footprint(run_count: int, batch_size: int, footprint: int, metric_size: int) -> int:
    """Return an upper bound on the numbers that `estimate_scores` holds at once, on either back end."""
    runs_per_call = count_runs_per_call(run_count, batch_size, footprint)
    return batch_size * (_STATE_COPIES * runs_per_call * footprint + 8 * run_count * metric_size)


def estimate_scores(
    sample: FitSample,
    objective: Objective,
    rule: Policy,
    build_policy: Callable[[Policy, Levels], Policy],
    candidates: Levels,
) -> Scores:
    """Return the scores of some candidates.

    Args:
        sample: The runs to simulate.
        objective: Selects the value and the bounds.
        rule: The policy that lacks its levels.
        build_policy: Returns `rule` with one candidate's levels. Compiles are cached by its identity.
        candidates: Each level's values, with the candidates along the first axis.
    """
    accounts = sample.problem.accounts
    weight_names = {name: denominator for name, denominator in accounts.ratios if name in objective.metrics}
    names = [accounts.gaps_on, *(name for name in objective.metrics if name != "cost"), *weight_names.values()]
    names += ["cost"] * any(bound.metric == "cost" for bound in objective.bounds)
    request = construct_unvalidated(
        _ScoringRequest,
        build_policy=build_policy,
        metric_names=tuple(dict.fromkeys(names)),
        rule=rule,
        problem=sample.problem,
        schedule=sample.schedule,
        is_sequential=sample.is_sequential,
    )
    candidate_count = len(next(iter(candidates.values())))
    batches = []
    for start in range(0, candidate_count, sample.batch_size):
        indices = start + np.arange(sample.batch_size)
        padded = {name: values.take(indices, axis=0, mode="clip") for name, values in candidates.items()}
        metrics = _simulate_runs(sample, request, padded, min(sample.batch_size, candidate_count - start))
        with np.errstate(invalid="ignore"):
            batches.append(_reduce_runs(metrics, objective, accounts.gaps_on, weight_names))
    return Scores(*(np.concatenate(arrays) for arrays in zip(*batches, strict=True)))


def _simulate_runs(
    sample: FitSample, request: _ScoringRequest, candidates: Levels, candidate_count: int
) -> dict[str, np.ndarray]:
    """Return each metric of the first `candidate_count` candidates as [candidate, ..., run]."""
    replications = np.arange(sample.run_count, dtype=np.uint32)
    runs_per_call = count_runs_per_call(sample.run_count, sample.batch_size, sample.footprint)
    simulate = partial(map_runs, _simulate_candidates, (request, candidates, np.int32(candidate_count)))
    parts = [
        simulate(replications[start : start + runs_per_call]) for start in range(0, sample.run_count, runs_per_call)
    ]

    def join_parts(name: str) -> np.ndarray:
        values = np.concatenate([part[name][:, :candidate_count] for part in parts])
        return np.ascontiguousarray(np.moveaxis(values, 0, -1))

    return {name: join_parts(name) for name in parts[0]}


def _reduce_runs(
    metrics: dict[str, np.ndarray], objective: Objective, cost_name: str, weight_names: dict[str, str]
) -> Scores:
    """Average as a sweep does: a ratio is weighted by its denominator."""

    def estimate_mean(name: str) -> tuple[np.ndarray, np.ndarray]:
        values = metrics[name].astype(float)
        if name not in weight_names:
            return values.mean(1), values.std(1) / values.shape[1] ** 0.5
        weights = np.maximum(metrics[weight_names[name]].astype(float), MIN_RUN_WEIGHT)
        weights /= weights.sum(1, keepdims=True)
        mean = (weights * values).sum(1)
        return mean, np.linalg.norm(weights * (values - mean[:, None]), axis=1)

    cost = metrics[cost_name].mean(1, dtype=float)
    value = cost if objective.metric == "cost" else estimate_mean(objective.metric)[0]
    bounded_means = []
    for bound in objective.bounds:
        mean, standard_error = estimate_mean(bound.metric)
        bounded_means.append(mean + bound.sign * BOUND_MARGIN * standard_error)
    partial_costs = metrics[PARTIAL_COSTS].mean(-1, dtype=float)
    return Scores(objective.sign * value, objective.compute_violation([value, *bounded_means]), cost, partial_costs)


def _simulate_candidates(shared: tuple[_ScoringRequest, Levels, Array], replication: Array) -> Metrics:
    """Return one replication's metrics under each candidate."""
    request, candidates, candidate_count = shared
    build_policy = partial(request.build_policy, request.rule)

    def select_metrics(metrics: Metrics) -> Metrics:
        selected = {name: _select_column(metrics, name) for name in request.metric_names}
        return selected | {PARTIAL_COSTS: metrics.get(PARTIAL_COSTS, jnp.zeros(1))}

    def simulate_candidate(levels: Levels) -> Metrics:
        return simulate_batch(request.problem, build_policy(levels), request.schedule, replication).metrics

    if request.is_sequential:
        metrics = simulate_points(
            request.problem, build_policy, candidates, request.schedule, replication, point_count=candidate_count
        ).metrics
    else:  # this shares all that the levels do not affect, such as a lead time's total demand
        metrics = jax.vmap(simulate_candidate)(candidates)
    return jax.vmap(select_metrics)(metrics)


def _select_column(metrics: Metrics, column: str) -> Array:
    """Return a metric by the name of its stored column: `held_2` is entry 2 of `held`."""
    entries = {
        "_".join([name, *map(str, index)]): (name, index)
        for name, values in metrics.items()
        for index in np.ndindex(values.shape)
    }
    require(column in entries, "objective", f"there is no figure {column!r}; {format_suggestions(column, entries)}")
    name, index = entries[column]
    return metrics[name][index]
