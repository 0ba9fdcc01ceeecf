"""Lazy tensors: a function from an index to a node of the scalar graph.

Lowering has three phases. The rules first turn the whole program into tensors, which builds no node. `fusion` then
decides which tensors are stored. Last, reading the outputs builds the nodes of exactly the elements that are needed.

A small tensor is unrolled into registers. A large one is computed inside the loop that reads it, unless it is stored.
None of these choices changes the operations that produce an element, so none changes a result's bits.
"""

import contextlib
import enum
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxinv.kernel import graph
from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.indices import Index, Shape, list_indices, ravel_index, replace_axis

_MIN_BODY_COST = 6  # so that long fills and copies stay loops
MAX_PERMUTED_ELEMENTS = 8  # a table of this size that all runs share is one vector, which a CPU indexes in a register


class LoweringOptions(NamedTuple):
    """What differs between targets."""

    platform: str  # selects the branch of `lax.platform_dependent`
    max_register_elements: int  # the size of the largest tensor that is unrolled into registers
    unroll_budget: int  # a loop is unrolled if its iterations times its body's cost are at most this
    min_ring_length: int  # of a queue of carries that is kept in a ring buffer


@dataclass
class LoweringContext:
    """The state of lowering one program."""

    options: LoweringOptions
    tensors: list["Tensor"] = field(default_factory=list)  # in topological order
    expressions: dict[Hashable, list["Tensor"]] = field(default_factory=dict)  # for common subexpressions
    # For the position of each loop's bit, the bits of that loop and of those around it.
    enclosing_loops: dict[int, int] = field(default_factory=dict)
    enclosing_carry: "Tensor | None" = None  # a carry of the innermost loop that is being lowered


_CONTEXT: ContextVar[LoweringContext] = ContextVar("lowering")
get_context = _CONTEXT.get


@contextlib.contextmanager
def open_context(options: LoweringOptions) -> Iterator[LoweringContext]:
    """Make a new `LoweringContext` the current one, within the block."""
    context = LoweringContext(options)
    token = _CONTEXT.set(context)
    try:
        with graph.open_graph():
            yield context
    finally:
        _CONTEXT.reset(token)


class Access(enum.Enum):
    """How a tensor reads one of its inputs."""

    ELEMENTWISE = enum.auto()  # at its own index, axes of length 1 aside
    REINDEXED = enum.auto()  # each element at most once
    REPEATED = enum.auto()  # some elements several times
    SLICED = enum.auto()  # at offsets that its other inputs give


class Tensor:
    """An array of the program. It needs `compute_element`, `build_array`, or both.

    Args:
        shape: Its shape.
        dtype: Its dtype. A PRNG key is one uint64.
        inputs: The tensors that the two functions read.
        compute_element: Returns the element at an index.
        build_array: Returns the whole tensor as a flat array. A large tensor that has it is always stored.
        weight: About how many operations `compute_element` adds. A view adds none.
        term_count: How many elements of its inputs one element combines.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: np.dtype,
        inputs: Sequence[tuple["Tensor", Access]] = (),
        compute_element: Callable[[Index], GraphNode] | None = None,
        build_array: Callable[[], GraphNode] | None = None,
        weight: int = 1,
        term_count: int = 1,
    ) -> None:
        context = get_context()
        context.tensors.append(self)
        self.shape: Shape = tuple(shape)
        self.size = math.prod(shape)
        self.dtype = dtype
        self.inputs = inputs
        self.compute_element = compute_element
        self.build_array = build_array
        self.weight = weight
        self.term_count = term_count
        self.is_small = self.size <= context.options.max_register_elements
        self.is_stored = compute_element is None or (build_array is not None and not self.is_small)
        self.loop_mask = 0  # a bit for each of the program's loops that it depends on
        self.depends_on_data = False  # as opposed to constants and loop counters alone
        for tensor, _ in inputs:
            self.loop_mask |= tensor.loop_mask
            self.depends_on_data |= tensor.depends_on_data
        self.cost = weight  # of computing an element; `fusion` adds that of the inputs
        self.destination: Tensor | None = None  # the loop carry that it replaces, and may overwrite
        self.elements: dict[Index, GraphNode] = {}
        self._array: GraphNode | None = None

    @property
    def read_cost(self) -> int:
        """The operations that a loop gains by reading an element."""
        return 0 if self.is_stored or self.is_small else self.cost

    def get_element(self, index: Index = ()) -> GraphNode:
        """Return the node of the element at `index`."""
        if 1 in self.shape:
            index = tuple([0 if size == 1 else coordinate for coordinate, size in zip(index, self.shape, strict=True)])
        element = self.elements.get(index)
        if element is None:
            needs_addressing = self.is_small and self.cost > 0 and GraphNode in map(type, index)
            if self.compute_element is None or self.is_stored or needs_addressing:
                element = graph.load(self.get_array(), ravel_index(index, self.shape))
            else:
                element = self.compute_element(index)
            self.elements[index] = element
        return element

    def select_element(self, index: Index) -> GraphNode:
        """Return the element at an index that differs between runs. Among registers, selects beat a gather."""
        axis = next((axis for axis, coordinate in enumerate(index) if isinstance(coordinate, GraphNode)), None)
        if axis is not None and self.size <= MAX_PERMUTED_ELEMENTS and not self.depends_on_data:
            return graph.load(self.get_array(), ravel_index(index, self.shape))
        if axis is None or self.is_stored or not self.is_small or not self.cost:
            return self.get_element(index)
        coordinate = graph.as_node(index[axis], graph.INT32)
        element = self.select_element(replace_axis(index, axis, 0))
        for candidate in range(1, self.shape[axis]):
            is_match = graph.apply("eq", coordinate, candidate)
            element = graph.select(is_match, self.select_element(replace_axis(index, axis, candidate)), element)
        return element

    def list_elements(self) -> list[GraphNode]:
        """Return the nodes of all elements, in row-major order."""
        return [self.get_element(index) for index in list_indices(self.shape)]

    def get_array(self) -> GraphNode:
        """Return the node of the whole tensor as an array in memory."""
        if self._array is None:
            if self.build_array is not None and self.is_stored:
                self._array = self.build_array()
            else:
                (self._array,) = build_arrays([self], [None if self.is_small else self.destination])
        return self._array

    def get_writable_array(self) -> GraphNode:
        """Return an array that `graph.store` accepts, which an argument or a constant table is not."""
        array = self.get_array()
        if array.operation != "external":
            return array
        return write_elements(graph.allocate_array(self.size, self.dtype), self.shape, self, (0,) * len(self.shape))


Fold = Callable[[Index, list[GraphNode]], Sequence[GraphNode]]


def is_unrolled(iteration_count: int, body_cost: int) -> bool:
    """Return whether a loop of this size fits the unrolling budget."""
    return (
        iteration_count <= 1 or iteration_count * max(body_cost, _MIN_BODY_COST) <= get_context().options.unroll_budget
    )


def fold_indices(
    shape: Shape, initial: Sequence[GraphNode], body: Fold, body_cost: int, prefix: Index = ()
) -> list[GraphNode]:
    """Return the carries after `carries = body(index, carries)` for each index of `shape`, in row-major order."""
    carries = list(initial)
    if is_unrolled(math.prod(shape), body_cost):
        for index in list_indices(shape):
            carries = list(body((*prefix, *index), carries))
        return carries
    if shape[0] == 1:
        return fold_indices(shape[1:], carries, body, body_cost, (*prefix, 0))

    def iterate(counter: GraphNode, inner_carries: list[GraphNode]) -> list[GraphNode]:
        return fold_indices(shape[1:], inner_carries, body, body_cost, (*prefix, counter))

    return graph.build_counted_loop(0, shape[0], carries, iterate)


def build_arrays(tensors: Sequence[Tensor], destinations: Sequence[Tensor | None]) -> list[GraphNode]:
    """Compute tensors of one shape in a single loop nest. Each overwrites its destination, if it has one."""
    shape = tensors[0].shape

    def store_elements(index: Index, arrays: list[GraphNode]) -> list[GraphNode]:
        offset = ravel_index(index, shape)
        for destination, array in zip(destinations, arrays, strict=True):
            if destination is not None:
                # The old element is still in the array that is being overwritten, so this read needs no copy.
                destination.elements[index] = graph.load(array, offset)
        stored = []
        for tensor, array in zip(tensors, arrays, strict=True):
            is_stored_here = tensor.is_stored and tensor.build_array is None
            read = tensor.compute_element if is_stored_here and tensor.compute_element else tensor.get_element
            stored.append(graph.store(array, offset, read(index)))
        return stored

    initial = [
        graph.allocate_array(tensor.size, tensor.dtype) if destination is None else destination.get_array()
        for tensor, destination in zip(tensors, destinations, strict=True)
    ]
    cost = 0 if tensors[0].is_small else sum(tensor.cost + 1 for tensor in tensors)
    return fold_indices(shape, initial, store_elements, cost)


def write_elements(array: GraphNode, array_shape: Shape, source: Tensor, start: Index) -> GraphNode:
    """Return the array with `source` written into it, from the index `start` on."""

    def store_element(index: Index, arrays: list[GraphNode]) -> list[GraphNode]:
        target = tuple([first + coordinate for first, coordinate in zip(start, index, strict=True)])
        return [graph.store(arrays[0], ravel_index(target, array_shape), source.get_element(index))]

    return fold_indices(source.shape, [array], store_element, 0 if source.is_small else source.read_cost + 2)[0]


def create_constant_tensor(values: np.ndarray) -> Tensor:
    """Return a tensor of compile-time constants."""
    flat = np.ascontiguousarray(values).reshape(-1)
    expressions = get_context().expressions
    key = flat.tobytes(), values.dtype, values.shape
    if key not in expressions:
        if key[0] == flat[:1].tobytes() * flat.size:
            element = graph.create_constant(flat[0].item() if flat.size else 0, values.dtype)
            tensor = Tensor(values.shape, values.dtype, (), lambda _: element, weight=0)
        else:
            array = graph.create_external_array(flat, flat.size, values.dtype)
            tensor = Tensor(values.shape, values.dtype, build_array=lambda: array)
        expressions[key] = [tensor]
    return expressions[key][0]


def create_view(
    source: Tensor, shape: Sequence[int], map_index: Callable[[Index], Index], access: Access = Access.REINDEXED
) -> Tensor:
    """Return the tensor whose element at `index` is that of `source` at `map_index(index)`."""
    return Tensor(shape, source.dtype, [(source, access)], lambda index: source.get_element(map_index(index)), weight=0)


def map_elements(
    function: Callable[..., GraphNode], dtype: np.dtype, operands: Sequence[Tensor], weight: int = 1
) -> Tensor:
    """Apply a function of nodes to each element. Scalars and axes of length 1 are broadcast."""
    shape = operands[0].shape
    if any(operand.shape != shape for operand in operands):
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    inputs = [(operand, Access.ELEMENTWISE if operand.shape == shape else Access.REPEATED) for operand in operands]

    def compute_element(index: Index) -> GraphNode:
        return function(*[operand.get_element(index if operand.shape else ()) for operand in operands])

    return Tensor(shape, dtype, inputs, compute_element, weight=weight)
