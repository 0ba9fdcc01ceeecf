"""The phases of a sweep: the rounds of the tune stage, then the confirm stage."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

from jaxinv.store.migrations import JsonObject

STAGES = ("tune", "confirm")
HALVING_RATE = 4  # a power of two, so that floating-point division by its powers is exact
MIN_RACING_RUNS = 8  # of a point, below which a race tests nothing
_MIN_DEFAULT_POPULATION = 8


class SearchMethod(NamedTuple):
    """How the phases of the tune stage treat one policy's grid.

    Attributes:
        point_count: The number of grid points.
        population: The number of points in a generation, or None if they all run in the first phase.
        halves_training: Whether each round trains only the surviving points, and only for its share of the steps.
        races: Whether a point survives a round unless it is significantly worse, and not by its rank.
    """

    point_count: int
    population: int | None = None
    halves_training: bool = False
    races: bool = False


@dataclass(frozen=True)
class Phase:
    """A set of runs that can all be planned once the preceding phases have finished.

    Attributes:
        name: "tune", "tune-gen2", ... for the generations of the first round; "tune2", ...; or "confirm".
        stage: One of `STAGES`.
        replications: The phase's replication indices within one tuning.
        replications_per_tuning: The number of replications of the whole stage in one tuning.
        reduction_factor: The ratio of grid points to candidates, or None if only the best point runs.
        rounds_left: The number of halving rounds after this one.
        generation: The index among the phases of the first round.
    """

    name: str
    stage: str
    replications: range
    replications_per_tuning: int
    reduction_factor: int | None
    rounds_left: int = 0
    generation: int = 0

    @property
    def round_name(self) -> str:
        """The name of the first phase of its round."""
        return self.stage if self.generation else self.name

    @property
    def is_first_round(self) -> bool:
        """Whether the phase runs points that no earlier phase has run."""
        return self.reduction_factor == 1

    def adapt_to_policy(self, search: SearchMethod) -> Self:
        """Return the phase as one policy runs it.

        A policy whose training is halved changes between rounds, so each round repeats the earlier replications.
        Any other policy is fully trained before the first round.
        """
        if search.halves_training:
            return replace(self, replications=range(self.replications.stop))
        return replace(self, rounds_left=0) if self.rounds_left else self

    def get_generation(self, search: SearchMethod) -> range:
        """Return the positions, in the order of sampling, of the points that this phase of the first round runs."""
        population = search.population or search.point_count
        return range(search.point_count)[self.generation * population : (self.generation + 1) * population]

    def count_candidates(self, search: SearchMethod) -> int:
        """Return the maximum number of a policy's points that run in this phase."""
        if self.reduction_factor is None:
            return 1
        if self.is_first_round:
            return len(self.get_generation(search))
        return search.point_count if search.races else math.ceil(search.point_count / self.reduction_factor)

    def count_survivors(self, search: SearchMethod) -> int:
        """Return the number of points that halving keeps after this round."""
        if not (self.reduction_factor and self.rounds_left):
            return 1
        return math.ceil(search.point_count / (self.reduction_factor * HALVING_RATE))

    def count_runs(self, search: SearchMethod) -> int:
        """Return the maximum number of a policy's runs in this phase, on one problem and in one tuning."""
        return self.count_candidates(search) * len(self.adapt_to_policy(search).replications)

    def get_tuning_replications(self, tuning: int) -> range:
        """Return the sweep-wide indices of the replications that `tuning` runs in this phase."""
        offset = tuning * self.replications_per_tuning
        return range(offset + self.replications.start, offset + self.replications.stop)


def count_rounds(settings: JsonObject) -> int:
    """Return `halving` or, for a race that does not raise it, the most rounds that start with `MIN_RACING_RUNS`.

    >>> count_rounds({"halving": 1, "racing": True, "replications": 128})
    3
    """
    if settings["halving"] > 1 or not settings.get("racing"):
        return settings["halving"]
    round_count = 1
    while settings["replications"] >= MIN_RACING_RUNS * HALVING_RATE**round_count:
        round_count += 1
    return round_count


def get_population(policy: JsonObject) -> int | None:
    """Return the points in a generation of a policy's table, or None if its sampling is not adaptive."""
    if policy.get("sampling") != "cma_es":
        return None
    return policy["cma_population"] or max(_MIN_DEFAULT_POPULATION, math.isqrt(policy["samples"]))


def build_phases(settings: JsonObject) -> list[Phase]:
    """Return the phases of a resolved spec, in order.

    Each round of halving keeps a quarter of the points, and runs them to four times as many replications. The first
    round has a phase for each generation of the longest adaptive search.

    >>> phases = build_phases({"replications": 64, "confirm_replications": 10, "halving": 3})
    >>> [(phase.name, phase.replications.stop) for phase in phases]
    [('tune', 4), ('tune2', 16), ('tune3', 64), ('confirm', 10)]
    """
    tune_count = settings["replications"]
    confirm_count = settings["confirm_replications"]
    stops = sorted({math.ceil(tune_count / HALVING_RATE**exponent) for exponent in range(count_rounds(settings))})
    phases = []
    for round_index, (start, stop) in enumerate(pairwise([0, *stops])):
        name = f"tune{round_index + 1}" if round_index else "tune"
        rounds_left = len(stops) - 1 - round_index
        phases.append(Phase(name, "tune", range(start, stop), tune_count, HALVING_RATE**round_index, rounds_left))
    populations = ((table.get("samples"), get_population(table)) for table in settings.get("policy", ()))
    generation_count = max((math.ceil(samples / size) for samples, size in populations if size), default=1)
    phases[1:1] = [
        replace(phases[0], name=f"tune-gen{index + 1}", generation=index) for index in range(1, generation_count)
    ]
    if confirm_count:
        phases.append(Phase("confirm", "confirm", range(confirm_count), confirm_count, None))
    return phases
