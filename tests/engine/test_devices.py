"""A sweep is complete only if it holds exactly its planned runs, whatever devices each resumed process had."""

import dataclasses
import shutil

import jax
import pytest

import jaxinv
from jaxinv.engine import devices
from jaxinv.engine.platforms import CPU, GPU
from tests.engine.helpers import list_verification_failures, record_writes
from tests.support import BASE_STOCK, POISSON, assert_identical, make_spec

# The first policy's job is small enough to run on the CPU, whose tiles put it in more chunks than a GPU's.
POLICIES = [BASE_STOCK | {"name": "small"}, BASE_STOCK | {"name": "large", "level": range(10, 30)}]
SWEEP = make_spec(POISSON, POLICIES, replications=1000, periods=5, chunk_runs=256)
EXPECTED_RUN_COUNTS = {"small": 1000, "large": 20_000}


@pytest.mark.parametrize("has_cpu_first", [True, False])
def test_resume_with_or_without_cpu_backend_runs_each_run_once(has_cpu_first, tmp_path, monkeypatch):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(devices, "get_platform", lambda: GPU)
    monkeypatch.setattr(devices, "get_cpu_device", lambda: cpu if has_cpu_first else None)
    with record_writes(kill_after=2) as written_first:
        jaxinv.run(SWEEP, tmp_path)
    monkeypatch.setattr(devices, "get_cpu_device", lambda: None if has_cpu_first else cpu)
    with record_writes() as written_later:
        jaxinv.run(SWEEP, tmp_path)
    results = jaxinv.load(tmp_path)
    assert results.complete
    assert results.runs["policy"].value_counts().to_dict() == EXPECTED_RUN_COUNTS
    assert not results.runs.duplicated(["policy", "point", "replication"]).any()
    assert sum(written_first + written_later) == 21_000


@pytest.mark.parametrize("tile_runs", [(64, 512), (512, 64)])
def test_chunks_of_another_layout_are_replaced(tile_runs, tmp_path, monkeypatch):
    sweep = make_spec(policy=BASE_STOCK | {"level": range(10, 26)}, chunk_runs=64)
    first, second = (dataclasses.replace(CPU, max_tile_runs=runs) for runs in tile_runs)
    monkeypatch.setattr(devices, "get_platform", lambda: first)
    with record_writes(kill_after=5 if tile_runs[0] == 64 else 1):
        jaxinv.run(sweep, tmp_path)
    monkeypatch.setattr(devices, "get_platform", lambda: second)
    jaxinv.run(sweep, tmp_path)
    assert jaxinv.load(tmp_path).complete
    assert_identical(jaxinv.load(tmp_path), jaxinv.run(sweep))


@pytest.mark.parametrize("chunk_index", [1, 7])
def test_duplicated_chunk_makes_sweep_incomplete_until_resumed(chunk_index, tmp_path):
    sweep = make_spec(replications=192, chunk_runs=64)
    jaxinv.run(sweep, tmp_path)
    shutil.copy(tmp_path / "runs/tune-000000.parquet", tmp_path / f"runs/tune-00000{chunk_index}.parquet")
    assert not jaxinv.load(tmp_path).complete
    assert "not in its plan" in list_verification_failures(tmp_path, sample_size=0)[0]
    assert_identical(jaxinv.run(sweep, tmp_path), jaxinv.run(sweep))
    assert jaxinv.load(tmp_path).complete
