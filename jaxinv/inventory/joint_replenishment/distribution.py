"""An item's exact demand distribution, for the solver."""

from typing import NamedTuple, Self

import numpy as np

from jaxinv.inventory.demand.base import Demand, compute_window_sums
from jaxinv.inventory.solvers.pmf import compute_phase_pmfs, compute_pmf_mean, compute_window_pmfs, find_quantile


class ItemDistribution(NamedTuple):
    """The pmf and the mean of each phase of an item's demand. Demand that is not periodic has one phase."""

    pmfs: np.ndarray
    means: np.ndarray

    @classmethod
    def from_model(cls, model: Demand) -> Self:
        """Tabulate `model`, whose phases must be `DiscreteDemand`."""
        pmfs = compute_phase_pmfs(model)
        return cls(pmfs, np.array([compute_pmf_mean(pmf) for pmf in pmfs]))

    def find_peak_quantile(self, periods: int, probability: float) -> int:
        """Return a quantile of the total demand of the `periods` consecutive periods with the highest mean."""
        first_phase = int(compute_window_sums(self.means, periods).argmax())
        return find_quantile(compute_window_pmfs(self.pmfs, periods)[first_phase], probability)

    def find_trough_quantile(self, periods: int, probability: float) -> int:
        """Return a quantile of the total demand of the `periods` consecutive periods with the lowest mean."""
        first_phase = int(compute_window_sums(self.means, periods).argmin())
        return find_quantile(compute_window_pmfs(self.pmfs, periods)[first_phase], probability)
