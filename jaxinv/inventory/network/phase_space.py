"""The search space for a network's levels in each phase of periodic demand."""

import numpy as np
from jaxtyping import Float

from jaxinv.inventory.demand.base import compute_window_sums
from jaxinv.inventory.fitting.phased_rule import BlockMoves, extend_to_phases
from jaxinv.inventory.network.demand_moments import pool_demand_moments
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.search_space import choose_level_steps, count_bands, estimate_safety_factors
from jaxinv.learning.level_fitting import LevelDecoder
from jaxinv.learning.level_scores import Levels
from jaxinv.learning.search_space import SearchSpace


def add_phases(
    problem: NetworkDynamics, space: SearchSpace, decode_shared_levels: LevelDecoder
) -> tuple[SearchSpace, LevelDecoder]:
    """Return `space` and its decoder with each coordinate repeated for every phase. Levels are by [node, phase].

    The first coordinates of `space` are the local levels. Only the moves of bands are tried in single phases, so
    their number does not grow with that of the nodes.
    """
    phase_count = problem.phase_count
    if phase_count == 1:
        return space, decode_shared_levels
    tree = problem.tree
    _, unit = choose_level_steps(problem)
    echelon_levels = np.round(estimate_phase_levels(problem) / unit)
    estimates = space.initial_candidates[0, :, None].repeat(phase_count, 1)
    estimates[: tree.node_count] = echelon_levels - np.apply_along_axis(tree.sum_over_customers, 0, echelon_levels)
    band_count = count_bands(tree)
    is_band_move = space.direction_groups < band_count
    block_moves = BlockMoves(
        space.directions[is_band_move], space.direction_groups[is_band_move], space.partial_cost_indices[:band_count]
    )

    def decode_levels(points: np.ndarray) -> Levels:
        phase_points = points.reshape(-1, *estimates.shape).swapaxes(1, 2).reshape(-1, len(estimates))
        levels = decode_shared_levels(phase_points)
        return {name: values.reshape(len(points), phase_count, -1).swapaxes(1, 2) for name, values in levels.items()}

    return extend_to_phases(space, estimates, block_moves), decode_levels


def estimate_phase_levels(problem: NetworkDynamics) -> Float[np.ndarray, "node phase"]:
    """Return echelon levels for normal demand, over the periods until an order of each phase can reach the stores."""
    tree = problem.tree
    store_moments = np.zeros((problem.phase_count, 2, tree.node_count))
    for index, node in enumerate(problem.node):
        if node.demand:
            store_moments[..., index] = np.transpose(node.demand.compute_phase_moments())
    pooled_moments = [pool_demand_moments(tree, problem.correlation, *moments) for moments in store_moments]
    means, variances = np.stack(pooled_moments, -1)
    lead_means = np.zeros(means.shape)
    lead_stds = np.zeros(means.shape)
    for index in np.argsort(-tree.depths).tolist():
        is_customer = np.equal(tree.suppliers, index)
        window = tree.lead_times[index] + (not is_customer.any())
        later_mean, later_std = (np.roll(values[is_customer].sum(0), -window) for values in (lead_means, lead_stds))
        lead_means[index] = compute_window_sums(means[index], window) + later_mean
        lead_stds[index] = np.sqrt(compute_window_sums(variances[index], window) + later_std**2)
    return lead_means + estimate_safety_factors(problem)[:, None] * lead_stds
