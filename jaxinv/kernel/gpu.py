"""The NVIDIA target: each run is a thread."""

from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from jaxinv.kernel.emitter import Emitter
from jaxinv.kernel.frontend import TracedProgram, lower_program
from jaxinv.kernel.layout import round_up
from jaxinv.kernel.tensor import LoweringOptions
from jaxinv.kernel.toolchain import initialize_llvm, load_or_compile, parse_module

LOWERING_OPTIONS = LoweringOptions(platform="cuda", max_register_elements=48, unroll_budget=320, min_ring_length=128)
THREADS_PER_BLOCK = 128
_WARP_SIZE = 32
_MAX_SCRATCH_BYTES = 2**31  # of one launch; with more, each thread takes several runs in turn


class GpuTarget(NamedTuple):
    """An NVIDIA GPU to compile for."""

    ordinal: int  # of the CUDA device
    compute_capability: float = 9.0

    @property
    def architecture(self) -> str:
        """The driver compiles PTX for any later GPU. Version 8.0 adds a minimum and a maximum that propagate NaN."""
        return "sm_80" if self.compute_capability >= 8 else "sm_60"


class _GpuEmitter(Emitter):
    address_space = " addrspace(1)"


class GpuExecutable:
    """A lowered program, which can be launched once it has been compiled."""

    def __init__(self, program: TracedProgram, target: GpuTarget) -> None:
        self._target = target
        self._lowered = lower_program(program, LOWERING_OPTIONS)
        self.scratch_bytes = self._lowered.procedure.scratch_bytes  # for each run

    def generate_ir(self) -> str:
        """The threads of a warp interleave their scratch memory, so that their accesses coalesce."""
        procedure, flushes_subnormals = self._lowered
        body, declarations = _GpuEmitter(set(), 1, _WARP_SIZE).emit_runs(procedure)
        pointer = "ptr addrspace(1) noalias"
        return f"""
            define ptx_kernel void @run_kernel(
                {pointer} readonly %shared, {pointer} readonly %per_run, {pointer} %output, {pointer} %all_scratch,
                i64 %run_count
            ) nounwind "denormal-fp-math-f32"="{"preserve-sign" if flushes_subnormals else "ieee"}" {{
                %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
                %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
                %block_count = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
                %block_start = mul i32 %block, {THREADS_PER_BLOCK}
                %index = add i32 %block_start, %thread
                %thread_count = mul i32 %block_count, {THREADS_PER_BLOCK}
                %first_run = zext i32 %index to i64
                %run_step = zext i32 %thread_count to i64
                %scratch_column = urem i64 %first_run, {_WARP_SIZE}
                %warp_start = sub i64 %first_run, %scratch_column
                %scratch_offset = mul i64 %warp_start, {procedure.scratch_bytes}
                %scratch = getelementptr i8, ptr addrspace(1) %all_scratch, i64 %scratch_offset
                %has_run = icmp slt i64 %first_run, %run_count
                br i1 %has_run, label %runs, label %done
                {body}
            }}
            declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
            declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
            declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
            {declarations}
        """

    def generate_ptx(self) -> bytes:
        """Return the kernel as PTX assembly."""
        initialize_llvm()
        text = self.generate_ir()
        architecture = self._target.architecture
        machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(architecture, opt=2)
        return load_or_compile(text, architecture, lambda: machine.emit_assembly(parse_module(text, machine)).encode())

    def compile(self) -> None:
        """Compile the kernel, and load it for `launch`."""
        from jaxinv.kernel.cuda_driver import LoadedKernel  # needs the `cuda` extra

        self._kernel = LoadedKernel(self.generate_ptx(), "run_kernel", self._target.ordinal)

    def count_columns(self, run_count: int) -> int:
        """Return `run_count`, padded to a multiple of the runs that execute together."""
        return round_up(run_count, _WARP_SIZE)

    def launch(self, shared: np.ndarray, per_run: np.ndarray, output: np.ndarray, column_count: int) -> None:
        """Run the kernel on `column_count` runs, and write their results to `output`."""
        block_count = round_up(column_count, THREADS_PER_BLOCK) // THREADS_PER_BLOCK
        block_count = max(1, min(block_count, _MAX_SCRATCH_BYTES // max(1, self.scratch_bytes * THREADS_PER_BLOCK)))
        total_scratch = self.scratch_bytes * min(block_count * THREADS_PER_BLOCK, column_count)
        self._kernel.launch([shared, per_run], output, total_scratch, column_count, block_count, THREADS_PER_BLOCK)
