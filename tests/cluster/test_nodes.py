"""Memory limits, file locking and the compilation cache on cluster nodes."""

import errno
import os
from unittest.mock import Mock

import pytest

import jaxinv
from jaxinv.engine import compile_cache, manifest, memory_limits
from jaxinv.store import directory_store
from tests.support import make_spec


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": 2**27, "slurm/job_7/step_0/memory.max": "max"}),
        ("5:cpu:/other\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": 2**27}),
    ],
)
def test_host_memory_respects_cgroup_and_slurm_limits(groups, limits, tmp_path, monkeypatch):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_limits.get_host_memory(tmp_path) == 2**27
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "64")
    assert memory_limits.get_host_memory(tmp_path) == 2**26


def test_store_needs_no_flock_and_ignores_stale_lock(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    monkeypatch.setattr(directory_store, "_LOCK_TIMEOUT_SECONDS", 0.05)
    (tmp_path / ".claiming").write_text("1\nanother-node\n")
    assert jaxinv.run(make_spec(), tmp_path).complete


def test_compile_cache_limit_covers_all_hosts(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_cache, "MAX_CACHE_BYTES", 250)
    for timestamp, name in enumerate("abc"):
        (tmp_path / name).mkdir()
        (tmp_path / f"{name}/{name}-cache").write_bytes(bytes(100))
        compile_cache.publish_entries(tmp_path / name, tmp_path / "shared" / name)
        os.utime(tmp_path / f"shared/{name}/{name}-cache.100", (timestamp, timestamp))
    assert sorted(path.name for path in tmp_path.glob("*/*/*")) == ["b-cache.100", "c-cache.100"]


def test_xla_flags_are_recorded(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert manifest.get_environment.__wrapped__()["xla_flags"] == "--xla_cpu_enable_fast_math=true"
