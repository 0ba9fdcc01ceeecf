"""A lock between processes that does not need `flock`, which many cluster file systems lack."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import SoftFileLock, Timeout


@contextlib.contextmanager
def hold_file_lock(path: Path, timeout: float) -> Iterator[None]:
    """Hold the lock file at `path` during the block.

    Args:
        path: The lock file.
        timeout: The seconds after which an unchanged lock file is removed, since a killed process may have left it.
    """
    lock = SoftFileLock(path, timeout=timeout)
    while not lock.is_locked:
        identity = _identify_lock_file(path)
        try:
            lock.acquire()
        except Timeout:
            if identity == _identify_lock_file(path):  # otherwise another waiter has broken the lock and holds it
                path.unlink(missing_ok=True)
    try:
        yield
    finally:
        lock.release()


def _identify_lock_file(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
