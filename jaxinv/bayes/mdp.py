"""Finite discounted MDPs, and value iteration that stops on a proven error bound."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

MAX_ITERATIONS = 100_000
_UNDAMPED_ITERATIONS = 64
_MAX_UNROLLED_OUTCOMES = 16  # of a newsvendor
_MAX_MAGNITUDE_RATIO = 256  # of the values that a state's backup sums, to that state's own value
_MAX_HORIZON_COUNT = 30  # after this many times 1 / (1 - discount) iterations, no further one can reduce the error


class Mdp(NamedTuple):
    """An MDP in which a state and an action lead to one of K outcomes, which determines the cost and the next state.

    Two shapes are supported. An axis of length 1 is broadcast.

    |            | probabilities | costs     | the next state             |
    | ---------- | ------------- | --------- | -------------------------- |
    | general    | [S, A, S]     | [S, A, S] | outcome                    |
    | newsvendor | [S, 1, K]     | [1, A, K] | (outcome, action, context) |

    A newsvendor's state lists its last rounds, newest first, and its *context* is all of them but the oldest.
    """

    probabilities: Array
    costs: Array
    discount: Array | float
    exact_complement: Array | None = None  # 1 - discount, if the caller has it more precisely than by subtraction

    @property
    def discount_complement(self) -> Array | float:
        """The value of 1 - discount."""
        return 1 - self.discount if self.exact_complement is None else self.exact_complement

    @property
    def context_count(self) -> int:
        """The number of contexts. It is 1 if the next state does not depend on the current one."""
        state_count, _, outcome_count = self.probabilities.shape
        return max(1, state_count // (outcome_count * self.costs.shape[1]))

    def get_context(self, state: Array) -> Array:
        """Return the index of the context of `state`."""
        return state // (len(self.probabilities) // self.context_count)

    def tabulate_next_values(self, values: Float[Array, " state"]) -> Float[Array, "action*context outcome"]:
        """Return the discounted value of the next state, from every context."""
        return self.discount * values.reshape(self.probabilities.shape[-1], -1).T

    def compute_next_values(self, state: Array, values: Float[Array, " state"]) -> Float[Array, "action outcome"]:
        """Return the discounted value of the state that follows `state`."""
        if self.context_count > 1:
            values = values.reshape(-1, self.context_count)[:, self.get_context(state)]
        return self.tabulate_next_values(values)

    def compute_outcome_values(self, state: Array, values: Float[Array, " state"]) -> Float[Array, "action outcome"]:
        """Return the cost in `state` plus the discounted value of the next state."""
        return select_row(self.costs, state) + self.compute_next_values(state, values)

    def compute_q_values(self, state: Array, values: Float[Array, " state"]) -> Float[Array, " action"]:
        """Return Q in `state`."""
        return (self.probabilities[state] * self.compute_outcome_values(state, values)).sum(1)

    def build_q_operator(self) -> Callable[[Array], Array]:
        """Return the function from values to Q[action, state]. Terms that do not depend on them are precomputed."""
        if self.context_count > 1:
            return self._build_context_q_operator()
        expectation = _build_expectation(self.probabilities)
        if len(self.costs) == 1:  # the newsvendor's iteration is one matrix product
            return lambda values: expectation(self.costs + self.tabulate_next_values(values)[None])
        mean_costs = lax.optimization_barrier(expectation(self.costs) if self.costs.shape[-1] > 1 else self.costs.T[0])
        return lambda values: mean_costs + expectation(self.tabulate_next_values(values)[None])

    def _build_context_q_operator(self) -> Callable[[Array], Array]:
        """States with the same context share their next states, so each context has one matrix product."""
        state_count, _, outcome_count = self.probabilities.shape
        costs = self.costs[0].T[..., None]
        probabilities = lax.optimization_barrier(self.probabilities.T.reshape(outcome_count, self.context_count, -1))

        def compute_all_q_values(values: Array) -> Array:
            outcome_values = costs + self.discount * values.reshape(outcome_count, -1, self.context_count)
            if outcome_count > _MAX_UNROLLED_OUTCOMES:
                q_values = jnp.einsum("kac,kcr->acr", outcome_values, probabilities)
            else:
                q_values = _sum_products(outcome_values[..., None], probabilities[:, None])
            return q_values.reshape(-1, state_count)

        return compute_all_q_values


def _build_expectation(probabilities: Array) -> Callable[[Array], Array]:
    _, group_count, outcome_count = probabilities.shape
    if outcome_count > (_MAX_UNROLLED_OUTCOMES if group_count == 1 else 64):
        return lambda values: jnp.einsum("sak,sak->as", values, probabilities)
    transposed = lax.optimization_barrier(probabilities.T)
    return lambda values: _sum_products(transposed, values.T)


def _sum_products(left: Array, right: Array) -> Array:
    """Sum over the first axis. XLA fuses a short unrolled sum, whereas its `dot` is a call for each state."""
    return reduce(operator.add, map(operator.mul, left, right))


def select_row(array: Array, index: Array) -> Array:
    """Return `array[index]`, broadcasting a first axis of length 1."""
    return array[0] if len(array) == 1 else array[index]


class MdpSolution(NamedTuple):
    """The values are `relative_values + offset`. Stored apart, small differences between states survive in float32."""

    relative_values: Float[Array, " state"]
    offset: Array
    policy: Int[Array, " state"]
    error_bound: Array  # on every value, excluding rounding
    rounding_error: Array  # the smallest error bound that the precision can prove
    converged: Bool[Array, ""]


_IterationState = tuple[Array, Array, MdpSolution]  # the iteration count, the next input, and the solution so far


def run_value_iteration(
    mdp: Mdp, initial_values: Array, tolerance: ArrayLike, cost_shift: ArrayLike = 0
) -> MdpSolution:
    """Return the solution of V(s) = min over a of E[cost + discount V(s')] + cost_shift(s).

    Args:
        mdp: The MDP to solve.
        initial_values: The starting point, up to a constant.
        tolerance: The error bound to reach, unless rounding prevents it.
        cost_shift: An additional cost in each state.
    """
    q_operator = mdp.build_q_operator()

    def apply_bellman_operator(values: Array) -> tuple[Array, Array]:
        q_values = lax.optimization_barrier(q_operator(values))
        return q_values.min(0) + cost_shift, q_values

    solution = _find_fixed_point(apply_bellman_operator, mdp, initial_values, tolerance)
    return solution._replace(policy=_find_best_actions(solution.policy))


def _find_best_actions(q_values: Array) -> Array:
    """Return `argmin` over the first axis as two minima, which XLA vectorizes."""
    actions = lax.broadcasted_iota("int32", q_values.shape, 0)
    return jnp.where(q_values == q_values.min(0, keepdims=True), actions, len(actions) - 1).min(0)


def compute_discounted_visits(
    mdp: Mdp, policy: Array, state: Array, initial_values: Array, tolerance: ArrayLike
) -> MdpSolution:
    """Return the expected discounted number of visits to `state` under `policy`, from each starting state."""
    states = jnp.arange(len(policy))
    probabilities = mdp.probabilities[:, 0] if mdp.probabilities.shape[1] == 1 else mdp.probabilities[states, policy]
    rows = policy if mdp.context_count == 1 else policy * mdp.context_count + mdp.get_context(states)

    def evaluate_policy(values: Array) -> tuple[Array, None]:
        next_values = lax.broadcast_to_rank(select_row(mdp.tabulate_next_values(values), rows), 2)
        return (states == state) + (probabilities * next_values).sum(1), None

    return _find_fixed_point(evaluate_policy, mdp, initial_values, tolerance)._replace(policy=policy)


def _find_fixed_point(
    backup: Callable[[Array], tuple[Array, PyTree]], mdp: Mdp, initial_values: Array, tolerance: ArrayLike
) -> MdpSolution:
    """Iterate `backup` until MacQueen's bounds are within `tolerance`.

    If an iteration changes every value by between `min_change` and `max_change`, the fixed point exceeds the new
    values by between those two times discount / (1 - discount). The result's `policy` holds the second output of
    the last `backup`.
    """
    horizon = mdp.discount / mdp.discount_complement
    relative_rounding = jnp.finfo(initial_values.dtype).eps * (2 + jnp.log2(mdp.probabilities.shape[-1]) / 2)

    def run_iteration(carry: _IterationState) -> _IterationState:
        iteration, values, _ = carry
        new_values, auxiliary = backup(values)
        changes = lax.optimization_barrier(new_values) - values
        magnitudes = jnp.maximum(abs(new_values), values)
        min_change, max_change, min_value, max_magnitude = _find_extrema(changes, new_values, magnitudes)
        error_bound = horizon * (max_change - min_change) / 2
        rounding_error = relative_rounding * max_magnitude / mdp.discount_complement
        offset = min_value + horizon * (min_change + max_change) / 2

        def has_each_state_converged() -> Array:
            """The rounding error of a state with a huge value must not stop the iteration for much smaller ones."""
            state_errors = horizon * abs(changes - changes[values.argmin()]) / 2
            excess = state_errors - _MAX_MAGNITUDE_RATIO * relative_rounding * magnitudes / mdp.discount_complement
            return ~(excess.max() > tolerance) | (iteration * mdp.discount_complement >= _MAX_HORIZON_COUNT)

        is_limited_by_rounding = (error_bound <= rounding_error) & (error_bound > tolerance)
        converged = lax.cond(is_limited_by_rounding, has_each_state_converged, lambda: error_bound <= tolerance)
        relative_values = new_values - min_value
        # Damping ends the oscillation of a periodic chain, which rounding would otherwise sustain.
        next_values = jnp.where(iteration < _UNDAMPED_ITERATIONS, relative_values, (values + relative_values) / 2)
        solution = MdpSolution(relative_values, offset, auxiliary, error_bound, rounding_error, converged)
        return iteration + 1, next_values, solution

    def should_continue(carry: _IterationState) -> Array:
        iteration, _, solution = carry
        return ~solution.converged & ~jnp.isnan(solution.error_bound) & (iteration < MAX_ITERATIONS)

    zero = jnp.zeros((), initial_values.dtype)
    auxiliary = jax.tree.map(jnp.zeros_like, jax.eval_shape(backup, initial_values)[1])
    initial_solution = MdpSolution(initial_values, zero, auxiliary, zero, zero, jnp.array(False))
    initial_carry = jnp.int32(0), initial_values - initial_values.min(), initial_solution
    return lax.while_loop(should_continue, run_iteration, initial_carry)[2]


def _find_extrema(changes: Array, values: Array, magnitudes: Array) -> tuple[Array, Array, Array, Array]:
    """Return min(changes), max(changes), min(values) and max(magnitudes), from one reduction."""
    operations = (jnp.minimum, jnp.maximum) * 2
    infinity = jnp.array(jnp.inf, changes.dtype)

    def merge_extrema(lefts: tuple[Array, ...], rights: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(operation(left, right) for operation, left, right in zip(operations, lefts, rights, strict=True))

    return lax.reduce((changes, changes, values, magnitudes), (infinity, -infinity) * 2, merge_extrema, (0,))
