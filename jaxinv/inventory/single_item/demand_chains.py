"""Demand as a Markov chain on a grid, in multiples of a step."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxinv.core import require
from jaxinv.core.arrays import ceil_div
from jaxinv.inventory.demand.ar_garch import ArGarch, Volatility
from jaxinv.inventory.demand.discrete import DiscreteDemand

MAX_CHAIN_STATES = 10_000
_MIN_GRID_RADIUS = 7.5  # in standard deviations of demand
_GRID_RADII = _MIN_GRID_RADIUS * 1.5 ** np.arange(8)
_COARSE_RESOLUTION = 0.25  # of the chains that estimate a grid's edge mass
_MIN_VARIANCE = 0.01  # of a nonzero knot
_MAX_SWEEP_PRODUCTS = 3e7
_MAX_POSITION_COUNT = 1e5
_MAX_EDGE_MASS = 2e-4  # the fraction of a run's periods that may be on the grid's outer knots
_MIN_BLOCK_ROWS = 100  # smaller products are less efficient, and each one has to reacquire the GIL
_MAX_EXACT_STD = 100  # up to which independent demand has a step of 1


@dataclass(frozen=True)
class DemandChain:
    """In state z, outcome j has the probability probabilities[z, j] and the demand demand_steps[j] * step.

    With one state, demand is independent. Otherwise outcome j leads to state j, and the states are pairs of knots in
    row-major order: the variance of the next shock, and the previous demand.
    """

    step: int
    probabilities: np.ndarray
    demand_steps: np.ndarray
    initial_weights: np.ndarray  # the distribution of the first period's state
    demand_knots: np.ndarray = field(default_factory=lambda: np.zeros(1))
    variance_knots: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @property
    def state_count(self) -> int:
        """The number of states."""
        return len(self.initial_weights)

    @property
    def mean_demands(self) -> np.ndarray:
        """The expected demand in each state."""
        return self.step * self.probabilities @ self.demand_steps

    def compute_expected_values(self, values: np.ndarray) -> np.ndarray:
        """Return E values[z', y - demand] by [z, y]. Below the grid, values equal those of column 0."""
        max_shift = self.demand_steps[-1]
        width = values.shape[1]
        padded = np.concatenate([values[:, :1].repeat(max_shift, 1), values], 1)
        if len(values) == 1:
            return np.convolve(padded[0, : width + len(self.demand_steps) - 1], self.probabilities[0], "valid")[None]
        windows = np.lib.stride_tricks.sliding_window_view(padded, width, 1)
        shifted = windows[np.arange(len(values)), max_shift - self.demand_steps]

        # A row of `values` is constant below its reorder point, so a product's leading columns equal its column 0.
        constant_counts = (values != values[:, :1]).argmax(1) + self.demand_steps
        expected = self.apply_transition(values[:, 0])[:, None].repeat(width, 1)
        for states, successors in self._nonzero_blocks:
            start = constant_counts[successors].min()
            np.matmul(self.probabilities[states, successors], shifted[successors, start:], out=expected[states, start:])
        return expected

    def apply_transition(self, values: np.ndarray) -> np.ndarray:
        """Return E values[z'] by z."""
        return values if len(values) == 1 else self.probabilities @ values

    def compute_occupancy(self, periods: int, warmup: int = 0) -> np.ndarray:
        """Return the mean probability of each state over the scored periods of a run."""
        weights = self.initial_weights
        if len(weights) == 1:
            return weights
        total = np.zeros(len(weights))
        transient_periods = min(periods, 1000)
        for period in range(transient_periods):
            total += weights * (period >= warmup)
            weights = weights @ self.probabilities
        return (total + (periods - max(transient_periods, warmup)) * weights) / (periods - warmup)

    @cached_property
    def _nonzero_blocks(self) -> list[tuple[slice, slice]]:
        """The rows of `probabilities` for groups of variance knots, and the range of their nonzero columns.

        One period changes the variance by a bounded factor, so the matrix is block-banded.
        """
        block_size = len(self.demand_knots) * ceil_div(_MIN_BLOCK_ROWS, len(self.demand_knots))
        blocks = []
        for start in range(0, len(self.probabilities), block_size):
            states = slice(start, start + block_size)
            successors = np.flatnonzero(self.probabilities[states].any(0))
            blocks.append((states, slice(successors[0], successors[-1] + 1)))
        return blocks


def build_independent_chain(demand: DiscreteDemand, position_range: float, resolution: float) -> DemandChain:
    """Return a one-state chain. Its step is 1, unless the standard deviation or `position_range` is too large."""
    lowest, pmf = demand.masses()
    support = np.flatnonzero(np.minimum(np.cumsum(pmf), np.cumsum(pmf[::-1])[::-1]) > 1e-13)
    min_step = max(
        demand.moments()[1] / _MAX_EXACT_STD,
        np.sqrt(position_range * len(support) / _MAX_SWEEP_PRODUCTS),
        position_range / _MAX_POSITION_COUNT,
    )
    step = max(1, int(min_step / resolution))
    demands = (lowest + support) / step
    demand_steps = np.arange(int(demands[0]), int(demands[-1]) + 2)
    probabilities = sum(
        np.bincount(indices, pmf[support] * weights, len(demand_steps))
        for indices, weights in _find_neighbours(demand_steps, demands)
    )
    return DemandChain(step, (probabilities / np.sum(probabilities))[None], demand_steps, np.ones(1))


class ArGarchGrid(NamedTuple):
    """The knots of AR(1)/GARCH(1,1) demand."""

    step: int
    demand_steps: np.ndarray  # the previous demands, in steps
    variances: np.ndarray

    @property
    def state_count(self) -> int:
        """The number of pairs of knots."""
        return len(self.demand_steps) * len(self.variances)


def build_ar_garch_chain(
    demand: ArGarch, periods: int, resolution: float, shortage_probability: float = 1.0
) -> DemandChain:
    """Return the chain on the narrowest grid whose edge mass is negligible, or on that of `find_widest_grid`."""
    widest_grid = None
    for radius in _GRID_RADII:
        grid = _create_grid(demand, periods, resolution, radius)
        chain = _discretize_ar_garch(demand, grid)
        if _compute_edge_mass(demand, chain, periods) <= _get_max_edge_mass(shortage_probability):
            break
        widest_grid = widest_grid or find_widest_grid(demand, periods, resolution, shortage_probability)[0]
        if grid.state_count >= widest_grid.state_count:
            break
    return chain


def find_widest_grid(
    demand: ArGarch, periods: int, resolution: float, shortage_probability: float
) -> tuple[ArGarchGrid, float]:
    """Return the largest grid that `build_ar_garch_chain` may use, and its edge mass as a coarse chain estimates it.

    Raises:
        ParameterError: If even the narrowest grid exceeds `MAX_CHAIN_STATES`.
    """
    widest_grid = _create_grid(demand, periods, resolution, _MIN_GRID_RADIUS)
    message = f"demand needs {widest_grid.state_count:,} states or more, and the limit is {MAX_CHAIN_STATES:,}"
    require(widest_grid.state_count <= MAX_CHAIN_STATES, "resolution", message)
    for radius in _GRID_RADII:
        grid = _create_grid(demand, periods, resolution, radius)
        if grid.state_count > MAX_CHAIN_STATES:
            break
        widest_grid = grid
        coarse_chain = _discretize_ar_garch(demand, _create_grid(demand, periods, _COARSE_RESOLUTION, radius))
        edge_mass = _compute_edge_mass(demand, coarse_chain, periods)
        if edge_mass <= _get_max_edge_mass(shortage_probability):
            break
    return widest_grid, edge_mass


def _get_max_edge_mass(shortage_probability: float) -> float:
    """The grid must include the demand quantile that the optimum stocks for, which is 1 - `shortage_probability`."""
    return min(_MAX_EDGE_MASS, shortage_probability / 4)


def _compute_edge_mass(demand: ArGarch, chain: DemandChain, periods: int) -> float:
    """Return the fraction of a run's periods that are on the grid's outer knots."""
    mass = chain.compute_occupancy(periods).reshape(-1, len(chain.demand_knots)).T
    return mass[-1].sum() + mass[:, -1].sum() * bool(demand.shock_weight) + mass[0].sum() * (chain.demand_steps[0] > 0)


def _compute_next_variance(demand: ArGarch, shock: ArrayLike, variance: ArrayLike) -> np.ndarray:
    """Apply the model's recursion to NumPy values, which keeps float64."""
    return np.asarray(demand.compute_next_variance(Volatility(shock, variance)))  # type: ignore[arg-type]


def _create_grid(demand: ArGarch, periods: int, resolution: float, radius: float) -> ArGarchGrid:
    """Return knots within `radius` standard deviations of the expected demand path.

    A demand between two knots is assigned to one of them at random, which adds noise. That noise must be small
    relative to the shock wherever a run may be, including the transients from the initial demand and variance.
    """
    first_variance = _compute_next_variance(demand, demand.initial_shock, demand.initial_variance)
    lags = np.arange(min(periods, 1000))

    def compute_variance_path(persistence: float) -> np.ndarray:
        stationary_variance = demand.variance_offset / (1 - persistence)
        return stationary_variance + (first_variance - stationary_variance) * persistence**lags

    expected_variances = compute_variance_path(demand.shock_weight + demand.variance_weight)
    lowest_variances = compute_variance_path(demand.variance_weight)
    means = [demand.initial_demand]
    stds = [0.0]
    for variance in expected_variances:
        means.append(max(0, demand.intercept + demand.correlation * means[-1]))
        stds.append(np.sqrt(demand.correlation**2 * stds[-1] ** 2 + variance))
    mean_path = np.array(means)
    shock_stds = np.sqrt(np.append(first_variance, expected_variances))
    half_widths = radius * np.maximum(stds, 1)
    step = max(1, round(shock_stds.min() / 6.5 / resolution))
    demand_steps = [int(max(0, (mean_path - half_widths).min()) / step)]
    max_demand = (mean_path + half_widths).max()
    spacing_growth = np.sqrt(1 - demand.correlation**2) / 6
    while demand_steps[-1] * step < max_demand and len(demand_steps) <= MAX_CHAIN_STATES:
        distances = abs(demand_steps[-1] * step - mean_path)
        spacing = np.maximum(shock_stds / 7, distances * spacing_growth).min() / resolution
        demand_steps.append(demand_steps[-1] + max(1, int(spacing / step)))

    min_variance = max(lowest_variances.min(), _MIN_VARIANCE)
    max_variance = expected_variances.max() * (radius**2 / 3 if demand.shock_weight else 1)
    log_range = np.log(max(max_variance, min_variance) / min_variance)
    knot_count = 2 + int(resolution * min(3.5 * log_range, 12 + log_range))
    variances = np.geomspace(min_variance, max(max_variance, 1.001 * min_variance), knot_count)
    if lowest_variances.min() < _MIN_VARIANCE:
        variances = np.append(0, variances)
    return ArGarchGrid(step, np.array(demand_steps), variances)


def _discretize_ar_garch(demand: ArGarch, grid: ArGarchGrid) -> DemandChain:
    demand_knots = grid.step * grid.demand_steps.astype(float)
    offset_variance = demand.variance_offset / (1 - demand.shock_weight - demand.variance_weight) ** 2

    def compute_weights(demands: np.ndarray, next_variances: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Distribute the mass of each point [variance, previous demand, point] over the four states around it.

        Costs are about linear in the future standard deviations, which depend on the next variance and on what the
        offset adds while that decays. So the interpolation is linear in a variance that the offset dominates, and
        otherwise in its square root.
        """
        row_count = demands[..., 0].size
        row_offsets = grid.state_count * np.arange(row_count).reshape(*demands.shape[:-1], 1)
        variance_neighbours = _find_neighbours(
            np.sqrt(grid.variances + offset_variance), np.sqrt(next_variances + offset_variance)
        )
        weights = np.zeros(row_count * grid.state_count)
        for demand_index, demand_weight in _find_neighbours(demand_knots, demands):
            for variance_index, variance_weight in variance_neighbours:
                indices = row_offsets + variance_index * len(demand_knots) + demand_index
                point_weights = masses * variance_weight * demand_weight
                weights += np.bincount(indices.ravel(), point_weights.ravel(), len(weights))
        return weights.reshape(-1, grid.state_count)

    normals, cell_width = np.linspace(-6, 6, 401, retstep=True)
    normal_masses = np.exp(-(normals**2) / 2)
    normal_masses /= normal_masses.sum()
    # The shocks and the next variances do not depend on the previous demand, so they broadcast along that axis.
    variance = grid.variances[:, None, None]
    shocks = normals * np.sqrt(variance)
    demands = _average_rounded_values(
        demand.intercept + demand.correlation * demand_knots[:, None] + shocks, cell_width * np.sqrt(variance)
    )
    next_variances = _compute_next_variance(demand, shocks, variance)
    first_variance = _compute_next_variance(demand, demand.initial_shock, demand.initial_variance)
    return DemandChain(
        step=grid.step,
        probabilities=compute_weights(np.maximum(0, demands), next_variances, normal_masses),
        demand_steps=np.tile(grid.demand_steps, len(grid.variances)),
        initial_weights=compute_weights(np.array([demand.initial_demand]), first_variance, np.ones(1))[0],
        demand_knots=demand_knots,
        variance_knots=grid.variances,
    )


def _average_rounded_values(centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the mean of round(x) over a cell around each of `centres`. A cell may contain a half-integer."""
    integer_parts = np.floor(centres)
    with np.errstate(divide="ignore", invalid="ignore"):
        fractions_rounded_up = np.clip((centres - integer_parts - 0.5) / np.minimum(widths, 1) + 0.5, 0, 1)
    return np.where(widths > 0, integer_parts + fractions_rounded_up, np.round(centres))


def _find_neighbours(knots: np.ndarray, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the indices of the knots below and above each point, each with its linear interpolation weight."""
    coordinates = np.interp(points, knots, np.arange(len(knots)))
    lower_indices = np.minimum(coordinates.astype(int), len(knots) - 2)
    upper_weights = coordinates - lower_indices
    return [(lower_indices, 1 - upper_weights), (lower_indices + 1, upper_weights)]
