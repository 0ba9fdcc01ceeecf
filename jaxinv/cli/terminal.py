"""The terminal output of a sweep's results."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxinv.cli.console import MAX_ROWS, format_table, print_paragraphs, print_table, print_text, print_wrapped

if TYPE_CHECKING:
    from jaxinv.results import Results

_MAX_PROBLEM_ROWS = 40
_MAX_BRIEF_POLICIES = 8  # with more, only `--details` prints their best points and exact values


def print_results(results: Results, details: bool) -> None:
    """Print the verdict, a table and the caveats.

    Args:
        results: The results of a sweep.
        details: Whether to list every best point, even where a table of gaps by problem and policy is shorter.
    """
    from jaxinv.report import verdict
    from jaxinv.report.caveats import build_caveats

    no_verdict = "There is no verdict: no policy completed all its runs within the objective's constraints."
    print_paragraphs(*(verdict.build_findings(results) or [no_verdict]))
    print_text("")
    is_brief = (
        not details
        and results.gaps.dropna(subset="gap")["problem"].nunique() > 1
        and len(results.result_index.policies) > 1
    )
    omits_details = not details and len(results.result_index.policies) > _MAX_BRIEF_POLICIES
    if is_brief:
        _print_gaps(results)
    else:
        _print_best_points(results, omits_details)
    print_text("")
    hint = "--details prints each best point, with its mean and confidence interval."
    hints = [hint] if is_brief or omits_details else []
    print_paragraphs(*build_caveats(results), *hints)


def _print_gaps(results: Results) -> None:
    """Print the table of gaps in the orientation and spacing that need the fewest blocks and lines."""
    table = results.table()
    legend = " An asterisk marks the best." if table.is_best.any(axis=None) else ""
    print_paragraphs(f"{table.description}.{legend}{table.missing_value_note}")
    rows = table.compact_text
    if len(rows) > _MAX_PROBLEM_ROWS + 1:
        print_text(f"Showing the first {_MAX_PROBLEM_ROWS} of {len(rows) - 1:,} problems, and the mean of all.")
        rows = rows.iloc[[*range(_MAX_PROBLEM_ROWS), -1]]
    transposed = rows.iloc[:, 1:].set_axis(rows.iloc[:, 0]).T.reset_index(names="Policy", allow_duplicates=True)
    layouts = [
        format_table(frame, set(frame.columns[1:]), spacing) for spacing in (2, 1) for frame in (rows, transposed)
    ]
    print_text("\n".join(min(layouts, key=lambda lines: (lines.count(""), len(lines)))))


def _print_best_points(results: Results, omits_details: bool) -> None:
    from jaxinv.report.text import EXACT_VALUE_CAPTION, format_summary

    table = format_summary(results)
    if omits_details:
        table = table.drop(columns=["Cost per period", "Lower bound", "Exact", "Best point"], errors="ignore")
    for index, (problem, rows) in enumerate(table.head(MAX_ROWS).groupby("Problem", sort=False)):
        print_text(f"\n{problem}" if index else problem)
        metrics = rows.drop(columns=["Problem", "Rank", "Best point"], errors="ignore")
        print_table(metrics, metrics.columns[2:])
        for policy, point in zip(rows["Policy"], rows.get("Best point", ()), strict=False):
            if point:
                print_wrapped(f"{policy}: {point}")
    if len(table) > MAX_ROWS:
        print_text(f"... and {len(table) - MAX_ROWS:,} more best points.")
    if "Exact" in table:
        print_paragraphs(EXACT_VALUE_CAPTION)
