"""The exact expected cost of a run under a stationary policy."""

import numpy as np

from jaxinv.core import Episode, interrupts
from jaxinv.inventory.solvers.iteration import MAX_SWEEPS

_HORIZON_MULTIPLE = 25  # the sum is truncated after this multiple of 1 / (1 - discount) periods


def compute_scored_cost(
    successors: np.ndarray, probabilities: np.ndarray, costs: np.ndarray, episode: Episode, discount: float
) -> float:
    """Return the expected discounted cost of the scored periods of a Markov chain that starts in state 0.

    The state distribution is propagated until it repeats. It need not converge: the optimal policy may order only
    in every second period.

    Args:
        successors: The next state, by [outcome, state].
        probabilities: The probability of each outcome, by [outcome, state] or with one column for all states.
        costs: The expected cost of a period in each state.
        episode: The number of periods, and of warm-up periods.
        discount: The discount factor, below 1.
    """
    distribution = np.eye(1, len(costs))[0]
    mean_costs: list[float] = []
    period_by_hash: dict[int, int] = {}
    while True:
        distribution_hash = hash(distribution.round(10).tobytes())
        if distribution_hash in period_by_hash or len(mean_costs) >= min(episode.periods, MAX_SWEEPS):
            break
        interrupts.check()
        period_by_hash[distribution_hash] = len(mean_costs)
        mean_costs.append(distribution @ costs)
        distribution = np.bincount(successors.ravel(), (probabilities * distribution).ravel(), len(costs))
    cycle_start = period_by_hash.get(distribution_hash, len(mean_costs) // 2)
    cycle_length = len(mean_costs) - cycle_start
    period_count = min(episode.periods - episode.warmup, _HORIZON_MULTIPLE / (1 - discount))
    periods = episode.warmup + np.arange(int(period_count))
    periods = np.where(periods < len(mean_costs), periods, cycle_start + (periods - cycle_start) % cycle_length)
    return np.take(mean_costs, periods) @ discount ** np.arange(len(periods))
