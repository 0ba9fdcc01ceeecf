"""Several items that are ordered from one supplier, with a set-up cost that they share.

In each period, the policy orders a quantity of each item, which is rationed to the `capacity`; the order placed
`lead_time` periods ago arrives (with 0, this period's); demand is drawn, and backlogged if it exceeds the stock; and
costs are charged on the order and on the closing stock.
"""

from math import inf
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Accounts, Box, Metrics, derived, require
from jaxinv.core.component import prepared, replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.inventory.base import compute_ratio, estimate_rounding_error, get_overflow_status
from jaxinv.inventory.demand.periodic import replace_phase
from jaxinv.inventory.joint_replenishment.info import JointObservation
from jaxinv.inventory.joint_replenishment.parameters import JointParameters
from jaxinv.learning.level_scores import PARTIAL_COSTS

_COST_PARTS = "purchase", "holding", "shortage", "setup"


@serializable("joint_replenishment.state")
class JointState(NamedTuple):
    """The observation, the demand models' latent states, and the discounting of the current period."""

    seen: JointObservation
    latent: PyTree
    discount_weight: Array  # the discount from the first scored period to this one


class JointDynamics(JointParameters):
    """The transitions, metrics and spaces of `JointReplenishment`."""

    accounts = Accounts(
        parts=_COST_PARTS,
        traced=("total_stock", "ordered", "demand"),
        ratios=(("fill_rate", "demand"),),
        undiscounted="undiscounted_cost",
        action="order",
    )
    order_quantity_names = ("ordered", "is_included")
    unmet = "backlog"

    warmup: ArrayLike | None = derived(persistent=True)
    setup_shares: np.ndarray | None = derived()  # if a level search needs each item's cost, its share of `setup_cost`

    @override
    def get_period_fields(self, period: int) -> dict[str, int]:
        return {"elapsed_periods": period}

    @override
    def scored_from(self, warmup: ArrayLike) -> Self:
        return replace_unvalidated(self, warmup=warmup)

    @override
    def start(self, key: Array) -> JointState:
        stock = jnp.zeros(len(self.item))
        pipeline = jnp.zeros((self.lead_time, len(self.item)))
        observation = JointObservation(self.demand.get_initial_demand(), stock, pipeline, jnp.int32(0))
        return JointState(observation, self.demand.start(), jnp.ones(()))

    @override
    def state_at(self, start: JointState, **values: ArrayLike) -> JointState:
        """Also put each periodic demand in the phase of `elapsed_periods`."""
        state = super().state_at(start, **values)
        latent = (
            replace_phase(group_latent, state.seen.compute_phase(group.phase_count))
            for group, group_latent in zip(self.demand.groups, state.latent, strict=True)
        )
        return state._replace(latent=tuple(latent))

    @override
    def advance(self, observation: JointObservation, order: Array, demand: Array) -> tuple[JointObservation, Metrics]:
        """Return the next observation, and each item's quantities."""
        deliveries = jnp.concatenate([observation.pipeline, order[None]])
        closing_stock = observation.stock + deliveries[0] - demand
        short = jnp.maximum(-closing_stock, 0)
        quantities = {
            "is_included": order > self._get_rounding_error(observation),
            "ordered": order,
            "held": jnp.maximum(closing_stock, 0),
            "short": short,
            "unserved": jnp.minimum(short, demand),
            "demand": demand,
        }
        return JointObservation(demand, closing_stock, deliveries[1:], observation.elapsed_periods + 1), quantities

    @override
    def step(self, state: JointState, action: Array, draw: PyTree) -> tuple[JointState, Metrics]:
        """Sum over the items in each period, so that a run has few totals to update."""
        next_state, by_item = super().step(state, action, draw)
        quantities = {name: by_item[name].sum() for name in ("ordered", "held", "unserved", "demand")}
        quantities["orders"] = by_item["is_included"].any().astype(float)
        shared_cost = self.setup_cost * quantities["orders"]
        amounts = (by_item[name] for name in ("ordered", "held", "short", "is_included"))
        item_costs = [rates * amount for rates, amount in zip(self.cost_rates, amounts, strict=True)]
        costs = {part: values.sum() for part, values in zip(_COST_PARTS, item_costs, strict=True)}
        costs["setup"] += shared_cost
        quantities["undiscounted_cost"] = jnp.asarray(sum(costs.values()))
        quantities |= {f"undiscounted_{part}": costs[part] for part in ("purchase", "setup")}
        if self.setup_shares is not None:
            costs[PARTIAL_COSTS] = sum(item_costs, shared_cost * self.setup_shares)
        quantities |= {name: state.discount_weight * cost for name, cost in costs.items()}
        is_warmup = self.warmup is not None and state.seen.elapsed_periods < self.warmup
        weight = jnp.where(is_warmup, state.discount_weight, state.discount_weight * self.discount)
        return next_state._replace(discount_weight=weight), quantities

    @override
    def score(self, quantities: Metrics) -> Metrics:
        return {
            "cost": jnp.asarray(sum(quantities[part] for part in _COST_PARTS)),
            **{name: value for name, value in quantities.items() if name not in ("held", "unserved")},
            "fill_rate": 1 - compute_ratio(quantities["unserved"], quantities["demand"]),
            "stock_held": quantities["held"],
        }

    @override
    def feedback(self, quantities: Metrics) -> Array:
        return quantities["undiscounted_cost"]

    @override
    def describe(self, state: JointState, action: Array) -> Metrics:
        return {"total_stock": state.seen.stock.sum(), "order": self._normalize_order(action)}

    @override
    def status(self, state: JointState) -> Array:
        previous_demand, stock, pipeline, _ = state.seen
        return get_overflow_status((abs(stock) + pipeline.sum(0) + previous_demand).max())

    @override
    def footprint(self) -> int:
        """A block of the items' demands is larger than the state."""
        return len(self.item) * (self.lead_time + 16 + BLOCK_PERIODS)

    @override
    def action_space(self) -> Box:
        """Orders up to twice an upper bound on the demand of a lead time and a cycle. `step` accepts larger ones."""
        info = self.problem_info
        periods = self.lead_time + info.item_cycles
        demand_bound = periods * info.demand_mean + 3 * np.sqrt(periods) * info.demand_deviation
        max_orders = np.minimum(2 * np.ceil(demand_bound + info.quantity_resolution), self.capacity or inf)
        return Box(0.0, max_orders, max_orders.shape)

    @override
    def observation_space(self, largest_order: ArrayLike = inf) -> Box:
        """Each item's previous demand, then its net stock, then its deliveries, and last the elapsed periods."""
        low = np.append(np.repeat([0, -inf, *[0] * self.lead_time], len(self.item)), 0)
        return Box(low, np.full(low.shape, inf), low.shape)

    @override
    def list_observation_names(self) -> list[str]:
        row_names = ["previous demand", "stock", *(f"due in {periods}" for periods in range(self.lead_time))]
        return [*(f"{item.name} {row_name}" for row_name in row_names for item in self.item), "elapsed periods"]

    @property
    @override
    def layout(self) -> str:
        return f"joint replenishment of {len(self.item)} items with a lead time of {self.lead_time}"

    @property
    @override
    def part_names(self) -> tuple[str, ...]:
        """The item names, by which a transferred policy is matched to them."""
        return tuple(item.name for item in self.item)

    @override
    def reorder_parts(self, indices: np.ndarray) -> Self:
        items = tuple(self.item[index] for index in indices)
        return prepared(replace_unvalidated(self, item=items, episode_info=None, is_prepared=False))

    @override
    def reorder_observation(
        self, observation: JointObservation | JointState, indices: np.ndarray
    ) -> JointObservation | JointState:
        if isinstance(observation, JointState):
            latent = self.demand.reorder_latent(observation.latent, indices)
            return observation._replace(seen=self.reorder_observation(observation.seen, indices), latent=latent)  # type: ignore[arg-type]
        previous_demand, stock, pipeline, elapsed_periods = observation
        return JointObservation(previous_demand[indices], stock[indices], pipeline[:, indices], elapsed_periods)

    def _get_rounding_error(self, observation: JointObservation) -> Array | float:
        """A continuous order that only compensates for the position's rounding error needs no set-up."""
        if self.orders == "whole":
            return 0.0
        return estimate_rounding_error(abs(observation.stock) + observation.pipeline.sum(0))

    @override
    def _normalize_order(self, action: Array) -> Array:
        order = super()._normalize_order(action)
        return order if self.capacity is None else ration_order(order, self.capacity, self.orders == "whole")

    @override
    def _convert_demand(self, demand: Array) -> Array:
        return demand

    @override
    def _convert_action(self, action: ArrayLike) -> Array:
        order = jnp.asarray(action, float)
        item_count = len(self.item)
        message = f"must have a quantity for each of the {item_count} items; got shape {order.shape}"
        require(order.shape == (item_count,) or order.size == item_count == 1, "the order", message)
        return order.reshape(item_count)


def ration_order(order: Array, capacity: float, is_integer: bool) -> Array:
    """Scale `order` down to a total of `capacity`, if it exceeds that.

    Rounding the cumulative sums keeps each integer quantity within a unit of its exact share, and preserves the total.

    >>> ration_order(jnp.array([3.0, 3.0, 3.0]), 4, is_integer=True).tolist()
    [1.0, 2.0, 1.0]
    """
    total = jnp.maximum(order.sum(), capacity)
    if not is_integer:
        return order * (capacity / total)
    cumulative = jnp.cumsum(order)
    shares = jnp.floor(capacity * cumulative / total + 0.5) - jnp.floor(capacity * (cumulative - order) / total + 0.5)
    return jnp.where(total > capacity, shares, order)
