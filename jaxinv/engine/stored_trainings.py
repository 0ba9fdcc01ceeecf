"""Read trainings from a store, and convert trainings and checkpoints to and from tables."""

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import PyTree

from jaxinv.core import Problem
from jaxinv.core.arrays import KEY_SHAPE
from jaxinv.core.component import replace_unvalidated
from jaxinv.engine.array_columns import decode_columns, encode_columns
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.training_batch import Training
from jaxinv.errors import InputError
from jaxinv.learning import Agent
from jaxinv.learning.trainer import Trainer, TrainerState
from jaxinv.store.store import Store

TrainingLocation = tuple[Store, str, int]  # the store, the name of the file, and the row
_CURRENT_LAYOUT_FORMAT = 4  # the first `jaxinv_format` whose agents do not use the legacy layout


def restore_agent(agent: Agent, point: GridPoint, store: Store, location: TrainingLocation | None) -> Agent:
    """Return `agent` as it was scored, which may have been with the legacy layout of an earlier release.

    Args:
        agent: The prepared, untrained agent of `point`.
        point: Its grid point.
        store: The sweep that scored it.
        location: Its stored training, or None if it needs no training.
    """
    if location is None:
        row = None
        is_legacy = store.manifest["jaxinv_format"] < _CURRENT_LAYOUT_FORMAT
    else:
        source, name, row_index = location
        row = read_training_table(source, name).slice(row_index, 1)
        is_legacy = "improved" not in row.column_names
    if is_legacy:
        agent = agent.with_legacy_layout(point.training_scenario.prepared)
    if row is None:
        return agent
    learnt = jax.tree.map(lambda leaf: leaf[0], decode_learnt(row, agent, point.training_scenario.simulator))
    improved = None if is_legacy else float(row["improved"][0].as_py())
    return replace_unvalidated(agent.with_learnt(learnt), training_improved=improved)


def read_training_table(store: Store, name: str) -> pa.Table:
    """Return the stored training batch `name`, or raise an `InputError` if it is unreadable."""
    table = store.read_training(name)
    if table is None:
        raise InputError(f"the stored training {name} is corrupt; delete it, and run the same spec again")
    return table


def get_learnt_shapes(agent: Agent, problem: Problem) -> PyTree[jax.ShapeDtypeStruct]:
    """Return the shapes of `agent.learnt` after training on `problem`."""
    return _freeze_initial_state.eval_shape(agent, problem, KEY_SHAPE)


@jax.jit  # so that all points of a variant share one trace
def _freeze_initial_state(agent: Agent, problem: Problem, key: jax.Array) -> PyTree:
    return agent.freeze(agent.start_training(problem, key))


def decode_learnt(table: pa.Table, agent: Agent, problem: Problem) -> PyTree:
    """Return `agent.learnt` for each row of `table`, stacked along a first axis."""
    return decode_columns(table, "learnt", get_learnt_shapes(agent, problem))


def build_training_table(trainings: list[Training], trainer: Trainer, progress: TrainerState) -> pa.Table:
    """Return a row for each of `trainings`, which `trainer` has run to the end of their round."""
    batch = trainings[0].batch
    row_count = len(trainings)
    point_indices, seeds = np.divmod([member for _, member in trainings], batch.seed_count)
    validation_count = trainer.last_validation + 1
    columns = {
        "problem": [part.first_point.training_scenario.name for part, _ in trainings],
        "policy": [batch.first_point.policy_grid.name] * row_count,
        "stage": [batch.stage] * row_count,
        "tuning": np.full(row_count, batch.first_point.tuning, np.int32),
        "point": point_indices.astype(np.int32),
        "seed": seeds.astype(np.int32),
        "rounds_left": np.full(row_count, batch.rounds_left, np.int32),
        "periods": [trainer.periods_trained[:validation_count]] * row_count,
        "cost": list(progress.curve[:, :validation_count]),
        "improved": progress.improved,
    }
    checkpoint = encode_checkpoint(progress) if batch.rounds_left else {}
    # Early in training, every point's best policy may still be its initial rule, and halving could not rank them.
    learnt = trainer.freeze_latest(progress) if batch.rounds_left else progress.best_learnt
    return pa.table(columns | encode_columns("learnt", learnt) | checkpoint)


def encode_checkpoint(progress: TrainerState) -> dict[str, pa.Array | np.ndarray]:
    """Return the columns of a checkpoint, which has a row for each training."""
    return encode_columns("progress", progress[1:]) | {"step": np.full(len(progress.curve), progress.step)}


def decode_checkpoint(table: pa.Table, template: TrainerState) -> TrainerState:
    """Invert `encode_checkpoint`, given a `template` with the same shapes."""
    row_shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), template[1:])
    return TrainerState(table["step"][0].as_py(), *decode_columns(table, "progress", row_shapes))
