"""The moments of the demand that each node of a network supplies."""

import numpy as np

from jaxinv.core.arrays import get_array_module
from jaxinv.inventory.network.tree import SupplierTree


def pool_demand_moments(
    tree: SupplierTree, correlation: float, store_means: np.ndarray, store_stds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of the total demand of each node's stores. A supplier's own entries are 0."""
    independent_variance = tree.sum_over_subtree(store_stds**2)
    comonotonic_variance = tree.sum_over_subtree(store_stds) ** 2
    variance = independent_variance + correlation * (comonotonic_variance - independent_variance)
    return tree.sum_over_subtree(store_means), get_array_module(variance).maximum(variance, 0)


def compute_lead_time_stds(tree: SupplierTree, variance: np.ndarray) -> np.ndarray:
    """A node pools its customers' demand over its own lead time. After that, their standard deviations add up."""
    std = 0 * variance
    for _ in range(tree.depths.max() + 1):
        std = (tree.covered_periods * variance + tree.sum_over_customers(std) ** 2) ** 0.5
    return std
