"""Independent demand whose distribution cycles through a list of phases: a season, or a forecast."""

from collections import defaultdict
from functools import reduce
from operator import itemgetter
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree
from typing_extensions import override

from jaxinv.core import derived, parameter, prepared, require, streams
from jaxinv.core.arrays import flatten_to_vector, get_array_module, is_traced
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.demand.base import Demand, compute_window_sums
from jaxinv.inventory.demand.context import Context
from jaxinv.inventory.demand.discrete import DiscreteDemand, convert_normals_to_bits
from jaxinv.kernel.table_search import search_by_bisection

MAX_PHASE_COUNT = 1000
_MAX_TABLE_SIZE = 2**24


@serializable("periodic.state")
class PeriodicState(NamedTuple):
    """The latent state of periodic demand."""

    phase: Array  # the index of this period's distribution


class _PeriodicDraw(NamedTuple):
    """One uniform variate in two forms, since a draw cannot depend on the phase that will use it."""

    bits: Array
    normal: Array


@serializable("periodic.tables")
class _CdfTables(NamedTuple):
    """The CDF tables of all phases, padded to one length. The row of a phase that needs no table is unused."""

    min_demands: Array | np.ndarray
    thresholds: Array | np.ndarray  # [phase, entry], flattened

    @classmethod
    def from_phases(cls, phases: list[DiscreteDemand]) -> Self:
        rows = [np.zeros(1, np.uint32) if phase.thresholds is None else phase.thresholds for phase in phases]
        row_length = max(map(len, rows))
        size = row_length * len(rows)
        message = f"their CDF tables need {size:,} entries, and the limit is {_MAX_TABLE_SIZE:,}; use larger units"
        require(size <= _MAX_TABLE_SIZE, "phases", message)
        thresholds = np.concatenate([np.pad(row, (0, row_length - len(row)), "edge") for row in rows])
        return cls(np.array([phase.min_demand or 0.0 for phase in phases]), thresholds)

    def invert_cdf(self, phase: Array, bits: Array) -> Array:
        row_length = len(self.thresholds) // len(self.min_demands)
        row_start = phase * row_length
        index = search_by_bisection(jnp.asarray(self.thresholds), bits, row_start, row_length)
        return jnp.asarray(self.min_demands, float)[phase] + (index - row_start)


@serializable("periodic")
class Periodic(Demand):
    """Independent demand whose distribution cycles through `phases`, from the first. Policies observe the phase."""

    phases: tuple[Demand, ...] = parameter((), "Required: a table of independent demand for each period of the cycle.")

    tables: _CdfTables | None = derived()  # None if no phase is a count, or the parameters are traced
    groups: tuple[DiscreteDemand, ...] = derived(())  # the phases without a table, stacked by pytree structure
    group_phases: tuple[tuple[int, ...], ...] = derived((), static=True)
    reference_model: "Periodic | None" = derived()  # a prepared model, whose tables apply if its parameters match

    @override
    def check(self) -> None:
        message = f"must list from 1 to {MAX_PHASE_COUNT:,} demand tables; got {len(self.phases):,}"
        require(1 <= len(self.phases) <= MAX_PHASE_COUNT, "phases", message)
        for index, phase in enumerate(self.phases):
            is_independent = type(phase).step is Demand.step and phase.supports_normals
            message = f"must be independent demand with a known distribution; got {type(phase).__name__}"
            require(isinstance(phase, DiscreteDemand) and is_independent, f"phases.{index}", message)

    @override
    def list_phases(self) -> list[DiscreteDemand]:  # type: ignore[override]
        phases = [phase for phase in self.phases if isinstance(phase, DiscreteDemand)]
        return [replace_unvalidated(phase, is_integer=self.is_integer) for phase in phases]

    @override
    def prepare(self) -> Self:
        phases = self.list_phases()
        if not is_traced(self):
            phases = list(map(prepared, phases))
        indices_by_structure = defaultdict(list)
        for index, phase in enumerate(phases):
            if phase.thresholds is None:
                indices_by_structure[jax.tree.structure(phase)].append(index)
        group_phases = tuple(map(tuple, indices_by_structure.values()))
        groups = tuple(
            jax.tree.map(lambda *leaves: get_array_module(leaves).array(leaves), *(phases[index] for index in indices))
            for indices in group_phases
        )
        has_tables = any(phase.thresholds is not None for phase in phases)
        tables = _CdfTables.from_phases(phases) if has_tables else None
        return replace_unvalidated(self, tables=tables, groups=groups, group_phases=group_phases)

    @override
    def add_parameter_hint(self, reference: Self) -> Self:
        has_same_structure = len({jax.tree.structure(model.phases) for model in (self, reference)}) == 1
        if self.tables is None and reference.tables is not None and has_same_structure:
            return replace_unvalidated(self, reference_model=reference)
        return self

    @property
    @override
    def phase_count(self) -> int:
        return len(self.phases)

    @property
    @override
    def season_length(self) -> int:
        return self.phase_count

    @property
    @override
    def has_returns(self) -> bool:
        return any(phase.has_returns for phase in self.phases)

    @override
    def context(self, latent: PeriodicState, periods: int) -> Context:
        return Context.create_default(periods, phase=latent.phase)

    @override
    def start(self) -> PeriodicState:
        return PeriodicState(jnp.int32(0))

    @override
    def draw(self, key: Array, periods: int) -> _PeriodicDraw:
        return _PeriodicDraw(streams.sample_bits(key, (periods,)), streams.sample_normal(key, (periods,)))

    @override
    def from_normals(self, normals: Array) -> _PeriodicDraw:
        return _PeriodicDraw(convert_normals_to_bits(normals), normals)

    @override
    def step(self, latent: PeriodicState, previous: Array, draw: _PeriodicDraw) -> tuple[PeriodicState, Array]:
        model = prepared(self)
        if (reference := self.reference_model) is None:
            demand = model._sample_phase(latent.phase, draw)
        else:
            is_match = (flatten_to_vector(self.phases) == flatten_to_vector(reference.phases)).all()
            demand = lax.cond(is_match, reference._sample_phase, model._sample_phase, latent.phase, draw)
        return self.follow(latent, previous, demand), demand

    @override
    def follow(self, latent: PeriodicState, previous: Array, demand: Array) -> PeriodicState:
        return PeriodicState(jnp.where(latent.phase + 1 < self.phase_count, latent.phase + 1, 0))

    @override
    def compute_phase_moments(self) -> tuple[Float[np.ndarray, " phase"], Float[np.ndarray, " phase"]]:
        means, stds = get_array_module(self).array([phase.moments() for phase in self.list_phases()], float).T
        return means, stds

    @override
    def moments(self) -> tuple[float, float]:
        """Return those of a period with a uniformly random phase."""
        return self.compute_phase_moments()[0].mean(), self.compute_total_std(1)

    @override
    def compute_total_std(self, periods: int) -> float:
        """Include the variation between phases, so that a range that is based on it covers every phase."""
        means, stds = self.compute_phase_moments()
        return (periods * (stds**2).mean() + compute_window_sums(means, periods).var()) ** 0.5

    def _sample_phase(self, phase: Array, draw: _PeriodicDraw) -> Array:
        demand = jnp.zeros(()) if self.tables is None else self.tables.invert_cdf(phase, draw.bits)
        for indices, group in zip(self.group_phases, self.groups, strict=True):
            row_by_phase = np.full(self.phase_count, -1, np.int32)
            row_by_phase[list(indices)] = range(len(indices))
            row = jnp.asarray(row_by_phase)[phase]
            model = jax.tree.map(itemgetter(jnp.maximum(row, 0)), jax.tree.map(jnp.asarray, group))
            is_count = model.is_integer or model.is_always_integer
            sample = model._invert_cdf(draw.bits) if is_count else model.from_normals(draw.normal)
            demand = jnp.where(row >= 0, sample, demand)
        return demand


def get_phase(latent: PyTree) -> Array:
    """Return the phase in the latent state of one or several demand models. A model with one phase stays at 0."""
    states = filter(_is_periodic_state, jax.tree.leaves(latent, is_leaf=_is_periodic_state))
    return reduce(jnp.maximum, (jnp.ravel(state.phase)[0] for state in states))


def replace_phase(latent: PyTree, phase: Array) -> PyTree:
    """Return the latent state of one or several demand models, with each periodic one in `phase`."""

    def replace_node(node: PyTree) -> PyTree:
        return PeriodicState(jnp.full_like(node.phase, phase)) if _is_periodic_state(node) else node

    return jax.tree.map(replace_node, latent, is_leaf=_is_periodic_state)


def _is_periodic_state(node: PyTree) -> bool:
    return isinstance(node, PeriodicState)
