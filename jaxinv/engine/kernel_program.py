"""Run a job's tiles as a fused kernel.

A lane of the kernel is one replication of a group of problems and grid points. Whatever the members of a group have
in common, such as the draws, is computed once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from jaxinv.core import Policy
from jaxinv.core.arrays import ceil_div, is_key
from jaxinv.core.backends import Backend
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import Outcome, Recording, simulate_batch, simulate_points
from jaxinv.engine.batches import replace_leaves
from jaxinv.engine.jobs import Job, TileCells, has_points_per_problem
from jaxinv.engine.program import JobArguments, SharedJobArguments, cast_leaves
from jaxinv.kernel import compile_kernel
from jaxinv.kernel.runtime import Target
from jaxinv.spec.components import replace_paths

_LAYER_AXIS = 0
_ROW_AXIS = 1


class SharedLaneArguments(NamedTuple):
    """The arguments that all lanes of a kernel share."""

    shared: SharedJobArguments
    parameters: Policy  # each lane overrides the scalar leaves
    varying: Mapping[int, ArrayLike]  # [problem, ...]


class LaneArguments(NamedTuple):
    """The arguments of one lane. An array has a leading axis only for a group's layers or rows in which it differs."""

    replication: ArrayLike
    problem_indices: ArrayLike  # [layer]
    parameters: Mapping[int, ArrayLike]  # [layer, row], by the index of the leaf


@dataclass(frozen=True)
class LaneFunction:
    """The function that a kernel computes. It is hashable, so that jobs can share a kernel."""

    recording: Recording

    def __call__(self, arguments: SharedLaneArguments, lane: LaneArguments) -> Outcome:
        """Simulate one replication of each problem and grid point in the lane's group."""
        shared = arguments.shared

        def simulate_layer(problem_index: ArrayLike, parameters: Mapping[int, ArrayLike]) -> Outcome:
            take_row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
            varying = {leaf: take_row(rows, problem_index) for leaf, rows in arguments.varying.items()}
            problem, derived = replace_leaves((shared.problem, shared.derived), varying)

            def build_policy(point: Mapping[int, ArrayLike]) -> Policy:
                return replace_unvalidated(replace_leaves(arguments.parameters, point), **derived)

            if any(np.ndim(values) for values in parameters.values()):
                return simulate_points(
                    problem, build_policy, parameters, shared.schedule, lane.replication, self.recording
                )
            return simulate_batch(problem, build_policy(parameters), shared.schedule, lane.replication, self.recording)

        if not np.ndim(lane.problem_indices):
            return simulate_layer(lane.problem_indices, lane.parameters)
        has_layer_points = any(np.ndim(values) == 2 for values in lane.parameters.values())
        return jax.vmap(simulate_layer, (0, 0 if has_layer_points else None))(lane.problem_indices, lane.parameters)


class KernelLanes:
    """The arguments of a job's kernel, and the mapping between its lanes and the cells of tiles."""

    def __init__(self, job: Job, arguments: JobArguments) -> None:
        self._job = job
        self._arguments = arguments
        self.function = LaneFunction(job.recording)
        padding = np.minimum(np.arange(job.padded_problem_count), job.tiling.problem_count - 1)
        varying = {leaf: rows[padding] for leaf, rows in arguments.varying.items()}
        self.shared = SharedLaneArguments(arguments.shared, arguments.parameters, varying)
        # Every scalar parameter is passed per lane, so that sweeps of different parameters share a kernel.
        leaves = enumerate(jax.tree.leaves(arguments.parameters))
        self._scalars = {index: leaf for index, leaf in leaves if not leaf.ndim and not is_key(leaf)}
        # The axes of a group along which its problems and its points differ.
        layers, rows = job.group_shape
        self._problem_axes = (_LAYER_AXIS,) if layers > 1 else ()
        self._point_axes: tuple[int, ...] = (_ROW_AXIS,) if rows > 1 else ()
        if layers > 1 and has_points_per_problem(job.points):
            self._point_axes = _LAYER_AXIS, _ROW_AXIS

    def build_example(self) -> LaneArguments:
        """Return one lane's arguments, whose shapes the kernel is traced with."""

        def create_zeros(axes: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
            return np.zeros((1, *(self._job.group_shape[axis] for axis in axes)), dtype)

        parameters = {index: create_zeros(self._point_axes, leaf.dtype) for index, leaf in self._scalars.items()}
        return LaneArguments(create_zeros((), np.uint32), create_zeros(self._problem_axes, np.int32), parameters)

    def build_arguments(self, cells: TileCells, extent: tuple[int, ...]) -> tuple[LaneArguments, np.ndarray]:
        """Return the arguments of each lane that holds a run, and which of [tile, group, group, column] those are."""
        layers, rows = self._job.group_shape
        counts = extent[0], ceil_div(extent[1], layers), ceil_div(extent[2], rows), extent[3]
        groups = np.s_[: counts[0], : counts[1] * layers, : counts[2] * rows]
        is_valid = cells.is_valid[groups][:, ::layers, ::rows, : counts[3]]
        column_counts = is_valid.sum(3).ravel()

        def group_cells(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
            """Reshape [tile, layer, row, 1] into [*axes, group]."""
            full = np.broadcast_to(values[..., 0], cells.is_valid.shape[:3])[groups]
            grouped = full.reshape(counts[0], counts[1], layers, counts[2], rows).transpose(2, 4, 0, 1, 3)
            grouped = grouped[tuple(slice(None) if axis in axes else 0 for axis in (_LAYER_AXIS, _ROW_AXIS))]
            return grouped.reshape(*grouped.shape[:-3], -1)

        def repeat_for_lanes(values: np.ndarray) -> np.ndarray:
            """Return a view whose first axis is the lanes. They stay contiguous in memory, as the kernel requires."""
            return values.repeat(column_counts, -1).transpose(-1, *range(values.ndim - 1))

        points = group_cells(cells.point, self._point_axes)
        problems = group_cells(cells.problem, self._point_axes)
        swept = cast_leaves(self._job.get_numeric_values(problems, points), self._arguments.precision)
        leaves = jax.tree.leaves(replace_paths(self._arguments.parameters, swept))
        parameters = {
            index: repeat_for_lanes(np.full(points.shape, leaves[index], scalar.dtype))
            for index, scalar in self._scalars.items()
        }
        replications = np.broadcast_to(cells.replication[: counts[0], :, :, : counts[3]], counts)[is_valid]
        problem_indices = repeat_for_lanes(group_cells(cells.problem.astype(np.int32), self._problem_axes))
        return LaneArguments(replications.astype(np.uint32), problem_indices, parameters), is_valid

    def arrange_outcome(self, outcome: Outcome, is_valid: np.ndarray, extent: tuple[int, ...]) -> Outcome:
        """Reshape [lane, ...] into [tile, layer, row, column, ...]."""
        layers, rows = self._job.group_shape
        tile_count, layer_groups, row_groups, column_count = is_valid.shape
        lane_rank = outcome.status.ndim
        has_padding = not is_valid.all()

        def arrange_leaf(values: np.ndarray) -> np.ndarray:
            if has_padding:
                padded = np.zeros((is_valid.size, *values.shape[1:]), values.dtype)
                padded[is_valid.ravel()] = values
                values = padded
            trailing = values.shape[lane_rank:]
            grouped = values.reshape(*is_valid.shape, layers, rows, *trailing)
            interleaved = grouped.transpose(0, 1, 4, 2, 5, 3, *range(6, grouped.ndim))
            cells = interleaved.reshape(tile_count, layer_groups * layers, row_groups * rows, column_count, *trailing)
            return cells[:, : extent[1], : extent[2]]

        return jax.tree.map(arrange_leaf, outcome)


class KernelProgram:
    """A `JobProgram` that runs on the kernel back end."""

    backend: Backend = "kernel"

    def __init__(self, job: Job, arguments: JobArguments, target: Target) -> None:
        self.arguments = arguments
        self._job = job
        self._lanes = KernelLanes(job, arguments)
        self.tile_capacity = job.tile_capacity
        self._kernel = compile_kernel(self._lanes.function, self._lanes.shared, self._lanes.build_example(), target)
        # A kernel may record more than this job stores, so as to be shared with another job.
        last_field = "weights" if job.stores_paths_or_weights else "curves" if job.stores_curves else "metrics"
        self._stored_field_count = Outcome._fields.index(last_field) + 1
        fields = self._kernel.output_structure.children()[: self._stored_field_count]
        self._packed_shared = self._kernel.pack_shared(self._lanes.shared, sum(field.num_leaves for field in fields))

    def __call__(self, tiles: range, extent: tuple[int, ...]) -> Outcome:
        """Run `tiles`, and return the first `extent` of each array's axes [tile, layer, row, column]."""
        arguments, is_valid = self._lanes.build_arguments(self._job.get_cells(tiles), extent)
        outcome = Outcome(*self._kernel.launch(self._packed_shared, arguments)[: self._stored_field_count])
        return self._lanes.arrange_outcome(outcome, is_valid, extent)
