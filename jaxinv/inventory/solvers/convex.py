"""Piecewise linear convex functions on an integer grid, with the operations of the echelon recursion."""

from typing import NamedTuple

import numpy as np

from jaxinv.inventory.solvers.pmf import OffsetPmf, convolve

NO_RECIPIENT = -1
_SLOPE_TOLERANCE = 1e-11  # relative to the range of slopes; a tail within it counts as linear


class ConvexFunction(NamedTuple):
    """A convex function, stored as its slope from each grid point to the next. The outer slopes extend to infinity."""

    first_point: int  # where the first slope begins
    first_value: float
    slopes: np.ndarray

    def find_argmin(self) -> int:
        """Return the first grid point that attains the minimum."""
        tolerance = _SLOPE_TOLERANCE * (self.slopes[-1] - self.slopes[0])
        return self.first_point + int(np.searchsorted(self.slopes, -tolerance))

    def compute_minimum(self) -> float:
        """Return the value at `find_argmin`."""
        return self.first_value + self.slopes[: self.find_argmin() - self.first_point].sum()

    def compute_expectation(self, demand: OffsetPmf) -> "ConvexFunction":
        """Return the function y -> E f(y - demand)."""
        left_slope, right_slope = self.slopes[[0, -1]]
        probabilities = demand.probabilities / demand.probabilities.sum()
        increments = convolve(np.diff(self.slopes), probabilities).clip(0)
        slopes = np.append(left_slope, left_slope + increments.cumsum() * (right_slope - left_slope) / increments.sum())
        slopes[-1] = right_slope
        first_value = self.first_value - left_slope * (probabilities @ np.arange(len(probabilities)))
        return ConvexFunction(self.first_point + demand.lowest, first_value, slopes)


class MarginalAllocation(NamedTuple):
    """The optimal allocation of a total to convex functions: each unit goes to the one with the lowest slope."""

    cost: ConvexFunction  # of the total
    initial_amounts: np.ndarray  # of each function, where the second slope of `cost` begins
    recipients: np.ndarray  # the function that receives the unit of each slope of `cost`, or NO_RECIPIENT

    def allocate_totals(self, totals: np.ndarray) -> np.ndarray:
        """Return the amounts, by [function, total]. Outside the grid, only those of the outer recipients change."""
        offsets = totals - self.cost.first_point - 1
        first_recipient, last_recipient = self.recipients[[0, -1]]
        clipped_offsets = offsets.clip(0, len(self.recipients) - 2)
        function_indices = np.arange(len(self.initial_amounts))[:, None]
        received = [
            np.searchsorted(np.flatnonzero(self.recipients[1:-1] == index), clipped_offsets)
            for index in function_indices
        ]
        is_outer_recipient = function_indices == np.where(offsets < 0, first_recipient, last_recipient)
        return self.initial_amounts[:, None] + np.array(received) + is_outer_recipient * (offsets - clipped_offsets)


def find_optimal_allocation(functions: list[ConvexFunction], holding_cost: float) -> MarginalAllocation:
    """Minimise the sum of f_i(x_i) + holding_cost (x - the sum of x_i), over x_i that sum to at most x."""
    left_slopes = np.array([function.slopes[0] for function in functions])
    right_slopes = np.array([function.slopes[-1] for function in functions])
    left_slope = left_slopes.max()
    right_slope = min(holding_cost, right_slopes.min())
    tolerance = _SLOPE_TOLERANCE * (right_slope - left_slope)
    first_value = -left_slope
    initial_amounts = []
    inner_slopes = []
    for function in functions:
        start, stop = np.searchsorted(function.slopes, [left_slope + tolerance, right_slope - tolerance])
        first_value += function.first_value + function.slopes[:start].sum()
        initial_amounts.append(function.first_point + start)
        inner_slopes.append(function.slopes[start:stop])
    slopes = np.concatenate(inner_slopes)
    function_indices = np.repeat(np.arange(len(functions)), list(map(len, inner_slopes)))
    sort_order = np.argsort(slopes, kind="stable")
    last_recipient = right_slopes.argmin() if right_slope < holding_cost else NO_RECIPIENT
    sorted_slopes = np.concatenate([[left_slope], slopes[sort_order], [right_slope]])
    return MarginalAllocation(
        cost=ConvexFunction(int(sum(initial_amounts)) - 1, first_value, sorted_slopes),
        initial_amounts=np.array(initial_amounts),
        recipients=np.concatenate([[left_slopes.argmax()], function_indices[sort_order], [last_recipient]]),
    )
