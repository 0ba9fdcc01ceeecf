"""Rules for several items. Each decides whether to order, and then raises items to their order-up-to levels."""

from abc import abstractmethod
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.core import Metrics, derived, parameter, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.core.policy import Given
from jaxinv.core.registry import serializable
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics, JointState
from jaxinv.inventory.joint_replenishment.expected_cost import ExpectedCost
from jaxinv.inventory.joint_replenishment.info import JointObservation
from jaxinv.inventory.joint_replenishment.search_space import (
    PhaseStatistics,
    SearchPoints,
    build_joint_space,
    compute_shared_fraction,
    decode_points,
)
from jaxinv.learning.level_fitting import LevelDecoder
from jaxinv.learning.level_scores import Levels
from jaxinv.learning.rule import Rule
from jaxinv.learning.search_space import SearchSpace
from jaxinv.objective import Objective

ItemLevels = tuple[float, ...] | None

# In the order of the coordinates of a move.
_ITEM_LEVEL_NAMES = "order_up_to", "can_order_point", "reorder_point"
# Below 1, since waiting is worth more while the holding cost can still fall. At 1, a full stock would trigger an order.
_HOLDING_WEIGHT = 0.75
MAX_PHASED_LEVEL_COUNT = 10_000  # phases times items, each of which is a column of the results


class JointRule(Rule):
    """A rule with an order-up-to level for each item. Omitted levels are fitted to the model."""

    fits = JointDynamics
    # The search's moves of one item; see `build_joint_space`.
    item_moves: ClassVar[tuple[tuple[int, int, int], ...]] = ((1, 0, 0),)

    order_up_to: ItemLevels = parameter(None, "S, the position to raise each item to; fitted if left out.")
    by_phase: bool = parameter(False, "Whether each fitted level has a value for each phase of `periodic` demand.")

    @abstractmethod
    def should_order(self, observation: JointObservation) -> Array:
        """Return whether to place an order."""

    @abstractmethod
    def decode_levels(self, problem: JointDynamics, points: SearchPoints) -> Levels:
        """Return the values of the rule's other levels at `points`, as [candidate, phase, ...] or [candidate]."""

    def compute_order(self, position: Array) -> Array:
        """Return each item's quantity, if an order is placed."""
        return jnp.maximum(jnp.asarray(self.order_up_to) - position, 0)

    @override
    def act(self, policy_state: None, observation: JointObservation, draw: None) -> tuple[Array, None]:
        rule = self.select_phase(observation)
        return jnp.where(rule.should_order(observation), rule.compute_order(observation.position), 0), policy_state

    def select_phase(self, observation: JointObservation) -> Self:
        """Return this rule with the levels of the observed phase."""
        levels = {name: observation.select_phase(values) for name, values in self._get_phased_levels().items()}
        return replace_unvalidated(self, **levels)

    @override
    def observation_of(self, problem: JointDynamics, state: JointState) -> JointObservation:  # type: ignore[override]
        for values in self._get_phased_levels().values():
            message = f"was fitted for {len(values)} phases, and this problem has {problem.joint_phase_count}"
            require(len(values) == problem.joint_phase_count, type(self).__name__, message)
        return super().observation_of(problem, state)

    @override
    def figures(self, policy_state: None) -> Metrics:
        """Each phase is a metric of its own, so that a metric's only axis is the items, which a transfer reorders."""
        metrics = super().figures(policy_state)
        for name, values in self._get_phased_levels().items():
            if metrics.pop(f"fitted_{name}", None) is not None:
                metrics |= {f"fitted_{name}_{phase}": row for phase, row in enumerate(values)}
        return metrics

    def replace_horizon(self, periods: ArrayLike) -> Self:
        """Convert the levels to arrays once here, and not in every period."""
        arrays = {name: jnp.asarray(levels, float) for name, levels in self._get_item_levels().items()}
        return replace_unvalidated(self, **arrays)

    @override
    def suits(self, problem: JointDynamics) -> None:
        for name, levels in self._get_item_levels().items():
            count = len(levels) if isinstance(levels, tuple | list) else np.shape(levels)[-1]
            message = f"must have one value for each of {len(problem.item)} items; got {count}"
            require(count == len(problem.item), name, message)
        phase_count = self._count_phases(problem)
        message = (
            f"needs at most {MAX_PHASED_LEVEL_COUNT:,} phases times items; got {len(problem.item):,} items, "
            f"whose phases repeat after {phase_count:,} periods"
        )
        require(phase_count * len(problem.item) <= MAX_PHASED_LEVEL_COUNT, "by_phase", message)

    @override
    def bind_problem(self, problem: JointDynamics) -> Self:  # type: ignore[override]
        self.suits(problem)
        return super().bind_problem(problem)

    @override
    def build_fit_problem(self) -> JointDynamics:
        """Where the levels are optimal, a change of the cycle then leaves each item's cost about unchanged."""
        weights = self.problem.lot_holding_costs * (self.problem.problem_info.demand_mean + 1e-9)
        shares = weights / weights.sum() if self.objective == Objective() else None
        return replace_unvalidated(self.problem, episode=None, setup_shares=shares)

    @override
    def build_search_space(self, problem: JointDynamics) -> tuple[SearchSpace, LevelDecoder]:  # type: ignore[override]
        phase_count = self._count_phases(problem)
        statistics = PhaseStatistics.from_problem(problem, phase_count)

        def decode_missing_levels(coordinates: np.ndarray) -> Levels:
            points = decode_points(problem, statistics, coordinates)
            if self.order_up_to is not None:
                points = points._replace(order_up_to=np.broadcast_to(self.order_up_to, points.order_up_to.shape))
            levels = {"order_up_to": points.order_up_to} | self.decode_levels(problem, points)
            if phase_count == 1:
                levels = {name: values[:, 0] if values.ndim > 1 else values for name, values in levels.items()}
            return {name: levels[name] for name in self.missing_levels}

        # The gap of a point that is given has no effect, and nor has any without a set-up cost for some item.
        is_free = np.isin(_ITEM_LEVEL_NAMES, self.missing_levels) & [True, problem.cost_rates.setup.any(), True]
        moves = [move for move in dict.fromkeys(tuple(is_free * move) for move in self.item_moves) if any(move)]
        space = build_joint_space(statistics, moves, problem.setup_shares is not None)
        return space, decode_missing_levels

    def _count_phases(self, problem: JointDynamics) -> int:
        return problem.joint_phase_count if self.by_phase else 1

    def _get_phased_levels(self) -> dict[str, Array]:
        """Return the levels that have a first axis of phases."""
        names = get_parameters(type(self)) if self.by_phase else ()
        levels = {name: jnp.asarray(getattr(self, name)) for name in names if getattr(self, name) is not None}
        return {name: values for name, values in levels.items() if values.ndim > (name in _ITEM_LEVEL_NAMES)}

    def _get_item_levels(self) -> dict[str, tuple[float, ...]]:
        names = [name for name in _ITEM_LEVEL_NAMES if name in get_parameters(type(self))]
        return {name: levels for name in names if (levels := getattr(self, name)) is not None}


@serializable("periodic_order_up_to")
class PeriodicOrderUpTo(JointRule):
    """The (R,S) rule: in the first period and every `review_period` periods after it, raise every item to its level."""

    review_period: int | None = parameter(None, "R, the periods between orders; fitted if left out.", ge=1)

    @override
    def should_order(self, observation: JointObservation) -> Array:
        return observation.compute_phase(jnp.asarray(self.review_period)) == 0

    @override
    def decode_levels(self, problem: JointDynamics, points: SearchPoints) -> Levels:
        return {"review_period": np.maximum(np.round(points.cycle * points.trigger_factor), 1)[:, 0, 0]}


class ThresholdRule(JointRule):
    """A rule that orders when the sum of a function of each item's position reaches a threshold."""

    @abstractmethod
    def compute_urgencies(self, position: Array) -> Array:
        """Return each item's term of the sum."""

    @abstractmethod
    def get_threshold(self) -> Array:
        """Return the sum at which an order is placed."""

    @override
    def should_order(self, observation: JointObservation) -> Array:
        return self.compute_urgencies(observation.position).sum() >= self.get_threshold()


@serializable("aggregate_order_up_to")
class AggregateOrderUpTo(ThresholdRule):
    """The (Q,S) rule: raise every item to its level when that takes at least `reorder_quantity` units in total."""

    reorder_quantity: float | None = parameter(
        None, "Q, the total demand since the last order that triggers the next; fitted if left out.", ge=0
    )

    @override
    def compute_urgencies(self, position: Array) -> Array:
        return self.compute_order(position)

    @override
    def get_threshold(self) -> Array:
        return jnp.asarray(self.reorder_quantity)

    @override
    def should_order(self, observation: JointObservation) -> Array:
        """Also order in the initial state, which has no last order to count demand from."""
        is_initial = (observation.elapsed_periods == 0) & (observation.position == 0).all()
        return super().should_order(observation) | is_initial

    @override
    def decode_levels(self, problem: JointDynamics, points: SearchPoints) -> Levels:
        info = problem.problem_info
        quantity = ((points.cycle - 0.5) * points.trigger_factor)[..., 0] * info.demand_mean.sum()
        return {"reorder_quantity": np.round(quantity) if info.is_integer else quantity}


class SelectiveRule(JointRule):
    """A rule whose orders include only the items at or below their can-order points."""

    can_order_point: ItemLevels = parameter(
        None, "c, the position at or below which an order includes each item; fitted if left out."
    )

    @override
    def compute_order(self, position: Array) -> Array:
        return jnp.where(position <= jnp.asarray(self.can_order_point), super().compute_order(position), 0)


@serializable("can_order")
class CanOrder(SelectiveRule):
    """The (s,c,S) rule (Balintfy 1964): if any item is at or below s, raise each item at or below c to S."""

    item_moves = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)

    reorder_point: ItemLevels = parameter(
        None, "s, the position at or below which each item triggers an order; fitted if left out."
    )

    @override
    def check(self) -> None:
        if self.reorder_point is None or self.can_order_point is None:
            return
        for index, (reorder_point, can_order_point) in enumerate(
            zip(self.reorder_point, self.can_order_point, strict=False)
        ):
            message = f"must be at least reorder_point; got {can_order_point} and {reorder_point} at index {index}"
            require(can_order_point >= reorder_point, "can_order_point", message)

    @override
    def should_order(self, observation: JointObservation) -> Array:
        return (observation.position <= jnp.asarray(self.reorder_point)).any()

    @override
    def decode_levels(self, problem: JointDynamics, points: SearchPoints) -> Levels:
        reorder_point = points.order_up_to - points.reorder_gap
        if self.can_order_point is not None:
            return {"reorder_point": np.minimum(reorder_point, self.can_order_point)}
        lowest_point = reorder_point if self.reorder_point is None else self.reorder_point
        can_order_point = np.maximum(points.order_up_to - points.can_order_gap, lowest_point)
        return {"reorder_point": reorder_point, "can_order_point": can_order_point}


@serializable("cost_threshold")
class CostThreshold(SelectiveRule, ThresholdRule):
    """Order when waiting one more period is expected to cost `threshold` more than at the items' can-order points."""

    item_moves = (1, 0, 0), (0, 1, 0), (1, 1, 0)

    threshold: float | None = parameter(
        None, "The excess of expected holding and shortage cost that triggers an order; fitted if left out."
    )

    expected_cost: ExpectedCost = derived(persistent=True)

    @property
    @override
    def given(self) -> Given:  # type: ignore[override]
        return "model"

    @override
    def bind_problem(self, problem: JointDynamics) -> Self:  # type: ignore[override]
        rule = super().bind_problem(problem)
        expected_cost = ExpectedCost.from_problem(problem.get_planning_model(), self._count_phases(problem))
        return replace_unvalidated(rule, expected_cost=expected_cost)

    @override
    def select_phase(self, observation: JointObservation) -> Self:
        expected_cost = self.expected_cost.select_phase(observation)
        return replace_unvalidated(super().select_phase(observation), expected_cost=expected_cost)

    @override
    def compute_urgencies(self, position: Array) -> Array:
        can_order_point = jnp.asarray(self.can_order_point)
        cost = self.expected_cost.evaluate(jnp.minimum(position, can_order_point), _HOLDING_WEIGHT)
        return cost - self.expected_cost.evaluate(can_order_point, _HOLDING_WEIGHT)

    @override
    def get_threshold(self) -> Array:
        return jnp.asarray(self.threshold)

    @override
    def decode_levels(self, problem: JointDynamics, points: SearchPoints) -> Levels:
        """Under constant demand and optimal levels, a cycle ends at the expected cost at which it starts."""
        cycle_stock_cost = points.cycle * (self.expected_cost.holding @ problem.problem_info.demand_mean)
        multiple = compute_shared_fraction(problem) + 4 * np.log2(points.trigger_factor)
        threshold = multiple * (1 - _HOLDING_WEIGHT) * cycle_stock_cost
        return {"can_order_point": points.order_up_to - points.can_order_gap, "threshold": threshold[..., 0]}
