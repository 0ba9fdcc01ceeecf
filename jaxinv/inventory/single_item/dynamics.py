"""One stocking point under periodic review.

In each period, the policy observes the state and orders; the order placed `lead_time` periods ago arrives (with 0,
this period's); demand is drawn; and costs are charged on the order and on the closing stock.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, derived, parameter, streams
from jaxinv.core.arrays import EPSILON
from jaxinv.inventory.base import (
    INITIAL_STATE_PART,
    MAX_LEAD_TIME,
    State,
    compute_ratio,
    declare_orders_parameter,
    estimate_rounding_error,
)
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.stocking_point import Observation, SingleSourced, clip_value


class SingleItemDynamics(SingleSourced):
    """The parameters and transitions of `Inventory`."""

    accounts = Accounts(
        parts=("purchase", "holding", "shortage", "setup"),
        traced=("stock", "order", "demand"),
        ratios=(("fill_rate", "demand"),),
        gaps_on="controllable_cost",
        cash="cash_cost",
        action="order",
    )
    broadcast_parameters = ("setup_cost", "unit_cost", "holding_cost", "shortage_cost", "initial_stock")
    order_quantity_names = ("orders", "ordered")

    lead_time: int = parameter(1, "L, the lead time in periods.", static=True, ge=0, le=MAX_LEAD_TIME)
    unmet: Literal["backlog", "lost"] = parameter("backlog", "Whether unmet demand is backlogged or lost.")
    setup_cost: float = parameter(0.0, "K, the cost of placing an order.", ge=0)
    unit_cost: float = parameter(0.0, "g, the cost of each unit ordered.", ge=0)
    holding_cost: float = parameter(1.0, "h, the cost of a unit of closing stock.", ge=0)
    shortage_cost: float = parameter(
        9.0, "b, the cost of a unit of closing backlog, or of a lost sale with its revenue.", ge=0
    )
    initial_stock: float = parameter(0.0, "Net stock before the first period; negative is a backlog.")
    demand: Demand = parameter(ArGarch(), "The demand model.")
    orders: Literal["whole", "continuous"] = declare_orders_parameter()

    # Half of the runs start from it, if they are training episodes that represent segments of a longer run.
    alternative_initial_stock: Array | None = derived()

    @property
    def order_cycle(self) -> float:
        """The periods between orders under constant demand. A low backlog cost increases them."""
        backlog_factor = (1 - self.holding_share + 1e-6) ** -0.5 if self.unmet == "backlog" else 1
        info = self.problem_info
        return clip_value(backlog_factor * info.lot / (info.demand_mean + EPSILON), 1, info.periods)

    @override
    def start(self, key: Array) -> State:
        stock = jnp.asarray(self.initial_stock, float)
        pipeline = (jnp.zeros(()),) * self.lead_time
        if self.alternative_initial_stock is not None:
            stock = jnp.where(
                streams.sample_uniform(key, (), INITIAL_STATE_PART) < 0.5, stock, self.alternative_initial_stock
            )
        observation = Observation(self.demand.get_initial_demand(), stock, pipeline)
        return State(observation, self.demand.start())

    @override
    def advance(self, observation: Observation, order: Array, demand: Array) -> tuple[Observation, Metrics]:
        arrival, *pipeline = (*observation.pipeline, order)
        available = observation.stock + arrival
        held = jnp.maximum(available - demand, 0)
        short = jnp.maximum(demand - available, 0)
        quantities = {
            "orders": self._count_setups(order, observation),
            "ordered": order,
            "held": held,
            "short": short,
            "demand": demand,
        }
        if self.unmet == "lost":
            return Observation(demand, held, tuple(pipeline)), quantities
        quantities["unserved"] = jnp.minimum(short, demand)
        return Observation(demand, available - demand, tuple(pipeline)), quantities

    def advance_stock(self, stock: Array, arrival: Array, demand: Array) -> tuple[Array, Metrics]:
        """Return the next stock and the period's quantities, as if `arrival` were an order with a lead time of 0."""
        observation, quantities = self.advance(Observation(demand, stock, ()), arrival, demand)
        return observation.stock, quantities

    def get_position_decrease(self, quantities: Metrics) -> Array:
        """Return by how much demand lowered the inventory position."""
        return quantities["demand"] - quantities["short"] if self.unmet == "lost" else quantities["demand"]

    @override
    def score(self, quantities: Metrics) -> Metrics:
        """Return the costs and the metrics of a period.

        `cost` is `cash_cost` plus the unit cost of the decrease in the inventory position. The position decreases by
        sales and increases by orders, so this equals charging for units when they are sold.
        """
        costs = {
            "setup": self.setup_cost * quantities["orders"],
            "holding": self.holding_cost * quantities["held"],
            "shortage": self.shortage_cost * quantities["short"],
        }
        operating_cost = costs["setup"] + costs["holding"] + costs["shortage"]
        purchase_cost = self.unit_cost * quantities["ordered"]
        lost_sales = quantities["short"] if self.unmet == "lost" else 0
        controllable_cost = operating_cost - self.unit_cost * lost_sales
        demand = quantities["demand"]
        unserved = quantities.get("unserved", quantities["short"])
        return {
            "cost": controllable_cost + self.unit_cost * demand,
            "cash_cost": operating_cost + purchase_cost,
            "controllable_cost": controllable_cost,
            **costs,
            "purchase": purchase_cost,
            "demand": demand,
            "fill_rate": 1 - compute_ratio(unserved, demand),
            "stock_held": quantities["held"],
        }

    @override
    def feedback(self, quantities: Metrics) -> Array:
        return self.score(quantities)["cash_cost"]

    def _count_setups(self, order: Array, observation: Observation) -> Array:
        """A continuous order that only compensates for the position's rounding error needs no set-up."""
        if self.orders == "whole":
            return (order > 0).astype(float)
        rounding_error = estimate_rounding_error(sum(observation.pipeline, abs(observation.stock)))
        return (order > rounding_error).astype(float)
