"""Load and launch PTX through NVIDIA's bindings of the CUDA driver."""

import contextlib
import ctypes
import weakref
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from jaxinv.errors import InputError

try:
    from cuda.bindings import driver
except ImportError:
    raise InputError(
        'running kernels on a GPU needs the package cuda-bindings; install the extra "cuda" or "cuda12", or set '
        'backend = "xla"'
    ) from None

T = TypeVar("T")


def _check_status(status: driver.CUresult) -> None:
    if status != driver.CUresult.CUDA_SUCCESS:
        raise OSError(f"the CUDA driver reported {status.name}")


def _get_result(response: tuple[driver.CUresult, T]) -> T:
    _check_status(response[0])
    return response[1]


@cache
def _retain_context(ordinal: int) -> driver.CUcontext:
    """Return the device's primary context, which JAX uses too."""
    _check_status(*driver.cuInit(0))
    return _get_result(driver.cuDevicePrimaryCtxRetain(_get_result(driver.cuDeviceGet(ordinal))))


class LoadedKernel:
    """A kernel whose parameters are its input buffers, an output buffer, scratch memory, and a 64-bit count."""

    def __init__(self, ptx: bytes, name: str, ordinal: int) -> None:
        self._context = _retain_context(ordinal)
        _check_status(*driver.cuCtxSetCurrent(self._context))
        image = np.frombuffer(ptx + b"\0", np.uint8)
        module = _get_result(driver.cuModuleLoadData(image.ctypes.data))
        weakref.finalize(self, driver.cuModuleUnload, module).atexit = False
        self._function = _get_result(driver.cuModuleGetFunction(module, name.encode()))

    def launch(
        self,
        inputs: Sequence[np.ndarray],
        output: np.ndarray,
        scratch_bytes: int,
        count: int,
        block_count: int,
        block_size: int,
    ) -> None:
        """Copy the inputs to the device, run, and fill `output`. Each call has a stream, so threads overlap."""
        _check_status(*driver.cuCtxSetCurrent(self._context))
        stream = _get_result(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(driver.cuStreamDestroy, stream)
            pointers = []
            for byte_count in (*(buffer.nbytes for buffer in inputs), output.nbytes, scratch_bytes):
                pointers.append(_get_result(driver.cuMemAllocAsync(max(byte_count, 1), stream)))
                cleanup.callback(driver.cuMemFreeAsync, pointers[-1], stream)
            for pointer, buffer in zip(pointers, inputs, strict=False):
                _check_status(*driver.cuMemcpyHtoDAsync(pointer, buffer.ctypes.data, buffer.nbytes, stream))
            arguments = (*map(int, pointers), count), (*[ctypes.c_void_p] * len(pointers), ctypes.c_longlong)
            grid = block_count, 1, 1
            block = block_size, 1, 1
            _check_status(*driver.cuLaunchKernel(self._function, *grid, *block, 0, stream, arguments, 0))
            _check_status(*driver.cuMemcpyDtoHAsync(output.ctypes.data, pointers[-2], output.nbytes, stream))
            _check_status(*driver.cuStreamSynchronize(stream))
