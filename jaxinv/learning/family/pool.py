"""Stack pytrees of several structures into one group of arrays for each structure."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey, KeyPath
from jax.typing import ArrayLike

from jaxinv.core import require
from jaxinv.core.arrays import is_key

TreeT = TypeVar("TreeT")

MAX_GROUPS = 64  # each is simulated in every period, and adds to the compilation
MAX_POOL_ELEMENTS = 2**28
_CDF_TABLE_KEY = GetAttrKey("thresholds")  # a vector whose last value may be repeated without changing its meaning


def stack_by_structure(trees: Sequence[TreeT]) -> tuple[TreeT, ...]:
    """Return a pytree for each distinct structure and shapes in `trees`, whose arrays have a first axis of members.

    CDF tables of different lengths are padded to share a group.

    Raises:
        ParameterError: If there are more than `MAX_GROUPS` groups, or `MAX_POOL_ELEMENTS` elements.
    """
    rows_by_signature = defaultdict[tuple[jax.tree_util.PyTreeDef, Hashable], list[list[ArrayLike]]](list)
    for tree in trees:
        paths_and_leaves, structure = jax.tree.flatten_with_path(tree)
        shapes = tuple(None if _is_cdf_table(path, leaf) else np.shape(leaf) for path, leaf in paths_and_leaves)
        rows_by_signature[structure, shapes].append([leaf for _, leaf in paths_and_leaves])
    require(
        len(rows_by_signature) <= MAX_GROUPS,
        "trained_on",
        f"its instances have {len(rows_by_signature):,} different shapes, and the limit is {MAX_GROUPS}; vary fewer "
        "static parameters (marked * in the reference)",
    )
    columns = {signature: list(zip(*rows, strict=True)) for signature, rows in rows_by_signature.items()}
    element_count = sum(len(column) * max(map(np.size, column)) for group in columns.values() for column in group)
    require(
        element_count <= MAX_POOL_ELEMENTS,
        "trained_on",
        f"its instances have {element_count:,} array elements, and the limit is {MAX_POOL_ELEMENTS:,}; "
        "reduce `instances`",
    )
    return tuple(jax.tree.unflatten(structure, map(_stack_leaves, group)) for (structure, _), group in columns.items())


def _is_cdf_table(path: KeyPath, leaf: ArrayLike) -> bool:
    return path[-1] == _CDF_TABLE_KEY and np.ndim(leaf) == 1 and getattr(leaf, "dtype", None) == np.uint32


def _stack_leaves(leaves: Sequence[np.ndarray]) -> np.ndarray | jax.Array:
    if is_key(leaves[0]):
        return jnp.stack(leaves)
    if len(set(map(np.shape, leaves))) == 1:
        return np.array(leaves)
    length = max(map(len, leaves))
    return np.array([np.pad(leaf, (0, length - len(leaf)), "edge") for leaf in leaves])
