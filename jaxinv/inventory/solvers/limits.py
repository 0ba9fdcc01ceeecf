"""The limits on the problems that the solvers accept, and estimates of their memory."""

from math import log10

import numpy as np

from jaxinv.core import require
from jaxinv.core.arrays import round_up_to_power_of_two
from jaxinv.inventory.base import InventoryProblem
from jaxinv.inventory.demand.continuous import ContinuousDemand
from jaxinv.inventory.demand.discrete import DiscreteDemand
from jaxinv.inventory.solvers.iteration import MAX_SWEEPS, SolverConfig

MAX_STATES = 5 * 10**7
MAX_DECISIONS = 5 * 10**8
MAX_STATE_ACTION_PAIRS = 2 * 10**9
SMALL_MEMORY_BYTES = 2**26  # up to which an estimate assumes the worst case
_FIXED_OVERHEAD_BYTES = 2**19
_ROW_OVERHEAD_BYTES = 600  # of the Python objects for each sweep's decisions
_CONVERGENCE_CYCLES = 3  # a partial cycle, and the two whose values are compared


def validate_positive_costs(holding_cost: float, shortage_cost: float) -> None:
    """Raise a `ParameterError` unless both costs are positive, which makes the optimal stock finite."""
    require(holding_cost > 0, "holding_cost", f"must be above 0, or the optimal stock is unbounded; got {holding_cost}")
    require(shortage_cost > 0, "shortage_cost", f"must be above 0, or the optimum never orders; got {shortage_cost}")


def validate_state_count(state_count: int, action_count: int = 1, hint: str = "") -> int:
    """Return `state_count`, or raise a `ParameterError` that ends with `hint` if a table would exceed the limits."""
    message = f"the optimum needs a table of {_format_count(state_count)} states, and the limit is {MAX_STATES:,}"
    require(state_count <= MAX_STATES, "kind", message + hint)
    message = (
        f"the optimum needs {state_count:,} states with {action_count:,} actions each, "
        f"and the limit is {MAX_STATE_ACTION_PAIRS:,} pairs"
    )
    require(state_count * action_count <= MAX_STATE_ACTION_PAIRS, "kind", message + hint)
    return state_count


def format_phase_hint(phase_count: int) -> str:
    """Return the part of a `hint` that explains a count over all phases, which is empty for one phase."""
    return f"; that includes all {phase_count:,} phases of demand" if phase_count > 1 else ""


def estimate_decision_bytes(
    state_count: int, max_decision: int, convergence_periods: float, config: SolverConfig, phase_count: int = 1
) -> int:
    """Return the peak memory of one decision table.

    Args:
        state_count: The length of a row.
        max_decision: The largest entry, which determines the dtype.
        convergence_periods: About how many periods before the end the decisions stop changing.
        config: The horizon.
        phase_count: The number of consecutive rows that have different phases.

    Raises:
        ParameterError: If the table would exceed `MAX_DECISIONS` entries.
    """
    convergence_periods += _CONVERGENCE_CYCLES * (phase_count - 1)
    expected_rows = phase_count if config.is_infinite_horizon else int(min(config.periods, convergence_periods))
    message = (
        f"the run needs {state_count * expected_rows:,} stored decisions, and the limit is {MAX_DECISIONS:,}; "
        'use criterion = "average"'
    )
    require(state_count * expected_rows <= MAX_DECISIONS, "criterion", message)
    item_size = np.min_scalar_type(max_decision).itemsize

    def count_bytes(row_count: int) -> int:
        padded_size = round_up_to_power_of_two(row_count) * round_up_to_power_of_two(state_count)
        return row_count * (item_size * state_count + _ROW_OVERHEAD_BYTES) + item_size * padded_size

    worst_case_bytes = count_bytes(phase_count if config.is_infinite_horizon else min(config.periods, 2 * MAX_SWEEPS))
    return max(count_bytes(expected_rows), min(worst_case_bytes, SMALL_MEMORY_BYTES))


def convert_to_footprint(problem: InventoryProblem, solver_bytes: int) -> int:
    """Return a solver's peak memory in float32 elements, including that of tabulating a demand distribution."""
    supports = [find_support(model) for model in problem.list_demand_models() if isinstance(model, DiscreteDemand)]
    support_width = max((high - low for low, high in supports), default=0)
    return int(solver_bytes + 8 * 12 * support_width + _FIXED_OVERHEAD_BYTES) // 4


def find_support(demand: DiscreteDemand) -> tuple[float, float]:
    """Return the lowest and the highest demand that `masses_every` tabulates."""
    if isinstance(demand, ContinuousDemand):
        return demand.get_support()
    lowest, pmf = demand.masses()
    return lowest, lowest + len(pmf)


def _format_count(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"about 10^{int(log10(count))}"
