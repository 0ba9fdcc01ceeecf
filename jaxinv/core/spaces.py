"""The sets that actions and observations lie in."""

from dataclasses import dataclass, field
from math import prod
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxinv.core.registry import serializable

_MAX_ENUMERATED_ACTIONS = 64
_RELATIVE_STEPS = 1 / 64, 1 / 16, 1 / 4  # of a box's range, to a neighbour


@serializable("space.discrete")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discrete:
    """The integers from 0 to n - 1."""

    n: int = field(metadata={"static": True})
    shape: ClassVar[tuple[int, ...]] = ()

    def sample(self, key: Array) -> Int[Array, ""]:
        """Return a uniformly random element."""
        return jax.random.randint(key, (), 0, self.n)

    def contains(self, value: Array) -> Bool[Array, ""]:
        """Return whether `value` is an element."""
        return jnp.asarray((value >= 0) & (value < self.n) & (value % 1 == 0))

    def list_neighbours(self, action: ArrayLike) -> Int[Array, " action"]:
        """Return `action`, and then all other elements or, in a large space, those at powers of two from it."""
        index = jnp.asarray(action).astype("int32")
        if self.n <= _MAX_ENUMERATED_ACTIONS:
            return (index + jnp.arange(self.n)) % self.n
        distances = 2 ** np.arange((self.n - 1).bit_length())
        return jnp.clip(index + np.concatenate([[0], distances, -distances]), 0, self.n - 1)


@serializable("space.multi_discrete")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultiDiscrete:
    """Integer vectors whose entry i is from 0 to nvec[i] - 1."""

    nvec: tuple[int, ...] = field(metadata={"static": True})

    def __post_init__(self) -> None:
        object.__setattr__(self, "nvec", tuple(map(int, self.nvec)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an element."""
        return (len(self.nvec),)

    def sample(self, key: Array) -> Int[Array, " entry"]:
        """Return a uniformly random element."""
        return jax.random.randint(key, self.shape, 0, np.array(self.nvec))

    def contains(self, value: Array) -> Bool[Array, ""]:
        """Return whether `value` is an element."""
        return jnp.all((value >= 0) & (value < np.array(self.nvec)) & (value % 1 == 0))

    def list_neighbours(self, action: ArrayLike) -> Int[Array, "action entry"]:
        """Return `action`, and then the elements that differ from it in one entry."""
        vector = jnp.asarray(action).astype("int32")
        blocks = [vector[None]]
        for index, count in enumerate(self.nvec):
            values = Discrete(count).list_neighbours(vector[index])[1:]
            blocks.append(jnp.tile(vector[None], (len(values), 1)).at[:, index].set(values))
        return jnp.concatenate(blocks)


@serializable("space.box")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Box:
    """Arrays of one shape, between two bounds that broadcast to it."""

    low: ArrayLike
    high: ArrayLike
    shape: tuple[int, ...] = field(default=(), metadata={"static": True})

    def sample(self, key: Array) -> Float[Array, "*shape"]:
        """Sample uniformly. An infinite `low` counts as min(high, 1) - 1, and `high` as low + 1."""
        low = jnp.where(jnp.isfinite(self.low), self.low, jnp.minimum(self.high, 1) - 1)
        high = jnp.where(jnp.isfinite(self.high), self.high, low + 1)
        return jax.random.uniform(key, self.shape, float, low, high)

    def contains(self, value: Array) -> Bool[Array, ""]:
        """Return whether `value` is an element."""
        return jnp.all((value >= self.low) & (value <= self.high))

    def list_neighbours(self, action: ArrayLike) -> Float[Array, " action *shape"]:
        """Return `action`, and then elements that differ from it in one entry, by a fraction of its range.

        An entry with an infinite range moves by a fraction of its own magnitude, or of 1 if that is larger.
        """
        point = jnp.asarray(action, float).reshape(1, *self.shape)
        low, high = (jnp.broadcast_to(bound, point.shape) for bound in (self.low, self.high))
        scale = jnp.where(jnp.isfinite(high - low), high - low, jnp.maximum(abs(point), 1))
        identity = np.eye(prod(self.shape))
        steps = np.concatenate([sign * step * identity for step in _RELATIVE_STEPS for sign in (-1, 1)])
        return jnp.concatenate([point, jnp.clip(point + scale * steps.reshape(-1, *self.shape), low, high)])


@serializable("space.hybrid")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hybrid:
    """Pairs `(choice, quantities)`: a discrete choice, such as a supplier, together with continuous quantities."""

    choice: Discrete | MultiDiscrete
    quantities: Box

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Return a uniformly random element."""
        choice_key, quantity_key = jax.random.split(key)
        return self.choice.sample(choice_key), self.quantities.sample(quantity_key)

    def contains(self, value: tuple[Array, Array]) -> Bool[Array, ""]:
        """Return whether `value` is an element."""
        return self.choice.contains(value[0]) & self.quantities.contains(value[1])

    def list_neighbours(self, action: tuple[ArrayLike, ArrayLike]) -> tuple[Array, Array]:
        """Return `action`, and then each neighbour of its choice with each neighbour of its quantities."""
        choices = self.choice.list_neighbours(action[0])
        quantities = self.quantities.list_neighbours(action[1])
        choice_indices, quantity_indices = np.indices((len(choices), len(quantities))).reshape(2, -1)
        return choices[choice_indices], quantities[quantity_indices]


Space = Discrete | MultiDiscrete | Box | Hybrid
