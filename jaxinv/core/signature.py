"""The key under which anything that depends only on shapes is cached."""

from collections.abc import Hashable

import jax
from jaxtyping import PyTree


def get_signature(*trees: PyTree) -> Hashable:
    """Return what a compilation depends on: the tree structure, static fields and shapes."""
    leaves, structure = jax.tree.flatten(trees)
    return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)
