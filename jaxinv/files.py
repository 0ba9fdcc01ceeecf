"""Users' paths, and files that are written atomically."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

TEMPORARY_SUFFIX = ".unfinished"


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return a user's path with a leading `~` expanded. As in a shell, `~name` stays if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (`Path.expanduser` raises for an unknown user)


@contextlib.contextmanager
def open_atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file for writing, which is synced and renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Write `value` to `path` as JSON, atomically."""
    with open_atomic_file(path) as file:
        file.write(json.dumps(value, indent=1).encode())
