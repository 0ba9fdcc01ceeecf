"""Select and fit a demand model for each item, and build a runnable spec."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.diagnostic import acorr_ljungbox

from jaxinv.errors import InputError
from jaxinv.inventory.counts import NegativeBinomial, Poisson
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.base import Demand, sample_demand_paths
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.replenishment import inputs
from jaxinv.replenishment.garch import fit_censored_garch
from jaxinv.replenishment.panel import DemandPanel
from jaxinv.spec.grid import build_component
from jaxinv.spec.tables import to_table

MIN_FIT_PERIODS = 8
MIN_GARCH_PERIODS = 60
_MEAN_TOLERANCE = 0.05  # relative
_STD_TOLERANCE = 0.15  # relative
_AUTOCORRELATION_SIGNIFICANCE = 0.01
_SEASONALITY_SIGNIFICANCE = 0.001
_POLICY_KINDS = ("base_stock", "reorder_point", "adaptive", "look_ahead", "rollout")


class Fit(NamedTuple):
    """The result of `jaxinv.fit`.

    Attributes:
        spec: A spec for `jaxinv.run`, with a problem for each fitted item.
        items: Each item's model, with the sample's and the model's mean and standard deviation.
    """

    spec: dict[str, object]
    items: pd.DataFrame


class _FittedDemand(NamedTuple):
    table: dict[str, object] | None  # the `demand` table of a spec, or None if the item cannot be fitted
    mean: float
    std: float
    note: str


def fit_demand_models(history: pd.DataFrame, problem: Mapping[str, object]) -> Fit:
    """Fit a demand model to each item. This implements `jaxinv.fit`.

    Args:
        history: A table from `read_history`.
        problem: The parameters of the inventory problem, which all items share.

    Raises:
        InputError: If an argument is invalid, or no item can be fitted.
    """
    inventory_problem = inputs.build_inventory_problem(problem, history)
    parameters = {name: getattr(inventory_problem, name) for name in inputs.PROBLEM_PARAMETERS}
    lead_time = parameters["lead_time"]
    panel = DemandPanel.from_history(history, (), None, 1).resolve_season()
    problem_tables = []
    rows = []
    for item, demand in zip(panel.items, panel.demand, strict=True):
        observations = demand[np.isfinite(demand)]
        fitted = _fit_seasonal_bootstrap(demand, panel.season) or _select_demand_model(observations)
        values = observations if len(observations) else np.zeros(1)
        rows.append(
            {
                "item": item,
                "model": fitted.table["kind"] if fitted.table else None,
                "periods": len(observations),
                "mean": values.mean(),
                "deviation": values.std(),
                "model_mean": fitted.mean,
                "model_deviation": fitted.std,
                "note": fitted.note,
            }
        )
        if fitted.table:
            stock = round((lead_time + 1) * values.mean())
            problem_tables.append(
                {"name": item, "kind": "inventory", **parameters, "initial_stock": stock, "demand": fitted.table}
            )
    items = pd.DataFrame(rows)
    if not problem_tables:
        raise InputError(f"no item can be fitted; the first, {items['item'][0]!r}, is {items['note'][0]}")
    exceeds_float32 = (items["mean"] + 6 * items["deviation"]).max() * (lead_time + 8) > 2**23
    spec: dict[str, object] = {
        "replications": 1,
        "confirm_replications": 256,
        "periods": 112,
        "warmup": 12,
        "precision": "float64" if exceeds_float32 else "float32",
        "problem": problem_tables,
        "policy": [{"kind": kind} for kind in _POLICY_KINDS],
    }
    return Fit(spec, items)


def _fit_seasonal_bootstrap(demand: np.ndarray, season: int) -> _FittedDemand | None:
    """Return a seasonal bootstrap if an F test finds that the phases' means differ, and otherwise None.

    An unobserved period is imputed with the median of its phase.
    """
    observed_periods = np.flatnonzero(np.isfinite(demand))
    observation_count = len(observed_periods)
    if season == 1 or observation_count < 2 * season + 2 or not np.ptp(demand[observed_periods]):
        return None
    series = pd.Series(demand[observed_periods[0] : observed_periods[-1] + 1])
    phases = series.index % season
    detrended = np.sqrt(series) - np.sqrt(series).rolling(2 * season + 1, min_periods=1, center=True).mean()
    within_variance = (detrended - detrended.groupby(phases).transform("mean")).var()
    f_statistic = (detrended.var() / (within_variance + 1e-300) - 1) * (observation_count - season) / (season - 1)
    if not stats.f.sf(f_statistic, season - 1, observation_count - season) < _SEASONALITY_SIGNIFICANCE:
        return None
    values = series.fillna(series.groupby(phases).transform("median")).fillna(series.median())
    complete_seasons = values[len(values) % season :]
    return _FittedDemand(
        {"kind": "bootstrap", "values": values.tolist(), "season": season},
        complete_seasons.mean(),
        complete_seasons.std(ddof=0),
        f"it has a season of {season} periods, so its history is resampled by phase",
    )


def _select_demand_model(values: np.ndarray) -> _FittedDemand:
    """Return the model with the lowest BIC among those that reproduce the sample's mean and standard deviation."""
    if not values.any():
        return _FittedDemand(None, np.nan, np.nan, "all zero")
    if len(values) < MIN_FIT_PERIODS:
        return _FittedDemand(None, np.nan, np.nan, f"too short: under {MIN_FIT_PERIODS} periods")
    for _, model in sorted(_fit_candidate_models(values), key=lambda candidate: candidate[0]):
        mean, std = _compute_model_moments(model)
        if (
            abs(mean - values.mean()) <= _MEAN_TOLERANCE * values.mean()
            and abs(std - values.std()) <= _STD_TOLERANCE * values.std()
        ):
            return _FittedDemand(to_table(model), mean, std, "")
    note = "no model applies and matches its mean and standard deviation, so its history is resampled"
    return _FittedDemand({"kind": "bootstrap", "values": values.tolist()}, values.mean(), values.std(), note)


def _fit_candidate_models(values: np.ndarray) -> Iterator[tuple[float, Demand]]:
    """Yield each applicable model with its BIC. The count models require integers without autocorrelation."""
    mean = values.mean()
    variance = values.var()
    if not variance:
        return
    scored_values = values[1:]  # the GARCH likelihood is conditional on the first value
    penalty = np.log(len(values))  # per parameter
    candidates: list[tuple[float, type[Demand], dict[str, float]]] = []
    lags = [min(5, len(values) // 4)]
    if (values % 1 == 0).all() and acorr_ljungbox(values, lags)["lb_pvalue"].item() > _AUTOCORRELATION_SIGNIFICANCE:
        candidates.append((penalty - 2 * stats.poisson.logpmf(scored_values, mean).sum(), Poisson, {"mean": mean}))
        if variance > mean:
            log_likelihood = stats.nbinom.logpmf(scored_values, mean**2 / (variance - mean), mean / variance).sum()
            parameters = {"mean": mean, "deviation": np.sqrt(variance)}
            candidates.append((2 * penalty - 2 * log_likelihood, NegativeBinomial, parameters))
    if len(values) >= MIN_GARCH_PERIODS and np.count_nonzero(values) >= MIN_GARCH_PERIODS / 2:
        parameters, log_likelihood = fit_censored_garch(values)
        candidates.append((5 * penalty - 2 * log_likelihood, ArGarch, parameters))
    for bic, model_class, parameters in candidates:
        try:
            yield (
                bic,
                build_component(model_class, {name: float(f"{value:.6g}") for name, value in parameters.items()}, ""),
            )
        except InputError:  # an estimate is outside the model's valid range
            continue


def _compute_model_moments(model: Demand) -> tuple[float, float]:
    """Return the mean and the standard deviation: exact for a count model, and otherwise simulated."""
    if isinstance(model, DiscreteDemand):
        return model.moments()
    demands = np.asarray(sample_demand_paths(model, 256, 1024), float)
    return demands.mean(), demands.std()
