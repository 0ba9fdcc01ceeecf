"""Solving within a bound on orders or positions, which is widened while the solved policy reaches it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from jaxinv.core import require
from jaxinv.errors import InputError
from jaxinv.inventory.solvers.limits import SMALL_MEMORY_BYTES

BoundT = TypeVar("BoundT")
ResultT = TypeVar("ResultT")


def solve_with_widening(
    solve: Callable[[BoundT], ResultT],
    is_binding: Callable[[ResultT, BoundT], bool],
    find_next_bound: Callable[[BoundT], BoundT | None],
    bound: BoundT,
) -> tuple[ResultT, BoundT]:
    """Solve within successively wider bounds, and return the last result with its bound.

    Args:
        solve: Solves the problem within a bound.
        is_binding: Returns whether a result reaches its bound.
        find_next_bound: Returns a wider bound, or None if there is none.
        bound: The first bound.
    """
    while True:
        result = solve(bound)
        next_bound = find_next_bound(bound) if is_binding(result, bound) else None
        if next_bound is None:
            return result, bound
        del result  # the memory estimates allow for one result at a time
        bound = next_bound


def widen_bound(bound: int) -> int:
    """Return the next bound to try on an order or a position, after the solved policy has reached `bound`."""
    return bound + bound // 4 + 1


class OrderBoundSchedule(NamedTuple):
    """The bounds on the order that a solver tries, as far as their memory was estimated in advance."""

    initial_bound: int  # likely to be sufficient
    ceiling: int  # certain to be sufficient
    estimate_peak_bytes: Callable[[int], int]  # the peak memory with a bound; raises an `InputError` above the limits

    def find_widest_bound(self) -> tuple[int, int]:
        """Return the widest bound that a solve may try, and its memory in bytes.

        `initial_bound` may be widened once, and again while the memory is below `SMALL_MEMORY_BYTES`.
        """
        with suppress(InputError):
            peak_bytes = self.estimate_peak_bytes(self.ceiling)
            if peak_bytes < SMALL_MEMORY_BYTES:
                return self.ceiling, peak_bytes
        bound = self.initial_bound
        peak_bytes = self.estimate_peak_bytes(bound)
        while bound < self.ceiling and (bound == self.initial_bound or peak_bytes < SMALL_MEMORY_BYTES):
            wider_bound = min(self.ceiling, widen_bound(bound))
            try:
                peak_bytes = self.estimate_peak_bytes(wider_bound)
            except InputError:
                break
            bound = wider_bound
        return bound, peak_bytes

    def find_next_bound(self, bound: int) -> int | None:
        """Return the bound to try after `bound`, or None if that is the widest."""
        if bound >= self.ceiling or bound == self.find_widest_bound()[0]:
            return None
        return min(self.ceiling, widen_bound(bound))

    def validate_slack(self, largest_order: int, bound: int) -> None:
        """Raise a `ParameterError` if a solution's `largest_order` reaches a final `bound` below the ceiling."""
        message = (
            f"the optimum orders {bound:,} units or more in some states, and the limit is {bound:,} within its "
            "estimated memory; reduce lead_time, or count demand in larger units"
        )
        require(largest_order < bound or bound >= self.ceiling, "kind", message)
