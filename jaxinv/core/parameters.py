"""Validate the values of parameters against their declarations."""

import dataclasses
import inspect
import json
import types
import typing
from functools import cache, cached_property
from typing import Annotated, Any, TypeAlias

import numpy as np
import pydantic
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core.arrays import is_traced
from jaxinv.errors import InputError

Annotation: TypeAlias = Any  # a type expression at run time, such as `float | None`; `typing` has no type for it

_CONFIG = pydantic.ConfigDict(strict=True, allow_inf_nan=False)
_MAX_FLOAT = 1e30  # so that sums of parameters stay finite in float32
_MAX_INT = 2**31 - 1
_MAX_DISPLAYED_LENGTH = 60
_MESSAGE_REPLACEMENTS = (
    ("Input should", "must"),
    ("Tuple should", "must"),
    ("a valid integer", "an integer"),
    ("a valid array", "a list"),
    ("valid ", ""),
)


class ParameterError(InputError):
    """A parameter that is inconsistent with the others. The spec reader adds its location to the message."""


def require(condition: ArrayLike, key: str, advice: str) -> None:
    """Validate a condition on parameters.

    >>> require(np.array([2, -1]) > 0, "level", "must be positive")
    Traceback (most recent call last):
    jaxinv.core.parameters.ParameterError: level: must be positive

    Args:
        condition: A boolean, or one for each grid point. A traced condition is not checked.
        key: The name of the parameter.
        advice: The rest of the error message.

    Raises:
        ParameterError: If any element of `condition` is false.
    """
    if not is_traced(condition) and not np.all(condition):
        raise ParameterError(f"{key}: {advice}")


@dataclasses.dataclass(frozen=True)
class ParameterDeclaration:
    """The declaration of a component's parameter; see `parameter`."""

    name: str
    annotation: Annotation
    default: PyTree
    description: str
    static: bool
    bounds: dict[str, float]

    @cached_property
    def value_types(self) -> tuple[Annotation, ...]:
        """The types that a value may have, other than None."""
        is_union = typing.get_origin(self.annotation) in (typing.Union, types.UnionType)
        alternatives = typing.get_args(self.annotation) if is_union else [self.annotation]
        return tuple(alternative for alternative in alternatives if alternative is not types.NoneType)

    @cached_property
    def component_class(self) -> Annotation:
        """The class of the value if it is a nested component, or else None."""
        return self.value_types[0] if _is_dataclass_type(self.value_types[0]) else None

    @cached_property
    def member_class(self) -> Annotation:
        """The class of each member if the value is a tuple of components, or else None. Each member has a `name`."""
        item_types = typing.get_args(self.annotation) if typing.get_origin(self.annotation) is tuple else ()
        return item_types[0] if item_types and _is_dataclass_type(item_types[0]) else None

    @property
    def is_dynamic_scalar(self) -> bool:
        """Whether it is a dynamic scalar, so that its values share one compiled program and one batch."""
        return not self.static and self.value_types in ((float,), (int,))

    @property
    def has_literal_type(self) -> bool:
        """Whether one of its types is a `Literal`."""
        return any(typing.get_origin(value_type) is typing.Literal for value_type in self.value_types)

    def is_axis(self, value: object) -> bool:
        """Return whether `value` is a grid axis: a list whose nesting depth is that of none of the types."""
        return isinstance(value, list) and _get_list_depth(value) not in map(_get_type_depth, self.value_types)

    def validate_value(self, value: PyTree, location: str) -> PyTree:
        """Return a value that was given in Python, converted to the parameter's type.

        Args:
            value: The value. For a dynamic scalar, an array is a batch of values.
            location: The prefix of the error message.

        Raises:
            InputError: If `value` has the wrong type or is out of bounds.
        """
        if value is None and self.default is None:
            return value
        if self.component_class and not isinstance(value, self.component_class):
            raise InputError(f"{location}: {self.name} must be a {self.component_class.__name__}, not {value!r}")
        if self.member_class:
            if not isinstance(value, list | tuple) or not all(isinstance(item, self.member_class) for item in value):
                raise InputError(
                    f"{location}: {self.name} must be a list of {self.member_class.__name__}, not {value!r}"
                )
            return tuple(value)
        if not all(map(_is_json_type, self.value_types)) or is_traced(value):
            return value
        if self.is_dynamic_scalar and hasattr(value, "ndim") and value.ndim:
            self.parse_values(np.ravel(value).tolist(), location)
            return value
        (parsed,) = self.parse_values([value], location)
        return value if hasattr(value, "shape") and np.ndim(value) and isinstance(parsed, list) else parsed

    def parse_values(self, values: list[PyTree], location: str) -> list[PyTree]:
        """Convert each of `values` to the parameter's type.

        Raises:
            InputError: If one is invalid. The message starts with `location`, and names the value and the constraint.
        """
        try:
            return self._adapter.validate_json(json.dumps(values, default=encode_json_value))
        except pydantic.ValidationError as error:
            # Each member of a union reports an error. The deepest is from the member that matched best.
            deepest = max(error.errors(), key=lambda details: len(details["loc"]))
            constraint = deepest["msg"]
            for old, new in _MESSAGE_REPLACEMENTS:
                constraint = constraint.replace(old, new)
            message = f"{location}: {self.name} {constraint}, not {_format_value(deepest['input'])}. {self.description}"
            raise InputError(message.strip()) from None

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[list[PyTree]]:
        list_type: Annotation = types.GenericAlias(list, _add_bounds(self.annotation, self.bounds))
        return pydantic.TypeAdapter(list_type, config=_CONFIG)


def get_parameters(cls: type) -> dict[str, ParameterDeclaration]:
    """Return the parameters of a component class by name, in the order of their declaration."""
    return _collect_parameters(cls)  # type checkers reject some class objects as arguments of a cached function


@cache
def _collect_parameters(cls: type) -> dict[str, ParameterDeclaration]:
    annotations = typing.get_type_hints(cls)
    return {
        field.name: ParameterDeclaration(
            field.name,
            annotations[field.name],
            field.default,
            field.metadata.get("description", ""),
            field.metadata.get("static", False),
            field.metadata.get("bounds", {}),
        )
        for field in dataclasses.fields(cls)
        if not field.metadata.get("derived")
    }


def encode_json_value(value: object) -> object:
    """Convert an array, a range or a class to a JSON value, and anything else to a string, for `json.dumps`."""
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _is_dataclass_type(annotation: Annotation) -> bool:
    return inspect.isclass(annotation) and dataclasses.is_dataclass(annotation)


def _is_json_type(annotation: Annotation) -> bool:
    if typing.get_origin(annotation) in (tuple, list):
        return all(argument is ... or _is_json_type(argument) for argument in typing.get_args(annotation))
    return annotation in (int, float, bool, str) or typing.get_origin(annotation) is typing.Literal


def _add_bounds(annotation: Annotation, bounds: dict[str, float]) -> Annotation:
    """Apply `bounds` to each numeric type inside `annotation`."""
    if annotation in (int, float):
        limit = _MAX_INT if annotation is int else _MAX_FLOAT
        constraints = {"ge": -limit, "le": limit} | bounds
        if bounds.get("le") == float("inf"):
            constraints["allow_inf_nan"] = True
        return Annotated[annotation, pydantic.Field(**constraints)]  # type: ignore[call-overload]
    origin: Annotation = typing.get_origin(annotation)
    arguments = tuple(_add_bounds(argument, bounds) for argument in typing.get_args(annotation))
    if origin in (typing.Union, types.UnionType):
        return typing.Union[arguments]  # noqa: UP007
    return origin[arguments] if origin in (tuple, list) else annotation


def _get_list_depth(value: object) -> int:
    return 1 + _get_list_depth(value[0] if value else None) if isinstance(value, list) else 0


def _get_type_depth(annotation: Annotation) -> int:
    is_sequence = typing.get_origin(annotation) in (tuple, list)
    return 1 + _get_type_depth(typing.get_args(annotation)[0]) if is_sequence else 0


def _format_value(value: object) -> str:
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= _MAX_DISPLAYED_LENGTH else text[: _MAX_DISPLAYED_LENGTH - 3] + "..."
