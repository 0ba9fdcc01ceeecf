"""Train a batch of agents, validate them at intervals, and keep the best parameters of each."""

import time
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxinv.core import Problem, Status, interrupts, streams
from jaxinv.core.backends import choose_backend, find_kernel
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.episode import RunSchedule, simulate_batch
from jaxinv.core.problem import resolve_episode
from jaxinv.core.signature import get_signature
from jaxinv.core.threads import bind_thread_context
from jaxinv.learning.agent import Agent, TrainingInput, TrainState
from jaxinv.learning.validation import (
    COLUMN_COUNT,
    ColumnCosts,
    Validation,
    plan_validation,
    stack_trees,
    stack_validations,
)

VALIDATION_COUNT = 20  # after the validation of the starting policy
_SECONDS_PER_CALL = 0.25  # between two polls for an interrupt
_INITIALIZATION_KEY, _STEP_KEY, _VALIDATION_KEY = range(3)  # the purposes of a training's keys

Arguments = tuple[PyTree, ...]
TrainingFunction = Callable[..., PyTree]  # takes an agent and its stream, then per-training and shared arguments


class TrainerState(NamedTuple):
    """The state of a batch of trainings. The first axis of each array is the training.

    Attributes:
        step: The number of completed steps.
        train_state: The agents' training states.
        best_learnt: The frozen parameters of the best validation if `improved`, and otherwise the starting policy.
        curve: The mean cost per period, [training, validation]. It is NaN until computed, and inf if a run failed.
        start_costs: The validation costs of the starting policy.
        improved: Whether a validation was significantly better than the starting policy.
    """

    step: int | np.integer
    train_state: TrainState
    best_learnt: PyTree
    curve: np.ndarray
    start_costs: ColumnCosts
    improved: np.ndarray


def list_validation_steps(step_count: int) -> np.ndarray:
    """Return the number of training steps that precede each validation.

    >>> list_validation_steps(100)[:4].tolist()
    [0, 5, 10, 15]
    """
    return np.unique(np.linspace(0, step_count, VALIDATION_COUNT + 1).round().astype(int))


def find_last_validation(step_count: int, fraction: float) -> int:
    """Return the index of the first validation that follows at least `fraction` of the `step_count` steps."""
    return int(list_validation_steps(step_count).searchsorted(fraction * step_count))


def get_training_signature(agent: Agent, problem: Problem) -> Hashable:
    """Return a key that is equal for the trainings which can share a `Trainer`."""
    terms, row_count, _ = _plan_validation(agent, problem)
    shapes = get_signature(agent, problem, [term.problem for term in terms])
    return shapes, agent.training_steps, agent.periods_a_step(problem), row_count, *(term.weight for term in terms)


def _plan_validation(agent: Agent, problem: Problem) -> Validation:
    return plan_validation(agent, problem, agent.training_steps * agent.periods_a_step(problem) // VALIDATION_COUNT)


class Trainer:
    """Trains a batch of agents, each on its own random stream.

    Args:
        agents: Prepared agents with one pytree structure.
        problem: A prepared problem with its `episode`, or a list of each agent's. See `get_training_signature`.
        stream_ids: The random stream of each agent.
        compiler_options: Options for XLA.
        fraction: The share of the steps after which `run` stops, at the next validation. Another trainer can resume.
    """

    def __init__(
        self,
        agents: list[Agent],
        problem: Problem | list[Problem],
        stream_ids: Sequence[np.ndarray],
        compiler_options: Mapping[str, object],
        fraction: float = 1,
    ) -> None:
        first_agent = agents[0]
        self._stream_ids = np.array(stream_ids)
        self._has_stacked_problems = isinstance(problem, list)
        if isinstance(problem, list):
            self._problem = stack_trees(problem)
            self._agent_problem = None
            self._validation = stack_validations(list(map(_plan_validation, agents, problem)))
            problem = problem[0]
        else:
            self._problem = problem
            self._agent_problem = first_agent.problem
            self._validation = _plan_validation(first_agent, problem)
        self._agents = self._stack_agents(agents)
        baselines = [agent.as_baseline() for agent in agents]
        self._baselines = self._stack_agents(list(filter(None, baselines))) if any(baselines) else None
        footprint = problem.footprint() + first_agent.footprint()
        self._prefers_kernel = first_agent.trains_sequentially and choose_backend(footprint).backend == "kernel"
        self._compile = partial(_compile_batch, options=tuple(compiler_options.items()), is_single=len(agents) == 1)
        self.validation_steps = list_validation_steps(first_agent.training_steps)
        self.last_validation = find_last_validation(first_agent.training_steps, fraction)
        self.periods_trained = self.validation_steps * first_agent.periods_a_step(problem)

    def start(self) -> TrainerState:
        """Return the state before the first step and the first validation."""
        train_state, learnt = self._call(_initialize_training, *self._route_problem((), self._problem))
        agent_count = len(self._stream_ids)
        curve = np.full((agent_count, len(self.validation_steps)), np.nan)
        start_costs = np.zeros((agent_count, COLUMN_COUNT))
        return TrainerState(np.int64(0), train_state, learnt, curve, start_costs, np.zeros(agent_count, bool))

    def run(self, state: TrainerState) -> Generator[TrainerState, None, None]:
        """Train from `state` to `last_validation`. Yield a few times a second, at steps that affect no result."""
        steps_per_call = 1
        # A validation, and its compilation, run concurrently with the following steps.
        with ThreadPoolExecutor(1, "jaxinv-validation") as executor:
            while np.isnan(state.curve[0, self.last_validation]):
                interrupts.check()
                index = int(np.isnan(state.curve[0]).argmax())
                is_due = state.step == self.validation_steps[index]
                future = executor.submit(bind_thread_context(self._record_validation), state, index) if is_due else None
                next_validation_step = self.validation_steps[min(index + is_due, self.last_validation)]
                stop_step = min(state.step + steps_per_call, next_validation_step)
                start_time = time.perf_counter()
                step_range = np.int32(state.step), np.int32(stop_step)
                arguments = self._route_problem((state.train_state,), self._problem, *step_range)
                train_state = self._call(run_training_steps, *arguments)
                jax.block_until_ready(train_state)
                elapsed_seconds = time.perf_counter() - start_time
                steps_per_call = max(1, int(_SECONDS_PER_CALL * (stop_step - state.step) / elapsed_seconds))
                state = (future.result() if future else state)._replace(step=stop_step, train_state=train_state)
                yield state

    def freeze_latest(self, state: TrainerState) -> PyTree:
        """Return the current frozen parameters of each training, whether or not validation has accepted them."""
        return self._call(_select_best, (state.train_state, state.best_learnt, np.ones(len(self._stream_ids), bool)))

    def _record_validation(self, state: TrainerState, index: int) -> TrainerState:
        """Return `state` with the result of the validation at `index`."""
        costs = self._validate(self._agents, state.train_state, self._validation)
        if index == 0:  # the starting policy is the baseline, unless the untrained agent is already better
            baseline_costs = costs
            if self._baselines is not None:
                baseline_costs = self._validate(self._baselines, state.train_state, self._validation)
            is_best = self._validation.is_improvement(costs, baseline_costs)
            costs = np.where(is_best[:, None], costs, baseline_costs)
            state = state._replace(start_costs=costs)
        else:
            is_best = costs.mean(1) <= state.curve[:, :index].min(1)
            is_best &= state.improved | self._validation.is_improvement(costs, state.start_costs)
            is_undecided = ~(state.improved | is_best) & (costs.mean(1) < state.start_costs.mean(1))
            if index == len(self.validation_steps) - 1 and is_undecided.any():
                is_best |= is_undecided & self._confirm_improvement(state.train_state)
            state = state._replace(improved=state.improved | is_best)
        curve = state.curve.copy()
        curve[:, index] = costs.mean(1)
        best_learnt = self._call(_select_best, (state.train_state, state.best_learnt, is_best))
        return state._replace(best_learnt=best_learnt, curve=curve)

    def _confirm_improvement(self, train_state: TrainState) -> np.ndarray:
        """Return whether each training beats both possible starting policies on more validation runs."""
        validation = self._validation.enlarge()
        initial_state = self.start().train_state
        starting_agents = [self._agents] if self._baselines is None else [self._agents, self._baselines]
        costs = self._validate(self._agents, train_state, validation)
        start_costs = (self._validate(agents, initial_state, validation) for agents in starting_agents)
        return np.all([validation.is_improvement(costs, baseline) for baseline in start_costs], 0)

    def _validate(self, agents: Agent, train_state: TrainState, validation: Validation) -> ColumnCosts:
        """Return each training's cost per period in each column of validation runs. It is infinite if a run failed."""
        with np.errstate(invalid="ignore"):
            costs = sum(
                weight * self._score_agents(agents, train_state, problem, validation.row_count)
                for problem, weight in validation.terms
            )
        return np.where(np.isfinite(costs), costs, np.inf)

    def _score_agents(self, agents: Agent, train_state: TrainState, problem: Problem, row_count: int) -> ColumnCosts:
        agent_count = len(self._stream_ids)
        per_training = agents, self._stream_ids, train_state
        problems, shared = self._route_problem((), problem, np.int32(row_count))
        columns = np.tile(np.arange(COLUMN_COUNT, dtype=np.uint32), (agent_count, 1))
        costs = None
        if self._prefers_kernel:  # a kernel maps over the columns too
            agent_indices = np.arange(agent_count).repeat(COLUMN_COUNT)
            per_run, run_problems = jax.tree.map(lambda leaf: leaf[agent_indices], (per_training, problems))
            costs = self._call_kernel(_score_validation_runs, (*per_run, columns.ravel(), *run_problems), shared)
        if costs is None:
            costs = self._call_xla(_score_validation_runs, (*per_training, columns, *problems), shared)
        return np.asarray(costs, float).reshape(agent_count, -1)

    def _stack_agents(self, agents: list[Agent]) -> Agent:
        if self._has_stacked_problems:
            return stack_trees(agents)
        return stack_trees([replace_unvalidated(agent, problem=None) for agent in agents])

    def _route_problem(self, batched: Arguments, problem: Problem, *shared: PyTree) -> tuple[Arguments, Arguments]:
        """Return the per-training and the shared arguments. `problem` ends the former, or begins the latter."""
        return ((*batched, problem), shared) if self._has_stacked_problems else (batched, (problem, *shared))

    def _call(self, function: TrainingFunction, batched: Arguments, shared: Arguments = ()) -> PyTree:
        per_run = self._agents, self._stream_ids, *batched
        results = self._call_kernel(function, per_run, shared) if self._prefers_kernel else None
        return self._call_xla(function, per_run, shared) if results is None else results

    def _call_kernel(self, function: TrainingFunction, per_run: PyTree, shared: PyTree) -> PyTree | None:
        kernel = find_kernel(create_training_function(function), (self._agent_problem, shared), per_run)
        return kernel and kernel((self._agent_problem, shared), per_run)

    def _call_xla(self, function: TrainingFunction, per_run: PyTree, shared: PyTree) -> PyTree:
        return self._compile(function)((self._agent_problem, shared), per_run)


@cache
def create_training_function(function: TrainingFunction) -> Callable[[PyTree, PyTree], PyTree]:
    """Return `function` of one training as f(shared, per_run). `shared` may hold the agents' field `problem`."""

    def call_function(shared: PyTree, per_run: PyTree) -> PyTree:
        agent_problem, shared_arguments = shared
        agent, *run_arguments = per_run
        if agent_problem is not None:
            agent = replace_unvalidated(agent, problem=agent_problem)
        return function(agent, *run_arguments, *shared_arguments)

    return call_function


@cache
def _compile_batch(
    function: TrainingFunction, options: tuple[tuple[str, object], ...], is_single: bool
) -> Callable[[PyTree, PyTree], PyTree]:
    def call_batch(shared: PyTree, per_run: PyTree) -> PyTree:
        call = partial(create_training_function(function), shared)
        if not is_single:
            return jax.vmap(call)(per_run)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], call(jax.tree.map(lambda leaf: leaf[0], per_run)))

    return jax.jit(call_batch, compiler_options=dict(options))


def _derive_key(stream_id: Array, purpose: int, step: ArrayLike = 0) -> Array:
    """Return a hashed key, so that offsets which an agent adds to it cannot collide with another step's key."""
    words = streams.sample_bits(streams.key_for(stream_id, purpose, step), (2,))
    return streams.key_for(words, 0, 0)


def _initialize_training(agent: Agent, stream_id: Array, problem: Problem) -> tuple[TrainState, PyTree]:
    train_state = agent.start_training(problem, _derive_key(stream_id, _INITIALIZATION_KEY))
    return train_state, (agent.as_baseline() or agent).freeze(train_state)


def run_training_steps(
    agent: Agent,
    stream_id: Array,
    train_state: TrainState,
    problem: TrainingInput,
    first_step: int,
    stop_step: int | Array,
) -> TrainState:
    """Return `train_state` after the steps in `range(first_step, stop_step)`. `problem` is passed to `train_step`."""

    def run_step(step: Array, train_state: TrainState) -> TrainState:
        return agent.train_step(train_state, problem, _derive_key(stream_id, _STEP_KEY, step), step)

    return lax.fori_loop(first_step, stop_step, run_step, train_state)


def _score_validation_runs(
    agent: Agent, stream_id: Array, train_state: TrainState, columns: Array, problem: Problem, row_count: Array
) -> Array:
    """Return the mean cost per period in each of `columns`. A training's validations use common random numbers."""
    policy = agent.with_learnt(agent.freeze(train_state))
    episode = resolve_episode(problem)
    schedule = RunSchedule(*episode, *streams.sample_bits(_derive_key(stream_id, _VALIDATION_KEY), (2, 2)))

    def add_row(row: Array, totals: Array) -> Array:
        outcome = simulate_batch(problem, policy, schedule, row * COLUMN_COUNT + columns.astype("int32"))
        return totals + jnp.where(outcome.status == Status.OK, outcome.metrics[problem.accounts.gaps_on], jnp.inf)

    totals = lax.fori_loop(0, row_count, add_row, jnp.zeros(columns.shape))
    return totals / row_count / (episode.periods - episode.warmup)


def _select_best(agent: Agent, stream_id: Array, train_state: TrainState, best: PyTree, is_best: Array) -> PyTree:
    return jax.tree.map(partial(jnp.where, is_best), agent.freeze(train_state), best)
