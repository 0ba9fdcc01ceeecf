"""Write a report's files to a directory, without overwriting any file that a user created or edited."""

import hashlib
import json
from itertools import count
from pathlib import Path

from jaxinv.errors import InputError
from jaxinv.files import open_atomic_file, write_json

_CHECKSUM_FILE = ".jaxinv-report.json"  # the checksum of each file when it was written


def write_files(files: dict[str, bytes], output_directory: Path) -> Path:
    """Write `files` by relative path, and delete the unmodified files of an earlier report that are now stale.

    Returns:
        The directory that was written. That is `output_directory`, unless anything but an unmodified file of an
        earlier report would be overwritten. Then it is the first of `report-2`, `report-3`, ... without a conflict.

    Raises:
        InputError: If `output_directory` is a file.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory}: expected a directory, but this is a file; it was not modified")
    candidates = (output_directory / f"report-{number}" if number > 1 else output_directory for number in count(1))
    directory = next(candidate for candidate in candidates if not _has_conflict(candidate, files))
    directory.mkdir(parents=True, exist_ok=True)
    checksums = _read_file_checksums(directory)
    for name, content in files.items():
        with open_atomic_file(directory / name) as file:
            file.write(content)
    for path in [*directory.glob("figures/*"), *directory.glob("tables/*")]:
        name = path.relative_to(directory).as_posix()
        if name not in files and path.is_file() and checksums.get(name) == _compute_checksum(path.read_bytes()):
            path.unlink()
    checksums |= {name: _compute_checksum(content) for name, content in files.items()}
    write_json(directory / _CHECKSUM_FILE, checksums)
    return directory


def _has_conflict(directory: Path, files: dict[str, bytes]) -> bool:
    checksums = _read_file_checksums(directory)
    for name, content in files.items():
        path = directory / name
        if directory.is_file() or path.parent.is_file() or path.is_symlink() or path.is_dir():
            return True
        if path.exists() and _compute_checksum(path.read_bytes()) not in (
            checksums.get(name),
            _compute_checksum(content),
        ):
            return True
    return False


def _read_file_checksums(directory: Path) -> dict[str, str]:
    try:
        return dict(json.loads((directory / _CHECKSUM_FILE).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
