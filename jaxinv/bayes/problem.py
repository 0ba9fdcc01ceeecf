"""An MDP with unknown transition probabilities, and a Dirichlet belief about them."""

from abc import abstractmethod
from typing import NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import override

from jaxinv.bayes.arrays import Matrix, Tensor3D, parse_counts
from jaxinv.bayes.mdp import Mdp, select_row
from jaxinv.core import Accounts, Component, Discrete, Metrics, Problem, derived, parameter, require, streams
from jaxinv.core.arrays import get_array_module
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.conformance import validate_scalar
from jaxinv.core.gradients import forbid_gradient
from jaxinv.core.problem import Draws
from jaxinv.core.registry import serializable

_NO_GRADIENT_MESSAGE = "an outcome is drawn from the true probabilities, so a run has no gradient in them"
_MIN_PRIOR_COUNT = 1e-12  # of an impossible outcome in an accurate prior, because a Dirichlet needs positive counts

# For `serializable`. A base class has no identifier, so that error messages list its concrete subclasses.
STORED_FIELD_NAMES = {"mdp_info": "rules", "has_accurate_prior": "accurate"}

Prior = str | Matrix | Tensor3D  # "equal", "accurate", or the counts


@serializable("bayes.belief")
class Belief(NamedTuple):
    """The observation: the state index, and the Dirichlet counts[state, action group, outcome].

    An action group is a set of actions that share their counts.
    """

    state: Array
    counts: Array


class MdpState(NamedTuple):
    """The simulator's state."""

    belief: Belief
    truth: Array  # the true probabilities, in the shape of the counts
    discount_weight: Array  # discount^t, in the period with index t


@serializable("bayes.info")
class MdpInfo(Component):
    """The part of the MDP that policies know: all but its probabilities."""

    shape: tuple[int, int, int] = derived(static=True)  # of the counts
    costs: Array = derived()
    discount: float = derived()

    def build_mdp(self, probabilities: Array) -> Mdp:
        """Return the MDP with the outcome probabilities `probabilities`."""
        return Mdp(probabilities, self.costs, self.discount)

    def update_belief(self, belief: Belief, action: Array, outcome: Array) -> Belief:
        """Return the belief with `outcome` counted, in the state that `action` and `outcome` lead to."""
        state_count, group_count, outcome_count = self.shape
        states_per_outcome = state_count // outcome_count
        counts = belief.counts.at[belief.state, action % group_count, outcome].add(1)
        mdp = self.build_mdp(counts)  # only its shape is used
        if mdp.context_count == 1:
            return Belief(outcome * states_per_outcome + action % states_per_outcome, counts)
        return Belief(outcome * states_per_outcome + action * mdp.context_count + mdp.get_context(belief.state), counts)


class UnknownMdp(Problem):
    """The base class of the newsvendor and of general MDPs. `cost` is discounted to the first period."""

    default_periods = 200
    preserves_parameters = False
    accounts = Accounts(traced=("state", "action"), undiscounted="undiscounted_cost")
    refusal = "an action was not allowed; it must be the index, from 0, of an action whose costs are finite"

    discount: float = parameter(0.95, "Gamma, the discount factor per period.", ge=0, lt=1)
    prior_strength: float = parameter(
        1.0, "Multiplies the prior. A named prior then has this mean count for each outcome.", gt=0
    )
    initial_state: int = parameter(0, "The index of the first period's state, from 0.", ge=0)

    mdp_info: MdpInfo = derived()
    has_accurate_prior: bool = derived()
    prior_counts: ArrayLike = derived()
    scored_weight: ArrayLike = derived(1.0)  # the share of the total discount weight that the run scores

    @abstractmethod
    def sample_true_probabilities(self, key: Array) -> Array:
        """Return one replication's true probabilities, in the shape of the counts."""

    def with_mdp_info(self, costs: np.ndarray, shape: tuple[int, int, int], prior: Prior) -> Self:
        """Return this problem with `mdp_info` and the prior, for counts of shape `shape`. `prepare` calls this."""
        counts = 1.0 if isinstance(prior, str) else get_array_module(prior).asarray(prior, float).reshape(shape)
        rounded_discount = get_array_module(self.discount).asarray(self.discount, jnp.result_type(float))
        require(rounded_discount < 1, "discount", 'rounds to 1; set precision = "float64"')
        return self.replace(
            mdp_info=MdpInfo(shape=shape, costs=cast(Array, costs), discount=self.discount),
            has_accurate_prior=isinstance(prior, str) and prior == "accurate",
            prior_counts=counts,
        )

    def validate_initial_belief(self, shape: tuple[int, ...], prior: Prior) -> None:
        """Raise a `ParameterError` unless `initial_state` and `prior` are valid for counts of shape `shape`."""
        message = f"must be below the number of states, {shape[0]}; got {self.initial_state}"
        require(self.initial_state < shape[0], "initial_state", message)
        if not isinstance(prior, str):
            parse_counts(prior, shape, "prior")

    @override
    def configure_episode(self, periods: int, warmup: int) -> Self:
        return replace_unvalidated(self, scored_weight=self.discount**warmup - self.discount**periods)

    @override
    def get_problem_info(self) -> MdpInfo:
        return self.mdp_info

    @override
    def start(self, key: Array) -> MdpState:
        truth = self.sample_true_probabilities(key)
        accurate_prior = jnp.maximum(truth * truth.shape[-1], _MIN_PRIOR_COUNT)
        counts = self.prior_strength * jnp.where(self.has_accurate_prior, accurate_prior, self.prior_counts)
        return MdpState(Belief(jnp.asarray(self.initial_state, "int32"), counts), truth, jnp.ones(()))

    @override
    def draw(self, key: Array, periods: int) -> Draws:
        return streams.sample_uniform(key, (periods,))

    @override
    def observe(self, state: MdpState) -> Belief:
        return state.belief

    @override
    def step(self, state: MdpState, action: Array, draw: Draws) -> tuple[MdpState, Metrics]:
        next_state, outcome = self.sample_transition(state, action, draw)
        cost = select_row(self.actual_costs, state.belief.state)[jnp.asarray(action, "int32"), outcome]
        return next_state, self.build_cost_metrics(state, cost)

    @property
    def actual_costs(self) -> Array:
        """The costs that are incurred. Those in `mdp_info`, which policies plan with, may be capped."""
        return self.mdp_info.costs

    @override
    def allows(self, state: MdpState, action: Array, next_state: MdpState) -> Array:
        index = validate_scalar(action, "the action")
        costs = select_row(self.actual_costs, state.belief.state)
        return (index % 1 == 0) & (index >= 0) & (index < len(costs)) & jnp.isfinite(costs[index.astype(int)]).all()

    def sample_transition(self, state: MdpState, action: Array, uniform: Array) -> tuple[MdpState, Array]:
        """Return the next state and the outcome, which is the quantile `uniform` of its true distribution."""
        action = validate_scalar(action, "the action").astype("int32")
        probabilities = select_row(state.truth[state.belief.state], action)
        cumulative = jnp.cumsum(forbid_gradient(probabilities, _NO_GRADIENT_MESSAGE))
        outcome = (cumulative[:-1] <= uniform * cumulative[-1]).sum(dtype="int32")
        belief = self.mdp_info.update_belief(state.belief, action, outcome)
        return MdpState(belief, state.truth, state.discount_weight * self.discount), outcome

    def build_cost_metrics(self, state: MdpState, cost: Array) -> Metrics:
        """Return a period's `cost`, discounted and undiscounted."""
        return {"cost": state.discount_weight * cost, "undiscounted_cost": cost}

    @override
    def describe(self, state: MdpState, action: Array) -> Metrics:
        return {"state": state.belief.state, "action": action}

    @override
    def action_space(self) -> Discrete:
        return Discrete(self.mdp_info.costs.shape[1])

    @property
    @override
    def allows_every_action(self) -> bool:
        return bool(np.isfinite(self.actual_costs).all())

    @override
    def features(self, observation: Belief) -> Array:
        """Return the one-hot encoding of the state."""
        return (jnp.arange(self.mdp_info.shape[0]) == observation.state).astype(float)

    @override
    def state_at(
        self, start: MdpState, state: ArrayLike | None = None, counts: ArrayLike | None = None, **unknown: object
    ) -> MdpState:
        require(not unknown, ", ".join(unknown), "is not a field of the state; the fields are `state` and `counts`")
        belief = start.belief
        if state is not None:
            belief = belief._replace(state=jnp.asarray(state, "int32"))
        if counts is not None:
            belief = belief._replace(counts=jnp.asarray(counts, float).reshape(self.mdp_info.shape))
        return start._replace(belief=belief)

    @override
    def get_default_states(self) -> dict[str, np.ndarray]:
        return {"state": np.arange(min(self.mdp_info.shape[0], 256))}

    @override
    def footprint(self) -> int:
        return 2 * int(np.prod(self.mdp_info.shape))
