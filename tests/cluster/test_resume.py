"""After any interruption, the finished results equal an uninterrupted run's, bit for bit."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

import jaxinv
from jaxinv.engine import runner
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from tests.cluster.forked_cli import ForkedCommand, run_forked_cli
from tests.support import CLI_COMMAND, P1, assert_identical, count_chunk_files, make_spec, run_cli, wait_until


def start_sweep(reference, output_directory, *options):
    return ForkedCommand("run", reference.spec_file, "--out", output_directory, "--no-report", *options)


def assert_resume_equals_reference(reference, output_directory):
    assert not jaxinv.load(output_directory).complete
    assert_identical(jaxinv.run(reference.spec_file, output_directory), reference.results)


@pytest.mark.slow
@pytest.mark.parametrize("kill_count", [4, 20])
def test_resume_after_sigkill_at_random_times(kill_count, reference, tmp_path):
    """Each kill follows a new file after a random delay, so that it interrupts work in progress."""
    rng = random.Random(0)
    for _ in range(kill_count):
        initial_count = count_chunk_files(tmp_path)
        command = start_sweep(reference, tmp_path, "--workers", "1")
        wait_until(lambda initial_count=initial_count: count_chunk_files(tmp_path) > initial_count)
        time.sleep(rng.uniform(0, 0.008))
        command.send_signal(signal.SIGKILL)
        assert command.wait().returncode == -signal.SIGKILL
        if count_chunk_files(tmp_path) > 24:  # delete some, so that the next process has work left
            for file in rng.sample(sorted(tmp_path.glob("runs/tune-*")), 15):
                file.unlink()
    assert_resume_equals_reference(reference, tmp_path)


@pytest.mark.slow
def test_sigint_leaves_loadable_partial_results(reference, tmp_path):
    command = start_sweep(reference, tmp_path, "--workers", "1")
    wait_until(lambda: count_chunk_files(tmp_path))
    command.send_signal(signal.SIGINT)
    process = command.wait()
    assert "Traceback" not in process.stderr
    assert process.returncode == 130
    partial = jaxinv.load(tmp_path)
    assert partial.runs.attrs["partial"]
    assert "partial" in partial.report(tmp_path).read_text()
    assert f"{len(partial.runs):,} of 40,960 runs" in run_forked_cli("status", tmp_path).stdout
    assert_resume_equals_reference(reference, tmp_path)


@pytest.mark.slow
def test_resume_after_full_disk(reference, tmp_path):
    if subprocess.run(["sh", "-c", f"mount -t tmpfs -o size=200k tmpfs '{tmp_path}'"], capture_output=True).returncode:
        pytest.skip("needs permission to mount a small file system")
    try:
        process = run_forked_cli("run", reference.spec_file, "--out", tmp_path)
        assert (process.returncode, "No space left" in process.stderr, "Traceback" in process.stderr) == (
            1,
            True,
            False,
        )
        assert count_chunk_files(tmp_path)
        subprocess.run(["mount", "-o", "remount,size=50m", tmp_path], check=True)
        assert_resume_equals_reference(reference, tmp_path)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("name", ["runs/tune-000005.parquet", "weights/confirm-000000.parquet"])
def test_resume_replaces_truncated_chunk(reference, name, tmp_path):
    shutil.copytree(reference.output_directory, tmp_path, dirs_exist_ok=True)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
    intact_inode = (tmp_path / "runs/tune-000006.parquet").stat().st_ino
    assert_resume_equals_reference(reference, tmp_path)
    assert (tmp_path / "runs/tune-000006.parquet").stat().st_ino == intact_inode


@pytest.mark.slow
def test_two_processes_share_one_directory(reference, tmp_path):
    commands = [start_sweep(reference, tmp_path) for _ in range(2)]
    assert [command.wait().returncode for command in commands] == [0, 0]
    assert_identical(jaxinv.load(tmp_path), reference.results)


@pytest.mark.slow
@pytest.mark.parametrize("shard_count", [1, 2, 7])
def test_shards_in_any_order(reference, shard_count, tmp_path):
    plan = Plan(load_spec(reference.spec_file))
    store = runner.open_store(plan, tmp_path)
    for index in random.Random(shard_count).sample(range(shard_count), shard_count):
        assert not store.list_chunks("confirm")
        runner.run_sweep(plan, store, shard=runner.Shard(index, shard_count))
    assert_identical(jaxinv.load(tmp_path), reference.results)


@pytest.mark.slow
def test_last_shard_runs_confirm_stage_and_report(reference, tmp_path):
    assert "The last shard" in run_forked_cli("run", reference.spec_file, "--out", tmp_path, "--shard", "1/2").stdout
    assert "report.html" in run_forked_cli("run", reference.spec_file, "--out", tmp_path, "--shard", "0/2").stdout
    assert_identical(jaxinv.load(tmp_path), reference.results)
    assert run_forked_cli("run", reference.spec_file, "--out", tmp_path, "--shard", "2/2").returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize("device_count", [4, 2])
def test_multiple_devices_give_identical_results(reference, device_count, tmp_path):
    script = f"""
import jax, jaxinv
from jaxinv.engine import executor
used_devices = set()
get_target = executor.get_target
executor.get_target = lambda device: used_devices.add(device) or get_target(device)
jaxinv.run({str(reference.spec_file)!r}, {str(tmp_path)!r}, workers={device_count})
assert used_devices == set(jax.devices()) and len(used_devices) == {device_count}, used_devices
"""
    subprocess.run(
        [CLI_COMMAND[0], "-c", script], env=os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}, check=True
    )
    assert_identical(jaxinv.load(tmp_path), reference.results)


@pytest.mark.slow
def test_corrupt_compile_cache_is_repaired(reference, tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    arguments = "run", reference.spec_file, "--out", tmp_path / "out", "--no-report"
    assert run_cli(*arguments, "--shard", "0/40", env=environment).returncode == 0
    entries = list(tmp_path.glob("cache/jaxinv/*/*-kernel.*"))
    for entry in entries:
        os.truncate(entry, entry.stat().st_size // 2)
    assert entries
    process = run_cli(*arguments, env=environment)
    assert process.returncode == 0
    assert "Warning" not in process.stderr
    assert all(entry.suffix == f".{entry.stat().st_size}" for entry in tmp_path.glob("cache/jaxinv/*/*"))
    assert_identical(jaxinv.load(tmp_path / "out"), reference.results)


def test_changed_plugin_code_is_rejected(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import order_sizes\nfrom jaxinv.core import Policy\nclass ConstantOrder(Policy):\n"
        "    def act(self, state, observation, key):\n        return order_sizes.ORDER, state"
    )
    (tmp_path / "order_sizes.py").write_text("ORDER = 5")
    sweep = make_spec(P1, {"kind": f"{tmp_path}/plugin.py:ConstantOrder"})
    jaxinv.run(sweep, tmp_path / "out")
    (tmp_path / "order_sizes.py").write_text("ORDER = 6")
    with pytest.raises(ValueError, match="different plug-in code"):
        jaxinv.run(sweep, tmp_path / "out")


def test_changed_input_file_is_rejected(tmp_path):
    sweep = make_spec(P1 | {"demand": {"kind": "bootstrap", "file": tmp_path / "sales.csv"}})
    (tmp_path / "sales.csv").write_text("sales\n3\n9\n4\n")
    jaxinv.run(sweep, tmp_path / "out")
    (tmp_path / "sales.csv").write_text("sales\n3\n9\n5\n")
    with pytest.raises(ValueError, match="different spec"):
        jaxinv.run(sweep, tmp_path / "out")


@pytest.mark.slow
def test_dry_run_prints_estimate_and_writes_nothing(reference, tmp_path):
    process = run_forked_cli("run", reference.spec_file, "--out", tmp_path / "out", "--dry-run")
    assert f"Runs      {len(reference.results.runs):,} " in process.stdout
    assert all(
        word in process.stdout
        for word in ("Compiles  at most 2\n", "Memory", "Disk", "Points", "Time", "Back end  kernel for sarsa: ")
    )
    assert not (tmp_path / "out").exists()
