"""Find the bounds of a `Box` at which a problem's cost is discontinuous, such as an order of 0 with a set-up cost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from jaxinv.core import Problem, streams
from jaxinv.core.conformance import sample_draws
from jaxinv.core.spaces import Space
from jaxinv.core.transition import compute_transition

_PERIODS = 8  # several, because an action's cost may be charged later
_RUN_COUNT = 8
_DISTANCES = np.linspace(0, 0.04, 41)  # from a bound, as shares of the range
_NEAR_STEP_COUNT = 10  # the first steps between those, in which a jump counts as one at the bound
_JUMP_RATIO = 2
_RELATIVE_TOLERANCE = 1e-5


class BoundBehavior(NamedTuple):
    """Boolean arrays of shape (side, mask). Side 0 is `low` and side 1 `high`; masks are those of `build_masks`."""

    is_finite: np.ndarray
    has_jump: np.ndarray


def build_masks(size: int) -> np.ndarray:
    """Return a row for each set of components that is put at a bound: each alone, and then all, if they are several."""
    singles = np.eye(size, dtype=bool)
    return singles if size == 1 else np.vstack([singles, np.ones(size, bool)])


def probe_bounds(
    problem: Problem, low: np.ndarray, high: np.ndarray, choice_space: Space | None = None
) -> BoundBehavior:
    """Simulate random actions, with some components at evenly spaced distances from a bound.

    A jump is one step that changes the cost far more than any other. A kink, or rounding, changes it in several.
    With `choice_space`, an action is a random choice from it together with the point in the box.
    """
    costs = np.asarray(_simulate_near_bounds(problem, low, high, choice_space), float)
    is_finite = np.isfinite(costs).all(axis=-1)
    costs = np.where(is_finite[..., None], costs, 0)
    changes = abs(np.diff(costs))
    second_largest_change = np.sort(changes)[..., -2]
    threshold = _JUMP_RATIO * second_largest_change + _RELATIVE_TOLERANCE * abs(costs).max(axis=-1)
    return BoundBehavior(is_finite, changes[..., :_NEAR_STEP_COUNT].max(axis=-1) > threshold)


@jax.jit
def _simulate_near_bounds(problem: Problem, low: Array, high: Array, choice_space: Space | None) -> Array:
    """Return the mean total cost on common random numbers, with the shape (side, mask, distance)."""
    periods = min(_PERIODS, problem.max_periods or _PERIODS)

    def sample_run(run: Array) -> tuple[PyTree, PyTree, Array]:
        start_key, draw_key, action_key = streams.key_for(streams.MODEL_STREAM, run, jnp.arange(3))
        shares = streams.sample_uniform(action_key, (periods, low.size))
        choices = choice_space and jax.vmap(choice_space.sample)(jax.random.split(action_key, periods))
        return problem.start(start_key), (sample_draws(problem, draw_key, periods), choices), shares

    def step(state: PyTree, inputs: tuple[Array, PyTree]) -> tuple[PyTree, Array]:
        share, (draw, choice) = inputs
        share = share.reshape(low.shape)
        point = (1 - share) * low + share * high
        result = compute_transition(problem, state, point if choice is None else (choice, point), draw)
        return result.next_state, result.metrics["cost"]

    def simulate_case(mask: Array, probed_share: Array) -> Array:
        # Only every other period is probed: a cost may also depend on a change of the action.
        is_probed = (jnp.arange(periods) % 2 == 0)[:, None] & mask[None]

        def simulate_run(state: PyTree, draws: PyTree, shares: Array) -> Array:
            return lax.scan(step, state, (jnp.where(is_probed, probed_share, shares), draws))[1].sum()

        return jax.vmap(simulate_run)(*runs).mean()

    def simulate_mask(mask: Array) -> Array:
        probed_shares = np.concatenate([_DISTANCES, 1 - _DISTANCES])
        return lax.map(lambda share: simulate_case(mask, share), probed_shares).reshape(2, -1)

    runs = jax.vmap(sample_run)(jnp.arange(_RUN_COUNT))
    return lax.map(simulate_mask, build_masks(low.size)).swapaxes(0, 1)
