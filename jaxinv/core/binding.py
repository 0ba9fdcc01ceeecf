"""Make a policy ready for a problem: specialize it, bind it, and apply what its `prepare` returns.

The engine, `train` and the backtest all use these functions. A policy that needs more than a function's default
implements the protocol that the function names.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeGuard, TypeVar, cast, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core.arrays import KEY_SHAPE
from jaxinv.core.component import construct_unvalidated, replace_unvalidated
from jaxinv.core.parameters import get_parameters, require
from jaxinv.core.policy import Policy
from jaxinv.core.problem import Observation, Problem

PolicyT = TypeVar("PolicyT", bound=Policy)
ProtocolT = TypeVar("ProtocolT")


class PolicyTraits(NamedTuple):
    """What the engine must know to schedule a policy and to report its metrics.

    Attributes:
        prepares_at_random: Whether `prepare` uses its key, so that each tuning prepares again.
        iterates: Whether `act` loops until convergence. XLA on a CPU then simulates one run at a time.
        training_problem_metrics: The metrics that are valid only on the problem that it was prepared for.
    """

    prepares_at_random: bool = True
    iterates: bool = False
    training_problem_metrics: tuple[str, ...] = ()


@runtime_checkable
class Specializable(Protocol):
    """A policy whose algorithm depends on a capability of the problem."""

    def specialize(self, problem: Problem) -> Policy:
        """Return the policy that implements this one on `problem`."""


@runtime_checkable
class CustomBinding(Protocol):
    """A policy that derives fields from its problem. It starts from `attach_problem`."""

    def bind_problem(self, problem: Problem) -> Policy:
        """Return this policy, bound to the prepared `problem`."""


@runtime_checkable
class CustomPreparation(Protocol):
    """A policy that keeps the result of `prepare` in fields other than `prepared`."""

    def needs_preparation(self) -> bool:
        """Return whether `prepare` must still be called."""

    def apply_preparation(self, prepared: PyTree) -> Self:
        """Return this policy with `prepared`, the result of its `prepare`."""


@runtime_checkable
class Trainable(Protocol):
    """A policy that may have to be trained; see `learning.Agent`."""

    def needs_training(self) -> bool:
        """Return whether it must still be trained."""


@runtime_checkable
class HorizonAware(Protocol):
    """A policy that uses the length of the run."""

    def replace_horizon(self, periods: ArrayLike) -> Self:
        """Return this policy for a run of `periods` periods."""


@runtime_checkable
class CustomTransfer(Protocol):
    """A policy with its own conditions for running on a problem other than its training problem."""

    def validate_transfer(self, problem: Problem) -> None:
        """Raise a `ParameterError` unless this policy can run on `problem`."""


@runtime_checkable
class Retargetable(Protocol):
    """A generalist: a built policy that takes the parameters of whichever problem it runs on."""

    def bind_target(self, problem: Problem) -> Self:
        """Return this policy for the prepared `problem`, without training it again."""


def _implements(policy: Policy, protocol: Callable[..., ProtocolT]) -> TypeGuard[ProtocolT]:
    """Return `isinstance(policy, protocol)`. Only `issubclass` caches a negative result, and a grid asks often."""
    return issubclass(type(policy), cast(type, protocol))


def get_traits(policy: Policy) -> PolicyTraits:
    """Return the class attribute `traits` of `policy`, or the defaults."""
    return getattr(policy, "traits", PolicyTraits())


def specialize(policy: Policy, problem: Problem) -> Policy:
    """Select the algorithm of an unbound `policy` for `problem`. It computes nothing, so `problem` may be traced."""
    return policy.specialize(problem) if not policy.is_bound and _implements(policy, Specializable) else policy


def attach_problem(policy: PolicyT, problem: Problem) -> PolicyT:
    """Return `policy` with as much of `problem` as its `given` allows."""
    visible = problem.get_problem_info() if policy.given == "observations" else problem.get_planning_model()
    return replace_unvalidated(policy, problem=visible, part_names=problem.part_names, is_bound=True)


def bind_problem(policy: PolicyT, problem: Problem) -> PolicyT:
    """Return `policy` specialized for, and attached to, the prepared `problem`. It is not yet prepared or trained."""
    specialized = specialize(policy, problem)
    if _implements(specialized, CustomBinding):
        return cast(PolicyT, specialized.bind_problem(problem))
    return cast(PolicyT, attach_problem(specialized, problem))


def needs_preparation(policy: Policy) -> bool:
    """Return whether `prepare` of a specialized policy must still be called."""
    if _implements(policy, CustomPreparation):
        return policy.needs_preparation()
    return type(policy).prepare is not Policy.prepare and policy.prepared is None


def needs_training(policy: Policy) -> bool:
    """Return whether a specialized policy must still be trained."""
    return _implements(policy, Trainable) and policy.needs_training()


def needs_building(policy: Policy) -> bool:
    """Return whether a specialized policy must still be fitted, solved or trained."""
    return needs_preparation(policy) or needs_training(policy)


def apply_preparation(policy: PolicyT, prepared: PyTree) -> PolicyT:
    """Return `policy` with `prepared`, the result of its `prepare`."""
    if _implements(policy, CustomPreparation):
        return cast(PolicyT, policy.apply_preparation(prepared))
    return replace_unvalidated(policy, prepared=prepared)


def prepare_policy(policy: PolicyT, periods: int, key: Array) -> PolicyT:
    """Fit or solve a bound policy for a run of `periods` periods, if it needs that."""
    return apply_preparation(policy, policy.prepare(periods, key)) if needs_preparation(policy) else policy


def is_retargetable(policy: Policy) -> bool:
    """Return whether `retarget_policy` changes `policy`."""
    return _implements(policy, Retargetable)


def retarget_policy(policy: PolicyT, problem: Problem) -> PolicyT:
    """Return a built policy as it acts on the prepared `problem`, which need not be the one that it was built for."""
    return cast(PolicyT, policy.bind_target(problem)) if _implements(policy, Retargetable) else policy


def replace_horizon(policy: PolicyT, periods: ArrayLike) -> PolicyT:
    """Return `policy` for a run of `periods` periods."""
    return cast(PolicyT, policy.replace_horizon(periods)) if _implements(policy, HorizonAware) else policy


def reset_derived_fields(policy: PolicyT) -> PolicyT:
    """Return `policy` with its given parameters alone, as it was before it was bound, fitted or trained."""
    names = get_parameters(type(policy)).keys() - set(getattr(policy, "fitted_keys", ()))
    return construct_unvalidated(type(policy), **{name: getattr(policy, name) for name in names})


def trace_observation(policy: Policy, problem: Problem) -> Observation:
    """Return the shapes and dtypes of what `policy` observes of `problem`."""
    return jax.eval_shape(lambda key: policy.observation_of(problem, problem.start(key)), KEY_SHAPE)


def validate_transfer(policy: Policy, problem: Problem) -> None:
    """Validate that a bound policy can run on a problem other than its training problem.

    By default, a policy that holds a model needs observations with the layout and shapes of that model's.

    Raises:
        ParameterError: If it cannot.
    """
    if _implements(policy, CustomTransfer):
        policy.validate_transfer(problem)
    elif isinstance(policy.problem, Problem):
        validate_layout(policy, policy.problem.layout, problem)
        expected = jax.tree.map(jnp.shape, trace_observation(policy, policy.problem))
        actual = jax.tree.map(jnp.shape, trace_observation(policy, problem))
        message = f"was made for observations shaped like {expected}, and this problem's are like {actual}"
        require(expected == actual, type(policy).__name__, message)


def validate_layout(policy: Policy, expected_layout: str, problem: Problem) -> None:
    """Raise a `ParameterError` unless `problem` has `expected_layout`."""
    message = f"was made for {expected_layout}, and this is {problem.layout}"
    require(expected_layout == problem.layout, type(policy).__name__, message)
