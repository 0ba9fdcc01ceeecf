"""Parameters of generic policies that apply only to problems whose action is one order quantity."""

from collections.abc import Iterable
from typing import Literal

from typing_extensions import override

from jaxinv.core import Component, Policy, Problem, parameter, require
from jaxinv.core.parameters import get_parameters

Range = tuple[float, float]


class OrderChoiceParameters(Policy):
    """The parameters that define a finite list of order decisions."""

    decision: Literal["level", "order"] = parameter(
        "level", "For one order quantity, what is chosen: a position to order up to, or a quantity."
    )
    order_levels: int | None = parameter(
        None,
        "How many evenly spaced choices there are; by default 33 levels, or 101 orders.",
        static=True,
        ge=2,
        le=10_000,
    )
    level_range: Range | None = parameter(
        None,
        "The lowest and the highest level; by default from the lead time's demand and the economic order quantity.",
    )
    max_order: float | None = parameter(
        None,
        "The largest order; by default none for levels, and mean demand plus 4 standard deviations for orders.",
        gt=0,
    )

    @override
    def check(self) -> None:
        require(self.level_range is None or self.decision == "level", "level_range", 'needs decision = "level"')
        validate_range(self.level_range, "level_range")


def validate_range(bounds: Range | None, name: str) -> None:
    """Raise a `ParameterError` for the parameter `name` unless `bounds` is None or ascending."""
    require(bounds is None or bounds[0] < bounds[1], name, f"must be [low, high], with low below high; got {bounds}")


def reject_parameters(policy: Policy, names: Iterable[str], problem: Problem) -> None:
    """Raise a `ParameterError` if one of the parameters `names`, which `problem` would ignore, is not its default."""
    for name in names:
        value = getattr(policy, name)
        default = get_parameters(type(policy))[name].default
        is_default = value is default or (isinstance(value, str | bool | Component) and value == default)
        message = f"does not apply to {type(problem).__name__}; remove it, or restrict the policy with `problems`"
        require(is_default, name, message)
