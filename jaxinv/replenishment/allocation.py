"""Fit the two-agent newsvendor to a log of requests, replay its policies, and recommend the next allocation."""

from statistics import NormalDist
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from typing_extensions import override

from jaxinv.bayes import Newsvendor, decision_values, policies
from jaxinv.bayes.problem import MdpState
from jaxinv.core import Metrics, derived, streams
from jaxinv.core.binding import bind_problem
from jaxinv.core.component import construct_unvalidated, prepared
from jaxinv.core.episode import RunSchedule, simulate_batch
from jaxinv.engine import devices
from jaxinv.errors import InputError
from jaxinv.io.file_formats import read_table
from jaxinv.io.options import ColumnNames, parse_read_options
from jaxinv.io.table import Source
from jaxinv.replenishment.request_log import HEADING_PATTERNS, BiasLog, has_proportional_bias, read_amounts
from jaxinv.spec.grid import build_component

Surplus = TypeVar("Surplus", np.ndarray, Array)

MAX_BIAS_LEVELS = 32
_GAME_PARAMETERS = ("underage_cost", "overage_cost", "discount")
_REPLAYED_POLICIES = {
    "knowledge_gradient": policies.KnowledgeGradient,
    "exploit": policies.Exploit,
    "local_bandit": policies.LocalBandit,
    "value_of_information": policies.ValueOfInformation,
    "posterior_sampling": policies.PosteriorSampling,
}


class Allocation(NamedTuple):
    """The result of `jaxinv.allocate`. `game`, `counts` and `state` are the arguments of `decision_values`.

    Attributes:
        allocation: The knowledge gradient's allocation for the next request.
        replay: Each policy's mean cost per request on the held-out part of the log.
        game: The newsvendor that was fitted to the whole log.
        counts: The Dirichlet counts of each state and next bias.
        state: The state after the last request.
        description: A summary of the input file.
        is_share: Whether the game's biases and decisions are fractions of the request.
    """

    allocation: float
    replay: pd.DataFrame
    game: Newsvendor
    counts: np.ndarray
    state: int
    description: str
    is_share: bool


class LoggedNewsvendor(Newsvendor):
    """The newsvendor with its biases replayed from a log, so the requester does not react to the policy."""

    logged_biases: Array = derived()
    request_scales: Array = derived()  # converts each bias to units

    @override
    def start(self, key: Array) -> MdpState:
        return super().start(key)._replace(truth=jnp.int32(0))  # this field holds the index into the log

    @override
    def step(self, state: MdpState, action: Array, draw: object) -> tuple[MdpState, Metrics]:
        bias = self.logged_biases[state.truth]
        belief = self.mdp_info.update_belief(state.belief, action, abs(self.bias_set - bias).argmin().astype("int32"))
        cost = self.request_scales[state.truth] * _compute_mismatch_cost(self, self.decision_set[action] + bias)
        return MdpState(belief, state.truth + 1, state.discount_weight), {"cost": cost}


def recommend_allocation(
    log: Source, request: float, biases: int = 5, holdout: float = 0.5, **options: object
) -> Allocation:
    """Recommend an allocation for the next request. This implements `jaxinv.allocate`.

    Args:
        log: A file or DataFrame with a row for each past request.
        request: The amount that is requested now.
        biases: The maximum number of bias levels.
        holdout: The fraction of the log on which the policies are replayed.
        **options: The game's costs and discount; the columns `requested`, `needed` and `allocated`; and read options.

    Raises:
        InputError: If an argument or the log is invalid.
    """
    if not (0 <= request < np.inf and 0 < holdout < 1 and biases in range(2, MAX_BIAS_LEVELS + 1)):
        raise InputError(
            f"request must be at least 0, holdout between 0 and 1, and biases from 2 to {MAX_BIAS_LEVELS}; "
            f"got request={request}, holdout={holdout}, biases={biases}"
        )
    game_parameters = {name: options.pop(name) for name in _GAME_PARAMETERS if name in options}
    base_game = build_component(Newsvendor, game_parameters, "the options")
    names_by_role = {role: cast(ColumnNames, options.pop(role, None)) for role in HEADING_PATTERNS}
    amounts, description = read_amounts(read_table(log, parse_read_options(options)), names_by_role)

    full_log = BiasLog.from_amounts(amounts, has_proportional_bias(amounts))
    game, counts, state = _fit_game(base_game, full_log, len(amounts), biases)
    best_decision = game.sets()[1][decision_values(game, counts, state).argmin()]
    adjustment = best_decision * (request if full_log.is_proportional else 1)

    training_count = int(np.clip(round((1 - holdout) * len(amounts)), 2, len(amounts) - 1))
    replay_log = BiasLog.from_amounts(amounts, has_proportional_bias(amounts[:training_count]))
    replay = _replay_policies(*_fit_game(base_game, replay_log, training_count, biases), replay_log, training_count)
    allocation = max(0.0, float(request + adjustment))
    return Allocation(allocation, replay, game, counts, state, description, full_log.is_proportional)


def _compute_mismatch_cost(game: Newsvendor, surplus: Surplus) -> Surplus:
    return (game.overage_cost * (surplus > 0) - game.underage_cost * (surplus < 0)) * surplus


def _fit_game(
    base_game: Newsvendor, log: BiasLog, request_count: int, max_levels: int
) -> tuple[Newsvendor, np.ndarray, int]:
    """Return the game, the counts and the last state, fitted to the first `request_count` requests.

    The bias levels are the means of equal-frequency bins, and the noise is the standard deviation within the bins.
    With K levels, each state's prior is K pseudo-observations of the log's marginal frequencies.
    """
    biases = log.biases[:request_count]
    levels = np.unique(biases.round(9))
    if len(levels) > max_levels:
        levels = np.unique([group.mean().round(9) for group in np.array_split(np.sort(biases), max_levels)])
    if len(levels) == 1:  # a game requires two levels
        levels = levels + np.array([0, 1])
    level_indices = abs(biases[:, None] - levels).argmin(1)
    noise_std = float((biases - levels[level_indices]).std())
    critical_ratio = base_game.underage_cost / (base_game.underage_cost + base_game.overage_cost)
    safety_margin = noise_std * NormalDist().inv_cdf(critical_ratio)
    decisions = np.union1d(0, safety_margin - levels)[::-1] + 0  # adding 0 converts -0.0 to 0.0
    game = base_game.replace(bias_values=levels.tolist(), decisions=decisions.tolist(), estimate_noise=noise_std)

    marginal_counts = np.bincount(level_indices, minlength=len(levels)) + 0.1
    counts = np.tile(len(levels) * marginal_counts / marginal_counts.sum(), (len(levels), len(decisions), 1))
    if log.adjustments is None:
        # Without logged allocations, each transition counts for every decision.
        np.add.at(counts.swapaxes(1, 2), (level_indices[:-1], level_indices[1:]), 1)
        last_decision = abs(decisions).argmin()
    else:
        decision_indices = abs(log.adjustments[:request_count, None] - decisions).argmin(1)
        np.add.at(counts, (level_indices[:-1], decision_indices[:-1], level_indices[1:]), 1)
        last_decision = decision_indices[-1]
    state = level_indices[-1] * len(decisions) + last_decision
    return game, counts.reshape(-1, len(levels)), int(state)


def _replay_policies(
    game: Newsvendor, counts: np.ndarray, state: int, log: BiasLog, training_count: int
) -> pd.DataFrame:
    """Return each policy's mean cost on the requests after the first `training_count`."""
    test_biases = log.biases[training_count:]
    test_scales = log.request_scales[training_count:]
    stream_id = streams.derive_stream(0, 0, 0)
    schedule = RunSchedule(np.int32(len(test_biases)), np.int32(0), stream_id, stream_id)
    overrides = {"prior": counts, "initial_state": state, "logged_biases": test_biases, "request_scales": test_scales}
    with devices.set_precision("float64"), devices.use_platform(devices.CPU):  # a single run cannot utilize a GPU
        problem = prepared(construct_unvalidated(LoggedNewsvendor, **vars(game) | overrides))
        simulate_policy = jax.jit(lambda problem, policy: simulate_batch(problem, policy, jax.device_put(schedule), 0))
        costs = {}
        for name, policy_class in _REPLAYED_POLICIES.items():
            outcome = simulate_policy(problem, bind_problem(policy_class(), problem))
            costs[name] = float(outcome.metrics["cost"]) / len(test_biases)
    overage_ratio = game.overage_cost / (game.underage_cost + game.overage_cost)
    fixed_reduction = np.quantile(log.biases[:training_count], overage_ratio)
    baseline_surpluses = {"one fixed cut": test_biases - fixed_reduction, "grant in full": test_biases}
    if log.adjustments is not None:
        baseline_surpluses["as logged"] = test_biases + log.adjustments[training_count:]
    for name, surplus in baseline_surpluses.items():
        costs[name] = (test_scales * _compute_mismatch_cost(game, surplus)).mean()
    return pd.DataFrame({"policy": list(costs), "cost": list(costs.values()), "requests": len(test_biases)})
