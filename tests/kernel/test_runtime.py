"""Launching kernels, caching them, and the GPU's entry point."""

import ctypes
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest

from jaxinv.kernel import DeviceMismatchError, compile_kernel, cpu, gpu
from jaxinv.kernel.cpu import CpuExecutable, CpuTarget
from jaxinv.kernel.frontend import trace_program
from jaxinv.kernel.gpu import GpuTarget
from jaxinv.kernel.runtime import Kernel, count_compilations
from jaxinv.kernel.toolchain import CACHE_SUFFIX, initialize_llvm

VALUES = np.random.default_rng(0).normal(size=(700, 60)).astype(np.float32)


def smooth_values(weight, values):
    """It needs scratch memory, and its loop's length differs between runs."""

    def smooth_once(carry):
        return carry[0] + 1, weight * carry[1] + jnp.roll(carry[1], 1) / 4

    return jax.lax.while_loop(lambda carry: abs(carry[1]).max() > 0.5, smooth_once, (0, values))


def test_one_kernel_serves_any_number_of_runs_and_any_shared_values():
    compilation_count = count_compilations()
    for weight, run_count in ((0.5, 700), (0.25, 1), (0.125, 33)):
        values = VALUES[:run_count]
        counts, smoothed = compile_kernel(smooth_values, weight, values)(weight, values)
        expected_counts, expected = jax.vmap(smooth_values, (None, 0))(weight, values)
        np.testing.assert_array_equal(counts, expected_counts)
        np.testing.assert_array_equal(smoothed, expected)  # products with powers of two are exact
    assert count_compilations() <= compilation_count + 1


def test_outputs_that_are_not_requested_are_not_written():
    kernel = compile_kernel(smooth_values, 0.5, VALUES)
    counts, smoothed = kernel.launch(kernel.pack_shared(0.5, output_count=1), VALUES)
    assert smoothed is None
    np.testing.assert_array_equal(counts, kernel(0.5, VALUES)[0])


def test_a_launch_restores_the_threads_floating_point_mode():
    tiny = np.float32(1e-20)
    assert compile_kernel(lambda _, value: value * value, None, tiny[None])(None, tiny[None]) == 0
    assert tiny * tiny > 0


@pytest.mark.parametrize("size", [8, 320])
def test_subnormals_are_flushed_whether_or_not_their_operands_are_unrolled_into_constants(size):
    def underflow(_, value):
        return jnp.arange(1.0, size + 1) * 1e-30 * 1e-12 * 1e30 + value

    assert not compile_kernel(underflow, None, np.zeros(1, np.float32))(None, np.zeros(1, np.float32)).any()


def test_simplifications_around_zero_change_no_bit():
    def clamp_and_round(_, value):
        clamped = jnp.maximum(value, 0)
        return jnp.maximum(jnp.round(clamped), 0), clamped > 0, jnp.maximum(jnp.round(value), 0) > 0

    values = np.array([np.nan, -np.inf, -1, -0.5, -0.0, 0, 0.49999997, 0.5, 0.50000006, 1.5, np.inf], np.float32)
    outputs = compile_kernel(clamp_and_round, None, values)(None, values)
    expected = jax.jit(clamp_and_round)(None, values)
    assert [output.tobytes() for output in outputs[1:]] == [np.asarray(each).tobytes() for each in expected[1:]]
    np.testing.assert_array_equal(outputs[0], expected[0])
    assert not np.signbit(outputs[0]).any()


def test_machine_code_is_cached_on_disk_and_a_damaged_entry_is_replaced(tmp_path, monkeypatch):
    program = trace_program(smooth_values, 0.5, VALUES)
    expected = Kernel(program, CpuTarget.detect_host())(0.5, VALUES)[1]
    emitted = []
    emit = cpu.emit_in_source_order
    monkeypatch.setattr(cpu, "emit_in_source_order", lambda *arguments: emitted.append(1) or emit(*arguments))
    previous_directory = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        for is_damaged, emission_count in ((False, 1), (False, 1), (True, 2), (False, 2)):
            if is_damaged:
                (entry,) = tmp_path.glob(f"*{CACHE_SUFFIX}")
                entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
            np.testing.assert_array_equal(Kernel(program, CpuTarget.detect_host())(0.5, VALUES)[1], expected)
            assert len(emitted) == emission_count
    finally:
        jax.config.update("jax_compilation_cache_dir", previous_directory)


@pytest.mark.parametrize(
    ("triple", "cpu_name", "features"),
    [("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+avx512f"), ("aarch64-unknown-linux-gnu", "generic", "")],
)
def test_code_is_generated_for_other_processors(triple, cpu_name, features):
    executable = CpuExecutable(trace_program(smooth_values, 0.5, VALUES), CpuTarget(triple, cpu_name, features))
    assert cpu.emit_in_source_order(executable.generate_ir(), executable.create_target_machine()).startswith(b"\x7fELF")


class EmulatedKernel:
    """Stands in for the CUDA driver: it runs the GPU's IR on the CPU, one thread after another."""

    corrupts_output = False

    def __init__(self, text, name, ordinal):
        text = text.replace("ptx_kernel ", "").replace(" addrspace(1)", "")
        for register in ("tid", "ctaid", "nctaid"):
            intrinsic = f"i32 @llvm.nvvm.read.ptx.sreg.{register}.x()"
            text = text.replace(f"call {intrinsic}", f"load i32, ptr @{register}")
            text = text.replace(f"declare {intrinsic}", f"@{register} = global i32 0")
        machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)
        self._function = signature(self._engine.get_function_address(name))

    def launch(self, inputs, output, scratch_bytes, count, block_count, block_size):
        scratch = np.zeros(scratch_bytes + 4096, np.uint8)
        for block, thread in np.ndindex(block_count, block_size):
            for register, value in (("tid", thread), ("ctaid", block), ("nctaid", block_count)):
                ctypes.c_int32.from_address(self._engine.get_global_value_address(register)).value = value
            self._function(*(buffer.ctypes.data for buffer in (*inputs, output, scratch)), count)
        assert not scratch[scratch_bytes:].any()
        output[:4] ^= self.corrupts_output


@pytest.fixture
def emulated_gpu(monkeypatch):
    initialize_llvm()
    monkeypatch.setitem(sys.modules, "jaxinv.kernel.cuda_driver", types.SimpleNamespace(LoadedKernel=EmulatedKernel))
    monkeypatch.setattr(gpu.GpuExecutable, "generate_ptx", gpu.GpuExecutable.generate_ir)
    return GpuTarget(0)


@pytest.mark.parametrize("max_scratch_bytes", [2**31, 2**17])
def test_the_gpu_entry_point_covers_every_run(max_scratch_bytes, emulated_gpu, monkeypatch):
    monkeypatch.setattr(gpu, "_MAX_SCRATCH_BYTES", max_scratch_bytes)
    outputs = Kernel(trace_program(smooth_values, 0.3, VALUES), emulated_gpu)(0.3, VALUES)
    jax.tree.map(np.testing.assert_array_equal, outputs, compile_kernel(smooth_values, 0.3, VALUES)(0.3, VALUES))


def test_a_gpu_that_differs_from_the_cpu_in_one_run_is_an_error(emulated_gpu, monkeypatch):
    monkeypatch.setattr(EmulatedKernel, "corrupts_output", True)
    with pytest.raises(DeviceMismatchError, match="output 0 of a kernel differs between the GPU and the CPU"):
        Kernel(trace_program(smooth_values, 0.3, VALUES), emulated_gpu)(0.3, VALUES)


LINK_IN_FRAGMENTED_ADDRESS_SPACE = """
import ctypes, mmap
import numpy as np
from jaxinv.kernel import compile_kernel, cpu

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
cpu.initialize_llvm()
linker = cpu._create_linker()


def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))


def fragment_address_space():
    size = 2**33
    start = reserve(size)
    while reserve(mmap.PAGESIZE) > start:
        pass
    libc.munmap(ctypes.c_size_t(start + size - mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE))
    return linker


cpu._create_linker = fragment_address_space
values = np.array([1.0, 2.0], np.float32)
print(compile_kernel(lambda _, value: 2.5 * value, None, values)(None, values).tolist())
"""


def test_kernel_links_when_the_next_two_free_pages_are_gigabytes_apart():
    """Code reaches its constants by 32-bit offsets, so a linker that maps the two separately aborts the process."""
    output = subprocess.check_output([sys.executable, "-c", LINK_IN_FRAGMENTED_ADDRESS_SPACE], text=True)
    assert output.strip() == "[2.5, 5.0]"
