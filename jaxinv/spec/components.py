"""Validate nested components, and access their parameters by path.

A path has one element for each level of nesting. In a tuple of components, the element is a member's `name`, and
in a vector of numbers it is an index.
"""

from collections.abc import Mapping
from functools import reduce
from typing import TypeVar

import numpy as np
from jaxtyping import PyTree

from jaxinv.core import Component
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import ParameterDeclaration, get_parameters
from jaxinv.learning.family.generalist import Generalist
from jaxinv.spec import plugins
from jaxinv.spec.axes import KeyPath

ComponentT = TypeVar("ComponentT", bound=Component)


def validate_component(component: Component, location: str) -> None:
    """Call `check` on each nested component, and then on `component`.

    Raises:
        InputError: If a check fails. The message starts with `location`.
    """
    for name, parameter in get_parameters(type(component)).items():
        child = getattr(component, name)
        if isinstance(child, Component):
            validate_component(child, f"{location}, {name}")
        elif parameter.member_class:
            for index, element in enumerate(child):
                validate_component(element, f"{location}, {name}.{getattr(element, 'name', index)}")
    with plugins.add_error_context(location, [type(component)]):
        component.check()


def get_declaration(component: Component, path: KeyPath) -> ParameterDeclaration:
    """Return the declaration of the parameter at `path`, or of the vector whose entry that is."""
    parent = reduce(_get_child, path[:-1], component)
    if not isinstance(parent, Component):
        return get_declaration(component, path[:-1])
    return get_parameters(type(parent))[path[-1]]


def replace_paths(component: ComponentT, values: Mapping[KeyPath, object]) -> ComponentT:
    """Return a copy of `component` with the parameters at the given paths replaced, without validation."""
    if isinstance(component, Generalist):  # it is built for one grid point, and its agent already has these values
        return component
    return replace_unvalidated(component, **_replace_children(component, values))


def _replace_children(parent: PyTree, values: Mapping[KeyPath, object]) -> dict[str, object]:
    """Return the new value of each direct child of `parent` that `values` affects."""
    changes = {path[0]: value for path, value in values.items() if len(path) == 1}
    for name in {path[0] for path in values} - changes.keys():
        child = _get_child(parent, name)
        child_values = {path[1:]: value for path, value in values.items() if path[0] == name}
        if isinstance(child, Component):
            changes[name] = replace_paths(child, child_values)
        elif isinstance(child[0], Component):
            new_elements = _replace_children(child, child_values)
            changes[name] = tuple(new_elements.get(element.name, element) for element in child)
        else:
            changes[name] = _replace_entries(child, {int(index): value for (index,), value in child_values.items()})
    return changes


def _replace_entries(vector: PyTree, entries: dict[int, PyTree]) -> PyTree:
    """Return `vector` with other `entries`. An array's entries are along its last axis, and the others broadcast."""
    if isinstance(vector, tuple | list):
        return type(vector)(entries.get(index, value) for index, value in enumerate(vector))
    columns = (entries.get(index, vector[..., index]) for index in range(vector.shape[-1]))
    return np.stack(np.broadcast_arrays(*columns), -1, dtype=vector.dtype)


def _get_child(parent: PyTree, name: str) -> PyTree:
    if isinstance(parent, tuple):
        return next(element for element in parent if element.name == name)
    return getattr(parent, name)
