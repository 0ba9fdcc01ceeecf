"""Format the result of `jaxinv.orders` for the terminal."""

import pandas as pd

from jaxinv.io.messages import format_period
from jaxinv.replenishment.exceptions import EXCEPTION_NAMES
from jaxinv.report.text import format_percent


def format_order_period(orders: pd.DataFrame) -> str:
    """Format the period that the orders are for."""
    return format_period(orders.attrs["period"])


def format_order_rows(orders: pd.DataFrame, max_rows: int) -> pd.DataFrame:
    """Format all items, or the `max_rows` largest orders if there are more."""
    shown = orders if len(orders) <= max_rows else orders.query("order > 0").nlargest(max_rows, "order")
    columns = {"Item": shown["item"]}
    columns["Order"] = shown["order"].map("{:,.12g}".format)
    columns["Recent sales"] = shown["recent_sales"].map("{:,.1f}".format)
    columns |= {name.capitalize(): shown[name].map("{:,.12g}".format) for name in ("position", "level")}
    columns["Forecast"] = shown["forecast"].map("{:,.1f}".format)
    columns["Fill rate"] = shown["expected_fill_rate"].map(format_percent)
    return pd.DataFrame(columns)


def format_exceptions(orders: pd.DataFrame, max_rows: int) -> list[str]:
    """Return the counts of the exceptions, and a line for each of at most `max_rows` items.

    The kinds of exception take turns, each starting from its largest order, so that a frequent kind hides no other.
    """
    flagged = orders[orders["exceptions"] != ""].sort_values("order", ascending=False, kind="stable")
    if flagged.empty:
        return ["No exceptions."]
    kinds = flagged["exceptions"].str.split("; ").explode()
    counts = kinds.value_counts()
    count_text = ", ".join(f"{name}: {counts[name]:,}" for name in EXCEPTION_NAMES if name in counts)
    ranks = kinds.groupby(kinds.to_numpy()).cumcount().groupby(level=0).min()
    shown = flagged[flagged.index.isin(ranks.nsmallest(max_rows).index)]
    lines = [f"Exceptions on {len(flagged):,} of the {len(orders):,} items ({count_text}):"]
    lines += [
        f"- {row.item}, order {row.order:,.12g}. {row.note[0].upper()}{row.note[1:]}." for row in shown.itertuples()
    ]
    if len(flagged) > max_rows:
        lines.append(f"- The other {len(flagged) - max_rows:,} are in the file's `note` column.")
    return lines


def format_order_summary(orders: pd.DataFrame, max_rows: int) -> str:
    """Summarize the total order, and state whether the table was truncated to `max_rows`."""
    ordered_count = (orders["order"] > 0).sum()
    summary = (
        f"For period {format_order_period(orders)}, order {orders['order'].sum():,.12g} units, "
        f"of {ordered_count:,} of the {len(orders):,} items. "
        f"Recent sales are per period, over the last {orders.attrs['recent_periods']}."
    )
    return f"{summary} The {max_rows} largest orders are above." if ordered_count > max_rows else summary
