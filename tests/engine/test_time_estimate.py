"""The time estimate scales measured samples to the whole sweep, within its timeout."""

import threading
import time

import pytest

import jaxinv
from jaxinv.cli import resource_output
from jaxinv.core import Policy
from jaxinv.engine import manifest, time_estimate, time_samples
from jaxinv.engine.plan import Plan
from jaxinv.engine.time_samples import Rate, Sample
from jaxinv.inventory import Inventory
from jaxinv.spec.spec import load_spec
from tests.engine.test_halving import AGENT, make_test_spec
from tests.support import BASE_STOCK, POISSON, make_spec

RELEASE = threading.Event()


class SlowFit(Policy):
    """Its preparation uses `seconds` of CPU time. With a negative value it waits for `RELEASE`, or fails."""

    fits = Inventory

    seconds: float = 0.05

    def prepare(self, periods, key):
        if self.seconds == -2:
            raise ValueError("no fit")
        if self.seconds == -1:
            RELEASE.wait(60)
        deadline = time.thread_time() + self.seconds
        while time.thread_time() < deadline:
            pass
        return 14.0

    def act(self, memory, observation, draw):
        return self.prepared - observation.position, memory


def estimate_time(spec, workers=1, **options):
    return time_estimate.estimate_time(Plan(load_spec(spec)), workers, **options)


def replace_samples(monkeypatch, activity, rate):
    """Make each task of `activity` have `rate`, and all others take no time."""

    def take_sample(sampler, timeout):
        shapes = [task.shape for task in time_samples.list_tasks(sampler._plan, sampler._job)]
        rates = {shape: rate if shape.activity == activity else Rate() for shape in shapes}
        return Sample(rates, None, threading.Thread())

    monkeypatch.setattr(time_samples.JobSampler, "take_sample", take_sample)


def test_preparations_are_counted_once_and_scaled_from_one_sample():
    problems = POISSON | {"shortage_cost": list(range(4, 104))}
    estimate = estimate_time(make_spec(problems, {"kind": SlowFit}, tunings=3, confirm_replications=64), timeout=600)
    assert 100 * 3 * 0.05 <= estimate.worker_seconds < 1.7 * 100 * 3 * 0.05
    assert (estimate.untimed_policies, estimate.has_running_sample) == ([], False)


def test_simulated_work_is_proportional_to_planned_runs(monkeypatch):
    replace_samples(monkeypatch, "simulation", Rate(seconds_per_work=1))
    single_run_seconds = estimate_time(make_spec(replications=1)).seconds
    spec = make_spec(policy=BASE_STOCK | {"level": list(range(32))}, halving=3, tunings=5, confirm_replications=100)
    run_count = sum(manifest.count_planned_runs(load_spec(spec)).values())
    assert estimate_time(spec).seconds == pytest.approx(run_count * single_run_seconds)


def test_generations_of_search_are_all_counted(monkeypatch):
    replace_samples(monkeypatch, "simulation", Rate(seconds_per_work=1))
    policy = BASE_STOCK | {"level": {"low": 0, "high": 30}, "samples": 44}
    adaptive = estimate_time(make_spec(policy=policy | {"sampling": "cma_es"}))
    assert adaptive.seconds == estimate_time(make_spec(policy=policy)).seconds > 0


def test_one_training_is_not_divided_among_workers(monkeypatch):
    replace_samples(monkeypatch, "training", Rate(seconds_per_work=1))
    short, long = (
        estimate_time(make_spec(policy=AGENT | {"stride": 2, "steps": steps}, seeds=1), 2) for steps in (20, 80)
    )
    assert long.seconds == long.worker_seconds == 4 * short.seconds > 0


@pytest.mark.slow
def test_long_training_is_sampled_and_not_run():
    estimate = estimate_time(make_spec(policy=AGENT | {"stride": 2, "steps": 10**9}, seeds=1), timeout=600)
    assert estimate.seconds > 100  # a step simulates 60 periods, and no period takes less than 2 ns
    assert not estimate.untimed_policies


def test_preparation_that_never_ends_gives_lower_bound(capsys):
    try:
        estimate = estimate_time(make_spec(policy={"kind": SlowFit, "name": "[slow]", "seconds": -1}), timeout=1)
    finally:
        RELEASE.set()
    assert (estimate.untimed_policies, estimate.has_running_sample) == (["[slow]"], True)
    resource_output.print_time_estimate(estimate._replace(seconds=3 * 3600, has_races=True))
    output = capsys.readouterr().out
    assert "Time      more than 3 hours, estimated" in output
    assert "no race drops a point" in output
    assert "did not finish in time for [slow]" in output


def test_error_in_sample_names_policy_and_problem():
    with pytest.raises(jaxinv.InputError, match=r"(?s)policy 'SlowFit' on problem 'shop'.*no fit"):
        estimate_time(make_spec(policy={"kind": SlowFit, "seconds": -2}))


def test_points_are_counted_for_each_policy(capsys):
    resource_output.print_point_counts(load_spec(make_test_spec()))
    assert capsys.readouterr().out == "Points    7 (agent 6, base_stock 1)\n"
