"""The search space for the levels of a rule for several items.

Its coordinates are offsets from textbook levels, which are a function of the order cycle. So one move changes the
cycle with every level that depends on it. An item's levels hardly affect the cost of any other, so all items can try
a move in the same simulation, and each keeps the move that lowers its own cost.

A point has the offsets of the cycle and of the trigger, then those of each item's level, can-order gap and reorder gap.
For levels by phase, it ends in further offsets of the trigger and of each item's level, for each block of phases.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from jaxinv.core.arrays import EPSILON
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.demand.base import Demand, compute_window_sums
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.inventory.joint_replenishment.info import JointInfo
from jaxinv.learning.search_space import TOTAL, SearchSpace

MAX_INDIVIDUAL_ITEMS = 4  # up to which each item also moves alone
_STEPS_PER_OCTAVE = 16  # of the cycle
_MAX_OCTAVES = 10  # so that a search whose cost keeps falling does not overflow
_STEPS_PER_SCALE = 12  # of a level, in `JointInfo.level_scale`
_SCANNED_CYCLE_STEPS = -24, -12, -6, 0, 6
_SCANNED_TRIGGER_STEPS = -8, 0, 8, 16
_SHARED_COUNT = 2  # of the coordinates that precede those of the items
_MAX_SLOW_SCALE = 1.5  # the `JointInfo.level_scale` below which an item is a slow mover
_MAX_BLOCK_COUNT = 12  # of consecutive phases that a move changes together


class SearchPoints(NamedTuple):
    """Candidates. Each array is [candidate, phase, item], and a shared value has a last axis of length 1.

    Attributes:
        cycle: The periods between orders that the levels are for.
        trigger_factor: By how much to scale the interval, quantity or cost that triggers an order.
        order_up_to: Each item's order-up-to level.
        can_order_gap: How far an item's position must be below that level for an order to include it.
        reorder_gap: How far it must be below that level to trigger an order by itself.
    """

    cycle: np.ndarray
    trigger_factor: np.ndarray
    order_up_to: np.ndarray
    can_order_gap: np.ndarray
    reorder_gap: np.ndarray


class PhaseStatistics(NamedTuple):
    """The demand that an order must cover, by the phase in which it is placed.

    Attributes:
        info: The problem's, but the demand statistics are [phase, item]. Those of a period describe the order's cycle.
        lead_mean: [phase, item], the mean demand of `lead_time` + 1 periods.
    """

    info: JointInfo
    lead_mean: np.ndarray

    @classmethod
    def from_problem(cls, problem: JointDynamics, phase_count: int) -> Self:
        """With a `phase_count` of 1, the variation between phases counts as random."""
        info = problem.problem_info
        if phase_count == 1:
            return cls(info, (info.lead_time + 1) * info.demand_mean[None])
        columns = [
            _compute_phase_statistics(model, info.lead_time, int(np.ceil(cycle)), phase_count)
            for model, cycle in zip(problem.list_demand_models(), info.item_cycles, strict=True)
        ]
        means, stds, lead_means, lead_stds = np.stack(columns, -1)
        phase_info = replace_unvalidated(info, demand_mean=means, demand_deviation=stds, lead_deviation=lead_stds)
        return cls(phase_info, lead_means)


def estimate_order_up_to(info: JointInfo, critical_ratios: np.ndarray | float, cycle: np.ndarray | float) -> np.ndarray:
    """Return the levels at which each item has no backlog in about `critical_ratios` of the periods of a `cycle`."""
    extra_periods = _get_item_cycles(info, cycle) - 1
    std = np.sqrt(info.lead_deviation**2 + info.demand_deviation**2 * extra_periods / 2)
    cycle_stock = extra_periods * info.demand_mean
    safety_factors = ndtri(np.clip(critical_ratios, 1e-3, 1 - 1e-9))
    # The variances of demand and of the uniform depletion of the cycle stock add up.
    spread = np.sign(safety_factors) * np.hypot(safety_factors * std, (critical_ratios - 0.5) * cycle_stock)
    return (info.lead_time + 1) * info.demand_mean + cycle_stock / 2 + spread


def compute_shared_fraction(problem: JointDynamics) -> float:
    """Return the share of a typical order's set-up costs that is shared. At 0 the items are independent."""
    info = problem.problem_info
    item_setup_cost = problem.cost_rates.setup @ (info.cycle / info.item_cycles)
    return 1 - item_setup_cost / (item_setup_cost + problem.setup_cost + EPSILON)


def decode_points(problem: JointDynamics, statistics: PhaseStatistics, points: np.ndarray) -> SearchPoints:
    """Return the meaning of rows of search coordinates."""
    info = statistics.info
    shared, item_offsets = np.split(_expand_phases(points, *statistics.lead_mean.shape), [_SHARED_COUNT], -1)
    octaves = np.clip(shared / _STEPS_PER_OCTAVE, -_MAX_OCTAVES, _MAX_OCTAVES)
    cycle_factor, trigger_factor = np.split(2**octaves, _SHARED_COUNT, -1)
    cycle = np.maximum(info.cycle * cycle_factor, 1)
    steps = np.maximum(_round_levels(info, info.level_scale / _STEPS_PER_SCALE), info.is_integer)
    level_offsets, can_order_offsets, reorder_offsets = (steps * block for block in np.split(item_offsets, 3, -1))
    item_cycles = _get_item_cycles(info, cycle)
    own_cycles = np.sqrt(2 * problem.cost_rates.setup / (problem.lot_holding_costs * info.demand_mean + EPSILON))
    periods_early = (1 + compute_shared_fraction(problem) * cycle) / 2  # by which an item joins another's order
    can_order_gap = info.demand_mean * np.clip(own_cycles - periods_early, 0, item_cycles)
    reorder_gap = trigger_factor * (info.demand_mean * (item_cycles - 1) + info.level_scale)
    lead_mean_shift = statistics.lead_mean - (info.lead_time + 1) * info.demand_mean
    order_up_to = estimate_order_up_to(info, problem.critical_ratios, cycle) + lead_mean_shift
    return SearchPoints(
        cycle=cycle,
        trigger_factor=trigger_factor,
        order_up_to=_round_levels(info, order_up_to) + level_offsets,
        can_order_gap=np.maximum(_round_levels(info, can_order_gap) + can_order_offsets, 0),
        reorder_gap=np.maximum(_round_levels(info, reorder_gap) + reorder_offsets, info.is_integer),
    )


def compute_textbook_levels(problem: JointDynamics) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's order-up-to level and can-order point at the origin of the search space."""
    origin = np.zeros((1, _SHARED_COUNT + 3 * len(problem.item)))
    points = decode_points(problem, PhaseStatistics.from_problem(problem, 1), origin)
    return points.order_up_to.ravel(), (points.order_up_to - points.can_order_gap).ravel()


def build_joint_space(
    statistics: PhaseStatistics, item_moves: list[tuple[int, int, int]], uses_item_costs: bool
) -> SearchSpace:
    """Return the search space of `decode_points`.

    Args:
        statistics: Those of each phase that has its own levels.
        item_moves: The moves of an item, as changes of its `order_up_to`, `can_order_gap` and `reorder_gap`.
        uses_item_costs: Whether the objective is the cost, and partial cost i is that of item i.
    """
    phase_count, item_count = statistics.lead_mean.shape
    common_size = _SHARED_COUNT + 3 * item_count
    block_count = _count_blocks(phase_count)
    size = common_size + block_count * (1 + item_count)

    def build_direction(start: int, values: np.ndarray) -> np.ndarray:
        return np.pad(values.ravel(), (start, size - start - values.size))

    def build_directions(item_mask: np.ndarray) -> list[np.ndarray]:
        return [build_direction(_SHARED_COUNT, np.outer(move, item_mask)) for move in item_moves]

    total_owners = np.full(size, TOTAL)
    items = np.arange(item_count)
    owners = np.concatenate([[TOTAL] * _SHARED_COUNT, *[items] * 3, *[[TOTAL], items] * block_count])
    item_owners = owners if uses_item_costs else total_owners
    groups = [(list(np.eye(_SHARED_COUNT, size)), total_owners)]
    if item_moves:
        groups.append((build_directions(np.ones(item_count)), item_owners))
    if item_moves and item_count <= MAX_INDIVIDUAL_ITEMS:
        groups += [(build_directions(item_mask), total_owners) for item_mask in np.eye(item_count)]
    for start in range(common_size, size, 1 + item_count):
        groups.append(([build_direction(start, np.ones(1))], total_owners))
        groups.append(([build_direction(start + 1, np.ones(item_count))], item_owners))
    signed = [(group, sign * move) for group, (moves, _) in enumerate(groups) for move in moves for sign in (-1, 1)]
    return SearchSpace(
        initial_candidates=_list_initial_candidates(statistics.info, size),
        floor=np.full(size, -np.inf),
        directions=np.array([move for _, move in signed]),
        lengths=(1, 3),
        start_count=2 if item_count <= MAX_INDIVIDUAL_ITEMS and not block_count else 1,
        initial_step_size=1.0,
        resolution=1.0,
        direction_groups=np.array([group for group, _ in signed]),
        partial_cost_indices=np.array([owners for _, owners in groups]),
    )


def _list_initial_candidates(info: JointInfo, size: int) -> np.ndarray:
    """Scan the cycle and the trigger. For slow movers one unit is a large step, so also scan with one unit less."""
    level_offsets = [np.zeros(info.item_cycles.shape)]
    if info.is_integer and info.level_scale.max() < _MAX_SLOW_SCALE:
        level_offsets.append(-np.ones(info.item_cycles.shape))
    scan = product(_SCANNED_CYCLE_STEPS, _SCANNED_TRIGGER_STEPS, level_offsets)
    candidates = np.array([np.hstack(coordinates) for coordinates in scan])
    return np.pad(candidates, ((0, 0), (0, size - candidates.shape[1])))


def _compute_phase_statistics(model: Demand, lead_time: int, cycle: int, phase_count: int) -> np.ndarray:
    """Return [statistic, phase]: the mean and the standard deviation of a period of the cycle, and of the lead time."""
    means, stds = model.compute_phase_moments()
    lead_stds = (
        compute_window_sums(stds**2, lead_time + 1) ** 0.5 if len(means) > 1 else model.compute_total_std(lead_time + 1)
    )
    cycle_means = np.roll(compute_window_sums(means, cycle), -lead_time) / cycle
    cycle_variances = np.roll(compute_window_sums(stds**2, cycle), -lead_time) / cycle
    rows = cycle_means, cycle_variances**0.5, compute_window_sums(means, lead_time + 1), lead_stds
    return np.array([np.resize(row, phase_count) for row in rows])


def _count_blocks(phase_count: int) -> int:
    return min(phase_count, _MAX_BLOCK_COUNT) if phase_count > 1 else 0


def _expand_phases(points: np.ndarray, phase_count: int, item_count: int) -> np.ndarray:
    """Return [candidate, phase, coordinate]: the coordinates that all phases share, plus the offsets of each block."""
    common, blocks = np.split(points[:, None], [_SHARED_COUNT + 3 * item_count], -1)
    if not (block_count := _count_blocks(phase_count)):
        return common
    offsets = blocks.reshape(len(points), block_count, -1)[:, np.arange(phase_count) * block_count // phase_count]
    return common + np.pad(offsets, ((0, 0), (0, 0), (_SHARED_COUNT - 1, 2 * item_count)))


def _get_item_cycles(info: JointInfo, cycle: np.ndarray | float) -> np.ndarray:
    """An item that skips orders keeps its own cycle when the shared one changes."""
    return np.maximum(np.where(info.item_cycles > info.cycle, info.item_cycles, 1), cycle)


def _round_levels(info: JointInfo, levels: np.ndarray) -> np.ndarray:
    return np.round(levels) if info.is_integer else levels
