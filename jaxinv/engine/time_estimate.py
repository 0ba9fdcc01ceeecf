"""Estimate the duration of a sweep, by scaling timed samples of its jobs to all of its work."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from jaxinv.core.binding import needs_building
from jaxinv.engine import devices, manifest
from jaxinv.engine.estimate import list_worst_case_candidates
from jaxinv.engine.jobs import Job
from jaxinv.engine.plan import Plan
from jaxinv.engine.time_samples import JobSampler, Rate, Sample, Shape, count_runs, list_tasks
from jaxinv.spec.policy_grid import PolicyGrid

TIMEOUT_SECONDS = 20  # for all samples together
_FURTHER_SHAPES_FRACTION = 0.25  # of the timeout; later, only a class of policy that has no sample yet is sampled
_MIN_SAMPLE_FRACTION = 0.1  # of the timeout; a shorter sample would not finish compiling
_MAX_SAMPLE_FRACTION = 0.6  # so that one slow policy leaves time for others


class TimeEstimate(NamedTuple):
    """The time that a sweep takes from an empty directory, without the start of the process and the report.

    Attributes:
        seconds: The duration with all workers, on an otherwise idle machine.
        worker_seconds: The sum over the workers.
        untimed_policies: The policies whose samples did not finish. If there are any, the times are too low.
        has_races: Whether a policy races. It is counted as if it dropped no point, so the times are too high.
        has_running_sample: Whether a thread is still computing a sample that has timed out.
    """

    seconds: float
    worker_seconds: float
    untimed_policies: list[str]
    has_races: bool
    has_running_sample: bool


@dataclasses.dataclass
class _Workload:
    """The tasks of one shape, with the job of the largest. The counts are expected values."""

    largest_job: Job
    largest_work: float = 0
    work: float = 0
    task_count: float = 0
    policy_names: set[str] = dataclasses.field(default_factory=set)


def estimate_time(plan: Plan, max_workers: int | None, timeout: float = TIMEOUT_SECONDS) -> TimeEstimate:
    """Return the duration of `plan` with up to `max_workers` workers, after sampling for at most `timeout` seconds.

    A shape that is not sampled takes the mean rate of those that are, in the same group.
    """
    with devices.set_precision(plan.spec.settings.precision):
        workloads = _sum_workloads(plan)
    samples = _take_samples(plan, workloads, timeout)
    rates = {shape: rate for sample in samples for shape, rate in sample.rates.items()}
    rates_by_group = defaultdict[Hashable, list[Rate]](list)
    for shape, rate in rates.items():
        rates_by_group[shape.group].append(rate)
    unfinished_groups = {sample.unfinished_shape.group for sample in samples if sample.unfinished_shape}
    untimed_policies: set[str] = set()
    worker_seconds = 0.0
    longest_task_seconds = 0.0
    for shape, workload in workloads.items():
        if shape.group in unfinished_groups or shape.group not in rates_by_group:
            untimed_policies |= workload.policy_names
        rate = rates.get(shape) or Rate(*np.mean(rates_by_group.get(shape.group, [Rate()]), axis=0))
        compile_seconds = rate.compile_seconds * min(1, workload.task_count)
        worker_seconds += (
            compile_seconds + rate.seconds_per_task * workload.task_count + rate.seconds_per_work * workload.work
        )
        serial_work = 0 if shape.activity == "simulation" else workload.largest_work  # workers share a job's tiles
        longest_task_seconds = max(longest_task_seconds, compile_seconds + rate.seconds_per_work * serial_work)
    seconds = max(worker_seconds / _count_parallel_workers(plan, max_workers), longest_task_seconds)
    has_running_sample = any(sample.thread.is_alive() for sample in samples)
    has_races = any(policy_grid.search.races for policy_grid in plan.spec.policy_grids)
    return TimeEstimate(seconds, worker_seconds, sorted(untimed_policies), has_races, has_running_sample)


def _sum_workloads(plan: Plan) -> dict[Shape, _Workload]:
    workloads: dict[Shape, _Workload] = {}
    counted_identities: set[Hashable] = set()
    for job, weight in _iterate_weighted_jobs(plan):
        for shape, identity, work in list_tasks(plan, job):
            if identity in counted_identities:
                continue
            if identity is not None:
                counted_identities.add(identity)
            workload = workloads.setdefault(shape, _Workload(job))
            workload.work += weight * work
            workload.task_count += weight
            workload.policy_names.add(job.policy_grid.name)
            if work > workload.largest_work:
                workload.largest_work = work
                workload.largest_job = job
    return workloads


def _iterate_weighted_jobs(plan: Plan) -> Iterator[tuple[Job, float]]:
    """Yield jobs, each with the number of jobs that it represents.

    The points of a later round are not yet known. Jobs of every variant represent them, weighted so that their runs
    sum to each policy's planned runs.
    """
    planned_runs = {
        policy_grid: manifest.count_planned_runs(dataclasses.replace(plan.spec, policy_grids=[policy_grid]))
        for policy_grid in plan.spec.policy_grids
    }
    for phase in plan.phases:
        if phase.is_first_round:
            yield from ((job, 1) for job in plan.iterate_jobs(phase, None))
            continue
        candidates = list_worst_case_candidates(plan, phase)
        run_counts = Counter[PolicyGrid]()
        for job in plan.iterate_jobs(phase, candidates):
            run_counts[job.policy_grid] += count_runs(job)
        for job in plan.iterate_jobs(phase, candidates):
            yield job, planned_runs[job.policy_grid][phase.name] / run_counts[job.policy_grid]


def _take_samples(plan: Plan, workloads: dict[Shape, _Workload], timeout: float) -> list[Sample]:
    """Sample the largest workload of each class of policy, and then the next largest while there is time."""
    shapes_by_group = defaultdict[Hashable, list[Shape]](list)
    for shape in sorted(workloads, key=lambda shape: -workloads[shape].work):
        shapes_by_group[shape.group].append(shape)
    ranked_shapes = [(rank, shape) for shapes in shapes_by_group.values() for rank, shape in enumerate(shapes)]
    # A sample that times out may keep running and disturb later ones, so fits and trainings are last.
    ranked_shapes.sort(key=lambda entry: (entry[0], needs_building(workloads[entry[1]].largest_job.policy)))
    samples: list[Sample] = []
    sampled_shapes: set[Shape] = set()
    start_time = time.monotonic()
    for rank, shape in ranked_shapes:
        elapsed_fraction = (time.monotonic() - start_time) / timeout
        if elapsed_fraction > (_FURTHER_SHAPES_FRACTION if rank else 1 - _MIN_SAMPLE_FRACTION):
            break
        job = workloads[shape].largest_job
        if shape not in sampled_shapes:
            sample_timeout = timeout * min(1 - elapsed_fraction, _MAX_SAMPLE_FRACTION)
            samples.append(JobSampler(plan, job, frozenset(sampled_shapes)).take_sample(sample_timeout))
            sampled_shapes.update(task.shape for task in list_tasks(plan, job))
    return samples


def _count_parallel_workers(plan: Plan, max_workers: int | None) -> int:
    """Return how many workers compute at once: one for each GPU, or at most one for each core."""
    worker_devices = plan.list_worker_devices(max_workers)
    if plan.platform.is_gpu:
        return len(set(worker_devices))
    return min(len(worker_devices), len(plan.list_worker_devices(None)))
