"""Score policies and grids of levels on runs that no fit or training has seen."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxinv.core import Policy, derived, streams
from jaxinv.core.backends import map_runs
from jaxinv.core.binding import replace_horizon
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import RunSchedule, simulate_batch
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.fitting import rare_shortages

_GRID_BATCH_SIZE = 32
_POINTS_PER_AXIS = {1: 128, 2: 24, 3: 9, 4: 5}
_FINALIST_COUNT = 15


class BranchedPolicy(Policy):
    """Acts on both states of a `BranchedProblem`. The policy's state must not depend on what it observes."""

    policy: Policy = derived()

    def observation_of(self, problem, state):
        return tuple(self.policy.observation_of(problem.problem, part) for part in (state.nominal, state.branch))

    def act(self, policy_state, observation, draw):
        (nominal_action, policy_state), (branch_action, _) = (
            self.policy.act(policy_state, part, draw) for part in observation
        )
        return (nominal_action, branch_action), policy_state

    def start(self, key):
        return self.policy.start(key)

    def draw(self, key, periods):
        return self.policy.draw(key, periods)

    def replace_horizon(self, periods):
        return replace_unvalidated(self, policy=replace_horizon(self.policy, periods))


class Scorer:
    """Estimates the costs of runs of a problem, by importance sampling where its shortages are rare."""

    def __init__(self, problem):
        self.episode = problem.episode
        self.problem = configure_problem(problem)
        risks = self.problem.list_risks()
        self.is_rare = any(map(rare_shortages.is_rare, risks))
        self._simulated = self.problem
        if self.is_rare:
            shifts = rare_shortages.build_shifts(risks, self.episode.periods)
            self._simulated = rare_shortages.BranchedProblem(problem=self.problem, mean_shifts=shifts)

    def count_runs(self, total_periods):
        return 16 * max(1, total_periods // self.episode.periods // 16)

    def score_policy(self, policy, run_count):
        """Return the cost of each run. Run k has the same demand for every policy."""
        return self._simulate(_simulate_policy, policy, run_count, seed=0)

    def score_levels(self, rule, points, run_count, seed):
        """Return the mean cost of `rule` with each row of `points` as its fitted levels."""
        padded = np.pad(points, ((0, -len(points) % _GRID_BATCH_SIZE), (0, 0)), "edge")
        batches = np.split(padded, len(padded) // _GRID_BATCH_SIZE)
        means = [self._simulate(_simulate_levels, (rule, batch), run_count, seed).mean(0) for batch in batches]
        return np.concatenate(means)[: len(points)]

    def _simulate(self, function, arguments, run_count, seed):
        stream = streams.derive_stream(seed, 99)
        schedule = RunSchedule(*map(np.int32, self.episode), stream, stream)
        with jax.enable_x64(self.is_rare):
            costs = map_runs(function, (self._simulated, schedule, arguments), np.arange(run_count, dtype=np.uint32))
        return costs.astype(float)


def _simulate_policy(shared, replication):
    problem, schedule, policy = shared
    if isinstance(problem, rare_shortages.BranchedProblem):
        policy = BranchedPolicy(policy=policy)
    return simulate_batch(problem, policy, schedule, replication).metrics["cost"]


def _simulate_levels(shared, replication):
    problem, schedule, (rule, points) = shared

    def simulate_point(point):
        fitted_values = [jnp.asarray(getattr(rule, name), float) for name in rule.fitted_keys]
        levels = dict(zip(rule.fitted_keys, ravel_pytree(fitted_values)[1](point), strict=True))
        return _simulate_policy((problem, schedule, replace_unvalidated(rule, **levels)), replication)

    return jax.vmap(simulate_point)(points)


def measure_gap_to_grid(scorer, rule):
    """Return the relative excess cost of a fitted rule over the best of a wide grid and of a dense one around it."""
    fitted = np.concatenate([np.ravel(getattr(rule, name)) for name in rule.fitted_keys]).astype(float)
    info = scorer.problem.problem_info
    points_per_axis = _POINTS_PER_AXIS[len(fitted)]
    demand_bound = np.max((info.lead_time + 1) * info.demand_mean + 6 * info.lead_deviation) + 2
    wide_axes = [np.linspace(min(0, level) - 1, max(1.5 * level, demand_bound), points_per_axis) for level in fitted]
    steps = np.resize(np.maximum(1, info.lead_deviation / 8), fitted.shape)
    offsets = np.arange(points_per_axis) - points_per_axis // 2
    dense_axes = [level + step * offsets for level, step in zip(fitted, steps, strict=True)]
    grid = np.unique(np.round([*product(*wide_axes), *product(*dense_axes)]), axis=0)
    if "cap" in rule.fitted_keys:
        grid = grid[grid[:, rule.fitted_keys.index("cap")] >= 0]
    # The minimum of many noisy means is biased low, so each selection is scored again on new runs.
    for seed, total_periods, kept_count in ((1, 2**15, _FINALIST_COUNT), (2, 2**20, 1)):
        costs = scorer.score_levels(rule, grid, scorer.count_runs(total_periods), seed)
        grid = grid[np.argsort(costs)[:kept_count]]
    fitted_cost, grid_cost = scorer.score_levels(rule, np.vstack([fitted, grid]), scorer.count_runs(2**21), seed=3)
    return (fitted_cost - grid_cost) / max(grid_cost, 1e-9)
