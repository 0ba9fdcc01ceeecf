"""The Gittins index of an arm with multinomial outcomes and a Dirichlet belief."""

from functools import cache
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

_MAX_ITERATIONS = 32


class _LatticeLayer(NamedTuple):
    """The beliefs after a fixed number of pulls. Both arrays are [node, outcome]."""

    observed_counts: np.ndarray
    children: np.ndarray  # the index, in the next layer, of the node that one more outcome leads to


def compute_index(
    counts: Float[Array, "outcome arm"],
    costs: Float[Array, "outcome arm"],
    discounts: Float[Array, "outcome arm"],
    depth: int,
) -> Float[Array, " arm"]:
    """Return each arm's minimum ratio of discounted cost to discounted time, over all stopping rules.

    It equals the retirement cost at which retiring is as good as pulling once more.

    Args:
        counts: The Dirichlet counts.
        costs: The cost of each outcome.
        discounts: The factor by which each outcome discounts all later costs.
        depth: The number of pulls that update the counts. After those the belief is fixed.
    """
    layers = _build_lattice(len(counts), depth)
    counts, costs, discounts = (array[None] for array in (counts, costs, discounts))  # add the node axis

    def compute_posterior_mean(observed_counts: np.ndarray) -> Array:
        return (counts + observed_counts[..., None]) / (counts.sum(1, keepdims=True) + observed_counts[0].sum())

    def compute_fixed_belief_cost(observed_counts: np.ndarray) -> Array:
        probabilities = compute_posterior_mean(observed_counts)
        return (probabilities * costs).sum(1) / (1 - (probabilities * discounts).sum(1))

    def improve_index(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Find the best stopping rule for the retirement cost `index`, and return its ratio (Dinkelbach's method)."""
        index, _, iteration = carry
        cost = compute_fixed_belief_cost(layers[-1].observed_counts)
        retirement_discount = jnp.zeros_like(cost)
        for observed_counts, children in reversed(layers[:-1]):
            continues = cost + retirement_discount * index[None] < index[None]
            child_costs = jnp.where(continues, cost, 0)[children]
            child_discounts = jnp.where(continues, retirement_discount, 1)[children]
            probabilities = compute_posterior_mean(observed_counts)
            cost = (probabilities * (costs + discounts * child_costs)).sum(1)
            retirement_discount = (probabilities * discounts * child_discounts).sum(1)
        return jnp.minimum(index, cost[0] / (1 - retirement_discount[0])), index, iteration + 1

    def should_continue(carry: tuple[Array, Array, Array]) -> Array:
        index, previous_index, iteration = carry
        return (index < previous_index).any() & (iteration < _MAX_ITERATIONS)

    initial_index = compute_fixed_belief_cost(layers[0].observed_counts)[0]
    initial_carry = initial_index, jnp.full_like(initial_index, jnp.inf), jnp.int32(0)
    return lax.while_loop(should_continue, improve_index, initial_carry)[0]


def count_beliefs(outcome_count: int, depth: int) -> int:
    """Return the number of beliefs that `depth` pulls can lead to.

    >>> count_beliefs(outcome_count=2, depth=4)
    5
    """
    return comb(depth + outcome_count - 1, depth)


@cache
def _build_lattice(outcome_count: int, depth: int) -> list[_LatticeLayer]:
    outcomes = range(outcome_count)
    layer_nodes = [list(combinations_with_replacement(outcomes, pull_count)) for pull_count in range(depth + 1)]
    layers = []
    for nodes, next_nodes in zip(layer_nodes, [*layer_nodes[1:], []], strict=True):
        indices = {node: index for index, node in enumerate(next_nodes)}
        children = [[indices[tuple(sorted((*node, outcome)))] for outcome in outcomes] for node in nodes if indices]
        observed_counts = [np.bincount(np.array(node, int), minlength=outcome_count) for node in nodes]
        layers.append(_LatticeLayer(np.array(observed_counts, np.int32), np.array(children, np.int32)))
    return layers
