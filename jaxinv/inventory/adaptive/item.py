"""An item's ordering parameters, and a stocking point in which all of them can vary within a batch."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree
from typing_extensions import override

from jaxinv.core import Component, Metrics, derived
from jaxinv.core.arrays import EPSILON, get_array_module, is_traced
from jaxinv.core.component import construct_unvalidated
from jaxinv.core.conformance import validate_scalar
from jaxinv.core.registry import serializable
from jaxinv.inventory import normal_loss
from jaxinv.inventory.base import State
from jaxinv.inventory.demand.context import Context
from jaxinv.inventory.lot_sizing import economic_order_quantity
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.stocking_point import Observation

Numeric = Array | np.ndarray | float
HostOrDeviceArray = Any  # NumPy or Python values in `jaxinv.replenishment`, and JAX arrays in a simulation


@serializable(
    "item.parameters",
    has_lots="in_lots",
    holding_cost="holding",
    min_order="minimum",
    quantity_resolution="grain",
    shortage_penalty="shortage",
    setup_cost="setup",
    pack_size="pack",
    safety_factor="quantile",
    expected_loss="loss",
)
class ItemParameters(Component):
    """What a planner knows about an item besides its demand. The numbers may be arrays over items."""

    backlog: bool = derived(static=True)
    has_lots: bool = derived(static=True)  # whether a set-up cost, a pack size or a minimum order delays any order
    lead_time: Int[HostOrDeviceArray, "*item"] = derived()
    holding_cost: Float[Array, "*item"] = derived()
    shortage_penalty: Float[Array, "*item"] = derived()
    setup_cost: Float[Array, "*item"] = derived()
    quantity_resolution: Float[Array, "*item"] = derived()  # the smallest significant quantity
    pack_size: Float[Array, "*item"] | None = derived()  # orders are multiples of it
    min_order: Float[Array, "*item"] = derived()  # the smallest positive order
    safety_factor: Float[Array, "*item"] = derived()  # the standard normal quantile at the critical ratio
    expected_loss: Float[Array, "*item"] = derived()  # the standard normal loss function at `safety_factor`

    @classmethod
    def from_problem(
        cls,
        problem: Inventory,
        lead_time: Numeric,
        quantity_resolution: Numeric,
        pack_size: Numeric | None = None,
        min_quantity: Numeric = 0.0,
    ) -> Self:
        """Return the parameters of `problem`, with orders in multiples of `pack_size` and at least `min_quantity`."""
        xp = get_array_module(problem, quantity_resolution)
        backlog = problem.unmet == "backlog"
        penalty = problem.shortage_penalty
        # Under lost sales, safety stock is also held for part of the lead time, which lowers the critical ratio.
        overage_cost = problem.holding_cost * (1 + (not backlog) * lead_time / 4)
        critical_ratio = xp.clip(penalty / (penalty + overage_cost + EPSILON), 1e-6, 1 - 1e-7)
        safety_factor = normal_loss.compute_quantile(critical_ratio)
        min_order = min_quantity
        if pack_size is not None:
            min_order = pack_size * xp.maximum(1, xp.ceil(min_quantity / pack_size - 1e-9))
        has_lots = (problem.setup_cost > 0) | (min_order > quantity_resolution)
        return construct_unvalidated(
            cls,
            backlog=backlog,
            has_lots=is_traced(has_lots) or bool(np.any(has_lots)),
            lead_time=lead_time,
            holding_cost=problem.holding_cost + EPSILON,
            shortage_penalty=penalty + EPSILON,
            setup_cost=problem.setup_cost,
            quantity_resolution=quantity_resolution,
            pack_size=pack_size,
            min_order=min_order,
            safety_factor=safety_factor,
            expected_loss=normal_loss.compute_loss(safety_factor),
        )

    def compute_economic_lot(self, demand_rate: Numeric) -> Array:
        """Return the economic order quantity at `demand_rate`."""
        return economic_order_quantity(self.setup_cost, self.holding_cost, demand_rate)

    def round_to_packs(self, order: Array) -> Array:
        """Round `order` to the nearest multiple of `pack_size`, with a straight-through gradient."""
        if self.pack_size is None:
            return order
        return _apply_straight_through(order, self.pack_size * jnp.round(order / self.pack_size))


@serializable("item", item_parameters="terms", censoring_start="sales_from")
class Item(Inventory):
    """An item whose `lead_time` is only the pipeline's length, so that different items share a compilation."""

    item_parameters: ItemParameters = derived()
    censoring_start: Array | None = derived()  # the period of a replay from which a policy observes sales, not demand

    @override
    def step(self, state: State, action: Array, draw: PyTree) -> tuple[State, Metrics]:
        next_state, quantities = super().step(state, action, draw)
        if self.censoring_start is None:
            return next_state, quantities
        observation = next_state.seen
        available_stock = state.seen.stock + self._insert_order(state.seen, self._normalize_order(action))[0]
        sales = available_stock - observation.stock
        observed_demand = jnp.where(state.latent[0] < self.censoring_start, observation.previous_demand, sales)
        return next_state._replace(seen=observation._replace(previous_demand=observed_demand)), quantities

    @override
    def advance(self, observation: Observation, order: Array, demand: Array) -> tuple[Observation, Metrics]:
        *pipeline, last_order = self._insert_order(observation, order)
        observation, quantities = super().advance(observation._replace(pipeline=tuple(pipeline)), last_order, demand)
        return observation, quantities | {"orders": (order > 0).astype(float), "ordered": order}

    @override
    def context(self, state: State, periods: int) -> Context | None:
        context = super().context(state, periods)
        if context is None or self.censoring_start is None:
            return context
        is_stockout = (state.latent[0] > self.censoring_start) & (state.seen.stock <= 0)
        return context._replace(in_stock=context.in_stock & ~is_stockout)

    @override
    def feedback(self, quantities: Metrics) -> Array:
        # The shortage cost would leak the censored demand.
        return super().feedback(quantities) - (self.censoring_start is not None) * self.score(quantities)["shortage"]

    def _insert_order(self, observation: Observation, order: Array) -> list[Array]:
        """Return the pipeline, extended by one slot, with `order` added at the item's lead time."""
        slots = enumerate((*observation.pipeline, jnp.zeros(())))
        return [quantity + jnp.where(self.item_parameters.lead_time == delay, order, 0) for delay, quantity in slots]

    @override
    def _normalize_order(self, action: Array) -> Array:
        """Round `action` to the quantity resolution, and then up to full packs and the minimum order."""
        item = self.item_parameters
        assert item.pack_size is not None
        requested = jnp.maximum(validate_scalar(action, "the order"), 0)
        unit_count = jnp.round(requested / item.quantity_resolution)
        units_per_pack = item.pack_size / item.quantity_resolution
        pack_count = jnp.ceil((unit_count - 1e-3) / units_per_pack)  # in floats, 0.3 / 0.1 is less than 3
        order = jnp.where(pack_count > 0, jnp.maximum(pack_count * item.pack_size, item.min_order), 0)
        return _apply_straight_through(requested, order)


def _apply_straight_through(value: Array, rounded_value: Array) -> Array:
    """Return `rounded_value`, with the gradient of `value`."""
    return lax.stop_gradient(rounded_value) + (value - lax.stop_gradient(value))
