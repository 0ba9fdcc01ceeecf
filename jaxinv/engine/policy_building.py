"""Build policies for scoring: fit, solve or train them, or load their trainings from a store."""

import threading
import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import closing
from operator import attrgetter, itemgetter

import jax
import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached
from jaxtyping import PyTree

from jaxinv.core import Policy, Problem, streams
from jaxinv.core.backends import Backend, choose_backend, use_backend
from jaxinv.core.binding import needs_preparation, needs_training, prepare_policy
from jaxinv.core.component import replace_unvalidated
from jaxinv.engine import devices
from jaxinv.engine.grid_point import GridPoint, require_agent
from jaxinv.engine.jobs import add_job_error_context
from jaxinv.engine.memory import MIN_CACHE_BYTES, count_bytes, create_cache
from jaxinv.engine.platforms import CPU, Platform
from jaxinv.engine.stored_trainings import (
    build_training_table,
    decode_checkpoint,
    decode_learnt,
    encode_checkpoint,
    read_training_table,
    restore_agent,
)
from jaxinv.engine.sweep_events import SweepEvents
from jaxinv.engine.training_batch import Training, TrainingBatch
from jaxinv.learning import Agent
from jaxinv.learning.trainer import Trainer, TrainerState, get_training_signature
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.spec import Spec
from jaxinv.store.phases import HALVING_RATE, STAGES, Phase
from jaxinv.store.store import Store

CHECKPOINT_SECONDS = 60
_MAX_CACHED_PREPARATIONS = 2**16  # so that later phases do not fit a large grid of problems again
_TRAINING_FOOTPRINT_PERIODS = 64  # a training's footprint is about this multiple of one period's


def prepare_with_seed(policy: Policy, periods: int, seed: int, tuning: int = 0, stream: int = 0) -> Policy:
    """Fit or solve a policy that is bound to its problem, with a random key independent of all scored runs."""
    key = streams.key_for(streams.derive_stream(seed, len(STAGES) + tuning, stream), 0, 0)
    return prepare_policy(policy, periods, key)


def create_training_stream(
    seed: int, tuning: int = 0, stream: int = 0, stage: str = "tune", seed_index: int = 0
) -> np.ndarray:
    """Return a training's random stream. All points of a grid share it, which gives common random numbers."""
    return streams.derive_stream(seed, len(STAGES) + tuning, stream, STAGES.index(stage), seed_index)


def create_trainer(
    agents: list[Agent], problem: Problem | list[Problem], training_streams: list[np.ndarray], rounds_left: int = 0
) -> Trainer:
    """Return a trainer that stops at the end of the halving round with `rounds_left` rounds after it."""
    return Trainer(agents, problem, training_streams, devices.get_compiler_options(1), HALVING_RATE**-rounds_left)


class PolicyBuilder:
    """A thread-safe cache that runs each preparation and each training once.

    Args:
        spec: The sweep.
        platform: The default platform for trainings.
        store: Where trainings and checkpoints are written.
        events: Receives the progress of trainings.
        source_store: The store whose earlier trainings are reused. Defaults to `store`.
        cache_bytes: The capacity of the cache of prepared policies.
    """

    def __init__(
        self,
        spec: Spec,
        platform: Platform,
        store: Store,
        events: SweepEvents | None = None,
        source_store: Store | None = None,
        cache_bytes: int = MIN_CACHE_BYTES,
    ) -> None:
        source = source_store or store
        self._settings = spec.settings
        self._platform = platform
        self._store = store
        self._events = events or SweepEvents(spec)
        self._inherited = source.inherited_trainings
        cache = create_cache(cache_bytes, count_bytes, _MAX_CACHED_PREPARATIONS)
        cache_preparations = cached(cache, attrgetter("preparation_key"), condition=threading.Condition())
        self._get_prepared = cache_preparations(self._prepare_point)
        self._get_learnt = cached(LRUCache(16), condition=threading.Condition())(self._load_or_train)
        # The store is listed once for each round, after the previous round is complete.
        self._find_trainings = cached({}, condition=threading.Condition())(lambda _: source.find_trainings())

    def build_policy(self, point: GridPoint, phase: Phase, seed: int, batch: TrainingBatch | None) -> Policy:
        """Return the policy of `point`, prepared and trained. `batch` contains its training, unless it is inherited."""
        policy = self.build_untrained_policy(point)
        if not needs_training(policy):
            return policy
        agent = require_agent(policy)
        if location := self._inherited.get(point.get_training_key(phase.stage, seed, phase.rounds_left)):
            return restore_agent(agent, point, self._store, location)
        assert batch is not None, "a training that is not inherited must have a training batch"
        learnt, improved = self._get_learnt(batch)[point.training_scenario, point.point_index * batch.seed_count + seed]
        return replace_unvalidated(agent.with_learnt(learnt), training_improved=improved)

    def build_untrained_policy(self, point: GridPoint) -> Policy:
        """Return the policy of `point`, fitted or solved if it needs that, but not trained."""
        policy = point.policy
        return self._get_prepared(point) if needs_preparation(policy) else policy

    def _prepare_point(self, point: GridPoint) -> Policy:
        tuning = point.preparation_tuning
        periods = point.training_scenario.periods
        # Fits have too little parallelism for a GPU, and the solvers use NumPy.
        with devices.use_platform(CPU), use_backend(self._settings.backend):
            return prepare_with_seed(point.policy, periods, self._settings.seed, tuning, point.policy_grid.stream)

    def _build_agent(self, point: GridPoint) -> Agent:
        with add_job_error_context(point.training_scenario, point.policy_grid):
            return require_agent(self.build_untrained_policy(point))

    def _load_or_train(self, batch: TrainingBatch) -> dict[tuple[Scenario, int], tuple[PyTree, np.float64]]:
        """Return by problem and member `learnt`, and whether it improves on the initial policy."""
        parts = batch.split_by_problem()
        agents = {part: self._build_agent(part.first_point) for part in parts}
        tables = {part: table for part in parts if (table := self._store.read_training(part.name)) is not None}
        if len(tables) < len(parts):
            with use_backend(self._settings.backend), devices.use_platform(self._choose_platform(batch)):
                for group in _group_by_signature(agents):
                    if not tables.keys() >= set(group):  # all of it, so that each training keeps its row of the call
                        tables |= self._train_parts(group)
        results = {}
        for part, table in tables.items():
            self._events.set_training_steps(part, part.total_steps)
            scenario = part.first_point.training_scenario
            columns = decode_learnt(table, agents[part], scenario.simulator), np.array(table["improved"], float)
            for row, member in enumerate(part.list_untrained_members(self._inherited)):
                results[scenario, member] = jax.tree.map(itemgetter(row), columns)
        return results

    def _choose_platform(self, batch: TrainingBatch) -> Platform:
        footprint, backend = _describe_training(batch)
        parallel_elements = devices.count_parallel_elements(batch.capacity, footprint, backend)
        return devices.select_platform(parallel_elements, self._platform)

    def _train_parts(self, parts: list[TrainingBatch]) -> dict[TrainingBatch, pa.Table]:
        """Train the batches of several problems in one call, and store the table of each."""
        trainings = [
            Training(part, member) for part in parts for member in part.list_untrained_members(self._inherited)
        ]
        padded_trainings = _pad_trainings(trainings, parts)
        trainer = self._create_trainer(padded_trainings)
        progress = self._run_trainer(trainings, padded_trainings, trainer)
        table = build_training_table(padded_trainings, trainer, progress)
        row_parts = [training.batch for training in trainings]
        tables = {part: table.slice(row_parts.index(part), row_parts.count(part)) for part in parts}
        for part in reversed(parts):  # the first part's file replaces the checkpoint of all
            self._store.write_training(part.name, tables[part])
        return tables

    def _create_trainer(self, trainings: list[Training]) -> Trainer:
        batch = trainings[0].batch
        policy_grid, scenario, tuning, _ = batch.first_point
        points = [part.get_point(member) for part, member in trainings]
        seeds = [member % batch.seed_count for _, member in trainings]
        training_streams = [
            create_training_stream(self._settings.seed, tuning, policy_grid.stream, batch.stage, seed) for seed in seeds
        ]
        is_alone = batch.problem_capacity == 1
        problem = scenario.simulator if is_alone else [point.training_scenario.simulator for point in points]
        return create_trainer(list(map(self._build_agent, points)), problem, training_streams, batch.rounds_left)

    def _run_trainer(
        self, trainings: list[Training], padded_trainings: list[Training], trainer: Trainer
    ) -> TrainerState:
        """Train to the end of this round, from the last checkpoint if there is one."""
        batch = trainings[0].batch
        progress = trainer.start()
        checkpoint_time = time.monotonic()
        checkpoint = self._store.read_training(batch.name, checkpoint=True) or self._read_previous_round(
            padded_trainings
        )
        if checkpoint:
            progress = decode_checkpoint(checkpoint, progress)
        first_step = batch.first_step
        parts = dict.fromkeys(training.batch for training in trainings)
        reported_count = _count_validations(progress)
        with closing(trainer.run(progress)) as updates:  # so that an error also ends the validation thread
            for progress in updates:
                for part in parts:
                    self._events.set_training_steps(part, part.training_count * max(0, int(progress.step) - first_step))
                for index in range(reported_count, _count_validations(progress)):
                    self._events.report_validation(trainings, trainer, progress, index)
                reported_count = _count_validations(progress)
                if time.monotonic() - checkpoint_time > CHECKPOINT_SECONDS:
                    self._store.write_training(batch.name, pa.table(encode_checkpoint(progress)), checkpoint=True)
                    checkpoint_time = time.monotonic()
        return progress

    def _read_previous_round(self, trainings: list[Training]) -> pa.Table | None:
        """Return the trainings' rows of the previous round, or None if it had too few replications for some seed."""
        batch = trainings[0].batch
        if not batch.is_continuation:
            return None
        stored = self._find_trainings(batch.rounds_left)
        keys = [part.get_training_key(member, batch.rounds_left + 1) for part, member in trainings]
        if not all(key in stored for key in keys):
            return None
        locations = [stored[key] for key in keys]
        tables = {file: read_training_table(*file) for file in {location[:2] for location in locations}}
        return pa.concat_tables(tables[store, name].slice(row, 1) for store, name, row in locations)


def _group_by_signature(agents: dict[TrainingBatch, Agent]) -> list[list[TrainingBatch]]:
    """Group the problems that can share a trainer. That depends on their prepared `agents`, so no plan knows it."""
    if len(agents) == 1:
        return [list(agents)]
    groups = defaultdict[Hashable, list[TrainingBatch]](list)
    for part, agent in agents.items():
        groups[get_training_signature(agent, part.first_point.training_scenario.simulator)].append(part)
    return list(groups.values())


def _describe_training(batch: TrainingBatch) -> tuple[int, Backend]:
    """Return the footprint of one period of one training, and the back end that trains it."""
    agent = require_agent(batch.first_point.policy)
    footprint = agent.preparing_footprint(batch.first_point.training_scenario.periods) // _TRAINING_FOOTPRINT_PERIODS
    return footprint, choose_backend(footprint).backend if agent.trains_sequentially else "xla"


def _pad_trainings(trainings: list[Training], parts: list[TrainingBatch]) -> list[Training]:
    """Repeat the last training, so that XLA's batches of a variant share a compilation, unless some are inherited."""
    is_complete = len(trainings) == sum(part.training_count for part in parts)
    if not is_complete or _describe_training(parts[0])[1] == "kernel":
        return trainings
    return trainings + trainings[-1:] * (parts[0].capacity - len(trainings))


def _count_validations(progress: TrainerState) -> int:
    return int(np.count_nonzero(~np.isnan(progress.curve[0])))
