"""The CPU target: each run is a SIMD lane."""

import ctypes
import itertools
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, Self

import llvmlite.binding as llvm
import numpy as np

from jaxinv.kernel.buffers import Buffer, LoopBlock, MemoryAccess, walk_instructions
from jaxinv.kernel.divergence import Divergent, find_divergent
from jaxinv.kernel.emitter import Emitter, Value
from jaxinv.kernel.errors import UnsupportedOperationError
from jaxinv.kernel.frontend import TracedProgram, lower_program
from jaxinv.kernel.graph import INT32, GraphNode
from jaxinv.kernel.layout import allocate_bytes, round_up
from jaxinv.kernel.tensor import MAX_PERMUTED_ELEMENTS, LoweringOptions
from jaxinv.kernel.toolchain import emit_in_source_order, initialize_llvm, load_or_compile

LOWERING_OPTIONS = LoweringOptions(platform="cpu", max_register_elements=16, unroll_budget=128, min_ring_length=4)
_MAX_SHORT_INSTRUCTIONS = 1024
_MAX_SHORT_SCRATCH_BYTES = 256
_MAX_DIVERGENT_LANES = 8  # every lane waits for the slowest
_CACHE_BYTES = 2**18  # of scratch memory, past which one vector per value is faster if memory is the bottleneck
_COMPUTE_BOUND_CACHE_BYTES = 2**22  # the same, if arithmetic is
_COMPUTE_BOUND_INTENSITY = 3.0  # operations for each memory access; the benchmarks cross between 2.6 and 3.4
_MAX_SCRATCH_BYTES = 2**26  # above which the lane count is reduced to save memory
_PARAMETERS = "ptr noalias %shared, ptr noalias %per_run, ptr noalias %output, ptr noalias %scratch, i64 %run_count"
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)
_LIBRARY_NUMBERS = itertools.count()


class _ControlRegister(NamedTuple):
    """The IR that saves, sets and restores an architecture's floating-point mode."""

    declarations: str
    enter: str
    leave: str
    default_mode: int  # round to nearest, with no traps
    flush_bits: int


_CONTROL_REGISTERS = {
    "x86_64": _ControlRegister(
        "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
        "%saved = alloca i32\n%mode = alloca i32\ncall void @llvm.x86.sse.stmxcsr(ptr %saved)\n"
        "store i32 {mode}, ptr %mode\ncall void @llvm.x86.sse.ldmxcsr(ptr %mode)",
        "call void @llvm.x86.sse.ldmxcsr(ptr %saved)",
        0x1F80,
        0x8040,
    ),
    "aarch64": _ControlRegister(
        "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
        "%saved = call i64 @llvm.aarch64.get.fpcr()\ncall void @llvm.aarch64.set.fpcr(i64 {mode})",
        "call void @llvm.aarch64.set.fpcr(i64 %saved)",
        0,
        1 << 24,
    ),
}


class CpuTarget(NamedTuple):
    """An instruction set. Neither it nor the number of lanes changes a result."""

    triple: str
    cpu_name: str
    features: str
    lane_count: int | None = None  # by default it follows from the vector width and the program

    @classmethod
    @cache
    def detect_host(cls) -> Self:
        """Return the target of the CPU that this process runs on."""
        initialize_llvm()
        features = "" if "apple" in llvm.get_process_triple() else llvm.get_host_cpu_features().flatten()
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def architecture(self) -> str:
        """The first part of the target triple, such as x86_64."""
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register, in bytes."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


class _CpuEmitter(Emitter):
    def __init__(self, divergent: Divergent, lane_count: int, has_permutes: bool) -> None:
        super().__init__(divergent, lane_count, lane_count)
        self._has_permutes = has_permutes and lane_count % MAX_PERMUTED_ELEMENTS == 0

    def emit_load(self, buffer: Buffer, offset: Value) -> Value:
        is_small_table = (
            MAX_PERMUTED_ELEMENTS // 2 <= buffer.size <= MAX_PERMUTED_ELEMENTS
            and self.count_lanes(buffer) == 1 < offset.lane_count
        )
        if self._has_permutes and is_small_table and buffer.dtype.itemsize == 4:
            return self._emit_permutation(buffer, offset)
        return super().emit_load(buffer, offset)

    def _emit_permutation(self, buffer: Buffer, offset: Value) -> Value:
        """Index a table that fits in one AVX2 register, which is several times faster than a gather."""

        def emit_shuffle(left: Value, right: Value, lanes: Iterable[int]) -> Value:
            order = [f"i32 {lane}" for lane in lanes]
            text = f"shufflevector {left}, {right}, <{len(order)} x i32> <{', '.join(order)}>"
            return self.emit_value(text, left.dtype, len(order))

        width = MAX_PERMUTED_ELEMENTS
        address = self.emit_address(buffer, Value("0", INT32, 1))
        table = self.emit_value(f"load <{buffer.size} x i32>, {address}, align 4", INT32, buffer.size)
        table = emit_shuffle(table, table, range(width))
        pieces = []
        for start in range(0, self.lane_count, width):
            arguments = [str(table), str(emit_shuffle(offset, offset, range(start, start + width)))]
            pieces.append(self.emit_value(self.format_call("x86.avx2.permd", table.type, arguments), INT32, width))
        while len(pieces) > 1:
            lanes = range(2 * pieces[0].lane_count)
            pieces = [emit_shuffle(*pair, lanes) for pair in zip(pieces[::2], pieces[1::2], strict=True)]
        return self.emit_cast("bitcast", pieces[0], buffer.dtype)

    def emit_operation(self, node: GraphNode, operands: list[Value]) -> Value:
        if node.operation in ("min", "max") and node.dtype.kind == "f":
            return self._emit_extremum(node, *operands)
        return super().emit_operation(node, operands)

    def _emit_extremum(self, node: GraphNode, left: Value, right: Value) -> Value:
        """x86 has no IEEE 754 minimum or maximum, and LLVM's expansion is twice as long as these."""
        bound = node.operands[1]
        is_better = "lt" if node.operation == "min" else "gt"
        if bound.is_constant and not np.isnan(bound.value):
            wins_ties = bound.value == 0 and np.signbit(bound.value) == (node.operation == "min")
            comparison = is_better[0] + "e" if wins_ties else is_better
            return self.emit_select(self.emit_binary(comparison, right, left), right, left)
        # The two orders agree except on NaN and on zeros of unlike sign. For a minimum, the union of bits settles both.
        integer = np.dtype(f"i{node.dtype.itemsize}")
        first, second = (
            self.emit_cast("bitcast", self.emit_select(self.emit_binary(is_better, *pair), *pair), integer)
            for pair in ((left, right), (right, left))
        )
        merged = self.emit_binary("or", first, second)
        if node.operation == "max":  # +0 wins, so clear the sign bit if the two differ in it
            sign = self.emit_binary(
                "and", self.emit_binary("xor", first, second), first.create_integer(np.iinfo(integer).min)
            )
            merged = self.emit_binary("xor", merged, sign)
        return self.emit_cast("bitcast", merged, node.dtype)


class CpuExecutable:
    """A lowered program, which can be launched once it has been compiled."""

    def __init__(self, program: TracedProgram, target: CpuTarget) -> None:
        if target.architecture not in _CONTROL_REGISTERS:
            raise UnsupportedOperationError(f"kernels cannot be generated for the architecture {target.architecture}")
        self._target = target
        self._lowered = lower_program(program, LOWERING_OPTIONS)
        self._divergent = find_divergent(self._lowered.procedure.instructions)
        self.lane_count = target.lane_count or self._choose_lane_count()

    def _choose_lane_count(self) -> int:
        procedure = self._lowered.procedure
        lane_count = self._target.vector_bytes // (4 if self._lowered.flushes_subnormals else 8)
        blocks = (each for each in self._divergent if isinstance(each, LoopBlock))
        if any(block.carried_buffers and not block.loop.next_condition.is_constant for block in blocks):
            lane_count = min(lane_count, _MAX_DIVERGENT_LANES)
        elif self._fits_cache(2 * lane_count):
            # Several vectors per value hide each other's latency, until their spills cost more than that saves.
            is_short = sum(1 for _ in walk_instructions(procedure.instructions)) <= _MAX_SHORT_INSTRUCTIONS
            lane_count *= 4 if is_short and procedure.scratch_bytes <= _MAX_SHORT_SCRATCH_BYTES else 2
        while lane_count > 1 and procedure.scratch_bytes * lane_count > _MAX_SCRATCH_BYTES:
            lane_count //= 2
        return lane_count

    def _fits_cache(self, lane_count: int) -> bool:
        byte_count = self._lowered.procedure.scratch_bytes * lane_count
        if _CACHE_BYTES < byte_count <= _COMPUTE_BOUND_CACHE_BYTES:
            return self._estimate_arithmetic_intensity() >= _COMPUTE_BOUND_INTENSITY
        return byte_count <= _CACHE_BYTES

    def _estimate_arithmetic_intensity(self) -> float:
        """Return the vector operations for each vector load or store. A loop's weight is its largest array's size."""
        operation_count = 0
        access_count = 0
        for block in walk_instructions(self._lowered.procedure.instructions):
            if isinstance(block, LoopBlock):
                buffers = (each.buffer for each in block.body if isinstance(each, MemoryAccess))
                sizes = [buffer.size for buffer in buffers if buffer in self._divergent]
                nodes = [each for each in block.body if isinstance(each, GraphNode) and each in self._divergent]
                operation_count += max(sizes, default=0) * len(nodes)
                access_count += max(sizes, default=0) * len(sizes)
        return operation_count / max(access_count, 1)

    def generate_ir(self) -> str:
        """Return the kernel as LLVM IR."""
        procedure, flushes_subnormals = self._lowered
        emitter = _CpuEmitter(self._divergent, self.lane_count, self._target.vector_bytes >= 32)
        body, declarations = emitter.emit_runs(procedure)
        register = _CONTROL_REGISTERS[self._target.architecture]
        subnormals = "preserve-sign" if flushes_subnormals else "ieee"
        vector_bits = 8 * self._target.vector_bytes
        # The body is a function of its own, or LLVM could move arithmetic across the change of mode.
        return f"""
            define internal void @run_lanes({_PARAMETERS}) noinline nounwind #0 {{
                %first_run = add i64 0, 0
                %run_step = add i64 0, {self.lane_count}
                %scratch_column = add i64 0, 0
                br label %runs
                {body}
            }}
            define void @run_kernel({_PARAMETERS}) nounwind {{
                {register.enter.format(mode=register.default_mode | register.flush_bits * flushes_subnormals)}
                call void @run_lanes({_PARAMETERS})
                {register.leave}
                ret void
            }}
            {register.declarations}
            {declarations}
            attributes #0 = {{
                "denormal-fp-math"="{subnormals}"
                "min-legal-vector-width"="{vector_bits}" "prefer-vector-width"="{vector_bits}"
            }}
        """

    def create_target_machine(self) -> llvm.TargetMachine:
        """Return LLVM's code generator for the target."""
        initialize_llvm()
        triple, cpu_name, features, _ = self._target
        return llvm.Target.from_triple(triple).create_target_machine(
            cpu_name, features, opt=2, reloc="pic", codemodel="small"
        )

    def compile(self) -> None:
        """Compile the kernel, and load it for `launch`."""
        text = self.generate_ir()
        machine = self.create_target_machine()
        code = load_or_compile(text, repr(self._target), lambda: emit_in_source_order(text, machine))
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("run_kernel")
        self._library = builder.link(_create_linker(), f"kernel{next(_LIBRARY_NUMBERS)}")  # owns the machine code
        self._function = _SIGNATURE(self._library["run_kernel"])

    def count_columns(self, run_count: int) -> int:
        """Return `run_count`, padded to a multiple of the runs that execute together."""
        return round_up(run_count, self.lane_count)

    def launch(self, shared: np.ndarray, per_run: np.ndarray, output: np.ndarray, column_count: int) -> None:
        """Run on the calling thread, without holding the GIL."""
        scratch = allocate_bytes(self._lowered.procedure.scratch_bytes * self.lane_count)
        self._function(*(buffer.ctypes.data for buffer in (shared, per_run, output, scratch)), column_count)


@cache
def _create_linker() -> llvm.LLJIT:
    """JITLink puts a kernel's code and constants in one mapping. RuntimeDyld may map them over 2 GB apart."""
    return llvm.create_lljit_compiler(use_jit_link=True)
