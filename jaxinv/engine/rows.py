"""Convert the outcome of tiles to rows of Arrow tables."""

from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
import pyarrow as pa
from jax import Array

from jaxinv.core import Status, require
from jaxinv.core.arrays import ceil_div
from jaxinv.core.binding import get_traits, needs_training
from jaxinv.core.episode import Outcome, compute_bin_length
from jaxinv.core.serialization import list_named_leaves
from jaxinv.engine.jobs import MAX_CURVE_REPLICATIONS, Job, TileCells
from jaxinv.errors import format_suggestions

Tables = dict[str, pa.Table]  # by kind
_Columns = dict[str, pa.Array | np.ndarray]
_Values = Array | np.ndarray
_CELL_RANK = 4  # [tile, layer, row, column]
_STATUS_LABELS = pa.array([status.name.lower() for status in Status if status != Status.REFUSED])


def trim_cells(cells: TileCells) -> TileCells:
    """Drop the layers, rows and columns that contain only padding."""
    axes = range(_CELL_RANK)
    slices = tuple(slice(cells.is_valid.any(tuple(set(axes) - {axis})).sum()) for axis in axes)
    return TileCells(*(array[slices] for array in cells))


def build_tables(job: Job, cells: TileCells, outcome: Outcome, required_metrics: list[str]) -> Tables:
    """Return the "runs" table, and "curves", "paths" and "weights" if `job` stores them.

    Raises:
        InputError: If the problem rejected an action, or one of `required_metrics` is missing.
    """
    flatten_cells = _create_flattener(cells)
    problem, point, replication = (flatten_cells(array.astype(np.int32)) for array in cells[:3])
    status = flatten_cells(outcome.status)
    rejected_rows = np.flatnonzero(status == Status.REFUSED)
    if len(rejected_rows):
        location = f"in replication {replication[rejected_rows[0]]}"
        if job.tiling.problem_count > 1:
            location += f" of problem {job.batch.scenarios[problem[rejected_rows[0]]].name!r}"
        require(False, location, job.problem.refusal)

    metrics = {name: flatten_cells(values) for name, values in _split_columns(outcome.metrics, _CELL_RANK)}
    for name in metrics.keys() & set(get_traits(job.policy).training_problem_metrics):
        is_training_problem = np.array([job.policy_grid.is_prepared_on(scenario) for scenario in job.batch.scenarios])
        metrics[name] = np.where(is_training_problem[problem], metrics[name], np.nan)
    for name in set(required_metrics) - metrics.keys():
        require(False, "objective", f"there is no metric {name!r}; {format_suggestions(name, metrics)}")

    def build_keys(rows: np.ndarray | slice) -> _Columns:
        return _build_key_columns(job, problem[rows], point[rows], replication[rows])

    numeric_values = job.get_numeric_values(cells.problem, cells.point)
    swept = {path: flatten_cells(values) for path, values in numeric_values.items()}
    variant_labels = job.policy_grid.grid.get_labels(job.first_point.point_index)
    labels = {path: pa.repeat(label, len(point)) for path, label in variant_labels.items()}
    columns = build_keys(slice(None)) | {
        ".".join(("policy", *path)): values for path, values in (labels | swept).items()
    }
    if needs_training(job.policy):
        columns["seed"] = np.full(len(point), job.seed, np.int32)
    columns["status"] = pa.DictionaryArray.from_arrays(status, _STATUS_LABELS, safe=False)
    tables = {"runs": pa.table(columns | metrics)}

    periods = job.scenario.periods
    if job.stores_curves and len(rows := np.flatnonzero(replication < MAX_CURVE_REPLICATIONS)):
        bin_count = ceil_div(periods, compute_bin_length(periods, job.recording.bins))
        curves = {
            name: _build_list_column(flatten_cells(values[..., :bin_count])[rows])
            for name, values in outcome.curves.items()
        }
        tables["curves"] = pa.table(build_keys(rows) | curves)
    if outcome.path and len(rows := np.flatnonzero(replication < job.path_count)):
        paths = {
            name: flatten_cells(values)[rows].ravel().astype(metrics["cost"].dtype)
            for name, values in _split_columns(outcome.path, _CELL_RANK + 1)
        }
        period = np.tile(np.arange(1, periods + 1, dtype=np.int32), len(rows))
        tables["paths"] = pa.table(build_keys(rows.repeat(periods)) | {"period": period} | paths)
    if outcome.weights is not None and len(rows := np.flatnonzero(replication < job.weight_count)):
        tables["weights"] = pa.concat_tables(
            _build_weights_table(build_keys(rows), name, flatten_cells(leaf)[rows])
            for name, leaf in list_named_leaves(outcome.weights)
        )
    return tables


def _create_flattener(cells: TileCells) -> Callable[[_Values], np.ndarray]:
    """Return a function from [tile, layer, row, column, ...] to [run, ...], sorted by problem, without padding."""
    shape = cells.is_valid.shape
    order = np.argsort(cells.problem.ravel(), kind="stable") if min(shape[:2]) > 1 else slice(None)

    def sort_cells(values: _Values) -> np.ndarray:
        trailing = values.shape[_CELL_RANK:]
        layers = np.broadcast_to(values, shape + trailing).reshape(shape[0] * shape[1], *shape[2:], *trailing)
        return layers[order].reshape(cells.is_valid.size, *trailing)

    valid_rows = slice(None) if cells.is_valid.all() else sort_cells(cells.is_valid)
    return lambda values: sort_cells(values)[valid_rows]


def _build_list_column(arrays: np.ndarray) -> pa.Array:
    if jax.dtypes.issubdtype(arrays.dtype, np.floating) and arrays.itemsize < 4:  # Arrow has no bfloat16 or float8
        arrays = arrays.astype(np.float32)
    return pa.LargeListArray.from_arrays(np.arange(len(arrays) + 1) * arrays[0].size, arrays.ravel())


def _split_columns(arrays: Mapping[str, _Values], leading_rank: int) -> Iterator[tuple[str, _Values]]:
    """Yield a column, such as `held_0`, for each entry of the axes after the first `leading_rank`."""
    for name, values in arrays.items():
        for index in np.ndindex(values.shape[leading_rank:]):
            yield "_".join((name, *map(str, index))), values[(..., *index)]


def _build_key_columns(job: Job, problem: np.ndarray, point: np.ndarray, replication: np.ndarray) -> _Columns:
    """Return the columns that identify each run. `problem` must be sorted."""
    zeros = pa.array(np.zeros(len(point), np.int32))
    problem_names = [scenario.name for scenario in job.batch.scenarios[problem[0] : problem[-1] + 1]]
    return {
        "problem": pa.DictionaryArray.from_arrays(problem - problem[0], problem_names, safe=False),
        "policy": pa.DictionaryArray.from_arrays(zeros, [job.policy_grid.name], safe=False),
        "stage": pa.DictionaryArray.from_arrays(zeros, [job.phase.stage], safe=False),
        "tuning": np.full(len(point), job.tuning, np.int32) if job.tuning else zeros,
        "replication": replication,
        "point": point,
    }


def _build_weights_table(key_columns: _Columns, name: str, arrays: np.ndarray) -> pa.Table:
    shapes = pa.array([list(arrays.shape[1:])] * len(arrays), pa.list_(pa.int32()))
    return pa.table(
        {**key_columns, "name": [name] * len(arrays), "shape": shapes, "values": _build_list_column(arrays)}
    )
