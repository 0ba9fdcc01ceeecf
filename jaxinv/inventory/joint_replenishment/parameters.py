"""The parameters of `joint_replenishment`, and the cost ratios and demand statistics that follow from them."""

from math import inf, lcm
from typing import Literal, Self

import numpy as np
from typing_extensions import override

from jaxinv.core import derived, parameter, require
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.base import (
    MAX_LEAD_TIME,
    InventoryProblem,
    ShortageRisk,
    compute_horizon,
    declare_orders_parameter,
)
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.joint_replenishment.info import JointInfo, compute_order_cycles
from jaxinv.inventory.joint_replenishment.item import Item, ItemCostRates, MultiItemDemand, validate_items


class JointParameters(InventoryProblem):
    """The part of `JointReplenishment` that does not depend on a state."""

    item: tuple[Item, ...] = parameter((), "Required: a table for each item.")
    setup_cost: float = parameter(0.0, "K, the cost of an order, whichever items it includes.", ge=0)
    lead_time: int = parameter(1, "L, the lead time of every item.", static=True, ge=0, le=MAX_LEAD_TIME)
    discount: float = parameter(1.0, "Gamma, the discount of each period after the first scored one.", gt=0, le=1)
    capacity: float | None = parameter(None, "The most units in an order, over all items; by default no limit.", gt=0)
    orders: Literal["whole", "continuous"] = declare_orders_parameter()

    demand: MultiItemDemand = derived()
    cost_rates: ItemCostRates = derived()

    @override
    def check(self) -> None:
        validate_items(self.item)
        if self.capacity is not None and self.orders == "whole":
            message = f'must be an integer when orders="whole"; got {self.capacity}'
            require(self.capacity % 1 == 0, "capacity", message)

    @override
    def prepare(self) -> Self:
        items = tuple(replace_unvalidated(item, demand=self._prepare_demand(item.demand)) for item in self.item)
        rows = [(item.unit_cost, item.holding_cost, item.shortage_cost, item.setup_cost) for item in items]
        return replace_unvalidated(
            self,
            item=items,
            demand=MultiItemDemand.from_models([item.demand for item in items], correlation=0.0),
            cost_rates=ItemCostRates(*get_array_module(rows).array(rows, float).T),
        )

    @override
    def list_demand_models(self) -> list[Demand]:
        return [item.demand for item in self.item]

    @override
    def build_problem_info(self, periods: int, warmup: int) -> JointInfo:
        xp = get_array_module(self)
        models = self.list_demand_models()
        moments = [(*model.moments(), model.compute_total_std(self.lead_time + 1)) for model in models]
        means, stds, lead_stds = xp.array(moments, float).T
        require((means >= 0) & (means < inf), "demand", "each item's mean must be finite and at least 0")
        cycle, item_cycles = compute_order_cycles(
            self.setup_cost, self.cost_rates.setup, means * self.lot_holding_costs
        )
        max_cycle = xp.minimum(periods, inf if self.capacity is None else self.capacity / (means.sum() + EPSILON))
        cycle = xp.maximum(xp.minimum(cycle, max_cycle), 1)
        return JointInfo(
            lead_time=self.lead_time,
            is_integer=self.orders == "whole",
            season_lengths=tuple(model.season_length for model in models),
            demand_mean=means,
            demand_deviation=stds,
            lead_deviation=lead_stds,
            cycle=cycle,
            item_cycles=xp.where(self.cost_rates.setup > 0, xp.clip(item_cycles, cycle, periods), cycle),
            periods=periods,
            warmup=warmup,
        )

    @property
    def marginal_costs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's cost of a unit held and of a unit short, with the interest on its `unit_cost`.

        Both are discounted to the period of the order that determines them, and are positive.
        """
        xp = get_array_module(self.cost_rates, self.discount)
        interest = (1 - self.discount) * self.cost_rates.unit
        delay = self.discount**self.lead_time
        holding = delay * self.cost_rates.holding + interest
        shortage = delay * self.cost_rates.shortage - interest
        return xp.maximum(holding, EPSILON), xp.maximum(shortage, EPSILON)

    @property
    def critical_ratios(self) -> np.ndarray:
        """Each item's b / (b + h): the fraction of periods in which an optimal rule has no backlog."""
        holding, shortage = self.marginal_costs
        return shortage / (holding + shortage)

    @property
    def lot_holding_costs(self) -> np.ndarray:
        """Each item's h b / (b + h): the holding cost in the economic order quantity with planned backlog."""
        return self.marginal_costs[0] * self.critical_ratios

    @property
    @override
    def shortage_penalty(self) -> np.ndarray:
        return self.cost_rates.shortage

    @property
    @override
    def horizon(self) -> float:
        return compute_horizon(self.discount)

    @property
    @override
    def phase_count(self) -> int:
        """The most phases of any item's demand. Unlike the stores of a network, items may differ in their number."""
        return max(model.phase_count for model in self.list_demand_models())

    @property
    def joint_phase_count(self) -> int:
        """The number of periods after which the phases of all items repeat."""
        return lcm(*(model.phase_count for model in self.list_demand_models()))

    @property
    @override
    def cycle_lengths(self) -> tuple[tuple[str, int], ...]:
        """Empty: the observation needs no field for a phase, since `elapsed_periods` determines each item's."""
        return ()

    @property
    @override
    def max_periods(self) -> int | None:
        return min(filter(None, (item.demand.max_periods for item in self.item)), default=None)

    @override
    def get_planning_model(self) -> Self:
        items = tuple(replace_unvalidated(item, demand=item.demand.get_surrogate_model()) for item in self.item)
        return replace_unvalidated(self, item=items, demand=self.demand.replace_models([item.demand for item in items]))

    @override
    def list_risks(self) -> list[ShortageRisk]:
        columns = self.list_demand_models(), self.problem_info.demand_mean.tolist(), (1 - self.critical_ratios).tolist()
        return [ShortageRisk(*values, 1, self.lead_time + 1) for values in zip(*columns, strict=True)]

    @override
    def rare_event(self) -> tuple[str, float]:
        """A shortage of an item is about one standard deviation of its lead-time demand."""
        info = self.problem_info
        sizes = get_array_module(info).maximum(info.lead_deviation, info.quantity_resolution)
        costs = self.cost_rates.shortage * sizes * (info.demand_deviation > 0)
        return "shortage", 0.0 if self.max_periods else costs.max()
