"""The discount of `inventory`: a period reports weighted copies of its quantities, which are scored separately."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core import Metrics
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics

_DISCOUNTED_QUANTITIES = "orders", "ordered", "held", "short", "demand", "rejected"
_UNDISCOUNTED_METRICS = "cost", "cash_cost", "controllable_cost", "setup", "purchase"


class VariantState(NamedTuple):
    """The state of a problem with a review period or a discount. It extends `State`."""

    seen: PyTree
    latent: PyTree
    period: Array
    discount_weight: Array  # the discount from the first scored period to this one


def apply_discount(
    next_state: VariantState, quantities: Metrics, discount: float, warmup: ArrayLike | None
) -> tuple[VariantState, Metrics]:
    """Add the discounted quantities. The period and the weight of `next_state` are still this period's."""
    weight = next_state.discount_weight
    values = {name: quantities[name] for name in _DISCOUNTED_QUANTITIES if name in quantities}
    values["position"] = next_state.seen.position
    is_warmup = warmup is not None and next_state.period < warmup
    next_state = next_state._replace(discount_weight=jnp.where(is_warmup, weight, weight * discount))
    return next_state, quantities | {f"discounted_{name}": weight * value for name, value in values.items()}


def score_with_discount(score: Callable[[Metrics], Metrics], quantities: Metrics, unit_interest: float) -> Metrics:
    """Return `score` of `quantities` with discounted costs, which include `unit_interest` per unit of position."""
    metrics = score(quantities)
    names = quantities.keys() & set(_DISCOUNTED_QUANTITIES)
    discounted = score({name: quantities[f"discounted_{name}"] for name in names})
    interest = unit_interest * quantities["discounted_position"]
    costs = {name: discounted[name] for name in ("cash_cost", *SingleItemDynamics.accounts.parts)}
    costs |= {name: discounted[name] + interest for name in ("cost", "controllable_cost")}
    return metrics | costs | {f"undiscounted_{name}": metrics[name] for name in _UNDISCOUNTED_METRICS}
