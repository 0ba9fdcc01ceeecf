"""Format numbers, names and the summary table as text."""

import math
from collections.abc import Iterable

import pandas as pd

from jaxinv.analysis.comparisons import NOT_SIGNIFICANT
from jaxinv.analysis.manifest_entries import MetricRole
from jaxinv.analysis.tables import Tables

EXACT_VALUE_CAPTION = (
    "Exact is the solver's expected cost per scored period, or per period in the long run where marked. With "
    "discounting it weights early periods more, whereas the cost per period is undiscounted."
)
# The columns `verdict` and `bounds` keep their documented values; text shows these instead.
VERDICT_LABELS = {NOT_SIGNIFICANT: "not significant", "dearer": "more expensive"}
_BOUNDS_LABELS = {"held": "satisfied", "broken": "violated", "open": "inconclusive"}


def format_number(value: float, margin: float = math.nan) -> str:
    """Format `value` with the digits that its `margin` of error supports, or else with about five.

    Examples:
        >>> format_number(1234.5678, margin=0.5), format_number(1234.5678, margin=30)
        ('1,234.57', '1,235')
    """
    if not math.isfinite(value):
        return "-"
    scale = margin if margin > 0 else abs(value) / 1000 or 10
    if abs(value) >= 1e12 or (0 < abs(value) < 1e-5 and scale < 1e-5):
        return f"{value:.4g}"
    decimals = min(6, max(0, 1 - math.floor(math.log10(scale))))
    return f"{value:z,.{decimals}f}"


def format_count(count: float) -> str:
    """Format `count` without decimals. It may be NaN."""
    return format_number(count, margin=10)


def format_interval(low: float, high: float) -> str:
    """Format an interval as "low to high", with the digits that its width supports."""
    margin = (high - low) / 2
    return f"{format_number(low, margin)} to {format_number(high, margin)}" if math.isfinite(margin) else "-"


def format_percent(fraction: float, sign: str = "") -> str:
    """Format `fraction` as a percentage. `sign` is the sign option of a format specification, such as "+"."""
    return f"{fraction:{sign}z,.{2 if abs(fraction) < 0.1 else 1}%}" if math.isfinite(fraction) else "-"


def format_percent_interval(low: float, high: float) -> str:
    """Format an interval of fractions as signed percentages."""
    return f"{format_percent(low, '+')} to {format_percent(high, '+')}" if math.isfinite(high - low) else "-"


def format_margin(margin: float) -> str:
    """Format an equivalence margin as a percentage, without trailing zeros."""
    return f"{100 * margin:g}%" if math.isfinite(margin) else "-"


def format_all_problems(count: int) -> str:
    """Return the phrase for all of `count` problems."""
    return "both problems" if count == 2 else f"all {count} problems"


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """List the first `max_count` names within a sentence, and count the others."""
    names = list(map(str, names))
    separator = "; " if any("," in name for name in names) else ", "
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return separator.join(names[:max_count]) + suffix


def format_metric_names(results: Tables, role: MetricRole) -> str:
    """List the metrics that have `role` in the problems' `accounts`."""
    return " or ".join(f"`{name}`" for name in results.result_index.get_metric_names(role))


def get_objective_columns(results: Tables) -> tuple[str, str, str]:
    """Return the summary's column names for the objective's mean and its interval."""
    if "objective" in results.summary:
        return "objective", "objective_low", "objective_high"
    return "cost", "low", "high"


def format_summary(results: Tables) -> pd.DataFrame:
    """Return the summary as strings, with each problem's best policy first."""
    table = results.summary.sort_values(["problem", "rank"], kind="stable")
    objective = results.result_index.objective
    mean, low, high = (table[name] for name in get_objective_columns(results))
    columns = {
        "Problem": table["problem"].astype(str),
        "Rank": ["-" if pd.isna(rank) else str(rank) for rank in table["rank"]],
        "Policy": table["policy"].astype(str),
        "Given": table["given"],
        f"Mean {objective.metric}": list(map(format_number, mean, (high - low) / 2)),
        "95% interval": list(map(format_interval, low, high)),
    }
    if not results.optima.empty:
        gap_metrics = " or ".join(results.result_index.gap_metrics)
        columns[f"Gap in {gap_metrics}"] = [format_percent(gap, "+") for gap in table["gap"]]
    if objective.bounds:
        columns |= {bound.metric: table[bound.metric].map(format_number) for bound in objective.bounds}
        columns["Bounds"] = [_BOUNDS_LABELS.get(status, "") for status in table["bounds"]]
    if "exact_value" in table or "lower_bound" in table:
        columns["Cost per period"] = _format_column(table["cost_per_period"], 1000)
    if "lower_bound" in table:
        columns["Lower bound"] = _format_column(table["lower_bound"], 10_000)
    if "exact_value" in table:
        errors = (table["exact_high"] - table["exact_low"]) / 2
        is_long_run = table.reindex(columns=["long_run"])["long_run"] == 1
        columns["Exact"] = list(map(_format_exact_value, table["exact_value"], errors, is_long_run))
    if "exact_cost" in table:
        columns["Exact cost"] = _format_column(table["exact_cost"], 100_000)
    if "departure_rate" in table:
        columns["Departure rate"] = list(map(format_percent, table["departure_rate"]))
    if "outside_range" in table and table["outside_range"].any():
        columns["Outside training range"] = table["outside_range"]
    details = list(map(_format_details, table["best_point"], table["edge"], table["note"], table["tune_failed"]))
    if any(details):
        columns["Best point"] = details
    return pd.DataFrame(columns)


def _format_column(values: pd.Series, resolution: int) -> list[str]:
    """Format each value as if its margin of error were one part in `resolution`."""
    return list(map(format_number, values, values.abs() / resolution))


def _format_exact_value(value: float, error: float, is_long_run: bool) -> str:
    """Omit an `error` that is smaller than the displayed precision."""
    margin = max(error, abs(value) / 1e4)
    text = format_number(value, margin)
    if error >= margin > 0:
        text += f" ± {format_number(error, error)}"
    return f"{text} (long run)" if is_long_run else text


def _format_details(best_point: str, grid_boundary: str, note: str, failure_rate: float) -> str:
    parts = [best_point, grid_boundary and f"try a {grid_boundary}", note]
    if failure_rate and not note:
        parts.append(f"{format_percent(failure_rate)} of tune runs failed")
    return "; ".join(filter(None, parts))
