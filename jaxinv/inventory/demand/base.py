"""The base class of demand models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

from jaxinv.core import derived, streams
from jaxinv.core.arrays import get_array_module, is_traced, round_up_to_power_of_two
from jaxinv.core.backends import map_runs
from jaxinv.core.component import Model
from jaxinv.core.conformance import sample_draws, validate_scalar
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.context import Context, DemandRecord

_SAMPLE_PATH_COUNT = 512
_SAMPLE_PERIODS = 128
_CANDIDATE_DRAW_COUNT = 256


@serializable("demand.base", is_integer="whole")
class Demand(Model, ABC):
    """A demand process, written for one run. Independent demand needs only `draw`."""

    is_integer: bool = derived(True, static=True, persistent=True)  # whether the problem's orders are integers

    @property
    def supports_normals(self) -> bool:
        """Whether `from_normals` is implemented. An inherited implementation does not describe an overridden `draw`."""
        owner = next(cls for cls in type(self).__mro__ if {"draw", "from_normals"} & vars(cls).keys())
        return owner is not Demand and "from_normals" in vars(owner)

    @property
    def has_returns(self) -> bool:
        """Whether demand can be negative."""
        return False

    @property
    def max_periods(self) -> int | None:
        """The number of periods after which the process ends, or None if it is infinite."""
        return None

    @property
    def season_length(self) -> int:
        """The number of periods in a season."""
        return 1

    @property
    def phase_count(self) -> int:
        """The number of distributions that demand cycles through. Policies observe the phase if there are several."""
        return 1

    def list_phases(self) -> list["Demand"]:
        """Return the model of each phase."""
        return [self]

    @property
    def signal_count(self) -> int:
        """The number of signals in the `context`."""
        return 0

    def context(self, latent: PyTree, periods: int) -> Context | None:
        """Return what is known in advance about the next `periods` periods, or None if nothing is."""
        return None

    def is_known(self, latent: PyTree) -> Array | None:
        """Return whether the next demand is uncensored, or None if it always is. Censored demand is not scored."""
        return None

    def get_past_record(self) -> DemandRecord | None:
        """Return the history before the run, if policies may learn from it."""
        return None

    def get_surrogate_model(self) -> "Demand":
        """Return the model that policies receive: this one, unless it would leak future demand."""
        return self

    def get_full_state(self, latent: PyTree) -> PyTree:
        """Convert `latent` to the latent state of the surrogate model."""
        return latent

    def start(self) -> PyTree:
        """Return the latent state before the first period."""
        return ()

    def get_initial_demand(self) -> Array:
        """Return the `previous_demand` that a policy observes in the first period."""
        return jnp.zeros(())

    @abstractmethod
    def draw(self, key: Array, periods: int) -> PyTree:
        """Return the random draws of `periods` periods, along the first axis."""

    def step(self, latent: PyTree, previous: Array, draw: PyTree) -> tuple[PyTree, Array]:
        """Return the next latent state and this period's demand, given the `previous` demand and one `draw`."""
        return latent, draw

    def from_normals(self, normals: Array) -> PyTree:
        """Map standard `normals` to draws with the distribution of `draw`. The map must be increasing."""
        raise NotImplementedError

    @property
    def store_correlation(self) -> float:
        """The correlation between any two rows of `draw_normals`."""
        return 0.0

    def draw_normals(self, key: Array, periods: int, part: int) -> Float[Array, "store period"]:
        """Return standard normals from one `part` of the key's bits."""
        return streams.sample_normal(key, (1, periods), part)

    def replace_draw(self, draw: PyTree, normals: Float[Array, " store"]) -> PyTree:
        """Return one period's draw, computed from `normals`. A model without `from_normals` returns `draw`."""
        return jax.tree.map(lambda leaf: leaf[0], self.from_normals(normals)) if self.supports_normals else draw

    def follow(self, latent: PyTree, previous: Array, demand: Array) -> PyTree:
        """Return the next latent state, given this period's `demand` instead of its draw.

        The default takes the closest match to `demand` among a fixed set of draws.
        """
        draws = self.draw(streams.key_for(streams.MODEL_STREAM, 0, 2), _CANDIDATE_DRAW_COUNT)
        latents, demands = jax.vmap(partial(self.step, latent, previous), axis_size=_CANDIDATE_DRAW_COUNT)(draws)
        return jax.tree.map(lambda leaf: leaf[abs(demands - demand).argmin()], latents)

    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of a period's demand, by default from a fixed sample."""
        demands = self._sample_paths(_SAMPLE_PERIODS)
        return demands.mean(), demands.std()

    def compute_phase_moments(self) -> tuple[Float[np.ndarray, " phase"], Float[np.ndarray, " phase"]]:
        """Return the mean and the standard deviation of a period's demand in each phase."""
        means, stds = get_array_module(self).array(self.moments(), float)[:, None]
        return means, stds

    def compute_total_std(self, periods: int) -> float:
        """Return the standard deviation of the total of `periods` consecutive periods, by default from a sample."""
        cumulative = self._sample_paths(max(_SAMPLE_PERIODS, round_up_to_power_of_two(2 * periods))).cumsum(0)
        return (cumulative[periods:] - cumulative[:-periods]).std()

    def _sample_paths(self, periods: int) -> Float[np.ndarray, "period path"]:
        demands = sample_demand_paths(self, _SAMPLE_PATH_COUNT, periods)
        return get_array_module(demands).asarray(demands, float)

    def forecast(self, previous: Float[np.ndarray, " row"], periods: int) -> Float[np.ndarray, "row period"]:
        """Return the expected demand of the next `periods` periods, for each `previous` demand."""
        return np.full((len(previous), periods), self.moments()[0])

    def get_latent_features(self, latent: PyTree) -> list[Array]:
        """Return the scalars of `latent` that predict future demand."""
        return [jnp.asarray(value, float) for leaf in jax.tree.leaves(latent) for value in jnp.ravel(leaf)]

    def simulate_demands(self, latent: PyTree, previous: Array, draws: PyTree, periods: int) -> Float[Array, " period"]:
        """Return the demands that `draws` produce, starting from `latent` and the `previous` demand."""
        if type(self).step is Demand.step and jnp.shape(draws) == (periods,):  # independent, so no loop is needed
            return jnp.asarray(draws, float)
        return self.simulate_trajectory(latent, previous, draws, periods)[1]

    def simulate_trajectory(
        self, latent: PyTree, previous: Array, draws: PyTree, periods: int
    ) -> tuple[PyTree, Float[Array, " period"]]:
        """Return the latent state before each period, and each period's demand."""

        def simulate_period(
            carry: tuple[PyTree, Array], draw: PyTree
        ) -> tuple[tuple[PyTree, Array], tuple[PyTree, Array]]:
            latent, previous = carry
            next_latent, demand = self.step(latent, previous, draw)
            demand = validate_scalar(demand, "demand")
            return (next_latent, demand), (latent, demand)

        return lax.scan(simulate_period, (latent, previous), draws, periods, unroll=min(periods, 2))[1]


def compute_window_sums(values: Float[np.ndarray, " phase"], periods: int) -> Float[np.ndarray, " phase"]:
    """Return the sum of `periods` consecutive `values` from each phase on, wrapping around.

    >>> compute_window_sums(np.array([1, 2, 4]), 2).tolist()
    [3, 6, 5]
    """
    cycle_count, remainder = divmod(periods, len(values))
    indices = np.add.outer(np.arange(len(values)), np.arange(remainder)) % len(values)
    return cycle_count * values.sum() + values[indices].sum(1)


def sample_demand_paths(demand: Demand, path_count: int, periods: int) -> Float[Array | np.ndarray, "period path"]:
    """Return fixed sample paths from a random stream that no run uses. They are concrete unless `demand` is traced."""
    simulate_path = _create_path_simulator(periods)
    indices = np.arange(path_count, dtype=np.uint32)
    if is_traced(demand):
        return jax.vmap(simulate_path, (None, 0), 1)(demand, jnp.asarray(indices))
    with jax.core.eval_context():  # also inside `jit`
        return map_runs(simulate_path, demand, indices).T


@cache
def _create_path_simulator(periods: int) -> Callable[[Demand, Array], Array]:
    def simulate_path(demand: Demand, index: Array) -> Array:
        draws = sample_draws(demand, streams.key_for(streams.MODEL_STREAM, index, 0), periods)
        return demand.simulate_demands(demand.start(), demand.get_initial_demand(), draws, periods)

    return simulate_path
