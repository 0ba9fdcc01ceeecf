"""The interface of a result store, and its in-memory implementation."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
from typing_extensions import override

from jaxinv.store import inheritance
from jaxinv.store.manifest_queries import read_search_methods
from jaxinv.store.migrations import JsonObject, Manifest
from jaxinv.store.phases import Phase, build_phases

TABLE_KINDS = ("runs", "curves", "paths", "weights")
_TRAINING_KEY_COLUMNS = ["problem", "policy", "stage", "tuning", "point", "seed"]

TrainingKey = tuple[str | int, ...]  # the values of `_TRAINING_KEY_COLUMNS` and `rounds_left`


class Store(ABC):
    """A sweep's results, as chunks identified by phase and index. A chunk has tables of the kinds in `TABLE_KINDS`.

    `list_chunks` and `read_chunk_table` cover only this generation's chunks. `read_tables` includes inherited ones.

    Attributes:
        manifest: The description of the sweep.
        ancestors: The earlier generations of a sweep that has grown, oldest first.
        has_unfinished_growth: Whether this generation is read instead of a later, incomplete one.
    """

    manifest: Manifest
    ancestors: Sequence[Store] = ()
    has_unfinished_growth = False

    @abstractmethod
    def write_chunk(
        self, phase: str, chunk_index: int, tables: dict[str, pa.Table], metadata: Mapping[str, object]
    ) -> None:
        """Store a chunk atomically. It is complete only while the `training` in its metadata is stored too."""

    @abstractmethod
    def list_chunks(self, phase: str) -> dict[int, int]:
        """Return the number of runs in each complete chunk of `phase`, by chunk index."""

    @abstractmethod
    def read_chunk_table(
        self, kind: str, phase: str, chunk_index: int, columns: list[str] | None = None
    ) -> pa.Table | None:
        """Return a chunk's table with those of `columns` that it has, or None if it has no table of that kind."""

    @abstractmethod
    def get_digest(self, phase: str, chunk_index: int) -> str | None:
        """Return the `digest` in a stored chunk's metadata, which identifies its runs. Formats 1 to 3 have none."""

    @abstractmethod
    def discard_unplanned(self, phase: str, chunk_index: int, planned_digest: str | None) -> bool:
        """Delete a stored chunk unless it has the planned digest, and return whether it was deleted."""

    @abstractmethod
    def write_training(self, name: str, table: pa.Table, checkpoint: bool = False) -> None:
        """Store a checkpoint of a batch of trainings, or its final result, which replaces the checkpoint."""

    @abstractmethod
    def read_training(self, name: str, checkpoint: bool = False, columns: list[str] | None = None) -> pa.Table | None:
        """Return a table that `write_training` stored, or None if it is missing or corrupt."""

    @abstractmethod
    def list_trainings(self) -> list[str]:
        """Return the names of the finished batches of trainings."""

    @abstractmethod
    def write_proposals(self, phase: str, table: pa.Table) -> None:
        """Store the samples that adaptive searches propose for `phase`, unless another process has stored its own."""

    @abstractmethod
    def read_proposals(self, phase: str) -> pa.Table | None:
        """Return a table that `write_proposals` stored, or None if it is missing or corrupt."""

    @abstractmethod
    def close_phase(self, phase: str, metadata: JsonObject) -> None:
        """Mark `phase` as finished, with its number of `chunks`, their `digest` and, after a growth, its `winners`."""

    @abstractmethod
    def read_phase_metadata(self, phase: str) -> JsonObject:
        """Return the metadata given to `close_phase`, or an empty dictionary if the phase was never closed."""

    @abstractmethod
    def list_environments(self) -> list[JsonObject]:
        """Return each distinct combination of versions and device that computed a chunk."""

    @property
    def phases(self) -> list[str]:
        """The names of the phases, in order."""
        return [phase.name for phase in build_phases(self.manifest["spec"])]

    @property
    def is_complete(self) -> bool:
        """Whether every phase is finished."""
        return all(self.is_phase_finished(phase) for phase in self.phases)

    @property
    def was_finished(self) -> bool:
        """Whether every phase was closed, even if a file has been lost since."""
        return all(self.get_chunk_count(phase) is not None for phase in self.phases)

    @property
    def has_missing_inherited_files(self) -> bool:
        """Whether an inherited file is missing or truncated."""
        return any(
            not set(chunk_indices) <= ancestor.list_chunks(phase).keys()
            or not set(index_mapping["trainings"]) <= set(ancestor.list_trainings())
            for ancestor, index_mapping in self._ancestor_mappings
            for phase, chunk_indices in index_mapping["chunks"].items()
        )

    def get_chunk_count(self, phase: str) -> int | None:
        """Return the number of chunks with which `phase` was closed, or None if it was never closed."""
        return self.read_phase_metadata(phase).get("chunks")

    def is_phase_finished(self, phase: str) -> bool:
        """Return whether `phase` was closed and none of its files is missing."""
        metadata = self.read_phase_metadata(phase)
        return (
            "chunks" in metadata and self.has_expected_chunks(phase, metadata) and not self.has_missing_inherited_files
        )

    def has_expected_chunks(self, phase: str, metadata: JsonObject) -> bool:
        """Return whether the stored chunks of `phase` are exactly those that its `metadata` describes."""
        chunk_indices = range(metadata["chunks"])
        if self.list_chunks(phase).keys() != set(chunk_indices):
            return False
        if "digest" not in metadata:
            return True
        return metadata["digest"] == combine_digests(self.get_digest(phase, index) for index in chunk_indices)

    def count_stored_runs(self, phase: str) -> int:
        """Return how many planned runs of `phase` are stored. After a growth, the result is an estimate."""
        run_count = sum(self.list_chunks(phase).values())
        inherited_count = sum(
            ancestor.list_chunks(phase).get(chunk_index, 0)
            for ancestor, index_mapping in self._ancestor_mappings
            for chunk_index in index_mapping["chunks"].get(phase, ())
        )
        return int(min(run_count + inherited_count, self.manifest["runs"][phase]))

    def read_tables(
        self, kind: str, phases: Iterable[str] | None = None, columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield each chunk's table of one kind. Within a generation, chunks are in the planned order.

        Args:
            kind: One of `TABLE_KINDS`.
            phases: The names of the phases to read; by default all.
            columns: The columns to read, where present; by default all.
        """
        phases_by_name = {phase.name: phase for phase in build_phases(self.manifest["spec"])}
        for phase in phases_by_name if phases is None else phases:
            yield from self.read_inherited_tables(kind, phases_by_name[phase], columns)
            for chunk_index in sorted(self.list_chunks(phase)):
                table = self.read_chunk_table(kind, phase, chunk_index, columns)
                if table is not None:
                    yield table

    def read_inherited_tables(self, kind: str, phase: Phase, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the earlier generations' rows of `phase`, as this generation would have written them."""
        spec = self.manifest["spec"]
        if kind != "runs" and phase.stage != build_phases(spec)[-1].stage:
            return
        required_columns = columns and list(dict.fromkeys([*columns, "policy", "stage", "replication"]))
        searches = read_search_methods(self.manifest)
        for phase_name, index_mapping, original in self._read_inherited_chunks(kind, phase.stage, required_columns):
            search = searches[original["policy"][0].as_py()]
            is_tied_to_phase = search.halves_training or search.population
            if not phase.count_candidates(search) or (is_tied_to_phase and phase_name != phase.name):
                continue
            table = inheritance.remap_table(original, index_mapping)
            if table:
                table = inheritance.select_phase_rows(table, phase.adapt_to_policy(search), spec["tunings"])
            if not table:
                continue
            if columns:
                yield table.select(filter_existing_columns(columns, table.schema))
            else:
                yield inheritance.add_fixed_parameter_columns(table, index_mapping) if kind == "runs" else table

    def _read_inherited_chunks(
        self, kind: str, stage: str, columns: list[str] | None
    ) -> Iterator[tuple[str, JsonObject, pa.Table]]:
        """Yield the phase name, the index mapping and the unconverted table of each inherited chunk of `stage`."""
        for ancestor, index_mapping in self._ancestor_mappings:
            for phase, chunk_indices in index_mapping["chunks"].items():
                if not phase.startswith(stage):
                    continue
                for chunk_index in sorted(ancestor.list_chunks(phase).keys() & set(chunk_indices)):
                    if table := ancestor.read_chunk_table(kind, phase, chunk_index, columns):
                        yield phase, index_mapping, table

    def read_inherited_proposals(self, phase: str) -> Iterator[JsonObject]:
        """Yield the rows of the earlier generations' proposals for `phase` that are still valid."""
        for ancestor, index_mapping in self._ancestor_mappings:
            if table := ancestor.read_proposals(phase):
                yield from inheritance.remap_proposals(table, index_mapping)

    def read_training_tables(self, columns: list[str]) -> Iterator[tuple[Store, str, pa.Table]]:
        """Yield the generation, the name and the `columns` of each valid batch of trainings, inherited ones first."""
        for store, index_mapping in (*self._ancestor_mappings, (self, None)):
            for name in index_mapping["trainings"] if index_mapping else self.list_trainings():
                table = store.read_training(name, columns=columns)
                if table and index_mapping:
                    table = inheritance.remap_table(table, index_mapping)
                if table:
                    yield store, name, table

    def find_trainings(self) -> dict[TrainingKey, tuple[Store, str, int]]:
        """Return the generation, the table name and the row index of each training."""
        return {
            (*(row[column] for column in _TRAINING_KEY_COLUMNS), row.get("rounds_left", 0)): (store, name, row_index)
            for store, name, table in self.read_training_tables([*_TRAINING_KEY_COLUMNS, "rounds_left"])
            for row_index, row in enumerate(table.to_pylist())
        }

    @cached_property
    def inherited_trainings(self) -> dict[TrainingKey, tuple[Store, str, int]]:
        """The entries of `find_trainings` that belong to earlier generations."""
        locations = self.find_trainings() if self.ancestors else {}
        return {key: location for key, location in locations.items() if location[0] is not self}

    @property
    def _ancestor_mappings(self) -> list[tuple[Store, JsonObject]]:
        return list(zip(self.ancestors, self.manifest["inherits"], strict=False))


class MemoryStore(Store):
    """Results that are held in memory and never written to disk. Checkpoints are discarded."""

    def __init__(self, manifest: Manifest, environment: JsonObject) -> None:
        self.manifest = manifest
        self._environment = environment
        self._chunks: dict[str, dict[int, dict[str, pa.Table]]] = {phase: {} for phase in self.phases}
        self._digests: dict[tuple[str, int], str] = {}
        self._phase_metadata: dict[str, JsonObject] = {}
        self._trainings: dict[str, pa.Table] = {}
        self._proposals: dict[str, pa.Table] = {}

    @override
    def write_chunk(
        self, phase: str, chunk_index: int, tables: dict[str, pa.Table], metadata: Mapping[str, object]
    ) -> None:
        self._chunks[phase][chunk_index] = tables
        self._digests[phase, chunk_index] = str(metadata["digest"])

    @override
    def list_chunks(self, phase: str) -> dict[int, int]:
        return {chunk_index: len(tables["runs"]) for chunk_index, tables in self._chunks[phase].items()}

    @override
    def read_chunk_table(
        self, kind: str, phase: str, chunk_index: int, columns: list[str] | None = None
    ) -> pa.Table | None:
        table = self._chunks[phase][chunk_index].get(kind)
        if table is None or columns is None:
            return table
        return table.select(filter_existing_columns(columns, table.schema))

    @override
    def get_digest(self, phase: str, chunk_index: int) -> str | None:
        return self._digests[phase, chunk_index]

    @override
    def discard_unplanned(self, phase: str, chunk_index: int, planned_digest: str | None) -> bool:
        if self._digests[phase, chunk_index] == planned_digest:
            return False
        del self._chunks[phase][chunk_index]
        return True

    @override
    def write_training(self, name: str, table: pa.Table, checkpoint: bool = False) -> None:
        if not checkpoint:
            self._trainings[name] = table

    @override
    def read_training(self, name: str, checkpoint: bool = False, columns: list[str] | None = None) -> pa.Table | None:
        table = None if checkpoint else self._trainings.get(name)
        return table if table is None or columns is None else table.select(columns)

    @override
    def list_trainings(self) -> list[str]:
        return sorted(self._trainings)

    @override
    def write_proposals(self, phase: str, table: pa.Table) -> None:
        self._proposals.setdefault(phase, table)

    @override
    def read_proposals(self, phase: str) -> pa.Table | None:
        return self._proposals.get(phase)

    @override
    def close_phase(self, phase: str, metadata: JsonObject) -> None:
        self._phase_metadata[phase] = metadata

    @override
    def read_phase_metadata(self, phase: str) -> JsonObject:
        return self._phase_metadata.get(phase, {})

    @override
    def list_environments(self) -> list[JsonObject]:
        return [self._environment]


def combine_digests(digests: Iterable[str | None]) -> str:
    """Return one digest of a sequence of digests."""
    return hashlib.sha256(json.dumps(list(digests)).encode()).hexdigest()[:16]


def deduplicate_objects(objects: Iterable[JsonObject]) -> list[JsonObject]:
    """Return the distinct `objects`, in order of first occurrence."""
    return list({json.dumps(item): item for item in objects}.values())


def filter_existing_columns(columns: list[str], schema: pa.Schema) -> list[str]:
    """Return those of `columns` that `schema` has."""
    return [column for column in columns if column in schema.names]
