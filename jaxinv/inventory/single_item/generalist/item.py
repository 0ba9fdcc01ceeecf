"""A single-item problem in the terms that a generalist uses: costs relative to holding, and tabulated demand."""

from typing import NamedTuple, Self, cast

import numpy as np
from jaxtyping import Float

from jaxinv.core import Problem, require
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.single_item.lead_times import LeadTimes
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.solvers.applicability import find_model_change
from jaxinv.inventory.solvers.pmf import OffsetPmf

MAX_LEAD_TIME = 10
MAX_PHASE_COUNT = 52
_STEPS_PER_STD = 32  # of the grid of continuous demand
_TAIL_PROBABILITY = 1e-6  # that is truncated at each end
_MIN_VARIATION = 1e-4  # a coefficient of variation, which gives deterministic demand a scale


class PhaseDemand(NamedTuple):
    """The distribution of demand in one phase."""

    values: Float[np.ndarray, " value"]
    probabilities: Float[np.ndarray, " value"]

    @classmethod
    def from_model(cls, model: DiscreteDemand) -> Self:
        """Tabulate `model`, without its negligible tails."""
        step = 1.0
        if not (model.is_integer or model.is_always_integer):
            mean, std = model.moments()
            step = max(std, _MIN_VARIATION * mean) / _STEPS_PER_STD or 1.0
        lowest, pmf = model.compute_pmf_on_grid(step)
        start, stop = pmf.cumsum().searchsorted([_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        pmf = pmf[start : stop + 1]
        return cls(step * (lowest + start + np.arange(len(pmf))), pmf / pmf.sum())

    def compute_cumulants(self) -> tuple[float, float, float]:
        """Return the mean, the variance and the third central moment."""
        mean = self.probabilities @ self.values
        deviations = self.values - mean
        weighted_squares = self.probabilities * deviations * deviations
        return mean, weighted_squares.sum(), weighted_squares @ deviations

    def round_to_grid(self, step: float) -> OffsetPmf:
        """Return the distribution in multiples of `step`. Each value is split between two, which keeps the mean.

        >>> PhaseDemand(np.array([5.0]), np.array([1.0])).round_to_grid(4)
        OffsetPmf(lowest=1, probabilities=array([0.75, 0.25]))
        """
        multiples, fractions = np.divmod(self.values / step, 1)
        indices = (multiples - multiples[0]).astype(int)
        upper_shares = self.probabilities * fractions
        pmf = np.bincount(np.append(indices, indices + 1), np.append(self.probabilities - upper_shares, upper_shares))
        return OffsetPmf(int(multiples[0]), pmf)


class SingleItem(NamedTuple):
    """A single item. Its costs are in units of the holding cost."""

    phases: list[PhaseDemand]
    means: Float[np.ndarray, " phase"]
    variances: Float[np.ndarray, " phase"]
    third_moments: Float[np.ndarray, " phase"]
    lead_times: LeadTimes
    shortage_cost: float
    setup_cost: float
    has_lost_sales: bool
    has_integer_orders: bool
    has_integer_demand: bool

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Describe the prepared `problem`, or raise a `ParameterError` that names what a generalist cannot take."""
        problem = _validate_structure(problem)
        models = cast(list[DiscreteDemand], problem.demand.list_phases())
        phases = list(map(PhaseDemand.from_model, models))
        means, variances, third_moments = np.array([phase.compute_cumulants() for phase in phases]).T
        require(means.any(), "demand", "must have a mean above 0 for a generalist; got 0")
        lead_times = problem.lead_times
        has_integer_orders = problem.orders == "whole"
        return cls(
            phases,
            means,
            variances,
            third_moments,
            lead_times._replace(has_crossing=lead_times.has_crossing and lead_times.is_random),
            shortage_cost=float(problem.shortage_penalty / problem.holding_cost),
            setup_cost=float(problem.setup_cost / problem.holding_cost),
            has_lost_sales=problem.unmet == "lost",
            has_integer_orders=has_integer_orders,
            has_integer_demand=has_integer_orders or all(model.is_always_integer for model in models),
        )

    @property
    def demand_mean(self) -> float:
        """The mean demand of a period, over all phases."""
        return self.means.sum() / len(self.means)

    @property
    def demand_std(self) -> float:
        """The root mean square of the phases' standard deviations. It is positive even for deterministic demand."""
        return max((self.variances.sum() / len(self.variances)) ** 0.5, _MIN_VARIATION * self.demand_mean)

    @property
    def lot_size(self) -> float:
        """The economic order quantity."""
        return (2 * self.setup_cost * self.demand_mean) ** 0.5

    @property
    def is_position_sufficient(self) -> bool:
        """Whether an optimal order depends on the inventory position alone, and not on when each order is due."""
        return self.lead_times.longest == 0 if self.has_lost_sales else not self.lead_times.has_crossing


def _validate_structure(problem: Problem) -> VariantDynamics:
    """Return the prepared `problem`, or raise a `ParameterError` unless it has the structure of an `SingleItem`."""
    require(isinstance(problem, VariantDynamics), "kind", f"must be inventory; got {type(problem).__name__}")
    assert isinstance(problem, VariantDynamics)
    change = find_model_change(problem)
    require(change is None, "kind", f"a generalist is trained on the base class's model, but {change}")
    for name in problem.list_active_options():
        message = f"is not supported by a generalist; got {name}={getattr(problem.options, name)}"
        require(name == "lead_time_pmf", name, message)
    name = "lead_time_pmf" if problem.options.lead_time_pmf else "lead_time"
    message = f"a generalist takes lead times up to {MAX_LEAD_TIME}; got {problem.lead_time}"
    require(problem.lead_time <= MAX_LEAD_TIME, name, message)
    message = f"a generalist takes up to {MAX_PHASE_COUNT} phases; got {problem.phase_count}"
    require(problem.phase_count <= MAX_PHASE_COUNT, "demand.phases", message)
    for model in problem.demand.list_phases():
        message = f"a generalist needs independent demand with a known distribution; got {type(model).__name__}"
        require(isinstance(model, DiscreteDemand), "demand", message)
    for name in "holding_cost", "shortage_cost":
        require(getattr(problem, name) > 0, name, f"must be above 0 for a generalist; got {getattr(problem, name)}")
    return problem
