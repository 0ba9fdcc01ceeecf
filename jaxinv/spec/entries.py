"""Separate the keys that all entries of a spec's section have from the parameters of an entry's `kind`."""

from typing import TypeVar

from jaxinv.core import Component
from jaxinv.core.parameters import get_parameters
from jaxinv.errors import InputError, format_suggestions
from jaxinv.spec.grid import build_component
from jaxinv.spec.kinds import find_kind
from jaxinv.spec.settings import CommonKeys, SweepSettings
from jaxinv.spec.tables import SpecTable

CommonKeysT = TypeVar("CommonKeysT", bound=CommonKeys)


def split_entry(
    common_class: type[CommonKeysT], cls: type[Component], entry: SpecTable, location: str
) -> tuple[CommonKeysT, SpecTable]:
    """Return the common keys of `entry`, with the default name filled in, and the table of the parameters of `cls`."""
    common_names: list[str] = list(get_parameters(common_class))
    valid_keys = [*common_names, "kind", *get_parameters(cls)]
    for key in entry.keys() - set(valid_keys):
        is_top_level = key in get_parameters(SweepSettings)
        hint = "it belongs above the first [[table]]" if is_top_level else format_suggestions(key, valid_keys)
        raise InputError(f"{location}: unknown key {key!r}; {hint}")
    common_table = {key: value for key, value in entry.items() if key in common_names}
    common_keys = build_component(common_class, common_table, location)
    name = common_keys.name or str(find_kind(cls)).rpartition(":")[2]
    table = {key: value for key, value in entry.items() if key not in (*common_names, "kind")}
    return common_keys.replace(name=name), table
