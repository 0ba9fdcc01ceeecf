"""Run a sweep's chunks on worker threads."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from itertools import groupby
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import jax
import pyarrow as pa
from cachetools import LRUCache, cached

from jaxinv.core import Policy, interrupts
from jaxinv.core.arrays import ceil_div
from jaxinv.core.backends import Backend, fall_back_to_xla, use_backend
from jaxinv.core.binding import is_retargetable, needs_building, retarget_policy
from jaxinv.core.part_order import validate_reordered_transfer
from jaxinv.core.signature import get_signature
from jaxinv.engine.batches import is_stackable
from jaxinv.engine.jobs import Chunk, Job, JobSlice, add_job_error_context
from jaxinv.engine.kernel_program import KernelProgram
from jaxinv.engine.memory import count_bytes, create_cache
from jaxinv.engine.plan import Plan
from jaxinv.engine.policy_building import PolicyBuilder
from jaxinv.engine.program import JobProgram, build_batch_arguments
from jaxinv.engine.rows import Tables, build_tables, trim_cells
from jaxinv.engine.workers import WorkerPool
from jaxinv.engine.xla_program import XlaProgram
from jaxinv.kernel import UnsupportedOperationError, get_target
from jaxinv.objective import Objective
from jaxinv.spec.scenarios import Scenario

_TablesFuture = Future[list[Tables]]
_PREFETCHED_CHUNKS = 3  # keep the workers busy while a write blocks
_RUNS_PER_VECTOR = 16
_MIN_CALL_WORK = 2**23  # below this, a second worker costs more than it saves


class _JobPart(NamedTuple):
    """Consecutive problems of a job whose built policies have one shape."""

    job: Job
    program: JobProgram
    first_tile: int  # among the tiles of the whole job


class Executor:
    """Computes the tables of chunks. Use it as a context manager, which cancels pending work on exit."""

    def __init__(self, plan: Plan, policy_builder: PolicyBuilder, worker_count: int | None = None) -> None:
        self._policy_builder = policy_builder
        self._settings = plan.spec.settings
        self._device_pool = WorkerPool(plan.list_worker_devices(worker_count))
        self._host_pool = WorkerPool(plan.list_host_devices()) if plan.platform.is_gpu else self._device_pool
        self._required_metrics = Objective.from_spec(plan.spec.resolved).metrics
        self._backends = WeakKeyDictionary[Job, Backend]()
        self._started_builds = LRUCache[Hashable, bool](4096)
        programs = create_cache(plan.cache_bytes, _get_argument_bytes)
        self._get_parts = cached(programs, condition=threading.Condition())(self._build_parts)
        cache_generalists = cached(LRUCache(64), _get_generalist_key, condition=threading.Condition())
        self._get_retargeted = cache_generalists(self._retarget_generalist)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pool in {self._device_pool, self._host_pool}:
            pool.__exit__(*exception)

    def run_chunks(
        self, chunks: Iterable[Chunk], report_runs: Callable[[int], None] = lambda _: None
    ) -> Iterator[tuple[Chunk, Tables]]:
        """Yield each chunk with its tables, in order. The number of pending chunks is bounded.

        Args:
            chunks: The chunks to run, which are consumed lazily.
            report_runs: Called with the number of runs in each finished call.
        """
        max_pending = max(self._device_pool.worker_count, self._host_pool.worker_count) + _PREFETCHED_CHUNKS
        pending: deque[tuple[Chunk, list[_TablesFuture]]] = deque()
        for chunk in chunks:
            pending.append((chunk, self._submit_chunk(chunk)))
            if len(pending) > max_pending:
                yield _collect_tables(*pending.popleft(), report_runs)
        while pending:
            yield _collect_tables(*pending.popleft(), report_runs)

    def get_backends(self, chunk: Chunk) -> list[Backend]:
        """Return the back ends that have run `chunk`."""
        return sorted({self._backends[job] for job, _ in chunk.slices})

    def _submit_chunk(self, chunk: Chunk) -> list[_TablesFuture]:
        calls = [call for job_slice in chunk.slices for call in self._split_into_calls(job_slice)]
        if chunk.training_batch:  # a second worker would only wait for the training
            return [self._submit_calls(*calls)]
        # Compilations and preparations are submitted first, so that different ones run in parallel.
        for job, _ in chunk.slices:
            self._start_build(job)
        return [self._submit_calls(call) for call in calls]

    def _start_build(self, job: Job) -> None:
        points = job.list_prepared_points()
        build_key = job.compilation_key, tuple(point.preparation_key for point in points)
        if build_key in self._started_builds:
            return
        self._started_builds[build_key] = True
        if job.platform.is_gpu or len(points) > 1:  # so that fits run in parallel, and no GPU waits for one to start
            for point in points:
                self._host_pool.submit(self._settings.precision, self._policy_builder.build_untrained_policy, point)
        self._submit_calls(JobSlice(job, range(0)))

    def _split_into_calls(self, job_slice: JobSlice) -> Iterator[JobSlice]:
        job, tiles = job_slice
        tiles_per_worker = max(ceil_div(len(tiles), self._get_pool(job).worker_count), _MIN_CALL_WORK // job.tile_work)
        call_size = max(1, min(job.tile_capacity, job.platform.max_call_work // job.tile_work, tiles_per_worker))
        if job.backend == "kernel":  # a partial vector takes as long as a full one
            tiles_per_vector = ceil_div(_RUNS_PER_VECTOR, job.tiling.runs_per_tile)
            call_size = ceil_div(call_size, tiles_per_vector) * tiles_per_vector
        return (JobSlice(job, tiles[start : start + call_size]) for start in range(0, len(tiles), call_size))

    def _submit_calls(self, *calls: JobSlice) -> _TablesFuture:
        return self._get_pool(calls[0].job).submit(self._settings.precision, self._run_calls, *calls)

    def _get_pool(self, job: Job) -> WorkerPool:
        return self._device_pool if job.platform.is_gpu else self._host_pool

    def _run_calls(self, *calls: JobSlice) -> list[Tables]:
        device = self._get_pool(calls[0].job).device
        results: list[Tables] = []
        for job, tiles in calls:
            interrupts.check()
            with add_job_error_context(job.scenario, job.policy_grid, len(job.batch.scenarios)):
                for part in self._get_parts(job, device):
                    self._backends[job] = part.program.backend
                    results.extend(self._run_part(part, tiles))
        return results

    def _run_part(self, part: _JobPart, tiles: range) -> Iterator[Tables]:
        """Run those of the whole job's `tiles` that belong to `part`."""
        job, program, first_tile = part
        part_tiles = range(max(tiles.start - first_tile, 0), min(tiles.stop - first_tile, job.tiling.tile_count))
        for start in range(0, len(part_tiles), program.tile_capacity):
            call_tiles = part_tiles[start : start + program.tile_capacity]
            cells = trim_cells(job.get_cells(call_tiles))
            yield build_tables(job, cells, program(call_tiles, cells.is_valid.shape), self._required_metrics)

    def _build_parts(self, job: Job, device: jax.Device) -> list[_JobPart]:
        """Return a program for each shape of the built policies, which is not known before they are built."""
        policies = self._get_policies(job) if needs_building(job.policy) else [job.policy]
        if job.policy_grid.trained_on or len(policies) == 1:
            return [_JobPart(job, self._build_program(job, policies, device), 0)]
        parts = []
        first_index = first_tile = 0
        for _, group in groupby(policies, lambda policy: get_signature(policy) if is_stackable(policy) else object()):
            part_policies = list(group)
            part_job = job.select_problems(range(first_index, first_index + len(part_policies)))
            parts.append(_JobPart(part_job, self._build_program(part_job, part_policies, device), first_tile))
            first_index += len(part_policies)
            first_tile += part_job.tiling.tile_count
        return parts

    def _build_program(self, job: Job, policies: list[Policy], device: jax.Device) -> JobProgram:
        if job.first_point.training_scenario is not job.scenario:
            validate_reordered_transfer(policies[0], job.problem)
        arguments = build_batch_arguments(job, policies, self._settings.seed, self._settings.precision)
        if job.backend == "kernel":
            try:
                return KernelProgram(job, arguments, get_target(device))
            except UnsupportedOperationError as error:  # in the result of `prepare`, or on this device
                with use_backend(self._settings.backend):
                    fall_back_to_xla(error)
        return XlaProgram(job, arguments, device)

    def _get_policies(self, job: Job) -> list[Policy]:
        """Return the built policy of each problem of `job`, or a single policy that they all share."""
        if not job.policy_grid.trained_on:
            return [self._build_policy(job, scenario) for scenario in job.batch.scenarios]
        return self._get_retargeted(job) if is_retargetable(job.policy) else [self._build_policy(job, job.scenario)]

    def _build_policy(self, job: Job, scenario: Scenario) -> Policy:
        with add_job_error_context(scenario, job.policy_grid):
            point = job.get_point(scenario)
            policy = self._policy_builder.build_policy(point, job.phase, job.seed, job.training_batch)
            return retarget_policy(policy, scenario.prepared)

    def _retarget_generalist(self, job: Job) -> list[Policy]:
        """Build the policy once, so that all problems share its weights."""
        generalist = self._policy_builder.build_policy(job.first_point, job.phase, job.seed, job.training_batch)
        policies = []
        for scenario in job.batch.scenarios:
            with add_job_error_context(scenario, job.policy_grid):
                policies.append(retarget_policy(generalist, scenario.prepared))
        return policies


def _get_generalist_key(job: Job) -> Hashable:
    point = job.first_point
    return point, point.get_training_key(job.phase.stage, job.seed, job.phase.rounds_left), *job.batch.scenarios


def _get_argument_bytes(parts: list[_JobPart]) -> int:
    return count_bytes([(part.program.arguments.shared, part.program.arguments.varying) for part in parts])


def _collect_tables(
    chunk: Chunk, futures: list[_TablesFuture], report_runs: Callable[[int], None]
) -> tuple[Chunk, Tables]:
    tables_by_kind: dict[str, list[pa.Table]] = {}
    for future in futures:
        for tables in future.result():
            for kind, table in tables.items():
                tables_by_kind.setdefault(kind, []).append(table)
            report_runs(len(tables["runs"]))
    return chunk, {
        kind: pa.concat_tables(parts, promote_options="permissive") for kind, parts in tables_by_kind.items()
    }
