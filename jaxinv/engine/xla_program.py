"""Run a job's tiles with XLA, which compiles the episode loop for one tile shape."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from cachetools import LRUCache, cached
from jax import Array, lax
from jax.stages import Compiled
from jaxtyping import PyTree

from jaxinv.core import Policy
from jaxinv.core.backends import Backend
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import Outcome, Recording, simulate_batch
from jaxinv.core.signature import get_signature
from jaxinv.engine import devices
from jaxinv.engine.batches import replace_leaves
from jaxinv.engine.jobs import Job
from jaxinv.engine.program import JobArguments, SharedJobArguments, cast_leaves
from jaxinv.spec.components import replace_paths

_SUMMARY_FIELDS = 3  # of `Outcome`: the status, metrics and curves, which precede the path and the weights


class TileArguments(NamedTuple):
    """The arguments that differ within a job. A layer axis of length 1 is broadcast."""

    points: Policy  # [tile, layer, row]
    varying: dict[int, np.ndarray]  # [tile, layer, ...]; see `ProblemBatch`
    replications: np.ndarray  # [tile, column]


_CallArguments = tuple[SharedJobArguments, TileArguments, np.int32]


def run_tiles(
    shared: SharedJobArguments, tiles: TileArguments, tile_count: Array, recording: Recording, periods: int | None
) -> Outcome:
    """Run the first `tile_count` tiles sequentially, so that each has the whole cache.

    Args:
        shared: The arguments that all tiles share.
        tiles: The arguments of each tile.
        tile_count: The number of tiles that are not padding.
        recording: What to record besides the metrics.
        periods: A static horizon, which a GPU needs to avoid dynamic loops, or None to read it from `shared`.

    Returns:
        The status, metrics and curves as [tile, layer, row, column], and the paths and weights of the last tile only.
    """
    schedule = shared.schedule._replace(periods=periods or shared.schedule.periods)

    @jax.jit  # traced once, for both its shapes and the loop
    def simulate_tile(index: Array) -> Outcome:
        points, varying, replications = jax.tree.map(lambda leaf: leaf[index], tiles)

        def simulate_layer(points: Policy, varying: dict[int, Array]) -> Outcome:
            problem, derived = replace_leaves((shared.problem, shared.derived), varying)

            def simulate_row(point: Policy) -> Outcome:
                policy = replace_unvalidated(point, **derived)
                if len(replications) > 1:
                    return simulate_batch(problem, policy, schedule, replications, recording)
                # Without `vmap`, a solver's loops can exit early, and large arrays are updated in place.
                return _add_leading_axis(simulate_batch(problem, policy, schedule, replications[0], recording))

            return _map_first_axis(simulate_row, points)

        return _map_first_axis(simulate_layer, points, varying)

    def run_tile(index: Array, outcomes: Outcome) -> Outcome:
        outcome = simulate_tile(index)
        summaries = jax.tree.map(
            lambda stacked, leaf: lax.dynamic_update_index_in_dim(stacked, leaf, index, 0),
            outcomes[:_SUMMARY_FIELDS],
            outcome[:_SUMMARY_FIELDS],
        )
        return Outcome(*summaries, *outcome[_SUMMARY_FIELDS:])

    capacity = len(tiles.replications)
    if capacity == 1:
        outcome = simulate_tile(0)
        return Outcome(*_add_leading_axis(outcome[:_SUMMARY_FIELDS]), *outcome[_SUMMARY_FIELDS:])
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(simulate_tile, tile_count))
    summaries = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (capacity, *leaf.shape)), zeros[:_SUMMARY_FIELDS])
    initial = Outcome(*summaries, *zeros[_SUMMARY_FIELDS:])
    return lax.fori_loop(jnp.zeros_like(tile_count), tile_count, run_tile, initial)


def _add_leading_axis(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[None], tree)


def _map_first_axis(function: Callable[..., Outcome], *arguments: PyTree) -> Outcome:
    """Map `function` over the first axis. Values that depend only on arrays of length 1 are computed once."""
    leaves, structure = jax.tree.flatten(arguments)
    axes = [0 if len(leaf) > 1 else None for leaf in leaves]
    leaves = [leaf if len(leaf) > 1 else leaf[0] for leaf in leaves]
    if 0 in axes:
        return jax.vmap(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)), axes)(*leaves)
    return _add_leading_axis(function(*jax.tree.unflatten(structure, leaves)))


class XlaProgram:
    """A `JobProgram` that runs on XLA. If `device` is None, it is not compiled and can only build its arguments."""

    backend: Backend = "xla"

    def __init__(self, job: Job, arguments: JobArguments, device: jax.Device | None) -> None:
        self._job = job
        self.arguments = arguments
        self._device = device
        self._shared = jax.tree.map(self._transfer_if_large, arguments.shared)
        self._compiled_tile_count = job.tiling.count_tiles_per_call(job.platform, "xla")
        self.tile_capacity = 1 if job.stores_paths_or_weights else self._compiled_tile_count
        options = devices.get_compiler_options(job.tiling.runs_per_tile * job.footprint, job.platform)
        static_periods = job.platform.get_static_periods(job.scenario.periods)
        self.compile_settings = CompileSettings(job.recording, static_periods, tuple(options.items()))
        if device is not None:
            self._compiled = _compile_program(self.build_call_arguments(range(0)), self.compile_settings, device)

    def __call__(self, tiles: range, extent: tuple[int, ...]) -> Outcome:
        """Run `tiles`, and return the first `extent` of each array's axes [tile, layer, row, column]."""
        fields = self._compiled(*self.build_call_arguments(tiles))
        outcome = Outcome(*(fields if self._job.stores_paths_or_weights else fields[:_SUMMARY_FIELDS]))
        if self._job.platform.is_gpu:
            return jax.device_get(_trim_on_device(outcome, extent))
        return _trim_padding(jax.tree.map(np.asarray, outcome), extent)

    def build_call_arguments(self, tiles: range) -> _CallArguments:
        """Return the arguments of `run_tiles`, padded to the compiled number of tiles."""
        cells = self._job.get_cells(range(tiles.start, tiles.start + self._compiled_tile_count))
        point = cells.point[..., 0]
        fixed = jax.tree.map(lambda leaf: np.full(point.shape + leaf.shape, leaf), self.arguments.parameters)
        swept = cast_leaves(self._job.get_numeric_values(cells.problem[..., 0], point), self.arguments.precision)
        varying = {index: rows[cells.problem[..., 0, 0]] for index, rows in self.arguments.varying.items()}
        replications = cells.replication[:, 0, 0].astype(np.uint32)
        return self._shared, TileArguments(replace_paths(fixed, swept), varying, replications), np.int32(len(tiles))

    def _transfer_if_large(self, leaf: np.ndarray) -> np.ndarray | Array:
        is_transferred = self._device and leaf.size >= self._job.platform.min_transfer_elements
        return jax.device_put(leaf, self._device) if is_transferred else leaf


def _trim_padding(outcome: Outcome, extent: tuple[int, ...]) -> Outcome:
    slices = tuple(map(slice, extent))
    with_tile_axis = Outcome._make([*outcome[:_SUMMARY_FIELDS], *_add_leading_axis(outcome[_SUMMARY_FIELDS:])])
    return jax.tree.map(lambda leaf: leaf[slices], with_tile_axis)


_trim_on_device = jax.jit(_trim_padding, static_argnums=1)


class CompileSettings(NamedTuple):
    """What a compilation depends on, besides the shapes of its arguments."""

    recording: Recording
    periods: int | None
    options: tuple[tuple[str, devices.CompilerOption], ...]

    def compile_tiles(self, arguments: _CallArguments) -> Compiled:
        """Compile `run_tiles` for the shapes of `arguments`."""
        function = partial(run_tiles, recording=self.recording, periods=self.periods)
        return jax.jit(function).lower(*arguments).compile(dict(self.options))


def _get_cache_key(arguments: _CallArguments, settings: CompileSettings, device: jax.Device) -> Hashable:
    return get_signature(arguments), tuple(leaf.dtype for leaf in jax.tree.leaves(arguments)), settings, device


@cached(LRUCache(256), key=_get_cache_key, condition=threading.Condition(), info=True)
def _compile_program(arguments: _CallArguments, settings: CompileSettings, device: jax.Device) -> Compiled:
    with jax.default_device(device):
        return settings.compile_tiles(arguments)


def count_compilations() -> int:
    """Return how many XLA programs this process has compiled."""
    return int(_compile_program.cache_info().misses)
