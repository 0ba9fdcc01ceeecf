"""Store results as a directory of Parquet files. Reading one never executes code from it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from typing_extensions import override

from jaxinv.errors import InputError
from jaxinv.files import TEMPORARY_SUFFIX, expand_path, write_json
from jaxinv.store.file_lock import hold_file_lock
from jaxinv.store.migrations import FORMAT_VERSION, JsonObject, Manifest, migrate_manifest
from jaxinv.store.parquet_io import (
    NOT_FOUND_ERRORS,
    READ_ERRORS,
    is_io_failure,
    read_parquet,
    retry_on_io_error,
    write_parquet,
)
from jaxinv.store.store import TABLE_KINDS, Store, deduplicate_objects

MANIFEST_NAME = "manifest.json"
_LOCK_NAME = ".claiming"
_LOCK_TIMEOUT_SECONDS = 60
_STALE_FILE_SECONDS = 3600  # a live process finishes writing a temporary file sooner


class GenerationFiles(NamedTuple):
    """Files that one generation wrote: chunk indices by phase, and the names of trainings."""

    chunks: dict[str, list[int]]
    trainings: list[str]


IndexMapper = Callable[[Store, GenerationFiles, Manifest], JsonObject]


class DirectoryStore(Store):
    """Results on disk. Every file is created by an atomic rename, so any number of processes may write.

    Args:
        directory: The results directory.
        manifest: The manifest of the generation to open; by default the latest.

    Raises:
        InputError: If the directory has no manifest in a supported format.
    """

    def __init__(self, directory: str | os.PathLike[str], manifest: Manifest | None = None) -> None:
        self.directory = expand_path(directory).absolute()  # Arrow parses a relative path with a colon as a URI
        self.manifest = manifest or _read_manifest(directory)
        self._environment: JsonObject = {}
        self._run_counts: dict[str, dict[int, int]] = {}  # of the complete chunks, by phase and index
        self._digests: dict[tuple[str, int], str | None] = {}
        generation_index = len(self.manifest["inherits"])
        self._file_prefix = f"grown{generation_index}-" if generation_index else ""
        self.ancestors: list[DirectoryStore] = []
        for earlier_manifest in self.manifest.get("earlier", ()):
            ancestor = DirectoryStore(directory, earlier_manifest)
            ancestor.ancestors = list(self.ancestors)
            self.ancestors.append(ancestor)

    @classmethod
    def open_for_writing(
        cls, directory: str | os.PathLike[str], manifest: Manifest, environment: JsonObject, map_indices: IndexMapper
    ) -> DirectoryStore:
        """Open a directory that is new or empty, or whose sweep equals this one or can grow into it.

        Args:
            directory: The results directory.
            manifest: The manifest of the sweep to run.
            environment: The versions and the device, which are recorded with each chunk.
            map_indices: Takes an earlier generation, its files and `manifest`. It returns that generation's entry of
                `inherits`, or raises if the sweeps are incompatible.

        Raises:
            InputError: If the directory contains other files, or an incompatible sweep.
        """
        path = expand_path(directory)
        manifest_path = path / MANIFEST_NAME
        if path.exists() and not (path.is_dir() and (_is_empty(path) or manifest_path.exists())):
            raise InputError(
                f"{directory}: exists and is not a results directory; it was not modified. "
                "Choose a new or empty directory"
            )
        store = cls(directory) if manifest_path.exists() else None
        if store is None or store._build_next_manifest(manifest, map_indices):
            path.mkdir(parents=True, exist_ok=True)
            # Check again under the lock, so that only the first of several shards replaces the manifest.
            with hold_file_lock(path / _LOCK_NAME, _LOCK_TIMEOUT_SECONDS):
                if not manifest_path.exists():
                    write_json(manifest_path, manifest)
                elif next_manifest := cls(directory)._build_next_manifest(manifest, map_indices):
                    write_json(manifest_path, next_manifest)
            store = cls(directory)
        _remove_stale_temporary_files(path)
        store._environment = environment
        return store

    def _build_next_manifest(self, manifest: Manifest, map_indices: IndexMapper) -> Manifest | None:
        """Return the manifest that must replace the stored one in order to run `manifest`, or None if none must."""
        if self.manifest["identity"] == manifest["identity"] and not self.has_missing_inherited_files:
            if self.manifest["spec"]["report"] == manifest["spec"]["report"]:
                return None
            return manifest | {key: self.manifest[key] for key in ("inherits", "earlier")}
        generations = [*self.ancestors, self]
        entries = [*self.manifest["inherits"], None]
        newest_first = reversed(list(zip(generations, entries, strict=True)))  # so that an error is about the latest
        inherits = [map_indices(store, store._list_intact_files(entry), manifest) for store, entry in newest_first]
        earlier = [{key: value for key, value in store.manifest.items() if key != "earlier"} for store in generations]
        return manifest | {"inherits": inherits[::-1], "earlier": earlier}

    def _list_intact_files(self, entry: JsonObject | None) -> GenerationFiles:
        """Return the intact files, limited to those in this generation's `entry` of `inherits` if it has a successor.

        Runs that the successor did not inherit, because they were abandoned or written late, may have been run again.
        """
        chunks = {}
        for phase in self.phases:
            indices = set(self.list_chunks(phase))
            chunks[phase] = sorted(indices & set(entry["chunks"][phase]) if entry else indices)
        training_names = [name for name in self.list_trainings() if not entry or name in entry["trainings"]]
        return GenerationFiles(chunks, training_names)

    def select_readable_generation(self) -> DirectoryStore:
        """Return the latest complete generation, or this one if none is complete."""
        if not self.ancestors or self.was_finished:
            return self
        for ancestor in reversed(self.ancestors):
            if ancestor.is_complete:
                ancestor.has_unfinished_growth = True
                return ancestor
        return self

    def get_chunk_path(self, kind: str, phase: str, chunk_index: int) -> Path:
        """Return the file of a chunk's table of the given kind."""
        return self.directory / kind / f"{self._file_prefix}{phase}-{chunk_index:06d}.parquet"

    def get_proposals_path(self, phase: str) -> Path:
        """Return the file of the samples that adaptive searches propose for `phase`."""
        return self.directory / "proposals" / f"{self._file_prefix}{phase}.parquet"

    def read_chunk_metadata(self, phase: str, chunk_index: int) -> JsonObject | None:
        """Return a chunk's metadata with its run count, or None if a file that it needs is missing or truncated."""
        try:
            footer = retry_on_io_error(pq.read_metadata, self.get_chunk_path("runs", phase, chunk_index))
            metadata = json.loads(footer.metadata[b"jaxinv"]) | {"runs": footer.num_rows}
            for kind in set(TABLE_KINDS[1:]) & set(metadata["tables"]):
                retry_on_io_error(pq.read_metadata, self.get_chunk_path(kind, phase, chunk_index))
            for name in filter(None, metadata.get("trainings", [metadata.get("training")])):  # formats 1-4 name one
                retry_on_io_error(pq.read_metadata, self._get_training_path(name))
        except (*READ_ERRORS, KeyError, TypeError) as error:
            if is_io_failure(error):
                raise
            return None
        return metadata

    @override
    def write_chunk(
        self, phase: str, chunk_index: int, tables: dict[str, pa.Table], metadata: Mapping[str, object]
    ) -> None:
        footer = {"jaxinv": json.dumps({"tables": sorted(tables), "environment": self._environment, **metadata})}
        for kind in sorted(tables, key=lambda kind: kind == "runs"):  # writing the runs last commits the chunk
            table = tables[kind].unify_dictionaries().replace_schema_metadata(footer)
            write_parquet(self.get_chunk_path(kind, phase, chunk_index), table)
        self._run_counts.setdefault(phase, {})[chunk_index] = len(tables["runs"])
        self._digests[phase, chunk_index] = str(metadata["digest"])

    @override
    def list_chunks(self, phase: str) -> dict[int, int]:
        # A chunk stays listed once it was complete, so that a later loss raises an error and is never skipped.
        run_counts = self._run_counts.setdefault(phase, {})
        indices = map(int, self._match_file_names("runs", rf"{phase}-(\d{{6,}})"))
        for chunk_index in set(indices) - run_counts.keys():
            if metadata := self.read_chunk_metadata(phase, chunk_index):
                run_counts[chunk_index] = metadata["runs"]
                self._digests[phase, chunk_index] = metadata.get("digest")
        return dict(run_counts)

    @override
    def read_chunk_table(
        self, kind: str, phase: str, chunk_index: int, columns: list[str] | None = None
    ) -> pa.Table | None:
        path = self.get_chunk_path(kind, phase, chunk_index)
        try:
            return retry_on_io_error(read_parquet, path, columns)
        except READ_ERRORS as error:
            if is_io_failure(error):
                raise
            if not isinstance(error, FileNotFoundError):
                raise InputError(f"{path}: is damaged ({error}); delete it, and run the same spec again") from None
        if kind == "runs" or kind in (self.read_chunk_metadata(phase, chunk_index) or {"tables": [kind]})["tables"]:
            raise InputError(f"{path}: is missing; run the same spec again")
        return None

    @override
    def get_digest(self, phase: str, chunk_index: int) -> str | None:
        return self._digests[phase, chunk_index]

    @override
    def discard_unplanned(self, phase: str, chunk_index: int, planned_digest: str | None) -> bool:
        chunk = (phase, chunk_index)
        if self._digests[chunk] != planned_digest:  # another process may have replaced it since it was listed
            self._digests[chunk] = (self.read_chunk_metadata(phase, chunk_index) or {}).get("digest")
        if planned_digest and self._digests[chunk] == planned_digest:
            return False
        for kind in TABLE_KINDS:
            self.get_chunk_path(kind, phase, chunk_index).unlink(missing_ok=True)
        del self._run_counts[phase][chunk_index]
        return True

    @override
    def write_training(self, name: str, table: pa.Table, checkpoint: bool = False) -> None:
        write_parquet(self._get_training_path(name, checkpoint), table)
        if not checkpoint:
            self._get_training_path(name, checkpoint=True).unlink(missing_ok=True)

    @override
    def read_training(self, name: str, checkpoint: bool = False, columns: list[str] | None = None) -> pa.Table | None:
        return _read_if_intact(self._get_training_path(name, checkpoint), columns)

    @override
    def list_trainings(self) -> list[str]:
        return sorted(self._match_file_names("trainings", "((?:tune|confirm)-.*)"))

    @override
    def write_proposals(self, phase: str, table: pa.Table) -> None:
        with hold_file_lock(self.directory / _LOCK_NAME, _LOCK_TIMEOUT_SECONDS):
            if self.read_proposals(phase) is None:
                write_parquet(self.get_proposals_path(phase), table)

    @override
    def read_proposals(self, phase: str) -> pa.Table | None:
        return _read_if_intact(self.get_proposals_path(phase))

    @override
    def close_phase(self, phase: str, metadata: JsonObject) -> None:
        write_json(self._get_phase_path(phase), metadata)

    @override
    def read_phase_metadata(self, phase: str) -> JsonObject:
        try:
            return dict(json.loads(retry_on_io_error(self._get_phase_path(phase).read_bytes)))
        except (*NOT_FOUND_ERRORS, ValueError, TypeError):
            return {}

    @override
    def list_environments(self) -> list[JsonObject]:
        chunk_metadata = (
            store.read_chunk_metadata(phase, chunk_index)
            for store in (*self.ancestors, self)
            for phase in store.phases
            for chunk_index in sorted(store.list_chunks(phase))
        )
        return deduplicate_objects(metadata["environment"] for metadata in chunk_metadata if metadata)

    def _get_phase_path(self, phase: str) -> Path:
        return self.directory / "runs" / f"_{self._file_prefix}{phase}.json"

    def _get_training_path(self, name: str, checkpoint: bool = False) -> Path:
        stem = self._file_prefix + name
        return self.directory / "trainings" / (f"_{stem}.checkpoint" if checkpoint else f"{stem}.parquet")

    def _match_file_names(self, subdirectory: str, stem_pattern: str) -> list[str]:
        """Return the first group of `stem_pattern` in each Parquet file name of this generation that matches it."""
        try:
            file_names = retry_on_io_error(os.listdir, str(self.directory / subdirectory))
        except NOT_FOUND_ERRORS:
            return []
        pattern = re.compile(rf"{self._file_prefix}{stem_pattern}\.parquet")
        return [match[1] for match in map(pattern.fullmatch, file_names) if match]


def _read_if_intact(path: Path, columns: list[str] | None = None) -> pa.Table | None:
    try:
        return retry_on_io_error(read_parquet, path, columns)
    except READ_ERRORS as error:
        if is_io_failure(error):
            raise
        return None


def _read_manifest(directory: str | os.PathLike[str]) -> Manifest:
    try:
        manifest = json.loads(retry_on_io_error((expand_path(directory) / MANIFEST_NAME).read_bytes))
        version = manifest["jaxinv_format"]
    except (*NOT_FOUND_ERRORS, ValueError, KeyError, TypeError):
        raise InputError(f"{directory}: contains no jaxinv results; {MANIFEST_NAME} is missing or invalid") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{directory}: has format {version}, and this version reads formats 1 to {FORMAT_VERSION}; upgrade jaxinv"
        )
    return migrate_manifest(manifest)


def _remove_stale_temporary_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left."""
    for path in directory.glob(f"*/.*{TEMPORARY_SUFFIX}"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_FILE_SECONDS:
                path.unlink()


def _is_empty(directory: Path) -> bool:
    """Temporary files do not count. Those that filelock creates to break or release a lock start with its name."""
    return all(entry.name.startswith(_LOCK_NAME) or entry.suffix == TEMPORARY_SUFFIX for entry in directory.iterdir())
