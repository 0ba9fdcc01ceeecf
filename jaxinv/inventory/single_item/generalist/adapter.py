"""The features and the action of a single-item generalist. Both are free of the scales of demand and cost."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float
from typing_extensions import override

from jaxinv.core import Problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.single_item.generalist.profile import LOGISTIC_SLOPE, ItemProfile, Values
from jaxinv.inventory.single_item.generalist.relaxation import HORIZON_COUNT
from jaxinv.learning.adapter import PolicyAdapter

_MAX_FEATURE = 5
_LOGIT_SCALE = 8  # the increase in the logit of ordering, for each `reorder_scale` below the reorder point
_CERTAIN_LOGIT = 30.0
_EPISODE_LENGTH = 64

_Projection = tuple[Array, Array, Array]  # the mean and the variance of the stock, and the lost sales so far


@runtime_checkable
class _HasSetupCosts(Protocol):
    @property
    def has_setup_costs(self) -> bool: ...


class ItemObservation(NamedTuple):
    """An observation of any item, with the same shapes for all."""

    profile: ItemProfile  # of the current phase
    stock: Float[Array, ""]  # with this period's known deliveries
    pipeline: Float[Array, " age"]  # the newest order first, padded with zeros
    lost_sales: Float[Array, ""]  # expected before a new order arrives
    projection: Float[Array, " feature"]


def observe_item(profile: ItemProfile, stock: Array, pipeline: Array) -> ItemObservation:
    """Project the stock until a new order arrives, as a normal variable that lost sales truncate at 0.

    With z the mean over the standard deviation, truncation adds about softplus(-1.7 z) / 1.7 standard deviations to
    the mean, and multiplies the variance by about sigmoid(1.7 (z - 0.4)).
    """
    deliveries = (profile.delivery_shares * pipeline[None]).sum(1)
    net_inflows = deliveries + profile.later_deliveries - profile.slot_means
    min_variance = (1e-4 * profile.level_scale) ** 2

    def project_period(carry: _Projection, slot: tuple[Values, Values, Values]) -> tuple[_Projection, Array]:
        mean, variance, lost_sales = carry
        net_inflow, demand_mean, added_variance = slot
        variance += added_variance
        std = jnp.sqrt(variance + min_variance)
        margin = (mean + net_inflow) / std
        shortage = std * jax.nn.softplus(-LOGISTIC_SLOPE * margin) / LOGISTIC_SLOPE
        lost = profile.has_lost_sales * jnp.minimum(shortage, demand_mean)
        variance *= 1 - profile.has_lost_sales * jax.nn.sigmoid(LOGISTIC_SLOPE * (0.4 - margin))
        return (mean + net_inflow + lost, variance, lost_sales + lost), jnp.where(added_variance > 0, margin - 1.5, 0)

    zero = jnp.zeros_like(stock)
    slots = net_inflows, profile.slot_means, profile.slot_variances
    (_, variance, lost_sales), margins = lax.scan(project_period, (stock, zero, zero), slots)
    late_quantity = pipeline.sum() - deliveries.sum()
    totals = jnp.stack([2 * lost_sales, 2 * jnp.sqrt(variance + min_variance), late_quantity]) / profile.level_scale
    return ItemObservation(profile, stock, pipeline, lost_sales, jnp.append(margins / 1.5, totals))


@serializable("inventory.item_adapter")
class ItemAdapter(PolicyAdapter):
    """One output corrects the rule's order, and with a set-up cost two more correct its choice of whether to order.

    The rule counts the expected lost sales of the lead time as part of the position, since they use no stock.
    """

    orthogonalizes_updates = True

    @classmethod
    @override
    def build(cls, problem: Problem, uses_gradients: bool) -> Self:
        assert isinstance(problem, _HasSetupCosts)
        return cls.create(problem.has_setup_costs)

    @classmethod
    def create(cls, has_setup_costs: bool) -> Self:
        """Return the adapter of items with or without set-up costs. Order cycles need longer episodes."""
        return cls(
            continuous_dim=1,
            discrete_action_count=2 * has_setup_costs,
            uses_gradients=True,
            episode_length=_EPISODE_LENGTH * (1 + has_setup_costs),
        )

    @override
    def build_training_problem(self, problem: Problem) -> Problem:
        return replace_unvalidated(problem, is_training=True)

    @override
    def compute_features(self, observation: ItemObservation, remaining_periods: Array) -> Array:
        profile = observation.profile
        reorder_shortfall, rule_order = _apply_rule(observation, remaining_periods)
        sale_periods = jnp.maximum(remaining_periods - profile.lead_time, -3)
        state_features = [
            reorder_shortfall / profile.reorder_scale * profile.has_setup_cost,
            2 * (rule_order - profile.typical_order) / profile.level_scale,
            rule_order / profile.order_scale - 1,
            observation.stock / (profile.level_scale + profile.order_scale) - 1,
        ]
        pipeline_features = (observation.pipeline - profile.typical_pipeline) / profile.order_scale
        features = jnp.concatenate([jnp.stack(state_features), pipeline_features, observation.projection])
        end_features = 2 * jnp.exp(-sale_periods / jnp.stack([2.0, 2 + profile.order_cycle]))
        bounded_features = features * lax.rsqrt(1 + (features / _MAX_FEATURE) ** 2)
        coupling = profile.coupling * profile.level_scale / profile.reorder_scale
        logit_inputs = jnp.stack([coupling, profile.has_setup_cost, profile.correction_weight]) - 1
        return jnp.concatenate([bounded_features, jnp.minimum(end_features, 4), profile.parameters, logit_inputs])

    @override
    def compute_coupled_logits(self, outputs: Array, features: Array) -> Array:
        """The reorder point follows the order-up-to level, whose pathwise gradient is that of shifting both."""
        order_output, wait_output, reorder_output = outputs
        coupling, has_setup_cost, correction_weight = features[-3:] + 1
        correction = coupling * order_output + (reorder_output - wait_output) / 4
        logit = _LOGIT_SCALE * (features[0] + correction_weight * correction)
        return jnp.stack([jnp.zeros_like(logit), jnp.where(has_setup_cost, logit, _CERTAIN_LOGIT)])

    @override
    def estimate_cost_scale(self, mean_cost: Array) -> Array:
        """The rule's choices are nearly right, so they need little exploration."""
        return mean_cost / 50

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: ItemObservation, remaining_periods: Array
    ) -> Array:
        profile = observation.profile
        reorder_shortfall, rule_order = _apply_rule(observation, remaining_periods)
        order = jnp.maximum(rule_order + profile.correction_weight * profile.level_scale * outputs[0], 0)
        can_arrive = remaining_periods >= profile.shortest_lead_time
        # A network that was trained without set-up costs leaves that choice to the rule.
        is_order_due = (profile.has_setup_cost == 0) | (reorder_shortfall > 0)
        return jnp.where(can_arrive & (choice == 1 if self.discrete_action_count else is_order_due), order, 0)


def _apply_rule(observation: ItemObservation, remaining_periods: Array) -> tuple[Array, Array]:
    """Return how far the position is below the reorder point, and the order that reaches the order-up-to level."""
    profile = observation.profile
    horizon = jnp.clip(remaining_periods - profile.lead_time, 0, HORIZON_COUNT - 1).astype("int32")
    reorder_point, order_up_to = profile.levels[horizon]
    position = observation.stock + observation.pipeline.sum()
    reorder_point += profile.coupling * (profile.reorder_offset - observation.lost_sales)
    return reorder_point - position, order_up_to - position - observation.lost_sales
