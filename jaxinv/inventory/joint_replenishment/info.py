"""The observation of a joint replenishment problem, and the statistics that policies derive their defaults from."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxinv.core import Component, derived
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.registry import serializable

_CYCLE_ITERATIONS = 8


@serializable("joint_replenishment.observation")
class JointObservation(NamedTuple):
    """What a policy observes when it orders. The last axis of an array is the items, in the spec's order."""

    previous_demand: Array
    stock: Array  # net of the backlog
    pipeline: Array  # [periods until it arrives, item]
    elapsed_periods: Array  # a scalar, which also gives the phase of a seasonal demand

    @property
    def position(self) -> Array:
        """Each item's inventory position: its net stock plus its outstanding orders."""
        return self.stock + self.pipeline.sum(0) if len(self.pipeline) else self.stock

    def compute_phase(self, phase_count: ArrayLike) -> Array:
        """Return the index of this period in a cycle of `phase_count` periods."""
        return jnp.asarray(self.elapsed_periods, "int32") % jnp.asarray(phase_count, "int32")

    def select_phase(self, values: Array | np.ndarray) -> Array:
        """Return this period's entry of `values`, whose first axis is the phases."""
        return jnp.asarray(values)[self.compute_phase(len(values))]


@serializable("joint_replenishment.info")
class JointInfo(Component):
    """What a policy may know of a joint replenishment problem without being given its model."""

    lead_time: int = derived(static=True)
    is_integer: bool = derived(static=True)
    season_lengths: tuple[int, ...] = derived(static=True)
    demand_mean: np.ndarray = derived()
    demand_deviation: np.ndarray = derived()
    lead_deviation: np.ndarray = derived()  # the standard deviation of the total demand of `lead_time` + 1 periods
    cycle: float = derived()  # the periods between orders under constant demand
    item_cycles: np.ndarray = derived()  # the periods between each item's orders, at least `cycle`
    periods: int = derived()
    warmup: int = derived()

    @property
    def quantity_resolution(self) -> np.ndarray:
        """The smallest significant quantity of each item."""
        if self.is_integer:
            return 1 + 0 * self.demand_mean
        return (self.demand_mean + self.demand_deviation) / 100 + EPSILON

    @property
    def lot(self) -> np.ndarray:
        """Each item's mean demand between two of its orders."""
        return self.item_cycles * self.demand_mean

    @property
    def level_scale(self) -> np.ndarray:
        """The typical size of a change in each item's level."""
        xp = get_array_module(self)
        std = (self.lead_deviation**2 + self.demand_deviation**2 * (self.item_cycles - 1) / 2) ** 0.5
        return xp.maximum(xp.maximum(std, self.lot / 8), self.quantity_resolution)

    def round_quantity(self, quantity: Array) -> Array:
        """Return `quantity`, rounded if orders are integers."""
        return jnp.round(quantity) if self.is_integer else quantity

    def compute_depletion(self, shortfalls: Array) -> Array:
        """Return the share of the items' lots that has been used, given each level minus its inventory position."""
        weights = 1 / self.level_scale
        return weights @ jnp.maximum(shortfalls, 0) / (weights @ self.lot + EPSILON)

    def features(self, observation: JointObservation) -> Array:
        """Return [feature, item] as one vector. Each item's features are standardized, so items can share weights."""
        resolution = self.quantity_resolution
        lot = self.lot + resolution
        rows = [
            (observation.position - (self.lead_time + 1) * self.demand_mean) / self.level_scale,
            (observation.previous_demand - self.demand_mean) / (self.demand_deviation + resolution),
            jnp.minimum(self.level_scale / lot, 2),
            jnp.log(lot / lot.mean()) / 2,
            jnp.log(self.item_cycles / self.cycle),
        ]
        if max(self.season_lengths) > 1:
            lengths = np.array(self.season_lengths, np.int32)
            angles = 2 * np.pi * observation.compute_phase(lengths) / lengths
            rows += [jnp.sin(angles), jnp.cos(angles)]
        return jnp.stack(rows).ravel()


def compute_order_cycles(
    setup_cost: float, item_setup_costs: np.ndarray, cycle_stock_costs: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the periods between orders, and between each item's, that are optimal under constant demand.

    They solve the relaxation of Jackson, Maxwell and Muckstadt (1985), in which cycles need not be multiples:

        minimize K / T + sum of (k_i / T_i + H_i T_i / 2), subject to T_i >= T

    Args:
        setup_cost: K, the shared cost of an order.
        item_setup_costs: k, the cost of including each item.
        cycle_stock_costs: H, each item's cost of holding one period's demand for one period.

    >>> cycle, item_cycles = compute_order_cycles(7.0, np.array([1.0, 50.0]), np.array([1.0, 1.0]))
    >>> float(cycle), item_cycles.tolist()
    (4.0, [4.0, 10.0])
    """
    xp = get_array_module(setup_cost, item_setup_costs, cycle_stock_costs)
    cycle_stock_costs = xp.maximum(cycle_stock_costs, EPSILON)
    own_cycles = (2 * item_setup_costs / cycle_stock_costs) ** 0.5
    cycle = own_cycles.max()
    for _ in range(_CYCLE_ITERATIONS):
        is_in_every_order = own_cycles <= xp.maximum(cycle, own_cycles.min())
        total_setup_cost = setup_cost + (is_in_every_order * item_setup_costs).sum()
        cycle = (2 * total_setup_cost / (is_in_every_order * cycle_stock_costs).sum()) ** 0.5
    return cycle, xp.maximum(own_cycles, cycle)
