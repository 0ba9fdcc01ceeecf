"""The options that several data commands share."""

import inspect
from collections.abc import Callable
from types import GenericAlias
from typing import Annotated, TypeAlias

import typer

_Command: TypeAlias = Callable[..., None]


def _create_option(
    name: str, help_text: str, value_type: type | GenericAlias = str, default: object = None
) -> inspect.Parameter:
    annotation = Annotated[value_type, typer.Option(help=help_text)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def add_options(*options: inspect.Parameter) -> Callable[[_Command], _Command]:
    """Return a decorator that declares `options` to Typer. The command must accept them as keywords."""

    def extend_signature(command: _Command) -> _Command:
        signature = inspect.signature(command)
        named_parameters = [entry for entry in signature.parameters.values() if entry.kind != entry.VAR_KEYWORD]
        command.__signature__ = signature.replace(parameters=[*named_parameters, *options])  # type: ignore[attr-defined]
        return command

    return extend_signature


PROBLEM_OPTIONS = (
    _create_option("lead_time", "The lead time: in periods, or with a unit such as 14d or 2w.", default="1"),
    _create_option("unmet", "Unmet demand: backlog or lost.", default="backlog"),
    _create_option("holding_cost", "The holding cost per unit and period.", float, default=1),
    _create_option("shortage_cost", "The cost per unit backlogged for a period, or per lost sale.", float, default=9),
    _create_option("setup_cost", "The fixed cost per order.", float, default=0),
    _create_option("unit_cost", "The purchase cost per unit.", float, default=0),
)
READ_OPTIONS = (
    _create_option("item", "The item column. Repeat it for a composite key.", list[str]),
    _create_option("date", "The date column. Repeat it for year, month and day.", list[str]),
    _create_option(
        "quantity", "The quantity column. Repeat it if each item has a column. 1 counts the rows.", list[str]
    ),
    _create_option("period", "Aggregate by day, week, month, quarter or year."),
    _create_option("layout", "long, lines (order lines), columns (one per item) or rows (one per item)."),
    _create_option("date_order", "dmy, mdy or ymd; or file (oldest first) or reverse (newest first), for any labels."),
    _create_option("decimal", "The decimal separator: . or ,"),
    _create_option("returns", "net (the default) subtracts returns from their period; ignore drops them."),
    _create_option("totals", "skip drops items that are sums of others, even doubtful ones; keep retains them."),
    _create_option("in_stock", "A column, or a file laid out like FILE, that is 0 in stockout periods."),
    _create_option("encoding", "The text encoding, if it is neither Unicode nor Windows-1252."),
    _create_option("sheet", "The name of the worksheet."),
    _create_option("where", "Keep the rows with COLUMN=VALUE or COLUMN!=VALUE. Repeatable.", list[str]),
    _create_option("sign", "-1 if demand is negative, 1 if positive; or COLUMN=VALUE for the returns.", list[str]),
    _create_option("header_rows", "The count of rows above the data.", int),
    _create_option("stray_dates", "reject (the default) stops at a date far from the others; keep accepts it."),
)
ITEM_TABLE_OPTIONS = (
    _create_option("items_decimal", "--decimal for the item table only."),
    _create_option("items_date_order", "--date-order for the item table only."),
    _create_option("items_encoding", "--encoding for the item table only."),
    _create_option("items_sheet", "--sheet for the item table."),
    _create_option("items_header_rows", "--header-rows for the item table.", int),
    _create_option("items_where", "--where for the item table.", list[str]),
)
_LOG_OPTION_NAMES = ("date", "date_order", "decimal", "encoding", "sheet", "where", "header_rows")
REQUEST_LOG_OPTIONS = tuple(option for option in READ_OPTIONS if option.name in _LOG_OPTION_NAMES)
