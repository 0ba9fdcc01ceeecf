"""One CMA-ES search over the unit cube (Hansen 2016), with a margin for discrete dimensions (Hamano et al. 2022)."""

from typing import NamedTuple

import numpy as np

from jaxinv.spec.sampling import Lattice

_INITIAL_STD = 12**-0.5  # that of the first generation, which is uniform
_MAX_DISTANCE = 0.5  # from the unit cube, at which a point loses a whole generation's ranks


class Generation(NamedTuple):
    """The points of a generation, shaped (point, dimension).

    Attributes:
        coordinates: As they were drawn from the search distribution.
        fractions: As they are evaluated: clipped to the unit cube, or rounded to a lattice.
    """

    coordinates: np.ndarray
    fractions: np.ndarray


class CmaSearch:
    """A search distribution. It depends only on the generations that `update` has received, so it can be replayed.

    Args:
        lattices: For each dimension, its values if it is discrete.
        population: The number of points in a generation.
    """

    def __init__(self, lattices: list[Lattice | None], population: int) -> None:
        from cmaes import CMAwM  # imports scipy.stats, which is slow

        # Continuous dimensions are clipped and penalised. Resampling would approach an optimum on a face slowly.
        bounds = [(lattice.first, 1 - lattice.first) if lattice else (-np.inf, np.inf) for lattice in lattices]
        steps = np.array([lattice.step if lattice else 0 for lattice in lattices])
        self._is_continuous = steps == 0
        self._optimizer = CMAwM(
            np.full(len(steps), 0.5), _INITIAL_STD, np.array(bounds), steps, population_size=population
        )

    def update_distribution(self, coordinates: np.ndarray, ranks: np.ndarray) -> None:
        """Move the distribution towards the points of a whole generation with the lowest `ranks`, counted from 0."""
        distances = np.linalg.norm((coordinates - coordinates.clip(0, 1))[:, self._is_continuous], axis=1)
        penalties = len(ranks) * np.minimum(1, distances / _MAX_DISTANCE)
        self._optimizer.tell(list(zip(coordinates, ranks + penalties, strict=True)))

    def propose_generation(self, count: int, seed: int, includes_mean: bool) -> Generation:
        """Draw `count` points. If `includes_mean`, the first is the mean, which averages out the noise of the ranks."""
        self._optimizer.reseed_rng(seed)
        rounded, coordinates = map(np.array, zip(*(self._optimizer.ask() for _ in range(count)), strict=True))
        if includes_mean:
            rounded[0] = coordinates[0] = self._optimizer.mean
        return Generation(coordinates, rounded.clip(0, 1))
