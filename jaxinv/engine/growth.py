"""Decide whether a stored sweep can grow into a spec, and map its problems and grid points to the new ones.

Only manifests are compared, so none of the stored spec's code runs.
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from jaxinv.engine.grid_mapping import GridMapping, describe_change
from jaxinv.engine.manifest import JsonObject, JsonValue, strip_directories
from jaxinv.errors import InputError, format_suggestions
from jaxinv.objective import Objective
from jaxinv.store.directory_store import DirectoryStore, GenerationFiles
from jaxinv.store.manifest_queries import list_evaluated_problems
from jaxinv.store.phases import STAGES
from jaxinv.store.store import Store

_REPLICATION_SETTINGS = ("replications", "confirm_replications")
_GROWABLE_SETTINGS = (*_REPLICATION_SETTINGS, "tunings")
_FIXED_SETTINGS = ("seed", "precision", "backend", "halving", "racing", "racing_tolerance", "paths", "weights")
_ENVIRONMENT_PARTS = ("version of jaxinv", "version of JAX", "platform")
_MAX_LISTED_CONFLICTS = 8


class IncompatibleSweepError(Exception):
    """A stored sweep cannot grow into the requested one. The message names what differs."""


class IndexMapping(NamedTuple):
    """Maps an earlier generation to the current one. The field names are manifest keys."""

    problems: dict[str, str]  # the current name of each earlier problem
    policies: dict[str, dict[str, object]]  # how each policy's earlier point indices map to the current ones


class _PolicyContents(NamedTuple):
    problems: set[str]
    files: GenerationFiles


def open_directory(directory: str | os.PathLike[str], manifest: JsonObject, environment: JsonObject) -> DirectoryStore:
    """Open `directory` for writing the sweep of `manifest`.

    Raises:
        InputError: If it holds a sweep that is different and cannot grow into this one.
    """
    try:
        return DirectoryStore.open_for_writing(
            directory, json.loads(json.dumps(manifest)), environment, build_index_mapping
        )
    except IncompatibleSweepError as error:
        raise InputError(
            f"{directory}: contains results from {error}, and was not modified; choose another directory"
        ) from None


def build_index_mapping(earlier: Store, files: GenerationFiles, new: JsonObject) -> JsonObject:
    """Return the `inherits` entry of the manifest `new` for an `earlier` generation: its mapping and reusable `files`.

    A finished generation must be entirely reusable. In an unfinished first generation, everything with stored runs
    must be. An unfinished growth can be abandoned, so its policies that `new` cannot reuse are dropped.

    Raises:
        IncompatibleSweepError: If something that must be reusable is not.
    """
    old = earlier.manifest
    has_results = any(files.chunks.values()) or bool(files.trainings)
    if earlier.ancestors and not has_results:
        return IndexMapping({}, {})._asdict() | files._asdict()
    changed = [part for part in _ENVIRONMENT_PARTS if old["identity"].get(part) != new["identity"][part]]
    if changed and (has_results or old["jaxinv_format"] != new["jaxinv_format"]):
        raise IncompatibleSweepError(f"a different {' and '.join(changed)}")
    if earlier.was_finished:
        mapping = _map_manifest(old, new, is_finished=True)
    else:
        contents = _read_contents(earlier, files)
        mapping = (_map_reusable_policies if earlier.ancestors else _map_stored_policies)(old, new, contents)
        files = _merge_files(files, [contents[policy].files for policy in mapping.policies])
    if old["spec"]["objective"] != new["spec"]["objective"]:
        _validate_metrics(earlier, files, Objective.from_spec(new["spec"]).metrics)
    return mapping._asdict() | files._asdict()


def _read_contents(store: Store, files: GenerationFiles) -> dict[str, _PolicyContents]:
    """Return the problems and files of each policy. A file holds one policy."""
    contents = defaultdict[str, _PolicyContents](lambda: _PolicyContents(set(), GenerationFiles(defaultdict(list), [])))

    def register_table(table: pa.Table) -> GenerationFiles:
        policy_contents = contents[table["policy"][0].as_py()]
        policy_contents.problems.update(table["problem"].cast(pa.string()).unique().to_pylist())
        return policy_contents.files

    for phase, indices in files.chunks.items():
        for index in indices:
            register_table(store.read_chunk_table("runs", phase, index, ["problem", "policy"])).chunks[phase].append(
                index
            )
    for name in files.trainings:
        if table := store.read_training(name, columns=["problem", "policy"]):
            register_table(table).trainings.append(name)
    return contents


def _merge_files(all_files: GenerationFiles, parts: list[GenerationFiles]) -> GenerationFiles:
    chunks = {phase: sorted(index for part in parts for index in part.chunks[phase]) for phase in all_files.chunks}
    return GenerationFiles(chunks, sorted(name for part in parts for name in part.trainings))


def _map_reusable_policies(old: JsonObject, new: JsonObject, contents: dict[str, _PolicyContents]) -> IndexMapping:
    mapping = IndexMapping({}, {})
    for policy, policy_contents in contents.items():
        with contextlib.suppress(IncompatibleSweepError):
            policy_mapping = _map_stored_policies(old, new, {policy: policy_contents})
            mapping.problems.update(policy_mapping.problems)
            mapping.policies.update(policy_mapping.policies)
    return mapping


def _map_stored_policies(old: JsonObject, new: JsonObject, contents: dict[str, _PolicyContents]) -> IndexMapping:
    """Map the policies and problems that have stored runs. The others may have been changed or removed."""
    policy_tables = [table for table in old["spec"]["policy"] if table["name"] in contents]
    policy_entries = [entry for entry in old["policies"] if entry["name"] in contents]
    used_problems = {name for entry in policy_entries for name in (entry["trained_on"], *entry["training_problems"])}
    used_problems.update(*(policy_contents.problems for policy_contents in contents.values()))
    families = {entry["family"] for entry in old["problems"] if entry["name"] in used_problems}
    problem_tables = [table for table in old["spec"]["problem"] if table["name"] in families]
    stored_part = old | {
        "problems": [entry for entry in old["problems"] if entry["family"] in families],
        "policies": policy_entries,
        "spec": old["spec"] | {"problem": problem_tables, "policy": policy_tables},
    }
    return _map_manifest(stored_part, new, is_finished=False)


def _map_manifest(old: JsonObject, new: JsonObject, is_finished: bool) -> IndexMapping:
    conflicts = list(_find_setting_conflicts(old, new, is_finished))
    changed_sources = set[str]()
    problems = _map_problems(old, new, conflicts, changed_sources)
    policies = _map_policies(old, new, problems, conflicts, changed_sources)
    differences = sorted(changed_sources)
    if conflicts:
        listed = conflicts[:_MAX_LISTED_CONFLICTS]
        if len(conflicts) > len(listed):
            listed.append(f"and {len(conflicts) - len(listed)} more")
        differences.append(f"spec, which cannot grow into this one ({'; '.join(listed)})")
    if differences:
        raise IncompatibleSweepError(f"a different {' and '.join(differences)}")
    return IndexMapping(problems, policies)


def _validate_metrics(store: Store, files: GenerationFiles, metric_names: list[str]) -> None:
    phase = store.phases[0]
    for index in files.chunks[phase]:
        runs = store.read_chunk_table("runs", phase, index, ["policy", *metric_names])
        assert runs is not None
        for name in set(metric_names) - set(runs.column_names):
            full_table = store.read_chunk_table("runs", phase, index)
            assert full_table is not None
            valid_names = full_table.column_names[full_table.column_names.index("status") + 1 :]
            policy = runs["policy"][0].as_py()
            raise InputError(
                f"objective: policy {policy!r} has no metric {name!r}; {format_suggestions(name, valid_names)}"
            )


def _map_problems(old: JsonObject, new: JsonObject, conflicts: list[str], changed_sources: set[str]) -> dict[str, str]:
    """Return the new name of each old problem, and add any differences to `conflicts` and `changed_sources`."""
    new_names = {entry["name"]: entry["name"] for entry in old["problems"] if entry.get("is_distribution")}
    new_families = _index_families(new)
    for name, (old_table, old_entries) in _index_families(old).items():
        if name not in new_families:
            conflicts.append(f"problem {name!r} was removed")
            continue
        new_table, new_entries = new_families[name]
        mapping = GridMapping(
            f"problem {name!r}", old_table, old["problem_axes"][name], new_table, new["problem_axes"][name]
        )
        conflicts += mapping.conflicts
        if old_entries[0]["code"] != new_entries[0]["code"]:
            changed_sources.add("plug-in code")
        if not mapping.conflicts:
            for entry, new_index in zip(old_entries, mapping.list_new_indices(), strict=True):
                new_names[entry["name"]] = new_entries[new_index]["name"]
    return new_names


def _map_policies(
    old: JsonObject, new: JsonObject, problems: dict[str, str], conflicts: list[str], changed_sources: set[str]
) -> dict[str, dict[str, object]]:
    """Return the point mapping of each old policy, and add any differences to `conflicts` and `changed_sources`."""
    mappings: dict[str, dict[str, object]] = {}
    new_policies = _index_policies(new)
    is_new_objective = old["spec"]["objective"] != new["spec"]["objective"]
    for name, (old_table, old_entry) in _index_policies(old).items():
        if name not in new_policies:
            conflicts.append(f"policy {name!r} was removed")
            continue
        new_table, new_entry = new_policies[name]
        renamed_table = old_table | {"trained_on": _rename_problems(old_table["trained_on"], problems)}
        if _rename_problems(old_entry["training_problems"], problems) != new_entry["training_problems"]:
            conflicts.append(f"policy {name!r}: the problems of trained_on have changed")
        mapping = GridMapping(f"policy {name!r}", renamed_table, old_entry["axes"], new_table, new_entry["axes"])
        is_adaptive = old_table["sampling"] == new_table["sampling"] == "cma_es"
        if not is_adaptive:  # a changed search is run again
            conflicts += mapping.conflicts
        evaluated = {problems[problem] for problem in list_evaluated_problems(old, name) if problem in problems}
        for problem in sorted(evaluated - set(list_evaluated_problems(new, name))):
            conflicts.append(f"policy {name!r}: problems no longer includes {problem!r}")
        for source, key in (("plug-in code", "code"), ("saved policy", "saved")):
            if not set(old_entry[key]) <= set(new_entry[key]):
                changed_sources.add(source)
        is_new_search = is_adaptive and (
            is_new_objective
            or old["spec"]["replications"] != new["spec"]["replications"]
            or renamed_table | {"problems": None} != new_table | {"problems": None}
        )
        is_void = is_new_search or (new_entry["follows_objective"] and is_new_objective)
        mappings[name] = {
            "first": mapping.offset,  # these keys are stored; this one is the offset of the point indices
            "axes": mapping.axes,
            "fixed": mapping.fixed_values,
            "void": list(STAGES) if is_void else _list_invalidated_stages(old_entry, new_entry),  # stages to run again
        }
    return mappings


def _rename_problems(value: JsonValue, new_names: dict[str, str]) -> JsonValue:
    """Return a name or a list of names with the new names. Any other value is unchanged."""
    if isinstance(value, list):
        return [new_names.get(name, name) for name in value]
    return new_names.get(value, value) if isinstance(value, str) else value


def _list_invalidated_stages(old_entry: JsonObject, new_entry: JsonObject) -> list[str]:
    stages = []
    # A single point is confirmed with its tune-stage training, whereas the best point of a grid is retrained.
    if old_entry["trains"] and old_entry["points"] == 1 < new_entry["points"]:
        stages.append("confirm")
    if old_entry["training_rounds"] != new_entry["training_rounds"]:  # each round's step count would differ
        stages.append("tune")
    return stages


def _find_setting_conflicts(old: JsonObject, new: JsonObject, is_finished: bool) -> Iterator[str]:
    """Yield a message for each disallowed change. Only an unfinished sweep may reduce its number of runs."""
    old_spec = old["spec"]
    new_spec = new["spec"]
    for key in (*_GROWABLE_SETTINGS, *_FIXED_SETTINGS):
        if old_spec[key] != new_spec[key] and (
            key in _FIXED_SETTINGS or (is_finished and old_spec[key] > new_spec[key])
        ):
            yield describe_change(key, old_spec[key], new_spec[key])
    if any(entry["trains"] for entry in old["policies"]) and old["seeds"] != new["seeds"]:
        yield describe_change("seeds", old["seeds"], new["seeds"])
    varying_policies = [entry["name"] for entry in old["policies"] if entry["differs_by_tuning"]]
    for key in _REPLICATION_SETTINGS:
        tunings = (old_spec if old_spec[key] < new_spec[key] else new_spec)["tunings"]
        if varying_policies and max(tunings, old_spec["tunings"]) > 1 and 0 < old_spec[key] != new_spec[key]:
            yield (
                f"changing {key} would move runs between tunings, and policy {varying_policies[0]!r} differs in each "
                "tuning; raise tunings instead"
            )


def _index_families(manifest: JsonObject) -> dict[str, tuple[JsonObject, list[JsonObject]]]:
    """Return each problem family's spec table and manifest entries, by name."""
    tables = strip_directories(manifest["spec"]["problem"])
    families = {table["name"]: (table, list[JsonObject]()) for table in tables}
    for entry in manifest["problems"]:
        if not entry.get("is_distribution"):
            families[entry["family"]][1].append(entry)
    return families


def _index_policies(manifest: JsonObject) -> dict[str, tuple[JsonObject, JsonObject]]:
    """Return each policy's spec table and manifest entry, by name."""
    pairs = zip(strip_directories(manifest["spec"]["policy"]), manifest["policies"], strict=True)
    return {entry["name"]: (table, entry) for table, entry in pairs}
