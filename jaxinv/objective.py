"""The objective by which a sweep tunes, ranks and compares policies."""

from collections.abc import Mapping
from typing import NamedTuple, TypedDict, cast

import numpy as np

MIN_RUN_WEIGHT = 1e-30  # of a run in the mean of a ratio, so that all-zero denominators give the unweighted mean


class _ResolvedObjective(TypedDict, total=False):
    minimise: str
    maximise: str
    at_most: dict[str, float]
    at_least: dict[str, float]


class Bound(NamedTuple):
    """A constraint on the mean of a metric.

    Attributes:
        metric: The name of the metric.
        sign: 1 for `at_most`, and -1 for `at_least`.
        limit: The largest or smallest feasible mean.
    """

    metric: str
    sign: int
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {'at most' if self.sign > 0 else 'at least'} {self.limit:g}"

    def compute_excess(self, means: np.ndarray) -> np.ndarray:
        """Return how far `means` are beyond the limit, relative to it. The result is negative if they are feasible."""
        return self.sign * (means - self.limit) / (abs(self.limit) or 1)


class Objective(NamedTuple):
    """A metric whose mean is optimized subject to bounds.

    Attributes:
        metric: The name of the metric.
        sign: 1 to minimize it, and -1 to maximize it.
        bounds: The constraints.
    """

    metric: str = "cost"
    sign: int = 1
    bounds: tuple[Bound, ...] = ()

    @classmethod
    def from_spec(cls, spec: Mapping[str, object]) -> "Objective":
        """Read the objective of a resolved spec."""
        table = cast(_ResolvedObjective, spec["objective"])
        upper_bounds = [Bound(name, 1, limit) for name, limit in table.get("at_most", {}).items()]
        lower_bounds = [Bound(name, -1, limit) for name, limit in table.get("at_least", {}).items()]
        sign = 1 if "minimise" in table else -1
        return cls(table.get("minimise") or table["maximise"], sign, (*upper_bounds, *lower_bounds))

    def __str__(self) -> str:
        constraints = f", with {' and '.join(map(str, self.bounds))}" if self.bounds else ""
        return f"the {self.superlative} mean {self.metric}{constraints}"

    @property
    def metrics(self) -> list[str]:
        """The name of the optimized metric, and then that of each bound's."""
        return [self.metric, *(bound.metric for bound in self.bounds)]

    @property
    def is_cost(self) -> bool:
        """Whether it minimizes `cost`."""
        return self.metric == "cost" and self.sign == 1

    @property
    def superlative(self) -> str:
        """The adjective for the best mean: "lowest" or "highest"."""
        return "lowest" if self.sign > 0 else "highest"

    @property
    def verdict_labels(self) -> tuple[str, str]:
        """The values of the `verdict` column for a significantly better and a significantly worse policy."""
        return ("cheaper", "dearer") if self.is_cost else ("better", "worse")

    def compute_violation(self, means: list[np.ndarray]) -> np.ndarray:
        """Return the total relative violation of the bounds, given the means of each of `metrics`."""
        violations = (
            np.maximum(bound.compute_excess(mean), 0) for bound, mean in zip(self.bounds, means[1:], strict=True)
        )
        return sum(violations, np.zeros(len(means[0])))
