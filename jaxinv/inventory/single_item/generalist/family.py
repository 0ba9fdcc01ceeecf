"""The simulator that trains a single-item generalist: any mix of lead times, cycles and distributions in one batch."""

from collections.abc import Iterable, Sequence
from math import ceil
from operator import itemgetter
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, ParameterError, Problem, derived, streams
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import compute_ratio
from jaxinv.inventory.single_item.generalist.adapter import ItemAdapter, ItemObservation, observe_item
from jaxinv.inventory.single_item.generalist.encoder import ItemEncoder
from jaxinv.inventory.single_item.generalist.item import MAX_LEAD_TIME, PhaseDemand, SingleItem
from jaxinv.inventory.single_item.generalist.profile import ItemProfile, build_profile
from jaxinv.inventory.thinning import sample_binomial
from jaxinv.kernel.table_search import search_by_bisection
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.family.base import ProblemFamily

_TABLE_SIZE = 256  # of a phase's CDF
_EMPTY_START_SHARE = 0.2  # of the runs; the others start with a typical pipeline
_MIN_ORDER = 1e-6  # a share of `level_scale`, below which an order is a rounding error


class _ItemModel(NamedTuple):
    """The dynamics of an item in one phase. With a further first axis, it is all phases of all items."""

    next_row: Int[Array, ""]
    lowest_demand: Float[Array, ""]
    demand_step: Float[Array, ""]
    hazards: Float[Array, " age"]  # the probability of a lead time of 0, and then the `opening_hazards`
    has_crossing: Bool[Array, ""]
    has_integer_orders: Bool[Array, ""]
    shortage_cost: Float[Array, ""]
    setup_cost: Float[Array, ""]


class _ItemState(NamedTuple):
    row: Int[Array, ""]  # identifies the item and its phase
    period: Int[Array, ""]
    stock: Float[Array, ""]
    pipeline: Float[Array, " age"]


@serializable("inventory.item_family")
class ItemFamily(ProblemFamily):
    """Single items, with the pipeline padded to `MAX_LEAD_TIME` and each cost divided by the item's `cost_scale`.

    Training does not round orders. With integer demand the cost is then piecewise linear, with its minimum at an
    integer order, whereas a straight-through gradient would leave the output at the boundary between two integers.
    """

    accounts = Accounts(ratios=(("fill_rate", "demand"),))

    profiles: ItemProfile = derived(persistent=True)
    models: _ItemModel = derived(persistent=True)
    cdfs: Float[Array, " entry"] = derived(persistent=True)  # [row, value], flattened
    first_rows: Int[Array, " item"] = derived(persistent=True)  # and then the number of rows
    has_setup_costs: bool = derived(False, static=True, persistent=True)
    has_crossing: bool = derived(False, static=True, persistent=True)
    is_training: bool = derived(False, static=True, persistent=True)

    @classmethod
    def from_items(cls, items: Sequence[SingleItem]) -> Self:
        """Return the family whose runs each draw one of `items`."""
        first_rows = np.cumsum([0, *(len(item.phases) for item in items)])
        models, cdfs = zip(*map(_tabulate_item, items, first_rows.tolist()), strict=True)
        return cls(
            encoder=ItemEncoder(),
            profiles=ItemProfile(*_concatenate_columns(map(build_profile, items))),
            models=_ItemModel(*_concatenate_columns(models)),
            cdfs=jnp.asarray(np.concatenate(cdfs)),
            first_rows=jnp.asarray(first_rows, "int32"),
            has_setup_costs=any(item.setup_cost for item in items),
            has_crossing=any(item.lead_times.has_crossing for item in items),
        )

    @override
    def drop_instances(self) -> Self:
        return replace_unvalidated(self, profiles=None, models=None, cdfs=None, first_rows=None)

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural`."""
        return ItemAdapter

    @override
    def start(self, key: Array) -> _ItemState:
        index = streams.sample_bits(key, ()) % (len(self.first_rows) - 1)
        first_row, stop_row = lax.dynamic_slice_in_dim(self.first_rows, index.astype("int32"), 2)
        phase_share, start_share, stock_share = streams.sample_uniform(key, (3,), 1)
        row = first_row + (phase_share * (stop_row - first_row)).astype("int32")
        profile, model = jax.tree.map(itemgetter(row), (self.profiles, self.models))
        typical_stock = stock_share * jnp.maximum(profile.levels[-1, 1] - profile.typical_pipeline.sum(), 0)
        quantities = (start_share >= _EMPTY_START_SHARE) * jnp.append(typical_stock, profile.typical_pipeline)
        quantities = jnp.where(model.has_integer_orders, jnp.round(quantities), quantities)
        return _ItemState(row, jnp.int32(0), quantities[0], quantities[1:])

    @override
    def draw(self, key: Array, periods: int) -> Float[Array, "period variate"]:
        return streams.sample_uniform(key, (periods, 1 + (MAX_LEAD_TIME if self.has_crossing else 2)))

    @override
    def observe(self, state: _ItemState) -> ItemObservation:
        profile = jax.tree.map(itemgetter(state.row), self.profiles)
        return observe_item(profile, state.stock, state.pipeline)

    @override
    def step(self, state: _ItemState, action: Array, draw: Array) -> tuple[_ItemState, Metrics]:
        profile, model = jax.tree.map(itemgetter(state.row), (self.profiles, self.models))
        order = action if self.is_training else jnp.where(model.has_integer_orders, jnp.round(action), action)
        open_orders = jnp.append(order, state.pipeline)
        immediate_arrivals, opening_arrivals = self._sample_arrivals(model, open_orders, draw[1:])
        available = state.stock + immediate_arrivals.sum()
        table_start = state.row * _TABLE_SIZE
        demand_index = search_by_bisection(self.cdfs, draw[0], table_start, _TABLE_SIZE) - table_start
        demand = model.lowest_demand + model.demand_step * demand_index
        net_stock = available - demand
        held = jnp.maximum(net_stock, 0)

        stock_cost = held + model.shortage_cost * (held - net_stock)
        if self.is_training:  # the slope of the expected cost has less variance than that of the sampled one
            index = jnp.floor(lax.stop_gradient(available - model.lowest_demand) / model.demand_step)
            cdf = self.cdfs[table_start + index.clip(0, _TABLE_SIZE - 1).astype("int32")]
            slope = (1 + model.shortage_cost) * jnp.where(index >= 0, cdf, 0) - model.shortage_cost
            stock_cost = lax.stop_gradient(stock_cost) + slope * (available - lax.stop_gradient(available))
        is_controllable = state.period >= profile.shortest_lead_time
        cost = is_controllable * stock_cost + model.setup_cost * (order > _MIN_ORDER * profile.level_scale)

        stock = jnp.where(profile.has_lost_sales, held, net_stock) + opening_arrivals.sum()
        pipeline = (open_orders - immediate_arrivals - opening_arrivals)[:-1]
        next_state = _ItemState(model.next_row, state.period + 1, stock, pipeline)
        quantities = {"cost": cost, "demand": demand, "unserved": jnp.minimum(held - net_stock, demand)}
        return next_state, {name: value / profile.cost_scale for name, value in quantities.items()}

    @override
    def score(self, quantities: Metrics) -> Metrics:
        fill_rate = 1 - compute_ratio(quantities["unserved"], quantities["demand"])
        return {"cost": quantities["cost"], "demand": quantities["demand"], "fill_rate": fill_rate}

    def _sample_arrivals(self, model: _ItemModel, open_orders: Array, uniforms: Array) -> tuple[Array, Array]:
        """Return the quantities of `open_orders` that arrive now, and those that arrive before the next order."""
        immediate = jnp.where(uniforms[0] < model.hazards[0], open_orders, 0)
        opening = jnp.where(uniforms[1] < model.hazards[1:], open_orders - immediate, 0)
        if not self.has_crossing:
            return immediate, opening
        quantities = model.has_crossing * open_orders
        first_units = jnp.zeros_like(quantities).at[0].set(_thin_quantity(quantities[0], model.hazards[0], uniforms[0]))
        remainders = quantities - first_units
        units = jnp.append(jax.vmap(_thin_quantity)(remainders[:-1], model.hazards[1:-1], uniforms[1:]), remainders[-1])
        return jnp.where(model.has_crossing, first_units, immediate), jnp.where(model.has_crossing, units, opening)


def _thin_quantity(quantity: Array, probability: Array, uniform: Array) -> Array:
    """Return a binomial share of `quantity`, with the gradient of its mean."""
    value = lax.stop_gradient(quantity)
    unit_count = jnp.maximum(jnp.round(value), 1)
    return value * (sample_binomial(unit_count, probability, uniform) / unit_count) + probability * (quantity - value)


def build_item_family(instances: Sequence[Problem]) -> ItemFamily | None:
    """Return the family of the prepared `instances`, or None unless each has the structure of a `SingleItem`."""
    try:
        items = [SingleItem.from_problem(instance) for instance in instances]
    except ParameterError:
        return None
    return ItemFamily.from_items(items)


def _concatenate_columns(rows: Iterable[Iterable[ArrayLike]]) -> list[Array]:
    return [jnp.asarray(np.concatenate(column)) for column in zip(*rows, strict=True)]


def _tabulate_item(item: SingleItem, first_row: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the fields of `_ItemModel` by phase, and the phases' CDF tables."""
    phase_count = len(item.phases)
    steps = np.array([_choose_table_step(phase, item.has_integer_demand) for phase in item.phases], float)
    distributions = [phase.round_to_grid(step) for phase, step in zip(item.phases, steps, strict=True)]
    cdfs = np.ones((phase_count, _TABLE_SIZE), np.float32)
    for cdf, (_, pmf) in zip(cdfs, distributions, strict=True):
        cdf[: len(pmf)] = pmf.cumsum()
    hazards = np.ones(MAX_LEAD_TIME + 1)
    hazards[: item.lead_times.longest] = np.append(item.lead_times.pmf[0], item.lead_times.opening_hazards)[:-1]
    fields = {
        "next_row": first_row + np.roll(np.arange(phase_count, dtype=np.int32), -1),
        "lowest_demand": steps * [lowest for lowest, _ in distributions],
        "demand_step": steps,
        "hazards": np.tile(hazards, (phase_count, 1)),
        "has_crossing": np.full(phase_count, item.lead_times.has_crossing),
        "has_integer_orders": np.full(phase_count, item.has_integer_orders),
        "shortage_cost": np.full(phase_count, item.shortage_cost),
        "setup_cost": np.full(phase_count, item.setup_cost),
    }
    return [fields[name] for name in _ItemModel._fields], cdfs.ravel()


def _choose_table_step(phase: PhaseDemand, is_integer: bool) -> float:
    step = (phase.values[-1] - phase.values[0]) / (_TABLE_SIZE - 3)
    return max(1, ceil(step)) if is_integer else step or phase.values[0] or 1
