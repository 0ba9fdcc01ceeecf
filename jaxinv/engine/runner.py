"""Run the phases of a sweep, computing only the chunks that its store lacks."""

import os
from collections.abc import Container, Iterator
from functools import partial
from typing import NamedTuple

from jaxinv.engine import devices, estimate, growth, manifest
from jaxinv.engine.adaptive_sampling import AdaptiveSampler
from jaxinv.engine.completed_runs import CompletedRuns
from jaxinv.engine.executor import Executor
from jaxinv.engine.jobs import Chunk
from jaxinv.engine.plan import Plan
from jaxinv.engine.policy_building import PolicyBuilder
from jaxinv.engine.sweep_events import SweepEvents
from jaxinv.engine.training_batch import TrainingBatch
from jaxinv.events import Callback
from jaxinv.store.phases import Phase
from jaxinv.store.search_state import SearchState
from jaxinv.store.selection import ScoresByKey
from jaxinv.store.store import MemoryStore, Store, combine_digests


class Shard(NamedTuple):
    """The chunks whose index is `shard_index` modulo `shard_count`."""

    shard_index: int = 0
    shard_count: int = 1


_ALL_CHUNKS = Shard()


def open_store(plan: Plan, output_directory: str | os.PathLike[str] | None) -> Store:
    """Return the sweep's store, which is in memory if `output_directory` is None.

    Raises:
        InputError: If the sweep does not fit in memory, or the directory holds another sweep. Nothing is written.
    """
    estimate.limit_workers(plan, stores_in_memory=output_directory is None)
    sweep_manifest = manifest.build_manifest(plan.spec, plan.backend_choices)
    if output_directory is None:
        return MemoryStore(sweep_manifest, manifest.get_environment())
    return growth.open_directory(output_directory, sweep_manifest, manifest.get_environment())


def run_sweep(
    plan: Plan,
    store: Store,
    worker_count: int | None = None,
    callback: Callback | None = None,
    shard: Shard = _ALL_CHUNKS,
    only_phase: str | None = None,
    progress_callback: Callback | None = None,
) -> None:
    """Run one shard of the first phase. The process that completes that phase runs all later ones.

    Args:
        plan: The work of the sweep.
        store: The store from `open_store`.
        worker_count: The maximum number of threads.
        callback: Called with each event, from any thread but one call at a time. An exception stops the sweep.
        shard: The chunks of the sharded phase to run.
        only_phase: Shard this phase instead of the first, and stop after it.
        progress_callback: Called with each `ProgressEvent` alone, which spares building the other events.
    """
    events = SweepEvents(plan.spec, callback, progress_callback)
    builder = PolicyBuilder(plan.spec, plan.platform, store, events, cache_bytes=plan.cache_bytes)
    with devices.set_precision(plan.spec.settings.precision), Executor(plan, builder, worker_count) as executor:
        for phase, candidates in iterate_phases(plan, store, events):
            phase_shard = shard if phase.name == (only_phase or plan.phases[0].name) else _ALL_CHUNKS
            if not store.is_phase_finished(phase.name):
                completed = CompletedRuns(store, phase, plan.spec.settings.seed_count)
                iterate_chunks = partial(plan.iterate_chunks, phase, candidates, completed)
                if plan.has_trainings:
                    pending = _filter_pending(iterate_chunks(), store.list_chunks(phase.name), phase_shard)
                    events.plan_trainings({chunk.training_batch for chunk in pending if chunk.training_batch})
                events.start_phase(phase, store)
                digests = _run_phase(iterate_chunks(), phase.name, executor, store, phase_shard, events)
                metadata = {"chunks": len(digests), "digest": combine_digests(digests)}
                if not store.has_expected_chunks(phase.name, metadata):
                    return
                store.close_phase(phase.name, metadata | _describe_best_points(store, phase, candidates))
                if not phase.is_first_round:
                    events.finish_round()
            if phase.name == only_phase:
                return


def iterate_phases(
    plan: Plan, store: Store, events: SweepEvents | None = None
) -> Iterator[tuple[Phase, ScoresByKey | None]]:
    """Yield each phase with its candidates, which are None in the first round.

    Each phase must be stored before the next is requested.
    """
    state = SearchState(store)
    sampler = AdaptiveSampler(plan.spec, store)
    for phase in plan.phases:
        if phase.generation:
            sampler.start_generation(phase, state)
        yield phase, None if phase.is_first_round else state.survivors
        is_reported = events is not None and events.reports_searches
        if phase.stage == "tune" and (is_reported or phase is not plan.phases[-1]):
            advanced_keys = state.read_phase(phase)
            if events is not None and is_reported:
                events.report_searches(phase, state, advanced_keys)


def _run_phase(
    chunks: Iterator[Chunk],
    phase: str,
    executor: Executor,
    store: Store,
    shard: Shard,
    events: SweepEvents,
) -> list[str]:
    """Run a shard's missing chunks, and discard any that another plan stored. Return the planned chunks' digests."""
    stored = store.list_chunks(phase)
    digests: list[str] = []

    def validate_chunks() -> Iterator[Chunk]:
        for chunk in chunks:
            digests.append(chunk.compute_digest())
            if chunk.chunk_index in stored and store.discard_unplanned(phase, chunk.chunk_index, digests[-1]):
                del stored[chunk.chunk_index]
            yield chunk

    for chunk, tables in executor.run_chunks(_filter_pending(validate_chunks(), stored, shard), events.add_runs):
        metadata = {
            "trainings": chunk.list_training_names(),
            "backends": executor.get_backends(chunk),
            "digest": digests[chunk.chunk_index],
        }
        store.write_chunk(phase, chunk.chunk_index, tables, metadata)
    for chunk_index in stored.keys() - set(range(len(digests))):
        store.discard_unplanned(phase, chunk_index, None)
    return digests


def _describe_best_points(store: Store, phase: Phase, candidates: ScoresByKey | None) -> dict[str, object]:
    """Return metadata naming the best points of a grown sweep, which also holds confirm runs of earlier best points."""
    if not (store.ancestors and phase.stage == "confirm" and candidates is not None):
        return {}
    return {"winners": [[*key, int(point)] for key, best in candidates.items() for point in best.points]}


def _filter_pending(chunks: Iterator[Chunk], stored: Container[int], shard: Shard) -> Iterator[Chunk]:
    """Yield the chunks of `shard` that are not `stored`. A training batch's chunks share a shard, so it trains once."""
    first_chunk_indices: dict[TrainingBatch, int] = {}
    for chunk in chunks:
        index = chunk.chunk_index
        if chunk.training_batch:
            index = first_chunk_indices.setdefault(chunk.training_batch, index)
        if index % shard.shard_count == shard.shard_index and chunk.chunk_index not in stored:
            yield chunk
