"""Find what differs between runs. Everything else is computed once for all SIMD lanes, in scalar registers."""

from jaxinv.kernel.buffers import Buffer, Copy, Instruction, LoopBlock, MemoryAccess, walk_instructions
from jaxinv.kernel.graph import Argument, GraphNode

Divergent = set[GraphNode | Buffer | LoopBlock]  # a loop is divergent if its runs may leave it at different iterations


def find_divergent(instructions: list[Instruction]) -> Divergent:
    """Return the nodes, buffers and loops that differ between lanes."""
    divergent: Divergent = set()
    flat = list(walk_instructions(instructions))
    previous_count = -1
    while len(divergent) > previous_count:
        previous_count = len(divergent)
        for instruction in flat:
            if isinstance(instruction, GraphNode):
                if not divergent.isdisjoint(instruction.operands):
                    divergent.add(instruction)
            elif isinstance(instruction, MemoryAccess):
                _propagate_through_memory(instruction, divergent)
            elif isinstance(instruction, Copy):
                if instruction.source in divergent:
                    divergent.add(instruction.destination)
            else:
                _propagate_through_loop(instruction, divergent)
    return divergent


def _propagate_through_memory(access: MemoryAccess, divergent: Divergent) -> None:
    node, buffer = access
    if isinstance(buffer.source, Argument) and buffer.source.buffer != "shared":
        divergent.add(buffer)
    if buffer in divergent or not divergent.isdisjoint(node.operands[1:]):
        divergent.add(node if node.operation == "load" else buffer)


def _propagate_through_loop(block: LoopBlock, divergent: Divergent) -> None:
    loop = block.loop
    if loop.first_condition in divergent or loop.next_condition in divergent:
        divergent.add(block)
        divergent.update(block.carried_buffers)
    for position in block.scalar_carries:
        if block in divergent or loop.initial[position] in divergent or loop.updates[position] in divergent:
            divergent.update((loop.carries[position], loop.results[position]))
