"""The knowledge gradient and the belief update as functions of NumPy arrays, for use outside a sweep."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxinv.bayes.arrays import parse_counts
from jaxinv.bayes.newsvendor import Newsvendor
from jaxinv.bayes.policies import KnowledgeGradient
from jaxinv.bayes.problem import Belief, UnknownMdp
from jaxinv.core import prepared, require
from jaxinv.core.binding import bind_problem


def decision_values(problem: UnknownMdp, counts: ArrayLike, state: int, tolerance: float = 1e-4) -> np.ndarray:
    """Return the knowledge gradient's value of each decision, in float64. The policy takes the minimum.

    Args:
        problem: A `Newsvendor`, `FiniteMdp` or `Chain`. Only its costs and its discount are used.
        counts: The Dirichlet counts: [state, bias], or [state, action, next state].
        state: The index of the current state.
        tolerance: The proven bound on each value's error.

    Raises:
        ValueError: If an argument is invalid for `problem`.
        ArithmeticError: If value iteration did not reach `tolerance`.
    """
    require(tolerance > 0, "tolerance", f"must be above 0; got {tolerance}")
    with jax.enable_x64(True):
        problem = prepared(problem)
        belief = _parse_belief(problem, counts, state)
        policy = bind_problem(KnowledgeGradient(tolerance=tolerance), problem)
        values, converged = _compute_decision_values(policy, belief)
    if not converged:
        raise ArithmeticError(f"value iteration did not reach the tolerance {tolerance}")
    return np.asarray(values) + _compute_cost_above_cap(problem, belief)


def observe(problem: UnknownMdp, counts: ArrayLike, state: int, decision: int, seen: float) -> tuple[np.ndarray, int]:
    """Return the counts and the state after one period.

    Args:
        problem: A `Newsvendor`, `FiniteMdp` or `Chain`.
        counts: The counts before the period, as for `decision_values`. They are not modified.
        state: The index of the state in which the decision was taken.
        decision: The index of the decision.
        seen: The observed bias, which is rounded to the nearest possible one. In a general MDP, the next state.

    Raises:
        ValueError: If an argument is invalid for `problem`.

    >>> counts, state = observe(Newsvendor(biases=2), np.ones((6, 2)), state=0, decision=1, seen=2)
    >>> counts[0].tolist(), state
    ([1.0, 2.0], 4)
    """
    with jax.enable_x64(True):
        problem = prepared(problem)
        belief = _parse_belief(problem, counts, state)
        state_count = problem.mdp_info.shape[0]
        _validate_index(decision, problem.mdp_info.costs.shape[1], "decision")
        require(np.isfinite(seen), "seen", f"must be a finite number; got {seen}")
        outcome = abs(problem.bias_set - seen).argmin() if isinstance(problem, Newsvendor) else seen
        require(outcome in range(state_count), "seen", f"must be a state, from 0 to {state_count - 1}; got {seen}")
        next_belief = problem.mdp_info.update_belief(belief, jnp.int32(decision), jnp.int32(outcome))
    return np.array(next_belief.counts).reshape(np.shape(counts)), int(next_belief.state)


def _parse_belief(problem: UnknownMdp, counts: ArrayLike, state: int) -> Belief:
    state_count, _, outcome_count = shape = problem.mdp_info.shape
    counts = parse_counts(counts, (state_count, outcome_count) if isinstance(problem, Newsvendor) else shape, "counts")
    _validate_index(state, state_count, "state")
    return Belief(jnp.int32(state), jnp.asarray(counts.reshape(shape)))


def _validate_index(index: int, length: int, name: str) -> None:
    require(index in range(length), name, f"must be an integer from 0 to {length - 1}; got {index}")


@jax.jit
def _compute_decision_values(policy: KnowledgeGradient, belief: Belief) -> tuple[Array, Array]:
    policy_state = policy.start(jax.random.key(0))
    model = policy.solve_posterior_mean(belief, policy_state.relative_values)
    action_values = policy.evaluate_actions(model, policy_state, jax.random.key(0))
    return action_values.values + model.solution.offset, action_values.converged & model.solution.converged


def _compute_cost_above_cap(problem: UnknownMdp, belief: Belief) -> np.ndarray:
    """Return the part of each action's expected cost that `mdp_info` omits. It is 0 unless the action is dominated."""
    state = int(belief.state)
    state_counts = np.asarray(belief.counts)[state]
    excess_costs = np.asarray(problem.actual_costs) - problem.mdp_info.costs
    return np.asarray((state_counts * excess_costs[state % len(excess_costs)]).sum(-1) / state_counts.sum(-1))
