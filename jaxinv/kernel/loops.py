"""A loop of the program, over tensors. `scan`, `while` and `cond` are all lowered to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.indices import Index, Shape, ravel_index
from jaxinv.kernel.ring_buffers import convert_queues
from jaxinv.kernel.tensor import Access, Tensor, build_arrays, get_context

LoopBody = Callable[[list[Tensor]], tuple[Sequence[Tensor], Tensor]]


class TensorLoop:
    """The tensor form of `graph.Loop`. Its nodes are built when one of its `results` is first read.

    Args:
        initial: The carries before the first iteration; at least one.
        first_condition: Whether there is a first iteration.
        body: Maps the carries to their updates, and to whether another iteration follows.
    """

    def __init__(self, initial: Sequence[Tensor], first_condition: Tensor, body: LoopBody) -> None:
        context = get_context()
        self._initial = initial
        self._first_condition = first_condition
        self._enclosing_carry = context.enclosing_carry
        self._carry_nodes: list[list[GraphNode]] = []
        self._result_nodes: list[list[GraphNode]] = []
        bit = 1 << len(context.tensors)
        outer_loop = self._enclosing_carry.loop_mask.bit_length() if self._enclosing_carry else 0
        context.enclosing_loops[bit.bit_length()] = bit | context.enclosing_loops.get(outer_loop, 0)
        self.carries = [
            self._create_variable(tensor, partial(self._get_carry, k), ()) for k, tensor in enumerate(initial)
        ]
        for carry in self.carries:
            carry.loop_mask = bit

        context.enclosing_carry = self.carries[0]
        self._updates, self._next_condition = body(list(self.carries))
        context.enclosing_carry = self._enclosing_carry

        self._classify_carries(bit)
        self._groups = self._group_updates()
        # The fusion analysis sees each group as one loop nest, and the loop as the reader of all of them.
        nests = [
            Tensor(shape, graph.BOOL, [(self._updates[k], Access.ELEMENTWISE) for k in members])
            for shape, members in self._groups.items()
        ]
        grouped = {k for members in self._groups.values() for k in members}
        ungrouped = [update for k, update in enumerate(self._updates) if k not in grouped]
        body_reader = Tensor(
            (), graph.BOOL, [(t, Access.REINDEXED) for t in (*nests, *ungrouped, self._next_condition)]
        )
        loop_reader = Tensor((), graph.BOOL, [(t, Access.REINDEXED) for t in (*initial, first_condition, body_reader)])
        loop_reader.loop_mask = self._enclosing_carry.loop_mask if self._enclosing_carry else 0
        self.results = [
            self._create_variable(carry, partial(self._get_result, k), [(loop_reader, Access.REINDEXED)])
            for k, carry in enumerate(self.carries)
        ]
        for result, carry in zip(self.results, self.carries, strict=True):
            result.is_stored = carry.is_stored

    @staticmethod
    def _create_variable(
        like: Tensor, get_nodes: Callable[[], list[GraphNode]], inputs: Sequence[tuple[Tensor, Access]]
    ) -> Tensor:
        """A carry or a result is one array if it is stored, and otherwise a node for each element."""

        def get_element(index: Index) -> GraphNode:
            offset = ravel_index(index, like.shape)
            assert isinstance(offset, int)
            return get_nodes()[offset]

        variable = Tensor(like.shape, like.dtype, inputs, get_element, lambda: get_nodes()[0])
        variable.depends_on_data = True
        return variable

    def _classify_carries(self, bit: int) -> None:
        """Find the counters, and the small carries that stay in memory because they are updated there."""
        for carry, update in zip(self.carries, self._updates, strict=True):
            carry.is_stored |= update.is_stored and update.size > 1
            if carry.is_stored and update.loop_mask & bit:
                update.destination = carry
            sources = [source for source, _ in update.inputs]
            if carry in sources and all(source is carry or not source.depends_on_data for source in sources):
                carry.depends_on_data = False
        for tensor in get_context().tensors[bit.bit_length() - 1 :]:
            if tensor.inputs and tensor.compute_element is not None and tensor.build_array is None:
                tensor.depends_on_data = any(source.depends_on_data for source, _ in tensor.inputs)

    def _group_updates(self) -> dict[Shape, list[int]]:
        groups = defaultdict[Shape, list[int]](list)
        for position, (carry, update) in enumerate(zip(self.carries, self._updates, strict=True)):
            if carry.is_stored and not update.is_stored:
                groups[carry.shape].append(position)
        return groups

    def _get_carry(self, position: int) -> list[GraphNode]:
        return self._carry_nodes[position]

    def _get_result(self, position: int) -> list[GraphNode]:
        if not self._result_nodes:
            self._result_nodes = self._split_nodes(self._build_nodes())
        return self._result_nodes[position]

    def _build_nodes(self) -> list[GraphNode]:
        initial = [
            node
            for carry, tensor in zip(self.carries, self._initial, strict=True)
            for node in ([tensor.get_writable_array()] if carry.is_stored else tensor.list_elements())
        ]
        # A loop stays where the program has it: elsewhere it might not terminate.
        loop_mask = get_loop_mask(self._enclosing_carry) if self._enclosing_carry else 0
        loop = graph.build_loop(initial, self._first_condition.get_element(), self._build_body, loop_mask)[0].loop
        assert loop is not None
        return convert_queues(loop, get_context().options.min_ring_length)

    def _build_body(self, carry_nodes: list[GraphNode]) -> tuple[list[GraphNode], GraphNode]:
        self._carry_nodes = self._split_nodes(carry_nodes)
        arrays: dict[int, GraphNode] = {}
        for members in self._groups.values():
            if fused := [k for k in members if not self._updates[k].is_stored]:
                built = build_arrays([self._updates[k] for k in fused], [self.carries[k] for k in fused])
                arrays.update(zip(fused, built, strict=True))
        updates: list[GraphNode] = []
        for position, (carry, update) in enumerate(zip(self.carries, self._updates, strict=True)):
            if not carry.is_stored:
                updates += update.list_elements()
            else:
                updates.append(arrays[position] if position in arrays else update.get_writable_array())
        return updates, self._next_condition.get_element()

    def _split_nodes(self, nodes: list[GraphNode]) -> list[list[GraphNode]]:
        remaining = iter(nodes)
        return [[next(remaining) for _ in range(1 if carry.is_stored else carry.size)] for carry in self.carries]


def get_loop_mask(carry: Tensor) -> int:
    """Return the bit of the graph's loop that a scalar carry belongs to. It must be under construction."""
    return carry.get_element().loop_mask
