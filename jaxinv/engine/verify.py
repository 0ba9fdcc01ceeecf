"""Verify that the files of a stored sweep are intact, and that its runs are reproducible."""

import dataclasses
from collections.abc import Iterator
from operator import attrgetter

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxinv.core.binding import needs_building
from jaxinv.core.component import is_builtin_class
from jaxinv.engine import devices, estimate, manifest, runner
from jaxinv.engine.completed_runs import CompletedRuns
from jaxinv.engine.executor import Executor
from jaxinv.engine.plan import Plan
from jaxinv.engine.policy_building import PolicyBuilder
from jaxinv.engine.rows import Tables
from jaxinv.engine.run_comparison import (
    VerificationResult,
    compare_runs_bitwise,
    compare_runs_in_distribution,
    find_table_difference,
    view_as_bits,
)
from jaxinv.errors import InputError
from jaxinv.spec import plugins
from jaxinv.spec.spec import load_spec
from jaxinv.store import selection
from jaxinv.store.directory_store import DirectoryStore
from jaxinv.store.phases import Phase
from jaxinv.store.search_state import list_tune_phases
from jaxinv.store.selection import CandidateScores, ScoresByKey
from jaxinv.store.store import TABLE_KINDS, MemoryStore


def verify_store(
    store: DirectoryStore, sample_size: int | None, allow_code: bool, worker_count: int | None = None
) -> Iterator[VerificationResult]:
    """Check every file, and then recompute `sample_size` evenly spaced chunks, or all if it is None.

    Raises:
        InputError: If recomputing would load code or files that the spec names, and `allow_code` is False.
    """
    generations = [*store.ancestors, store]
    errors = [error for generation in generations for error in _find_file_errors(generation, generation is store)]
    if store.has_missing_inherited_files:
        errors.append("A file of an earlier spec is missing or truncated; run the same spec again.")
    if errors:
        yield from (VerificationResult(False, error) for error in errors)
        return
    chunks = [
        (generation, phase, chunk_index)
        for generation in generations
        for phase in generation.phases
        for chunk_index in sorted(generation.list_chunks(phase))
    ]
    yield VerificationResult(True, f"Files: all {len(chunks):,} chunks are intact.")
    if sample_size == 0:
        return
    plugin_names = dict.fromkeys(
        plugins.list_external_references([generation.manifest["spec"] for generation in generations])
    )
    if plugin_names and not allow_code:
        raise InputError(
            f"{store.directory}: verification would load {', '.join(plugin_names)}. If you trust that code, add "
            "--allow-code; --sample 0 checks only the files"
        )
    sample_size = min(sample_size or len(chunks), len(chunks))
    sample = [chunks[index] for index in np.unique(np.linspace(0, len(chunks) - 1, sample_size).round().astype(int))]
    for generation in generations:
        if selected := {(phase, chunk_index) for source, phase, chunk_index in sample if source is generation}:
            yield from _verify_generation(generation, selected, len(sample), worker_count)


def _find_file_errors(store: DirectoryStore, is_latest: bool) -> Iterator[str]:
    """Yield a message for each missing or corrupt file. Only the latest generation must be finished."""
    for generation in filter(attrgetter("generation"), list_tune_phases(store)):
        if store.list_chunks(generation.name) and store.read_proposals(generation.name) is None:
            path = store.get_proposals_path(generation.name).relative_to(store.directory)
            yield f"{path}: is missing or corrupt; run the same spec again."
    for phase in store.phases:
        stored = store.list_chunks(phase)
        planned_count = store.get_chunk_count(phase) if is_latest else 0
        if planned_count is None:
            yield f"The phase {phase} is not finished; run the same spec again to finish it."
        missing = set(range(planned_count or 0)) - stored.keys()
        for chunk_index in sorted(missing):
            yield f"{_get_file_name(store, phase, chunk_index)}: is missing or truncated, or a file it depends on is."
        if planned_count and not missing and not store.has_expected_chunks(phase, store.read_phase_metadata(phase)):
            yield f"The phase {phase} holds chunks that are not in its plan; run the same spec again."
        for chunk_index in sorted(stored):
            try:
                for kind in TABLE_KINDS:
                    store.read_chunk_table(kind, phase, chunk_index)
            except InputError as error:
                yield str(error)
    for name in store.list_trainings():
        if store.read_training(name) is None:
            yield f"trainings/{name}.parquet: is corrupt; delete it, and run the same spec again."


def _verify_generation(
    store: DirectoryStore, selected: set[tuple[str, int]], comparison_count: int, worker_count: int | None
) -> Iterator[VerificationResult]:
    """Recompute the `selected` chunks of one generation, each given by its phase and index."""
    plan = Plan(load_spec(store.manifest["spec"]))
    estimate.limit_workers(plan)
    identity = manifest.compute_identity(plan.spec)
    changed = [part for part, value in identity.items() if store.manifest["identity"].get(part) != value]
    if changed:
        yield VerificationResult(True, f"Changed since the results were computed: {', '.join(changed)}.")
    is_same_code = set(changed) <= {"platform"} and not store.has_missing_inherited_files
    pending_phases = {name for name, _ in selected}
    retrained = MemoryStore(store.manifest, {})
    builder = PolicyBuilder(plan.spec, plan.platform, retrained, source_store=store, cache_bytes=plan.cache_bytes)
    with devices.set_precision(plan.spec.settings.precision), Executor(plan, builder, worker_count) as executor:
        for phase, candidates in runner.iterate_phases(plan, store):
            indices = {chunk_index for name, chunk_index in selected if name == phase.name}
            pending_phases.discard(phase.name)
            kernel_only = {
                index for index in indices if is_same_code and _is_kernel_only(plan, store, phase.name, index)
            }
            portable = set() if _may_have_host_rounding(plan) else kernel_only
            # Another platform partitions the runs into other chunks, so there they are matched by their keys below.
            identical = {
                index
                for index in indices
                if is_same_code
                and not changed
                and (index in portable or _is_same_environment(store, phase.name, index))
            }
            completed = CompletedRuns(store, phase, plan.spec.settings.seed_count)
            chunks = plan.iterate_chunks(phase, candidates, completed)
            unplanned = set(identical)
            for chunk, tables in executor.run_chunks(chunk for chunk in chunks if chunk.chunk_index in identical):
                unplanned.remove(chunk.chunk_index)
                yield _compare_chunk(store, phase.name, chunk.chunk_index, tables)
                for name in chunk.list_training_names():
                    if not _is_same_training(store, retrained, name):
                        yield VerificationResult(False, f"trainings/{name}.parquet: retraining gives different values.")
            for index in unplanned:
                yield VerificationResult(False, f"{_get_file_name(store, phase.name, index)}: is not part of the plan.")
            for index in sorted(indices - identical):
                stored = store.read_chunk_table("runs", phase.name, index)
                assert stored is not None
                runs = stored.to_pandas(), _recompute_runs(plan, executor, phase, stored)
                result = compare_runs_bitwise(*runs) if index in kernel_only else None
                if result is None or not (result.passed or index in portable):
                    result = compare_runs_in_distribution(*runs, comparison_count)
                yield VerificationResult(result.passed, f"{_get_file_name(store, phase.name, index)}: {result.message}")
            if not pending_phases:  # an unfinished search would otherwise store its next proposals
                return


def _get_file_name(store: DirectoryStore, phase: str, chunk_index: int) -> str:
    return store.get_chunk_path("runs", phase, chunk_index).name


def _is_same_training(store: DirectoryStore, retrained: MemoryStore, name: str) -> bool:
    old = store.read_training(name)
    new = retrained.read_training(name)
    assert old is not None and new is not None
    return old.column_names == new.column_names and all(
        np.array_equal(view_as_bits(old[column]), view_as_bits(new[column])) for column in old.column_names
    )


def _is_same_environment(store: DirectoryStore, phase: str, chunk_index: int) -> bool:
    """Return whether a chunk was computed in this environment, apart from the Python version."""
    metadata = store.read_chunk_metadata(phase, chunk_index)
    ignored = {"python": ""}
    return metadata is not None and metadata["environment"] | ignored == manifest.get_environment() | ignored


def _may_have_host_rounding(plan: Plan) -> bool:
    """Return whether a kernel may read a table from NumPy or XLA whose rounding depends on the machine."""
    return plan.spec.settings.precision == "float64" or not all(map(is_builtin_class, plan.spec.classes))


def _is_kernel_only(plan: Plan, store: DirectoryStore, phase: str, chunk_index: int) -> bool:
    """Return whether only kernels computed a chunk, with no fit, solver or training."""
    metadata = store.read_chunk_metadata(phase, chunk_index) or {}
    if metadata.get("backends") != ["kernel"]:
        return False
    if metadata["environment"].get("optax") != manifest.get_environment()["optax"]:
        return False
    runs = store.read_chunk_table("runs", phase, chunk_index, ["policy", "point"])
    assert runs is not None
    policy_name = runs["policy"][0].as_py()
    policy_grid = next(policy_grid for policy_grid in plan.spec.policy_grids if policy_grid.name == policy_name)
    variants = np.unique(runs["point"].to_numpy() // policy_grid.grid.inner_size).tolist()
    points = (point for variant in variants for point in policy_grid.grid.find_corner_points(variant))
    return not any(needs_building(policy) for point in points for policy in policy_grid.specialize(point))


def _compare_chunk(store: DirectoryStore, phase: str, chunk_index: int, tables: Tables) -> VerificationResult:
    file_name = _get_file_name(store, phase, chunk_index)
    for kind, table in tables.items():
        if difference := find_table_difference(kind, store.read_chunk_table(kind, phase, chunk_index), table):
            return VerificationResult(False, f"{file_name}: {difference}")
    return VerificationResult(True, f"{file_name}: {len(tables['runs']):,} runs agree bit for bit.")


def _recompute_runs(plan: Plan, executor: Executor, phase: Phase, stored: pa.Table) -> pd.DataFrame:
    """Run the points and replications in `stored`, with the tiling of this version and platform."""
    points = {
        key: CandidateScores(np.unique(rows["point"].to_numpy()))
        for key, rows in selection.split_by_selection_key(stored)
    }
    replications = stored["replication"].to_numpy() % phase.replications_per_tuning
    partial_phase = dataclasses.replace(phase, replications=range(replications.min(), replications.max() + 1))
    chunks = executor.run_chunks(plan.iterate_chunks(partial_phase, ScoresByKey(CandidateScores, points)))
    return pd.concat(tables["runs"].to_pandas() for _, tables in chunks)
