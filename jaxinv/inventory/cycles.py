"""The observation of a problem with a cycle: of periodic demand, or of reviews."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxinv.core.registry import serializable

_MAX_ONE_HOT_LENGTH = 16  # a longer cycle is encoded by its harmonics
_HARMONIC_COUNT = 8


@serializable("inventory.cyclic_observation")
class CyclicObservation(NamedTuple):
    """A problem's usual observation, whose attributes it has, and the position in each cycle.

    Attributes:
        base: The observation of the problem without cycles.
        phase: The index of this period's demand distribution, or None unless demand has several phases.
        review_phase: The periods since the last review, or None if every period is one. Orders are placed at 0.
    """

    base: PyTree
    phase: Array | None = None
    review_phase: Array | None = None

    def __getattr__(self, name: str) -> PyTree:
        """Return an attribute of `base`, such as `stock` or `position`."""
        return getattr(self.base, name)


def get_observed_phase(observation: PyTree, cycle_name: str = "phase") -> Array:
    """Return the index in the cycle `cycle_name`, which is 0 if `observation` has no such cycle."""
    phase = getattr(observation, cycle_name, None)
    return jnp.int32(0) if phase is None else phase


def encode_phases(observation: PyTree, cycle_lengths: tuple[tuple[str, int], ...]) -> Array:
    """Return features from -1 to 1 for the position in each cycle, given each cycle's name and length."""
    encodings = [_encode_phase(get_observed_phase(observation, name), length) for name, length in cycle_lengths]
    return jnp.concatenate([jnp.zeros(0), *encodings])


def _encode_phase(phase: Array, cycle_length: int) -> Array:
    if cycle_length <= _MAX_ONE_HOT_LENGTH:
        return (phase == np.arange(cycle_length)).astype(float)
    angles = phase * (2 * np.pi / cycle_length * np.arange(1, _HARMONIC_COUNT + 1))
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)])
