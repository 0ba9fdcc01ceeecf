"""Read a file into a demand history: one quantity for each item and period."""

import numpy as np
import pandas as pd

from jaxinv.io.aggregation import aggregate_records
from jaxinv.io.file_formats import read_table
from jaxinv.io.layout import extract_records
from jaxinv.io.messages import format_names, pluralize_noun
from jaxinv.io.numbers import BOOLEAN_TOKENS
from jaxinv.io.options import parse_read_options
from jaxinv.io.stock_flags import find_flag_columns, parse_stock_flags, read_flag_file
from jaxinv.io.table import InputTable, Source
from jaxinv.io.totals import drop_total_items

INHERITED_OPTIONS = ("decimal", "date_order", "encoding")
_RESERVED_COLUMNS = {"item", "period", "quantity", "in_stock"}


def read_history(source: Source, in_stock: Source | None = None, **options: object) -> pd.DataFrame:
    """Read a demand history. This implements `jaxinv.read_history`.

    Args:
        source: A path, a DataFrame or a Series.
        in_stock: The name of a column of flags, or a second source with the same layout.
        **options: The fields of `ReadOptions`.

    Returns:
        A table with the columns item, period and quantity, and any `in_stock` and context columns.
        `attrs["description"]` summarizes what was read and what was excluded.
        `attrs["read_options"]` has those of `INHERITED_OPTIONS` that were given, for the item table.

    Raises:
        InputError: If the source is invalid or ambiguous. The message names the option that resolves it.

    Examples:
        >>> sales = pd.DataFrame({"date": ["2024-01-01", "2024-01-02", "2024-01-04"], "qty": [5, 3, 4]})
        >>> read_history(sales)["quantity"].tolist()
        [5.0, 3.0, 0.0, 4.0]
    """
    table = read_table(source, parse_read_options(options))
    records, layout_description = _read_records(table, in_stock)
    return_count = int((records["quantity"] < 0).sum())
    if return_count:
        is_netted = table.options.returns != "ignore"
        table.notes.append(f"{return_count:,} returns {'netted in their periods' if is_netted else 'ignored'}")
        records["quantity"] = records["quantity"].clip(lower=None if is_netted else 0)
    if records["quantity"].isna().all():
        table.raise_error("every quantity is blank")

    history, calendar = aggregate_records(table, records)
    if in_stock is not None and "in_stock" not in history:
        history["in_stock"] = read_flag_file(in_stock, table, history, calendar)
    if "in_stock" in history:
        history["in_stock"] = history["in_stock"].fillna(1).astype(bool)
        table.notes.append(f"{(~history['in_stock']).sum():,} item-{calendar.name}s out of stock")

    item_names = pd.Series(history["item"].unique())
    is_variant = item_names.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)
    if is_variant.any():
        table.notes.append(
            f"read as different items despite similar names: {format_names(list(item_names[is_variant]))}"
        )
    item_count = len(item_names)
    period_count = np.ptp(history["period"][history["quantity"].notna()]) + 1
    history["period"] = calendar.compute_labels(history["period"].to_numpy())
    size = f"{item_count:,} {pluralize_noun('item', item_count)} over {period_count:,} {calendar.name}s"
    notes = "; ".join(dict.fromkeys([layout_description, *table.notes]))
    history.attrs["description"] = f"Read {table.name}: {size}, total {history['quantity'].sum():,.10g} ({notes})."
    history.attrs["read_options"] = {name: str(options[name]) for name in INHERITED_OPTIONS if options.get(name)}
    return history


def get_demand_by_item(history: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each item's demands in its in-stock periods, in order. A negative net quantity is clipped to 0."""
    item_indices, item_names = pd.factorize(history["item"])
    is_observed = (history["quantity"].notna() & history.get("in_stock", True)).to_numpy()
    rows = np.flatnonzero(is_observed)[np.argsort(item_indices[is_observed], kind="stable")]
    split_indices = np.bincount(item_indices[is_observed], minlength=len(item_names)).cumsum()[:-1]
    demands = history["quantity"].clip(lower=0).to_numpy(float)[rows]
    return dict(zip(item_names, np.split(demands, split_indices), strict=True))


def _read_records(table: InputTable, in_stock: Source | None) -> tuple[pd.DataFrame, str]:
    """Return the records, with the context and any `in_stock` column, and a description of the layout."""
    flag_columns = find_flag_columns(table, in_stock)
    context_columns = table.resolve_columns(table.options.context)
    for column in _RESERVED_COLUMNS.intersection(context_columns):
        table.raise_error(f"the name {column!r} is reserved and cannot be a context column; rename it")
    records, layout_description = extract_records(table, [*flag_columns, *context_columns])
    body = table.body
    for column in flag_columns:
        flags = parse_stock_flags(body[column])
        if flags.isna().any():
            row = flags.isna().idxmax()
            table.raise_error(f"{body[column][row]!r} in column {column!r} is neither true nor false", row)
        records["in_stock"] = flags.loc[records.index].to_numpy()
    body[context_columns] = body[context_columns].map(lambda cell: BOOLEAN_TOKENS.get(str(cell).casefold(), cell))
    for column in context_columns:
        values = table.parse_numbers([column])[column]
        is_event_column = values.isna().mean() > 0.5 and (values != 0).all()  # a blank then means no event
        records[column] = (values.fillna(0) if is_event_column else values).loc[records.index].to_numpy()
    return drop_total_items(table, records.reset_index(drop=True)), layout_description
