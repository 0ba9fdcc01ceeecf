"""PPO against Stable-Baselines3's, and training with 16 seeds against one."""

import tempfile
from functools import partial

import jaxinv
from bench.baselines import ppo_sb3
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_duration,
    format_rate,
    make_spec,
    measure_best_times,
    run_cli,
    write_spec,
)
from bench.problems import P1, make_lost_sales
from jaxinv.learning.ppo import PPO

SB3_ITERATIONS = 10


def generate_rows():
    """Yield the training throughput of `ppo`, and the cold time of 16 seeds for each trained policy."""
    problem_table = make_lost_sales(ppo_sb3.LEAD_TIME, ppo_sb3.SHORTAGE_COST)
    policy = PPO()
    (_, problem) = jaxinv.make(problem_table | {"periods": 5100, "warmup": 100})
    baselines = {"its default `DummyVecEnv`": False, "an environment vectorised by hand": True}
    jobs = (ppo_sb3.make_job(policy, SB3_ITERATIONS, is_vectorised) for is_vectorised in baselines.values())
    jaxinv_seconds, *baseline_times = measure_best_times(partial(jaxinv.train, problem, policy), *jobs, rounds=2)
    steps_per_iteration = policy.batch * ppo_sb3.PERIODS
    for name, seconds in zip(baselines, baseline_times, strict=True):
        speed = policy.steps * steps_per_iteration / jaxinv_seconds
        baseline_speed = SB3_ITERATIONS * steps_per_iteration / seconds
        baseline_text = f"Stable-Baselines3 on {name} {format_rate(baseline_speed, 'steps')}"
        yield Row(
            "`ppo`, lost sales, lead time 4, with its checks",
            format_rate(speed, "steps"),
            baseline_text,
            format_at_least(speed / baseline_speed, 10),
        )

    for problem, policy_table in (
        (problem_table, {"kind": "ppo"}),
        (problem_table, {"kind": "neural"}),
        (P1, {"kind": "sarsa", "episodes": 1000}),
    ):
        with tempfile.TemporaryDirectory() as directory:
            single_seed, multi_seed = (
                run_cli(
                    "run",
                    write_spec(make_spec(problem, policy_table, 64, 64, seeds=seeds), directory),
                    "--out",
                    f"{directory}/{seeds}",
                    "--no-report",
                )
                for seeds in (1, 16)
            )
        baseline_text = f"One seed {format_duration(single_seed.seconds)}"
        yield Row(
            f"`jaxinv run`, cold, 16 seeds of `{policy_table['kind']}`",
            str(multi_seed),
            baseline_text,
            format_at_most(multi_seed.seconds / single_seed.seconds, 8),
        )
