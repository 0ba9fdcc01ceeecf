"""The public functions for sweeps and for users' data. They import JAX and pandas only when called."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from jaxinv.errors import InputError
from jaxinv.out_of_memory import report_out_of_memory

if TYPE_CHECKING:
    import pandas as pd

    from jaxinv.events import Callback
    from jaxinv.io.table import Source
    from jaxinv.library import PolicySource
    from jaxinv.replenishment.allocation import Allocation
    from jaxinv.replenishment.backtest import Backtest
    from jaxinv.replenishment.fitting import Fit
    from jaxinv.results import Results

FilePath = str | os.PathLike[str]
Option: TypeAlias = Any  # a keyword argument that is forwarded, and validated at run time by its receiver


def run(
    spec: FilePath | dict[str, Option],
    out: FilePath | None = None,
    *,
    workers: int | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    log: str | Iterable[str] = (),
) -> Results:
    """Run a sweep.

    >>> problem = {"kind": "inventory", "demand": "poisson"}
    >>> policy = {"kind": "base_stock", "level": [12, 14]}
    >>> results = run({"problem": problem, "policy": policy, "replications": 8, "confirm_replications": 0})
    >>> len(results.runs)
    16

    Args:
        spec: A path, the name of a built-in study, or a dict with the keys of a spec.
        out: The directory to store the results in, or to resume from. By default they stay in memory.
        workers: The number of simulation threads; by default two for each GPU, or else one for each core. It is
            reduced if the threads would not fit in memory.
        callbacks: Functions that receive each `ProgressEvent`, `ValidationEvent` and `SearchEvent`, from any thread
            but one call at a time. An exception in one stops the sweep, which can be resumed from `out`.
        log: The trackers to log to: "tensorboard", "mlflow" or both. Each needs the extra of its name, and `out`.

    Returns:
        The tables, the report and the best policies of the sweep.

    Raises:
        InputError: If an argument is invalid, a tracker is not installed, or the sweep runs out of memory.
    """
    from jaxinv.engine import runner
    from jaxinv.engine.jax_backend import start_backend
    from jaxinv.engine.plan import Plan
    from jaxinv.results import Results
    from jaxinv.spec.spec import load_spec
    from jaxinv.tracking import loggers

    callback_list = list(callbacks) if isinstance(callbacks, Iterable) and not callable(callbacks) else [callbacks]
    if not all(map(callable, callback_list)):
        raise InputError(f"callbacks must be a function of one event, or a list of them; got callbacks={callbacks!r}")
    writers = loggers.import_writers(log)
    if writers and out is None:
        raise InputError(f"log={log!r} needs `out`, the directory that stores the results and their logs")
    start_backend()
    with report_out_of_memory("the sweep"):
        plan = Plan(load_spec(spec))
        store = runner.open_store(plan, out)
        with loggers.attach_loggers(writers, store, callback_list) as callback:
            runner.run_sweep(plan, store, workers, callback)
    return Results([store], trusted=True)


def load(folder: FilePath, *others: FilePath) -> Results:
    """Open stored results. This executes no code that their spec names, and does not import JAX.

    Args:
        folder: The output directory of a sweep.
        *others: Further output directories, whose results are combined with it.

    Returns:
        The results. While an extension of a sweep is unfinished, they are those of the last finished spec, and
        `complete` is false.

    Raises:
        InputError: If a directory contains no results.
    """
    from jaxinv.results import Results
    from jaxinv.store.directory_store import DirectoryStore

    return Results([DirectoryStore(path).select_readable_generation() for path in (folder, *others)])


def read_history(path: Source, **options: Option) -> pd.DataFrame:
    """Read a demand history from CSV, TSV, Excel, Parquet or a DataFrame.

    Args:
        path: The file, or the DataFrame.
        **options: What cannot be inferred from the file: `item`, `date` and `quantity` (one or more column names),
            `period`, `layout`, `date_order`, `decimal`, `returns`, `totals`, `stray_dates`, `header_rows`, `encoding`
            and `sheet`. `where` keeps rows by their values, as `{"Type": "Sale"}` or `"Type!=Cancelled"`. `sign` is -1
            if demand is negative, or a condition that selects the returns. Also `in_stock`, a column or a second file,
            and `context`, the columns to keep for `orders`.

    Returns:
        A table with the columns `item`, `period` and `quantity`. `.attrs["description"]` summarizes what was read.

    Raises:
        InputError: If the file is invalid or ambiguous. The message names the location, the candidates, and the
            option that resolves it.
    """
    from jaxinv.io.history import read_history

    return read_history(path, **options)


def fit(history: pd.DataFrame, **problem: Option) -> Fit:
    """Fit a demand model to each item of a history.

    Args:
        history: A table from `read_history`.
        **problem: The parameters of an inventory problem: `lead_time`, `unmet`, and the four costs.

    Returns:
        A spec with one problem for each item, and a table of the fitted models.
    """
    from jaxinv.replenishment.fitting import fit_demand_models

    return fit_demand_models(history, problem)


def backtest(
    history: pd.DataFrame,
    holdout: float = 0.3,
    seed: int = 0,
    *,
    items: Source | None = None,
    policies: PolicySource | Iterable[PolicySource] = (),
    learn_from: str = "demand",
    context: str | Iterable[str] = (),
    season: int | None = None,
    **problem: Option,
) -> Backtest:
    """Select a policy on the earlier periods of each item, replay it on the held-out periods, and refit it on all.

    Args:
        history: A table from `read_history`.
        holdout: The fraction of each item's periods that is held out.
        seed: The seed of the tuning and the training.
        items: As for `orders`, but `on_hand` is optional. `reorder_point` and `order_up_to` are the current levels.
        policies: Further policies to replay, each as `train` takes it. A table may have a `name`.
        learn_from: With "sales", a policy does not observe the demand that it loses.
        context: As for `orders`.
        season: As for `orders`.
        **problem: As for `orders`.

    Returns:
        The replayed runs, their summary, and the recommendation for each item.
    """
    from jaxinv.replenishment.backtest import run_backtest

    return run_backtest(
        history,
        holdout,
        seed,
        problem,
        items=items,
        policies=policies,
        learn_from=learn_from,
        context=context,
        season=season,
    )


def orders(
    history: pd.DataFrame,
    items: Source,
    *,
    context: str | Iterable[str] = (),
    season: int | None = None,
    seed: int = 0,
    **problem: Option,
) -> pd.DataFrame:
    """Compute each item's order for the period after the history's last.

    Args:
        history: A table from `read_history`.
        items: A file or DataFrame with `item`, `on_hand`, and any open orders as `due_1`, `due_2` and so on, or
            with due dates. It may give a `status`, and override an item's costs, `lead_time`, `pack_size`,
            `min_order` or `fill_rate`.
        context: The history's columns that are known in advance, such as a promotion or an external forecast.
        season: The number of periods in a season; by default a week of days, or a year of longer periods.
        seed: The seed of the tuning and the training.
        **problem: The defaults of `lead_time` (in periods, or such as "14 days"), `unmet` and the four costs. Also the
            reading options of `items`: `decimal`, `date_order`, `encoding`, `items_sheet`, `items_header_rows` and
            `items_where`.

    Returns:
        A row for each item, with its order, its forecast and its target level.
    """
    from jaxinv.replenishment.ordering import compute_orders

    return compute_orders(history, items, context, season, seed, problem)


def allocate(log: Source, request: float, **options: Option) -> Allocation:
    """Learn a requester's bias from a log, replay the policies on the log, and allocate for the next request.

    Args:
        log: A file or DataFrame with a row for each request, oldest first unless it has dates.
        request: The amount of the next request.
        **options: The columns `requested`, `needed` and `allocated`; `biases`, `underage_cost`,
            `overage_cost`, `discount`, `holdout`; and `date`, `date_order`, `decimal`, `encoding`, `sheet`, `where`,
            `header_rows`.

    Returns:
        The amount to allocate, with the replay's costs and the posterior.
    """
    from jaxinv.replenishment.allocation import recommend_allocation

    return recommend_allocation(log, request, **options)
