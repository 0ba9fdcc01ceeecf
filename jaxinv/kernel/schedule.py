"""Turn the graph into nested lists of statements: drop dead code, assign each node to a loop, and order each loop."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxinv.kernel.graph import GraphNode, Loop

Statement = GraphNode | Loop
_NOT_STATEMENTS = ("constant", "allocate", "external", "carry", "result")


@dataclass(eq=False)
class Scope:
    """The body of a loop, or of the whole kernel."""

    live_carries: list[int] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    live_out: list[GraphNode] = field(default_factory=list)  # the values that it passes on at its end
    captured: dict[GraphNode, None] = field(default_factory=dict)  # the values from outside that it reads


class Schedule:
    """The statements that some roots depend on. `scopes[0]` is the kernel's body, and `scopes[loop.bit]` a loop's."""

    def __init__(self, roots: Sequence[GraphNode]) -> None:
        self.scopes = defaultdict[int, Scope](Scope)
        self.scopes[0].live_out = list(roots)
        self._scope_bits: dict[Statement, int] = {}
        self._assign_scopes(self._find_live_nodes(roots))
        for bit in sorted(self.scopes, reverse=True):  # inner loops first, since they capture from outer ones
            self._order_statements(bit)

    def get_scope_bit(self, statement: Statement) -> int:
        """Return the bit of the innermost loop that contains a statement, or 0."""
        return self._scope_bits.get(statement) or 1 << statement.loop_mask.bit_length() >> 1

    def list_operands(self, statement: Statement) -> list[GraphNode]:
        """Return the nodes that `statement` reads."""
        if isinstance(statement, GraphNode):
            return list(statement.operands)
        body = self.scopes[statement.bit]
        return [statement.first_condition, *(statement.initial[k] for k in body.live_carries), *body.captured]

    def list_overwritten(self, statement: Statement) -> list[GraphNode]:
        """Return the arrays that a statement would modify in place."""
        if isinstance(statement, GraphNode):
            return [statement.operands[0]] if statement.operation == "store" else []
        initial = (statement.initial[k] for k in self.scopes[statement.bit].live_carries)
        return [node for node in initial if node.size is not None]

    def _find_live_nodes(self, roots: Sequence[GraphNode]) -> Counter[GraphNode]:
        """Return how often each live node is used."""
        use_counts = Counter[GraphNode]()
        pending = list(roots)
        while pending:
            node = pending.pop()
            use_counts[node] += 1
            if use_counts[node] > 1:
                continue
            pending += node.operands
            if (loop := node.loop) is None:
                continue
            body = self.scopes[loop.bit]
            if not body.live_out:
                self.scopes[self.get_scope_bit(loop)].statements.append(loop)
                body.live_out.append(loop.next_condition)
                pending += loop.first_condition, loop.next_condition
            if (position := int(node.value)) not in body.live_carries:
                body.live_carries.append(position)
                body.live_out.append(loop.updates[position])
                pending += loop.initial[position], loop.updates[position]
        return use_counts

    def _assign_scopes(self, use_counts: Counter[GraphNode]) -> None:
        for node in sorted(use_counts, key=lambda node: -node.serial_number):
            if node.operation in _NOT_STATEMENTS:
                continue
            bit = self.get_scope_bit(node)
            self.scopes[bit].statements.append(node)
            # Hoisting the first stores of a chain would make each iteration copy the array before the others.
            if node.operation == "store" == node.operands[0].operation and use_counts[node.operands[0]] == 1:
                self._scope_bits[node.operands[0]] = bit

    def _order_statements(self, bit: int) -> None:
        """Keep the order of creation, except that an array is overwritten only once its other readers have run."""
        scope = self.scopes[bit]
        scope.live_carries.sort()
        scope.statements.sort(key=lambda statement: statement.serial_number)
        users = defaultdict[Statement, list[int]](list)
        array_readers = defaultdict[GraphNode, set[int]](set)
        missing_counts = [0] * len(scope.statements)
        for position, statement in enumerate(scope.statements):
            for operand in self.list_operands(statement):
                if self.get_scope_bit(operand) != bit:
                    scope.captured[operand] = None
                    continue
                if operand.size is not None and operand.operation != "allocate":
                    array_readers[operand].add(position)
                if operand.operation == "result" or operand.operation not in _NOT_STATEMENTS:
                    users[operand.loop or operand].append(position)
                    missing_counts[position] += 1
        scope.captured.update((node, None) for node in scope.live_out if self.get_scope_bit(node) != bit)

        ready = [position for position, count in enumerate(missing_counts) if not count]
        deferred: list[int] = []
        done: dict[int, None] = {}

        def has_other_readers(position: int) -> bool:
            arrays = self.list_overwritten(scope.statements[position])
            return any(reader != position and reader not in done for array in arrays for reader in array_readers[array])

        while ready or deferred:
            unblocked = [position for position in deferred if not has_other_readers(position)]
            if unblocked or not ready:  # if all are blocked, `buffers` inserts a copy
                position = min(unblocked or deferred)
                deferred.remove(position)
            elif has_other_readers(position := heapq.heappop(ready)):
                deferred.append(position)
                continue
            done[position] = None
            for user in users[scope.statements[position]]:
                missing_counts[user] -= 1
                if not missing_counts[user]:
                    heapq.heappush(ready, user)
        scope.statements = [scope.statements[position] for position in done]
