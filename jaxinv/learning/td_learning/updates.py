"""The update rules of Sarsa(lambda), the residual gradient and Direct Credit Back (Katanyukul, Chong and Duff)."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from typing_extensions import override

from jaxinv.core import Problem, parameter, require
from jaxinv.core.registry import serializable
from jaxinv.learning.td_learning.adapter import get_td_adapter
from jaxinv.learning.td_learning.learner import TDLearner
from jaxinv.learning.td_learning.q_function import Weights
from jaxinv.learning.td_learning.state import LearnerState, TransitionWindow


@serializable("sarsa")
class Sarsa(TDLearner):
    """Sarsa(lambda): the TD error moves the weights along an eligibility trace of Q's gradients.

        psi = c[t] + alpha Q(s[t+1]) - Q(s[t])
        e <- alpha lambda e + grad Q(s[t])
        theta <- theta + beta psi e

    Here s is a state with its decision, alpha is `discount`, beta `learning_rate`, and lambda `trace_decay`.
    """

    trace_decay: float = parameter(0.0, "Lambda; 0 is plain Sarsa.", ge=0, le=1)
    trace: Literal["auto", "replacing", "clearing", "accumulating"] = parameter(
        "auto", "The type of eligibility trace; auto is replacing for the RBF, and otherwise accumulating."
    )

    @override
    def check(self) -> None:
        super().check()
        self._validate_trace(has_rbf=self.approximator is None)

    @override
    def suits(self, problem: Problem) -> None:
        super().suits(problem)
        self._validate_trace(has_rbf=get_td_adapter(problem).supports_replacing_trace)

    def _validate_trace(self, has_rbf: bool) -> None:
        message = (
            "a replacing or clearing trace needs the RBF, whose gradients are never negative; "
            f'got trace="{self.trace}", so use "accumulating"'
        )
        require(self.trace in ("auto", "accumulating") or has_rbf, "trace", message)

    @property
    @override
    def window_length(self) -> int:
        return 1

    @override
    def initialize_learner_state(self, weights: Weights) -> LearnerState:
        return super().initialize_learner_state(weights)._replace(trace=jax.tree.map(jnp.zeros_like, weights))

    @override
    def compute_gradient(
        self, weights: Weights, trace: Weights, window: TransitionWindow
    ) -> tuple[Weights, Weights, Array]:
        def evaluate_last_point(weights: Weights) -> Array:
            return self.q_function.evaluate_points(weights, window.points[:, 1:])[0]

        value, pullback = jax.vjp(evaluate_last_point, weights)
        td_errors = self.compute_td_errors(jnp.stack([window.newest_value, value]), window)
        (q_gradient,) = pullback((window.length > 0).astype(float))
        trace = self.update_trace(optax.tree.scale(self.settings.discount * self.trace_decay, trace), q_gradient)
        return optax.tree.scale(-td_errors[0], trace), trace, td_errors

    @override
    def mask_target_gradient(self, q_changes: Array) -> Array:
        """Treat Q at the next state as a fixed target, because Sarsa is a semi-gradient method."""
        return jnp.stack([jnp.zeros_like(q_changes[0]), q_changes[1]])

    def update_trace(self, decayed_trace: Weights, q_gradient: Weights) -> Weights:
        """Return the new eligibility trace. A replacing one is max(`decayed_trace`, `q_gradient`)."""
        has_rbf = self.adapter.supports_replacing_trace and self.approximator is None
        if self.trace == "accumulating" or not has_rbf:
            return optax.tree.add(decayed_trace, q_gradient)
        if self.trace == "clearing":
            # Summed over the decision's axis, the gradient is the state's activation of each centre.
            state_activations = q_gradient.approximator_weights.sum(-1, keepdims=True)
            decayed_trace = decayed_trace._replace(
                approximator_weights=decayed_trace.approximator_weights * (1 - state_activations)
            )
        return jax.tree.map(lambda old, new: jnp.where(old > new, old, new), decayed_trace, q_gradient)


@serializable("residual_gradient")
class ResidualGradient(TDLearner):
    """The residual gradient, and with `credit_back` above 0 Direct Credit Back."""

    credit_back: int = parameter(0, "N, the earlier periods that share a cost's credit.", static=True, ge=0, le=64)

    @property
    @override
    def window_length(self) -> int:
        return self.credit_back + 1

    @override
    def compute_gradient(self, weights: Weights, trace: None, window: TransitionWindow) -> tuple[Weights, None, Array]:
        """Return the sum in equation 5 of Katanyukul, Chong and Duff.

            theta <- theta - beta sum over i = 0 .. min(t - 1, N) of
                psi(s[t-i] | c[t]) (alpha^(i+1) grad Q(s[t+1]) - grad Q(s[t-i]))

        The bracket is the gradient of psi, so the sum is that of half the summed squares of psi. With
        N = 0 it is the residual gradient. `compute_td_errors` gives psi, by equation 4.
        """

        def compute_loss(weights: Weights) -> tuple[Array, Array]:
            td_errors = self.compute_td_errors(self.q_function.evaluate_points(weights, window.points), window)
            return (td_errors**2).sum() / 2, td_errors

        gradient, td_errors = jax.grad(compute_loss, has_aux=True)(weights)
        return gradient, None, td_errors
