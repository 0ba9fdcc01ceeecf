"""Random programs give XLA's results on every target.

Set JAXINV_KERNEL_SEEDS to a range such as 100:500 to run other programs.
"""

import os

import pytest

from jaxinv.kernel.frontend import trace_program
from jaxinv.kernel.gpu import GpuExecutable, GpuTarget
from tests.kernel.differential import assert_trees_match, run_on_all_targets, run_xla
from tests.kernel.program_generator import generate_program

SEEDS = range(*map(int, os.environ.get("JAXINV_KERNEL_SEEDS", "8:18").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program_matches_xla_on_every_target(seed):
    program = generate_program(seed)
    outputs = run_on_all_targets(*program)
    assert_trees_match(outputs, dict.fromkeys(outputs, run_xla(*program)))
    assert b"run_kernel" in GpuExecutable(trace_program(*program), GpuTarget(0)).generate_ptx()
