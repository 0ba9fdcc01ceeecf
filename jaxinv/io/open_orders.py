"""Convert an item table's open orders with due dates to the columns due_1, due_2 and so on."""

import re

import pandas as pd

from jaxinv.io import dates, numbers, roles
from jaxinv.io.calendar import Calendar
from jaxinv.io.messages import format_names, format_period
from jaxinv.io.roles import normalize_heading
from jaxinv.io.table import InputTable

MAX_DUE_PERIOD = 1000
_DUE_HEADING = re.compile(r"(?:due|intransit|onorder)(?:in)?(?P<unit>w|week|period|day|month)?(?P<number>\d{1,4})")
# Only these count as supply. "Ordered" may include what was received, and "Back ordered" may be owed to customers.
_OPEN_QUANTITY_HEADING = re.compile(
    "(qty|quantity|units)?(on(order|po|purch(ase)?order)|intransit|inbound|incoming|open(po|order)s?)(qty|quantity)?"
    "|(open|outstanding)(qty|quantity)"
)
_OPEN_ORDER_STEMS = re.compile(
    "intransit|^transit(qty|quantity|stock)?$|onord|ordersopen|open(order|po|qty|quantity)|^open$|qtyopen|"
    "purch(ase)?ord|incoming|inbound|pipeline|outstanding|overdue|ontheway|toreceive|scheduledreceipt|"
    "^order(qty|quantity)$|expected(receipt|qty|quantity|deliver)|bestellt|bestellbestand|offenebestell|zulauf|"
    "unterwegs|encommande|commandé|tránsito|pedidospendientes|inordine|besteld|inbestelling"
)
_OPEN_ORDER_WORDS = roles.tokenize_heading(
    "po oo due ordered backordered pending arriving awaiting unreceived undelivered"
)
_DUE_DATE_STEMS = re.compile("(due|arrival|delivery|expected|promised?)date|datedue|liefer(termin|datum)|^eta\\d*$")
_DUE_DATE_WORDS = roles.tokenize_heading("eta due arrival arrives arriving delivery expected")
_UNRELATED_WORDS = roles.tokenize_heading("last previous min minimum max multiple status cost price time lead ytd box")
_REFERENCE_SUFFIX = re.compile(r"(no|nr|num|number|id|ref|reference|#)[\W\d_]*$", re.IGNORECASE)
_RENAME_ADVICE = "if it is not an open order from a supplier, give it an unrelated name"


def match_due_period(table: InputTable, column: str, calendar: Calendar) -> int | None:
    """Return N for a heading such as "due_N" or "In transit W+N", and otherwise None.

    Raises:
        InputError: If N is out of range, or the heading's unit is not the period of `calendar`.
    """
    match = _DUE_HEADING.fullmatch(normalize_heading(column))
    if not match or len(re.findall(r"\d+", column)) > 1:
        return None
    unit = "week" if match["unit"] == "w" else match["unit"]
    if unit not in (None, "period", calendar.name) and calendar.unit != "period":
        advice = f"call it 'due_N' if it arrives in the Nth {calendar.name} after the history"
        table.raise_error(f"the column {column!r} counts {unit}s, but the history has {calendar.name}s; {advice}")
    if not 1 <= int(match["number"]) <= MAX_DUE_PERIOD:
        table.raise_error(f"{column!r} must be due in 1 to {MAX_DUE_PERIOD} periods; due_1 arrives in the next one")
    return int(match["number"])


def find_dated_orders(table: InputTable, candidates: list[str], calendar: Calendar) -> dict[str, str]:
    """Return the due date column of each column of open quantities. Columns are paired by their headings' numbers.

    Raises:
        InputError: If one of `candidates` looks like open orders or due dates, and is not in a pair.
    """
    candidates = [
        name for name in candidates if not (roles.has_keyword(name, _UNRELATED_WORDS) or _REFERENCE_SUFFIX.search(name))
    ]
    date_columns = [name for name in candidates if _is_due_date_column(table, name)]
    quantity_columns = [name for name in candidates if name not in date_columns and _is_order_column(table, name)]
    orders = {}
    for column in quantity_columns:
        partners = _filter_by_number(date_columns, column)
        is_open = _OPEN_QUANTITY_HEADING.fullmatch(re.sub(r"\d", "", normalize_heading(column)))
        if is_open and len(partners) == len(_filter_by_number(quantity_columns, column)) == 1:
            orders[column] = partners[0]
        elif match_due_period(table, column, calendar) is None and not table.body[column].isin(["", "0", 0]).all():
            advice = "add a column 'due_date' with its dates"
            if date_columns:
                advice = "pair each quantity with one date as 'on_order_1' and 'due_date_1', 'on_order_2' and so on"
            if not is_open:
                advice = "put the quantity that is still to be received in 'on_order', with its date in 'due_date'"
            table.raise_error(
                f"the column {column!r} {'has no arrival period' if is_open else 'may be open orders'}; {advice}, or "
                f"call it 'due_1' if it arrives in the next period, 'due_2' if in the one after, and so on; "
                f"{_RENAME_ADVICE}"
            )
    for column in date_columns:
        if not quantity_columns and (table.body[column] != "").any():
            advice = f"call the column of open quantities 'on_order'; {_RENAME_ADVICE}"
            table.raise_error(f"the column {column!r} has due dates without quantities; {advice}")
    return orders


def schedule_orders(
    table: InputTable, quantities: dict[str, pd.Series], calendar: Calendar, last_period: int
) -> pd.DataFrame:
    """Return each row's open quantities in the columns `due_N` and `overdue`. An overdue one is also in `due_1`.

    Args:
        table: The item table.
        quantities: The parsed open quantities for each column of due dates.
        calendar: The history's calendar.
        last_period: The number of the history's last period with a quantity.

    Raises:
        InputError: If a positive quantity has no valid due date, or the history has no dates.
    """
    open_quantities = pd.concat([values[values > 0] for values in quantities.values()])
    if open_quantities.empty:
        return pd.DataFrame({"overdue": 0.0}, table.body.index)
    date_cells = [table.body[column][values > 0] for column, values in quantities.items()]
    for cells in date_cells:
        _validate_due_dates(table, cells, calendar)
    times = table.parse_periods(pd.concat(date_cells).rename("the due dates"))  # together, to share one date order
    due_periods = pd.Series(calendar.compute_period_numbers(times) - last_period, times.index)
    for row, time in times[due_periods > MAX_DUE_PERIOD].items():
        message = f"the due date {format_period(time)} is more than {MAX_DUE_PERIOD:,} {calendar.name}s"
        table.raise_error(f"{message} after the history's end; correct it", row)
    schedule = pd.get_dummies(due_periods.clip(lower=1), prefix="due").assign(overdue=due_periods.to_numpy() < 1)
    schedule = schedule.mul(open_quantities.to_numpy(), axis=0)
    return schedule.groupby(level=0).sum().reindex(table.body.index, fill_value=0.0)


def _validate_due_dates(table: InputTable, cells: pd.Series, calendar: Calendar) -> None:
    name = cells.name
    for row, cell in cells.drop_duplicates().items():
        if calendar.unit == "period":
            table.raise_error(f"{name!r} has due dates, but the history has no dates; use 'due_1', 'due_2' and so on")
        if numbers.is_blank(cell):
            table.raise_error(f"an open order has no arrival period, because {name!r} is blank; fill it in", row)
        # "4-Mar" would be parsed as March 2004.
        lacks_year = calendar.unit in ("day", "week") and re.fullmatch(r"\D+\d\d?|\d\d?\D+", str(cell))
        is_serial_date = re.fullmatch(r"[45]\d{4}(\.\d+)?", str(cell))
        if lacks_year or not (dates.is_date(cell) or dates.is_compact_date(cell) or is_serial_date):
            table.raise_error(f"{cell!r} in column {name!r} is not a date with a year; write it as YYYY-MM-DD", row)


def validate_date_headings(table: InputTable, columns: list[str], calendar: Calendar, last_period: int) -> None:
    """Reject unused `columns` whose headings are dates after the history's end, since they may be open orders."""
    headings = pd.Series(list(filter(dates.is_date, columns)), dtype=object)
    if headings.empty or calendar.unit == "period":
        return
    try:
        times = dates.parse_periods(
            headings, table.options.date_order, default_order=table.defaults.date_order or "dmy"
        )
    except numbers.CellError:
        return
    if pd.api.types.is_datetime64_dtype(times) and calendar.compute_period_numbers(times).min() > last_period:
        advice = "if they are, call the next period's 'due_1', the following 'due_2' and so on; otherwise remove them"
        table.raise_error(f"the columns {format_names(list(headings))} may be open orders; {advice}")


def _filter_by_number(headings: list[str], reference: str) -> list[str]:
    """Return the headings that have the same number as `reference`, or none if it has none."""
    return [name for name in headings if re.findall(r"[1-9]\d*", name) == re.findall(r"[1-9]\d*", reference)]


def _is_order_column(table: InputTable, column: str) -> bool:
    """Return whether a column has a heading for open orders, unless it has only dates, references or names."""
    has_stem = _OPEN_ORDER_STEMS.search(normalize_heading(column)) or re.search(
        r"\bPOs\b", column
    )  # not "Pos" or "POS"
    if not (has_stem or roles.has_keyword(column, _OPEN_ORDER_WORDS)) or roles.has_keyword(column, {"date"}):
        return False
    cells = [str(cell) for cell in table.body[column].unique() if not numbers.is_blank(cell)]
    return not cells or any(
        not re.match(r"[^\W\d](?!.* \d)", cell) or cell.casefold() in numbers.BOOLEAN_TOKENS for cell in cells
    )


def _is_due_date_column(table: InputTable, column: str) -> bool:
    has_dates = roles.has_keyword(column, _DUE_DATE_WORDS) and roles.is_date_column(table, column)
    return has_dates or bool(_DUE_DATE_STEMS.search(normalize_heading(column)))
