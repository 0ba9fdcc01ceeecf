"""Cache compiled programs between commands.

JAX writes cache entries in place, and evicts them under `flock`. So each process gives JAX a private directory of
symbolic links to the shared entries, and publishes new entries by atomic renames, which need no lock.
"""

import atexit
import contextlib
import math
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import jax
import platformdirs

from jaxinv.engine.manifest import compute_digest, get_cpu_features
from jaxinv.files import open_atomic_file
from jaxinv.kernel.toolchain import CACHE_SUFFIX

MAX_CACHE_BYTES = 2**30  # for all CPU types together
_ENTRY_PATTERNS = "*-cache", f"*{CACHE_SUFFIX}"  # XLA programs, and kernels
_DIRECTORY_PREFIX = "jaxinv-cache-"
_PUBLISH_INTERVAL_SECONDS = 20
_STALE_DIRECTORY_SECONDS = 86_400  # after which the directory of a killed process is deleted


def enable_cache() -> None:
    """Enable JAX's persistent cache, unless the user has configured it. This is global, so only the CLI calls it."""
    if jax.config.jax_compilation_cache_dir:
        return
    shared_directory = platformdirs.user_cache_path("jaxinv") / compute_digest(get_cpu_features().encode())
    private_directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX))
    _delete_stale_directories(private_directory.parent)
    atexit.register(shutil.rmtree, private_directory, ignore_errors=True)
    atexit.register(publish_entries, private_directory, shared_directory)
    threading.Thread(target=_publish_periodically, args=(private_directory, shared_directory), daemon=True).start()
    _link_entries(private_directory, shared_directory)
    jax.config.update("jax_compilation_cache_dir", str(private_directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def publish_entries(private_directory: Path, shared_directory: Path, min_age_seconds: float = -math.inf) -> None:
    """Copy new entries to `shared_directory`. Each name ends in the file's size, which reveals truncation."""
    with contextlib.suppress(OSError):  # a full or read-only home directory only causes recompilation
        os.utime(private_directory)
        destinations = {}
        for entry in (entry for pattern in _ENTRY_PATTERNS for entry in private_directory.glob(pattern)):
            if entry.is_symlink():
                continue
            file_status = entry.stat()
            destination = shared_directory / f"{entry.name}.{file_status.st_size}"
            if time.time() - file_status.st_mtime >= min_age_seconds and not destination.exists():
                destinations[entry] = destination
        if destinations and shutil.disk_usage(private_directory).free:
            shared_directory.mkdir(parents=True, exist_ok=True)
            for entry, destination in destinations.items():
                with open_atomic_file(destination) as file:
                    file.write(entry.read_bytes())
            _evict_entries(shared_directory.parent)


def _delete_stale_directories(parent: Path) -> None:
    for directory in parent.glob(f"{_DIRECTORY_PREFIX}*"):
        with contextlib.suppress(OSError):  # it belongs to another user
            if time.time() - directory.stat().st_mtime > _STALE_DIRECTORY_SECONDS:
                shutil.rmtree(directory)


def _link_entries(private_directory: Path, shared_directory: Path) -> None:
    """Link each complete shared entry, and delete the truncated ones."""
    for entry in (entry for pattern in _ENTRY_PATTERNS for entry in shared_directory.glob(f"{pattern}.*")):
        with contextlib.suppress(OSError):  # another process has evicted it
            if entry.suffix == f".{entry.stat().st_size}":
                (private_directory / entry.stem).symlink_to(entry)
            else:
                entry.unlink()


def _publish_periodically(private_directory: Path, shared_directory: Path) -> None:
    """Publish entries in the background, because a preempted task never runs its exit handlers."""
    while True:
        time.sleep(_PUBLISH_INTERVAL_SECONDS)
        publish_entries(private_directory, shared_directory, _PUBLISH_INTERVAL_SECONDS / 2)


def _evict_entries(root: Path) -> None:
    """Delete the least recently used entries beyond `MAX_CACHE_BYTES`."""
    statuses = {entry: entry.stat() for entry in root.glob("*/*")}
    total_bytes = 0
    for entry in sorted(statuses, key=lambda entry: -max(statuses[entry].st_atime, statuses[entry].st_mtime)):
        total_bytes += statuses[entry].st_size
        if total_bytes > MAX_CACHE_BYTES:
            entry.unlink(missing_ok=True)
