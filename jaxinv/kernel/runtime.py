"""Compiled kernels, and their cache in memory."""

import threading
from collections.abc import Hashable, Sequence

import jax
import numpy as np
from cachetools import LRUCache, cached
from jaxtyping import PyTree

from jaxinv.kernel.cpu import CpuExecutable, CpuTarget
from jaxinv.kernel.errors import DeviceMismatchError, UnsupportedOperationError
from jaxinv.kernel.frontend import OUTPUT_COUNT_FIELD, RunFunction, TracedProgram, describe_leaf, trace_program
from jaxinv.kernel.gpu import GpuExecutable, GpuTarget
from jaxinv.kernel.layout import allocate_bytes, count_bytes, pack_per_run, pack_shared, unpack_outputs
from jaxinv.kernel.rules.registry import as_storage_array

Target = CpuTarget | GpuTarget
CHECKED_RUN_COUNT = 8  # of a GPU kernel's first launch


class Kernel:
    """A function of one run, compiled to be mapped over any number of runs. Threads may call it concurrently."""

    def __init__(self, program: TracedProgram, target: Target) -> None:
        self._program = program
        self.output_structure = program.output_structure
        self._executable = create_executable(program, target)
        self._executable.compile()
        self._is_verified = isinstance(target, CpuTarget)

    def __call__(self, shared: PyTree, per_run: PyTree) -> PyTree:
        """Return the function's outputs, with a first axis of runs."""
        return self.launch(self.pack_shared(shared), per_run)

    def pack_shared(self, shared: PyTree, output_count: int | None = None) -> np.ndarray:
        """Pack the shared arguments for `launch`, which then writes only the first `output_count` output leaves."""
        count = len(self._program.output_fields) if output_count is None else output_count
        return pack_shared([OUTPUT_COUNT_FIELD, *self._program.shared_fields], [count, *jax.tree.leaves(shared)])

    def launch(self, packed_shared: np.ndarray, per_run: PyTree) -> PyTree:
        """Return the function's outputs, with a first axis of runs. Leaves that were not requested are None."""
        leaves = jax.tree.leaves(per_run)
        outputs = self._run_executable(self._executable, packed_shared, leaves)
        if not self._is_verified:
            self._compare_with_cpu(packed_shared, leaves, outputs)
        skipped = [None] * (len(self._program.output_fields) - len(outputs))
        return jax.tree.unflatten(self._program.output_structure, [*outputs, *skipped])

    def _run_executable(
        self, executable: CpuExecutable | GpuExecutable, packed_shared: np.ndarray, leaves: Sequence[np.ndarray]
    ) -> list[np.ndarray | jax.Array]:
        run_count = len(leaves[0])
        column_count = executable.count_columns(run_count)
        output_count = packed_shared[: OUTPUT_COUNT_FIELD.end].view(OUTPUT_COUNT_FIELD.dtype).item()
        fields = self._program.output_fields[:output_count]
        output = allocate_bytes(count_bytes(fields) * column_count)
        per_run = pack_per_run(self._program.per_run_fields, leaves, column_count)
        executable.launch(packed_shared, per_run, output, column_count)
        return unpack_outputs(fields, output, column_count, run_count)

    def _compare_with_cpu(
        self, packed_shared: np.ndarray, leaves: Sequence[np.ndarray], outputs: Sequence[np.ndarray | jax.Array]
    ) -> None:
        runs = np.linspace(0, len(leaves[0]) - 1, CHECKED_RUN_COUNT).astype(int)
        reference = CpuExecutable(self._program, CpuTarget.detect_host())
        reference.compile()
        expected = self._run_executable(reference, packed_shared, [leaf[runs] for leaf in leaves])
        for position, (field, values) in enumerate(zip(self._program.output_fields, expected, strict=False)):
            on_gpu, on_cpu = (as_storage_array(each, field.dtype) for each in (outputs[position][runs], values))
            if on_gpu.tobytes() != on_cpu.tobytes():
                raise DeviceMismatchError(
                    f"output {position} of a kernel differs between the GPU and the CPU, which must agree bit for "
                    f'bit: {on_gpu.ravel()} against {on_cpu.ravel()}. Set backend = "xla" to run without kernels'
                )
        self._is_verified = True


def create_executable(program: TracedProgram, target: Target) -> CpuExecutable | GpuExecutable:
    """Return the executable of `program` for a CPU or GPU target."""
    return CpuExecutable(program, target) if isinstance(target, CpuTarget) else GpuExecutable(program, target)


def get_target(device: jax.Device | None = None) -> Target:
    """Return the target for one of JAX's devices; by default, the host CPU."""
    if device is None or device.platform == "cpu":
        return CpuTarget.detect_host()
    if "cuda" not in device.client.platform_version.lower():
        raise UnsupportedOperationError(f"kernels run on CPUs and NVIDIA GPUs, and the device is {device.device_kind}")
    return GpuTarget(device.local_hardware_id, float(device.compute_capability))


def _get_cache_key(function: RunFunction, shared: PyTree, per_run: PyTree, target: Target) -> Hashable:
    shared_leaves, shared_structure = jax.tree.flatten(shared)
    run_leaves, run_structure = jax.tree.flatten(per_run)
    types = (*map(describe_leaf, shared_leaves), *(describe_leaf(leaf, 1) for leaf in run_leaves))
    return function, shared_structure, run_structure, types, target, jax.config.jax_enable_x64


@cached(LRUCache(512), key=_get_cache_key, condition=threading.Condition(), info=True)
def _compile_once(function: RunFunction, shared: PyTree, per_run: PyTree, target: Target) -> Kernel | str:
    """Return the kernel, or why there is none: a caller that falls back to XLA asks again with each call."""
    try:
        return Kernel(trace_program(function, shared, per_run), target)
    except UnsupportedOperationError as error:
        return str(error)


def compile_kernel(function: RunFunction, shared: PyTree, per_run: PyTree, target: Target | None = None) -> Kernel:
    """Compile `function(shared, arguments of one run)`, or return the kernel that is cached for these shapes.

    >>> values = np.array([1.0, 2.0], np.float32)
    >>> compile_kernel(lambda factor, value: factor * value, 3.0, values)(3.0, values).tolist()
    [3.0, 6.0]

    Args:
        function: A pure JAX function. It is the cache's key, so pass an equal one to reuse a kernel.
        shared: A pytree of the arguments that all runs share.
        per_run: A pytree with at least one leaf, whose leaves have a first axis of runs.
        target: By default the host CPU.

    Raises:
        UnsupportedOperationError: The function uses an operation or a dtype that has no lowering rule.
    """
    kernel = _compile_once(function, shared, per_run, target or get_target())
    if isinstance(kernel, str):
        raise UnsupportedOperationError(kernel)
    return kernel


def check_support(function: RunFunction, shared: PyTree, per_run: PyTree) -> None:
    """Raise the `UnsupportedOperationError` that `compile_kernel` would, without generating code."""
    CpuExecutable(trace_program(function, shared, per_run), CpuTarget.detect_host())


def count_compilations() -> int:
    """Return how many kernels this process has compiled."""
    return int(_compile_once.cache_info().misses)
