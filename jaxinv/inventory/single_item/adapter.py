"""The policy adapter of `inventory`: a network's outputs correct an (s,S) rule that accounts for the end of the run."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.core import Episode, FiniteHorizonPolicy, Problem, derived, streams
from jaxinv.core.arrays import EPSILON, round_up_to_power_of_two
from jaxinv.core.binding import bind_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.base import State
from jaxinv.inventory.demand.base import Demand
from jaxinv.inventory.single_item import importance_sampling
from jaxinv.inventory.single_item.discounting import VariantState
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.single_item.rules import ReorderPoint
from jaxinv.inventory.stocking_point import Observation, ProblemInfo
from jaxinv.learning.adapter import PolicyAdapter

_LOGIT_SCALE = 4  # the increase in the logit of ordering, for each `reorder_point_scale` below the reorder point
_MAX_VISIBLE_CYCLES = 4  # the features show the end of the run within this many order cycles
_SHORTFALL_FEATURE_INDEX = 1
_MIN_EPISODE_LENGTH = 64
_CYCLES_PER_EPISODE = 8


@serializable("inventory.adapter.costs")
class SingleItemCostRates(NamedTuple):
    """The cost of an order, of a unit held, and of a unit short."""

    setup: float
    holding: float
    shortage: float


@serializable(
    "inventory.adapter",
    problem_info="sizes",
    order_cycle="cycle",
    cost_rates="prices",
    latent_feature_mean="outlook_mean",
    latent_feature_std="outlook_deviation",
)
class SingleItemAdapter(PolicyAdapter):
    """One output shifts the order-up-to level. With a set-up cost, a discrete action decides whether to order."""

    problem_info: ProblemInfo = derived()
    reorder_point: float = derived()
    order_up_to: float = derived()
    order_cycle: float = derived()
    safety_factor: float = derived()
    cost_rates: SingleItemCostRates | None = derived()  # if the policy may know them
    demand: Demand | None = derived()  # if the network observes its latent state
    latent_feature_mean: Array = derived()
    latent_feature_std: Array = derived()
    charged_ahead: bool = derived(False, static=True)

    has_fitted_levels = True
    supports_latent_state = True

    @classmethod
    @override
    def build(cls, problem: SingleItemDynamics, uses_gradients: bool) -> Self:  # type: ignore[override]
        """A long run is trained on episodes of several order cycles."""
        if uses_gradients:
            adapter = cls._build_with_costs(problem, problem.textbook_level, problem.textbook_level)
        else:
            info = problem.get_problem_info()
            level = (info.lead_time + 1) * info.demand_mean + info.lead_deviation
            adapter = cls._build_from_levels(info, level, level + info.lot, info.cycle, 2)
        episode_length = max(
            _MIN_EPISODE_LENGTH, round_up_to_power_of_two(int(_CYCLES_PER_EPISODE * adapter.effective_horizon))
        )
        return replace_unvalidated(
            adapter,
            uses_gradients=uses_gradients,
            episode_length=min(episode_length, int(problem.problem_info.periods)),
            charged_ahead=uses_gradients and importance_sampling.should_charge_ahead(problem),
        )

    @classmethod
    def _build_with_costs(cls, problem: SingleItemDynamics, reorder_point: Array, order_up_to: Array) -> Self:
        safety_factor = max(float(problem.safety_factor), 0) + 1
        adapter = cls._build_from_levels(
            problem.problem_info, float(reorder_point), float(order_up_to), problem.order_cycle, safety_factor
        )
        cost_rates = problem.setup_cost, problem.holding_cost, problem.shortage_penalty
        return replace_unvalidated(adapter, cost_rates=SingleItemCostRates(*map(float, cost_rates)))

    @classmethod
    def _build_from_levels(
        cls, info: ProblemInfo, reorder_point: float, order_up_to: float, order_cycle: float, safety_factor: float
    ) -> Self:
        order_up_to = max(0.5, order_up_to)  # at a level of 0 the order would have no gradient
        adapter = cls(
            continuous_dim=1,
            discrete_action_count=2 if info.lot else 0,
            effective_horizon=order_cycle + info.lead_time + 1,
            problem_info=info,
            reorder_point=min(reorder_point, order_up_to - bool(info.lot)),
            order_up_to=order_up_to,
            order_cycle=order_cycle,
            safety_factor=safety_factor,
        )
        return jax.tree.map(float, adapter)

    @override
    def fit_levels(self, problem: SingleItemDynamics, periods: int, key: Array, sees_latent_state: bool) -> Self:  # type: ignore[override]
        adapter = self
        if problem.setup_cost:
            levels = bind_problem(_UntrainedRule(adapter=self), problem).prepare(periods, key)
            fitted = self._build_with_costs(problem, **levels)  # type: ignore[arg-type]
            adapter = replace_unvalidated(self, reorder_point=fitted.reorder_point, order_up_to=fitted.order_up_to)
        if not sees_latent_state:
            return adapter
        mean, std = _estimate_latent_feature_moments(problem.demand, self.episode_length)
        return replace_unvalidated(
            adapter, demand=problem.demand, latent_feature_mean=mean, latent_feature_std=std + 1e-6
        )

    @override
    def build_training_problem(self, problem: SingleItemDynamics) -> Problem:  # type: ignore[override]
        """Half of the episodes of a longer run start from a typical stock, since the initial one might outlast them."""
        assert self.episode_length is not None
        if not problem.episode or problem.episode.periods > self.episode_length:
            typical_stock = jnp.maximum(0, jnp.round(self.reorder_point))
            problem = replace_unvalidated(problem, alternative_initial_stock=typical_stock)
        if self.uses_gradients:
            problem = replace_unvalidated(problem, orders="continuous")
        return problem.charge_ahead(Episode(self.episode_length)) if self.charged_ahead else problem

    @override
    def build_validation_problem(self, problem: SingleItemDynamics) -> Problem:  # type: ignore[override]
        if not (self.uses_gradients and importance_sampling.has_rare_shortages(problem)):
            return problem
        # It applies the warm-up itself: the last orders of the warm-up are charged for scored periods.
        periods = problem.problem_info.periods
        charged_problem = problem.charge_ahead(Episode(periods, problem.problem_info.warmup))
        return replace_unvalidated(charged_problem, episode=Episode(periods))

    @override
    def get_visible_observation(self, observation: Observation | State) -> Observation:
        return observation.seen if isinstance(observation, State | VariantState) else observation

    @property
    def level_scale(self) -> Array:
        """The change in the order-up-to level for an output of 1."""
        info = self.problem_info
        return jnp.maximum(info.quantity_resolution, jnp.maximum(info.lead_deviation, info.lot / 8))

    @property
    def reorder_point_scale(self) -> Array:
        """The change in the reorder point for an output of 1."""
        info = self.problem_info
        half_period_demand = jnp.minimum(info.demand_mean, info.lot) / 2
        return jnp.maximum(info.quantity_resolution, jnp.maximum(info.lead_deviation, half_period_demand))

    def compute_levels(self, remaining_periods: Array) -> tuple[Array | float, Array | float]:
        """Return the rule's reorder point and order-up-to level, when `remaining_periods` periods follow this one.

        Gradients find neither the best number of orders in a run, nor that a late order is better omitted. So the
        remaining periods are divided into equal lots, which is optimal for constant demand, and the level is limited
        to an upper bound on the remaining demand.
        """
        if not self.discrete_action_count:
            return self.reorder_point, self.order_up_to
        info = self.problem_info
        sale_periods = jnp.maximum(remaining_periods + 1 - info.lead_time, 1)
        lot_count = jnp.ceil(jnp.sqrt(0.25 + (sale_periods / self.order_cycle) ** 2) - 0.5)
        extra_periods = jnp.round(sale_periods / jnp.maximum(lot_count, 1)) - jnp.round(self.order_cycle)
        order_up_to = self.order_up_to + extra_periods * info.demand_mean
        remaining_std = info.lead_deviation * jnp.sqrt((remaining_periods + 1) / (info.lead_time + 1))
        max_remaining_demand = (remaining_periods + 1) * info.demand_mean + self.safety_factor * remaining_std
        order_up_to = jnp.maximum(
            jnp.minimum(order_up_to, max_remaining_demand), self.reorder_point + info.quantity_resolution
        )
        if self.cost_rates is None:
            return self.reorder_point, order_up_to
        return jnp.minimum(self.reorder_point, self._find_break_even(sale_periods, self.cost_rates)), order_up_to

    def _find_break_even(self, sale_periods: Array, cost_rates: SingleItemCostRates) -> Array:
        """Return the position at which the shortages of the rest of the run would cost as much as a set-up."""
        info = self.problem_info
        mean = info.demand_mean
        # Costs are in multiples of the shortage cost.
        setup_cost: Array | float = cost_rates.setup / (cost_rates.shortage + EPSILON)
        holding_cost = cost_rates.holding / (cost_rates.shortage + EPSILON)
        required_position = jnp.maximum(self.reorder_point, (info.lead_time + 1) * mean) + (sale_periods - 1) * mean
        if info.backlog:  # it grows by the mean in each period, and is charged in each
            final_backlog = jnp.sqrt(2 * mean * setup_cost + mean**2 / 4) - mean / 2
            if_always_short = setup_cost / sale_periods + mean * (sale_periods - 1) / 2
            return required_position - jnp.where(final_backlog > sale_periods * mean, if_always_short, final_backlog)
        lot_periods = jnp.minimum(sale_periods, self.order_cycle)
        # An order must also recover the holding cost of its safety stock.
        setup_cost += holding_cost * lot_periods * info.demand_deviation * jnp.sqrt(lot_periods) / 2
        discriminant = jnp.maximum(1 - 2 * setup_cost * holding_cost / (mean + EPSILON), 0)
        min_sales = 2 * setup_cost / (1 + jnp.sqrt(discriminant))
        return jnp.where(
            sale_periods * mean < min_sales,
            -4 * self.reorder_point_scale,
            jnp.maximum(required_position - min_sales, 0),
        )

    @override
    def compute_features(self, observation: Observation | State, remaining_periods: Array) -> Array:
        """Under backlog only the position matters, and not when each order is due."""
        info = self.problem_info
        visible = self.get_visible_observation(observation)
        reorder_point, order_up_to = self.compute_levels(remaining_periods)
        sale_periods = remaining_periods + 1 - info.lead_time  # the periods in which this order can be sold
        demand_scale = info.demand_deviation + info.quantity_resolution / 1000
        features = [
            jnp.clip((order_up_to - visible.position) / self.level_scale, -8, 8),
            jnp.clip(
                (reorder_point + info.quantity_resolution / 2 - visible.position) / self.reorder_point_scale, -4, 4
            ),
            jnp.exp(-jnp.maximum(sale_periods, 0) / jnp.maximum(2, self.order_cycle / 2)),
            jnp.clip(sale_periods / self.order_cycle, 0, _MAX_VISIBLE_CYCLES) - _MAX_VISIBLE_CYCLES / 2,
            jnp.clip((visible.previous_demand - info.demand_mean) / demand_scale, -8, 8),
        ]
        if not info.backlog:
            features += [
                (order - info.demand_mean) / (demand_scale + info.lot + info.quantity_resolution)
                for order in visible.pipeline[1:]
            ]
        if self.demand and isinstance(observation, State | VariantState):
            latent_features = self.demand.get_latent_features(observation.latent)
            with_moments = zip(latent_features, self.latent_feature_mean, self.latent_feature_std, strict=True)
            features += [(value - mean) / std for value, mean, std in with_moments]
        return jnp.stack(features)

    @override
    def compute_logits(self, outputs: Array, features: Array) -> Array:
        wait_output, order_output = outputs / 2
        return _LOGIT_SCALE * jnp.stack([wait_output, order_output + features[_SHORTFALL_FEATURE_INDEX]])

    @override
    def compute_action(
        self, outputs: Array, choice: Array, observation: Observation | State, remaining_periods: Array
    ) -> Array:
        order_up_to = self.compute_levels(remaining_periods)[1] + self.level_scale * outputs[0]
        order = jnp.maximum(order_up_to - self.get_visible_observation(observation).position, 0)
        can_arrive = remaining_periods >= self.problem_info.lead_time
        return jnp.where(can_arrive & ((choice == 1) | (not self.discrete_action_count)), order, 0)

    @override
    def estimate_cost_scale(self, mean_cost: Array) -> Array:
        if self.cost_rates is None:
            return super().estimate_cost_scale(mean_cost)
        return jnp.asarray(self.cost_rates.setup / self.order_cycle)


class _UntrainedRule(FiniteHorizonPolicy, ReorderPoint):  # type: ignore[misc]
    """The policy of a network whose outputs are 0, as a rule whose two levels can be fitted."""

    adapter: SingleItemAdapter = derived()

    @override
    def action(self, observation: Observation, remaining_periods: Array, draw: None) -> Array:
        adapter = replace_unvalidated(self.adapter, reorder_point=self.reorder_point, order_up_to=self.order_up_to)
        reorder_point, _ = adapter.compute_levels(remaining_periods)
        should_order = observation.position < reorder_point + adapter.problem_info.quantity_resolution / 2
        return adapter.compute_action(jnp.zeros(1), should_order, observation, remaining_periods)


@partial(jax.jit, static_argnames=("periods", "path_count"))
def _estimate_latent_feature_moments(demand: Demand, periods: int, path_count: int = 256) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each feature of the latent state, by simulation."""

    def simulate_features(key: Array) -> Array:
        latents, _ = demand.simulate_trajectory(
            demand.start(), demand.get_initial_demand(), demand.draw(key, periods), periods
        )
        return jax.vmap(lambda latent: jnp.array(demand.get_latent_features(latent)), axis_size=periods)(latents)

    features = jax.vmap(simulate_features)(streams.key_for(streams.MODEL_STREAM, jnp.arange(path_count), 0))
    return features.mean((0, 1)), features.std((0, 1))
