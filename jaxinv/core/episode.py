"""The simulation loop for any problem and policy, for one replication or a batch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Int, PyTree

from jaxinv.core import streams
from jaxinv.core.arrays import Integer, IntegerT, ceil_div
from jaxinv.core.binding import replace_horizon
from jaxinv.core.conformance import flatten_columns, sample_draws, validate_metrics
from jaxinv.core.policy import Policy, PolicyState
from jaxinv.core.problem import Draws, Metrics, PeriodQuantities, Problem, State, Status
from jaxinv.core.streams import BLOCK_PERIODS
from jaxinv.core.transition import BatchStepper, PeriodRecord, compute_metrics

CarryT = TypeVar("CarryT")


class RunSchedule(NamedTuple):
    """The inputs of a simulation that affect no shape, and so may be traced.

    Attributes:
        periods: The length of each run. Reverse-mode differentiation needs a Python int.
        warmup: The number of initial periods that are not scored.
        problem_stream: The identifier of the problem's random stream.
        policy_stream: That of the policy's.
    """

    periods: Integer
    warmup: Integer
    problem_stream: ArrayLike
    policy_stream: ArrayLike


def compute_path_columns(problem: Problem, period: PeriodRecord) -> Metrics:
    """Return one period's row of a stored path."""
    description = validate_metrics(problem, problem.describe(period.state, period.action))
    return flatten_columns(description) | period.result.metrics


class Recording(NamedTuple):
    """What a simulation records besides the totals.

    Attributes:
        periods: The length of the path, or 0 for none.
        weights: Whether to record `Policy.weights`.
        bins: The number of consecutive intervals in which the cost is summed, or 0 for none.
        policy_state: Whether to record the final policy state.
        record_period: The function that returns one period's row of the path.
    """

    periods: int = 0
    weights: bool = False
    bins: int = 0
    policy_state: bool = False
    record_period: Callable[[Problem, PeriodRecord], PyTree] = compute_path_columns


TOTALS_ONLY = Recording()


class Outcome(NamedTuple):
    """The result of a simulation. In a batch, the runs are the first axis of every array.

    Attributes:
        status: The `Status` of each run.
        metrics: The metrics over the scored periods; NaN for a failed run.
        curves: `cost` and the undiscounted cost, with an axis of bins.
        path: The recorded rows, with an axis of periods.
        weights: The policy's final weights.
        policy_state: The final policy state.
    """

    status: Int[Array, "*run"]
    metrics: Metrics
    curves: PyTree = None
    path: PyTree = None
    weights: PyTree = None
    policy_state: PolicyState = None


class _LoopState(NamedTuple):
    state: State
    policy_state: PolicyState
    status: Array
    path: PyTree
    curves: Metrics
    block_sums: PeriodQuantities


class _KahanSum(NamedTuple):
    """The compensated sum over blocks. An uncompensated float32 sum drifts over millions of periods."""

    value: PeriodQuantities
    compensation: PeriodQuantities

    def add_block(self, block_sums: PeriodQuantities) -> "_KahanSum":
        term = jax.tree.map(jnp.add, block_sums, self.compensation)
        value = jax.tree.map(jnp.add, self.value, term)
        return _KahanSum(value, jax.tree.map(lambda term, new, old: term - (new - old), term, value, self.value))


_Carry = tuple[_LoopState, _KahanSum]


def simulate_batch(
    problem: Problem,
    policy: Policy,
    schedule: RunSchedule,
    replications: ArrayLike,
    recording: Recording = TOTALS_ONLY,
    policy_state: PolicyState = None,
) -> Outcome:
    """Simulate replications from their start to `schedule.periods`.

    Args:
        problem: A prepared problem.
        policy: A policy that is ready to act.
        schedule: The length of the runs, and their random streams.
        replications: The index of each run in those streams. With a scalar, no array has an axis of runs.
        recording: What to record besides the totals.
        policy_state: The initial policy state of each run; by default `policy.start`.
    """
    simulation = _Simulation(problem, policy, schedule, replications, recording)
    carry = _loop_over_blocks(schedule.periods, simulation.run_block, simulation.create_carry(policy_state))
    return simulation.build_outcome(carry)


def simulate_points(
    problem: Problem,
    build_policy: Callable[[PyTree], Policy],
    points: PyTree,
    schedule: RunSchedule,
    replication: ArrayLike,
    recording: Recording = TOTALS_ONLY,
    point_count: ArrayLike | None = None,
) -> Outcome:
    """Simulate one replication for each grid point. The points are the first axis of `points` and of the result.

    The loop over the points is inside the loop over blocks of periods. So a kernel computes the block's draws once,
    and keeps one point's state in registers. Any points after the first `point_count` are padding, and run no period.
    """

    def create_simulation(point: PyTree) -> _Simulation:
        return _Simulation(problem, build_policy(point), schedule, replication, recording)

    def run_block(block: Array, length: ArrayLike, carries: _Carry) -> _Carry:
        def run_point(pair: tuple[PyTree, _Carry]) -> _Carry:
            return create_simulation(pair[0]).run_block(block, length, pair[1])

        def update_point(index: Array, carries: _Carry) -> _Carry:
            carry = run_point(jax.tree.map(partial(_get_row, index), (points, carries)))
            return jax.tree.map(partial(_replace_row, index), carries, carry)

        if point_count is None:
            return lax.map(run_point, (points, carries))
        return _run_loop(point_count, update_point, carries)

    carries = lax.map(lambda point: create_simulation(point).create_carry(), points)
    carries = _loop_over_blocks(schedule.periods, run_block, carries)
    return lax.map(lambda pair: create_simulation(pair[0]).build_outcome(pair[1]), (points, carries))


class _Simulation:
    """The initial carry, the loop body and the final scoring of a simulation."""

    def __init__(
        self, problem: Problem, policy: Policy, schedule: RunSchedule, replications: ArrayLike, recording: Recording
    ) -> None:
        self._problem = problem.scored_from(schedule.warmup)
        self._policy = replace_horizon(policy, schedule.periods)
        self._stepper = BatchStepper(self._problem, self._policy, jnp.shape(replications))
        self._schedule = schedule
        self._recording = recording
        self._get_problem_keys = partial(streams.key_for, schedule.problem_stream, replications)
        self._get_policy_keys = partial(streams.key_for, schedule.policy_stream, replications)
        # Each is traced once, for its shapes and for the loop.
        self._traced_draw = jax.jit(self._draw_block)
        self._traced_step = jax.jit(self._step)

    def create_carry(self, policy_state: PolicyState = None) -> _Carry:
        state = self._stepper.map_over_runs(self._problem.start, self._get_problem_keys(0))
        if policy_state is None:
            policy_state = self._stepper.map_over_runs(self._policy.start, self._get_policy_keys(0))
        zero = np.int32(0)
        *_, quantities, path_row, costs = jax.eval_shape(
            lambda: self._traced_step(state, policy_state, _get_period_draws(self._traced_draw(zero), zero))
        )
        zero_sums = jax.tree.map(lambda quantity: jnp.zeros(quantity.shape, float), quantities)
        path = jax.tree.map(lambda row: jnp.zeros((self._recording.periods, *row.shape), row.dtype), path_row)
        curves = jax.tree.map(lambda row: jnp.zeros((self._recording.bins, *row.shape)), costs)
        status = jnp.zeros(self._stepper.batch_shape, "int8")
        return _LoopState(state, policy_state, status, path, curves, None), _KahanSum(zero_sums, zero_sums)

    def run_block(self, block: Array, length: ArrayLike, carry: _Carry) -> _Carry:
        loop_state, total = carry
        loop_state = loop_state._replace(block_sums=jax.tree.map(jnp.zeros_like, total.value))
        with jax.named_scope("periods"):  # by which `make gpu-check` finds this loop
            loop_state = _run_loop(length, partial(self._run_period, block, self._traced_draw(block)), loop_state)
        status = self._stepper.map_over_runs(self._problem.status, loop_state.state)
        status = jnp.asarray(status).astype("int8")
        is_scored = block * BLOCK_PERIODS + length > self._schedule.warmup
        total = total.add_block(_zero_unless(is_scored, loop_state.block_sums))
        return loop_state._replace(status=jnp.maximum(loop_state.status, status), block_sums=None), total

    def build_outcome(self, carry: _Carry) -> Outcome:
        final, total = carry
        curves = final.curves
        path = final.path
        if self._stepper.batch_shape:
            curves, path = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (curves, path))
        status, metrics = self._stepper.map_over_runs(self._score_run, total.value, final.policy_state, final.status)
        weights = None
        if self._recording.weights:
            weights = self._stepper.map_over_runs(self._policy.weights, final.policy_state)
        return Outcome(
            status, metrics, curves, path, weights, final.policy_state if self._recording.policy_state else None
        )

    def _draw_block(self, block: Array) -> tuple[Draws, Draws]:
        """The periods are the first axis, so that each is one contiguous slice."""

        def draw_periods(source: Problem | Policy, keys: Array) -> Draws:
            if not keys.ndim:
                return sample_draws(source, keys)
            return jax.vmap(partial(sample_draws, source), out_axes=1)(keys)

        problem_draws = draw_periods(self._problem, self._get_problem_keys(block + 1))
        return problem_draws, draw_periods(self._policy, self._get_policy_keys(block + 1))

    def _step(
        self, state: State, policy_state: PolicyState, draws: tuple[Draws, Draws]
    ) -> tuple[State, PolicyState, Array | None, PeriodQuantities, PyTree, Metrics]:
        period = self._stepper.step(state, policy_state, *draws)
        path_row = None
        if self._recording.periods:
            path_row = self._stepper.map_over_runs(partial(self._recording.record_period, self._problem), period)
        is_allowed = period.result.is_allowed if self._stepper.validates_transitions else None
        cost_names = ("cost", self._problem.accounts.undiscounted) if self._recording.bins else ()
        costs = {name: period.result.metrics[name] for name in cost_names}
        return (
            period.result.next_state,
            period.policy_state,
            is_allowed,
            period.result.period_quantities,
            path_row,
            costs,
        )

    def _run_period(self, block: Array, draws: tuple[Draws, Draws], offset: Array, previous: _LoopState) -> _LoopState:
        period_index = block * BLOCK_PERIODS + offset
        state, policy_state, is_allowed, quantities, path_row, costs = self._traced_step(
            previous.state, previous.policy_state, _get_period_draws(draws, offset)
        )
        status = previous.status
        if is_allowed is not None:
            status = jnp.where(is_allowed, status, jnp.int8(Status.REFUSED))
        path = jax.tree.map(partial(_replace_row, period_index), previous.path, path_row)
        curves = previous.curves
        if self._recording.bins:
            bin_index = lax.div(
                period_index, jnp.int32(compute_bin_length(self._schedule.periods, self._recording.bins))
            )
            curves = jax.tree.map(partial(_add_to_row, bin_index), curves, costs)
        # One reset at the end of the warm-up is cheaper than a mask in every period.
        block_sums = _zero_unless(period_index != self._schedule.warmup, previous.block_sums)
        block_sums = jax.tree.map(jnp.add, block_sums, quantities)
        return _LoopState(state, policy_state, status, path, curves, block_sums)

    def _score_run(self, totals: PeriodQuantities, policy_state: PolicyState, status: Array) -> tuple[Array, Metrics]:
        metrics = compute_metrics(self._problem, totals)
        policy_metrics = validate_metrics(self._policy, self._policy.figures(policy_state), list(metrics))
        metrics |= self._stepper.part_order.restore_metrics(policy_metrics)
        status = jnp.maximum(status, jnp.asarray(self._policy.status(policy_state)).astype("int8"))
        status = jnp.where(jnp.isfinite(metrics["cost"]), status, jnp.maximum(status, jnp.int8(Status.DIVERGED)))
        has_failed = status >= Status.DIVERGED
        return status, {name: jnp.where(has_failed, jnp.nan, jnp.asarray(values)) for name, values in metrics.items()}


def compute_bin_length(periods: IntegerT, bins: int) -> IntegerT:
    """Return the number of periods in a bin. The last bins may be shorter, or empty."""
    return ceil_div(periods, max(bins, 1))


def _zero_unless(condition: Array, sums: PeriodQuantities) -> PeriodQuantities:
    return jax.tree.map(lambda total: jnp.where(condition, total, 0), sums)


def _get_row(index: ArrayLike, rows: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def _replace_row(index: Array, rows: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)


def _add_to_row(index: Array, rows: Array, values: Array) -> Array:
    return _replace_row(index, rows, _get_row(index, rows) + values)


def _loop_over_blocks(
    periods: Integer, run_block: Callable[[Array, ArrayLike, CarryT], CarryT], carry: CarryT
) -> CarryT:
    """Call `run_block(block, length, carry)` for each block. If `periods` is an int, every trip count is static."""
    if type(periods) is not int:

        def run_dynamic_block(block: Array, carry: CarryT) -> CarryT:
            return run_block(block, jnp.minimum(BLOCK_PERIODS, periods - block * BLOCK_PERIODS), carry)

        return _run_loop(ceil_div(periods, BLOCK_PERIODS), run_dynamic_block, carry)
    block_count, remainder = divmod(periods, BLOCK_PERIODS)
    if block_count:
        carry = _run_loop(block_count, lambda block, carry: run_block(block, BLOCK_PERIODS, carry), carry)
    return run_block(jnp.int32(block_count), remainder, carry) if remainder else carry


def _run_loop(count: ArrayLike, body: Callable[[Array, CarryT], CarryT], carry: CarryT) -> CarryT:
    if type(count) is not int:
        return lax.fori_loop(jnp.int32(0), jnp.int32(count), body, carry)
    return lax.scan(lambda carry, index: (body(index, carry), None), carry, jnp.arange(count, dtype="int32"))[0]


def _get_period_draws(draws: Draws, offset: ArrayLike) -> Draws:
    return jax.tree.map(partial(_get_row, offset), draws)
