"""The policy adapter of `joint_replenishment`: one MLP, which all items share, corrects a threshold rule."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, Policy, Problem, derived, streams
from jaxinv.core.arrays import EPSILON
from jaxinv.core.component import construct_unvalidated, replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.core.transition import compute_transition
from jaxinv.inventory.base import INITIAL_STATE_PART
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics, JointState
from jaxinv.inventory.joint_replenishment.info import JointInfo, JointObservation
from jaxinv.inventory.joint_replenishment.rules import AggregateOrderUpTo, CostThreshold, ThresholdRule
from jaxinv.inventory.joint_replenishment.search_space import estimate_order_up_to
from jaxinv.inventory.residual_adapter import ResidualAdapter

_DEFAULT_CRITICAL_RATIO = 0.9  # for a policy that does not know the costs
_LOGIT_SCALE = 3  # the increase in a logit for each unit of its margin
_MAX_FEATURE = 4
_TRIGGER_MARGIN_ROW, _INCLUSION_MARGIN_ROW = range(2)  # of the features
_MIN_TRIGGER_SCALE = 1 / 4  # of the threshold
_MAX_HORIZON = 256


@serializable("joint_replenishment.adapter")
class JointAdapter(ResidualAdapter):
    """For each item, the MLP shifts its level, and adds to the logit of placing an order.

    If items have their own set-up costs, a third output shifts the logit of including the item. With outputs of 0 the
    most likely choices are those of `rule`.
    """

    rule: ThresholdRule = derived()
    can_order_point: np.ndarray = derived()
    trigger_scale: float = derived()  # about the increase in the rule's sum in the period in which it orders
    selects_items: bool = derived(False, static=True)

    has_fitted_levels = True

    @classmethod
    @override
    def from_problem(cls, problem: JointDynamics, knows_costs: bool) -> Self:
        """The rule is the textbook aggregate one, which `neural` replaces in `start_from_base_policy`."""
        info = problem.problem_info
        levels = np.maximum(estimate_order_up_to(info, _DEFAULT_CRITICAL_RATIO, info.cycle), info.quantity_resolution)
        total_mean = float(info.demand_mean.sum() + info.quantity_resolution.min())
        quantity = float((info.lot + (info.cycle - 1) * info.demand_mean).sum() / 2)
        rule = construct_unvalidated(AggregateOrderUpTo, order_up_to=levels, reorder_quantity=quantity)
        return cls(
            continuous_dim=len(levels),
            discrete_action_count=2,
            part_count=len(levels),
            effective_horizon=float(min(info.cycle, _MAX_HORIZON) + info.lead_time + 1),
            problem_info=info,
            levels=levels,
            level_scales=info.level_scale,
            rule=rule,
            can_order_point=levels - (info.item_cycles - info.cycle) * info.demand_mean,
            trigger_scale=max(total_mean, _MIN_TRIGGER_SCALE * quantity),
            selects_items=bool(problem.cost_rates.setup.any()),
        )

    @override
    def start_from_base_policy(self, base_policy: Policy) -> Self:
        if not isinstance(base_policy, CostThreshold):  # a subclass of the problem has declared another
            return self
        costs = base_policy.expected_cost
        period_cost = costs.holding @ self.problem_info.level_scale / self.part_count**0.5
        return replace_unvalidated(
            self,
            rule=base_policy,
            levels=np.asarray(base_policy.order_up_to),
            can_order_point=np.asarray(base_policy.can_order_point),
            trigger_scale=float(max(abs(base_policy.get_threshold()).mean() / 2, period_cost, EPSILON)),
        )

    @override
    def build_training_problem(self, problem: JointDynamics) -> Problem:  # type: ignore[override]
        problem = self.build_measured_problem(problem)  # type: ignore[assignment]
        return CycleSegment(problem=problem, adapter=self) if self.burn_in_horizon else problem

    @property
    @override
    def choice_shape(self) -> tuple[int, ...]:
        """Whether to order, and then any choices of whether to include each item."""
        return (1 + self.selects_items * self.part_count,)

    @property
    @override
    def output_count(self) -> int:
        return (2 + self.selects_items) * self.part_count

    @override
    def compute_shortfalls(self, observation: JointObservation) -> Array:
        return _select_item_levels(self.levels, observation) - observation.position

    def compute_trigger_margin(self, observation: JointObservation) -> Array:
        """Return by how much the rule's sum exceeds its threshold, in multiples of `trigger_scale`."""
        rule = self.rule.select_phase(observation)
        return (rule.compute_urgencies(observation.position).sum() - rule.get_threshold()) / self.trigger_scale

    @override
    def compute_features(self, observation: JointObservation, remaining_periods: Array) -> Array:
        info: JointInfo = self.problem_info
        position = observation.position
        can_order_point = _select_item_levels(self.can_order_point, observation)
        inclusion_margin = can_order_point + info.quantity_resolution / 2 - position
        rows = [
            self.compute_trigger_margin(observation),
            inclusion_margin / jnp.maximum(self.level_scales / 4, info.quantity_resolution),
            self.rule.select_phase(observation).compute_urgencies(position) / self.trigger_scale,
            2 * info.compute_depletion(self.compute_shortfalls(observation)) - 1,
        ]
        if self.observes_end:
            rows.append((remaining_periods - info.lead_time) / info.cycle - 2)
        features = jnp.clip(jnp.stack(jnp.broadcast_arrays(*rows)), -_MAX_FEATURE, _MAX_FEATURE)
        return jnp.append(features, super().compute_features(observation, remaining_periods))

    @override
    def compute_logits(self, outputs: Array, features: Array) -> Array:
        """The sum over the items makes the decision to order independent of their order in the spec."""
        order_outputs, *inclusion_outputs = jnp.split(outputs, 1 + self.selects_items)
        rows = features.reshape(-1, *order_outputs.shape)
        margins = [rows[_TRIGGER_MARGIN_ROW, :1] + order_outputs.sum(0, keepdims=True) / self.part_count**0.5]
        margins += [rows[_INCLUSION_MARGIN_ROW] + shifts for shifts in inclusion_outputs]
        logits = _LOGIT_SCALE * jnp.concatenate(margins)
        return jnp.stack([jnp.zeros_like(logits), logits])

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: JointObservation, remaining_periods: Array
    ) -> Array:
        order = jnp.maximum(self.compute_shortfalls(observation) + self.level_scales * outputs, 0)
        is_ordered = (choice[0] == 1) & (choice[1:] == 1 if self.selects_items else True)
        if self.observes_end:
            is_ordered &= remaining_periods >= self.problem_info.lead_time
        return jnp.where(is_ordered, order, 0)

    @override
    def estimate_cost_scale(self, mean_cost: Array) -> Array:
        return mean_cost / (8 * self.choice_shape[0])


def _select_item_levels(levels: Array | np.ndarray, observation: JointObservation) -> Array | np.ndarray:
    return observation.select_phase(levels) if levels.ndim > 1 else levels


class CycleSegment(Problem):
    """A segment of a long run, for training. It starts part of the way through an order cycle.

    A segment's end would make the last order look wasteful. So with gradients each period is also charged the change
    in an estimate of the state's value, which leaves the cost of a long run unchanged (Ng, Harada and Russell 1999).
    That spreads a set-up cost over its cycle, which also lowers the variance of the likelihood-ratio gradient.
    """

    accounts = Accounts()

    problem: JointDynamics = derived()
    adapter: JointAdapter = derived()

    @override
    def start(self, key: Array) -> JointState:
        state = self.problem.start(key)
        depletion = streams.sample_uniform(key, (), INITIAL_STATE_PART) * self.adapter.problem_info.lot
        stock = self.adapter.problem_info.round_quantity(self.adapter.compute_shortfalls(state.seen) - depletion)
        return state._replace(seen=state.seen._replace(stock=stock))

    @override
    def draw(self, key: Array, periods: int) -> PyTree:
        return self.problem.draw(key, periods)

    @override
    def observe(self, state: JointState) -> JointObservation:
        return state.seen

    @override
    def step(self, state: JointState, action: Array, draw: PyTree) -> tuple[JointState, Metrics]:
        result = compute_transition(self.problem.scored_from(0), state, action, draw)
        cost = result.metrics["cost"]
        if self.adapter.uses_gradients:
            cost += self._estimate_value(result.next_state) - self._estimate_value(state)
        return result.next_state, {"cost": cost}

    def _estimate_value(self, state: JointState) -> Array:
        """Under constant demand, a set-up cost accrues as the square of the elapsed share of its cycle."""
        adapter = self.adapter
        rates = self.problem.cost_rates
        position = state.seen.position
        shortfalls = adapter.compute_shortfalls(state.seen)
        is_due = adapter.compute_trigger_margin(state.seen) >= 0
        shared_value = jnp.where(is_due, 1, jnp.minimum(adapter.problem_info.compute_depletion(shortfalls), 1) ** 2)
        item_values = jnp.clip(shortfalls / (adapter.problem_info.lot + EPSILON), 0, 1) ** 2
        value = self.problem.setup_cost * shared_value + rates.setup @ item_values - rates.unit @ position
        return state.discount_weight * value
