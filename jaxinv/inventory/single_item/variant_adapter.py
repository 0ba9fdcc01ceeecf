"""The policy adapter of `inventory` with options or periodic demand: a network corrects an (s,S) rule by phase."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree
from typing_extensions import override

from jaxinv.core import Problem, derived
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import encode_phases, get_observed_phase
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.stocking_point import ProblemInfo
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.base_policy import prepare_base_policy

_LOGIT_SCALE = 4  # the increase in the logit of ordering, for each `level_scale` below the reorder point
_MAX_FEATURE = 8
_MAX_VISIBLE_HORIZONS = 4  # the features show the end of the run within this many effective horizons
_MIN_EPISODE_LENGTH = 64
_HORIZONS_PER_EPISODE = 6


@serializable("inventory.variant_adapter")
class VariantAdapter(PolicyAdapter):
    """One output shifts the phase's order-up-to level. Where orders are in lots, a choice decides whether to order."""

    problem_info: ProblemInfo = derived()
    reorder_points: Float[np.ndarray, " phase"] = derived()
    order_up_to_levels: Float[np.ndarray, " phase"] = derived()
    level_scale: float = derived()  # the change in a level for an output of 1
    setup_cost_rate: float | None = derived()  # per period, if the policy may know it
    shortest_lead_time: int = derived(0, static=True)
    observes_pipeline: bool = derived(False, static=True)  # unless only the position matters
    cycle_lengths: tuple[tuple[str, int], ...] = derived((), static=True)

    has_fitted_levels = True

    @classmethod
    @override
    def build(cls, problem: VariantDynamics, uses_gradients: bool) -> Self:  # type: ignore[override]
        """A long run is trained on episodes of several order cycles that include every phase."""
        info = problem.problem_info
        levels = problem.compute_phase_levels(float(problem.safety_factor) if uses_gradients else 1.0)
        order_cycle = float(problem.order_cycle if uses_gradients else info.cycle)
        horizon = max(order_cycle, problem.options.review_period) + info.lead_time + 1
        min_length = round_up_to_power_of_two(int(_HORIZONS_PER_EPISODE * horizon) + problem.phase_count)
        safety_stock = problem.compute_phase_levels(1.0) - problem.compute_phase_levels(0.0)
        has_fixed_supply = not problem.lead_times.is_random and problem.get_option("yield_rate") == 1
        return cls(
            continuous_dim=1,
            discrete_action_count=2 if info.lot else 0,
            effective_horizon=horizon,
            uses_gradients=uses_gradients,
            episode_length=min(max(_MIN_EPISODE_LENGTH, min_length), int(info.periods)),
            layout=problem.layout if problem.cycle_lengths else None,
            problem_info=jax.tree.map(float, info),
            reorder_points=levels,
            order_up_to_levels=levels + float(info.lot),
            level_scale=float(max(info.quantity_resolution, safety_stock.mean(), info.lot / 8)),
            setup_cost_rate=float(problem.setup_cost) / order_cycle if uses_gradients and problem.setup_cost else None,
            shortest_lead_time=int(np.flatnonzero(problem.lead_times.pmf)[0]),
            observes_pipeline=not (info.backlog and has_fixed_supply),
            cycle_lengths=problem.cycle_lengths,
        )

    @override
    def fit_levels(self, problem: VariantDynamics, periods: int, key: Array, sees_latent_state: bool) -> Self:  # type: ignore[override]
        rule = prepare_base_policy(problem, periods, key)
        reorder_points, order_up_to_levels = (
            np.broadcast_to(getattr(rule, name), problem.phase_count).astype(float)
            for name in ("reorder_point", "order_up_to")
        )
        # At a level of 0 the order would have no gradient.
        order_up_to_levels = np.maximum(order_up_to_levels, self.problem_info.quantity_resolution / 4)
        reorder_points = np.minimum(reorder_points, order_up_to_levels - self.problem_info.quantity_resolution)
        return replace_unvalidated(self, reorder_points=reorder_points, order_up_to_levels=order_up_to_levels)

    @override
    def build_training_problem(self, problem: VariantDynamics) -> Problem:  # type: ignore[override]
        """Half of the episodes of a longer run start from a typical stock, since the initial one might outlast them."""
        assert self.episode_length is not None
        if not problem.episode or problem.episode.periods > self.episode_length:
            typical_stock = jnp.maximum(0, jnp.round(self.reorder_points[0]))
            problem = replace_unvalidated(problem, alternative_initial_stock=typical_stock)
        return replace_unvalidated(problem, orders="continuous") if self.uses_gradients else problem

    @override
    def compute_features(self, observation: PyTree, remaining_periods: Array) -> Array:
        info = self.problem_info
        reorder_point, order_up_to = self._get_levels(observation)
        demand_scale = info.demand_deviation + info.quantity_resolution
        remaining_horizons = (remaining_periods + 1 - self.shortest_lead_time) / self.effective_horizon
        features = [
            (reorder_point + info.quantity_resolution / 2 - observation.position) / self.level_scale,
            (order_up_to - observation.position) / self.level_scale,
            jnp.exp(-2 * jnp.maximum(remaining_horizons, 0)),
            jnp.clip(remaining_horizons, 0, _MAX_VISIBLE_HORIZONS) - _MAX_VISIBLE_HORIZONS / 2,
            (observation.previous_demand - info.demand_mean) / demand_scale,
        ]
        if self.observes_pipeline:
            features += [(order - info.demand_mean) / (demand_scale + info.lot) for order in observation.pipeline]
        clipped = jnp.clip(jnp.stack(features), -_MAX_FEATURE, _MAX_FEATURE)
        return jnp.concatenate([clipped, encode_phases(observation, self.cycle_lengths)])

    @override
    def compute_logits(self, outputs: Array, features: Array) -> Array:
        wait_output, order_output = outputs / 2
        return _LOGIT_SCALE * jnp.stack([wait_output, order_output + features[0]])

    @override
    def compute_action(self, outputs: Array, choice: Array, observation: PyTree, remaining_periods: Array) -> Array:
        order_up_to = self._get_levels(observation)[1] + self.level_scale * outputs[0]
        order = jnp.maximum(order_up_to - observation.position, 0)
        can_arrive = remaining_periods >= self.shortest_lead_time
        return jnp.where(can_arrive & ((choice == 1) | (not self.discrete_action_count)), order, 0)

    @override
    def estimate_cost_scale(self, mean_cost: Array) -> Array:
        if self.setup_cost_rate is None:
            return super().estimate_cost_scale(mean_cost)
        return jnp.asarray(self.setup_cost_rate)

    def _get_levels(self, observation: PyTree) -> tuple[Array, Array]:
        phase = get_observed_phase(observation)
        return jnp.asarray(self.reorder_points)[phase], jnp.asarray(self.order_up_to_levels)[phase]
