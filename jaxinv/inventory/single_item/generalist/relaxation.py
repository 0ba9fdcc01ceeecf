"""The (s,S) rule that a generalist corrects: Scarf's recursion, with the inventory position as the only state.

With y the position after an order, D(n) the demand of the next n periods and L the lead time, an order is charged

    G(y) = E (y - D(L + 1))+  +  b E (D(L + 1) - y)+

Under backlog this is exact, also for random lead times that do not cross (Kaplan 1970). Under lost sales the shortage
of the first L periods, b E (D(L) - y)+, is subtracted and the position stays at 0 or above, which is exact if L = 0.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
import scipy.fft
from jaxtyping import Float, Int

from jaxinv.inventory.single_item.generalist.item import SingleItem

HORIZON_COUNT = 64  # the rule differs by the periods that remain if there are fewer than this
_STEPS_PER_STD = 8
_MAX_GRID_SIZE = 4096
_RANGE_STDS = 5  # of the demand of a lead time
_CONVERGENCE_CYCLES = 4
_MAX_VERTEX_OFFSET = 0.49  # in grid steps, so that an interpolated level rounds to the best grid point


class Relaxation(NamedTuple):
    """The solution of the recursion.

    Attributes:
        levels: s and S, by the number of periods after the first in which an order can be sold. The last entry is
            for any larger number. They are interpolated: the rule orders below s, up to S rounded.
        average_cost: About the long-run cost per period, for use as a scale.
    """

    levels: Float[np.ndarray, "phase horizon 2"]
    average_cost: float


class _Grid(NamedTuple):
    """The positions, in multiples of `step`, and each phase's demand from its lowest multiple."""

    step: float
    positions: Int[np.ndarray, " position"]
    lowest_demands: Int[np.ndarray, " phase"]
    pmfs: Float[np.ndarray, "phase value"]


def solve_relaxation(item: SingleItem) -> Relaxation:
    """Return the levels of `item`. Lead times that cross are replaced by their mean."""
    lead_time_pmf = item.lead_times.delay_pmf
    level_shift = 0.0
    if item.lead_times.has_crossing:
        mean_lead_time = item.lead_times.survival.sum()
        lead_time_pmf = np.eye(round(mean_lead_time) + 1)[-1]
        level_shift = (mean_lead_time - round(mean_lead_time)) * item.demand_mean
    grid = _build_grid(item, np.flatnonzero(lead_time_pmf))
    order_cycle = (item.lot_size * (1 + 1 / item.shortage_cost) ** 0.5) / item.demand_mean
    horizon = min(HORIZON_COUNT - 1, len(item.phases) + ceil(_CONVERGENCE_CYCLES * order_cycle))
    costs = _run_recursion(item, grid, _compute_period_costs(item, grid, lead_time_pmf), 2 * horizon)
    average_cost = (costs[-1].min(-1) - costs[horizon - 1].min(-1)).mean() / horizon
    # With little noise the recursion oscillates, so the long run takes the mean over its second half.
    costs[horizon] = costs[horizon:].mean(0)
    levels = _find_levels(item, grid, costs[: horizon + 1]) + level_shift
    return Relaxation(levels[np.minimum(np.arange(HORIZON_COUNT), horizon)].swapaxes(0, 1), average_cost)


def _list_window_phases(item: SingleItem, periods: int) -> Int[np.ndarray, "period phase"]:
    """Return the phase of each of the next `periods` periods, by the current phase."""
    return np.add.outer(np.arange(periods), np.arange(len(item.phases))) % len(item.phases)


def _build_grid(item: SingleItem, lead_times: np.ndarray) -> _Grid:
    """Cover the likely demand of each of the possible `lead_times`, a lot above it, and a planned backlog below it."""
    phases = _list_window_phases(item, lead_times[-1] + 1)
    means = item.means[phases].cumsum(0)[lead_times]
    variances = item.variances[phases].cumsum(0)[lead_times] + item.demand_std**2 / 100
    skew_terms = abs(item.third_moments[phases].cumsum(0)[lead_times]) / variances
    margins = _RANGE_STDS * variances**0.5
    peak_lot_size = (2 * item.setup_cost * item.means.max()) ** 0.5
    high = (means + margins + 2 * skew_terms).max() + 2 * peak_lot_size
    low = max((means - margins).min(), 0) - min(item.setup_cost / item.shortage_cost, 3 * peak_lot_size)
    if item.has_lost_sales and item.setup_cost:  # below this, all of a period's demand is lost
        low = max((means - margins).min() - item.means.max(), 0)
    step = max(item.demand_std / _STEPS_PER_STD, (high - low) / _MAX_GRID_SIZE)
    if item.has_integer_demand:
        step = max(1, int(step))
    first_position = int(low // step) - 1
    positions = np.arange(max(first_position, 0) if item.has_lost_sales else first_position, int(high // step) + 3)
    distributions = [phase.round_to_grid(step) for phase in item.phases]
    pmfs = np.zeros((len(distributions), max(len(pmf) for _, pmf in distributions)))
    for row, (_, pmf) in zip(pmfs, distributions, strict=True):
        row[: len(pmf)] = pmf
    return _Grid(step, positions, np.array([lowest for lowest, _ in distributions]), pmfs)


def _compute_period_costs(
    item: SingleItem, grid: _Grid, lead_time_pmf: np.ndarray
) -> Float[np.ndarray, "phase position"]:
    """Return G, averaged over the lead time."""
    phases = _list_window_phases(item, len(lead_time_pmf))
    size = scipy.fft.next_fast_len(len(lead_time_pmf) * grid.pmfs.shape[1], real=True)
    spectra = scipy.fft.rfft(grid.pmfs, size)[phases].cumprod(0)
    shortage_weights = item.shortage_cost * (lead_time_pmf - item.has_lost_sales * np.append(lead_time_pmf[1:], 0))
    windows = np.flatnonzero((lead_time_pmf != 0) | (shortage_weights != 0))
    # At index k, the double sum of the PMF is the expected leftover of k + 1 steps above the lowest demand.
    leftover_table = scipy.fft.irfft(spectra[windows], size).cumsum(-1).cumsum(-1)
    stocks = grid.positions - grid.lowest_demands[phases].cumsum(0)[windows, :, None]
    leftovers = np.take_along_axis(leftover_table, (stocks - 1).clip(0, size - 1), -1) + (stocks - size).clip(0)
    leftovers = grid.step * np.where(stocks > 0, leftovers, 0)
    shortages = leftovers - grid.step * grid.positions + item.means[phases].cumsum(0)[windows, :, None]
    return np.tensordot(lead_time_pmf[windows], leftovers, 1) + np.tensordot(shortage_weights[windows], shortages, 1)


def _run_recursion(
    item: SingleItem, grid: _Grid, period_costs: np.ndarray, stage_count: int
) -> Float[np.ndarray, "stage phase position"]:
    """Return the cost-to-go of each position after an order, for 1 to `stage_count` remaining periods."""
    phase_count, position_count = period_costs.shape
    demands = np.minimum(grid.lowest_demands[:, None] + np.arange(grid.pmfs.shape[1]), position_count)
    padding = int(demands.max())
    size = scipy.fft.next_fast_len(position_count + padding, real=True)
    spectra = scipy.fft.rfft([np.bincount(*pair, size) for pair in zip(demands, grid.pmfs, strict=True)])
    # Below the grid the cost is constant under lost sales, and linear under backlog.
    distances = np.arange(padding, 0, -1) * (not item.has_lost_sales)
    next_phases = np.roll(np.arange(phase_count), -1)
    padded_values = np.zeros((phase_count, size))
    costs = np.empty((stage_count, phase_count, position_count))
    costs[0] = period_costs
    for stage in range(1, stage_count):
        next_costs = costs[stage - 1, next_phases]
        order_costs = item.setup_cost + np.minimum.accumulate(next_costs[:, ::-1], 1)[:, ::-1]
        values = np.minimum(next_costs, order_costs, out=padded_values[:, padding : padding + position_count])
        padded_values[:, :padding] = values[:, :1] + (values[:, :1] - values[:, 1:2]) * distances
        expected_values = np.fft.irfft(np.fft.rfft(padded_values) * spectra, size)
        costs[stage] = period_costs + expected_values[:, padding : padding + position_count]
    return costs


def _find_levels(item: SingleItem, grid: _Grid, costs: np.ndarray) -> Float[np.ndarray, "stage phase 2"]:
    """Return where `costs` exceed their minimum by the set-up cost, and the vertex of a parabola at that minimum."""
    last_index = len(grid.positions) - 1
    best = costs.argmin(-1, keepdims=True)
    neighbours = np.take_along_axis(costs, (best + np.arange(-1, 2)).clip(0, last_index), -1)
    below, minimum, above = np.split(neighbours, 3, -1)
    offset = (below - above) / (2 * (below + above - 2 * minimum) + 1e-12)
    # Demand of a few units has an asymmetric cost, for which the integer minimum is a better estimate than the vertex.
    lead_variance = item.demand_std**2 * (item.lead_times.survival.sum() + 1) / grid.step**2
    offset = (best > 0) * -np.expm1(-lead_variance / 6) * offset.clip(-_MAX_VERTEX_OFFSET, _MAX_VERTEX_OFFSET)
    is_exact = item.is_position_sufficient and item.has_integer_demand and grid.step == 1
    order_up_to = best + offset * (not is_exact)

    savings = costs - minimum - item.setup_cost
    indices = np.arange(last_index + 1)
    last_order = np.where((savings > 0) & (indices < best), indices, -1).max(-1, keepdims=True)
    saving, next_saving = np.split(np.take_along_axis(savings, last_order + np.arange(2), -1), 2, -1)
    reorder_point = np.where(
        last_order >= 0,
        last_order + saving / (abs(saving - next_saving) + 1e-12),
        # Below the grid. Under lost sales the cost is constant down to 0, so the rule never orders.
        next_saving / (item.shortage_cost * grid.step) - item.has_lost_sales * grid.positions[0],
    )
    return grid.step * (grid.positions[0] + np.concatenate([reorder_point, order_up_to], -1))
