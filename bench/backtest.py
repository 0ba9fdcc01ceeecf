"""Backtests in a new process. JAXINV_BENCH_DATA may name a directory with carparts.csv."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bench.harness import Row, find_data_file, format_at_most, run_cli, run_python


def generate_synthetic_sales():
    """Return intermittent monthly demand with the shape of the car parts data."""
    rng = np.random.default_rng(0)
    months = pd.date_range("1998-01", periods=51, freq="MS").strftime("%b-%y")
    return pd.DataFrame(
        rng.negative_binomial(0.5, rng.uniform(0.2, 0.9, (2674, 1)), (2674, 51)), columns=months
    ).rename_axis("Part")


def generate_rows():
    """Yield the time and memory of `backtest` at two item counts, and of `fit`."""
    source = find_data_file("carparts.csv")
    sales = pd.read_csv(source, index_col=0, dtype=str) if source else generate_synthetic_sales()
    with tempfile.TemporaryDirectory() as directory:
        sales.to_csv(f"{directory}/one.csv")
        pd.concat(sales.rename(index=lambda part, copy=copy: f"{part}-{copy}") for copy in range(10)).to_csv(
            f"{directory}/ten.csv"
        )
        original, tenfold = (
            run_cli("backtest", f"{directory}/{name}.csv", "--out", f"{directory}/{name}") for name in ("one", "ten")
        )
        python_api = run_python(
            "-c", f"import jaxinv; jaxinv.backtest(jaxinv.read_history({directory + '/one.csv'!r}))"
        )
        fit = run_cli("fit", f"{directory}/one.csv", "--out", f"{directory}/one.toml")
    name = Path(source).name if source else "made-up sales"
    yield Row(
        f"`jaxinv backtest`, {name}, {len(sales):,} items, cold",
        str(original),
        target_check=format_at_most(original.seconds, 30, " s"),
    )
    yield Row(
        "Ten times the items",
        str(tenfold),
        target_check=f"{format_at_most(tenfold.seconds / original.seconds, 10)}; "
        f"{format_at_most(tenfold.gigabytes, 4, ' GB')}",
    )
    yield Row("The first through Python, with no report", str(python_api))
    yield Row("`jaxinv fit` on the first", str(fit))
