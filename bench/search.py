"""Adaptive search against random search and Optuna's TPE, by the confirmed cost of the point that each selects.

Each seed gives one search by each method. All winners are then scored on the same fresh runs.
"""

import math
import os
import time
from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import numpy as np
import optuna
from scipy import stats

import jaxinv
from bench.harness import Row, format_at_least, format_duration, make_spec, time_call
from bench.problems import P1
from jaxinv.core import Episode
from jaxinv.core.binding import bind_problem, replace_horizon
from jaxinv.core.problem import build_training_simulator, configure_problem
from jaxinv.engine import policy_building
from jaxinv.learning.validation import COLUMN_COUNT
from jaxinv.library import parse_policy

SEED_COUNT = int(os.environ.get("JAXINV_BENCH_SEEDS", 20))
REPLICATIONS = 256  # of a point that the baselines evaluate in full
CONFIRM_REPLICATIONS = 8000
VALIDATION_RUNS = 2 * COLUMN_COUNT  # what `plan_validation` gives for `PPO`
CONFIRM_SEED = 10**6
PRUNING_STEPS = 4  # at which an untrained trial reports its mean so far


class Task(NamedTuple):
    """A policy with ranges on a problem, and each method's budget."""

    name: str
    problem: dict
    policy: dict
    episode: Episode
    random_points: int
    trial_count: int  # of Optuna
    search: dict  # jaxinv's keys of the policy
    settings: dict  # and of the spec

    def make_spec(self, policy, replications=REPLICATIONS, **settings):
        """Return a spec of `policy` on the task's problem."""
        periods, warmup = self.episode
        return make_spec(self.problem, policy, replications, periods, warmup=warmup, paths=0, **settings)


def make_log_range(low, high):
    """Return a range on a log scale."""
    return {"low": low, "high": high, "scale": "log"}


SARSA = {
    "kind": "sarsa",
    "initial_values": "zero",
    "learning_rate": make_log_range(0.01, 10),
    "discount": {"low": 0, "high": 1},
    "trace_decay": {"low": 0, "high": 1},
    "exploration": make_log_range(0.001, 1),
    "centring": {"low": 0, "high": 1},
    "cooling": make_log_range(1, 1000),
}
PPO = {
    "kind": "ppo",
    "steps": 200,
    "batch": 16,
    "minibatches": 2,
    "hidden": [16],
    "learning_rate": make_log_range(0.0001, 0.3),
    "discount": {"low": 0.5, "high": 1},
    "trace_decay": {"low": 0, "high": 1},
    "clip": make_log_range(0.02, 1),
    "entropy": make_log_range(0.0001, 0.3),
    "noise": make_log_range(0.03, 3),
}
LOST_SALES = {
    "kind": "inventory",
    "unmet": "lost",
    "lead_time": 4,
    "shortage_cost": 4,
    "demand": {"kind": "poisson", "mean": 5},
}
SERIAL_SYSTEM = {
    "kind": "network",
    "node": [
        {"name": "plant", "lead_time": 2, "holding_cost": 0.1},
        {"name": "depot", "supplier": "plant", "lead_time": 4, "holding_cost": 0.2},
        {"name": "hub", "supplier": "depot", "lead_time": 3, "holding_cost": 0.5},
        {"name": "store", "supplier": "hub", "lead_time": 1, "demand": {"kind": "poisson", "mean": 5}},
    ],
}
FOUR_LEVELS = {"kind": "echelon_base_stock", "levels": [{"low": 0, "high": high} for high in (150, 120, 80, 40)]}
CMA_ES = {"sampling": "cma_es"}
TASKS = [
    Task(
        name="Sarsa(λ), six keys",
        problem=P1,
        policy=SARSA,
        episode=Episode(60, 12),
        random_points=1024,
        trial_count=256,
        search=CMA_ES | {"samples": 256, "cma_population": 32},
        settings={"replications": 1024, "halving": 3},
    ),
    Task(
        name="PPO, six keys",
        problem=LOST_SALES,
        policy=PPO,
        episode=Episode(64, 16),
        random_points=32,
        trial_count=32,
        search={"samples": 30},  # too few for CMA-ES to adapt six keys
        settings={"halving": 3},
    ),
    Task(
        name="Four echelon levels",
        problem=SERIAL_SYSTEM,
        policy=FOUR_LEVELS,
        episode=Episode(200, 40),
        random_points=1024,
        trial_count=256,
        search=CMA_ES | {"samples": 400},
        settings={"replications": 128, "halving": 3},
    ),
]


class Outcome(NamedTuple):
    """One search: the policy table that it selects, its wall time and its simulated periods."""

    winner: dict
    seconds: float
    steps: int


def fill_ranges(value, choose_value, name=""):
    """Return a policy's table with each range replaced by `choose_value(dotted name, range)`."""
    if isinstance(value, dict) and "low" in value:
        return choose_value(name, value)
    if isinstance(value, dict):
        return {key: fill_ranges(item, choose_value, key) for key, item in value.items()}
    if isinstance(value, list):
        return [fill_ranges(item, choose_value, f"{name}.{index}") for index, item in enumerate(value)]
    return value


def run_jaxinv(task, keys, settings, seed):
    """Run one sweep, and return its `Outcome`."""
    spec = task.make_spec(task.policy | keys, seed=seed, seeds=1, **settings)
    results, seconds = time_call(partial(jaxinv.run, spec))
    best = results.points.set_index("point").loc[results.best_points["point"].item()]
    curves = results.learning_curves
    training_steps = curves.groupby("point")["periods"].max().sum() if len(curves) else 0
    run_count = results.search["runs"].max() if len(results.search) else results.points["runs"].sum()
    run_count += len(curves) * VALIDATION_RUNS
    return Outcome(
        fill_ranges(task.policy, lambda name, _: float(best[name])),
        seconds,
        run_count * task.episode.periods + training_steps,
    )


@partial(jax.jit, static_argnames=("periods", "warmup"))
def simulate_mean_cost(problem, policy, keys, periods, warmup):
    """Return the mean cost of a run for each of `keys`."""
    return jax.vmap(lambda key: jaxinv.simulate(problem, policy, key, periods, warmup=warmup).figures["cost"])(
        keys
    ).mean()


def run_optuna(task, seed):
    """Run TPE with the median pruner, on common random numbers and jaxinv's compiled simulator and trainer."""
    episode = task.episode
    problem = configure_problem(jaxinv.make(task.problem)[1], episode)
    keys = jax.random.split(jax.random.key(seed), REPLICATIONS)
    key_blocks = list(keys.reshape(PRUNING_STEPS, -1))

    def report_value(trial, value, step):
        trial.report(float(value), step)
        if trial.should_prune():
            raise optuna.TrialPruned

    def evaluate_trial(trial):
        def suggest(name, bounds):
            return trial.suggest_float(name, bounds["low"], bounds["high"], log="scale" in bounds)

        policy = replace_horizon(
            bind_problem(parse_policy(fill_ranges(task.policy, suggest)), problem), task.episode.periods
        )
        if task.policy["kind"] == "ppo":
            return train_and_score(trial, policy)
        costs = []
        for step, block in enumerate(key_blocks):
            costs.append(float(simulate_mean_cost(problem, policy, block, *episode)))
            report_value(trial, np.mean(costs), step)
        return np.mean(costs) if math.isfinite(sum(costs)) else math.inf

    def train_and_score(trial, agent):
        simulator = build_training_simulator(problem, episode)
        trainer = policy_building.create_trainer([agent], simulator, [policy_building.create_training_stream(seed)])
        reported_count = 1
        for state in trainer.run(trainer.start()):
            while reported_count < np.count_nonzero(~np.isnan(state.curve[0])):
                report_value(trial, state.curve[0, reported_count], reported_count)
                reported_count += 1
        trained = agent.with_learnt(jax.tree.map(lambda leaf: leaf[0], state.best_learnt))
        return float(simulate_mean_cost(problem, trained, keys, *episode))

    start = time.perf_counter()
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=optuna.pruners.MedianPruner())
    study.optimize(evaluate_trial, task.trial_count)
    seconds = time.perf_counter() - start
    return Outcome(fill_ranges(task.policy, lambda name, _: study.best_params[name]), seconds, 0)


def confirm_winners(task, outcomes):
    """Return the mean cost of each winner on fresh runs. An agent is trained again, with four fresh seeds."""
    policies = [outcome.winner | {"name": str(index)} for index, outcome in enumerate(outcomes)]
    results = jaxinv.run(task.make_spec(policies, CONFIRM_REPLICATIONS, seed=CONFIRM_SEED, seeds=4))
    return results.points.get("controllable_cost", results.points["cost"]).to_numpy()


def compare_costs(costs, baseline_costs):
    """Format the relative difference of two mean costs over the seeds, with Welch's 95% interval."""
    low, high = stats.ttest_ind(costs, baseline_costs, equal_var=False).confidence_interval() / baseline_costs.mean()
    return f"cost {(low + high) / 2:+.1%} ({low:+.1%} to {high:+.1%}){': MISSED' if low + high > 0 else ''}"


def measure_task(task):
    """Yield the comparison with random search, and that with Optuna."""
    wide_sample = {"samples": 4 * task.random_points, "sampling": "random"}
    methods = {
        "jaxinv": partial(run_jaxinv, task, task.search, task.settings),
        "random": partial(run_jaxinv, task, {"samples": task.random_points, "sampling": "random"}, {}),
        "wide": partial(run_jaxinv, task, wide_sample, {"replications": REPLICATIONS // 4}),
        "optuna": partial(run_optuna, task),
    }
    if task.policy["kind"] == "ppo":  # its steps are mostly training, so fewer replications buy no more points
        del methods["wide"]
    for method in methods.values():
        method(SEED_COUNT)  # compiles
    outcomes = {name: [] for name in methods}
    for seed, (name, method) in product(range(SEED_COUNT), methods.items()):  # interleaved, to share machine noise
        outcomes[name].append(method(seed))
    costs = {name: confirm_winners(task, found) for name, found in outcomes.items()}
    seconds = {name: np.median([outcome.seconds for outcome in found]) for name, found in outcomes.items()}
    steps = {name: np.mean([outcome.steps for outcome in found]) for name, found in outcomes.items()}

    def describe_method(name):
        step_count = f", {steps[name] / 1e6:.2f} M steps" if steps[name] else ""
        return f"cost {costs[name].mean():,.1f}{step_count}, {format_duration(seconds[name])}"

    random = min(costs.keys() & {"random", "wide"}, key=lambda name: costs[name].mean())
    point_count = task.random_points if random == "random" else wide_sample["samples"]
    yield Row(
        f"{task.name}: simulated steps",
        describe_method("jaxinv"),
        f"Random search, {point_count:,} points: {describe_method(random)}",
        f"{format_at_least(steps[random] / steps['jaxinv'], 5)}; {compare_costs(costs['jaxinv'], costs[random])}",
    )
    speedup = seconds["optuna"] / seconds["jaxinv"]
    yield Row(
        f"{task.name}: wall time",
        describe_method("jaxinv"),
        f"Optuna, {task.trial_count:,} trials: {describe_method('optuna')}",
        f"{format_at_least(speedup, 10)}; {compare_costs(costs['jaxinv'], costs['optuna'])}",
    )


def generate_rows():
    """Yield two rows for each task."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for task in TASKS:
        yield from measure_task(task)
