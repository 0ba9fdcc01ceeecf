"""Read a log of requested, needed and allocated amounts, and express it as the requester's biases."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxinv.io import roles
from jaxinv.io.messages import format_option
from jaxinv.io.options import ColumnNames
from jaxinv.io.table import InputTable

MIN_REQUESTS = 10
HEADING_PATTERNS = {
    "requested": "request|ask",
    "needed": "need|actual|used|spent|demand",
    "allocated": "alloc|grant|approv",
}
_MIN_LOG_LIKELIHOOD_RATIO = 1.0


class BiasLog(NamedTuple):
    """A log's amounts relative to each request, divided by `request_scales`.

    Attributes:
        biases: The requested minus the needed amounts.
        adjustments: The allocated minus the requested amounts, or None if the log has no allocations.
        request_scales: The requests if `is_proportional`, and otherwise ones.
        is_proportional: Whether the biases and adjustments are fractions of the request.
    """

    biases: np.ndarray
    adjustments: np.ndarray | None
    request_scales: np.ndarray
    is_proportional: bool

    @classmethod
    def from_amounts(cls, amounts: pd.DataFrame, is_proportional: bool) -> Self:
        """Build the log from the table that `read_amounts` returns."""
        requested = amounts["requested"].to_numpy()
        scales = np.where(is_proportional & (requested > 0), requested, 1)
        adjustments = (amounts["allocated"].to_numpy() - requested) / scales if "allocated" in amounts else None
        return cls((requested - amounts["needed"].to_numpy()) / scales, adjustments, scales, is_proportional)


def has_proportional_bias(amounts: pd.DataFrame) -> bool:
    """Return whether a normal model of bias / need is clearly more likely than a normal model of the bias.

    The test uses the need, because the request includes the bias and is correlated with it under either model.
    """
    columns = amounts[["requested", "needed"]]
    requested, needed = columns[(columns > 0).all(axis=1)].to_numpy().T
    if len(needed) < len(amounts) / 2 or len(needed) < 3:
        return False
    biases = requested - needed
    tolerance = 1e-9 * needed.mean()
    proportional_std = (biases / needed).std() * np.exp(np.log(needed).mean())
    log_likelihood_ratio = len(needed) * np.log((biases.std() + tolerance) / (proportional_std + tolerance))
    return bool(log_likelihood_ratio > _MIN_LOG_LIKELIHOOD_RATIO)


def read_amounts(table: InputTable, names_by_role: Mapping[str, ColumnNames]) -> tuple[pd.DataFrame, str]:
    """Extract the complete requests of a log, sorted by date if it has dates.

    Args:
        table: The log.
        names_by_role: The user's column name, or None, for each key of `HEADING_PATTERNS`.

    Returns:
        A table with the columns requested, needed and optionally allocated; and a description of what was read.

    Raises:
        InputError: If a column is ambiguous or missing, or there are fewer than `MIN_REQUESTS` complete rows.
    """
    date_columns = table.resolve_columns(table.options.date) or roles.find_date_columns(table, list(table.body))
    candidates = [
        column for column in table.body if column not in date_columns and not roles.is_non_demand_column(table, column)
    ]
    columns_by_role: dict[str, str] = {}
    for role, pattern in HEADING_PATTERNS.items():
        matches = table.resolve_columns(names_by_role[role]) or [
            column for column in candidates if re.search(pattern, column, re.IGNORECASE)
        ]
        if len(matches) > 1 or (not matches and role != "allocated"):
            column_list = ", ".join(map(repr, matches or table.body))
            table.raise_error(f"the {role} amount could be any of {column_list}; choose with {format_option(role)}")
        if matches:
            columns_by_role[role] = matches[0]
    amounts = table.parse_numbers(list(columns_by_role.values())).set_axis(list(columns_by_role), axis=1)
    if date_columns:
        amounts = amounts.loc[roles.parse_date_columns(table, date_columns).sort_values(kind="stable").index]
    elif table.options.date_order == "reverse":
        amounts = amounts.iloc[::-1]
    complete_rows = amounts.dropna()
    if len(complete_rows) < MIN_REQUESTS:
        table.raise_error(f"has {len(complete_rows)} complete requests, and the minimum is {MIN_REQUESTS}")
    details = ", ".join(f"{role} from {column!r}" for role, column in columns_by_role.items())
    if len(complete_rows) < len(amounts):
        details += f"; {len(amounts) - len(complete_rows):,} rows with blanks excluded"
    return complete_rows, f"Read {table.name}: {len(complete_rows):,} requests ({details})."
