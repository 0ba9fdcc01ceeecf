"""One stocking point whose item has a fixed shelf life (De Moor et al. 2022).

In each period, the policy orders; the order placed `lead_time` periods ago arrives fresh (with 0, this period's);
demand is served, and unmet demand is lost; unsold stock in its last period is discarded; and the rest is held.
"""

from functools import reduce
from operator import add
from typing import Literal, NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, derived, parameter, require
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.errors import InputError, format_suggestions
from jaxinv.inventory.base import MAX_LEAD_TIME, compute_horizon, compute_ratio, declare_orders_parameter
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.stocking_point import SingleSourced

IssuingPolicy = Literal["fifo", "lifo"]
ArrayT = TypeVar("ArrayT", np.ndarray, Array)

_QUANTITY_BY_COST = {"purchase": "ordered", "holding": "held", "shortage": "short", "waste": "wasted"}
_STOCK_FORMS = ("expiring", "by_age", "stock")
_FEATURE_AGE_COUNT = 16  # the number of ages, from the oldest, that the features include


@serializable("perishable.observation")
class PerishableObservation(NamedTuple):
    """What a policy observes of a perishable item when it orders."""

    previous_demand: Array
    expiring: Array  # entry k: the stock that has at most k + 1 periods left, including this one
    pipeline: tuple[Array, ...]  # outstanding orders, the next to arrive first

    @property
    def stock(self) -> Array:
        """The total stock on hand."""
        return self.expiring[-1] if len(self.expiring) else jnp.zeros(())

    @property
    def by_age(self) -> Array:
        """The stock with 1, 2, ... periods of life left."""
        return jnp.diff(self.expiring, prepend=0)

    @property
    def position(self) -> Array:
        """The inventory position: the stock plus all outstanding orders."""
        return sum(self.pipeline, self.stock)

    @property
    def extra_state(self) -> tuple[Array, ...]:
        """The state besides the position: the oldest stock by age, and the deliveries after this period's."""
        return *self.by_age[:_FEATURE_AGE_COUNT], *self.pipeline[1:]


class PerishableState(NamedTuple):
    """The observation, the demand model's latent state, and the discounting of the current period."""

    seen: PerishableObservation
    latent: PyTree
    period: Array
    discount_weight: Array  # the discount from the first scored period to this one


def serve_demand(expiring: ArrayT, demand: ArrayT, issue: IssuingPolicy) -> ArrayT:
    """Return `expiring` after `demand` is served. Its first axis holds cumulative stock, from the oldest age."""
    xp = get_array_module(expiring, demand)
    if issue == "fifo":
        return xp.maximum(expiring - demand, 0)
    return xp.minimum(expiring, xp.maximum(expiring[-1:] - demand, 0))


def advance_stock(
    observation: PerishableObservation, order: Array, demand: Array, issue: IssuingPolicy
) -> tuple[PerishableObservation, Metrics]:
    """Return the next observation and the period's quantities. It needs no costs, so rules use it to predict waste."""
    arrival, *pipeline = (*observation.pipeline, order)
    available = observation.stock + arrival
    remaining = serve_demand(jnp.append(observation.expiring, available), jnp.asarray(demand), issue)
    wasted = remaining[0]
    short = jnp.maximum(demand - available, 0)
    quantities = {"ordered": order, "held": remaining[-1] - wasted, "short": short, "wasted": wasted, "demand": demand}
    return PerishableObservation(demand, remaining[1:] - wasted, tuple(pipeline)), quantities


class PerishableDynamics(SingleSourced):
    """The parameters and transitions of `Perishable`."""

    accounts = Accounts(
        parts=tuple(_QUANTITY_BY_COST),
        traced=("stock", "order", "demand", "wasted"),
        ratios=(("fill_rate", "demand"), ("waste_rate", "ordered")),
        undiscounted="undiscounted_cost",
        action="order",
    )
    broadcast_parameters = ("unit_cost", "shortage_cost", "waste_cost", "holding_cost", "discount")
    order_quantity_names = ("ordered",)
    unmet = "lost"
    setup_cost = 0.0
    initial_stock = 0.0

    life: int = parameter(
        3, "m, the periods in which a unit can be sold, from its arrival.", static=True, ge=1, le=10**4
    )
    lead_time: int = parameter(1, "L, the lead time in periods.", static=True, ge=0, le=MAX_LEAD_TIME)
    issue: IssuingPolicy = parameter("fifo", "Whether demand takes the oldest units first, or the newest.")
    max_order: float | None = parameter(None, "The limit to which orders are clipped; by default none.", gt=0)
    unit_cost: float = parameter(0.0, "The cost of each unit ordered.", ge=0)
    shortage_cost: float = parameter(9.0, "The cost of a lost sale, with its revenue.", ge=0)
    waste_cost: float = parameter(5.0, "The cost of discarding a unit, besides its purchase.", ge=0)
    holding_cost: float = parameter(1.0, "The cost of a unit that is carried to the next period.", ge=0)
    discount: float = parameter(1.0, "Gamma, the discount of each period after the first scored one.", gt=0, le=1)
    demand: Demand = parameter(Poisson(), "The demand model.")
    orders: Literal["whole", "continuous"] = declare_orders_parameter()

    warmup: ArrayLike | None = derived(persistent=True)

    @override
    def check(self) -> None:
        super().check()
        if self.max_order is not None and self.orders == "whole":
            message = f'must be an integer when orders="whole"; got {self.max_order}'
            require(self.max_order % 1 == 0, "max_order", message)

    @override
    def start(self, key: Array) -> PerishableState:
        observation = PerishableObservation(
            self.demand.get_initial_demand(), jnp.zeros(self.life - 1), (jnp.zeros(()),) * self.lead_time
        )
        return PerishableState(observation, self.demand.start(), jnp.int32(0), jnp.ones(()))

    @override
    def advance(
        self, observation: PerishableObservation, order: Array, demand: Array
    ) -> tuple[PerishableObservation, Metrics]:
        return advance_stock(observation, order, demand, self.issue)

    @override
    def step(self, state: PerishableState, action: Array, draw: PyTree) -> tuple[PerishableState, Metrics]:
        next_state, quantities = super().step(state, action, draw)
        is_warmup = self.warmup is not None and state.period < self.warmup
        weight = jnp.where(is_warmup, state.discount_weight, state.discount_weight * self.discount)
        discounted = {part: state.discount_weight * quantities[name] for part, name in _QUANTITY_BY_COST.items()}
        return next_state._replace(period=state.period + 1, discount_weight=weight), quantities | discounted

    @override
    def score(self, quantities: Metrics) -> Metrics:
        cost_rates = self.unit_cost, self.holding_cost, self.shortage_cost, self.waste_cost
        costs = {part: rate * quantities[part] for part, rate in zip(_QUANTITY_BY_COST, cost_rates, strict=True)}
        undiscounted = (
            rate * quantities[name] for name, rate in zip(_QUANTITY_BY_COST.values(), cost_rates, strict=True)
        )
        return {
            "cost": reduce(add, costs.values()),
            "undiscounted_cost": reduce(add, undiscounted),
            **costs,
            **{name: quantities[name] for name in ("demand", "ordered", "wasted")},
            "fill_rate": 1 - compute_ratio(quantities["short"], quantities["demand"]),
            "waste_rate": compute_ratio(quantities["wasted"], quantities["ordered"]),
            "stock_held": quantities["held"],
        }

    @override
    def feedback(self, quantities: Metrics) -> Array:
        return self.score(quantities)["undiscounted_cost"]

    @override
    def scored_from(self, warmup: ArrayLike) -> Self:
        return replace_unvalidated(self, warmup=warmup)

    @property
    @override
    def horizon(self) -> float:
        return compute_horizon(self.discount)

    @property
    @override
    def holding_share(self) -> float:
        """The overage cost includes waste, which is more likely for a short `life`."""
        overage_cost = self.holding_cost + (self.unit_cost + self.waste_cost - self.holding_cost) / self.life**2
        return (overage_cost + EPSILON) / (overage_cost + self.shortage_penalty + 2 * EPSILON)

    @property
    @override
    def default_max_order(self) -> float:
        return super().default_max_order if self.max_order is None else self.max_order

    @property
    @override
    def layout(self) -> str:
        return f"a perishable with a life of {self.life} and a lead time of {self.lead_time}{self.format_cycles()}"

    @override
    def list_observation_names(self) -> list[str]:
        previous_demand, _, *pipeline = super().list_observation_names()
        return [previous_demand, *(f"expiring within {periods}" for periods in range(1, self.life)), *pipeline]

    @override
    def state_at(self, start: PerishableState, **values: ArrayLike) -> PerishableState:
        """The stock is given as `expiring`, as `by_age`, or as a `stock` that all has the longest remaining life."""
        valid_names = *PerishableObservation._fields, *_STOCK_FORMS, *dict(self.cycle_lengths)
        for name in values.keys() - valid_names:
            raise InputError(f"a state has no part {name!r}; {format_suggestions(name, valid_names)}")
        forms = [name for name in _STOCK_FORMS if name in values]
        require(len(forms) < 2, " and ".join(forms), "each specify the stock, so give only one")
        for form in forms:
            units = jnp.asarray(values.pop(form), float)
            shape = () if form == "stock" else (self.life - 1,)
            require(self.life > 1, form, "does not apply when life=1, since no stock is carried over")
            require(units.shape == shape, form, self._describe_shape(form, shape))
            require(units >= 0, form, f"must be at least 0; got {units}")
            by_age = jnp.zeros(self.life - 1).at[-1].set(units) if form == "stock" else units
            values["expiring"] = units if form == "expiring" else by_age.cumsum()
        return super().state_at(start, **values)

    @override
    def get_default_states(self) -> dict[str, np.ndarray]:
        return super().get_default_states() if self.life > 1 else {}

    def _list_stock_bounds(self, largest_order: float) -> list[tuple[float, float]]:
        return [(0, largest_order * age_count) for age_count in range(1, self.life)]

    def _normalize_order(self, action: Array) -> Array:
        return jnp.clip(super()._normalize_order(action), max=self.max_order)
