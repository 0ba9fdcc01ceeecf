"""The items of a joint replenishment problem, and their demand."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np
from jax import Array
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Component, parameter, require, streams
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.conformance import sample_draws
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import MULTI_STORE_PART
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.network.multi_store_demand import GroupValues, MultiStoreDemand

MAX_ITEM_COUNT = 1000
_SHORT_TABLE_SIZE = 16


@serializable("joint_replenishment.item")
class Item(Component):
    """An item of a joint replenishment problem."""

    name: str = parameter("", "Required: its name in key paths and in observations.")
    demand: Demand = parameter(Poisson(), "Its demand model.")
    unit_cost: float = parameter(0.0, "The cost of each unit ordered.", ge=0)
    holding_cost: float = parameter(1.0, "The cost of a unit of its closing stock.", ge=0)
    shortage_cost: float = parameter(9.0, "The cost of a unit of its closing backlog.", ge=0)
    setup_cost: float = parameter(0.0, "The cost of including it in an order, besides the shared set-up cost.", ge=0)


@serializable("joint_replenishment.costs")
class ItemCostRates(NamedTuple):
    """Each item's cost of a unit ordered, of a unit held, of a unit short, and of its inclusion in an order."""

    unit: np.ndarray
    holding: np.ndarray
    shortage: np.ndarray
    setup: np.ndarray


@serializable("joint_replenishment.demand")
class MultiItemDemand(MultiStoreDemand):
    """The independent demands of all items. It samples each model directly, which is faster than through normals."""

    @override
    def replace_models(self, models: list[Demand | None]) -> Self:
        return super().replace_models([model and _shorten_cdf_table(model) for model in models])

    @override
    def draw(self, key: Array, periods: int) -> GroupValues:
        stream = streams.sample_bits(key, (2,), MULTI_STORE_PART + 1)

        def draw_item(model: Demand, index: Array) -> PyTree:
            return sample_draws(model, streams.key_for(stream, index, 0), periods)

        return self._draw_groups(draw_item, map(np.array, self.group_nodes))


def _shorten_cdf_table(model: Demand) -> Demand:
    """Drop the padding of a slow mover's table. Each entry costs a comparison for every item and period."""
    if not isinstance(model, DiscreteDemand) or not isinstance(model.thresholds, np.ndarray):
        return model
    thresholds = model.thresholds[:_SHORT_TABLE_SIZE]
    is_complete = thresholds[-1] == np.iinfo(np.uint32).max
    return replace_unvalidated(model, thresholds=thresholds) if is_complete else model


def validate_items(items: tuple[Item, ...]) -> None:
    """Raise a `ParameterError` unless `items` have unique names and non-negative demand, and are within the limit."""
    require(0 < len(items) <= MAX_ITEM_COUNT, "item", f"must list 1 to {MAX_ITEM_COUNT:,} tables; got {len(items):,}")
    name_counts = Counter(item.name for item in items)
    for item in items:
        require(bool(item.name), "item", "each needs a `name`")
        message = f"names must be unique, but {name_counts[item.name]} are called {item.name!r}"
        require(name_counts[item.name] == 1, "item", message)
        message = "can be negative, which only a network with backlog supports"
        require(not item.demand.has_returns, f"item {item.name!r}, demand", message)
