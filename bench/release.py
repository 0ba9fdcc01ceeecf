"""Time the last release and this checkout, each in a separate process."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

RELEASE = "7b8d64e"
RELEASE_NAME = "0.2.0"
CHECKOUT = Path(__file__).parents[1]
_SERVER_SCRIPT = """
import json, sys, time, jaxinv
for line in sys.stdin:
    start = time.perf_counter()
    results = jaxinv.run(json.loads(line))
    print(json.dumps([time.perf_counter() - start, float(results.runs["cost"].mean())]), flush=True)
"""
# This spec triggers the imports, and shares no compiled program with any benchmark.
_WARMUP_SPEC = {
    "problem": {"kind": "inventory", "demand": "geometric", "lead_time": 0},
    "policy": {"kind": "base_stock", "level": 1},
    "replications": 1,
    "confirm_replications": 0,
}


@contextlib.contextmanager
def extract_release():
    """Yield a directory from which `import jaxinv` finds the release."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "jaxinv"], cwd=CHECKOUT)
    with tempfile.TemporaryDirectory() as directory, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
        yield directory


@contextlib.contextmanager
def start_server(directory):
    """Yield a function that runs a spec in one fresh process, and returns its seconds and its mean cost."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": directory, "env": environment}
    with subprocess.Popen([sys.executable, "-c", _SERVER_SCRIPT], **options) as server:

        def run_spec(spec):
            print(json.dumps(spec), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        run_spec(_WARMUP_SPEC)
        yield run_spec
