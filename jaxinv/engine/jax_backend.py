"""Start JAX's back end, and report a failure as an `InputError`."""

import socket

import jax

from jaxinv.errors import InputError


def start_backend() -> str:
    """Start JAX, and return the name of its default platform.

    Raises:
        InputError: A platform that JAX_PLATFORMS or an installed plug-in requires cannot be started.
    """
    try:
        return jax.default_backend()
    except (AssertionError, RuntimeError) as error:  # JAX skips CUDA without a GPU, and then fails an assertion
        cause = str(error) or "no GPU was found"
        raise InputError(
            f"JAX cannot start on {socket.gethostname()} with JAX_PLATFORMS={jax.config.jax_platforms or ''}: {cause}. "
            "A GPU must be visible, and needs the extra [cuda] or [cuda12]; JAX_PLATFORMS=cpu runs without one"
        ) from None
