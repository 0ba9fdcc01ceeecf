"""The TD learners on a problem with one order quantity: their Q-function and their defaults."""

from functools import partial
from math import prod
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import Problem, derived, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.approximators import RBF
from jaxinv.inventory.decisions import LevelDecisions, OrderDecisions, build_order_choices, estimate_max_order
from jaxinv.inventory.stocking_point import Observation, StockingPoint
from jaxinv.inventory.td_learning.initial_values import CostRates, compute_textbook_weights
from jaxinv.inventory.td_learning.q_function import LevelQFunction, OrderQFunction, QWeights
from jaxinv.learning.td_learning.adapter import TDAdapter
from jaxinv.learning.td_learning.parameters import TDParameters, TDSettings

MAX_WEIGHT_COUNT = 2**22
# The RBF's default centres along the previous demand, the net stock, the pipeline's sum and the decision.
_TRAINED_CENTRES = 5, 1, 1, 17
_ORDER_CENTRES = 5, 9, 5, 7


@serializable("inventory.td_adapter")
class OrderTDAdapter(TDAdapter):
    """The learner chooses a level to order up to, or an order quantity."""

    default_episodes = 0
    supports_replacing_trace = True
    online_centres: ClassVar[tuple[int, ...]] = 2, 1, 1, 6

    cost_rates: CostRates = derived()

    @override
    def validate(self, learner: TDParameters, problem: Problem) -> None:
        weight_count = prod(self._count_centres(learner))
        message = f"the grid has {weight_count:,} weights, and the limit is {MAX_WEIGHT_COUNT:,}"
        require(weight_count <= MAX_WEIGHT_COUNT, "centres", message)

    @override
    def bind_problem(self, problem: StockingPoint) -> Self:  # type: ignore[override]
        cost_rates = CostRates(problem.holding_share, problem.shortage_penalty, problem.setup_cost)
        return replace_unvalidated(self, cost_rates=cost_rates)

    def build_choices(self, learner: TDParameters) -> OrderDecisions | LevelDecisions:
        """Return the decisions that `learner` chooses from."""
        return build_order_choices(learner)

    @override
    def build_q_function(self, learner: TDParameters) -> OrderQFunction | LevelQFunction:
        demand, stock, pipeline, decision = self._count_centres(learner)
        centres = demand, stock, pipeline if learner.problem.lead_time else 1, decision
        decisions = self.build_choices(learner)
        scale_observation = partial(self._scale_observation, learner)
        if isinstance(decisions, OrderDecisions):
            return OrderQFunction(learner.approximator or RBF(centres=centres), decisions, scale_observation)
        return LevelQFunction(learner.approximator or RBF(centres=centres, sharpness=0.5), decisions, scale_observation)

    @override
    def initialize_online_weights(self, learner: TDParameters, key: Array) -> QWeights:
        q_function = self.build_q_function(learner)
        weights = q_function.initialize_weights(key)
        is_online_rbf = not learner.episodes and learner.approximator is None
        if learner.initial_values == "textbook" and is_online_rbf and isinstance(q_function, LevelQFunction):
            return compute_textbook_weights(
                q_function, weights.approximator_weights.shape, learner.problem, self.cost_rates
            )
        return weights

    @override
    def get_defaults(self, learner: TDParameters) -> TDSettings:
        """With levels, time is measured in order cycles: each cycle has one order, and amortizes one set-up cost."""
        credit = learner.credit or ("arrival" if learner.decision == "level" else "period")
        delay = learner.problem.lead_time * (credit == "arrival")
        if learner.decision == "order":
            return TDSettings(0.3, 1.0, 0.1, None, 100, delay, limits_steps=False, rescales_costs=False)
        cycle = learner.problem.cycle
        settings = TDSettings(1.0, 1 - 0.7 / cycle, 0.1 / cycle, 10 * cycle, None, delay)
        settings = settings._replace(rescales_costs=learner.approximator is not None)
        if learner.episodes:
            return settings._replace(learning_rate=0.3, exploration=0.5 / cycle, cooling=1000 * cycle)
        return settings

    @override
    def get_feedback_names(self, learner: TDParameters) -> tuple[str, ...]:
        """Omit purchases for levels: every level buys what is sold, so they would only add noise."""
        return ("controllable_cost", "setup") if learner.decision == "level" else ("cash_cost", "setup", "purchase")

    @override
    def select_stored_weights(self, learner: TDParameters, weights: QWeights) -> QWeights | Array:
        return weights if learner.decision == "level" else weights.approximator_weights

    @override
    def count_footprint(self) -> int:
        return 0

    def _count_centres(self, learner: TDParameters) -> tuple[int, ...]:
        level_defaults = _TRAINED_CENTRES if learner.episodes else self.online_centres
        defaults = _ORDER_CENTRES if learner.decision == "order" else level_defaults
        overrides = learner.centres.demand, learner.centres.stock, learner.centres.pipeline, learner.centres.order
        return tuple(count or default for count, default in zip(overrides, defaults, strict=True))

    def _scale_observation(self, learner: TDParameters, observation: Observation) -> Array:
        """Return the previous demand, the net stock and the pipeline's sum, each scaled to [0, 1]."""
        values = observation.previous_demand, observation.stock, observation.position - observation.stock
        overrides = learner.demand_range, learner.stock_range, learner.pipeline_range
        ranges = (
            bounds or default for bounds, default in zip(overrides, self._list_default_ranges(learner), strict=True)
        )
        return jnp.stack(
            [jnp.clip((value - low) / (high - low), 0, 1) for value, (low, high) in zip(values, ranges, strict=True)]
        )

    def _list_default_ranges(self, learner: TDParameters) -> list[tuple[Array | float, Array | float]]:
        info = learner.problem
        decisions = self.build_choices(learner)
        if isinstance(decisions, LevelDecisions):
            radius = jnp.maximum(3 * info.demand_deviation, info.quantity_resolution)
            demand_range = jnp.maximum(info.demand_mean - radius, 0), info.demand_mean + radius
            max_stock = jnp.maximum(decisions.high - info.lead_time * info.demand_mean, info.quantity_resolution)
            return [demand_range, (-(decisions.high - decisions.low) * info.backlog, max_stock), (0, decisions.high)]
        demand_bound = info.estimate_demand_bound(info.lead_time + 1, 3)
        max_pipeline = max(1, info.lead_time) * decisions.max_order
        return [(0, estimate_max_order(info)), (-demand_bound * info.backlog, 2 * demand_bound), (0, max_pipeline)]
