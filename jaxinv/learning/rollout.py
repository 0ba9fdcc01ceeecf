"""Rollout (Bertsekas et al. 1997): evaluate candidate actions on sample paths that follow a base policy."""

from typing import ClassVar, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int
from typing_extensions import override

from jaxinv.core import Component, Episode, FiniteHorizonPolicy, Policy, Problem, derived, parameter, streams
from jaxinv.core.arrays import KEY_SHAPE, count_elements
from jaxinv.core.binding import PolicyTraits, attach_problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.conformance import sample_draws
from jaxinv.core.problem import Action, Draws, State, resolve_episode
from jaxinv.core.registry import serializable
from jaxinv.core.spaces import Space
from jaxinv.core.transition import compute_transition
from jaxinv.learning.agent import get_exploration_space
from jaxinv.learning.base_policy import prepare_base_policy
from jaxinv.learning.order_parameters import reject_parameters

STANDARD_ERROR_MARGIN = 2  # by which an action must beat the base policy's
MAX_HORIZON = 1536
_DEFAULT_HORIZON = 32
_ASSUMED_ACTION_COUNT = 32  # for the footprint, where a problem lists its own candidates
_PROBLEM_BLOCK, _PATH_POLICY_BLOCK, _FIRST_POLICY_BLOCK = range(3)  # of the random stream of one decision
_PathState = tuple[State, Action, Array]  # the state, the next action and the cost so far


def select_improving_action(
    costs: Float[Array, "action path"],
    path_weights: Float[Array, " path"],
    extra_standard_error: ArrayLike = 0.0,
) -> Int[Array, ""]:
    """Return the index of the action with the lowest upper confidence bound on its cost relative to action 0."""
    weights = path_weights[None, :]
    cost_difference = costs - costs[:1]
    mean_difference = (weights * cost_difference).sum(axis=1)
    weighted_residual = weights * (cost_difference - mean_difference[:, None])
    standard_error = jnp.sqrt((weighted_residual**2).sum(axis=1)) + extra_standard_error
    return (mean_difference + STANDARD_ERROR_MARGIN * standard_error).argmin()


@runtime_checkable
class HasCandidateActions(Protocol):
    """A problem that lists the actions for `rollout` to evaluate."""

    def list_candidate_actions(self, base_action: Action) -> Action:
        """Return actions along a new first axis. The first must be `base_action`."""


@serializable("rollout.planner")
class RolloutPlanner(Component):
    """Simulates the problem's own transitions. By default the candidates are neighbours in the action space."""

    default_path_count: ClassVar[int] = 64

    default_horizon: int = derived(_DEFAULT_HORIZON, static=True)
    space: Space | None = derived()  # unless the problem lists its own candidates
    rare_event_cost: float = derived(0.0)

    def validate(self, rollout: "Rollout", problem: Problem) -> None:
        """Raise a `ParameterError` if `rollout` cannot run on `problem`."""
        reject_parameters(rollout, ("order_levels", "max_order"), problem)

    def bind_problem(self, rollout: "Rollout", problem: Problem) -> Self:
        """Return this planner, sized for the prepared `problem`."""
        space = None if isinstance(problem, HasCandidateActions) else get_exploration_space(problem)
        return replace_unvalidated(self, space=space, rare_event_cost=float(problem.rare_event()[1]))

    def get_episode(self, rollout: "Rollout", problem: Problem) -> Episode:
        """Return the run's length, and the warm-up in which `rollout` follows the base policy."""
        return problem.scored_episode or resolve_episode(problem)

    def estimate_unobserved_costs(self, rollout: "Rollout", actions: Action) -> ArrayLike:
        """Return, for each of `actions`, the cost of rare events that all the sample paths may have missed."""
        return self.rare_event_cost / rollout.path_count * (jnp.arange(_count_actions(actions)) > 0)

    def select_action(self, rollout: "Rollout", state: State, remaining_periods: Array, key: Array) -> Action:
        """Return the base policy's action, unless another candidate is significantly cheaper."""
        stream = jax.random.key_data(key)
        path_indices = jnp.arange(rollout.path_count)
        first_draws = sample_draws(rollout.prepared, streams.key_for(stream, 0, _FIRST_POLICY_BLOCK), 1)
        base_action = _get_base_action(rollout, state, jax.tree.map(lambda leaf: leaf[0], first_draws))
        actions = self.list_actions(rollout, state, base_action)
        paths = jax.vmap(
            lambda problem_key, policy_key: (
                sample_draws(rollout.problem, problem_key, rollout.path_length),
                sample_draws(rollout.prepared, policy_key, rollout.path_length),
            )
        )(*(streams.key_for(stream, path_indices, block) for block in (_PROBLEM_BLOCK, _PATH_POLICY_BLOCK)))

        def simulate_paths(action: Action) -> Array:
            simulate = jax.vmap(_simulate_path, (None, None, None, 0, None), axis_size=rollout.path_count)
            return simulate(rollout, state, action, paths, remaining_periods)

        weights = jnp.full(rollout.path_count, 1 / rollout.path_count)
        unobserved_costs = self.estimate_unobserved_costs(rollout, actions)
        best_index = select_improving_action(jax.vmap(simulate_paths)(actions), weights, unobserved_costs)
        index = jnp.where(rollout.is_in_warmup(remaining_periods), 0, best_index)
        return jax.tree.map(lambda leaf: leaf[index], actions)

    def estimate_footprint(self, rollout: "Rollout") -> int:
        """Estimate how many numbers one decision holds at once."""
        problem = rollout.problem
        draw_size = count_elements(jax.eval_shape(lambda key: problem.draw(key, rollout.path_length), KEY_SHAPE))
        action_count = _ASSUMED_ACTION_COUNT
        if (space := self.space) is not None:
            actions = jax.eval_shape(lambda key: space.list_neighbours(space.sample(key)), KEY_SHAPE)  # type: ignore[arg-type]
            action_count = _count_actions(actions)
        return rollout.path_count * (2 * action_count * problem.footprint() + draw_size)

    def list_actions(self, rollout: "Rollout", state: State, base_action: Action) -> Action:
        """Return the candidate actions in `state` along a new first axis, with `base_action` first."""
        problem = rollout.problem
        if isinstance(problem, HasCandidateActions):
            return jax.tree.map(jnp.asarray, problem.list_candidate_actions(base_action))
        assert self.space is not None
        return self.space.list_neighbours(base_action)


@runtime_checkable
class HasRolloutPlanner(Protocol):
    """A problem with its own way to size, or to simulate, the sample paths of `rollout`."""

    def get_rollout_planner(self) -> RolloutPlanner:
        """Return the unbound planner."""


@serializable("rollout")
class Rollout(FiniteHorizonPolicy):
    """One-step policy improvement of the problem's base policy, with the true model and its latent state."""

    given = "state"
    traits = PolicyTraits(prepares_at_random=False)

    horizon: int | None = parameter(
        None,
        "The periods in a sample path. On `inventory` they count from the order's arrival, and by default span 4 order "
        "cycles and at least 12. On the other inventory problems they are two lead times and 8, or a perishable "
        "order's life. Otherwise they are 32.",
        static=True,
        ge=1,
        le=MAX_HORIZON,
    )
    futures: int | None = parameter(
        None,
        "The sample paths, which all actions share; by default 32 on `inventory`, and otherwise 64.",
        static=True,
        ge=1,
        le=100_000,
    )
    order_levels: int | None = parameter(
        None, "On `inventory`, how many evenly spaced levels to try; by default 24.", static=True, ge=2, le=10_000
    )
    max_order: float | None = parameter(None, "On `inventory`, the largest order; by default no limit.", gt=0)

    planner: RolloutPlanner = derived(persistent=True)
    warmup_periods: float = derived(0.0, persistent=True)
    scored_periods: float = derived(0.0, persistent=True)

    @property
    def path_count(self) -> int:
        """The number of sample paths."""
        return self.futures or self.planner.default_path_count

    @property
    def path_length(self) -> int:
        """The number of periods in a sample path."""
        return self.horizon or self.planner.default_horizon

    @override
    def suits(self, problem: Problem) -> None:
        _get_planner(problem).validate(self, problem)

    def bind_problem(self, problem: Problem) -> Self:
        """Return this policy with the planner and the episode of the prepared `problem`."""
        planner = _get_planner(problem).bind_problem(self, problem)
        periods, warmup = planner.get_episode(self, problem)
        return replace_unvalidated(
            attach_problem(self, problem),
            planner=planner,
            warmup_periods=float(warmup),
            scored_periods=float(periods - warmup),
        )

    @override
    def prepare(self, periods: int, key: Array) -> Policy:
        return prepare_base_policy(self.problem, periods, key)

    @override
    def action(self, observation: State, remaining_periods: Array, draw: Array) -> Action:
        return self.planner.select_action(self, observation, remaining_periods, draw)

    @override
    def footprint(self) -> int:
        return self.planner.estimate_footprint(self)

    def is_in_warmup(self, remaining_periods: Array) -> Bool[Array, ""]:
        """Return whether the period is unscored. Lowering such a period's cost could raise that of scored ones.

        Both ends are tested, because the policy may run for another length, or be asked about a late period alone.
        """
        is_early = self.run_length - remaining_periods <= self.warmup_periods
        return is_early & (remaining_periods >= self.scored_periods)


def _get_planner(problem: Problem) -> RolloutPlanner:
    return problem.get_rollout_planner() if isinstance(problem, HasRolloutPlanner) else RolloutPlanner()


def _count_actions(actions: Action) -> int:
    return jax.tree.leaves(actions)[0].shape[0]


def _get_base_action(rollout: Rollout, state: State, draw: Draws) -> Action:
    base_policy = rollout.prepared
    return base_policy.act(None, base_policy.observation_of(rollout.problem, state), draw)[0]


def _simulate_path(
    rollout: Rollout, state: State, action: Action, draws: tuple[Draws, Draws], remaining_periods: Array
) -> Float[Array, ""]:
    """Return the cost of taking `action` and then following the base policy, up to the end of the run."""
    problem = rollout.problem

    def step(carry: _PathState, inputs: tuple[Array, tuple[Draws, Draws]]) -> tuple[_PathState, None]:
        state, action, total_cost = carry
        period, (problem_draw, policy_draw) = inputs
        result = compute_transition(problem, state, action, problem_draw)
        cost = jnp.where(period <= remaining_periods, result.metrics[problem.accounts.gaps_on], 0)
        base_action = _get_base_action(rollout, result.next_state, policy_draw)
        next_action = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype).reshape(old.shape), action, base_action)
        return (result.next_state, next_action, total_cost + cost), None

    (_, _, total_cost), _ = lax.scan(step, (state, action, jnp.zeros(())), (jnp.arange(rollout.path_length), draws))
    return total_cost
