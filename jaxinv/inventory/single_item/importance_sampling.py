"""Importance sampling of shortages that are too rare for plain Monte Carlo.

If a shortage costs a million times as much as holding a unit, a good rule is short once in a million periods, and a
plain sample shows only the rules' holding costs. So half of the sample paths are tilted: their first L + 1 demands are
shifted up to the critical quantile. Each path is weighted by its likelihood ratio against the mixture of both halves,
which keeps every estimate unbiased.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, Problem, derived, streams
from jaxinv.core.arrays import expand_like
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.subclasses import find_dynamics_change
from jaxinv.inventory.base import IMPORTANCE_SAMPLING_PART, LONG_LEAD_TIME, State
from jaxinv.inventory.single_item.dynamics import SingleItemDynamics
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.inventory.stocking_point import Observation

_RARE_COST_RATIO = 1000  # shortage / holding cost, times the periods of one shortage, above which plain sampling fails

_TimedState = tuple[State, Array]  # with the index of the period


def has_rare_shortages(problem: SingleItemDynamics) -> bool:
    """Return whether a good rule's shortages are rare, and the demand model can be tilted towards them."""
    is_rare = problem.shortage_penalty * min(problem.lead_time + 1, 8) > _RARE_COST_RATIO * problem.holding_cost
    return bool(is_rare) and problem.demand.supports_normals and _has_builtin_dynamics(problem)


def should_charge_ahead(problem: SingleItemDynamics) -> bool:
    """Return whether to fit and train on `ChargedAheadProblem`: for rare shortages, or to avoid a long pipeline."""
    has_long_pipeline = problem.unmet == "backlog" and problem.lead_time > LONG_LEAD_TIME
    return has_rare_shortages(problem) or (has_long_pipeline and _has_builtin_dynamics(problem))


def _has_builtin_dynamics(problem: SingleItemDynamics) -> bool:
    """`ChargedAheadProblem` steps the stock without the pipeline, which options or a subclass may not allow."""
    if isinstance(problem, VariantDynamics) and (problem.has_options or not problem.is_plain):
        return False
    return find_dynamics_change(problem, compares_start=False) is None


class TiltedSample(NamedTuple):
    """The random draws of some sample paths, with their importance weights."""

    draws: PyTree  # [period, path]
    weights: Float[Array, " path"]


def draw_tilted_sample(
    problem: SingleItemDynamics, key: Array, periods: int, quantiles: Array, is_tilted: Array, tilted_fraction: float
) -> TiltedSample:
    """Draw sample paths. If the demand model cannot be tilted, they are plain paths with a weight of 1.

    Args:
        problem: Provides the demand model and the size of the tilt.
        key: The key for all randomness except the total of the first L + 1 periods.
        periods: The length of each path, at least L + 1.
        quantiles: The quantile of each path's total, before the tilt.
        is_tilted: Whether each path is tilted.
        tilted_fraction: The expected fraction of paths that are tilted.
    """
    demand = problem.demand
    path_count = len(quantiles)
    if not demand.supports_normals:
        keys = streams.key_for(streams.sample_bits(key, (2,), IMPORTANCE_SAMPLING_PART), jnp.arange(path_count), 0)
        return TiltedSample(jax.vmap(lambda key: demand.draw(key, periods), out_axes=1)(keys), jnp.ones(path_count))
    tilted_periods = problem.lead_time + 1
    tilt = jnp.maximum(problem.safety_factor, 0)
    totals = lax.optimization_barrier(streams.compute_normal_quantiles(quantiles) + tilt * is_tilted)
    normals = lax.optimization_barrier(streams.sample_normal(key, (periods, path_count), IMPORTANCE_SAMPLING_PART))
    correction = lax.optimization_barrier(totals / tilted_periods**0.5 - normals[:tilted_periods].mean(0))
    normals += jnp.where(expand_like(jnp.arange(periods), quantiles) < tilted_periods, correction, 0)
    weights = 1 / (1 - tilted_fraction + tilted_fraction * jnp.exp(tilt * totals - tilt**2 / 2))
    return TiltedSample(lax.optimization_barrier(demand.from_normals(normals)), weights)


def _draw_lead_time_paths(problem: SingleItemDynamics, key: Array, path_count: int) -> TiltedSample:
    """Draw independent paths of L + 1 periods, with the path on the first axis."""
    quantiles, uniforms = streams.sample_uniform(key, (2, path_count), IMPORTANCE_SAMPLING_PART + 1)
    draws, weights = draw_tilted_sample(problem, key, problem.lead_time + 1, quantiles, uniforms < 0.5, 0.5)
    return TiltedSample(jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), draws), weights)


def sample_weighted_paths(
    problem: SingleItemDynamics, state: State, key: Array, path_count: int, periods: int
) -> tuple[Float[Array, "period path"], Float[Array, " path"]]:
    """Return stratified demand paths from `state`, and their weights, which sum to 1. The odd paths are tilted."""
    strata, is_tilted = np.divmod(np.arange(path_count), 2)
    stratum_counts = np.bincount(is_tilted)[is_tilted]
    quantiles = (strata + streams.sample_uniform(key, (path_count,), IMPORTANCE_SAMPLING_PART + 1)) / stratum_counts
    draws, weights = draw_tilted_sample(problem, key, periods, quantiles, jnp.asarray(is_tilted), is_tilted.mean())
    simulate_path = partial(problem.demand.simulate_demands, state.latent, state.seen.previous_demand, periods=periods)
    return lax.optimization_barrier((jax.vmap(simulate_path, 1, 1)(draws), weights / weights.sum()))


def _compute_arrival_quantities(
    problem: SingleItemDynamics, observation: Observation, order: Array, demands: Array
) -> Metrics:
    """Return the units held and short in the period in which `order` arrives. No later order affects them."""
    if problem.unmet == "backlog":
        _, quantities = problem.advance_stock(observation.position, order, demands.sum(0))
        return {name: quantities[name] for name in ("held", "short")}
    arrivals = jnp.stack(jnp.broadcast_arrays(*observation.pipeline, order))
    _, quantities = lax.scan(
        lambda stock, inputs: problem.advance_stock(stock, *inputs), observation.stock, (arrivals, demands), unroll=8
    )
    return {name: quantities[name][-1] for name in ("held", "short")}


class ChargedAheadProblem(Problem):
    """An inventory problem that charges holding and shortage L periods early, as estimated from a `TiltedSample`.

    Its mean `controllable_cost` differs from that of `problem` by a constant: the costs before any order can arrive.
    Under backlog only the position matters, so the state has no pipeline, and a step's time does not grow with it.
    """

    accounts = Accounts(gaps_on="controllable_cost")

    problem: SingleItemDynamics = derived()
    periods: int = derived()
    warmup: int = derived()

    @override
    def start(self, key: Array) -> _TimedState:
        return self._stepped_problem.start(key), jnp.int32(0)

    @override
    def draw(self, key: Array, periods: int) -> tuple[PyTree, TiltedSample]:
        return self.problem.draw(key, periods), _draw_lead_time_paths(self.problem, key, periods)

    @override
    def observe(self, state: _TimedState) -> Observation:
        return state[0].seen

    @override
    def get_full_state(self, state: _TimedState) -> State:
        return self.problem.get_full_state(state[0])

    @override
    def step(self, state: _TimedState, action: Array, draw: tuple[PyTree, TiltedSample]) -> tuple[_TimedState, Metrics]:
        problem = self.problem
        inner_state, period = state
        plain_draw, (tilted_draws, weight) = draw
        observation = inner_state.seen
        next_state, quantities = self._stepped_problem.step(inner_state, action, plain_draw)
        demands = problem.demand.simulate_demands(
            inner_state.latent, observation.previous_demand, tilted_draws, problem.lead_time + 1
        )
        arrival_period = period + problem.lead_time
        arrival_quantities = _compute_arrival_quantities(problem, observation, quantities["ordered"], demands)
        weight *= (self.warmup <= arrival_period) & (arrival_period < self.periods)
        quantities |= {"orders": quantities["orders"] * (period >= self.warmup)}
        quantities |= {name: weight * value for name, value in arrival_quantities.items()}
        cost = problem.score(quantities)["controllable_cost"]
        return (next_state, period + 1), {"cost": cost, "controllable_cost": cost}

    @property
    def _stepped_problem(self) -> SingleItemDynamics:
        return replace_unvalidated(self.problem, lead_time=0) if self.problem.unmet == "backlog" else self.problem
