"""Whether a solver's result applies: to a subclass of the model, and to the run that is scored."""

from typing import Literal

import numpy as np

from jaxinv.core.arrays import EPSILON
from jaxinv.core.subclasses import find_builtin_class, find_dynamics_change, find_overrides
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.continuous import ContinuousDemand
from jaxinv.inventory.demand.discrete import DiscreteDemand

_MIN_SCORED_CYCLES = 50  # the two ends of the scored periods each affect about one replenishment cycle
_MIN_HORIZON_CYCLES = 100  # of `InventoryProblem.horizon`, which is 5 / (1 - discount)
# The solvers read `masses`, `compute_cdf` or the parameters of `ArGarch`, and assume that these follow from them.
_SAMPLING_METHODS = {
    "draw",
    "step",
    "start",
    "get_initial_demand",
    "from_normals",
    "_invert_cdf",
    "compute_next_variance",
    "is_known",
    "context",
    "get_surrogate_model",
    "get_full_state",
}
_CONTINUOUS_METHODS = {"transform_normals", "compute_cdf"}  # which may be overridden together


def find_model_change(problem: InventoryProblem) -> str | None:
    """Describe how a user's problem or demand class departs from the model that is solved, or return None."""
    models = problem.list_demand_models()
    models = [*models, *(phase for model in models for phase in model.list_phases() if phase is not model)]
    changes = (_find_demand_change(model, problem.orders == "whole") for model in models)
    return next(filter(None, changes), None) or find_dynamics_change(problem)


def _find_demand_change(demand: Demand, has_integer_orders: bool) -> str | None:
    overrides = find_overrides(demand)
    changed = overrides & _SAMPLING_METHODS
    if isinstance(demand, ContinuousDemand) and not has_integer_orders and not overrides >= _CONTINUOUS_METHODS:
        changed |= overrides & _CONTINUOUS_METHODS
    if changed:
        names = ", ".join(f"`{name}`" for name in sorted(changed))
        return f"{type(demand).__name__} overrides {names} of {find_builtin_class(demand).__name__}"
    if isinstance(demand, DiscreteDemand) and overrides & {"masses", "moments"}:
        lowest, pmf = demand.masses()
        mean = lowest + pmf @ np.arange(len(pmf))
        stated_mean = demand.moments()[0]
        if not np.isclose(mean, stated_mean, rtol=1e-4):
            return f"the `masses` of {type(demand).__name__} have the mean {mean:g}, and its `moments` {stated_mean:g}"
    return None


def is_long_run(problem: InventoryProblem, criterion: Literal["average", "discounted"]) -> bool:
    """Return whether the infinite-horizon optimum is a valid reference for the episode of `problem`."""
    info = problem.problem_info
    if criterion == "discounted" and not info.warmup and info.periods >= problem.horizon:
        return True
    demand_mean = np.maximum(info.demand_mean, EPSILON)
    cycle_stock = info.lead_deviation + np.maximum(getattr(info, "lot", 0), info.quantity_resolution)
    cycle_periods = info.lead_time + 1 + np.max(cycle_stock / demand_mean)
    cycle_periods += sum(length - 1 for _, length in problem.cycle_lengths)
    scored_periods = info.periods - info.warmup
    if scored_periods < _MIN_SCORED_CYCLES * cycle_periods or problem.horizon < _MIN_HORIZON_CYCLES * cycle_periods:
        return False
    return bool(info.warmup >= problem.count_transient_periods())
