"""Any finite MDP, given as arrays, and the Chain benchmark."""

from typing import Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.bayes.arrays import Matrix, Tensor3D, parse_costs, parse_probabilities
from jaxinv.bayes.problem import STORED_FIELD_NAMES
from jaxinv.bayes.solver import SolvableMdp
from jaxinv.core import Metrics, derived, parameter, require
from jaxinv.core.arrays import get_array_module, is_traced
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable

_STORED_FIELD_NAMES = STORED_FIELD_NAMES | {"uncapped_costs": "true_costs"}


class GeneralMdp(SolvableMdp):
    """An MDP in which each state and action has its own counts, and the outcome is the next state."""

    prior: Literal["equal", "accurate"] | Tensor3D = parameter(
        "equal", "The initial counts: constant, proportional to the true probabilities, or [state][action][next state]."
    )
    truth: Array = derived()
    uncapped_costs: Array | None = derived()  # unless they equal those in `mdp_info`

    def with_arrays(self, transitions: np.ndarray, costs: np.ndarray) -> Self:
        """Return this problem prepared with `transitions` and `costs`.

        Policies see a dominated action at a capped cost, so that it does not take the precision of the other values.
        """
        xp = get_array_module(costs, self.discount)
        costs = xp.broadcast_to(costs, transitions.shape)
        is_dominated = _find_dominated_actions(costs, self.discount)
        capped_costs = xp.where(is_dominated[..., None], 2 * _compute_dominance_bound(costs, self.discount), costs)
        problem = self.with_mdp_info(capped_costs, transitions.shape, self.prior)
        is_unchanged = xp is np and (capped_costs == costs).all()
        return replace_unvalidated(
            problem, truth=transitions, uncapped_costs=None if is_unchanged else costs, prior=None
        )

    @property
    @override
    def actual_costs(self) -> Array:
        return self.mdp_info.costs if self.uncapped_costs is None else self.uncapped_costs

    @override
    def rare_event(self) -> tuple[str, float]:
        """Return the range of the costs of the outcomes that are possible but uncertain, under undominated actions."""
        costs = np.asarray(self.actual_costs)
        is_uncertain = (self.truth > 0) & (self.truth < 1) & ~_find_dominated_actions(costs, self.discount)[..., None]
        outcome_costs = (costs + self.discount * costs.min((1, 2)))[is_uncertain]
        return "cost", float(np.ptp(outcome_costs)) if len(outcome_costs) else 0.0

    @override
    def sample_true_probabilities(self, key: Array) -> Array:
        return self.truth


def _compute_dominance_bound(costs: np.ndarray, discount: float) -> float:
    """Return a cost above which an action is worse than another in its state, whatever the transitions."""
    minimax_cost = costs.max(2).min(1).max()  # each state has an action that costs at most this
    future_loss = (minimax_cost - costs.min()) / (1 - discount)
    return abs(minimax_cost) + future_loss + abs(minimax_cost) + (minimax_cost == 0)


def _find_dominated_actions(costs: np.ndarray, discount: float) -> np.ndarray:
    """Return a mask, [state, action], of the actions that are forbidden or can never be optimal."""
    return (costs == np.inf).any(2) | (costs.min(2) > 2 * _compute_dominance_bound(costs, discount))


@serializable("finite_mdp", **_STORED_FIELD_NAMES)
class FiniteMdp(GeneralMdp):
    """A finite MDP whose transitions are given, and are hidden from the policies."""

    transitions: Tensor3D | None = parameter(None, "Required: the probabilities, [state][action][next state].")
    costs: Matrix | Tensor3D | None = parameter(
        None, "Required: [state][action], or [state][action][next state]. An inf forbids the action.", le=np.inf
    )

    @override
    def check(self) -> None:
        self.validate_initial_belief(self._parse_arrays()[0].shape, self.prior)

    @override
    def prepare(self) -> Self:
        return replace_unvalidated(self.with_arrays(*self._parse_arrays()), transitions=None, costs=None)

    def _parse_arrays(self) -> tuple[PyTree, PyTree]:
        """Return the transitions and the costs. They are validated unless they are traced."""
        if is_traced(self.transitions, self.costs):
            rows = jnp.asarray(self.transitions, float)
            costs = jnp.asarray(self.costs, float)
            return rows / rows.sum(-1, keepdims=True), costs.reshape(*rows.shape[:2], -1)
        for name in ("transitions", "costs"):
            require(getattr(self, name) is not None and len(getattr(self, name)) > 0, name, "is required")
        assert self.transitions is not None
        assert self.costs is not None
        shape = len(self.transitions), max(1, len(self.transitions[0])), len(self.transitions)
        return parse_probabilities(self.transitions, shape, "transitions"), parse_costs(self.costs, shape)


@serializable("chain", **_STORED_FIELD_NAMES)
class Chain(GeneralMdp):
    """The Chain of Strens (2000). Action 0 moves forward, and in the last state stays and pays 10.

    Action 1 returns to the first state and pays 2. Costs are the rewards, negated.
    """

    default_periods = 1000

    states: int = parameter(5, "The length of the chain.", static=True, ge=2, le=2000)
    slip: float = parameter(0.2, "The probability that the two actions are swapped.", ge=0, le=1)

    @override
    def check(self) -> None:
        self.validate_initial_belief((self.states, 2, self.states), self.prior)

    @override
    def prepare(self) -> Self:
        one_hot = np.eye(self.states)
        forward = one_hot[np.minimum(np.arange(self.states) + 1, self.states - 1)]
        reset = one_hot[[0] * self.states]
        transitions = get_array_module(self.slip).stack(
            [(1 - probability) * forward + probability * reset for probability in (self.slip, 1 - self.slip)], 1
        )
        rewards = 2 * reset + 10 * np.outer(one_hot[-1], one_hot[-1])
        return self.with_arrays(transitions, -rewards[:, None])

    @override
    def score(self, period_quantities: Metrics) -> Metrics:
        return period_quantities | {"total_reward": -period_quantities["undiscounted_cost"]}
