"""Give each adaptive search of a sweep the samples of its next generation.

Proposals are stored before they run. Linear algebra rounds differently on each processor, so every shard, resumption
and later reader must use the stored ones.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxinv.engine.cma_search import CmaSearch, Generation
from jaxinv.errors import InputError
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.sampling import SampledAxis
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.spec import Spec
from jaxinv.store.migrations import JsonObject
from jaxinv.store.phases import Phase
from jaxinv.store.search_state import SearchState, list_tune_phases
from jaxinv.store.selection import KEY_COLUMNS, SelectionKey
from jaxinv.store.store import Store


class _Search(NamedTuple):
    policy_grid: PolicyGrid
    scenario: Scenario
    tuning: int

    @property
    def key(self) -> SelectionKey:
        return self.scenario.name, self.policy_grid.name, self.tuning

    @property
    def axis(self) -> SampledAxis:
        """The tuning's space-filling samples, which start with the first generation."""
        axis = self.policy_grid.grid.resample_for_tuning(self.tuning).sampled_axis
        assert axis is not None
        return axis


class AdaptiveSampler:
    """Sets the `proposals` of the policy grids of `spec`, one generation at a time."""

    def __init__(self, spec: Spec, store: Store) -> None:
        self._spec = spec
        self._store = store
        self._distributions: dict[SelectionKey, CmaSearch] = {}
        self._coordinates: dict[SelectionKey, np.ndarray] = {}  # of the latest generation

    def start_generation(self, phase: Phase, state: SearchState) -> None:
        """Set the samples of `phase`, and store them if they are new. `state` must include all earlier phases."""
        searches = list(_iterate_searches(self._spec, phase))
        for search in searches:
            self._update_distribution(search, phase, state)
        if self._store.read_proposals(phase.name) is None:
            inherited = {_get_key(row): row for row in self._store.read_inherited_proposals(phase.name)}
            rows = [inherited.get(search.key) or self._propose_row(search, phase) for search in searches]
            self._store.write_proposals(phase.name, pa.Table.from_pylist(rows))
        self._coordinates = _load_generation(self._spec, self._store, phase)

    def _update_distribution(self, search: _Search, phase: Phase, state: SearchState) -> None:
        population = search.policy_grid.population
        assert population is not None
        samples = (phase.generation - 1) * population + np.arange(population)
        if phase.generation == 1:
            self._distributions[search.key] = CmaSearch(search.axis.lattices, population)
            self._coordinates[search.key] = search.axis.get_fractions(samples)
        scores = state.survivors[search.key]
        scores = scores.take(scores.points % search.axis.size >= samples[0])
        order = scores.rank_points(state.objective)
        ranks = np.full(population, population - 1)  # a point with a failed run ranks last
        ranks[scores.points[order] % search.axis.size - samples[0]] = np.arange(len(order))
        self._distributions[search.key].update_distribution(self._coordinates[search.key], ranks)

    def _propose_row(self, search: _Search, phase: Phase) -> JsonObject:
        samples = phase.get_generation(search.policy_grid.search)
        seed = int(np.random.SeedSequence([search.axis.seed, phase.generation]).generate_state(1)[0])
        generation = self._distributions[search.key].propose_generation(
            len(samples), seed, samples.stop == search.axis.size
        )
        arrays = {name: values.ravel().tolist() for name, values in generation._asdict().items()}
        return dict(zip(KEY_COLUMNS, search.key, strict=True)) | arrays


def load_proposals(spec: Spec, store: Store) -> None:
    """Set the samples of every generation that has runs in `store`.

    Raises:
        InputError: If the proposals of such a generation are missing.
    """
    for phase in list_tune_phases(store):
        if phase.generation and (store.count_stored_runs(phase.name) or store.read_proposals(phase.name)):
            _load_generation(spec, store, phase)


def _load_generation(spec: Spec, store: Store, phase: Phase) -> dict[SelectionKey, np.ndarray]:
    """Set the stored samples of `phase`, and return their coordinates."""
    table = store.read_proposals(phase.name)
    stored_rows = store.read_inherited_proposals(phase.name) if table is None else table.to_pylist()
    rows = {_get_key(row): row for row in stored_rows}
    coordinates = {}
    for search in _iterate_searches(spec, phase):
        if search.key not in rows:
            raise InputError(f"the proposals of the phase {phase.name} are missing or corrupt; run the same spec again")
        samples = phase.get_generation(search.policy_grid.search)
        generation = Generation(
            *(np.reshape(rows[search.key][name], (len(samples), -1)) for name in Generation._fields)
        )
        search.policy_grid.set_proposals(search.scenario, search.tuning, samples, generation.fractions)
        coordinates[search.key] = generation.coordinates
    return coordinates


def _iterate_searches(spec: Spec, phase: Phase) -> Iterator[_Search]:
    for policy_grid in spec.policy_grids:
        if phase.count_candidates(policy_grid.search):
            for scenario, tuning in product(policy_grid.searched_scenarios, range(spec.settings.tunings)):
                yield _Search(policy_grid, scenario, tuning)


def _get_key(row: JsonObject) -> SelectionKey:
    return row["problem"], row["policy"], row["tuning"]
