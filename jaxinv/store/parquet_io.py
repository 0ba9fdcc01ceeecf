"""Read and write Parquet files, with checksums and retries."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from jaxinv.files import open_atomic_file
from jaxinv.store.store import filter_existing_columns

ResultT = TypeVar("ResultT")
Arguments = ParamSpec("Arguments")

RETRY_DELAYS = (0.1, 0.5, 2)  # seconds before each retry of a failed read
NOT_FOUND_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
READ_ERRORS = (OSError, ValueError, pa.ArrowNotImplementedError)  # a corrupt footer may name an unknown type or codec


def write_parquet(path: Path, table: pa.Table) -> None:
    """Write `table` to `path` atomically."""
    text_columns = [
        field.name for field in table.schema if pa.types.is_dictionary(field.type) or field.type == pa.string()
    ]
    if not any(column.null_count for column in table.columns):
        table = table.cast(pa.schema([field.with_nullable(False) for field in table.schema], table.schema.metadata))
    buffer = pa.BufferOutputStream()  # writing to a Python file would take the GIL from the workers for each page
    pq.write_table(
        table,
        buffer,
        use_dictionary=text_columns,
        compression="lz4",  # compresses repeated numbers as well as dictionary encoding does, in half the time
        write_batch_size=2**14,
        write_statistics=False,
        write_page_checksum=True,
    )
    with open_atomic_file(path) as file:
        file.write(buffer.getvalue())


def read_parquet(path: Path, columns: list[str] | None) -> pa.Table:
    """Read those of `columns` that the file has, or all if it is None, and verify their checksums."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read(columns and filter_existing_columns(columns, file.schema_arrow)).replace_schema_metadata()


def is_io_failure(error: Exception) -> bool:
    """Return whether `error` is a file system failure. Arrow's errors for malformed files have no `errno`."""
    return isinstance(error, OSError) and error.errno is not None and not isinstance(error, NOT_FOUND_ERRORS)


def retry_on_io_error(
    function: Callable[Arguments, ResultT], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> ResultT:
    """Call `function`, and retry after an I/O failure: stale handles and timeouts on a network are transient."""
    for delay in RETRY_DELAYS:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            if not is_io_failure(error):
                raise
        time.sleep(delay)
    return function(*args, **kwargs)
