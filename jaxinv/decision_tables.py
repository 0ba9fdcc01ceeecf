"""Evaluate a policy's action in given states."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import PyTree

from jaxinv.core import Metrics, Policy, Problem, prepared, require, streams
from jaxinv.core.binding import replace_horizon
from jaxinv.core.conformance import flatten_columns, sample_period_draw
from jaxinv.core.part_order import PartOrder
from jaxinv.core.problem import configure_problem, resolve_episode
from jaxinv.core.simulation import resolve_policy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_STATE_COUNT = 10**7


def decide(problem: Problem, policy: Policy, *, period: int = 0, key: Array | None = None, **state: PyTree) -> Array:
    """Return a policy's action in one state.

    >>> import jaxinv
    >>> _, problem = jaxinv.make({"kind": "inventory", "demand": "poisson", "lead_time": 2})
    >>> policy = jaxinv.train(problem, {"kind": "base_stock", "level": 14})
    >>> decide(problem, policy, stock=3, pipeline=(5, 4)).item()
    2.0

    Args:
        problem: As `make` returns it.
        policy: As `train` or `load_policy` returns it.
        period: The index of the period, from 0. It sets the phase of any cycle, and the remaining horizon.
        key: The random key of the initial state and of the policy; by default a fixed one.
        **state: The state's fields: for inventory `stock`, `pipeline` and `previous_demand`. The others keep their
            initial values.

    Raises:
        InputError: If `period` or `state` is invalid, or the policy cannot act on the problem.
    """
    return _describe_decision(problem, policy, period, key, state)[problem.accounts.action]


def decisions(problem: Problem, policy: Policy, *, period: int = 0, **states: PyTree) -> pd.DataFrame:
    """Tabulate `decide` over a grid of states.

    Args:
        problem: As for `decide`.
        policy: As for `decide`.
        period: As for `decide`.
        **states: The values of each field. A list, range or NumPy array is a grid axis, and a tuple is one value.
            With none, the problem chooses the grid.

    Returns:
        A row for each state, with the action and the other columns of the problem's `describe`.

    Raises:
        InputError: As `decide` does, or if the grid is empty or has more than `MAX_STATE_COUNT` states.
    """
    states = states or _get_default_states(problem)
    axes = [list(axis) if isinstance(axis, list | range | np.ndarray) else [axis] for axis in states.values()]
    state_count = np.prod([float(len(axis)) for axis in axes])
    message = f"must have from 1 to {MAX_STATE_COUNT:,} combinations; got {state_count:,.0f}"
    require(0 < state_count <= MAX_STATE_COUNT, "states", message)
    table = pd.DataFrame(product(*axes), columns=list(states))

    @jax.jit
    def describe_rows(columns: dict[str, np.ndarray]) -> Metrics:
        return jax.lax.map(lambda row: _describe_decision(problem, policy, period, None, row), columns, batch_size=256)

    described = describe_rows({name: np.array(table[name].tolist()) for name in table})
    new_columns = {name: np.asarray(column) for name, column in flatten_columns(described).items() if name not in table}
    return table.assign(**{name: column if column.ndim == 1 else list(column) for name, column in new_columns.items()})


def plot_decisions(
    problem: Problem, policies: Policy | dict[str, Policy], *, period: int = 0, **states: PyTree
) -> Figure:
    """Plot `decisions` in a panel for each policy, with the action against the first field of `states`.

    Args:
        problem: As for `decisions`.
        policies: One policy, or several by name.
        period: As for `decisions`.
        **states: As for `decisions`.
    """
    from jaxinv.report import training_plots  # matplotlib is slow to import

    named_policies = policies if isinstance(policies, dict) else {type(policies).__name__: policies}
    states = states or _get_default_states(problem)
    tables = {name: decisions(problem, policy, period=period, **states) for name, policy in named_policies.items()}
    return training_plots.draw_decisions(tables, list(states), problem.accounts.action)


def _get_default_states(problem: Problem) -> dict[str, np.ndarray]:
    states = configure_problem(problem).get_default_states()
    require(bool(states), type(problem).__name__, "has no default states; pass them as keyword arguments")
    return states


def _describe_decision(
    problem: Problem, policy: Policy, period: int, key: Array | None, state_fields: dict[str, PyTree]
) -> Metrics:
    """The policy acts from its initial policy state, with the horizon that remains at `period`."""
    episode = resolve_episode(problem)
    problem = prepared(problem)
    require(0 <= period < episode.periods, "period", f"must be from 0 to {episode.periods - 1}; got {period}")
    policy = replace_horizon(resolve_policy(problem, policy, episode), episode.periods - period)
    problem, policy = jax.tree.map(jnp.asarray, (problem, policy))
    key = streams.key_for(streams.MODEL_STREAM, 0, 0) if key is None else key
    problem_key, start_key, draw_key = jax.random.split(key, 3)
    state = problem.state_at(problem.start(problem_key), **problem.get_period_fields(period) | state_fields)
    draw = sample_period_draw(policy, draw_key)
    part_order = PartOrder(problem, policy)
    observation = part_order.reorder_observation(policy.observation_of(problem, state))
    action = part_order.restore_action(policy.act(policy.start(start_key), observation, draw)[0])
    columns = problem.describe(state, action)
    return columns if problem.accounts.action in columns else columns | {problem.accounts.action: action}
