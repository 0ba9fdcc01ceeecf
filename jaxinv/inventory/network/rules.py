"""Base-stock rules for a network. Levels that are left out are fitted to the model."""

from abc import abstractmethod
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import derived, parameter, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.fitting.phased_rule import PhaseIndexedRule
from jaxinv.inventory.network.dynamics import NetworkDynamics
from jaxinv.inventory.network.info import NetworkObservation
from jaxinv.inventory.network.phase_space import add_phases
from jaxinv.inventory.network.search_space import build_level_space
from jaxinv.inventory.network.tree import SupplierTree
from jaxinv.learning.level_fitting import LevelDecoder
from jaxinv.learning.level_scores import Levels
from jaxinv.learning.search_space import SearchSpace
from jaxinv.objective import Objective


class NetworkRule(PhaseIndexedRule):
    """A rule with a level for each node."""

    fits = NetworkDynamics
    level_ndim = 1

    levels: tuple[float, ...] | None = parameter(None, "A level for each node, in their order; fitted if left out.")

    tree: SupplierTree = derived(static=True, persistent=True)

    @abstractmethod
    def compute_requests(self, levels: Array, position: Array) -> Array:
        """Return each node's order, given their own inventory positions."""

    @abstractmethod
    def convert_from_local(self, local_levels: np.ndarray) -> np.ndarray:
        """Return this rule's levels that are equivalent to `local_levels`."""

    @override
    def act(self, policy_state: None, observation: NetworkObservation, draw: None) -> tuple[Array, None]:
        rule = self.select_phase(observation)
        return rule.compute_requests(jnp.asarray(rule.levels), observation.position), policy_state

    def replace_horizon(self, periods: ArrayLike) -> Self:
        """Convert the levels to an array once here, and not in every period."""
        return self if self.levels is None else replace_unvalidated(self, levels=jnp.asarray(self.levels, float))

    @override
    def suits(self, problem: NetworkDynamics) -> None:
        self._validate_length("levels", problem)

    def _validate_length(self, name: str, problem: NetworkDynamics) -> None:
        if (values := getattr(self, name)) is not None:
            message = f"must have one for each of {len(problem.node)} nodes; got {len(values)}"
            require(len(values) == len(problem.node), name, message)

    def validate_transfer(self, problem: NetworkDynamics) -> None:
        """Raise a `ParameterError` unless `problem` has the supplier links of the training problem."""
        message = f"was made for other links: suppliers {self.tree.suppliers}; got {problem.tree.suppliers}"
        require(self.tree.suppliers == problem.tree.suppliers, type(self).__name__, message)

    @override
    def bind_problem(self, problem: NetworkDynamics) -> Self:  # type: ignore[override]
        self.suits(problem)
        return replace_unvalidated(super().bind_problem(problem), tree=problem.tree)

    @override
    def build_fit_problem(self) -> NetworkDynamics:
        return replace_unvalidated(self.problem, episode=None, reports_subtree_costs=self.objective == Objective())

    @override
    def build_search_space(self, problem: NetworkDynamics) -> tuple[SearchSpace, LevelDecoder]:  # type: ignore[override]
        space, decode_levels = self.build_shared_space(problem)
        return add_phases(problem, space, decode_levels) if self.by_phase else (space, decode_levels)

    def build_shared_space(self, problem: NetworkDynamics) -> tuple[SearchSpace, LevelDecoder]:
        """Return the search space of levels that all phases share, and its decoder. A point is the local levels."""
        space, unit = build_level_space(problem)

        def decode_levels(points: np.ndarray) -> Levels:
            return {"levels": np.array([self.convert_from_local(unit * point) for point in points])}

        return space, decode_levels


@serializable("echelon_base_stock")
class EchelonBaseStock(NetworkRule):
    """Each node orders up to a level of its echelon position: its own position plus its descendants'."""

    @override
    def compute_requests(self, levels: Array, position: Array) -> Array:
        return jnp.maximum(levels - self.tree.sum_over_subtree(position), 0)

    @override
    def convert_from_local(self, local_levels: np.ndarray) -> np.ndarray:
        return self.tree.sum_over_subtree(local_levels)


@serializable("local_base_stock")
class LocalBaseStock(NetworkRule):
    """Each node orders up to a level of its own position, less its descendants' shortfalls from theirs."""

    @override
    def compute_requests(self, levels: Array, position: Array) -> Array:
        """One store's excess cannot offset another's shortfall."""
        shortfalls = levels - position
        return jnp.maximum(
            self.tree.sum_over_subtree(jnp.where(self.tree.is_store, jnp.maximum(shortfalls, 0), shortfalls)), 0
        )

    @override
    def convert_from_local(self, local_levels: np.ndarray) -> np.ndarray:
        return local_levels
