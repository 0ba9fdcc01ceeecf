"""Replay the tune stage from its stored runs, phase by phase, to find the points that advance."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxinv.objective import Objective
from jaxinv.store import racing
from jaxinv.store.manifest_queries import (
    find_selection_only_pairs,
    find_selection_problems,
    list_evaluated_problems,
    read_search_methods,
)
from jaxinv.store.paired_runs import PairedRuns, collect_paired_runs
from jaxinv.store.phases import Phase, count_rounds
from jaxinv.store.selection import (
    KEY_COLUMNS,
    CandidateScores,
    ScoresByKey,
    SelectionKey,
    compute_scores,
    merge_scores,
    split_by_selection_key,
)
from jaxinv.store.store import Store


class SearchProgress(NamedTuple):
    """One search after a phase.

    Attributes:
        points: The number of points that have run so far.
        candidates: The number that ran in this phase.
        runs: The number of runs so far.
        best: The scores of the best point so far. They are empty if every point has failed.
        gap: For a race, the upper confidence bound on that point's relative gap to the true best, or else NaN.
    """

    points: int = 0
    candidates: int = 0
    runs: int = 0
    best: CandidateScores = CandidateScores()
    gap: float = np.nan

    @property
    def best_mean(self) -> float:
        """The best point's mean of the objective's metric."""
        return float(self.best.sums[0, 0, 0] / self.best.sums[0, 1, 0]) if len(self.best.points) else np.nan


_NO_PROGRESS = SearchProgress()


class SearchState:
    """The state of each search of a sweep. A search is one policy's tune stage on one problem, in one tuning.

    Attributes:
        objective: What the searches optimise.
        methods: How each policy is searched.
        survivors: The points that advance to the next round. Until a search's last generation, that is all so far.
        progress: The state of each search that has any runs.
    """

    def __init__(self, store: Store) -> None:
        manifest = store.manifest
        self._store = store
        self._problems = {problem["name"]: problem for problem in manifest["problems"]}
        self._selection_problems = find_selection_problems(manifest)
        self._paired_runs: dict[SelectionKey, PairedRuns] = {}  # of the survivors of races
        self.objective = Objective.from_spec(manifest["spec"])
        self.methods = read_search_methods(manifest)
        self.survivors = ScoresByKey(CandidateScores)
        self.progress: dict[SelectionKey, SearchProgress] = {}

    def read_phase(self, phase: Phase) -> list[SelectionKey]:
        """Read the runs of the next `phase`, and return the keys of the searches that it has advanced.

        Raises:
            InputError: If the runs lack one of the objective's metrics.
        """
        survivors = ScoresByKey(CandidateScores, self.survivors if phase.generation else {})
        partial_scores = defaultdict[SelectionKey, list[CandidateScores]](list)
        race_tables = defaultdict[SelectionKey, list[pa.Table]](list)
        missing_run_counts = Counter[SelectionKey]()  # a key is reduced once all its runs are read, to bound memory
        advanced_keys = []
        run_counts = {policy: phase.count_runs(method) for policy, method in self.methods.items()}

        def reduce_key(key: SelectionKey) -> None:
            survivors[key] = self._select_survivors(
                key, phase, merge_scores(partial_scores.pop(key)), race_tables.pop(key, [])
            )
            advanced_keys.append(key)

        for key, runs in self._read_runs(phase):
            problem, policy, _ = key
            method = self.methods[policy]
            if key not in partial_scores and phase.is_first_round:
                missing_run_counts[key] = run_counts[policy]
            elif key not in partial_scores:
                replication_count = len(phase.adapt_to_policy(method).replications)
                missing_run_counts[key] = len(self.survivors[key].points) * replication_count
            partial_scores[key].append(compute_scores(runs, self.objective.metrics, self._problems[problem]["ratios"]))
            if method.races:
                race_tables[key].append(runs)
            missing_run_counts[key] -= len(runs)
            if not (missing_run_counts[key] or self._store.ancestors):
                reduce_key(key)
        for key in list(partial_scores):
            reduce_key(key)
        self.survivors = survivors
        self._propagate_selections()
        return advanced_keys

    def _read_runs(self, phase: Phase) -> Iterator[tuple[SelectionKey, pa.Table]]:
        """Yield the runs of `phase` that rank points, with the columns that selection needs."""
        metrics = self.objective.metrics
        columns = [*KEY_COLUMNS, "point", "status", *metrics]
        problems = self._problems.values()
        columns += {entry["ratios"][metric] for entry in problems for metric in metrics if metric in entry["ratios"]}
        if any(method.races for method in self.methods.values()):
            columns += ["replication", *{entry["hazard"][0] for entry in problems}]
        tables = self._store.read_tables("runs", [phase.name], list(dict.fromkeys(columns)))
        for key, runs in chain.from_iterable(map(split_by_selection_key, tables)):
            if self._selection_problems.get(key[1], key[0]) == key[0]:
                yield key, runs

    def _select_survivors(
        self, key: SelectionKey, phase: Phase, scores: CandidateScores, tables: list[pa.Table]
    ) -> CandidateScores:
        """Return the survivors of one search, given its `scores` in `phase` and, for a race, its runs."""
        method = self.methods[key[1]]
        previous = self.survivors.get(key, _NO_PROGRESS.best)
        if not phase.is_first_round:  # a sweep that has grown may have runs of points that no longer reach this round
            scores = scores.take(np.isin(scores.points, previous.points))
        before = self.progress.get(key, _NO_PROGRESS)
        candidate_count = len(scores.points)
        run_count = before.runs + int(scores.run_counts.sum())
        if len(previous.points) and (phase.is_first_round or not method.halves_training):
            scores = merge_scores([scores, previous])
        gap = np.nan
        is_generation = method.population and phase.is_first_round
        is_round_complete = not is_generation or phase.get_generation(method).stop == method.point_count
        if method.races:
            entry = self._problems[key[0]]
            self._paired_runs[key] = collect_paired_runs(
                scores.points, self._paired_runs.get(key), tables, phase, self.objective.metrics, entry
            )
        if is_round_complete and method.races:
            scores, gap = self._run_race(key, phase, scores)
        elif is_round_complete:
            scores = scores.select_best(phase.count_survivors(method), self.objective)
        is_reduced = is_round_complete and len(scores.points) <= 1
        self.progress[key] = SearchProgress(
            before.points + candidate_count * phase.is_first_round,
            candidate_count,
            run_count,
            scores if is_reduced else scores.select_best(1, self.objective),
            before.gap if len(previous.points) == 1 and not np.isnan(before.gap) else gap,  # a finished race keeps it
        )
        return scores

    def _run_race(self, key: SelectionKey, phase: Phase, scores: CandidateScores) -> tuple[CandidateScores, float]:
        spec = self._store.manifest["spec"]
        entry = self._problems[key[0]]
        objective = self.objective
        is_cost = objective.sign > 0 and objective.metric in ("cost", entry["gaps_on"], entry["cash"])
        settings = racing.RaceSettings(
            objective,
            spec["racing_tolerance"],
            self.methods[key[1]].point_count,
            count_rounds(spec),
            entry["hazard"][1] if is_cost else 0,
        )
        scores = scores.select_best(len(scores.points), objective)  # without the points that have failed
        runs = self._paired_runs.pop(key).select_points(scores.points)
        values, weights = runs.select_complete_replications()
        outcome = racing.run_race_round(values, weights, runs.event_counts, settings)
        if not phase.rounds_left:
            return scores.select_best(1, objective), outcome.gap
        scores = scores.take(outcome.survivors)
        self._paired_runs[key] = runs.select_points(scores.points)
        return scores, outcome.gap

    def _propagate_selections(self) -> None:
        """Copy the survivors on each policy's `selected_on` problem to all problems that it is evaluated on."""
        manifest = self._store.manifest
        tunings = range(manifest["spec"]["tunings"])
        for policy, selected_on in self._selection_problems.items():
            for problem, tuning in product(list_evaluated_problems(manifest, policy), tunings):
                if (selected_on, policy, tuning) in self.survivors:
                    self.survivors[problem, policy, tuning] = self.survivors[selected_on, policy, tuning]


def list_tune_phases(store: Store) -> list[Phase]:
    """Return the phases of the tune stage, in order."""
    return [phase for phase in store.phases_by_name.values() if phase.stage == "tune"]


def select_best_points(store: Store) -> dict[SelectionKey, int]:
    """Return the best point of each evaluated key that has one, according to the phases stored so far."""
    state = SearchState(store)
    best_points: dict[SelectionKey, np.ndarray] = {}
    for phase in list_tune_phases(store):
        state.read_phase(phase)
        best_points |= {key: scores.select_best(1, state.objective).points for key, scores in state.survivors.items()}
    unevaluated = find_selection_only_pairs(store.manifest)
    return {key: int(points[0]) for key, points in best_points.items() if len(points) and key[:2] not in unevaluated}
