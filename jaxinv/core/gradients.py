"""Raise an error on differentiation where JAX would return a misleading zero gradient."""

from functools import partial

import jax
from jaxtyping import PyTree

from jaxinv.errors import InputError


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def forbid_gradient(value: PyTree, message: str) -> PyTree:
    """Return `value`. Differentiating with respect to anything it depends on raises `InputError(message)`."""
    return value


@forbid_gradient.defjvp
def _raise_on_differentiation(message: str, primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    raise InputError(message)
