"""One stocking point: its observation, and the problem information that policies derive their defaults from."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from jaxtyping import Float
from typing_extensions import override

from jaxinv.core import Box, Component, Discrete, derived, require
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.conformance import validate_scalar
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import INFINITE_HORIZON, InventoryProblem, ShortageRisk, State, get_overflow_status
from jaxinv.inventory.demand.base import compute_window_sums
from jaxinv.inventory.lot_sizing import economic_order_quantity

ValueT = TypeVar("ValueT", bound=ArrayLike)


@serializable("inventory.observation")
class Observation(NamedTuple):
    """What every policy observes when it orders."""

    previous_demand: Array
    stock: Array  # net of the backlog
    pipeline: tuple[Array, ...]  # outstanding orders, the next to arrive first

    @property
    def position(self) -> Array:
        """The inventory position: net stock plus all outstanding orders."""
        return sum(self.pipeline, self.stock)

    @property
    def extra_state(self) -> tuple[Array, ...]:
        """The quantities besides the position that affect the future: the deliveries after this period's."""
        return self.pipeline[1:]


@serializable("inventory.info", is_integer="whole")
class ProblemInfo(Component):
    """What a policy may know about an inventory problem without access to its model."""

    lead_time: int = derived(static=True)
    backlog: bool = derived(static=True)
    is_integer: bool = derived(True, static=True)  # whether orders are integers
    demand_mean: float = derived()
    demand_deviation: float = derived()
    lead_deviation: float = derived()  # the standard deviation of the net demand of `protection_periods`
    lot: float = derived()  # the economic order quantity, at most the total demand of a run
    periods: int = derived(INFINITE_HORIZON)  # of a run
    warmup: int = derived(0)
    covered_periods: float | None = derived()  # `protection_periods`, where options change it

    @property
    def protection_periods(self) -> float:
        """The periods of mean demand that the position after an order must cover: by default `lead_time` + 1."""
        return self.lead_time + 1 if self.covered_periods is None else self.covered_periods

    @property
    def cycle(self) -> float:
        """The number of periods that a lot lasts, and at least 1."""
        return clip_value(self.lot / (self.demand_mean + EPSILON), 1, INFINITE_HORIZON)

    @property
    def quantity_resolution(self) -> float:
        """The smallest significant quantity: 1 or, for continuous orders, 1% of the scale of a period's demand."""
        return 1 if self.is_integer else (self.demand_mean + self.demand_deviation) / 100 + EPSILON

    def round_quantity(self, quantity: ValueT) -> ValueT | Array:
        """Round `quantity` to an integer, unless orders are continuous."""
        return jnp.round(quantity) if self.is_integer else quantity

    def features(self, observation: Observation) -> Array:
        """Return the position, the previous demand and the observation's `extra_state`, each standardized."""
        min_scale = self.lot / 2 + self.quantity_resolution
        position = (observation.position - self.protection_periods * self.demand_mean) / (
            self.lead_deviation + min_scale
        )
        quantities = jnp.stack([observation.previous_demand, *observation.extra_state])
        return jnp.append(position, (quantities - self.demand_mean) / (self.demand_deviation + min_scale))

    def estimate_demand_bound(self, periods: int, std_multiple: float) -> Array:
        """Return the mean demand of `periods` independent periods, plus `std_multiple` standard deviations."""
        margin = std_multiple * self.demand_deviation * periods**0.5
        return jnp.maximum(self.quantity_resolution, self.round_quantity(periods * self.demand_mean + margin))


class StockingPoint(InventoryProblem):
    """One item at one location."""

    if TYPE_CHECKING:  # each subclass has them as parameters or as constants
        lead_time: int = 1
        holding_cost: float = 1.0
        shortage_cost: float = 9.0
        setup_cost: float = 0.0
        unit_cost: float = 0.0
        initial_stock: float = 0.0

    @override
    def check(self) -> None:
        require(not self.demand.has_returns, "demand", "can be negative, which only a network with backlog supports")
        if self.unmet == "lost":
            require(
                self.initial_stock >= 0,
                "initial_stock",
                f'must be at least 0 when unmet="lost", which has no backlog; got initial_stock={self.initial_stock}',
            )
            require(
                (self.shortage_cost > self.unit_cost) | (self.unit_cost == 0),
                "shortage_cost",
                'must exceed unit_cost when unmet="lost", because it includes the lost revenue; otherwise never '
                f"ordering is optimal; got shortage_cost={self.shortage_cost}, unit_cost={self.unit_cost}",
            )

    @override
    def build_problem_info(self, periods: int, warmup: int) -> ProblemInfo:
        xp = get_array_module(self)
        mean, std = self.demand.moments()
        require((mean >= 0) & (mean < inf), "demand", f"its mean must be finite and at least 0; got {mean}")
        lot_size = economic_order_quantity(self.setup_cost, xp.maximum(self.holding_cost, EPSILON), mean)
        return ProblemInfo(
            lead_time=self.lead_time,
            backlog=self.unmet == "backlog",
            is_integer=self.orders == "whole",
            demand_mean=mean,
            demand_deviation=std,
            lead_deviation=self.demand.compute_total_std(self.lead_time + 1),
            lot=xp.minimum(lot_size, periods * mean),
            periods=periods,
            warmup=warmup,
        )

    @property
    def demand_moments(self) -> tuple[float, float]:
        """The mean and the standard deviation of a period's demand."""
        return self.problem_info.demand_mean, self.problem_info.demand_deviation

    @property
    @override
    def shortage_penalty(self) -> float:
        """What one unit of shortage adds to `controllable_cost`. A lost sale saves its `unit_cost`."""
        return self.shortage_cost - self.unit_cost * (self.unmet == "lost")

    @property
    def holding_share(self) -> float:
        """The ratio h / (h + b): the fraction of periods in which an optimal rule has a shortage."""
        return (self.holding_cost + EPSILON) / (self.holding_cost + self.shortage_penalty + 2 * EPSILON)

    @property
    def safety_factor(self) -> Array:
        """The normal quantile at which the marginal cost of safety stock equals its marginal saving."""
        return compute_safety_factor(self.holding_share, self.problem_info.cycle)

    @property
    def textbook_level(self) -> Array:
        """The mean demand of the protection periods, plus the safety stock for normal demand."""
        info = self.problem_info
        return info.protection_periods * info.demand_mean + self.safety_factor * info.lead_deviation

    def compute_phase_levels(self, safety_factor: float) -> Float[np.ndarray, " phase"]:
        """Return a base-stock level for each phase, with `safety_factor` standard deviations of safety stock."""
        info = self.problem_info
        means, stds = self.demand.compute_phase_moments()
        window = round(float(info.protection_periods))
        seasonal_demands = compute_window_sums(means - means.mean(), window)
        supply_variance = max(0, info.lead_deviation**2 - self.demand.compute_total_std(window) ** 2)
        variances = compute_window_sums(stds**2, window) + supply_variance
        if self.phase_count == 1:  # demand may then be dependent
            variances = np.full(1, info.lead_deviation**2)
        return info.protection_periods * info.demand_mean + seasonal_demands + safety_factor * np.sqrt(variances)

    @override
    def list_risks(self) -> list[ShortageRisk]:
        probability = float(self.holding_share * self.problem_info.cycle)
        max_window = max(self.lead_time + 1, round(float(self.problem_info.protection_periods)))
        return [ShortageRisk(self.demand, float(self.problem_info.demand_mean), probability, 1, max_window)]

    @override
    def rare_event(self) -> tuple[str, float]:
        # A shortage is about one standard deviation of lead-time demand or, for lumpy demand, one nonzero demand.
        mean, std = self.demand_moments
        is_deterministic = self.max_periods is not None or (self.demand.supports_normals and not std)
        shortage_size = max(1, self.problem_info.lead_deviation, std**2 / (mean + EPSILON))
        return "shortage", 0.0 if is_deterministic else self.shortage_penalty * shortage_size

    @override
    def status(self, state: State) -> Array:
        observation = state.seen
        return get_overflow_status(sum(observation.pipeline, abs(observation.stock) + observation.previous_demand))

    @property
    def default_max_order(self) -> float:
        """Twice an upper bound on lead-time demand, or two lots. Larger orders are also accepted."""
        return 2 * max(
            float(self.problem_info.estimate_demand_bound(self.lead_time + 1, 6)), float(self.problem_info.lot)
        )

    @override
    def observation_space(self, max_order: float = inf) -> Box:
        """Return the bounds of the previous demand, the net stock and the pipeline, for orders up to `max_order`."""
        bounds = np.array([(0, inf), *self._list_stock_bounds(max_order), *[(0, max_order)] * self.lead_time])
        return self.append_cycle_bounds(Box(bounds[:, 0], bounds[:, 1], (len(bounds),)))

    @override
    def list_observation_names(self) -> list[str]:
        return [
            "previous demand",
            "stock",
            *(f"due in {delay}" for delay in range(self.lead_time)),
            *self.list_cycle_names(),
        ]

    @override
    def get_default_states(self) -> dict[str, np.ndarray]:
        info = self.problem_info
        max_stock = float(info.estimate_demand_bound(self.lead_time + 1, 4)) + info.lot
        stocks = np.linspace(-max_stock / 4 * info.backlog, max_stock, 201)
        demands = np.maximum(0, info.demand_mean + info.demand_deviation * np.array([-1, 0, 2]))
        return {
            name: np.unique(np.round(values) + 0.0 if info.is_integer else values)
            for name, values in (("stock", stocks), ("previous_demand", demands))
        }

    def _list_stock_bounds(self, max_order: float) -> list[tuple[float, float]]:
        max_stock = self.initial_stock + max_order * max(1, self.problem_info.periods - self.lead_time)
        return [(-inf if self.unmet == "backlog" else 0, max_stock)]

    @override
    def _describe_shape(self, field_name: str, shape: tuple[int, ...]) -> str:
        if field_name == "pipeline":
            return f"must list {self.lead_time} orders, one for each period of lead_time, the next to arrive first"
        return super()._describe_shape(field_name, shape)


class SingleSourced(StockingPoint):
    """A stocking point with one supplier, so that an action is one order quantity."""

    @override
    def action_space(self) -> Discrete | Box:
        return Discrete(int(self.default_max_order) + 1) if self.orders == "whole" else Box(0.0, self.default_max_order)

    @override
    def describe(self, state: State, action: Array) -> dict[str, Array]:
        return {"stock": state.seen.stock, "position": state.seen.position, "order": self._normalize_order(action)}

    @override
    def _convert_action(self, action: Array) -> Array:
        return validate_scalar(action, "the order")


def clip_value(value: ValueT, low: ArrayLike, high: ArrayLike) -> ValueT:
    """Clip `value` to [`low`, `high`], with NumPy unless `value` or `high` is traced."""
    return get_array_module(value, high).clip(value, low, high)


@jax.jit
def compute_safety_factor(holding_share: Array, cycle: Array) -> Array:
    """Return z = -Phi^-1(`holding_share` * `cycle`): a shortage is possible only once in each order cycle."""
    return -ndtri(jnp.clip(holding_share * cycle, 1e-9, 0.99 * jnp.maximum(holding_share, 0.5)))
