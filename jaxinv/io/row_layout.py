"""Detect and read the layout with a row for each item and a column for each period."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import NoReturn

import numpy as np
import pandas as pd

from jaxinv.io import dates, headings, roles, row_types, signs
from jaxinv.io.headings import PeriodHeadings
from jaxinv.io.messages import format_names, format_option, format_repeated_option
from jaxinv.io.period_order import is_relative_heading, order_period_headings
from jaxinv.io.roles import IDENTIFIER_WORDS, ITEM_WORDS, NON_DEMAND_WORDS, PERIOD_WORDS, QUANTITY_WORDS, has_keyword
from jaxinv.io.row_filter import fill_outline_labels
from jaxinv.io.stray_dates import validate_dates
from jaxinv.io.table import InputTable


def build_records(quantities: np.ndarray, items: Iterable[object], times: Iterable[object]) -> pd.DataFrame:
    """Convert `quantities[item, time]` to records with the columns item, period and quantity."""
    index = pd.MultiIndex.from_product([items, times], names=["item", "period"])
    return index.to_frame(index=False).assign(quantity=quantities.ravel())


def select_period_headings(
    table: InputTable,
    candidates: list[str],
    item_columns: list[str],
    date_columns: list[str],
    quantity_columns: list[str],
) -> PeriodHeadings | None:
    """Return the period columns if the table has a row for each item, and otherwise None.

    Args:
        table: The table. Its option `layout` is "rows" or None.
        candidates: The columns that have no role yet.
        item_columns: The columns of the option `item`.
        date_columns: The columns of the option `date`.
        quantity_columns: The columns of the option `quantity`. With `layout="rows"`, one selects its whole sequence.

    Raises:
        InputError: If there are several sequences of periods, or none although `layout` is "rows".
    """
    is_explicit = table.options.layout == "rows"
    sequences = headings.find_period_headings(candidates)
    if quantity_columns:
        enclosing = next((sequence for sequence in sequences if set(quantity_columns) <= set(sequence.columns)), None)
        if is_explicit and enclosing and len(quantity_columns) == 1:
            return enclosing
        if is_explicit or (enclosing and len(quantity_columns) > 1 and (item_columns or enclosing.is_unambiguous)):
            return PeriodHeadings(quantity_columns, is_dated=enclosing is not None and enclosing.is_dated)
        return None
    if not is_explicit and sequences:
        sequences = _filter_sequences(table, sequences, candidates, item_columns, date_columns)
    if len(sequences) > 1:
        first_columns = format_names([sequence.columns[0] for sequence in sequences])
        advice = f"name the first with {format_option('layout', 'rows')} and {format_option('quantity')}"
        table.raise_error(f"the periods could begin at any of {first_columns}; {advice}")
    if sequences or not is_explicit:
        return sequences[0] if sequences else None
    period_columns = [
        name
        for name in candidates[0 if item_columns else 1 :]
        if roles.is_numeric_column(table, name) and not has_keyword(name, NON_DEMAND_WORDS - PERIOD_WORDS)
    ]
    if len(period_columns) < 2:
        advice = f"name them with {format_option('quantity')}, or omit the layout option"
        table.raise_error(f"has no sequence of period columns among {format_names(candidates)}; {advice}")
    return PeriodHeadings(period_columns)


def read_item_rows(
    table: InputTable, item_columns: list[str], periods: PeriodHeadings, other_columns: list[str]
) -> tuple[pd.DataFrame, str]:
    """Return the records and a description of the layout.

    A row contains all periods of an item, or those of one year, or one month of several years.
    """
    label_columns = [
        name
        for name in table.body
        if name in (*item_columns, *other_columns) and not roles.is_numeric_column(table, name)
    ]
    outline_columns = [name for name in label_columns if fill_outline_labels(table, name)]
    body = table.body
    labels = pd.Series(periods.columns)
    year_columns = [
        name
        for name in other_columns
        if periods.year_suffixes and has_keyword(name, roles.YEAR_WORDS) and dates.is_year_sequence(body[name])
    ]
    month_columns = [
        name for name in other_columns if dates.is_year_sequence(labels) and body[name].map(dates.is_month_name).all()
    ]
    date_columns = (year_columns or month_columns)[:1]
    if not date_columns and periods.year_suffixes and other_columns and not item_columns:
        first_column = other_columns[0]
        if dates.is_year_sequence(body[first_column]) and not has_keyword(first_column, ITEM_WORDS | IDENTIFIER_WORDS):
            date_columns = [first_column]

    if not date_columns:
        periods = order_period_headings(table, periods, [] if table.options.quantity else other_columns)
    labels = pd.Series(periods.columns, ["of the header"] * len(periods.columns), name="the header")
    key_candidates = [name for name in other_columns if name not in (*date_columns, *periods.columns)]
    if not item_columns:
        sales_table = dataclasses.replace(table, body=body[~signs.find_return_rows(table)])
        item_columns = _find_key_columns(sales_table, key_candidates, date_columns)
        if (
            len(item_columns) > 1
            and item_columns[-1] in outline_columns
            and not has_keyword(item_columns[-1], ITEM_WORDS)
        ):
            _raise_repeated_item(table, item_columns, f"each {item_columns[0]!r} has several rows", None)
    if item_columns:
        item_names = table.build_item_names(item_columns)
    else:
        item_names = pd.Series("quantity" if date_columns else [f"row {row}" for row in body.index], body.index)
    is_duplicate = pd.concat([item_names, body[date_columns]], axis=1).duplicated()
    if is_duplicate.any() and not table.options.sign.return_conditions:
        varying_columns = [name for name in label_columns if not roles.is_determined_by(body[name], item_names)]
        cause = f"the item {item_names[is_duplicate].iloc[0]!r} has a duplicate row"
        _raise_repeated_item(table, [*item_columns, *varying_columns], cause, is_duplicate.idxmax())
    table.record_used_columns([*item_columns, *date_columns, *periods.columns])

    if periods.is_dated and not date_columns:
        times = table.parse_periods(labels)
        has_quantity = (body[periods.columns] != "").any().to_numpy()
        validate_dates(table, times[has_quantity], None, [])
    else:
        times = periods.period_numbers or range(1, len(labels) + 1)
    is_duplicate_time = pd.Index(times).duplicated()
    if is_duplicate_time.any():
        heading = labels.iloc[is_duplicate_time.argmax()]
        table.raise_error(f"the heading {heading!r} has the same start date as another; delete any total columns")
    quantities = signs.parse_signed_quantities(table, periods.columns)
    row_types.validate_row_types(
        table, [name for name in key_candidates if name in label_columns], item_columns, quantities
    )
    records = build_records(quantities.to_numpy(), item_names, times)
    if not date_columns:
        return records, "a row for each item"
    date_texts = _build_date_texts(body[date_columns[0]].astype(str).tolist(), periods, bool(month_columns))
    date_cells = pd.Series(date_texts, body.index.repeat(len(labels)), name="the header")
    records["period"] = table.parse_periods(date_cells).to_numpy()
    return records, f"a row for each item and {format_names(date_columns)}"


def _raise_repeated_item(table: InputTable, key_columns: list[str], cause: str, row: Hashable) -> NoReturn:
    """Raise an `InputError` for an item with several rows, which differ in the last of `key_columns`."""
    if len(key_columns) < 2 or table.body.duplicated(key_columns).any():
        table.raise_error(f"{cause}; name each of its key columns with {format_option('item')}", row)
    column = key_columns[-1]
    labels = format_names(list(table.body[column].unique()))
    key_advice = f"if each row is an item, add {format_repeated_option('item', key_columns)}"
    filter_advice = f"otherwise keep one of {labels} with {format_repeated_option('where', [f'{column}=VALUE'])}"
    table.raise_error(f"{cause}; {key_advice}; {filter_advice}", row)


def _filter_sequences(
    table: InputTable,
    sequences: list[PeriodHeadings],
    candidates: list[str],
    item_columns: list[str],
    date_columns: list[str],
) -> list[PeriodHeadings]:
    """Keep the sequences that are consistent with the other columns. Numbered headings may also be item names."""
    sequence_columns = {column for sequence in sequences for column in sequence.columns}
    other_columns = [column for column in candidates if column not in sequence_columns]
    date_columns = date_columns or [
        name
        for name in other_columns
        if roles.is_date_column(table, name)
        or (has_keyword(name, PERIOD_WORDS) and not is_relative_heading(name, candidates))
    ]
    text_columns = [name for name in other_columns if not roles.is_numeric_column(table, name)]
    has_item_names = bool(item_columns) or not all(
        roles.is_majority_match(table, name, dates.is_calendar_name) for name in text_columns
    )
    if len(date_columns) == 1 and dates.is_year_sequence(table.body[date_columns[0]]):
        sequences = [sequence for sequence in sequences if sequence.is_unambiguous or sequence.year_suffixes]
    elif len(date_columns) == 1 and table.body[date_columns[0]].map(dates.is_month_name).all():
        sequences = [sequence for sequence in sequences if dates.is_year_sequence(pd.Series(sequence.columns))]
    elif date_columns:
        sequences = [sequence for sequence in sequences if sequence.is_unambiguous and not table.options.date]
    return [
        sequence
        for sequence in sequences
        if sequence.is_unambiguous or has_item_names or (other_columns and sequence.has_period_labels)
    ]


def _build_date_texts(row_labels: list[str], periods: PeriodHeadings, has_month_rows: bool) -> list[str]:
    """Combine each row's year or month with each heading, in row-major order."""
    if has_month_rows:
        months = list(dict.fromkeys(row_labels))
        offset_by_month = dict(zip(months, headings.compute_year_offsets(months), strict=True))
        return [f"{int(year) + offset_by_month[month]}-{month}" for month in row_labels for year in periods.columns]
    suffixes = periods.year_suffixes or []
    suffix_offsets = list(zip(suffixes, headings.compute_year_offsets(suffixes), strict=True))
    return [f"{int(year) + offset}-{suffix}" for year in row_labels for suffix, offset in suffix_offsets]


def _find_key_columns(table: InputTable, candidates: list[str], date_columns: list[str]) -> list[str]:
    """Return the name column that identifies the rows or, if there is none, the first columns that do so jointly."""
    body = table.body
    if date_columns and body[date_columns[0]].is_unique:
        return [name for name in candidates if not roles.is_numeric_column(table, name) and body[name].nunique() == 1][
            :1
        ]
    candidates = [
        name for name in candidates if roles.is_populated_column(table, name) and not roles.is_date_column(table, name)
    ]
    name_columns = [
        name
        for name in candidates
        if has_keyword(name, ITEM_WORDS | IDENTIFIER_WORDS) or not roles.is_numeric_column(table, name)
    ]
    unique_columns = [name for name in name_columns if not body.duplicated([name, *date_columns]).any()]
    preferred_columns = [
        name for name in unique_columns if not roles.is_non_demand_column(table, name) or has_keyword(name, ITEM_WORDS)
    ]
    plain_columns = list(filter(roles.is_plain_item_heading, unique_columns))
    plain_columns = [name for name in plain_columns if name.casefold() == "item"] or plain_columns
    unique_columns = plain_columns or preferred_columns or unique_columns
    if len(unique_columns) > 1 and len(body) > 1:
        advice = f"choose with {format_option('item')}"
        table.raise_error(f"the item could be any of {format_names(unique_columns)}; {advice}")
    if unique_columns:
        return unique_columns[:1]
    key_columns: list[str] = []
    for name in candidates:
        is_eligible = name in name_columns or not has_keyword(name, NON_DEMAND_WORDS | QUANTITY_WORDS)
        if (
            is_eligible
            and (not key_columns or body.duplicated([*key_columns, *date_columns]).any())
            and (body[name].nunique() > 1 or len(body) == 1)
        ):
            key_columns.append(name)
    return key_columns
