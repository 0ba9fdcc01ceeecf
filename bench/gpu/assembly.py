"""Assemble a kernel's PTX for an H100 with NVIDIA's `ptxas`, which needs no GPU."""

import re
import subprocess
import tempfile
from pathlib import Path

import nvidia

from jaxinv.kernel.frontend import trace_program
from jaxinv.kernel.gpu import GpuExecutable, GpuTarget

# Without an explicit rounding mode, ptxas may contract or approximate these, and the bits would differ from a CPU's.
_INEXACT_INSTRUCTION = re.compile(r"\b(?:(?:add|sub|mul|mad)(?:\.ftz)?|\w+\.(?:approx|full)(?:\.ftz)?)\.f(?:32|64)\b")


def assemble_kernel(function, shared, per_run):
    """Return a kernel's register, spill and scratch measurements, and a list of error messages."""
    executable = GpuExecutable(trace_program(function, shared, per_run), GpuTarget(0))
    ptx = executable.generate_ptx()
    (assembler,) = (path for root in nvidia.__path__ for path in Path(root).glob("*/bin/ptxas"))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_bytes(ptx)
        command = [assembler, "--gpu-name", "sm_90", "--verbose", "kernel.ptx"]
        completed = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if completed.returncode:
        return {}, [f"ptxas rejected it: {completed.stderr}"]
    measurements = {
        "registers": int(re.search(r"Used (\d+) registers", completed.stderr)[1]),
        "spill_bytes": sum(map(int, re.findall(r"(\d+) bytes spill (?:stores|loads)", completed.stderr))),
        "scratch_bytes": executable.scratch_bytes,
    }
    inexact = sorted(set(_INEXACT_INSTRUCTION.findall(ptx.decode())))
    return measurements, [f"it has the instruction {name}, whose rounding is not fixed" for name in inexact]
