"""The search space for a network's levels. Its coordinates are local levels: an echelon's, less its customers'.

A local level hardly affects any node outside its own subtree. So all nodes of one depth can try a move in the same
simulation, and each keeps the move that lowers its subtree's cost.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from jaxinv.core.arrays import EPSILON
from jaxinv.inventory.fitting.rule import compute_level_unit
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.tree import SupplierTree
from jaxinv.learning.search_space import TOTAL, SearchSpace, build_lattice

MAX_INDIVIDUAL_NODES = 32  # up to which each node also moves alone
_MAX_BAND_COUNT = 8  # a band is a range of depths that move together
_SCAN_SIZE = 30
_SCAN_STDS = 3
_STEPS_PER_STD = 24  # of a node's lead-time demand
_STEPS_PER_LOT = 32
_LOT_SCAN_SIZE = 63
_LOT_SCAN_FACTORS = 0.5, 3.0  # the range of a scanned lot, as a multiple of the economic order quantity

_MoveGroup = tuple[list[np.ndarray], np.ndarray]  # its directions, and its owners


def estimate_safety_factors(problem: NetworkDynamics) -> np.ndarray:
    """Return the mean of Shang and Song's (2003) two newsvendor bounds on each echelon level, for normal demand.

    Its unit is the standard deviation of lead-time demand. Above several stores, the stores' costs are averaged.
    """
    info = problem.problem_info
    tree = info.tree
    weights = np.where(tree.is_store, info.level_scale, 0)
    holding_costs = np.asarray(problem.cost_rates.holding)
    store_holding, store_shortage = (
        tree.sum_over_subtree(weights * costs) / tree.sum_over_subtree(weights)
        for costs in (holding_costs, problem.cost_rates.shortage)
    )
    quantiles = []
    for holding in (holding_costs, store_holding):
        added_holding = np.maximum(holding - tree.get_supplier_values(holding_costs), holding / 1000)
        quantiles.append(-ndtri(np.clip(added_holding / np.maximum(store_shortage + holding, EPSILON), 1e-9, 0.99)))
    return np.mean(quantiles, 0)


def choose_level_steps(problem: NetworkDynamics) -> tuple[np.ndarray, float]:
    """Return each node's smallest move in coordinates, and the quantity that one unit of a coordinate represents."""
    info = problem.problem_info
    ideal_steps = info.lead_deviation / _STEPS_PER_STD
    node_units = compute_level_unit(info.quantity_resolution, ideal_steps, info.is_integer)
    unit = max(node_units.min(), node_units.max() / 1e4)
    return np.maximum(1, np.round(np.maximum(ideal_steps, node_units) / unit)), unit


def build_level_space(problem: NetworkDynamics) -> tuple[SearchSpace, float]:
    """Return the search space of the local levels, and the quantity that one unit of its coordinates represents."""
    info = problem.problem_info
    steps, unit = choose_level_steps(problem)
    echelon_levels = np.round((info.lead_mean + estimate_safety_factors(problem) * info.lead_deviation) / unit)
    local_levels = echelon_levels - info.tree.sum_over_customers(echelon_levels)
    space = build_network_space(info.tree, local_levels, info.level_scale / unit, steps, problem.reports_subtree_costs)
    return space, unit


def build_network_space(
    tree: SupplierTree, default_levels: np.ndarray, stds: np.ndarray, steps: np.ndarray, uses_subtree_costs: bool
) -> SearchSpace:
    """Return the search space of the local levels. Each array has an entry for each node, in one common unit.

    Args:
        tree: The network's links.
        default_levels: Local levels to start from.
        stds: The standard deviation of each node's lead-time demand.
        steps: The smallest move of each node.
        uses_subtree_costs: Whether the objective is the cost, and partial cost j is that of node j's subtree.
    """
    groups = list(_list_band_groups(tree, steps, uses_subtree_costs))
    if tree.node_count <= MAX_INDIVIDUAL_NODES:
        groups += _list_node_groups(tree, steps)
    directions = [
        (group, sign * direction)
        for group, (group_directions, _) in enumerate(groups)
        for direction in group_directions
        for sign in (-1, 1)
    ]
    scan = default_levels + _SCAN_STDS * stds * (2 * build_lattice(_SCAN_SIZE)[:, _assign_scan_axes(tree)] - 1)
    return SearchSpace(
        initial_candidates=np.vstack([default_levels, np.zeros(tree.node_count), scan]),
        floor=np.full(tree.node_count, -np.inf),
        directions=np.array([direction for _, direction in directions]),
        lengths=(1, 3),
        start_count=3 if tree.node_count <= 8 else 1,
        initial_step_size=max(1.0, float(np.median(stds / steps)) / 4),
        resolution=1.0,
        direction_groups=np.array([group for group, _ in directions]),
        partial_cost_indices=np.array([partial_cost_indices for _, partial_cost_indices in groups]),
    )


def add_lot_sizes(space: SearchSpace, tree: SupplierTree, lot_sizes: np.ndarray) -> SearchSpace:
    """Return `space` with a second coordinate for each node: the quantity that it orders beyond its level.

    Args:
        space: The result of `build_network_space`.
        tree: The network's links.
        lot_sizes: Each node's economic order quantity, in the unit of `space`. Where it is 0, so is that coordinate.
    """
    lot_steps = np.ceil(lot_sizes / _STEPS_PER_LOT)
    directions = [np.pad(space.directions, ((0, 0), (0, tree.node_count)))]
    direction_groups = [space.direction_groups]
    for group, first_index in zip(*np.unique(space.direction_groups, return_index=True), strict=True):
        level_move = abs(space.directions[first_index]) * (lot_sizes > 0)
        if level_move.any():
            moves = _list_lot_moves(tree, level_move, lot_steps * (level_move > 0))
            directions += [moves, -moves]
            direction_groups.append(np.full(2 * len(moves), group))
    return space._replace(
        initial_candidates=_scan_lot_sizes(space.initial_candidates, tree, lot_sizes),
        floor=np.append(space.floor, np.zeros(tree.node_count)),
        directions=np.vstack(directions),
        direction_groups=np.concatenate(direction_groups),
        partial_cost_indices=np.tile(space.partial_cost_indices, 2),
    )


def _list_lot_moves(tree: SupplierTree, level_move: np.ndarray, lot_move: np.ndarray) -> np.ndarray:
    """Return moves of the order-up-to level, alone or with the ancestors' levels, and of the reorder point alone."""
    supplier_move = tree.sum_over_customers(lot_move)
    reorder_point_move = level_move - tree.sum_over_customers(level_move)
    return np.block([[0 * lot_move, lot_move], [supplier_move, lot_move], [reorder_point_move, -level_move]])


def _scan_lot_sizes(level_candidates: np.ndarray, tree: SupplierTree, lot_sizes: np.ndarray) -> np.ndarray:
    """Return each of `level_candidates` with `lot_sizes`, and the first with a lattice of other lots.

    A supplier's level rises by a share of its customers' lots, since they do not all reorder at the same time.
    """
    lattice = build_lattice(_LOT_SCAN_SIZE)
    min_factor, max_factor = _LOT_SCAN_FACTORS
    scanned_lots = lot_sizes * min_factor * (max_factor / min_factor) ** lattice[:, _assign_scan_axes(tree)]
    customer_lots = np.array([tree.sum_over_customers(lots) for lots in scanned_lots])
    scanned_levels = level_candidates[0] + lattice[:, 3:4] * customer_lots
    default_lots = np.broadcast_to(lot_sizes, level_candidates.shape)
    return np.block([[level_candidates, default_lots], [scanned_levels, scanned_lots]])


def _assign_scan_axes(tree: SupplierTree) -> np.ndarray:
    """Return each node's axis of a lattice: one for the stores, one for the roots, and one for the other nodes."""
    return np.select([tree.is_store, tree.has_internal_supplier], [0, 2], 1)


def count_bands(tree: SupplierTree) -> int:
    """Return the number of bands of depths. Their moves are the first groups of a search space."""
    return min(tree.depths.max() + 1, _MAX_BAND_COUNT)


def _list_band_groups(tree: SupplierTree, steps: np.ndarray, uses_subtree_costs: bool) -> Iterator[_MoveGroup]:
    """Each band of depths changes its own stock (the first move), or passes stock to the nodes below it."""
    depths = tree.depths
    for band in np.array_split(np.arange(depths.max() + 1), count_bands(tree)):
        directions = [steps * np.isin(depths, band)]
        if band[-1] < depths.max():
            customer_steps = steps * (depths == band[-1] + 1)
            directions += [customer_steps - ratio * tree.sum_over_customers(customer_steps) for ratio in (1, 2)]
        head_indices = tree.sum_from_root(np.where(depths == band[0], np.arange(tree.node_count) + 1, 0)) - 1
        yield directions, head_indices if uses_subtree_costs else np.full(tree.node_count, TOTAL)


def _list_node_groups(tree: SupplierTree, steps: np.ndarray) -> Iterator[_MoveGroup]:
    """Each node changes its own stock (the first move), or takes stock from its supplier."""
    for move in np.diag(steps):
        yield [move, move - tree.sum_over_customers(move)], np.full(tree.node_count, TOTAL)
