"""`jaxinv submit` passes `--log` on to its tasks."""

import pickle

import pytest
import tomli_w

import jaxinv
from jaxinv.cli import sweeps
from tests.cluster.test_slurm_environment import submit  # noqa: F401  (mocks of Slurm's commands)
from tests.support import make_spec


@pytest.mark.usefixtures("submit")
def test_every_task_receives_log_option(tmp_path):
    spec_path = tmp_path / "shop.toml"
    spec_path.write_text(tomli_w.dumps(make_spec()))
    with pytest.raises(jaxinv.InputError, match="unknown tracker 'wandb'"):
        sweeps.submit_sweep(str(spec_path), tmp_path / "out", log=["wandb"])
    assert not (tmp_path / "out").exists()
    sweeps.submit_sweep(str(spec_path), tmp_path / "out", tasks=2, log=["tensorboard"])
    tasks = [pickle.loads(path.read_bytes()) for path in (tmp_path / "out/slurm").glob("*_submitted.pkl")]
    assert ["--log=tensorboard" in task.args[0] for task in tasks] == [True] * 3
