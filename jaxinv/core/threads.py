"""Propagate JAX's thread-local configuration to worker threads."""

from collections.abc import Callable
from contextvars import copy_context
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
ResultT = TypeVar("ResultT")


def bind_thread_context(function: Callable[P, ResultT]) -> Callable[P, ResultT]:
    """Return `function`, bound to this thread's precision, default device and context variables."""
    context = copy_context()
    enable_x64 = jax.config.jax_enable_x64
    matmul_precision = jax.config.jax_default_matmul_precision
    device = jax.config.jax_default_device

    def call_in_context(*arguments: P.args, **keywords: P.kwargs) -> ResultT:
        with jax.enable_x64(enable_x64), jax.default_matmul_precision(matmul_precision), jax.default_device(device):
            return context.copy().run(function, *arguments, **keywords)

    return call_in_context
