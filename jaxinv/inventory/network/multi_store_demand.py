"""The demand of all stores of a network, as one model. Stores whose models have the same structure form a batch."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import derived, streams
from jaxinv.core.arrays import get_array_module
from jaxinv.core.component import replace_unvalidated, split_derived_fields
from jaxinv.core.conformance import sample_draws, validate_scalar
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import MULTI_STORE_PART
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.network.indexing import gather_static, invert_indices

ResultT = TypeVar("ResultT")
GroupValues = tuple[PyTree, ...]  # each group's latent state or draws, whose structure its model defines


@serializable("network.demand", group_nodes="members", node_count="size")
class MultiStoreDemand(Demand):
    """A demand with an entry for each node, which is 0 unless the node is a store.

    Each period has a standard normal for each store, with the same correlation between any two. A store's model
    transforms its normal into a draw, which preserves its marginal distribution. A model that does not support this
    draws independently.
    """

    groups: tuple[Demand, ...] = derived(())  # batched models, whose leaves have a leading axis of stores
    group_nodes: tuple[tuple[int, ...], ...] = derived((), static=True)
    node_count: int = derived(0, static=True)
    correlation: float = derived()

    @classmethod
    def from_models(cls, models: list[Demand | None], correlation: float) -> Self:
        """Combine the model of each node, which is None for a supplier.

        The groups depend on no value, so the state has the same structure whether or not the problem is traced.
        """
        nodes_by_structure = defaultdict(list)
        for node, model in enumerate(models):
            if model is not None:
                leaves, structure = jax.tree.flatten(_remove_tables(model))
                nodes_by_structure[structure, *map(np.shape, leaves)].append(node)
        group_nodes = tuple(map(tuple, nodes_by_structure.values()))
        demand = cls(group_nodes=group_nodes, node_count=len(models), correlation=correlation, is_prepared=True)
        return demand.replace_models(models)

    def replace_models(self, models: list[Demand | None]) -> Self:
        """Return a copy with other `models`, which must have the same structure within each group."""
        groups = (_stack_models([models[node] for node in nodes]) for nodes in self.group_nodes)
        return replace_unvalidated(self, groups=tuple(groups))

    @property
    @override
    def has_returns(self) -> bool:
        return any(group.has_returns for group in self.groups)

    @override
    def add_parameter_hint(self, nominal: Self) -> Self:
        if self.group_nodes != nominal.group_nodes:
            return self
        groups = (
            group.add_parameter_hint(other)
            if isinstance(group, DiscreteDemand) and type(other) is type(group)
            else group
            for group, other in zip(self.groups, nominal.groups, strict=True)
        )
        return replace_unvalidated(self, groups=tuple(groups))

    @override
    def start(self) -> GroupValues:
        return self._map_groups(lambda model: model.start())

    @override
    def get_initial_demand(self) -> Array:
        return self._scatter_to_nodes(self._map_groups(lambda model: model.get_initial_demand()))

    @override
    def get_full_state(self, latent: GroupValues) -> GroupValues:
        return self._map_groups(lambda model, store_latent: model.get_full_state(store_latent), latent)

    @override
    def is_known(self, latent: GroupValues) -> Array | None:
        known_masks = self._map_groups(lambda model, store_latent: model.is_known(store_latent), latent)
        if all(mask is None for mask in known_masks):
            return None
        unknown_masks = (
            jnp.zeros(len(nodes)) if mask is None else 1.0 - mask
            for mask, nodes in zip(known_masks, self.group_nodes, strict=True)
        )
        return self._scatter_to_nodes(tuple(unknown_masks)) == 0

    @override
    def draw(self, key: Array, periods: int) -> GroupValues:
        if len(self._store_nodes) == 1:  # it then has common random numbers with a single-item problem
            return self._draw_groups(lambda model: sample_draws(model, key, periods))

        def draw_store(model: Demand, store_normals: Array, node: Array) -> PyTree:
            store_key = streams.key_for(streams.sample_bits(key, (2,), MULTI_STORE_PART + 1), node, 0)
            return (
                model.from_normals(store_normals) if model.supports_normals else sample_draws(model, store_key, periods)
            )

        normals = self.draw_normals(key, periods, MULTI_STORE_PART)
        return self._draw_groups(draw_store, self._split_by_group(normals), map(np.array, self.group_nodes))

    @property
    @override
    def store_correlation(self) -> float:
        return self.correlation

    @override
    def draw_normals(self, key: Array, periods: int, part: int) -> Array:
        store_count = len(self._store_nodes)
        independent = streams.sample_normal(key, (store_count, periods), part)
        common = independent.mean(0, keepdims=True)
        individual_scale = jnp.sqrt(1 - self.correlation)
        common_scale = jnp.sqrt(jnp.maximum(1 + (store_count - 1) * self.correlation, 0))
        return lax.optimization_barrier(individual_scale * (independent - common) + common_scale * common)

    @override
    def replace_draw(self, draw: GroupValues, normals: Array) -> GroupValues:
        group_normals = self._split_by_group(normals[:, None])
        return self._map_groups(lambda model, *arguments: model.replace_draw(*arguments), draw, group_normals)

    def reorder_latent(self, latent: GroupValues, indices: np.ndarray) -> GroupValues:
        """Return a latent state as one of the network whose node k is node `indices[k]` of this one."""
        new_indices = np.argsort(indices)
        by_first_node = {}
        for nodes, group_latent in zip(self.group_nodes, latent, strict=True):
            new_nodes = new_indices[list(nodes)]
            by_first_node[new_nodes.min()] = jax.tree.map(itemgetter(np.argsort(new_nodes)), group_latent)
        return tuple(by_first_node[node] for node in sorted(by_first_node))

    @override
    def step(self, latent: GroupValues, previous: Array, draw: GroupValues) -> tuple[GroupValues, Array]:
        def step_store(model: Demand, *arguments: PyTree) -> tuple[PyTree, Array]:
            next_latent, demand = model.step(*arguments)
            return next_latent, validate_scalar(demand, "demand")

        previous_by_group = (gather_static(previous, np.array(nodes, np.int32)) for nodes in self.group_nodes)
        latents, demands = zip(*self._map_groups(step_store, latent, previous_by_group, draw), strict=True)
        return latents, self._scatter_to_nodes(demands)

    @property
    def _store_nodes(self) -> list[int]:
        return sorted(node for nodes in self.group_nodes for node in nodes)

    def _split_by_group(self, by_store: Array) -> list[Array]:
        store_nodes = self._store_nodes
        return [by_store[np.searchsorted(store_nodes, nodes)] for nodes in self.group_nodes]

    def _map_groups(self, function: Callable[..., ResultT], *arguments: Iterable[PyTree]) -> tuple[ResultT, ...]:
        """Call `function` with each store's model and `arguments`, and return each group's stacked results."""
        batches = zip(self.group_nodes, self.groups, *arguments, strict=True)
        return tuple(_map_stores(function, 0, len(nodes), *batch) for nodes, *batch in batches)

    def _draw_groups(self, function: Callable[..., PyTree], *arguments: Iterable[PyTree]) -> GroupValues:
        """As `_map_groups`, but with periods on the first axis.

        The test for nominal parameters is made for an entire group, since under `vmap` both branches would run.
        """

        def draw_group(nodes: tuple[int, ...], group: Demand, *group_arguments: PyTree) -> PyTree:
            def draw_from(models: Demand) -> PyTree:
                return _map_stores(function, 1, len(nodes), models, *group_arguments)

            if not isinstance(group, DiscreteDemand) or group.reference_model is None:
                return draw_from(group)
            nominal_group = group.reference_model
            return lax.cond(
                group.matches_reference,
                lambda: draw_from(nominal_group),
                lambda: draw_from(replace_unvalidated(group, reference_model=None)),
            )

        return tuple(map(draw_group, self.group_nodes, self.groups, *arguments))

    def _scatter_to_nodes(self, by_group: tuple[Array, ...]) -> Array:
        nodes_in_group_order = [node for nodes in self.group_nodes for node in nodes]
        return gather_static(jnp.concatenate(by_group), invert_indices(nodes_in_group_order, self.node_count))


def _map_stores(
    function: Callable[..., ResultT], output_axis: int, store_count: int, models: Demand, *arguments: PyTree
) -> ResultT:
    return jax.vmap(function, 0, output_axis, axis_size=store_count)(jax.tree.map(jnp.asarray, models), *arguments)


def _stack_models(optional_models: list[Demand | None]) -> Demand:
    def stack_leaves(*leaves: np.ndarray) -> np.ndarray:
        if len({np.shape(leaf) for leaf in leaves}) > 1:  # CDF tables, whose last entries no draw exceeds
            max_length = max(map(len, leaves))
            leaves = tuple(get_array_module(leaf).pad(leaf, (0, max_length - len(leaf)), "edge") for leaf in leaves)
        return get_array_module(leaves).array(leaves)

    models = [model for model in optional_models if model is not None]
    # A model with traced parameters has no table, and then the others must drop theirs.
    if len(set(map(jax.tree.structure, models))) > 1:
        models = list(map(_remove_tables, models))
    return jax.tree.map(stack_leaves, *models)


def _remove_tables(model: Demand) -> Demand:
    return split_derived_fields(model)[0] if isinstance(model, DiscreteDemand) else model
