"""Locate and read a spec, resolve its paths, and merge it with the spec that it extends."""

import json
import os
import tomllib
from functools import cache
from pathlib import Path
from typing import TypeGuard

from jaxtyping import PyTree

from jaxinv.core import Problem
from jaxinv.core.parameters import encode_json_value, get_parameters
from jaxinv.errors import InputError, format_suggestions
from jaxinv.files import expand_path
from jaxinv.spec.history_file import inline_history
from jaxinv.spec.kinds import HISTORY_KINDS, KINDS
from jaxinv.spec.plugins import NAME_KEYS
from jaxinv.spec.tables import SpecTable
from jaxinv.store.directory_store import MANIFEST_NAME, DirectoryStore

SpecSource = str | os.PathLike[str] | SpecTable


def list_studies() -> dict[str, Path]:
    """Return the files of the bundled studies, by name."""
    directory = (Path(__file__).parents[1] / "sweeps").resolve()
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def read_spec_table(
    source: SpecSource, base_directory: Path | None = None, child_paths: tuple[Path, ...] = ()
) -> tuple[str, SpecTable]:
    """Return a spec's name and its table, with `extends` merged in and paths made absolute.

    Args:
        source: A dictionary, a TOML file, the name of a bundled study, or a results directory.
        base_directory: The directory that `source` is relative to; by default the working directory.
        child_paths: The specs that extend this one, to detect cycles.

    Raises:
        InputError: If the spec cannot be found or parsed, or extends itself.
    """
    base_directory = base_directory or Path.cwd()
    if isinstance(source, dict):
        name = "sweep"
        table = _convert_to_json_types(source)
    else:
        path = _find_spec(os.fspath(source), base_directory)
        if path in child_paths:
            cycle = " -> ".join(link.name for link in (*child_paths, path))
            raise InputError(f"{path}: extends itself, through {cycle}")
        name, table = _read_stored_spec(path) if path.is_dir() else (path.name, _parse_toml(path))
        base_directory = path.parent
        child_paths = (*child_paths, path)
    table = _resolve_table_paths(table, base_directory)
    for section in ("problem", "policy"):
        entries = table.setdefault(section, [])
        if isinstance(entries, dict):  # [problem] instead of [[problem]]
            table[section] = [entries]
        elif not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f"{name}: each {section} must be a table under [[{section}]]; got {entries!r}")
    if "extends" not in table:
        return name, table
    parent_source = table.pop("extends")
    if not isinstance(parent_source, str):
        raise InputError(f"{name}: extends must be a study's name or a path; got {parent_source!r}")
    _, parent = read_spec_table(parent_source, base_directory, child_paths)
    return name, _extend_spec(parent, table)


def normalize_table(table: SpecTable) -> SpecTable:
    """Return a table that was given in Python as if read from a file in the working directory, with absolute paths."""
    return _resolve_table_paths(_convert_to_json_types(table), Path.cwd())


def is_results_directory(name: str, base_directory: Path = Path()) -> bool:
    """Return whether `name` refers to a results directory, whose manifest contains a spec."""
    return name not in list_studies() and (base_directory / expand_path(name) / MANIFEST_NAME).is_file()


def is_named_list(value: object) -> TypeGuard[list[SpecTable]]:
    """Return whether `value` is a non-empty list of tables that each have a `name`."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and "name" in item for item in value)


def index_by_name(tables: list[SpecTable]) -> dict[str, SpecTable]:
    """Return the tables of a list that satisfies `is_named_list`, by name."""
    return {str(table["name"]): table for table in tables}


def convert_named_list(value: PyTree) -> PyTree:
    """Return a list of named tables as a dictionary by name, and any other value unchanged."""
    return index_by_name(value) if is_named_list(value) else value


def _convert_to_json_types(table: SpecTable) -> SpecTable:
    return json.loads(json.dumps(table, default=encode_json_value))


def _find_spec(name: str, base_directory: Path) -> Path:
    path = base_directory / expand_path(name)
    if path.is_file() or is_results_directory(name, base_directory):
        return path.resolve()
    study_paths = list_studies()
    if name not in study_paths:
        raise InputError(f"{name}: no such file or bundled study; {format_suggestions(name, study_paths)}")
    return study_paths[name]


def _read_stored_spec(directory: Path) -> tuple[str, SpecTable]:
    manifest = DirectoryStore(directory).manifest
    return manifest["name"], manifest["spec"]


def _parse_toml(path: Path) -> SpecTable:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise InputError(f"{path}: cannot be read as TOML: {error}") from None


def _resolve_table_paths(table: SpecTable, base_directory: Path) -> SpecTable:
    """Return a copy of `table` with absolute paths, and with history files inlined."""
    kind = str(table.get("kind")).lower()
    if "file" in table and kind in HISTORY_KINDS:
        table = inline_history(table, base_directory)
    return {
        # The `file` of any other kind is a plug-in's own parameter, and need not be a path.
        key: value if key == "file" and kind != "saved" else _resolve_paths(value, key, base_directory)
        for key, value in table.items()
    }


def _resolve_paths(value: object, key: str, base_directory: Path) -> object:
    if isinstance(value, dict):
        return _resolve_table_paths(value, base_directory)
    if isinstance(value, list):
        return [_resolve_paths(item, key, base_directory) for item in value]
    if isinstance(value, str) and (key == "file" or (".py:" in value and key not in _find_name_keys())):
        return str(base_directory / expand_path(value))
    return value


@cache
def _find_name_keys() -> set[str]:
    """Return the keys whose values are never paths: `NAME_KEYS`, and the string parameters of named members."""
    member_classes = {
        parameter.member_class
        for cls in KINDS[Problem].values()
        for parameter in get_parameters(cls).values()
        if parameter.member_class
    }
    string_keys = {
        name
        for cls in member_classes
        for name, parameter in get_parameters(cls).items()
        if parameter.value_types == (str,)
    }
    return {*NAME_KEYS, *string_keys}


def _extend_spec(parent: SpecTable, child: SpecTable) -> SpecTable:
    """Return `child` with the settings and problems that it inherits. Problems of the same name are merged."""
    parent.pop("report", None)  # it refers to the parent's policies, which are not inherited
    problems = parent["problem"]
    parent_names = [problem.get("name") for problem in problems]
    for problem in child.pop("problem"):
        if problem.get("name") is not None and problem["name"] in parent_names:
            index = parent_names.index(problem["name"])
            problems[index] = _merge_values(problems[index], problem)
        else:
            problems.append(problem)
    return parent | child


def _merge_values(old: object, new: object) -> object:
    """Merge tables of the same kind and lists of uniquely named tables recursively. Otherwise return `new`."""
    if is_named_list(old) and is_named_list(new):
        new_by_name = index_by_name(new)
        return list(_merge_tables(index_by_name(old), new_by_name).values()) if len(new_by_name) == len(new) else new
    if isinstance(old, dict) and isinstance(new, dict) and new.get("kind") in (None, old.get("kind")):
        return _merge_tables(old, new)
    return new


def _merge_tables(old: SpecTable, new: SpecTable) -> SpecTable:
    return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}
