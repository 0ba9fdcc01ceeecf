"""Sentences on pairs of policies: which is better, by how much, and whether they are equivalent."""

from collections.abc import Iterator

import pandas as pd

from jaxinv.analysis.comparisons import IDENTICAL, NOT_SIGNIFICANT, OUT_OF_BOUNDS, POWER, UNRANKED
from jaxinv.analysis.result_index import ResultIndex
from jaxinv.analysis.tables import Tables
from jaxinv.report.policy_names import get_cross_referenced_name, get_full_name
from jaxinv.report.text import (
    VERDICT_LABELS,
    format_all_problems,
    format_interval,
    format_margin,
    format_names,
    format_number,
    format_percent,
    format_percent_interval,
)

_MAX_ANSWERED_PAIRS = 2  # in the opening sentence
_MAX_LISTED_PROBLEMS = 4
_UNTESTED_CAUSES = {UNRANKED: "runs failed", OUT_OF_BOUNDS: "a bound was violated"}


def describe_requested_pairs(results: Tables) -> Iterator[str]:
    """Yield the answer for the first pairs of the spec's `report.compare`, and then the details of each pair."""
    result_index = results.result_index
    rows_by_pair = dict(iter(results.questions.groupby(["policy", "baseline"], sort=False)))
    if not rows_by_pair:
        return
    pairs = [pair for pair in dict.fromkeys(result_index.report_options["compare"]) if pair in rows_by_pair]
    answers = [_summarise_pair(result_index, rows_by_pair[pair]) for pair in pairs[:_MAX_ANSWERED_PAIRS]]
    yield f"In mean {result_index.objective.metric}, {'; '.join(answers)}."
    for pair in pairs:
        rows = rows_by_pair[pair]
        if len(rows) == 1:
            names = [get_cross_referenced_name(result_index, name) for name in pair]
            yield f"On {rows['problem'].iloc[0]}, {describe_comparison(result_index, rows.iloc[0], *names)}."
        else:
            yield _describe_pair(result_index, rows, results.pooled.set_index(["policy", "baseline"]).loc[pair])


def _summarise_pair(result_index: ResultIndex, rows: pd.DataFrame) -> str:
    """Return the clause that classifies one pair on all its problems."""
    policy, baseline = (get_full_name(result_index, rows[column].iloc[0]) for column in ("policy", "baseline"))
    margin = format_margin(result_index.equivalence_margins[0])
    scope = _format_scope(rows)
    verdicts = rows["verdict"]
    significant_counts = {
        VERDICT_LABELS.get(verdict, verdict): (verdicts == verdict).sum()
        for verdict in result_index.objective.verdict_labels
    }
    for label, count in significant_counts.items():
        if count == len(rows):
            qualifier = f", by less than {margin}" if rows["equivalent"].all() else ""
            return f"{policy} is {label} than {baseline} on {scope}{qualifier}"
    if rows["equivalent"].all():
        exceptions = _format_counts(significant_counts)
        qualifier = f", though significantly {exceptions}" if exceptions else ""
        return f"{policy} is equivalent to {baseline} within {margin} on {scope}{qualifier}"
    is_unsettled = _mark_unsettled(rows)
    if is_unsettled.all():
        return f"the data cannot settle {policy} against {baseline} on {_format_scope(rows, is_negated=True)}"
    is_untested = verdicts.isin(list(_UNTESTED_CAUSES))
    if is_untested.all():
        return f"{policy} cannot be compared with {baseline} on {_format_scope(rows, is_negated=True)}"
    counts = significant_counts | {
        f"equivalent within {margin}": (rows["equivalent"] & verdicts.isin([NOT_SIGNIFICANT, IDENTICAL])).sum(),
        "not settled": is_unsettled.sum(),
        "not tested": is_untested.sum(),
    }
    return f"{policy} against {baseline} is {_format_counts(counts)} of {len(rows)} problems"


def _describe_pair(result_index: ResultIndex, rows: pd.DataFrame, pooled: pd.Series) -> str:
    """Return one pair's pooled effect, and the problems on which it has each outcome."""
    names = (get_cross_referenced_name(result_index, rows[column].iloc[0]) for column in ("policy", "baseline"))
    clauses = []
    if pooled["problems"]:
        effect = f"{format_percent(pooled['relative_difference'], '+')} pooled"
        if pooled["problems"] < len(rows):
            effect += f" over {pooled['problems']} of {len(rows)} problems"
        if pooled["units"] > 1:
            effect += f" (95% interval {format_percent_interval(pooled['relative_low'], pooled['relative_high'])})"
        clauses.append(effect)
    clauses += _describe_differences(result_index, rows)
    all_problems = "both" if len(rows) == 2 else f"all {len(rows)}"
    equivalences = [
        f"within {format_margin(margin)} on {count if count < len(rows) else all_problems}"
        for margin in result_index.equivalence_margins
        if (count := (rows["equivalent_within"] <= margin).sum())
    ]
    if equivalences:
        clauses.append(f"equivalent {' and '.join(equivalences)}")
    unsettled = rows[_mark_unsettled(rows)]
    if len(unsettled):
        clauses.append(f"the data cannot settle {_format_problems(unsettled, len(rows), max_count=8)}")
    sentence = f"{' vs '.join(names)}: {'; '.join(clauses)}."
    sample_size = unsettled["units_needed"].median()
    if len(unsettled) == len(rows) and sample_size > 0:
        sentence += f" {POWER:.0%} power on half of them needs about {sample_size:,.0f} {unsettled['unit'].iloc[0]}."
    return sentence


def _describe_differences(result_index: ResultIndex, rows: pd.DataFrame) -> Iterator[str]:
    """Yield a clause for each `verdict` of a pair, except for not significant."""
    for verdict in (*result_index.objective.verdict_labels, IDENTICAL, *_UNTESTED_CAUSES):
        matching = rows[rows["verdict"] == verdict]
        if matching.empty:
            continue
        problems = _format_problems(matching, len(rows))
        if verdict == IDENTICAL:
            yield f"identical on {problems}"
        elif verdict in _UNTESTED_CAUSES:
            yield f"not tested on {problems}, because {_UNTESTED_CAUSES[verdict]}"
        else:
            extremes = matching["relative_difference"].abs().agg(["min", "max"])
            size_range = " to ".join(dict.fromkeys(map(format_percent, extremes)))
            yield f"{VERDICT_LABELS.get(verdict, verdict)} on {problems}, by {size_range}"


def describe_comparison(result_index: ResultIndex, row: pd.Series, policy: str, baseline: str) -> str:
    """Return the clause for one row of a table of comparisons, whose policies it calls `policy` and `baseline`."""
    objective = result_index.objective
    verdict = row["verdict"]
    if verdict in _UNTESTED_CAUSES:
        return f"{policy} and {baseline} are not compared, because {_UNTESTED_CAUSES[verdict]}"
    if verdict == IDENTICAL:
        return f"{policy} and {baseline} have the same {objective.metric} in every run"
    if row["units"] < 2:
        return f"{policy} vs {baseline} cannot be tested with a sample size of 1"
    better, worse = (policy, baseline) if objective.sign * row["difference"] < 0 else (baseline, policy)
    low, high = (-row["high"], -row["low"]) if row["difference"] < 0 else (row["low"], row["high"])
    size = f"{format_number(abs(row['difference']), (high - low) / 2)} (95% interval {format_interval(low, high)})"
    equivalence = f"equivalent within {format_margin(row['equivalent_within'])}"
    is_equivalent = pd.notna(row["equivalent_within"])
    if verdict != NOT_SIGNIFICANT:
        clause = f"{better} is {objective.verdict_labels[0]} than {worse} by {size}"
        return f"{clause}, but they are {equivalence}" if is_equivalent else clause
    outcome = "not significant after Holm's correction" if low > 0 else "not significant"
    if is_equivalent:
        return f"{policy} and {baseline} are {equivalence}; their difference of {size} is {outcome}"
    clause = f"the difference of {size} in favour of {better} over {worse} is {outcome}"
    if row["note"]:
        return f"{clause}, because too few runs contain the costly rare event"
    if row["units_needed"] > 0:
        return f"{clause}; {POWER:.0%} power needs about {row['units_needed']:,.0f} {row['unit']}"
    return clause


def _mark_unsettled(rows: pd.DataFrame) -> pd.Series:
    """Return which comparisons were tested, and are neither significantly different nor equivalent."""
    return rows["verdict"].isin([NOT_SIGNIFICANT, IDENTICAL]) & ~rows["equivalent"]


def _format_scope(rows: pd.DataFrame, is_negated: bool = False) -> str:
    if len(rows) == 1:
        return str(rows["problem"].iloc[0])
    return f"any of {len(rows)} problems" if is_negated else format_all_problems(len(rows))


def _format_problems(rows: pd.DataFrame, total_count: int, max_count: int = _MAX_LISTED_PROBLEMS) -> str:
    if len(rows) < total_count:
        return format_names(rows["problem"], max_count)
    return format_all_problems(total_count)


def _format_counts(counts: dict[str, int]) -> str:
    """Format the nonzero counts, as in "cheaper on 2, more expensive on 1 and not settled on 3"."""
    phrases = [f"{label} on {count}" for label, count in counts.items() if count]
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))
