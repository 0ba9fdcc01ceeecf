"""The base classes of the policies for an unknown MDP."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from typing_extensions import override

from jaxinv.bayes import dirichlet
from jaxinv.bayes.arrays import Matrix, Tensor3D, parse_array
from jaxinv.bayes.mdp import Mdp, MdpSolution, run_value_iteration, select_row
from jaxinv.bayes.problem import Belief, UnknownMdp
from jaxinv.core import Metrics, Policy, Problem, Status, parameter, prepared
from jaxinv.core.arrays import get_array_module
from jaxinv.core.binding import PolicyTraits, attach_problem
from jaxinv.core.component import replace_unvalidated

ResultT = TypeVar("ResultT")


class MdpPolicyState(NamedTuple):
    """The policy state of a `ValueIterationPolicy`."""

    relative_values: Array  # of the last period, as a warm start for value iteration
    sampled_policy: Array | None  # the action in each state, for `PosteriorSampling`
    period: Array
    departure_count: Array  # of the periods whose action differed from that of `Exploit`
    converged: Array
    counts: Array | None = None  # on which the last decision was based
    problem_prior: Array | None = None  # where the policy replaces it with its own


class PosteriorMeanModel(NamedTuple):
    """A belief, with the MDP of its posterior mean and that MDP's solution."""

    belief: Belief
    mdp: Mdp
    solution: MdpSolution
    q_values: Array  # in the current state, less discount * solution.offset


class ActionValues(NamedTuple):
    """A policy's evaluation of the actions in one period."""

    values: Array  # the action with the minimum is taken
    converged: Array  # whether the solves behind `values` converged
    sampled_policy: Array | None = None  # for the next `MdpPolicyState`


class ValueIterationPolicy(Policy):
    """A policy that runs value iteration."""

    fits = UnknownMdp
    traits = PolicyTraits(iterates=True)

    tolerance: float = parameter(1e-4, "The proven bound on the error of values, down to the rounding error.", gt=0)

    @override
    def start(self, key: Array) -> MdpPolicyState:
        return MdpPolicyState(jnp.zeros(self._count_shape[0]), None, jnp.int32(0), jnp.int32(0), jnp.array(True))

    @override
    def status(self, policy_state: MdpPolicyState) -> Array:
        return jnp.where(policy_state.converged, Status.OK, Status.UNCONVERGED)

    @override
    def footprint(self) -> int:
        return 2 * int(np.prod(self._count_shape))

    @property
    def _count_shape(self) -> tuple[int, int, int]:
        return (self.problem.get_problem_info() if self.given == "state" else self.problem).shape

    def _select_action(self, mdp: Mdp, state: Array, values: Array) -> Array:
        """Return the first action within the rounding error of the best, so that rounding does not break ties."""
        best_action = values.argmin()
        probabilities = select_row(mdp.probabilities[state], best_action)
        cost_magnitude = (probabilities * abs(select_row(mdp.costs, state)[best_action])).sum()
        rounding_error = 4 * jnp.finfo(values.dtype).eps * (abs(values[best_action]) + 2 * cost_magnitude)
        return jnp.argmax(values <= values.min() + rounding_error).astype("int32")


class BayesianPolicy(ValueIterationPolicy):
    """A policy that acts on the Dirichlet counts. It reports how often it departs from pure exploitation."""

    prior: Matrix | Tensor3D | None = parameter(
        None, "The policy's initial counts, shaped like the problem's `prior`, which they replace.", gt=0
    )
    prior_strength: float | None = parameter(
        None, "Multiplies the policy's `prior`, which is by default a count of 1 for each outcome.", gt=0
    )

    @override
    def suits(self, problem: UnknownMdp) -> None:
        if self.prior is not None:
            state_count, group_count, outcome_count = shape = prepared(problem).mdp_info.shape
            parse_array(self.prior, [shape, (state_count, outcome_count)] if group_count == 1 else [shape], "prior")

    def bind_problem(self, problem: Problem) -> Self:
        """Return this policy for the prepared `problem`, with `prior` in the shape of the counts."""
        policy = attach_problem(self, problem)
        if self.prior is None:
            return policy
        prior = get_array_module(self.prior).asarray(self.prior, float).reshape(policy._count_shape)
        return replace_unvalidated(policy, prior=prior)

    @override
    def start(self, key: Array) -> MdpPolicyState:
        counts = jnp.zeros(self._count_shape)
        replaces_prior = self.prior is not None or self.prior_strength is not None
        return super().start(key)._replace(counts=counts, problem_prior=counts if replaces_prior else None)

    @abstractmethod
    def evaluate_actions(self, model: PosteriorMeanModel, policy_state: MdpPolicyState, key: Array) -> ActionValues:
        """Return the value of each action in the current state of `model`."""

    def solve_posterior_mean(self, belief: Belief, initial_values: Array) -> PosteriorMeanModel:
        """Solve the MDP of the mean of `belief`, by value iteration from `initial_values`."""
        mdp = self.problem.build_mdp(dirichlet.compute_mean(belief.counts))
        solution = run_value_iteration(mdp, initial_values, self.tolerance / 8)
        return PosteriorMeanModel(belief, mdp, solution, mdp.compute_q_values(belief.state, solution.relative_values))

    @override
    def act(self, policy_state: MdpPolicyState, observation: Belief, draw: Array) -> tuple[Array, MdpPolicyState]:
        belief = observation
        problem_prior = policy_state.problem_prior
        if problem_prior is not None:
            problem_prior = jnp.where(policy_state.period == 0, belief.counts, problem_prior)
            factors: list = [factor for factor in (self.prior, self.prior_strength) if factor is not None]
            belief = belief._replace(counts=math.prod(factors) + jnp.round(belief.counts - problem_prior))
        model = self.solve_posterior_mean(belief, policy_state.relative_values)
        action_values = self.evaluate_actions(model, policy_state, draw)
        action = self._select_action(model.mdp, belief.state, action_values.values)
        is_departure = action != self._select_action(model.mdp, belief.state, model.q_values)
        return action, MdpPolicyState(
            relative_values=model.solution.relative_values,
            sampled_policy=action_values.sampled_policy,
            period=policy_state.period + 1,
            departure_count=policy_state.departure_count + is_departure,
            converged=action_values.converged & policy_state.converged & model.solution.converged,
            counts=belief.counts,
            problem_prior=problem_prior,
        )

    @override
    def weights(self, policy_state: MdpPolicyState) -> dict[str, Array]:
        assert policy_state.counts is not None
        return {"counts": policy_state.counts[:, 0] if self._count_shape[1] == 1 else policy_state.counts}

    @override
    def figures(self, policy_state: MdpPolicyState) -> Metrics:
        return {"departure_rate": policy_state.departure_count.astype(float) / policy_state.period}


def compute_if(condition: Array, compute: Callable[[], ResultT], default: ResultT) -> ResultT:
    """Return `compute()` if `condition` is true, and otherwise `default`.

    This is a loop of at most one iteration. Under `vmap`, `lax.cond` would compute even if no run's condition held.
    """
    return lax.while_loop(lambda carry: carry[0], lambda _: (jnp.array(False), compute()), (condition, default))[1]
