"""Random lead times.

Open orders arrive at two points of a period: by `opening_hazards` before the observation, and by the probability of a
lead time of 0 after the order. A pipeline holds the quantity that is known to arrive in this period, and then the open
orders by descending age.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinv.inventory.thinning import thin_quantity


class LeadTimes(NamedTuple):
    """A distribution of lead times.

    Attributes:
        pmf: The probabilities of 0, 1, ... periods. The last is positive.
        has_crossing: If true, each unit draws its own lead time. If false, each period draws one value, and every
            open order of that age or more arrives.
    """

    pmf: np.ndarray
    has_crossing: bool

    @classmethod
    def from_pmf(cls, pmf: tuple[float, ...], has_crossing: bool) -> Self:
        """Return the distribution of `pmf`, normalized and without its trailing zeros."""
        return cls(np.trim_zeros(np.array(pmf), "b") / sum(pmf), has_crossing)

    @property
    def longest(self) -> int:
        """The longest possible lead time."""
        return len(self.pmf) - 1

    @property
    def is_random(self) -> bool:
        """Whether more than one lead time is possible."""
        return bool(np.count_nonzero(self.pmf) > 1)

    @property
    def hazards(self) -> np.ndarray:
        """By age from 0, the probability that an open unit arrives in this period."""
        if self.has_crossing:
            return self.pmf / self.pmf[::-1].cumsum()[::-1]
        cdf = self.pmf.cumsum()
        return cdf / cdf[-1]

    @property
    def opening_hazards(self) -> np.ndarray:
        """By age from 1, the probability that an open unit arrives before this period's order is placed.

        After the order, a lead time of 0 delivers: with crossing some of its units, and without it every open order.
        """
        if self.has_crossing:
            return self.hazards[1:]
        return self.pmf[1:].cumsum() / self.pmf[1:].sum()

    @property
    def survival(self) -> np.ndarray:
        """By age from 0, the probability that a unit is still open after this period."""
        return np.cumprod(1 - self.hazards)

    @property
    def delay_pmf(self) -> np.ndarray:
        """By age from 0, the probability that a unit arrives at that age. Without crossing it differs from `pmf`."""
        return -np.diff(self.survival, prepend=1)

    def compute_open_variance(self, order_mean: float) -> float:
        """Return the variance that lead times add to the open units, if each period orders `order_mean` units."""
        survival = self.survival
        if self.has_crossing:
            return order_mean * (survival @ (1 - survival))
        return order_mean**2 * (survival @ (2 * np.arange(len(survival)) + 1) - survival.sum() ** 2)

    @property
    def max_delivery_count(self) -> int:
        """The largest number of orders that can arrive together before an observation, and at least 1."""
        return max(1, int(np.count_nonzero(self.opening_hazards)))

    @property
    def variate_count(self) -> int:
        """The number of rows of uniform variates that `sample_transition` needs."""
        random_age_count = self.max_delivery_count - 1  # the oldest order always arrives
        return self._has_immediate_draw + (random_age_count if self.has_crossing else min(random_age_count, 1))

    def sample_transition(
        self, pipeline: Sequence[Array], order: Array, uniforms: Float[Array, "row variate"]
    ) -> tuple[Array, list[Array]]:
        """Return the quantity that arrives in this period, and the pipeline of the next period's observation."""
        delivery, *open_orders = *pipeline, order
        if self._has_immediate_draw:
            delivery, open_orders = self._sample_immediate_arrivals(delivery, open_orders, uniforms[0])
            uniforms = uniforms[1:]
        if self.max_delivery_count == 1:
            return delivery, open_orders
        return delivery, self._sample_opening_arrivals(open_orders, uniforms)

    @property
    def _has_immediate_draw(self) -> bool:
        return bool(self.is_random and self.pmf[0] > 0)

    def _sample_immediate_arrivals(
        self, delivery: Array, open_orders: list[Array], uniforms: Float[Array, " variate"]
    ) -> tuple[Array, list[Array]]:
        """Return `delivery` and `open_orders` after the arrivals that a lead time of 0 causes."""
        if self.has_crossing:
            arrival = thin_quantity(open_orders[-1], self.pmf[0], uniforms)
            return delivery + arrival, [*open_orders[:-1], open_orders[-1] - arrival]
        is_immediate = uniforms[0] < self.pmf[0]
        remainders = [jnp.where(is_immediate, 0, quantity) for quantity in open_orders]
        return jnp.where(is_immediate, sum(open_orders, delivery), delivery), remainders

    def _sample_opening_arrivals(self, open_orders: list[Array], uniforms: Float[Array, "row variate"]) -> list[Array]:
        """Return the pipeline: `open_orders`, with the arrivals added to the oldest one."""
        hazards = self.opening_hazards[::-1]
        indices = np.flatnonzero(hazards)[1:]
        quantities = jnp.stack([open_orders[index] for index in indices])
        if self.has_crossing:
            arrivals = jax.vmap(thin_quantity)(quantities, jnp.asarray(hazards[indices]), uniforms)
        else:
            arrivals = jnp.where(uniforms[0, 0] < hazards[indices], quantities, 0)
        pipeline = list(open_orders)
        for index, arrival in zip(indices, arrivals, strict=True):
            pipeline[0] = pipeline[0] + arrival
            pipeline[index] = pipeline[index] - arrival
        return pipeline
