"""Solve batches of MDPs with known transitions, given as NumPy arrays."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxinv.bayes.arrays import ROW_SUM_TOLERANCE, parse_costs, parse_probabilities
from jaxinv.bayes.mdp import Mdp, MdpSolution, run_value_iteration
from jaxinv.core import require
from jaxinv.core.arrays import ceil_div


class MdpSolveResult(NamedTuple):
    """The result of `solve`. The batch's axes come first in each array."""

    values: np.ndarray
    policy: np.ndarray
    error: np.ndarray  # the bound on the error of `values`, including rounding
    converged: np.ndarray


def solve(transitions: ArrayLike, costs: ArrayLike, discount: float, tolerance: float = 1e-4) -> MdpSolveResult:
    """Minimize the discounted cost of a known MDP, or of a batch of them, in the precision of `transitions`.

    Args:
        transitions: Probabilities, [..., state, action, next state].
        costs: [..., state, action], or the shape of `transitions`. An inf forbids the action.
        discount: At least 0, and below 1.
        tolerance: The bound to prove on the error of the values, unless rounding prevents it.

    Raises:
        ValueError: If a shape, a probability, a cost or `discount` is invalid.

    >>> result = solve(transitions=[[[1.0], [1.0]]], costs=[[2.0, 1.0]], discount=0.5)
    >>> result.values.tolist(), result.policy.tolist()
    ([2.0], [1])
    """
    transitions = np.asarray(transitions)
    costs = np.asarray(costs)
    shape = transitions.shape
    has_valid_shape = len(shape) >= 3 and shape[-1] == shape[-3] and all(shape)
    require(has_valid_shape, "transitions", f"must be [..., state, action, next state]; got the shape {shape}")
    message = f"must have the shape {shape[:-1]} or {shape}, not {costs.shape}"
    require(costs.shape in (shape, shape[:-1]), "costs", message)
    require(0 <= discount < 1, "discount", f"must be at least 0 and below 1; got {discount}")
    dtype = np.float32 if transitions.dtype == np.float32 else np.float64
    batch_transitions = transitions.astype(dtype, copy=False).reshape(-1, *shape[-3:])
    batch_costs = costs.astype(dtype, copy=False).reshape(*batch_transitions.shape[:3], -1)

    # On a CPU, each thread takes a chunk of the batch and solves one MDP at a time, which stays in its cache.
    chunk_count = int(np.clip(batch_transitions.size // 2**18 * 2, 2, 32)) if jax.default_backend() == "cpu" else 1
    chunk_size = ceil_div(len(batch_transitions), chunk_count)

    def solve_chunk(start: int) -> tuple[Array, MdpSolution]:
        chunk = slice(start, start + chunk_size)
        with jax.enable_x64(dtype is np.float64), jax.default_matmul_precision("highest"):
            return jax.device_get(
                _solve_batch(batch_transitions[chunk], batch_costs[chunk], discount, 1 - float(discount), tolerance)
            )

    with ThreadPoolExecutor() as executor:
        chunks = executor.map(solve_chunk, range(0, len(batch_transitions), chunk_size))
        is_valid, solution = jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)
    if not np.all(is_valid):  # these raise the error that names the entry
        parse_probabilities(transitions, shape, "transitions")
        parse_costs(costs, shape)
    values = np.asarray(solution.relative_values, float) + np.asarray(solution.offset, float)[:, None]
    error = solution.error_bound + solution.rounding_error + 4 * np.finfo(dtype).eps * abs(solution.offset)
    results = values, solution.policy, error, solution.converged & np.isfinite(error)
    return MdpSolveResult(*(np.asarray(result).reshape(shape[:-3] + result.shape[1:]) for result in results))


@jax.jit
def _solve_batch(
    transitions: Array, costs: Array, discount: Array, discount_complement: Array, tolerance: Array
) -> tuple[Array, MdpSolution]:
    """Return whether each MDP is valid, and its solution."""

    def solve_mdp(arrays: tuple[Array, Array]) -> tuple[Array, MdpSolution]:
        transitions, costs = arrays
        row_sums = transitions.sum(-1, keepdims=True)
        max_costs = costs.max(-1, keepdims=True)
        is_valid = (abs(row_sums - 1) <= ROW_SUM_TOLERANCE).all() & (transitions.min() >= 0)
        is_valid &= (costs.min() > -jnp.inf) & (max_costs.min(1).max() < jnp.inf)
        if costs.shape[-1] > 1:  # averaged here, so that an inf forbids its action even where its probability is 0
            costs = jnp.where(max_costs < jnp.inf, (transitions * costs).sum(-1, keepdims=True) / row_sums, jnp.inf)
        mdp = Mdp(transitions / row_sums, costs, discount, discount_complement)
        return is_valid, run_value_iteration(mdp, jnp.zeros(len(costs)), jnp.where(is_valid, tolerance, jnp.inf))

    return lax.map(solve_mdp, (transitions, costs), batch_size=None if jax.default_backend() == "cpu" else len(costs))
