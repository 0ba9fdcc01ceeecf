"""The options of `inventory`: limits on orders, random yield, random lead times, and a discount.

In each period, the policy observes which open orders arrive; its order is fitted to the review period, the minimum and
the capacity; a lead time of 0 may add to the arrivals; the yield is drawn on them; and the plain period follows. An
option that is not set adds nothing to the traced program.
"""

from math import inf
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Accounts, Box, Metrics, derived, parameter, require, streams
from jaxinv.core.arrays import get_array_module, is_traced
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.base import MAX_LEAD_TIME, SUPPLY_PART, State, compute_horizon
from jaxinv.inventory.counts import validate_probabilities
from jaxinv.inventory.single_item.discounting import VariantState, apply_discount, score_with_discount
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.single_item.lead_times import LeadTimes
from jaxinv.inventory.single_item.options import InventoryOptions, create_options_reader, validate_order_limits
from jaxinv.inventory.single_item.random_supply import Supply, SupplyDraw, add_rejection_cost
from jaxinv.inventory.stocking_point import ProblemInfo

_MAX_REVIEW_PERIOD = 1000
_PIPELINE_INDEX = 2  # of `pipeline[0]` in a flat observation
_NEUTRAL_VALUES = {"capacity": inf, "min_order": 0, "yield_rate": 1, "review_period": 1, "discount": 1}


class _VariantAccounts:
    """A descriptor: `accounts` stays readable on the class, and names the undiscounted cost if there is a discount."""

    def __get__(self, problem: "VariantDynamics | None", owner: type) -> Accounts:
        accounts = SingleItemDynamics.accounts
        is_discounted = problem is not None and problem.options.discount is not None
        return accounts._replace(undiscounted="undiscounted_cost") if is_discounted else accounts


class VariantDynamics(SingleItemDynamics):
    """The parameters and transitions of `Inventory`, with its options."""

    accounts = _VariantAccounts()

    capacity: float | None = parameter(None, "The limit to which orders are clipped; by default none.", gt=0, le=inf)
    min_order: float | None = parameter(None, "The quantity to which a smaller positive order is raised.", ge=0)
    yield_rate: float | None = parameter(
        None, "The probability that an arriving unit is usable; by default 1. Every unit is paid for.", gt=0, le=1
    )
    review_period: int = parameter(
        1, "The periods between orders, from the first period.", static=True, ge=1, le=_MAX_REVIEW_PERIOD
    )
    discount: float | None = parameter(
        None, "Gamma, the discount of each period after the first scored one; by default 1.", gt=0, le=1
    )
    lead_time_pmf: tuple[float, ...] | None = parameter(
        None, "The probabilities of a lead time of 0, 1, ... periods, in place of `lead_time`.", static=True, ge=0
    )
    order_crossing: bool = parameter(
        False,
        "With `lead_time_pmf`, whether each unit draws its own lead time. If not, each period draws one value, and "
        "every open order of that age or more arrives.",
    )

    warmup: ArrayLike | None = derived(persistent=True)

    @override
    def check(self) -> None:
        super().check()
        options = self.options
        validate_order_limits(options, self.orders == "whole")
        if options.lead_time_pmf is not None:
            validate_probabilities(options.lead_time_pmf, "lead_time_pmf")
            longest = self.lead_times.longest
            require(longest <= MAX_LEAD_TIME, "lead_time_pmf", f"must end by {MAX_LEAD_TIME} periods; got {longest}")
            message = f"must be omitted, or be the longest lead time of lead_time_pmf, {longest}; got {self.lead_time}"
            # A resolved spec lists the default, so an explicit default cannot be told from an omitted one.
            require(self.lead_time in (type(self).lead_time, longest), "lead_time", message)

    @override
    def prepare(self) -> Self:
        """Set `lead_time`, the length of the pipeline, to the longest possible one."""
        problem = super().prepare()
        if self.options.lead_time_pmf is None:
            return problem
        return replace_unvalidated(problem, lead_time=self.lead_times.longest)

    @override
    def replace(self, **changes: object) -> Self:
        """A new `lead_time_pmf` also resets the `lead_time` that belongs to the previous one."""
        if changes.get("lead_time_pmf") is not None and self.options.lead_time_pmf is not None:
            changes.setdefault("lead_time", type(self).lead_time)
        return super().replace(**changes)

    @property
    def options(self) -> InventoryOptions:
        """The options in effect. A subclass's own parameter of the same name, such as a storage `capacity`, is none."""
        cls: type = type(self)
        return create_options_reader(cls, VariantDynamics)(self)

    @property
    def lead_times(self) -> LeadTimes:
        """The distribution of lead times, which may be degenerate."""
        pmf = self.options.lead_time_pmf or (0.0,) * self.lead_time + (1.0,)
        return LeadTimes.from_pmf(pmf, self.options.order_crossing)

    @property
    def has_options(self) -> bool:
        """Whether an option is set, even to its neutral value."""
        options = self.options
        values = options.capacity, options.min_order, options.yield_rate, options.discount, options.lead_time_pmf
        return options.review_period > 1 or any(value is not None for value in values)

    def get_option(self, name: str) -> float:
        """Return the value of a numeric option, or its neutral value if it is not set."""
        value = getattr(self.options, name)
        return _NEUTRAL_VALUES[name] if value is None else value

    def list_active_options(self) -> list[str]:
        """Return the names of the options that are traced, or not at their neutral values."""
        values = {name: self.get_option(name) for name in _NEUTRAL_VALUES}
        names = [name for name, value in values.items() if is_traced(value) or value != _NEUTRAL_VALUES[name]]
        return [*names, "lead_time_pmf"] if self.lead_times.is_random else names

    @property
    def is_plain(self) -> bool:
        """Whether no option is active and demand is not periodic, as the specialized algorithms assume."""
        return not self.list_active_options() and self.demand.list_phases()[0] is self.demand

    def reject_options(self, policy_kind: str) -> None:
        """Raise a `ParameterError` that names `policy_kind` if an option is active."""
        settings = ", ".join(f"{name}={getattr(self.options, name)}" for name in self.list_active_options())
        require(not settings, "kind", f"{policy_kind} does not support {settings}; use rollout, neural or a rule")

    def has_large_training_program(self) -> bool:
        """Return whether supply is random, which doubles the memory that XLA needs to compile a gradient."""
        return self._supply.variate_count > 0

    @override
    def build_problem_info(self, periods: int, warmup: int) -> ProblemInfo:
        """An order must cover the lead time and the review period, and also the units that will be rejected."""
        info = super().build_problem_info(periods, warmup)
        if not self.has_options:
            return info
        yield_rate = self.get_option("yield_rate")
        window = self.lead_times.survival.sum() + self.options.review_period
        demand_variance = self.demand.compute_total_std(round(window)) ** 2 * window / round(window)
        yield_variance = window * info.demand_mean * (1 - yield_rate)
        variance = demand_variance + yield_variance + self.lead_times.compute_open_variance(info.demand_mean)
        lot_size = get_array_module(self).maximum(info.lot, self.get_option("min_order"))
        return replace_unvalidated(
            info, covered_periods=window / yield_rate, lead_deviation=variance**0.5, lot=lot_size
        )

    @override
    def start(self, key: Array) -> State | VariantState:  # type: ignore[override]
        state = super().start(key)
        if self.options.review_period == 1 and self.options.discount is None:
            return state
        return VariantState(*state, jnp.int32(0), jnp.ones(()))

    @override
    def draw(self, key: Array, periods: int) -> PyTree:
        demand_draws = super().draw(key, periods)
        if not self._supply.variate_count:
            return demand_draws
        shape = periods, self._supply.variate_count, 1 if self.orders == "whole" else 2
        return SupplyDraw(demand_draws, streams.sample_uniform(key, shape, SUPPLY_PART))

    @override
    def replace_demand_draw(self, draw: PyTree, normals: Array) -> PyTree:
        if not self._supply.variate_count:
            return super().replace_demand_draw(draw, normals)
        return draw._replace(demand=super().replace_demand_draw(draw.demand, normals))

    @override
    def step(self, state: PyTree, action: Array, draw: PyTree) -> tuple[PyTree, Metrics]:
        if not self.has_options:
            return super().step(state, action, draw)
        order = self._apply_order_limits(state, action)
        if self._supply.variate_count:
            next_state, quantities = self._step_with_random_supply(state, order, draw)
        else:
            next_state, quantities = super().step(state, order, draw)
        if self.options.discount is not None:
            next_state, quantities = apply_discount(next_state, quantities, self.options.discount, self.warmup)
        if isinstance(next_state, VariantState):
            next_state = next_state._replace(period=state.period + 1)
        return next_state, quantities

    @override
    def score(self, quantities: Metrics) -> Metrics:
        """With a discount, the costs are discounted, and the unit cost is also charged as interest on the position.

        `cost` is then `cash_cost`, plus the unit cost of the first position minus that of the discounted last one.
        """
        if "discounted_position" not in quantities:
            return self._score_with_yield(quantities)
        unit_interest = self.unit_cost * (1 - self.get_option("discount"))
        return score_with_discount(self._score_with_yield, quantities, unit_interest)

    @override
    def feedback(self, quantities: Metrics) -> Array:
        return self.score(quantities)["cash_cost" if self.options.discount is None else "undiscounted_cash_cost"]

    @override
    def describe(self, state: PyTree, action: Array) -> dict[str, Array]:
        return super().describe(state, self._apply_order_limits(state, action) if self.has_options else action)

    @override
    def scored_from(self, warmup: ArrayLike) -> Self:
        return self if self.options.discount is None else replace_unvalidated(self, warmup=warmup)

    @property
    @override
    def horizon(self) -> float:
        return compute_horizon(self.get_option("discount"))

    @property
    @override
    def cycle_lengths(self) -> tuple[tuple[str, int], ...]:
        if self.options.review_period == 1:
            return super().cycle_lengths
        return *super().cycle_lengths, ("review_phase", self.options.review_period)

    @property
    @override
    def layout(self) -> str:
        if not self.cycle_lengths:
            return super().layout
        return f"an item with a lead time of {self.lead_time}{self.format_cycles()}"

    @property
    @override
    def default_max_order(self) -> float:
        coverage = max(1, float(self.problem_info.protection_periods) / (self.lead_time + 1))
        return min(coverage * super().default_max_order, self.get_option("capacity"))

    @override
    def observation_space(self, max_order: float = inf) -> Box:
        space = super().observation_space(max(max_order, self.get_option("min_order")))
        if not self.lead_times.is_random:
            return space
        high = np.array(space.high)
        high[_PIPELINE_INDEX] *= self.lead_times.max_delivery_count
        return Box(space.low, high, space.shape)

    @override
    def list_observation_names(self) -> list[str]:
        names = super().list_observation_names()
        for index in range(1, self.lead_time if self.lead_times.is_random else 0):
            names[_PIPELINE_INDEX + index] = f"open at age {self.lead_time - index}"
        return names

    @override
    def _list_stock_bounds(self, max_order: float) -> list[tuple[float, float]]:
        ((low, high),) = super()._list_stock_bounds(max_order)
        return [(low, high + max_order * self.lead_time if self.lead_times.is_random else high)]

    @override
    def _get_cycle_position(self, state: PyTree, cycle_name: str) -> Array:
        if cycle_name == "review_phase":
            return state.period % self.options.review_period
        return super()._get_cycle_position(state, cycle_name)

    @override
    def _replace_cycle_position(self, state: PyTree, cycle_name: str, phase: Array) -> PyTree:
        if cycle_name == "review_phase":
            return state._replace(period=phase)
        return super()._replace_cycle_position(state, cycle_name, phase)

    @property
    def _supply(self) -> Supply:
        return Supply(self.lead_times, self.options.yield_rate)

    def _apply_order_limits(self, state: PyTree, action: Array) -> Array:
        """Return the order that `action` places."""
        order = self._normalize_order(action)
        if self.options.min_order is not None:
            is_ordering = self._count_setups(order, state.seen) > 0
            order = jnp.where(is_ordering, jnp.maximum(order, self.options.min_order), order)
        if self.options.capacity is not None:
            order = jnp.minimum(order, self.options.capacity)
        if self.options.review_period > 1:
            order = jnp.where(self._get_cycle_position(state, "review_phase") == 0, order, 0)
        return order

    def _step_with_random_supply(self, state: PyTree, order: Array, draw: SupplyDraw) -> tuple[PyTree, Metrics]:
        observation, last_order, rejections = self._supply.sample_delivery(state.seen, order, draw.supply)
        next_state, quantities = super().step(state._replace(seen=observation), last_order, draw.demand)
        return next_state, quantities | rejections | {"orders": self._count_setups(order, state.seen), "ordered": order}

    def _score_with_yield(self, quantities: Metrics) -> Metrics:
        return add_rejection_cost(super().score(quantities), quantities, self.unit_cost)
