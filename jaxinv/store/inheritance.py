"""Convert the tables of a smaller sweep to those of the larger sweep that it grew into. No file is modified.

Each growth starts a generation, which has its own files. The `inherits` list of its manifest has an index mapping for
each earlier generation: the chunks and trainings that were complete by then, and the current names and indices of its
problems and grid points.
"""

import numpy as np
import pyarrow as pa

from jaxinv.store.migrations import JsonObject
from jaxinv.store.phases import Phase


def remap_table(table: pa.Table, index_mapping: JsonObject) -> pa.Table | None:
    """Return one policy's `table` with the current problem names and point indices, or None if its stage is void."""
    policy_mapping = index_mapping["policies"][table["policy"][0].as_py()]
    if table["stage"][0].as_py() in policy_mapping["void"]:
        return None
    if "problem" in table.column_names:
        problems = table["problem"].dictionary_encode().unify_dictionaries().combine_chunks()
        names = pa.array([index_mapping["problems"][name] for name in problems.dictionary.to_pylist()])
        table = _replace_column(table, "problem", pa.DictionaryArray.from_arrays(problems.indices, names, safe=False))
    if "point" in table.column_names:
        table = _replace_column(table, "point", _remap_points(table["point"].to_numpy(), policy_mapping))
    return table


def remap_proposals(table: pa.Table, index_mapping: JsonObject) -> list[JsonObject]:
    """Return the rows of `table` whose searches are inherited, with the current problem names."""
    policies = {name for name, mapping in index_mapping["policies"].items() if "tune" not in mapping["void"]}
    problems = index_mapping["problems"]
    return [
        row | {"problem": problems[row["problem"]]}
        for row in table.to_pylist()
        if row["policy"] in policies and row["problem"] in problems
    ]


def select_phase_rows(table: pa.Table, phase: Phase, tuning_count: int) -> pa.Table:
    """Return the rows of `table` that belong to `phase`, with `tuning` recomputed.

    Replication indices continue from one tuning to the next, so adding replications moves the tunings' boundaries.
    """
    replications = table["replication"].to_numpy()
    stride = phase.replications_per_tuning
    if "tuning" in table.column_names:
        table = _replace_column(table, "tuning", replications // stride)
    if len(phase.replications) == stride and replications.max() < tuning_count * stride:
        return table
    tunings, offsets = np.divmod(replications, stride)
    is_in_phase = (offsets >= phase.replications.start) & (offsets < phase.replications.stop)
    return table.filter(is_in_phase & (tunings < tuning_count))


def add_fixed_parameter_columns(runs: pa.Table, index_mapping: JsonObject) -> pa.Table:
    """Add a constant column for each policy parameter that was fixed in the earlier generation and is now swept."""
    for name, value in index_mapping["policies"][runs["policy"][0].as_py()]["fixed"].items():
        runs = runs.add_column(runs.column_names.index("point") + 1, f"policy.{name}", pa.repeat(value, len(runs)))
    return runs


def _remap_points(old_points: np.ndarray, policy_mapping: JsonObject) -> np.ndarray:
    """The last axis varies fastest. Its `places` lists each value's new index, or is None if they are unchanged."""
    new_points = np.full(len(old_points), policy_mapping["first"], np.int32)
    for axis in reversed(policy_mapping["axes"]):
        old_points, indices = np.divmod(old_points, np.int32(axis["size"]))
        if axis["places"] is not None:
            indices = np.array(axis["places"], np.int32)[indices]
        new_points += axis["stride"] * indices
    return new_points


def _replace_column(table: pa.Table, name: str, values: pa.Array | np.ndarray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values if isinstance(values, pa.Array) else [values])
