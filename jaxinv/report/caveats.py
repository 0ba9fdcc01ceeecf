"""The caveats of a sweep as sentences: what its findings are based on, and what could bias them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from jaxinv.analysis.tables import Tables
from jaxinv.objective import Objective
from jaxinv.report.text import format_metric_names, format_names

_MAX_BOUNDARY_HINTS = 3


def build_caveats(results: Tables) -> list[str]:
    """Return the sentences that qualify the findings."""
    return [
        *_describe_missing_runs(results),
        *_describe_optimum_limits(results),
        *_describe_selection_bias(results),
        *_describe_scope(results),
        *_describe_races(results),
        *_describe_training(results),
        *_describe_transfer(results),
        *_describe_coverage(results),
        *_describe_failures(results),
        *_describe_grid_boundaries(results),
        *_describe_rare_events(results),
        *_describe_rank_changes(results),
    ]


def _describe_missing_runs(results: Tables) -> Iterator[str]:
    stores = results.result_index.stores
    if any(store.has_unfinished_growth for store in stores):
        yield (
            "An extension of this sweep is incomplete, so these are the results of the last finished spec. Run the "
            "larger spec to complete the extension, or the earlier one to discard it."
        )
    if not all(store.is_complete for store in stores):
        yield "These results are partial: some planned runs are missing, so the best points may still change."


def _describe_optimum_limits(results: Tables) -> Iterator[str]:
    objective = results.result_index.objective
    if results.result_index.optimal_policies and objective != Objective():
        yield f"The optimal policy minimises the unconstrained cost. It need not have {objective}."
    if "fits_run" in results.summary:
        rows = results.summary.query("fits_run == 0")
        if len(rows):
            yield (
                f"{format_names(rows['policy'].unique())} is the long-run optimum, which does not fit the scored "
                f"periods of {format_names(rows['problem'].unique())}. It is not the reference for gaps there."
            )


def _describe_selection_bias(results: Tables) -> Iterator[str]:
    if results.stage == "tune":
        yield "The costs are optimistic: with no confirm stage, the same runs select and evaluate each best point."
    if replayed := [name for name, entry in results.result_index.problems.items() if entry.metadata["replays"]]:
        yield (
            f"Every run of {format_names(replayed)} replays the same history, also in tuning. Those costs are "
            "in-sample, and their intervals and tests do not generalise to other histories. `jaxinv backtest` "
            "evaluates out of sample."
        )


def _describe_scope(results: Tables) -> Iterator[str]:
    run_count = results.summary["runs"].max().item()
    if not run_count > 0:
        return
    tuning_count = results.spec["tunings"]
    sample_size = f"Each is evaluated on {run_count:,} {'runs' if run_count > 1 else 'run'}."
    if tuning_count > 1:
        yield (
            f"The verdicts are about methods. Tuning was repeated {tuning_count} times on independent runs, and every "
            f"interval includes the variance between tunings. Each policy is evaluated on {run_count:,} runs in total."
        )
    elif any(entry.metadata["points"] > 1 for entry in results.result_index.policies.values()):
        yield (
            "The verdicts are about the tuned points, not about the methods: there was one tuning, and another might "
            f"select other points. {sample_size} Set `tunings` above 1 to include that variance."
        )
    else:
        yield f"The verdicts are about the policies as specified, since none has a grid. {sample_size}"


def _describe_races(results: Tables) -> Iterator[str]:
    policies = [name for name, entry in results.result_index.policies.items() if entry.metadata["races"]]
    if not policies:
        return
    searches = results.search[results.search["policy"].isin(policies)]
    keys = [name for name in ("problem", "policy", "tuning") if name in searches]
    tolerances = searches.drop_duplicates(keys, keep="last")["tolerance"]
    if tolerances.notna().any():
        yield (
            f"With 95% confidence each, the winners of the races of {format_names(policies)} are within "
            f"{tolerances.max():.2%} of the best point that they ran."
        )
    if unbounded_count := tolerances.isna().sum():
        yield (
            f"{unbounded_count:,} of {len(tolerances):,} races give no bound on their winner's gap: they have too few "
            "replications, or the winner does not significantly satisfy the constraints."
        )


def _describe_training(results: Tables) -> Iterator[str]:
    training_counts = results.best_curves.query("check == 0").groupby(["policy", "problem"], observed=True).size()
    policies_by_scope = defaultdict[str, list[str]](list)
    for policy, count in training_counts.groupby("policy", observed=True).max().items():
        training_problem = results.result_index.policies[str(policy)].metadata["trained_on"]
        policies_by_scope[_describe_training_count(count, training_problem)].append(str(policy))
    for scope, policies in policies_by_scope.items():
        yield f"{format_names(policies)} trained on the simulator first, {scope}."
    failed_policies = results.best_curves.query("cost == inf")["policy"].unique()
    if len(failed_policies):
        yield (
            f"Runs failed in some validation steps of {format_names(failed_policies)}, so the evaluated weights may "
            "be undertrained."
        )


def _describe_training_count(count: int, training_problem: object) -> str:
    if count == 1:
        return "once: results may differ with another seed"
    scope = f"in all, on {training_problem}" if training_problem else "on each problem that needs training"
    return f"{count} times {scope}, and those trainings are the statistical units of the tests"


def _describe_transfer(results: Tables) -> Iterator[str]:
    for policy, entry in results.result_index.policies.items():
        if training_problem := entry.metadata["trained_on"]:
            sentence = f"{policy} was trained or fitted on {training_problem}, wherever it is evaluated."
            is_distribution = results.result_index.problems[training_problem].metadata.get("is_distribution")
            if is_distribution:
                sentence = f"{policy} was trained on a distribution of problems, wherever it is evaluated."
            if entry.metadata["selected_on"]:
                scope = "distribution" if is_distribution else "problem"
                sentence += f" Its best point was selected on that {scope} alone."
            elif entry.metadata["points"] > 1:
                sentence += (
                    " But the jaxinv version that ran it selected a best point on each problem, so this is not "
                    "zero-shot."
                )
            yield sentence


def _describe_coverage(results: Tables) -> Iterator[str]:
    for policy, coverage in results.result_index.coverages.items():
        if outside := coverage["outside"]:
            counts = Counter(name for names in outside.values() for name in names)
            parameters = format_names(f"{name} ({count:,})" for name, count in counts.most_common())
            yield (
                f"{policy} is outside its training range on {len(outside):,} of {len(coverage['problems']):,} problems "
                f"({format_names(outside, 3)}), in {parameters}."
            )


def _describe_failures(results: Tables) -> Iterator[str]:
    tune_means = results.best_point_means.query("stage == 'tune'")
    if failure_count := tune_means["failed"].sum():
        policies = format_names(tune_means[tune_means["failed"] > 0]["policy"].unique())
        yield (
            f"{failure_count:,} of {tune_means['runs'].sum():,} tune runs failed, in {policies}. "
            "Their points are excluded from selection."
        )
    unranked = results.summary[results.summary["rank"].isna()]
    for policy, rows in unranked.groupby("policy", observed=True):
        reason = rows["note"].iloc[0].removeprefix("unranked: ")
        if len(rows) > 1:
            reason = f"on the first, {reason}"
        yield f"{policy} is unranked on {format_names(rows['problem'])} ({reason})."


def _describe_grid_boundaries(results: Tables) -> Iterator[str]:
    summary = results.summary
    boundaries = summary.assign(edge=summary["edge"].str.split(", ")).explode("edge").query("edge != ''")
    groups = sorted(boundaries.groupby(["policy", "edge"], observed=True)["problem"], key=lambda group: -len(group[1]))
    if not groups:
        return
    hints = []
    for (policy, direction), problems in groups[:_MAX_BOUNDARY_HINTS]:
        scope = f" on {format_names(problems, 3)}" if summary["problem"].nunique() > 1 else ""
        hints.append(f"a {direction} for {policy}{scope}")
    sentence = f"Some best points are on the boundary of their grid. Try {'; '.join(hints)}."
    if len(groups) > len(hints):
        sentence += f" The table of best points has {len(groups) - len(hints)} more such hints."
    yield sentence


def _describe_rare_events(results: Tables) -> Iterator[str]:
    problems = results.comparisons.query("note != ''")["problem"].unique()
    if len(problems):
        yield (
            f"On {format_names(problems)}, some differences are not significant because too few runs contain the "
            "costly rare event. The cost of a policy that risks it may be underestimated, even below the optimum. "
            "Increase the number of replications."
        )


def _describe_rank_changes(results: Tables) -> Iterator[str]:
    if not results.result_index.report_options["paper_protocol"]:
        return
    problems = results.rank_changes["problem"].unique()
    if len(problems):
        yield (
            f"{format_metric_names(results, 'cash')}, which excludes payments made in the warm-up, ranks the policies "
            f"differently on {format_names(problems)}."
        )
