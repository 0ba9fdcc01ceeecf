"""Keep a long queue of scalar carries, which shifts by one in each iteration, in a ring buffer.

An iteration then stores one value, where registers would move and spill all of them.
"""

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode, Loop


def convert_queues(loop: Loop, min_length: int) -> list[GraphNode]:
    """Move each queue of at least `min_length` carries to a ring buffer, and return the loop's results."""
    results = list(loop.results)
    for queue in _find_queues(loop):
        if len(queue) >= min_length:
            for position, result in zip(queue, _convert_queue(loop, queue), strict=True):
                results[position] = result
    return results


def _find_queues(loop: Loop) -> list[list[int]]:
    """Return lists of positions, in which each carry is updated with the next one."""
    predecessors: dict[int, int] = {}
    for position, update in enumerate(loop.updates):
        if update.operation == "carry" and update.loop is loop and update.size is None:
            predecessors.setdefault(int(update.value), position)
    queues = []
    for tail in sorted(predecessors.keys() - predecessors.values()):
        queue = [tail]
        while queue[-1] in predecessors:
            queue.append(predecessors[queue[-1]])
        queues.append(queue[::-1])
    return queues


def _convert_queue(loop: Loop, queue: list[int]) -> list[GraphNode]:
    """Each value is stored twice, `length` apart, so that the queue is always contiguous from `head`."""
    length = len(queue)
    initial_ring = graph.allocate_array(2 * length, loop.carries[queue[0]].dtype)
    for offset, position in enumerate(queue):
        initial_ring = graph.store(initial_ring, offset, loop.initial[position])
    ring, final_ring = loop.add_carry(initial_ring)
    head, final_head = loop.add_carry(graph.create_constant(0, graph.INT32))

    for offset, position in enumerate(queue):
        # The body has already been built on this node, so it becomes the load in place.
        carry = loop.carries[position]
        carry.operation = "load"
        carry.operands = ring, head + offset
        carry.loop = None
    newest = loop.updates[queue[-1]]
    loop.updates.append(graph.store(graph.store(ring, head, newest), head + length, newest))
    loop.updates.append(graph.select(head < length - 1, head + 1, 0))
    return [graph.load(final_ring, final_head + offset) for offset in range(length)]
