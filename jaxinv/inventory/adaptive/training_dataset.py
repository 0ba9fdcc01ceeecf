"""Histories of many items with precomputed forecasts, on which policies are cheap to evaluate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int
from typing_extensions import override

from jaxinv.core import Metrics, Policy, derived, streams
from jaxinv.core.component import construct_unvalidated, replace_unvalidated
from jaxinv.core.episode import RunSchedule, simulate_batch
from jaxinv.inventory.adaptive.forecasting import Forecast
from jaxinv.inventory.adaptive.item import HostOrDeviceArray, Item, ItemParameters
from jaxinv.inventory.adaptive.rule import Adaptive
from jaxinv.inventory.demand.context import DemandRecord
from jaxinv.inventory.demand.empirical import Replay
from jaxinv.inventory.stocking_point import Observation

_PolicyState = tuple[Array, Array]  # the period, and the unused fraction of the last lot


class TrainingDataset(NamedTuple):
    """The items that an adaptive policy is trained or tuned on. Every array's first axis is the item."""

    item_parameters: ItemParameters
    forecasts: Forecast  # for each period
    demand: Float[HostOrDeviceArray, "item period"]
    is_uncensored: Bool[HostOrDeviceArray, "item period"]  # whether the demand is uncensored
    start_periods: Int[HostOrDeviceArray, " item"]  # the first period whose forecast is reliable enough to order on
    end_periods: Int[HostOrDeviceArray, " item"]  # the first period that is neither simulated nor learned from
    item_weights: Float[HostOrDeviceArray, " item"]  # the number of items that each one represents

    def simulate_item(self, rule: Adaptive, first_period: Array, periods: Array) -> Metrics:
        """Return the metrics of a one-item dataset from `first_period` on, starting with no stock."""
        period_indices = jnp.arange(len(self.demand))
        start_period = jnp.maximum(self.start_periods, first_period)
        is_active = period_indices >= start_period
        is_scored = self.is_uncensored & (period_indices >= start_period + self.item_parameters.lead_time)
        demand = self.demand * is_active
        return simulate_history(rule, self.item_parameters, self.forecasts, demand, is_scored, is_active, 0.0, periods)


def simulate_history(
    rule: Adaptive,
    item: ItemParameters,
    forecasts: Forecast,
    demand: Float[Array, " period"],
    is_scored: Bool[Array, " period"],
    is_active: Bool[Array, " period"],
    initial_stock: ArrayLike,
    periods: Array | int,
) -> Metrics:
    """Simulate `rule` on one item's history.

    The unused fraction of the last lot is refunded its share of the set-up cost. Otherwise an order cycle that is
    longer than the history would favour never ordering.

    Args:
        rule: The policy to evaluate.
        item: The item's parameters, which replace those of `rule`.
        forecasts: The forecast for each period.
        demand: The demand of each period.
        is_scored: Whether each period's demand is scored.
        is_active: Whether `rule` may order in each period.
        initial_stock: The stock before the first period.
        periods: The number of periods to simulate.

    Returns:
        The metrics `cost` and `fill_rate`.
    """
    record = DemandRecord(None, jnp.append(False, is_scored), None, None, 0)  # type: ignore[arg-type]  # only a mask
    problem = construct_unvalidated(
        Item,
        lead_time=rule.forecaster.horizon - 1,
        unmet="backlog" if item.backlog else "lost",
        setup_cost=item.setup_cost,
        holding_cost=item.holding_cost,
        shortage_cost=item.shortage_penalty,
        initial_stock=initial_stock,
        demand=construct_unvalidated(Replay, table=demand, length=periods, initial_demand=0.0, record=record),
        item_parameters=item
        if item.pack_size is not None
        else replace_unvalidated(item, pack_size=item.quantity_resolution),
    )
    policy = _PrecomputedForecastPolicy(
        rule=replace_unvalidated(rule, item_parameters=item), forecasts=forecasts, is_active=is_active
    )
    schedule = RunSchedule(periods, 0, streams.MODEL_STREAM, streams.MODEL_STREAM)
    metrics = simulate_batch(problem, policy, schedule, 0).metrics
    metrics["cost"] -= item.setup_cost * metrics["unused"]
    return {name: metrics[name] for name in ("cost", "fill_rate")}


class _PrecomputedForecastPolicy(Policy):
    """Applies `rule` to `forecasts`, and tracks the unused fraction of the last lot."""

    rule: Adaptive = derived()
    forecasts: Forecast = derived()
    is_active: Array = derived()

    @override
    def start(self, key: Array) -> _PolicyState:
        return jnp.int32(0), jnp.zeros(())

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def act(self, policy_state: _PolicyState, observation: Observation, draw: None) -> tuple[Array, _PolicyState]:
        period, unused_fraction = policy_state
        is_active = self.is_active[period]
        targets = self.rule.compute_targets(jax.tree.map(lambda leaf: leaf[period], self.forecasts), observation)
        order = jnp.where(is_active, self.rule.compute_order(targets, observation), 0)
        if self.rule.item_parameters.has_lots:
            lot_size = targets.high - targets.low + self.rule.item_parameters.quantity_resolution
            fraction = jnp.clip((observation.position + order - jnp.maximum(targets.low, 0)) / lot_size, 0, 1)
            next_fraction = jnp.where(order > 0, 1, jnp.minimum(unused_fraction, fraction))
            unused_fraction = jnp.where(is_active, next_fraction, unused_fraction)
        return order, (period + 1, jax.lax.stop_gradient(unused_fraction))

    @override
    def figures(self, policy_state: _PolicyState) -> dict[str, Array]:
        return {"unused": policy_state[1]}
