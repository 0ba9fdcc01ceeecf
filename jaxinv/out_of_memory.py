"""Report a failed allocation as bad input, whichever library raised it."""

import contextlib
from collections.abc import Iterator

from jaxinv.errors import InputError

# XLA and the CUDA driver raise no `MemoryError`, nor do Python and Arrow when they cannot allocate a thread's stack.
_MESSAGES = (
    "RESOURCE_EXHAUSTED",
    "Out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "can't start new thread",
    "Failed to launch worker thread",
)


class OutOfMemoryError(InputError, MemoryError):
    """The work needs more memory than the process may use."""


def format_bytes(byte_count: float) -> str:
    """Format a number of bytes in gigabytes."""
    return f"{byte_count / 1e9:,.2f} GB"


@contextlib.contextmanager
def report_out_of_memory(subject: str) -> Iterator[None]:
    """Turn a failed allocation into an `OutOfMemoryError` that names `subject`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not (isinstance(error, MemoryError) or any(message in str(error) for message in _MESSAGES)):
            raise
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise OutOfMemoryError(
            f"{subject} ran out of memory ({cause}); make the problem or the policy smaller, use fewer workers, or "
            "raise the memory limit"
        ) from None
