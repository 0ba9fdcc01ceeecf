"""Track one item's demand: its level, trend, season and intermittence, and the forecast errors.

Each of 18 experts is a level, smoothed at one of six rates, times a seasonal index: none, the item's own, or the pooled
index of all items. Levels and indices are ratios of smoothed sums, so they are robust to zeros and unknown periods. The
forecast weights the experts by their recent squared errors. The protection interval is the lead time plus one period.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxinv.core import Component, derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory import normal_loss
from jaxinv.inventory.adaptive.forecaster_state import (
    ErrorSums,
    ForecasterState,
    LevelSums,
    OneStepForecast,
    SignalRegression,
)
from jaxinv.inventory.adaptive.life_cycle import LifeCycle, SeasonPattern
from jaxinv.inventory.demand.context import Context, DemandRecord

# Smoothing rates. Sequences are tuples, because JAX caches a NumPy constant in the precision of its first use.
_LEVEL_RATES = (0.003, 0.03, 0.08, 0.18, 0.4, 0.75)
SEASONAL_RATE = 0.15  # per season
_ERROR_RATES = (0.12, 0.02)  # recent and long-run
_LOSS_RATE = 0.04
_DRIFT_RATE = 0.05
_EXCESS_RATE = 0.03  # per positive error
_FREQUENCY_RATE = 0.05
_REGRESSION_RATE = 0.005
_REGRESSION_LEVEL_INDEX = 2  # of the rate in `_LEVEL_RATES` whose means centre the regression

_RATE_LOG_PRIOR = (0, 0, 0, -1, -2, -3)  # one-step errors favour the fast experts
_INDEX_LOG_PRIOR = (0, 0, 1.5)  # the pooled index has the lowest variance
_INDEX_PRIOR_PRECISION = 9
_MIN_SEASONAL_INDEX = 1e-3
_MAX_SEASONAL_INDEX = 20
OUTLIER_STDS = 3  # errors are clipped at this many standard deviations, after `_MIN_OBSERVATION_COUNT` periods
_MIN_OBSERVATION_COUNT = 8
_OUTLIER_SIZES = 3  # in `excess_size`, errors are clipped at this multiple of it, after `_MIN_EXCESS_COUNT` errors
_MIN_EXCESS_COUNT = 2.5
_RESTART_FACTOR = 4  # two consecutive demands above this multiple of the outlier limit reset the state
PEAK_RECURRENCE_RATIO = 3  # a peak confirms one in the next season that is up to this many times as large
FORECAST_EPSILON = 1e-20


class Forecast(NamedTuple):
    """The forecast of the demand in the protection interval, and statistics of recent demand."""

    mean: Array
    expert_means: Float[Array, "rate index"]
    arrival_mean: Array  # the mean demand of the interval's last period
    level: Array  # the deseasonalized mean demand per period
    error_stds: Float[Array, "2 2"]  # [from squared or absolute errors, recent or long-run]
    excess_size: Array  # the size-biased mean of the positive one-step errors; for lumpy demand, that of a sale
    drift: Array  # the recent median of demand minus forecast
    previous_demand: Array  # the last period's demand, imputed if it is censored
    sales_frequency: Array  # the recent fraction of periods with sales
    in_stock_frequency: Array  # the recent fraction of periods in stock
    observation_count: Array  # the number of observed periods since the last restart
    is_stopped: Array  # whether the item has stopped selling
    maturity: Array  # 1, or less soon after a restart and where a season starts or ends

    @classmethod
    def create_zeros(cls, shape: tuple[int, ...]) -> "Forecast":
        """Return a batch of `shape` with the types of real forecasts, to compile for before those exist."""
        shapes = {"expert_means": (*shape, len(_LEVEL_RATES), 3), "error_stds": (*shape, 2, 2)}
        fields = {name: np.zeros(shapes.get(name, shape)) for name in cls._fields}
        return cls(**fields | {"is_stopped": np.zeros(shape, bool)})  # type: ignore[arg-type]  # NumPy arrays


class _Restart(NamedTuple):
    applies: Array
    total_demand: Array
    periods: ArrayLike


@serializable("forecaster", prior_std="prior_deviation", quantity_resolution="grain")
class Forecaster(Component):
    """The forecasting method, as pure functions of a `ForecasterState`."""

    season: int = derived(1, static=True)
    horizon: int = derived(1, static=True)  # at least the protection interval
    signals: int = derived(0, static=True)  # their number
    has_life_cycle: bool = derived(False, static=True)  # whether the item may be launched or stop, unlike a model's
    lead_time: Array | int = derived(0)
    quantity_resolution: Array | float = derived(1.0)
    prior_mean: Array | np.ndarray | float = derived(0.0)
    prior_std: Array | np.ndarray | float = derived(0.0)  # over the protection interval
    prior_periods: Array | np.ndarray | float = derived(1e-6)  # the prior's weight, as a number of observed periods

    @property
    def _baseline_rate(self) -> float:
        """The smoothing rate of the level that seasonal indices are relative to."""
        return min(0.1, 0.75 / self.season)

    def start(self) -> ForecasterState:
        """Return the state before any observation, which holds only the prior."""

        def compute_prior_weights(rates: float | tuple[float, ...]) -> Array:
            return -jnp.expm1(self.prior_periods * jnp.log1p(-jnp.array(rates)))

        zero = jnp.zeros(())
        expert_zeros = jnp.zeros((len(_LEVEL_RATES), 3))
        signal_zeros = jnp.zeros(self.signals)
        signal_sums = jnp.zeros((len(_LEVEL_RATES), self.signals))
        level_weights = compute_prior_weights(_LEVEL_RATES)
        interval_errors = jnp.array([[self.prior_std**2, self.prior_std], [1, 1]])[..., None]
        interval_errors *= compute_prior_weights(_ERROR_RATES)[None, None]
        return ForecasterState(
            level_sums=LevelSums(
                sales=level_weights * self.prior_mean,
                exposure=level_weights[:, None] + expert_zeros,
                baseline=compute_prior_weights(self._baseline_rate) * jnp.array([self.prior_mean, 1]),
                by_phase=jnp.zeros((3, self.season)),
            ),
            error_sums=ErrorSums(
                *(expert_zeros, zero, zero, zero, interval_errors, zero),
                pending_errors=jnp.zeros(self.horizon),
                pending_scales=jnp.ones(self.horizon),
                excess_moments=jnp.zeros(3),
            ),
            regression=SignalRegression(
                signal_sums, signal_sums, jnp.zeros((self.signals, self.signals + 1)), signal_zeros
            ),
            last_forecast=OneStepForecast(expert_zeros, zero, jnp.ones(3), signal_zeros, zero),
            life_cycle=LifeCycle.create_empty(),
            season_pattern=SeasonPattern(jnp.zeros((2, self.season * self.has_life_cycle))),
            frequencies=jnp.ones(2),
            observation_count=zero,
            consecutive_count=zero,
            period=jnp.int32(0),
        )

    def process_record(self, state: ForecasterState, record: DemandRecord) -> tuple[ForecasterState, Forecast]:
        """Apply `step` to each row of `record`. Return the final state, and the forecasts along a first axis."""

        def process_row(state: ForecasterState, row: Array) -> tuple[ForecasterState, Forecast]:
            context = record.get_context(row, self.horizon, self.season)
            return self.step(state, jnp.asarray(record.previous_demand)[row], context)

        return lax.scan(process_row, state, jnp.arange(len(record.previous_demand)))

    def step(self, state: ForecasterState, observed: Array, context: Context) -> tuple[ForecasterState, Forecast]:
        """Update `state` with the last period's `observed` quantity, and forecast the protection interval.

        Unless `context.in_stock`, `observed` is censored: it is only a lower bound on demand.
        """
        last = state.last_forecast
        std = jnp.sqrt(state.error_sums.squared_error / (state.error_sums.total_weight + FORECAST_EPSILON))
        imputed_demand = normal_loss.compute_tail_mean(observed, last.mean, std)
        demand = jnp.where(context.in_stock, observed, imputed_demand)
        weight = ((state.period > 0) & (context.in_stock | (observed > 0))).astype(float)
        # An outlier is clipped, unless the previous demand was as high, which indicates a level shift.
        limit = last.mean + self.quantity_resolution + OUTLIER_STDS * std
        clipped_demand = jnp.where(
            state.observation_count > _MIN_OBSERVATION_COUNT,
            jnp.minimum(demand, jnp.maximum(limit, last.lagged_demand)),
            demand,
        )
        is_level_shift = (weight > 0) & (jnp.minimum(demand, last.lagged_demand) > _RESTART_FACTOR * limit)
        if self.has_life_cycle:  # a launch's first sale may only have filled the customers' shelves
            has_dropped = 2 * _RESTART_FACTOR * jnp.maximum(demand, last.lagged_demand) < last.mean
            is_recent_launch = state.observation_count < _MIN_OBSERVATION_COUNT
            is_level_shift |= is_recent_launch & has_dropped & (weight * demand * last.lagged_demand > 0)

        observation_count = state.observation_count + weight
        consecutive_count = weight * (state.consecutive_count + 1)
        frequency_rate = jnp.maximum(1 / jnp.maximum(observation_count, 1), _FREQUENCY_RATE)
        frequency_rates = frequency_rate * jnp.stack([weight, observation_count > 0])
        indicators = jnp.stack([demand > 0, context.in_stock])
        state = state._replace(
            level_sums=self._update_levels(state, demand, clipped_demand, weight),
            error_sums=self._update_errors(state, demand, clipped_demand, weight, consecutive_count),
            regression=_update_regression(state, demand, weight),
            frequencies=state.frequencies + frequency_rates * (indicators - state.frequencies),
            observation_count=observation_count,
            consecutive_count=consecutive_count,
            period=state.period + 1,
        )
        restart = _Restart(is_level_shift, demand + last.lagged_demand, 2.0)
        if self.has_life_cycle:
            state, launch = self._update_life_cycle(state, demand, weight > 0)
            restart = jax.tree.map(partial(jnp.where, launch.applies), launch, restart)
        state = self._restart_state(state, restart)
        return self._compute_forecast(state, context, jnp.where(weight > 0, demand, last.mean))

    def _update_life_cycle(
        self, state: ForecasterState, demand: Array, is_observed: Array
    ) -> tuple[ForecasterState, _Restart]:
        """Count the period, and return a restart for a sale that is a launch or starts the item's season."""
        life_cycle = state.life_cycle
        unit_count = demand / self.quantity_resolution
        phase = (state.period - 1) % self.season
        is_season_start = state.season_pattern.compute_bounds(life_cycle, phase)[0] > 0
        is_start = is_observed & (demand > 0) & (life_cycle.is_launch(unit_count, self.season) | is_season_start)
        state = state._replace(
            life_cycle=life_cycle.add_period(unit_count, is_observed),
            season_pattern=state.season_pattern.add_period(demand, phase, is_observed),
        )
        return state, _Restart(is_start, demand, 1 + life_cycle.count_launch_zeros(unit_count))

    def _restart_state(self, state: ForecasterState, restart: _Restart) -> ForecasterState:
        """Where `restart` applies, return a state that has observed only its demand, with almost no errors."""
        is_restart, total, periods = restart
        initial = replace_unvalidated(self, prior_mean=total / periods, prior_std=0.0, prior_periods=periods).start()
        errors = initial.error_sums._replace(interval_errors=initial.error_sums.interval_errors / 1e6)
        restarted = initial._replace(
            error_sums=errors, life_cycle=state.life_cycle, season_pattern=state.season_pattern, period=state.period
        )
        return jax.tree.map(partial(jnp.where, is_restart), restarted, state)

    def _update_levels(self, state: ForecasterState, demand: Array, clipped_demand: Array, weight: Array) -> LevelSums:
        sums = state.level_sums
        rates = weight * jnp.array(_LEVEL_RATES)
        indices = state.last_forecast.seasonal_indices
        baseline_terms = jnp.stack([clipped_demand, indices[1]])
        baseline = sums.baseline + weight * self._baseline_rate * (baseline_terms - sums.baseline)
        # The clipped part of a peak enters the index only when it recurs a season later, and then both peaks do.
        peak = demand - clipped_demand
        last_peak = sums.by_phase[2, state.period % self.season]
        confirmed_peak = jnp.minimum(peak, PEAK_RECURRENCE_RATIO * last_peak)
        phase_demand = clipped_demand + confirmed_peak + (1 - SEASONAL_RATE) * jnp.minimum(last_peak, confirmed_peak)
        terms = jnp.stack([phase_demand, baseline[0] / baseline[1], peak])
        increments = terms[:, None] - jnp.array([SEASONAL_RATE, SEASONAL_RATE, 1])[:, None] * sums.by_phase
        is_current_phase = jnp.arange(self.season) == state.period % self.season
        return LevelSums(
            sales=sums.sales + rates * (clipped_demand - sums.sales),
            exposure=sums.exposure + rates[:, None] * (indices[None] - sums.exposure),
            baseline=baseline,
            by_phase=sums.by_phase + weight * is_current_phase[None] * increments,
        )

    def _update_errors(
        self, state: ForecasterState, demand: Array, clipped_demand: Array, weight: Array, consecutive_count: Array
    ) -> ErrorSums:
        sums = state.error_sums
        last = state.last_forecast
        interval = self.lead_time + 1

        def accumulate_term(total: Array, term: ArrayLike) -> Array:
            return total + weight * (state.observation_count > 0) * (term - _LOSS_RATE * total)

        pending_errors = sums.pending_errors + demand
        scale = sums.pending_scales[self.lead_time]
        recent_std, long_run_std = scale * _estimate_error_stds(sums)[1]
        error = pending_errors[self.lead_time]
        is_complete = (consecutive_count >= interval) & (state.observation_count >= interval)
        limit = OUTLIER_STDS * jnp.maximum(jnp.maximum(recent_std, long_run_std), self.quantity_resolution)
        has_reliable_limit = state.observation_count > interval + _MIN_OBSERVATION_COUNT / 2
        error = jnp.where(has_reliable_limit, jnp.clip(error, -limit, limit), error)
        samples = jnp.array([[error**2, (np.pi / 2) ** 0.5 * abs(error)], [scale**2, scale]])[..., None]
        error_rates = is_complete * jnp.array([[_ERROR_RATES]])
        return ErrorSums(
            expert_losses=accumulate_term(sums.expert_losses, (clipped_demand - last.expert_means) ** 2),
            squared_error=accumulate_term(sums.squared_error, (clipped_demand - last.mean) ** 2),
            magnitude=accumulate_term(sums.magnitude, (clipped_demand + last.mean) / 2),
            total_weight=accumulate_term(sums.total_weight, 1),
            interval_errors=sums.interval_errors + error_rates * (samples - sums.interval_errors),
            drift=sums.drift + is_complete * _DRIFT_RATE * jnp.clip(error - sums.drift, -recent_std, recent_std),
            pending_errors=pending_errors,
            pending_scales=sums.pending_scales,
            excess_moments=self._update_excess_moments(sums.excess_moments, weight * (demand - last.mean), last.mean),
        )

    def _update_excess_moments(self, moments: Float[Array, "3"], error: Array, forecast: Array) -> Float[Array, "3"]:
        limit = _OUTLIER_SIZES * jnp.maximum(_compute_mean_excess(moments), self.quantity_resolution)
        excess = jnp.where(moments[0] > _MIN_EXCESS_COUNT, jnp.minimum(error, limit), error)
        updated = (1 - _EXCESS_RATE) * moments + jnp.stack([1, excess, excess**2])
        return jnp.where((error > 0) & (forecast > 0), updated, moments)

    def _compute_seasonal_indices(self, state: ForecasterState, context: Context) -> Float[Array, "index period"]:
        """Return no index, the item's own index shrunk towards the pooled one, and the pooled index."""
        errors = state.error_sums
        ones = jnp.ones(self.horizon)
        sales, baseline = state.level_sums.by_phase[:2, (state.period + jnp.arange(self.horizon)) % self.season]
        prior_weight = (
            _INDEX_PRIOR_PRECISION * errors.squared_error / (errors.magnitude + FORECAST_EPSILON)
            + self.quantity_resolution / 1e6
        )
        item_index = (sales + prior_weight * context.pooled) / (baseline + prior_weight) if self.season > 1 else ones
        return jnp.stack([ones, jnp.clip(item_index, _MIN_SEASONAL_INDEX, _MAX_SEASONAL_INDEX), context.pooled])

    def _compute_forecast(
        self, state: ForecasterState, context: Context, previous_demand: Array
    ) -> tuple[ForecasterState, Forecast]:
        errors = state.error_sums
        is_in_interval = jnp.arange(self.horizon) <= self.lead_time
        indices = self._compute_seasonal_indices(state, context)
        levels = state.level_sums.sales[:, None] / state.level_sums.exposure
        uplift = _centre_signals(state.regression, context.signals) @ state.regression.coefficients
        expert_paths = jnp.maximum(levels[:, :, None] * indices[None] + uplift[:, None], 0)  # [rate, index, period]
        maturity = jnp.ones(())
        if self.has_life_cycle:
            phases = (state.period + jnp.arange(self.horizon)) % self.season
            lower, upper = state.season_pattern.compute_bounds(state.life_cycle, phases)
            expert_paths = jnp.clip(expert_paths, lower[None, None], upper[None, None])
            is_bounded = (is_in_interval & ((lower > 0) | (upper == 0))).any()
            maturity = ~is_bounded * jnp.minimum(state.observation_count / _MIN_OBSERVATION_COUNT, 1)
        expert_means = jnp.where(is_in_interval[None, None], expert_paths, 0).sum(2)

        log_prior = jnp.array(np.add.outer(_RATE_LOG_PRIOR, _INDEX_LOG_PRIOR))
        logits = log_prior - errors.total_weight / 8 * jnp.log(errors.expert_losses + FORECAST_EPSILON)
        weights = jnp.exp(logits - logits.max())

        def average_experts(values: Array) -> Array:
            return (weights * values).sum() / weights.sum()

        mean = average_experts(expert_means)
        scale = jnp.where(is_in_interval, context.pooled, 0).sum() / (self.lead_time + 1)
        default_std = jnp.sqrt(mean * (self.quantity_resolution + mean / 4))
        has_errors = errors.interval_errors[1, 1, 0] > _ERROR_RATES[0] / 200
        sales_frequency, in_stock_frequency = state.frequencies
        level = average_experts(levels)
        # Before a second sale there is no positive error, so the size also follows from the frequency of sales.
        sale_excess = level * (1 / jnp.maximum(sales_frequency, 1 / (state.observation_count + 1)) - 1)
        forecast = Forecast(
            mean,
            expert_means,
            average_experts(expert_paths[..., self.lead_time]),
            level,
            jnp.where(has_errors, scale * _estimate_error_stds(errors), default_std),
            jnp.where(errors.excess_moments[0] > 0, _compute_mean_excess(errors.excess_moments), sale_excess),
            errors.drift,
            previous_demand,
            sales_frequency,
            in_stock_frequency,
            state.observation_count,
            state.life_cycle.is_stopped(self.season) if self.has_life_cycle else jnp.array(False),
            maturity,
        )
        errors = errors._replace(
            pending_errors=jnp.append(-mean, errors.pending_errors[:-1]),
            pending_scales=jnp.append(scale, errors.pending_scales[:-1]),
        )
        next_means = expert_paths[..., 0]
        one_step = OneStepForecast(
            next_means, average_experts(next_means), indices[:, 0], context.signals[0], previous_demand
        )
        return state._replace(error_sums=errors, last_forecast=one_step), forecast


def _compute_mean_excess(moments: Float[Array, "3"]) -> Array:
    """Return the size-biased mean of the positive errors, from their count, sum and sum of squares."""
    return moments[2] / (moments[1] + FORECAST_EPSILON)


def _estimate_error_stds(sums: ErrorSums) -> Float[Array, "2 2"]:
    """Return the unscaled `Forecast.error_stds`."""
    mean_squared, mean_absolute = sums.interval_errors[0] / sums.interval_errors[1]
    return jnp.stack([jnp.sqrt(mean_squared), mean_absolute])


def _centre_signals(
    regression: SignalRegression, signals: Float[Array, "period signal"]
) -> Float[Array, "rate period signal"]:
    """Subtract from `signals` their exponentially weighted means, one for each smoothing rate. NaN gives 0."""
    return jnp.nan_to_num(signals[None] - (regression.signal_sums / regression.signal_weights)[:, None])


def _update_regression(state: ForecasterState, demand: Array, weight: Array) -> SignalRegression:
    """Update the normal equations, and apply one Gauss-Seidel sweep, which is enough to track their solution."""
    regression = state.regression
    signals = state.last_forecast.signals
    if not len(signals):
        return regression
    centred_signals = _centre_signals(regression, signals[None])[_REGRESSION_LEVEL_INDEX, 0]
    level = state.level_sums.sales[_REGRESSION_LEVEL_INDEX] / state.level_sums.exposure[_REGRESSION_LEVEL_INDEX, 0]
    new_products = jnp.outer(centred_signals, jnp.append(centred_signals, demand - level))
    products = regression.cross_products + weight * (new_products - _REGRESSION_RATE * regression.cross_products)
    coefficients = regression.coefficients
    for index, row in enumerate(products):
        diagonal = row[index] * (1 + _MIN_OBSERVATION_COUNT / (state.observation_count + 1)) + FORECAST_EPSILON
        residual = row[-1] - row[:-1] @ coefficients + row[index] * coefficients[index]
        coefficients = coefficients.at[index].set(residual / diagonal)
    rates = jnp.outer(weight * jnp.array(_LEVEL_RATES), ~jnp.isnan(signals))
    return SignalRegression(
        signal_sums=regression.signal_sums + rates * (jnp.nan_to_num(signals)[None] - regression.signal_sums),
        signal_weights=regression.signal_weights + rates * (1 - regression.signal_weights),
        cross_products=products,
        coefficients=coefficients,
    )
