"""The TD learners on `joint_replenishment`. They choose when to order, and a shift of all items' textbook levels."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Metrics, derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.joint_replenishment.dynamics import JointDynamics
from jaxinv.inventory.joint_replenishment.info import JointInfo, JointObservation
from jaxinv.inventory.joint_replenishment.search_space import compute_textbook_levels
from jaxinv.learning.approximators import MLP
from jaxinv.learning.td_learning.adapter import TDAdapter
from jaxinv.learning.td_learning.parameters import TDParameters, TDSettings
from jaxinv.learning.td_learning.q_function import DiscreteQFunction, Weights

_LEVEL_SHIFTS = np.array([0, 0, -0.5, 0.5])  # by choice, in `JointInfo.level_scale`
_WAIT_CHOICE = 0
_STOCK_FEATURE_COUNT = 3
_MAX_FEATURE = 3
_MAX_DEPLETION = 3  # in lots; waiting longer is not allowed, since Q has no data there


class _EncodedState(NamedTuple):
    inputs: Array
    position: Array
    must_order: Array


@dataclass(frozen=True)
class _JointQFunction(DiscreteQFunction):
    """Its inputs are sums and maxima over the items, so their number does not depend on that of the items."""

    adapter: "JointTDAdapter"

    @override
    def encode_state(self, observation: JointObservation) -> _EncodedState:  # type: ignore[override]
        info = self.adapter.info
        shortfalls = self.adapter.order_up_to - observation.position
        depletion = info.compute_depletion(shortfalls)
        shortage_scores = ((info.lead_time + 1) * info.demand_mean - observation.position) / info.level_scale
        weights = self.adapter.shortage_weights
        features = [2 * depletion - 1, 2 * weights @ jax.nn.softplus(2 * shortage_scores) - 1, shortage_scores.max()]
        for length in self.adapter.season_lengths:
            angle = 2 * np.pi * observation.compute_phase(length) / length
            features += [jnp.sin(angle), jnp.cos(angle)]
        inputs = (jnp.clip(jnp.stack(features), -_MAX_FEATURE, _MAX_FEATURE) + 1) / 2
        return _EncodedState(inputs, observation.position, depletion > _MAX_DEPLETION)

    @override
    def compute_q_values(self, weights: Weights, state: _EncodedState) -> Array:  # type: ignore[override]
        return super().compute_q_values(weights, state.inputs)

    @override
    def encode_point(self, state: _EncodedState, choice: Array) -> Array:  # type: ignore[override]
        return super().encode_point(state.inputs, choice)

    @override
    def decode_action(self, state: _EncodedState, choice: Array) -> Array:  # type: ignore[override]
        adapter = self.adapter
        shift = jnp.asarray(_LEVEL_SHIFTS)[choice.astype("int32")] * adapter.info.level_scale
        is_ordered = ((choice != _WAIT_CHOICE) | state.must_order) & (state.position <= adapter.can_order_point + shift)
        return jnp.where(is_ordered, jnp.maximum(adapter.order_up_to + shift - state.position, 0), 0)


@serializable("joint_replenishment.td_adapter")
class JointTDAdapter(TDAdapter):
    """A choice is to wait, or to raise the items at or below their can-order points to one of three sets of levels."""

    info: JointInfo = derived()
    order_up_to: np.ndarray = derived()
    can_order_point: np.ndarray = derived()
    shortage_weights: np.ndarray = derived()  # each item's share of the cost of a typical shortage
    problem_footprint: int = derived(0, static=True)

    @property
    def season_lengths(self) -> list[int]:
        """The distinct lengths of the items' seasons, each of whose phases is an input of Q."""
        return sorted(set(self.info.season_lengths) - {1})

    @override
    def bind_problem(self, problem: JointDynamics) -> Self:  # type: ignore[override]
        info = problem.problem_info
        order_up_to, can_order_point = compute_textbook_levels(problem)
        shortage_costs = problem.marginal_costs[1] * info.level_scale
        return replace_unvalidated(
            self,
            info=info,
            order_up_to=order_up_to,
            can_order_point=can_order_point,
            shortage_weights=shortage_costs / shortage_costs.sum(),
            problem_footprint=problem.footprint(),
        )

    @override
    def build_q_function(self, learner: TDParameters) -> DiscreteQFunction:
        point_dim = _STOCK_FEATURE_COUNT + 2 * len(self.season_lengths) + len(_LEVEL_SHIFTS)
        return _JointQFunction(learner.approximator or MLP(), self.problem, len(_LEVEL_SHIFTS), point_dim, self)

    @override
    def get_defaults(self, learner: TDParameters) -> TDSettings:
        """Time is measured in order cycles. Holding and shortage costs are assigned to the order that arrives."""
        cycle = self.info.cycle
        return TDSettings(
            discount=1 - 0.3 / cycle,
            exploration=0.5 / cycle,
            cooling=1000 * cycle,
            delay=self.info.lead_time,
            centring=1.0,
        )

    @override
    def get_feedback_names(self, learner: TDParameters) -> tuple[str, ...]:
        return "undiscounted_cost", "undiscounted_purchase", "undiscounted_setup"

    @override
    def split_feedback(self, learner: TDParameters, feedback: Metrics) -> tuple[Array, list[Array]]:
        """Omit purchases: every choice eventually buys what is sold, so they would only add noise."""
        return feedback["undiscounted_cost"] - feedback["undiscounted_purchase"], [feedback["undiscounted_setup"]]

    @override
    def count_footprint(self) -> int:
        return 4 * self.problem_footprint
