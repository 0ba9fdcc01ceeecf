"""All that a generalist knows of an item in one phase, as arrays whose shapes are the same for every item."""

from math import ceil
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.special import expit

from jaxinv.core.registry import serializable
from jaxinv.inventory.single_item.generalist.item import MAX_LEAD_TIME, SingleItem
from jaxinv.inventory.single_item.generalist.relaxation import solve_relaxation

Values = Array | np.ndarray

LOGISTIC_SLOPE = 1.7  # sigmoid(1.7 z) is within 0.01 of the normal CDF
AGES = np.arange(1, MAX_LEAD_TIME)  # of the orders that can be open after the deliveries that a policy observes
_SLOT_OFFSETS = np.arange(-MAX_LEAD_TIME, 0)
_MEAN_OFFSETS = np.arange(-2, 4)  # from the period of arrival, of the periods whose demand is a feature
_STD_OFFSETS = np.arange(-3, 2)
_DELAY_OFFSETS = np.arange(-3, 4)  # from the period of arrival, at which the lead time's CDF is a feature


@serializable("inventory.item_profile")
class ItemProfile(NamedTuple):
    """An item in one phase. With a further first axis, it is several phases.

    The slots are the `MAX_LEAD_TIME` periods before the one in which a new order arrives on average. So the last
    slots have the same meaning for any lead time, and those before the current period are unused.
    """

    parameters: Float[Values, " parameter"]  # scale-free features of the costs, the demand and the lead time
    levels: Float[Values, "horizon 2"]  # see `Relaxation`
    slot_means: Float[Values, " slot"]  # of demand
    slot_variances: Float[Values, " slot"]  # of demand and of deliveries; 0 in an unused slot
    later_deliveries: Float[Values, " slot"]  # the mean from orders that have not been placed yet
    delivery_shares: Float[Values, "slot age"]  # the probability that an open unit arrives in a slot
    typical_pipeline: Float[Values, " age"]
    typical_order: Float[Values, ""]
    order_scale: Float[Values, ""]  # the spread of an open order
    level_scale: Float[Values, ""]  # the change in the order for an output of 1
    reorder_scale: Float[Values, ""]  # the change in the reorder point for an output of 1
    coupling: Float[Values, ""]  # the share of a change in the order that also moves the reorder point
    reorder_offset: Float[Values, ""]  # the expected lost sales of a lead time that starts at the reorder point
    cost_scale: Float[Values, ""]  # about the optimal cost per period
    order_cycle: Float[Values, ""]
    lead_time: Float[Values, ""]  # the number of used slots
    shortest_lead_time: Float[Values, ""]
    has_lost_sales: Float[Values, ""]  # 0 or 1, as is the following
    has_setup_cost: Float[Values, ""]
    correction_weight: Float[Values, ""]  # of the network's outputs, from 0 if the rule is optimal to 1


def build_profile(item: SingleItem) -> ItemProfile:
    """Return the profile of `item`, with the phases along the first axis."""
    builder = _ProfileBuilder(item)
    by_phase = builder.describe_phases()
    by_phase |= {name: np.repeat([value], len(item.phases), 0) for name, value in builder.describe_item().items()}
    return ItemProfile(**{name: np.asarray(values, np.float32) for name, values in by_phase.items()})


class _ProfileBuilder:
    """The scales and the rule of an item, from which the fields of its profile follow."""

    def __init__(self, item: SingleItem) -> None:
        self._item = item
        self._relaxation = solve_relaxation(item)
        self._survival = np.pad(item.lead_times.survival, (0, 2 * MAX_LEAD_TIME))
        self._delay_pmf = np.pad(item.lead_times.delay_pmf, (0, 2 * MAX_LEAD_TIME))
        # Without crossing, a lead time of 0 delivers every open order.
        self._flush_probability = 0 if item.lead_times.has_crossing else self._delay_pmf[0]
        self._open_shares = self._survival[AGES] / max(1 - self._flush_probability, 1e-12)
        self._mean_lead_time = self._survival.sum()
        self._lead_time = ceil(self._mean_lead_time - 1e-9)
        self._is_slot_used = self._lead_time + _SLOT_OFFSETS >= 0
        self._resolution = 0.5 * item.has_integer_demand
        self._demand_variance = (self._lead_time + 1) * item.demand_std**2
        self._supply_variance = max(item.lead_times.compute_open_variance(item.demand_mean), 0)
        self._lead_std = (self._demand_variance + self._supply_variance + self._resolution**2) ** 0.5
        self._period_std = self._lead_std / (self._lead_time + 1) ** 0.5
        self._level_scale = max(self._lead_std, item.lot_size / 8)

    def describe_item(self) -> dict[str, float | np.ndarray]:
        """Return the fields that all phases share."""
        item = self._item
        slot_periods = np.maximum(self._lead_time + _SLOT_OFFSETS, 0)
        open_shares = np.maximum(self._open_shares, 1e-12)
        delivery_shares = self._delay_pmf[np.add.outer(slot_periods, AGES)] / open_shares
        delivery_shares[slot_periods == 0] = self._flush_probability
        crossing_cost = item.lead_times.has_crossing * 1.5 * (self._lead_std - self._demand_variance**0.5)
        return {
            "later_deliveries": self._is_slot_used * item.demand_mean * (1 - self._survival[slot_periods]),
            "delivery_shares": self._is_slot_used[:, None] * delivery_shares,
            "order_scale": self._period_std + item.lot_size / 2,
            "level_scale": self._level_scale,
            "reorder_scale": max(self._lead_std, min(item.demand_mean, item.lot_size) / 2),
            "cost_scale": max(self._relaxation.average_cost, 0.3 * self._lead_std) + crossing_cost,
            "order_cycle": max(item.lot_size / item.demand_mean, 1),
            "lead_time": self._lead_time,
            "shortest_lead_time": np.flatnonzero(self._delay_pmf)[0],
            "has_lost_sales": item.has_lost_sales,
            "has_setup_cost": item.setup_cost > 0,
            "correction_weight": self._compute_correction_weight(),
        }

    def describe_phases(self) -> dict[str, np.ndarray]:
        """Return the fields that differ by phase."""
        item = self._item
        phase_count = len(item.phases)
        slot_phases = self._list_phases(_SLOT_OFFSETS)
        slot_means = self._is_slot_used * item.means[slot_phases]
        slot_variances = item.variances[slot_phases] + self._supply_variance / max(self._lead_time, 1)
        reorder_margins = LOGISTIC_SLOPE * (self._relaxation.levels[:, -1, 0] - slot_means.sum(1)) / self._lead_std
        reorder_shortages = self._lead_std * np.logaddexp(0, -reorder_margins) / LOGISTIC_SLOPE
        item_features = np.tile(self._list_item_features(), (phase_count, 1))
        return {
            "parameters": np.column_stack([item_features, *self._list_phase_features()]),
            "levels": self._relaxation.levels,
            "slot_means": slot_means,
            # A variance near 0 would make the features, and so the gradient, arbitrarily steep.
            "slot_variances": self._is_slot_used * np.maximum(slot_variances, self._period_std**2 / 9),
            "typical_pipeline": self._open_shares * item.means[self._list_phases(-AGES)],
            "typical_order": np.roll(item.means, -self._lead_time),
            # A stock-out before the order arrives separates the two levels.
            "coupling": expit(reorder_margins) if item.has_lost_sales else np.ones(phase_count),
            "reorder_offset": reorder_shortages * (item.has_lost_sales and self._lead_time > 0),
        }

    def _compute_correction_weight(self) -> float:
        """Under lost sales the rule is nearly optimal if a lot outlasts the lead time, since orders rarely overlap."""
        item = self._item
        if item.is_position_sufficient:
            return 0
        if item.lead_times.has_crossing:
            return 1
        return 1 / (1 + (item.lot_size / (item.demand_mean * self._mean_lead_time)) ** 2)

    def _list_phases(self, offsets: np.ndarray) -> np.ndarray:
        """Return, by the current phase, the phases at `offsets` from the period in which a new order arrives."""
        phase_count = len(self._item.phases)
        return np.add.outer(np.arange(phase_count), self._lead_time + offsets) % phase_count

    def _list_item_features(self) -> list[float]:
        """Return the features of the costs, the demand and the lead time, each shifted and scaled to about [-2, 2]."""
        item = self._item
        mean = item.demand_mean
        delays = np.arange(len(self._delay_pmf)) - self._mean_lead_time
        survival = np.append(np.ones(MAX_LEAD_TIME), self._survival)[MAX_LEAD_TIME + self._lead_time + _DELAY_OFFSETS]
        return [
            np.log(item.shortage_cost) / 1.5 - 2,
            2 / (1 + item.shortage_cost / (self._lead_time + 1)) - 1,
            np.log1p(item.lot_size / mean),
            2 * np.tanh(item.lot_size / self._lead_std / 4),
            2 * np.tanh(self._relaxation.average_cost / (item.shortage_cost * mean)) * item.has_lost_sales,
            2 * (not item.has_lost_sales),
            np.log(item.demand_std / mean + 0.03) + 0.7,
            np.arcsinh(item.third_moments.mean() / (item.demand_std**2 + self._resolution**2) ** 1.5) - 0.5,
            3 * self._resolution / self._period_std,
            2 * item.means.std() / mean,
            self._lead_time / 3 - 1.7,
            3 / (self._lead_time + 1) - 0.7,
            2 * (self._lead_time - self._mean_lead_time),
            (self._delay_pmf @ delays**2) ** 0.5,
            np.arcsinh(self._delay_pmf @ delays**3) / 2,
            2 * item.lead_times.has_crossing,
            2 * self._supply_variance**0.5 / self._lead_std,
            *3 * (survival - (_DELAY_OFFSETS < 0)),
        ]

    def _list_phase_features(self) -> list[np.ndarray]:
        """Return the features of the rule's long-run levels, and of the demand around the period of arrival."""
        item = self._item
        reorder_points, order_up_to_levels = self._relaxation.levels[:, -1].T
        covered_means = item.means[self._list_phases(np.arange(-self._lead_time, 1))].sum(1)
        next_orders = np.roll(order_up_to_levels, -1) - order_up_to_levels + item.means
        demand_scale = item.demand_mean + self._period_std
        variances = item.variances[self._list_phases(_STD_OFFSETS)] + self._resolution**2
        return [
            np.arcsinh((order_up_to_levels - covered_means) / self._level_scale) - 1,
            np.arcsinh((order_up_to_levels - reorder_points) / self._level_scale) * bool(item.setup_cost) / 2,
            np.arcsinh((reorder_points - covered_means) / self._level_scale) * bool(item.setup_cost),
            np.arcsinh((next_orders - item.demand_mean) / demand_scale),
            np.arcsinh(3 * (item.means[self._list_phases(_MEAN_OFFSETS)] - item.demand_mean) / demand_scale),
            np.arcsinh(2 * ((variances / (item.demand_std**2 + self._resolution**2)) ** 0.5 - 1)),
        ]
