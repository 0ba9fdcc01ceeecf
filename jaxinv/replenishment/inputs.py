"""Validate the arguments of `fit`, `backtest` and `orders`, and merge the item table with the options."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from jaxinv.core.component import replace_unvalidated
from jaxinv.errors import InputError, format_suggestions
from jaxinv.inventory import Inventory
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.base import MAX_LEAD_TIME
from jaxinv.io.items import ITEM_COLUMNS, ITEM_READ_OPTIONS
from jaxinv.io.lead_times import parse_lead_time
from jaxinv.replenishment.panel import validate_history
from jaxinv.spec.grid import build_component

COST_PARAMETERS = ("setup_cost", "unit_cost", "holding_cost", "shortage_cost")
PROBLEM_PARAMETERS = ("lead_time", "unmet", *COST_PARAMETERS)


def build_inventory_problem(options: Mapping[str, object], history: pd.DataFrame) -> Inventory:
    """Build an inventory problem from the user's options. `history` converts a `lead_time` such as "14 days".

    Raises:
        InputError: If an option is not in `PROBLEM_PARAMETERS`, or its value is invalid.
    """
    for name in options.keys() - set(PROBLEM_PARAMETERS):
        raise InputError(f"unknown option {name!r}; {format_suggestions(name, PROBLEM_PARAMETERS)}")
    parameters = dict(options)
    if isinstance(parameters.get("lead_time"), str):
        parameters["lead_time"] = parse_lead_time(parameters["lead_time"], validate_history(history, []))
    problem = build_component(Inventory, parameters, "the options")
    if not (problem.holding_cost > 0 and problem.shortage_cost > 0):
        raise InputError(
            "the options: holding_cost and shortage_cost must be greater than 0; "
            f"got holding_cost={problem.holding_cost}, shortage_cost={problem.shortage_cost}"
        )
    return problem


def parse_options(options: Mapping[str, object], history: pd.DataFrame) -> tuple[Inventory, dict[str, object]]:
    """Return the problem that `options` define, and those of them that say how to read the item table."""
    read_options = {name: value for name, value in options.items() if name in ITEM_READ_OPTIONS}
    parameters = {name: value for name, value in options.items() if name not in read_options}
    return build_inventory_problem(parameters, history), read_options


def validate_seed(seed: object) -> None:
    """Raise an `InputError` unless `seed` is an unsigned 32-bit integer."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a non-negative integer below 2^32; got seed={seed!r}")


def get_item_names(history: pd.DataFrame) -> pd.Index:
    """Validate `history`, and return its item names in order of first appearance."""
    return pd.Index(validate_history(history, [])["item"].unique())


@dataclass(frozen=True)
class ItemSettings:
    """Each item's costs and constraints: those of the item table, with the options as defaults.

    Attributes:
        problem: The problem that the options define.
        table: A row for each item, with at least the columns `ITEM_COLUMNS`.
    """

    problem: Inventory
    table: pd.DataFrame

    @classmethod
    def from_item_table(cls, problem: Inventory, items: pd.DataFrame) -> Self:
        """Merge `items`, which is indexed by item name, with the defaults of `problem`.

        Raises:
            InputError: If an item's values are out of range or inconsistent with `problem.unmet`.
        """
        defaults = {name: getattr(problem, name) for name in (*COST_PARAMETERS, "lead_time")} | {"min_order": 0}
        table = items.reindex(columns=[*ITEM_COLUMNS, *items.columns.difference(ITEM_COLUMNS, sort=False)])
        table = table.fillna(defaults)
        if problem.unmet == "lost":  # an item with a target needs no shortage cost, but a lost sale is never a gain
            min_costs = table["unit_cost"].where(table["fill_rate"].notna())
            table["shortage_cost"] = np.fmax(table["shortage_cost"], min_costs)
        settings = cls(problem, table)
        settings._validate_items()
        return settings

    @property
    def has_fill_rate_target(self) -> np.ndarray:
        """Whether each item has a target fill rate."""
        return self.table["fill_rate"].notna().to_numpy()

    @property
    def horizon(self) -> int:
        """The longest lead time plus 1."""
        return int(self.table["lead_time"].max()) + 1

    def broadcast_blend(self, blend: float) -> np.ndarray:
        """Return `blend` for each item, or 0 for one with a target fill rate, because the network minimizes cost."""
        return np.where(self.has_fill_rate_target, 0.0, blend)

    def select_items(self, item_indices: np.ndarray) -> Self:
        """Return the settings of a subset of the items."""
        return replace(self, table=self.table.iloc[item_indices])

    def imply_shortage_costs(self) -> Self:
        """Return a copy in which each target fill rate is the critical ratio. Policies use it, and reports must not."""
        table = self.table
        penalties = table["holding_cost"] * table["fill_rate"] / (1 - table["fill_rate"])
        implied_costs = penalties + table["unit_cost"] * (self.problem.unmet == "lost")
        return replace(self, table=table.assign(shortage_cost=implied_costs.fillna(table["shortage_cost"])))

    def build_batched_problem(self) -> Inventory:
        """Return one problem whose costs are arrays over the items."""
        return replace_unvalidated(self.problem, **{name: self.table[name].to_numpy(float) for name in COST_PARAMETERS})

    def build_item_parameters(self, quantity_resolutions: np.ndarray) -> ItemParameters:
        """Return the settings in the form that policies take. A smaller pack size overrides an item's resolution."""
        pack_sizes = self.table["pack_size"].to_numpy(float)
        return ItemParameters.from_problem(
            self.imply_shortage_costs().build_batched_problem(),
            self.table["lead_time"].to_numpy(int),
            np.fmin(quantity_resolutions, pack_sizes),
            np.where(pack_sizes > 0, pack_sizes, quantity_resolutions),
            self.table["min_order"].to_numpy(float),
        )

    def _validate_items(self) -> None:
        table = self.table

        def reject_items(is_invalid: pd.Series, message: str, *columns: str) -> None:
            if is_invalid.any():
                row = table.iloc[is_invalid.argmax()]
                values = ", ".join(f"{column}={row[column]:g}" for column in columns)
                raise InputError(f"the items, {is_invalid.idxmax()!r}: {message}; got {values}")

        reject_items(
            table["lead_time"] > MAX_LEAD_TIME, f"lead_time is above the limit of {MAX_LEAD_TIME}", "lead_time"
        )
        if self.problem.unmet == "lost":
            reject_items(table["on_hand"] < 0, 'on_hand is negative, but unmet="lost" has no backlog', "on_hand")
            reject_items(
                (table["shortage_cost"] <= table["unit_cost"]) & ~self.has_fill_rate_target,
                'shortage_cost must exceed unit_cost when unmet="lost", because it includes the lost revenue',
                "shortage_cost",
                "unit_cost",
            )
