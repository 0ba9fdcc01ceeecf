"""Select devices, compiler options and precision for the current thread."""

import contextlib
import os
from collections.abc import Iterator
from functools import cache

import jax

from jaxinv.core.backends import Backend
from jaxinv.engine.platforms import CPU, GPU, Platform

CompilerOption = bool | int | str

_ELEMENTS_PER_THREAD = 8
_LARGE_TILE_ELEMENTS = 2**22  # below this, library reductions and multi-core kernels cost more than they save
_WORKERS_PER_GPU = 2
_GPU_OPTIONS: dict[str, CompilerOption] = {
    "xla_gpu_exclude_nondeterministic_ops": True,  # also disables autotuning, which changes the rounding
    # XLA's default list plus WHILE, so that the GPU itself evaluates the condition of a dynamic loop.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE",
}


def get_compiler_options(tile_elements: int, platform: Platform | None = None) -> dict[str, CompilerOption]:
    """Return the XLA options for a tile of `tile_elements` array elements on `platform` (default: this thread's)."""
    options = _GPU_OPTIONS if _uses_gpu(platform) else _build_cpu_options(tile_elements)
    return {name: value for name, value in options.items() if _is_option_supported(name, value)}


def _build_cpu_options(tile_elements: int) -> dict[str, CompilerOption]:
    options: dict[str, CompilerOption] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # runs kernels sequentially on one core
    }
    if tile_elements < _LARGE_TILE_ELEMENTS:
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


@cache
def _is_option_supported(name: str, value: CompilerOption) -> bool:
    """Return whether XLA accepts an option. One that a new version has renamed must not fail every run."""
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _uses_gpu(platform: Platform | None) -> bool:
    """Return whether work for `platform` runs on a GPU. Without a CPU back end, the GPU runs the CPU's tiles too."""
    return (platform or get_platform()).is_gpu or not get_cpu_device()


def get_platform() -> Platform:
    """Return the platform of this thread's default device."""
    device = jax.config.jax_default_device or jax.default_backend()
    return CPU if getattr(device, "platform", device) == "cpu" else GPU


def count_parallel_elements(run_count: int, footprint: int, backend: Backend) -> int:
    """Return how many array elements a device processes in parallel. Unlike a kernel, XLA parallelizes within a run."""
    return run_count * (footprint if backend == "xla" else min(footprint, _ELEMENTS_PER_THREAD))


def select_platform(parallel_elements: int, default_platform: Platform) -> Platform:
    """Return `default_platform`, or the CPU if `parallel_elements` is too small to benefit from a GPU.

    The result determines tiles and chunks, so it must not depend on which devices this process has.
    """
    return CPU if parallel_elements < default_platform.min_parallel_elements else default_platform


@cache
def get_cpu_device() -> jax.Device | None:
    """Return the CPU device, or None if JAX_PLATFORMS excludes it."""
    platforms = jax.config.jax_platforms
    return jax.local_devices(backend="cpu")[0] if not platforms or "cpu" in platforms else None


def use_platform(platform: Platform) -> contextlib.AbstractContextManager[object]:
    """Return a context in which this thread's default device belongs to `platform`, if there is such a device."""
    device = jax.local_devices()[0] if platform.is_gpu else get_cpu_device()
    if device and get_platform().is_gpu != platform.is_gpu:
        return jax.default_device(device)
    return contextlib.nullcontext()


def list_worker_devices(worker_count: int | None = None, platform: Platform | None = None) -> list[jax.Device]:
    """Return a device for each worker.

    Args:
        worker_count: Defaults to one per core, or two per GPU: while the GPU runs one worker's call, the other builds
            its next arguments and converts its last outcome to rows.
        platform: Defaults to this thread's.
    """
    if _uses_gpu(platform):
        devices = jax.local_devices()
        default_count = _WORKERS_PER_GPU * len(devices)
    else:
        devices = jax.local_devices(backend="cpu")
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        default_count = max(core_count, len(devices))
    return [devices[index % len(devices)] for index in range(worker_count or default_count)]


@contextlib.contextmanager
def set_precision(precision: str) -> Iterator[None]:
    """Set the precision for this thread only. A GPU's default matmul (TF32) is too coarse for value iteration."""
    with jax.enable_x64(precision == "float64"), jax.default_matmul_precision("highest"):
        yield
