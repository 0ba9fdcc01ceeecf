"""A policy that is a formula with a few levels. Those that a spec omits are fitted to the model."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Policy, Problem, derived, require
from jaxinv.core.binding import PolicyTraits, attach_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.core.policy import Given
from jaxinv.learning.level_fitting import FitRequest, LevelDecoder, get_level_fitter
from jaxinv.learning.level_scores import Levels
from jaxinv.learning.search_space import MAX_LEVEL_COUNT, SearchBounds, SearchSpace, build_box_space
from jaxinv.objective import Objective

_STEPS_PER_RANGE = 1000  # of a level that is not an integer


class Rule(Policy):
    """A deterministic policy without a policy state, whose `act` uses only its parameters and the observation.

    Each parameter whose value is None is a level. It is fitted between its bounds `ge` and `le`, and reported as
    the metric `fitted_<name>`.
    """

    traits = PolicyTraits(prepares_at_random=False)  # a fit is close enough to the best levels to count as a solve

    fitted_keys: tuple[str, ...] = derived((), static=True)
    fit_objective: Objective | None = derived(static=True, persistent=True)

    @property
    def objective(self) -> Objective:
        """What the missing levels are fitted for."""
        return self.fit_objective or Objective()

    @property
    def missing_levels(self) -> tuple[str, ...]:
        """The names of the levels that are still to be fitted."""
        return tuple(name for name in get_parameters(type(self)) if getattr(self, name) is None)

    @property
    @override
    def given(self) -> Given:  # type: ignore[override]
        return "model" if self.missing_levels or self.fitted_keys else "observations"

    def with_objective(self, objective: Objective) -> Self:
        """Return this rule, to be fitted for `objective`."""
        return replace_unvalidated(self, fit_objective=objective) if self.missing_levels else self

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def figures(self, policy_state: None) -> dict[str, Array]:
        return {f"fitted_{name}": getattr(self, name) for name in self.fitted_keys}

    def bind_problem(self, problem: Problem) -> Self:
        """Return this rule for the prepared `problem`, which it holds only if levels are missing."""
        if self.missing_levels:
            return attach_problem(self, problem)
        return replace_unvalidated(self, problem=None, fit_objective=None, part_names=problem.part_names, is_bound=True)

    def needs_preparation(self) -> bool:
        """Return whether a level is still to be fitted."""
        return bool(self.missing_levels)

    @override
    def preparing_footprint(self, periods: int) -> int:
        return get_level_fitter(self.problem).estimate_footprint(self._create_fit_request(), periods)

    @override
    def prepare(self, periods: int, key: Array) -> Levels:
        levels = get_level_fitter(self.problem).fit_levels(self._create_fit_request(), periods, key)
        return {name: values[0].astype(jnp.result_type(float)) for name, values in levels.items()}

    def apply_preparation(self, prepared: Levels) -> Self:
        """Return this rule with the levels that `prepare` has fitted."""
        return replace_unvalidated(self, **prepared, fitted_keys=self.missing_levels, fit_objective=None, problem=None)

    def build_fit_problem(self) -> Problem:
        """Return the problem that the candidate levels are simulated on."""
        return replace_unvalidated(self.problem, episode=None)

    def build_search_space(self, problem: Problem) -> tuple[SearchSpace, LevelDecoder]:
        """Return the search space of the missing levels, and the decoder of its points.

        Raises:
            ParameterError: If a level lacks finite bounds, or more than `MAX_LEVEL_COUNT` are missing.
        """
        names = self.missing_levels
        message = f"at most {MAX_LEVEL_COUNT} levels can be fitted; got {len(names)}, so give values for some"
        require(len(names) <= MAX_LEVEL_COUNT, type(self).__name__, message)
        low, high, unit = np.array([self._get_level_grid(name) for name in names]).T
        step_counts = np.round((high - low) / unit)
        zeros = np.zeros(len(names))
        bounds = SearchBounds(step_counts / 2, zeros, step_counts, zeros, np.full(len(names), np.nan))

        def decode_levels(points: np.ndarray) -> Levels:
            return dict(zip(names, np.minimum(low + unit * points, high).T, strict=True))

        return build_box_space(bounds, resolution=1.0), decode_levels

    def _get_level_grid(self, name: str) -> tuple[float, float, float]:
        """Return the lowest and highest value of a level, and the spacing of its candidates."""
        declaration = get_parameters(type(self))[name]
        low = declaration.bounds.get("ge", -np.inf)
        high = declaration.bounds.get("le", np.inf)
        message = "needs a value or, to be fitted, finite bounds `ge` below `le` in its declaration"
        require(0 < high - low < np.inf, name, message)
        return low, high, 1.0 if declaration.value_types == (int,) else (high - low) / _STEPS_PER_RANGE

    def _create_fit_request(self) -> FitRequest:
        rule = replace_unvalidated(self, problem=None, fit_objective=None)
        return FitRequest(rule, self.build_fit_problem(), self.objective, self.missing_levels, self.build_search_space)
