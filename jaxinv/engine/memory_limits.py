"""Detect how much memory this process may use."""

import contextlib
import os
from functools import cache
from pathlib import Path

import jax
import psutil


def get_device_memory() -> int:
    """Return the bytes that one device may use."""
    return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or get_host_memory())


def get_host_memory(root: Path = Path("/")) -> int:
    """Return the minimum of the physical memory and the cgroup, Slurm and resource limits, in bytes.

    Args:
        root: The directory that contains `proc` and `sys`.
    """
    return min([_read_node_memory(root), *_get_resource_limits(), *_get_slurm_limits()])


def _get_slurm_limits() -> list[int]:
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    if not megabytes:
        megabytes = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    return [megabytes * 2**20] if megabytes else []


@cache
def _read_node_memory(root: Path) -> int:
    """Return the minimum of the physical memory and the limits of this process's cgroups."""
    limits = [psutil.virtual_memory().total]
    cgroup_file = root / "proc/self/cgroup"
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, file_name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")  # v1 and v2
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents):
            with contextlib.suppress(OSError, ValueError):  # the level has no limit, or it is "max"
                limits.append(int((root / "sys/fs/cgroup" / mount / level / file_name).read_text()))
    return min(limits)


def _get_resource_limits() -> list[int]:
    """Return the resident bytes that `RLIMIT_DATA` and `RLIMIT_AS` allow. Both count untouched mappings too."""
    if not psutil.LINUX:
        return []
    import resource  # not available on Windows

    limits = []
    for limit_id, counter in ((resource.RLIMIT_DATA, "data"), (resource.RLIMIT_AS, "vms")):
        soft_limit, _ = resource.getrlimit(limit_id)
        if soft_limit != resource.RLIM_INFINITY:
            usage = psutil.Process().memory_info()
            untouched_bytes = max(0, getattr(usage, counter) - usage.rss)
            limits.append(max(0, soft_limit - untouched_bytes))
    return limits
