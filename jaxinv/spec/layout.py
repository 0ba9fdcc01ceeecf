"""Arrange a table's swept parameters into the axes of its grid."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxinv.errors import InputError, format_suggestions
from jaxinv.spec.axes import Axis, ZippedAxis
from jaxinv.spec.sampling import Dimension, SampledAxis, SampledChoice, SampledRange


class SweptParameter(NamedTuple):
    """A parameter with several values, or a group of them that vary together.

    Attributes:
        name: The dotted name of the parameter, or of the group's first.
        source: An axis whose values are all enumerated, or a dimension that is sampled.
        is_static: Whether its values cannot share a tile.
    """

    name: str
    source: Axis | Dimension
    is_static: bool


class GridLayout(NamedTuple):
    """The axes of a grid. The last axis of `inner_axes` is `sampled_axis`, if there is one."""

    outer_axes: list[Axis]
    inner_axes: list[Axis]
    sampled_axis: SampledAxis | None


def arrange_axes(
    parameters: list[SweptParameter], zip_groups: Sequence[Sequence[str]], sampling: SampledAxis | None, location: str
) -> GridLayout:
    """Return the axes of `parameters`, in order.

    Args:
        parameters: The swept parameters of a table.
        zip_groups: The dotted names of each group of parameters that vary together.
        sampling: The size, method and seed of the sample, if the table has `samples`.
        location: The prefix of error messages.

    Raises:
        InputError: If a group is invalid, or `sampling` does not match the parameters.
    """
    outer_axes: list[Axis] = []
    inner_axes: list[Axis] = []
    dimensions: list[Dimension] = []
    static_dimensions: list[SampledChoice] = []
    for name, source, is_static in merge_zipped(parameters, zip_groups, location):
        if not isinstance(source, Dimension):
            if not (sampling and sampling.method == "cma_es"):
                (outer_axes if is_static else inner_axes).append(source)
                continue
            source = SampledChoice(source)  # `samples` is the search's whole budget
        if not sampling:
            if isinstance(source, SampledChoice) and source.is_categorical:
                raise InputError(f"{location}: the choices of {name} are sampled, which needs a policy's `samples`")
            raise InputError(f"{location}: the range of {name} needs a `count`, unless a policy sets `samples`")
        if is_static and isinstance(source, SampledChoice):
            outer_axes.append(source.axis)
            static_dimensions.append(source)
        else:
            dimensions.append(source)
    if not sampling:
        return GridLayout(outer_axes, inner_axes, None)
    if not (dimensions or static_dimensions):
        raise InputError(
            f"{location}: samples={sampling.size} requires at least one range without a `count`, or one key with "
            "`{ choices = [...] }`"
        )
    sampled_axis = dataclasses.replace(sampling, dimensions=dimensions, static_dimensions=static_dimensions)
    return GridLayout(outer_axes, [*inner_axes, sampled_axis], sampled_axis)


def merge_zipped(
    parameters: list[SweptParameter], zip_groups: Sequence[Sequence[str]], location: str
) -> list[SweptParameter]:
    """Replace the members of each group by one parameter, at the position of the first."""
    by_name = {parameter.name: parameter for parameter in parameters}
    zipped_names = [name for group in zip_groups for name in group]
    for name in zipped_names:
        if name not in by_name:
            hint = format_suggestions(name, by_name) if by_name else "no key of this table has a list of values"
            raise InputError(f"{location}, zip: {name!r} is not a swept key; {hint}")
        if zipped_names.count(name) > 1:
            raise InputError(f"{location}, zip: {name!r} is listed more than once")
    for group in zip_groups:
        if len(group) < 2:
            raise InputError(f"{location}, zip: each group needs at least two keys; got {list(group)}")
        members = [parameter for parameter in parameters if parameter.name in group]
        by_name[members[0].name] = _zip_parameters(members, f"{location}, zip")
        for member in members[1:]:
            del by_name[member.name]
    return list(by_name.values())


def _zip_parameters(members: list[SweptParameter], location: str) -> SweptParameter:
    axes: list[Axis] = []
    for name, source, _ in members:
        if isinstance(source, SampledRange) or (isinstance(source, SampledChoice) and not source.is_categorical):
            raise InputError(f"{location}: the range of {name} is sampled; give it a `count`")
        axes.append(source.axis if isinstance(source, SampledChoice) else source)
    if len({axis.size for axis in axes}) > 1:
        sizes = ", ".join(f"{member.name} has {axis.size:,}" for member, axis in zip(members, axes, strict=True))
        raise InputError(f"{location}: the keys of a group must have equally many values; {sizes}")
    is_sampled = [isinstance(member.source, SampledChoice) for member in members]
    if any(is_sampled) and not all(is_sampled):
        names = [member.name for member in members]
        raise InputError(f"{location}: either all or none of {names} must have `choices`")
    axis = ZippedAxis(axes)
    is_static = any(member.is_static for member in members)
    return SweptParameter(members[0].name, SampledChoice(axis) if all(is_sampled) else axis, is_static)
