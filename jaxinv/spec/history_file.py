"""Replace a spec's reference to a demand history file by the file's data."""

from pathlib import Path

from jaxinv.errors import InputError, format_suggestions
from jaxinv.files import expand_path
from jaxinv.spec.tables import SpecTable

_STANDARD_COLUMNS = ["item", "period", "quantity", "in_stock"]


def inline_history(table: SpecTable, base_directory: Path) -> SpecTable:
    """Return a demand table with `file`, `item` and `read` replaced by the item's data.

    The resolved spec is then self-contained, and a modified file gives a different spec.

    Args:
        table: A table whose `kind` is in `HISTORY_KINDS`.
        base_directory: The directory that its paths are relative to.

    Raises:
        InputError: If the file cannot be read, or `item` does not identify one of its items.
    """
    from jaxinv.io import calendar
    from jaxinv.io.history import get_demand_by_item, read_history

    path = base_directory / expand_path(str(table["file"]))
    options = table.get("read", {})
    if not isinstance(options, dict):
        raise InputError(f"{path}: `read` must be a table of reading options; got {options!r}")
    in_stock_path = base_directory / expand_path(str(options.get("in_stock")))
    if in_stock_path.is_file():
        options = options | {"in_stock": in_stock_path}
    history = read_history(path, **options)
    series = get_demand_by_item(history)
    item = table.get("item")
    item = next(iter(series)) if item is None and len(series) == 1 else str(item)
    if item not in series:
        raise InputError(
            f"{path}: `item` must name one of the file's {len(series):,} items; got {table.get('item')!r}; "
            f"{format_suggestions(item, series)}"
        )
    explicit_keys = {name: value for name, value in table.items() if name not in ("file", "item", "read")}
    if str(table["kind"]).lower() != "replay":
        return explicit_keys | {"values": series[item].tolist()}

    rows = history[history["item"] == item]
    observed_rows = rows.dropna(subset="quantity")
    signal_names = rows.columns.difference(_STANDARD_COLUMNS, sort=False)
    rows = rows[rows["quantity"].notna() | (rows["period"] > observed_rows["period"].max())]  # keeps future signals
    inferred_keys: SpecTable = {"season": calendar.assign_period_numbers(history["period"])[1].season or 1}
    if "in_stock" in rows:
        inferred_keys["in_stock"] = observed_rows["in_stock"].astype(int).tolist()
    if len(signal_names):
        inferred_keys["signals"] = [rows[name].fillna(rows[name].median()).fillna(0).tolist() for name in signal_names]
    return inferred_keys | explicit_keys | {"values": observed_rows["quantity"].clip(lower=0).tolist()}
