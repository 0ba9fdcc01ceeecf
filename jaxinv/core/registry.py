"""The identifiers and field names that files store, which stay fixed when Python names change."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeVar

ClassT = TypeVar("ClassT", bound=type)

_classes: dict[str, type] = {}
_identifiers: dict[type, str] = {}
_stored_field_names: dict[type, dict[str, str]] = {}

REGISTERED_CLASSES: Mapping[str, type] = MappingProxyType(_classes)


def serializable(identifier: str, **stored_field_names: str) -> Callable[[ClassT], ClassT]:
    """Return a class decorator that registers a component, dataclass or named tuple for serialization.

    Args:
        identifier: The name of the class in files. It must never change.
        **stored_field_names: The name in files of each field whose Python name differs. Subclasses inherit them.
    """

    def register_class(cls: ClassT) -> ClassT:
        _classes[identifier] = cls
        _identifiers[cls] = identifier
        _stored_field_names[cls] = stored_field_names
        return cls

    return register_class


def find_identifier(cls: type) -> str | None:
    """Return the identifier of `cls`, or None if it is not registered."""
    return _identifiers.get(cls)


def get_stored_name(cls: type, field_name: str) -> str:
    """Return the name that files use for the field `field_name` of `cls`."""
    for base in cls.__mro__:
        if stored_name := _stored_field_names.get(base, {}).get(field_name):
            return stored_name
    return field_name
