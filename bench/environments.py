"""The environments: in JAX against the engine, and through Gymnasium against or-gym."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import jaxinv
from bench.harness import Row, format_at_least, format_rate, make_spec, measure_best_times
from bench.problems import P1, make_lost_sales
from jaxinv.core import prepared, streams
from jaxinv.engine import devices
from jaxinv.gym import ID

RUN_COUNT = 32_768
BATCH_SIZE = 4096
PERIODS = 1024
BASE_STOCK_LEVEL = 20
EPISODE_LENGTH = 60


def derive_counter_keys(key, period):
    """Return one key per run for `period`, from jaxinv's counter-based streams."""
    return streams.key_for(streams.sample_bits(key, (2,)), jnp.arange(BATCH_SIZE), period)


def split_keys(key, period):
    """Return one key per run for `period`, from `jax.random.split`."""
    return jax.random.split(jax.random.fold_in(key, period), BATCH_SIZE)


def make_scan_job(problem_table, derive_keys, problem_argument):
    """Return a job that runs a base-stock policy in a `lax.scan` over `env.step`, on all cores like the engine.

    The problem is a compile-time constant if `problem_argument` is None, and is traced otherwise.
    """
    env, problem = jaxinv.make(problem_table)

    def compute_total_reward(key, problem):
        def simulate_period(carry, period):
            observation, state, total = carry
            order = BASE_STOCK_LEVEL - observation[:, 1:].sum(1)
            step = jax.vmap(env.step, (0, 0, 0, None))(derive_keys(key, period), state, order, problem)
            return (step.observation, step.state, total + step.reward), None

        initial = jax.vmap(env.reset, (0, None))(derive_keys(key, PERIODS), problem)
        return jax.lax.scan(simulate_period, (*initial, jnp.zeros(BATCH_SIZE)), jnp.arange(PERIODS))[0][2]

    problem = prepared(problem) if problem_argument == "prepared" else problem
    compiled = jax.jit(
        compute_total_reward if problem_argument else lambda key, _: compute_total_reward(key, problem),
        compiler_options=devices.get_compiler_options(1),
    )

    def run_job():
        with ThreadPoolExecutor(len(devices.list_worker_devices())) as pool:
            keys = jax.random.split(jax.random.key(0), RUN_COUNT // BATCH_SIZE)
            return list(pool.map(lambda key: compiled(key, problem).block_until_ready(), keys))

    return run_job


def make_or_gym_environment():
    """Return or-gym's lost-sales environment, after aliasing the gym 0.19 and NumPy 1 names that it imports."""
    sys.modules |= {
        name.replace("nasium", ""): module for name, module in sys.modules.items() if name.startswith("gymnasium")
    }
    np.Inf = np.inf
    from or_gym.envs.supply_chain.inventory_management import InvManagementLostSalesEnv

    one_stage = {"I0": [0], "r": [0, 0], "k": [4, 0], "h": [1], "c": [100], "L": [2], "p": 0}
    return InvManagementLostSalesEnv(periods=EPISODE_LENGTH, dist_param={"mu": 5}, **one_stage)


def make_episode_job(env, action, episode_count=20):
    """Return a job that runs `episode_count` episodes of `env` with a constant `action`."""

    def run_job():
        for _ in range(episode_count):
            env.reset()
            for _ in range(EPISODE_LENGTH):
                env.step(action)

    return run_job


def generate_rows():
    """Yield the throughput of `env.step` against the engine, and of the Gymnasium wrappers against or-gym."""
    for name, problem_table in (("lost sales", make_lost_sales(3)), ("P1", P1)):
        engine_job = partial(
            jaxinv.run, make_spec(problem_table, {"kind": "base_stock", "level": BASE_STOCK_LEVEL}, RUN_COUNT, PERIODS)
        )
        variants = {
            "counted keys": make_scan_job(problem_table, derive_counter_keys, None),
            "keys from `jax.random.split`": make_scan_job(problem_table, split_keys, None),
            "counted keys, the problem traced": make_scan_job(problem_table, derive_counter_keys, "unprepared"),
        }
        baseline, *results = measure_best_times(engine_job, *variants.values(), rounds=3)
        for variant, seconds in zip(variants, results, strict=True):
            baseline_text = f"The engine {format_rate(RUN_COUNT * PERIODS / baseline, 'steps')}"
            yield Row(
                f"`env.step`, {name}, {variant}",
                format_rate(RUN_COUNT * PERIODS / seconds, "steps"),
                baseline_text,
                format_at_least(baseline / seconds, 0.5),
            )

    problem_table = make_lost_sales(2) | {"periods": EPISODE_LENGTH}
    jobs = (
        make_episode_job(make_or_gym_environment(), np.array([5])),
        make_episode_job(gymnasium.make(ID, spec=problem_table), 5),
        make_episode_job(gymnasium.make_vec(ID, 1024, spec=problem_table), np.full(1024, 5)),
    )
    baseline, *results = (20 * EPISODE_LENGTH / seconds for seconds in measure_best_times(*jobs, rounds=15))
    for name, speed, target in zip(
        ("One Gymnasium environment", "1,024 in the `VectorEnv`"), np.array(results) * [1, 1024], (2, 100), strict=True
    ):
        yield Row(
            name, f"{speed:,.0f} steps/s", f"or-gym {baseline:,.0f} steps/s", format_at_least(speed / baseline, target)
        )
