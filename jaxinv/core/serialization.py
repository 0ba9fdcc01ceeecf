"""Convert pytrees to named arrays and back: for saved policies, stored trainings and stored weights.

A saved policy is one NumPy `.npz` file: its arrays, and its structure as JSON. Loading one unpickles nothing and
imports nothing. A built-in class is stored by its identifier in `registry`, and any other by its module and name.
"""

import dataclasses
import json
import os
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey, keystr
from jaxtyping import PyTree

from jaxinv.core.arrays import is_key
from jaxinv.core.component import Component, construct_unvalidated, is_builtin_class
from jaxinv.core.registry import REGISTERED_CLASSES, find_identifier, get_stored_name
from jaxinv.errors import InputError
from jaxinv.files import expand_path, open_atomic_file

FORMAT_VERSION = 2
_INDEX_NAME = "jaxinv_policy"

Json: TypeAlias = "dict[str, Json] | list[Json] | str | float | None"
Migration = Callable[[PyTree], PyTree]  # from the JSON structure of one format version to that of the next


def save_component(component: Component, path: str | os.PathLike[str]) -> None:
    """Write `component` to the file `path`, atomically."""
    arrays: dict[str, np.ndarray] = {}
    structure = _encode_node(component, arrays)
    arrays[_INDEX_NAME] = np.array(json.dumps({"format": FORMAT_VERSION, "structure": structure}))
    with open_atomic_file(expand_path(path)) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def load_component(
    path: str | os.PathLike[str], migrations: Mapping[int, Migration], preferred_classes: tuple[type, ...] = ()
) -> object:
    """Read what `save_component` wrote.

    Args:
        path: The file.
        migrations: The migration from each earlier format version.
        preferred_classes: Users' classes whose modules are searched first for a stored class name.

    Raises:
        InputError: If the file is damaged, is of a later format, or needs a class that is not defined.
    """
    try:
        with expand_path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            # NumPy reads only as much of a member as its header declares, and so may never reach the checksum.
            if member := zipfile.ZipFile(file).testzip():
                raise ValueError(f"the checksum of {member} does not match")
            index = json.loads(arrays[_INDEX_NAME].item())
            if index["format"] > FORMAT_VERSION:
                raise InputError(
                    f"its format is {index['format']}, and this jaxinv reads up to {FORMAT_VERSION}; upgrade jaxinv"
                )
            structure = index["structure"]
            for version in range(index["format"], FORMAT_VERSION):
                structure = migrations[version](structure)
            return _decode_node(structure, arrays, preferred_classes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # noqa: BLE001 - zipfile, its codecs and NumPy each have their own errors for damage
        raise InputError(f"{path}: is not a complete policy file as jaxinv saves it ({error})") from None


def list_named_leaves(tree: PyTree, prefix: str = "") -> list[tuple[str, PyTree]]:
    """Return the leaves of `tree` in JAX's order, each with its path of stored names.

    >>> list_named_leaves({"layers": [(1, 2)]}, "learnt")
    [('learnt.layers.0.0', 1), ('learnt.layers.0.1', 2)]
    """
    named_leaves = []
    for path, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        if not path:
            return [(prefix, child)]
        (key,) = path
        name = get_stored_name(type(tree), key.name) if isinstance(key, GetAttrKey) else keystr(path, simple=True)
        named_leaves += list_named_leaves(child, f"{prefix}.{name}" if prefix else name)
    return named_leaves


def encode_array(array: jax.Array | np.ndarray | np.generic) -> np.ndarray:
    """Return an array in a dtype that `.npz` and Parquet both support: a key's data, or else possibly raw bytes."""
    values = np.asarray(jax.random.key_data(array) if is_key(array) else array)  # type: ignore[arg-type]
    return values if _is_portable(values.dtype) else values.ravel().view(np.uint8)


def decode_array(values: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array | np.ndarray:
    """Invert `encode_array`, given the original's shape and dtype. `values` may be flattened."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        implementation = jax.random.key_impl(jnp.zeros((), dtype))
        return jax.random.wrap_key_data(jnp.asarray(values).reshape(*shape, -1), impl=implementation)
    return (values if _is_portable(dtype) else values.view(dtype)).reshape(shape)


def map_stored_field_names(cls: type) -> dict[str, str]:
    """Return the Python name of each field of a dataclass or named tuple, by its stored name."""
    names = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
    return {get_stored_name(cls, name): name for name in names}


def _is_portable(dtype: np.dtype) -> bool:
    """Parquet has no complex numbers, and neither format has the types of `ml_dtypes`, such as bfloat16."""
    return dtype.type.__module__ == "numpy" and dtype.kind != "c"


def _is_record_class(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or issubclass(cls, Component) or find_identifier(cls) is not None


def _encode_node(value: PyTree, arrays: dict[str, np.ndarray]) -> Json:
    """Return the structure of `value`, and add its arrays to `arrays`."""
    cls = type(value)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        name = str(len(arrays))
        arrays[name] = encode_array(value)
        if is_key(value):
            return {"key": name, "impl": str(jax.random.key_impl(value))}  # type: ignore[arg-type]
        if _is_portable(value.dtype):
            return {"array": name}
        return {"bytes": name, "shape": list(value.shape), "dtype": value.dtype.name}
    if isinstance(value, str | int | float | None):
        return value
    if _is_record_class(cls):
        names = map_stored_field_names(cls)
        fields = {stored_name: _encode_node(getattr(value, name), arrays) for stored_name, name in names.items()}
        if identifier := find_identifier(cls):
            return {"identifier": identifier, "fields": fields}
        if not is_builtin_class(cls):
            return {"class": [cls.__module__, cls.__name__], "fields": fields}
    if cls in (tuple, list):
        return {cls.__name__: [_encode_node(item, arrays) for item in value]}
    if cls is dict:
        return {"dict": [_encode_node(item, arrays) for item in value.items()]}
    raise InputError(f"a {cls.__name__} cannot be saved; keep arrays in dicts, lists, tuples or components")


def _decode_node(node: PyTree, arrays: Mapping[str, np.ndarray], preferred_classes: tuple[type, ...]) -> PyTree:
    match node:
        case {"array": name}:
            return arrays[name]
        case {"key": name}:
            return jax.random.wrap_key_data(jnp.asarray(arrays[name]), impl=node.get("impl"))
        case {"bytes": name, "shape": shape, "dtype": dtype}:
            return decode_array(arrays[name], shape, np.dtype(dtype))
        case {"identifier": identifier, "fields": fields}:
            if identifier not in REGISTERED_CLASSES:
                raise InputError(f"it contains the unknown type {identifier!r}; upgrade jaxinv")
            return _decode_record(REGISTERED_CLASSES[identifier], fields, arrays, preferred_classes)
        case {"class": [module_name, class_name], "fields": fields}:
            cls = _find_user_class(module_name, class_name, preferred_classes)
            return _decode_record(cls, fields, arrays, (*preferred_classes, cls))
        case dict():
            ((container_name, items),) = node.items()
            container_class = {"tuple": tuple, "list": list, "dict": dict}[container_name]
            return container_class(_decode_node(item, arrays, preferred_classes) for item in items)
    return node


def _decode_record(
    cls: type, fields: dict[str, Json], arrays: Mapping[str, np.ndarray], preferred_classes: tuple[type, ...]
) -> object:
    names = map_stored_field_names(cls)
    if unknown_names := fields.keys() - names.keys():
        raise InputError(f"it was saved from another version of {cls.__name__}, which had {', '.join(unknown_names)}")
    values = {names[name]: _decode_node(item, arrays, preferred_classes) for name, item in fields.items()}
    return construct_unvalidated(cls, **values) if issubclass(cls, Component) else cls(**values)


def _find_user_class(module_name: str, class_name: str, preferred_classes: tuple[type, ...]) -> type:
    """A user's class may have moved, as from a script into a module, so other modules are searched too."""
    module_names = [*(cls.__module__ for cls in preferred_classes), module_name]
    candidates = [vars(sys.modules[name]).get(class_name) for name in module_names if name in sys.modules]
    newest_first = reversed(list(_iterate_subclasses(Component)))
    candidates += [cls for cls in newest_first if cls.__name__ == class_name]
    for cls in candidates:
        if isinstance(cls, type) and _is_record_class(cls) and not is_builtin_class(cls):
            return cls
    raise InputError(f"it needs the class {class_name}, and loads no code itself; import or define that class first")


def _iterate_subclasses(cls: type[Component]) -> Iterator[type[Component]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)
