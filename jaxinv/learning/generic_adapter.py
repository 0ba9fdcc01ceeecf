"""The policy adapter of any problem that has `features` and an `action_space`."""

from math import prod
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Box, Discrete, Hybrid, MultiDiscrete, Problem, derived, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import Action, Observation
from jaxinv.core.registry import serializable
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.agent import get_exploration_space
from jaxinv.learning.box_bounds import build_masks, probe_bounds

_END_DECAY_PERIODS = 8  # in periods, of the feature that signals the end of the run
_OVERSHOOT = 0.02  # by what share of a box's range the sigmoid extends beyond a bound, where it is clipped
_MASKED_LOGIT = -1e9  # finite, so that its term of the entropy is 0


@serializable("generic_adapter.gate")
class Gate(NamedTuple):
    """A binary choice that puts some components of a box's action at a bound."""

    side: int  # 0 for `low`, and 1 for `high`
    components: tuple[int, ...]  # indices into the flattened action


@serializable("generic_adapter")
class GenericAdapter(PolicyAdapter):
    """For any problem with `features` and an `action_space`.

    A box's continuous outputs pass through a sigmoid that overshoots the bounds and is clipped to them. A gradient
    does not reflect a jump of the cost at a bound, so such a bound is reached through a `Gate` instead.
    """

    problem: Problem = derived()
    low: np.ndarray = derived()
    high: np.ndarray = derived()
    overshoots: np.ndarray | None = derived()  # beyond `low` and beyond `high`, along the first axis
    gates: tuple[Gate, ...] = derived((), static=True)
    choice_space: Discrete | MultiDiscrete | None = derived(static=True)  # unless the action is one `Discrete` alone

    @classmethod
    @override
    def build(cls, problem: Problem, uses_gradients: bool) -> Self:
        space = get_exploration_space(problem)
        adapter = cls(problem=problem, uses_gradients=uses_gradients)
        match space:
            case Discrete():
                return replace_unvalidated(adapter, discrete_action_count=space.n)
            case MultiDiscrete():
                return replace_unvalidated(adapter, discrete_action_count=max(space.nvec), choice_space=space)
            case Hybrid():
                return replace_unvalidated(adapter, choice_space=space.choice)._add_box(space.quantities)
            case Box():
                return adapter._add_box(space)

    def _add_box(self, box: Box) -> Self:
        low, high = (np.broadcast_to(bound, box.shape).astype(float) for bound in (box.low, box.high))
        message = f"a network needs finite bounds on the action; got low={box.low}, high={box.high}"
        require(np.isfinite([low, high]), "action_space", message)
        size = prod(box.shape)
        is_finite, has_jump = probe_bounds(self.problem, low, high, self.choice_space)
        overshoots = _OVERSHOOT * (is_finite & ~has_jump)[:, :size].reshape(2, *box.shape)
        masks = build_masks(size)
        gates = tuple(
            Gate(side, tuple(np.flatnonzero(mask).tolist())) for side in (0, 1) for mask in masks[has_jump[side]]
        )
        value_count = max([2 if gates else 0, *self._choice_sizes])
        return replace_unvalidated(
            self,
            continuous_dim=size,
            discrete_action_count=value_count,
            low=low,
            high=high,
            overshoots=overshoots,
            gates=gates,
        )

    def with_open_bounds(self) -> Self:
        """Return the adapter whose action is a plain sigmoid, strictly within a box's bounds."""
        return (
            replace_unvalidated(self, discrete_action_count=0, overshoots=None, gates=())
            if self.continuous_dim
            else self
        )

    @property
    def _choice_sizes(self) -> tuple[int, ...]:
        """The number of values of each entry of `choice_space`."""
        if self.choice_space is None:
            return ()
        return (self.choice_space.n,) if isinstance(self.choice_space, Discrete) else self.choice_space.nvec

    @property
    @override
    def choice_shape(self) -> tuple[int, ...]:
        """The entries of `choice_space` come first, and then the gates."""
        count = len(self._choice_sizes) + len(self.gates)
        return (count,) if count else ()

    @property
    @override
    def output_count(self) -> int:
        if not self.choice_shape:
            return super().output_count
        return self.continuous_dim + sum(self._choice_sizes) + len(self.gates)

    @override
    def compute_logits(self, outputs: Array, features: Array) -> Array:
        if not self.choice_shape:
            return outputs
        *choice_outputs, gate_outputs = jnp.split(outputs, np.cumsum(self._choice_sizes, dtype=int))
        blocks = [logits[:, None] for logits in choice_outputs]
        if self.gates:
            blocks.append(jnp.stack([jnp.zeros_like(gate_outputs), gate_outputs]))
        return jnp.concatenate([_pad_logits(block, self.discrete_action_count) for block in blocks], 1)

    @override
    def compute_features(self, observation: Observation, remaining_periods: Array) -> Array:
        return jnp.append(self.problem.features(observation), jnp.exp(-remaining_periods / _END_DECAY_PERIODS))

    @override
    def compute_action(
        self, continuous_outputs: Array, choice: Array, observation: Observation, remaining_periods: Array
    ) -> Action:
        if self.choice_space is None:
            return self._compute_quantities(continuous_outputs, choice) if self.continuous_dim else choice
        entry_count = len(self._choice_sizes)
        # Rounding in a cumulative probability can select a masked value.
        selected = jnp.minimum(choice[:entry_count], np.array(self._choice_sizes, np.int32) - 1)
        selected = selected.reshape(self.choice_space.shape)
        if not self.continuous_dim:
            return selected
        return selected, self._compute_quantities(continuous_outputs, choice[entry_count:])

    def _compute_quantities(self, continuous_outputs: Array, choice: Array) -> Array:
        """Return the point in the box, given the `choice` of each gate."""
        share = jax.nn.sigmoid(continuous_outputs.reshape(self.low.shape))
        if self.overshoots is None:
            return self.low + (self.high - self.low) * share
        low_overshoot, high_overshoot = self.overshoots
        share = share * (1 + low_overshoot + high_overshoot) - low_overshoot
        unclipped = self.low + (self.high - self.low) * share
        action = _clip_straight_through(unclipped, self.low, self.high)
        if not self.gates:
            return action
        is_controlled = np.zeros((len(self.gates), 2, self.continuous_dim), bool)
        for index, gate in enumerate(self.gates):
            is_controlled[index, gate.side, gate.components] = True
        at_low, at_high = (is_controlled & (choice == 1)[:, None, None]).any(0).reshape(2, *self.low.shape)
        return jnp.where(at_low, self.low, jnp.where(at_high, self.high, action))


def _pad_logits(logits: Array, length: int) -> Array:
    padding = [(0, length - len(logits))] + [(0, 0)] * (logits.ndim - 1)
    return jnp.pad(logits, padding, constant_values=_MASKED_LOGIT) if length > len(logits) else logits


@jax.custom_jvp
def _clip_straight_through(value: Array, low: Array, high: Array) -> Array:
    """Clip, with the derivative of the identity, so that training can bring a clipped action back."""
    return jnp.clip(value, low, high)


@_clip_straight_through.defjvp
def _pass_tangent(primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    return _clip_straight_through(*primals), tangents[0]
