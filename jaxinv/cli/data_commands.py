"""The commands that read a user's data file."""

from importlib import resources
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from jaxinv import api
from jaxinv.cli import console
from jaxinv.cli.data_options import ITEM_TABLE_OPTIONS, PROBLEM_OPTIONS, READ_OPTIONS, REQUEST_LOG_OPTIONS, add_options
from jaxinv.errors import InputError, format_suggestions
from jaxinv.files import expand_path

if TYPE_CHECKING:
    import pandas as pd

    from jaxinv.spec.tables import SpecTable

app = typer.Typer()

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, Excel or Parquet.")]
ContextOption = Annotated[
    list[str] | None, typer.Option(help="A column known in advance, such as a promotion. Repeatable.")
]
SeasonOption = Annotated[
    int | None, typer.Option(help="The season length in periods; by default a week for daily data, else a year.")
]

_MAX_PRINTED_ORDERS = 20


def _read_history(file: Path, invocation: typer.Context) -> "pd.DataFrame":
    """Read `file` with the command's reading options, and print how it was interpreted."""
    names = ["context", *(option.name for option in READ_OPTIONS)]
    options = {name: invocation.params.get(name) for name in names}
    history = api.read_history(file, **{name: value for name, value in options.items() if _is_given(value)})
    console.print_text(history.attrs["description"])
    return history


def _get_problem_options(invocation: typer.Context) -> "SpecTable":
    """Return the problem's parameters, and the reading options that were given for the item table only."""
    from jaxinv.io.items import ITEM_READ_OPTIONS

    options = {option.name: invocation.params[option.name] for option in PROBLEM_OPTIONS}
    if options["lead_time"].isdecimal():
        options["lead_time"] = int(options["lead_time"])
    for name in ITEM_READ_OPTIONS:
        value = invocation.params.get(f"items_{name.removeprefix('items_')}")
        if _is_given(value):
            options[name] = value
    return options


def _is_given(value: object) -> bool:
    return value not in (None, "", (), [])


@app.command("orders")
@add_options(*PROBLEM_OPTIONS, *READ_OPTIONS, *ITEM_TABLE_OPTIONS)
def compute_orders(
    invocation: typer.Context,
    file: FileArgument,
    items: Annotated[Path, typer.Option(help="A table of each item's on_hand, due_1, due_2, ..., and any parameters.")],
    out: Annotated[Path | None, typer.Option(help="The CSV file to write; by default one in results/.")] = None,
    seed: int = 0,
    context: ContextOption = None,
    season: SeasonOption = None,
    **_: object,
) -> None:
    """Compute each item's order for the first period after the history."""
    from jaxinv.engine import compile_cache
    from jaxinv.files import open_atomic_file
    from jaxinv.replenishment import order_sheet
    from jaxinv.report.export import format_csv

    if out:
        _validate_new_path(out)
    history = _read_history(file, invocation)
    problem = _get_problem_options(invocation)
    compile_cache.enable_cache()
    table = api.orders(history, items, context=context or (), season=season, seed=seed, **problem)
    period_label = order_sheet.format_order_period(table)
    out = out or _find_unused_path(f"{file.stem}-orders-{period_label}")
    with open_atomic_file(_validate_new_path(out)) as output_file:
        output_file.write(format_csv(table))
    console.print_text(table.attrs["description"])
    console.print_paragraphs(*order_sheet.format_exceptions(table, _MAX_PRINTED_ORDERS))
    rows = order_sheet.format_order_rows(table, _MAX_PRINTED_ORDERS)
    console.print_table(rows, right_aligned=tuple(rows.columns[1:]))
    summary = order_sheet.format_order_summary(table, _MAX_PRINTED_ORDERS)
    console.print_text(f"{summary} Wrote all orders to {out}")


@app.command("backtest")
@add_options(*PROBLEM_OPTIONS, *READ_OPTIONS, *ITEM_TABLE_OPTIONS)
def run_backtest(
    invocation: typer.Context,
    file: FileArgument,
    out: Annotated[Path | None, typer.Option(help="The output directory; by default one in results/.")] = None,
    items: Annotated[Path | None, typer.Option(help="A table of each item's parameters and current levels.")] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="An additional policy kind, or file.py:Class. Repeatable.")
    ] = None,
    learn_from: Annotated[str, typer.Option(help="demand; or sales, to hide lost sales from the policies.")] = "demand",
    holdout: Annotated[float, typer.Option(help="The fraction of each item's periods that is held out.")] = 0.3,
    seed: int = 0,
    context: ContextOption = None,
    season: SeasonOption = None,
    **_: object,
) -> None:
    """Select a policy on the earlier part of each item's history, and compare it with baselines on the holdout."""
    from jaxinv.engine import compile_cache
    from jaxinv.replenishment import backtest_report

    if out:
        backtest_report.validate_output_directory(expand_path(out))
    history = _read_history(file, invocation)
    problem = _get_problem_options(invocation)
    compile_cache.enable_cache()
    options: SpecTable = {"items": items, "policies": policy or (), "learn_from": learn_from, "context": context or ()}
    result = api.backtest(history, holdout, seed, season=season, **options, **problem)
    out = out or Path("results", f"{file.stem}-{backtest_report.compute_backtest_hash(result)}")
    report_path = result.report(out)
    rows = backtest_report.format_policy_rows(result)
    if items:
        console.print_text(result.description.removeprefix(history.attrs["description"]).strip())
    console.print_paragraphs(*backtest_report.format_findings(result))
    console.print_table(rows, right_aligned=tuple(rows.columns[1:]))
    console.print_paragraphs(*backtest_report.format_caveats(result))
    console.print_text(f"Recommended levels: {report_path.with_name('recommendations.csv')}")
    console.print_text(f"Report: {report_path}")


@app.command("fit")
@add_options(*PROBLEM_OPTIONS, *READ_OPTIONS)
def fit_demand(
    invocation: typer.Context,
    file: FileArgument,
    out: Annotated[Path | None, typer.Option(help="The spec to write; by default FILE's name with .toml.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Fit only this item. Repeatable.")] = None,
    **_: object,
) -> None:
    """Fit a demand model to each item, and write a runnable spec."""
    import tomli_w

    from jaxinv.report.text import format_number

    out = _validate_new_path(out or Path(f"{file.stem}.toml"))
    history = _read_history(file, invocation)
    problem = _get_problem_options(invocation)
    for name in set(only or ()) - set(history["item"]):
        raise InputError(f"{file}: there is no item {name!r}; {format_suggestions(name, history['item'].unique())}")
    spec, items = api.fit(history[history["item"].isin(only)] if only else history, **problem)
    out.write_text(tomli_w.dumps(spec), encoding="utf-8")
    formatted_columns = items.select_dtypes(float).map(format_number)
    rows = items.assign(**formatted_columns).fillna("-")
    rows = rows.rename(columns=lambda name: name.replace("_", " ").capitalize())
    console.print_table(rows, right_aligned=tuple(rows.columns[2:-1]))
    console.print_text(f"Wrote {out}. Run it with: jaxinv run {out}")


@app.command("allocate")
@add_options(*REQUEST_LOG_OPTIONS)
def allocate_request(
    invocation: typer.Context,
    file: FileArgument,
    request: Annotated[float, typer.Option(help="The amount of the current request.")],
    requested: Annotated[str | None, typer.Option(help="The column of requested amounts.")] = None,
    needed: Annotated[str | None, typer.Option(help="The column of amounts actually needed.")] = None,
    allocated: Annotated[str | None, typer.Option(help="The column of allocated amounts, if any.")] = None,
    underage_cost: Annotated[float, typer.Option(help="The cost per unit allocated below the need.")] = 3,
    overage_cost: Annotated[float, typer.Option(help="The cost per unit allocated above the need.")] = 1,
    discount: Annotated[float, typer.Option(help="The discount factor per request.")] = 0.95,
    biases: Annotated[int, typer.Option(help="The maximum number of bias levels.")] = 5,
    holdout: Annotated[float, typer.Option(help="The fraction of the log on which the policies are evaluated.")] = 0.5,
    **_: object,
) -> None:
    """Learn a requester's bias from a log, evaluate the policies on it, and allocate the current request."""
    from jaxinv.engine import compile_cache
    from jaxinv.report.text import format_number

    compile_cache.enable_cache()
    result = api.allocate(file, **{name: value for name, value in invocation.params.items() if name != "file"})
    console.print_text(result.description)
    bias_format = ".1%" if result.is_share else ",.4g"
    bias_unit = " of the request" if result.is_share else ""
    bias_levels = ", ".join(format(bias, bias_format) for bias in result.game.sets()[0])
    console.print_text(f"Requests exceed needs by about {bias_levels}{bias_unit}.")
    heading = f"Mean cost, last {result.replay['requests'][0]:,} requests"
    rows = result.replay.sort_values("cost")
    table = rows[["policy"]].set_axis(["Policy"], axis=1).assign(**{heading: rows["cost"].map(format_number)})
    console.print_table(table, right_aligned=(heading,))
    allocation = format_number(result.allocation)
    console.print_text(f"For a request of {request:,.10g}, allocate {allocation}.")


@app.command("example")
def write_example(name: Literal["sales", "items", "requests"]) -> None:
    """Write a small synthetic input file for `orders`, `backtest`, `fit` or `allocate` to the working directory."""
    path = _validate_new_path(Path(f"{name}.csv"))
    path.write_bytes((resources.files("jaxinv") / "examples" / path.name).read_bytes())
    console.print_text(f"Wrote {path}")


def _find_unused_path(stem: str) -> Path:
    """Return the first of results/STEM.csv, results/STEM-2.csv, ... that does not exist."""
    paths = (Path("results", f"{stem}-{index}.csv" if index > 1 else f"{stem}.csv") for index in count(1))
    return next(path for path in paths if not path.exists())


def _validate_new_path(path: Path) -> Path:
    """Return `path` with `~` expanded, or raise an `InputError` if it exists."""
    path = expand_path(path)
    if path.exists():
        raise InputError(f"{path}: already exists, and was not overwritten")
    return path
