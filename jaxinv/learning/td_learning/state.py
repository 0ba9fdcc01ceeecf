"""The state of a TD learner, and the input of one update."""

from typing import NamedTuple

import optax
from jax import Array
from jaxtyping import Bool, Float

from jaxinv.core.registry import serializable
from jaxinv.learning.td_learning.q_function import Weights


class TransitionWindow(NamedTuple):
    """The latest decisions whose costs are complete, and their successor. The newest comes first."""

    points: Float[Array, "input age"]
    costs: Array  # [age]: those assigned to points[:, 1:]
    length: Array  # the number of `costs` that lie within the episode
    newest_value: Array  # Q at points[:, 0]


@serializable("td_learner.state", optimizer_state="optimiser", earlier_periods="earlier", has_finite_td_errors="finite")
class LearnerState(NamedTuple):
    """The policy state of a TD learner while it learns."""

    weights: Weights
    optimizer_state: optax.OptState
    trace: Weights | None  # the eligibility trace, if the update rule has one
    points: Float[Array, "input age"]  # the latest decisions, the newest first
    costs: Float[Array, " age"]  # assigned to each of them so far
    newest_value: Array  # of the next `TransitionWindow`
    mean_cost: Array
    period: Array  # within this episode
    earlier_periods: Array  # the total length of the earlier episodes
    has_finite_td_errors: Bool[Array, ""]


@serializable("td_learner.train_state", learner_state="memory", averaged_weights="averaged")
class TDTrainState(NamedTuple):
    """The training state of a TD learner."""

    learner_state: LearnerState  # at the end of the last episode
    averaged_weights: Weights
