"""The statistical unit: what an interval or a test may treat as independent observations."""

from collections.abc import Iterable
from math import gcd
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

UnitName = Literal["tunings", "seeds", "replications"]


class StatisticalUnit(NamedTuple):
    """The grouping of runs into independent observations."""

    name: UnitName
    seed_count: int = 0  # 0 unless the name is "seeds"

    def assign_runs(self, tunings: np.ndarray, replications: np.ndarray) -> np.ndarray | None:
        """Return each run's unit index from its tuning and replication indices, or None if each run is a unit."""
        if self.name == "tunings":
            return tunings
        # Replications are assigned to training seeds in round-robin order.
        return replications % self.seed_count if self.name == "seeds" else None


def select_unit(tuning_count: int, seed_counts: Iterable[int] = ()) -> StatisticalUnit:
    """Select the coarsest source of randomness that was repeated.

    The runs of one tuning share its best points, and the runs of one training seed share its weights.

    Args:
        tuning_count: The spec's `tunings`.
        seed_counts: The number of training seeds of each policy involved; 0 for a policy that is not trained.

    Examples:
        >>> select_unit(10, [5]).name, select_unit(1, [0, 1]).name
        ('tunings', 'replications')
        >>> select_unit(1, [4, 6])
        StatisticalUnit(name='seeds', seed_count=2)
    """
    if tuning_count > 1:
        return StatisticalUnit("tunings")
    repeated_counts = [count for count in seed_counts if count > 1]
    return StatisticalUnit("seeds", gcd(*repeated_counts)) if repeated_counts else StatisticalUnit("replications")


def count_seeds(runs: pd.DataFrame) -> int:
    """Return the number of training seeds in `runs`, or 0 if no run has one."""
    return int(runs["seed"].max()) + 1 if "seed" in runs and runs["seed"].notna().any() else 0


def assign_units_by_group(runs: pd.DataFrame, groups: np.ndarray, tuning_count: int) -> np.ndarray | None:
    """Return each run's unit index, with the unit selected separately for each group. None if each run is a unit."""
    if select_unit(tuning_count).name == "tunings":
        return runs["tuning"].to_numpy(int)
    if "seed" not in runs:
        return None
    last_seeds = runs["seed"].groupby(groups).transform("max")
    matching = [seed for seed in last_seeds.dropna().unique() if select_unit(tuning_count, [int(seed) + 1]).seed_count]
    return runs["seed"].where(last_seeds.isin(matching), runs["replication"]).to_numpy(int)


def average_by_unit(values: np.ndarray, unit_indices: np.ndarray | None) -> np.ndarray:
    """Return each unit's mean, shifted so that their mean is that of `values` even if the units differ in size."""
    values = values.astype(float)
    if unit_indices is None:
        return values
    totals = np.bincount(unit_indices, values)
    counts = np.bincount(unit_indices)
    means = totals[counts > 0] / counts[counts > 0]
    return means if np.ptp(counts[counts > 0]) == 0 else means + (values.mean() - means.mean())
