"""The two-agent newsvendor game (Ryzhov, Valdez-Vivas and Powell), and its MDP.

In each period, the requester estimates demand, adds its safety margin and a bias, and requests the sum. The
oversight agent removes the margin, adds its decision x, and allocates that. Both pay for the
mismatch with demand, and the bias is revealed. The next bias depends on the biases and decisions of the last
`history_length` rounds.
"""

from functools import reduce
from statistics import NormalDist
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.scipy.special import ndtri
from typing_extensions import override

from jaxinv.bayes import dirichlet
from jaxinv.bayes.arrays import Matrix, parse_probabilities
from jaxinv.bayes.problem import STORED_FIELD_NAMES, MdpState, UnknownMdp
from jaxinv.bayes.solver import SolvableMdp
from jaxinv.core import Metrics, derived, parameter, require, streams
from jaxinv.core.arrays import EPSILON, get_array_module
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable

MAX_BIAS_COUNT = 2048
MAX_HISTORY_STATES = 10**6  # with a `history_length` above 1
_DEFAULT_BIAS_COUNT = 4


@serializable("newsvendor", fixed_truth="given_truth", **STORED_FIELD_NAMES)
class Newsvendor(SolvableMdp):
    """The game as the oversight agent's MDP.

    A round with bias index b and decision index x has the index `b * |X| + x`. A state's digits in base K |X| are the
    indices of the last `history_length` rounds, with the newest as the most significant.
    """

    accounts = UnknownMdp.accounts._replace(parts=("underage", "overage"), traced=("bias", "decision"))

    biases: int | None = parameter(
        None, "K, for the biases 1, 2, ..., K; by default 4.", static=True, ge=2, le=MAX_BIAS_COUNT
    )
    bias_values: list[float] | None = parameter(
        None, "The possible biases, ascending, in place of `biases`.", static=True
    )
    decisions: list[float] | None = parameter(
        None, "X, the amounts that may be added to a request; by default 0 and minus each bias.", static=True
    )
    history_length: int = parameter(
        1, "H, the past rounds that the requester reacts to. The game has (K |X|)^H states.", static=True, ge=1, le=19
    )
    underage_cost: float = parameter(3.0, "The oversight agent's cost per unit of shortage.", gt=0)
    overage_cost: float = parameter(1.0, "The oversight agent's cost per unit of surplus.", gt=0)
    requester_underage_cost: float = parameter(9.0, "The requester's cost per unit of shortage.", gt=0)
    requester_overage_cost: float = parameter(1.0, "The requester's cost per unit of surplus.", gt=0)
    estimate_noise: float = parameter(0.0, "Sigma, the standard deviation of the requester's estimate of demand.", ge=0)
    demand_mean: float = parameter(100.0, "The mean of the normal demand. No cost depends on it.")
    demand_deviation: float = parameter(10.0, "The standard deviation of demand. No cost depends on it.", ge=0)
    truth: Literal["behavioural", "random"] | Matrix = parameter(
        "behavioural",
        "The true probabilities of the biases: a requester who asks for more after being under-funded, uniformly "
        "sampled rows, or [state][bias]. The first two are sampled for each replication.",
    )
    prior: Literal["equal", "accurate"] | Matrix = parameter(
        "equal", "The initial counts: constant, proportional to the true probabilities, or [state][bias]."
    )

    bias_set: Array = derived()
    decision_set: Array = derived()
    fixed_truth: Array = derived()  # where `truth` was an array, which `prepare` replaces with None

    @override
    def check(self) -> None:
        if self.bias_values is not None:
            require(self.biases is None, "bias_values", "give either `biases` or `bias_values`, not both")
            message = f"needs from 2 to {MAX_BIAS_COUNT} values; got {len(self.bias_values)}"
            require(2 <= len(self.bias_values) <= MAX_BIAS_COUNT, "bias_values", message)
            require(np.diff(self.bias_values) > 0, "bias_values", "must be sorted in ascending order, with no repeats")
        biases, decisions = self.sets()
        distinct_count = len(set(decisions))
        message = (
            f"needs 1 to {2 * MAX_BIAS_COUNT} values, with no repeats; got {len(decisions)}, {distinct_count} distinct"
        )
        require(0 < distinct_count == len(decisions) <= 2 * MAX_BIAS_COUNT, "decisions", message)
        round_count = len(biases) * len(decisions)
        shape = round_count**self.history_length, len(biases)
        message = (
            f"{len(biases)} biases and {len(decisions)} decisions give {round_count:,}^{self.history_length} states, "
            f"and the limit is {MAX_HISTORY_STATES:,}; got history_length={self.history_length}"
        )
        require(self.history_length == 1 or shape[0] <= MAX_HISTORY_STATES, "history_length", message)
        self.validate_initial_belief(shape, self.prior)
        if not isinstance(self.truth, str):
            parse_probabilities(self.truth, shape, "truth")

    def sets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the biases and the decisions. By default the decisions descend, so that a tie cuts the request least.

        >>> [values.tolist() for values in Newsvendor(biases=2).sets()]
        [[1.0, 2.0], [0.0, -1.0, -2.0]]
        """
        if self.bias_values is None:
            biases = np.arange(1.0, (self.biases or _DEFAULT_BIAS_COUNT) + 1)
        else:
            biases = np.array(self.bias_values, float)
        decisions = 0 - np.union1d(0, biases) if self.decisions is None else np.array(self.decisions, float)
        return biases, decisions

    @override
    def prepare(self) -> Self:
        biases, decisions = self.sets()
        shape = (len(biases) * len(decisions)) ** self.history_length, 1, len(biases)
        costs = self.compute_expected_costs(decisions[:, None] + biases)[None]
        problem = self.with_mdp_info(costs, shape, self.prior)
        if not isinstance(self.truth, str):
            fixed_truth = dirichlet.compute_mean(get_array_module(self.truth).asarray(self.truth, float).reshape(shape))
            problem = replace_unvalidated(problem, fixed_truth=fixed_truth, truth=None)
        return replace_unvalidated(
            problem, bias_set=biases, decision_set=decisions, prior=None, bias_values=None, decisions=None
        )

    def compute_expected_costs(self, mean_surplus: np.ndarray) -> np.ndarray:
        """Return E C(x + bias - sigma Z), where `mean_surplus` is x + bias and Z is standard normal."""
        xp = get_array_module(self.estimate_noise)
        noise_std = xp.where(self.estimate_noise > 0, self.estimate_noise, 1)
        z_score = mean_surplus / noise_std
        normal_cdf = scipy.special.ndtr if xp is np else jax.scipy.special.ndtr
        noisy_overage = mean_surplus * normal_cdf(z_score) + noise_std * NormalDist().pdf(0) * xp.exp(-(z_score**2) / 2)
        overage = xp.where(self.estimate_noise > 0, noisy_overage, np.maximum(mean_surplus, 0))
        return self.overage_cost * overage + self.underage_cost * (overage - mean_surplus)

    @override
    def sample_true_probabilities(self, key: Array) -> Array:
        state_count, _, bias_count = self.mdp_info.shape
        if self.truth is None:
            return self.fixed_truth
        if self.truth == "random":
            return dirichlet.compute_mean(EPSILON - jnp.log1p(-streams.sample_uniform(key, self.mdp_info.shape)))
        # In units of the bias spacing, the next bias keeps half the last one, and adds half of any under-funding.
        # A longer history uses the means of both over its rounds.
        ranks = jnp.arange(1.0, bias_count + 1)
        spacing = (self.bias_set[-1] - self.bias_set[0]) / (bias_count - 1)
        surplus = (self.bias_set[:, None] + self.decision_set[None]) / spacing
        round_ranks = (bias_count / 4 + ranks[:, None] / 2 - surplus / 2).ravel()
        rank_sums = reduce(_add_all_pairs, [round_ranks] * self.history_length)
        modal_ranks = jnp.clip(rank_sums / self.history_length, 1, bias_count)
        modal_ranks += bias_count / 16 * streams.sample_normal(key, (state_count,))
        z_scores = (ranks[None, None] - modal_ranks[:, None, None]) / (bias_count / 6)
        return dirichlet.compute_mean(jnp.exp(-(z_scores**2) / 2))

    @override
    def draw(self, key: Array, periods: int) -> tuple[Array, Array]:
        return streams.sample_uniform(key, (periods,)), streams.sample_normal(key, (periods, 2), substream=1)

    @override
    def step(self, state: MdpState, action: Array, draw: tuple[Array, Array]) -> tuple[MdpState, Metrics]:
        uniform, standard_normals = draw
        next_state, outcome = self.sample_transition(state, action, uniform)
        bias = jnp.asarray(self.bias_set)[outcome]
        decision = jnp.asarray(self.decision_set)[jnp.asarray(action, "int32")]
        estimate_error = self.estimate_noise * standard_normals[0]
        demand = self.demand_mean + self.demand_deviation * standard_normals[1]
        critical_ratio = self.requester_underage_cost / (self.requester_underage_cost + self.requester_overage_cost)
        margin = self.estimate_noise * ndtri(critical_ratio)
        request = (demand - estimate_error) + margin + bias
        surplus = decision + bias - estimate_error  # allocation - demand, without the cancellation error
        overage = jnp.maximum(surplus, 0)
        underage = jnp.maximum(-surplus, 0)
        cost = self.overage_cost * overage + self.underage_cost * underage
        requester_cost = self.requester_overage_cost * overage + self.requester_underage_cost * underage
        return next_state, self.build_cost_metrics(state, cost) | {
            "underage": state.discount_weight * self.underage_cost * underage,
            "overage": state.discount_weight * self.overage_cost * overage,
            "requester_cost": state.discount_weight * requester_cost,
            "demand": demand,
            "request": request,
            "allocation": request - margin + decision,
            "bias": bias,
        }

    @override
    def describe(self, state: MdpState, action: Array) -> Metrics:
        return {"state": state.belief.state, "decision": self.decision_set[jnp.asarray(action, "int32")]}


def _add_all_pairs(left: Array, right: Array) -> Array:
    return (left[:, None] + right[None]).ravel()
