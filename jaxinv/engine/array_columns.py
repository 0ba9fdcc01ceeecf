"""Store a batch of pytrees as Arrow columns: a column for each leaf, and a row for each entry of the first axis."""

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import PyTree

from jaxinv.core.serialization import decode_array, encode_array, list_named_leaves
from jaxinv.errors import InputError


def encode_columns(prefix: str, tree: PyTree) -> dict[str, pa.Array]:
    """Return a list column for each leaf of `tree`. Their names start with `prefix`."""
    columns = {}
    for name, leaf in list_named_leaves(tree, prefix):
        values = encode_array(leaf).ravel()
        offsets = np.arange(len(leaf) + 1) * (len(values) // len(leaf))
        columns[name] = pa.LargeListArray.from_arrays(offsets, values)
    return columns


def decode_columns(table: pa.Table, prefix: str, row_shapes: PyTree[jax.ShapeDtypeStruct]) -> PyTree:
    """Invert `encode_columns`, given the shapes and dtypes of one row.

    Raises:
        InputError: If `table` lacks the column of a leaf.
    """
    leaves = []
    for name, row_shape in list_named_leaves(row_shapes, prefix):
        if name not in table.column_names:
            raise InputError(f"the stored training has no column {name!r}; different code wrote it")
        values = table[name].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        leaves.append(decode_array(values, (len(table), *row_shape.shape), row_shape.dtype))
    return jax.tree.unflatten(jax.tree.structure(row_shapes), leaves)
