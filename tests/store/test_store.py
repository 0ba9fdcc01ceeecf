import errno
import itertools
import json
from unittest.mock import Mock

import pandas as pd
import pyarrow.parquet as pq
import pytest

import jaxinv
from jaxinv.spec.spec import load_spec
from jaxinv.store import migrations, parquet_io
from tests.support import P1, REPOSITORY_ROOT, assert_identical, make_spec

SWEEP = make_spec(
    P1 | {"holding_cost": [1, 2]}, {"kind": "sarsa", "centres": {"order": [2, 3]}}, confirm_replications=9, weights=2
)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_stored_results_equal_in_memory_results(tmp_path):
    jaxinv.run(SWEEP, tmp_path / "new/out")
    loaded = jaxinv.load(tmp_path / "new/out")
    assert_identical(loaded, jaxinv.run(SWEEP))
    assert_identical(loaded, jaxinv.run(loaded.spec))
    assert list(loaded.weights["name"][:2]) == ["surface", "placing"]
    assert [array.shape[:3] for array in loaded.weights["weights"][:2]] == [(2, 1, 1), ()]
    assert loaded.spec["problem"][0]["demand"]["variance_weight"] == 0.8
    assert {"jaxinv", "jax", "device", "cpu_features"} <= loaded.environments[0].keys()
    assert len(pd.read_parquet(tmp_path / "new/out/runs")) == len(loaded.runs)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "runs/tune-000000.parquet"])
def test_unrelated_directory_is_not_modified(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    original_files = read_all_files(tmp_path)
    for output_path in (tmp_path, tmp_path / name):
        with pytest.raises(ValueError, match=r"not a results directory|contains no jaxinv results"):
            jaxinv.run(make_spec(), output_path)
    assert read_all_files(tmp_path) == original_files


def test_results_of_another_spec_are_not_modified(tmp_path):
    jaxinv.run(make_spec(), tmp_path)
    original_files = read_all_files(tmp_path)
    with pytest.raises(ValueError, match="different spec"):
        jaxinv.run(make_spec(seed=1), tmp_path)
    jaxinv.run(make_spec(), tmp_path)
    assert read_all_files(tmp_path) == original_files


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"jaxinv_format": 99}))
    with pytest.raises(ValueError, match="upgrade jaxinv"):
        jaxinv.load(tmp_path)


def test_load_format_1():
    stored = jaxinv.load(REPOSITORY_ROOT / "tests/fixtures/format-1")
    assert (stored.complete, len(stored.runs), stored.paths["cost"].sum()) == (True, 34, 607)
    assert stored.summary["cost"].tolist() == [52.75, 299.75, 74.75, 304.75]
    assert stored.weights["weights"][0].sum() == pytest.approx(71.5134, rel=1e-5)
    assert all(figure.axes for figure in stored.figures.values()) and "cost-over-time" in stored.figures


def test_load_format_2():
    stored = jaxinv.load(REPOSITORY_ROOT / "tests/fixtures/format-2")
    assert (stored.complete, len(stored.runs), stored.paths["cost"].sum()) == (True, 34, 516)
    assert stored.summary["cost"].tolist() == [53.75, 162.25, 153.75, 248.25]
    assert [array.sum() for array in stored.weights["weights"][:2]] == pytest.approx([59.4151, 26.7395], rel=1e-5)
    assert len(stored.comparisons) == 2


def test_load_format_3():
    """This sweep trains, has an objective, and has grown in points, problems and replications."""
    stored = jaxinv.load(REPOSITORY_ROOT / "tests/fixtures/format-3")
    assert (stored.complete, len(stored.runs), stored.paths["cost"].sum()) == (True, 52, 401)
    assert stored.summary["cost"].tolist() == pytest.approx([85, 733 / 6, 62, 481 / 6])
    assert stored.summary["best_point"][0] == "level=14"
    assert stored.over_time["cost"].sum() == pytest.approx(stored.summary["cost"].sum())
    assert (len(stored.learning_curves), len(stored.weights)) == (12, 4)
    assert stored.spec["backend"] == "xla"


def test_format_3_pairs_with_a_new_sweep_unless_a_later_key_is_set(tmp_path):
    old_directory = REPOSITORY_ROOT / "tests/fixtures/format-3"
    sweep = jaxinv.load(old_directory).spec | {
        "policy": {"kind": "base_stock", "name": "new", "level": 12},
        "report": {},
    }
    jaxinv.run(sweep, tmp_path / "same")
    assert "new" in jaxinv.load(old_directory, tmp_path / "same").summary["policy"].tolist()
    jaxinv.run(sweep | {"problem": sweep["problem"][0] | {"capacity": 6}}, tmp_path / "limited")
    with pytest.raises(ValueError, match=r"differs from an earlier directory's in capacity$"):
        jaxinv.load(old_directory, tmp_path / "limited")


def test_load_format_4():
    stored = jaxinv.load(REPOSITORY_ROOT / "tests/fixtures/format-4")
    assert (stored.complete, len(stored.runs), stored.paths["cost"].sum()) == (True, 8, 100)
    assert (stored.summary["cost"].tolist(), stored.spec["backend"]) == ([50], "auto")


@pytest.mark.slow
def test_format_1_spec_reproduces_its_runs():
    """Its learner chose order quantities, the only `decision` in that version."""
    stored = jaxinv.load(REPOSITORY_ROOT / "tests/fixtures/format-1")
    pd.testing.assert_frame_equal(jaxinv.run(stored.spec).runs, stored.runs)


LEVEL_SWEEP = make_spec(policy={"kind": "base_stock", "level": range(8, 72)}, confirm_replications=8, chunk_runs=64)


@pytest.mark.parametrize("reader", ["read_metadata", "ParquetFile"])
def test_transient_read_error_loses_no_chunk(reader, tmp_path, monkeypatch):
    """The chunk whose read fails contains the best point."""
    expected = jaxinv.run(LEVEL_SWEEP, tmp_path).summary
    original_read = getattr(pq, reader)
    calls = itertools.count()

    def read_with_failures(path, **options):
        if path.name == "tune-000000.parquet" and next(calls) % 2 == 0:
            raise OSError(errno.ESTALE, "Stale file handle")
        return original_read(path, **options)

    for file in tmp_path.glob("runs/*confirm*"):
        file.unlink()
    monkeypatch.setattr(pq, reader, read_with_failures)
    pd.testing.assert_frame_equal(jaxinv.run(LEVEL_SWEEP, tmp_path).summary, expected)
    assert next(calls) >= 2


def test_unreadable_or_deleted_chunk_raises(tmp_path, monkeypatch):
    jaxinv.run(LEVEL_SWEEP, tmp_path)
    results = jaxinv.load(tmp_path)
    assert results.complete
    with monkeypatch.context() as patch:
        patch.setattr(parquet_io, "RETRY_DELAYS", ())
        patch.setattr(pq, "read_metadata", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
        with pytest.raises(OSError, match="Input/output"):
            jaxinv.run(LEVEL_SWEEP, tmp_path)
    (tmp_path / "runs/tune-000000.parquet").unlink()
    with pytest.raises(ValueError, match="is missing"):
        _ = results.points


def test_format_1_migration_of_mlp_and_swept_latent():
    manifest = json.loads((REPOSITORY_ROOT / "tests/fixtures/format-1/manifest.json").read_text())
    rule, learner = manifest["spec"]["policy"]
    learner |= {"approximator": {"kind": "mlp"}, "centres": {"demand": 5, "stock": 9, "pipeline": 5, "order": 7}}
    manifest["spec"]["policy"][0] = {"name": rule["name"], "kind": "neural", "latent": [True, False]}
    migrated = migrations.migrate_manifest(manifest)
    assert [entry["given"] for entry in migrated["policies"]] == [["state", "model"], ["observations"]]
    assert load_spec(migrated["spec"]).policy_grids[1].grid.base.decision == "order"


def test_duplicate_policy_name_gets_its_directory_name(tmp_path):
    for name, level in (("first", 10), ("second", 14)):
        jaxinv.run(make_spec(policy={"name": "rule", "kind": "base_stock", "level": level}), tmp_path / name)
    assert set(jaxinv.load(tmp_path / "first", tmp_path / "second").summary["policy"]) == {"rule", "rule (second)"}
