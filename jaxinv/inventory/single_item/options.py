"""The options of `inventory` that are in effect for a class of problem."""

import inspect
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from jaxinv.core import require
from jaxinv.core.arrays import get_array_module


class InventoryOptions(NamedTuple):
    """The values of the parameters of `VariantDynamics`, or these defaults where a subclass has taken a name over."""

    capacity: float | None = None
    min_order: float | None = None
    yield_rate: float | None = None
    review_period: int = 1
    discount: float | None = None
    lead_time_pmf: tuple[float, ...] | None = None
    order_crossing: bool = False


def validate_order_limits(options: InventoryOptions, has_integer_orders: bool) -> None:
    """Raise a `ParameterError` unless `min_order` and `capacity` are both feasible orders."""
    for name in "capacity", "min_order":
        limit = getattr(options, name)
        if limit is not None and has_integer_orders:
            is_integer = get_array_module(limit).floor(limit) == limit
            require(is_integer, name, f'must be an integer when orders="whole"; got {limit}')
    if options.capacity is not None and options.min_order is not None:
        message = f"must be at most capacity; got min_order={options.min_order}, capacity={options.capacity}"
        require(options.min_order <= options.capacity, "min_order", message)


@cache
def create_options_reader(cls: type, base: type) -> Callable[[object], InventoryOptions]:
    """Return a function that reads the options which `cls` inherits from `base`. It implements any other itself."""
    subclasses = cls.__mro__[: cls.__mro__.index(base)]
    declared_names = {name for subclass in subclasses for name in (*vars(subclass), *inspect.get_annotations(subclass))}
    names = [name for name in InventoryOptions._fields if name not in declared_names]
    if len(names) < len(InventoryOptions._fields):
        return lambda problem: InventoryOptions(**{name: getattr(problem, name) for name in names})
    get_values = attrgetter(*names)  # several times faster, and each problem of a grid reads its options often
    return lambda problem: InventoryOptions._make(get_values(problem))
