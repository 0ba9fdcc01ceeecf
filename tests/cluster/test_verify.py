"""`jaxinv verify` detects corrupt files and changed results."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxinv
from jaxinv.engine import devices, manifest
from jaxinv.engine.platforms import CPU, GPU
from jaxinv.engine.run_comparison import compare_runs_in_distribution
from jaxinv.engine.verify import verify_store
from jaxinv.store.directory_store import DirectoryStore
from tests.cluster.forked_cli import run_forked_cli
from tests.engine.helpers import list_verification_failures
from tests.support import BASE_STOCK, P1, make_spec, run_sweep


@pytest.fixture
def directory(reference, tmp_path):
    return shutil.copytree(reference.output_directory, tmp_path / "out")


def transform_costs(file, transform):
    table = pq.read_table(file)
    costs = pa.array(transform(table["cost"].to_numpy().copy()))
    pq.write_table(table.set_column(table.column_names.index("cost"), "cost", costs), file)


def test_unmodified_results_agree_bit_for_bit(directory):
    process = run_forked_cli("verify", directory)
    assert (process.returncode, process.stdout.count("agree bit for bit")) == (0, 8)


def test_single_changed_value_is_detected(directory):
    def increment_last_bit(costs):
        costs.view("uint32")[7] += 1
        return costs

    transform_costs(directory / "runs/tune-000003.parquet", increment_last_bit)
    (failure,) = list_verification_failures(directory)
    assert "tune-000003.parquet: cost differs in 1 of 1,024" in failure
    assert "point 0, replication 199" in failure


def test_corrupt_and_missing_files_are_reported(directory):
    file = directory / "runs/tune-000003.parquet"
    content = bytearray(file.read_bytes())
    content[pq.read_metadata(file).row_group(0).column(10).data_page_offset + 100] ^= 1
    file.write_bytes(content)
    (directory / "runs/tune-000009.parquet").unlink()
    process = run_forked_cli("verify", directory, "--sample", 0)
    assert process.returncode == 1
    assert all(
        text in process.stdout for text in ("tune-000003.parquet: is damaged", "tune-000009.parquet: is missing")
    )


@pytest.mark.parametrize("platform", [CPU, GPU])
def test_kernels_are_verified_bit_for_bit_on_another_machine(directory, platform, monkeypatch):
    other_environment = manifest.get_environment() | {"device": "another", "cpu_features": "SSE2"}
    monkeypatch.setattr(manifest, "get_environment", lambda: other_environment)
    if platform.is_gpu:
        compute_identity = manifest.compute_identity
        monkeypatch.setattr(devices, "get_platform", lambda: platform)
        monkeypatch.setattr(manifest, "compute_identity", lambda spec: compute_identity(spec) | {"platform": "another"})
    results = list(verify_store(DirectoryStore(directory), 3, allow_code=False))
    assert [(result.passed, "agree bit for bit" in result.message) for result in results[-3:]] == [(True, True)] * 3
    transform_costs(directory / "runs/tune-000000.parquet", lambda costs: np.nextafter(costs, np.float32(0)))
    assert "cost differs in 1,024 of 1,024" in list_verification_failures(directory, 3)[0]


@pytest.mark.parametrize(("backend", "policy"), [("xla", BASE_STOCK), ("auto", {"kind": "base_stock"})])
def test_xla_and_fits_are_verified_in_distribution_on_another_machine(backend, policy, tmp_path, monkeypatch):
    directory = tmp_path
    jaxinv.run(make_spec(policy=policy, backend=backend, replications=192, chunk_runs=64), directory)
    other_environment = manifest.get_environment() | {"device": "another"}
    monkeypatch.setattr(manifest, "get_environment", lambda: other_environment)
    results = list(verify_store(DirectoryStore(directory), 3, allow_code=False))
    assert [(result.passed, "agrees in distribution" in result.message) for result in results[1:]] == [(True, True)] * 3
    transform_costs(directory / "runs/tune-000000.parquet", lambda costs: costs * 1.01)
    assert "differs in distribution" in list_verification_failures(directory, 3)[0]


def test_distribution_test_distinguishes_noise_from_bias():
    """Another exploration stream simulates rounding differences that make every run diverge."""

    def simulate_runs(**parameters):
        return run_sweep(P1, {"kind": "sarsa", "exploration": 0.3} | parameters, replications=2000).runs.assign(
            tuning=0
        )

    assert compare_runs_in_distribution(simulate_runs(), simulate_runs(stream=1), 1).passed
    assert not compare_runs_in_distribution(simulate_runs(), simulate_runs(stream=1, exploration=0.5), 1).passed


@pytest.mark.slow
def test_plugin_code_runs_only_with_allow_code(tmp_path):
    marker_file = tmp_path / "imported"
    (tmp_path / "plugin.py").write_text(
        f"open({str(marker_file)!r}, 'w').close()\nfrom jaxinv.core import Policy\nclass ConstantOrder(Policy):\n"
        "    def act(self, state, observation, key):\n        return 5, state"
    )
    jaxinv.run(make_spec(P1, {"kind": f"{tmp_path}/plugin.py:ConstantOrder"}), tmp_path / "out")
    marker_file.unlink()
    assert [run_forked_cli(command, tmp_path / "out").returncode for command in ("report", "status", "verify")] == [
        0,
        0,
        2,
    ]
    assert not marker_file.exists()
    assert run_forked_cli("verify", tmp_path / "out", "--allow-code").returncode == 0
    assert marker_file.exists()


@pytest.mark.parametrize(
    "injected_entries",
    [{"extends": "other.toml"}, {"problem": [P1 | {"demand": {"kind": "replay", "file": "sales.csv"}}]}],
)
def test_verify_reads_no_file_that_a_manifest_names(directory, injected_entries):
    stored = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(stored | {"spec": stored["spec"] | injected_entries}))
    with pytest.raises(ValueError, match="--allow-code"):
        list_verification_failures(directory)
