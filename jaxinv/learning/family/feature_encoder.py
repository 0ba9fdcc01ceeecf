"""The encoder for any agent: an observation is the instance's `features`, and an action is one of its space."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Box, Discrete, Hybrid, MultiDiscrete, ParameterError, Problem, derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import Action, Observation
from jaxinv.core.registry import serializable
from jaxinv.core.spaces import Space
from jaxinv.learning.agent import get_exploration_space
from jaxinv.learning.family.padded_encoder import PaddedEncoder, select_by_index


@serializable("family.feature_encoder")
class FeatureEncoder(PaddedEncoder):
    """The family's action space contains those of all instances, and an action is clipped to the instance's.

    Attributes:
        space: The family's action space.
        problem: The bound instance.
        action_bounds: Its lowest and its highest action. They are arrays, so that instances of any size are stacked.
    """

    space: Space = derived()
    problem: Problem = derived()
    action_bounds: tuple[Action, Action] = derived()

    @classmethod
    def from_instances(cls, instances: Sequence[Problem]) -> Self:
        """Return the encoder for the action spaces of the prepared `instances`."""
        return cls(space=reduce(_merge_spaces, map(get_exploration_space, instances)))

    @override
    def _attach_instance(self, problem: Problem) -> Self:
        space = get_exploration_space(problem)
        _validate_shape(self.space, space)
        return replace_unvalidated(self, problem=problem, action_bounds=_get_bounds(space))

    @override
    def encode_observation(self, observation: Observation) -> Array:
        return self.append_parameters(self.problem.features(observation))

    @override
    def decode_action(self, action: Action, observation: Observation) -> Action:
        return jax.tree.map(jnp.clip, action, *self.action_bounds)

    @override
    def count_instance_features(self, observation: Observation) -> int:
        return len(self.problem.features(observation))

    @override
    def merge_observations(self, observations: Sequence[Array], group: Array) -> Array:
        return select_by_index(group, observations)

    @override
    def sample_reference_action(self, observation: Observation, key: Array) -> Action:
        def sample_between(key: Array, low: Array, high: Array) -> Array:
            if jnp.issubdtype(low.dtype, jnp.integer):
                return jax.random.randint(key, low.shape, low, high + 1)
            return Box(low, high, low.shape).sample(key)

        return jax.tree.map(partial(sample_between, key), *self.action_bounds)


def _get_bounds(space: Space) -> tuple[Action, Action]:
    match space:
        case Discrete() | MultiDiscrete():
            high = np.array(space.n if isinstance(space, Discrete) else space.nvec, np.int32) - 1
            return np.zeros_like(high), high
        case Box():
            low, high = (np.broadcast_to(bound, space.shape).astype(float) for bound in (space.low, space.high))
            return low, high
        case Hybrid():
            lows, highs = zip(_get_bounds(space.choice), _get_bounds(space.quantities), strict=True)
            return lows, highs


def _describe_shape(space: Space) -> str:
    if isinstance(space, Hybrid):
        return f"Hybrid of {_describe_shape(space.choice)} and {_describe_shape(space.quantities)}"
    return f"{type(space).__name__} of shape {space.shape}"


def _validate_shape(expected: Space, actual: Space) -> None:
    if _describe_shape(expected) != _describe_shape(actual):
        raise ParameterError(
            "action_space: the problems of a generalist must have spaces of one type and shape; "
            f"got {_describe_shape(expected)} and {_describe_shape(actual)}"
        )


def _merge_spaces(first: Space, second: Space) -> Space:
    """Return the smallest space of their type that contains both."""
    _validate_shape(first, second)
    (first_low, first_high), (second_low, second_high) = map(_get_bounds, (first, second))
    low = jax.tree.map(np.minimum, first_low, second_low)
    high = jax.tree.map(np.maximum, first_high, second_high)
    if isinstance(first, Hybrid):
        return Hybrid(_build_choice_space(high[0]), Box(low[1], high[1], first.quantities.shape))
    return Box(low, high, first.shape) if isinstance(first, Box) else _build_choice_space(high)


def _build_choice_space(high: np.ndarray) -> Discrete | MultiDiscrete:
    return MultiDiscrete(tuple(high + 1)) if high.ndim else Discrete(int(high) + 1)
