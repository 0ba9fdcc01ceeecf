"""Parse a table of a spec into a component, and the axes of its swept parameters."""

import dataclasses
from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np

from jaxinv.core import Component
from jaxinv.core.component import construct_unvalidated
from jaxinv.core.parameters import ParameterDeclaration, get_parameters
from jaxinv.errors import InputError, format_suggestions
from jaxinv.spec.axes import (
    Axis,
    KeyPath,
    ListAxis,
    RangeAxis,
    ValueRange,
)
from jaxinv.spec.kinds import KINDS, find_class, find_kind
from jaxinv.spec.layout import SweptParameter
from jaxinv.spec.sampling import Dimension, SampledChoice, SampledRange
from jaxinv.spec.tables import SpecTable, to_table

ComponentT = TypeVar("ComponentT", bound=Component)


class TableParser(ABC):
    """Parses a table recursively and collects its axes. Each method returns the first value and the resolved form."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.classes: set[type] = set()
        self.swept: list[SweptParameter] = []

    @abstractmethod
    def list_alternatives(self, cls: type[Component], table: SpecTable, location: str) -> list[object]:
        """Return the values that one table in a list of components adds to the list's axis."""

    @abstractmethod
    def build_fixed_component(self, cls: type[ComponentT], table: SpecTable, location: str) -> ComponentT:
        """Return the component of a table in which nothing may be swept."""

    def parse_table(self, cls: type[ComponentT], table: SpecTable, path: KeyPath) -> tuple[ComponentT, SpecTable]:
        """Parse the `table` of a component of class `cls`, which is nested at `path`."""
        location = self._format_location(path)
        parameters = get_parameters(cls)
        self.classes.add(cls)
        for name in table.keys() - parameters.keys():
            raise InputError(f"{location}: unknown key {name!r}; {format_suggestions(name, parameters)}")
        values: dict[str, object] = {}
        resolved: SpecTable = {}
        for name, parameter in parameters.items():
            if table.get(name) is not None:
                values[name], resolved[name] = self._parse_parameter(parameter, table[name], (*path, name))
            elif parameter.default is dataclasses.MISSING:
                raise InputError(f"{location}: the key {name!r} is missing")
            else:
                resolved[name] = to_table(parameter.default)
        return construct_unvalidated(cls, **values), resolved

    def _parse_parameter(self, parameter: ParameterDeclaration, value: object, path: KeyPath) -> tuple[object, object]:
        if parameter.has_literal_type:
            value = _to_lower_case(value)
        if isinstance(value, dict) and _has_choices(parameter, value):
            return self._parse_choices(parameter, value["choices"], path)
        if isinstance(value, dict) and parameter.value_types in ((float,), (int,)):
            return self._parse_range(parameter, value, path)
        if parameter.member_class in KINDS:
            return self._parse_unnamed_members(parameter, value, path)
        if parameter.member_class:
            return self._parse_members(parameter, value, path)
        if isinstance(value, list) and _has_swept_entries(parameter, value):
            return self._parse_entries(parameter, value, path)
        if isinstance(value, list) and parameter.is_axis(value):
            axis = self._parse_list(parameter, value, path)
            return self._add_list(parameter, axis, axis)
        if parameter.component_class:
            cls, table, kind_entry = self._split_kind(parameter, value, path)
            child, resolved = self.parse_table(cls, table, path)
            return child, kind_entry | resolved
        (parsed,) = parameter.parse_values([value], self._format_location(path[:-1]))
        return parsed, to_table(parsed)

    def _parse_choices(self, parameter: ParameterDeclaration, items: object, path: KeyPath) -> tuple[object, object]:
        if not isinstance(items, list):
            raise InputError(f"{self._format_location(path)}: choices must be a list of values; got {items!r}")
        axis = self._parse_list(parameter, items, path)
        first_value, resolved = self._add_list(parameter, axis, SampledChoice(axis))
        return first_value, {"choices": resolved}

    def _parse_list(self, parameter: ParameterDeclaration, items: list[object], path: KeyPath) -> ListAxis:
        location = self._format_location(path[:-1])
        if not items:
            raise InputError(f"{location}: {parameter.name} is an empty list; give at least one value")
        values: list[object] = []
        if parameter.component_class:
            for item in items:
                cls, table, _ = self._split_kind(parameter, item, path)
                values += self.list_alternatives(cls, table, self._format_location(path))
        else:
            values += parameter.parse_values(items, location)
        return ListAxis(path, np.array(values) if parameter.is_dynamic_scalar else np.fromiter(values, object))

    def _add_list(
        self, parameter: ParameterDeclaration, axis: ListAxis, source: Axis | Dimension
    ) -> tuple[object, object]:
        self._add_swept(parameter, axis.path, source)
        values = axis.values.tolist()
        return values[0], [to_table(value) for value in values]

    def _parse_entries(
        self, parameter: ParameterDeclaration, items: list[object], path: KeyPath
    ) -> tuple[object, object]:
        """Parse a vector whose entries may be ranges or choices. An entry's path ends in its index."""
        parsed = []
        for index, item in enumerate(items):
            entry = dataclasses.replace(parameter, name=f"entry {index}", annotation=float)
            parsed.append(self._parse_parameter(entry, item, (*path, str(index))))
        (vector,) = parameter.parse_values([[value for value, _ in parsed]], self._format_location(path[:-1]))
        return vector, [resolved for _, resolved in parsed]

    def _parse_members(self, parameter: ParameterDeclaration, value: object, path: KeyPath) -> tuple[object, object]:
        """Parse a list of named tables. The path of a member's parameter includes the member's name."""
        location = self._format_location(path)
        tables = [value] if isinstance(value, dict) else value
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise InputError(f"{location}: must be one list of tables, each under [[problem.{parameter.name}]]")
        assert parameter.member_class is not None
        parsed = []
        for position, table in enumerate(tables, 1):
            name = table.get("name")
            if not isinstance(name, str):
                raise InputError(f"{location} {position}: needs a `name` that is a string; got {name!r}")
            parsed.append(self.parse_table(parameter.member_class, table, (*path, name)))
        return tuple(element for element, _ in parsed), [resolved for _, resolved in parsed]

    def _parse_unnamed_members(
        self, parameter: ParameterDeclaration, value: object, path: KeyPath
    ) -> tuple[object, object]:
        """Parse a list of tables that each have a `kind`. They have no names, so nothing in them can be swept."""
        if not isinstance(value, list):
            raise InputError(f"{self._format_location(path)}: must be a list of tables; got {value!r}")
        member_parameter = dataclasses.replace(parameter, annotation=parameter.member_class)
        members = []
        for index, item in enumerate(value):
            member_path = (*path, str(index))
            cls, table, _ = self._split_kind(member_parameter, item, member_path)
            self.classes.add(cls)
            members.append(self.build_fixed_component(cls, table, self._format_location(member_path)))
        return tuple(members), to_table(members)

    def _parse_range(self, parameter: ParameterDeclaration, table: SpecTable, path: KeyPath) -> tuple[object, object]:
        location = self._format_location(path)
        is_integer = parameter.value_types == (int,)
        value_range = self.build_fixed_component(ValueRange, table, location)
        if not {"low", "high"} <= table.keys():
            raise InputError(f"{location}: a range needs `low` and `high`; got {table!r}")
        low, high = parameter.parse_values([table["low"], table["high"]], self._format_location(path[:-1]))
        if value_range.count:
            self._add_swept(parameter, path, RangeAxis(path, value_range, is_integer, value_range.count))
        elif parameter.is_dynamic_scalar:
            self._add_swept(parameter, path, SampledRange(path, value_range, is_integer))
        elif is_integer:
            integers = RangeAxis(path, value_range.replace(scale="linear"), True, high - low + 1)
            self._add_swept(parameter, path, SampledChoice(integers, low if value_range.scale == "log" else None))
        else:
            raise InputError(f"{location}: a static real number cannot be sampled; give a `count`, a list or `choices`")
        return low, to_table(value_range) | {"low": low, "high": high}

    def _split_kind(
        self, parameter: ParameterDeclaration, value: object, path: KeyPath
    ) -> tuple[type[Component], SpecTable, SpecTable]:
        """Return the class of a nested table, the table without `kind`, and the resolved `kind` entry if it has one."""
        location = self._format_location(path)
        base = parameter.component_class
        assert base is not None
        if isinstance(value, str) and base in KINDS:
            value = {"kind": value}
        if not isinstance(value, dict):
            raise InputError(f"{location}: must be a table; got {value!r}. {parameter.description}")
        if base not in KINDS:
            return base, value, {}
        cls = find_class(base, value.get("kind", find_kind(type(parameter.default))), location)
        return cls, {name: item for name, item in value.items() if name != "kind"}, {"kind": find_kind(cls)}

    def _add_swept(self, parameter: ParameterDeclaration, path: KeyPath, source: Axis | Dimension) -> None:
        self.swept.append(SweptParameter(".".join(path), source, not parameter.is_dynamic_scalar))

    def _format_location(self, path: KeyPath) -> str:
        return f"{self.location}, {'.'.join(path)}" if path else self.location


def _has_choices(parameter: ParameterDeclaration, table: SpecTable) -> bool:
    """Return whether `table` lists the values to sample, and is not a nested component with a parameter `choices`."""
    nested_class = parameter.component_class or parameter.member_class
    return table.keys() == {"choices"} and not (nested_class and "choices" in get_parameters(nested_class))


def _has_swept_entries(parameter: ParameterDeclaration, items: list[object]) -> bool:
    is_vector = not parameter.static and not {tuple[float, ...], list[float]}.isdisjoint(parameter.value_types)
    return is_vector and any(isinstance(item, dict) for item in items)


def _to_lower_case(value: object) -> object:
    if isinstance(value, dict) and value.keys() == {"choices"}:
        return {"choices": _to_lower_case(value["choices"])}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [item.lower() for item in value]
    return value.lower() if isinstance(value, str) else value
