"""The adapter of `neural` and `ppo` for perishables, dual sourcing and networks. It shifts a textbook rule's levels."""

from abc import abstractmethod
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, Problem, derived, streams
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.core.transition import compute_transition
from jaxinv.inventory.base import BURN_IN_PART, INFINITE_HORIZON, InventoryInfo, InventoryProblem, State
from jaxinv.inventory.cycles import encode_phases
from jaxinv.inventory.stocking_point import StockingPoint
from jaxinv.learning.adapter import MAX_EPISODE_LENGTH, PolicyAdapter

DEFAULT_SAFETY_FACTOR = 1.0  # for a policy that does not know the costs
_MIN_EPISODE_LENGTH = 64
_HORIZONS_PER_EPISODE = 4
_MAX_FEATURE = 8


@serializable(
    "residual_adapter",
    level_scales="units",
    problem_info="sizes",
    observes_end="sees_the_end",
    burn_in_horizon="settling_horizon",
)
class ResidualAdapter(PolicyAdapter):
    """Each continuous output shifts one level, in standard deviations of the demand that the level must cover."""

    problem_info: InventoryInfo = derived()
    levels: Array | np.ndarray = derived()
    level_scales: Array | np.ndarray = derived()  # the standard deviation for each level
    observes_end: bool = derived(False, static=True)  # whether the remaining periods are a feature
    burn_in_horizon: int = derived(0, static=True)  # 0 if it trains on complete runs
    cycle_lengths: tuple[tuple[str, int], ...] = derived((), static=True)

    @classmethod
    @override
    def build(cls, problem: InventoryProblem, uses_gradients: bool) -> Self:  # type: ignore[override]
        """Train on complete runs if they are short and have no warm-up, and otherwise on episodes after a burn-in."""
        adapter = replace_unvalidated(
            cls.from_problem(problem, uses_gradients),
            uses_gradients=uses_gradients,
            layout=problem.layout,
            cycle_lengths=problem.cycle_lengths,
        )
        horizon = int(adapter.effective_horizon)
        scored_periods = int(min(problem.problem_info.periods, problem.horizon))
        if problem.problem_info.warmup or scored_periods > MAX_EPISODE_LENGTH:
            min_length = _HORIZONS_PER_EPISODE * horizon + problem.phase_count - 1
            episode_length = max(_MIN_EPISODE_LENGTH, round_up_to_power_of_two(min_length))
            return replace_unvalidated(adapter, episode_length=episode_length, burn_in_horizon=horizon)
        return replace_unvalidated(adapter, episode_length=scored_periods, observes_end=True)

    @override
    def build_training_problem(self, problem: InventoryProblem) -> Problem:  # type: ignore[override]
        """A period's cost depends on earlier orders. For a gradient, it counts only if the policy placed them all."""
        problem = self.build_measured_problem(problem)
        if not self.burn_in_horizon:
            return problem
        return BurnInProblem(
            problem=problem,
            adapter=self,
            burn_in_periods=2 * self.burn_in_horizon,
            unscored_periods=self.burn_in_horizon if self.uses_gradients else 0,
        )

    @override
    def build_measured_problem(self, problem: InventoryProblem) -> InventoryProblem:  # type: ignore[override]
        """Omit the burn-in, which stores nothing for the gradient and would double the time of tracing."""
        return replace_unvalidated(problem, orders="continuous") if self.uses_gradients else problem

    @classmethod
    @abstractmethod
    def from_problem(cls, problem: Any, knows_costs: bool) -> Self:
        """Return an adapter with textbook levels. Each subclass takes its own type of `problem`."""

    @abstractmethod
    def compute_shortfalls(self, observation: PyTree) -> Array:
        """Return each level minus its inventory position."""

    @override
    def compute_features(self, observation: PyTree, remaining_periods: Array) -> Array:
        end_features = [
            jnp.full(self.part_count, jnp.exp(-remaining_periods / self.effective_horizon))
        ] * self.observes_end
        level_features = jnp.clip(self.compute_shortfalls(observation) / self.level_scales, -_MAX_FEATURE, _MAX_FEATURE)
        state_features = jnp.clip(self.problem_info.features(observation), -_MAX_FEATURE, _MAX_FEATURE)
        phase_features = jnp.repeat(encode_phases(observation, self.cycle_lengths), self.part_count)
        return jnp.concatenate([level_features, state_features, *end_features, phase_features])


class BurnInProblem(Problem):
    """A problem that starts after `burn_in_periods` of the textbook rule. Its first `unscored_periods` cost nothing.

    Its state is that of `problem`, and the period index.
    """

    accounts = Accounts()

    problem: InventoryProblem = derived()
    adapter: ResidualAdapter = derived()
    burn_in_periods: int = derived(static=True)
    unscored_periods: int = derived(static=True)

    @override
    def start(self, key: Array) -> tuple[State, Array]:
        def simulate_period(state: State, draw: PyTree) -> tuple[State, None]:
            action = self.adapter.compute_action(
                jnp.zeros(self.adapter.continuous_dim), jnp.int32(0), state.seen, jnp.int32(INFINITE_HORIZON)
            )
            return compute_transition(self._scored_problem, state, action, draw).next_state, None

        draws = self.problem.draw(
            streams.key_for(streams.sample_bits(key, (2,), BURN_IN_PART), 0, 0), self.burn_in_periods
        )
        state, _ = lax.scan(simulate_period, self.problem.start(key), draws, self.burn_in_periods)
        return state, jnp.int32(0)

    @override
    def draw(self, key: Array, periods: int) -> PyTree:
        return self.problem.draw(key, periods)

    @override
    def observe(self, state: tuple[State, Array]) -> PyTree:
        return self.problem.observe(state[0])

    @override
    def step(self, state: tuple[State, Array], action: Array, draw: PyTree) -> tuple[tuple[State, Array], Metrics]:
        problem_state, period = state
        result = compute_transition(self._scored_problem, problem_state, action, draw)
        next_state = result.next_state, period + 1
        return next_state, {"cost": jnp.where(period < self.unscored_periods, 0, result.metrics["cost"])}

    @property
    def _scored_problem(self) -> InventoryProblem:
        return self.problem.scored_from(self.burn_in_periods + self.unscored_periods)


def get_safety_factor(problem: StockingPoint, knows_costs: bool) -> float:
    """Return the safety stock of the untrained policy, in standard deviations."""
    return float(problem.safety_factor) if knows_costs else DEFAULT_SAFETY_FACTOR
