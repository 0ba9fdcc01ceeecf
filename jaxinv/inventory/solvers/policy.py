"""The base class of the inventory solvers."""

from abc import abstractmethod
from math import inf
from typing import Generic, Literal, Self, TypeVar

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import FiniteHorizonPolicy, Metrics, Problem, derived, parameter, require
from jaxinv.core.binding import PolicyTraits
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import State
from jaxinv.core.subclasses import cast_to_builtin
from jaxinv.inventory.base import INFINITE_HORIZON, InventoryProblem
from jaxinv.inventory.solvers.applicability import find_model_change, is_long_run
from jaxinv.inventory.solvers.iteration import SolverConfig, SolverResult
from jaxinv.inventory.solvers.limits import convert_to_footprint
from jaxinv.learning.optimal import Solver

Criterion = Literal["finite", "average", "discounted"]
ProblemT = TypeVar("ProblemT", bound=InventoryProblem)

_METRIC_NAMES = "exact_value", "exact_low", "exact_high", "exact_cost", "long_run", "fits_run"
_MIN_TOLERANCE = 1e-10
_MAX_TOLERANCE = 0.1


class InventorySolver(FiniteHorizonPolicy, Solver, Generic[ProblemT]):
    """The optimal policy of an inventory problem, by dynamic programming."""

    traits = PolicyTraits(prepares_at_random=False, training_problem_metrics=_METRIC_NAMES)

    tolerance: float = parameter(1e-6, "The relative width of the bounds on a period's cost.", gt=0)

    long_run: Array | None = derived()  # 1 if it was solved for an infinite horizon, and else 0
    fits_run: Array | None = derived()  # 1 if it can be the reference for gaps on its own run, and else 0

    @abstractmethod
    def validate_problem(self, problem: ProblemT) -> None:
        """Raise a `ParameterError` unless `problem` can be solved."""

    @abstractmethod
    def estimate_peak_bytes(self, problem: ProblemT, config: SolverConfig) -> int:
        """Return the peak memory of `solve`, or raise a `ParameterError` if the problem is too large."""

    @abstractmethod
    def solve(self, problem: ProblemT, config: SolverConfig) -> SolverResult:
        """Return the optimal value and decisions."""

    def choose_criterion(self) -> Criterion:
        """Return `criterion`, or its default for the bound problem."""
        return self.criterion or "finite"

    @override
    def suits(self, problem: ProblemT) -> None:
        is_valid_tolerance = (self.tolerance >= _MIN_TOLERANCE) & (self.tolerance <= _MAX_TOLERANCE)
        message = f"must be from {_MIN_TOLERANCE} to {_MAX_TOLERANCE} on an inventory problem; got {self.tolerance}"
        require(is_valid_tolerance, "tolerance", message)
        is_discounted = problem.horizon < inf
        message = 'got "discounted", but the problem has no `discount` below 1'
        require(self.criterion != "discounted" or is_discounted, "criterion", message)
        self.validate_problem(problem)

    @override
    def find_model_change(self, problem: Problem) -> str | None:
        assert isinstance(problem, InventoryProblem)
        return find_model_change(problem)

    @override
    def preparing_footprint(self, periods: int) -> int:
        problem = cast_to_builtin(self.problem)
        return convert_to_footprint(problem, self.estimate_peak_bytes(problem, self._create_config(periods)))

    def needs_preparation(self) -> bool:
        """Return whether the problem has not been solved yet."""
        return self.prepared is None

    @override
    def prepare(self, periods: int, key: Array) -> SolverResult:
        return self.solve(cast_to_builtin(self.problem), self._create_config(periods))

    def apply_preparation(self, prepared: SolverResult) -> Self:
        """Return the policy with the solution `prepared`, and the metrics `long_run` and `fits_run`."""
        criterion = self.choose_criterion()
        fits_run = self.criterion is None or criterion == "finite" or is_long_run(self.problem, criterion)
        return replace_unvalidated(
            self, prepared=prepared, long_run=float(criterion != "finite"), fits_run=float(fits_run)
        )

    @override
    def action(self, observation: State, remaining_periods: Array, draw: Array) -> Array:
        remaining_periods = remaining_periods if self.criterion in (None, "finite") else jnp.int32(INFINITE_HORIZON)
        return self.prepared.decisions.select_order(self.problem, observation, remaining_periods)

    @override
    def figures(self, policy_state: Array) -> Metrics:
        value, _, scored_cost = self.prepared
        metrics = zip(_METRIC_NAMES, (*value, scored_cost, self.long_run, self.fits_run), strict=True)
        return {name: metric for name, metric in metrics if metric is not None}

    def _create_config(self, periods: int) -> SolverConfig:
        criterion = self.choose_criterion()
        warmup = min(self.problem.problem_info.warmup, periods - 1) if criterion == "finite" else 0
        return SolverConfig(periods, criterion, self.tolerance, self.resolution, warmup)
