"""One stocking point with a regular supplier, and a more expensive one that delivers sooner.

In each period, the policy places both orders; the expedited order of `expedite_lead_time` periods ago arrives, and the
regular one of `lead_time` periods ago; demand is drawn; and costs are charged on the units expedited in this period,
and on the closing stock or backlog. Both suppliers share one pipeline, since only the time of an arrival matters.
"""

from math import inf
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Accounts, Box, Metrics, parameter, require
from jaxinv.inventory.base import MAX_LEAD_TIME, ShortageRisk, State, compute_ratio, declare_orders_parameter
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.stocking_point import Observation, StockingPoint


def compute_expedited_position(observation: Observation, expedite_lead_time: int) -> Array:
    """Return the net stock plus the deliveries that arrive no later than a new expedited order."""
    return sum(observation.pipeline[: expedite_lead_time + 1], observation.stock)


class DualSourcingDynamics(StockingPoint):
    """The parameters and transitions of `DualSourcing`."""

    accounts = Accounts(
        parts=("expediting", "holding", "shortage"),
        traced=("stock", "order_0", "order_1", "demand"),
        ratios=(("fill_rate", "demand"), ("expedited_share", "ordered")),
        action="order",
    )
    broadcast_parameters = ("expedite_cost", "holding_cost", "shortage_cost", "initial_stock")
    order_quantity_names = ("ordered", "expedited")
    unmet = "backlog"
    setup_cost = 0.0
    unit_cost = 0.0

    lead_time: int = parameter(2, "L, the regular supplier's lead time.", static=True, ge=1, le=MAX_LEAD_TIME)
    expedite_lead_time: int = parameter(
        0, "Le, the expedited supplier's lead time, which must be below `lead_time`.", static=True, ge=0
    )
    expedite_cost: float = parameter(2.0, "c, the extra cost of an expedited unit over a regular one.", ge=0)
    holding_cost: float = parameter(1.0, "h, the cost of a unit of closing stock.", ge=0)
    shortage_cost: float = parameter(9.0, "b, the cost of a unit of closing backlog.", ge=0)
    initial_stock: float = parameter(0.0, "Net stock before the first period; negative is a backlog.")
    demand: Demand = parameter(Poisson(), "The demand model.")
    orders: Literal["whole", "continuous"] = declare_orders_parameter()

    @override
    def check(self) -> None:
        super().check()
        message = (
            f"must be below lead_time; got expedite_lead_time={self.expedite_lead_time}, lead_time={self.lead_time}"
        )
        require(self.expedite_lead_time < self.lead_time, "expedite_lead_time", message)

    @override
    def start(self, key: Array) -> State:
        stock = jnp.asarray(self.initial_stock, float)
        pipeline = (jnp.zeros(()),) * self.lead_time
        return State(Observation(self.demand.get_initial_demand(), stock, pipeline), self.demand.start())

    @override
    def advance(self, observation: Observation, order: Array, demand: Array) -> tuple[Observation, Metrics]:
        regular, expedited = order
        # Entry 0 is the stock that meets this period's demand, and entry k arrives k periods later.
        supply = [observation.stock + observation.pipeline[0], *observation.pipeline[1:], regular]
        supply[self.expedite_lead_time] += expedited
        closing_stock = supply[0] - demand
        short = jnp.maximum(-closing_stock, 0)
        quantities = {
            "ordered": regular + expedited,
            "expedited": expedited,
            "held": jnp.maximum(closing_stock, 0),
            "short": short,
            "unserved": jnp.minimum(short, demand),
            "demand": demand,
        }
        return Observation(demand, closing_stock, tuple(supply[1:])), quantities

    @override
    def score(self, quantities: Metrics) -> Metrics:
        costs = {
            "expediting": self.expedite_cost * quantities["expedited"],
            "holding": self.holding_cost * quantities["held"],
            "shortage": self.shortage_cost * quantities["short"],
        }
        return {
            "cost": costs["expediting"] + costs["holding"] + costs["shortage"],
            **costs,
            "demand": quantities["demand"],
            "ordered": quantities["ordered"],
            "fill_rate": 1 - compute_ratio(quantities["unserved"], quantities["demand"]),
            "expedited_share": compute_ratio(quantities["expedited"], quantities["ordered"]),
            "stock_held": quantities["held"],
        }

    @override
    def describe(self, state: State, action: Array) -> Metrics:
        return {"stock": state.seen.stock, "position": state.seen.position, "order": self._normalize_order(action)}

    @override
    def action_space(self) -> Box:
        return Box(0.0, self.default_max_order, (2,))

    @override
    def observation_space(self, max_order: float = inf) -> Box:
        """An entry of the pipeline that is due within `expedite_lead_time` may hold an order from each supplier."""
        space = super().observation_space(max_order)
        order_counts = np.ones(space.shape)
        order_counts[2 : 2 + self.expedite_lead_time] = 2  # after the previous demand and the stock
        return Box(space.low, order_counts * space.high, space.shape)

    @override
    def list_risks(self) -> list[ShortageRisk]:
        return [risk._replace(min_window=self.expedite_lead_time + 1) for risk in super().list_risks()]

    @property
    @override
    def layout(self) -> str:
        suffix = f" and an expedite_lead_time of {self.expedite_lead_time}" if self.expedite_lead_time else ""
        return f"dual sourcing with a lead time of {self.lead_time}{suffix}{self.format_cycles()}"

    @property
    def lead_time_difference(self) -> int:
        """L - Le, the periods that expediting saves."""
        return self.lead_time - self.expedite_lead_time

    @property
    def expedited_demand_moments(self) -> tuple[float, float]:
        """The mean and standard deviation of the demand that an expedited order covers, for independent periods."""
        mean, std = self.demand_moments
        periods = self.expedite_lead_time + 1
        return periods * mean, periods**0.5 * std

    @property
    def is_worth_expediting(self) -> bool:
        """Whether expediting a unit costs less than the most that it can save, L - Le periods of backlog."""
        return self.expedite_cost < self.shortage_cost * self.lead_time_difference

    def _list_stock_bounds(self, largest_order: float) -> list[tuple[float, float]]:
        return [(-jnp.inf, self.initial_stock + 2 * largest_order * self.problem_info.periods)]

    def _convert_action(self, action: ArrayLike) -> Array:
        order = jnp.asarray(action, float)
        require(order.shape == (2,), "the order", f"must be (regular, expedited); got shape {order.shape}")
        return order
