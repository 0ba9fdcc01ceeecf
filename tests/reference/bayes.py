"""The knowledge gradient by its definition, in float64 NumPy: one exact solve for each outcome and decision."""

import math
from functools import cache
from itertools import product

import numpy as np


@cache
def tabulate_next_states(state_count, bias_count, decision_count):
    """Return a newsvendor's next[state, decision, bias]. A state lists (bias, decision) rounds, newest first."""
    rounds = list(product(range(bias_count), range(decision_count)))
    histories = list(product(rounds, repeat=round(math.log(state_count, len(rounds)))))
    indices = {history: index for index, history in enumerate(histories)}
    next_states = [[indices[newest, *history[:-1]] for newest in rounds] for history in histories]
    return np.reshape(next_states, (state_count, bias_count, decision_count)).swapaxes(1, 2)


def build_dense_mdp(counts, costs):
    """Return transitions[s, a, s'] and costs[s, a] from counts[s, k] (a newsvendor) or counts[s, a, k]."""
    probabilities = counts / counts.sum(-1, keepdims=True)
    if counts.ndim == 3:
        return probabilities, (probabilities * costs).sum(-1)
    transitions = np.zeros((len(counts), len(costs), len(counts)))
    np.put_along_axis(transitions, tabulate_next_states(*counts.shape, len(costs)), probabilities[:, None], 2)
    return transitions, probabilities @ costs.T


def run_policy_iteration(transitions, costs, discount):
    """Return the optimal values[s] and Q[s, a]."""
    states = np.arange(len(costs))
    policy = costs.argmin(1)
    while True:
        values = np.linalg.solve(np.eye(len(states)) - discount * transitions[states, policy], costs[states, policy])
        q_values = costs + discount * transitions @ values
        is_improved = q_values.min(1) < q_values[states, policy] - 1e-13 * (1 + abs(values).max())
        if not is_improved.any():
            return values, q_values
        policy = np.where(is_improved, q_values.argmin(1), policy)


def compute_decision_values(counts, costs, discount, state):
    """Return the expected cost of each decision, with its outcome added to `counts` for all later periods."""
    is_newsvendor = counts.ndim == 2
    decision_count = len(costs) if is_newsvendor else counts.shape[1]
    values = np.zeros(decision_count)
    for decision in range(decision_count):
        row = (state,) if is_newsvendor else (state, decision)
        for outcome, count in enumerate(counts[row]):
            updated_counts = counts.copy()
            updated_counts[(*row, outcome)] += 1
            next_state = outcome
            if is_newsvendor:
                next_state = tabulate_next_states(*counts.shape, decision_count)[state, decision, outcome]
            next_value = run_policy_iteration(*build_dense_mdp(updated_counts, costs), discount)[0][next_state]
            cost = costs[decision, outcome] if is_newsvendor else costs[state, decision, outcome]
            values[decision] += count / counts[row].sum() * (cost + discount * next_value)
    return values
