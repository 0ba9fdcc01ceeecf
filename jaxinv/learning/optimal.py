"""`optimal`: the policy of the solver that a problem declares."""

from typing import Literal, Protocol, runtime_checkable

from typing_extensions import override

from jaxinv.core import ParameterError, Policy, Problem, parameter, require
from jaxinv.core.binding import PolicyTraits
from jaxinv.core.component import construct_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.core.problem import Action, Draws, Observation
from jaxinv.core.registry import serializable
from jaxinv.core.subclasses import find_dynamics_change


class SolverParameters(Policy):
    """The parameters of `optimal`, which it passes to the problem's solver."""

    given = "state"

    criterion: Literal["finite", "average", "discounted"] | None = parameter(
        None,
        "For inventory problems: the scored periods of the run, the long-run average, or an infinite horizon under "
        "the problem's `discount`. By default the first, but the second for a network on a long enough run.",
        static=True,
    )
    tolerance: float | None = parameter(
        None,
        "For inventory problems, the relative width of the bounds on a period's cost; by default 1e-6. For Bayesian "
        "problems, the bound on the error of values; by default 1e-4.",
        gt=0,
    )
    resolution: float = parameter(1.0, "Scales the number of grid points, where demand needs a grid.", ge=0.25, le=16)


class Solver(SolverParameters):
    """A policy of least expected `cost` in the scored periods. It usually solves the problem in `prepare`."""

    traits = PolicyTraits(prepares_at_random=False)

    def find_model_change(self, problem: Problem) -> str | None:
        """Describe how `problem` departs from the class that declared this solver, or return None."""
        declaring_class = next(cls for cls in type(problem).__mro__ if "get_solver" in vars(cls))
        return find_dynamics_change(problem, base_class=declaring_class)


@runtime_checkable
class HasSolver(Protocol):
    """A problem whose optimal policy can be computed."""

    def get_solver(self) -> type[Solver]:
        """Return the solver of this class's dynamics. A subclass that changes them does not inherit it."""


@serializable("optimal")
class Optimal(SolverParameters):
    """The policy of least expected `cost` in the scored periods, by the problem's own solver. It sees the state."""

    def specialize(self, problem: Problem) -> Solver:
        """Return the problem's solver, with the parameters of this policy."""
        if not isinstance(problem, HasSolver):
            name = type(problem).__name__
            raise ParameterError(f"kind: {name} has no optimal policy; define its method get_solver()")
        values = {name: value for name in get_parameters(Optimal) if (value := getattr(self, name)) is not None}
        return construct_unvalidated(problem.get_solver(), **values)

    @override
    def suits(self, problem: Problem) -> None:
        solver = self.specialize(problem)
        solver.suits(problem)
        change = solver.find_model_change(problem)
        require(change is None, "kind", f"the optimum is solved for the base class's model, but {change}")

    @override
    def act(self, policy_state: None, observation: Observation, draw: Draws) -> tuple[Action, None]:
        raise TypeError("Optimal acts only after it is specialized to a problem's solver; use jaxinv.train")
