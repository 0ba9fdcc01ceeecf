"""The findings of a sweep as sentences: which policy is better, by how much, and whether that is significant."""

from collections.abc import Iterator
from itertools import islice

import pandas as pd

from jaxinv.analysis.comparisons import IDENTICAL, NOT_SIGNIFICANT
from jaxinv.analysis.tables import Tables
from jaxinv.report.pair_findings import describe_comparison, describe_requested_pairs
from jaxinv.report.policy_names import get_cross_referenced_name
from jaxinv.report.text import format_all_problems, format_names, format_number, format_percent, get_objective_columns

_MAX_DETAILED_PROBLEMS = 4  # up to this count, each problem gets its own sentence


def build_findings(results: Tables) -> list[str]:
    """Return the sentences of the verdict. The first is the answer: on the spec's pairs, or else the best policy."""
    return [
        *describe_requested_pairs(results),
        *_describe_best_policies(results),
        *_describe_bounds(results),
        *_describe_optimality_gaps(results),
        *_describe_unimproved_trainings(results),
    ]


def _describe_best_policies(results: Tables) -> Iterator[str]:
    objective = results.result_index.objective
    candidates = results.summary.drop(results.optima.index)
    exclusions = [] if results.optima.empty else ["the optimum"]
    if objective.bounds:
        candidates = candidates[candidates["bounds"] != "broken"]
        exclusions.append("policies that significantly violate a bound")
    criterion = f"the {objective.superlative} mean {objective.metric}"
    if exclusions:
        criterion += f" (excluding {' and '.join(exclusions)})"
    problem_count = results.summary["problem"].nunique()
    sentences_by_policy = _describe_best_by_policy(results, candidates, criterion)
    if problem_count > _MAX_DETAILED_PROBLEMS:
        yield from sentences_by_policy
        return
    if problem_count > 1 and results.questions.empty and candidates["policy"].nunique() > 1:
        yield from islice(sentences_by_policy, 1)
    yield from _describe_best_by_problem(results, candidates, criterion)


def _sort_by_rank(candidates: pd.DataFrame) -> pd.DataFrame:
    return candidates.dropna(subset="rank").sort_values(["problem", "rank"], kind="stable")


def _describe_best_by_problem(results: Tables, candidates: pd.DataFrame, criterion: str) -> Iterator[str]:
    """Yield a sentence for each problem, which compares its two best `candidates`."""
    comparisons = results.comparisons
    objective = results.result_index.objective
    mean, low, high = get_objective_columns(results)
    for problem, rows in _sort_by_rank(candidates).groupby("problem", observed=True):
        best = rows.iloc[0]
        value = format_number(best[mean], (best[high] - best[low]) / 2)
        top_two = set(rows["policy"][:2])
        is_top_pair = comparisons["policy"].isin(top_two) & comparisons["baseline"].isin(top_two)
        matching = comparisons[(comparisons["problem"] == problem) & is_top_pair]
        name = get_cross_referenced_name(results.result_index, best["policy"])
        if len(matching):
            row = matching.iloc[0]
            comparison = describe_comparison(results.result_index, row, row["policy"], row["baseline"])
            yield f"On {problem}, {name} has {criterion}, {value}: {comparison}."
        else:
            yield f"On {problem}, {name} has a mean {objective.metric} of {value}."


def _describe_best_by_policy(results: Tables, candidates: pd.DataFrame, criterion: str) -> Iterator[str]:
    """Yield a sentence for each of `candidates` that ranks first on some problem."""
    ties = results.comparisons[results.comparisons["verdict"].isin([NOT_SIGNIFICANT, IDENTICAL])]
    ties = ties[ties["policy"].isin(candidates["policy"]) & ties["baseline"].isin(candidates["policy"])]
    tied = {pair for column in ("policy", "baseline") for pair in zip(ties["problem"], ties[column], strict=True)}
    best_rows = _sort_by_rank(candidates).drop_duplicates("problem")
    for policy, rows in sorted(best_rows.groupby("policy", observed=True), key=lambda group: -len(group[1])):
        problems = _format_problem_count(rows["problem"], results.summary["problem"].nunique())
        name = get_cross_referenced_name(results.result_index, str(policy))
        if candidates["policy"].nunique() > 1:
            tie_count = sum((problem, policy) in tied for problem in rows["problem"])
            yield (
                f"{name} has {criterion} on {problems}, statistically tied with another policy on "
                f"{tie_count or 'none'}."
            )
        else:
            exception = "" if results.optima.empty else " except the optimum"
            yield f"{name} is evaluated on {problems}, with no other policy{exception}."


def _describe_bounds(results: Tables) -> Iterator[str]:
    if not results.result_index.objective.bounds:
        return
    bounds = " and ".join(map(str, results.result_index.objective.bounds))
    ranked = results.summary.dropna(subset="rank")
    if set(ranked["bounds"]) == {"held"}:
        yield f"Every best point satisfies {bounds}, over its entire 95% interval."
        return
    for status, verb in {"broken": "violates", "open": "may or may not satisfy", "held": "satisfies"}.items():
        for policy, rows in ranked[ranked["bounds"] == status].groupby("policy", observed=True):
            yield f"{policy} {verb} {bounds} on {format_names(rows['problem'])}."


def _describe_optimality_gaps(results: Tables) -> Iterator[str]:
    summary = results.summary
    if "gap" not in summary:
        return
    if "bounds" in summary:
        summary = summary[summary["bounds"] != "broken"]
    gaps = summary.groupby("policy", observed=True)["gap"].median().dropna()
    if gaps.size <= 1:
        return
    gaps = gaps.drop(results.result_index.optimal_policies, errors="ignore").sort_values()
    noun = "gap" if results.result_index.objective.sign > 0 else "shortfall"
    subject = f"The {noun} to the optimum in {' or '.join(results.result_index.gap_metrics)}"
    if summary["problem"].nunique() > 1:
        subject += ", as a median over the problems"
    if "bounds" in summary:
        subject += ", where no bound is violated"
    yield f"{subject}: {', '.join(f'{policy} {format_percent(gap)}' for policy, gap in gaps.items())}."


def _describe_unimproved_trainings(results: Tables) -> Iterator[str]:
    """Yield a sentence for each agent whose scored trainings all kept the starting rule, and one if only some did."""
    if "training_improved" not in results.summary:
        return
    for policy, rows in results.summary.groupby("policy", observed=True):
        improved_fraction = rows["training_improved"]
        unimproved = rows["problem"][improved_fraction == 0]
        partly_improved = rows["problem"][(improved_fraction > 0) & (improved_fraction < 1)]
        if len(unimproved):
            is_tuned = results.result_index.policies[str(policy)].metadata["points"] > 1
            yield (
                f"Training did not improve on the starting rule of {policy} on {format_names(unimproved)}. "
                f"Its results there are that rule's{', and do not rank its hyperparameters' if is_tuned else ''}."
            )
        if len(partly_improved):
            yield (
                f"Some trainings of {policy} did not improve on its starting rule on {format_names(partly_improved)}. "
                "Its results there mix that rule's runs with trained ones, which the column training_improved marks."
            )


def _format_problem_count(problems: pd.Series, total_count: int) -> str:
    if len(problems) < total_count:
        return f"{len(problems)} of {total_count} problems ({format_names(problems, 4)})"
    return format_all_problems(total_count)
