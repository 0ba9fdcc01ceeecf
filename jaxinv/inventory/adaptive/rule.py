"""The adaptive rule: order up to a forecast, plus a safety stock that is sized by the forecast's errors."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import Policy, Problem, derived, parameter, require
from jaxinv.core.binding import attach_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory import normal_loss
from jaxinv.inventory.adaptive.forecasting import FORECAST_EPSILON, Forecast, Forecaster, ForecasterState
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.adaptive.service_level import ErrorScale
from jaxinv.inventory.base import State
from jaxinv.inventory.demand.context import Context, DemandRecord
from jaxinv.inventory.single_item.problem import Inventory
from jaxinv.inventory.stocking_point import Observation

_PRIOR_PERIODS = 8.0  # the weight of the problem's demand moments, as a number of observed periods
_LOT_SAFETY_REDUCTION = 0.65  # the standard deviations of safety stock that a long order cycle does not need


class TargetLevels(NamedTuple):
    """One period's (s,S) rule: below `low`, order up to `high`, but at most `cap` units."""

    low: Array
    high: Array
    cap: Array
    forecast: Array  # of the demand of the lead time plus one period
    forecast_std: Array  # the standard deviation of that forecast's error


@serializable("adaptive", item_parameters="terms", past_record="earlier")
class Adaptive(Policy):
    """Order up to a forecast of lead-time demand plus a safety stock, both updated in every period.

    It tracks level, trend, season and intermittence, and knows the costs but no demand model. With F the forecast,
    sigma the standard deviation of its errors and z the normal quantile at the critical ratio, the level is

        F + (z + safety) sigma + cushion
    """

    fits = Inventory

    safety: float = parameter(-0.2, "Standard deviations of safety stock, beyond those of the critical ratio.")
    cushion: float = parameter(0.0, "Units that are added to the level.")
    lot: float = parameter(1.0, "The lot size, as a multiple of the economic order quantity.", gt=0)
    cap: float = parameter(
        0.7,
        "Under lost sales, the standard deviations by which an order may exceed the forecast of its arrival period.",
    )
    haste: float = parameter(-0.1, "The forecast's shift from slow smoothing towards fast smoothing.")
    seasonality: float = parameter(0.0, "The forecast's shift towards the item's own seasonal index.")
    pooling: float = parameter(0.0, "The forecast's shift towards the pooled seasonal index of all items.")
    trend: float = parameter(0.5, "The fraction of its recent median error that is added to the forecast.")
    recency: float = parameter(
        0.5, "The weight of recent errors in the standard deviation, relative to long-run errors.", ge=0, le=1
    )
    tails: float = parameter(
        0.5, "The weight of squared errors in the standard deviation, relative to absolute errors.", ge=0, le=1
    )
    season: int | None = parameter(
        None, "The number of periods in a season; by default that of the demand.", static=True, ge=1, le=1000
    )

    item_parameters: ItemParameters = derived(persistent=True)
    forecaster: Forecaster = derived(persistent=True)
    past_record: DemandRecord | None = derived(persistent=True)
    service_factor: Array | None = derived()  # unless it is NaN, it sets the safety stock in place of the costs

    @override
    def suits(self, problem: Inventory) -> None:
        problem.reject_options("adaptive")

    def bind_problem(self, problem: Inventory) -> Self:
        """Return this policy with the item parameters, the forecaster and the history of `problem`."""
        self.suits(problem)
        info = problem.problem_info
        demand = problem.demand
        item = ItemParameters.from_problem(problem, problem.lead_time, info.quantity_resolution)
        forecaster = Forecaster(
            season=self.season or demand.season_length,
            horizon=problem.lead_time + 1,
            signals=demand.signal_count,
            has_life_cycle=demand.max_periods is not None,
            lead_time=item.lead_time,
            quantity_resolution=item.quantity_resolution,
        )
        if demand.max_periods is None:  # the moments of a replay may leak its future
            forecaster = replace_unvalidated(
                forecaster,
                prior_mean=info.demand_mean,
                prior_std=info.lead_deviation,
                prior_periods=_PRIOR_PERIODS,
            )
        return replace_unvalidated(
            attach_problem(self, problem),
            item_parameters=item,
            forecaster=forecaster,
            past_record=demand.get_past_record(),
        )

    def validate_transfer(self, problem: Inventory) -> None:
        """Raise a `ParameterError` if `problem` has an option, or another lead time or signal count."""
        self.suits(problem)
        lead_time = self.forecaster.horizon - 1
        signal_count = self.forecaster.signals
        require(
            lead_time == problem.lead_time and signal_count == problem.demand.signal_count,
            type(self).__name__,
            f"was made for a lead time of {lead_time} and {signal_count} signals; "
            f"got lead_time={problem.lead_time} and {problem.demand.signal_count} signals",
        )

    @override
    def observation_of(self, problem: Problem, state: State) -> tuple[Observation, Context | None]:
        assert isinstance(problem, Inventory)
        return problem.observe(state), problem.context(state, self.forecaster.horizon)

    @override
    def start(self, key: Array) -> ForecasterState:
        state = self.forecaster.start()
        return state if self.past_record is None else self.forecaster.process_record(state, self.past_record)[0]

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def act(
        self, policy_state: ForecasterState, inputs: tuple[Observation, Context | None], draw: None
    ) -> tuple[Array, ForecasterState]:
        observation, context = inputs
        context = context or Context.create_default(self.forecaster.horizon, self.forecaster.signals)
        policy_state, forecast = self.forecaster.step(policy_state, observation.previous_demand, context)
        return self.compute_order(self.compute_targets(forecast, observation), observation), policy_state

    def compute_order(self, targets: TargetLevels, observation: Observation) -> Array:
        """Return the order that `targets` imply at the inventory position of `observation`."""
        item = self.item_parameters
        order = item.round_to_packs(jnp.maximum(jnp.minimum(targets.high - observation.position, targets.cap), 0))
        if not item.has_lots:
            return order
        is_ordering = observation.position < targets.low - item.quantity_resolution / 2
        return jnp.where(is_ordering, jnp.maximum(order, item.min_order), 0)

    def compute_targets(self, forecast: Forecast, observation: Observation) -> TargetLevels:
        """Return this period's levels. Those of a stopped item are 0, so that it orders only to clear a backlog."""
        targets = self._correct_targets(self.compute_base_targets(forecast), forecast, observation)
        if self.service_factor is not None:
            service_targets = self._compute_service_targets(forecast, targets, self.service_factor)
            targets = jax.tree.map(partial(jnp.where, jnp.isnan(self.service_factor)), targets, service_targets)
        is_selling = ~forecast.is_stopped
        return targets._replace(
            low=jnp.where(is_selling, targets.low, 0),
            high=jnp.where(is_selling, targets.high, 0),
            forecast=jnp.where(is_selling, targets.forecast, 0),
        )

    def _compute_service_targets(
        self, forecast: Forecast, targets: TargetLevels, service_factor: Array
    ) -> TargetLevels:
        """Replace the levels in `targets` by those of `service_factor`."""
        item = self.item_parameters
        demand_rate = targets.forecast / (item.lead_time + 1)
        lot_size = self.lot * item.compute_economic_lot(demand_rate) if item.has_lots else 0
        cycle_demand = jnp.maximum(demand_rate, lot_size)
        error_scale = ErrorScale.from_forecast(
            forecast, item.quantity_resolution, jnp.maximum(cycle_demand, item.min_order - item.quantity_resolution)
        )
        low = jnp.where(forecast.mean > 0, targets.forecast + error_scale.compute_safety_stock(service_factor), 0)
        return targets._replace(low=low, high=low + cycle_demand - demand_rate, cap=jnp.asarray(jnp.inf))

    def _correct_targets(self, targets: TargetLevels, forecast: Forecast, observation: Observation) -> TargetLevels:
        return targets

    def compute_base_targets(self, forecast: Forecast) -> TargetLevels:
        """Return the levels that minimize the cost of an item that still sells, without a subclass's correction."""
        item = self.item_parameters
        mean = self._adjust_mean(forecast)
        errors = forecast.error_stds
        squared_estimate, absolute_estimate = self.recency * errors[:, 0] + (1 - self.recency) * errors[:, 1]
        std = self.tails * squared_estimate + (1 - self.tails) * absolute_estimate + item.quantity_resolution / 1e6

        level = mean + (item.safety_factor + self.safety) * std + self.cushion * item.quantity_resolution
        # By Markov's inequality, no demand with this mean justifies more stock, however large past errors were.
        level = jnp.minimum(level, jnp.maximum(mean, forecast.mean) * (1 + item.shortage_penalty / item.holding_cost))
        # Under lost sales, a later order cannot compensate for a shortfall in the pipeline.
        margin = (self.cap + jnp.maximum(item.safety_factor - 1.3, 0)) * std + item.quantity_resolution / 2
        cap = jnp.inf if item.backlog else jnp.where(item.lead_time > 0, forecast.arrival_mean + margin, jnp.inf)
        targets = TargetLevels(level, level, jnp.asarray(cap), mean, std)
        return self._adjust_for_lots(targets, forecast) if item.has_lots else targets

    def _adjust_mean(self, forecast: Forecast) -> Array:
        """Return the forecast's mean, shifted by `haste`, `seasonality`, `pooling` and `trend`."""
        experts = forecast.expert_means
        item_season_shift, pooled_season_shift = experts[1:4, 1:].mean(0) - forecast.mean
        shift = (
            self.haste * (experts[3:5].mean() - experts[:2].mean())
            + self.seasonality * item_season_shift
            + self.pooling * pooled_season_shift
        )
        shift = jnp.clip(shift, -forecast.error_stds.mean(), forecast.error_stds.mean())
        return jnp.maximum(forecast.mean + shift + self.trend * forecast.drift, 0)

    def _adjust_for_lots(self, targets: TargetLevels, forecast: Forecast) -> TargetLevels:
        """Delay the order while a period costs less than a cycle's mean period (Zheng and Federgruen 1991)."""
        item = self.item_parameters
        std = targets.forecast_std
        epsilon = FORECAST_EPSILON
        demand_rate = forecast.level * (targets.forecast + epsilon) / (forecast.mean + epsilon) + epsilon
        lot_size = item.compute_economic_lot(demand_rate)
        lot_cost = item.holding_cost * jnp.maximum(lot_size, item.min_order - item.quantity_resolution)
        newsvendor_cost = (
            (item.holding_cost + item.shortage_penalty) * normal_loss.compute_density(item.safety_factor) * std
        )
        excess_cost = jnp.hypot(lot_cost, newsvendor_cost) - newsvendor_cost
        loss = item.expected_loss + excess_cost / (item.shortage_penalty * std)
        low = targets.low + (normal_loss.invert_loss(loss) - item.safety_factor) * std

        cycle = jnp.maximum(1, jnp.round(self.lot * lot_size / demand_rate))
        high = targets.high + (cycle - 1) * demand_rate - _LOT_SAFETY_REDUCTION * std * (1 - 1 / cycle)
        high = jnp.maximum(low, high)
        if not item.backlog:  # a lot that costs more than the lost sales that it prevents is not ordered
            is_unprofitable = item.holding_cost * lot_size > item.shortage_penalty * demand_rate
            low = jnp.where(is_unprofitable, -item.quantity_resolution, low)
        return targets._replace(low=low, high=high, cap=targets.cap + high - low + (cycle > 1) * demand_rate)

    @override
    def footprint(self) -> int:
        return 20 * (10 + self.forecaster.horizon) + 5 * self.forecaster.season
