"""Emit the LLVM IR of a procedure. A run is a SIMD lane, or with one lane a scalar thread.

The generated code expects these values, which each target's entry point defines:

| Name                           | Meaning                                                                   |
| ------------------------------ | ------------------------------------------------------------------------- |
| `%shared`                      | The arguments that all runs share                                         |
| `%per_run`, `%output`          | The other arguments, and the outputs: `[element, run]`                    |
| `%run_count`                   | The length of those buffers' second axis                                  |
| `%first_run`, `%run_step`      | This thread takes every `%run_step`-th run from `%first_run`              |
| `%scratch`, `%scratch_column`  | Scratch memory, `[element, column]`, and this thread's first column in it |
"""

import itertools
from typing import NamedTuple

import numpy as np

from jaxinv.kernel.buffers import Buffer, Copy, Instruction, LoopBlock, MemoryAccess, Procedure
from jaxinv.kernel.divergence import Divergent
from jaxinv.kernel.graph import BOOL, COMPARISONS, FLOAT32, INT32, INT64, Argument, GraphNode
from jaxinv.kernel.instructions import (
    format_constant,
    format_table,
    format_type,
    format_type_suffix,
    get_conversion_opcode,
    get_intrinsic,
    get_opcode,
)

_BYTE = np.dtype("uint8")


class Value(NamedTuple):
    """An operand in the IR: a scalar if `lane_count` is 1, and otherwise a vector."""

    name: str
    dtype: np.dtype
    lane_count: int

    @property
    def type(self) -> str:
        """Its LLVM type."""
        return format_type(self.dtype, self.lane_count)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def create_integer(self, value: int) -> "Value":
        """Return a constant of the same type."""
        return self._replace(name=str(value) if self.lane_count == 1 else f"splat ({format_type(self.dtype)} {value})")


class Emitter:
    """A target subclasses it with its entry point."""

    address_space = ""

    def __init__(self, divergent: Divergent, lane_count: int, scratch_columns: int) -> None:
        self.lane_count = lane_count
        self._divergent = divergent
        self._scratch_columns = scratch_columns
        self._pointer = "ptr" + self.address_space
        self._lines: list[str] = []
        self._globals: dict[str, str] = {}
        self._table_names: dict[Buffer, str] = {}
        self._values: dict[GraphNode, Value] = {}
        self._folded_nodes: set[GraphNode] = set()  # which LLVM evaluates at compile time
        self._splats: dict[GraphNode, Value] = {}
        self._splat_lines: dict[GraphNode, int] = {}  # the line that is reserved for it, directly after the definition
        self._masks: list[tuple[LoopBlock, Value]] = []  # the active lanes of each enclosing divergent loop
        self._numbers = itertools.count()

    def emit_runs(self, procedure: Procedure) -> tuple[str, str]:
        """Return the blocks that loop over this thread's runs, from the label `runs`; and the globals that they use."""
        self._lines += ["runs:", "br label %runs.body", "runs.body:"]
        self._lines.append("%run = phi i64 [%first_run, %runs], [%next_run, %runs.latch]")
        self._emit_instructions(procedure.instructions)
        self._lines += [
            "br label %runs.latch",
            "runs.latch:",
            "%next_run = add i64 %run, %run_step",
            "%has_runs = icmp slt i64 %next_run, %run_count",
            "br i1 %has_runs, label %runs.body, label %done",
            "done:",
            "ret void",
        ]
        return "\n".join(filter(None, self._lines)), "\n".join(self._globals.values())

    def emit_value(self, text: str, dtype: np.dtype, lane_count: int) -> Value:
        """Emit the instruction `text`, and return its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return Value(name, dtype, lane_count)

    def emit_binary(self, operation: str, left: Value, right: Value) -> Value:
        """Emit an arithmetic or bit operation, or a comparison."""
        dtype = BOOL if operation in COMPARISONS else left.dtype
        return self.emit_value(f"{get_opcode(operation, left.dtype)} {left}, {right.name}", dtype, left.lane_count)

    def emit_select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """Emit a selection between two values."""
        return self.emit_value(f"select {condition}, {if_true}, {if_false}", if_true.dtype, if_true.lane_count)

    def emit_cast(self, opcode: str, value: Value, dtype: np.dtype) -> Value:
        """Emit the conversion `opcode` of `value` to `dtype`."""
        return self.emit_value(f"{opcode} {value} to {format_type(dtype, value.lane_count)}", dtype, value.lane_count)

    def emit_operation(self, node: GraphNode, operands: list[Value]) -> Value:
        """Emit the scalar operation of `node`."""
        first = operands[0]
        match node.operation:
            case "pin":
                return first
            case "select":
                return self.emit_select(*operands)
            case "bitcast":
                return self.emit_cast("bitcast", first, node.dtype)
            case "convert" if node.dtype == BOOL:
                return self.emit_binary("ne", first, first._replace(name="zeroinitializer"))
            case "convert":
                result = self.emit_cast(get_conversion_opcode(first.dtype, node.dtype), first, node.dtype)
                may_be_poison = first.dtype.kind == "f" != node.dtype.kind
                return self.emit_value(f"freeze {result}", *result[1:]) if may_be_poison else result
            case "join":
                high, low = (self.emit_cast("zext", word, node.dtype) for word in operands)
                return self.emit_binary("or", self.emit_binary("shift_left", high, high.create_integer(32)), low)
            case "neg":
                return self.emit_value(f"fneg {first}", *first[1:])
        if intrinsic := get_intrinsic(node.operation, first.dtype):
            name = f"{intrinsic}.{format_type_suffix(*first[1:])}"
            return self.emit_value(self.format_call(name, first.type, list(map(str, operands))), *first[1:])
        return self.emit_binary(node.operation, *operands)

    def format_call(self, intrinsic: str, result_type: str, arguments: list[str]) -> str:
        """Return the text of a call of `intrinsic`, and declare it if necessary."""
        if intrinsic not in self._globals:
            types = [text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in arguments]
            self._globals[intrinsic] = f"declare {result_type} @llvm.{intrinsic}({', '.join(types)})"
        return f"call {result_type} @llvm.{intrinsic}({', '.join(arguments)})"

    def count_lanes(self, subject: GraphNode | Buffer | LoopBlock) -> int:
        """Return the number of lanes of `subject`, which is 1 if all runs share it."""
        return self.lane_count if subject in self._divergent else 1

    def _define(self, node: GraphNode, value: Value) -> None:
        self._values[node] = value
        if value.lane_count < self.lane_count:
            self._splat_lines[node] = len(self._lines)
            self._lines.append("")

    def _get_value(self, node: GraphNode, lane_count: int) -> Value:
        if node.operation == "constant":
            return Value(format_constant(node, lane_count), node.dtype, lane_count)
        value = self._values[node]
        if value.lane_count == lane_count:
            return value
        if node not in self._splats:
            self._splats[node] = self._emit_splat(value)
            self._lines[self._splat_lines[node]] = "\n".join(self._lines[-2:])
            del self._lines[-2:]
        return self._splats[node]

    def _emit_splat(self, value: Value) -> Value:
        vector = format_type(value.dtype, self.lane_count)
        first = self.emit_value(f"insertelement {vector} poison, {value}, i32 0", value.dtype, self.lane_count)
        order = f"{format_type(INT32, self.lane_count)} zeroinitializer"
        return self.emit_value(f"shufflevector {first}, {vector} poison, {order}", value.dtype, self.lane_count)

    def _emit_instructions(self, instructions: list[Instruction]) -> None:
        for instruction in instructions:
            if isinstance(instruction, GraphNode):
                lane_count = self.count_lanes(instruction)
                lane_counts = [lane_count] * len(instruction.operands)
                if instruction.operation == "select":  # on a condition that all lanes share, it becomes a branch
                    lane_counts[0] = self.count_lanes(instruction.operands[0])
                operands = list(map(self._get_value, instruction.operands, lane_counts))
                if all(each.is_constant or each in self._folded_nodes for each in instruction.operands):
                    operands[0] = self._prevent_float_folding(instruction, operands[0])
                self._define(instruction, self.emit_operation(instruction, operands))
            elif isinstance(instruction, MemoryAccess):
                node, buffer = instruction
                offset = self._get_value(node.operands[1], self.count_lanes(node.operands[1]))
                if node.operation == "load":
                    self._define(node, self.emit_load(buffer, offset))
                else:
                    self._emit_store(buffer, offset, self._get_value(node.operands[2], self.count_lanes(buffer)))
            elif isinstance(instruction, Copy):
                self._emit_copy(instruction)
            else:
                self._emit_loop(instruction)

    def _prevent_float_folding(self, node: GraphNode, first_operand: Value) -> Value:
        """LLVM folds constants without flushing subnormals, and what is constant depends on the target's unrolling."""
        if first_operand.dtype != FLOAT32 or node.operation in ("neg", "abs", "bitcast"):
            self._folded_nodes.add(node)
            return first_operand
        call = self.format_call("arithmetic.fence.f32", "float", [str(first_operand)])
        return self.emit_value(call, FLOAT32, 1)

    def _emit_base_address(self, buffer: Buffer) -> tuple[str, str]:
        """Return the address of this thread's first element, and the number of elements from one to the next."""
        if isinstance(buffer.source, np.ndarray):
            name = self._table_names.setdefault(buffer, f"@table{len(self._table_names)}")
            if name not in self._globals:
                self._globals[name] = format_table(name, buffer.source, self.address_space)
            return name, "1"
        if not isinstance(buffer.source, Argument):
            base = self._emit_offset("%scratch", _BYTE, f"i64 {buffer.scratch_offset * self._scratch_columns}")
            is_compact = self.count_lanes(buffer) < self.lane_count
            stride = "1" if is_compact else str(self._scratch_columns)
            return self._emit_offset(base, buffer.dtype, "i64 %scratch_column"), stride
        if buffer.source.buffer == "shared":
            return self._emit_offset("%shared", _BYTE, f"i64 {buffer.source.byte_offset}"), "1"
        byte_offset = self.emit_value(f"mul i64 %run_count, {buffer.source.byte_offset}", INT64, 1)
        base = self._emit_offset(f"%{buffer.source.buffer}", _BYTE, str(byte_offset))
        return self._emit_offset(base, buffer.dtype, "i64 %run"), "%run_count"

    def _emit_offset(self, base: str, dtype: np.dtype, offset: str) -> str:
        if offset == "i64 0":
            return base
        element = format_type(_BYTE if dtype == BOOL else dtype)
        return self.emit_value(f"getelementptr inbounds {element}, {self._pointer} {base}, {offset}", INT64, 1).name

    def emit_address(self, buffer: Buffer, offset: Value) -> str:
        """Return a pointer, or a vector of pointers if the offset is a vector."""
        base, stride = self._emit_base_address(buffer)
        if offset.name.isdecimal() and stride.isdecimal():
            position = f"i64 {int(offset.name) * int(stride)}"
            return f"{self._pointer} {self._emit_offset(base, buffer.dtype, position)}"
        if offset.lane_count == 1 or not stride.isdecimal():  # a gather is faster with 32-bit offsets
            offset = self.emit_cast("sext", offset, INT64)
        if stride != "1":
            factor = Value(stride, offset.dtype, 1)
            offset = self.emit_binary("mul", offset, self._emit_splat(factor) if offset.lane_count > 1 else factor)
        if offset.lane_count == 1:
            return f"{self._pointer} {self._emit_offset(base, buffer.dtype, str(offset))}"
        if stride != "1":
            lanes = ", ".join(f"{format_type(offset.dtype)} {lane}" for lane in range(self.lane_count))
            offset = self.emit_binary("add", offset, offset._replace(name=f"<{lanes}>"))
        return f"<{self.lane_count} x ptr> {self._emit_offset(base, buffer.dtype, str(offset))}"

    def emit_load(self, buffer: Buffer, offset: Value) -> Value:
        """Emit a load of the element of `buffer` at `offset`."""
        dtype = _BYTE if buffer.dtype == BOOL else buffer.dtype
        lane_count = max(offset.lane_count, self.count_lanes(buffer))
        result_type = format_type(dtype, lane_count)
        address = self.emit_address(buffer, offset)
        if offset.lane_count == 1:
            text = f"load {result_type}, {address}, align {dtype.itemsize}"
        else:
            name = f"masked.gather.{format_type_suffix(dtype, lane_count)}.v{lane_count}p0"
            arguments = [address, f"i32 {dtype.itemsize}", self._format_all_lanes(), f"{result_type} poison"]
            text = self.format_call(name, result_type, arguments)
        value = self.emit_value(text, dtype, lane_count)
        return self.emit_cast("trunc", value, BOOL) if buffer.dtype == BOOL else value

    def _emit_store(self, buffer: Buffer, offset: Value, value: Value) -> None:
        """Lanes that have left a divergent loop keep their elements of the arrays that it carries."""
        mask = next((mask for block, mask in reversed(self._masks) if buffer in block.carried_buffers), None)
        if mask is not None:
            old_value = self.emit_load(buffer, offset)
            # A volatile load keeps LLVM from forming a masked store, which is microcoded on AMD's AVX2 processors.
            self._lines[-1] = self._lines[-1].replace("= load ", "= load volatile ")
            value = self.emit_select(mask, value, old_value)
        if buffer.dtype == BOOL:
            value = self.emit_cast("zext", value, _BYTE)
        address = self.emit_address(buffer, offset)
        if offset.lane_count == 1:
            self._lines.append(f"store {value}, {address}, align {value.dtype.itemsize}")
        else:
            name = f"masked.scatter.{format_type_suffix(*value[1:])}.v{self.lane_count}p0"
            arguments = [str(value), address, f"i32 {value.dtype.itemsize}", self._format_all_lanes()]
            self._lines.append(self.format_call(name, "void", arguments))

    def _format_all_lanes(self) -> str:
        return f"{format_type(BOOL, self.lane_count)} splat (i1 true)"

    def _emit_copy(self, copy: Copy) -> None:
        if not copy.source.size:
            return
        label = f"copy{next(self._numbers)}"
        self._lines += [f"br label %{label}.entry", f"{label}.entry:", f"br label %{label}", f"{label}:"]
        offset = self.emit_value(f"phi i32 [0, %{label}.entry], [%{label}.next, %{label}]", INT32, 1)
        value = self.emit_load(copy.source, offset)
        needs_splat = value.lane_count < self.count_lanes(copy.destination)
        self._emit_store(copy.destination, offset, self._emit_splat(value) if needs_splat else value)
        self._lines.append(f"%{label}.next = add nuw nsw {offset}, 1")
        continues = self.emit_value(f"icmp slt i32 %{label}.next, {copy.source.size}", BOOL, 1)
        self._lines += [f"br {continues}, label %{label}, label %{label}.exit", f"{label}.exit:"]

    def _emit_any(self, condition: Value) -> Value:
        if condition.lane_count == 1:
            return condition
        bits = self.emit_value(f"bitcast {condition} to i{condition.lane_count}", BOOL, 1)
        return self.emit_value(f"icmp ne i{condition.lane_count} {bits.name}, 0", BOOL, 1)

    def _emit_loop(self, block: LoopBlock) -> None:
        """A divergent loop runs until all its lanes have finished, and finished lanes keep their carries."""
        loop = block.loop
        label = f"loop{next(self._numbers)}"
        condition_lanes = self.count_lanes(block)
        is_masked = condition_lanes > 1
        carries = [loop.carries[k] for k in block.scalar_carries]
        initial = [self._get_value(loop.initial[int(carry.value)], self.count_lanes(carry)) for carry in carries]
        first_condition = self._get_value(loop.first_condition, condition_lanes)
        if is_masked and self._masks:
            first_condition = self.emit_binary("and", first_condition, self._masks[-1][1])
        starts = self._emit_any(first_condition)
        self._lines += [
            f"br label %{label}.entry",
            f"{label}.entry:",
            f"br {starts}, label %{label}, label %{label}.exit",
        ]

        self._lines += [f"{label}:", ""]
        phi_line = len(self._lines) - 1
        current = [value._replace(name=f"%{label}.{k}") for k, value in enumerate(initial)]
        for carry, value in zip(carries, current, strict=True):
            self._define(carry, value)
        mask = first_condition._replace(name=f"%{label}.mask")
        if is_masked:
            self._masks.append((block, mask))
        self._emit_instructions(block.body)
        updates = [self._get_value(loop.updates[int(carry.value)], self.count_lanes(carry)) for carry in carries]
        next_condition = self._get_value(loop.next_condition, condition_lanes)
        if is_masked:
            self._masks.pop()
            updates = [self.emit_select(mask, update, value) for update, value in zip(updates, current, strict=True)]
            next_condition = self.emit_binary("and", next_condition, mask)
        continues = self._emit_any(next_condition)
        self._lines += [
            f"br label %{label}.latch",
            f"{label}.latch:",
            f"br {continues}, label %{label}, label %{label}.exit",
        ]

        def format_phi(first: Value, update: Value) -> str:
            return f"phi {first.type} [{first.name}, %{label}.entry], [{update.name}, %{label}.latch]"

        phis = [f"{value.name} = {format_phi(*pair)}" for value, *pair in zip(current, initial, updates, strict=True)]
        if is_masked:
            phis.append(f"{mask.name} = {format_phi(first_condition, next_condition)}")
        self._lines[phi_line] = "\n".join(phis)
        self._lines.append(f"{label}.exit:")
        results = [self.emit_value(format_phi(*pair), *pair[0][1:]) for pair in zip(initial, updates, strict=True)]
        for position, value in zip(block.scalar_carries, results, strict=True):
            self._define(loop.results[position], value)
