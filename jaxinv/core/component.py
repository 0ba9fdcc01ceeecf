"""Frozen pytrees whose parameters are declared once, each with a default, bounds and a description."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
from jax.tree_util import GetAttrKey
from jaxtyping import PyTree

from jaxinv.core.arrays import is_traced
from jaxinv.core.parameters import get_parameters
from jaxinv.errors import InputError, format_suggestions

# A pytree node's auxiliary data: the names of its dynamic fields, and the name and value of each static one.
_AuxData = tuple[tuple[str, ...], tuple[tuple[str, object], ...]]


def parameter(default: object, description: str, *, static: bool = False, **bounds: float) -> Any:
    """Declare a parameter of a component, which a spec may set.

    Args:
        default: Its value if the spec omits it.
        description: One sentence, for error messages and the reference.
        static: Whether it determines a shape, so that each value needs a compilation. Strings and booleans are
            always static.
        **bounds: Any of `gt`, `ge`, `lt`, `le` and `min_length`.

    Returns:
        A dataclass field.
    """
    metadata = {"description": description, "static": static or isinstance(default, str | bool), "bounds": bounds}
    return dataclasses.field(default=default, metadata=metadata)


def derived(default: object = None, *, static: bool = False, persistent: bool = False) -> Any:
    """Declare a field that is computed, and that no spec may set.

    Args:
        default: Its value until it is computed.
        static: Whether it is auxiliary data of the pytree, rather than a child.
        persistent: Whether it keeps its value when a parameter is replaced. Otherwise it is reset to `default`.

    Returns:
        A dataclass field.
    """
    metadata = {"derived": True, "static": static, "persistent": persistent}
    return dataclasses.field(default=default, repr=False, metadata=metadata)


def _get_default(field: dataclasses.Field[object]) -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _get_fields(cls: type) -> tuple[dataclasses.Field[object], ...]:
    """Type checkers do not know that `Component.__init_subclass__` makes every subclass a dataclass."""
    return dataclasses.fields(cls)


def _register_pytree(cls: type["Component"]) -> None:
    """Register `cls` as a pytree. Unflattening skips validation, since JAX passes arbitrary placeholder leaves."""
    fields = _get_fields(cls)
    string_names = {field.name for field in fields if isinstance(field.default, str)}  # dynamic if given an array
    static_names = {field.name for field in fields if field.metadata.get("static")} - string_names
    names = [field.name for field in fields]

    def flatten(component: Component) -> tuple[list[PyTree], _AuxData]:
        children = []
        dynamic_names = []
        static_items = []
        for name in names:
            value = getattr(component, name)
            if name in static_names or (name in string_names and isinstance(value, str | int | None)):
                static_items.append((name, value))
            else:
                children.append(value)
                dynamic_names.append(name)
        return children, (tuple(dynamic_names), tuple(static_items))

    def flatten_with_keys(component: Component) -> tuple[list[tuple[GetAttrKey, PyTree]], _AuxData]:
        children, aux_data = flatten(component)
        return list(zip(map(GetAttrKey, aux_data[0]), children, strict=True)), aux_data

    def unflatten(aux_data: _AuxData, children: Iterable[PyTree]) -> Component:
        dynamic_names, static_items = aux_data
        component = object.__new__(cls)
        vars(component).update(static_items)
        vars(component).update(zip(dynamic_names, children, strict=True))
        return component

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Component:
    """Subclasses become frozen dataclasses and pytrees. Numbers are leaves, so sweeping them needs no recompilation.

    Concrete parameters are validated on construction and by `replace`:

    >>> class Smoothing(Component):
    ...     weight: float = parameter(0.3, "The smoothing factor.", gt=0, le=1)
    >>> Smoothing().replace(weight=2)
    Traceback (most recent call last):
    jaxinv.errors.InputError: Smoothing: weight must be less than or equal to 1, not 2. The smoothing factor.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, annotation in cls.__annotations__.items():
            default = vars(cls).get(name)
            if isinstance(default, str | bool) and "ClassVar" not in str(annotation):
                setattr(cls, name, parameter(default, ""))
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        _register_pytree(cls)

    def __post_init__(self) -> None:
        fields = _get_fields(type(self))
        self._validate_parameters(field.name for field in fields if getattr(self, field.name) is not field.default)

    def replace(self, **changes: object) -> Self:
        """Return a copy with `changes` applied. Changing a parameter resets the derived fields that are not persistent.

        Raises:
            InputError: If a name is not a field, or a value is invalid.
        """
        parameters = get_parameters(type(self))
        for name in changes.keys() - vars(self).keys():
            raise InputError(f"{type(self).__name__}: unknown key {name!r}; {format_suggestions(name, parameters)}")
        if changes.keys().isdisjoint(parameters):  # as when `prepare` sets derived fields
            return replace_unvalidated(self, **changes)
        fields = _get_fields(type(self))
        reset_values = {field.name: field.default for field in fields if field.metadata.get("persistent") is False}
        changed = replace_unvalidated(self, **reset_values | changes)
        changed._validate_parameters(changes)
        return changed

    def check(self) -> None:
        """Validate the constraints between parameters with `require`. Swept numbers are arrays."""

    def _validate_parameters(self, names: Iterable[str]) -> None:
        parameters = get_parameters(type(self))
        for name in names:
            if name in parameters:
                vars(self)[name] = parameters[name].validate_value(getattr(self, name), type(self).__name__)
        if not is_traced(self):
            self.check()


class Model(Component):
    """A component that computes derived fields from its parameters before use: a problem or a demand model.

    Attributes:
        preserves_parameters: Whether `prepare` leaves the parameters unchanged, so that `replace` can repeat it.
        is_prepared: Whether the derived fields have been computed.
    """

    preserves_parameters: ClassVar[bool] = True

    is_prepared: bool = derived(False, static=True)

    def prepare(self) -> Self:
        """Return a copy with the derived fields computed. It is traced only if the parameters are."""
        return self

    def add_parameter_hint(self, expected: Self, /) -> Self:
        """Return this prepared model, with a hint that its traced parameters probably equal those of `expected`.

        The hint affects only speed.
        """
        return self

    def replace(self, **changes: object) -> Self:
        """Return a copy with `changes` applied, which is prepared again if this model was prepared.

        Raises:
            InputError: If a change is invalid, or `prepare` has already overwritten the parameters.
        """
        changed_parameters = changes.keys() & get_parameters(type(self)).keys()
        if self.is_prepared and not self.preserves_parameters and changed_parameters:
            raise InputError(
                f"{type(self).__name__}: cannot replace {', '.join(sorted(changed_parameters))} once it is prepared; "
                "call replace on the unprepared model"
            )
        changed = super().replace(**changes)
        return prepared(changed) if self.is_prepared else changed


ComponentT = TypeVar("ComponentT", bound=Component)
ModelT = TypeVar("ModelT", bound=Model)


def prepared(model: ModelT) -> ModelT:
    """Return a problem or a demand model with its derived fields computed. It is idempotent."""
    return model if model.is_prepared else replace_unvalidated(model.prepare(), is_prepared=True)


def construct_unvalidated(cls: type[ComponentT], **values: object) -> ComponentT:
    """Construct a component without validating `values`."""
    component = object.__new__(cls)
    vars(component).update({field.name: _get_default(field) for field in _get_fields(cls)}, **values)
    return component


def replace_unvalidated(component: ComponentT, **changes: object) -> ComponentT:
    """Return a copy with `changes` applied, without validating them or resetting derived fields."""
    changed = object.__new__(type(component))
    vars(changed).update(vars(component), **changes)
    return changed


def split_derived_fields(component: ComponentT) -> tuple[ComponentT, dict[str, PyTree]]:
    """Return a copy of `component` whose dynamic derived fields are None, and the values of those fields by name."""
    fields = _get_fields(type(component))
    names = [field.name for field in fields if field.metadata.get("derived") and not field.metadata["static"]]
    return replace_unvalidated(component, **dict.fromkeys(names)), {name: getattr(component, name) for name in names}


def is_builtin_class(cls: type) -> bool:
    """Return whether `cls` is defined in jaxinv, rather than by a user."""
    return cls.__module__.startswith("jaxinv.")
