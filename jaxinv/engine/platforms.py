"""The tiling strategies for CPUs and GPUs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from typing_extensions import override


@dataclass(frozen=True)
class Platform(ABC):
    """The size limits and tiling strategy of a device type. Work is measured in array elements times periods.

    Attributes:
        tile_elements: The target number of array elements in a tile.
        max_tile_runs: The maximum number of runs in a tile.
        max_tile_columns: The maximum number of replications of one grid point in a tile.
        max_group_size: The maximum number of problems times grid points in one lane of a kernel.
        max_call_runs: The maximum number of runs in one call of a compiled program.
        max_call_work: The maximum work in one call.
        max_chunk_work: The maximum work in one chunk.
        max_xla_tiles_per_call: The maximum number of tiles that an XLA program is compiled for.
        min_kernel_batch: The minimum number of problems that a kernel runs as a batch.
        min_xla_batch: The same for XLA, where a batch needs its own compilation.
        max_training_problems: The maximum number of problems whose agents train in one call.
        min_parallel_elements: A job with fewer parallel array elements runs faster on the CPU.
        min_transfer_elements: A smaller shared array is passed with each call instead of being transferred once.
        short_path_periods: Recorded paths up to this length do not count toward `tile_elements`.
        batches_iterative_policies: Whether a tile holds several runs of a policy with data-dependent loops.
        groups_learners: Whether several grid points of a learner may share a lane of a kernel.
        shares_compilations: Whether a job may be padded, or record more than it stores, to reuse a compilation.
    """

    is_gpu: ClassVar[bool]

    tile_elements: int
    max_tile_runs: int
    max_tile_columns: int
    max_group_size: int
    max_call_runs: int
    max_call_work: int
    max_chunk_work: int
    max_xla_tiles_per_call: int
    min_kernel_batch: int
    min_xla_batch: int
    max_training_problems: int
    min_parallel_elements: int
    min_transfer_elements: int
    short_path_periods: int
    batches_iterative_policies: bool
    groups_learners: bool
    shares_compilations: bool

    @abstractmethod
    def get_static_periods(self, periods: int) -> int | None:
        """Return the horizon to compile into an XLA program, or None to pass it as an argument."""

    @abstractmethod
    def list_job_boundaries(self, path_count: int, weight_count: int) -> list[int]:
        """Return the replications at which to split jobs, given how many store their paths and their weights."""


@dataclass(frozen=True)
class CpuPlatform(Platform):
    """Uses tiles that fit in a core's cache, and as few compilations as possible."""

    is_gpu = False

    @override
    def get_static_periods(self, periods: int) -> int | None:
        return None

    @override
    def list_job_boundaries(self, path_count: int, weight_count: int) -> list[int]:
        return [max(path_count, weight_count)]


@dataclass(frozen=True)
class GpuPlatform(Platform):
    """Uses large launches, loops that never synchronize with the host, and no unnecessary recording."""

    is_gpu = True

    @override
    def get_static_periods(self, periods: int) -> int | None:
        return periods

    @override
    def list_job_boundaries(self, path_count: int, weight_count: int) -> list[int]:
        return [path_count, weight_count]


CPU = CpuPlatform(
    tile_elements=220_000,
    max_tile_runs=2048,
    max_tile_columns=64,
    max_group_size=32,
    max_call_runs=2**15,
    max_call_work=2**29,
    max_chunk_work=2**33,
    max_xla_tiles_per_call=32,
    min_kernel_batch=2,
    min_xla_batch=16,
    max_training_problems=16,  # a kernel's vector; more would only leave workers idle
    min_parallel_elements=0,
    min_transfer_elements=1025,
    short_path_periods=4096,
    batches_iterative_policies=False,  # every run in a batch would wait for the slowest
    groups_learners=True,
    shares_compilations=True,
)
GPU = GpuPlatform(
    tile_elements=2**27,
    max_tile_runs=2**20,
    max_tile_columns=2**17,
    max_group_size=8,
    max_call_runs=2**20,
    max_call_work=2**35,
    max_chunk_work=2**39,
    max_xla_tiles_per_call=1,  # a loop over tiles would synchronize with the host
    min_kernel_batch=2,
    min_xla_batch=2,
    max_training_problems=256,
    min_parallel_elements=2**16,  # what a core processes while a GPU launches the tens of kernels of one period
    min_transfer_elements=0,
    short_path_periods=0,
    batches_iterative_policies=True,
    groups_learners=False,  # their state would spill from the registers between blocks
    shares_compilations=False,
)
