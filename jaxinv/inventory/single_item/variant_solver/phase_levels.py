"""An estimate of the best (s,S) rule in each phase, from which the level search starts."""

import numpy as np
from jaxtyping import Float

from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.single_item.variant_solver.position_model import PositionModel
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.solvers.cycle_iteration import Timeline

_LOOKAHEAD_CYCLES = 8  # the order cycles that the recursion spans after the last phase
_MAX_LOOKAHEAD = 1000


def estimate_phase_levels(problem: VariantDynamics) -> Float[np.ndarray, "2 phase"]:
    """Return s and S by phase.

    With a set-up cost they are those of Scarf's recursion for a relaxation: backlog, a fixed lead time and no options.
    A search could not find them, since a small change in one phase moves all later orders.
    """
    info = problem.problem_info
    base_stock_levels = problem.compute_phase_levels(float(problem.safety_factor))
    levels = np.array([base_stock_levels - info.quantity_resolution, base_stock_levels + info.lot])
    if (
        min(problem.setup_cost, problem.holding_cost, problem.shortage_penalty) <= 0
        or problem.options.review_period > 1
    ):
        return levels
    relaxed = replace_unvalidated(
        problem,
        **dict.fromkeys(("capacity", "min_order", "yield_rate", "discount", "lead_time_pmf")),
        lead_time=round(problem.lead_times.survival.sum()),
        unmet="backlog",
        shortage_cost=problem.shortage_penalty,
    )
    lookahead = relaxed.lead_time + min(int(_LOOKAHEAD_CYCLES * problem.order_cycle), _MAX_LOOKAHEAD)
    periods = int(min(info.periods, problem.phase_count + lookahead))
    model = PositionModel(relaxed, Timeline(periods, 0, 1.0, problem.phase_count))
    values = np.zeros((2, *model.state_shape))
    for period in reversed(range(periods)):
        values, orders = model.apply_bellman(values, period)
        if period < problem.phase_count:
            index = np.flatnonzero(orders).max(initial=0)
            levels[0, period] = model.positions[index] + (not info.is_integer) * model.step / 2
            levels[1, period] = model.positions[index + orders[index]] if orders.any() else base_stock_levels[period]
    return levels
