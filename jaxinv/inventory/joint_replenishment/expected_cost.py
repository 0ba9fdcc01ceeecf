"""The expected holding and shortage cost that follows from an item's inventory position."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.core.arrays import EPSILON, get_array_module, round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import Demand, compute_window_sums, sample_demand_paths
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.inventory.joint_replenishment.info import JointObservation

# The cumulative probabilities between strata of demand. They are closer in the upper tail, which shortages depend on.
_STRATUM_EDGES = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.75, 0.87, 0.94, 0.975, 0.99, 0.998, 1])
_PATH_COUNT = 256
_MIN_PERIODS = 128


@serializable("joint_replenishment.expected_cost")
class ExpectedCost(NamedTuple):
    """G(x) = E[h max(x - D, 0) + b max(D - x, 0)], where D is an item's demand in `lead_time` + 1 periods.

    D is replaced by its mean within each of a few strata, so that G needs no table look-up and has a gradient.
    """

    stratum_means: np.ndarray  # [stratum, item], after any first axis of phases
    holding: np.ndarray
    shortage: np.ndarray

    @classmethod
    def from_problem(cls, problem: JointDynamics, phase_count: int = 1) -> Self:
        """Estimate the strata from fixed sample paths of each item of the prepared `problem`, by phase if above 1."""
        window = problem.lead_time + 1
        columns = [_estimate_stratum_means(model, window, phase_count) for model in problem.list_demand_models()]
        stratum_means = get_array_module(columns).stack(columns, -1)
        return cls(stratum_means if phase_count > 1 else stratum_means[0], *problem.marginal_costs)

    def select_phase(self, observation: JointObservation) -> Self:
        """Return the cost in the observed phase."""
        if self.stratum_means.ndim == 2:
            return self
        return self._replace(stratum_means=observation.select_phase(self.stratum_means))  # type: ignore[arg-type]

    def evaluate(self, position: Array, holding_weight: float) -> Array:
        """Return each item's G(x) - (1 - `holding_weight`) h x at x = `position`, up to a constant."""
        strata = zip(np.diff(_STRATUM_EDGES).tolist(), self.stratum_means, strict=True)
        backlog = sum(probability * jnp.maximum(demand - position, 0) for probability, demand in strata)
        return holding_weight * self.holding * position + (self.holding + self.shortage) * backlog


def _estimate_stratum_means(model: Demand, window: int, phase_count: int) -> np.ndarray:
    """Return [phase, stratum] for the total demand of `window` periods. With one phase, all phases are pooled."""
    item_phase_count = min(model.phase_count, phase_count)
    periods = max(_MIN_PERIODS, round_up_to_power_of_two(2 * max(window, item_phase_count)))
    demands = sample_demand_paths(model, _PATH_COUNT, periods)
    xp = get_array_module(demands)
    cumulative = xp.asarray(demands, float).cumsum(0)
    totals = cumulative[window:] - cumulative[:-window]  # the first window starts in period 1
    totals = totals[: len(totals) // item_phase_count * item_phase_count].reshape(-1, item_phase_count, _PATH_COUNT)
    totals = xp.sort(xp.roll(totals, 1, 1).swapaxes(0, 1).reshape(item_phase_count, -1))
    edges = np.round(_STRATUM_EDGES * totals.shape[1]).astype(int)
    means = xp.stack([stratum.mean(1) for stratum in xp.split(totals, edges[1:-1], 1)], 1)
    phase_means = model.compute_phase_moments()[0]
    exact_means = compute_window_sums(phase_means if phase_count > 1 else phase_means.mean(keepdims=True), window)
    means *= (exact_means / (totals.mean(1) + EPSILON))[:, None]  # removes the sampling error of the mean
    return means[np.arange(phase_count) % item_phase_count]
