"""The knowledge gradient's speed baseline: one warm-started value iteration per outcome.

NumPy on BLAS, float64, using the newsvendor's structure (a sweep is one matrix product) and
stopping on the span bound.
"""

import time

import numpy as np

DISCOUNT = 0.95
TOLERANCE = 1e-4


def make_instance(biases, seed=0):
    """Return costs[decision, bias] and counts[state, bias], with state = bias * decisions + decision."""
    rng = np.random.default_rng(seed)
    bias = np.arange(1.0, biases + 1)
    decision = -np.arange(biases + 1.0)
    surplus = decision[:, None] + bias
    costs = np.maximum(surplus, -3 * surplus)
    last_bias, last_decision = np.divmod(np.arange(biases * (biases + 1)), biases + 1)
    # The requester asks for more after being under-funded.
    centre = 0.25 * biases + 0.5 * bias[last_bias] - 0.5 * surplus[last_decision, last_bias]
    centre = np.clip(centre, 1, biases) + rng.normal(0, biases / 16, len(centre))
    true_weights = np.exp(-0.5 * ((bias - centre[:, None]) / (biases / 6)) ** 2)
    return costs, 1 + 10 * biases * true_weights / true_weights.sum(1, keepdims=True)


def run_value_iteration(probabilities, costs, values):
    """Return the optimal values to within `TOLERANCE`, starting from `values`."""
    effective_horizon = DISCOUNT / (1 - DISCOUNT)
    while True:
        updated = (probabilities @ (costs.T + DISCOUNT * values)).min(1).reshape(values.shape)
        min_change = (updated - values).min()
        max_change = (updated - values).max()
        if effective_horizon * (max_change - min_change) < TOLERANCE:
            return updated + effective_horizon * (min_change + max_change) / 2
        values = updated


def compute_posterior_values(outcome, state, counts, probabilities, costs, values):
    """Return the value of each next state after `outcome` is observed in `state`."""
    prior_probabilities = probabilities[state].copy()
    posterior_counts = counts[state] + (np.arange(len(prior_probabilities)) == outcome)
    probabilities[state] = posterior_counts / posterior_counts.sum()
    solution = run_value_iteration(probabilities, costs, values)
    probabilities[state] = prior_probabilities
    return solution[outcome]


def measure_decision_seconds(biases, max_outcomes=16):
    """Return the seconds per decision, extrapolated from evenly spaced outcomes in a state of the greedy policy."""
    costs, counts = make_instance(biases)
    probabilities = counts / counts.sum(1, keepdims=True)
    values = run_value_iteration(probabilities, costs, np.zeros(costs.T.shape))
    state = len(counts) // 2
    for _ in range(8):
        decision = (probabilities[state] @ (costs.T + DISCOUNT * values)).argmin()
        state = probabilities[state].argmax() * len(costs) + decision
    outcomes = range(0, biases, max(1, biases // max_outcomes))
    start = time.perf_counter()
    for outcome in outcomes:
        compute_posterior_values(outcome, state, counts, probabilities, costs, values)
    return (time.perf_counter() - start) * biases / len(outcomes)
