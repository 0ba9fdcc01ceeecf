"""Independent integer demand with a known probability mass function (PMF)."""

import operator
from abc import abstractmethod
from functools import lru_cache
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import derived, require, streams
from jaxinv.core.arrays import flatten_to_vector, is_traced, round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated, split_derived_fields
from jaxinv.core.gradients import forbid_gradient
from jaxinv.core.parameters import get_parameters
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.quantiles import Probability
from jaxinv.kernel.table_search import search_table

MAX_MEAN = 1e9
MAX_STD = 1e5  # it and the dispersion limit the size of the CDF table
_MAX_DISPERSION = 1e5
_BOUND_OPERATORS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_DISTRIBUTION_MEMBERS = {"masses", "compute_cdf", "compute_quantiles"}
_GRADIENT_MESSAGE = (
    "demand that is a count has no gradient in its parameters; differentiate only with respect to others"
)


@serializable("demand.discrete", reference_model="usual", min_demand="lowest")
class DiscreteDemand(Demand):
    """Independent demand with a known PMF, sampled by inverting a table of its CDF.

    The table is built in float64 and compared with 32 random bits, because a float32 CDF is inaccurate at large means.
    Traced parameters are known only at run time, so they have no table, and `compute_quantiles` inverts the CDF.
    """

    is_always_integer: ClassVar[bool] = True  # even if orders are continuous

    min_demand: float | None = derived()
    thresholds: Array | np.ndarray | None = derived()
    reference_model: "DiscreteDemand | None" = derived()  # a prepared model, whose table applies if parameters match

    @abstractmethod
    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation."""

    @abstractmethod
    def masses(self) -> tuple[int, np.ndarray]:
        """Return the smallest demand with non-negligible probability, and the probabilities from that demand up."""

    def compute_quantiles(self, probability: Probability) -> Array:
        """Return the smallest integer demands at which the CDF reaches `probability`, for valid traced parameters."""
        raise NotImplementedError

    def satisfies_constraints(self) -> ArrayLike:
        """Return whether `check` would accept the parameters, which may be traced."""
        return True

    def has_valid_parameters(self) -> Array:
        """Return whether the parameters, which may be traced, are within their bounds and satisfy the constraints."""
        is_valid = jnp.asarray(self.satisfies_constraints())
        for name, declaration in get_parameters(type(self)).items():
            if declaration.is_dynamic_scalar and getattr(self, name) is not None:
                for relation, bound in declaration.bounds.items():
                    is_valid &= _BOUND_OPERATORS[relation](getattr(self, name), bound)
        return is_valid

    def compute_pmf_on_grid(self, step: float) -> tuple[int, np.ndarray]:
        """Return `masses` for demand in multiples of `step`. For integer demand, 1 / `step` must be an integer."""
        min_demand, pmf = self.masses()
        steps_per_unit = round(1 / step)
        return min_demand * steps_per_unit, np.pad(pmf[:, None], ((0, 0), (0, steps_per_unit - 1))).ravel()

    @override
    def prepare(self) -> Self:
        if is_traced(self) or self.thresholds is not None:
            return self
        leaves, structure = jax.tree.flatten(self)
        min_demand, thresholds = _build_cdf_table(structure, tuple(np.asarray(leaf).item() for leaf in leaves))
        return replace_unvalidated(self, min_demand=min_demand, thresholds=thresholds)

    @override
    def add_parameter_hint(self, reference: Self) -> Self:
        if self.needs_table and not reference.needs_table:
            return replace_unvalidated(self, reference_model=reference)
        return self

    @property
    def needs_table(self) -> bool:
        """Whether demand is an integer, and its CDF table has not been built."""
        return self.thresholds is None

    @property
    def matches_reference(self) -> Array:
        """Whether the parameters equal those of `reference_model`."""
        assert self.reference_model is not None
        return (
            flatten_to_vector(split_derived_fields(self)[0])
            == flatten_to_vector(split_derived_fields(self.reference_model)[0])
        ).all()

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return self._invert_cdf(streams.sample_bits(key, (periods,)))

    @override
    def from_normals(self, normals: Array) -> Array:
        return self._invert_cdf(convert_normals_to_bits(forbid_gradient(normals, _GRADIENT_MESSAGE)))

    def _invert_cdf(self, bits: Array) -> Array:
        parameters = forbid_gradient(split_derived_fields(self)[0], _GRADIENT_MESSAGE)
        if self.reference_model is not None:
            fallback = replace_unvalidated(self, reference_model=None)
            return lax.cond(self.matches_reference, self.reference_model._invert_cdf, fallback._invert_cdf, bits)
        if self.thresholds is None and is_traced(self):
            return parameters._invert_cdf_without_table(bits)
        if self.thresholds is None:
            return self.prepare()._invert_cdf(bits)
        return jnp.asarray(self.min_demand, float) + search_table(jnp.asarray(self.thresholds), bits)

    def _invert_cdf_without_table(self, bits: Array) -> Array:
        """Invalid parameters give NaN, which fails the run."""
        owner = next(cls for cls in type(self).__mro__ if _DISTRIBUTION_MEMBERS & vars(cls).keys())
        require(
            "compute_quantiles" in vars(owner),
            type(self).__name__,
            f"its parameters are traced, but {owner.__name__} defines a distribution without `compute_quantiles`; "
            "define that method, or pass `jaxinv.core.prepared(problem)` into the JAX transformation",
        )
        model = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), self)
        return jnp.where(model.has_valid_parameters(), model.compute_quantiles(Probability.from_bits(bits)), jnp.nan)

    @override
    def compute_total_std(self, periods: int) -> float:
        return self.moments()[1] * periods**0.5


def convert_normals_to_bits(normals: Array) -> Array:
    """Return the random bits at the same quantiles. It uses the survival function, for precision in the upper tail."""
    return lax.optimization_barrier(~jnp.minimum(ndtr(-normals) * 2.0**32, 2.0**32 - 256).astype("uint32"))


def is_dispersion_allowed(mean: float, std: float) -> bool:
    """Return whether the variance-to-mean ratio is within its limit."""
    return std**2 <= _MAX_DISPERSION * mean


def validate_dispersion(mean: float, std: float) -> None:
    """Raise a `ParameterError` if the variance-to-mean ratio would make the CDF table too large."""
    require(
        is_dispersion_allowed(mean, std),
        "deviation",
        f"deviation^2 must be at most {_MAX_DISPERSION:,.0f} times mean; got deviation={std}, mean={mean}",
    )


@lru_cache(256)
def _build_cdf_table(structure: PyTreeDef, parameters: tuple[float, ...]) -> tuple[float, np.ndarray]:
    """Return the smallest demand, and for each larger demand the value that the random bits must exceed."""
    demand = replace_unvalidated(jax.tree.unflatten(structure, parameters), is_prepared=False)
    min_demand, pmf = demand.masses()
    cdf = np.minimum(np.round(np.cumsum(pmf) * 2.0**32), 2**32)
    start = np.count_nonzero(cdf == 0)
    stop = np.count_nonzero(cdf < 2**32)
    thresholds = np.full(round_up_to_power_of_two(max(int(stop - start) + 1, 32)), 2**32 - 1, np.uint32)
    thresholds[: stop - start] = cdf[start:stop] - 1
    return float(min_demand + start), thresholds
