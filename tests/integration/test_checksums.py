"""The kernel back end gives bitwise identical results for every instruction set, lane count and number of workers.

`python -m tests.integration.test_checksums` rewrites checksums.json, after a change that is meant to alter results.
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.engine import devices
from jaxinv.kernel.cpu import CpuTarget
from tests.support import P1, POISSON, REPOSITORY_ROOT, make_spec

CHECKSUMS = Path(__file__).with_name("checksums.json")
STORES = [{"name": demand, "supplier": "depot", "demand": demand} for demand in ("poisson", "gamma")]
NETWORK = {"kind": "network", "correlation": 0.3, "node": [{"name": "depot", "lead_time": 2}, *STORES]}
LARGE_RBF = {"decision": "order", "centres": {"demand": 3, "stock": 4, "pipeline": 2, "order": 5}}
ZERO_START = {"initial_values": "zero"}
MLP = {"approximator": {"kind": "mlp", "hidden": [20]}, "optimiser": "adam", "learning_rate": 0.01, "choice": "softmax"}
SWEEPS = {
    "base_stock": (POISSON | {"unmet": "lost", "lead_time": 9}, {"kind": "base_stock", "level": [40, 50, 60]}, {}),
    "reorder_point": (P1, {"kind": "reorder_point", "reorder_point": [20, 40], "order_up_to": 90}, {"paths": 2}),
    "sarsa": (P1, {"kind": "sarsa", "trace_decay": 0.5, "learning_rate": [0.3, 1]} | ZERO_START, {"weights": 3}),
    "sarsa_float64": (
        P1,
        {"kind": "sarsa", "exploration_decay": 0.99} | ZERO_START,
        {"precision": "float64", "weights": 3},
    ),
    "sarsa_textbook": (P1, {"kind": "sarsa"}, {"weights": 3}),
    "sarsa_orders": (P1, {"kind": "sarsa", "trace_decay": 0.3} | LARGE_RBF, {"weights": 3}),
    "sarsa_mlp": (P1, {"kind": "sarsa"} | MLP, {"weights": 3}),
    "credit_back": (P1, {"kind": "residual_gradient", "credit_back": 2} | ZERO_START, {"confirm_replications": 5}),
    "adaptive": (POISSON | {"orders": "continuous", "demand": "gamma"}, {"kind": "adaptive"}, {}),
    "perishable": ({"kind": "perishable", "discount": 0.99}, {"kind": "waste_aware_base_stock", "level": 13}, {}),
    "dual_index": ({"kind": "dual_sourcing"}, {"kind": "dual_index", "expedite_level": 7, "level": 19}, {}),
    "network": (NETWORK, {"kind": "echelon_base_stock", "levels": [40, 14, 14]}, {}),
    "posterior_sampling": (
        {"kind": "newsvendor", "biases": 3, "estimate_noise": 0.5},
        {"kind": "posterior_sampling"},
        {},
    ),
}
INSTRUCTION_SETS = {"sse2": "", "avx2": "+avx2,+fma", "avx512": "+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq"}
LANE_COUNTS = 1, 2, 4, 8, 16, 32, 64


def compute_checksum(name, workers=None):
    problem, policy, settings = SWEEPS[name]
    sweep = make_spec(
        problem, policy, replications=150, periods=70, warmup=3, chunk_runs=64, backend="kernel", **settings
    )
    results = jaxinv.run(sweep, workers=workers)
    assert set(results.runs["status"]) == {"ok"}
    tables = (table.select_dtypes("floating") for table in (results.runs, results.paths))
    arrays = [table[column].to_numpy() for table in tables for column in table] + list(results.weights["weights"])
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def read_checksum(name):
    # The guarantee holds for one JAX version. JAX 0.10 uses another formula for the derivative of tanh.
    if name == "sarsa_mlp" and "one_minus_square" not in str(jax.make_jaxpr(jax.grad(jax.numpy.tanh))(1.0)):
        return "6404b0757b5885fa"
    return json.loads(CHECKSUMS.read_text())[name]


def use_target(monkeypatch, instruction_set, lane_count):
    host = CpuTarget.detect_host()
    features = INSTRUCTION_SETS[instruction_set]
    if host.architecture != "x86_64" or not set(features.split(",")) <= {"", *host.features.split(",")}:
        pytest.skip(f"this CPU cannot run {instruction_set}")
    monkeypatch.setattr(CpuTarget, "detect_host", lambda: CpuTarget(host.triple, "x86-64", features, lane_count))


@pytest.mark.backends
@pytest.mark.parametrize("name", SWEEPS)
def test_checksum_holds_with_one_or_two_workers(name):
    assert [compute_checksum(name, workers) for workers in (1, 2)] == [read_checksum(name)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("lane_count", LANE_COUNTS)
@pytest.mark.parametrize("instruction_set", ["avx2", "avx512"])
@pytest.mark.parametrize("name", SWEEPS)
def test_checksum_holds_for_each_vector_width_and_lane_count(name, instruction_set, lane_count, monkeypatch):
    use_target(monkeypatch, instruction_set, lane_count)
    assert compute_checksum(name) == read_checksum(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_checksum_holds_without_hardware_fma(name, monkeypatch):
    use_target(monkeypatch, "sse2", None)
    assert compute_checksum(name) == read_checksum(name)


@pytest.mark.slow
def test_checksums_do_not_depend_on_the_vector_code_of_numpy_or_xla():
    simd_features = " ".join(np._core._multiarray_umath.__cpu_dispatch__)
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": simd_features, "XLA_FLAGS": "--xla_cpu_max_isa=SSE4_2"}
    script = (
        "from tests.integration.test_checksums import *; print(json.dumps({n: compute_checksum(n) for n in SWEEPS}))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=REPOSITORY_ROOT)
    assert json.loads(output) == {name: read_checksum(name) for name in SWEEPS}


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="there is no GPU")
@pytest.mark.parametrize("name", SWEEPS)
def test_checksum_holds_on_the_gpu(name, monkeypatch):
    monkeypatch.setattr(devices, "select_platform", lambda numbers, platform: platform)  # so small jobs use the GPU too
    assert compute_checksum(name) == read_checksum(name)


if __name__ == "__main__":
    CHECKSUMS.write_text(json.dumps({name: compute_checksum(name) for name in SWEEPS}, indent=1) + "\n")
