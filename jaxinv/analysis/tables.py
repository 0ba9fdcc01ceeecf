"""The tables of one or more sweeps. Each is computed on first access."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxinv.analysis import across_problems, aggregation, gaps, over_time, robustness
from jaxinv.analysis.comparisons import compare_policies
from jaxinv.analysis.coverage import add_outside_range
from jaxinv.analysis.gaps import GapScores
from jaxinv.analysis.over_time import CostCurves
from jaxinv.analysis.pooled_effects import pool_effects
from jaxinv.analysis.result_index import ResultIndex
from jaxinv.analysis.search_progress import tabulate_search_progress
from jaxinv.analysis.summary import build_summary
from jaxinv.errors import InputError, format_suggestions
from jaxinv.store.search_state import list_tune_phases
from jaxinv.store.store import Store, deduplicate_objects

if TYPE_CHECKING:  # statsmodels is slow to import, and the summary does not need it
    from jaxinv.analysis.paper_protocol import PaperProtocolTables


class Tables:
    """The runs of one or more sweeps, and the statistics derived from them."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self.result_index = ResultIndex(stores)
        self._gap_scores: dict[str | None, tuple[dict[str, GapScores], pd.Series]] = {}

    def __repr__(self) -> str:
        problem_count = sum(not entry.metadata.get("is_distribution") for entry in self.result_index.problems.values())
        counts = f"{problem_count} problems, {len(self.result_index.policies)} policies"
        return f"<jaxinv results{'' if self.complete else ', PARTIAL'}: {counts}>"

    @property
    def spec(self) -> dict[str, Any]:
        """The first sweep's spec, with every default filled in. `jaxinv.run` accepts it unchanged."""
        return self.result_index.spec

    @property
    def environments(self) -> list[dict[str, object]]:
        """Each distinct combination of package versions and device that computed runs."""
        return deduplicate_objects(
            environment for store in self.result_index.stores for environment in store.list_environments()
        )

    @cached_property
    def complete(self) -> bool:
        """Whether every planned run is stored."""
        return all(store.is_complete and not store.has_unfinished_growth for store in self.result_index.stores)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run."""
        runs = aggregation.read_all_rows(self.result_index, "runs", ["status", "cost"])
        return self._finalise_frame(self.result_index.add_parameter_columns(runs))

    @cached_property
    def paths(self) -> pd.DataFrame:
        """A row for each period of each run whose path was recorded."""
        return self._finalise_frame(aggregation.read_all_rows(self.result_index, "paths", ["period", "cost"]))

    @cached_property
    def weights(self) -> pd.DataFrame:
        """A row for each array of each run whose weights were recorded. The column `weights` holds the arrays."""
        frame = aggregation.read_all_rows(self.result_index, "weights", ["name", "shape", "values"])
        arrays = [values.reshape(shape) for values, shape in zip(frame.pop("values"), frame.pop("shape"), strict=True)]
        return self._finalise_frame(frame.assign(weights=pd.Series(arrays, dtype=object)))

    @cached_property
    def points(self) -> pd.DataFrame:
        """A row for each grid point in each stage, with its mean metrics."""
        return self._finalise_frame(self.result_index.add_parameter_columns(self.point_means.copy()))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each problem and policy: the best point, its mean `cost`, and a 95% interval."""
        table = build_summary(self.result_index, self.stage, self.best_point_means, self.best_points, self.best_runs)
        return self._finalise_frame(add_outside_range(self.result_index, table))

    @cached_property
    def optima(self) -> pd.DataFrame:
        """The rows of `summary` that are optimal for the metric that is scored."""
        return self.summary[gaps.mark_optima(self.result_index, self.summary)]

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each pair of policies on each problem: their paired difference, verdict and equivalence."""
        return self.compare()

    @cached_property
    def questions(self) -> pd.DataFrame:
        """`comparisons` for the pairs in the spec's `report.compare`, Holm-corrected as a separate family."""
        pairs = self.result_index.report_options["compare"]
        return self.compare(*pairs) if pairs else self.comparisons[:0]

    @cached_property
    def pooled(self) -> pd.DataFrame:
        """A row for each pair of `questions`: its mean `relative_difference` over the problems, with a 95% interval."""
        metric = self.result_index.objective.metric
        return self._finalise_frame(pool_effects(self.best_runs, self.questions, self.spec["tunings"], metric))

    def compare(self, *pairs: tuple[str, str]) -> pd.DataFrame:
        """Compare pairs of (policy, baseline) on every problem, Holm-corrected as one family."""
        self.validate_names(policies=[name for pair in pairs for name in pair])
        objective = self.result_index.objective
        rare_event_costs = {
            name: entry.metadata["hazard"]
            for name, entry in self.result_index.problems.items()
            if objective.sign > 0 and objective.metric in ("cost", entry.metadata["gaps_on"], entry.metadata["cash"])
        }
        margins = self.result_index.equivalence_margins
        table = compare_policies(
            self.best_runs, self.summary, self.spec["tunings"], list(pairs), rare_event_costs, objective, margins
        )
        return self._finalise_frame(table)

    def validate_names(self, problems: Iterable[str] = (), policies: Iterable[str] = ()) -> None:
        """Raise `InputError` if a name in `problems` or `policies` is not in the sweep."""
        for category, names, valid_names in (
            ("problem", problems, self.result_index.problems),
            ("policy", policies, self.result_index.policies),
        ):
            for name in set(names) - valid_names.keys():
                raise InputError(f"there is no {category} {name!r}; {format_suggestions(name, valid_names)}")

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """A row for each problem and policy: its gap to the optimum, or else to the best, with a paired interval."""
        return self._finalise_frame(add_outside_range(self.result_index, self.tabulate_gaps()))

    def tabulate_gaps(self, baseline: str | None = None) -> pd.DataFrame:
        """Return `gaps` relative to `baseline`. Each problem has the statistical unit of its own runs."""
        scores, references = self.get_gap_scores(baseline)
        groups = gaps.group_by_seed_counts(self.best_runs, references)
        if len(groups) < 2:
            return gaps.tabulate_gaps(self.result_index, scores, references)
        tables = []
        for group in groups:
            runs = self.best_runs[self.best_runs["problem"].isin(group.index)]
            scores = gaps.compute_gap_scores(self.result_index, self.summary, runs, group)
            tables.append(gaps.tabulate_gaps(self.result_index, scores, group))
        return pd.concat(tables).sort_values(["problem", "policy"], ignore_index=True)

    def get_gap_scores(self, baseline: str | None = None) -> tuple[dict[str, GapScores], pd.Series]:
        """Return each policy's gaps by problem and unit, and each problem's reference policy. It is cached."""
        if baseline not in self._gap_scores:
            self.validate_names(policies=filter(None, [baseline]))
            references = gaps.select_references(self.result_index, self.summary, baseline)
            scores = gaps.compute_gap_scores(self.result_index, self.summary, self.best_runs, references)
            self._gap_scores[baseline] = scores, references
        return self._gap_scores[baseline]

    @cached_property
    def across_problems(self) -> pd.DataFrame:
        """A row for each policy: the interquartile mean `iqm` of its gaps and their `mean`, with 95% intervals."""
        return self._finalise_frame(across_problems.summarise_scores(self.get_gap_scores()[0]))

    @cached_property
    def profile(self) -> pd.DataFrame:
        """The performance profile: the `share` of each policy's scores that are within each `gap`."""
        return self._finalise_frame(across_problems.compute_performance_profile(self.get_gap_scores()[0]))

    @cached_property
    def spread(self) -> pd.DataFrame:
        """A row for each problem and policy with a grid: its points' gaps by quartile, and the failed fraction."""
        return self._finalise_frame(robustness.compute_gap_quantiles(self.grid_gaps))

    @cached_property
    def key_effects(self) -> pd.DataFrame:
        """A row for each swept parameter of each policy: the `share` of the rank variance that it explains."""
        return self._finalise_frame(robustness.compute_parameter_effects(self.result_index, self.grid_gaps))

    @cached_property
    def budget(self) -> pd.DataFrame:
        """The expected `gap` of the best of `points` points, sampled at random from each policy's grid."""
        grid_gaps = robustness.select_tuned_problems(self.result_index, self.grid_gaps)
        return self._finalise_frame(robustness.compute_expected_best_gaps(grid_gaps))

    @cached_property
    def search(self) -> pd.DataFrame:
        """A row for each phase of each adaptive search: its `runs` so far, its `budget`, and its `best` mean."""
        return self._finalise_frame(tabulate_search_progress(self.result_index))

    @cached_property
    def grid_gaps(self) -> pd.DataFrame:
        """The tune stage's points, each with its gap."""
        is_adaptive = any(len(list_tune_phases(store)) > 1 for store in self.result_index.stores)
        point_means = aggregation.compute_first_round_means(self.result_index) if is_adaptive else self.point_means
        return robustness.compute_grid_gaps(self.result_index, point_means)

    @cached_property
    def paper_protocol(self) -> PaperProtocolTables:
        """The `intervals` and `tests` of the bootstrapping paper's protocol."""
        from jaxinv.analysis import paper_protocol

        runs = self.best_runs.assign(cash_cost=self.result_index.select_metric(self.best_runs, "cash"))
        return paper_protocol.apply_protocol(runs, self.questions if len(self.questions) else self.comparisons)

    @cached_property
    def rank_changes(self) -> pd.DataFrame:
        """The policies whose rank on their problem's cash cost differs from their rank on `cost`."""
        from jaxinv.analysis.paper_protocol import find_rank_changes

        return find_rank_changes(self.summary.assign(cash_cost=self.result_index.select_metric(self.summary, "cash")))

    @cached_property
    def over_time(self) -> pd.DataFrame:
        """The mean cost per period for each best point, in up to 100 bins that end at `period`, with an interval."""
        return self._finalise_frame(over_time.compute_period_costs(self.result_index, self._cost_curves))

    def regret(self, baseline: str) -> pd.DataFrame:
        """Return each policy's cumulative cost minus that of `baseline`, discounted and not, with intervals."""
        self.validate_names(policies=[baseline])
        return self._finalise_frame(over_time.compute_regret(self.result_index, self._cost_curves, baseline))

    @cached_property
    def _cost_curves(self) -> CostCurves:
        return over_time.sum_cost_curves(self.result_index, self.stage, self.best_points)

    @cached_property
    def first_paths(self) -> pd.DataFrame:
        """The rows of `paths` for each best point's first replication."""
        return self._finalise_frame(aggregation.read_first_paths(self.result_index, self.best_points))

    @cached_property
    def learning_curves(self) -> pd.DataFrame:
        """A row for each validation step of each training: the `periods` simulated, and the mean `cost` per period."""
        return self._finalise_frame(aggregation.read_learning_curves(self.result_index))

    @cached_property
    def best_curves(self) -> pd.DataFrame:
        """The rows of `learning_curves` for the trainings that `summary` is based on."""
        policies = self.result_index.policies
        training_problems = {name: entry.metadata["trained_on"] for name, entry in policies.items()}
        best_points = self.best_points.astype({"problem": str, "policy": str})
        problems = best_points["policy"].map(training_problems).fillna(best_points["problem"])
        best_points = best_points.assign(problem=problems).drop_duplicates()
        curves = aggregation.read_learning_curves(self.result_index).merge(best_points)
        is_retrained = (curves["stage"] == "confirm").groupby(curves["policy"], observed=True).transform("any")
        return curves[(curves["stage"] == self.stage) | ~is_retrained]

    @property
    def stage(self) -> str:
        """The stage that `summary` is based on. "tune" is optimistic: the same runs selected the best points."""
        return self._stage_and_best_runs[0]

    @property
    def best_runs(self) -> pd.DataFrame:
        """The runs of `stage` for each best point, with only the metrics that the statistics need."""
        return self._stage_and_best_runs[1]

    @cached_property
    def point_means(self) -> pd.DataFrame:
        """`points`, with the swept parameters under their stored names."""
        return aggregation.compute_point_means(self.result_index)

    @cached_property
    def best_point_means(self) -> pd.DataFrame:
        """`point_means` for the best points, with all others pooled."""
        return aggregation.compute_best_point_means(self.result_index, self.stage, self.best_points)

    @cached_property
    def _stage_and_best_runs(self) -> tuple[str, pd.DataFrame]:
        return aggregation.read_best_runs(self.result_index)

    @cached_property
    def best_points(self) -> pd.DataFrame:
        """The index of each policy's best point, on each problem and in each tuning."""
        points = self.best_runs[["problem", "policy", "tuning", "point"]]
        # Dropping adjacent duplicates first saves memory.
        return points[(points != points.shift()).any(axis=1)].drop_duplicates()

    def _finalise_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Mark a frame as partial or not, and drop `tuning` if there is only one."""
        frame.attrs["partial"] = not self.complete
        return frame.drop(columns="tuning", errors="ignore") if self.spec["tunings"] == 1 else frame
