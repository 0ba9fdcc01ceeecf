"""Reject a table with a column that may mark some rows as returns, receipts or prices instead of sales."""

import re

import pandas as pd

from jaxinv.io import roles
from jaxinv.io.messages import format_names, format_option, format_repeated_option
from jaxinv.io.row_filter import get_condition_columns, normalize_value
from jaxinv.io.table import InputTable

_TRANSACTION_WORDS = roles.tokenize_heading(
    "transaction trans txn movement mvt direction doc document status statut estado stato belegart bewegungsart "
    "buchungsart return returned refund refunded cancelled canceled void storno measure measures metric figure kennzahl"
)
_CATEGORY_WORDS = roles.tokenize_heading("type typ tipo art kind soort")
_QUALIFIERS = roles.tokenize_heading("order line entry invoice sales stock code name reason key is flag de")
# These must match a whole cell, because "Return spring" is a product.
_NON_SALE_LABEL = re.compile(
    r"return(s|ed)?|refund(ed)?|credit ?(note|memo)|retoure?|devolución|cancell?ed|void(ed)?|storno"
    r"|(stock |goods )?receipt|purchase|out|(unit )?price|revenue|forecast"
)
_MAX_LABEL_COUNT = 20


def is_type_heading(heading: str, may_be_item: bool = False) -> bool:
    """Return whether a heading denotes a row's type, as "Status", "Transaction type" or "In/Out" does.

    Args:
        heading: The heading.
        may_be_item: Whether the table has no other item column, in which case "Type" alone is a product category.
    """
    words = roles.tokenize_heading(heading)
    type_words = _TRANSACTION_WORDS if may_be_item else _TRANSACTION_WORDS | _CATEGORY_WORDS
    return words == {"in", "out"} or (bool(words & type_words) and words <= type_words | _CATEGORY_WORDS | _QUALIFIERS)


def find_type_columns(table: InputTable) -> list[str]:
    """Return the columns by which `sign` and `where` separate sales from other rows. They are never items."""
    filters = [
        entry
        for entry in table.options.where
        if is_type_heading(entry.column, may_be_item=True) or (entry.is_negated and _is_non_sale_label(entry.value))
    ]
    return get_condition_columns(table, [*table.options.sign.return_conditions, *filters])


def validate_row_types(table: InputTable, columns: list[str], item_columns: list[str], sales: pd.DataFrame) -> None:
    """Reject a column with a type heading and several values among the sales, or with a label such as "Return".

    Args:
        table: The table. With its option `sign=1`, every row is accepted.
        columns: The columns other than the dates and the quantities.
        item_columns: The item's key. If it was inferred, it may include a type column.
        sales: The result of `parse_signed_quantities`.

    Raises:
        InputError: If there is such a column, and neither `where` nor `sign` says which of its rows are sales.
    """
    options = table.options
    if options.sign.factor == 1:
        return
    body = table.body
    named_columns = get_condition_columns(table, [*options.where, *options.sign.return_conditions])
    accepted_columns = get_condition_columns(table, [entry for entry in options.where if not entry.is_negated])
    accepted_columns += [name for name in item_columns if options.item or roles.has_keyword(name, roles.ITEM_WORDS)]
    is_sale = (sales > 0).any(axis=1)
    for column in columns:
        if column in accepted_columns or body[column].iloc[:1000].nunique() > _MAX_LABEL_COUNT:
            continue
        labels = list(body[column][is_sale].unique())
        is_unit_count = roles.has_keyword(column, {"returned", "refunded"}) and roles.is_numeric_column(table, column)
        has_type_heading = is_type_heading(column, item_columns == [column]) and not is_unit_count
        has_mixed_types = has_type_heading and len(labels) > 1 and column not in named_columns
        if not (has_mixed_types or any(map(_is_non_sale_label, labels))):
            continue
        other_keys = [name for name in item_columns if name != column]
        items = table.build_item_names(other_keys) if other_keys else None
        if items is not None and items.nunique() > 1 and roles.is_determined_by(body[column], items):
            continue  # an attribute of the item, such as its life cycle status
        table.raise_error(
            f"{column!r} has the values {format_names(labels)}, which may not all be sales; keep the sales with "
            f"{format_repeated_option('where', [f'{column}=VALUE'])}, repeated for each value, or subtract the returns "
            f"with {format_repeated_option('sign', [f'{column}=VALUE'])}; if all rows are sales, add "
            f"{format_option('sign', '1')}"
        )


def _is_non_sale_label(label: object) -> bool:
    return bool(_NON_SALE_LABEL.fullmatch(normalize_value(label).replace("_", " ")))
