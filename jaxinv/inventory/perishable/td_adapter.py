"""The adapter of the TD learners for `perishable`."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import Metrics, Problem, derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.decisions import LevelDecisions, OrderDecisions
from jaxinv.inventory.perishable.dynamics import PerishableDynamics
from jaxinv.inventory.td_learning.adapter import OrderTDAdapter
from jaxinv.inventory.td_learning.initial_values import estimate_shelf_life_demand
from jaxinv.learning.td_learning.adapter import OnlineTDAdapter, TDAdapter
from jaxinv.learning.td_learning.parameters import TDParameters, TDSettings


@serializable("perishable.td_adapter")
class PerishableTDAdapter(OrderTDAdapter):
    """Limits orders to what can be sold, and removes the purchases of sold units from the cost."""

    online_centres = 1, 1, 1, 6

    unit_cost: float = derived()
    shelf_life: float = derived()

    @override
    def bind_problem(self, problem: PerishableDynamics) -> Self:  # type: ignore[override]
        return replace_unvalidated(
            super().bind_problem(problem), unit_cost=problem.unit_cost, shelf_life=float(problem.life)
        )

    @override
    def get_legacy_adapter(self, problem: Problem) -> TDAdapter:
        return OnlineTDAdapter().bind_problem(problem)

    @override
    def build_choices(self, learner: TDParameters) -> OrderDecisions | LevelDecisions:
        """An order above the demand of a shelf life expires, and while it is in the position it blocks the next."""
        choices = super().build_choices(learner)
        if learner.max_order is not None or isinstance(choices, OrderDecisions):
            return choices
        return choices._replace(max_order=estimate_shelf_life_demand(self.shelf_life, learner.problem, self.cost_rates))

    @override
    def get_defaults(self, learner: TDParameters) -> TDSettings:
        settings = super().get_defaults(learner)
        if learner.episodes or learner.decision == "order":
            return settings
        # Both extreme levels are expensive, and centring keeps an untried level from appearing to cost nothing.
        return settings._replace(learning_rate=0.5, discount=0.4, exploration=0.02, centring=1.0)

    @override
    def get_feedback_names(self, learner: TDParameters) -> tuple[str, ...]:
        return "undiscounted_cost", "ordered", "wasted", "demand", "fill_rate"

    @override
    def split_feedback(self, learner: TDParameters, feedback: Metrics) -> tuple[Array, list[Array]]:
        """A unit's purchase counts when it is wasted, and is credited when a sale is lost."""
        lost_sales = (1 - feedback["fill_rate"]) * feedback["demand"]
        purchase_correction = self.unit_cost * (feedback["wasted"] - lost_sales - feedback["ordered"])
        return feedback["undiscounted_cost"] + purchase_correction, [jnp.zeros(())]
