"""Probability mass functions on integer grids. A plain array `pmf` holds P(0), P(1), and so on."""

from math import prod
from typing import NamedTuple

import numpy as np
import scipy.fft
from jaxtyping import Float

from jaxinv.core import require
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.solvers.limits import format_phase_hint, validate_state_count

_NEGLIGIBLE_PROBABILITY = 1e-14
_NEGLIGIBLE_TAIL_PROBABILITY = 1e-13


def convolve(*arrays: np.ndarray, repeat_count: int = 1) -> np.ndarray:
    """Return the convolution along the last axis of `repeat_count` copies of each of `arrays`, by FFT."""
    size = repeat_count * sum(array.shape[-1] - 1 for array in arrays) + 1
    fft_size = scipy.fft.next_fast_len(max(size, *(array.shape[-1] for array in arrays)), real=True)
    spectrum = prod(scipy.fft.rfft(array, fft_size) for array in arrays)
    return scipy.fft.irfft(spectrum**repeat_count, fft_size)[..., :size]


class OffsetPmf(NamedTuple):
    """A distribution on `lowest`, `lowest` + 1, and so on, or several along a leading axis."""

    lowest: int
    probabilities: np.ndarray

    def sum_over_periods(self, periods: int) -> "OffsetPmf":
        """Return the distribution of the sum of `periods` independent copies."""
        if periods == 1:
            return self
        return OffsetPmf(periods * self.lowest, convolve(self.probabilities, repeat_count=periods)).trim_tails()

    def trim_tails(self) -> "OffsetPmf":
        """Return the distribution without the negligible probabilities at both ends."""
        support = np.flatnonzero(np.atleast_2d(self.probabilities).max(0) > _NEGLIGIBLE_PROBABILITY)
        return OffsetPmf(self.lowest + int(support[0]), self.probabilities[..., support[0] : support[-1] + 1].clip(0))


def sum_independent_variables(terms: list[OffsetPmf]) -> OffsetPmf:
    """Return the distribution of a sum of independent `terms`. Recursive halving makes the time about linear."""
    if len(terms) == 1:
        return terms[0]
    left = sum_independent_variables(terms[: len(terms) // 2])
    right = sum_independent_variables(terms[len(terms) // 2 :])
    return OffsetPmf(left.lowest + right.lowest, convolve(left.probabilities, right.probabilities)).trim_tails()


def validate_integer_demand(problem: InventoryProblem) -> None:
    """Raise a `ParameterError` unless demand is independent and integer, and the initial stock is an integer."""
    for demand in problem.demand.list_phases():
        message = f"the optimum needs independent demand with a known distribution; got {type(demand).__name__}"
        require(isinstance(demand, DiscreteDemand), "kind", message)
        assert isinstance(demand, DiscreteDemand)
        is_integer = (problem.orders == "whole" or demand.is_always_integer) and problem.initial_stock % 1 == 0
        message = (
            f"the optimum needs integer demand and an integer initial_stock; got {type(demand).__name__} demand, "
            f"orders={problem.orders!r}, initial_stock={problem.initial_stock}"
        )
        require(is_integer, "kind", message)


def compute_demand_pmf(demand: Demand) -> np.ndarray:
    """Return the pmf of a `DiscreteDemand` from 0, without its negligible upper tail."""
    assert isinstance(demand, DiscreteDemand)
    lowest, pmf = demand.masses()
    validate_state_count(lowest + 1)
    return np.pad(pmf[: np.count_nonzero(pmf[::-1].cumsum() > _NEGLIGIBLE_TAIL_PROBABILITY)], (lowest, 0))


def compute_total_pmf(pmf: np.ndarray, periods: int) -> np.ndarray:
    """Return the pmf of the sum of `periods` independent demands."""
    validate_state_count(periods * (len(pmf) - 1) + 1)
    return convolve(pmf, repeat_count=periods).clip(0)


def compute_phase_pmfs(demand: Demand) -> Float[np.ndarray, "phase demand"]:
    """Return the pmf of each phase, padded to one length. Stationary demand has one phase."""
    pmfs = []
    for phase in demand.list_phases():
        pmfs.append(compute_demand_pmf(phase))
        validate_state_count(demand.phase_count * len(pmfs[-1]), hint=format_phase_hint(demand.phase_count))
    length = max(map(len, pmfs))
    return np.array([np.pad(pmf, (0, length - len(pmf))) for pmf in pmfs])


def compute_window_pmfs(pmfs: Float[np.ndarray, "phase demand"], periods: int) -> Float[np.ndarray, "phase total"]:
    """Return the pmf of the total demand of `periods` consecutive periods from each phase on, by recursive doubling."""
    if periods == 1:
        return pmfs
    if len(pmfs) == 1:
        return compute_total_pmf(pmfs[0], periods)[None]
    validate_state_count(len(pmfs) * (periods * (pmfs.shape[1] - 1) + 1), hint=format_phase_hint(len(pmfs)))
    half = compute_window_pmfs(pmfs, periods // 2)
    odd_period = [np.roll(pmfs, 1 - periods, 0)] if periods % 2 else []
    return convolve(half, np.roll(half, -(periods // 2), 0), *odd_period).clip(0)


def find_phase_quantiles(pmfs: Float[np.ndarray, "phase demand"], probability: float) -> list[int]:
    """Return the result of `find_quantile` for each phase."""
    return [find_quantile(pmf, probability) for pmf in pmfs]


def find_quantile(pmf: np.ndarray, probability: float) -> int:
    """Return the smallest value whose cumulative probability reaches `probability`, or else the largest value."""
    return min(int(np.searchsorted(np.cumsum(pmf), probability)), len(pmf) - 1)


def compute_expected_leftover(pmf: np.ndarray, stocks: np.ndarray) -> np.ndarray:
    """Return E max(stock - demand, 0) for each of the integer `stocks`."""
    leftovers = np.append(0, pmf.cumsum().cumsum())
    return leftovers[stocks.clip(0, len(pmf))] + (stocks - len(pmf)).clip(0)


def compute_expected_stock_cost(
    pmf: np.ndarray, stocks: np.ndarray, holding_cost: float, shortage_cost: float
) -> np.ndarray:
    """Return the expected holding and shortage cost after demand, for each of the integer `stocks`."""
    held = compute_expected_leftover(pmf, stocks)
    return holding_cost * held + shortage_cost * (held - stocks + compute_pmf_mean(pmf))


def compute_pmf_mean(pmf: np.ndarray) -> float:
    """Return the mean of the distribution."""
    return pmf @ np.arange(len(pmf))
