"""Rules whose fitted levels may differ between the phases of periodic demand."""

from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree
from typing_extensions import override

from jaxinv.core import Problem, parameter, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.fitting.rule import SearchedRule
from jaxinv.inventory.stocking_point import StockingPoint
from jaxinv.learning.level_fitting import LevelDecoder
from jaxinv.learning.level_scores import Levels
from jaxinv.learning.rule import Rule
from jaxinv.learning.search_space import TOTAL, SearchSpace

_MAX_BLOCK_COUNT = 12  # of consecutive phases that a move changes together
_MAX_SCAN_SIZE = 64


class PhaseIndexedRule(Rule):
    """A rule whose `act` starts with `select_phase`. A level that is fitted by phase has the phases as a last axis."""

    level_ndim: ClassVar[int] = 0  # of a level in one phase: 1 if it has an entry for each node or item

    by_phase: bool = parameter(False, "Whether each fitted level has a value for each phase of `periodic` demand.")

    def select_phase(self, observation: PyTree) -> Self:
        """Return this rule with the levels of the observed phase."""
        phase = get_observed_phase(observation)
        levels = {name: jnp.asarray(values)[..., phase] for name, values in self._get_phased_levels().items()}
        return replace_unvalidated(self, **levels)

    @override
    def observation_of(self, problem: Problem, state: PyTree) -> PyTree:
        """Also validate that `problem` has as many phases as the levels, since JAX clamps an index."""
        for values in self._get_phased_levels().values():
            fitted_count = values.shape[-1]
            phase_count = problem.phase_count if isinstance(problem, InventoryProblem) else fitted_count
            message = f"was fitted for {fitted_count} phases, and this problem has {phase_count}"
            require(fitted_count == phase_count, type(self).__name__, message)
        return super().observation_of(problem, state)

    def _get_phased_levels(self) -> Levels:
        levels = {name: getattr(self, name) for name in get_parameters(type(self))} if self.by_phase else {}
        return {name: values for name, values in levels.items() if getattr(values, "ndim", 0) > self.level_ndim}


class PhasedRule(PhaseIndexedRule, SearchedRule):
    """A rule for one stocking point that can be fitted by phase."""

    def guess_by_phase(self, problem: StockingPoint) -> dict[str, Float[np.ndarray, " phase"]]:
        """Return an estimate of some levels in each phase. The others start from a base-stock level."""
        return {}

    @override
    def build_search_space(self, problem: StockingPoint) -> tuple[SearchSpace, LevelDecoder]:  # type: ignore[override]
        space, decode_common_levels = super().build_search_space(problem)
        if not self.by_phase or problem.phase_count == 1:
            return space, decode_common_levels
        names = self.missing_levels
        unit = decode_common_levels(np.ones((1, len(names))))[names[0]].item()
        guesses = self.guess_by_phase(problem)
        base_stock_levels = problem.compute_phase_levels(float(problem.safety_factor))
        estimates = np.array([guesses.get(name, base_stock_levels) for name in names])

        def decode_levels(points: np.ndarray) -> Levels:
            return dict(zip(names, unit * points.reshape(-1, *estimates.shape).swapaxes(0, 1), strict=True))

        directions = np.unique([*np.eye(len(names)), np.ones(len(names))], axis=0)
        block_moves = BlockMoves(
            np.concatenate([directions, -directions]),
            np.zeros(2 * len(directions), int),
            np.full((1, len(names)), TOTAL),
        )
        return extend_to_phases(space, estimates / unit, block_moves), decode_levels


class BlockMoves(NamedTuple):
    """The moves to try in each block of consecutive phases. The fields are those of a `SearchSpace` of one phase."""

    directions: np.ndarray
    direction_groups: np.ndarray
    partial_cost_indices: np.ndarray


def extend_to_phases(
    space: SearchSpace, estimates: Float[np.ndarray, "level phase"], block_moves: BlockMoves
) -> SearchSpace:
    """Return the space of [level, phase], flattened.

    Args:
        space: The space of levels that all phases share. Its moves change all phases together.
        estimates: The search starts from them, with and without a shift, and from shared levels.
        block_moves: The moves that change only some phases.
    """
    phase_count = estimates.shape[1]
    shared = space.initial_candidates[:: max(1, len(space.initial_candidates) // _MAX_SCAN_SIZE), :, None]
    profile = estimates - estimates.mean(1, keepdims=True)
    candidates = np.concatenate([estimates[None], shared + profile, shared.repeat(phase_count, 2)])

    block_count = min(phase_count, _MAX_BLOCK_COUNT)
    block_masks = np.arange(phase_count) * block_count // phase_count == np.arange(block_count)[:, None]
    block_directions = block_moves.directions[None, :, :, None] * block_masks[:, None, None, :]
    block_groups = np.add.outer(
        len(block_moves.partial_cost_indices) * np.arange(block_count), block_moves.direction_groups
    )
    partial_cost_indices = np.tile(block_moves.partial_cost_indices, (block_count, 1))
    shared_groups = np.full(len(space.directions), -1)
    if len(space.partial_cost_indices):
        shared_groups = len(partial_cost_indices) + space.direction_groups
        partial_cost_indices = np.vstack([partial_cost_indices, space.partial_cost_indices])
    return space._replace(
        initial_candidates=candidates.reshape(-1, estimates.size),
        floor=space.floor.repeat(phase_count),
        directions=np.vstack([block_directions.reshape(-1, estimates.size), space.directions.repeat(phase_count, 1)]),
        lengths=(1, 3),
        start_count=1,
        direction_groups=np.append(block_groups, shared_groups),
        partial_cost_indices=partial_cost_indices.repeat(phase_count, 1),
    )
