"""Time a sample of a job: its preparation, a few training steps, and a few tiles."""

import dataclasses
import tempfile
import threading
import time
from collections.abc import Callable, Container, Hashable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import jax
import numpy as np
from typing_extensions import override

from jaxinv.core import Policy, interrupts
from jaxinv.core.backends import use_backend
from jaxinv.core.signature import get_signature
from jaxinv.engine import devices
from jaxinv.engine.executor import Executor
from jaxinv.engine.grid_point import GridPoint, require_agent
from jaxinv.engine.jobs import Chunk, Job, JobSlice, add_job_error_context
from jaxinv.engine.plan import Plan
from jaxinv.engine.policy_building import PolicyBuilder, create_trainer, create_training_stream
from jaxinv.engine.training_batch import TrainingBatch
from jaxinv.learning.trainer import Trainer, TrainerState
from jaxinv.store.parquet_io import write_parquet
from jaxinv.store.phases import Phase
from jaxinv.store.store import MemoryStore

_SAMPLE_SECONDS = 0.25  # of compiled work, which is enough to measure its rate
_MAX_REPEATED_SECONDS = 4  # a longer preparation is not repeated to separate its compilation
_MIN_SECONDS = 1e-3

T = TypeVar("T")
Activity = Literal["preparation", "training", "simulation"]


class Shape(NamedTuple):
    """Identifies the tasks that share a compilation, and whose time is proportional to their work."""

    activity: Activity
    policy_class: type
    signature: Hashable

    @property
    def group(self) -> Hashable:
        """Equal for shapes whose rates are assumed to be similar."""
        return self.activity, self.policy_class


class Task(NamedTuple):
    """One preparation, one batch of trainings, or one job's runs."""

    shape: Shape
    identity: Hashable  # equal for tasks that the sweep performs only once
    work: float  # in a unit that depends on the activity


class Rate(NamedTuple):
    """The seconds that one worker needs for the tasks of a shape."""

    compile_seconds: float = 0
    seconds_per_task: float = 0
    seconds_per_work: float = 0


class Sample(NamedTuple):
    """The measurements of one job.

    Attributes:
        rates: The rate of each shape that was measured.
        unfinished_shape: The shape at which the sample timed out, if it did. Its rate is a lower bound.
        thread: The thread of the sample, which may still be running after a timeout.
    """

    rates: dict[Shape, Rate]
    unfinished_shape: Shape | None
    thread: threading.Thread


def list_tasks(plan: Plan, job: Job) -> list[Task]:
    """Return the tasks that `job` needs, in the order of their execution."""
    policy_class = type(job.policy)
    tasks = []
    for point in job.list_prepared_points():
        shape = Shape("preparation", policy_class, get_signature(job.policy))
        tasks.append(Task(shape, point.preparation_key, max(1, plan.get_preparation_bytes(point))))
    if batch := job.training_batch:
        shape = Shape("training", policy_class, (get_signature(job.policy), batch.capacity))
        tasks.append(Task(shape, batch, batch.total_steps / batch.training_count * _get_step_work(job, batch)))
    shape = Shape("simulation", policy_class, job.compilation_key)
    return [*tasks, Task(shape, None, count_runs(job) * _get_run_work(job))]


def count_runs(job: Job) -> int:
    """Return the number of runs of `job`, without padding."""
    return job.tiling.problem_count * job.tiling.point_count * job.tiling.replication_count


class JobSampler:
    """Measures the rates of a job's tasks on a daemon thread, which is abandoned after a timeout.

    Args:
        plan: The sweep.
        job: The job to sample.
        known_shapes: Shapes whose rates are omitted, since an earlier sample has measured and compiled them.
    """

    def __init__(self, plan: Plan, job: Job, known_shapes: Container[Shape]) -> None:
        self._rates: dict[Shape, Rate] = {}
        self._unfinished_task: Task | None = None
        self._plan = plan
        self._job = job
        self._known_shapes = known_shapes
        # Unlike the wall clock, CPU time does not depend on other processes. It omits the work of a GPU.
        self._read_clock = time.perf_counter if plan.platform.is_gpu else time.process_time
        self._task_start_time = self._read_clock()
        self._builder = _SampleBuilder(plan)
        self._executor = Executor(plan, self._builder, 1)
        self._stop_event = threading.Event()
        self._error: Exception | None = None

    def take_sample(self, timeout: float) -> Sample:
        """Measure for at most `timeout` seconds. An error of the job is raised, as in the sweep."""
        thread = threading.Thread(target=self._measure_tasks, name="jaxinv-sample", daemon=True)
        thread.start()
        thread.join(timeout)
        if self._error:
            raise self._error
        self._stop_event.set()
        rates = dict(self._rates)
        task = self._unfinished_task
        if task and task.shape not in self._known_shapes:
            seconds = self._read_clock() - self._task_start_time
            is_preparation = task.shape.activity == "preparation"  # any other may still be compiling
            rates.setdefault(
                task.shape, Rate(seconds_per_work=seconds / task.work) if is_preparation else Rate(seconds)
            )
        return Sample(rates, task.shape if task else None, thread)

    def _measure_tasks(self) -> None:
        interrupts.STOP_EVENT.set(self._stop_event)
        settings = self._plan.spec.settings
        measure_by_activity = {
            "preparation": self._measure_preparation,
            "training": self._measure_training,
            "simulation": self._measure_simulation,
        }
        try:
            with devices.set_precision(settings.precision), use_backend(settings.backend), self._executor:
                for task in list_tasks(self._plan, self._job):
                    if self._unfinished_task and task.shape == self._unfinished_task.shape:
                        continue  # a batch's first fit represents the others
                    interrupts.check()
                    self._task_start_time = self._read_clock()
                    self._unfinished_task = task
                    rate = measure_by_activity[task.shape.activity](task)
                    if task.shape not in self._known_shapes:
                        self._rates[task.shape] = rate
            self._unfinished_task = None
        except Exception as error:  # noqa: BLE001  (`take_sample` raises it)
            self._error = error

    def _measure_preparation(self, task: Task) -> Rate:
        point = self._job.first_point
        with add_job_error_context(self._job.scenario, self._job.policy_grid):
            policy, first_seconds = self._time_call(lambda: self._builder.build_untrained_policy(point))
            self._builder.built_policy = policy
            is_repeated = task.shape not in self._known_shapes and first_seconds < _MAX_REPEATED_SECONDS
            seconds = first_seconds
            if is_repeated:
                _, seconds = self._time_call(lambda: _SampleBuilder(self._plan).build_untrained_policy(point))
        return Rate(max(0, first_seconds - seconds), 0, seconds / task.work)

    def _measure_training(self, task: Task) -> Rate:
        """Time the steps between two validations and one validation, which together repeat until a training ends."""
        job = self._job
        batch = job.training_batch
        assert batch is not None
        with add_job_error_context(job.scenario, job.policy_grid):
            agent = require_agent(self._builder.build_untrained_policy(job.first_point))
            problem = job.first_point.training_scenario.simulator
            stream_ids = [create_training_stream(self._plan.spec.settings.seed)] * batch.capacity
            problems = [problem] * batch.capacity if batch.problem_capacity > 1 else problem
            trainer = create_trainer([agent] * batch.capacity, problems, stream_ids)
            interval = int(trainer.validation_steps[1])
            state, first_seconds = self._time_call(lambda: _advance_trainer(trainer, trainer.start(), 0))
            self._builder.built_policy = agent.with_learnt(jax.tree.map(lambda leaf: leaf[0], state.best_learnt))
            run_validation = partial(_advance_trainer, trainer, state._replace(step=np.int64(interval)), 0)
            _, second_seconds = self._time_call(run_validation)  # which compiles too
            _, validation_seconds = self._time_call(run_validation)
            step_seconds = 0.0
            if interval > 1:  # otherwise each step is validated, and `validation_seconds` includes it
                later_state, seconds = self._time_call(lambda: _advance_trainer(trainer, state, _SAMPLE_SECONDS))
                step_seconds = seconds / (int(later_state.step) - int(state.step))
        interval_seconds = validation_seconds + (interval - 1) * step_seconds
        seconds_per_work = interval_seconds / interval / _get_step_work(job, batch)
        return Rate(
            max(0, first_seconds + second_seconds - 2 * validation_seconds), validation_seconds, seconds_per_work
        )

    def _measure_simulation(self, task: Task) -> Rate:
        """Time one tile with its compilation, one tile of a new job, and then more tiles of that job."""
        _, first_seconds = self._time_call(lambda: self._run_tiles(self._job, 1))
        job = dataclasses.replace(self._job)  # for which the executor builds the arguments again
        run_count, job_seconds = self._time_call(lambda: self._run_tiles(job, 1))
        tile_count = 1
        seconds = job_seconds
        while seconds < _SAMPLE_SECONDS:
            tile_count = min(job.tiling.tile_count, int(tile_count * 2 * _SAMPLE_SECONDS / max(seconds, _MIN_SECONDS)))
            run_count, seconds = self._time_call(partial(self._run_tiles, job, tile_count))
            if tile_count == job.tiling.tile_count:
                break
        seconds_per_work = seconds / (run_count * _get_run_work(job))
        return Rate(max(0, first_seconds - job_seconds), max(0, job_seconds - seconds / tile_count), seconds_per_work)

    def _run_tiles(self, job: Job, tile_count: int) -> int:
        """Run the first tiles of `job`, write them to a temporary directory, and return the number of their runs."""
        ((_, tables),) = self._executor.run_chunks([Chunk(job.phase, 0, [JobSlice(job, range(tile_count))])])
        with tempfile.TemporaryDirectory() as directory:
            for kind, table in tables.items():
                write_parquet(Path(directory, kind), table.unify_dictionaries())
        return len(tables["runs"])

    def _time_call(self, function: Callable[[], T]) -> tuple[T, float]:
        interrupts.check()
        start_time = self._read_clock()
        result = function()
        return result, self._read_clock() - start_time


class _SampleBuilder(PolicyBuilder):
    """Prepares policies as a sweep does, and returns `built_policy` instead of training or fitting again."""

    def __init__(self, plan: Plan) -> None:
        store = MemoryStore({"spec": plan.spec.resolved}, {})  # it stays empty
        super().__init__(plan.spec, plan.platform, store, cache_bytes=plan.cache_bytes)
        self.built_policy: Policy | None = None

    @override
    def build_policy(self, point: GridPoint, phase: Phase, seed: int, batch: TrainingBatch | None) -> Policy:
        return self.built_policy or self.build_untrained_policy(point)


def _advance_trainer(trainer: Trainer, state: TrainerState, seconds: float) -> TrainerState:
    """Return the first state that `trainer` yields after `seconds`, or before its next validation."""
    deadline = time.perf_counter() + seconds
    with closing(trainer.run(state)) as updates:
        for state in updates:
            if time.perf_counter() >= deadline or state.step in trainer.validation_steps:
                break
    return state


def _get_run_work(job: Job) -> float:
    return job.tile_work / job.tiling.runs_per_tile


def _get_step_work(job: Job, batch: TrainingBatch) -> float:
    step_periods = require_agent(job.policy).periods_a_step(job.first_point.training_scenario.simulator)
    return batch.capacity * max(1, step_periods) * job.footprint
