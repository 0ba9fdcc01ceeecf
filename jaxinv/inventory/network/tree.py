"""The supplier links of a network, and sums along them. Every array has an entry for each node, in the spec's order.

Each sum is a few operations on entire arrays, so compile time hardly grows with the number of nodes.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.registry import serializable
from jaxinv.inventory.network.indexing import NO_INDEX, ArrayT, compute_row_cumsum, gather_static, invert_indices

EXTERNAL_SUPPLIER = NO_INDEX


@serializable("network.tree")
class SupplierTree(NamedTuple):
    """The static structure of a network, which determines its array shapes."""

    suppliers: tuple[int, ...]  # the index of each node's supplier, or EXTERNAL_SUPPLIER
    lead_times: tuple[int, ...]
    holds_stock: tuple[bool, ...]

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return len(self.suppliers)

    @property
    def customer_counts(self) -> np.ndarray:
        """The number of nodes that each node supplies."""
        return np.bincount(np.add(self.suppliers, 1), minlength=self.node_count + 1)[1:]

    @property
    def is_store(self) -> np.ndarray:
        """Whether each node is a leaf."""
        return self.customer_counts == 0

    @property
    def has_internal_supplier(self) -> np.ndarray:
        """Whether each node orders from another node."""
        return np.not_equal(self.suppliers, EXTERNAL_SUPPLIER)

    @property
    def is_serial(self) -> bool:
        """Whether each node supplies at most one other."""
        return bool(self.customer_counts.max() <= 1)

    @property
    def covered_periods(self) -> np.ndarray:
        """The periods of demand that a node's order must cover: its lead time, and one more for a store."""
        return np.add(self.lead_times, self.is_store)

    @property
    def depths(self) -> np.ndarray:
        """The number of ancestors of each node."""
        return self.sum_from_root(np.ones(self.node_count, int)) - 1

    def sum_from_root(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` over each node and its ancestors."""
        for ancestors in _list_ancestor_jumps(self.suppliers):
            values = values + gather_static(values, np.array(ancestors, np.int32))
        return values

    def get_supplier_values(self, values: ArrayT) -> ArrayT:
        """Return the entry of each node's supplier, or 0 for the external supplier."""
        return gather_static(values, np.array(self.suppliers, np.int32))

    def sum_over_customers(self, values: ArrayT) -> ArrayT:
        """Return the sum of `values` over the nodes that each node supplies."""
        return _group_by_parent(self.suppliers).sum_groups(values)

    def sum_over_subtree(self, values: ArrayT) -> ArrayT:
        """Return the sum of `values` over each node and its descendants, by pointer doubling.

        Examples:
            >>> tree = SupplierTree(suppliers=(-1, 0, 0), lead_times=(2, 1, 1), holds_stock=(True, True, True))
            >>> tree.sum_over_subtree(np.array([10, 3, 4])).tolist()
            [17, 3, 4]
        """
        for ancestors in _list_ancestor_jumps(self.suppliers):
            values = values + _group_by_parent(ancestors).sum_groups(values)
            values = values if isinstance(values, np.ndarray) else lax.optimization_barrier(values)
        return values

    def compute_shipments(self, requests: Array, on_hand: Array, is_integer: bool) -> tuple[Array, Array]:
        """Return the quantity shipped to each node, and the total that each node sends.

        A shipment with a lead time of 0 can be forwarded in the same period.
        """
        forwards_immediately = np.equal(self.lead_times, 0) & ~self.is_store
        inbound, outbound = self._ration_stock(requests, on_hand, is_integer)
        for _ in range(self.sum_from_root(forwards_immediately.astype(int)).max()):
            available = on_hand + jnp.where(forwards_immediately, inbound, 0)
            inbound, outbound = self._ration_stock(requests, available, is_integer)
        return inbound, outbound

    def _ration_stock(self, requests: Array, on_hand: Array, is_integer: bool) -> tuple[Array, Array]:
        """Insufficient stock is divided in proportion to the requests, as is all stock of a node that holds none."""
        requested = self.sum_over_customers(requests)
        on_hand = jnp.where(self.is_store, 0, jnp.floor(on_hand) if is_integer else on_hand)
        outbound = jnp.minimum(requested, on_hand)
        if not all(self.holds_stock):
            divides_equally = ~np.array(self.holds_stock) & (requested == 0)
            requests = requests + self.get_supplier_values(1.0 * divides_equally)
            requested = jnp.where(divides_equally, self.customer_counts, requested)
            outbound = jnp.where(np.array(self.holds_stock), outbound, on_hand)
        outbound, requested = lax.optimization_barrier((outbound, requested))
        total_supply = self.get_supplier_values(outbound)
        total_request = self.get_supplier_values(requested)
        is_fulfilled = total_supply == total_request
        total_request = jnp.where(total_request > 0, total_request, 1)
        if self.is_serial:
            return jnp.where(self.has_internal_supplier, total_supply, requests), outbound
        if not is_integer:
            return jnp.where(self.has_internal_supplier, requests * (total_supply / total_request), requests), outbound

        def round_cumulative_share(cumulative: Array) -> Array:
            """Rounding cumulative sums keeps each share within a unit of its exact value, and preserves their sum."""
            return jnp.where(
                cumulative < total_request, jnp.floor(total_supply * cumulative / total_request + 0.5), total_supply
            )

        cumulative_requests = _group_by_parent(self.suppliers).accumulate_within_groups(requests)
        shares = round_cumulative_share(cumulative_requests) - round_cumulative_share(cumulative_requests - requests)
        return jnp.where(is_fulfilled, requests, shares), outbound


class _SiblingGroups(NamedTuple):
    """The children of each parent, as rows. Groups of similar size share a table, so padding at most doubles it."""

    child_tables: list[np.ndarray]  # [parent, child]
    row_indices: np.ndarray  # of each node's own children, in the concatenated tables
    cell_indices: np.ndarray  # of each node as a child, in the flattened tables

    def sum_groups(self, values: ArrayT) -> ArrayT:
        """Return the sum of `values` over each node's children."""
        sums = [gather_static(values, table).sum(1) for table in self.child_tables]
        return _gather_from_parts(sums, self.row_indices, values)

    def accumulate_within_groups(self, values: Array) -> Array:
        """Return the sum of `values` over each node and its earlier siblings."""
        sums = [compute_row_cumsum(gather_static(values, table)).ravel() for table in self.child_tables]
        return _gather_from_parts(sums, self.cell_indices, values)


def _gather_from_parts(parts: list[ArrayT], indices: np.ndarray, template: ArrayT) -> ArrayT:
    if isinstance(template, np.ndarray):
        return gather_static(np.concatenate(parts), indices) if parts else np.zeros_like(template)
    return gather_static(jnp.concatenate(parts), indices) if parts else jnp.zeros_like(template)


@lru_cache(1024)
def _group_by_parent(parents: tuple[int, ...]) -> _SiblingGroups:
    children = defaultdict[int, list[int]](list)
    for node, parent in enumerate(parents):
        children[parent].append(node)
    parents_by_size = defaultdict[int, list[int]](list)
    for parent in sorted(children.keys() - {EXTERNAL_SUPPLIER}):
        parents_by_size[round_up_to_power_of_two(len(children[parent]))].append(parent)
    tables = []
    for table_parents in parents_by_size.values():
        width = max(len(children[parent]) for parent in table_parents)
        tables.append(np.array([(children[parent] + [NO_INDEX] * width)[:width] for parent in table_parents], np.int32))
    cell_nodes = [node for table in tables for node in table.ravel().tolist()]
    row_nodes = [parent for table_parents in parents_by_size.values() for parent in table_parents]
    return _SiblingGroups(tables, invert_indices(row_nodes, len(parents)), invert_indices(cell_nodes, len(parents)))


@lru_cache(1024)
def _list_ancestor_jumps(parents: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Return each node's ancestor 1, 2, 4, ... levels up, for as long as any node has one."""
    if max(parents) == EXTERNAL_SUPPLIER:
        return ()
    grandparents = tuple(EXTERNAL_SUPPLIER if parent == EXTERNAL_SUPPLIER else parents[parent] for parent in parents)
    return parents, *_list_ancestor_jumps(grandparents)
