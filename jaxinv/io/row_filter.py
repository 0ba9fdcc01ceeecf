"""Select rows by their values, for the options `where` and `sign`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxinv.io.messages import format_names, format_period, pluralize_noun
from jaxinv.io.options import Condition
from jaxinv.io.table import InputTable


def filter_rows(table: InputTable, conditions: Sequence[Condition]) -> None:
    """Remove the rows of `table.body` that do not satisfy `conditions`.

    Raises:
        InputError: If a column does not exist, or no row remains.
    """
    if not conditions:
        return
    columns = get_condition_columns(table, conditions)
    for column in columns:
        fill_outline_labels(table, column)
    is_kept = match_rows(table, conditions)
    if not is_kept.any():
        values = "; ".join(
            f"{name!r} has {format_names(list(map(str, table.body[name].unique())))}" for name in columns
        )
        table.raise_error(f"no row satisfies where={format_names(list(map(str, conditions)))}; {values}")
    excluded_count = int((~is_kept).sum())
    table.notes.append(
        f"{excluded_count:,} {pluralize_noun('row', excluded_count)} excluded by {format_names(columns)}"
    )
    table.body = table.body[is_kept].copy()


def get_condition_columns(table: InputTable, conditions: Sequence[Condition]) -> list[str]:
    """Return the distinct columns that `conditions` name."""
    return list(dict.fromkeys(table.resolve_columns([condition.column for condition in conditions])))


def match_rows(table: InputTable, conditions: Sequence[Condition]) -> pd.Series:
    """Return whether each row has, in every column, one of its `=` values and none of its `!=` values."""
    is_match = np.ones(len(table.body), bool)
    for column in get_condition_columns(table, conditions):
        codes, unique_cells = pd.factorize(table.body[column])
        cell_keys = pd.Index(map(normalize_value, unique_cells))
        selected = [condition for condition in conditions if table.resolve_columns(condition.column) == [column]]
        included_keys = [normalize_value(condition.value) for condition in selected if not condition.is_negated]
        excluded_keys = [normalize_value(condition.value) for condition in selected if condition.is_negated]
        is_match &= ((cell_keys.isin(included_keys) | (not included_keys)) & ~cell_keys.isin(excluded_keys))[codes]
        absent_values = [condition.value for condition in selected if normalize_value(condition.value) not in cell_keys]
        if absent_values:
            table.notes.append(f"no row has {format_names(absent_values)} in {column!r}")
    return pd.Series(is_match, table.body.index)


def normalize_value(value: object) -> str:
    """Return the text by which a cell and a condition's value are compared. Typed sources store booleans as 1 and 0."""
    text = " ".join(format_period(value).casefold().split()).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text, text)


def fill_outline_labels(table: InputTable, inner_column: str) -> bool:
    """Repeat the labels left of `inner_column` that a pivot table prints only in the first row of each group.

    Returns:
        Whether any cell was filled. None is unless the filled labels and `inner_column` identify the rows.
    """
    body = table.body
    if inner_column == body.columns[0]:
        return False
    labels = body.iloc[:, : body.columns.get_loc(inner_column)]
    is_omitted = (labels == "").cummin(axis=1).mul(body[inner_column] != "", axis=0)
    if not is_omitted.any(axis=None) or is_omitted.iloc[0].any():
        return False
    filled_labels = labels.mask(is_omitted).ffill()
    is_outline = not pd.concat([filled_labels, body[inner_column]], axis=1).duplicated().any()
    # In a pivot table the inner labels recur in each group. Otherwise a blank label is a missing one.
    if not is_outline or body[inner_column].is_unique:
        return False
    table.body = pd.concat([filled_labels, body.iloc[:, labels.shape[1] :]], axis=1)
    return True
