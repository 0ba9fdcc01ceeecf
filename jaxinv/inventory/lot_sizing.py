"""The economic order quantity."""

from jax import Array
from jax.typing import ArrayLike

from jaxinv.core.arrays import get_array_module


def economic_order_quantity(fixed_cost: ArrayLike, holding_cost: ArrayLike, demand_rate: ArrayLike) -> Array:
    """Return the lot size that minimizes set-up and holding costs under constant demand (Harris 1913).

        Q = sqrt(2 K d / h)

    Args:
        fixed_cost: K, the cost of placing an order.
        holding_cost: h, the cost of holding one unit for one period. It must be positive.
        demand_rate: d, the mean demand per period.

    Returns:
        Q, computed with NumPy unless an argument is traced.

    >>> float(economic_order_quantity(fixed_cost=8.0, holding_cost=1.0, demand_rate=100.0))
    40.0
    """
    squared_quantity = 2 * fixed_cost * demand_rate / holding_cost
    return get_array_module(squared_quantity).sqrt(squared_quantity)
