"""`jaxinv orders`, against refitting AutoETS. JAXINV_BENCH_DATA may name a directory with the VN2 files."""

import tempfile

import numpy as np
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

import jaxinv
from bench.contest import PROBLEM_PARAMETERS
from bench.harness import (
    Row,
    find_data_file,
    format_at_least,
    format_at_most,
    format_duration,
    measure_best_times,
    measure_seconds,
    run_cli,
)
from bench.release import RELEASE_NAME, extract_release

CLI_OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in PROBLEM_PARAMETERS.items()]
AUTOETS_STRIDE = 10  # AutoETS is timed on every 10th series, and extrapolated


def generate_synthetic_sales():
    """Return seasonal weekly sales with the shape of the VN2 data."""
    rng = np.random.default_rng(0)
    weeks = pd.date_range("2021-04-12", periods=157, freq="7D", name="period")
    means = rng.lognormal(0, 1.3, 599) * np.resize(rng.lognormal(0, 0.3, 52), 157)[:, None]
    sales = pd.DataFrame(rng.poisson(means), weeks).add_prefix("item ")
    return sales.melt(ignore_index=False, var_name="item", value_name="quantity").reset_index()


def run_orders(history, **options):
    """Run `jaxinv orders` on `history` in a new process. `options` are those of `run_cli`."""
    with tempfile.TemporaryDirectory() as directory:
        history.to_csv(f"{directory}/sales.csv", index=False)
        history[["item"]].drop_duplicates().assign(on_hand=2).to_csv(f"{directory}/items.csv", index=False)
        files = f"{directory}/sales.csv", "--items", f"{directory}/items.csv", "--out", f"{directory}/orders.csv"
        return run_cli("orders", *files, *CLI_OPTIONS, **options)


def generate_rows():
    """Yield the cold and cached times of the command, and the warm time of `jaxinv.orders`."""
    source = find_data_file("vn2-sales.csv")
    history = (
        jaxinv.read_history(source, in_stock=find_data_file("vn2-in-stock.csv"))
        if source
        else generate_synthetic_sales()
    )
    with tempfile.TemporaryDirectory() as directory, extract_release() as release_directory:
        # Interleaved, and the best of three, as for warm jobs.
        pairs = [[run_orders(history), run_orders(history, directory=release_directory)] for _ in range(3)]
        cold, release = map(min, zip(*pairs, strict=True))
        _, cached = (run_orders(history, cache_directory=directory) for _ in range(2))
    tenfold = run_orders(pd.concat(history.assign(item=history["item"] + f" #{copy}") for copy in range(10)))
    name = "VN2" if source else "made-up sales"
    yield Row(
        f"`jaxinv orders`, {name}, 599 items x 157 weeks, cold",
        str(cold),
        f"{RELEASE_NAME} {release}",
        format_at_most(cold.seconds / release.seconds, 0.5),
    )
    yield Row("The same, with its compiles cached", str(cached))
    target_check = (
        f"{format_at_most(tenfold.seconds / cold.seconds, 10)}; {format_at_most(tenfold.gigabytes, 4, ' GB')}"
    )
    yield Row("Ten times the items, cold", str(tenfold), target_check=target_check)

    items = history[["item"]].drop_duplicates().assign(on_hand=2)
    (jaxinv_seconds,) = measure_best_times(lambda: jaxinv.orders(history, items, **PROBLEM_PARAMETERS), rounds=2)
    series = history.rename(columns={"item": "unique_id", "period": "ds", "quantity": "y"})[["unique_id", "ds", "y"]]
    series = series[series["unique_id"].isin(items["item"][::AUTOETS_STRIDE])]
    autoets = StatsForecast([AutoETS(season_length=52)], "7D", n_jobs=-1)
    autoets_seconds = (
        measure_seconds(lambda: autoets.forecast(3, series, level=[80])) * len(items) / series["unique_id"].nunique()
    )
    yield Row(
        "`jaxinv.orders`, warm",
        format_duration(jaxinv_seconds),
        f"AutoETS {format_duration(autoets_seconds)}",
        format_at_least(autoets_seconds / jaxinv_seconds, 10),
    )
