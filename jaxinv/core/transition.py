"""Simulate one period. Sweeps, `simulate`, training, backtests and the environments all use this module."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, PyTree

from jaxinv.core.conformance import has_user_class, validate_metrics, validate_scalar
from jaxinv.core.parameters import require
from jaxinv.core.part_order import PartOrder
from jaxinv.core.policy import Policy, PolicyState
from jaxinv.core.problem import Action, Draws, Metrics, Observation, PeriodQuantities, Problem, State

ResultT = TypeVar("ResultT")


class Transition(NamedTuple):
    """The problem's response to an action.

    Attributes:
        next_state: The state at the end of the period.
        period_quantities: The quantities that `Problem.step` returned.
        metrics: Their `Problem.score`.
        is_allowed: The result of `Problem.allows`.
    """

    next_state: State
    period_quantities: PeriodQuantities
    metrics: Metrics
    is_allowed: Bool[Array, ""]


class PeriodRecord(NamedTuple):
    """The record of one period. `state` is that at its start, and `policy_state` the policy state at its end."""

    state: State
    observation: Observation
    action: Action
    policy_state: PolicyState
    result: Transition


def compute_transition(problem: Problem, state: State, action: Action, draw: Draws) -> Transition:
    """Apply `action` in `state`, and score the period."""
    next_state, quantities = problem.step(state, action, draw)
    is_allowed = jnp.asarray(problem.allows(state, action, next_state))
    return Transition(next_state, quantities, compute_metrics(problem, quantities), is_allowed)


def compute_metrics(problem: Problem, quantities: PeriodQuantities) -> Metrics:
    """Return `problem.score(quantities)`, or raise a `ParameterError` if it is invalid or has no scalar `cost`."""
    class_name = type(problem).__name__
    metrics = validate_metrics(problem, problem.score(quantities))
    require("cost" in metrics, class_name, f"its metrics must include 'cost'; got {list(metrics)}")
    validate_scalar(metrics["cost"], f"{class_name}'s cost")
    return metrics


class BatchStepper:
    """Steps a problem and a policy, which are written for one run, for one run or for a batch.

    Args:
        problem: A prepared problem.
        policy: A policy that is ready to act.
        batch_shape: `()` for one run, or `(n,)` if the runs are the first axis of every array.
    """

    def __init__(self, problem: Problem, policy: Policy, batch_shape: tuple[int, ...]) -> None:
        self.problem = problem
        self.policy = policy
        self.batch_shape = batch_shape
        self.part_order = PartOrder(problem, policy)
        self.validates_transitions = has_user_class(problem, policy)

    def map_over_runs(self, function: Callable[..., ResultT], *arguments: PyTree) -> ResultT:
        """Apply a function of one run to each run's `arguments`."""
        if self.batch_shape:
            return jax.vmap(function, axis_size=self.batch_shape[0])(*arguments)
        return jax.tree.map(jnp.asarray, function(*arguments))

    def step(self, state: State, policy_state: PolicyState, problem_draw: Draws, policy_draw: Draws) -> PeriodRecord:
        """Simulate one period: the policy acts, the problem responds, and the policy receives the feedback."""
        problem = self.problem
        policy = self.policy
        observation = self.map_over_runs(partial(policy.observation_of, problem), state)
        policy_observation = self.map_over_runs(self.part_order.reorder_observation, observation)
        policy_action, policy_state = self.map_over_runs(policy.act, policy_state, policy_observation, policy_draw)
        action = self.map_over_runs(self.part_order.restore_action, policy_action)
        result = self.map_over_runs(partial(compute_transition, problem), state, action, problem_draw)
        if policy.feedback_figures is None:
            feedback = self.map_over_runs(problem.feedback, result.period_quantities)
        else:
            feedback = {name: result.metrics[name] for name in policy.feedback_figures}
        policy_state = self.map_over_runs(policy.update, policy_state, policy_observation, policy_action, feedback)
        return PeriodRecord(state, observation, action, policy_state, result)
