"""Submission to a real Slurm cluster, and to mocks of its commands."""

import os
import re
import subprocess

import pytest
import tomli_w

import jaxinv
from tests.cluster.conftest import SWEEP
from tests.cluster.forked_cli import run_forked_cli
from tests.support import assert_identical, run_cli, wait_until

needs_slurm = pytest.mark.skipif("JAXINV_TEST_SLURM" not in os.environ, reason="run it under tests/cluster/with-slurm")


def get_job_states(job):
    command = ["squeue", "--noheader", "--states=all", "--array", "--format=%T", f"--jobs={job}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.slow
@needs_slurm
def test_sweep_resumes_after_requeues_and_is_submitted_once(tmp_path):
    """While running, one task gets a preemption's SIGTERM, and the other is warned of its time limit."""
    search = {"kind": "base_stock", "level": {"low": 0, "high": 200}, "sampling": "cma_es", "samples": 16}
    sweep = SWEEP | {"policy": [SWEEP["policy"], search], "periods": 12_000, "paths": 0, "halving": 2}
    output_directory = tmp_path / "my results"
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(sweep))
    held_job = subprocess.run(
        ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true"],
        capture_output=True,
        text=True,
        check=True,
    ).stdout.strip()
    arguments = ("submit", tmp_path / "sweep.toml", "--out", output_directory, "--tasks", 2, "--no-gpu", "--cpus", 1)
    first = run_cli(*arguments, "--sbatch", f"dependency=afterok:{held_job}")
    array, *others = re.findall(r"^Job (\d+)", first.stdout, re.M)
    assert len(others) == 3, first.stderr  # the second generation, the second round and the confirm stage
    for job, dependency in zip([array, *others], [held_job, array, *others[:-1]], strict=True):
        assert f"Dependency=afterok:{dependency}" in subprocess.check_output(
            ["scontrol", "show", "job", job], text=True
        )
    subprocess.run(["scontrol", "release", held_job], check=True)

    for task, name in enumerate(("TERM", "USR2")):
        wait_until((output_directory / f"runs/tune-{task:06d}.parquet").exists)
        subprocess.run(["scancel", f"--signal={name}", f"{array}_{task}"], check=True)
    assert not jaxinv.load(output_directory).result_index.stores[0].is_phase_finished("tune")
    assert "still queued or running" in run_cli(*arguments).stdout

    wait_until((output_directory / "report.html").exists, 240)
    for task in (0, 1):
        assert (output_directory / f"slurm/{array}_{task}_0_log.out").read_text().count("Starting with") == 2
    assert_identical(jaxinv.load(output_directory), jaxinv.run(sweep))
    wait_until(lambda: get_job_states(others[-1]) == ["COMPLETED"])
    assert "Nothing to submit" in run_cli(*arguments).stdout


@pytest.mark.slow
@needs_slurm
@pytest.mark.parametrize("event", ["cancelled", "preempted"])
def test_preempted_task_restarts_and_cancelled_task_does_not(event, tmp_path):
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(SWEEP | {"periods": 200_000, "paths": 0}))
    process = run_cli(
        "submit", tmp_path / "sweep.toml", "--out", tmp_path / "out", "--tasks", 1, "--no-gpu", "--cpus", os.cpu_count()
    )
    array, last = re.findall(r"^Job (\d+)", process.stdout, re.M)
    log = tmp_path / f"out/slurm/{array}_0_log.out"
    wait_until((tmp_path / "out/runs").exists)
    if event == "preempted":
        subprocess.run(["srun", "--partition=urgent", "true"], check=True, timeout=120)
        wait_until(lambda: log.read_text().count("Starting with") == 2)
    subprocess.run(["scancel", array], check=True)
    wait_until(lambda: get_job_states(array) == get_job_states(last) == ["CANCELLED"])


@pytest.mark.slow
@needs_slurm
def test_slurms_refusal_is_inherited_platforms(tmp_path):
    process = run_cli("submit", "chain", "--out", tmp_path, "--no-gpu", "--partition", "absent")
    assert (process.returncode, "Traceback" in process.stderr) == (2, False)
    assert "invalid partition" in process.stderr.lower()


@pytest.fixture
def submit(tmp_path):
    """Return a function that submits to mocks, and returns the process and the scripts. Starting CUDA would fail."""
    mocks = {"sbatch": f'cat "$1" >> {tmp_path}/scripts; echo Submitted batch job 77', "squeue": "true", "srun": "true"}
    for name, script in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho $JAX_PLATFORMS > {tmp_path}/inherited_platforms\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def submit_study(*options, run_command=run_forked_cli):
        (tmp_path / "scripts").write_text("")
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "JAX_PLATFORMS": "cuda"}
        process = run_command("submit", "chain", "--out", tmp_path / "out", *options, env=environment)
        return process, (tmp_path / "scripts").read_text()

    return submit_study


def test_submit_requests_one_gpu_per_task_and_uses_none(submit, tmp_path):
    process, scripts = submit("--tasks", 3, "--mem", "8G", "--sbatch", "nice=5", run_command=run_cli)
    assert process.returncode == 0, process.stderr
    for option in ("--gpus-per-node=1", "--array=0-2", "--mem=8G", "--nice=5", "--requeue", "--dependency=afterok:77"):
        assert option in scripts
    assert re.search(r"^srun .* --cpus-per-task=4 ", scripts, re.M)
    assert "wckey" not in scripts
    assert (tmp_path / "inherited_platforms").read_text() == "cuda\n"


@pytest.mark.parametrize("gpu_option", ["gpus-per-node=h100:4", "gres=gpu:2"])
def test_user_options_override_defaults(gpu_option, submit):
    _, scripts = submit("--sbatch", gpu_option, "--sbatch", "cpus-per-task=9", "--sbatch", "wckey=lab")
    assert set(re.findall(r"--(?:gpus|gres|cpus|wckey)\S*", scripts)) == {
        f"--{gpu_option}",
        "--cpus-per-task=9",
        "--wckey=lab",
    }


def test_conflicting_defaults_are_omitted(submit):
    _, scripts = submit("--sbatch", "no-requeue", "--sbatch", "cpus-per-gpu=8")
    assert set(re.findall(r"--(?:no-|requeue|cpus)\S*", scripts)) == {"--no-requeue", "--cpus-per-gpu=8"}


@pytest.mark.slow
def test_task_without_gpu_fails_and_can_be_resubmitted_for_cpus(submit, tmp_path):
    submit()
    process = run_forked_cli("run", tmp_path / "out", "--platform", "gpu")
    assert (process.returncode, "finds no GPU" in process.stderr) == (2, True)
    process, scripts = submit("--no-gpu")
    assert (process.returncode, "Job 77" in process.stdout, "--gpus" in scripts) == (0, True, False)
