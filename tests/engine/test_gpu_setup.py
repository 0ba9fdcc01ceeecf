"""Processes that share a GPU."""

import os
import subprocess
import sys

import pytest

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(
    ("module", "variables", "expected"),
    [("jaxinv.cli", {}, False), ("jaxinv.gym", {}, False), ("jaxinv", {PREALLOCATE: "true"}, True)],
)
def test_gpu_memory_is_preallocated_only_on_request(module, variables, expected):
    """A shard imports `jaxinv.cli`, and a worker `jaxinv.gym`. JAX starts CUDA with these options."""
    script = f"import {module}, jaxlib.xla_client as xla; print(xla.generate_pjrt_gpu_plugin_options()['preallocate'])"
    environment = {name: value for name, value in os.environ.items() if name != PREALLOCATE} | variables
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == f"{expected}\n"
