"""Rollout on `perishable`."""

from typing_extensions import override

from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.neighbourhood_rollout import NeighbourhoodPlanner
from jaxinv.inventory.perishable.dynamics import PerishableDynamics

_MAX_STORAGE_PERIODS = 256


@serializable("perishable.rollout_planner")
class PerishablePlanner(NeighbourhoodPlanner):
    """Its sample paths last until an extra unit is sold or wasted, so that they include the waste."""

    @override
    def count_storage_periods(self, problem: PerishableDynamics) -> int:  # type: ignore[override]
        info = problem.problem_info
        periods = min(problem.life, info.periods, _MAX_STORAGE_PERIODS)
        if problem.issue == "fifo" and info.demand_mean > 0:
            periods = min(
                periods,
                round_up_to_power_of_two(4 * (info.lead_deviation + info.quantity_resolution) / info.demand_mean),
            )
        return int(periods)
