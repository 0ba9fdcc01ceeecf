"""Demand built from observed quantities: resampled, modelled, or replayed."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import derived, parameter, prepared, require, streams
from jaxinv.core.arrays import get_array_module, is_traced, round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.context import Context, DemandRecord

_MAX_RESIDUAL_COUNT = 256
MAX_SIGNAL_COUNT = 8
_MAX_LOOKAHEAD = 400  # the maximum lead time

_BootstrapState = tuple[Array, Array]  # the index in the history, and the remaining periods of the block
_ReplayState = tuple[Array, PyTree]  # the index in the history, and the latent state of the `model`


def pad_with_zeros(values: np.ndarray | list[float], size: int | None = None) -> np.ndarray:
    """Pad `values` with zeros to `size`, by default a power of two, so that similar histories share a compilation."""
    xp = get_array_module(values)
    return xp.pad(xp.asarray(values, float), (0, (size or round_up_to_power_of_two(len(values))) - len(values)))


class HistoricalDemand(Demand):
    """Demand that is based on a history of quantities."""

    preserves_parameters = False

    values: list[float] | None = parameter(None, "The quantities, oldest first; or name a `file` instead.", ge=0)
    season: int = parameter(1, "The number of periods in a season.", static=True, ge=1, le=1000)

    table: np.ndarray = derived()  # the padded quantities
    length: int = derived()  # before padding

    @override
    def check(self) -> None:
        require(self._value_count > 0, "values", "is empty; give the quantities, or a `file` to read them from")

    @property
    def _value_count(self) -> int:
        return 0 if self.values is None else len(self.values)

    @property
    @override
    def season_length(self) -> int:
        return self.season

    def compute_history_moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the history."""
        xp = get_array_module(self.table, self.length)
        is_valid = xp.arange(len(self.table)) < self.length
        return xp.mean(self.table, where=is_valid), xp.std(self.table, where=is_valid)


@serializable("bootstrap")
class Bootstrap(HistoricalDemand):
    """Random blocks of a history, concatenated. The history wraps around, so every period is equally likely.

    With a `season`, each block continues at the phase where the last one ended, and only complete seasons are used.
    """

    block: int | None = parameter(
        None, "The number of periods in a block; by default the cube root of the history's length.", ge=1
    )

    @override
    def check(self) -> None:
        super().check()
        require(
            self._value_count >= self.season,
            "season",
            f"is longer than the history; got season={self.season} and {self._value_count} values",
        )

    @override
    def prepare(self) -> Self:
        if self.values is None:
            return self
        values = self.values[len(self.values) % self.season :]
        block = round(len(values) ** (1 / 3)) if self.block is None else self.block
        return replace_unvalidated(self, values=None, table=pad_with_zeros(values), length=len(values), block=block)

    @override
    def start(self) -> _BootstrapState:
        return jnp.int32(-1), jnp.int32(0)

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return streams.sample_uniform(key, (periods,))

    @override
    def step(self, latent: _BootstrapState, previous: Array, draw: Array) -> tuple[_BootstrapState, Array]:
        index, remaining_periods = latent
        block_start = jnp.floor(draw * (self.length // self.season)) * self.season + (index + 1) % self.season
        is_in_block = remaining_periods > 0
        index = jnp.where(is_in_block, (index + 1) % self.length, block_start).astype("int32")
        remaining_periods = (jnp.where(is_in_block, remaining_periods, jnp.asarray(self.block)) - 1).astype("int32")
        return (index, remaining_periods), jnp.asarray(self.table)[index]

    @override
    def moments(self) -> tuple[float, float]:
        return self.compute_history_moments()

    @override
    def compute_total_std(self, periods: int) -> float:
        return self.get_surrogate_model().compute_total_std(periods)

    @override
    def get_full_state(self, latent: _BootstrapState) -> tuple[()]:
        return ()

    @override
    def get_surrogate_model(self) -> Demand:
        # A planner that knew the index in the block could read future demand from the history.
        return Autoregression.fit_history(self.table[: self.length])


@serializable("autoregression", residual_count="count")
class Autoregression(Demand):
    """AR(1) around the mean, with resampled residuals. It fits any history, and its shapes are constant."""

    mean: float = derived()
    deviation: float = derived()
    correlation: float = derived()
    residuals: np.ndarray = derived()
    residual_count: int = derived()  # before padding

    @classmethod
    def fit_history(cls, values: np.ndarray) -> Self:
        """Fit the model. A correlation within two standard errors of 0 is set to 0, so that `values` are resampled."""
        centred = values - values.mean()
        correlation = centred[1:] @ centred[:-1] / max(centred @ centred, 1e-300)
        correlation *= abs(correlation) > 2 / np.sqrt(len(values))
        residuals = np.sort(centred[1:] - correlation * centred[:-1] if correlation else centred)
        if len(residuals) > _MAX_RESIDUAL_COUNT:
            cumulative = np.interp(
                np.linspace(0, len(residuals), _MAX_RESIDUAL_COUNT + 1),
                np.arange(len(residuals) + 1),
                np.append(0, residuals.cumsum()),
            )
            residuals = np.diff(cumulative) * _MAX_RESIDUAL_COUNT / len(values)  # the means of equal slices
        return cls(
            mean=values.mean(),
            deviation=values.std(),
            correlation=correlation,
            residuals=pad_with_zeros(residuals, _MAX_RESIDUAL_COUNT),
            residual_count=len(residuals),
        )

    @override
    def get_initial_demand(self) -> Array:
        return jnp.asarray(self.mean, float)

    @override
    def draw(self, key: Array, periods: int) -> Array:
        indices = (streams.sample_uniform(key, (periods,)) * self.residual_count).astype("int32")
        return jnp.asarray(self.residuals)[indices]

    @override
    def step(self, latent: tuple[()], previous: Array, draw: Array) -> tuple[tuple[()], Array]:
        return latent, jnp.maximum(0, self.mean + self.correlation * (previous - self.mean) + draw)

    @override
    def moments(self) -> tuple[float, float]:
        return self.mean, self.deviation

    @override
    def compute_total_std(self, periods: int) -> float:
        lags = np.arange(1, periods)
        variance_ratio = periods + 2 * (periods - lags) @ self.correlation**lags
        return self.deviation * np.sqrt(variance_ratio)  # type: ignore[return-value]  # a scalar

    @override
    def forecast(self, previous: np.ndarray, periods: int) -> np.ndarray:
        return np.maximum(0, self.mean + np.outer(previous - self.mean, self.correlation ** np.arange(1, periods + 1)))


@serializable("resumed_demand", last_demand="before")
class ResumedDemand(Demand):
    """A model that starts in the state in which a history left it."""

    model: Demand = derived()
    latent: PyTree = derived()
    last_demand: ArrayLike = derived()

    @classmethod
    def from_history(cls, model: Demand, values: np.ndarray) -> Demand:
        """Return `model` conditioned on the history `values`, or unchanged if it has no latent state."""
        if not len(values) or not jax.tree.leaves(model.start()):
            return model
        return cls(model=model, latent=_filter_latent_state(model, jnp.asarray(values, float)), last_demand=values[-1])

    @override
    def start(self) -> PyTree:
        return self.latent

    @override
    def get_initial_demand(self) -> Array:
        return jnp.asarray(self.last_demand, float)

    @override
    def draw(self, key: Array, periods: int) -> PyTree:
        return self.model.draw(key, periods)

    @override
    def step(self, latent: PyTree, previous: Array, draw: PyTree) -> tuple[PyTree, Array]:
        return self.model.step(latent, previous, draw)

    @override
    def follow(self, latent: PyTree, previous: Array, demand: Array) -> PyTree:
        return self.model.follow(latent, previous, demand)

    @property
    @override
    def supports_normals(self) -> bool:
        return self.model.supports_normals

    @override
    def from_normals(self, normals: Array) -> PyTree:
        return self.model.from_normals(normals)

    @override
    def get_latent_features(self, latent: PyTree) -> list[Array]:
        return self.model.get_latent_features(latent)

    @override
    def forecast(self, previous: np.ndarray, periods: int) -> np.ndarray:
        return self.model.forecast(previous, periods)


@jax.jit
def _filter_latent_state(model: Demand, demands: Array) -> PyTree:
    def observe_demand(carry: tuple[PyTree, Array], demand: Array) -> tuple[tuple[PyTree, Array], None]:
        return (model.follow(*carry, demand), demand), None

    (latent, _), _ = lax.scan(observe_demand, (model.start(), model.get_initial_demand()), demands)
    return latent


@serializable("replay", initial_demand="before")
class Replay(HistoricalDemand):
    """A history, replayed once in order. No policy observes future demand."""

    past: int = parameter(
        0, "The number of initial values that are not replayed, and that policies may learn from.", static=True, ge=0
    )
    model: Demand | None = parameter(None, "The demand model of planners; by default an AR(1) fitted to the past.")
    in_stock: list[float] | None = parameter(
        None, "For each value, 0 if a stockout censored it. Such a period is simulated, but not scored.", ge=0, le=1
    )
    signals: list[list[float]] | None = parameter(
        None,
        "Series that are known in advance, such as a promotion or a forecast. Each is at least as long as `values`.",
    )

    initial_demand: ArrayLike = derived()  # the demand before the first replayed period
    record: DemandRecord | None = derived()  # of the replayed periods, if they have side information
    past_record: DemandRecord | None = derived()

    @override
    def check(self) -> None:
        super().check()
        count = self._value_count
        require(
            self.max_periods > 0, "past", f"must leave some values to replay; got past={self.past} and {count} values"
        )
        if self.in_stock is not None:
            flag_count = len(self.in_stock)
            require(flag_count == count, "in_stock", f"must have {count} entries, like values; got {flag_count}")
        lengths = [] if self.signals is None else list(map(len, self.signals))
        require(
            len(lengths) <= MAX_SIGNAL_COUNT and set(lengths) <= {max([count, *lengths])},
            "signals",
            f"must be at most {MAX_SIGNAL_COUNT} lists of one length, at least that of values ({count}); "
            f"got lengths {lengths}",
        )

    @property
    @override
    def max_periods(self) -> int:
        if self.values is None:
            return len(self.table) if is_traced(self.length) else int(self.length)
        return len(self.values) - self.past

    @override
    def prepare(self) -> Self:
        if self.values is None:
            return self
        values = get_array_module(self.values).asarray(self.values, float)
        past_values = values[: self.past]
        future_values = values[self.past :]
        has_side_information = self.in_stock is not None or self.signals is not None or self.season > 1
        row_count = round_up_to_power_of_two(len(future_values)) + 1
        past_row_count = round_up_to_power_of_two(self.past)
        return replace_unvalidated(
            self,
            values=None,
            in_stock=None,
            signals=None,
            past=0,
            table=pad_with_zeros(future_values),
            length=len(future_values),
            model=self._build_model(past_values),
            initial_demand=past_values[-1] if self.past else 0.0,
            record=self._build_record(self.past, row_count) if has_side_information else None,
            past_record=self._build_record(self.past - past_row_count, past_row_count) if self.past else None,
        )

    def _build_model(self, past_values: np.ndarray) -> Demand | None:
        if self.model:
            return ResumedDemand.from_history(prepared(self.model).get_surrogate_model(), past_values)
        if not self.past or is_traced(past_values):  # only binding a policy needs a model, and it precedes tracing
            return None
        uncensored = past_values if self.in_stock is None else past_values[np.asarray(self.in_stock)[: self.past] > 0]
        return Autoregression.fit_history(uncensored if len(uncensored) else past_values)

    def _build_record(self, first_period: int, row_count: int) -> DemandRecord:
        """Rows outside the history are unknown. They pad it, so that similar histories share a compilation."""
        xp = get_array_module(self.values, self.in_stock, self.signals)
        in_stock = xp.ones(self._value_count) if self.in_stock is None else xp.asarray(self.in_stock)
        has_signals = self.signals is not None and len(self.signals) > 0
        signals = xp.asarray(self.signals, float).T if has_signals else xp.zeros((1, 0))

        def take_rows(values: np.ndarray, indices: np.ndarray, fill_value: float) -> np.ndarray:
            is_valid = ((indices >= 0) & (indices < len(values))).reshape(-1, *[1] * (values.ndim - 1))
            return xp.where(is_valid, values[np.clip(indices, 0, len(values) - 1)], fill_value)

        previous_periods = first_period + np.arange(row_count) - 1
        return DemandRecord(
            take_rows(xp.asarray(self.values, float), previous_periods, 0),
            take_rows(in_stock, previous_periods, 0) > 0,
            np.ones(1),
            take_rows(signals, first_period + np.arange(row_count + _MAX_LOOKAHEAD), np.nan),
            first_period % self.season,
        )

    @property
    @override
    def signal_count(self) -> int:
        return 0 if self.record is None else self.record.signals.shape[1]

    @override
    def context(self, latent: _ReplayState, periods: int) -> Context | None:
        return None if self.record is None else self.record.get_context(latent[0], periods, self.season)

    @override
    def is_known(self, latent: _ReplayState) -> Array | None:
        return None if self.record is None else jnp.asarray(self.record.in_stock)[latent[0] + 1]

    @override
    def get_past_record(self) -> DemandRecord | None:
        return self.past_record

    @override
    def start(self) -> _ReplayState:
        return jnp.int32(0), self.model.start() if self.model else ()

    @override
    def get_full_state(self, latent: _ReplayState) -> PyTree:
        return latent[1]

    @override
    def get_initial_demand(self) -> Array:
        return jnp.asarray(self.initial_demand, float)

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def step(self, latent: _ReplayState, previous: Array, draw: None) -> tuple[_ReplayState, Array]:
        index, model_latent = latent
        demand = jnp.where(index < self.length, jnp.asarray(self.table)[index], jnp.nan)
        if self.model and jax.tree.leaves(model_latent):
            model_latent = self.model.follow(model_latent, previous, demand)
        return (index + 1, model_latent), demand

    @override
    def moments(self) -> tuple[float, float]:
        return self.model.moments() if self.model else self.compute_history_moments()

    @override
    def compute_total_std(self, periods: int) -> float:
        return self.model.compute_total_std(periods) if self.model else self.moments()[1] * periods**0.5

    @override
    def get_surrogate_model(self) -> Demand:
        require(
            self.model is not None,
            "demand",
            "a policy that uses a model must not observe the replayed values; give it `past` or `model`",
        )
        assert self.model is not None
        return self.model
