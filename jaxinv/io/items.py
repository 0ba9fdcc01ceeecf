"""Read the item table: each item's stock, outstanding orders and parameters."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxinv.errors import MIN_ABBREVIATION_SHARE, InputError, find_intended_name, format_suggestions
from jaxinv.io import numbers, open_orders
from jaxinv.io.calendar import Calendar, assign_period_numbers
from jaxinv.io.file_formats import read_table
from jaxinv.io.history import INHERITED_OPTIONS
from jaxinv.io.item_status import STATUS_HEADING, parse_status_column
from jaxinv.io.lead_times import LEAD_TIME_HEADING, parse_lead_time_column
from jaxinv.io.messages import format_names, pluralize_noun
from jaxinv.io.options import parse_read_options
from jaxinv.io.roles import normalize_heading
from jaxinv.io.table import InputTable, Source


class _ValueConstraint(NamedTuple):
    description: str
    is_satisfied: Callable[[pd.Series], pd.Series]


class _ItemColumn(NamedTuple):
    heading_pattern: str  # matches the heading in lower case, without spaces and punctuation
    constraint: _ValueConstraint


_FINITE = _ValueConstraint("a number", np.isfinite)
_POSITIVE = _ValueConstraint("greater than 0", lambda values: values > 0)
_NON_NEGATIVE = _ValueConstraint("at least 0", lambda values: values >= 0)
_NON_NEGATIVE_INTEGER = _ValueConstraint("a non-negative integer", lambda values: (values >= 0) & (values % 1 == 0))
_FRACTION = _ValueConstraint("above 0 and below 1, or below 100%", lambda values: (values > 0) & (values < 1))
_COLUMNS_BY_ROLE = {
    "on_hand": _ItemColumn(
        r"(qty|quantity|stock|units)?onhand(qty)?|(end|ending|closing|current)?(stock|inventory)", _FINITE
    ),
    "lead_time": _ItemColumn(LEAD_TIME_HEADING, _NON_NEGATIVE_INTEGER),
    "holding_cost": _ItemColumn("holdingcost", _POSITIVE),
    "shortage_cost": _ItemColumn("(shortage|stockout)cost", _POSITIVE),
    "setup_cost": _ItemColumn("(setup|order|ordering)cost", _NON_NEGATIVE),
    "unit_cost": _ItemColumn("unitcost", _NON_NEGATIVE),
    "pack_size": _ItemColumn("pack(size)?|casepack|ordermultiple", _POSITIVE),
    "min_order": _ItemColumn("min(imum)?order(qty|quantity)?|moq", _NON_NEGATIVE),
    "fill_rate": _ItemColumn("(target)?fillrate", _FRACTION),
    "reorder_point": _ItemColumn("reorderpoint|rop", _FINITE),
    "order_up_to": _ItemColumn("orderupto(level)?", _FINITE),
}
_HEADING_PATTERNS = {role: entry.heading_pattern for role, entry in _COLUMNS_BY_ROLE.items()} | {
    "status": STATUS_HEADING
}
ITEM_COLUMNS = list(_HEADING_PATTERNS)
ITEM_READ_OPTIONS = (*INHERITED_OPTIONS, "items_sheet", "items_header_rows", "items_where")
_OPTION_ADVICE = re.compile(r"--(decimal|date-order|encoding|sheet|header-rows) (.*?)\(in Python or a spec: (\w+)\)")
_ADVICE_BY_HEADING_PATTERN = {
    "^(backorder|backlog)": "subtract it from 'on_hand' and remove it if it is owed to customers",
    "^servicelevel": "call it 'fill_rate' if that is intended",
    "leadtime|^(lead|lt)$|deliverytime|lieferzeit|^délai": (
        "call it 'lead_time' if it counts the history's periods, or add its unit as in 'lead_time_days'"
    ),
    "discontinued|obsolete|^(is)?(in)?active$": (
        "call it 'status' and write 'active' or 'discontinued' in its cells if that is intended"
    ),
}
_MAX_KEY_COLUMNS = 4


def read_items(
    source: Source, history: pd.DataFrame, needs_stock: bool, options: Mapping[str, object] = MappingProxyType({})
) -> tuple[pd.DataFrame, str]:
    """Read and validate an item table.

    Args:
        source: A path or a DataFrame.
        history: A validated history. The table's item names are matched to its own case-insensitively. Where the
            table is ambiguous, the options that the history was read with apply.
        needs_stock: Whether every item must have a value for `on_hand`.
        options: Any of `ITEM_READ_OPTIONS`.

    Returns:
        The table, indexed by item and with standard column names, and a description of what was read. `lead_time` and
        `due_N` are in the history's periods. If there are due dates, `overdue` is the part of `due_1` that is late.

    Raises:
        InputError: If an option, a heading or a value is invalid, or no item is in the history.
    """
    for name in options.keys() - set(ITEM_READ_OPTIONS):
        raise InputError(f"unknown option {name!r}; {format_suggestions(name, ITEM_READ_OPTIONS)}")
    read_options = parse_read_options({name.removeprefix("items_"): value for name, value in options.items()})
    if read_options.has_positional_periods:
        raise InputError(f"date_order must be 'dmy', 'mdy' or 'ymd' for the items; got {read_options.date_order!r}")
    defaults = parse_read_options(history.attrs.get("read_options", {}))
    history_items = pd.Index(history["item"].unique())
    known_names = set(map(str, history_items))
    try:
        table = read_table(
            source, read_options, lambda cell: cell in known_names or cell.replace("-", "").isalnum(), defaults
        )
        if isinstance(source, pd.DataFrame):
            table.name = "the items"
        return _parse_items(table, history, history_items, needs_stock)
    except InputError as error:
        raise InputError(_OPTION_ADVICE.sub(_format_item_option, str(error))) from None


def _format_item_option(advice: re.Match[str]) -> str:
    """Replace a reading option in an error message by the item table's own, which leaves the history unchanged."""
    flag, value, name = advice.groups()
    if name in INHERITED_OPTIONS:
        return f"--items-{flag} {value}(in Python: {name}), or --{flag} if the sales file is the same"
    return f"--items-{flag} {value}(in Python: items_{name})"


def _parse_items(
    table: InputTable, history: pd.DataFrame, history_items: pd.Index, needs_stock: bool
) -> tuple[pd.DataFrame, str]:
    period_indices, periods = pd.factorize(history["period"])
    period_numbers, calendar = assign_period_numbers(pd.Series(periods))
    last_period = int(period_numbers[period_indices[history["quantity"].notna()]].max())
    orders = open_orders.find_dated_orders(table, [name for name in table.body if not _match_role(name)], calendar)
    order_columns = [name for pair in orders.items() for name in pair]
    columns_by_role, other_columns = _assign_roles(
        table, [name for name in table.body if name not in order_columns], calendar
    )
    open_orders.validate_date_headings(table, other_columns, calendar, last_period)
    if needs_stock and "on_hand" not in columns_by_role:
        table.raise_error(f"has no column 'on_hand' for the stock; its columns are {format_names(list(table.body))}")
    key_columns, item_names = _match_item_names(table, other_columns, history_items)

    # Columns are parsed one at a time, and the mark that another column requires overrides the history's.
    value_columns = [*columns_by_role.values(), *orders]
    decimal = numbers.infer_decimal_mark(table.body[value_columns]) or table.defaults.decimal
    table.defaults = dataclasses.replace(table.defaults, decimal=decimal)  # type: ignore[arg-type]
    values = {role: _parse_column(table, role, column, calendar) for role, column in columns_by_role.items()}
    items = pd.DataFrame(values, table.body.index)
    if orders:
        quantities = {orders[column]: _parse_column(table, "due", column, calendar) for column in orders}
        schedule = open_orders.schedule_orders(table, quantities, calendar, last_period)
        items[schedule.columns] = schedule + items.reindex(columns=schedule.columns).fillna(0)
        table.notes.append(f"open orders from {format_names(order_columns)}")
    if needs_stock:
        message = f"{columns_by_role['on_hand']!r} is blank; write 0 if there is no stock"
        table.reject_rows(items["on_hand"].isna(), message)
    levels = items.reindex(columns=["reorder_point", "order_up_to"])
    table.reject_rows(
        levels["reorder_point"].notna() & ~(levels["order_up_to"] >= levels["reorder_point"]),
        "reorder_point requires an order_up_to that is greater than or equal to it",
    )

    notes = [f"items from {format_names(key_columns)}", *table.notes]
    new_items = [str(name) for name in item_names[~item_names.isin(history_items)]]
    if new_items:
        notes.append(f"{len(new_items):,} not in the history: {format_names(new_items)}")
    unused_columns = [column for column in other_columns if column not in key_columns]
    if "status" not in columns_by_role:
        _reject_unused_statuses(table, unused_columns)
    if unused_columns:
        notes.append(f"not used: {format_names(unused_columns)}")
    description = f"Read {table.name}: {len(items):,} {pluralize_noun('item', len(items))} ({'; '.join(notes)})."
    return items.set_axis(item_names), description


def _reject_unused_statuses(table: InputTable, unused_columns: list[str]) -> None:
    advice = "call it 'status', or add a blank column 'status' if the items are to be ordered regardless"
    for column in unused_columns:
        is_discontinued = table.body[column].astype(str).str.casefold().isin(["discontinued", "obsolete"])
        table.reject_rows(is_discontinued, f"the column {column!r} marks an item as discontinued; {advice}")


def _assign_roles(table: InputTable, columns: list[str], calendar: Calendar) -> tuple[dict[str, str], list[str]]:
    """Return the column of each role, and the columns without a role.

    A heading that nearly matches a role is rejected, because ignoring it would silently change an order.
    """
    columns_by_role: dict[str, str] = {}
    other_columns = []
    for column in columns:
        due_period = open_orders.match_due_period(table, column, calendar)
        role = f"due_{due_period}" if due_period else _match_role(column)
        if role in columns_by_role:
            table.raise_error(f"the columns {format_names([columns_by_role[role], column])} both specify {role}")
        if role:
            columns_by_role[role] = column
        elif advice := _find_heading_advice(column):
            table.raise_error(f"the column {column!r} is unknown; {advice}, or else give it an unrelated name")
        else:
            other_columns.append(column)
    table.validate_unique_headings(list(columns_by_role.values()))
    return columns_by_role, other_columns


def _match_role(column: str) -> str | None:
    normalized = normalize_heading(column)
    return next((role for role, pattern in _HEADING_PATTERNS.items() if re.fullmatch(pattern, normalized)), None)


def _find_heading_advice(column: str) -> str | None:
    """Return how to rename a heading that paraphrases, qualifies (as `unit_cost_usd` does) or misspells a role."""
    normalized = normalize_heading(column)
    for pattern, advice in _ADVICE_BY_HEADING_PATTERN.items():
        if re.search(pattern, normalized):
            return advice
    for role in _COLUMNS_BY_ROLE:
        letters = role.replace("_", "")
        if letters in normalized and len(letters) >= MIN_ABBREVIATION_SHARE * len(normalized):
            return f"call it {role!r} if that is intended"
    due_period = re.sub(r"\D", "", normalized) or "1"
    intended_role = find_intended_name(column, [*ITEM_COLUMNS, f"due_{due_period}"])
    return intended_role and f"call it {intended_role!r} if that is intended"


def _match_item_names(table: InputTable, candidates: list[str], history_items: pd.Index) -> tuple[list[str], pd.Index]:
    """Return the key columns and each row's item name.

    The key is the column `item`, or else the column or leading columns that match the most names in the history.
    """
    names_by_text = {str(name).casefold(): name for name in history_items} | {str(name): name for name in history_items}

    def join_key(key: list[str]) -> pd.Series:
        first, *others = (table.body[column].astype(str) for column in key)
        return first.str.cat(others, " / ") if others else first

    def count_matches(key: list[str]) -> int:
        return int(join_key(key).str.casefold().isin(names_by_text).sum())

    keys = [[column] for column in candidates]
    keys += [candidates[:length] for length in range(2, min(len(candidates), _MAX_KEY_COLUMNS) + 1)]
    keys.sort(key=lambda key: key[0].casefold() != "item" or len(key) > 1)
    if not keys:
        table.raise_error(f"has no column 'item'; its columns are {format_names(list(table.body))}")
    best_key = keys[0] if keys[0][0].casefold() == "item" and count_matches(keys[0]) else max(keys, key=count_matches)
    texts = join_key(best_key)
    if not count_matches(best_key):
        table.raise_error(
            f"none of its items, such as {texts.iloc[0]!r}, is in the history, whose first is {history_items[0]!r}"
        )
    names = pd.Index([names_by_text.get(text, names_by_text.get(text.casefold(), text)) for text in texts], name="item")
    table.reject_rows(pd.Series(names == "", table.body.index), "the item name is blank")
    table.reject_rows(pd.Series(names.duplicated(), table.body.index), "the item has a duplicate row")
    return best_key, names


def _parse_column(table: InputTable, role: str, column: str, calendar: Calendar) -> pd.Series:
    if role == "status":
        return parse_status_column(table, column)
    cells = table.body[column]
    if role == "lead_time":
        values = parse_lead_time_column(table, column, calendar)
    else:
        is_percentage = cells.astype(str).str.endswith("%") & (role == "fill_rate")
        table.body[column] = cells.mask(is_percentage, cells.astype(str).str.rstrip("% "))
        values = table.parse_numbers([column])[column] / np.where(is_percentage, 100, 1)
    constraint = _COLUMNS_BY_ROLE[role].constraint if role in _COLUMNS_BY_ROLE else _NON_NEGATIVE
    is_invalid = values.notna() & ~constraint.is_satisfied(values)
    if is_invalid.any():
        row = is_invalid.idxmax()
        table.raise_error(f"{cells[row]!r} in column {column!r} must be {constraint.description}", row)
    return values
