"""What Slurm's commands and a submitted task receive, on mocks of those commands."""

import os
import signal
import subprocess
import sys
import tomllib
from functools import partial

import jax
import pytest
import submitit
from packaging.requirements import Requirement

import jaxinv
from jaxinv.engine import slurm
from jaxinv.spec.spec import load_spec
from tests.support import REPOSITORY_ROOT, make_spec, run_cli


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Return a function that submits a sweep, and returns the last script with sbatch's environment."""
    mocks = {
        "sbatch": f'cat "$1" > {tmp_path}/script; env > {tmp_path}/environment; echo Submitted batch job 77',
        "squeue": 'if [ "$SQUEUE_STATES" = all ]; then echo 76; fi',
        "srun": "echo $SUBMITIT_PREEMPT_SIGNAL",
    }
    for name, script in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def submit_sweep(sbatch_options=None, **resources):
        resources = {"cpus_per_task": 1, "time": 10, "setup": None, "account": None} | resources
        slurm.submit_sweep(partial(load_spec, make_spec()), tmp_path / "out", 2, True, resources, sbatch_options or {})
        lines = (tmp_path / "environment").read_text().splitlines()
        return (tmp_path / "script").read_text(), dict(line.partition("=")[::2] for line in lines)

    platforms = jax.config.jax_platforms
    jax.devices()  # `submit` would otherwise restrict this process to the CPU
    yield submit_sweep
    jax.config.update("jax_platforms", platforms)


def test_submitit_bound_excludes_versions_that_import_pkg_resources():
    (requirement,) = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]["slurm"]
    assert list(Requirement(requirement).specifier.filter(["1.5.0", "1.5.3", "1.5.4"])) == ["1.5.4"]


@pytest.mark.parametrize(
    ("sbatch_options", "expected"),
    [({"gpus-per-task": "1"}, ["--ntasks=1"]), ({"ntasks-per-node": "1"}, ["--ntasks-per-node=1"])],
)
def test_script_has_one_explicit_task_count(submit, sbatch_options, expected):
    script, _ = submit(sbatch_options)
    assert [word for word in script.split() if word.startswith("--ntasks")] == expected


def test_sbatch_inherits_only_variables_that_do_not_conflict(submit, monkeypatch):
    inherited = {"SLURM_CONF": "site.conf", "SBATCH_ACCOUNT": "lab", "SBATCH_RESERVATION": "course"}
    overriding = [
        "PARTITION",
        "TIMELIMIT",
        "JOB_NAME",
        "ARRAY_INX",
        "NO_REQUEUE",
        "SIGNAL",
        "MEM_PER_CPU",
        "GRES",
        "QOS",
    ]
    enclosing_job = ["SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_MEM_PER_NODE", "SLURM_ARRAY_JOB_ID", "SRUN_CPUS_PER_TASK"]
    hidden = dict.fromkeys([f"SBATCH_{name}" for name in overriding], "gpu") | dict.fromkeys(enclosing_job, "100000")
    for name, value in (inherited | hidden).items():
        monkeypatch.setenv(name, value)
    _, environment = submit({"qos": "long"}, partition="main", mem="8G")
    assert {name: environment[name] for name in environment.keys() & (inherited | hidden)} == inherited
    assert os.environ.items() >= hidden.items()


def test_squeue_variables_do_not_block_a_submission(submit, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "all")
    assert "--dependency=afterok:77" in submit()[0]


@pytest.mark.parametrize(
    ("variable", "sbatch_options", "option", "name"),
    [
        ("", {}, "USR2@90", "USR2"),
        ("USR1", {}, "USR1@90", "USR1"),
        ("USR1", {"signal": "SIGHUP@300"}, "SIGHUP@300", "HUP"),
    ],
)
def test_task_handles_the_signal_that_slurm_sends(submit, monkeypatch, variable, sbatch_options, option, name):
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", variable)
    script, environment = submit(sbatch_options, setup=["export SUBMITIT_PREEMPT_SIGNAL=URG"])
    assert f"#SBATCH --signal={option}\n" in script
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True) == f"{name}\n"


@pytest.mark.parametrize("value", ["B:USR1@60", "KILL", "USR3"])
def test_signal_that_a_task_cannot_catch_is_rejected(submit, value):
    with pytest.raises(jaxinv.InputError, match="--sbatch signal must name a signal that the task can catch"):
        submit({"signal": value})


@pytest.mark.parametrize("name", ["USR1", "USR2"])
def test_preempted_task_raises_the_requeue_signal(name, monkeypatch):
    monkeypatch.setattr(submitit.JobEnvironment, "USR_SIG", name)
    monkeypatch.setattr(slurm, "_is_running", lambda: True)
    monkeypatch.setattr(subprocess, "run", lambda command, check: subprocess.CompletedProcess(command, -signal.SIGTERM))
    monkeypatch.setattr(signal, "raise_signal", sys.exit)
    with pytest.raises(SystemExit) as raised:
        slurm.SlurmTask()([])
    assert raised.value.code.name == f"SIG{name}"


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--platform", "gpu"], []], ids=["task", "run"])
def test_missing_gpu_is_reported_without_a_traceback(options, tmp_path):
    environment = os.environ | {"JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    process = run_cli("run", "chain", "--out", tmp_path, *options, env=environment)
    assert process.returncode == 2
    assert "with JAX_PLATFORMS=cuda" in process.stderr
    assert "Traceback" not in process.stderr
