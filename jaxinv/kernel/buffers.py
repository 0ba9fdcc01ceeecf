"""Give each array a buffer. A store runs in place, unless the old array is read later; then that is copied first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxinv.kernel.graph import Argument, GraphNode, Loop
from jaxinv.kernel.layout import round_up
from jaxinv.kernel.schedule import Schedule


@dataclass(eq=False)
class Buffer:
    """The memory that holds one run's array."""

    dtype: np.dtype
    size: int
    source: Argument | np.ndarray | None = None  # without one, it is in scratch memory
    scratch_offset: int = 0  # in bytes for each run


class Copy(NamedTuple):
    """An instruction that copies one buffer to another."""

    destination: Buffer
    source: Buffer


class MemoryAccess(NamedTuple):
    """An instruction that loads from, or stores to, a buffer."""

    node: GraphNode  # a load or a store
    buffer: Buffer


@dataclass(eq=False)
class LoopBlock:
    """A loop instruction, with the instructions of its body."""

    loop: Loop
    scalar_carries: list[int]
    carried_buffers: list[Buffer]
    body: list["Instruction"]


Instruction = GraphNode | MemoryAccess | Copy | LoopBlock


class Procedure(NamedTuple):
    """A kernel's body in imperative form."""

    instructions: list[Instruction]
    scratch_bytes: int  # for each run


def build_procedure(roots: Sequence[GraphNode]) -> Procedure:
    """Schedule the nodes that `roots` depend on, and assign buffers to their arrays."""
    instructions = _BufferAssignment(Schedule(roots)).convert_scope(0)
    return Procedure(instructions, _allocate_scratch(instructions))


def walk_instructions(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """Yield each instruction, including those inside loops."""
    for instruction in instructions:
        yield instruction
        if isinstance(instruction, LoopBlock):
            yield from walk_instructions(instruction.body)


class _BufferAssignment:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._buffers: dict[GraphNode, Buffer] = {}  # where each array is at the current instruction

    def convert_scope(self, bit: int) -> list[Instruction]:
        schedule = self._schedule
        scope = schedule.scopes[bit]
        last_uses = {node: k for k, each in enumerate(scope.statements) for node in schedule.list_operands(each)}
        last_uses |= dict.fromkeys(scope.live_out, len(scope.statements))
        instructions: list[Instruction] = []
        for position, statement in enumerate(scope.statements):
            writable = []
            if overwritten := schedule.list_overwritten(statement):
                operands = schedule.list_operands(statement)
            for array in overwritten:
                operands.remove(array)
                is_read_again = last_uses[array] > position or array in operands
                is_local = schedule.get_scope_bit(array) == bit
                writable.append(self._acquire_buffer(array, is_local, is_read_again, instructions))
            if isinstance(statement, Loop):
                instructions.append(self._convert_loop(statement, writable))
            elif statement.operation == "store":
                self._buffers[statement] = writable[0]
                instructions.append(MemoryAccess(statement, writable[0]))
            elif statement.operation == "load":
                instructions.append(MemoryAccess(statement, self._get_buffer(statement.operands[0])))
            else:
                instructions.append(statement)
        return instructions

    def _get_buffer(self, array: GraphNode) -> Buffer:
        if array not in self._buffers:
            self._buffers[array] = Buffer(array.dtype, array.size or 0, array.source)
        return self._buffers[array]

    def _acquire_buffer(
        self, array: GraphNode, is_local: bool, is_read_again: bool, instructions: list[Instruction]
    ) -> Buffer:
        """Return a buffer that holds an array and may be overwritten."""
        buffer = self._get_buffer(array)
        if buffer.source is not None or (array.operation != "allocate" and is_local and not is_read_again):
            return buffer
        fresh = Buffer(buffer.dtype, buffer.size)
        if array.operation == "allocate":
            return fresh
        instructions.append(Copy(fresh, buffer))
        if not is_local:
            return fresh
        self._buffers[array] = fresh  # the later readers take the copy, so a carry stays in its own buffer
        return buffer

    def _convert_loop(self, loop: Loop, carried_buffers: list[Buffer]) -> LoopBlock:
        live_carries = self._schedule.scopes[loop.bit].live_carries
        array_carries = [k for k in live_carries if loop.carries[k].size is not None]
        for position, buffer in zip(array_carries, carried_buffers, strict=True):
            self._buffers[loop.carries[position]] = self._buffers[loop.results[position]] = buffer
        body = self.convert_scope(loop.bit)
        final_copies = []
        for position, buffer in zip(array_carries, carried_buffers, strict=True):
            source = self._get_buffer(loop.updates[position])
            if source is not buffer and source in carried_buffers:  # another final copy may overwrite it
                body.append(Copy(temporary := Buffer(source.dtype, source.size), source))
                source = temporary
            if source is not buffer:
                final_copies.append(Copy(buffer, source))
        scalar_carries = [k for k in live_carries if loop.carries[k].size is None]
        return LoopBlock(loop, scalar_carries, carried_buffers, body + final_copies)


def _allocate_scratch(instructions: Sequence[Instruction]) -> int:
    """Set each scratch buffer's offset, and return the total size.

    Only buffers of one item size share memory. Runs interleave their elements, so with two sizes a byte would belong
    to two runs, and on a GPU one thread may still use the first buffer while another has reached the second.
    """
    lifetimes: dict[Buffer, list[int]] = {}
    _record_lifetimes(instructions, lifetimes, 0)
    total_bytes = 0
    for item_size in sorted({buffer.dtype.itemsize for buffer in lifetimes}, reverse=True):
        pool = {buffer: lifetime for buffer, lifetime in lifetimes.items() if buffer.dtype.itemsize == item_size}
        total_bytes = _allocate_pool(pool, total_bytes)
    return total_bytes


def _allocate_pool(lifetimes: dict[Buffer, list[int]], first_byte: int) -> int:
    """Set the offsets from `first_byte` on, and return the end. Buffers with disjoint lifetimes share memory."""
    total_bytes = first_byte
    occupied: list[tuple[int, int, int]] = []  # first byte, end byte, last use
    for buffer, (first_use, last_use) in lifetimes.items():
        buffer.scratch_offset = first_byte
        size = round_up(buffer.size * buffer.dtype.itemsize, 8)
        occupied = sorted(interval for interval in occupied if interval[2] >= first_use)
        for start, end, _ in occupied:
            if buffer.scratch_offset + size <= start:
                break
            buffer.scratch_offset = end
        occupied.append((buffer.scratch_offset, buffer.scratch_offset + size, last_use))
        total_bytes = max(total_bytes, buffer.scratch_offset + size)
    return total_bytes


def _record_lifetimes(instructions: Sequence[Instruction], lifetimes: dict[Buffer, list[int]], time: int) -> int:
    """Record the first and the last use of each scratch buffer, and return the time after the instructions."""
    for instruction in instructions:
        if isinstance(instruction, GraphNode):
            continue
        start = time = time + 1
        if isinstance(instruction, LoopBlock):
            used: Sequence[Buffer] = instruction.carried_buffers
        else:
            used = instruction if isinstance(instruction, Copy) else [instruction.buffer]
        for buffer in used:
            if buffer.source is None:
                lifetimes.setdefault(buffer, [time, time])[1] = time
        if isinstance(instruction, LoopBlock):
            time = _record_lifetimes(instruction.body, lifetimes, time) + 1
            for lifetime in lifetimes.values():
                if lifetime[0] <= start <= lifetime[1]:  # a buffer from outside lives through every iteration
                    lifetime[1] = time
    return time
