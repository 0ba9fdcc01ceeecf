"""The state of a `Forecaster`. An axis named `rate` is over smoothing rates, and `index` over seasonal indices."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, Int

from jaxinv.inventory.adaptive.life_cycle import LifeCycle, SeasonPattern


class LevelSums(NamedTuple):
    """Exponentially smoothed sums. Their ratios are the levels and the item's seasonal index."""

    sales: Float[Array, " rate"]
    exposure: Float[Array, "rate index"]  # the smoothed seasonal index
    baseline: Float[Array, "2"]  # the sales and the exposure at the baseline rate
    by_phase: Float[Array, "3 phase"]  # the sales, the baseline level, and the last season's unconfirmed peak


class ErrorSums(NamedTuple):
    """Discounted sums of forecast errors, each with its sum of weights.

    Attributes:
        expert_losses: Each expert's squared one-step error.
        squared_error: The combined forecast's squared one-step error.
        magnitude: The size of the quantities that those errors were made on.
        total_weight: The sum of weights of the three above.
        interval_errors: The errors over the protection interval, with the axes [error or its scale, squared or
            absolute, recent or long-run].
        drift: The running median of those errors.
        pending_errors: The demand so far minus the forecast, for each protection interval that has begun.
        pending_scales: The mean pooled index of those intervals, because errors are larger in a high season.
        excess_moments: The count, the sum and the sum of squares of the positive one-step errors.
    """

    expert_losses: Float[Array, "rate index"]
    squared_error: Float[Array, ""]
    magnitude: Float[Array, ""]
    total_weight: Float[Array, ""]
    interval_errors: Float[Array, "2 2 2"]
    drift: Float[Array, ""]
    pending_errors: Float[Array, " age"]
    pending_scales: Float[Array, " age"]
    excess_moments: Float[Array, "3"]


class SignalRegression(NamedTuple):
    """A regression of demand on the signals, both centred on their recent means."""

    signal_sums: Float[Array, "rate signal"]
    signal_weights: Float[Array, "rate signal"]
    cross_products: Float[Array, "signal signal+1"]  # the last column is with demand
    coefficients: Float[Array, " signal"]


class OneStepForecast(NamedTuple):
    """The forecast of the period that has just ended, and its inputs."""

    expert_means: Float[Array, "rate index"]
    mean: Float[Array, ""]
    seasonal_indices: Float[Array, " index"]
    signals: Float[Array, " signal"]
    lagged_demand: Float[Array, ""]  # of the period before it


class ForecasterState(NamedTuple):
    """Everything that a `Forecaster` retains from an item's history."""

    level_sums: LevelSums
    error_sums: ErrorSums
    regression: SignalRegression
    last_forecast: OneStepForecast
    life_cycle: LifeCycle
    season_pattern: SeasonPattern
    frequencies: Float[Array, "2"]  # of periods with sales, and of periods in stock
    observation_count: Float[Array, ""]
    consecutive_count: Float[Array, ""]  # the observations since the last unknown period
    period: Int[Array, ""]
