"""The base class of the inventory problems: orders add stock, and a demand model removes it."""

from abc import abstractmethod
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Box, Episode, Metrics, Problem, Status, derived, parameter, prepared, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.conformance import sample_draws, validate_scalar
from jaxinv.core.gradients import forbid_gradient
from jaxinv.core.registry import serializable
from jaxinv.errors import InputError, format_suggestions
from jaxinv.inventory.cycles import CyclicObservation, encode_phases
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.context import Context
from jaxinv.inventory.demand.periodic import get_phase, replace_phase

MAX_LEAD_TIME = 400
LONG_LEAD_TIME = 6  # above it, simulating the pipeline costs more than sampling a demand path for each order
INFINITE_HORIZON = 2**30
_HORIZON_MULTIPLE = 5  # after this multiple of 1 / (1 - discount) periods, under 1% of the weight remains
# Parts of a key's random bits, far from the low ones that demand models use; see `streams.bits`.
SUPPLY_PART = 2**26
BURN_IN_PART = 2**27
MULTI_STORE_PART = 2**28
INITIAL_STATE_PART = 2**29
IMPORTANCE_SAMPLING_PART = 2**30
_ROUNDING_MESSAGE = 'orders = "whole" rounds each order, which has no gradient; set orders = "continuous"'

InventoryInfo = Any  # `ProblemInfo`, or a network's counterpart, whose numbers are arrays over nodes
OrderType = Literal["whole", "continuous"]


@serializable("inventory.state")
class State(NamedTuple):
    """The state of an inventory problem.

    Attributes:
        seen: The observation, a named tuple that includes `previous_demand`.
        latent: The demand model's unobserved state.
    """

    seen: PyTree
    latent: PyTree


class ShortageRisk(NamedTuple):
    """The parameters of shortages at one location that serves demand."""

    demand: Demand
    demand_mean: float
    probability: float  # of a shortage in a period, under an optimal rule
    min_window: int  # the range of the number of periods whose total demand causes a shortage
    max_window: int


def declare_orders_parameter() -> OrderType:
    """Declare the `orders` parameter, which every inventory problem has."""
    return parameter(
        "whole",
        "Whether orders, and demand from a continuous distribution, are rounded to integers. "
        "Gradients need continuous ones.",
    )


@serializable("inventory.base", episode_info="measured")
class InventoryProblem(Problem):
    """A problem whose transition is `advance`.

    Its state is a `State`, or another named tuple with at least those fields.
    """

    refusal = "a demand was negative or not finite; a demand model's `step` must return a finite number >= 0"
    order_quantity_names: ClassVar[
        tuple[str, ...]
    ] = ()  # the period quantities that are scored even if demand is censored

    if TYPE_CHECKING:  # each subclass declares them among its own parameters
        demand: Demand = derived()
        orders: OrderType = "whole"
        unmet: Literal["backlog", "lost"] = "backlog"
        initial_stock: Any = 0.0  # a number, or an array over nodes

    episode_info: InventoryInfo = derived()  # the `problem_info` of the configured episode

    @abstractmethod
    def advance(self, observation: PyTree, order: Array, demand: Array, /) -> tuple[PyTree, Metrics]:
        """Return the next observation and the period quantities, given `demand`. Planners call it on sample paths."""

    @abstractmethod
    def build_problem_info(self, periods: int, warmup: int) -> InventoryInfo:
        """Return the `problem_info` for a run of `periods` periods, of which the first `warmup` are not scored."""

    @abstractmethod
    def list_observation_names(self) -> list[str]:
        """Return the name of each element of a flattened observation."""

    @override
    def prepare(self) -> Self:
        return replace_unvalidated(self, demand=self._prepare_demand(self.demand))

    @override
    def add_parameter_hint(self, reference: Self) -> Self:
        if type(self.demand) is not type(reference.demand):
            return self
        return replace_unvalidated(self, demand=self.demand.add_parameter_hint(reference.demand))

    @override
    def configure_episode(self, periods: int, warmup: int) -> Self:
        return replace_unvalidated(self, episode_info=self.build_problem_info(periods, warmup))

    @property
    def problem_info(self) -> InventoryInfo:
        """The scale of the problem, for the episode passed to `configure_episode`, or else for an infinite horizon."""
        return self.episode_info or prepared(self).build_problem_info(*self.episode or (INFINITE_HORIZON, 0))

    @property
    @abstractmethod
    def shortage_penalty(self) -> Any:
        """The controllable cost of one unit of shortage: a number, or an array over nodes."""

    @abstractmethod
    def list_risks(self) -> list[ShortageRisk]:
        """Return the shortage risk of each location that serves demand."""

    def list_demand_models(self) -> list[Demand]:
        """Return the demand model of each location that serves demand."""
        return [self.demand]

    @property
    def phase_count(self) -> int:
        """The number of phases of periodic demand, or 1 without it."""
        counts = {model.phase_count for model in self.list_demand_models()} - {1}
        message = f"every periodic model must have the same number of phases; got {sorted(counts)}"
        require(len(counts) <= 1, "demand", message)
        return max(counts, default=1)

    @property
    def cycle_lengths(self) -> tuple[tuple[str, int], ...]:
        """The name and the length of each cycle whose position is a field of a `CyclicObservation`."""
        return (("phase", self.phase_count),) if self.phase_count > 1 else ()

    def append_cycle_bounds(self, space: Box) -> Box:
        """Return the observation space, given that of the observation without cycles."""
        max_phases = [length - 1 for _, length in self.cycle_lengths]
        low = np.append(space.low, np.zeros(len(max_phases)))
        return Box(low, np.append(space.high, max_phases), low.shape)

    def list_cycle_names(self) -> list[str]:
        """Return the names of the elements that cycles append to a flattened observation."""
        return [name.replace("_", " ") for name, _ in self.cycle_lengths]

    def format_cycles(self) -> str:
        """Return the suffix of `layout` that describes the cycles, which is empty without any."""
        return "".join(f" and a {name} of {length} values" for name, length in self.cycle_lengths)

    @override
    def get_period_fields(self, period: int) -> dict[str, int]:
        return {name: period % length for name, length in self.cycle_lengths}

    def count_transient_periods(self) -> float:
        """Return the warm-up that a long-run optimal policy needs to reach the states in which it is optimal."""
        return 0

    def prefers_charging_ahead(self) -> bool:
        """Return whether a rule's cost is best estimated on the problem that `charge_ahead` returns."""
        return False

    def charge_ahead(self, episode: Episode) -> Problem:
        """Return a problem with the same cost differences, which charges an order's costs when it is placed."""
        raise NotImplementedError

    @property
    def horizon(self) -> float:
        """The number of scored periods that affect the cost. With a discount, later ones have negligible weight."""
        return inf

    @property
    @override
    def max_periods(self) -> int | None:
        return self.demand.max_periods

    @override
    def get_planning_model(self) -> Self:
        return replace_unvalidated(self, demand=self.demand.get_surrogate_model())

    @override
    def get_full_state(self, state: PyTree) -> PyTree:
        return state._replace(latent=self.demand.get_full_state(state.latent))

    @override
    def get_problem_info(self) -> InventoryInfo:
        return self.problem_info

    @override
    def features(self, observation: PyTree) -> Array:
        features = self.problem_info.features(observation)
        return jnp.append(features, encode_phases(observation, self.cycle_lengths)) if self.cycle_lengths else features

    @override
    def draw(self, key: Array, periods: int) -> PyTree:
        return sample_draws(self.demand, key, periods)

    def replace_demand_draw(self, draw: PyTree, normals: Array) -> PyTree:
        """Return one period's `draw`, with the demand's part computed from `normals`."""
        return self.demand.replace_draw(draw, normals)

    @override
    def observe(self, state: PyTree) -> PyTree:
        phases = {name: self._get_cycle_position(state, name) for name, _ in self.cycle_lengths}
        return CyclicObservation(state.seen, **phases) if phases else state.seen

    def context(self, state: PyTree, periods: int) -> Context | None:
        """Return what any policy may know in advance about `periods` periods, starting with the current one."""
        return self.demand.context(state.latent, periods)

    @override
    def step(self, state: PyTree, action: Array, draw: PyTree) -> tuple[PyTree, Metrics]:
        latent, demand = self.demand.step(state.latent, state.seen.previous_demand, draw)
        order = lax.optimization_barrier(self._normalize_order(action))
        observation, quantities = self.advance(state.seen, order, self._convert_demand(demand))
        is_known = self.demand.is_known(state.latent)
        if is_known is not None:
            masked_names = quantities.keys() - set(self.order_quantity_names)
            quantities |= {name: jnp.where(is_known, quantities[name], 0) for name in masked_names}
        return state._replace(seen=observation, latent=latent), quantities

    @override
    def allows(self, state: PyTree, action: Array, next_state: PyTree) -> Array:
        demand = next_state.seen.previous_demand
        return (((demand >= 0) | self.demand.has_returns) & jnp.isfinite(demand)).all()

    @override
    def state_at(self, start: PyTree, **values: ArrayLike) -> PyTree:
        observation = start.seen
        valid_names = *observation._fields, *dict(self.cycle_lengths)
        for name in values.keys() - valid_names:
            raise InputError(f"a state has no field {name!r}; {format_suggestions(name, valid_names)}")
        for name, length in self.cycle_lengths:
            if name in values:
                phase = validate_scalar(values.pop(name), name)
                is_valid = (phase >= 0) & (phase < length) & (phase % 1 == 0)
                require(is_valid, name, f"must be an integer from 0 to {length - 1}; got {phase}")
                start = self._replace_cycle_position(start, name, phase.astype("int32"))
        for name, value in values.items():
            default = getattr(observation, name)
            array = jnp.asarray(value, float)
            expected_shape = jnp.shape(jnp.asarray(default))
            if array.shape != expected_shape:
                raise InputError(f"{name}: {self._describe_shape(name, expected_shape)}; got shape {array.shape}")
            observation = observation._replace(**{name: tuple(array) if isinstance(default, tuple) else array})
        return start._replace(seen=observation)

    def _get_cycle_position(self, state: PyTree, cycle_name: str) -> Array:
        """Return the index of the current period in one of `cycle_lengths`."""
        return get_phase(state.latent)

    def _replace_cycle_position(self, state: PyTree, cycle_name: str, phase: Array) -> PyTree:
        """Return `state` with the index `phase` in one of `cycle_lengths`."""
        return state._replace(latent=replace_phase(state.latent, phase))

    def _describe_shape(self, field_name: str, shape: tuple[int, ...]) -> str:
        """Describe the required `shape` of the observation's field `field_name`, for an error message."""
        return f"must have the shape {shape}" if shape else "must be one number"

    def _prepare_demand(self, demand: Demand) -> Demand:
        """Return `demand`, prepared for this problem's type of `orders`."""
        return prepared(replace_unvalidated(demand, is_integer=self.orders == "whole"))

    def _convert_demand(self, demand: Array) -> Array:
        """Convert one period's `demand` to floats, and validate its shape."""
        return validate_scalar(demand, "demand")

    def _normalize_order(self, action: Array) -> Array:
        """Return the order that `action` places: non-negative, and rounded unless orders are continuous."""
        order = self._convert_action(action)
        if self.orders == "whole":
            order = jnp.round(forbid_gradient(order, _ROUNDING_MESSAGE))
        return jnp.maximum(order, 0)

    @abstractmethod
    def _convert_action(self, action: Array) -> Array:
        """Convert `action` to floats, and validate its shape."""


def estimate_rounding_error(magnitude: Array) -> Array:
    """Return the largest continuous order that only compensates for rounding in a position of this `magnitude`."""
    return 4 * jnp.finfo(magnitude.dtype).eps * magnitude


def compute_horizon(discount: float) -> float:
    """Return the number of periods after which `discount` leaves a negligible weight."""
    return _HORIZON_MULTIPLE / (1 - discount) if discount < 1 else inf


def get_overflow_status(unit_count: Array) -> Array:
    """Return `Status.OVERFLOW` if floats of the size of `unit_count` cannot represent every integer, or else `OK`."""
    return jnp.where(unit_count >= 2.0 ** (jnp.finfo(unit_count.dtype).nmant + 1), Status.OVERFLOW, Status.OK)


def compute_ratio(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, with a denominator that is not positive replaced by 1."""
    return numerator / jnp.where(denominator > 0, denominator, 1)
