"""A thread pool in which each thread has a device."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Self, TypeVar

import jax
import numpy as np
from jax.stages import Compiled, Wrapped
from jaxtyping import PyTree

from jaxinv.core import interrupts
from jaxinv.core.backends import map_runs
from jaxinv.engine import devices

T = TypeVar("T")


class WorkerPool:
    """A thread for each of `worker_devices`. Use it as a context manager, which cancels pending work on exit."""

    def __init__(self, worker_devices: list[jax.Device]) -> None:
        self.worker_count = len(worker_devices)
        self._unassigned_devices = queue.SimpleQueue[jax.Device]()
        for device in worker_devices:
            self._unassigned_devices.put(device)
        self._thread_state = threading.local()
        self._stop_event = threading.Event()
        self._executor = ThreadPoolExecutor(self.worker_count, "jaxinv", initializer=self._initialize_thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_event.set()
        self._executor.shutdown(wait=exception[0] is None, cancel_futures=True)

    @property
    def device(self) -> jax.Device:
        """The device of the calling worker thread."""
        return self._thread_state.device

    def submit(self, precision: str, function: Callable[..., T], *arguments: object) -> Future[T]:
        """Schedule `function(*arguments)` at `precision` on a worker's device."""

        def run_task() -> T:
            interrupts.check()
            with devices.set_precision(precision), jax.default_device(self.device):
                return function(*arguments)

        return self._executor.submit(run_task)

    def compile(self, precision: str, function: Callable[..., PyTree], *arguments: PyTree) -> Future[Compiled]:
        """Trace a pure `function` now, and schedule its compilation, which releases the GIL for other work."""
        lowered = self.submit(precision, _jit_function(function).lower, *arguments).result()
        return self.submit(precision, lowered.compile)

    def map(
        self,
        function: Callable[..., PyTree],
        build_rows: Callable[[np.ndarray], PyTree],
        row_count: int,
        batch_size: int,
        *shared: PyTree,
        select_results: Callable[[PyTree], PyTree] = lambda results: results,
        footprint: int = 0,
    ) -> Callable[[], PyTree]:
        """Schedule `function(row, *shared)` for each row, in float64 and in batches that share a compilation.

        Args:
            function: A pure function of one row.
            build_rows: Returns a batch of rows, given their indices.
            row_count: The total number of rows.
            batch_size: The number of rows in a batch. The last batch is padded.
            *shared: The arguments that all rows share.
            select_results: Selects the part of a batch's results to keep, which bounds the memory use.
            footprint: The array elements of one row, which determine the back end.

        Returns:
            A function that waits for the results, and concatenates them.
        """

        def run_batch(start: int) -> PyTree:
            rows = build_rows(np.minimum(start + np.arange(batch_size), row_count - 1))
            results = map_runs(_swap_arguments(function), shared, rows, footprint, devices.get_compiler_options(1))
            return jax.tree.map(lambda leaf: leaf[: row_count - start].copy(), select_results(results))

        def run_later_batch(start: int) -> PyTree:
            first_future.result()  # wait for the compilation
            return run_batch(start)

        first_future = self.submit("float64", run_batch, 0)
        later_starts = range(batch_size, row_count, batch_size)
        futures = [first_future, *(self.submit("float64", run_later_batch, start) for start in later_starts)]
        return lambda: jax.tree.map(lambda *leaves: np.concatenate(leaves), *(future.result() for future in futures))

    def _initialize_thread(self) -> None:
        self._thread_state.device = self._unassigned_devices.get()
        interrupts.STOP_EVENT.set(self._stop_event)


@cache
def _jit_function(function: Callable[..., PyTree]) -> Wrapped:
    # For a program of many small fusions, LLVM's level 1 compiles in 30% less time, and runs as fast.
    return jax.jit(function, compiler_options=devices.get_compiler_options(1) | {"xla_backend_optimization_level": 1})


@cache
def _swap_arguments(function: Callable[..., PyTree]) -> Callable[[PyTree, PyTree], PyTree]:
    return lambda shared, row: function(row, *shared)
