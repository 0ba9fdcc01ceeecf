"""The search space of a rule for one stocking point."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core.backends import map_runs
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.stocking_point import StockingPoint
from jaxinv.learning.level_fitting import LevelDecoder
from jaxinv.learning.rule import Rule
from jaxinv.learning.search_space import SearchBounds, SearchSpace, build_box_space

_STEPS_PER_STD = 25


class SearchedRule(Rule):
    """A rule with up to three levels for one stocking point. A subclass may override their search bounds."""

    def guess(self, level: str, problem: Any) -> SearchBounds:
        """Return the search bounds of the parameter named `level`: by default, those of a base-stock level.

        `problem` is an instance of the subclass's `fits`.
        """
        info = problem.problem_info
        centre = problem.textbook_level
        radius = 3 * info.lead_deviation + 2 * info.quantity_resolution
        return SearchBounds(centre, centre - radius, centre + radius + info.lot, jnp.zeros(()))

    def is_cost_smooth(self, problem: InventoryProblem) -> bool:
        """Return whether the cost is smooth enough in the levels that a small sample finds the region of the best."""
        return False

    @override
    def build_search_space(self, problem: StockingPoint) -> tuple[SearchSpace, LevelDecoder]:  # type: ignore[override]
        info = problem.problem_info
        step = max(info.demand_deviation / _STEPS_PER_STD, info.lot / 1000)
        unit = float(compute_level_unit(info.quantity_resolution, step, info.is_integer))
        rule = replace_unvalidated(self, problem=None, fit_objective=None)
        bounds = map_runs(_compute_search_bounds, (rule, problem), np.zeros(1, np.uint32))
        space = build_box_space(jax.tree.map(lambda values: values[0] / unit, bounds), max(1.0, float(step / unit)))
        return space, lambda points: dict(zip(self.missing_levels, unit * points.T, strict=True))


def compute_level_unit(
    quantity_resolution: np.ndarray | float, step: np.ndarray | float, is_integer: bool
) -> np.ndarray:
    """Return the spacing of candidate levels: `quantity_resolution`, subdivided to `step` for continuous orders."""
    divisions = 1 if is_integer else np.ceil(quantity_resolution / np.maximum(step, quantity_resolution / 100))
    return np.asarray(quantity_resolution / divisions, float)


def _compute_search_bounds(shared: tuple[SearchedRule, StockingPoint], _: Array) -> SearchBounds:
    rule, problem = shared
    bounds = [rule.guess(name, problem) for name in rule.missing_levels]
    return jax.tree.map(lambda *values: jnp.array(values, float), *bounds)
