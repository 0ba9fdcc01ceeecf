"""The keys of a spec that do not depend on a `kind`."""

from typing import Literal

from typing_extensions import override

from jaxinv.core import Component, parameter, require
from jaxinv.spec.axes import MAX_POINTS
from jaxinv.spec.sampling import SamplingMethod
from jaxinv.spec.tables import to_table
from jaxinv.store.phases import get_population

MAX_PERIODS = 10**9
MAX_SEARCH_POINTS = 10**6
MAX_GENERATIONS = 1000
MAX_INSTANCES = 2**16
_DEFAULT_SEED_COUNT = 5


class SweepSettings(Component):
    """The top-level keys of a spec."""

    seed: int = parameter(0, "The seed of every random stream.", ge=0, le=2**32 - 1)
    replications: int = parameter(50, 'The number of runs of each grid point in the stage "tune".', ge=1)
    confirm_replications: int = parameter(
        1000,
        'The number of independent runs of each policy\'s best point on each problem, in the stage "confirm". '
        "0 skips the stage.",
        ge=0,
    )
    tunings: int = parameter(1, "The number of independent repetitions of both stages.", ge=1, le=10_000)
    seeds: int | None = parameter(
        None,
        "The number of training seeds of a trained policy in each tuning. Replications cycle through them. "
        "By default 5, or 1 with several tunings.",
        ge=1,
        le=10_000,
    )
    halving: int = parameter(
        1,
        "The number of rounds of successive halving in the tune stage. With 1, every point gets every replication, "
        "unless `racing` adds rounds.",
        ge=1,
        le=20,
    )
    racing: bool = parameter(
        False, "Whether the rounds drop a point of an untrained policy only once paired runs show that it is worse."
    )
    racing_tolerance: float = parameter(
        0.002, "A race ends once its leader is within this fraction of the best point, with 95% confidence.", ge=0, lt=1
    )
    periods: int | None = parameter(
        None, "The number of periods in a run; by default the problem's default.", ge=1, le=MAX_PERIODS
    )
    warmup: int = parameter(0, "The number of initial periods that are excluded from the metrics.", ge=0)
    precision: Literal["float32", "float64"] = parameter("float32", "The floating-point precision of the simulation.")
    backend: Literal["auto", "kernel", "xla"] = parameter(
        "auto",
        "The simulation back end: a fused kernel, or XLA. By default the kernel, where it is supported and faster.",
    )
    paths: int | None = parameter(
        None,
        "The number of replications of the last stage whose trajectories are stored. By default up to 64 of the "
        "confirm stage, within a limit of 100,000 periods.",
        ge=0,
    )
    weights: int = parameter(0, "The number of replications of the last stage whose learned weights are stored.", ge=0)
    chunk_runs: int = parameter(
        2**18, "The maximum number of runs in a stored file, unless a single tile has more.", ge=1, le=2**22
    )

    @override
    def check(self) -> None:
        replication_count = max(self.replications, self.confirm_replications)
        require(
            replication_count * self.tunings < 2**31,
            "tunings",
            f"times the number of replications must be less than 2^31; got {self.tunings} times {replication_count}",
        )

    @property
    def seed_count(self) -> int:
        """`seeds`, or its default."""
        return self.seeds or (_DEFAULT_SEED_COUNT if self.tunings == 1 else 1)


class CommonKeys(Component):
    """The keys that every `[[problem]]` and `[[policy]]` accepts."""

    name: str | None = parameter(None, "The name in result tables; by default the kind.")
    zip: tuple[tuple[str, ...], ...] | None = parameter(
        None, 'Groups of swept keys whose values vary together, such as [["lead_time", "demand.mean"]].'
    )


class CommonProblemKeys(CommonKeys):
    """The keys that every `[[problem]]` accepts."""

    periods: int | None = parameter(None, "Overrides the spec's `periods`.", ge=1, le=MAX_PERIODS)
    warmup: int | None = parameter(None, "Overrides the spec's `warmup`.", ge=0)


class CommonDistributionKeys(CommonProblemKeys):
    """The keys that a table under `trained_on` accepts, besides the parameters of its `kind`."""

    instances: int = parameter(1024, "The number of problems that are sampled.", ge=1, le=MAX_INSTANCES)


class CommonPolicyKeys(CommonKeys):
    """The keys that every `[[policy]]` accepts."""

    problems: tuple[str, ...] | None = parameter(
        None, "The problems, or points of their grids, that the policy is evaluated on; by default all."
    )
    trained_on: str | None = parameter(  # `spec.py` parses the value, which need not be a string
        None,
        "The problem that the policy is fitted, solved, trained and tuned on; by default each one that it is "
        "evaluated on. For an agent, also a grid, a list of names, or a problem's table with ranges and lists.",
    )
    stream: int = parameter(0, "Policies with the same stream use common random numbers for exploration.", ge=0)
    samples: int | None = parameter(
        None,
        "The number of points to sample from the `choices` and the ranges that have no `count`.",
        ge=1,
        le=MAX_POINTS,
    )
    sampling: SamplingMethod = parameter(
        "sobol", 'The method that samples those points. "cma_es" adapts each generation of points to the last.'
    )
    cma_population: int | None = parameter(
        None,
        'The number of points in a generation of "cma_es"; by default the square root of `samples`, and at least 8.',
        ge=4,
    )

    @override
    def check(self) -> None:
        if self.sampling != "cma_es":
            message = f'requires sampling="cma_es"; got sampling="{self.sampling}"'
            require(self.cma_population is None, "cma_population", message)
            return
        samples = self.samples or 0
        require(samples > 0, "sampling", '"cma_es" requires `samples`, its budget of points')
        require(
            samples <= MAX_SEARCH_POINTS,
            "samples",
            f'must be at most {MAX_SEARCH_POINTS:,} with "cma_es"; got {samples:,}',
        )
        population = self.population or 0
        sizes = f"got samples={samples}, cma_population={population}"
        require(samples > population, "samples", f"must be greater than cma_population, or nothing adapts; {sizes}")
        require(
            samples <= MAX_GENERATIONS * population,
            "samples",
            f"must be at most {MAX_GENERATIONS:,} generations of cma_population points; {sizes}",
        )

    @property
    def population(self) -> int | None:
        """`cma_population` or its default, or None if the sampling is not adaptive."""
        return get_population(to_table(self))
