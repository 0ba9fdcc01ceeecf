"""The two back ends that map a function of one run over many runs: a fused kernel, or XLA."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Literal, NamedTuple

import jax
from jaxtyping import PyTree

from jaxinv.errors import InputError
from jaxinv.kernel import Kernel, UnsupportedOperationError, compile_kernel, get_target
from jaxinv.kernel.frontend import RunFunction

Backend = Literal["kernel", "xla"]
BackendSetting = Literal["auto", "kernel", "xla"]
XlaOptions = Mapping[str, bool | int | str]

# XLA vectorizes within a run. A kernel vectorizes across runs, so it needs scratch memory for a whole vector of them.
MAX_KERNEL_FOOTPRINT = 2**21
MAX_ITERATING_KERNEL_FOOTPRINT = 2**10  # where the benchmarks cross
_SETTING: ContextVar[BackendSetting] = ContextVar("backend", default="auto")


class BackendChoice(NamedTuple):
    """A back end, and the reason that it was chosen."""

    backend: Backend
    reason: str


@contextlib.contextmanager
def use_backend(setting: BackendSetting) -> Iterator[None]:
    """Apply a spec's `backend` to this thread's work."""
    token = _SETTING.set(setting)
    try:
        yield
    finally:
        _SETTING.reset(token)


def get_backend_setting() -> BackendSetting:
    """Return this thread's `backend` setting."""
    return _SETTING.get()


def choose_backend(footprint: int = 0, iterates: bool = False) -> BackendChoice:
    """Return the back end for a program, provided that its operations are supported.

    Args:
        footprint: The approximate number of array elements that a run keeps in memory.
        iterates: Whether it loops until convergence, so that a kernel's lanes wait for the slowest.
    """
    setting = get_backend_setting()
    if setting != "auto":
        return BackendChoice(setting, f'the spec sets backend = "{setting}"')
    limit = MAX_ITERATING_KERNEL_FOOTPRINT if iterates else MAX_KERNEL_FOOTPRINT
    if footprint > limit:
        return BackendChoice("xla", f"a run's footprint exceeds {limit:,} numbers, the limit for its kernel")
    return BackendChoice("kernel", "its operations are supported, and its footprint is within the limit")


def fall_back_to_xla(error: UnsupportedOperationError) -> BackendChoice:
    """Return the choice for a program that cannot be a kernel, or raise an `InputError` if the spec requires one."""
    if get_backend_setting() == "kernel":
        raise InputError(f'backend = "kernel", but {error}; use backend = "auto" or "xla"') from None
    return BackendChoice("xla", str(error))


def find_kernel(function: RunFunction, shared: PyTree, per_run: PyTree, footprint: int = 0) -> Kernel | None:
    """Return a kernel for this thread's default device, or None if XLA is to run the function."""
    if choose_backend(footprint).backend == "xla":
        return None
    device = jax.config.jax_default_device
    try:
        return compile_kernel(function, shared, per_run, get_target(device if isinstance(device, jax.Device) else None))
    except UnsupportedOperationError as error:
        fall_back_to_xla(error)
        return None


def map_runs(
    function: RunFunction, shared: PyTree, per_run: PyTree, footprint: int = 0, xla_options: XlaOptions | None = None
) -> PyTree:
    """Return `function(shared, arguments of one run)` for each run, as NumPy arrays with a first axis of runs.

    Args:
        function: A pure function. Compiled programs are cached by its identity.
        shared: The arguments that all runs share.
        per_run: The other arguments, whose leaves have a first axis of runs.
        footprint: The approximate number of array elements that a run keeps in memory.
        xla_options: The compiler options, if XLA runs it.
    """
    if kernel := find_kernel(function, shared, per_run, footprint):
        return kernel(shared, per_run)
    return jax.device_get(_vectorize(function, tuple((xla_options or {}).items()))(shared, per_run))


@lru_cache(256)
def _vectorize(function: RunFunction, options: tuple[tuple[str, bool | int | str], ...]) -> RunFunction:
    return jax.jit(jax.vmap(function, (None, 0)), compiler_options=dict(options) or None)
