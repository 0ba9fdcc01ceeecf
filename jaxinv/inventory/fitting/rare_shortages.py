"""Importance sampling of rare shortages, for a stateless rule on any inventory problem.

A run carries two states. The nominal one has unshifted demand, and gives every period quantity but the shortages.
The branch is reset to the nominal state at the start of each cycle of periods, and then has demand whose normals
are shifted towards a shortage at one store. The shortage of a cycle's last period, times its likelihood ratio and the
cycle's length, is an unbiased estimate for the cycle, because each run starts at a random position in it.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from scipy.special import ndtri
from typing_extensions import override

from jaxinv.core import Accounts, Metrics, Policy, Problem, derived, streams
from jaxinv.core.component import replace_unvalidated
from jaxinv.inventory.base import IMPORTANCE_SAMPLING_PART, InventoryProblem, ShortageRisk
from jaxinv.inventory.demand.base import Demand

_SHORTAGE_QUANTITIES = ("short", "unserved", "shortage", "discounted_short")
_WINDOW_COUNT = 4
_MAX_CYCLE_LENGTH = 512
_MIN_RESPONSE = 0.15  # of demand to a past shock, below which the shock is not shifted
_RARE_PROBABILITY = 1e-3


def is_rare(risk: ShortageRisk) -> bool:
    """Whether an unshifted sample has too few shortages, each of several periods, and demand can be shifted."""
    return bool(risk.probability < _RARE_PROBABILITY * min(risk.max_window, 8)) and risk.demand.supports_normals


def build_shifts(risks: list[ShortageRisk], periods: int) -> np.ndarray:
    """Return [component, position in the cycle, store]: the mean of each normal under each component of the mixture.

    Component 0 has no shift, which bounds the likelihood ratio. Each other one is the most likely way for the demand
    of a window of periods to reach the quantile at which an optimal rule has a shortage.
    """
    max_length = min(periods, _MAX_CYCLE_LENGTH)
    profiles = {}
    for store, risk in enumerate(risks):
        response = _estimate_impulse_response(risk.demand)
        quantile = -ndtri(np.clip(risk.probability, 1e-9, 0.5)) * risk.demand.supports_normals
        windows = np.geomspace(risk.min_window, risk.max_window, _WINDOW_COUNT).round().astype(int)
        for component, window in enumerate(windows, 1):
            lag_weights = np.convolve(np.ones(min(window, max_length)), response)[:max_length]
            profiles[component, store] = quantile * lag_weights[::-1] / np.linalg.norm(lag_weights)
    shifts = np.zeros((_WINDOW_COUNT + 1, max(map(len, profiles.values())), len(risks)))
    for (component, store), profile in profiles.items():
        shifts[component, -len(profile) :, store] = profile
    return shifts


def _estimate_impulse_response(demand: Demand) -> np.ndarray:
    """Return the effect of a shock on the demand 0, 1, ... periods later, as that of an AR(1) process."""
    variance = float(demand.compute_total_std(1)) ** 2
    correlation = float(demand.compute_total_std(2)) ** 2 / (2 * variance) - 1 if variance else 0.0
    response = np.clip(correlation, -0.999, 0.999) ** np.arange(_MAX_CYCLE_LENGTH)
    return response[abs(response) >= _MIN_RESPONSE]


class BranchedState(NamedTuple):
    """The state of a `BranchedProblem`."""

    nominal: PyTree
    branch: PyTree
    position: Array  # in the cycle
    selector: Array  # uniform in [0, 1); it selects this cycle's component and store
    log_ratios: Array  # [component, store]: the log likelihood of the cycle so far, relative to no shift


class BranchedProblem(Problem):
    """An inventory problem with the same expected metrics. An observation or action is a pair: nominal, and branch."""

    problem: InventoryProblem = derived()
    mean_shifts: Array | np.ndarray = derived()

    @property
    @override
    def accounts(self) -> Accounts:  # type: ignore[override]
        return self.problem.accounts

    @override
    def start(self, key: Array) -> BranchedState:
        component_count, cycle_length, store_count = self.mean_shifts.shape
        state = self.problem.start(key)
        phase, selector = streams.sample_uniform(key, (2,), IMPORTANCE_SAMPLING_PART)
        position = streams.convert_uniform_to_index(phase, cycle_length).astype("int32")
        return BranchedState(state, state, position, selector, jnp.zeros((component_count, store_count)))

    @override
    def draw(self, key: Array, periods: int) -> tuple[PyTree, Array, Array]:
        normals = self.problem.demand.draw_normals(key, periods, IMPORTANCE_SAMPLING_PART + 1)
        return (
            self.problem.draw(key, periods),
            normals.T,
            streams.sample_uniform(key, (periods,), IMPORTANCE_SAMPLING_PART + 2),
        )

    @override
    def observe(self, state: BranchedState) -> tuple[PyTree, PyTree]:
        return self.problem.observe(state.nominal), self.problem.observe(state.branch)

    @override
    def step(
        self, state: BranchedState, action: tuple[Array, Array], draw: tuple[PyTree, Array, Array]
    ) -> tuple[BranchedState, Metrics]:
        nominal_draw, normals, next_selector = draw
        component_count, cycle_length, store_count = self.mean_shifts.shape
        demand = self.problem.demand
        shifts = jnp.asarray(self.mean_shifts, float)[:, state.position]
        selected = streams.convert_uniform_to_index(state.selector, component_count * store_count).astype("int32")
        is_selected_store = jnp.arange(store_count) == selected % store_count
        normals += shifts.ravel()[selected] * jnp.where(is_selected_store, 1, demand.store_correlation)
        log_ratios = state.log_ratios + shifts * (normals[None] - shifts / 2)
        nominal, quantities = self.problem.step(state.nominal, action[0], nominal_draw)
        branch_draw = self.problem.replace_demand_draw(nominal_draw, normals)
        branch, shifted = self.problem.step(state.branch, action[1], branch_draw)
        is_last = state.position == cycle_length - 1
        weight = jnp.where(is_last, cycle_length / jnp.exp(log_ratios).mean(), 0)
        quantities |= {name: weight * shifted[name] for name in _SHORTAGE_QUANTITIES if name in shifted}
        continued = BranchedState(nominal, branch, state.position + 1, state.selector, log_ratios)
        restarted = BranchedState(nominal, nominal, jnp.int32(0), next_selector, jnp.zeros_like(log_ratios))
        return jax.tree.map(lambda new, old: jnp.where(is_last, new, old), restarted, continued), quantities

    @override
    def score(self, quantities: Metrics) -> Metrics:
        return self.problem.score(quantities)

    @override
    def scored_from(self, warmup: ArrayLike) -> Self:
        return replace_unvalidated(self, problem=self.problem.scored_from(warmup))


class BranchedRule(Policy):
    """Applies a stateless rule to both states of a `BranchedProblem`."""

    rule: Policy = derived()

    @override
    def act(self, policy_state: None, observation: tuple[PyTree, PyTree], draw: None) -> tuple[tuple[Array, ...], None]:
        return tuple(self.rule.act(policy_state, part, draw)[0] for part in observation), policy_state

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None
