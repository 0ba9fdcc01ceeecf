"""The dynamic program of a perishable item, whose state is its stock by age and its pipeline (Nahmias; Fries).

With x1 the oldest stock, y the younger stock after this period's delivery, and q the later deliveries,

    V(x1, y, q) = c(x1, y) + min over a of g a + gamma E V(y after demand, q, a).

Unsold units of x1 are discarded, so x1 affects the future only through the demand that reaches y. The expectation is
then a gather over that demand, and one matrix product for all x1. Arrays hold a state's components in reverse.
With periodic demand, c and the expectation are those of the period's phase.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxinv.core import Episode
from jaxinv.inventory.perishable.dynamics import PerishableDynamics, serve_demand
from jaxinv.inventory.solvers.iteration import IterationResult, SolverConfig, SweepResult, run_periodic_iteration
from jaxinv.inventory.solvers.pmf import compute_expected_leftover, compute_pmf_mean
from jaxinv.inventory.solvers.policy_evaluation import compute_scored_cost
from jaxinv.inventory.solvers.tables import create_array_interner

BLOCK_ELEMENTS = 2**16  # so that a block stays in the CPU cache
MAX_TRANSITIONS = 2**23  # of the Markov chain that gives `exact_cost`


class _StockBlock(NamedTuple):
    """Values of y with similar totals."""

    indices: np.ndarray
    successors: np.ndarray  # [demand that reaches y, y]: the index of y after that demand
    probabilities: np.ndarray  # [phase, that demand, x1], or one column if x1 is issued last


def get_radix(problem: PerishableDynamics, order_bound: int) -> int:
    """Return the number of values of each state component: up to the problem's `max_order`, or else `order_bound`."""
    return int(problem.max_order or order_bound) + 1


def solve_with_max_order(
    problem: PerishableDynamics, pmfs: np.ndarray, config: SolverConfig, order_bound: int
) -> IterationResult[np.ndarray]:
    """Run value iteration with orders from 0 to `order_bound`, for demand with `pmfs` by phase."""
    lead_time = problem.lead_time
    order_count = order_bound + 1
    radix = get_radix(problem, order_bound)
    discount = 1.0 if config.criterion == "average" else problem.discount
    younger_stocks = _decode_indices(np.arange(radix ** (problem.life - 1)), problem.life - 1, radix)
    costs = _tabulate_period_costs(problem, pmfs, radix).take(younger_stocks.sum(0), 1)  # [phase, y, x1]
    phase_count, younger_count, _ = costs.shape
    pipeline_count = radix ** (lead_time - 1) if lead_time else 1  # the number of values of q
    action_count = order_count if lead_time else 1  # and of a
    blocks = list(_list_blocks(problem, pmfs, younger_stocks, radix, pipeline_count * action_count))
    intern_array = create_array_interner()

    def sweep(
        values: np.ndarray, period: int, finds_orders: bool = not config.is_infinite_horizon
    ) -> SweepResult[np.ndarray]:
        phase = period % phase_count
        is_scored = period >= config.warmup
        purchase_costs = is_scored * problem.unit_cost * np.arange(order_count)
        next_values = values.reshape(-1, pipeline_count, younger_count)[:action_count].swapaxes(1, 2)
        next_values = np.multiply(discount if is_scored else 1, next_values, order="C")
        next_values += purchase_costs[:action_count, None, None]  # [a, y, q]
        updated: np.ndarray = np.empty((younger_count, pipeline_count, radix))
        orders: np.ndarray = np.empty(updated.shape, np.min_scalar_type(order_count))
        for indices, successors, probabilities in blocks:
            # One small product per order: a large one would start BLAS threads, which are slow on busy cores.
            totals = (
                next_values.take(successors, 1).reshape(action_count, len(successors), -1).swapaxes(1, 2)
                @ probabilities[phase]
            )
            totals = totals.reshape(action_count, len(indices), pipeline_count, -1)
            updated[indices], orders[indices] = _minimize_over_orders(totals, finds_orders)
        updated = np.add(updated.swapaxes(0, 1), costs[phase] if is_scored else 0, order="C").ravel()
        orders = orders.swapaxes(0, 1)
        if not lead_time:  # the order is the freshest stock
            updated, orders = _minimize_over_orders(
                updated.reshape(radix, -1)[:order_count] + purchase_costs[:, None], True
            )
        return updated, lambda: intern_array(orders) if finds_orders else sweep(values, period, True)[1]()

    shape = (radix ** (problem.life + lead_time - 1),)
    return run_periodic_iteration(sweep, shape, lambda values: values[0], config.periods, config, phase_count, discount)


def _minimize_over_orders(totals: np.ndarray, finds_orders: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum along the first axis, and the first order that attains it, or 0 unless `finds_orders`."""
    minimum = totals.min(0)
    if not finds_orders:
        return minimum, np.zeros((), np.uint8)
    # `argmin` along the first axis is far slower.
    order_count = len(totals)
    ranks = np.arange(order_count, 0, -1, dtype=np.min_scalar_type(order_count)).reshape(-1, *[1] * minimum.ndim)
    return minimum, order_count - ((totals <= minimum + 1e-11 * abs(minimum)) * ranks).max(0)


def _tabulate_period_costs(problem: PerishableDynamics, pmfs: np.ndarray, radix: int) -> np.ndarray:
    """Return the expected cost of the stock by [phase, total of y, x1]."""
    younger = np.arange((problem.life - 1) * (radix - 1) + 1)[:, None]
    return np.array([_compute_period_costs(problem, pmf, np.arange(radix), younger) for pmf in pmfs])


def _compute_period_costs(
    problem: PerishableDynamics, pmf: np.ndarray, oldest: np.ndarray, younger: np.ndarray
) -> np.ndarray:
    """Return the expected holding, waste and shortage cost, given the `oldest` stock and the total `younger` stock."""
    leftover = compute_expected_leftover(pmf, oldest + younger)
    short = leftover - (oldest + younger) + compute_pmf_mean(pmf)
    if problem.issue == "fifo":
        wasted = compute_expected_leftover(pmf, oldest)
    else:
        wasted = leftover - compute_expected_leftover(pmf, younger)
    return problem.holding_cost * (leftover - wasted) + problem.waste_cost * wasted + problem.shortage_cost * short


def _list_blocks(
    problem: PerishableDynamics, pmfs: np.ndarray, younger_stocks: np.ndarray, radix: int, column_count: int
) -> Iterator[_StockBlock]:
    """Group the values of y by total. All demands from that total up are one outcome, so small totals need few."""
    totals = younger_stocks.sum(0)
    cdfs = pmfs.cumsum(1)
    cdfs[:, -1] = 1
    issued_first = np.arange(radix if problem.issue == "fifo" else 1)  # the stock that is issued before y
    outcome_counts = np.minimum(totals, pmfs.shape[1] - 1) + 1
    block_count = 1 + column_count * np.maximum(outcome_counts, len(issued_first)).sum() // BLOCK_ELEMENTS

    @cache
    def compute_probabilities(outcome_count: int) -> np.ndarray:
        cumulative = cdfs.take(np.arange(outcome_count - 1)[:, None] + issued_first, 1, mode="clip")
        return np.diff(cumulative, axis=1, prepend=0, append=1)

    for indices in np.array_split(np.argsort(totals, kind="stable"), min(block_count, len(totals))):
        demands = np.arange(outcome_counts[indices[-1]])
        successors = _encode_components(_compute_unsold_stock(problem, younger_stocks[:, indices], demands), radix)
        yield _StockBlock(indices, successors.astype(np.int32), compute_probabilities(len(successors)))


def evaluate_order_table(
    problem: PerishableDynamics, pmfs: np.ndarray, orders: np.ndarray, radix: int, config: SolverConfig
) -> float | None:
    """Return the expected `cost` of a run with `orders` by [phase, state], or None above `MAX_TRANSITIONS`."""
    life = problem.life
    phase_count, state_count = orders.shape
    demands = np.flatnonzero(pmfs.any(0))

    def decode_with_orders(indices: np.ndarray) -> np.ndarray:
        return np.vstack([_decode_indices(indices, life + problem.lead_time - 1, radix), orders.take(indices)])

    # A breadth-first search for the entries of `orders` that are reachable from the first.
    states = np.zeros(0, int)
    frontier = np.zeros(1, int)
    successors = []
    while len(frontier):
        states = np.append(states, frontier)
        if len(states) * len(demands) > MAX_TRANSITIONS:
            return None
        reached = []
        for chunk in np.array_split(frontier, min(len(frontier), 1 + len(frontier) * len(demands) // BLOCK_ELEMENTS)):
            components = decode_with_orders(chunk)
            pipeline = np.repeat(components[life:, None], len(demands), 1)
            next_components = np.vstack([_compute_unsold_stock(problem, components[:life], demands)[1:], pipeline])
            next_phases = (chunk // state_count + 1) % phase_count
            successors.append(next_phases * state_count + _encode_components(next_components, radix))
            reached.append(np.unique(successors[-1]))
        frontier = np.setdiff1d(np.concatenate(reached), states)
    components = decode_with_orders(states)
    phases = states // state_count
    sort_order = np.argsort(states)
    stock_costs = _tabulate_period_costs(problem, pmfs, radix)[phases, components[1:life].sum(0), components[0]]
    costs = stock_costs + problem.unit_cost * components[-1]
    successor_indices = sort_order[np.searchsorted(states[sort_order], np.hstack(successors))]
    probabilities = pmfs.T[demands].take(phases if phase_count > 1 else [0], 1)
    episode = Episode(config.periods, problem.problem_info.warmup)
    return compute_scored_cost(successor_indices, probabilities, costs, episode, problem.discount)


def _compute_unsold_stock(problem: PerishableDynamics, stocks: np.ndarray, demands: np.ndarray) -> np.ndarray:
    """Return what each of `demands` leaves of stocks[age, state], by [age, demand, state]."""
    return np.diff(serve_demand(stocks[:, None].cumsum(0), demands[:, None], problem.issue), axis=0, prepend=0)


def _decode_indices(indices: np.ndarray, component_count: int, radix: int) -> np.ndarray:
    return indices // radix ** np.arange(component_count)[:, None] % radix


def _encode_components(components: np.ndarray, radix: int) -> np.ndarray:
    return np.tensordot(radix ** np.arange(len(components)), components, 1)
