"""The scalar graph: pure, hash-consed operations on the scalars and flat arrays of one run.

Arrays are immutable values here: `store` returns a new array, and `buffers` decides which stores run in place.
A node belongs to the innermost loop that it depends on, so loop-invariant code is hoisted by construction.
Every floating-point operation is a single IEEE 754 operation, and no simplification changes a result's bits.
"""

import contextlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, Union

import numpy as np

BOOL = np.dtype(bool)
INT32 = np.dtype("int32")
INT64 = np.dtype("int64")
UINT32 = np.dtype("uint32")
UINT64 = np.dtype("uint64")
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")

Number = bool | int | float
Operand = Union["GraphNode", Number]  # a Python number takes the dtype of the other operands
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SERIAL_NUMBERS = itertools.count()


def _define_operator(operation: str, reflected: bool = False) -> Callable[["GraphNode", Operand], "GraphNode"]:
    if reflected:
        return lambda node, other: apply(operation, other, node)
    return lambda node, other: apply(operation, node, other)


@dataclass(eq=False, repr=False, slots=True)
class GraphNode:
    """A scalar, or a flat array if `size` is set. `==` is identity; the other operators build nodes.

    On integers, `/` truncates and `>>` is arithmetic or logical according to the dtype's signedness. The caller
    guarantees that divisors are nonzero and that shift counts and array offsets are in range.
    """

    operation: str
    dtype: np.dtype
    operands: tuple["GraphNode", ...] = ()
    loop_mask: int = 0  # the union of the `bit` of each loop that it depends on
    value: Number = 0  # a constant's value, or the index of a loop's carry or result
    size: int | None = None
    loop: Union["Loop", None] = None  # of a carry or a result
    source: Union["Argument", np.ndarray, None] = None  # of an array that is an argument or a constant table
    serial_number: int = field(default_factory=_SERIAL_NUMBERS.__next__)  # rises in the order of creation

    __add__ = _define_operator("add")
    __radd__ = _define_operator("add", reflected=True)
    __sub__ = _define_operator("sub")
    __rsub__ = _define_operator("sub", reflected=True)
    __mul__ = _define_operator("mul")
    __rmul__ = _define_operator("mul", reflected=True)
    __truediv__ = _define_operator("div")
    __rtruediv__ = _define_operator("div", reflected=True)
    __and__ = _define_operator("and")
    __or__ = _define_operator("or")
    __xor__ = _define_operator("xor")
    __lshift__ = _define_operator("shift_left")
    __rshift__ = _define_operator("shift_right")
    __lt__ = _define_operator("lt")
    __le__ = _define_operator("le")
    __gt__ = _define_operator("gt")
    __ge__ = _define_operator("ge")

    def __neg__(self) -> "GraphNode":
        return apply("neg", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "GraphNode":
        return apply("abs", self) if self.dtype.kind == "f" else apply("max", self, -self)

    def __invert__(self) -> "GraphNode":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a GraphNode has no truth value at compile time; use select()")

    @property
    def is_constant(self) -> bool:
        """Whether its value is known at compile time."""
        return self.operation == "constant"


class Argument(NamedTuple):
    """The location of an array in one of a kernel's argument buffers."""

    buffer: str  # "shared", "per_run" or "output"
    byte_offset: int  # in the two per-run buffers, it is multiplied by the number of runs


@dataclass(eq=False, repr=False)
class Loop:
    """`carries = initial; if first_condition: do carries = updates while next_condition; results = carries`."""

    bit: int
    initial: list[GraphNode]
    first_condition: GraphNode
    next_condition: GraphNode = field(init=False)
    carries: list[GraphNode] = field(init=False)
    updates: list[GraphNode] = field(init=False)
    results: list[GraphNode] = field(init=False)
    loop_mask: int = field(init=False)
    serial_number: int = field(init=False)

    def add_carry(self, initial: GraphNode) -> tuple[GraphNode, GraphNode]:
        """Return a further carry and its result, for a loop whose body is built. The caller appends its update."""
        position = len(self.carries)
        self.initial.append(initial)
        self.carries.append(GraphNode("carry", initial.dtype, (), self.bit, position, initial.size, self))
        self.results.append(GraphNode("result", initial.dtype, (), self.loop_mask, position, initial.size, self))
        return self.carries[-1], self.results[-1]


@dataclass
class _Graph:
    nodes: dict[Hashable, GraphNode] = field(default_factory=dict)
    loop_count: int = 0


_GRAPH: ContextVar[_Graph] = ContextVar("graph")


@contextlib.contextmanager
def open_graph() -> Iterator[None]:
    """Start an empty graph, to which this thread's new nodes are added."""
    token = _GRAPH.set(_Graph())
    try:
        yield
    finally:
        _GRAPH.reset(token)


def create_constant(value: Number, dtype: np.dtype) -> GraphNode:
    """Return a constant. A float is rounded to `dtype`, and an integer wraps around."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            value = float(dtype.type(value))
    elif dtype.kind == "b":
        value = bool(value)
    else:
        modulus = 1 << 8 * dtype.itemsize
        lowest = -modulus // 2 if dtype.kind == "i" else 0
        value = (int(value) - lowest) % modulus + lowest
    nodes = _GRAPH.get().nodes
    key = repr(value), dtype  # the text distinguishes -0.0 from 0.0, and makes NaN equal to itself
    if key not in nodes:
        nodes[key] = GraphNode("constant", dtype, value=value)
    return nodes[key]


def as_node(operand: Operand, dtype: np.dtype) -> GraphNode:
    """Return `operand`, converting a Python number to a constant of `dtype`."""
    return operand if isinstance(operand, GraphNode) else create_constant(operand, dtype)


def _create_node(
    operation: str, dtype: np.dtype, operands: tuple[GraphNode, ...], size: int | None = None
) -> GraphNode:
    nodes = _GRAPH.get().nodes
    key = operation, dtype, operands
    node = nodes.get(key)
    if node is None:
        loop_mask = 0
        for operand in operands:
            loop_mask |= operand.loop_mask
        node = nodes[key] = GraphNode(operation, dtype, operands, loop_mask, size=size)
    return node


_INTEGER_FOLDS: dict[str, Callable[[int, int], Number]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "min": min,
    "max": max,
}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "min", "max")
_INTEGER_IDENTITIES: dict[str, Number] = {
    "add": 0,
    "sub": 0,
    "or": 0,
    "xor": 0,
    "shift_left": 0,
    "shift_right": 0,
    "mul": 1,
    "div": 1,
}
_RIGHT_IDENTITIES: dict[str, dict[str, Number]] = {
    "f": {"mul": 1, "div": 1, "min": np.inf, "max": -np.inf},
    "i": _INTEGER_IDENTITIES,
    "u": _INTEGER_IDENTITIES,
    "b": {"and": True, "or": False, "xor": False},
}


def apply(operation: str, *operands: Operand) -> GraphNode:
    """Return an arithmetic operation or a comparison on operands of one dtype.

    Besides a node's operators, there are "eq", "ne", "min" and "max" (which return NaN if either operand is
    NaN, and order -0 before +0); "rem" for integers; and "fma", "sqrt", "floor", "ceil" and "roundeven" for floats.
    """
    dtype = next(operand.dtype for operand in operands if isinstance(operand, GraphNode))
    nodes = tuple([as_node(operand, dtype) for operand in operands])
    result_dtype = BOOL if operation in COMPARISONS else dtype
    if len(nodes) == 2:
        if nodes[0].is_constant and operation in _COMMUTATIVE:
            nodes = nodes[::-1]
        left, right = nodes
        if right.is_constant and right.value == _RIGHT_IDENTITIES[dtype.kind].get(operation):
            return left
        if right.is_constant and (simplified := _simplify_with_zero(operation, left, right)) is not None:
            return simplified
        if left.is_constant and right.is_constant and dtype.kind != "f" and operation in _INTEGER_FOLDS:
            return create_constant(_INTEGER_FOLDS[operation](int(left.value), int(right.value)), result_dtype)
    return _create_node(operation, result_dtype, nodes)


def _simplify_with_zero(operation: str, node: GraphNode, constant: GraphNode) -> GraphNode | None:
    """Skip the clamping and the rounding that a maximum or a comparison with +0 makes redundant."""
    if operation not in ("max", "gt") or constant is not create_constant(0, node.dtype):
        return None
    unrounded = node.operands[0] if node.operation == "roundeven" else node
    is_clamped = unrounded.operation == "max" and unrounded.operands[1] is constant
    if operation == "max":
        return node if is_clamped else None
    if unrounded is not node:
        return unrounded > 0.5
    return node.operands[0] > 0 if is_clamped else None


def fma(left: Operand, right: Operand, addend: Operand) -> GraphNode:
    """Return `left * right + addend` with a single rounding."""
    return apply("fma", left, right, addend)


def select(condition: GraphNode, if_true: Operand, if_false: Operand) -> GraphNode:
    """Return one of two values, of which at least one is a GraphNode. Both are computed."""
    dtype = next(case.dtype for case in (if_true, if_false) if isinstance(case, GraphNode))
    cases = as_node(if_true, dtype), as_node(if_false, dtype)
    if condition.is_constant or cases[0] is cases[1]:
        return cases[0] if condition.value else cases[1]
    return _create_node("select", dtype, (condition, *cases))


def convert(node: GraphNode, dtype: np.dtype) -> GraphNode:
    """Convert a value as C does. A float outside an integer dtype's range gives an unspecified integer."""
    if node.dtype == dtype:
        return node
    is_exact = node.dtype.kind != "f" and (dtype.kind != "f" or abs(node.value) <= 2**53)
    if node.is_constant and is_exact:
        return create_constant(node.value, dtype)
    return _create_node("convert", dtype, (node,))


def bitcast(node: GraphNode, dtype: np.dtype) -> GraphNode:
    """Reinterpret a value's bits as another dtype of the same width."""
    if node.dtype.kind != "f" and dtype.kind != "f":
        return convert(node, dtype)
    return node if node.dtype == dtype else _create_node("bitcast", dtype, (node,))


def join_words(high: GraphNode, low: GraphNode) -> GraphNode:
    """Return the uint64 that consists of two uint32 words."""
    return _create_node("join", UINT64, (high, low))


def split_words(node: GraphNode) -> tuple[GraphNode, GraphNode]:
    """Return the high and the low word of a uint64."""
    if node.operation == "join":
        return node.operands[0], node.operands[1]
    return convert(node >> 32, UINT32), convert(node, UINT32)


def pin_to_loops(node: GraphNode, loop_mask: int) -> GraphNode:
    """Return the same value, as one that is not hoisted out of the loops in `loop_mask`."""
    return node if node.is_constant else GraphNode("pin", node.dtype, (node,), node.loop_mask | loop_mask)


def allocate_array(size: int, dtype: np.dtype) -> GraphNode:
    """Return a new array whose elements are unspecified."""
    return GraphNode("allocate", dtype, size=size)


def create_external_array(source: Argument | np.ndarray, size: int, dtype: np.dtype) -> GraphNode:
    """Return an array that is part of an argument buffer, or a constant table."""
    return GraphNode("external", dtype, size=size, source=source)


def load(array: GraphNode, offset: Operand) -> GraphNode:
    """Return an array's element. Where the offsets are constants, a stored value is forwarded."""
    index = as_node(offset, INT32)
    stored = array
    while index.is_constant and stored.operation == "store" and stored.operands[1].is_constant:
        if stored.operands[1] is index:
            return stored.operands[2]
        stored = stored.operands[0]
    if index.is_constant and isinstance(array.source, np.ndarray):
        return create_constant(array.source[int(index.value)].item(), array.dtype)
    return _create_node("load", array.dtype, (array, index))


def store(array: GraphNode, offset: Operand, value: GraphNode) -> GraphNode:
    """Return the array with one element replaced."""
    return _create_node("store", array.dtype, (array, as_node(offset, INT32), value), array.size)


def build_loop(
    initial: Sequence[GraphNode],
    first_condition: GraphNode,
    body: Callable[[list[GraphNode]], tuple[Sequence[GraphNode], GraphNode]],
    loop_mask: int = 0,
) -> list[GraphNode]:
    """Return the final carries of a loop.

    Args:
        initial: The carries before the first iteration.
        first_condition: Whether there is a first iteration.
        body: Maps the carries to their updates, and to whether another iteration follows.
        loop_mask: The enclosing loops that this one must not be hoisted out of.
    """
    graph = _GRAPH.get()
    loop = Loop(1 << graph.loop_count, list(initial), first_condition)
    graph.loop_count += 1

    def create_variables(operation: str, mask: int) -> list[GraphNode]:
        return [
            GraphNode(operation, node.dtype, (), mask, index, node.size, loop) for index, node in enumerate(initial)
        ]

    loop.carries = create_variables("carry", loop.bit)
    updates, loop.next_condition = body(list(loop.carries))
    loop.updates = list(updates)
    for node in (*initial, first_condition, *updates, loop.next_condition):
        loop_mask |= node.loop_mask
    loop.loop_mask = loop_mask & ~loop.bit
    loop.serial_number = next(_SERIAL_NUMBERS)
    loop.results = create_variables("result", loop.loop_mask)
    return list(loop.results)


def build_counted_loop(
    start: Operand,
    stop: Operand,
    initial: Sequence[GraphNode],
    body: Callable[[GraphNode, list[GraphNode]], Sequence[GraphNode]],
    loop_mask: int = 0,
) -> list[GraphNode]:
    """Return the carries after `carries = body(counter, carries)` for each counter in `range(start, stop)`."""
    first = as_node(start, INT32)

    def iterate(carries: list[GraphNode]) -> tuple[list[GraphNode], GraphNode]:
        next_counter = carries[0] + 1
        return [next_counter, *body(carries[0], carries[1:])], next_counter < stop

    return build_loop([first, *initial], first < stop, iterate, loop_mask)[1:]
