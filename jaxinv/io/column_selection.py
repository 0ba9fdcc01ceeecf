"""Infer the item and quantity columns of a table with one period in each row. Any ambiguity is an error."""

from typing import NoReturn

import pandas as pd

from jaxinv.io import roles
from jaxinv.io.messages import format_names, format_option
from jaxinv.io.roles import IDENTIFIER_WORDS, ITEM_WORDS, NON_DEMAND_WORDS, QUANTITY_WORDS, has_keyword
from jaxinv.io.row_filter import get_condition_columns
from jaxinv.io.row_types import is_type_heading
from jaxinv.io.table import InputTable

_LEDGER_HEADINGS = {"in", "out", "receipts", "issues", "balance"}
_MONEY_WORDS = roles.tokenize_heading("amount value discount profit margin tax vat umsatz betrag preis eur usd gbp")


def select_item_and_quantity_columns(
    table: InputTable,
    times: pd.Series | None,
    candidates: list[str],
    item_columns: list[str],
    quantity_columns: list[str],
) -> tuple[list[str], list[str]]:
    """Return the item columns and the quantity columns. With no item columns, each quantity column is an item.

    Args:
        table: The table.
        times: Each row's date or period number, or None if the table has no dates.
        candidates: The columns that have no role yet.
        item_columns: The columns of the option `item`; inferred if empty.
        quantity_columns: The columns of the option `quantity`; inferred if empty.

    Raises:
        InputError: If the choice is ambiguous, or there is no quantity column.
    """
    body = table.body
    layout = table.options.layout
    excluded_columns = [
        name for name in candidates if roles.is_non_demand_column(table, name) and not has_keyword(name, ITEM_WORDS)
    ]
    numeric_columns, text_columns = _split_by_type(
        table, times, _remove_columns(candidates, excluded_columns), len(quantity_columns)
    )
    has_repeated_times = times is not None and not times.is_unique
    counter_columns = [name for name in numeric_columns if roles.is_counter_column(table, name)]
    may_be_wide = not (item_columns or has_repeated_times or any(body[name].nunique() > 1 for name in text_columns))
    if counter_columns and not quantity_columns:
        row_numbers = _find_row_number_columns(table, counter_columns) if may_be_wide else counter_columns
        numeric_columns = _remove_columns(numeric_columns, row_numbers)
        excluded_columns += row_numbers

    if not item_columns and layout != "columns":
        item_columns = _select_item_column(table, times, text_columns)
        if len(numeric_columns) > 1 and item_columns and body[item_columns[0]].nunique() == 1:
            has_measures = any(
                roles.is_plain_quantity_heading(name) or name.casefold() in _LEDGER_HEADINGS for name in numeric_columns
            )
            item_columns = item_columns if has_measures else []  # otherwise it is a label for the whole sheet
        key_columns = []
        if has_repeated_times:
            eligible = {*numeric_columns, *(name for name in excluded_columns if has_keyword(name, IDENTIFIER_WORDS))}
            key_candidates = [
                name for name in candidates if name in eligible and not (item_columns and is_type_heading(name))
            ]
            key_columns = roles.find_key_columns(table, times, item_columns, key_candidates)
        if key_columns and (quantity_columns or set(numeric_columns) - set(key_columns)):
            if item_columns and body[item_columns[0]].nunique() > 1:
                _raise_ambiguous_item(table, [name for name in candidates if name in (*item_columns, *key_columns)])
            item_columns = key_columns
            numeric_columns = _remove_columns(numeric_columns, key_columns)

    if not item_columns:
        numeric_columns = _resolve_excluded_columns(
            table, times, numeric_columns, excluded_columns, bool(quantity_columns)
        )
    elif len(numeric_columns) > 1:
        numeric_columns = _drop_item_attributes(table, item_columns, numeric_columns)
    if not quantity_columns:
        if layout != "columns":
            numeric_columns = _prefer_plain_quantity(table, item_columns, numeric_columns)
        if layout != "columns" and (len(numeric_columns) == 1 or not item_columns):
            _validate_no_identifier(table, times, item_columns, numeric_columns)
    quantity_columns = quantity_columns or _select_quantity_columns(
        table,
        numeric_columns,
        excluded_columns,
        is_long=bool(item_columns) or layout in ("long", "lines"),
        may_be_wide=not (table.options.item or layout or has_repeated_times),
    )
    if item_columns and len(quantity_columns) > 1:
        table.raise_error(f"an item column requires exactly one quantity column; got {format_names(quantity_columns)}")
    return item_columns, quantity_columns


def _remove_columns(columns: list[str], removed_columns: list[str]) -> list[str]:
    removed = set(removed_columns)
    return [column for column in columns if column not in removed]


def _prefer_plain_quantity(table: InputTable, item_columns: list[str], numeric_columns: list[str]) -> list[str]:
    """Return the column with a heading such as "Quantity" if no other could be the demand, and otherwise all."""
    plain_columns = list(filter(roles.is_plain_quantity_heading, numeric_columns))
    if len(plain_columns) != 1:
        return numeric_columns
    filter_columns = get_condition_columns(table, table.options.where)
    other_columns = [
        name
        for name in _remove_columns(numeric_columns, [*plain_columns, *filter_columns])
        if not (has_keyword(name, _MONEY_WORDS) or is_type_heading(name))
    ]
    # Without an item column each other column may be an item, and a constant for each item may be its pack size.
    if other_columns and item_columns:
        items = table.build_item_names(item_columns)
        if items.is_unique or not roles.is_determined_by(table.body[plain_columns[0]], items):
            other_columns = [name for name in other_columns if has_keyword(name, roles.DEMAND_WORDS)]
    return numeric_columns if other_columns else plain_columns


def _find_row_number_columns(table: InputTable, counter_columns: list[str]) -> list[str]:
    """Return the counters that are row numbers, in a table where each may instead be an item with rising sales."""
    row_numbers = []
    for name in counter_columns:
        start = int(table.body[name].iloc[0])
        is_first = name == table.body.columns[0]
        if (is_first and start <= 1) or (roles.tokenize_heading(name) <= {"column"} and not name.isdecimal()):
            row_numbers.append(name)
        elif table.options.layout != "columns" and len(table.body) > 8 and (is_first or not 1 < start < 1000):
            advice = f"add {format_option('layout', 'columns')} if it is an item, "
            advice += f"or name the items with {format_option('quantity')}"
            table.raise_error(f"{name!r} increases by 1 in each row, so it may be a row number; {advice}")
    return row_numbers


def _validate_no_identifier(
    table: InputTable, times: pd.Series | None, item_columns: list[str], numeric_columns: list[str]
) -> None:
    for name in numeric_columns:
        if roles.is_identifier_column(table, name, times, item_columns):
            table.raise_error(
                f"{name!r} may be an identifier and not a quantity; if each row is one unit, add "
                f"{format_option('quantity', '1')}; otherwise name the quantity with {format_option('quantity')}; "
                f"the numeric columns are {format_names(numeric_columns)}"
            )


def _split_by_type(
    table: InputTable, times: pd.Series | None, columns: list[str], named_quantity_count: int
) -> tuple[list[str], list[str]]:
    """Return the numeric columns and the text columns. Those derived from the date are dropped if others remain."""
    numeric_columns = [
        name
        for name in columns
        if roles.is_numeric_column(table, name) and not roles.is_item_code_column(name, columns)
    ]
    text_columns = _remove_columns(columns, numeric_columns)
    if times is None:
        return numeric_columns, text_columns
    derived_columns = roles.find_date_derived_columns(table, times, numeric_columns)
    if len(derived_columns) < len(numeric_columns) + named_quantity_count:
        numeric_columns = _remove_columns(numeric_columns, derived_columns)
    if len(text_columns) > 1:
        derived_columns = roles.find_date_derived_columns(table, times, text_columns)
        text_columns = _remove_columns(text_columns, derived_columns) or text_columns
    return numeric_columns, text_columns


def _drop_item_attributes(table: InputTable, item_columns: list[str], numeric_columns: list[str]) -> list[str]:
    """Drop the columns that are constant for each item, if there are enough rows to detect that and others remain."""
    item_names = table.build_item_names(item_columns)
    if not len(table.body) >= 3 * item_names.nunique() > 3:
        return numeric_columns
    varying_columns = [
        name
        for name in numeric_columns
        if has_keyword(name, QUANTITY_WORDS) or not roles.is_determined_by(table.body[name], item_names)
    ]
    return varying_columns or numeric_columns


def _resolve_excluded_columns(
    table: InputTable,
    times: pd.Series | None,
    numeric_columns: list[str],
    excluded_columns: list[str],
    is_quantity_named: bool,
) -> list[str]:
    """Return the numeric columns of a table with no item column.

    A column that was excluded by its heading may be an item code, or an item with a name such as "Air Max".
    """
    body = table.body
    is_wide = table.options.layout == "columns"
    wide_option = format_option("layout", "columns")
    code_columns = [
        name
        for name in excluded_columns
        if has_keyword(name, IDENTIFIER_WORDS) and 1 < body[name].nunique() < len(body)
    ]
    may_be_long = not is_wide and (times is None or not times.is_unique)
    if code_columns and may_be_long and (is_quantity_named or len(numeric_columns) == 1):
        advice = f"add {format_option('item')}, or {wide_option} if it is not"
        table.raise_error(f"{format_names(code_columns)} may be the item; {advice}")
    ambiguous_columns = [
        name
        for name in excluded_columns
        if roles.tokenize_heading(name) - NON_DEMAND_WORDS
        and has_keyword(name, NON_DEMAND_WORDS)
        and roles.is_numeric_column(table, name)
    ]
    if ambiguous_columns and times is not None:
        derived_columns = roles.find_date_derived_columns(table, times, ambiguous_columns)
        ambiguous_columns = _remove_columns(ambiguous_columns, derived_columns)
    has_single_quantity = len(numeric_columns) == 1 and has_keyword(numeric_columns[0], QUANTITY_WORDS)
    if ambiguous_columns and not (is_wide or is_quantity_named or has_single_quantity):
        advice = f"add {wide_option} if they are items, or name the items with {format_option('quantity')}"
        table.raise_error(f"{format_names(ambiguous_columns)} may or may not be demand; {advice}")
    selected_columns = {*numeric_columns, *(ambiguous_columns if is_wide else ())}
    return [column for column in body if column in selected_columns]


def _select_item_column(table: InputTable, times: pd.Series | None, text_columns: list[str]) -> list[str]:
    candidates = [column for column in text_columns if roles.is_populated_column(table, column)]
    varying_columns = [column for column in candidates if table.body[column].nunique() > 1]
    if len(varying_columns) > 1:
        return [_select_plain_item_column(table, times, varying_columns)]
    plain_columns = list(filter(roles.is_plain_item_heading, candidates))
    if varying_columns and plain_columns and varying_columns[0] not in plain_columns:
        is_key = times is None or _is_panel(table, times, plain_columns[0], varying_columns)
        if is_type_heading(varying_columns[0]) or not is_key:  # the file has order lines of one item
            return plain_columns[:1]
    return varying_columns or [name for name in candidates if has_keyword(name, ITEM_WORDS) or len(candidates) == 1][:1]


def _select_plain_item_column(table: InputTable, times: pd.Series | None, candidates: list[str]) -> str:
    """Return the candidate with a heading such as "Item", unless another one, such as a store, completes the key."""
    body = table.body
    plain_columns = sorted(filter(roles.is_plain_item_heading, candidates), key=lambda name: name.casefold() != "item")
    if not plain_columns:
        _raise_ambiguous_item(table, candidates)
    item_column = plain_columns[0]
    splitting_columns = [
        name for name in candidates if name != item_column and not roles.is_determined_by(body[name], body[item_column])
    ]
    key_candidates = [name for name in splitting_columns if not is_type_heading(name)]
    is_composite = bool(key_candidates) and (times is None or _is_panel(table, times, item_column, key_candidates))
    if is_composite or any(has_keyword(name, roles.PLAIN_ITEM_WORDS) for name in splitting_columns):
        _raise_ambiguous_item(table, candidates)
    if splitting_columns:
        table.notes.append(
            f"summed over {format_names(splitting_columns)}, unless {format_option('item')} names them too"
        )
    return item_column


def _is_panel(table: InputTable, times: pd.Series, item_column: str, candidates: list[str]) -> bool:
    """Return whether an item usually has several rows for a date, one for each value of some of the candidates."""
    has_several_rows = table.body.groupby([item_column, times]).ngroups <= 0.75 * len(table.body)
    return has_several_rows and bool(roles.find_key_columns(table, times, [item_column], candidates))


def _raise_ambiguous_item(table: InputTable, candidates: list[str]) -> NoReturn:
    advice = f"choose with {format_option('item')}, repeated if the key has several columns"
    table.raise_error(f"the item could be any of {format_names(candidates)}; {advice}")


def _select_quantity_columns(
    table: InputTable, numeric_columns: list[str], excluded_columns: list[str], is_long: bool, may_be_wide: bool
) -> list[str]:
    if not numeric_columns:
        if excluded_columns:
            detail = f"; {format_names(excluded_columns)} was classified as not demand"
        else:
            detail = f" among {format_names(list(table.body))}"
        advice = f"Name one with {format_option('quantity')}, "
        advice += f"or add {format_option('quantity', '1')} if each row is one unit"
        table.raise_error(f"no quantity column was found{detail}. {advice}")
    has_mixed_headings = len({has_keyword(column, QUANTITY_WORDS) for column in numeric_columns}) > 1
    if len(numeric_columns) > 1 and (is_long or (has_mixed_headings and table.options.layout != "columns")):
        advice = f"choose with {format_option('quantity')}"
        if not is_long:
            advice += f" (and with {format_option('item')}, if one is the item)"
        if may_be_wide or not is_long:
            advice += f", or add {format_option('layout', 'columns')} if each is an item"
        table.raise_error(f"the quantity could be any of {format_names(numeric_columns)}; {advice}")
    return numeric_columns
