"""The runs on which a training is validated, and the test by which it replaces its starting policy."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxinv.core import Episode, Problem
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import resolve_episode
from jaxinv.learning.agent import Agent

COLUMN_COUNT = 64  # runs in a row of validation runs
MAX_VALIDATION_PERIODS = 2**17  # over all runs, unless one row has more or the training is long
TRUNCATED_PERIODS = 2**12  # the warm-up and the scored periods of a long run are each truncated to this
STANDARD_ERROR_MARGIN = 3  # high, because a training is tested up to 20 times
UNOBSERVED_EVENT_COUNT = 3  # the 95% upper bound on the expected count of an event that a sample does not contain
_CONFIRMATION_FACTOR = 8
_LONG_TRAINING_RATIO = 16  # of the periods of training to those of validation

ColumnCosts = np.ndarray  # the cost per period, with the shape (training, column)
TreeT = TypeVar("TreeT")


class ValidationTerm(NamedTuple):
    """A problem with its `episode`, and the weight of its cost per period in the estimate for the scored run."""

    problem: Problem
    weight: float


class Validation(NamedTuple):
    """The validation runs of a training, and the least gain per period that counts as an improvement."""

    terms: list[ValidationTerm]
    row_count: int
    min_gain: float | np.ndarray  # an array has an entry for each training

    def enlarge(self) -> "Validation":
        """Return the validation that decides a gain which is too small for this one to show."""
        return Validation(self.terms, self.row_count * _CONFIRMATION_FACTOR, self.min_gain / _CONFIRMATION_FACTOR)

    def is_improvement(self, costs: ColumnCosts, baseline_costs: ColumnCosts) -> np.ndarray:
        """Return whether `costs` are significantly below `baseline_costs`, which are paired with them by column."""
        with np.errstate(invalid="ignore"):  # the cost of a failed run is infinite
            gains = baseline_costs - costs
            standard_error = gains.std(axis=1, ddof=1) / COLUMN_COUNT**0.5
            is_significant = gains.mean(axis=1) > STANDARD_ERROR_MARGIN * standard_error + self.min_gain
        return np.isfinite(costs).all(axis=1) & (is_significant | np.isinf(baseline_costs).any(axis=1))


def plan_validation(agent: Agent, problem: Problem, period_budget: int) -> Validation:
    """Return validation runs that estimate the cost per period of `problem` as it is scored.

    Args:
        agent: The agent that is trained.
        problem: A prepared problem, with its `episode`.
        period_budget: About how many periods one validation may simulate.
    """
    periods, warmup = resolve_episode(problem)
    scored_periods = periods - warmup
    sampled_periods = scored_periods
    multipliers = {scored_periods: 1.0}  # of the total cost, by the number of scored periods
    if periods > 2 * TRUNCATED_PERIODS:
        warmup = min(warmup, TRUNCATED_PERIODS)
        if scored_periods > TRUNCATED_PERIODS:
            # The difference of two totals is the cost of an interval with neither the run's start nor its end.
            # It is extrapolated to the omitted periods, so that the start and the end keep their true weights.
            sampled_periods = TRUNCATED_PERIODS // 2
            repeat_count = (scored_periods - TRUNCATED_PERIODS) / sampled_periods
            multipliers = {TRUNCATED_PERIODS: 1 + repeat_count, sampled_periods: -repeat_count}

    terms = []
    for length, multiplier in multipliers.items():
        episode = Episode(warmup + length, warmup)
        validated = agent.build_validation_problem(
            replace_unvalidated(problem.configure_episode(*episode), episode=episode)
        )
        simulated = resolve_episode(validated)
        terms.append(ValidationTerm(validated, multiplier * (simulated.periods - simulated.warmup) / scored_periods))

    # A long training makes small gains, which need more runs to be told apart.
    max_periods = max(MAX_VALIDATION_PERIODS, period_budget // _LONG_TRAINING_RATIO)
    run_count = min(max_periods, period_budget) // (warmup + max(multipliers))
    row_count = max(1, round_up_to_power_of_two(run_count + 1) // 2 // COLUMN_COUNT)
    _, event_cost = terms[0].problem.rare_event()
    min_gain = UNOBSERVED_EVENT_COUNT * float(event_cost) / (row_count * COLUMN_COUNT * sampled_periods)
    return Validation(terms, row_count, min_gain)


def stack_validations(validations: Sequence[Validation]) -> Validation:
    """Return one validation whose problems and `min_gain` have a first axis of trainings. The rest must be equal."""
    terms = [
        ValidationTerm(stack_trees([validation.terms[index].problem for validation in validations]), term.weight)
        for index, term in enumerate(validations[0].terms)
    ]
    return Validation(terms, validations[0].row_count, np.array([validation.min_gain for validation in validations]))


def stack_trees(trees: Sequence[TreeT]) -> TreeT:
    """Stack the leaves of `trees`, which have one structure, along a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
