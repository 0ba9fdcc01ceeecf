"""Build the events of a running sweep, and pass them to its callback."""

import threading
from collections.abc import Iterable, Sequence

from jaxinv.engine.training_batch import Training, TrainingBatch
from jaxinv.events import Callback, Event, ProgressEvent, SearchEvent, ValidationEvent
from jaxinv.learning.trainer import Trainer, TrainerState
from jaxinv.spec.spec import Spec
from jaxinv.store.phases import Phase
from jaxinv.store.search_state import SearchState
from jaxinv.store.selection import SelectionKey
from jaxinv.store.store import Store


class SweepEvents:
    """Collects reports from any thread, and makes one call at a time.

    Args:
        spec: The sweep.
        callback: Receives every event.
        progress_callback: Receives only each `ProgressEvent`. The other events take time to build.
    """

    def __init__(self, spec: Spec, callback: Callback | None = None, progress_callback: Callback | None = None) -> None:
        self._spec = spec
        self._callback = callback
        self._progress_callback = progress_callback
        self._lock = threading.RLock()
        self._runs = ProgressEvent("tune", "runs", 0, 0)
        self._steps = ProgressEvent("training", "steps", 0, 0)
        self._steps_by_batch: dict[TrainingBatch, int] = {}

    @property
    def reports_searches(self) -> bool:
        """Whether anything receives a `SearchEvent`."""
        return self._callback is not None

    def start_phase(self, phase: Phase, store: Store) -> None:
        """Report the stored runs of `phase`. The generations of the first round count as one task."""
        phases = store.phases_by_name.values()
        run_counts = [store.manifest["runs"][other.name] for other in phases if other.round_name == phase.round_name]
        self._runs = ProgressEvent(phase.round_name, "runs", sum(run_counts[: phase.generation]), sum(run_counts))
        self.add_runs(store.count_stored_runs(phase.name))

    def add_runs(self, run_count: int) -> None:
        """Report more complete runs of the current phase."""
        self._runs = self._runs._replace(completed=min(self._runs.completed + run_count, self._runs.total))
        self._emit(self._runs)

    def finish_round(self) -> None:
        """Report that the current task is complete, if it has needed fewer runs than planned, as a race does."""
        if self._runs.completed < self._runs.total:
            self._runs = self._runs._replace(total=self._runs.completed)
            self._emit(self._runs)

    def plan_trainings(self, batches: set[TrainingBatch]) -> None:
        """Add the steps of `batches` to the total. Steps are counted for each problem's part."""
        for batch in {part for whole in batches for part in whole.split_by_problem()} - self._steps_by_batch.keys():
            self._steps_by_batch[batch] = 0
            self._steps = self._steps._replace(total=self._steps.total + batch.total_steps)
        if self._steps.total:
            self._emit(self._steps)

    def set_training_steps(self, batch: TrainingBatch, step_count: int) -> None:
        """Report the steps that one problem's `batch` has completed, summed over its members."""
        with self._lock:
            new_count = step_count - self._steps_by_batch.get(batch, 0)
            self._steps_by_batch[batch] = step_count
            self._steps = self._steps._replace(completed=self._steps.completed + new_count)
            self._emit(self._steps)

    def report_validation(
        self, trainings: Sequence[Training], trainer: Trainer, state: TrainerState, index: int
    ) -> None:
        """Report the validation at `index` of each of `trainings`, which are the first rows of `state`."""
        if self._callback is None:
            return
        steps = int(trainer.validation_steps[index])
        periods = int(trainer.periods_trained[index])
        for row, (batch, member) in enumerate(trainings):
            problem, policy, stage, tuning, point, seed, _ = batch.get_training_key(member, batch.rounds_left)
            parameters = batch.first_point.grid.get_swept_values(point)
            cost = float(state.curve[row, index])
            self._emit(ValidationEvent(problem, policy, stage, tuning, point, seed, parameters, steps, periods, cost))

    def report_searches(self, phase: Phase, state: SearchState, keys: Iterable[SelectionKey]) -> None:
        """Report the best point so far of each search in `keys` that has several points."""
        policy_grids = {policy_grid.name: policy_grid for policy_grid in self._spec.policy_grids}
        scenarios = {scenario.name: scenario for scenario in self._spec.scenarios + self._spec.family_scenarios}
        for key in keys:
            problem, policy, tuning = key
            progress = state.progress[key]
            if policy_grids[policy].grid.size == 1 or not len(progress.best.points):
                continue
            point = int(progress.best.points[0])
            parameters = policy_grids[policy].get_grid(scenarios[problem], tuning).get_swept_values(point)
            metric = state.objective.metric
            self._emit(SearchEvent(*key, phase.name, progress.runs, point, parameters, metric, progress.best_mean))

    def _emit(self, event: Event) -> None:
        with self._lock:
            if self._progress_callback and isinstance(event, ProgressEvent):
                self._progress_callback(event)
            if self._callback is not None:
                self._callback(event)
