"""Load user-defined classes, which a spec names as `module:Class` or `file.py:Class`."""

import contextlib
import hashlib
import importlib
import inspect
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from jaxinv.core import Component, ParameterError
from jaxinv.core.component import is_builtin_class
from jaxinv.errors import InputError, format_suggestions
from jaxinv.files import expand_path
from jaxinv.out_of_memory import report_out_of_memory
from jaxinv.spec.fingerprint import compute_fingerprint

NAME_KEYS = ("name", "problems", "trained_on")  # their values are names, even if they look like plug-in references
_LIBRARY_DIRECTORIES = (
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    *map(Path, [*site.getsitepackages(), site.getusersitepackages()]),
)
_MAX_ERROR_LINES = 3


def is_plugin(kind: object) -> bool:
    """Return whether `kind` names a user-defined class."""
    return isinstance(kind, str) and ":" in kind


def list_external_references(value: object, key: str = "") -> list[str]:
    """Return the plug-ins and files that a spec would load, without loading any.

    Args:
        value: A spec, a list of specs, or a nested value of one.
        key: The key under which `value` is nested, if it is.
    """
    if key in ("extends", "file"):
        return [str(value)]
    if isinstance(value, dict):
        items = [(name, item) for name, item in value.items() if key or name != "report"]
        return [reference for name, item in items for reference in list_external_references(item, name)]
    if isinstance(value, list):
        return [reference for item in value for reference in list_external_references(item, key)]
    return [str(value)] if is_plugin(value) and key not in NAME_KEYS else []


def load_class(kind: str, base: type, location: str) -> type:
    """Import the class that `kind` names.

    Raises:
        InputError: If the import fails, or the class is not a concrete subclass of `base`. The message starts with
            `location`.
    """
    source, _, class_name = kind.rpartition(":")
    try:
        module = _import_file(expand_path(source)) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise InputError(f"{location}: cannot load {source}: {_format_error(error)}") from error
    subclasses = {
        name: value for name, value in vars(module).items() if inspect.isclass(value) and issubclass(value, base)
    }
    if class_name not in subclasses:
        raise InputError(
            f"{location}: {source} has no {base.__name__} subclass {class_name!r}; "
            f"{format_suggestions(class_name, subclasses)}"
        )
    if abstract_methods := getattr(subclasses[class_name], "__abstractmethods__", ()):
        raise InputError(f"{location}: {class_name} must define {', '.join(sorted(abstract_methods))}")
    return subclasses[class_name]


def _import_file(path: Path) -> ModuleType:
    """Execute a file once for each version of its content, so that unchanged classes keep their compiled programs."""
    code = path.read_bytes()
    module_name = "jaxinv_plugin_" + hashlib.sha256(bytes(path) + code).hexdigest()[:16]
    if module_name not in sys.modules:
        module = ModuleType(module_name)
        module.__file__ = str(path)
        sys.modules[module_name] = module
        sys.path.insert(0, str(path.parent))  # like a script, it can import modules in its directory
        try:
            exec(compile(code, path, "exec"), vars(module))  # noqa: S102
        except BaseException:
            del sys.modules[module_name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[module_name]


def read_sources(classes: Iterable[type]) -> list[bytes]:
    """Return the source files of the user-defined `classes`, and a fingerprint of each that no file determines."""
    user_classes = {
        base for cls in classes for base in cls.__mro__ if issubclass(base, Component) and not is_builtin_class(base)
    }
    fingerprints = [
        compute_fingerprint(cls).encode()
        for cls in user_classes
        if "<locals>" in cls.__qualname__ or not _find_module_file(sys.modules[cls.__module__])
    ]
    return [file.read_bytes() for file in _find_source_files(user_classes)] + fingerprints


def _find_source_files(classes: Iterable[type]) -> set[Path]:
    """Return the files that define `classes`, and the user's files that those import transitively."""
    pending = [sys.modules[cls.__module__] for cls in classes]
    visited: set[ModuleType] = set()
    while pending:
        module = pending.pop()
        if module in visited:
            continue
        visited.add(module)
        for value in list(vars(module).values()):
            dependency = inspect.getmodule(value)
            if dependency and _is_user_file(getattr(dependency, "__file__", None)):
                pending.append(dependency)
    return set(filter(None, map(_find_module_file, visited)))


def _find_module_file(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file if file.is_file() else None


@contextlib.contextmanager
def add_error_context(location: str, classes: Iterable[type]) -> Iterator[None]:
    """Convert a `ParameterError` to an `InputError`, and likewise any exception if user-defined code is involved.

    Args:
        location: The prefix of the new error's message.
        classes: The classes whose code runs in the block.
    """
    try:
        with report_out_of_memory(location):
            yield
    except ParameterError as error:
        raise InputError(f"{location}: {error}") from None
    except Exception as error:
        if isinstance(error, InputError) or all(map(is_builtin_class, classes)):
            raise
        raise InputError(f"{location}: {_format_error(error)}") from error


def _format_error(error: Exception) -> str:
    """Return the type of `error`, its innermost location in a user's file, and the start of its message."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_user_file(frame.filename)]
    source_location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}{source_location}: " + "\n".join(str(error).splitlines()[:_MAX_ERROR_LINES])


def _is_user_file(file_name: str | None) -> bool:
    if not file_name:
        return False
    path = Path(str(file_name))
    return path.is_file() and not any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
