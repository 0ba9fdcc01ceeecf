"""The parameters of the TD learners, and their generic defaults."""

from typing import Literal, NamedTuple

from typing_extensions import override

from jaxinv.core import Component, parameter, require
from jaxinv.core.registry import serializable
from jaxinv.learning.agent import Agent
from jaxinv.learning.approximators import Approximator
from jaxinv.learning.order_parameters import OrderChoiceParameters, Range, validate_range


class TDSettings(NamedTuple):
    """The settings whose defaults depend on the problem and on the form of Q. Some are parameters of the learner."""

    learning_rate: float = 0.03
    discount: float = 0.9
    exploration: float = 0.2
    cooling: float | None = 1000
    temperature: float | None = None  # None means a tenth of the running mean cost
    delay: int = 0  # the age, in periods, of the decision that a period's cost is assigned to
    limits_steps: bool = True  # whether a step is truncated where the squared TD errors are least
    rescales_costs: bool = True  # by their running mean; a linear Q is scale-invariant, but a network is not
    centring: float = 0.0


def _declare_centre_count(description: str) -> int | None:
    return parameter(None, description, static=True, ge=1, le=128)


@serializable("rbf.centres")
class Centres(Component):
    """The number of RBF centres along each input. With one, Q does not depend on that input."""

    demand: int | None = _declare_centre_count(
        "Along the previous demand; by default 2 for levels (1 on perishables), or 5 with episodes or for orders."
    )
    stock: int | None = _declare_centre_count("Along the net stock; by default 1 for levels, and 9 for orders.")
    pipeline: int | None = _declare_centre_count(
        "Along the sum of the pipeline; by default 1, and 5. Unused at lead time 0."
    )
    order: int | None = _declare_centre_count(
        "Along the decision; by default 6 for levels, or 17 with episodes, and 7 for orders."
    )


class GenericTDParameters(Agent):
    """The parameters of a TD learner that apply to every problem."""

    episodes: int | None = parameter(
        None,
        "The training episodes before it is frozen; with 0 it learns online, in the scored run. By default 0 on "
        "the built-in problems, and otherwise 1,000 episodes of at most 256 periods.",
        static=True,
        ge=0,
    )
    learning_rate: float | None = parameter(None, "Beta, the learning rate.", gt=0)
    discount: float | None = parameter(None, "Alpha, the discount in the TD error.", ge=0, le=1)
    centring: float | None = parameter(
        None,
        "The share of the running mean cost to subtract from each cost; by default 0, or 1 online on perishables.",
        ge=0,
        le=1,
    )
    cooling: float | None = parameter(
        None, "After t periods, the learning rate and exploration are divided by sqrt(1 + t / cooling).", gt=0
    )
    optimiser: Literal["sgd", "adam", "rmsprop"] = parameter("sgd", "The optax optimizer of the weights.")
    clip_norm: float | None = parameter(None, "The maximum gradient norm; by default no limit.", gt=0)
    choice: Literal["epsilon_greedy", "softmax"] = parameter("epsilon_greedy", "The exploration strategy.")
    exploration: float | None = parameter(None, "Epsilon, the probability of a random choice.", ge=0, le=1)
    temperature: float | None = parameter(None, "The softmax temperature, in units of cost.", gt=0)
    exploration_decay: float = parameter(1.0, "Multiplies epsilon or the temperature each period.", gt=0, le=1)
    approximator: Approximator | None = parameter(
        None, "The function approximator of Q; by default an RBF for inventory, and otherwise an MLP."
    )


class TDParameters(OrderChoiceParameters, GenericTDParameters):
    """All the parameters of a TD learner. Those declared here apply only to one order quantity."""

    credit: Literal["arrival", "period"] | None = parameter(
        None,
        "Which decision a holding or shortage cost is charged to: the one whose order has just arrived (the "
        "default for levels), or that of the same period (for orders).",
        static=True,
    )
    initial_values: Literal["textbook", "zero"] = parameter(
        "textbook",
        "The RBF's Q-function at the start of an online run over levels: that of a textbook (s,S) rule, or zero. "
        "With episodes, order quantities or another approximator it has no effect.",
    )
    centres: Centres = parameter(Centres(), "The RBF's grid.")
    demand_range: Range | None = parameter(
        None, "The range of the previous demand; by default from its mean and standard deviation."
    )
    stock_range: Range | None = parameter(None, "The range of net stock; by default from the lead time's demand.")
    pipeline_range: Range | None = parameter(None, "The range of the pipeline's sum; by default from the orders' size.")

    @override
    def check(self) -> None:
        super().check()
        require(
            self.approximator is None or self.centres == Centres(),
            "centres",
            "only the RBF has centres; remove `centres` or `approximator`",
        )
        for name in ("demand_range", "stock_range", "pipeline_range"):
            validate_range(getattr(self, name), name)
