"""Fit an AR(1)/GARCH(1,1) model to demand that is rounded and clipped at zero.

    y[t] = intercept + correlation * y[t-1] + e[t],  e[t] ~ N(0, v[t])
    v[t] = variance_offset + shock_weight * e[t-1]^2 + variance_weight * v[t-1]

The Gaussian estimate ignores the clipping, and is strongly biased when many periods are zero. It is therefore only the
starting point for a censored likelihood, in which a zero is an upper bound on the shock and contributes its expected
square to the variance.
"""

import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from scipy import optimize, signal

from jaxinv.core.arrays import EPSILON, round_up_to_power_of_two
from jaxinv.core.backends import map_runs
from jaxinv.inventory.demand.empirical import pad_with_zeros

# In the order of the parameters of `_compute_censored_loss`.
_CENSORED_BOUNDS = ((-20, 20), (-0.995, 0.995), (-12, 8), (1e-4, 0.995), (1e-4, 0.9999))
_BACKCAST_DECAY = 0.94
_BACKCAST_LENGTH = 75
_INITIAL_SHOCK_WEIGHTS = (0.01, 0.05, 0.1, 0.2)
_INITIAL_PERSISTENCES = (0.5, 0.7, 0.9, 0.98)


def fit_censored_garch(values: np.ndarray) -> tuple[dict[str, float], float]:
    """Maximize the censored likelihood of a non-constant demand series.

    Returns:
        The parameters of an `ar_garch` demand, and the log-likelihood of `values[1:]`.
    """
    scale = values.std()
    gaussian_estimate = np.nan_to_num(fit_gaussian_garch(values / scale))
    intercept, correlation, variance_offset, shock_weight, variance_weight = gaussian_estimate
    persistence = max(shock_weight + variance_weight, 1e-3)
    log_variance = np.log(max(variance_offset, 1e-4) / max(1 - persistence, 0.02))
    initial_points = np.clip(
        [
            (intercept, correlation, log_variance, persistence, shock_weight / persistence),
            (intercept, correlation, log_variance, 0.9, 0.1),
        ],
        *np.array(_CENSORED_BOUNDS).T,
    )
    series = pad_with_zeros(values / scale, max(512, round_up_to_power_of_two(len(values))))
    observations = series, len(values), 0.5 / scale

    def evaluate_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        # A kernel is about 30 times faster than XLA, which dispatches each scalar operation of the scan separately.
        (loss,), (gradient,) = map_runs(_compute_loss_and_gradient, observations, parameters[None])
        return float(loss), gradient

    with jax.enable_x64(True):
        solutions = [
            optimize.minimize(evaluate_loss, point, jac=True, bounds=_CENSORED_BOUNDS) for point in initial_points
        ]
    best_solution = min(solutions, key=lambda solution: solution.fun)
    intercept, correlation, log_variance, persistence, shock_fraction = best_solution.x
    long_run_variance = np.exp(log_variance) * scale**2
    parameters = {
        "intercept": intercept * scale,
        "correlation": correlation,
        "variance_offset": long_run_variance * (1 - persistence),
        "shock_weight": persistence * shock_fraction,
        "variance_weight": persistence * (1 - shock_fraction),
        "initial_demand": values.mean(),
        "initial_shock": np.sqrt(long_run_variance),
        "initial_variance": long_run_variance,
    }
    return parameters, -best_solution.fun * len(values)


def fit_gaussian_garch(series: np.ndarray) -> np.ndarray:
    """Maximize the uncensored Gaussian likelihood of `series[1:]`, subject to shock_weight + variance_weight <= 1.

    The initialization and the bounds follow the `arch` package. The mean starts at its least-squares estimate, and the
    variance parameters at the best point of a grid. The pre-sample variance is an exponentially weighted mean of the
    first squared residuals.

    Args:
        series: The observations, scaled to a variance of about 1.

    Returns:
        The array (intercept, correlation, variance_offset, shock_weight, variance_weight).
    """
    regressors = np.column_stack([np.ones(len(series) - 1), series[:-1]])
    mean_parameters = np.linalg.pinv(regressors) @ series[1:]
    squared_residuals = (series[1:] - regressors @ mean_parameters) ** 2
    residual_variance = max(squared_residuals.mean(), EPSILON)
    backcast_weights = _BACKCAST_DECAY ** np.arange(min(_BACKCAST_LENGTH, len(squared_residuals)))
    backcast = np.average(squared_residuals[:_BACKCAST_LENGTH], weights=backcast_weights)

    def compute_negative_log_likelihood(parameters: np.ndarray) -> float:
        variance_offset, shock_weight, variance_weight = parameters[2:]
        squared_shocks = (series[1:] - regressors @ parameters[:2]) ** 2
        innovations = variance_offset + shock_weight * np.append(backcast, squared_shocks[:-1])
        # The variance recursion is a first-order linear filter.
        variances, _ = signal.lfilter([1], [1, -variance_weight], innovations, zi=[variance_weight * backcast])
        return 0.5 * (np.log(2 * np.pi) + np.log(variances) + squared_shocks / variances).sum()

    grid_points = [
        np.array([*mean_parameters, (1 - persistence) * residual_variance, shock_weight, persistence - shock_weight])
        for shock_weight, persistence in itertools.product(_INITIAL_SHOCK_WEIGHTS, _INITIAL_PERSISTENCES)
    ]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # SLSQP may step outside the bounds
        solution = optimize.minimize(
            compute_negative_log_likelihood,
            min(grid_points, key=compute_negative_log_likelihood),
            method="SLSQP",
            bounds=[(None, None), (None, None), (1e-8 * residual_variance, 10 * residual_variance), (0, 1), (0, 1)],
            constraints={"type": "ineq", "fun": lambda parameters: 1 - parameters[3] - parameters[4]},
        )
    return solution.x


def _compute_loss_and_gradient(observations: tuple[Array, Array, Array], parameters: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(_compute_censored_loss)(parameters, *observations)


def _compute_censored_loss(parameters: Array, series: Array, length: Array, half_unit: Array) -> Array:
    """Return the negative log-likelihood per period.

    Args:
        parameters: The intercept, the correlation, the log of the long-run variance, the persistence
            (shock_weight + variance_weight), and shock_weight as a fraction of the persistence.
        series: The scaled demand, padded beyond `length`.
        length: The number of observations.
        half_unit: Half of one unit of demand, in the scale of `series`.
    """
    intercept, correlation, log_variance, persistence, shock_fraction = parameters
    long_run_variance = jnp.exp(log_variance)

    def update_variance(variance: Array, demands: tuple[Array, Array]) -> tuple[Array, Array]:
        previous_demand, demand = demands
        std = jnp.sqrt(variance)
        shock = demand - intercept - correlation * previous_demand
        threshold = jnp.clip((shock + half_unit) / std, -30, 30)  # the upper bound on a zero's standardized shock
        inverse_mills_ratio = jnp.exp(norm.logpdf(threshold) - log_ndtr(threshold))
        squared_shock = jnp.where(demand > 0, shock**2, variance * (1 - threshold * inverse_mills_ratio))
        # An integer's probability is approximately one unit times the density, with the rounding variance added.
        log_probability = norm.logpdf(shock, 0, jnp.sqrt(variance + half_unit**2 / 3)) + jnp.log(2 * half_unit)
        next_variance = long_run_variance * (1 - persistence) + persistence * (
            shock_fraction * squared_shock + (1 - shock_fraction) * variance
        )
        return next_variance, jnp.where(demand > 0, jnp.minimum(log_probability, 0), log_ndtr(threshold))

    _, log_likelihoods = lax.scan(update_variance, long_run_variance, (series[:-1], series[1:]))
    return -jnp.where(jnp.arange(1, len(series)) < length, log_likelihoods, 0).sum() / length
