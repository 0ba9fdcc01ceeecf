"""The optimal policy of an unknown MDP, and the capabilities that the generic policies use."""

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from jaxinv.bayes.base_policy import MdpPolicyState, ValueIterationPolicy, compute_if
from jaxinv.bayes.mdp import run_value_iteration
from jaxinv.bayes.problem import MdpState, UnknownMdp
from jaxinv.core import Metrics, Problem, require
from jaxinv.core.binding import PolicyTraits
from jaxinv.core.registry import serializable
from jaxinv.core.subclasses import find_dynamics_change
from jaxinv.learning.optimal import Solver
from jaxinv.learning.order_parameters import reject_parameters
from jaxinv.learning.td_learning.adapter import OnlineTDAdapter, TDAdapter

_MIN_SCORED_WEIGHT = 0.99  # of a run that the infinite-horizon optimum is a valid reference for
_DYNAMICS_METHODS = {
    "step",
    "sample_transition",
    "build_cost_metrics",
    "actual_costs",
    "score",
    "draw",
    "allows",
    "scored_from",
    "get_full_state",
    "get_planning_model",
}


@serializable("bayes.solver")
class MdpSolver(ValueIterationPolicy, Solver):
    """The optimal policy of the true MDP over an infinite horizon. On a long enough run, a gap to it is a regret."""

    traits = PolicyTraits(iterates=True, training_problem_metrics=("long_run", "fits_run"))

    @override
    def suits(self, problem: UnknownMdp) -> None:
        reject_parameters(self, ["criterion"], problem)
        require(self.resolution == 1, "resolution", f"does not apply to {type(problem).__name__}")

    @override
    def find_model_change(self, problem: Problem) -> str | None:
        return find_dynamics_change(problem, _DYNAMICS_METHODS, compares_start=False)

    @override
    def figures(self, policy_state: MdpPolicyState) -> Metrics:
        fits_run = jnp.asarray(self.problem.scored_weight >= _MIN_SCORED_WEIGHT, float)
        return {"long_run": jnp.ones(()), "fits_run": fits_run}

    @override
    def act(self, policy_state: MdpPolicyState, observation: MdpState, draw: Array) -> tuple[Array, MdpPolicyState]:
        mdp = self.problem.mdp_info.build_mdp(observation.truth)

        def solve_true_mdp() -> tuple[Array, Array]:
            solution = run_value_iteration(mdp, policy_state.relative_values, self.tolerance)
            return solution.relative_values, solution.converged

        last_solution = policy_state.relative_values, policy_state.converged
        values, converged = compute_if(policy_state.period == 0, solve_true_mdp, last_solution)
        state = observation.belief.state
        action = self._select_action(mdp, state, mdp.compute_q_values(state, values))
        return action, policy_state._replace(
            relative_values=values, period=policy_state.period + 1, converged=converged
        )


class SolvableMdp(UnknownMdp):
    """An unknown MDP that supports `optimal` and the TD learners."""

    def get_solver(self) -> type[Solver]:
        """Return the solver of `optimal`."""
        return MdpSolver

    def get_td_adapter(self) -> TDAdapter:
        """Return the adapter with which TD learners learn online by default."""
        return OnlineTDAdapter()
