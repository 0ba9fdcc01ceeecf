"""Fingerprint a class that has no source file, such as one defined in a notebook, so that changes are detected."""

import dataclasses
import dis
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator
from types import CodeType, ModuleType, SimpleNamespace

import jax
import numpy as np

from jaxinv.core.arrays import is_key

_WRAPPER_ATTRIBUTES = ("__wrapped__", "fget", "func", "args", "keywords")  # of jit, staticmethod, property and partial


def compute_fingerprint(cls: type) -> str:
    """Describe the bytecode and defaults of `cls`, with the functions and values of its module that they reference.

    Source locations, such as cell and line numbers, do not affect the result.
    """
    return "\n".join(_describe_value(cls, cls.__module__, set()))


def _describe_value(value: object, module_name: str, visited_ids: set[int]) -> Iterator[str]:
    if isinstance(value, type) or inspect.isfunction(value):
        yield f"{value.__module__}.{value.__qualname__}"
        if value.__module__ != module_name or id(value) in visited_ids:
            return
        visited_ids.add(id(value))
    elif isinstance(value, ModuleType | str | bytes | int | float | complex | range | slice | None):
        yield getattr(value, "__name__", None) or repr(value)
    elif hasattr(value, "__array__"):
        array = np.asarray(jax.random.key_data(value) if isinstance(value, jax.Array) and is_key(value) else value)
        yield f"{array.dtype}{array.shape}{array.tolist() if array.dtype.hasobject else array.tobytes().hex()}"
        return
    for referent in _list_referents(value, visited_ids):
        yield from _describe_value(referent, module_name, visited_ids)


def _list_referents(value: object, visited_ids: set[int]) -> list[object]:
    if isinstance(value, type):
        members = [
            (name, member)
            for name, member in vars(value).items()
            if name == "__call__" or not name.startswith(("__", "_abc"))
        ]
        return [*value.__bases__, *members]
    if inspect.isfunction(value):
        namespace = value.__globals__
        global_values = [namespace[name] for name in _find_global_names(value.__code__) if name in namespace]
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *global_values, *closure_values]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, ModuleType) or id(value) in visited_ids:
        return []
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, list | dict) or dataclasses.is_dataclass(value) or _is_record(value):
        visited_ids.add(id(value))
        contents = value if isinstance(value, list | dict) else vars(value)
        return list(contents.items() if isinstance(contents, dict) else contents)
    return [getattr(value, name) for name in _WRAPPER_ATTRIBUTES if hasattr(value, name)]


def _is_record(value: object) -> bool:
    """Return whether `value` is a namespace or an instance of a class that no imported library defines."""
    module_name = type(value).__module__
    is_user_class = module_name != "builtins" and getattr(sys.modules.get(module_name), "__spec__", None) is None
    return hasattr(value, "__dict__") and (is_user_class or isinstance(value, SimpleNamespace | Namespace))


def _find_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_global_names(constant)
