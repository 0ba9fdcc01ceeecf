"""Problems of equal shape run as a batch, and give the same runs as they do separately."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxinv
from jaxinv.cli import resource_output
from jaxinv.core import Policy
from jaxinv.engine import device_benchmark, devices, estimate
from jaxinv.engine.kernel_program import KernelProgram
from jaxinv.engine.plan import Plan
from jaxinv.engine.platforms import CPU, GPU
from jaxinv.engine.program import build_arguments
from jaxinv.engine.xla_program import XlaProgram
from jaxinv.spec.kinds import KINDS
from jaxinv.spec.spec import load_spec
from tests.support import BASE_STOCK, P1, POISSON, assert_identical, make_spec

UNBATCHED_CPU = dataclasses.replace(CPU, min_kernel_batch=10**9, min_xla_batch=10**9)
GPU_WITHOUT_FALLBACK = dataclasses.replace(GPU, min_parallel_elements=0)
LEVEL_GRID = BASE_STOCK | {"level": [9, 12, 15]}
LEARNER = {"kind": "sarsa", "learning_rate": [0.3, 1], "centres": {"demand": 1, "order": 3}}
COST_GRID = POISSON | {"holding_cost": [0.5, 1, 2, 9], "shortage_cost": [1, 3, 9, 27, 81]}
DEMAND_GRID = POISSON | {"setup_cost": [0, 5], "demand": {"kind": "poisson", "mean": [*np.linspace(1, 6, 9), 40]}}
NEWSVENDOR_GRID = {"kind": "newsvendor", "biases": 3, "discount": [0.5, 0.6, 0.7, 0.8], "underage_cost": [1.5, 2, 3, 5]}


def run_on_platform(platform, sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(devices, "get_platform", lambda: platform)
        return jaxinv.run(sweep)


def list_jobs(platform, sweep):
    plan = Plan(load_spec(sweep), platform)
    return list(plan.iterate_jobs(plan.phases[0], None))


def assert_results_close(actual, expected, tolerance=1e-9):
    for table in ("runs", "paths", "over_time"):
        pd.testing.assert_frame_equal(getattr(actual, table), getattr(expected, table), rtol=tolerance, atol=tolerance)
    for actual_weights, expected_weights in zip(actual.weights["weights"], expected.weights["weights"], strict=True):
        np.testing.assert_allclose(actual_weights, expected_weights, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "problem", "policy"),
    [
        (CPU, DEMAND_GRID, LEVEL_GRID),
        (CPU, COST_GRID, LEARNER),
        (CPU, NEWSVENDOR_GRID, {"kind": "exploit"}),
        (GPU_WITHOUT_FALLBACK, COST_GRID, LEARNER),
        (CPU, COST_GRID, LEVEL_GRID),
        (CPU, COST_GRID, {"kind": "adaptive"}),
        (CPU, COST_GRID, {"kind": "base_stock", "trained_on": "shop (holding_cost=1, shortage_cost=9)"}),
        (GPU_WITHOUT_FALLBACK, NEWSVENDOR_GRID, {"kind": "knowledge_gradient"}),
        (
            GPU_WITHOUT_FALLBACK,
            [P1 | {"name": "a"}, P1 | {"name": "b", "demand": {"correlation": 0}}],
            {"kind": "random"},
        ),
    ],
)
def test_batched_runs_equal_unbatched_runs(platform, problem, policy, monkeypatch):
    settings = {"replications": 70, "confirm_replications": 70, "paths": 2, "weights": 1, "precision": "float64"}
    sweep = make_spec(problem, policy, periods=10, **settings)
    assert max(len(job.batch.scenarios) for job in list_jobs(platform, sweep)) > 1
    assert_results_close(
        run_on_platform(platform, sweep, monkeypatch), run_on_platform(UNBATCHED_CPU, sweep, monkeypatch)
    )


def test_batch_supports_halving_and_growth(tmp_path, monkeypatch):
    small = make_spec(COST_GRID, BASE_STOCK | {"level": range(8, 16)}, replications=8, halving=2, chunk_runs=64)
    large = small | {
        "problem": COST_GRID | {"holding_cost": [0.5, 1, 2, 4, 9]},
        "policy": BASE_STOCK | {"level": range(8, 24)},
    }
    jaxinv.run(small, tmp_path)
    pd.testing.assert_frame_equal(
        jaxinv.run(large, tmp_path).summary, run_on_platform(UNBATCHED_CPU, large, monkeypatch).summary
    )


def test_error_names_invalid_problem_in_grid():
    with pytest.raises(ValueError, match=r"\(shortage_cost=2\): shortage_cost"):
        load_spec(make_spec(POISSON | {"unmet": "lost", "unit_cost": 3, "shortage_cost": [9, 2, 1]}))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_gpu_tiling_gives_identical_runs(precision, monkeypatch):
    sweep = make_spec(POISSON, [LEARNER, LEVEL_GRID], replications=300, periods=70, precision=precision, paths=2)
    assert_identical(*(run_on_platform(platform, sweep, monkeypatch) for platform in (GPU_WITHOUT_FALLBACK, CPU)))


def test_gpu_jobs_have_static_horizon_no_extra_recording_and_minimum_size():
    policy = LEARNER | {"discount": np.linspace(0.1, 0.9, 225)}
    (job,) = list_jobs(GPU, make_spec(P1, policy, confirm_replications=1000, periods=20_000, backend="xla"))
    assert (job.platform.is_gpu, job.recording.periods, job.recording.bins, job.tile_capacity) == (True, 0, 0, 1)
    assert XlaProgram(job, build_arguments(job, job.policy, 0, "float32"), None).compile_settings.periods == 20_000
    assert [job.platform for job in list_jobs(GPU, make_spec(P1, LEARNER, replications=5))] == [CPU]


def test_padding_is_not_transferred_from_gpu(monkeypatch):
    outcomes = []
    call_program = XlaProgram.__call__

    def call_and_record(*arguments):
        outcomes.append(call_program(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(XlaProgram, "__call__", call_and_record)
    sweep = make_spec(POISSON | {"holding_cost": [1, 2, 3]}, LEVEL_GRID, replications=70, backend="xla")
    runs = run_on_platform(GPU_WITHOUT_FALLBACK, sweep, monkeypatch).runs
    assert sum(outcome.status.size for outcome in outcomes) == len(runs) == 630


def test_gpu_has_two_workers(monkeypatch):
    monkeypatch.setattr(devices, "get_platform", lambda: GPU)
    first, second = devices.list_worker_devices()
    assert first == second


def test_problem_grid_is_plotted_as_curves_and_heat_map():
    results = jaxinv.run(make_spec(COST_GRID, BASE_STOCK))
    costs = results.summary["cost"].to_numpy().reshape(4, 5)
    np.testing.assert_allclose(results.figures["map-of-the-problem-shop"].axes[0].images[0].get_array(), costs)
    line = results.figures["keys-of-the-problem-shop"].axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata().T, [COST_GRID["holding_cost"], costs.mean(1)])


def test_benchmark_compares_gpu_runs_with_cpu_runs(monkeypatch):
    gpu = dataclasses.replace(GPU, max_tile_columns=1024)
    (result,) = device_benchmark.run_benchmarks(["base_stock"], 0, gpu)
    assert result.agreement.passed
    assert result.backend == "kernel"
    assert min(result.cpu_speed, result.gpu_speed) > 0
    call_program = KernelProgram.__call__

    def add_cost_on_gpu(self, *arguments):
        outcome = call_program(self, *arguments)
        return outcome._replace(metrics=outcome.metrics | {"cost": outcome.metrics["cost"] + self._job.platform.is_gpu})

    monkeypatch.setattr(KernelProgram, "__call__", add_cost_on_gpu)
    assert not resource_output.print_benchmarks(device_benchmark.run_benchmarks(["base_stock"], 0, gpu), True)
    assert set(device_benchmark.BENCHMARK_CASES) == set(KINDS[Policy]) - {"saved"}


def test_problems_are_batched_by_bound_policy_structure():
    jobs = list_jobs(CPU, make_spec(POISSON | {"setup_cost": range(20)}, {"kind": "adaptive"}))
    assert [(len(job.batch.scenarios), job.policy.item_parameters.has_lots) for job in jobs] == [(1, False), (19, True)]


@pytest.mark.parametrize("platform", [CPU, GPU])
def test_long_paths_reduce_tile_size(platform):
    policy = {"kind": "sarsa", "decision": "order", "discount": np.linspace(0.1, 1, 40)}
    assert (
        max(map(estimate.estimate_tile_elements, list_jobs(platform, make_spec(P1, policy, periods=500_000, paths=1))))
        < 2**28
    )
