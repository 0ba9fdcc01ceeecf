"""Decide which large tensors are stored, and which are fused into the loop that reads them.

A tensor is stored if fusing it would compute an expensive element twice: because two loop nests read it, or because
one reads its elements repeatedly.
"""

from collections.abc import Hashable, Sequence

from jaxinv.kernel.tensor import Access, Tensor, get_context, is_unrolled

MAX_RECOMPUTED_COST = 1
_SEVERAL_READERS = object()


def plan_storage(tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Set `is_stored` and `cost` of all tensors, which are in topological order."""
    _estimate_costs(tensors)
    readers: dict[Tensor, Hashable] = {output: output for output in outputs}
    for tensor in reversed(tensors):
        if tensor not in readers:
            continue
        reader = readers[tensor]
        if reader is _SEVERAL_READERS and tensor.weight and tensor.read_cost > MAX_RECOMPUTED_COST:
            tensor.is_stored = True
        if tensor.is_stored or tensor.is_small:
            reader = tensor
        for source, access in tensor.inputs:
            if reader is _SEVERAL_READERS or _repeats_elements(tensor, source, access):
                readers[source] = _SEVERAL_READERS
            else:
                # Only elementwise reads share an index, and so an element, with their own reader.
                own_reader = reader if access is Access.ELEMENTWISE else object()
                is_only_reader = readers.setdefault(source, own_reader) is own_reader
                readers[source] = own_reader if is_only_reader else _SEVERAL_READERS
    _estimate_costs(tensors)


def _repeats_elements(tensor: Tensor, source: Tensor, access: Access) -> bool:
    if access is Access.REPEATED:
        return True
    crosses_loop = tensor.loop_mask.bit_length() > source.loop_mask.bit_length()
    if crosses_loop and access is Access.SLICED:
        # A slice that follows the counter of a loop directly inside the source's reads each element once.
        crossed_loops = get_context().enclosing_loops[tensor.loop_mask.bit_length()] >> source.loop_mask.bit_length()
        return crossed_loops.bit_count() > 1 or any(offsets.depends_on_data for offsets, _ in tensor.inputs[1:])
    return crosses_loop


def _estimate_costs(tensors: Sequence[Tensor]) -> None:
    """The cost is that of the most expensive path, since a sum would count shared inputs many times."""
    for tensor in tensors:
        term_cost = tensor.weight + max([source.read_cost for source, _ in tensor.inputs], default=0)
        if is_unrolled(tensor.term_count, term_cost):
            tensor.cost = tensor.term_count * term_cost
        else:
            tensor.cost = term_cost + tensor.term_count  # a loop, around which nothing is worth unrolling
