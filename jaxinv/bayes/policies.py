"""Learning policies for an unknown MDP. Each assigns a value to every action, and takes the minimum."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float
from typing_extensions import override

from jaxinv.bayes import dirichlet, gittins
from jaxinv.bayes.base_policy import ActionValues, BayesianPolicy, MdpPolicyState, PosteriorMeanModel, compute_if
from jaxinv.bayes.knowledge_gradient import compute_decision_bounds
from jaxinv.bayes.mdp import compute_discounted_visits, run_value_iteration
from jaxinv.bayes.problem import UnknownMdp
from jaxinv.core import parameter, prepared, require
from jaxinv.core.registry import serializable

MAX_BELIEF_COUNT = 20_000  # at the full depth of a Gittins index
_MAX_DEFAULT_BELIEF_COUNT = 128
_MAX_DEFAULT_DEPTH = 4


@serializable("exploit")
class Exploit(BayesianPolicy):
    """Act as if the posterior mean were the true MDP."""

    @override
    def evaluate_actions(self, model: PosteriorMeanModel, policy_state: MdpPolicyState, key: Array) -> ActionValues:
        return ActionValues(model.q_values, jnp.array(True))


@serializable("knowledge_gradient")
class KnowledgeGradient(BayesianPolicy):
    """Act as if this period's outcome were the last to update the belief."""

    @override
    def evaluate_actions(self, model: PosteriorMeanModel, policy_state: MdpPolicyState, key: Array) -> ActionValues:
        state, counts = model.belief
        bounds = compute_decision_bounds(model.mdp, counts[state], state, model.solution, self.tolerance)
        return ActionValues(bounds.high, bounds.converged)

    @override
    def footprint(self) -> int:
        """Also count a few points of the value curve for each outcome and action, and Q if the states have contexts."""
        state_count, group_count, outcome_count = self._count_shape
        action_count = self.problem.costs.shape[1]
        q_size = state_count * action_count if state_count > outcome_count * action_count else 0
        return super().footprint() + 4 * group_count * outcome_count * action_count + q_size


@serializable("local_bandit")
class LocalBandit(BayesianPolicy):
    """A variant of Duff and Barto's local bandit.

    Each action is an arm that follows the posterior-mean policy until it returns to the current state. The arm with
    the minimum Gittins index is taken; within the index, only the current state's counts are updated.
    """

    depth: int | None = parameter(
        None,
        "The pulls that update the belief within an index; by default the most, up to 4, with at most 128 beliefs.",
        static=True,
        ge=0,
        le=64,
    )

    @override
    def suits(self, problem: UnknownMdp) -> None:
        super().suits(problem)
        outcome_count = prepared(problem).mdp_info.shape[-1]
        belief_count = gittins.count_beliefs(outcome_count, self._resolve_depth(outcome_count))
        message = f"leads to {belief_count:,} beliefs, and the limit is {MAX_BELIEF_COUNT:,}"
        require(belief_count <= MAX_BELIEF_COUNT, "depth", message)

    @override
    def evaluate_actions(self, model: PosteriorMeanModel, policy_state: MdpPolicyState, key: Array) -> ActionValues:
        (state, counts), mdp, solution, q_values = model
        initial_visits = jnp.zeros_like(solution.relative_values)
        visits = compute_discounted_visits(mdp, solution.policy, state, initial_visits, self.tolerance)
        visit_counts = visits.relative_values + visits.offset
        # Relative to exploitation's cost, the index of the best fixed-belief arm is 0, and not of the size of V.
        costs = mdp.compute_outcome_values(state, solution.relative_values) - q_values.min()
        discounts = jnp.broadcast_to(mdp.compute_next_values(state, visit_counts / visit_counts[state]), costs.shape)
        indices = gittins.compute_index(counts[state].T, costs.T, discounts.T, self._resolve_depth(costs.shape[1]))
        return ActionValues(indices, visits.converged)

    @override
    def footprint(self) -> int:
        outcome_count = self._count_shape[-1]
        action_count = self.problem.costs.shape[1]
        belief_count = gittins.count_beliefs(outcome_count, self._resolve_depth(outcome_count))
        return super().footprint() + 2 * action_count * outcome_count * belief_count

    def _resolve_depth(self, outcome_count: int) -> int:
        if self.depth is not None:
            return self.depth
        depths = range(1, _MAX_DEFAULT_DEPTH + 1)
        return max(
            (depth for depth in depths if gittins.count_beliefs(outcome_count, depth) <= _MAX_DEFAULT_BELIEF_COUNT),
            default=1,
        )


@serializable("value_of_information")
class ValueOfInformation(BayesianPolicy):
    """Dearden, Friedman and Andre's rule: the mean Q of sampled MDPs, less the value of perfect information."""

    models: int = parameter(16, "The MDPs sampled in each period.", static=True, ge=2, le=10_000)

    @override
    def evaluate_actions(self, model: PosteriorMeanModel, policy_state: MdpPolicyState, key: Array) -> ActionValues:
        state, counts = model.belief

        def sample_q_values(key: Array) -> tuple[Array, Array]:
            mdp = self.problem.build_mdp(dirichlet.sample_probabilities(key, counts))
            solution = run_value_iteration(mdp, model.solution.relative_values, self.tolerance)
            q_values = mdp.compute_q_values(state, solution.relative_values)
            return q_values + mdp.discount * (solution.offset - model.solution.offset), solution.converged

        q_values, converged = lax.map(sample_q_values, jax.random.split(key, self.models))
        return ActionValues(q_values.mean(0) - estimate_information_gains(q_values), converged.all())

    @override
    def footprint(self) -> int:
        return 2 * super().footprint()


def estimate_information_gains(q_values: Float[Array, "model action"]) -> Float[Array, " action"]:
    """Return the value of perfect information about each action's Q.

    With m1 <= m2 the two lowest means over the models, it is E(Q - m2)+ for the best action, and E(m1 - Q)+ for
    any other.
    """
    means = q_values.mean(0)
    is_best = jnp.arange(len(means)) == means.argmin()
    second_best_mean = jnp.where(is_best, jnp.inf, means).min()
    return jnp.maximum(jnp.where(is_best, q_values - second_best_mean, means.min() - q_values), 0).mean(0)


@serializable("posterior_sampling")
class PosteriorSampling(BayesianPolicy):
    """Sample an MDP from the posterior, and follow its optimal policy for `resample_every` periods (Strens)."""

    resample_every: int | None = parameter(None, "The periods between samples; by default 1 / (1 - discount).", ge=1)

    @override
    def start(self, key: Array) -> MdpPolicyState:
        return super().start(key)._replace(sampled_policy=jnp.zeros(self._count_shape[0], "int32"))

    @override
    def evaluate_actions(self, model: PosteriorMeanModel, policy_state: MdpPolicyState, key: Array) -> ActionValues:
        def sample_policy() -> tuple[Array, Array]:
            mdp = self.problem.build_mdp(dirichlet.sample_probabilities(key, model.belief.counts))
            solution = run_value_iteration(mdp, model.solution.relative_values, self.tolerance)
            return solution.policy, solution.converged

        assert policy_state.sampled_policy is not None
        interval = jnp.round(1 / (1 - self.problem.discount)) if self.resample_every is None else self.resample_every
        is_due = policy_state.period % jnp.asarray(interval, "int32") == 0
        policy, converged = compute_if(is_due, sample_policy, (policy_state.sampled_policy, jnp.array(True)))
        is_selected = jnp.arange(len(model.q_values)) == policy[model.belief.state]
        return ActionValues(jnp.where(is_selected, 0.0, jnp.inf), converged, policy)

    @override
    def footprint(self) -> int:
        return 2 * super().footprint()
